"""Right graphs that onnxruntime's own optimiser breaks, and that no edit may write.

Each trap goes by a question of `rules/questions.rules`, and counts if the target says yes to it.

A trap is told from its last node. An edit may not make one, nor change a part of one that is
there: whether that one springs depends on more than is known here. An edit far away can set off a
trapped product too, so `passes/even_ranks.py` takes those apart in the end.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.contents.emptiness import are_positive
from rewrite_dsl.analysis.named_sizes import are_namesakes
from rewrite_dsl.engine.layout.flips import perm_of
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import WIDE, Edit, new_nodes
from rewrite_dsl.operators import dtypes, traits

_FARTHEST = 8  # nodes in a trap; it keeps the cost of an edit from growing with the graph
_LEAST_BLOCK = 8  # channels that it pools at once
NO_ROWS = "crash on a pool whose window is one row taller than its input"
_POOLS = ("AveragePool", "MaxPool")
_PRODUCTS = ("MatMul", "com.microsoft.FusedMatMul")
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
        self.changes = changes
        self._turns: dict[Node, _Turn | None] = {}

    def source(self, value: Value | None) -> Node | None:
        return self.changes.get(value, value).producer if value else None

    def is_changed(self, node: Node) -> bool:
        is_new = node.scope is None or not self.changes  # with no edit, all of it is asked about
        return is_new or any(value in self.changes for value in node.inputs)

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
        if node is None or node.op not in _PASSED or depth > _FARTHEST:
            return None
        if node not in self._turns:
            is_costly = self.changes and len(node.inputs) > WIDE
            self._turns[node] = None if is_costly else self._turn_after(node, depth)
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
    scaled = () if node.op == "Mul" else ("Mul",)
    for normal in node.inputs if vectors else ():
        plain, cast = (graph.chain(normal, (*scaled, *step, *_NORM)) for step in ((), ("Cast",)))
        nodes = plain or cast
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


def _size_beside_zero(node: Node, graph: _Edited) -> str:
    """It takes a target's only computed size for -1, unless that is spelled in a way it knows."""
    data, target = node.inputs[:2]
    concat = graph.source(target)
    if not (data and concat and concat.op == "Concat") or node.attributes.get("allowzero"):
        return ""
    parts = [graph.changes.get(part, part) for part in concat.inputs if part]
    computed = [part for part in parts if not part.is_constant]
    if len(computed) != 1 or computed[0].shape != (1,):
        return ""
    if concat.scope and target not in graph.changes and computed[0] in concat.inputs:
        return ""  # the model's own spelling
    numbers = [n for part in parts for n in ((part.elements or ()) if part.is_constant else [None])]
    copied = [size for size, number in zip(data.shape or (), numbers, strict=False) if number == 0]
    if 0 not in numbers or -1 in numbers or (copied and are_positive(copied, data)):
        return ""
    return "put a -1 beside a 0 in a Reshape, which fails on an empty tensor"


def _cast_for_shapes(node: Node, graph: _Edited) -> str:
    """It drops a Cast that only Shapes read, and forgets that they now read the Cast's operand."""
    operand, result = node.inputs[0], node.outputs[0]
    if not (result and graph.source(operand)) or result in graph.changes:
        return ""
    names = [result, *(old for old, new in graph.changes.items() if new is result)]
    if any(value.exports or len(value.readers) > WIDE for value in names):
        return ""
    readers = [reader for value in names for reader in value.readers]
    if not any(r.op == "Shape" for r in readers):
        return ""
    left = [reader for reader in readers if reader not in graph.matched]
    left += [new for new in new_nodes(graph.changes.values()) if result in new.inputs]
    is_changed = names[1:] or left != readers
    is_trap = is_changed and {reader.op for reader in left} == {"Shape"}
    return "lose the operand of a Cast that only a Shape reads" if is_trap else ""


def _pool_after_reshape(node: Node, graph: _Edited) -> str:
    """It pools channels in blocks only if it knows their number, which a computed shape hides."""
    value = node.inputs[0]
    for _ in range(_FARTHEST if _may_pool_no_rows(node) else 0):
        if not (value and (source := value.producer)):
            break
        if source.op == "Reshape":
            sizes = source.inputs[-1]
            is_edited = source in graph.matched or sizes in graph.changes
            return NO_ROWS if is_edited and sizes and not sizes.is_constant else ""
        value = source.inputs[0] if source.op in _PASSED else None
    return ""


