"""Matches that take two sizes to be equal because the model gives them one name.

A name is only a claim. So such a match is rewritten only if the matched nodes demand that the sizes
are equal, or if a fused kernel in the replacement does. That kernel then refuses the inputs for
which the match is false, where the original stretched a size of 1. It never answers otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rewrite_dsl.analysis import demands
from rewrite_dsl.analysis.demands import Demand
from rewrite_dsl.analysis.dims import Poly
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.named_sizes import are_namesakes
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.graph.core import Node
from rewrite_dsl.language import checked as c

Verdict = bool | list[Demand]  # on a `where`: a list is a yes, if all in it is supposed


def to_suppose(wanted: Any, found: Any) -> list[Demand]:
    """What makes two sizes, or lists of them, equal. Nothing, unless they are namesakes."""
    sides = [side if isinstance(side, list) else [side] for side in (wanted, found)]
    if type(wanted) is not type(found) or len(sides[0]) != len(sides[1]):
        return []
    if not all(isinstance(size, int | Poly) for side in sides for size in side):
        return []
    pairs = [Demand(*pair) for pair in zip(*sides, strict=True) if pair[0] != pair[1]]
    return pairs if all(are_namesakes(*pair[:2]) for pair in pairs) else []


def judged(condition: c.Expression, evaluator: Evaluator) -> Verdict:
    """As `Evaluator.holds`, but an `==` of namesakes gives what has to be supposed."""
    try:
        return evaluator.holds(condition)
    except UnknownError:
        if not isinstance(condition, c.Apply):
            raise
        if condition.function == "and":
            return together(judged(part, evaluator) for part in condition.arguments)
        sides = condition.arguments if condition.function == "==" else ()
        if sides and (pairs := to_suppose(*map(evaluator.value, sides))):
            return pairs
        raise


def together(verdicts: Iterable[Verdict]) -> Verdict:
    supposed: list[Demand] = []
    for verdict in verdicts:
        if not verdict:
            return False
        supposed += verdict if isinstance(verdict, list) else ()
    return supposed or True


def unproved(
    supposed: Sequence[Demand],
    matched: Sequence[Node],
    written: Sequence[Node],
    analysis: Analysis,
    *,
    may_refuse: bool,
) -> Demand | None:
    """The first thing supposed that nothing makes sure of.

    A kernel that makes sure of one is noted in the analysis. What it demands was never true of the
    original, so a later rewrite may remove it only by writing a kernel that demands the same.
    """
    checking = [node for node in matched if node in analysis.checking_kernels]
    if not (supposed or checking):
        return None
    assert matched[0].scope is not None
    opset = matched[0].scope.opset
    others = [node for node in matched if node not in checking]
    kernels = [node for node in written if node.op in demands.FUSED_KERNELS]
    # An Einsum stretches even the axis that it sums over, and a MatMul in its place refuses to.
    is_einsum = any(node.op == "Einsum" for node in matched)
    products = [node for node in written if is_einsum and node.op == "MatMul"]
    kernels += products
    proved = demands.of_nodes(filter(demands.is_always_checked, others), opset)
    required = demands.of_nodes(others, opset)
    checked, inherited = demands.of_nodes(kernels, opset), demands.of_nodes(checking, opset)
    unstretched = [*required, *inherited, *demands.without_stretching(matched)]
    unstretched += demands.of_nodes(products, opset)
    rests_on_kernels = False
    for demand in dict.fromkeys((*supposed, *inherited)):
        if demands.holds(demand, proved):
            continue
        if demands.holds(demand, proved + checked):
            if not (may_refuse and demands.holds(demand, unstretched)):
                return demand
            rests_on_kernels = True
        elif not demands.holds(demand, required):
            return demand
    if rests_on_kernels:
        analysis.checking_kernels.update(kernels)
    return None
