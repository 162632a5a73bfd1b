"""Runs both models on each set of inputs, and reaches a verdict."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from rewrite_dsl.comparison import interface
from rewrite_dsl.comparison.feeds import Generator, GivenInputs, read_given
from rewrite_dsl.comparison.judging import Bench
from rewrite_dsl.comparison.locating import Locator
from rewrite_dsl.comparison.noise import Noise
from rewrite_dsl.comparison.result import Comparison, TrialResult
from rewrite_dsl.comparison.runner import Runner, random_nodes, seed_alike
from rewrite_dsl.comparison.subject import CannotRun, ModelLike, Subject, missing_runtime
from rewrite_dsl.comparison.trials import (
    NoValidInputs,
    Trial,
    check_dims,
    generated_trials,
    given_trials,
)
from rewrite_dsl.equivalence.differences import MARGIN, Measure, faults, ordinary_size
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.runtime import installation

_ADVICE = "Give real inputs with --inputs FILE.npz, or sizes with --dim NAME=N."


def compare(
    a: ModelLike,
    b: ModelLike,
    *,
    inputs: GivenInputs | Iterable[GivenInputs] = (),
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    made_by: Mapping[str, str] | None = None,
) -> Comparison:
    """Tests whether `b` computes what the original `a` does. Neither is changed.

    `inputs` are .npz files or mappings from input names to arrays. Without them, or with `dims`
    beside them, inputs are generated. `rtol` and `atol` replace the parts of the tolerance that
    are otherwise taken from `a`. `made_by` names the rule behind each value that a rule replaced.
    """
    for flag, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            raise UsageError(f"{flag} must be a finite number from 0, not {value}")
    old, new = Subject(a, "the first model"), Subject(b, "the second model")
    blank = Comparison(old.label, new.label, "untested")
    if changes := tuple(interface.interface_differences(old.model, new.model)):
        return replace(blank, verdict="different", reason="the interfaces differ", details=changes)

    sources = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    given = [read_given(source, old, number) for number, source in enumerate(sources, 1)]
    if cause := missing_runtime():
        reason = "onnxruntime is needed to run models; install it with `pip install onnxruntime`"
        return replace(blank, reason=reason, details=(cause,))
    seed_alike(old.model, new.model)
    original = Runner(old, old.model)
    try:
        original.load()
    except CannotRun as error:
        reason = _too_old("A", error) or "A cannot be loaded"
        return replace(blank, reason=reason, details=(str(error),))
    generator = Generator(old, seed)
    check_dims(generator, dims or {})
    trials: Iterator[Trial] = given_trials(original, given)
    if dims or not given:
        trials = itertools.chain(trials, generated_trials(generator, original, dims or {}))

    types = {v.name: v.type.tensor_type.elem_type for v in old.model.graph.output}
    bench = Bench(Noise(old, seed), rtol, atol, types)
    try:
        result = _Session(blank, new, bench, Locator(old, new, made_by or {})).run(trials)
    except NoValidInputs as error:
        reason = "no inputs were found on which A runs"
        return replace(blank, reason=reason, details=(str(error),), notes=(_ADVICE,))
    notes = list(_tolerance_notes(bench, result))
    nodes = all_nodes([*old.model.graph.node, *new.model.graph.node])
    if result.inputs and (fault := installation.known_fault(nodes)):
        notes.append(f"The cause may be that {fault}.")
    if random_nodes(old.model):
        notes.append("Random operators were given the same seeds in both models.")
    return replace(result, notes=(*notes, *result.notes))


class _Session:
    def __init__(self, blank: Comparison, new: Subject, bench: Bench, locator: Locator) -> None:
        self._blank, self._bench, self._locator = blank, bench, locator
        self._runner = Runner(new, new.model)
        self._results: list[TrialResult] = []
        self._usual_sizes: dict[str, float] = {}

    def run(self, trials: Iterable[Trial]) -> Comparison:
        try:
            self._runner.load()
        except CannotRun as error:
            if reason := _too_old("B", error):
                return self._result(reason=reason, details=(str(error),))
            return self._failure("A loads and B does not", error)
        doubts: dict[str, str] = {}
        for trial in trials:
            try:
                outputs = self._runner.run(trial.feed)
            except CannotRun as error:
                self._results.append(TrialResult(trial.label, agrees=False))
                return self._failure("A runs and B does not", error, inputs=trial.feed)
            is_first = not self._results
            measures = self._judge(trial, outputs, is_first)
            self._results.append(_summary(trial, measures, is_first))
            if not self._results[-1].agrees:
                return self._difference(trial, measures)
            for name, group in measures.items():
                if doubts.get(name) != "":  # one telling trial is enough
                    doubts[name] = next((m.doubt for m in group if m.doubt), "")
        if details := tuple(f"output `{name}`: {why}" for name, why in doubts.items() if why):
            reason = "these inputs cannot tell the models apart"
            return self._result(reason=reason, details=details, notes=(_ADVICE,))
        count = len(self._results)
        reason = f"every output agrees on {count} set{'s' * (count > 1)} of inputs"
        return self._result(verdict="equal", reason=reason)

    def _judge(
        self, trial: Trial, outputs: Mapping[str, Any], is_first: bool
    ) -> dict[str, list[Measure]]:
        if trial.scale == 1:
            for name, value in trial.outputs.items():
                self._usual_sizes[name] = max(self._usual_sizes.get(name, 0), ordinary_size(value))
        return self._bench.judge(
            trial.feed,
            trial.outputs,
            outputs,
            # Identical results need no tolerance, but the user is shown one all the same.
            always_measure=is_first,
            usual_sizes=self._usual_sizes if trial.scale >= 1 else None,
        )

    def _result(self, **fields: Any) -> Comparison:
        return replace(self._blank, trials=tuple(self._results), **fields)

    def _failure(self, reason: str, error: CannotRun, **fields: Any) -> Comparison:
        culprit = self._locator.failing(error)
        return self._result(
            verdict="different", reason=reason, details=(str(error),), culprit=culprit, **fields
        )

    def _difference(self, trial: Trial, measures: Mapping[str, list[Measure]]) -> Comparison:
        wrong = {name: found[0] for name, group in measures.items() if (found := faults(group))}
        name, fault = next(iter(wrong.items()))
        verb = "differs" if len(wrong) == 1 else "differ"
        return self._result(
            verdict="different",
            reason=f"{len(wrong)} of {len(measures)} output{'s' * (len(measures) > 1)} {verb}",
            details=tuple(f"`{measure.name}` {measure.fault}" for measure in wrong.values()),
            culprit=self._locator.first_difference(self._bench, trial.feed, name, fault),
            inputs=trial.feed,
        )


def _too_old(model: str, error: CannotRun) -> str:
    is_old = installation.is_too_old_for(str(error))
    return f"{installation.name()} is too old to load {model}" if is_old else ""


def _summary(trial: Trial, measures: Mapping[str, list[Measure]], is_first: bool) -> TrialResult:
    every = [measure for group in measures.values() for measure in group]
    result = TrialResult(trial.label, not faults(every), ties=sum(m.ties for m in every))
    floats = [measure for measure in faults(every) or every if measure.atol is not None]
    if not floats or not (is_first or any(measure.error for measure in floats)):
        return result
    m = max(floats, key=lambda m: m.share)
    return replace(
        result, output=m.name, error=m.error, atol=m.atol, rtol=m.rtol, magnitude=m.magnitude
    )


def _tolerance_notes(bench: Bench, result: Comparison) -> Iterator[str]:
    if not any(trial.atol is not None for trial in result.trials):
        return
    rule = "Floats agree where |B - A| <= atol + rtol * |A|"
    if bench.atol is not None:
        yield f"{rule}; atol is as given."
    elif bench.noise.failure:
        yield f"{rule}. A's sensitivity to rounding could not always be measured, so atol may be"
        yield f"too strict; --atol overrides it. The cause: {bench.noise.failure}"
    else:
        yield f"{rule}; atol is {MARGIN} times what rounding does to A."
