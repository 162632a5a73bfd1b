"""Operator schemas, ONNX's and onnxruntime's, in one form across opsets."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import onnx.defs

from rewrite_dsl.language.vocabulary import Signature
from rewrite_dsl.operators import dtypes
from rewrite_dsl.operators.attributes import decode_attribute
from rewrite_dsl.operators.targets import ML

RUNTIME_TABLE = Path(__file__).with_name("runtime_table.json")
_GRAPH = onnx.AttributeProto.GRAPH
OLDEST_OPSET = 7
NEWEST_OPSET = onnx.defs.onnx_opset_version()

# Operands that a later schema renamed. Rules may use either name.
_RENAMED = {
    "BatchNormalization": {"mean": "input_mean", "var": "input_var"},
    "Pad": {"value": "constant_value"},
    "TopK": {"k": "K"},
}
# Before these versions the operator means something else, which no rule could also describe.
_SAME_MEANING_SINCE = {"GroupNormalization": 21, "Scan": 9}
# Values of attributes that were spelled otherwise in these versions.
_OLD_WORDS = {("GridSample", 16): {"linear": "bilinear", "cubic": "bicubic"}}


@dataclass(frozen=True, slots=True)
class Slot:
    """An input or output. `type` is a type parameter such as "T", or a fixed type."""

    name: str
    type: str
    optional: bool
    variadic: bool


@dataclass(frozen=True, slots=True)
class Attribute:
    type: int  # an AttributeProto.AttributeType
    required: bool
    default: Any


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    """One version of an operator, with its operands under their newest names."""

    op: str
    since: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: Mapping[str, Attribute]
    types: Mapping[str, frozenset[int]]  # the element types that each `Slot.type` allows
    positions: Mapping[str, int]  # of the inputs
    stored_names: Mapping[str, str]  # of attributes that this version calls something else
    has_function: bool = False
    is_vendor: bool = False  # onnxruntime's own, in whatever domain

    @property
    def stored_words(self) -> Mapping[str, str]:
        return _OLD_WORDS.get((self.op, self.since), {})

    def input_slot(self, index: int) -> Slot | None:
        return _slot_at(self.inputs, index)

    def output_slot(self, index: int) -> Slot | None:
        return _slot_at(self.outputs, index)


def _slot_at(slots: tuple[Slot, ...], index: int) -> Slot | None:
    if index < len(slots):
        return slots[index]
    return slots[-1] if slots and slots[-1].variadic else None


@cache
def runtime_table() -> dict[str, Any]:
    """What scripts/generate_runtime_table.py took from onnxruntime."""
    table: dict[str, Any] = json.loads(RUNTIME_TABLE.read_bytes())
    return table


@cache
def onnx_schema(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    """As ONNX has it, even in an opset that rules do not support."""
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # A name that is not UTF-8 may be bytes.
        return None


@cache
def schema_at(op: str, opset: int) -> Schema | None:
    """The schema of `op` in a model whose standard opset is `opset`."""
    if "." in op:
        return _ml_schema(op) if op.startswith(f"{ML}.") else _vendor_schema(op)
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        return None
    schema = onnx_schema(op, opset)
    if schema is None:
        return _vendor_schema(op)
    if schema.deprecated or schema.since_version < _SAME_MEANING_SINCE.get(op, 0):
        return None
    return _standard_schema(op, schema.since_version)


@cache
def versions(op: str) -> tuple[Schema, ...]:
    """Every supported version of `op`, oldest first; onnxruntime's only if ONNX has none."""
    found: list[Schema] = []
    opset = NEWEST_OPSET
    while opset >= OLDEST_OPSET:
        schema = schema_at(op, opset)
        if schema and not (found and schema.is_vendor):
            found.append(schema)
        opset = (schema.since if schema else opset) - 1
    return tuple(reversed(found))


@cache
def signature(op: str) -> Signature | None:
    history = versions(op)
    if not history:
        return None
    newest = history[-1]
    required = [
        {slot.name for slot in schema.inputs if not slot.optional and not slot.variadic}
        | {name for name, attribute in schema.attributes.items() if attribute.required}
        for schema in history
    ]
    return Signature(
        name=op,
        inputs=tuple(slot.name for slot in newest.inputs if not slot.variadic),
        variadic=next((slot.name for slot in newest.inputs if slot.variadic), None),
        attributes=frozenset(name for schema in history for name in schema.attributes),
        required=frozenset(set.intersection(*required)),
        aliases=_RENAMED.get(op, {}),
        most_outputs=None if newest.outputs[-1].variadic else len(newest.outputs),
        needs_subgraph=any(a.type == _GRAPH and a.required for a in newest.attributes.values()),
    )


