"""Making the nodes of a replacement, in the form that the model's opset wants."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, TensorProto

from rewrite_dsl import folding
from rewrite_dsl.analysis import dims, operands
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import conversions, sizes
from rewrite_dsl.evaluation.calculation import LimitError
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.numbers import Exact, Rounded, show
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.language import limits
from rewrite_dsl.language.checked import TargetDeclaration
from rewrite_dsl.operators import dtypes, kernels, releases, schemas, targets, traits
from rewrite_dsl.operators.attributes import AttributeReference, encode_attribute
from rewrite_dsl.operators.schemas import Schema

_NEGATIVE_AXES_SINCE = 11
_EMPTY_INPUTS_IN = 11
_VARIADIC_BROADCAST_SINCE = 8
_UNPACKS = "DequantizeLinear"
_FOLDING_OPSET = 21  # constants are computed here, whatever the model's opset lacks


class Destination:
    """What building needs of a target. As it stands, it takes anything."""

    name = runtime = targets.DEFAULT
    version: targets.Version | None = None  # None for the newest
    newest_opset = kernels.NEWEST_RUNNABLE_OPSET
    is_trial = False
    extends_built_in = False

    def objection(self, node: Node, builder: Builder, opset: int) -> str | None:
        """Why a new node may not be written."""
        return None

    def answering(self, key: str) -> TargetDeclaration | None:
        """The target, or the nearest that it extends, which answers a question."""
        return None


class Builder:
    """Builds one replacement outside the graph. What depends only on constants is computed.

    An operator that needs a newer opset or another target is still built, and noted in `needs`,
    so that a flag is suggested only if it would really help.
    """

    def __init__(
        self, analysis: Analysis, scope: Scope, target: Destination, matched: Sequence[Node] = ()
    ) -> None:
        self.analysis = analysis
        self.graph = analysis.graph
        self.scope = scope
        self.opset = scope.opset
        self.target = target
        self.matched = matched
        self._matched_operators = {node.op for node in matched}
        self.is_free = False  # to write what the target lacks, as a lowering may
        self.readers_seen: list[Value] = []  # values whose readers the rule has asked about
        self.made: list[Value] = []  # by the nodes built so far
        self.functions: list[FunctionProto] = []
        self.needs: dict[str, int | None] = {}  # by operator: an opset, or None for the target
        # Numbers that nothing else gives a type take the one that is being replaced.
        self.usual_dtype = next((v.dtype for n in matched[:1] for v in n.outputs if v), 0)

    @cached_property
    def size_sources(self) -> list[Value]:
        """The values whose shapes may be read for a symbolic size."""
        return [value for scope in self.scope.outwards() for value in scope.inputs]

    def arithmetic(self, op: str, arguments: Sequence[Any]) -> Value:
        signature = schemas.signature(op)
        assert signature is not None
        if signature.variadic:
            return self.one(op, *arguments)
        return self.one(op, **dict(zip(signature.inputs, arguments, strict=True)))

    def one(self, op: str, *variadic: Any, **named: Any) -> Value:
        return self.node(op, named, variadic, 1)[0]

    def node(
        self, op: str, named: dict[str, Any], variadic: Sequence[Any], outputs: int
    ) -> list[Value]:
        named = {name: item for name, item in named.items() if item is not None}
        gained = len(variadic) - limits.PATTERN_SIZE
        if gained > 0 and gained > sum(len(old.inputs) for old in self.matched):
            raise LimitError(f"`{op}` gains more inputs than the limit of {limits.PATTERN_SIZE:,}")
        if op == "Constant" and len(named) == 1:
            return [self.tensor(next(iter(named.values())), 0)]
        least = _least_outputs(op)
        if outputs < least:  # as TopK's indices must be there, even if nothing reads them
            return self.node(op, named, variadic, least)[:outputs]
        if op != _UNPACKS and all(map(_is_computable, (*named.values(), *variadic))):
            arrays = {name: self._computed(item) for name, item in named.items()}
            if folded := self._fold(op, arrays, list(map(self._computed, variadic)), outputs):
                return folded
        current, later = _versions_to_try(op, self.opset, self.target.newest_opset)
        # onnxruntime's forerunner of a standard operator may stay, but is never brought in.
        if not current and op in self._matched_operators:
            current = schemas.schema_at(op, self.opset)
        reason = f"`{op}` does not exist in opset {self.opset}"
        for schema in [current, *later] if current else later:
            opset = max(self.opset, schema.since)
            try:
                node = self._assemble(schema, opset, named, variadic, outputs)
                self._check(node, schema, opset)
            except _OtherVersionError as error:
                reason = str(error) if schema is current or not current else reason
                continue
            if schema is not current:
                self.needs[op] = schema.since
            results = [value for value in node.outputs if value]
            self.made += results
            return results
        raise UnknownError(reason)

    def tensor(self, item: Any, dtype: int, hint: str = "") -> Value:
        """Anything that a rule computes, as a value. A `dtype` of 0 leaves it its own."""
        if isinstance(item, Value):
            return item
        if isinstance(item, TensorProto):
            item = self.graph.stored.read(item)
        if isinstance(item, np.ndarray):
            array = conversions.to_array(item, dtype) if dtype else item
            return self.analysis.constant(array, hint)
        dtype = dtype or conversions.natural_dtype(item)
        if isinstance(item, AttributeReference):
            value = self._from_caller(item)
        elif _is_fixed(item):
            return self.analysis.constant(conversions.to_array(self._read(item), dtype), hint)
        else:
            value = sizes.as_tensor(self, item)
        return value if value.dtype == dtype else self.one("Cast", input=value, to=dtype)

    def _read(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self._read(part) for part in item]
        if not isinstance(item, Value):
            return item
        if not item.is_constant:
            raise _OtherVersionError(f"{show(item)} is not a constant, as an attribute must be")
        return self.graph.read(item)

    def _from_caller(self, reference: AttributeReference) -> Value:
        kind = AttributeProto.AttributeType.Name(reference.type).lower()
        if self.opset < 12 or kind not in ("float", "floats", "int", "ints"):
            raise UnknownError(f"no Constant can refer to the attribute `{reference.name}`")
        node = Node.new("Constant", [])
        encode_attribute(node.proto.attribute.add(), f"value_{kind}", reference.type, reference)
        value = node.outputs[0]
        assert value is not None
        value.dtype = conversions.natural_dtype(reference)
        value.shape = None if kind.endswith("s") else ()
        return value

    def _computed(self, item: Any) -> Any:
        """A weight stays quantized until a computation on constants needs its numbers."""
        if isinstance(item, Value) and item.producer and not item.is_constant:
            opset = max(self.opset, self.needs.get(_UNPACKS) or 0)
            if arrays := folding.fold(item.producer, opset, self.graph, quantizers=True):
                return self.analysis.constant(arrays[0])
        return item

    def _fold(
        self, op: str, named: dict[str, Any], variadic: Sequence[Any], outputs: int
    ) -> list[Value] | None:
        schema = schemas.schema_at(op, _FOLDING_OPSET)
        if schema is None or schema.is_vendor:
            return None
        try:
            node = self._assemble(schema, _FOLDING_OPSET, named, variadic, outputs)
        except _OtherVersionError:
            return None
        if not _has_valid_types(node, schema):
            return None
        most = limits.CONSTANT_GROWTH + sum(folding.size_in_bytes(v) or 0 for v in {*node.inputs})
        # A cast adds no elements, and a large packed weight cannot be repacked without one.
        if op != "Cast" and sum(folding.size_in_bytes(v) or 0 for v in node.outputs) > most:
            limit = f"the limit of {limits.CONSTANT_GROWTH >> 20} MiB"
            raise LimitError(f"this constant outgrows its operands by more than {limit}")
        arrays = folding.fold(node, _FOLDING_OPSET, self.graph, quantizers=True)
        return [self.analysis.constant(array) for array in arrays] if arrays else None

    def _assemble(
        self, schema: Schema, opset: int, named: dict[str, Any], variadic: Sequence[Any], count: int
    ) -> Node:
        op = schema.op
        items = [named.get(slot.name) for slot in schema.inputs if not slot.variadic]
        items += variadic
        for index, slot in enumerate(schema.inputs if schema.since == _EMPTY_INPUTS_IN else ()):
            if not slot.optional and operands.is_empty_if_absent(op, slot.name):
                items[index] = np.zeros(0, np.float32) if items[index] is None else items[index]
        for slot, item in zip(schema.inputs, [*items, None], strict=False):
            if item is None and not slot.optional:
                raise _OtherVersionError(f"`{op}` needs its input `{slot.name}`, which is absent")
        while items and items[-1] is None:
            items.pop()
        node = Node.new(op, self._inputs(schema, items), count)
        first = node.inputs[0] if node.inputs else None
        attributes = {name: item for name, item in named.items() if name in schema.attributes}
        if op == "Split" and "num_outputs" in schema.attributes and "split" not in named:
            attributes["num_outputs"] = count
        for name, meant in _must_be_written(schema).items():
            if attributes.setdefault(name, meant) is None:
                raise _OtherVersionError(f"`{op}` needs its attribute `{name}`, which is absent")
        for name, item in sorted(attributes.items()):
            kind = schema.attributes[name].type
            content = conversions.to_attribute(
                self._read(item), kind, name, first.dtype if first else 0
            )
            if name in ("axis", "axes"):
                content = _axes_for_opset(op, opset, content, first)
            if content != [] or name != "perm":
                stored = schema.stored_names.get(name, name)
                content = (
                    schema.stored_words.get(content, content)
                    if isinstance(content, str)
                    else content
                )
                encode_attribute(node.proto.attribute.add(), stored, kind, content)
        for name in {*named, *operands.implied_names(schema)}:
            if name not in schema.positions and name not in attributes:
                self._check_default(node, schema, name, named.get(name))
        self.analysis.infer(node, opset)
        return node

    def _check_default(self, node: Node, schema: Schema, name: str, item: Any) -> None:
        """This version lacks the operand, which is fine if it does what is asked for anyway."""
        given = operands.default(node, schema, name) if item is None else self._read(item)
        given = given.tolist() if isinstance(given, np.ndarray) else given
        if given not in (operands.effective(node, schema, name), []) and operands.matters(
            node, name
        ):
            raise _OtherVersionError(f"`{schema.op}` has no `{name}` in opset {self.opset}")

    def _inputs(self, schema: Schema, items: Sequence[Any]) -> list[Value | None]:
        if len(items) <= len(schema.inputs) and {Value}.issuperset(map(type, items)):
            return list(items)
        slots = [schema.input_slot(index) for index in range(len(items))]
        pairs = [(slot, item) for slot, item in zip(slots, items, strict=True) if slot]
        bound: dict[str, int] = {}
        # A value of the graph decides a type before a computed array does.
        for slot, item in sorted(pairs, key=lambda pair: not isinstance(pair[1], Value)):
            if isinstance(item, Value):
                bound[slot.type] = bound.get(slot.type) or item.dtype
            elif isinstance(item, np.ndarray) and len(schema.types[slot.type]) > 1:
                bound.setdefault(slot.type, dtypes.from_numpy(item.dtype))
        inputs: list[Value | None] = []
        for slot, item in pairs:
            if item is None or isinstance(item, Value):
                inputs.append(item)
                continue
            if slot.type not in bound:
                alike = [other for s, other in pairs if s.type == slot.type and other is not None]
                bound[slot.type] = self._free_dtype(schema, slot.type, alike, bound)
            dtype = bound[slot.type]
            if not dtype:
                raise UnknownError(f"the element type that `{schema.op}` works in is not known")
            source = item.source if isinstance(item, Rounded | Exact) else None
            is_list = (
                isinstance(item, Exact)
                and schema.op not in traits.BROADCASTS | traits.SCALAR_OPERANDS
            )
            reuse = source and source.dtype == dtype and (source.shape == () or is_list)
            inputs.append(source if reuse else self.tensor(item, dtype, slot.name))
        return inputs

    def _free_dtype(
        self, schema: Schema, kind: str, items: list[Any], bound: dict[str, int]
    ) -> int:
        allowed = schema.types[kind]
        natural = conversions.natural_dtype(items)
        own = [item.dtype for item in items if isinstance(item, Rounded | Exact)]
        is_result = schema.outputs[0].type == kind and schema.op in traits.BROADCASTS
        floats = [
            dtype for dtype in (*bound.values(), self.usual_dtype) if dtype in dtypes.FLOATING
        ]
        wants_float = natural in dtypes.FLOATING or schema.op == "Pow" or is_result
        choices = [*own, *(floats if wants_float else ()), natural, *floats, dtypes.FLOAT32]
        return next((dtype for dtype in choices if dtype in allowed), min(allowed, default=0))

    def _check(self, node: Node, schema: Schema, opset: int) -> None:
        op = node.op
        types, clash = kernels.types_of(node, schema)
        if clash:
            raise InvalidError(f"`{op}` would mix {clash}")
        for kind, dtype in types.items():
            if dtype and dtype not in schema.types[kind]:
                raise _OtherVersionError(f"`{op}` does not take {dtypes.name_of(dtype)}")
        if (
            opset < _VARIADIC_BROADCAST_SINCE
            and op in traits.BROADCASTS
            and schema.inputs[0].variadic
        ):
            shapes = [value.shape for value in node.inputs if value]
            if len(shapes) > 1 and (None in shapes or len(set(shapes)) > 1):
                raise _OtherVersionError(f"before opset 8, `{op}` does not broadcast")
        known = all(value.dtype for value in node.inputs if value)
        if not known and op not in traits.ANY_TYPE and op not in self._matched_operators:
            raise UnknownError(f"the element type that `{op}` would work in is not known")
        self.check_support(node, opset)
        if known and (fault := self.analysis.why_invalid(node, opset)):
            raise InvalidError(f"`{op}` would be invalid: {fault}")

    def check_support(self, node: Node, opset: int) -> None:
        if not self.is_free and (reason := self.target.objection(node, self, opset)):
            raise _OtherVersionError(reason)

    def has_kernel(self, node: Node, opset: int) -> bool:
        """Whether onnxruntime runs the node. A new kind of node needs more than a definition."""
        version = self.target.version
        if version and version < releases.first_to_run(node, opset, node.attributes):
            return False
        is_new = node.scope is None and node.op not in self._matched_operators
        types = [value and value.dtype for value in node.inputs + node.outputs]
        key = node.op, opset, is_new, len(node.inputs), *types
        if (found := self.analysis.kernels.get(key)) is None:
            found = kernels.runs(node, opset) and (not is_new or _has_own_kernel(node, opset))
            self.analysis.kernels[key] = found
        return found


class _OtherVersionError(UnknownError):
    """This version of an operator will not do, though a later one may."""


def _has_own_kernel(node: Node, opset: int) -> bool:
    if not (schema := schemas.schema_at(node.op, opset)):
        return True
    types = {kind: dtype for kind, dtype in kernels.types_of(node, schema)[0].items() if dtype}
    return kernels.has_kernel(schema, types) and kernels.expands_at(schema, opset)


@cache
def _least_outputs(op: str) -> int:
    return sum(not slot.optional for slot in schemas.versions(op)[-1].outputs)


@cache
def _versions_to_try(op: str, opset: int, newest: int) -> tuple[Schema | None, list[Schema]]:
    """ONNX's own at this opset, and the later ones."""
    history, current = schemas.versions(op), schemas.schema_at(op, opset)
    return current if current in history else None, [
        s for s in history if opset < s.since <= newest
    ]


