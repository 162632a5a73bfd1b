"""From a subgraph of a model to the text of a rule that matches it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.authoring.draft import externs
from rewrite_dsl.authoring.draft.region import Region, region_between
from rewrite_dsl.authoring.draft.writer import Style, Writer, is_name
from rewrite_dsl.authoring.explain.nearest import nearest
from rewrite_dsl.engine.api import ModelSource, analyse, open_source
from rewrite_dsl.engine.scopes import enter_scopes, is_supported
from rewrite_dsl.errors import RuleError, UsageError
from rewrite_dsl.graph.write import drop_inputs_with_defaults
from rewrite_dsl.language.checked import Operator
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.language.rule_files import source_of
from rewrite_dsl.loading.ruleset import RuleSet, parse_rules
from rewrite_dsl.matching.replace import Obstacle, plan
from rewrite_dsl.operators import targets
from rewrite_dsl.targets.target import Target

# The most readable first. Each later one leaves less to the matcher's judgement.
_STYLES = (
    Style(infix=True, literals=True),
    Style(infix=False, literals=True),
    Style(infix=False, literals=False),
)


def draft(
    model: ModelSource,
    starts: str | Sequence[str],
    end: str,
    *,
    name: str = "Draft",
    opset: int | None = None,
    freeze_defaults: bool = False,
) -> str:
    """A rule for the nodes between the values `starts` and `end`, checked to fire on them."""
    if not is_name(name):
        raise UsageError(f"{name!r} cannot be the name of a rule; use letters, digits and `_`")
    stored, starts = open_source(model), [starts] if isinstance(starts, str) else starts
    if freeze_defaults:
        drop_inputs_with_defaults(stored.proto)
    region, declared = (
        region_between(fully_inferred(analyse(stored, opset)), starts, end),
        RuleSet(),
    )
    if head := externs.declarations(region):
        declared = parse_rules(head)
        analysis = fully_inferred(analyse(stored, None, declared))  # facts flow through them
        region = region_between(analysis, starts, end)
    text, fault = rule_for(region, name, head, declared.operators)
    if fault:
        raise UsageError(
            f"{stored.name}: no rule can say these {len(region.nodes):,} nodes: {fault}"
        )
    return text


def rule_for(
    region: Region,
    name: str,
    head: str = "",
    operators: Mapping[str, Operator] | None = None,
    heading: str = "",
) -> tuple[str, str]:
    """A rule's text, or else the reason why there is none. A `heading` is as for `Writer.text`."""
    fault = None
    for style in _STYLES:
        text = head + Writer(region, style, name, operators or {}).text(heading)
        if (fault := _fault(text, region)) is None:
            return format_source(source_of(text, name)), ""
    return "", fault or ""


def fully_inferred(analysis: Analysis) -> Analysis:
    """Infers inside the model's functions too. Raises if rules do not apply at its opset."""
    graph = analysis.graph
    if not is_supported(graph.opset):
        raise UsageError(f"{graph.stored.name}: rules do not apply at opset {graph.opset}")
    for _ in enter_scopes(analysis):
        pass
    return analysis


def _fault(text: str, region: Region) -> str | None:
    try:
        (rule,) = parse_rules(text)
        analysis, target = region.analysis, Target(targets.WIDEST)
        approach, _ = nearest(rule, region.nodes[-1], analysis, target)
        outcome = plan(approach.found, analysis, target) if approach and approach.found else None
    except RuleError as error:
        return f"{error.diagnostics[0].message}; choose a smaller subgraph"
    if approach is None:
        return f"nothing uses {region.end.name!r}"
    if approach.faults:
        return approach.faults[0].message
    if not set(approach.nodes) >= set(region.nodes):
        return "the pattern also matches a part of them"
    return outcome.reason if isinstance(outcome, Obstacle) else None
