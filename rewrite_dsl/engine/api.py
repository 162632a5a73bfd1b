"""`optimize` and `find`."""

from __future__ import annotations

import gc
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from onnx import ModelProto

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine import compatibility, lowering
from rewrite_dsl.engine.auto_opset import run_at_lowest_opset
from rewrite_dsl.engine.dispatch import Dispatch
from rewrite_dsl.engine.matches import Match, describe_match
from rewrite_dsl.engine.naming import NAMINGS, name_after_values
from rewrite_dsl.engine.result import Origin, Result
from rewrite_dsl.engine.run import Engine
from rewrite_dsl.engine.scopes import enter_scopes
from rewrite_dsl.engine.timed_answers import (
    FAST,
    TUNE_SECONDS,
    Answers,
    Tuning,
    is_fast,
    read_tuning,
)
from rewrite_dsl.engine.unfused import unfused_in
from rewrite_dsl.errors import UnsupportedError, UsageError
from rewrite_dsl.graph.bodies import all_bodies
from rewrite_dsl.graph.index import standard_opset
from rewrite_dsl.graph.storage import StoredModel, open_model
from rewrite_dsl.loading.ruleset import RuleSet, load_rules
from rewrite_dsl.matching.matcher import Attempt, Found
from rewrite_dsl.matching.replace import is_sound
from rewrite_dsl.operators import targets
from rewrite_dsl.operators.traits import operator_of
from rewrite_dsl.preparation import preparing
from rewrite_dsl.preparation.cutting import drop_unread_inputs
from rewrite_dsl.preparation.fixing import Fix, state_proved_sizes
from rewrite_dsl.preparation.values import Values
from rewrite_dsl.targets.target import Target
from rewrite_dsl.targets.typical import Given, sizes_by_name

if TYPE_CHECKING:
    from rewrite_dsl.comparison.feeds import GivenInputs
    from rewrite_dsl.graph.storage.model import ModelForm

_NEVER = 2**30
_NO_OPTIONS = ("model", "rules", "disable")
_log = logging.getLogger("rewrite_dsl")


@contextmanager
def _young_collections_only() -> Iterator[None]:
    """The index is large and lasts the whole run, so searching it for garbage is wasted time."""
    young, older, oldest = gc.get_threshold()
    if older == _NEVER:  # another thread, or an outer call, will restore it
        yield
        return
    gc.set_threshold(young, _NEVER, oldest)
    try:
        yield
    finally:
        gc.set_threshold(young, older, oldest)


ModelSource: TypeAlias = "ModelForm | Result"


def optimize(
    model: ModelSource,
    rules: RuleSet | None = None,
    *,
    target: str | Target = targets.DEFAULT,
    strict: bool = False,
    runtime_version: str | None = None,
    opset: int | Literal["auto"] | None = None,
    naming: Literal["origin", "value"] = "origin",
    disable: Iterable[str] = (),
    max_rewrites: int | None = None,
    max_growth: int | None = None,
    freeze_defaults: bool = False,
    fix: Fix | None = None,
    values: Values | None = None,
    dims: Given | None = None,
    starts: str | Iterable[str] = (),
    ends: str | Iterable[str] = (),
    trust_shapes: bool = False,
    assume_finite: bool = False,
    veto: Callable[[Match], object] | None = None,
    progress: Callable[[], object] | None = None,
    tune: bool = False,
    inputs: GivenInputs | Iterable[GivenInputs] = (),
    threads: int = 1,
    tune_seconds: float = TUNE_SECONDS,
    choices: str | os.PathLike[str] | Tuning | None = None,
) -> Result:
    """Apply `rules`, or the set `default`, until none fires. `model` is not changed.

    `model` may be the result of an earlier run. With `strict`, what the target lacks is lowered,
    and what is left of it raises an `UnsupportedError`.
    With `runtime_version`, only what that onnxruntime runs correctly is written.
    `opset` converts the model first. "auto" is the lowest at which what matches can be written.
    `freeze_defaults` makes constants of the inputs that have an initializer.
    `fix` gives sizes to dimensions, or shapes to inputs: `{"batch": 1, "x": (1, 3, 224, 224)}`.
    `dims` has the same form, and only tells costs which sizes to expect.
    `values` makes constants of these inputs: `{"sample_rate": 16000}`.
    `starts` and `ends` cut the model at values, which become its inputs and outputs.
    `max_growth` is the number of bytes that folding may add to the model.
    `trust_shapes` believes the shapes that the file stores, and that one name means one size.
    `assume_finite` lets rules change values that the model tests for NaN or infinity.
    `veto` sees each match that is about to be rewritten, and returns True to prevent that.
    `progress` is called after each rewrite.
    `tune` adds the set `fast`, and answers each `when cheaper` by timing: on `inputs` or at the
    sizes of `dims`, with so many `threads`, for at most `tune_seconds`.
    `choices` applies those of an earlier tuning, without measuring.
    """
    options = {name: item for name, item in locals().items() if name not in _NO_OPTIONS}
    rules = rule_set(rules)
    rules = rules + load_rules(FAST) if tune or choices is not None else rules
    rules = rules.without(*([disable] if isinstance(disable, str) else disable))
    return in_phases(model, [rules], **options)


