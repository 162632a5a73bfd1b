"""The stages of a comparison, any of which may end it with a verdict."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

from rewrite_dsl.analysis.demands import FUSED_KERNELS
from rewrite_dsl.comparison import branches, shared_names
from rewrite_dsl.comparison.changes import Changes
from rewrite_dsl.comparison.distances import distances, furthest, growth
from rewrite_dsl.comparison.feeds import Generator
from rewrite_dsl.comparison.half_precision import HalfParts, loud_samples
from rewrite_dsl.comparison.judging import Judge, Measures, all_faults, every_measure, faults
from rewrite_dsl.comparison.lengths import LongSamples
from rewrite_dsl.comparison.locating import Locator
from rewrite_dsl.comparison.notes import general_notes
from rewrite_dsl.comparison.pieces import Pieces, affordable
from rewrite_dsl.comparison.result import Comparison, TrialResult
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.samples import (
    NoValidInputs,
    Sample,
    check_dims,
    generated_samples,
    given_samples,
)
from rewrite_dsl.comparison.sensitivity import PerturbedCopy
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.halves import has_halves
from rewrite_dsl.equivalence.tolerance import Measure, Terms, Within
from rewrite_dsl.equivalence.values import ordinary_size
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime import installation
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.runtime.supervisor import GaveUp
from rewrite_dsl.text import plural

_ADVICE = "Give real inputs with --inputs FILE.npz, or sizes with --dim NAME=N."
_AS_ON_GPU = "with half precision rounded after each node"
_MOST_RERUNS = 5  # of the sets of inputs, with default options; those for branches come on top


@dataclass(frozen=True, slots=True)
class Request:
    given: Sequence[tuple[str, Feed]]
    dims: Mapping[str, int]
    terms: Terms
    seed: int
    made_by: Mapping[str, str]
    within: Mapping[str, Within]
    names_apart: bool


class _Decided(Exception):
    def __init__(self, result: Comparison) -> None:
        self.result = result


class Stages:
    def __init__(self, a: Subject, b: Subject, request: Request) -> None:
        self._a, self._b, self._request = a, b, request
        self._isolation = a.isolation
        self._run_a, self._run_b = LoadedModel(a, a.model), LoadedModel(b, b.model)
        outputs = {value.name for value in a.model.graph.output}
        self._judge = Judge(PerturbedCopy(a, request.seed), request.terms, outputs)
        self._locator = Locator(a, b, request.made_by)
        self._results: list[TrialResult] = []
        self._agreed: list[tuple[Sample, dict[str, Any]]] = []  # with B's outputs
        self._usual_sizes: dict[str, float] = {}
        self._doubts: dict[str, str] = {}  # by output; empty once a set of inputs was telling
        self._blurred: dict[str, str] = {}  # by output: how wide its tolerance was
        self._unclear: dict[Sample, tuple[int, Measures]] = {}  # with its place in the results
        self._values_compared = self._sets_in_pieces = 0
        self._uncut: set[str] = set()
        self._notes: list[str] = []
        self.ran: list[Sample] = []  # on both models, whether or not they agreed

    def run(self) -> Comparison:
        try:
            self._load()
            for sample in self._samples():
                self._compare(sample)
            self._try_names_apart()
            for sample in affordable([*self._unclear]):
                self._compare_pieces(sample, *self._unclear[sample])
            self._compare_halves()
            self._try_files()
            self._conclude()
        except _Decided as decided:
            result = decided.result
        except NoValidInputs as error:
            reason = "no inputs were found on which A runs"
            result = self._result("untested", reason, str(error), notes=(_ADVICE,))
        except GaveUp as error:
            result = self._result("untested", str(error), notes=(_ADVICE,))
        self._run_a.close()
        self._run_b.close()
        general = general_notes(result, self._a, self._b, self._judge)
        return replace(result, notes=(*general, *self._notes, *result.notes))

    def _result(self, verdict: Any, reason: str, *details: str, **fields: Any) -> Comparison:
        labels = self._a.label, self._b.label
        return Comparison(*labels, verdict, reason, details, tuple(self._results), **fields)

    def _decide(self, verdict: str, reason: str, *details: str, **fields: Any) -> NoReturn:
        raise _Decided(self._result(verdict, reason, *details, **fields))

    def _load(self) -> None:
        for label, model in (("A", self._run_a), ("B", self._run_b)):
            try:
                model.load()
            except RunFailure as error:
                if label == "A" and self._isolation.reference != self._isolation.runtime:
                    self._isolation.reference = self._isolation.runtime  # which may know more
                    self._load()
                    return
                if installation.is_too_old_for(str(error)):
                    reason = f"{installation.name()} is too old to load {label}"
                    self._decide("untested", reason, str(error))
                if label == "A":
                    self._decide("untested", "A cannot be loaded", str(error))
                self._fail("A loads and B does not", error)

    def _fail(self, reason: str, error: RunFailure, sample: Sample | None = None) -> NoReturn:
        if sample:
            self._results.append(TrialResult(sample.label, agrees=False))
        culprit, inputs = self._locator.failing(error), sample.feed if sample else None
        self._decide("different", reason, str(error), culprit=culprit, inputs=inputs)

    @cached_property
    def _generator(self) -> Generator:
        return Generator(self._a, self._request.seed)

    @property
    def _base(self) -> Sample | None:
        """The first generated sample, from which others are derived."""
        return next((sample for sample, _ in self._agreed if sample.scale), None)

    def _samples(self) -> Iterator[Sample]:
        request, generator = self._request, self._generator
        check_dims(generator, request.dims)
        yield from given_samples(self._run_a, request.given)
        if request.dims or not request.given:
            yield from generated_samples(generator, self._run_a, request.dims)
        if (base := self._base) and base.sizes:
            long = LongSamples(generator, self._run_a, request.dims, base)
            yield from long.beside(self._b)
            if long.too_costly:
                self._notes.append(
                    f"The graph holds a length against {long.too_costly:,}. "
                    "Longer inputs were not tried; --dim NAME=N tries them."
                )

    def _compare(self, sample: Sample) -> None:
        try:
            outputs = self._run_b.run(sample.feed)
        except RunFailure as error:
            self._fail("A runs and B does not", error, sample)
        self.ran.append(sample)
        if sample.scale == 1:
            for name, value in sample.outputs.items():
                self._usual_sizes[name] = max(self._usual_sizes.get(name, 0), ordinary_size(value))
        # Identical results need no tolerance, but the user is shown one all the same.
        is_first = not self._results
        measures = self._judge_for(sample).measure(
            sample.feed, sample.outputs, outputs, always_measure=is_first
        )
        self._results.append(TrialResult.of(sample.label, every_measure(measures), is_first))
        blurred = [m for m in every_measure(measures) if m.is_blurred]
        unexplained = [m for m in all_faults(measures) if not m.is_blurred]
        if unexplained and not self._request.within:
            self._differ(sample, measures)
        if all_faults(measures):
            self._compare_pieces(sample, len(self._results) - 1, measures)
        elif blurred and sample.scale in (0, 1):  # extreme inputs may blur any model
            self._unclear[sample] = len(self._results) - 1, measures
        else:
            for name, group in measures.items():
                if self._doubts.get(name) != "":
                    self._doubts[name] = next(filter(None, (m.doubt for m in group)), "")
        self._agreed.append((sample, outputs))

    def _judge_for(self, sample: Sample) -> Judge:
        return replace(self._judge, usual_sizes=self._usual_sizes if sample.scale >= 1 else {})

    def _differ(self, sample: Sample, measures: Measures, when: str = "") -> NoReturn:
        wrong = {name: found[0] for name, group in measures.items() if (found := faults(group))}
        name, fault = next(iter(wrong.items()))
        count = f"{len(wrong)} of {plural(len(measures), 'output')}"
        locate = self._locator.first_difference
        self._decide(
            "different",
            f"{count} differ{'s' * (len(wrong) == 1)}{when}",
            *(f"`{measure.name}` {measure.fault}" for measure in wrong.values()),
            culprit=None if when else locate(self._judge, sample.feed, name, fault),
            inputs=sample.feed,
            **({} if when else self._by_how_much(sample)),
        )

    def _differ_inside(self, sample: Sample, name: str, wrong: Measure, how: str = "") -> NoReturn:
        self._decide(
            "different",
            f"a value differs where it is made, on the inputs that it has in A{how}",
            culprit=self._locator.culprit(name, wrong.fault),
            inputs=sample.feed,
            **self._by_how_much(sample),
        )

    def _by_how_much(self, sample: Sample) -> dict[str, Any]:
        try:
            apart = distances(sample.outputs, self._run_b.run(sample.feed))
        except RunFailure:
            return {}
        return {"distances": furthest([apart]), "growth": growth(self._a, self._b, sample.feed)}

    @cached_property
    def _changes(self) -> Changes:
        return Changes(self._a, self._b)

    @cached_property
    def _pieces(self) -> Pieces:
        borders = [name for name in self._changes.borders if name not in self._uncut]
        return Pieces(self._a, self._b, borders, self._judge, self._request.within)

    def _compare_halves(self) -> None:
        """A given tolerance is meant for the outputs alone."""
        request, a, b = self._request, self._a, self._b
        is_measured = request.terms.atol is None and request.terms.rtol is None
        if not (is_measured and has_halves(a.model) and self._changes.made):
            return
        self.__dict__.pop("_pieces", None)
        keeps_names = bool(request.made_by or request.within)
        loud = loud_samples(self._generator, self._run_a, self._base) if self._base else ()
        try:
            parts = HalfParts(
                a, b, self._changes, self._judge, request.within, keeps_names=keeps_names
            )
            for sample in itertools.chain(affordable([s for s, _ in self._agreed]), loud):
                if wrong := parts.difference(sample.feed):
                    self._results = [r for r in self._results if r.label != sample.label]
                    self._results.append(TrialResult.of(sample.label, [wrong], True))
                    self._differ_inside(sample, wrong.name, wrong, f", {_AS_ON_GPU}")
        except RunFailure as error:
            self._notes.append(f"Half precision could not be compared part by part: {error}")
            return
        self._notes.append(f"The changed parts were also compared one by one, {_AS_ON_GPU}.")
        if parts.unconfirmed:
            self._notes.append(
                f"`{parts.unconfirmed}` differs where it is made, but the outputs do not show it: "
                "the name may mean something else in B."
            )

    def _compare_pieces(self, sample: Sample, place: int, outputs: Measures) -> None:
        """Where the outputs are too sensitive to tell, or may differ by what rules declare."""
        reason = "A is too sensitive to rounding for its outputs to tell"
        try:
            measures = self._pieces.judge(sample.feed)
            # Only rewriting promises that a name keeps its meaning. Otherwise a value that
            # differs is taken into the next part, and counts only if that part differs too.
            inner = {name for name, group in measures.items() if faults(group)} - outputs.keys()
            if inner and not self._request.made_by and not self._uncut:
                self._uncut = inner
                del self._pieces
                measures = self._pieces.judge(sample.feed)
        except RunFailure as error:
            if all_faults(outputs):
                self._differ(sample, outputs)
            self._decide("untested", reason, f"its parts do not run alone: {error}")
        wrong = next(((n, found[0]) for n, g in measures.items() if (found := faults(g))), None)
        self._results[place] = replace(self._results[place], agrees=not wrong)
        if wrong:
            self._differ_inside(sample, *wrong)
        doubts = [f"`{m.name}`: {m.doubt}" for m in every_measure(measures) if m.is_blurred]
        if doubts and sample.scale in (0, 1):
            self._decide("untested", f"{reason}, and so are some parts", *doubts, notes=(_ADVICE,))
        self._values_compared = len(measures)
        self._sets_in_pieces += 1
        for name, group in outputs.items():
            if self._doubts.get(name) != "":
                self._doubts[name] = next((m.doubt for m in group if m.is_all_nan), "")
            for m in group:
                if m.is_blurred and sample.scale in (0, 1):
                    self._blurred.setdefault(name, f"output `{m.name}`: {m.doubt}")

    def _try_names_apart(self) -> None:
        request, base = self._request, self._base
        if not request.names_apart or base is None:
            return
        refused = []
        for broadcast in (False, True):
            apart = shared_names.feeds_apart(
                self._a.model, base.feed, request.dims, broadcast=broadcast
            )
            for label, feed in apart:
                try:
                    sample = Sample(label, feed, self._run_a.run(feed), base.scale)
                except RunFailure:
                    continue  # A does need those sizes to be the same
                if broadcast and self._is_refused_by_kernel(feed):
                    refused.append(label)
                else:
                    self._compare(sample)
        if refused:
            self._notes.append(
                f"A also runs with {refused[0]}. B refuses that, as a fused kernel does not "
                "stretch a size of 1."
            )

    def _is_refused_by_kernel(self, feed: Feed) -> bool:
        try:
            self._run_b.run(feed)
        except RunFailure as error:
            nodes = all_nodes(self._b.model.graph.node)
            return any(
                traits.operator_of(n) in FUSED_KERNELS for n in nodes if n.name == error.node
            )
        return False

    def _try_files(self) -> None:
        """The models as a user will open them: unedited, and with the runtime's own optimiser."""
        # Their sessions hold as much memory as the weights.
        self._run_a.close()
        self._run_b.close()
        self.__dict__.pop("_pieces", None)
        reruns = [
            pair
            for number, pair in enumerate(self._agreed)
            if number < _MOST_RERUNS or not pair[0].scale or pair[0].seeks_branch
        ]
        name = self._isolation.backend.NAME
        # The stages before ran on the reference, and show nothing of another runtime.
        is_first_try = self._isolation.runtime != self._isolation.reference
        for optimised in (False, True):
            when = f" with {name}'s default options" if optimised else " as it is written"
            a, b = (LoadedModel.as_written(s, optimised=optimised) for s in (self._a, self._b))
            try:
                b.load()
            except RunFailure as error:
                with contextlib.suppress(RunFailure):
                    a.load()
                    self._fail(f"A loads{when} and B does not", error)
                if optimised and is_first_try:
                    self._decide("untested", f"neither model loads on {name}", str(error))
                self._notes.append(f"Neither model loads{when}: {error}")
                continue
            failures = []
            for sample, outputs in reruns if optimised else reruns[:1]:
                try:
                    self._rerun(a, b, sample, outputs, when)
                except RunFailure as error:  # of A, which B then need not do better than
                    failures.append(str(error))
            if optimised and is_first_try and reruns:
                if not (count := len(reruns) - len(failures)):
                    self._decide("untested", f"A does not run on {name}", failures[0])
                self._notes.append(f"Of these sets of inputs, {count} also ran on {name}.")

    def _rerun(
        self, a: LoadedModel, b: LoadedModel, sample: Sample, plain: Mapping[str, Any], when: str
    ) -> None:
        """B must stay as near its `plain` outputs as A does to its own, or as rounding allows."""
        try:
            outputs = b.run(sample.feed)
        except RunFailure as error:
            a.run(sample.feed)
            self._fail(f"A runs{when} and B does not", error, sample)
        measure = self._judge_for(sample).measure
        if not all_faults(measure(sample.feed, plain, outputs, start=sample.outputs)):
            return
        own = a.run(sample.feed)
        measures = measure(sample.feed, plain, outputs, start=sample.outputs, also_right=own)
        if not any(not m.is_blurred for m in all_faults(measures)):
            return
        # The optimiser may change both alike, as where it turns a NaN into a number.
        if all_faults(measure(sample.feed, own, outputs, start=sample.outputs)):
            self._results.append(TrialResult(sample.label + when, agrees=False))
            self._differ(sample, measures, when)

    def _conclude(self) -> NoReturn:
        if details := [f"output `{name}`: {why}" for name, why in self._doubts.items() if why]:
            reason = "these inputs cannot tell the models apart"
            self._decide("untested", reason, *details, notes=(_ADVICE,))
        count = self._sets_in_pieces if self._blurred else len(self._results)
        inputs = f"on {plural(count, 'set')} of inputs"
        try:
            missed = branches.never_run(self._a, (sample.feed for sample, _ in self._agreed))
        except RunFailure as error:
            missed = []
            self._notes.append(f"Which branches ran could not be traced: {error}")
        if missed:
            inputs += f", but {plural(len(missed), 'branch', 'branches')} never ran"
            self._notes.append("Inputs that reach a branch can be given with --inputs FILE.npz.")
        untested = [f"never ran: {branch}" for branch in missed]
        parts = f"{self._values_compared:,} values in and around the changed parts agree"
        if self._blurred:
            reason = f"{parts} where they are made, {inputs}"
            self._notes.append(
                "Each part was given the inputs that it has in A. "
                "The outputs themselves were not shown to be the same."
            )
            self._decide("consistent", reason, *self._blurred.values(), *untested)
        if self._values_compared and self._request.within:
            rules = {self._request.made_by.get(name, name) for name in self._request.within}
            self._notes.append(
                f"The outputs differ by more than rounding, as the `within` of "
                f"{', '.join(sorted(rules)[:6])} allows: {parts} where they are made."
            )
            self._decide("equal", f"up to the errors that rules declare, {inputs}", *untested)
        # Whoever gives a tolerance expects a difference, as after quantizing.
        is_given = self._request.terms.atol is not None or self._request.terms.rtol is not None
        apart = furthest(distances(s.outputs, b) for s, b in self._agreed) if is_given else ()
        self._decide("equal", f"every output agrees {inputs}", *untested, distances=apart)
