"""Judges a set of values, measuring the original's sensitivity only as far as it must."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rewrite_dsl.comparison.runner import Feed
from rewrite_dsl.comparison.sensitivity import PerturbedCopy
from rewrite_dsl.equivalence.tolerance import Measure, Terms, Tolerance

Measures = dict[str, list[Measure]]

_MOST_RUNS = 12
_LEAST_RUNS_TO_REFUTE = 3
_FAR = 10  # times the tolerance, which further runs of a smooth model will not bridge
_MOST_RUNS_INSIDE = 2  # the verdict is in by then, and each run returns many values
# Declared errors all up, all down, and twice at random: a sum is moved most by errors of one sign.
_DECLARED_SIGNS = (1, -1, 0, 0)


@dataclass(frozen=True, slots=True)
class Judge:
    """Holds B's values against A's, within what `perturbed` shows that rounding does to A."""

    perturbed: PerturbedCopy
    terms: Terms
    by_channel: Collection[str] = ()  # the outputs; inner values are too many for that
    usual_sizes: Mapping[str, float] = field(default_factory=dict)

    def measure(
        self,
        feed: Feed,
        a: Mapping[str, Any],
        b: Mapping[str, Any],
        *,
        inner: Sequence[str] = (),
        always_measure: bool = False,
        also_right: Mapping[str, Any] | None = None,
        start: Mapping[str, Any] | None = None,
    ) -> Measures:
        """Judges the values `inner`, or else the outputs.

        `start` are the original's own values, where `a` are not. Their distance from
        `also_right` counts as rounding too.
        """
        outputs = self.perturbed.subject.model.graph.output
        types = {value.name: value.type.tensor_type.elem_type for value in outputs}
        limits = {}
        for name in inner or a:
            usual = self.usual_sizes.get(name, 0)
            terms = replace(self.terms, dtype=types.get(name, 0), usual_size=usual)
            terms = replace(terms, by_channel=name in self.by_channel)
            limits[name] = Tolerance(name, a[name], terms)
            if also_right and start:
                limits[name].observe(also_right[name], start[name])
        measures = {name: limit.measure(b[name]) for name, limit in limits.items()}

        def widen(moved: Mapping[str, Any] | None, every: bool, declared: bool) -> None:
            for name in limits.keys() & (moved or {}).keys():
                if moved and (every or faults(measures[name])):
                    limits[name].observe(moved[name], (start or a)[name], declared=declared)
                    measures[name] = limits[name].measure(b[name])

        for sign in _DECLARED_SIGNS if self.perturbed.within else ():
            if all_faults(measures):
                widen(self.perturbed.run(feed, inner, declared=sign), False, True)
        least_runs = int(always_measure or any(m.error for m in every_measure(measures)))
        most_runs = _MOST_RUNS_INSIDE if inner else _MOST_RUNS
        roundings = self.perturbed.roundings(feed, inner)
        for runs in range(most_runs if self.terms.atol is None else 0):
            # More runs only widen the tolerance, so they stop once B fits.
            wrong = all_faults(measures)
            if runs >= least_runs and not wrong:
                break
            is_hopeless = not self.perturbed.has_steps and any(m.share > _FAR for m in wrong)
            if runs >= _LEAST_RUNS_TO_REFUTE and is_hopeless:
                break
            if (moved := next(roundings, None)) is None:
                break
            widen(moved, not runs, False)
        return measures


def faults(measures: Sequence[Measure]) -> list[Measure]:
    return [measure for measure in measures if measure.fault]


def every_measure(measures: Measures) -> list[Measure]:
    return [measure for group in measures.values() for measure in group]


def all_faults(measures: Measures) -> list[Measure]:
    return faults(every_measure(measures))
