"""Timing several functions against each other on a machine that has other work too."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
# CPU time leaves out what other processes take. On Windows it ticks only 64 times a second.
_clock = time.perf_counter if sys.platform == "win32" else time.process_time
_CACHE_LINE, _LARGEST_CACHE = 64, 48 << 20
_SHORTEST = 0.002  # seconds; a quicker call is repeated, or the clock's own cost would show


def in_turns(
    entrants: Sequence[T], time_in_order: Callable[[Sequence[T]], list[float]], seconds: float
) -> list[list[float]]:
    """For each round, what each took. Every order comes up equally often, and at least once.

    So a drift in the machine's speed, or a cache that one leaves warm, favours none.
    """
    time_in_order(entrants)  # the first run also allocates
    rounds: list[list[float]] = []
    end = time.monotonic() + seconds
    while not rounds or time.monotonic() < end:
        for order in itertools.permutations(range(len(entrants))):
            taken = time_in_order([entrants[index] for index in order])
            rounds.append([taken[order.index(index)] for index in range(len(entrants))])
    return rounds


def time_each(
    calls: Sequence[Callable[[], object]], *, wall_time: bool = False, rest: int = 0
) -> list[float]:
    """What each call takes, in this order. Several threads need `wall_time`.

    `rest` bytes are read before each, as the rest of a model would. Otherwise a part's weights stay
    in the processor's cache, which flatters whatever saves multiplications by having more weights.
    """
    clock, times = time.perf_counter if wall_time else _clock, []
    others = _other_weights()[: rest // _CACHE_LINE, 0] if rest else np.zeros(1)
    for call in calls:
        taken, end = list[float](), clock() + _SHORTEST
        while not taken or clock() < end:
            others.sum()
            start = clock()
            call()
            taken.append(max(clock() - start, 1e-9))
        times.append(sum(taken) / len(taken))
    return times


@cache
def _other_weights() -> NDArray[np.int64]:
    return np.ones((_LARGEST_CACHE // _CACHE_LINE, _CACHE_LINE // 8), np.int64)
