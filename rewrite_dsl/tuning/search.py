"""The search: options are timed in windows, and then those that won in the whole model."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from rewrite_dsl.comparison.flow import Flow, ancestors
from rewrite_dsl.comparison.runner import Feed
from rewrite_dsl.engine.result import Result
from rewrite_dsl.engine.timed_answers import Options
from rewrite_dsl.errors import ModelError, RewriteError
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.runtime.isolated import Isolation
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.text import plural
from rewrite_dsl.tuning import moves as moving
from rewrite_dsl.tuning.clock import Clock, Entrant, race, race_takes
from rewrite_dsl.tuning.moves import NOISE, Move
from rewrite_dsl.tuning.runs import Runs
from rewrite_dsl.tuning.sites import SiteGroup, groups_in, taken
from rewrite_dsl.tuning.window_timing import WindowTimer

log = logging.getLogger("rewrite_dsl.tuning")

_SURVEYS = 3  # a choice may open new options, and those further ones
_WINDOW_SECONDS, _TRIAL_SECONDS, _LAST_SECONDS = 0.3, 1.0, 3.0  # of a race, for each feed
_UNHURRIED = 30  # seconds for each feed; with fewer to spend, races are shorter
_BEYOND_LUCK = 3 * NOISE  # of many trials that no window speaks for, some would win by luck
_WINDOWS_SHARE = 0.75  # of the time that is left, so that some stays for the whole model
_PATIENCE = 10  # times what the untuned model takes, and seconds, before a candidate hangs


@dataclass(frozen=True)
class Candidate:
    result: Result
    entrant: Entrant
    made: dict[str, Move]  # by site
    ratios: tuple[float, ...]  # of its time to the baseline's, for each feed

    @cached_property
    def gone(self) -> set[str]:
        """The values whose nodes its run removed."""
        nodes = (node for rewrite in self.result.report.rewrites for node in rewrite.removed)
        return {name for node in nodes for name in node.outputs}


class Tuner:
    def __init__(
        self,
        runs: Runs,
        untuned: Result,
        feeds: Sequence[Feed],
        clock: Clock,
        isolation: Isolation,
        deadline: float,
        max_growth: int | None,
    ) -> None:
        self._runs, self._feeds, self._clock, self._isolation = runs, feeds, clock, isolation
        self._deadline = deadline
        self.notes: list[str] = []
        self._gone: set[str] = set()  # from the model that was surveyed last
        self._tried: set[tuple[str, str]] = set()  # sites and options
        start = clock.now()
        self._unanswered = runs.whole({})  # only a run with answers tells what it was asked
        building = clock.now() - start
        self.baseline = self.best = self._first_that_runs(untuned)
        entrant = self.baseline.entrant
        self._seconds = [clock.time([entrant], feed)[0] for feed in feeds]
        isolation.timeout = min(isolation.timeout, _PATIENCE * (1 + entrant.start_up))
        before = untuned.report.source_bytes or entrant.size
        cap = math.inf if max_growth is None else before + max_growth
        self._largest = max(cap, entrant.size)
        self._haste = min(1, (deadline - clock.now()) / len(feeds) / _UNHURRIED)
        self._trial_takes = building + self._whole_race_takes(2, _TRIAL_SECONDS)
        self._end = deadline - self._whole_race_takes(3, _LAST_SECONDS)

    def _whole_race_takes(self, count: int, seconds: float) -> float:
        """With the loading of one of its models."""
        races = (race_takes(run, count, seconds * self._haste) for run in self._seconds)
        return self.baseline.entrant.start_up + sum(races)

    def _races(self, entrants: Sequence[Entrant], seconds: float) -> list[list[float]]:
        return [race(self._clock, entrants, feed, seconds * self._haste) for feed in self._feeds]

    def _first_that_runs(self, untuned: Result) -> Candidate:
        """Costs may have chosen a kernel that fails."""
        ones, timeout = (1.0,) * len(self._feeds), self._isolation.timeout
        made = _withdrawals(taken(self._unanswered.report))
        try:
            patience = max(self._deadline - self._clock.now(), 0) / 2 + _PATIENCE
            entrant = self._enter(untuned, min(patience, timeout) if made else timeout)
            return Candidate(untuned, entrant, {}, ones)
        except RunFailure as failure:
            reason = str(failure)
        if made:
            with suppress(RunFailure):
                result = self._runs.whole(_answers(made))
                candidate = Candidate(result, self._enter(result, timeout), made, ones)
                self.notes.append(f"What the target's costs chose does not run: {reason}")
                return candidate
        raise ModelError(f"{untuned._stored.name}: it cannot be timed: {reason}")

    def _enter(self, result: Result, timeout: float | None = None) -> Entrant:
        return self._clock.enter(result._stored, self._feeds, timeout or self._isolation.timeout)

    def _has_time(self, seconds: float = 0) -> bool:
        if self._clock.now() + seconds < self._end:
            return True
        note = "Time ran out before every option was tried; --tune-seconds gives more."
        self.notes += [note] * (note not in self.notes)
        return False

    def run(self) -> None:
        if not self._has_time(self._trial_takes):
            return
        if not self.best.made:
            self.best = replace(self.best, result=self._unanswered)
        for _ in range(_SURVEYS):
            before = self.best
            self._gone = before.gone
            moves = self._measure(self._survey())
            for start in moving.spreading(moves):
                self._try(start, _BEYOND_LUCK)
            moves = [move for move in moves if self._is_free(move)]
            size = self.best.entrant.size
            self._try_or_halve(moving.winners(moves, size, self._largest - size))
            for doubt in filter(None, moving.doubts(moves, self._is_free)):
                self._try(doubt, _BEYOND_LUCK)
            if self.best is before or not self._has_time(2 * self._trial_takes):
                return

    def _is_free(self, move: Move) -> bool:
        """Whether no other move has taken its sites, or the nodes before them."""
        made = self.best.made
        had = (made[site].way for site in move.sites if site in made)
        is_gone = self.best.gone.issuperset(move.sites) and not self._gone.issuperset(move.sites)
        return not is_gone and all(way == move.group.stays for way in had)

    def _survey(self) -> list[SiteGroup]:
        """What costs let fire is gone from the model, so that is sought in one without it."""
        best, fired = self.best.result, taken(self.best.result.report)
        untried = {s: had for s, had in fired.items() if (s, had[-1]) not in self._tried}
        groups = self._groups(best, None)
        if untried and self._has_time(self._trial_takes):
            without = self._runs.whole(_answers(self.best.made | _withdrawals(untried)))
            groups += self._groups(without, untried)
        self._tried |= {(site, had[-1]) for site, had in untried.items()}
        for group in groups:
            group.stays = fired.get(group.sites[0], ())
        return sorted(groups, key=lambda group: -group.weight)

    def _groups(self, result: Result, only: Mapping[str, Options] | None) -> list[SiteGroup]:
        def is_open(site: str, option: str) -> bool:
            is_new = (site, option) not in self._tried
            is_meant = only is None or option in only.get(site, ())
            return is_new and is_meant and option not in fired.get(site, ())

        fired = taken(result.report)
        asked = {
            site: {name: offer for name, offer in offers.items() if is_open(site, name)}
            for site, offers in result.report.offers.items()
        }
        if not (asked := {site: offers for site, offers in asked.items() if offers}):
            return []
        self._tried |= {(site, option) for site in asked for option in asked[site]}
        return groups_in(self._runs.analysis(result), asked, fired, self._feeds, self._isolation)

    def _measure(self, groups: Sequence[SiteGroup]) -> list[Move]:
        """A window has those winners around it that it could take too, as they gain together."""
        now, answers = self._clock.now(), dict[str, Options]()
        left, trial = self._end - now, self._trial_takes
        spare = max(left * (1 - _WINDOWS_SHARE), min(2 * trial, (left + trial) / 2))
        seconds = _WINDOW_SECONDS * self._haste
        timer = WindowTimer(
            self._runs,
            self._clock,
            self._isolation.timeout,
            seconds,
            self.best.entrant.size,
            self._seconds,
            self._lose,
        )
        moves: list[Move] = []
        for number, group in enumerate(groups, 1):
            if group.window and not self._has_time(spare):
                continue
            alike = {site: way for site, way in answers.items() if way and way in group.ways}
            moves += (found := timer.moves(group, _answers(self.best.made) | alike))
            for won in moving.winners(found, self.best.entrant.size, math.inf):
                answers |= dict.fromkeys(won.sites, won.way)
            if timed := [f"{m.label} {m.ratio:.2f}" for m in found if m.ratios]:
                where = f"{plural(len(group.sites), 'site')} like {group.sites[0]!r}"
                log.info("%d of %d, %s: %s", number, len(groups), where, ", ".join(timed))
        return moves

    def _lose(self, moves: Sequence[Move], error: Exception) -> None:
        names = ", ".join(dict.fromkeys(move.label for move in moves))
        reason = str(error).partition("\n")[0]
        self.notes.append(f"{names} at {moves[0].sites[0]!r} was given up: {reason}")
        log.info("%s", self.notes[-1])

    def _try_or_halve(self, moves: list[Move]) -> None:
        """One of them may be slower in the whole model than in its window, or fail there."""
        if (
            sum(move.gain for move in moves) > NOISE
            and not self._try(moves, NOISE)
            and len(moves) > 1
        ):
            self._try_or_halve(moves[: len(moves) // 2])
            self._try_or_halve(moves[len(moves) // 2 :])

    def _try(self, moves: Sequence[Move], least: float) -> bool:
        """Keeps the moves if they save the `least` share of the whole model's time."""
        start, best = self._clock.now(), self.best
        if not self._has_time(self._trial_takes):
            return False
        made = best.made | {site: move for move in moves for site in move.sites}
        try:
            result, made = self.build(made)
            is_same = taken(result.report) == taken(best.result.report)
            if is_same or len(result.report.loops) > len(best.result.report.loops):
                return False
            if (entrant := self._enter(result)).size > self._largest:
                return False
            steps = self._steps(best.entrant, entrant)
            if least > NOISE and 1 - 4 * least < fmean(steps) < 1 - least:
                # The session of the best may only be lying badly in memory.
                steps = max(steps, self._steps(self._enter(best.result), entrant), key=fmean)
        except (RunFailure, RewriteError) as error:
            if len(moves) == 1:
                self._lose(moves, error)
            return False
        self._trial_takes = max(self._trial_takes, self._clock.now() - start)
        ratios = tuple(step * ratio for step, ratio in zip(steps, best.ratios, strict=True))
        is_kept = fmean(steps) < 1 - least and max(ratios) < 1 + NOISE
        names = ", ".join(dict.fromkeys(move.label for move in moves))
        count = plural(sum(len(move.sites) for move in moves), "site")
        verdict = "kept" if is_kept else "not kept"
        log.info("the whole model with %s at %s: %.2f, %s", names, count, fmean(ratios), verdict)
        if is_kept:
            gain, growth = fmean(best.ratios) - fmean(ratios), entrant.size - best.entrant.size
            lasting = set(made.values())
            shared = _shared_out([m for m in moves if m in lasting], best.made, gain, growth)
            made = {site: shared.get(move, move) for site, move in made.items()}
            self.best = Candidate(result, entrant, made, ratios)
        return is_kept

    def _steps(self, old: Entrant, new: Entrant) -> list[float]:
        return [b / a for a, b in self._races([old, new], _TRIAL_SECONDS)]

    def build(self, made: dict[str, Move]) -> tuple[Result, dict[str, Move]]:
        """Without the sites where a move could not be made, or others did away with it."""
        while True:
            result = self._runs.whole(_answers(made))
            fired, asked = taken(result.report), result.report.offers
            kept = {
                site: move
                for site, move in made.items()
                if {*move.way} == {*fired.get(site, ())}
                and asked.get(site, {}).keys() & {*move.way, *move.group.stays}
            }
            # An answer that was never asked for changed nothing, unless it raised the opset.
            raised = result.report.auto_opset.needed_by if result.report.auto_opset else ()
            idle = (site for site in made if site not in kept)
            if kept and not any(site in asked or made[site].rules & {*raised} for site in idle):
                return result, kept
            if not (made := kept):
                return self.baseline.result, made

    def rules_before(self, names: Sequence[str]) -> list[str]:
        """Those of the move that lies nearest before each of these values."""
        values, made = Flow(Graph(self._unanswered._stored)).values, self.best.made
        ways = (ancestors([values.get(name)], lambda v: v.name in made) for name in names)
        nearest = (next((made[v.name] for v in way if v.name in made), None) for way in ways)
        return sorted({rule for move in nearest if move for rule in move.rules})

    def give_up(self, rules: Sequence[str]) -> None:
        """Goes on without the moves of these rules, or without all if there are none such."""
        best, self.best = self.best, self.baseline
        kept = {site: move for site, move in best.made.items() if move.rules.isdisjoint(rules)}
        if kept and len(kept) < len(best.made):
            with suppress(RunFailure):
                result, made = self.build(self.baseline.made | kept)
                self.best = Candidate(result, self._enter(result), made, best.ratios)

    def last_race(self) -> list[tuple[float, float]]:
        """For each feed, the best's time and a control's, over the baseline's quicker session.

        Two sessions of one model can differ by a tenth, by where their weights lie.
        """
        entrants = [self.baseline.entrant, self.best.entrant, self._enter(self.baseline.result)]
        races = self._races(entrants, _LAST_SECONDS)
        return [(new / min(a, b), max(a, b) / min(a, b)) for a, new, b in races]


def _answers(made: Mapping[str, Move]) -> dict[str, Options]:
    return {site: move.way for site, move in made.items()}


def _withdrawals(fired: Mapping[str, Options]) -> dict[str, Move]:
    by_options = {had: SiteGroup([], [], stays=had) for had in fired.values()}
    moves = {had: Move(group, (), ()) for had, group in by_options.items()}
    return {site: moves[had] for site, had in fired.items()}


def _shared_out(
    moves: Sequence[Move], earlier: Mapping[str, Move], gain: float, growth: int
) -> dict[Move, Move]:
    """What the whole model gained and grew, among the moves as their windows suggest."""
    shared = {}
    for move in moves:
        had = earlier.get(move.sites[0])
        share = _share(move.gain, [m.gain for m in moves]) * gain + (had.gain if had else 0)
        size = _share(move.growth, [m.growth for m in moves]) * growth + (had.growth if had else 0)
        shared[move] = replace(move, gain=share, growth=int(size))
    return shared


def _share(own: float, among: Sequence[float]) -> float:
    total = sum(max(part, 0) for part in among)
    return max(own, 0) / total if total else 1 / len(among)
