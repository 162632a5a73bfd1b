"""Moves the values of feeds inside a rule's assumptions, and up to their bounds."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from rewrite_dsl.evaluation.calculation import COMPARISONS
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import Array
from rewrite_dsl.verification.assumed import Assumed
from rewrite_dsl.verification.generate.values import convert

Feed = dict[str, Array]
_ROUNDS = 3  # since mending one condition may break another
_MOST_FAILURES = 3  # feeds that are tried, while none could be mended
_AT_BOUNDS = 3  # further feeds


class Steering:
    def __init__(self, assumed: Assumed, fixed: Collection[str]) -> None:
        """The inputs in `fixed` keep their contents."""
        self._assumed, self._lets = assumed, assumed.rule.lets
        self._free = {
            condition: [name for name in assumed.inputs(condition) if name not in fixed]
            for condition in assumed.conditions
        }

    def feeds(self, drawn: Sequence[Feed]) -> list[Feed]:
        """Only feeds for which every assumption holds."""
        kept: list[Feed] = []
        for index, feed in enumerate(drawn):
            if (kept or index < _MOST_FAILURES) and not self._assumed.holds(feed):
                feed = self._mended(feed)
            kept += [feed] * self._assumed.holds(feed)
        pushed = [self._at_bounds(feed, turn) for turn, feed in enumerate(kept[:_AT_BOUNDS])]
        return kept + pushed

    def _mended(self, feed: Feed) -> Feed:
        for _ in range(_ROUNDS):
            earlier = feed
            for condition, names in self._free.items():
                for name in names:
                    feed = self._improved(feed, condition, name)
            if feed is earlier or self._assumed.holds(feed):
                break
        return feed

    def _improved(self, feed: Feed, condition: c.Expression, name: str) -> Feed:
        """Changes the elements of one input that are at fault, and keeps what helps."""
        faults, array = self._faults(condition, feed), feed[name]
        if not faults.any():
            return feed
        for moved in _moves(array, self._bounds(condition, name, feed)):
            at_fault = faults if faults.shape == array.shape else True
            changed = {**feed, name: np.where(at_fault, moved, feed[name])}
            left = self._faults(condition, changed)
            if left.shape == faults.shape and left.sum() < faults.sum():
                feed, faults = changed, left
                if not faults.any():
                    break
        return feed

    def _faults(self, condition: c.Expression, feed: Feed) -> Array:
        """Where the condition is false: element by element, if it is about all of them."""
        if isinstance(condition, c.Apply) and condition.function == "all":
            truths = self._assumed.value(condition.arguments[0], feed)
            if isinstance(truths, np.ndarray):
                return np.asarray(np.logical_not(truths.astype(bool)))
        truth = self._assumed.value(condition, feed)
        return np.asarray(truth is None or not np.all(truth))

    def _at_bounds(self, feed: Feed, turn: int) -> Feed:
        """Each input goes as far as it may: up, down, or either way in every other element."""
        for condition, names in self._free.items():
            for name in names:
                array = feed[name]
                places = np.arange(array.size).reshape(array.shape)
                chosen = places % 2 == 0 if turn == _AT_BOUNDS - 1 else True
                bounds = self._bounds(condition, name, feed)
                for bound in bounds:
                    sign = -1 if turn == 1 or (turn and names.index(name) % 2) else 1
                    options = (*_near(bound * sign, array), *_near(bound * -sign, array))
                    changed = ({**feed, name: np.where(chosen, x, array)} for x in options)
                    if found := next(filter(self._assumed.holds, changed), None):
                        feed = found
                        break
        return feed

    def _bounds(self, condition: c.Expression, name: str, feed: Feed) -> list[Any]:
        """What the condition compares the input with, then limits for its sums and products."""
        sides = (
            side
            for part in walk.expressions([condition], self._lets)
            if isinstance(part, c.Apply) and part.function in COMPARISONS
            for side in part.arguments
            if name not in self._assumed.inputs(side)
        )
        found: list[Any] = []
        for value in (np.asarray(self._assumed.value(side, feed)) for side in sides):
            if value.size and isinstance(value.ravel()[:1].tolist()[0], int | float):
                is_whole = value.shape == feed[name].shape and value.ndim
                ends = value.ravel().tolist()
                found += [value.astype(object)] if is_whole else {min(ends), max(ends)}
        numbers = [abs(x) for x in found if not np.ndim(x) and 0 < abs(x) < math.inf]
        return found + [part for x in numbers for part in (x / 2, math.sqrt(x))]


def _near(bound: Any, like: Array) -> list[Array]:
    """The bound in this type, then its neighbour on the side of zero, then the other one."""
    dtype = dtypes.from_numpy(like.dtype)
    if dtype in dtypes.INTEGER and np.isfinite(np.asarray(bound, "d")).all():
        outward = np.where(np.asarray(bound, "d") < 0, -1, 1).astype(object)
        return [convert(bound + step * outward, dtype) for step in (0, -1, 1)]
    if dtype not in dtypes.FLOATING:
        return []
    low, high = dtypes.finite_range(dtype)
    exact = np.clip(np.asarray(bound, "d"), low, high)
    # Next to zero lie the subnormal numbers, which kernels may flush.
    step = np.where(exact, exact * dtypes.epsilon(dtype), 1e-4)
    return [convert(np.clip(x, low, high), dtype) for x in (exact, exact - step, exact + step)]


def _moves(array: Array, bounds: Sequence[Any]) -> Iterator[Array]:
    """Other contents for an input, those that keep the most of it first."""
    dtype = dtypes.from_numpy(array.dtype)
    if dtype in dtypes.INTEGER | dtypes.FLOATING:
        yield from (np.abs(array), -np.abs(array), np.sort(array.ravel()).reshape(array.shape))
        for bound in bounds:
            for high, low in zip(_near(bound, array), _near(-bound, array), strict=True):
                yield np.maximum(np.minimum(array, high), low)
                yield from (np.minimum(array, high), np.maximum(array, high))
        wide = np.nan_to_num(array.astype("d"))
        for scaled in (np.rint(wide), wide // 2 * 2, wide / 4, wide / 256, wide / 2**20):
            yield convert(scaled, dtype)
    yield from (convert(np.full(array.shape, fill), dtype) for fill in (1, 0))
