"""The stages that compare the changed parts one by one, where the outputs cannot tell."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cached_property

from rewrite_dsl.comparison.changes import Changes
from rewrite_dsl.comparison.findings import ADVICE, Findings
from rewrite_dsl.comparison.half_precision import HalfParts, loud_samples
from rewrite_dsl.comparison.judging import Measures, all_faults, every_measure, faults
from rewrite_dsl.comparison.pieces import Pieces, affordable
from rewrite_dsl.comparison.result import TrialResult
from rewrite_dsl.comparison.samples import Sample
from rewrite_dsl.equivalence.halves import has_halves
from rewrite_dsl.runtime.sessions import RunFailure

_AS_ON_GPU = "with half precision rounded after each node"


class ByParts:
    def __init__(self, found: Findings) -> None:
        self._found = found
        self._uncut: set[str] = set()
        self.blurred: dict[str, str] = {}  # by output: how wide its tolerance was
        self.values_compared = self.sets_compared = 0

    def close(self) -> None:
        """Its sessions hold as much memory as the weights."""
        vars(self).pop("_pieces", None)

    @cached_property
    def _changes(self) -> Changes:
        return Changes(self._found.a, self._found.b)

    @cached_property
    def _pieces(self) -> Pieces:
        found = self._found
        borders = [name for name in self._changes.borders if name not in self._uncut]
        return Pieces(found.a, found.b, borders, found.judge, found.request.within)

    def compare(self, sample: Sample, place: int, outputs: Measures) -> None:
        """Where the outputs are too sensitive to tell, or may differ by what rules declare."""
        found = self._found
        reason = "A is too sensitive to rounding for its outputs to tell"
        try:
            measures = self._pieces.judge(sample.feed)
            # Only rewriting promises that a name keeps its meaning. Otherwise a value that
            # differs is taken into the next part, and counts only if that part differs too.
            inner = {name for name, group in measures.items() if faults(group)} - outputs.keys()
            if inner and not found.request.made_by and not self._uncut:
                self._uncut = inner
                del self._pieces
                measures = self._pieces.judge(sample.feed)
        except RunFailure as error:
            if all_faults(outputs):
                found.differ(sample, outputs)
            found.decide("untested", reason, f"its parts do not run alone: {error}")
        wrong = next(((n, own[0]) for n, g in measures.items() if (own := faults(g))), None)
        found.results[place] = replace(found.results[place], agrees=not wrong)
        if wrong:
            found.differ_inside(sample, *wrong)
        doubts = [f"`{m.name}`: {m.doubt}" for m in every_measure(measures) if m.is_blurred]
        if doubts and sample.scale in (0, 1):
            unclear = tuple(m.name for m in every_measure(measures) if m.is_blurred)
            reason += ", and so are some parts"
            found.decide("untested", reason, *doubts, notes=(ADVICE,), _unclear=unclear)
        self.values_compared = len(measures)
        self.sets_compared += 1
        for name, group in outputs.items():
            if found.doubts.get(name) != "":
                found.doubts[name] = next((m.doubt for m in group if m.is_all_nan), "")
            for m in group:
                if m.is_blurred and sample.scale in (0, 1):
                    self.blurred.setdefault(name, f"output `{m.name}`: {m.doubt}")

    def compare_halves(self) -> None:
        """A given tolerance is meant for the outputs alone."""
        found = self._found
        request, a, b = found.request, found.a, found.b
        is_measured = request.terms.atol is None and request.terms.rtol is None
        if not (is_measured and has_halves(a.model) and self._changes.made):
            return
        self.close()
        keeps_names = bool(request.made_by or request.within)
        loud = loud_samples(found.generator, found.run_a, found.base) if found.base else ()
        try:
            parts = HalfParts(
                a, b, self._changes, found.judge, request.within, keeps_names=keeps_names
            )
            for sample in itertools.chain(affordable([s for s, _ in found.agreed]), loud):
                if wrong := parts.difference(sample.feed):
                    found.results = [r for r in found.results if r.label != sample.label]
                    found.results.append(TrialResult.of(sample.label, [wrong], True))
                    found.differ_inside(sample, wrong.name, wrong, f", {_AS_ON_GPU}")
        except RunFailure as error:
            found.notes.append(f"Half precision could not be compared part by part: {error}")
            return
        found.notes.append(f"The changed parts were also compared one by one, {_AS_ON_GPU}.")
        if parts.unconfirmed:
            found.notes.append(
                f"`{parts.unconfirmed}` differs where it is made, but the outputs do not show it: "
                "the name may mean something else in B."
            )
