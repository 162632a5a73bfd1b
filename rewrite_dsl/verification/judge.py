"""One case: the engine rewrites it, and both models are run and compared."""

from __future__ import annotations

import copy
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import printer, shape_inference

from rewrite_dsl.engine import optimize
from rewrite_dsl.equivalence import excuses
from rewrite_dsl.equivalence.agreement import Agreement
from rewrite_dsl.equivalence.excuses import Excuse, Ground
from rewrite_dsl.equivalence.halves import as_on_gpu
from rewrite_dsl.equivalence.tolerance import Within
from rewrite_dsl.equivalence.values import leaves, tensors
from rewrite_dsl.equivalence.wide_run import Undefined
from rewrite_dsl.graph import interface
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.replace import Cause
from rewrite_dsl.operators import dtypes, targets
from rewrite_dsl.runtime import installation, sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure, Runner
from rewrite_dsl.targets.target import Target
from rewrite_dsl.verification.assumed import Assumed
from rewrite_dsl.verification.default_sessions import DefaultSessions
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.generate.destinations import RUN_AS_WRITTEN
from rewrite_dsl.verification.generate.element_types import PORTABLE
from rewrite_dsl.verification.meanings import written_out
from rewrite_dsl.verification.steering import Steering
from rewrite_dsl.verification.verdict import Counterexample


@dataclass(frozen=True)
class Refutation:
    case: Specimen
    reason: str
    feed: Feed
    before: list[Array]
    rewritten: onnx.ModelProto | None = None
    after: list[Array] | None = None

    def counterexample(self) -> Counterexample:
        names = [output.name for output in self.case.model.graph.output]
        text = _text(self.case.model)
        return Counterexample(
            text,
            _text(self.rewritten) if self.rewritten else None,
            self.case.target,
            {
                name: a
                for name, a in self.case.constants.items()
                # An older onnx prints dots for the constants of most types.
                if "..." in text or (a.dtype.itemsize == 2 and a.dtype.kind not in "iu")
            },
            _by_name(self.feed, self.feed.values()),
            _by_name(names, self.before),
            None if self.after is None else _by_name(names, self.after),
        )


@dataclass
class Judgement:
    """A case counts if `rewrites` is not empty. Otherwise `obstacle` says why it does not."""

    rewrites: Sequence[Any] = ()
    has_values: bool = False  # some finite element was compared, and not shapes alone
    refutation: Refutation | None = None
    obstacle: str = ""
    excused: Counter[Excuse] = field(default_factory=Counter)  # the runs that each left out
    doubt: str = ""  # why a difference showed neither that the rule is wrong nor that it is right


def judge(rules: RuleSet, case: Specimen) -> Judgement:
    try:
        judgement = _judged(rules, case)
    except RunFailure as failure:
        return Judgement(obstacle=f"the generated model does not run: {failure}")
    if judgement.refutation and (fault := _fault_of_original(judgement.refutation)):
        excused = judgement.excused + Counter([Excuse(Ground.INVALID_MODEL, "ONNX's inference")])
        return Judgement(obstacle=f"the generated model is not valid: {fault}", excused=excused)
    if not judgement.refutation and (others := _if_dearer(rules, judgement.rewrites)):
        later = judge(others, case)
        if later.refutation:
            return later
        judgement.rewrites = [*judgement.rewrites, *later.rewrites]
    return judgement


def _if_dearer(rules: RuleSet, rewrites: Sequence[Any]) -> RuleSet | None:
    """`cheaper` is taken as true, so the clauses behind it need a run of their own."""
    for rule in rules if rewrites else ():
        clauses, index = list(rule.replacements), rewrites[0].clause
        if rule.name == rewrites[0].rule and clauses[index + 1 :] and clauses[index].if_dearer:
            used = clauses[index]
            clauses[index] = replace(used, condition=used.if_dearer, if_dearer=None)
            other = replace(rule, replacements=tuple(clauses))
            return replace(rules, rules=tuple(other if each is rule else each for each in rules))
    return None


