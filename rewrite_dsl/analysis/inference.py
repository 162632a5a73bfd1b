"""Keeping the facts of a graph's values current."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from numpy.typing import NDArray
from onnx import FunctionProto

from rewrite_dsl.analysis import demands, dims
from rewrite_dsl.analysis.claims import StoredClaims
from rewrite_dsl.analysis.dims import Dim, Poly
from rewrite_dsl.analysis.facts import (
    INFERENCES,
    MOST_ELEMENTS,
    Facts,
    Held,
    NodeView,
    Sizes,
    facts_of,
    join,
)
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.analysis.shapes import (
    control_flow,
    elementwise,
    fallback,
    ml,
    reshaping,
    resizing,
    vendor,
)
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.definitions import instantiate
from rewrite_dsl.operators.schemas import Schema, schema_at

# Importing them registers their operators.
__all__ = ["Analysis", "elementwise", "ml", "reshaping", "resizing", "vendor"]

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
_CALL_BUDGET = 50_000  # nodes of function bodies that are inferred for their callers
# Loop bodies are inferred on guesses, and nested loops multiply those. So many nodes may be
# inferred that way in any model, and so many more for each node that it has.
_ROUND_BUDGET, _ROUNDS_PER_NODE = 5_000, 32
_MOST_UNIFICATIONS = 3  # each infers the model again, and may show more sizes to be equal
_UNKNOWN = 2**31  # the vagueness of a size of which nothing is known
# Layers repeat, and the inferences of these read only attributes and the facts of their inputs.
_REMEMBERED = frozenset(
    "Cast Concat Expand Gather MatMul Reshape Shape Slice Squeeze Transpose Unsqueeze".split()
).union(traits.SAME_SHAPE, traits.BROADCASTS)
_FEW_INPUTS = 8

# `Facts`, or the same in a plain tuple, which is quicker to make.
_PlainFacts = tuple[int, Sizes | None, Sizes | None, bool, Held | None]
Declared = Callable[["Analysis", Node], Sequence[Facts]]


class Analysis:
    """Infers the main graph at once, and any node again on request.

    All that it records on a value is proved from the main graph's inputs. The file's other shapes
    stay in `claims`, and reach the values only with `trust_shapes`.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        trust_shapes: bool = False,
        may_refuse: bool = False,
        declared: Mapping[str, Declared] | None = None,
    ) -> None:
        """`declared` has an inference for each operator that rule files declare.

        With `may_refuse`, a fused kernel may refuse to stretch a size of 1 over a namesake.
        """
        self.graph = graph
        self.declared = declared or {}
        self.claims = StoredClaims()
        self.trust_shapes, self.may_refuse = trust_shapes, may_refuse
        self.checking_kernels: set[Node] = set()  # see `matching.namesakes`
        self.kernels: dict[Hashable, bool] = {}  # see `Builder.has_kernel`
        self.answers: dict[Hashable, bool | list[demands.Demand]] = {}  # see `matching.likeness`
        self._running: set[Scope] = set()
        self._complaints: dict[Hashable, str | None] = {}
        self._inferred: dict[Hashable, list[_PlainFacts]] = {}
        self._call_budget = _CALL_BUDGET
        size = sum(len(scope.nodes) for scope in graph.main.inwards())
        self._round_budget = _ROUND_BUDGET + _ROUNDS_PER_NODE * size
        self.enter(graph.main, self._contracts())
        for _ in range(_MOST_UNIFICATIONS if self.claims.has_namesakes else 0):
            if not self.claims.unify(demands.equal_in_every_run(graph.main)):
                break
            self._round_budget = _ROUND_BUDGET + (_ROUNDS_PER_NODE + 1) * size
            self._guess(graph.main, self._contracts())

    def afresh(self) -> Analysis:
        """That of a copy of the model as it was read."""
        stored = self.graph.stored
        options = {"trust_shapes": self.trust_shapes, "may_refuse": self.may_refuse}
        return Analysis(
            Graph(stored.with_skeleton(stored.proto)), declared=self.declared, **options
        )

    def _contracts(self) -> list[Facts]:
        inputs = self.graph.main.inputs
        return [self.claims.contract(value, trust_names=self.trust_shapes) for value in inputs]

    def enter_function(self, scope: Scope, calls: Sequence[Node]) -> None:
        """Infer a function's body from what its calls have in common. Each gives every input."""
        common: dict[tuple[Dim | None, ...], Poly] = {}
        columns = zip(*([facts_of(v) for v in call.inputs if v] for call in calls), strict=True)
        self.enter(scope, [_in_all_calls(column, common) for column in columns])

    def believe_stored_shapes(self) -> list[Value]:
        """Do as `trust_shapes` does from now on, and return the values that this tells more of."""
        self.trust_shapes = True
        changed: dict[Value, None] = {}
        for node in self.graph.main.all_nodes():
            is_due = not changed.keys().isdisjoint(node.inputs)
            for value in node.outputs:
                is_due = is_due or (value is not None and self.claims.could_add_to(value))
            if node.scope and is_due:
                changed |= dict.fromkeys(self.infer(node, node.scope.opset))
        return list(changed)

    def enter(self, scope: Scope, inputs: Sequence[Facts] = ()) -> None:
        """Infer a graph or a function's body, from what is known of its first inputs."""
        for value, facts in zip(scope.inputs, inputs, strict=False):
            self.learn(value, facts)
        for value in scope.inputs:
            value.dtype = value.dtype or self.claims.dtype(value)
            # What a loop declares for a carried value may hold in its first round only.
            if self.trust_shapes and not (scope.owner and scope.owner.op == "Loop"):
                self._believe(value)
        for value in scope.constants:
            self.describe_constant(value)
        for node in scope.nodes:
            if node.subgraphs:
                self._enter_subgraphs(node, scope.opset)
            self.infer(node, scope.opset)

    def _enter_subgraphs(self, node: Node, opset: int) -> None:
        schema = schema_at(node.op, opset)
        if schema and control_flow.has_rounds(node):
            with suppress(*_NOT_INFERRED):
                guess = partial(self._guess, node.subgraphs[0])
                control_flow.infer_body(NodeView(node, schema), guess, self._may_guess)
                return
        for subgraph in node.subgraphs:
            self._guess(subgraph, ())

    def _may_guess(self) -> bool:
        return self._round_budget > 0

    def _guess(self, body: Scope, inputs: Sequence[Facts]) -> None:
        """Infer a graph afresh, as what an earlier guess led to may be false."""
        for scope in body.inwards():
            self._round_budget -= len(scope.nodes)
            for value in scope.values():
                value.dtype, value.shape, value.elements = 0, None, None
                value.doubtful, value.held = False, None
        self.enter(body, inputs)

    def _believe(self, value: Value) -> bool:
        believed = self.claims.believed_shape(value)
        if believed is None or tuple(believed) == value.shape:
            return False
        value.shape = _merge(None, believed, value.name, prefer_old=False)
        return True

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
        if node.op in _REMEMBERED and len(node.inputs) <= _FEW_INPUTS:
            parts: list[object] = [node.op, opset, node.attribute_bytes, len(outputs)]
            for v in node.inputs:
                parts.append(v and (v.dtype, v.shape, v.elements, v.doubtful))
            found = self._inferred.get(key := tuple(parts))
            if found is None:
                found = self._inferred[key] = self._of_outputs(node, opset)
        else:
            found = self._of_outputs(node, opset)
        changed = []
        for index, value in enumerate(outputs):
            if value:
                facts = found[index]
                is_news = self.learn(
                    value, facts if facts[0] else (self.claims.dtype(value), *facts[1:])
                )
                if (self.trust_shapes and self._believe(value)) or is_news:
                    changed.append(value)
        return changed

    def _of_outputs(self, node: Node, opset: int) -> list[_PlainFacts]:
        schema = schema_at(node.op, opset)
        try:
            found = self._facts(node, schema, opset)
        except _NOT_INFERRED:
            found = ()
        inherited = False
        for index, value in enumerate(node.inputs):
            # The shape of an attention's result does not depend on that of its mask.
            if value and value.doubtful and index != traits.MASK_INPUT.get(node.op):
                inherited = True
        facts: list[_PlainFacts] = []
        for index in range(len(node.outputs)):
            dtype, sizes, elements, doubtful, held = found[index] if index < len(found) else Facts()
            if not (dtype and isinstance(dtype, int)):  # an attribute may hold anything
                dtype = _implied_dtype(node, schema, index) if schema else 0
            if sizes is not None and all(map(_is_size, sizes)):
                sizes = tuple(sizes)
            facts.append((dtype, sizes, elements and tuple(elements), doubtful or inherited, held))
        return facts

    def learn(self, value: Value, facts: _PlainFacts, *, prefer_old: bool = False) -> bool:
        """Add to what is known of a value. Both the old facts and the new ones are true."""
        dtype, sizes, elements, doubtful, held = facts
        old = value.dtype, value.shape, value.elements, value.doubtful, value.held
        if facts == old:
            return False
        value.dtype = value.dtype or dtype
        if held:
            value.held, value.doubtful = held, doubtful
        if sizes is not None:
            # A shape that was doubtful is replaced, not merged, once the new one is certain.
            trusted = value.shape is not None and (doubtful or not value.doubtful)
            known = value.shape if trusted and len(value.shape or ()) == len(sizes) else None
            if known is None and type(sizes) is tuple and None not in sizes:
                value.shape = sizes
            elif known is None or known != tuple(sizes):
                value.shape = _merge(known, sizes, value.name, prefer_old=prefer_old)
            value.doubtful = doubtful
        if elements is not None and not value.is_constant:
            value.elements = tuple(elements)
        return old != (value.dtype, value.shape, value.elements, value.doubtful, value.held)

    def why_invalid(self, node: Node, opset: int) -> str | None:
        """ONNX's complaint about a new node. Asking is slow, and layers repeat."""
        inputs = tuple([value and fallback.as_shown(value, self.graph) for value in node.inputs])
        key = node.op, opset, node.attribute_bytes, inputs, len(node.outputs)
        if key not in self._complaints:
            self._complaints[key] = fallback.why_invalid(node, opset, self.graph)
        return self._complaints[key]

    def _facts(self, node: Node, schema: Schema | None, opset: int) -> Sequence[Facts]:
        inference = INFERENCES.get(node.op)
        if schema and inference:
            found = inference(NodeView(node, schema))
            return (found,) if isinstance(found, Facts) else found
        if node.subgraphs:
            return ()
        function = self.graph.function_of(node)
        if function:
            return self._call(node, function)
        if node.op in self.declared:
            return self.declared[node.op](self, node)
        return fallback.infer_with_onnx(node, opset, self.graph)

    def _call(self, node: Node, function: Scope) -> Sequence[Facts]:
        arguments = [facts_of(value) if value else Facts() for value in node.inputs]
        self._call_budget -= len(function.nodes)
        if function in self._running or self._call_budget < 0 or len(self._running) > 30:
            return ()
        assert isinstance(function.proto, FunctionProto)
        body = self.graph.index(instantiate(function.proto, node.proto), function.opset)
        self._running.add(function)
        try:
            self.enter(body, arguments)
        finally:
            self._running.remove(function)
        return [facts_of(value) for value in body.outputs]


