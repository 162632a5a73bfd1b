"""Other answers at a group of sites, what their windows say of them, and which to take."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rewrite_dsl.engine.timed_answers import Options, label_of
from rewrite_dsl.tuning.sites import SiteGroup

NOISE = 0.01  # two sessions of one model differ by about this share
_CLEAR = 0.98  # the ratio in a window below which a move has won
_CLOSE = 1.08  # and that below which it may yet win together with its neighbours
_LEAST_STAKE = 0.3  # of the model's time, for a trial of the whole model to show anything
_PRICE_OF_DOUBLING = 0.02  # the share of time that a move must save if it doubles the file


@dataclass(frozen=True, eq=False)
class Move:
    group: SiteGroup
    way: Options
    sites: tuple[str, ...]
    ratios: tuple[float, ...] = ()  # of its window's time, for each feed; none if it has none
    stake: float = 0  # the share of the untuned model's time that the windows of all sites take
    gain: float = 0  # the share that it saves
    growth: int = 0
    spreads: bool = False  # it selects rows, and other rules carry that beyond its window

    @property
    def label(self) -> str:
        return label_of(self.way, self.group.stays)

    @property
    def rules(self) -> set[str]:
        return {option.partition(":")[0] for option in self.way}

    @property
    def ratio(self) -> float:
        return sum(self.ratios) / len(self.ratios)

    @property
    def is_local(self) -> bool:
        return bool(self.ratios) and not self.spreads

    def within(self, room: float) -> Move | None:
        """At as many of its sites as there is room for."""
        share = 1 if self.growth <= room else max(room, 0) / max(self.growth, 1)
        count = int(share * len(self.sites))
        share = count / len(self.sites)
        fewer = replace(self, sites=self.sites[:count], gain=self.gain * share)
        return replace(fewer, growth=int(self.growth * share)) if count else None


def winners(moves: Iterable[Move], size: int, room: float) -> list[Move]:
    """The best of each group, the largest gain first. They add at most `room` bytes."""
    won = [
        move
        for move in moves
        if move.is_local
        and move.ratio < _CLEAR
        and max(move.ratios) < 1 + NOISE
        and move.gain > NOISE / 10 + _PRICE_OF_DOUBLING * move.growth / size
    ]
    best = {move.group: move for move in sorted(won, key=lambda move: move.gain)}
    if sum(move.growth for move in best.values()) > room:
        best = {}
        for move in sorted(won, key=lambda move: -move.gain / max(move.growth, 1)):
            had = best.get(move.group)
            fits = move.within(room + (had.growth if had else 0))
            if fits and not (had and had.gain >= fits.gain):
                best[move.group] = fits
                room -= fits.growth - (had.growth if had else 0)
    return sorted(best.values(), key=lambda move: -move.gain)


def by_way(moves: Iterable[Move]) -> list[list[Move]]:
    ways: dict[tuple[Options, Options], list[Move]] = {}
    for move in moves:
        ways.setdefault((move.way, move.group.stays), []).append(move)
    return list(ways.values())


def as_one(moves: Sequence[Move]) -> list[Move]:
    """Moves of one way that only the whole model times have one gain between them."""
    sites = tuple(site for move in moves for site in move.sites)
    return [replace(moves[0], sites=sites)] if moves else []


def spreading(moves: Sequence[Move]) -> Iterator[list[Move]]:
    """They go first, since what follows them may replace the sites of others."""
    return (as_one(alike) for alike in by_way(move for move in moves if move.spreads))


def doubts(moves: Sequence[Move], is_free: Callable[[Move], bool]) -> Iterator[list[Move]]:
    """What only the whole model can decide, at sites that are still free when its turn comes.

    Some sites have no window, and a window misses what neighbours gain by moving together.
    """
    for alike in by_way(move for move in moves if not move.ratios):
        yield as_one([move for move in alike if is_free(move)])
    close = (m for m in moves if m.is_local and m.group.has_product and m.ratio < _CLOSE)
    for alike in by_way(close):
        together = [move for move in alike if is_free(move)]
        if len(together) > 1 and sum(move.stake for move in together) > _LEAST_STAKE:
            yield together
    for alike in by_way(move for move in moves if not move.is_local):
        yield from ([move] for move in alike if len(alike) > 1 and is_free(move))
