"""The attention blocks and norms that a graph still spells out.

They are told by their outline, far more loosely than by a rule, so those that no rule knows show
too. Nothing but the report rests on this.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from rewrite_dsl.engine.report import Unfused
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import traits

_FARTHEST = 8  # nodes between two parts of an outline
_MOST_SEEN = 64  # in one search, however many readers a value has
_PRODUCTS = traits.PRODUCTS | {"Einsum"}
_MEANS = ("GlobalAveragePool", "ReduceMean", "ReduceSum", "ReduceSumSquare")
_PASSED = traits.CASTS | {"Expand", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_ARITHMETIC = _PASSED | {"Add", "Clip", "Div", "Max", "Mul", "Relu", "Sub", "Tanh", "Where"}


def unfused_in(graph: Graph) -> list[Unfused]:
    marks = ("Pow", "Softmax", "Sqrt")
    nodes = [node for scope in graph.scopes() for node in scope.nodes if node.op in marks]
    return [
        Unfused(kind, node.label)
        for node in sorted(nodes, key=lambda node: node.order)
        if (kind := _attention(node) if node.op == "Softmax" else _norm(node, graph))
    ]


def _attention(softmax: Node) -> str:
    """A product of two computed values, a Softmax, and a product again."""
    ends = (_beyond(softmax, side, _ARITHMETIC) for side in (_sources, _readers))
    return "attention" * all(any(map(_is_computed_product, nodes)) for nodes in ends)


def _is_computed_product(node: Node) -> bool:
    return node.op in _PRODUCTS and not any(v and v.is_constant for v in node.inputs[:2])


def _norm(root: Node, graph: Graph) -> str:
    """A division by the root of a mean of squares."""
    if root.op == "Pow" and _power(root, graph) not in (0.5, -0.5):
        return ""
    users = _beyond(root, _readers, _PASSED | {"Add", "Reciprocal"})
    if not any(node.op in ("Div", "Mul") for node in users):
        return ""
    for mean in _beyond(root, _sources, _ARITHMETIC):
        if mean.op in _MEANS and _averages(mean):
            squares = (n for n in _beyond(mean, _sources, _PASSED) if _is_square(n, graph))
            if square := mean if mean.op == "ReduceSumSquare" else next(squares, None):
                around = (*_beyond(square, _sources, _PASSED), *_beyond(mean, _readers, _PASSED))
                return "layer norm" if any(node.op == "Sub" for node in around) else "RMS norm"
    return ""


def _averages(reduction: Node) -> bool:
    """The root of a plain sum is a vector's length, and no norm of this kind."""
    if "Sum" not in reduction.op:
        return True
    return any(node.op in ("Div", "Mul") for node in _beyond(reduction, _readers, _PASSED))


def _is_square(node: Node, graph: Graph) -> bool:
    if node.op == "Pow":
        return _power(node, graph) == 2
    return node.op == "Mul" and len(set(node.inputs)) == 1


def _power(node: Node, graph: Graph) -> object:
    exponent = node.inputs[-1] if node.inputs else None
    if not (exponent and exponent.is_constant and exponent.shape in ((), (1,))):
        return None
    return graph.read(exponent).item()


def _beyond(
    start: Node, step: Callable[[Node], Iterator[Node]], passed: Collection[str]
) -> Iterator[Node]:
    """The nearest nodes in one direction, looking past these operators."""
    seen, front = {start}, [start]
    for _ in range(_FARTHEST):
        nodes, front = front, []
        for node in (other for near in nodes for other in step(near)):
            if len(seen) > _MOST_SEEN:
                return
            if node not in seen:
                seen.add(node)
                yield node
                if node.op in passed:
                    front.append(node)


def _sources(node: Node) -> Iterator[Node]:
    return (value.producer for value in node.inputs if value and value.producer)


def _readers(node: Node) -> Iterator[Node]:
    return (reader for value in node.outputs if value for reader in value.readers)
