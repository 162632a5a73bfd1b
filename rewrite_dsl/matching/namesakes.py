"""Matches that take two sizes to be equal because the model gives them one name.

A name is only a claim. So such a match is rewritten only if the matched nodes demand that the sizes
are equal, or if a fused kernel in the replacement does. That kernel then refuses the inputs for
which the match is false, where the original stretched a size of 1. It never answers otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence

from rewrite_dsl.analysis import demands
from rewrite_dsl.analysis.demands import Demand
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph.core import Node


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