def opset_limit() -> str:
    """Says so if the installed onnx lacks opsets that onnxruntime has kernels for."""
    newest = max(first for kernels in runtime_table()["kernels"].values() for first, *_ in kernels)
    if newest <= NEWEST_OPSET:
        return ""
    return f"onnx {onnx.__version__} has no opset after {NEWEST_OPSET}"


def operator_names() -> list[str]:
    listed = (schema for schema in onnx.defs.get_all_schemas() if schema.domain in ("", ML))
    standard = {f"{schema.domain}.{schema.name}".lstrip(".") for schema in listed}
    return sorted(standard | set(runtime_table()["schemas"]))


def newest_word(op: str, since: int, value: Any) -> Any:
    words = _OLD_WORDS.get((op, since), {})
    return next((new for new, old in words.items() if old == value), value)


def described(op: str) -> onnx.defs.OpSchema | None:
    """ONNX's schema for the newest version of `op`, which has its documentation."""
    domain, _, name = op.rpartition(".")
    return next((onnx_schema(name, last.since, domain) for last in versions(op)[-1:]), None)


def _ml_schema(op: str) -> Schema | None:
    """The newest that is not withdrawn. Its attributes include those of older versions."""
    history = range(onnx.defs.onnx_ml_opset_version(), 0, -1)
    found = (onnx_schema(op.removeprefix(f"{ML}."), version, ML) for version in history)
    return next(
        (_standard_schema(op, s.since_version) for s in found if s and not s.deprecated), None
    )


@cache
def _standard_schema(op: str, since: int) -> Schema:
    domain, _, bare = op.rpartition(".")
    schema: Any = onnx.defs.get_schema(bare, since, domain)
    renamed = _RENAMED.get(op, {})

    def slots(parameters: Iterable[Any]) -> list[tuple[str, str, str]]:
        return [
            (renamed.get(p.name, p.name), p.type_str, p.option.name.lower()) for p in parameters
        ]

    attributes = {
        renamed.get(name, name): Attribute(
            int(attribute.type),
            attribute.required,
            newest_word(op, since, decode_attribute(attribute.default_value))
            if attribute.default_value.type
            else None,
        )
        for name, attribute in sorted(schema.attributes.items())
    }
    return _assemble(
        op,
        since,
        (slots(schema.inputs), slots(schema.outputs)),
        attributes,
        {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints},
        has_function=schema.has_function or schema.has_context_dependent_function,
    )


@cache
def _vendor_schema(op: str) -> Schema | None:
    entry = runtime_table()["schemas"].get(op)
    if entry is None:
        return None
    attributes = {name: Attribute(*fields) for name, fields in entry["attributes"].items()}
    # A run of outputs, as of an EPContext, need not have the type of the inputs that it names.
    outputs = [(n, f"{t}*" if use == "variadic" else t, use) for n, t, use in entry["outputs"]]
    types = entry["types"] | {f"{kind}*": allowed for kind, allowed in entry["types"].items()}
    schema = _assemble(op, 1, (entry["inputs"], outputs), attributes, types, has_function=False)
    return replace(schema, is_vendor=True)


def _assemble(
    op: str,
    since: int,
    slots: tuple[Iterable[tuple[str, str, str]], ...],
    attributes: Mapping[str, Attribute],
    constraints: Mapping[str, Iterable[str]],
    *,
    has_function: bool,
) -> Schema:
    inputs, outputs = (
        tuple(Slot(name, kind, use == "optional", use == "variadic") for name, kind, use in side)
        for side in slots
    )
    types = {
        slot.type: frozenset(
            dtypes.BY_SCHEMA_NAME.get(text[7:-1], 0)
            for text in constraints.get(slot.type, [slot.type])
            if text.startswith("tensor(")
        )
        for slot in inputs + outputs
    }
    positions = {slot.name: index for index, slot in enumerate(inputs)}
    stored = {new: old for old, new in _RENAMED.get(op, {}).items() if new in attributes}
    return Schema(op, since, inputs, outputs, attributes, types, positions, stored, has_function)