def _is_size(size: Dim | None) -> bool:
    return isinstance(size, Poly) or (isinstance(size, int) and size >= 0)


def _merge(
    known: dims.Shape | None, sizes: Iterable[Dim | None], name: str, *, prefer_old: bool
) -> dims.Shape:
    merged: list[Dim] = []
    for axis, new in enumerate(sizes):
        old = known[axis] if known else None
        if new is None or (isinstance(new, int) and new < 0):
            new = dims.symbol(f"{name}[{axis}]", is_opaque=True) if old is None else old
        elif old is not None and old != new and _vagueness(new) + prefer_old > _vagueness(old):
            new = old
        merged.append(new)
    return tuple(merged)


@dims.remembered
def _vagueness(size: Dim) -> int:
    """Of two sizes that must be equal, the less vague one says more."""
    if isinstance(size, int):
        return 0
    if dims.is_opaque(size):
        return _UNKNOWN
    return 1 + sum(len(a.arguments) for a in dims.atoms(size) if isinstance(a, dims.Derived))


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


def _in_all_calls(options: Sequence[Facts], common: dict[tuple[Dim | None, ...], Poly]) -> Facts:
    """Sizes that vary together from call to call get the same symbol."""
    joined = join(options)
    if joined.shape is None:
        return Facts(joined.dtype)
    columns = zip(*(option.shape or () for option in options), strict=True)
    shape = [
        common.setdefault(column, dims.symbol("?", is_opaque=True)) if size is None else size
        for size, column in zip(joined.shape, columns, strict=True)
    ]
    return Facts(joined.dtype, shape, None, joined.doubtful)