def in_phases(
    model: ModelSource,
    phases: Sequence[RuleSet],
    *,
    tune: bool,
    inputs: GivenInputs | Iterable[GivenInputs],
    threads: int,
    tune_seconds: float,
    choices: str | os.PathLike[str] | Tuning | None,
    **options: Any,
) -> Result:
    """One run after another, with one report for all. The keywords are those of `optimize`."""
    inputs = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    dims, options["dims"] = options["dims"], expected_sizes(options["dims"], inputs)
    if tune and choices is not None:
        raise UsageError("choices are applied without measuring, so they do not go with tuning")
    if tune:
        from rewrite_dsl.tuning import tune as tuning

        request = tuning.TuneRequest(inputs, dims or {}, threads, tune_seconds)
        return tuning.tune(model, phases, options, request)
    if choices is None:
        return _in_turn(model, phases, options)
    saved = choices if isinstance(choices, Tuning) else read_tuning(choices)
    result = run_phases(model, phases, saved.answers or None, options | {"dims": saved.sizes})
    if misfit := saved.misfit(result.report.offers):
        name = "the choices" if isinstance(choices, Tuning) else os.fspath(choices)
        raise UsageError(f"{name}: {misfit}; use the model, rules and options that were tuned")
    result.report.tuning = saved
    return result


def expected_sizes(dims: Given | None, inputs: Sequence[GivenInputs]) -> Given | None:
    """For costs: `dims`, and the shapes of the first set of inputs."""
    if not inputs:
        return dims
    from rewrite_dsl.comparison.feeds import read_archive

    first = inputs[0] if isinstance(inputs[0], Mapping) else read_archive(os.fspath(inputs[0]))
    return {**{n: x.shape for n, x in first.items() if hasattr(x, "shape")}, **(dims or {})}


def run_phases(
    model: ModelSource | StoredModel,
    phases: Sequence[RuleSet],
    answers: Answers | None,
    options: Mapping[str, Any],
) -> Result:
    """With a clock's answers to `cheaper`, or else as an untuned run, which lacks `fast`."""
    if answers is None:
        phases = [replace(p, rules=tuple(r for r in p if not is_fast(r))) for p in phases]
    return _in_turn(model, phases, {**options, "answers": answers})


