"""Keeping the facts of a graph's values current."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any

from numpy.typing import NDArray
from onnx import FunctionProto, GraphProto, TypeProto

from rewrite_dsl.analysis import contracting, dims, dtypes, elementwise, fallback, reshaping
from rewrite_dsl.analysis.dims import Dim, Poly
from rewrite_dsl.analysis.facts import INFERENCES, MOST_ELEMENTS, Facts, Site
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.analysis.reshaping import vagueness
from rewrite_dsl.analysis.schemas import Schema, schema_at
from rewrite_dsl.analysis.stored_shapes import adopt_stored_shapes
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.index import Graph

# Importing them registers their operators.
__all__ = ["Analysis", "contracting", "elementwise", "reshaping"]

# What exporters write for "any size". Two of these are not the same size.
_NAMELESS = re.compile(r"\W*|-1|none|null|unk|unknown|dynamic|dyn", re.IGNORECASE)
# Asking for what a malformed node lacks ends in one of these; its outputs are then unknown.
_NOT_INFERRED = (
    UnknownError,
    dims.TooComplexError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ArithmeticError,
)
# The shape of the result does not depend on this input's, so neither does a doubt about it.
_MASK_INPUT = {"Attention": 3, "com.microsoft.MultiHeadAttention": 5, "com.microsoft.Attention": 5}
_CALL_BUDGET = 50_000  # nodes of function bodies that are inferred for their callers


class Analysis:
    """Infers the main graph at once, and any node again on request.

    Shapes stored in the model go stale when people edit it, so they are believed only for a
    graph's inputs, where inference cannot even tell the rank, and as `stored_shapes` says.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._names: dict[tuple[Scope, str], Poly] = {}
        self._declared: dict[Scope, dict[str, TypeProto]] = {}
        self._running: set[Scope] = set()
        self._complaints: dict[Hashable, str | None] = {}
        self._call_budget = _CALL_BUDGET
        self._adopted: dict[Value, dims.Shape] = {}
        main = graph.main
        self._enter(main)
        self._adopted = adopt_stored_shapes(
            main, lambda v: self._stored(v, main).shape, lambda n: self.infer(n, main.opset)
        )

    def enter_function(self, scope: Scope, calls: Sequence[Node]) -> None:
        """Infer a function's body from what its calls have in common. Each gives every input."""
        common: dict[tuple[Dim | None, ...], Poly] = {}
        for index, value in enumerate(scope.inputs if calls else ()):
            given = [call.inputs[index] for call in calls]
            self.learn(value, _join([facts_of(v) if v else Facts() for v in given], common))
        self._enter(scope)

    def _enter(self, scope: Scope) -> None:
        if isinstance(scope.proto, GraphProto):
            for value, info in zip(scope.inputs, scope.proto.input, strict=True):
                self.learn(value, self._from_type(info.type, scope))
        for value in scope.constants:
            self.describe_constant(value)
        for node in scope.nodes:
            for subgraph in node.subgraphs:
                self._enter(subgraph)
            self.infer(node, scope.opset)

    def describe_constant(self, value: Value) -> None:
        if value.array is not None:
            value.dtype, value.shape = dtypes.from_numpy(value.array.dtype), value.array.shape
        elif value.tensor is not None:
            value.dtype, value.shape = value.tensor.data_type, tuple(value.tensor.dims[:])
        value.doubtful = False
        is_integral = value.dtype in dtypes.INTEGER or value.dtype == dtypes.BOOL
        if value.is_constant and is_integral and math.prod(value.shape or ()) <= MOST_ELEMENTS:
            value.elements = tuple(map(int, self.graph.read(value).ravel().tolist()))

    def constant(self, array: NDArray[Any], name: str = "") -> Value:
        """A new constant, outside the graph until an edit uses it."""
        value = Value(name)
        value.array, value.is_constant = array, True
        self.describe_constant(value)
        return value

    def infer(self, node: Node, opset: int) -> list[Value]:
        """Update the facts of the node's outputs, and return those that changed."""
        outputs = node.outputs
        if node.op == "Constant" and outputs and outputs[0] and outputs[0].is_constant:
            self.describe_constant(outputs[0])
            return []
        schema = schema_at(node.op, opset)
        try:
            found = self._facts(node, schema, opset)
        except _NOT_INFERRED:
            found = ()
        inherited = False
        for index, value in enumerate(node.inputs):
            if value and value.doubtful and index != _MASK_INPUT.get(node.op):
                inherited = True
        changed = []
        for index, value in enumerate(outputs):
            if value is None:
                continue
            dtype, shape, elements, doubtful = found[index] if index < len(found) else Facts()
            if not (dtype and isinstance(dtype, int)):  # an attribute may hold anything
                dtype = _implied_dtype(node, schema, index) if schema else 0
            if (shape is None or not dtype) and node.scope:
                stored = self._stored(value, node.scope)
                dtype, shape = dtype or stored.dtype, stored.shape if shape is None else shape
            shape = self._adopted.get(value, shape)
            if self.learn(value, Facts(dtype, shape, elements, doubtful or inherited)):
                changed.append(value)
        return changed

    def learn(self, value: Value, facts: Facts, *, prefer_old: bool = False) -> bool:
        """Add to what is known of a value. Both the old facts and the new ones are true."""
        dtype, sizes, elements, doubtful = facts
        old = value.dtype, value.shape, value.elements, value.doubtful
        value.dtype = value.dtype or dtype
        if sizes is not None:
            # A doubt ends when its cause is gone, and with it goes what rested on it.
            trusted = value.shape is not None and (doubtful or not value.doubtful)
            known = value.shape if trusted and len(value.shape or ()) == len(sizes) else None
            if known is None and type(sizes) is tuple and None not in sizes:
                value.shape = sizes
            else:
                value.shape = _merge(known, sizes, value.name, prefer_old=prefer_old)
            value.doubtful = doubtful
        if elements is not None and not value.is_constant:
            value.elements = tuple(elements)
        return old != (value.dtype, value.shape, value.elements, value.doubtful)

    def why_invalid(self, node: Node, opset: int) -> str | None:
        """ONNX's complaint about a new node. Asking is slow, and layers repeat."""
        attributes = tuple([attribute.SerializeToString() for attribute in node.proto.attribute])
        inputs = tuple([value and fallback.as_shown(value, self.graph) for value in node.inputs])
        key = node.op, opset, attributes, inputs, len(node.outputs)
        if key not in self._complaints:
            self._complaints[key] = fallback.why_invalid(node, opset, self.graph)
        return self._complaints[key]

    def _facts(self, node: Node, schema: Schema | None, opset: int) -> Sequence[Facts]:
        inference = INFERENCES.get(node.op)
        if schema and inference:
            found = inference(Site(node, schema))
            return (found,) if isinstance(found, Facts) else found
        if node.subgraphs:
            return _through_subgraphs(node)
        function = self.graph.function_of(node)
        if function:
            return self._call(node, function)
        return fallback.infer_with_onnx(node, opset, self.graph)

    def _call(self, node: Node, function: Scope) -> Sequence[Facts]:
        arguments = [facts_of(value) if value else Facts() for value in node.inputs]
        self._call_budget -= len(function.nodes)
        if function in self._running or self._call_budget < 0 or len(self._running) > 30:
            return ()
        assert isinstance(function.proto, FunctionProto)
        body = self.graph.index(fallback.instantiate(function.proto, node.proto), function.opset)
        for value, facts in zip(body.inputs, arguments, strict=False):
            self.learn(value, facts)
        self._running.add(function)
        try:
            self._enter(body)
        finally:
            self._running.remove(function)
        return [facts_of(value) for value in body.outputs]

    def _stored(self, value: Value, scope: Scope) -> Facts:
        if scope not in self._declared:
            proto = scope.proto
            infos = [*proto.value_info, *(proto.output if isinstance(proto, GraphProto) else ())]
            self._declared[scope] = {info.name: info.type for info in infos}
        declared = self._declared[scope].get(value.name)
        if declared is None:
            return Facts()
        # Exporters reuse a name for an output's size without its being the input's.
        dtype, shape, _, _ = self._from_type(declared, scope)
        if shape is not None and value.exports:
            shape = [size if isinstance(size, int) else None for size in shape]
        return Facts(dtype, shape)

    def _from_type(self, declared: TypeProto, scope: Scope) -> Facts:
        tensor = declared.tensor_type
        if not tensor.HasField("shape"):
            return Facts(tensor.elem_type)
        shape: list[Dim | None] = []
        for size in tensor.shape.dim:
            name = size.dim_param
            if size.HasField("dim_value") and size.dim_value >= 0:
                shape.append(size.dim_value)
            elif not isinstance(name, str) or _NAMELESS.fullmatch(name):
                shape.append(None)
            else:
                if (scope, name) not in self._names:
                    self._names[scope, name] = dims.symbol(name)
                shape.append(self._names[scope, name])
        return Facts(tensor.elem_type, shape)


