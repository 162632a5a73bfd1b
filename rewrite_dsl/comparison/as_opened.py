"""The last stage: the models as a user will open them, unedited and with an optimiser."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rewrite_dsl.comparison.findings import Findings
from rewrite_dsl.comparison.judging import all_faults
from rewrite_dsl.comparison.result import TrialResult
from rewrite_dsl.comparison.runner import LoadedModel
from rewrite_dsl.comparison.samples import Sample
from rewrite_dsl.comparison.sensitivity import PerturbedCopy
from rewrite_dsl.runtime.sessions import RunFailure

_MOST_RERUNS = 5  # of the sets of inputs, with default options; those for branches come on top


def try_files(found: Findings) -> None:
    # Their sessions hold as much memory as the weights.
    found.run_a.close()
    found.run_b.close()
    reruns = [
        pair
        for number, pair in enumerate(found.agreed)
        if number < _MOST_RERUNS or not pair[0].scale or pair[0].seeks_branch
    ]
    name = found.a.isolation.backend.NAME
    # The stages before ran on the reference, and show nothing of another runtime.
    is_first_try = found.a.isolation.runtime != found.a.isolation.reference
    perturbed = found.judge.perturbed
    if found.request.within:  # such a rule may round more than A does, in each way to run it
        perturbed = PerturbedCopy(found.a, perturbed.seed, found.request.within)
    has_run_as_written = found.run_b.is_as_written
    for optimised in (True,) if has_run_as_written else (False, True):
        when = f" with {name}'s default options" if optimised else " as it is written"
        a, b = (LoadedModel.as_written(s, optimised=optimised) for s in (found.a, found.b))
        try:
            b.load()
        except RunFailure as error:
            with contextlib.suppress(RunFailure):
                a.load()
                found.fail(f"A loads{when} and B does not", error)
            if optimised and is_first_try:
                found.decide("untested", f"neither model loads on {name}", str(error))
            found.notes.append(f"Neither model loads{when}: {error}")
            continue
        failures = []
        for sample, outputs in reruns if optimised else reruns[:1]:
            try:
                _rerun(found, a, b, sample, outputs, when, perturbed)
            except RunFailure as error:  # of A, which B then need not do better than
                failures.append(str(error))
        if optimised and is_first_try and reruns:
            if not (count := len(reruns) - len(failures)):
                found.decide("untested", f"A does not run on {name}", failures[0])
            found.notes.append(f"Of these sets of inputs, {count} also ran on {name}.")


def _rerun(
    found: Findings,
    a: LoadedModel,
    b: LoadedModel,
    sample: Sample,
    plain: Mapping[str, Any],
    when: str,
    perturbed: PerturbedCopy,
) -> None:
    """B must stay as near its `plain` outputs as A does to its own, or as rounding allows."""
    try:
        outputs = b.run(sample.feed)
    except RunFailure as error:
        a.run(sample.feed)
        found.fail(f"A runs{when} and B does not", error, sample)
    measure = replace(found.judge_for(sample), perturbed=perturbed).measure
    if not all_faults(measure(sample.feed, plain, outputs, start=sample.outputs)):
        return
    own = a.run(sample.feed)
    measures = measure(sample.feed, plain, outputs, start=sample.outputs, also_right=own)
    if not any(not m.is_blurred for m in all_faults(measures)):
        if all_faults(measures):
            found.notes.append(f"On {sample.label}, A is too sensitive to compare{when}.")
        return
    # The optimiser may change both alike, as where it turns a NaN into a number.
    if all_faults(measure(sample.feed, own, outputs, start=sample.outputs)):
        found.results.append(TrialResult(sample.label + when, agrees=False))
        found.differ(sample, measures, when)
