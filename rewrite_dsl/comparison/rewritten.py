"""What a comparison of a model with its rewritten form takes from the report and the rules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rewrite_dsl.engine.api import ModelSource, open_source
from rewrite_dsl.engine.report import Report
from rewrite_dsl.equivalence.tolerance import NO_ERROR, Within
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.loading.ruleset import RuleSet


def options_from(report: Report, rules: Iterable[Rule]) -> dict[str, Any]:
    """`made_by` and `within` for `compare`."""
    made_by = {name: rewrite.rule for rewrite in report.rewrites for name in rewrite.values}
    return {"made_by": made_by, "within": _declared_errors(report, rules)}


def unrunnable_operator(model: ModelSource, report: Report, rules: RuleSet) -> str | None:
    """An operator of either model that neither the rules nor the model's functions define."""
    used = report.before + report.after
    bare = {name for name, op in rules.operators.items() if used[name] and not op.results}
    functions = open_source(model).proto.functions if bare else ()
    return min(bare - {f"{f.domain}.{f.name}" for f in functions}, default=None)


def _declared_errors(report: Report, rules: Iterable[Rule]) -> dict[str, Within]:
    """What the rules that fired declare, by the original's values."""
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
