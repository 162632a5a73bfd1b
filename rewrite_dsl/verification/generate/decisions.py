"""The decisions behind a case. Each is one draw, kept so that the next attempt can repeat it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

T = TypeVar("T")


class Decisions:
    """Filed under the part of the rule that asked, so that one part can be drawn again alone."""

    def __init__(self, source: Callable[[int], int]) -> None:
        """`source(n)` draws a number from 0 to `n - 1`. The lowest gives the simplest case."""
        self.source = source
        self.fresh = Chooser(self, None)  # for what must come out differently at each attempt
        self._made: dict[Hashable, dict[Hashable, int]] = {}

    def at(self, owner: Hashable, topic: str = "") -> Chooser:
        """Makes the same decisions as the last time, until `owner` is forgotten."""
        return Chooser(self, self._made.setdefault(owner, {}), topic)

    def forget(self, owner: Hashable) -> None:
        self._made.pop(owner, None)


class Chooser:
    """Successive decisions on one topic. Put the simplest option first."""

    def __init__(
        self, decisions: Decisions, made: dict[Hashable, int] | None, topic: str = ""
    ) -> None:
        self._decisions, self._made, self._topic, self._count = decisions, made, topic, 0

    def below(self, limit: int) -> int:
        self._count += 1
        if limit <= 1:
            return 0
        if self._made is None:
            return self._decisions.source(limit)
        key = self._topic, self._count, limit
        if key not in self._made:
            self._made[key] = self._decisions.source(limit)
        return self._made[key]

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1)

    def pick(self, options: Sequence[T]) -> T:
        """One of `options`. Repeat an option to make it likelier."""
        return options[self.below(len(options))]

    def chance(self, probability: float) -> bool:
        return self.below(100) >= 100 * (1 - probability)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.below(len(rest))) for _ in items]
