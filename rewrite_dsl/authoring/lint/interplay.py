"""What rules do to each other, seen by running them all on models generated from each."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

from rewrite_dsl.authoring.lint.impossible import necessities
from rewrite_dsl.authoring.lint.logic import Call, Known, Quantity, can_hold, conjuncts, term_of
from rewrite_dsl.diagnostics import Diagnostic
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.engine.run import Engine
from rewrite_dsl.errors import EndlessRulesError
from rewrite_dsl.graph.core import Value
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.entrances import top_operators
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.matcher import Attempt, Found
from rewrite_dsl.matching.replace import Cause
from rewrite_dsl.targets.target import Target
from rewrite_dsl.verification.generate.assemble import Assembly, Specimen
from rewrite_dsl.verification.generate.decisions import Decisions
from rewrite_dsl.verification.generate.solver import Experience, Solver, premises
from rewrite_dsl.verification.generate.spelling import Impossible
from rewrite_dsl.verification.generate.variations import VARIATIONS, varied

_TRIES = 150  # models per rule, at most
_MOST_FRUITLESS = 40  # in a row
_LOOP_CASES = 2000  # shared among the rules, within these bounds for each:
_FEWEST_CASES, _MOST_CASES = 8, 80
_SHADOW_CASES = 60
_SUSPICIOUS = 40  # rewrites of one small model


class Interplay:
    def __init__(self, rules: RuleSet, own: Sequence[c.Rule]) -> None:
        """Only what involves one of `own` is a fault."""
        self._own = frozenset(own)
        self.untried: list[c.Rule] = []
        self._rules = rules
        self._at = {(rule.position, rule.name): rule for rule in rules}
        self._loops: list[set[c.Rule]] = []
        self._enough = max(_FEWEST_CASES, min(_MOST_CASES, _LOOP_CASES // max(len(rules), 1)))

    def faults_of(self, rule: c.Rule) -> list[Diagnostic]:
        faults: list[Diagnostic] = []
        firing: list[Specimen] = []
        takers: Counter[c.Rule] = Counter()
        lost: dict[c.Rule, list[Specimen]] = {}  # by a rule of the other set that fired instead
        causes: set[Cause] = set()
        fruitless = 0
        for case in _cases(rule):
            alone = _run(case, RuleSet((rule,)), 1, is_trial=True).report if case else None
            if case is None or alone is None or not alone.rewrites:
                causes.update(item.cause for item in (alone.declined if alone else ()))
                fruitless += 1
                if fruitless == _MOST_FRUITLESS:
                    break
                continue
            fruitless = 0
            firing.append(case)
            fired = self._fired(_run(case, self._rules, _SUSPICIOUS))
            faults += self._new_loop(case, fired)
            takers.update(set(fired))
            for other in () if rule in fired else dict.fromkeys(fired):
                if other not in self._own:
                    lost.setdefault(other, []).append(case)
            if len(firing) >= self._enough:
                break
        # On constants alone, even such a rule does something: it folds them.
        if Cause.UNCHANGED in causes and not any(case.model.graph.input for case in firing):
            message = f"`{rule.name}` changes nothing: its replacement is what it matches"
            return [Diagnostic(rule.position, message)]
        if not firing:
            self.untried.append(rule)
        elif not takers[rule]:
            suspects = [other for other, count in takers.items() if count == len(firing)]
            faults += itertools.islice(filter(None, (self._shadow(s, rule) for s in suspects)), 1)
        if not faults:
            found = (self._forestalled(rule, *item, len(firing)) for item in lost.items())
            faults += itertools.islice(filter(None, found), 1)
        for other in self._overlapping(rule) if firing else ():
            faults += filter(None, [self._shadow(rule, other)])
        return faults

    def _forestalled(
        self, rule: c.Rule, winner: c.Rule, cases: list[Specimen], total: int
    ) -> Diagnostic | None:
        """A finding if `winner`, a rule of the other set, mostly takes this rule's nodes first.

        Within one set that is no fault, since a rule may be meant for what another leaves.
        """
        if 2 * len(cases) <= total:
            return None
        pair = RuleSet((rule, winner))
        count = sum(set(self._fired(_run(case, pair, _SUSPICIOUS))) == {winner} for case in cases)
        message = (
            f"`{rule.name}` is mostly shadowed by `{winner.name}` ({winner.position}), which takes "
            f"its nodes first on {count} of {total} generated models; match what that rule leaves"
        )
        return Diagnostic(rule.position, message) if 2 * count > total else None

    def _overlapping(self, rule: c.Rule) -> Iterator[c.Rule]:
        """The rules of the other set whose nodes this rule might always take first."""
        for other in self._rules:
            if other not in self._own and other.stage != "lower":
                is_first = (c.STAGES.index(rule.stage), -rule.size) <= (
                    c.STAGES.index(other.stage),
                    -other.size,
                )
                if is_first and _needed_operators(rule) <= _named_operators(other):
                    yield other

    def _fired(self, engine: Engine) -> list[c.Rule]:
        return [self._at[item.source, item.rule] for item in engine.report.rewrites if item.source]

    def _new_loop(self, case: Specimen, fired: list[c.Rule]) -> list[Diagnostic]:
        """A run that looks endless counts only if the engine itself gives up on it."""
        if len(fired) < _SUSPICIOUS // 4 or _repeated(fired) in self._loops:
            return []
        engine = _engine(case, self._rules, None)
        try:
            engine.run()
            looping = {name for item in engine.report.loops for name in item.rules}
        except EndlessRulesError as error:
            looping = set(error.rules)
        loop = {rule for rule in self._fired(engine) if rule.name in looping}
        if loop in self._loops or loop.isdisjoint(self._own):
            return []
        self._loops.append(loop)
        members = [rule for rule in self._rules if rule in loop]
        names = [f"`{rule.name}` ({rule.position})" for rule in members]
        what = (
            f"{', '.join(names[:-1])} and {names[-1]} undo or feed each other"
            if names[1:]
            else f"`{members[0].name}` feeds itself"
        )
        return [Diagnostic(members[0].position, f"cycle: {what}, so rewriting never stops")]

    def _shadow(self, winner: c.Rule, loser: c.Rule) -> Diagnostic | None:
        pair = RuleSet(tuple(rule for rule in self._rules if rule in (winner, loser)))
        cases = (case for case in _cases(loser) if case)
        firing = (case for case in cases if _run(case, RuleSet((loser,)), 1).report.rewrites)
        matches = []
        for case in itertools.islice(firing, _SHADOW_CASES):
            if loser in self._fired(_run(case, pair, _SUSPICIOUS)):
                return None
            matches.append(_first_matches(case, winner, loser))
        pairs = [both for both in matches if len(both) == 2]
        # It then took only what the generator put around the match, such as an operand's Identity.
        is_apart = pairs and all(set(won.nodes).isdisjoint(lost.nodes) for won, lost in pairs)
        if not matches or is_apart or not _conditions_follow(winner, loser, pairs):
            return None
        message = (
            f"`{loser.name}` is shadowed by `{winner.name}` ({winner.position}), "
            "which takes its nodes first wherever it would fire"
        )
        return Diagnostic(loser.position, message)


def _needed_operators(rule: c.Rule) -> set[str]:
    """The operators in every match, apart from arithmetic, which has many spellings."""
    parts = walk.patterns(rule.patterns, lambda part: not isinstance(part, c.Choice))
    return {part.op for part in parts if isinstance(part, c.OpPattern)} or {
        *(top_operators(rule.roots[0]) or ())
    }


def _named_operators(rule: c.Rule) -> set[str]:
    parts = walk.patterns(rule.patterns)
    return {
        op
        for p in parts
        if isinstance(p, c.OpPattern | c.Arithmetic)
        for op in top_operators(p) or ()
    }


def _cases(rule: c.Rule) -> Iterator[Specimen | None]:
    """The models that `verify` draws. With nothing to run or shrink, they need no Hypothesis."""
    for seed in range(_TRIES):
        decisions = Decisions(Random(seed).randrange)
        try:
            with np.errstate(all="ignore"):
                solver = Solver(premises(rule, decisions, None), decisions)
                sketch = Experience().solve(solver)
                if variation := decisions.fresh.pick(VARIATIONS):
                    sketch = varied(variation, sketch, solver)
                case = Assembly(sketch).case
        except Impossible:
            case = None
        yield case


def _engine(case: Specimen, rules: RuleSet, most: int | None, *, is_trial: bool = False) -> Engine:
    """`is_trial` is for a rule that runs alone. With others, it would lower what they fuse."""
    target = Target(case.target, rules.targets, is_trial=is_trial)
    analysis = analyse(open_model(case.model), None, rules, trust_shapes=True)
    return Engine(analysis, rules, target, max_rewrites=most)


def _run(case: Specimen, rules: RuleSet, most: int, *, is_trial: bool = False) -> Engine:
    engine = _engine(case, rules, most, is_trial=is_trial)
    engine.run()
    return engine


def _repeated(fired: Sequence[c.Rule]) -> set[c.Rule]:
    """The rules that are still firing in the second half of a run."""
    return {rule for rule, count in Counter(fired[len(fired) // 2 :]).items() if count > 1}


def _first_matches(case: Specimen, *rules: c.Rule) -> list[Found]:
    both = RuleSet(rules)
    analysis, target = (
        analyse(open_model(case.model), None, both, trust_shapes=True),
        Target(case.target, both.targets),
    )
    nodes = analysis.graph.main.all_nodes()[::-1]
    matches: list[Found] = []
    for rule in rules:
        roots = [node for node in nodes if node.op in (top_operators(rule.roots[0]) or ())]
        found = (f for node in roots for f in Attempt(rule, node, analysis, target).matches())
        matches += itertools.islice(found, 1)
    return matches


def _conditions_follow(winner: c.Rule, loser: c.Rule, matches: list[list[Found]]) -> bool:
    """Whether the loser's conditions imply the winner's. Samples alone could miss an exception."""
    guarded = [part for part in walk.patterns(winner.roots) if isinstance(part, c.Guarded)]
    needed = [*winner.conditions, *(test for part in guarded for test in part.conditions)]
    if not needed or not matches:
        return not needed
    stand_ins: dict[c.Variable, Quantity] = {}
    for variable, item in matches[0][0].bindings.items():
        pairs = [(own.bindings.get(variable), other.bindings) for own, other in matches]
        twins = [t for t in pairs[0][1] if all(_is_same(own, b.get(t)) for own, b in pairs)]
        if twins:
            stand_ins[variable] = next((t for t in twins if t.name == variable.name), twins[0])
        elif isinstance(item, int | float) and all(_is_same(own, item) for own, _ in pairs):
            stand_ins[variable] = Known(item)
    conditions, certain = necessities(loser)
    given = [term_of(condition, loser.lets) for condition in conditions]
    goals = [g for test in needed for g in conjuncts(term_of(test, winner.lets, stand_ins))]
    granted = [part for term in given for part in conjuncts(term)]
    return not any(
        goal not in granted and can_hold([*given, Call("not", (goal,))], certain) for goal in goals
    )


def _is_same(left: Any, right: Any) -> bool:
    if isinstance(left, Value) or isinstance(right, Value):
        return left is right
    return repr(left) == repr(right)
