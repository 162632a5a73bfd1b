"""Faults in rules that load: loops, shadowing, unused names and impossible conditions."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rewrite_dsl.authoring.lint.impossible import dead_clauses, impossibilities
from rewrite_dsl.authoring.lint.interplay import Interplay
from rewrite_dsl.authoring.lint.unused import unused_names
from rewrite_dsl.authoring.reach import as_declared
from rewrite_dsl.diagnostics import Diagnostic, Source
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.ruleset import RuleSet


@dataclass(frozen=True)
class Lint:
    findings: list[Diagnostic]
    untried: list[Rule]  # no generated model made these fire, so they may still loop or be shadowed


def lint(
    rules: RuleSet, sources: Iterable[Source] = (), progress: Callable[[], object] | None = None
) -> Lint:
    """`sources` adds files that hold no rule. `progress` is called after each rule."""
    files = dict.fromkeys([*sources, *(rule.position.source for rule in rules)])
    findings = list(unused_names(files))
    interplay = Interplay(rules)
    for members in as_declared(rules):
        faults = {rule: list(impossibilities(rule)) for rule in members}
        possible = [rule for rule in members if not faults[rule]]
        # A condition or a type may be there to rule out some members of a family.
        dead = [set(dead_clauses(rule)) for rule in possible]
        findings += set.intersection(*dead) if possible else faults[members[0]]
        for rule in members:
            # What a lowering meets depends on the target, and no fusion can undo it.
            is_tried = rule in possible and rule.stage != "lower"
            faults[rule] = interplay.faults_of(rule) if is_tried else []
            if progress:
                progress()
        findings += _one_of_each_kind(fault for rule in members for fault in faults[rule])
    findings.sort(key=lambda f: (f.position.source.name, f.position.line, f.position.column))
    warnings = (Diagnostic(finding.position, finding.message, "warning") for finding in findings)
    return Lint(list(dict.fromkeys(warnings)), interplay.untried)


def _one_of_each_kind(faults: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """Members of one family tend to share a fault, in words that differ only by names."""
    kinds: dict[object, list[Diagnostic]] = {}
    for fault in faults:
        kinds.setdefault((fault.position, re.sub("`.*?`", "", fault.message)), []).append(fault)
    for first, *others in kinds.values():
        more = f" (and {len(others)} more like it)" if others else ""
        yield Diagnostic(first.position, first.message + more)