def _judged(rules: RuleSet, case: Specimen) -> Judgement:
    try:
        target = Target(case.target, rules.targets, is_trial=True)
        # Feeds are made to keep to the assumptions of one match.
        most = 1 if any(rule.assumptions for rule in rules) else case.rewrites
        result = optimize(case.model, rules, target=target, max_rewrites=most)
    except Exception as error:
        return _refused(_runnable(case, rules), f"rewriting fails: {error}")
    declined = result.report.declined
    if faulty := next((entry for entry in declined if entry.cause is Cause.REFUSED), None):
        # Attention takes no zero heads, for one. The engine leaves such a model as it is.
        invalid = re.match(r"`([\w.]+)` would be invalid", faulty.reason)
        if invalid and invalid[1] != "Reshape" and _has_empties(case.feeds[0]):
            excused = Counter([Excuse(Ground.EMPTY_TENSOR, invalid[1])])
            return Judgement(obstacle=f"the engine declined: {faulty.reason}", excused=excused)
        return _refused(
            _runnable(case, rules), f"the engine refuses the replacement: {faulty.reason}"
        )
    if not result.report.rewrites:
        return Judgement(obstacle=f"the engine declined: {declined[0].reason}" if declined else "")
    computed = max(rewrite.within for rewrite in result.report.rewrites)
    absolute = computed + max(rule.tolerance for rule in rules)
    within = Within(absolute, max(rule.relative_tolerance for rule in rules))
    compare = _compare_as_assumed if result.report.rewrites[0].assumes else _compare
    judgement = compare(rules, case, result.model, within)
    if not judgement.obstacle:
        judgement.rewrites = result.report.rewrites
    return judgement


def _compare(
    rules: RuleSet, case: Specimen, rewritten: onnx.ModelProto, within: Within
) -> Judgement:
    meant = written_out(rewritten, rules)
    must_run = (
        case.target in RUN_AS_WRITTEN
        and meant is rewritten
        and all(rule.stage != "lower" for rule in rules)
    )
    return _BothModels(_runnable(case, rules), meant, within, must_run).judgement()


def _compare_as_assumed(
    rules: RuleSet, case: Specimen, rewritten: onnx.ModelProto, within: Within
) -> Judgement:
    target = Target(case.target, rules.targets, is_trial=True)
    load = loader(_runnable(case, rules))[0]
    assumed = Assumed(case.model, rules, target, lambda model: load(written_out(model, rules)))
    feeds = Steering(assumed, case.fixed).feeds(case.feeds)
    judgement = (
        _compare(rules, replace(case, feeds=feeds), rewritten, within) if feeds else Judgement()
    )
    if not judgement.refutation and all(map(assumed.is_vacuous, feeds)):
        place = assumed.rule.assumptions[0].condition.position
        return Judgement(obstacle=f"no inputs were found that meet the `assume` at {place}")
    return judgement


def _runnable(case: Specimen, rules: RuleSet) -> Specimen:
    return replace(case, model=written_out(case.model, rules))


def _refused(case: Specimen, reason: str) -> Judgement:
    run, feed = loader(case)[1], case.feeds[0]
    return Judgement(refutation=Refutation(case, reason, feed, run(feed)))


def loader(case: Specimen) -> tuple[sessions.Loader, Runner]:
    """How to load models of this case's types, and the original, loaded."""
    graph = case.model.graph
    types = {interface.tensor_of(info.type).elem_type for info in (*graph.input, *graph.output)}
    if types <= PORTABLE | {dtypes.STRING}:
        try:
            return _load, _load(case.model)
        except sessions.NoKernel:
            # The case was drawn for a later kernel, and only float64 has a check on the evaluator.
            if installation.is_outdated() and dtypes.FLOAT64 not in types:
                raise
    return sessions.load_reference, sessions.load_reference(case.model)


