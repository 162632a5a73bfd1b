"""A sketch tells the solver its conflicts. The solver pins decisions for the next sketch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewrite_dsl.language import checked as c
from rewrite_dsl.verification.generate.decisions import Chooser
from rewrite_dsl.verification.generate.spelling import Argument, PlannedNode

Partial = tuple[int | None, ...]  # a shape with some sizes left open
# No `SizeRange` has these primes. So wherever one turns up in a shape, it comes from the input
# axis that was given it, and can be written as that axis's symbolic size.
MARKED_SIZES = (7, 11)


class Conflict(Exception):
    """The sketch broke a constraint. `condition`, if any, is what has to become true."""

    def __init__(
        self,
        why: str,
        blamed: Sequence[Argument | PlannedNode | c.Variable],
        condition: c.Expression | None = None,
    ) -> None:
        super().__init__(why)
        self.blamed, self.condition = blamed, condition


class Repaired(Conflict):
    """A conflict whose cure is pinned already, so that nothing needs to be drawn again."""


@dataclass
class Pins:
    """Decisions that were worked out rather than drawn, under the key of what they decide."""

    values: dict[Hashable, Any] = field(default_factory=dict)  # a lone number fills the tensor
    contents: dict[Hashable, Any] = field(default_factory=dict)  # kept while their shape is drawn
    shapes: dict[Hashable, Partial] = field(default_factory=dict)
    types: dict[Hashable, int] = field(default_factory=dict)
    opened: dict[Hashable, bool] = field(default_factory=dict)  # nodes with unnamed attributes

    def forget(self, key: Hashable) -> None:
        for table in (self.values, self.contents, self.shapes, self.types):
            table.pop(key, None)

    def only(self, keys: set[Hashable]) -> bool:
        """Whether nothing is pinned but values, under these keys."""
        return self.values.keys() <= keys and not (self.contents or self.shapes or self.types)

    def copy(self) -> Pins:
        return Pins(**{name: dict(table) for name, table in vars(self).items()})


@dataclass(frozen=True)
class SizeRange:
    """The sizes that one case draws from."""

    sizes: tuple[int, ...]

    @classmethod
    def draw(cls, draw: Chooser) -> SizeRange:
        plain, ones, empty = (2, 3, 4, 2, 3, 5), (1, 1, 2, 2, 3, 4), (1, 0, 2, 2, 3)
        wide = (2, 3, 1, 4, 6, 8, 2, 3, 16, 17)
        return cls(draw.pick((ones, ones, plain, plain, plain, plain, ones, wide, empty, empty)))

    def for_rank(self, rank: int) -> tuple[int, ...]:
        """Many axes leave room for small sizes only."""
        return self.sizes if rank < 6 else tuple(size for size in self.sizes if size < 4)

    @property
    def has_empties(self) -> bool:
        return 0 in self.sizes
