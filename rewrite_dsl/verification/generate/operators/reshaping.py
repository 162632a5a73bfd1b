"""Operators that keep the order of the elements, and change only the shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.layout import divisors, replaced
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape


def _regrouped(n: NodeDraft, shape: Partial) -> Partial:
    """The same elements with neighbouring axes merged, an axis split, or an axis of 1 added."""
    sizes = list(shape)
    for _ in range(n.pick((1, 1, 2, 2, 3, 0))):
        edit, at = (
            n.pick(("merge", "split", "merge", "split", "one", "swap")),
            n.between(0, len(sizes) - 1),
        )
        first, second = [*sizes[at : at + 2], None, None][:2]
        if edit == "merge" and at + 1 < len(sizes):
            sizes[at : at + 2] = [None if first is None or second is None else first * second]
        elif edit == "split" and first and len(sizes) < 5:
            part = n.pick(divisors(first))
            sizes[at : at + 1] = [part, first // part]
        elif edit == "swap":
            sizes[at : at + 2] = sizes[at : at + 2][::-1]
        elif first == 1 and n.chance(0.5):
            del sizes[at]
        elif len(sizes) < 5:
            sizes.insert(n.between(0, len(sizes)), 1)
    return tuple(sizes)


def _filled(n: NodeDraft, partial: Partial, source: Shape) -> Shape:
    """`partial`, completed to hold the elements of `source`; changed at one axis if need be."""
    total, sizes = math.prod(source), list(partial)

    def rest() -> int | None:
        known = math.prod(size for size in sizes if size is not None)
        return total // known if known and total % known == 0 else None if total else 0

    if sizes and (
        rest() is None or (None not in sizes and math.prod(s or 0 for s in sizes) != total)
    ):
        agrees = [
            size in (*source[i : i + 1], *source[i - len(sizes) :][:1])
            for i, size in enumerate(sizes)
        ]
        for axis in sorted(n.draw.shuffled(range(len(sizes))), key=lambda i: agrees[i]):
            sizes = list(replaced(partial, axis, None))
            if rest() is not None:
                break
    # Most reshapes keep the leading or the trailing axes.
    for side, keep in ((1, n.chance(0.65)), (-1, n.chance(0.5))):
        for axis, size in (
            zip(range(len(sizes))[::side], source[::side], strict=False) if keep else ()
        ):
            if sizes[axis] is None and sizes.count(None) > 1 and size and (rest() or 0) % size == 0:
                sizes[axis] = size
            elif sizes[axis] != size:
                break
    for axis in range(len(sizes)):
        if sizes[axis] is None:
            left = rest() or 0
            sizes[axis] = left if sizes.count(None) == 1 else n.pick(divisors(left or 6))
    return tuple(size or 0 for size in sizes)


@proposes("Reshape")
def reshape(n: NodeDraft) -> None:
    target, given = n.want, n.given("shape")
    if given is not None:
        target = tuple(size if size > 0 else None for size in np.ravel(given).tolist())
    like, declared = None, n.peek("data")
    if target is not None and (None not in target or n.chance(0.7)):
        whole = tuple(n.size() if size is None else size for size in target)
        like = _regrouped(n, whole) if declared is None else _filled(n, declared, whole)
    shape = n.tensor("data", like)
    zero_copies = not n.number("allowzero", (0, 1))

    def propose() -> list[int]:
        want, rank = n.want, n.length("shape")
        if want is None or rank not in (None, len(want)):
            want = _regrouped(n, shape) if rank is None else (None,) * rank
        sizes = list(_filled(n, want, shape))
        if sizes and n.chance(0.4):
            sizes[n.between(0, len(sizes) - 1)] = -1
        if zero_copies and n.chance(0.4):
            sizes = [
                0 if shape[i : i + 1] == (s,) and n.chance(0.7) else s for i, s in enumerate(sizes)
            ]
        return sizes

    sizes = n.ints("shape", propose)
    sizes = [shape[i] if size == 0 and zero_copies else size for i, size in enumerate(sizes)]
    count, total = abs(math.prod(sizes)), math.prod(shape)
    if total % count if -1 in sizes else total != count:
        raise n.fail("must keep the number of elements")


@proposes("Flatten")
def flatten(n: NodeDraft) -> None:
    want, like = n.want, n.peek_ranked("input")
    if want is not None and len(want) != 2:
        n.aim(want := (None, None, *want)[-2:])
        like = n.peek_ranked("input")
    if want and None not in want:
        whole = tuple(size or 0 for size in want)
        like = _regrouped(n, whole) if like is None else _filled(n, like, whole)
    shape = n.tensor("input", like)
    cuts = range(len(shape) + 1)
    flat = {cut: (math.prod(shape[:cut]), math.prod(shape[cut:])) for cut in cuts}
    cut = n.pick([cut for cut in cuts if _agree(flat[cut], n.want)] or cuts)
    n.number("axis", [n.spelled(cut, len(shape)) if cut < len(shape) else cut])


def _agree(shape: Partial, other: Partial | None) -> bool:
    """Whether both can still become one shape."""
    return other is None or (
        len(shape) == len(other)
        and all(a == b or None in (a, b) for a, b in zip(shape, other, strict=True))
    )


def _unit_axes(n: NodeDraft, long: Partial, short: Partial | None) -> list[int]:
    """Axes of `long` that are 1, or can be, and without which it is `short` if it can be."""
    if (given := n.given("axes")) is not None:
        return [axis % len(long) for axis in np.ravel(given).tolist()]
    count = n.length("axes") or (short is not None and len(long) - len(short))
    possible = [axis for axis, size in enumerate(long) if size in (1, None)]
    count = min(len(possible), count if count > 0 else n.pick((1, 1, 2)))
    options = list(itertools.combinations(possible, count))
    options = [ones for ones in options if _agree(_without(long, ones), short)] or options
    certain = [ones for ones in options if all(long[axis] == 1 for axis in ones)]
    return list(n.pick(certain or options))


def _without(shape: Partial, axes: Sequence[int]) -> Partial:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _with_ones(shape: Partial, axes: Sequence[int], rank: int) -> Partial:
    kept = iter(shape)
    return tuple(1 if axis in axes else next(kept, None) for axis in range(rank))


@proposes("Squeeze")
def squeeze(n: NodeDraft) -> None:
    want, like = n.want, n.peek_ranked("data")
    if like is None or (want is not None and len(like) <= len(want)):
        count = n.length("axes") or n.pick((1, 1, 2))
        like = (None,) * ((n.rank(0, 3) if want is None else len(want)) + count)
    ones = _unit_axes(n, like, want)
    shape = n.tensor("data", _with_ones(want or (), ones, len(like)))
    ones = [axis for axis in ones if shape[axis : axis + 1] == (1,)]
    ones = ones or _unit_axes(n, shape, n.want)
    n.axes(len(shape), len(ones), ones)


@proposes("Unsqueeze")
def unsqueeze(n: NodeDraft) -> None:
    want, like = n.want, n.peek_ranked("data")
    if want is not None and like is not None and len(want) <= len(like):
        n.aim(want := (None,) * (len(like) + (n.length("axes") or n.pick((1, 1, 2)))))
    if want and not {1, None} & set(want) and n.given("axes") is None:
        want = (1, *want) if len(want) == 1 else replaced(want, n.between(0, len(want) - 2), 1)
    if want:
        ones = _unit_axes(n, want, like)
        like = _without(want, ones)
        n.aim(_with_ones(like, ones, len(want)))
    shape = n.tensor("data", like)
    if len(want := n.want or ()) > len(shape) and (ones := _unit_axes(n, want, shape)):
        n.axes(len(shape) + len(ones), len(ones), ones)
    else:
        count = n.length("axes") or n.pick((1, 1, 2))
        n.axes(len(shape) + count, count)
