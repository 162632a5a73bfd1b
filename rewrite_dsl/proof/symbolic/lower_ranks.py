"""One case for all the ranks of a broadcast operand, up to that of the tensor that it meets.

Broadcasting reads an operand as if it had leading axes of size 1. So it gets the full rank, and the
true one is chosen only when something else asks for it, in `values.shape_of`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rewrite_dsl.operators import traits
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import ProofCase
from rewrite_dsl.proof.symbolic.values import Node, Padding, Tensor

_BLIND = traits.BROADCASTS - {"PRelu"} | {"Cast", "Expand", "Neg", "Not"}


@dataclass(frozen=True, slots=True)
class PaddedOperands:
    stand_ins: dict[Tensor, Tensor]  # at full rank, for those whose rank is still open
    least: int  # the rank that the result has in any case
    sources: frozenset[Tensor]

    def whole(self, item: Any) -> Any:
        return _swapped(item, self.stand_ins)

    def reopen(self, node: Node) -> None:
        """The result's rank is as open as its operands' are."""
        back = {stand_in: tensor for tensor, stand_in in self.stand_ins.items()}
        node.given = {name: _swapped(item, back) for name, item in node.given.items()}
        (result,) = node.outputs
        if self.least < len(result.sizes):
            result.padding, result.sizes = Padding(result.sizes, self.least, self.sources), None


def padded_operands(
    case: ProofCase, op: str, given: dict[str, Any], run: list[Any]
) -> PaddedOperands | None:
    """None if every rank is known, or the operator could tell a lower one apart."""
    if op not in _BLIND or (op == "Expand" and type(given.get("shape")) is not list):
        return None
    operands = [*run, *given.values()]
    tensors = [x for x in operands if type(x) is Tensor]
    for tensor in tensors:
        if tensor.sizes is None and not tensor.padding:
            ranks = (len(v.full_sizes(x) if x.sizes is None else x.sizes) for x in tensors)
            _give_ranks_up_to(case, tensor, max(ranks))
    paddings = {x: x.padding for x in tensors if x.padding and x.sizes is None}
    if not paddings:
        return None
    firm = (x for x in operands if not (x is None or (type(x) is Tensor and x in paddings)))
    known = [len(given["shape"])] if op == "Expand" else [len(v.shape_of(case, x)) for x in firm]
    return PaddedOperands(
        {x: replace(x, sizes=padding.sizes, padding=None) for x, padding in paddings.items()},
        max(known + [padding.least for padding in paddings.values()]),
        frozenset().union(*(padding.sources for padding in paddings.values())),
    )


def _give_ranks_up_to(case: ProofCase, tensor: Tensor, most: int) -> None:
    rank = case.count(most, lambda n: n if n > most else 0)
    v.give_rank(case, tensor, rank)
    if rank and rank == most:
        tensor.padding, tensor.sizes = Padding(tensor.sizes or [], 0, frozenset({tensor})), None
        case.progress.on_the_way_back.append(partial(setattr, tensor, "padding", None))


def _swapped(item: Any, pairs: dict[Tensor, Tensor]) -> Any:
    if type(item) is list:
        return [_swapped(part, pairs) for part in item]
    return pairs.get(item, item) if type(item) is Tensor else item
