"""Timing models against each other, on a machine that has other work too."""

from __future__ import annotations

import math
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Protocol

from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.runtime.isolated import Isolation
from rewrite_dsl.runtime.sessions import RunFailure

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 30
_LONG = 2.0  # seconds; a race that has taken so long needs no further rounds to even out noise
_HOPELESS = 1.3  # times the best, after which a model is timed no further
_SETTLED = 0.004  # the standard error of a ratio that more rounds would not change


@dataclass(frozen=True, slots=True)
class Entrant:
    """A model that has loaded, and has run on each set of inputs."""

    session: Any
    size: int  # of its file
    start_up: float  # the seconds that all that took
    rest: int = 0  # for a part of a model, the bytes that are read between two of its runs


class Clock(Protocol):
    """All that tuning knows of time. A model that fails, crashes or hangs raises `RunFailure`."""

    def now(self) -> float: ...

    def enter(self, model: StoredModel, feeds: Sequence[Feed], timeout: float) -> Entrant: ...

    def time(self, entrants: Sequence[Entrant], feed: Feed) -> list[float]:
        """The seconds of one run of each, in this order."""


class RuntimeClock:
    def __init__(self, isolation: Isolation, threads: int) -> None:
        self._isolation, self._threads = isolation, threads

    def now(self) -> float:
        return time.monotonic()

    def enter(self, model: StoredModel, feeds: Sequence[Feed], timeout: float) -> Entrant:
        start, isolation = self.now(), self._isolation
        # After a crash the other sessions load again, so the file lasts as long as its entrant.
        folder = tempfile.TemporaryDirectory(prefix="rewrite-dsl-", ignore_cleanup_errors=True)
        size = model.save(path := os.path.join(folder.name, "model.onnx"))
        subject = Subject(path, model.name, isolation)
        loaded = _Loaded.as_written(subject, timed=True, threads=self._threads)
        loaded.folder = folder
        usual, isolation.timeout = isolation.timeout, timeout
        try:
            for feed in feeds:
                loaded.time_each([], feed)
        except RunFailure:
            isolation.forgive()
            raise
        finally:
            isolation.timeout = usual
        return Entrant(loaded, size, self.now() - start)

    def time(self, entrants: Sequence[Entrant], feed: Feed) -> list[float]:
        first, *others = (entrant.session for entrant in entrants)
        try:
            return list(
                first.time_each(others, feed, wall_time=self._threads > 1, rest=entrants[0].rest)
            )
        except RunFailure:
            self._isolation.forgive()
            raise


class _Loaded(LoadedModel):
    folder: tempfile.TemporaryDirectory[str]

    def __del__(self) -> None:
        self.folder.cleanup()


def race(clock: Clock, entrants: Sequence[Entrant], feed: Feed, seconds: float) -> list[float]:
    """The seconds of a run of each. The others are taken in ratio to the first, round by round.

    A round runs them forwards and then backwards, so that neither drift nor a warm cache favours
    one, and the next round begins with another.
    """
    times: list[list[float]] = [[] for _ in entrants]
    running, start = list(range(len(entrants))), clock.now()
    for rounds in range(1, _MOST_ROUNDS + 1):
        turn = rounds % len(running)
        order = running[turn:] + running[:turn]
        there, back = (clock.time([entrants[i] for i in way], feed) for way in (order, order[::-1]))
        for index, first, second in zip(order, there, reversed(back), strict=True):
            times[index].append(math.sqrt(first * second))
        best = min(min(times[index]) for index in running)
        running = [index for index in running if not index or min(times[index]) < _HOPELESS * best]
        is_settled = rounds > _FEWEST_ROUNDS and all(
            _error(_ratios(times[index], times[0])) < _SETTLED for index in running
        )
        spent = clock.now() - start
        is_late = spent >= (seconds if rounds >= _FEWEST_ROUNDS else max(seconds, _LONG))
        if is_late or is_settled or len(running) == 1:
            break
    return [median(times[0]) * median(_ratios(own, times[0])) for own in times]


def race_takes(run: float, count: int, seconds: float) -> float:
    """At most, for `count` models that each run in `run` seconds."""
    one_round = 2 * count * run
    return max(seconds + one_round, min(_FEWEST_ROUNDS * one_round, _LONG + one_round))


def _ratios(times: Sequence[float], first: Sequence[float]) -> list[float]:
    return [own / other for own, other in zip(times, first, strict=False)]


def _error(ratios: Sequence[float]) -> float:
    """About the standard error of their median."""
    middle = median(ratios)
    return float(2 * median(abs(ratio - middle) for ratio in ratios) / len(ratios) ** 0.5)