def _in_turn(
    model: ModelSource | StoredModel, phases: Sequence[RuleSet], given: Mapping[str, Any]
) -> Result:
    options, report, original = dict(given), None, None
    strict = options.pop("strict")
    for number, rules in enumerate(phases, 1):
        try:
            model = _phase(model, rules, strict=strict and number == len(phases), **options)
        except UnsupportedError as error:
            error.report = report.followed_by(error.report) if report else error.report
            raise
        options = {name: item for name, item in options.items() if name not in preparing.OPTIONS}
        if options.get("max_rewrites") is not None:
            options["max_rewrites"] -= len(model.report.rewrites)
        model.report = report = report.followed_by(model.report) if report else model.report
        original = original or model._origin.model
        model._origin = model._origin._replace(model=original)
    assert isinstance(model, Result)
    return model


@_young_collections_only()
def _phase(
    model: ModelSource | StoredModel,
    rules: RuleSet,
    *,
    target: str | Target,
    strict: bool,
    runtime_version: str | None,
    opset: int | Literal["auto"] | None,
    naming: str,
    max_growth: int | None,
    dims: Given | None,
    trust_shapes: bool,
    assume_finite: bool,
    progress: Callable[[], object] | None,
    max_rewrites: int | None = None,
    veto: Callable[[Match], object] | None = None,
    answers: Answers | None = None,
    **preparation: Any,
) -> Result:
    _check_choice("naming", naming, NAMINGS)
    for name, limit in (("max_rewrites", max_rewrites), ("max_growth", max_growth)):
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise UsageError(f"{name} is a number from 0 up, not {limit!r}")
    if isinstance(opset, str) and opset != "auto":
        raise UsageError(f"opset is a number or 'auto', not {opset!r}")
    if not isinstance(target, Target):
        target = Target(target, rules.targets, version=runtime_version, strict=strict)
    stored = open_source(model)
    version, source_opset = target.onnxruntime, standard_opset(stored.proto)
    compatibility.check_opset(stored, opset, version)
    trust_shapes = trust_shapes or target.is_trial  # a rule's trial has true shapes
    infer = partial(analyse, rules=rules, trust_shapes=trust_shapes)
    preparing.prepare(stored, infer, **preparation)
    earlier = model._origin.rule_sets if isinstance(model, Result) else ()
    origin = Origin(stored.with_skeleton(stored.proto), (*earlier, rules), trust_shapes)
    start = partial(
        _engine,
        rules=rules,
        target=target,
        max_growth=max_growth,
        sizes=sizes_by_name(dims, stored.proto, stored.name) if dims else None,
        assume_finite=assume_finite,
        progress=progress,
        trust_shapes=trust_shapes,
        may_refuse=opset is not None,
        answers=answers,
    )
    engine = _run(stored, opset, rules, start, max_rewrites=max_rewrites, veto=veto)
    stored, report = engine.graph.stored, engine.report
    report.source_bytes = None if isinstance(model, Result) else stored.file_bytes
    if preparation.get("fix"):  # folding may have proved more
        state_proved_sizes(engine.analysis)
    engine.note_unsupported()
    report.unfused = unfused_in(engine.graph)
    if opset is not None:
        bodies = all_bodies(origin.model.proto)
        report.source_operators = frozenset(operator_of(n) for body in bodies for n in body.node)
    compatibility.check_kernels(engine.graph, source_opset, version)
    unusable = compatibility.unusable_opsets(engine.graph, version)
    oldest = compatibility.oldest_for_nodes(engine.analysis, target, report)
    if report.rewrites:
        engine.analysis.claims.name_namesakes_apart(engine.graph.main)
    engine.write(tries_stored_shapes=True)
    if preparation.get("starts") or preparation.get("ends"):
        origin = origin._replace(unread=drop_unread_inputs(stored.proto))
    held_back = report.auto_opset.held_back if report.auto_opset else ()
    compatibility.drop_flags(report, unusable + [item.opset for item in held_back])
    report.lowered_ir_version = compatibility.fit_ir_version(stored, version)
    report.runtime_version = targets.show_version(target.version) if target.version else None
    report.oldest_runtime = compatibility.oldest_for_file(stored.proto, oldest)
    if naming == "value":
        name_after_values(stored.proto, report)
    _log.info(
        "%s: %d rewrites took %d nodes to %d",
        *(stored.name, len(report.rewrites), report.before.total(), report.after.total()),
    )
    if strict and report.unsupported:
        left = ", ".join(sorted({node.op for node in report.unsupported}))
        raise UnsupportedError(f"{stored.name}: the target {target.name} lacks {left}", report)
    return Result(stored, report, origin)


