"""Faults in rules that load: loops, shadowing, unused names and impossible conditions."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from rewrite_dsl.authoring.lint.impossible import impossibilities, never_firing
from rewrite_dsl.authoring.lint.interplay import Interplay
from rewrite_dsl.authoring.lint.unused import unused_names
from rewrite_dsl.authoring.reach import as_declared
from rewrite_dsl.diagnostics import Diagnostic, Source
from rewrite_dsl.errors import RewriteError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.verification import pool

_WORTH_A_PROCESS = 12  # rules
_SHARES_PER_JOB = 6


@dataclass(frozen=True)
class Lint:
    findings: list[Diagnostic]
    untried: list[Rule]  # no generated model made these fire, so they may still loop or be shadowed


@dataclass(frozen=True)
class _Share(pool.Job):
    """Some of the rules to try, by their places in `rules`."""

    rules: RuleSet = field(default_factory=RuleSet)
    own: int = 0  # how many of them, from the first on, are being linted
    places: tuple[int, ...] = ()


_Tried = dict[int, list[Diagnostic] | None]  # None for a rule that never fired


def lint(
    rules: RuleSet,
    sources: Iterable[Source] = (),
    progress: Callable[[], object] | None = None,
    *,
    against: RuleSet | None = None,
    jobs: int | None = None,
) -> Lint:
    """Finds rules that loop or never fire, and unused names.

    `against` are rules that will run after these, whose own faults are not reported.
    `sources` adds files that hold no rule. `progress` is called after each rule. `jobs` is the
    number of processes, by default one per CPU.
    """
    for given in (rules, *([] if against is None else [against])):
        pool.check_arguments("lint", given, jobs)
    files = dict.fromkeys([*sources, *(rule.position.source for rule in rules)])
    findings = list(unused_names(files))
    own = rules + RuleSet()  # adding drops the rules that a set holds twice
    tried = _tried(own + (against or RuleSet()), len(own), jobs, progress)
    places = {rule: place for place, rule in enumerate(own)}
    for members in as_declared(places):
        findings += never_firing(members)
        findings += _one_of_each_kind(f for rule in members for f in tried[places[rule]] or ())
    findings.sort(key=lambda f: (f.position.source.name, f.position.line, f.position.column))
    warnings = (Diagnostic(finding.position, finding.message, "warning") for finding in findings)
    untried = [rule for rule, place in places.items() if tried[place] is None]
    return Lint(list(dict.fromkeys(warnings)), untried)


def _tried(
    rules: RuleSet, own: int, jobs: int | None, progress: Callable[[], object] | None
) -> _Tried:
    processes = min(jobs or pool.processors(), own // _WORTH_A_PROCESS)
    if processes < 2:
        return _try(rules, own, range(own), progress)

    def advance(found: _Tried) -> None:
        if progress:
            for _ in found:
                progress()

    def lost(rule: Rule, reason: str) -> _Tried:
        raise RewriteError(f"{rule.position}: `{rule.name}` could not be linted: {reason}")

    count = processes * _SHARES_PER_JOB
    shares = [tuple(range(first, own, count)) for first in range(count)]
    work = [_Share(rules.rules[s[0]], 0, (), rules, own, s) for s in shares]
    results = pool.run(f"{__name__}:_try_share", work, lost, processes, advance)
    return {place: faults for found in results for place, faults in found.items()}


def _try_share(share: _Share, _mark_path: str) -> _Tried:
    return _try(share.rules, share.own, share.places, None)


def _try(
    rules: RuleSet, own: int, places: Iterable[int], progress: Callable[[], object] | None
) -> _Tried:
    interplay, found = Interplay(rules, rules.rules[:own]), _Tried()
    for place in places:
        rule = rules.rules[place]
        # What a lowering meets depends on the target, and no fusion can undo it.
        is_tried = rule.stage != "lower" and not any(impossibilities(rule))
        faults = interplay.faults_of(rule) if is_tried else []
        found[place] = None if rule in interplay.untried else faults
        if progress:
            progress()
    return found


def _one_of_each_kind(faults: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """Members of one family tend to share a fault, in words that differ only by names."""
    kinds: dict[object, list[Diagnostic]] = {}
    for fault in faults:
        kinds.setdefault((fault.position, re.sub("`.*?`", "", fault.message)), []).append(fault)
    for first, *others in kinds.values():
        more = f" (and {len(others)} more like it)" if others else ""
        yield Diagnostic(first.position, first.message + more)