def _may_pool_no_rows(node: Node) -> bool:
    """Its kernel for blocks of channels divides by the rows of the result."""
    data, result = node.inputs[0], node.outputs[0]
    if not (data and data.shape and result and len(data.shape) == 4):
        return False
    channels, rows = data.shape[1], result.shape[2] if result.shape else None
    is_in_blocks = isinstance(channels, int) and channels % _LEAST_BLOCK == 0
    # A pool refuses an input with no rows, so it is safe if it leaves as many.
    is_safe = rows is not None and (
        dims.at_most(data.shape[2], rows) or are_positive([rows], result)
    )
    return is_in_blocks and not is_safe


def has_unsettled_pool(nodes: Sequence[Node]) -> bool:
    """Whether any edit in float16 could make a pool crash.

    It pools float16 in blocks only in a second round, which it makes if it has widened a constant
    that one node reads. In a model with weights it always has.
    """
    halves = [n for n in nodes if n.inputs and n.inputs[0] and n.inputs[0].dtype == dtypes.FLOAT16]
    weights = (v for n in halves if n.op in ("Conv", "Gemm", "MatMul") for v in n.inputs if v)
    has_weights = any(value.is_constant and len(value.readers) == 1 for value in weights)
    return not has_weights and any(node.op in _POOLS and _may_pool_no_rows(node) for node in halves)


UNEVEN_PRODUCTS, EMPTY_POOLS = "breaks_uneven_products", "breaks_empty_pools"
LEFT_CASTS = "breaks_casts_for_shapes"  # this one lies in what an edit leaves, not what it writes
_Trap = Callable[[Node, _Edited], str]
# Each with its question, and the operators that it may end in.
_TRAPS: list[tuple[str, Sequence[str], _Trap]] = [
    (UNEVEN_PRODUCTS, _PRODUCTS, _product),
    (EMPTY_POOLS, _POOLS, _pool_after_reshape),
    ("breaks_scaled_norms", ["Add", "Mul"], _scaled_norm),
    ("breaks_reciprocals", ["Mul"], _product_by_reciprocal),
    ("breaks_computed_targets", ["Reshape"], _size_beside_zero),
    (LEFT_CASTS, ["Cast"], _cast_for_shapes),
    ("breaks_norms_of_sums", ["LayerNormalization"], _norm_of_sum),
    ("breaks_norms_of_sums", ["LayerNormalization"], _norm_of_namesakes),
]


def traps_of(affirms: Callable[[str], bool]) -> dict[str, list[_Trap]]:
    """Those of a target, by their last operator."""
    found: dict[str, list[_Trap]] = {}
    for question, ops, trap in _TRAPS:
        for op in ops if affirms(question) else ():
            found.setdefault(op, []).append(trap)
    return found


def trap_in(edit: Edit, matched: Sequence[Node], traps: Mapping[str, Sequence[_Trap]]) -> str:
    """What onnxruntime's optimiser would do wrong after this edit, or nothing."""
    graph = _Edited(edit.replacements, matched)
    nodes = [*new_nodes(edit.replacements.values()), *_followers(list(edit.replacements))]
    read = (value.producer for node in matched for value in node.inputs[:WIDE] if value)
    nodes += [node for node in read if node and node.op == "Cast"]  # each loses a reader
    for node in nodes:
        for trap in traps[node.op] if node.op in traps and _is_whole(node) else ():
            if fault := trap(node, graph):
                return fault
    return ""


def trapped_products(nodes: Sequence[Node]) -> list[Node]:
    """However far their Transposes are. Each node must come after those that it reads."""
    graph = _Edited({}, ())
    products = [node for node in nodes if node.op in _PRODUCTS and _is_whole(node)]
    uneven = [node for node in products if _rank(node.inputs[0]) != _rank(node.inputs[1])]
    for node in nodes if uneven else ():
        graph.turn(node.outputs[0] if node.outputs else None)
    return [node for node in uneven if _product(node, graph)]


def _is_whole(node: Node) -> bool:
    least = 1 if node.op in (*_POOLS, "Cast") else 2
    return bool(node.outputs) and len(node.inputs) >= least


def _followers(values: list[Value]) -> list[Node]:
    seen: dict[Node, None] = {}
    for _ in range(_FARTHEST):
        reached, values = dict.fromkeys(values), []
        for value in reached:
            for node in value.readers:
                if node not in seen:
                    seen[node] = None
                    if node.op in _PASSED or (node.op == "Reshape" and node.inputs[-1] in reached):
                        values += filter(None, node.outputs)
        if not values:
            break
    return list(seen)


def _rank(value: Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def _last_size(value: Value | None) -> object:
    return value.shape[-1] if value and value.shape else None
