"""What a comparison has found so far, and the verdicts with which a stage may end it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

from rewrite_dsl.comparison.distances import distances, furthest, growth
from rewrite_dsl.comparison.feeds import Generator
from rewrite_dsl.comparison.judging import Judge, Measures, faults
from rewrite_dsl.comparison.locating import Locator
from rewrite_dsl.comparison.result import Comparison, TrialResult
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.samples import Sample
from rewrite_dsl.comparison.sensitivity import PerturbedCopy
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.tolerance import Measure, Terms, Within
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.text import plural

ADVICE = "Give real inputs with --inputs FILE.npz, or sizes with --dim NAME=N."


@dataclass(frozen=True, slots=True)
class Request:
    given: Sequence[tuple[str, Feed]]
    dims: Mapping[str, int]
    terms: Terms
    seed: int
    made_by: Mapping[str, str]
    within: Mapping[str, Within]
    names_apart: bool


class EarlyVerdict(Exception):
    def __init__(self, result: Comparison) -> None:
        self.result = result


class Findings:
    def __init__(self, a: Subject, b: Subject, request: Request) -> None:
        self.a, self.b, self.request = a, b, request
        self.run_a, self.run_b = LoadedModel(a, a.model), LoadedModel(b, b.model)
        outputs = {value.name for value in a.model.graph.output}
        self.judge = Judge(PerturbedCopy(a, request.seed, remembers=True), request.terms, outputs)
        self._locator = Locator(a, b, request.made_by)
        self.results: list[TrialResult] = []
        self.agreed: list[tuple[Sample, dict[str, Any]]] = []  # with B's outputs
        self.usual_sizes: dict[str, float] = {}
        self.doubts: dict[str, str] = {}  # by output; empty once a set of inputs was telling
        self.notes: list[str] = []

    @cached_property
    def generator(self) -> Generator:
        return Generator(self.a, self.request.seed)

    @property
    def base(self) -> Sample | None:
        """The first generated sample, from which others are derived."""
        return next((sample for sample, _ in self.agreed if sample.scale), None)

    def judge_for(self, sample: Sample) -> Judge:
        return replace(self.judge, usual_sizes=self.usual_sizes if sample.scale >= 1 else {})

    def result(self, verdict: Any, reason: str, *details: str, **fields: Any) -> Comparison:
        labels = self.a.label, self.b.label
        return Comparison(*labels, verdict, reason, details, tuple(self.results), **fields)

    def decide(self, verdict: str, reason: str, *details: str, **fields: Any) -> NoReturn:
        raise EarlyVerdict(self.result(verdict, reason, *details, **fields))

    def fail(self, reason: str, error: RunFailure, sample: Sample | None = None) -> NoReturn:
        if sample:
            self.results.append(TrialResult(sample.label, agrees=False))
        culprit, inputs = self._locator.failing(error), sample.feed if sample else None
        self.decide("different", reason, str(error), culprit=culprit, inputs=inputs)

    def differ(self, sample: Sample, measures: Measures, when: str = "") -> NoReturn:
        wrong = {name: own[0] for name, group in measures.items() if (own := faults(group))}
        name, fault = next(iter(wrong.items()))
        count = f"{len(wrong)} of {plural(len(measures), 'output')}"
        locate = self._locator.first_difference
        self.decide(
            "different",
            f"{count} differ{'s' * (len(wrong) == 1)}{when}",
            *(f"`{measure.name}` {measure.fault}" for measure in wrong.values()),
            culprit=None if when else locate(self.judge, sample.feed, name, fault),
            inputs=sample.feed,
            **({} if when else self._by_how_much(sample)),
        )

    def differ_inside(self, sample: Sample, name: str, wrong: Measure, how: str = "") -> NoReturn:
        self.decide(
            "different",
            f"a value differs where it is made, on the inputs that it has in A{how}",
            culprit=self._locator.culprit(name, wrong.fault),
            inputs=sample.feed,
            **self._by_how_much(sample),
        )

    def _by_how_much(self, sample: Sample) -> dict[str, Any]:
        try:
            apart = distances(sample.outputs, self.run_b.run(sample.feed))
        except RunFailure:
            return {}
        return {"distances": furthest([apart]), "growth": growth(self.a, self.b, sample.feed)}
