"""Constants that cancel. Adding and then subtracting 1.5 * 2**23 rounds to a whole number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes

_MOST_CANCELLED = 8  # times the size of a sum that one of its terms may be
_LARGE = 64  # a smaller term rounds no more than the operators around it do


def terms_cancel(terms: Sequence[float]) -> bool:
    return max(map(abs, terms)) > _MOST_CANCELLED * abs(sum(terms))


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


def _added(node: Node, graph: Graph) -> NDArray[Any] | None:
    """The sizes of the constant that the node adds or subtracts."""
    constants = (v for v in node.inputs if v and v.is_constant and v.dtype in dtypes.FLOATING)
    return next((np.abs(graph.read(value).astype(np.float64)) for value in constants), None)


def _arrays_cancel(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if not (first.size and second.size):
        return False
    least, most = min(first.min(), second.min()), max(first.max(), second.max())
    return bool(least > _LARGE and most < math.inf and terms_cancel([most, -least]))
