"""Faults in rules that load: loops, shadowing, unused names and impossible conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rewrite_dsl.authoring.lint.impossible import impossibilities
from rewrite_dsl.authoring.lint.interplay import Interplay
from rewrite_dsl.authoring.lint.unused import unused_names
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
    findings = [finding for source in files for finding in unused_names(source)]
    interplay = Interplay(rules)
    for rule in rules:
        findings += list(impossibilities(rule)) or interplay.faults_of(rule)
        if progress:
            progress()
    findings.sort(key=lambda f: (f.position.source.name, f.position.line, f.position.column))
    warnings = (Diagnostic(finding.position, finding.message, "warning") for finding in findings)
    return Lint(list(dict.fromkeys(warnings)), interplay.untried)