def _engine(
    stored: StoredModel,
    opset: int | None = None,
    *,
    rules: RuleSet,
    target: Target,
    trust_shapes: bool,
    may_refuse: bool,
    **options: Any,
) -> Engine:
    analysis = analyse(stored, opset, rules, trust_shapes=trust_shapes, may_refuse=may_refuse)
    return Engine(analysis, rules, target, **options)


def _run(
    stored: StoredModel,
    opset: int | Literal["auto"] | None,
    rules: RuleSet,
    start: Callable[..., Engine],
    **limits: Any,
) -> Engine:
    choice = None
    if opset == "auto":
        engine = run_at_lowest_opset(stored, rules, start)
        # A bisection stays at one opset, and a veto is not asked about runs that are given up.
        if all(limit is None for limit in limits.values()):
            return engine
        opset, choice = engine.graph.opset, engine.report.auto_opset
    engine = start(stored, opset, **limits)
    engine.run()
    engine.report.auto_opset = choice
    return engine


def lowest_opset(stored: StoredModel, rules: RuleSet, **options: Any) -> int:
    """The one that `opset="auto"` chooses."""
    start = partial(_engine, rules=rules, may_refuse=True, **options)
    return run_at_lowest_opset(stored, rules, start).graph.opset


@_young_collections_only()
def find(
    model: ModelSource, rules: RuleSet | None = None, *, target: str = targets.DEFAULT
) -> list[Match]:
    """Where the rules match the model as it stands, in data-flow order. Matches may overlap."""
    rules = rule_set(rules)
    dispatch = Dispatch(rules)
    analysis, chosen = analyse(open_source(model), None, rules), Target(target, rules.targets)
    matches: dict[object, Found] = {}
    for scope in enter_scopes(analysis, rules):
        for node in scope.all_nodes():
            for rule in dispatch.candidates(node, analysis.graph, []):
                ways = Attempt(rule, node, analysis, chosen).matches()
                if found := next((way for way in ways if is_sound(way, analysis, chosen)), None):
                    # Several roots may match in any order, which is still one match.
                    matches.setdefault((rule, frozenset(found.roots)), found)
    return [describe_match(found, analysis.graph) for found in matches.values()]


@_young_collections_only()
def analyse(
    stored: StoredModel, opset: int | None = None, rules: RuleSet | None = None, **options: bool
) -> Analysis:
    """Convert the model to `opset`, if one is given, then index it and infer its facts."""
    rules = RuleSet() if rules is None else rules
    if opset is not None and opset != standard_opset(stored.proto):
        lowering.convert(stored, opset, rules)
    return lowering.analysis_of(stored, rules, **options)


def runnable(model: ModelSource, rules: RuleSet) -> ModelProto | None:
    """The model with each `extern op` that has a meaning written out. None if it has none."""
    stored = open_source(model)
    return stored.to_proto() if lowering.write_out_meanings(stored, rules) else None


def open_source(model: ModelSource | StoredModel) -> StoredModel:
    if isinstance(model, StoredModel):
        return model.fork()
    return model._opened() if isinstance(model, Result) else open_model(model)


def rule_set(rules: RuleSet | None) -> RuleSet:
    if rules is not None and not isinstance(rules, RuleSet):
        raise UsageError(f"rules come from load_rules or parse_rules, not {type(rules).__name__}")
    return load_rules("default") if rules is None else rules


def _check_choice(name: str, given: str, options: tuple[str, ...]) -> None:
    if given not in options:
        raise UsageError(f"{name} is {' or '.join(map(repr, options))}, not {given!r}")
