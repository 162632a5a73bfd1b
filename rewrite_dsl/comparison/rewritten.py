"""Compares a model with its rewritten form, knowing the rules and what they did."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from rewrite_dsl.comparison.comparing import compare
from rewrite_dsl.comparison.result import Comparison
from rewrite_dsl.engine.lowering import write_out_meanings
from rewrite_dsl.engine.report import Report
from rewrite_dsl.equivalence.tolerance import NO_ERROR, Within
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.bodies import all_bodies
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime import backends

_RESULT = "the result"


def check(
    original: StoredModel,
    result: StoredModel,
    report: Report,
    rule_sets: Sequence[RuleSet],
    *,
    folder: str | os.PathLike[str] | None,
    external_data: bool,
    **options: Any,
) -> Comparison:
    """Both models may be edited. `options` are those of `compare`."""
    for rules in reversed(rule_sets):
        for model in (original, result):
            if unknown := _without_meaning(model, rules):
                reason = f"`{unknown}` has only a signature, so the model cannot be run"
                advice = "Give its `extern op` a meaning."
                return Comparison(original.name, _RESULT, "untested", reason, notes=(advice,))
            # No runtime has a kernel for an `extern op`, so its meaning runs in its place.
            write_out_meanings(model, rules)
    made_by = {name: rewrite.rule for rewrite in report.rewrites for name in rewrite.values}
    within = _declared_errors(report, chain(*rule_sets))
    declared = [target for rules in rule_sets for target in rules.targets]
    options["runtime"] = backends.for_target(report.target, declared)
    if folder is not None and not os.path.isdir(folder):
        raise UsageError(f"{os.fspath(folder)}: no such folder")
    with tempfile.TemporaryDirectory(prefix=".rewrite-dsl-", dir=folder) as room:
        result.save(path := os.path.join(room, "optimized.onnx"), external_data=external_data)
        found = compare(original, path, made_by=made_by, within=within, **options)
    details = tuple(detail.replace(path, _RESULT) for detail in found.details)
    return replace(found, a=original.name, b=_RESULT, details=details)


def _without_meaning(model: StoredModel, rules: RuleSet) -> str | None:
    """An operator that neither the rules nor the model's functions define."""
    used = {traits.operator_of(node) for body in all_bodies(model.proto) for node in body.node}
    bare = {name for name, op in rules.operators.items() if name in used and not op.results}
    return min(bare - {f"{f.domain}.{f.name}" for f in model.proto.functions}, default=None)


def _declared_errors(report: Report, rules: Iterable[Rule]) -> dict[str, Within]:
    """What the rules that fired declare, by the original's values."""
    fired = {rewrite.rule for rewrite in report.rewrites}  # the others may stay packed
    rules = (rule for rule in rules if rule.name in fired)
    declared = {(r.name, r.position): Within(r.tolerance, r.relative_tolerance) for r in rules}
    origins: dict[str, tuple[str, ...]] = {}  # for a value that a rewrite added, those it serves
    errors: dict[str, Within] = {}
    for rewrite in report.rewrites:
        values = tuple({v: 0 for name in rewrite.values for v in origins.get(name, (name,))})
        for node in rewrite.added:
            origins |= {name: values for name in node.outputs if name not in rewrite.values}
        own = declared.get((rewrite.rule, rewrite.source)) if rewrite.source else None
        own = own and own._replace(absolute=own.absolute + rewrite.within)
        for name in values if own and any(own) else ():
            assert own
            so_far = errors.get(name, NO_ERROR)
            errors[name] = Within(so_far.absolute + own.absolute, so_far.relative + own.relative)
    return errors
