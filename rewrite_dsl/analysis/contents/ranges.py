"""The range of a tensor's elements, and arithmetic on such ranges."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.graph.core import Node
from rewrite_dsl.operators import dtypes


class Range(NamedTuple):
    """`low` and `high` bound the finite elements. With no bound they are far from overflow."""

    low: float = -math.inf
    high: float = math.inf
    nan: bool = False
    below: bool = False  # it may hold -inf
    above: bool = False  # or +inf
    cause: Node | None = None  # the first node that may make one of those three

    @property
    def is_finite(self) -> bool:
        return not (self.nan or self.below or self.above)

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high


FINITE = Range()
ZERO = Range(0, 0)
NOT_NEGATIVE = Range(0)
ANYTHING = Range(nan=True, below=True, above=True)


def of_array(array: NDArray[Any]) -> Range:
    if array.size and array.dtype in (np.float32, np.float64):  # weights, which need no copy
        low, high = float(array.min()), float(array.max())
        if math.isfinite(low) and math.isfinite(high):
            return Range(low, high)
    wide = array.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    flags = np.isnan(wide), np.isneginf(wide), np.isposinf(wide)
    nan, below, above = (bool(flag.any()) for flag in flags)
    return Range(low, high, nan, below, above)


def in_type(x: Range, dtype: int) -> Range:
    """A bound that the type cannot hold becomes an infinity, or 0."""
    if dtype not in dtypes.FLOATING:
        return x
    least = dtypes.smallest_normal(dtype) * dtypes.epsilon(dtype)
    most = dtypes.finite_range(dtype)[1] * (1 + dtypes.epsilon(dtype) / 4)
    low, high = (0.0 if abs(bound) < least else bound for bound in (x.low, x.high))
    below, above = x.below or most < -low < math.inf, x.above or most < high < math.inf
    return Range(low, high, x.nan, below, above)


def either(a: Range, b: Range) -> Range:
    low, high = min(a.low, b.low), max(a.high, b.high)
    return Range(low, high, a.nan or b.nan, a.below or b.below, a.above or b.above)


def negative(x: Range) -> Range:
    return Range(-x.high, -x.low, x.nan, x.above, x.below)


def add(a: Range, b: Range) -> Range:
    nan = a.nan or b.nan or (a.below and b.above) or (a.above and b.below)
    return Range(a.low + b.low, a.high + b.high, nan, a.below or b.below, a.above or b.above)


def multiply(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    nan, below, above = a.nan or b.nan, False, False
    for x, factor in ((a, b), (b, a)):
        keeps, turns = factor.high > 0 or factor.above, factor.low < 0 or factor.below
        nan |= (x.below or x.above) and factor.has_zero
        below |= (x.below and keeps) or (x.above and turns)
        above |= (x.above and keeps) or (x.below and turns)
    return Range(min(corners), max(corners), nan, below, above)


def reciprocal(x: Range) -> Range:
    if x.has_zero:
        return Range(nan=x.nan, below=True, above=True)
    inverse = Range(1 / x.high, 1 / x.low, x.nan)
    return either(inverse, ZERO) if x.below or x.above else inverse


def larger(a: Range, b: Range) -> Range:
    """Runtimes differ on whether a NaN or the other operand wins."""
    floors = [x.low for x in (a, b) if not x.below] or [min(a.low, b.low)]
    nan, below, above = a.nan or b.nan, a.below and b.below, a.above or b.above
    return Range(max(floors), max(a.high, b.high), nan, below, above)


def smaller(a: Range, b: Range) -> Range:
    return negative(larger(negative(a), negative(b)))


def magnitude(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0), max(x.high, -x.low), x.nan, False, x.below or x.above)


def exp(x: Range) -> Range:
    """Numbers that are themselves far from overflow reach it here, so they need a bound."""
    low = 0.0 if x.below else math.exp(min(x.low, 0))
    if x.high > 700:
        return Range(low, nan=x.nan, above=True)
    return Range(low, math.exp(x.high), x.nan, False, x.above)


def log(x: Range) -> Range:
    low, high = (math.log(bound) if bound > 0 else -math.inf for bound in (x.low, x.high))
    return Range(low, max(high, 0), x.nan or x.below or x.low < 0, x.low <= 0, x.above)


def power(x: Range, exponent: Range) -> Range:
    n = exponent.low
    if n != exponent.high or not exponent.is_finite:
        return exp(multiply(log(x), exponent))
    if n < 0:
        return reciprocal(power(x, Range(-n, -n)))
    if n % 2 == 1:
        return _rising(x, lambda bound: math.copysign(_raised(abs(bound), n), bound))
    if n % 2 != 0 and (x.low < 0 or x.below):
        return ANYTHING
    return _rising(magnitude(x), lambda bound: _raised(bound, n))


def _rising(x: Range, function: Callable[[float], float]) -> Range:
    return Range(function(x.low), function(x.high), x.nan, x.below, x.above)


def _raised(bound: float, n: float) -> float:
    try:
        return math.pow(bound, n)
    except OverflowError:
        return dtypes.finite_range(dtypes.FLOAT64)[1]