def _load(model: onnx.ModelProto) -> Runner:
    return sessions.load(as_on_gpu(model))


class _BothModels:
    def __init__(
        self, case: Specimen, rewritten: onnx.ModelProto, within: Within, must_run: bool = True
    ) -> None:
        """`must_run`: a replacement that onnxruntime has no kernel for is wrong."""
        self._case, self._rewritten = case, rewritten
        load, self._run_original = loader(case)
        if not must_run and _lacks_kernel(rewritten):
            load = sessions.load_reference
            self._run_original = load(case.model)
        self._on_reference = load is sessions.load_reference
        self._agreement = Agreement(case.model, rewritten, _slack(case, rewritten), *within)
        self._as_users_run = DefaultSessions(case.model, rewritten, self._agreement)
        self._invalidity = sessions.invalidity(rewritten)
        try:
            self._run_rewritten: Runner | RunFailure = load(rewritten)
        except RunFailure as failure:
            if self._on_reference or (
                not self._invalidity and installation.is_too_old_for(str(failure))
            ):
                raise
            self._run_rewritten = failure

    def judgement(self) -> Judgement:
        excused = self._agreement.excused
        judgement = Judgement(obstacle="the original gave nothing to compare", excused=excused)
        nodes = (*self._case.model.graph.node, *self._rewritten.graph.node)
        may_crash = any(node.domain == targets.VENDOR for node in nodes)
        for feed in self._case.feeds:
            has_empties = _has_empties(feed, self._case.constants)
            if may_crash and has_empties and (excuse := self._faulty_kernel(feed)):
                excused[excuse] += 1
                continue
            try:
                before = self._run_original(feed)
                refutation = self._refutation(feed, before)
            except RunFailure as failure:
                judgement.obstacle = (
                    judgement.obstacle and f"the generated model does not run: {failure}"
                )
                continue
            except Undefined:
                excused[Excuse(Ground.UNDEFINED_CAST, "a Cast")] += 1
                continue
            if refutation and not self._invalidity and (excuse := self._faulty_kernel(feed)):
                excused[excuse] += 1
                continue
            if refutation and not self._invalidity and (operator := self._faulty_reference(feed)):
                excused[Excuse(Ground.REFERENCE, operator)] += 1
                judgement.obstacle = Ground.REFERENCE.value.format(operator)
                break
            if refutation and refutation.after and (excuse := self._outside_promise(feed)):
                excused[excuse] += 1
                continue
            if isinstance(self._run_rewritten, sessions.Crash) and installation.is_outdated():
                judgement.doubt = judgement.obstacle = f"{installation.name()} is old, and crashed"
                break
            if refutation and not self._invalidity and installation.is_outdated():
                if doubt := installation.known_fault(nodes):
                    judgement.doubt = judgement.obstacle = doubt
                    break
                if not self._on_reference and self._agree_on_reference(feed):
                    excused[Excuse(Ground.OLD_RUNTIME, installation.name())] += 1
                    continue
            judgement.refutation = refutation
            has_values = any(map(_has_values, tensors(before)))
            judgement.has_values |= has_values
            if refutation or has_values or _has_empties(before) or not tensors(before):
                judgement.obstacle = ""
            if refutation:
                break
        return judgement

    def _refutation(self, feed: Feed, before: list[Array]) -> Refutation | None:
        def refuted(reason: str, after: list[Array] | None = None) -> Refutation:
            return Refutation(self._case, reason, feed, before, self._rewritten, after)

        if self._invalidity:
            return refuted(f"the rewritten model is not valid: {self._invalidity}")
        try:
            if isinstance(self._run_rewritten, RunFailure):
                raise self._run_rewritten
            after = self._run_rewritten(feed)
        except RunFailure as failure:
            return refuted(f"the rewritten model does not run: {failure}")
        if difference := self._agreement.difference(feed, before, after):
            return refuted(difference, after)
        if not self._on_reference and (fault := self._as_users_run.fault(feed, before, after)):
            return refuted(fault.reason, fault.outputs)
        return None

    def _agree_on_reference(self, feed: Feed) -> bool:
        """A second opinion, since old kernels have more faults than could be listed."""
        try:
            before = sessions.load_reference(self._case.model)(feed)
            after = sessions.load_reference(self._rewritten)(feed)
            return self._agreement.difference(feed, before, after) is None
        except (RunFailure, Undefined):
            return False

    def _faulty_kernel(self, feed: Feed) -> Excuse | None:
        original, rewritten = self._case.model, self._rewritten
        return excuses.faulty_kernel(original, feed) or excuses.faulty_kernel(rewritten, feed)

    def _outside_promise(self, feed: Feed) -> Excuse | None:
        source = excuses.non_finite_source(self._rewritten, feed)
        return source or excuses.inexact_on_integers(self._case.model, feed)

    def _faulty_reference(self, feed: Feed) -> str | None:
        models = (self._case.model, self._rewritten) if self._on_reference else ()
        return next(filter(None, (excuses.faulty_reference(model, feed) for model in models)), None)


