"""Right graphs that onnxruntime's own optimiser breaks. It is on by default, so no rule writes one.

A trap is told from its last node. An edit may not make one, nor change a part of one that is
there: whether that one springs depends on more than is known here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rewrite_dsl.analysis.named_sizes import are_namesakes
from rewrite_dsl.engine.layout.flips import perm_of
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import WIDE, Edit, new_nodes
from rewrite_dsl.operators import dtypes, traits

_FARTHEST = 8  # nodes in a trap; it keeps the cost of an edit from growing with the graph
_NORM = ("Div", "Sqrt", "Add", "ReduceMean", "Pow")  # from its end
# onnxruntime moves a Transpose past these, where that leaves it fewer of them.
_PASSED = {
    *traits.SAME_SHAPE,
    *traits.BROADCASTS,
    *traits.CASTS,
    *traits.UNORDERED_AXES,
    *"Concat Dropout Expand Identity Pad Slice Split Tile Transpose".split(),
}.difference(traits.CANCELLING)


class _Turn(NamedTuple):
    """A Transpose that onnxruntime may bring to a value."""

    perm: list[int]
    is_cast: bool  # whether a Cast is on its way
    is_changed: bool  # whether the edit has a part in it


class _Edited:
    """The graph as an edit would leave it."""

    def __init__(self, changes: Mapping[Value, Value], matched: Sequence[Node]) -> None:
        self.matched = matched
        self._changes = changes
        self._turns: dict[Node, _Turn | None] = {}

    def source(self, value: Value | None) -> Node | None:
        return self._changes.get(value, value).producer if value else None

    def is_changed(self, node: Node) -> bool:
        return node.scope is None or any(value in self._changes for value in node.inputs)

    def chain(self, value: Value | None, ops: Sequence[str]) -> list[Node]:
        """The nodes that lead to a value, from the last back, if they have these operators."""
        nodes, operands = [], [value]
        for op in ops:
            node = next((n for n in map(self.source, operands) if n and n.op == op), None)
            if node is None:
                return []
            nodes.append(node)
            operands = node.inputs
        return nodes

    def turn(self, value: Value | None, depth: int = 0) -> _Turn | None:
        node = self.source(value)
        if node is None or node.op not in _PASSED or depth > _FARTHEST or len(node.inputs) > WIDE:
            return None
        if node not in self._turns:
            self._turns[node] = self._turn_after(node, depth)
        return self._turns[node]

    def _turn_after(self, node: Node, depth: int) -> _Turn | None:
        # Constants, numbers and vectors are turned at no cost.
        data = [v for v in node.inputs if v and not v.is_constant and _rank(v) not in (0, 1)]
        turns = [turn for value in data if (turn := self.turn(value, depth + 1))]
        is_changed = self.is_changed(node) or any(turn.is_changed for turn in turns)
        if node.op != "Transpose":
            if 2 * len(turns) <= len(data):
                return None
            return _Turn(turns[0].perm, turns[0].is_cast or node.op in traits.CASTS, is_changed)
        perm = list(perm_of(node) or ())
        earlier = self.source(data[0]) if turns else None
        if earlier and earlier.op == "Transpose" and sorted(perm) == sorted(turns[0].perm):
            perm = [turns[0].perm[axis] for axis in perm]
        return _Turn(perm, False, is_changed) if data and perm != sorted(perm) else None


def _product(node: Node, graph: _Edited) -> str:
    """It makes one FusedMatMul of a Transpose and a product."""
    a, b = node.inputs[:2]
    if not (a and b) or a.dtype not in dtypes.FLOATING:
        return ""
    is_by_vector, is_half = _rank(b) == 1, a.dtype == dtypes.FLOAT16
    for operand in (a, b) if _rank(a) != _rank(b) else ():
        turn = graph.turn(operand)
        if not (turn and (turn.is_changed or graph.is_changed(node))):
            continue
        if is_by_vector and operand is a:
            return "miscompute a Transpose times a vector"
        # It swaps the Transpose and the Cast, and then gives up half way as the ranks differ.
        # It puts a Cast of its own before a product in float16.
        if (turn.is_cast or is_half) and _moves_first_axis(turn.perm):
            return "crash on a Transpose of the first axis, a Cast and a product"
    return ""


def _moves_first_axis(perm: list[int]) -> bool:
    """To one of the last two places, with the other axes in their order."""
    return len(perm) > 2 and perm[:-2] == list(range(1, len(perm) - 1))


def _scaled_norm(node: Node, graph: _Edited) -> str:
    """It makes one node of a norm, a Mul and an Add, whose last vectors it takes for weights."""
    vectors = [value for value in node.inputs if value and _rank(value) == 1]
    steps = _NORM if node.op == "Mul" else ("Mul", *_NORM)
    for normal in node.inputs if vectors else ():
        nodes = graph.chain(normal, steps)
        if normal and nodes and any(map(graph.is_changed, (node, *nodes))):
            is_widened = _last_size(normal) == 1 and _last_size(vectors[-1]) != 1
            if vectors[-1] is normal or is_widened:
                return "take the wrong operand, or one that is too long, for a norm's weight"
    return ""


def _norm_of_sum(node: Node, graph: _Edited) -> str:
    """It makes one node of an Add and a LayerNormalization, taken to be over the last axis."""
    data, scale = node.inputs[:2]
    nodes = graph.chain(data, ["Add"]) if _rank(data) and _rank(scale) == 1 else []
    if not (nodes and any(map(graph.is_changed, (node, *nodes)))):
        return ""
    is_last = node.attributes.get("axis", -1) in (-1, (_rank(data) or 0) - 1)
    is_stretched = _last_size(scale) == 1 and _last_size(data) != 1
    return "misread the scale of a norm after an Add" if is_stretched or not is_last else ""


def _norm_of_namesakes(node: Node, graph: _Edited) -> str:
    """It fuses an Add into a LayerNormalization if the operands' sizes have the same names.

    The fused kernel does not broadcast them as the Add did.
    """
    sums = graph.chain(node.inputs[0], ["Add"]) if node.scope is None else []
    shapes = [value.shape or () for add in sums for value in add.inputs if value]
    if [len(shape) for shape in shapes] != [3, 3] or shapes[0] == shapes[1]:
        return ""
    if not all(a == b or are_namesakes(a, b) for a, b in zip(*shapes, strict=True)):
        return ""
    # It finds the commonest spelling of the norm by itself, and then the original does no better.
    ops = Counter(old.op for old in graph.matched)
    was_fused = node.op in ops or ops >= Counter(("Add", "Mul", *_NORM))
    return "" if was_fused else "take two sizes of one name as equal in an Add before a norm"


def _product_by_reciprocal(node: Node, graph: _Edited) -> str:
    """It makes `x / y` of `x * (1 / y)`, whatever axes the 1 adds."""
    for value, other in (node.inputs[:2], node.inputs[1::-1]):
        for division in graph.chain(value, ["Div"]):
            one, *divisors = division.inputs
            is_single = one and one.is_constant and set(one.shape or ()) == {1}
            is_deeper = all((_rank(one) or 0) > (_rank(v) or 0) for v in (other, *divisors))
            if is_single and is_deeper and any(map(graph.is_changed, (node, division))):
                return "lose the axes that a constant adds to a quotient"
    return ""


_TRAPS: dict[str, list[Callable[[Node, _Edited], str]]] = {
    "MatMul": [_product],
    "com.microsoft.FusedMatMul": [_product],
    "Mul": [_scaled_norm, _product_by_reciprocal],
    "Add": [_scaled_norm],
    "LayerNormalization": [_norm_of_sum, _norm_of_namesakes],
}


def trap_in(edit: Edit, matched: Sequence[Node]) -> str:
    """What onnxruntime's optimiser would do wrong after this edit, or nothing."""
    graph = _Edited(edit.replacements, matched)
    nodes = (*new_nodes(edit.replacements.values()), *_followers(list(edit.replacements)))
    ends = (node for node in nodes if node.op in _TRAPS and node.inputs[1:])
    return next(filter(None, (trap(node, graph) for node in ends for trap in _TRAPS[node.op])), "")


def _followers(values: list[Value]) -> Iterator[Node]:
    seen: set[Node] = set()
    for _ in range(_FARTHEST):
        nodes = list({node: None for value in values for node in value.readers if node not in seen})
        seen.update(nodes)
        yield from nodes
        values = [value for node in nodes if node.op in _PASSED for value in node.outputs if value]


def _rank(value: Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def _last_size(value: Value | None) -> object:
    return value.shape[-1] if value and value.shape else None
