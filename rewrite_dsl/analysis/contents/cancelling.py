"""Constants that cancel. Adding and then subtracting 1.5 * 2**23 rounds to a whole number.

Which offsets a rule may move within its own match is said by `modest`, in `common.rules`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.edit import Edit, new_nodes
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits

_MOST_CANCELLED = 8  # times the size of a sum that one of its terms may be
_LARGE = 64  # a smaller term rounds no more than the operators around it do
_HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_OFFSETS = {"Add": slice(2), "Sub": slice(2), "BatchNormalization": slice(3, 4)}  # among the inputs


def terms_cancel(terms: Sequence[float]) -> bool:
    return max(map(abs, terms)) > _MOST_CANCELLED * abs(sum(terms))


def terms_lose_digits(terms: Sequence[float], dtype: int) -> bool:
    """Whether one term is large, so may cancel a value, and the type cannot hold their sum."""
    with np.errstate(over="ignore"):
        stored = float(np.asarray(sum(terms)).astype(dtypes.to_numpy(dtype)))
    is_exact = math.isfinite(stored) and Fraction(stored) == sum(map(Fraction, terms))
    return max(map(abs, terms)) > _LARGE and not is_exact


def factors_cancel(logarithms: Sequence[float], dtype: int) -> bool:
    """Whether factors, given by their logarithms, take a value far out of range and back."""
    undone = sum(map(abs, logarithms)) - abs(sum(logarithms))
    return undone > -2 * math.log(dtypes.epsilon(dtype))


def cancelling_neighbour(nodes: Sequence[Node], graph: Graph) -> Node | None:
    """A node outside `nodes` whose large constant cancels that of one inside."""
    for node in nodes:
        if node.op not in ("Add", "Sub") or not node.outputs[0]:
            continue
        around = [*(value.producer for value in node.inputs if value), *node.outputs[0].readers]
        for other in around:
            if other and other.op in ("Add", "Sub") and other not in nodes:
                own, others = _added(node, graph), _added(other, graph)
                if own is not None and others is not None and _arrays_cancel(own, others):
                    return other
    return None


def magnifying_reader(matched: Sequence[Node], edit: Edit, graph: Graph) -> Node | None:
    """A node that takes a large constant from the result, if weights of half precision are folded.

    Runtimes work out the matched nodes in float32, so they never round at the constant's size.
    """
    readers = [node for old in edit.replacements if old.dtype in _HALVES for node in old.readers]
    if not readers or sum(node.op not in traits.MOVES_DATA for node in matched) < 2:
        return None
    linear = (node for node in new_nodes(edit.replacements.values()) if node.op in _WEIGHTED)
    if not any(w and w.is_constant and not w.scope for node in linear for w in node.inputs[1:2]):
        return None
    for node in readers:
        offsets = _added(node, graph) if node.op in _OFFSETS else None
        if offsets is not None and _LARGE < offsets.max(initial=0) < math.inf:
            return node
    return None


def _added(node: Node, graph: Graph) -> NDArray[Any] | None:
    """The sizes of the constant that the node adds or subtracts."""
    terms = node.inputs[_OFFSETS[node.op]]
    constants = (v for v in terms if v and v.is_constant and v.dtype in dtypes.FLOATING)
    return next((np.abs(graph.read(value).astype(np.float64)) for value in constants), None)


def _arrays_cancel(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if not (first.size and second.size):
        return False
    least, most = min(first.min(), second.min()), max(first.max(), second.max())
    return bool(least > _LARGE and most < math.inf and terms_cancel([most, -least]))
