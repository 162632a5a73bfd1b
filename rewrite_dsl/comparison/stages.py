"""The stages of a comparison, any of which may end it with a verdict."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

from rewrite_dsl.analysis.demands import FUSED_KERNELS
from rewrite_dsl.comparison import branches, shared_names
from rewrite_dsl.comparison.as_opened import try_files
from rewrite_dsl.comparison.by_parts import ByParts
from rewrite_dsl.comparison.distances import distances, furthest
from rewrite_dsl.comparison.findings import ADVICE, EarlyVerdict, Findings, Request
from rewrite_dsl.comparison.judging import Measures, all_faults, every_measure
from rewrite_dsl.comparison.lengths import LongSamples
from rewrite_dsl.comparison.notes import general_notes
from rewrite_dsl.comparison.pieces import affordable
from rewrite_dsl.comparison.result import Comparison, TrialResult
from rewrite_dsl.comparison.runner import Feed
from rewrite_dsl.comparison.samples import (
    NoValidInputs,
    Sample,
    check_dims,
    generated_samples,
    given_samples,
)
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.values import ordinary_size
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime import installation
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.runtime.supervisor import GaveUp
from rewrite_dsl.text import plural


class Stages:
    def __init__(self, a: Subject, b: Subject, request: Request) -> None:
        self._found = Findings(a, b, request)
        self._parts = ByParts(self._found)
        self._unclear: dict[Sample, tuple[int, Measures]] = {}  # with its place in the results
        self.ran: list[Sample] = []  # on both models, whether or not they agreed

    def run(self) -> Comparison:
        found = self._found
        try:
            self._load()
            for sample in self._samples():
                self._compare(sample)
            self._try_names_apart()
            for sample in affordable([*self._unclear]):
                self._parts.compare(sample, *self._unclear[sample])
            self._parts.compare_halves()
            self._parts.close()
            try_files(found)
            self._conclude()
        except EarlyVerdict as decided:
            result = decided.result
        except NoValidInputs as error:
            reason = "no inputs were found on which A runs"
            result = found.result("untested", reason, str(error), notes=(ADVICE,))
        except GaveUp as error:
            result = found.result("untested", str(error), notes=(ADVICE,))
        found.run_a.close()
        found.run_b.close()
        general = general_notes(result, found.a, found.b, found.judge)
        return replace(result, notes=(*general, *found.notes, *result.notes))

    def _load(self) -> None:
        found = self._found
        for label, model in (("A", found.run_a), ("B", found.run_b)):
            try:
                model.load()
            except RunFailure as error:
                if label == "A" and found.a.isolation.reference != found.a.isolation.runtime:
                    found.a.isolation.reference = found.a.isolation.runtime  # which may know more
                    self._load()
                    return
                if installation.is_too_old_for(str(error)):
                    reason = f"{installation.name()} is too old to load {label}"
                    found.decide("untested", reason, str(error))
                if label == "A":
                    found.decide("untested", "A cannot be loaded", str(error))
                found.fail("A loads and B does not", error)

    def _samples(self) -> Iterator[Sample]:
        found = self._found
        request, generator = found.request, found.generator
        check_dims(generator, request.dims)
        yield from given_samples(found.run_a, request.given)
        if request.dims or not request.given:
            yield from generated_samples(generator, found.run_a, request.dims)
        if (base := found.base) and base.sizes:
            long = LongSamples(generator, found.run_a, request.dims, base)
            yield from long.beside(found.b)
            if long.too_costly:
                found.notes.append(
                    f"The graph holds a length against {long.too_costly:,}. "
                    "Longer inputs were not tried; --dim NAME=N tries them."
                )

    def _compare(self, sample: Sample) -> None:
        found = self._found
        try:
            outputs = found.run_b.run(sample.feed)
        except RunFailure as error:
            found.fail("A runs and B does not", error, sample)
        self.ran.append(sample)
        if sample.scale == 1:
            for name, value in sample.outputs.items():
                found.usual_sizes[name] = max(found.usual_sizes.get(name, 0), ordinary_size(value))
        # Identical results need no tolerance, but the user is shown one all the same.
        is_first = not found.results
        measures = found.judge_for(sample).measure(
            sample.feed, sample.outputs, outputs, always_measure=is_first
        )
        found.results.append(TrialResult.of(sample.label, every_measure(measures), is_first))
        blurred = [m for m in every_measure(measures) if m.is_blurred]
        unexplained = [m for m in all_faults(measures) if not m.is_blurred]
        if unexplained and not found.request.within:
            found.differ(sample, measures)
        if all_faults(measures):
            self._parts.compare(sample, len(found.results) - 1, measures)
        elif blurred and sample.scale in (0, 1):  # extreme inputs may blur any model
            self._unclear[sample] = len(found.results) - 1, measures
        else:
            for name, group in measures.items():
                if found.doubts.get(name) != "":
                    found.doubts[name] = next(filter(None, (m.doubt for m in group)), "")
        found.agreed.append((sample, outputs))

    def _try_names_apart(self) -> None:
        found = self._found
        request, base = found.request, found.base
        if not request.names_apart or base is None:
            return
        refused = []
        for broadcast in (False, True):
            apart = shared_names.feeds_apart(
                found.a.model, base.feed, request.dims, broadcast=broadcast
            )
            for label, feed in apart:
                try:
                    sample = Sample(label, feed, found.run_a.run(feed), base.scale)
                except RunFailure:
                    continue  # A does need those sizes to be the same
                if broadcast and self._is_refused_by_kernel(feed):
                    refused.append(label)
                else:
                    self._compare(sample)
        if refused:
            found.notes.append(
                f"A also runs with {refused[0]}. B refuses that, as a fused kernel does not "
                "stretch a size of 1."
            )

    def _is_refused_by_kernel(self, feed: Feed) -> bool:
        found = self._found
        try:
            found.run_b.run(feed)
        except RunFailure as error:
            nodes = all_nodes(found.b.model.graph.node)
            return any(
                traits.operator_of(n) in FUSED_KERNELS for n in nodes if n.name == error.node
            )
        return False

    def _conclude(self) -> NoReturn:
        found = self._found
        if details := [f"output `{name}`: {why}" for name, why in found.doubts.items() if why]:
            reason = "these inputs cannot tell the models apart"
            found.decide("untested", reason, *details, notes=(ADVICE,))
        count = self._parts.sets_compared if self._parts.blurred else len(found.results)
        inputs = f"on {plural(count, 'set')} of inputs"
        try:
            missed = branches.never_run(found.a, (sample.feed for sample, _ in found.agreed))
        except RunFailure as error:
            missed = []
            found.notes.append(f"Which branches ran could not be traced: {error}")
        if missed:
            inputs += f", but {plural(len(missed), 'branch', 'branches')} never ran"
            found.notes.append("Inputs that reach a branch can be given with --inputs FILE.npz.")
        untested = [f"never ran: {branch}" for branch in missed]
        parts = f"{self._parts.values_compared:,} values in and around the changed parts agree"
        if self._parts.blurred:
            reason = f"{parts} where they are made, {inputs}"
            found.notes.append(
                "Each part was given the inputs that it has in A. "
                "The outputs themselves were not shown to be the same."
            )
            found.decide("consistent", reason, *self._parts.blurred.values(), *untested)
        if self._parts.values_compared and found.request.within:
            rules = {found.request.made_by.get(name, name) for name in found.request.within}
            found.notes.append(
                f"The outputs differ by more than rounding, as the `within` of "
                f"{', '.join(sorted(rules)[:6])} allows: {parts} where they are made."
            )
            found.decide("equal", f"up to the errors that rules declare, {inputs}", *untested)
        # Whoever gives a tolerance expects a difference, as after quantizing.
        is_given = found.request.terms.atol is not None or found.request.terms.rtol is not None
        apart = furthest(distances(s.outputs, b) for s, b in found.agreed) if is_given else ()
        found.decide("equal", f"every output agrees {inputs}", *untested, distances=apart)
