"""Every random decision behind a case, kept so that one can be redrawn or made simpler."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")
Address = tuple[Hashable, str, int]


class Genes:
    """Decisions filed under the part of the rule that asked. The first option is the simplest."""

    def __init__(self, first: bytes = b"") -> None:
        """Each byte of `first` makes one decision. Together they seed all later ones."""
        self.random = Random(first)
        self._first = iter(first)
        self._fractions: dict[Hashable, dict[tuple[str, int], float]] = {}
        self._options: dict[Address, int] = {}

    def at(self, site: Hashable, label: str = "") -> Stream:
        return Stream(self, site, label)

    def index(self, address: Address, options: int) -> int:
        site, key = address[0], address[1:]
        drawn = self._fractions.setdefault(site, {})
        if key not in drawn:
            byte, fraction = next(self._first, None), self.random.random()
            drawn[key] = fraction if byte is None else (byte + fraction) / 256
        self._options[address] = options
        return int(drawn[key] * options)

    def forget(self, site: Hashable) -> None:
        self._fractions.pop(site, None)

    def decisions(self) -> Iterator[tuple[Address, int]]:
        """Each decision that is not at its simplest, with the number of options before it."""
        for address, options in list(self._options.items()):
            if index := int(self._fractions.get(address[0], {}).get(address[1:], 0) * options):
                yield address, index

    def changed(self, address: Address, index: int) -> Genes:
        """A copy with one decision made otherwise."""
        other = Genes()
        other._fractions = {site: dict(drawn) for site, drawn in self._fractions.items()}
        fraction = (index + 0.5) / self._options[address] if index else 0.0
        other._fractions.setdefault(address[0], {})[address[1:]] = fraction
        return other


class Stream:
    """The successive decisions of one site."""

    def __init__(self, genes: Genes, site: Hashable, label: str) -> None:
        self._genes, self._site, self._label, self._taken = genes, site, label, 0

    def below(self, limit: int) -> int:
        self._taken += 1
        return self._genes.index((self._site, self._label, self._taken), max(limit, 1))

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
