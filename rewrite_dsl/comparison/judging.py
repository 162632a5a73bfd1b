"""Judges a set of values, measuring the original's sensitivity only as far as it must."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewrite_dsl.comparison.noise import Noise
from rewrite_dsl.comparison.runner import Feed
from rewrite_dsl.equivalence.differences import Judge, Measure, faults
from rewrite_dsl.operators import dtypes

_MOST_RUNS = 12
_LEAST_RUNS_TO_REFUTE = 3
_FAR = 10  # times the tolerance, which further runs of a smooth model will not bridge
_MOST_RUNS_INSIDE = 2  # the verdict is in by then, and each run returns many values


@dataclass(frozen=True, slots=True)
class Bench:
    noise: Noise
    rtol: float | None
    atol: float | None
    declared_types: Mapping[str, int]

    def judge(
        self,
        feed: Feed,
        a: Mapping[str, Any],
        b: Mapping[str, Any],
        *,
        inner: Sequence[str] = (),
        always_measure: bool = False,
        usual_sizes: Mapping[str, float] | None = None,
    ) -> dict[str, list[Measure]]:
        """Judges the values `inner`, or else the outputs."""
        judges = {}
        for name in inner or a:
            # A bfloat16 value arrives as float32.
            epsilon = dtypes.epsilon(self.declared_types.get(name, 0))
            usual = (usual_sizes or {}).get(name, 0)
            judges[name] = Judge(name, a[name], b[name], self.rtol, self.atol, epsilon, usual)
        measures = {name: judge.measure() for name, judge in judges.items()}
        is_inexact = any(measure.error for group in measures.values() for measure in group)
        least_runs = int(always_measure or is_inexact)
        most_runs = _MOST_RUNS_INSIDE if inner else _MOST_RUNS
        for runs in range(most_runs if self.atol is None else 0):
            # More runs only widen the tolerance, so they stop once B fits.
            if runs >= least_runs and not any(map(faults, measures.values())):
                break
            if runs >= _LEAST_RUNS_TO_REFUTE and not self.noise.has_steps and _is_far_out(measures):
                break
            jolted = self.noise.run(feed, inner)
            if jolted is None:
                break
            for name, judge in judges.items():
                if name in jolted and (not runs or faults(measures[name])):
                    judge.observe(jolted[name])
                    measures[name] = judge.measure()
        return measures


def _is_far_out(measures: Mapping[str, list[Measure]]) -> bool:
    return any(m.share > _FAR for group in measures.values() for m in faults(group))
