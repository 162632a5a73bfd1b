"""Timing the options of a group of sites against each other, in the window of one site."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rewrite_dsl.engine.report import Rewrite
from rewrite_dsl.engine.result import Result
from rewrite_dsl.engine.timed_answers import Options
from rewrite_dsl.errors import RewriteError
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.tuning.clock import Clock, Entrant, race
from rewrite_dsl.tuning.moves import Move
from rewrite_dsl.tuning.runs import Runs
from rewrite_dsl.tuning.sites import SiteGroup, taken

_NEGLIGIBLE = 0.002  # of the model's time


@dataclass(frozen=True)
class WindowTimer:
    runs: Runs
    clock: Clock
    timeout: float
    seconds: float  # of a race
    model_bytes: int
    model_seconds: Sequence[float]  # of a run of the untuned model, for each feed
    lose: Callable[[Sequence[Move], Exception], None]  # hears of moves that fail

    def moves(self, group: SiteGroup, answers: dict[str, Options]) -> list[Move]:
        """Those that the window cannot judge come back without ratios."""
        moves = [Move(group, way, tuple(group.sites)) for way in group.ways if way != group.stays]
        if not group.window:
            return moves
        window, feeds = group.window.cut_out(group.runs)
        theirs = set().union(*group.going.values())

        def rewritten(way: Options) -> Result:
            return self.runs.part(window, answers | dict.fromkeys(group.sites, way), feeds[0])

        def enter(result: Result) -> Entrant:
            entrant = self.clock.enter(result._stored, feeds, self.timeout)
            return replace(entrant, rest=self.model_bytes)

        try:
            first = rewritten(group.stays)
            entrants = [enter(first)]
            runs = zip(feeds, self.model_seconds, strict=True)
            share = max(self.clock.time(entrants, feed)[0] / whole for feed, whole in runs)
            if share * len(group.sites) < _NEGLIGIBLE:
                return []
        except (RunFailure, RewriteError):
            return moves
        usual, untimed, running = taken(first.report), [], []
        changed = _replaced(first.report.rewrites)
        for move in moves:
            try:
                result = rewritten(move.way)
                fired = taken(result.report)
                if count := sum(fired.get(site) != usual.get(site) for site in group.sites):
                    entrants.append(enter(result))
                    # What a selection by the data saves lies wherever other rules can take it.
                    new = result.report.after - first.report.after
                    spreads = not traits.SIZED_BY_DATA.isdisjoint(new)
                    running.append((replace(move, spreads=spreads), len(group.sites) / count))
                elif not _is_asked(result, move) and changed.isdisjoint(theirs):
                    untimed.append(move)  # no neighbour took its nodes, so the window is too small
            except (RunFailure, RewriteError) as error:
                self.lose([move], error)
        try:
            races = [race(self.clock, entrants, feed, self.seconds) for feed in feeds if running]
        except RunFailure as failure:
            self.lose([move for move, _ in running], failure)
            return untimed
        for index, (move, scale) in enumerate(running, 1):
            ratios = tuple(times[index] / times[0] for times in races)
            stakes = [
                scale * t[0] / whole for t, whole in zip(races, self.model_seconds, strict=True)
            ]
            gain = fmean(stake * (1 - r) for stake, r in zip(stakes, ratios, strict=True))
            growth = int(scale * (entrants[index].size - entrants[0].size))
            untimed.append(
                replace(move, ratios=ratios, stake=fmean(stakes), gain=gain, growth=growth)
            )
        return untimed


def _is_asked(result: Result, move: Move) -> bool:
    asked = {option for site in move.sites for option in result.report.offers.get(site, ())}
    return {*move.way} ^ {*move.group.stays} <= asked


def _replaced(rewrites: Sequence[Rewrite]) -> set[str]:
    removed = (node for rewrite in rewrites for node in rewrite.removed)
    gone = {name for node in removed for name in node.outputs}
    return gone | {name for rewrite in rewrites for name in rewrite.values}
