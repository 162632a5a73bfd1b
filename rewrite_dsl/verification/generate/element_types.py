"""Which opsets and element types a spelling can have, from its declarations and the schemas."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from rewrite_dsl.analysis.operands import implied_names
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.vocabulary import DTYPES
from rewrite_dsl.operators import dtypes, kernels, schemas
from rewrite_dsl.operators.schemas import Schema, Slot
from rewrite_dsl.runtime import installation
from rewrite_dsl.traversal import connected
from rewrite_dsl.verification.generate.own_schemas import own_schema
from rewrite_dsl.verification.generate.spelling import Argument, Impossible, PlannedNode, Spelling

# onnxruntime takes and returns these as NumPy arrays. The simplest comes first.
_WEIGHTS = {
    "float32": 10, "int64": 3, "float64": 4, "float16": 4, "int32": 3, "bool": 2,
    "int8": 1, "uint8": 2, "int16": 1, "uint16": 1, "uint32": 1, "uint64": 1,
}  # fmt: skip
PORTABLE = frozenset(DTYPES[name] for name in _WEIGHTS)
_EVERYTHING = frozenset(DTYPES.values())


@dataclass(frozen=True, eq=False)
class TypeClass:
    """Values that must have one element type."""

    key: Hashable
    valid: frozenset[int]  # by the schemas
    declared: frozenset[int]  # by the rule too
    options: tuple[int, ...]  # those worth drawing, each as often as it should be drawn


def schema_of(step: PlannedNode, opset: int) -> Schema | None:
    if step.definition:
        return own_schema(step.definition, tuple(n for n in step.operands if isinstance(n, str)))
    schema = schemas.schema_at(step.op, opset)
    return schema if schema in schemas.versions(step.op) else None


def slot_of(schema: Schema, name: str | int) -> Slot | None:
    """The input that an operand is; None for an attribute."""
    if isinstance(name, int) and schema.op in kernels.MIXED_RUNS:  # a tensor, scale and zero point
        return replace(schema.inputs[name % 3 != 1], variadic=True)
    if isinstance(name, int):
        return schema.inputs[-1]
    return schema.inputs[schema.positions[name]] if name in schema.positions else None


@cache
def runs_at(op: str, opset: int) -> bool:
    """Whether onnxruntime has the operator for some element type."""
    schema = schemas.schema_at(op, opset)
    if schema is None or schema not in schemas.versions(op):
        return False
    return kernels.has_kernel(schema, {}) and kernels.expands_at(schema, opset)


@lru_cache(maxsize=1)
def opsets_of(spelling: Spelling) -> list[int]:
    """The opsets that have every operator of the spelling, with the operands that it fixes."""
    found = list(installation.opsets())
    for step in spelling.steps:
        versions = {opset: schema_of(step, opset) for opset in found}
        fitting = {schema for schema in set(versions.values()) if _fits(step, schema)}
        found = [opset for opset in found if versions[opset] in fitting]
    if not found:
        names = ", ".join(dict.fromkeys(step.op for step in spelling.steps))
        raise Impossible(f"no opset that onnxruntime loads has {names} with these operands")
    running = [n for n in found if all(s.definition or runs_at(s.op, n) for s in spelling.steps)]
    return running or found


def _fits(step: PlannedNode, schema: Schema | None) -> bool:
    if schema is None:
        return False
    needed = (slot.name for slot in schema.inputs if not (slot.optional or slot.variadic))
    given = {name for name, term in step.operands.items() if not term.absent}
    return (step.definition is not None or given.issuperset(needed)) and all(
        isinstance(name, int)
        or name in schema.positions
        or (name in schema.attributes and term.step is None)
        or name in implied_names(schema)
        or (term.is_optional and not term.is_number)
        or term.has_kind(c.Kind.ATTR)
        for name, term in step.operands.items()
    )


@cache
def unserved(operators: tuple[str, ...], opset: int) -> frozenset[int]:
    """The floating types in which onnxruntime lacks an operator that it has in float32."""
    lacking: set[int] = set()
    for schema in filter(None, (schemas.schema_at(op, opset) for op in operators)):
        served = _running(schema, schema.inputs[0].type) if schema.inputs else frozenset()
        if dtypes.FLOAT32 in served:
            lacking |= dtypes.FLOATING - served
    return frozenset(lacking)


def type_classes(spelling: Spelling, opset: int, rare: frozenset[int]) -> dict[Hashable, TypeClass]:
    """The class of each tensor `Argument`, and of each `(PlannedNode, type parameter)`.

    `rare` types are seldom drawn: the engine is expected to decline them.
    """
    alike: list[tuple[Hashable, ...]] = []
    valid: dict[Hashable, frozenset[int]] = {}
    running: dict[Hashable, frozenset[int]] = {}
    for step in spelling.steps:
        schema = schema_of(step, opset)
        assert schema
        for parameter, allowed in schema.types.items():
            if not allowed:  # a sequence, which has the type of the tensors that go in or out
                alike.append(((step, parameter), (step, "T" if "T" in schema.types else parameter)))
                continue
            alike.append(((step, parameter),))
            valid[step, parameter] = allowed & dtypes.FLOATING if step.regrouped else allowed
            running[step, parameter] = allowed if step.definition else _running(schema, parameter)
        for left, right in () if step.definition else _tied(schema):
            alike.append(((step, left), (step, right)))
        slots = [(slot_of(schema, name), term) for name, term in step.operands.items()]
        slots += [(schema.output_slot(i), term) for i, term in enumerate(step.outputs)]
        for slot, term in slots:
            if slot:
                alike.append(((step, slot.type), term))
                alike.append((term, term.source if term.derive else term))
    classes: dict[Hashable, TypeClass] = {}
    for group in connected([*alike, *((root,) for root in spelling.roots)]):
        classes |= dict.fromkeys(group, _type_class(group, valid, running, rare))
    return classes


def _type_class(
    group: list[Hashable],
    by_schema: dict[Hashable, frozenset[int]],
    by_kernel: dict[Hashable, frozenset[int]],
    rare: frozenset[int],
) -> TypeClass:
    valid = _EVERYTHING.intersection(*(by_schema[m] for m in group if m in by_schema))
    terms = [member for member in group if isinstance(member, Argument)]
    declared = valid.intersection(
        *({DTYPES[name] for name in k.dtypes} for t in terms for k in t.constraints if k.dtypes)
    )
    if terms and not declared:
        names = ", ".join(f"`{v.name}`" for term in terms for v in term.variables) or "its values"
        raise Impossible(f"no tensor element type suits both {names} and the operators on them")
    running = declared.intersection(*(by_kernel[m] for m in group if m in by_kernel))
    best = (running & PORTABLE) or (declared & PORTABLE) or declared
    options = [
        dtype
        for name, weight in _WEIGHTS.items()
        if (dtype := DTYPES[name]) in best
        for _ in range(1 if dtype in rare else weight)
    ]
    if options and all(term.step and term.uses for term in terms):
        options += sorted(running & {DTYPES["bfloat16"]})  # only inner values can have it
        if all(member[0].op == "Cast" for member in group if isinstance(member, tuple)):
            options += sorted(running & {DTYPES["float8_e4m3fn"]}) * 4  # between two casts
    first = group[0]
    key = (first[0].key, first[1]) if isinstance(first, tuple) else terms[0].key
    return TypeClass(
        ("type", key), valid, declared, tuple(options or sorted(best) or [dtypes.FLOAT32])
    )


@cache
def _running(schema: Schema, parameter: str) -> frozenset[int]:
    if (schema.op, parameter) == ("Pad", "Tind"):
        return frozenset({dtypes.INT64})  # ONNX's checker refuses the int32 axes that it specifies
    return frozenset(
        t for t in schema.types[parameter] if kernels.has_kernel(schema, {parameter: t})
    )


@cache
def _tied(schema: Schema) -> list[tuple[str, str]]:
    """Type parameters that the specification lets differ, and no kernel does."""
    tied = []
    for left, right in itertools.combinations(dict.fromkeys(s.type for s in schema.inputs), 2):
        pairs = itertools.product(_running(schema, left), _running(schema, right))
        served = [(a, b) for a, b in pairs if kernels.has_kernel(schema, {left: a, right: b})]
        # float16 is served by casts to float32, which do not reach every mixture.
        if served and all(a == b or dtypes.FLOAT16 in (a, b) for a, b in served):
            tied += [(left, right)] if any(a == b for a, b in served) else []
    return tied
