"""The numbers at which a rule may go wrong: those in its text, and the limits of its casts."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate.bindings import closed_value


@dataclass(frozen=True)
class Boundaries:
    written: tuple[float, ...]  # numbers in the text, and what its formulas of numbers come to
    limits: tuple[float, ...]  # of the types that it casts to
    tests: tuple[c.Expression, ...]  # on which its replacement branches

    @property
    def numbers(self) -> tuple[float, ...]:
        return self.written + self.limits

    def counts(self, least: int, most: int) -> list[int]:
        """Sizes, ranks or lengths at and around each number. Those just past it come oftenest."""
        whole = dict.fromkeys(int(abs(n)) for n in self.numbers if n % 1 == 0 and abs(n) > 1)
        around = (count for n in whole for count in (n + 1, n, n + 1, n + 2, n - 1, 2 * n + 1))
        return [count for count in around if least <= count <= most]


@lru_cache(maxsize=64)
def boundaries(rule: c.Rule) -> Boundaries:
    parts = list(walk.expressions_of(rule))
    casts = [dict(part.operands).get("to") for part in parts if isinstance(part, c.Build)]
    for part in walk.patterns(rule.roots):
        if isinstance(part, c.OpPattern) and (to := dict(part.operands).get("to")):
            casts += [x.value for x in walk.patterns([to]) if isinstance(x, c.Equals)]
    # A type is written as its ONNX number, which is no boundary.
    types = dict.fromkeys(walk.expressions(filter(None, casts), rule.lets))
    return Boundaries(
        tuple(dict.fromkeys(_numbers((x for x in parts if x not in types), rule))),
        limits_of(int(n) for n in _numbers(types, rule)),
        tuple(x.arguments[0] for x in parts if isinstance(x, c.Apply) and x.function == "if"),
    )


def limits_of(types: Iterable[int]) -> tuple[float, ...]:
    return tuple(dict.fromkeys(limit for dtype in types for limit in _limits(dtype)))


@cache
def _limits(dtype: int) -> tuple[float, ...]:
    """The ends of a type's range, and where a floating type stops holding every integer."""
    if dtype not in dtypes.NUMERIC:
        return ()
    low, high = dtypes.finite_range(dtype)
    if dtype in dtypes.FLOATING:
        return int(2 / dtypes.epsilon(dtype)), high, dtypes.smallest_normal(dtype)
    return high, low


def _numbers(parts: Iterable[c.Expression], rule: c.Rule) -> Iterator[float]:
    for part in parts:
        if isinstance(part, c.Constant | c.Apply):
            with contextlib.suppress(UnknownError):
                value = closed_value(part, rule)
                if isinstance(value, int | float) and math.isfinite(value):
                    yield int(value) if isinstance(value, int) else float(value)
