"""Operators that rearrange, repeat, join or divide a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.elementwise import least_rank, narrowed, partner
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape


def divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0] or [1]


def replaced(shape: Partial, axis: int, size: int | None) -> Partial:
    return tuple(size if i == axis % len(shape) else old for i, old in enumerate(shape))


def opened(shape: Partial | None, axes: Sequence[int] | int | None) -> Partial | None:
    """`shape` with these axes left open; all of them if they are not known yet."""
    if not shape:
        return shape
    free = range(len(shape)) if axes is None else [a % len(shape) for a in np.ravel(axes)]
    return tuple(None if i in free else size for i, size in enumerate(shape))


@proposes("Transpose")
def transpose(n: NodeDraft) -> Shape:
    want, perm = n.want, n.given("perm")
    rank = n.length("perm")
    like: Partial | None = None if rank is None else (None,) * rank
    if want is not None and rank in (None, len(want)):
        perm = perm or n.draw.shuffled(range(len(want))[::-1])
        perm = perm if n.has("perm") else list(range(len(want)))[::-1]
        like = tuple(want[perm.index(axis)] for axis in range(len(want)))
    shape = n.tensor("data", like)
    axes = list(range(len(shape)))

    def propose() -> list[int]:
        if perm and len(perm) == len(axes):
            return list(perm)
        return n.pick((n.draw.shuffled(axes[::-1]),) * 4 + (axes[:-2] + axes[:-3:-1], axes))

    order = n.ints("perm", propose)
    if sorted(order) != axes:
        raise n.fail("needs a permutation of its input's axes")
    if not order:
        n.node.operands.pop("perm", None)
    return tuple(shape[axis] for axis in order)


@proposes("Expand")
def expand(n: NodeDraft) -> None:
    given, want = n.given("shape"), n.want
    want = want if given is None else tuple(None if s == 1 else s for s in np.ravel(given).tolist())
    shape = n.tensor("input", None if want is None else narrowed(n, want))

    def propose() -> list[int]:
        goal = n.want
        if goal is None or len(goal) < len(shape):
            goal = (None,) * n.pick((0, 0, 1)) + (None,) * len(shape)
        padded = (1,) * (len(goal) - len(shape)) + shape
        sizes = [
            s if s != 1 else n.size() if g is None else g for g, s in zip(goal, padded, strict=True)
        ]
        if n.chance(0.35):
            sizes = [
                1 if size == s and n.chance(0.6) else size
                for size, s in zip(sizes, padded, strict=True)
            ]
        return sizes if not n.chance(0.15) else [size or 1 for size in partner(n, shape, None)]

    n.ints("shape", propose)


@proposes("Tile")
def tile(n: NodeDraft) -> None:
    rank = n.length("repeats")
    like = n.want if rank is None else (None,) * rank
    shape = n.tensor("input", like and narrowed(n, like) if n.chance(0.3) else like)
    want = n.want if len(n.want or ()) == len(shape) else None

    def repeats(size: int, goal: int | None) -> int:
        return goal // size if goal and size else n.pick((1, 1, 2, 3, 0 if n.empties else 1))

    n.ints("repeats", lambda: list(map(repeats, shape, want or [None] * len(shape))))


def parts(n: NodeDraft, total: int, count: int) -> list[int]:
    """`count` sizes that add up to `total`."""
    if total % count == 0 and not n.chance(0.6):
        return [total // count] * count
    least = int(total >= count and not n.empties)
    cuts = sorted(n.between(0, total - least * count) for _ in range(count - 1))
    return [int(size) + least for size in np.diff([0, *cuts, total - least * count])]


@proposes("Concat")
def concat(n: NodeDraft) -> None:
    if not n.variadic:
        raise n.fail("needs an input")
    terms, want, given = n.step.operands, n.want, n.given("axis")
    order = sorted(n.variadic, key=lambda i: (terms[i] not in n.sketch.tensors, not terms[i].step))
    hoped = n.sketch.hoped.get(n.step.outputs[0])
    guess = given if given is not None else n.between(0, len(want) - 1) if want else 0
    total = want[guess] if want and -len(want) <= guess < len(want) else None
    shares = dict(enumerate(parts(n, total, len(order)) if total else ()))
    if total and len({terms[place] for place in order}) == 1:
        shares = dict.fromkeys(order, total // len(order))
    if hoped is not None and total:
        cuts = np.cumsum(list(shares.values()))[:-1]
        for place, piece in enumerate(np.split(np.ravel(hoped), cuts)):
            n.sketch.hoped[terms[place]] = piece
    least = least_rank(guess)
    shape = n.tensor(order[0], want and replaced(want, guess, shares.get(order[0])), least=least)
    axis = n.axis(len(shape), prefer=guess % len(shape) if want else None)
    for place in order[1:]:
        want, share = n.want, shares.get(place)
        if place == order[-1] and want and len(want) == len(shape) and (total := want[axis]):
            share = total - sum(n.answers[i][axis] for i in order[:-1])
        n.tensor(place, replaced(shape, axis, share if share and share > 0 else None))


@proposes("Split")
def split(n: NodeDraft) -> None:
    count, given, sizes = len(n.step.outputs), n.given("axis"), n.given("split")
    wants = [n.want_of(index) for index in range(count)]
    want = next((w for w in wants if w), None)
    like = want or n.any_shape(least_rank(given or 0))
    guess = (n.between(0, len(like) - 1) if given is None else given) % len(like)
    if sizes is None:
        sizes = [w[guess] if w and len(w) == len(like) else None for w in wants]
        same = n.size() if n.chance(0.6) or not n.has("split") else None
        sizes = [size or same or n.size() for size in sizes]
    shape = n.tensor("input", replaced(like, guess, sum(sizes)), least=1)
    size = shape[n.axis(len(shape), prefer=guess if guess < len(shape) else None)]
    n.ints("split", lambda: sizes if sum(sizes) == size else parts(n, size, count))
    if "split" not in n.node.operands:
        n.add_required("num_outputs", count)
    n.operand("num_outputs", lambda: None)


@proposes("Shape")
def shape_of(n: NodeDraft) -> None:
    hoped = n.sketch.hoped.get(n.step.outputs[0])
    rank = len(
        n.tensor(
            "data",
            None if hoped is None else tuple(int(s) if s > 0 else None for s in np.ravel(hoped)),
        )
    )
    n.number("start", [0, *range(-rank - 1, rank + 1)])
    n.number("end", [rank, *range(-rank, rank + 2)])


@proposes("DepthToSpace SpaceToDepth")
def blocks(n: NodeDraft) -> None:
    block = n.number("blocksize", (2, 1, 3))
    grown = (1, block * block, 1, 1) if n.op == "DepthToSpace" else (1, 1, block, block)
    n.tensor("input", tuple(n.size() * factor for factor in grown))
    n.number("mode", ("DCR", "CRD"))


@proposes("Trilu")
def trilu(n: NodeDraft) -> None:
    n.tensor("input", n.want, least=2)
    n.number("k", (0, 1, -1, 2, -3))