def _lacks_kernel(model: onnx.ModelProto) -> bool:
    try:
        sessions.load(model)
    except RunFailure as failure:
        return isinstance(failure, sessions.NoKernel)
    return False


def _by_name(names: Iterable[str], values: Iterable[Array]) -> dict[str, Array]:
    """A sequence is listed by its elements."""
    return dict(leaf for pair in zip(names, values, strict=True) for leaf in leaves(*pair))


def _has_empties(*values: Any) -> bool:
    return not all(array.size for array in tensors([*values]))


def _has_values(array: Array) -> bool:
    return bool(np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


def _slack(case: Specimen, rewritten: onnx.ModelProto) -> dict[str, float]:
    """An `epsilon` attribute is a float32, whatever the type of the constant that it was."""
    epsilons = [a.f for node in rewritten.graph.node for a in node.attribute if a.name == "epsilon"]
    rounded = [
        name
        for name, array in case.constants.items()
        if array.dtype == "d" and array.size == 1 and float(array.astype("f").item()) in epsilons
    ]
    return dict.fromkeys(rounded, dtypes.epsilon(dtypes.FLOAT32)) | case.slack


def _fault_of_original(refutation: Refutation) -> str | None:
    """Only a valid model, whose outputs are as declared and inferred, can refute a rule."""
    model = refutation.case.model
    if fault := sessions.invalidity(model):
        return fault
    sized = _with_sizes_of(refutation.feed, model)
    # Unlike a kernel, the reference evaluator broadcasts operands whose sizes must agree.
    is_unchecked = loader(refutation.case)[0] is sessions.load_reference
    if is_unchecked and (fault := sessions.invalidity(sized)):
        return fault
    outputs = shape_inference.infer_shapes(sized).graph.output
    for info, array in zip(outputs, refutation.before, strict=True):
        if isinstance(array, list):
            continue
        declared = info.type.tensor_type.shape.dim
        if len(declared) != array.ndim or any(
            dim.HasField("dim_value") and dim.dim_value != size
            for dim, size in zip(declared, array.shape, strict=True)
        ):
            return f"onnxruntime and ONNX disagree on the shape of `{info.name}`"
    return None


def _with_sizes_of(feed: Feed, model: onnx.ModelProto) -> onnx.ModelProto:
    sized = copy.deepcopy(model)
    for info in sized.graph.input:
        sizes = getattr(feed.get(info.name), "shape", ())
        for dim, size in zip(info.type.tensor_type.shape.dim, sizes, strict=False):
            dim.dim_value = size
    return sized


def _text(model: onnx.ModelProto) -> str:
    plain = copy.deepcopy(model)
    for node in plain.graph.node:
        node.ClearField("metadata_props")
        node.ClearField("name")
    return printer.to_text(plain)
