"""One case for all the ranks of a broadcast operand, up to that of the tensor that it meets.

Broadcasting reads an operand as if it had leading axes of size 1. So it gets the full rank, and the
true one is chosen only when something else asks for it, in `values.shape_of`.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from rewrite_dsl.operators import traits
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import ProofCase
from rewrite_dsl.proof.symbolic.values import Node, Padding, Tensor

_BLIND = traits.BROADCASTS - {"PRelu"} | {"Cast", "Expand", "Neg", "Not"}


def at_full_rank(
    case: ProofCase, op: str, given: dict[str, Any], run: list[Any]
) -> dict[Tensor, Tensor]:
    """A stand-in for each operand whose rank is still open, if the operator cannot tell."""
    if op not in _BLIND or (op == "Expand" and type(given.get("shape")) is not list):
        return {}
    tensors = [x for x in (*run, *given.values()) if type(x) is Tensor]
    for tensor in tensors:
        if tensor.sizes is None and not tensor.padding:
            rank = max(len(x.sizes or ()) if not _is_open(x) else _full(x) for x in tensors)
            _give_ranks_up_to(case, tensor, rank)
    return {
        x: replace(x, sizes=x.padding.sizes, padding=None)
        for x in tensors
        if x.padding and _is_open(x)
    }


def _is_open(tensor: Tensor) -> bool:
    return tensor.sizes is None


def _full(tensor: Tensor) -> int:
    return len(tensor.padding.sizes) if tensor.padding else 0


def _give_ranks_up_to(case: ProofCase, tensor: Tensor, most: int) -> None:
    rank = case.count(most, lambda n: n if n > most else 0)
    v.give_rank(case, tensor, rank)
    if rank and rank == most:
        tensor.padding, tensor.sizes = Padding(tensor.sizes or [], 0, frozenset({tensor})), None
        case.progress.on_the_way_back.append(partial(setattr, tensor, "padding", None))


def swapped(item: Any, pairs: dict[Tensor, Tensor]) -> Any:
    if type(item) is list:
        return [swapped(part, pairs) for part in item]
    return pairs.get(item, item) if type(item) is Tensor else item


def reopen(node: Node, stand_ins: dict[Tensor, Tensor]) -> None:
    """The result's rank is as open as its operands' are, unless another has as many axes."""
    back = {stand_in: tensor for tensor, stand_in in stand_ins.items()}
    operands = [x for item in node.given.values() for x in (item if type(item) is list else [item])]
    ranks = [len(x.sizes or ()) for x in operands if type(x) is Tensor and x not in back]
    paddings = [tensor.padding for tensor in stand_ins if tensor.padding]
    ranks += [padding.least for padding in paddings]
    least = max(*ranks, len(node.given["shape"]) if node.op == "Expand" else 0)
    node.given = {name: swapped(item, back) for name, item in node.given.items()}
    (result,) = node.outputs
    if least < len(result.sizes):
        sources = frozenset().union(*(padding.sources for padding in paddings))
        result.padding, result.sizes = Padding(result.sizes, least, sources), None