@cache
def _must_be_written(schema: Schema) -> dict[str, Any]:
    """Attributes that are required, or whose default has changed, with what a rule means."""
    meant = {name: operands.changed_default(schema, name) for name in schema.attributes}
    return {
        n: item for n, item in meant.items() if item is not None or schema.attributes[n].required
    }


def _has_valid_types(node: Node, schema: Schema) -> bool:
    """Constants get no meaning that other tensors lack, except that narrow ones can be moved."""
    types, clash = kernels.types_of(node, schema)
    newest = schemas.versions(node.op)[-1].types
    return not clash and all(
        not dtype or dtype in dtypes.NARROW | schema.types[kind] | newest.get(kind, frozenset())
        for kind, dtype in types.items()
    )


def _is_fixed(item: Any) -> bool:
    if isinstance(item, list):
        return all(map(_is_fixed, item))
    if isinstance(item, Value):
        return item.is_constant
    return not isinstance(item, dims.Poly | AttributeReference)


def _is_computable(item: Any) -> bool:
    node = item.producer if isinstance(item, Value) and not item.scope else None
    return _is_fixed(item) or bool(node and node.op == _UNPACKS and _is_fixed(node.inputs))


def _axes_for_opset(op: str, opset: int, axes: Any, data: Value | None) -> Any:
    rank = None if data is None or data.shape is None else len(data.shape)
    is_last = axes == -1 or (rank is not None and axes == rank - 1)
    if op in traits.FLATTENING and opset < traits.FLATTENING_UNTIL and not is_last:
        raise _OtherVersionError(f"before opset 13, `{op}` works on the last axis only")
    listed = axes if isinstance(axes, list) else [axes]
    is_negative = any(isinstance(axis, int) and axis < 0 for axis in listed)
    if opset >= _NEGATIVE_AXES_SINCE or "." in op or not is_negative:
        return axes
    if rank is None:
        raise _OtherVersionError(f"before opset 11, `{op}` takes no negative axis")
    rank += len(listed) if op == "Unsqueeze" else 0
    listed = [axis + rank if axis < 0 else axis for axis in listed]
    return listed if isinstance(axes, list) else listed[0]