def facts_of(value: Value) -> Facts:
    return Facts(value.dtype, value.shape, value.elements, value.doubtful)


def _merge(
    known: dims.Shape | None, sizes: Iterable[Dim | None], name: str, *, prefer_old: bool
) -> dims.Shape:
    merged: list[Dim] = []
    for axis, new in enumerate(sizes):
        old = known[axis] if known else None
        if new is None or (isinstance(new, int) and new < 0):
            new = dims.symbol(f"{name}[{axis}]", is_opaque=True) if old is None else old
        elif old is not None and old != new and vagueness(new) + prefer_old > vagueness(old):
            new = old
        merged.append(new)
    return tuple(merged)


@cache
def _dtype_source(schema: Schema, index: int) -> tuple[int, tuple[int, ...]]:
    """The one type that an output can have, else the inputs that share its type."""
    slot = schema.output_slot(index)
    if slot is None or schema.op in ("If", "Loop", "Scan", "SequenceMap"):
        return 0, ()
    allowed = schema.types[slot.type]
    alike = tuple(i for i, other in enumerate(schema.inputs) if other.type == slot.type)
    return (next(iter(allowed)), ()) if len(allowed) == 1 and not alike else (0, alike)


def _implied_dtype(node: Node, schema: Schema, index: int) -> int:
    fixed, alike = _dtype_source(schema, index)
    for position in alike:
        value = node.inputs[position] if position < len(node.inputs) else None
        if value and value.dtype:
            return value.dtype
    return fixed


def _join(options: Sequence[Facts], common: dict[tuple[Dim | None, ...], Poly]) -> Facts:
    """What holds of each option. Sizes that vary together get the same symbol."""
    dtype = options[0].dtype if len({option.dtype for option in options}) == 1 else 0
    shapes = [option.shape for option in options if option.shape is not None]
    if len(shapes) < len(options) or len({len(shape) for shape in shapes}) > 1:
        return Facts(dtype)
    shape = [
        column[0]
        if len(set(column)) == 1
        else common.setdefault(column, dims.symbol("?", is_opaque=True))
        for column in zip(*shapes, strict=True)
    ]
    return Facts(dtype, shape, None, any(option.doubtful for option in options))


def _through_subgraphs(node: Node) -> list[Facts]:
    results = [[facts_of(value) for value in scope.outputs] for scope in node.subgraphs]
    if node.op == "If":
        return [_join(options, {}) for options in zip(*results, strict=True)]
    # A carried value can change its shape in each round, so only types pass through.
    skipped = {"Loop": 1, "Scan": 0}[node.op]
    return [Facts(facts.dtype) for facts in results[0][skipped:]]
