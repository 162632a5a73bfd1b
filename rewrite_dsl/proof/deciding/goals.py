"""Proving one formula from the facts of a case.

The solver sees a sum as an unknown number. So sums are first paired off by comparing their terms,
and where that is not enough, the proof splits on a condition that keeps two normal forms apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from rewrite_dsl.proof.algebra import functions, logic, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import REDUCTIONS, Term, Value, store
from rewrite_dsl.proof.deciding import maxima
from rewrite_dsl.proof.deciding import solver as solving
from rewrite_dsl.proof.deciding.facts import Knowledge, is_product_equation
from rewrite_dsl.proof.deciding.linear import LinearSolver
from rewrite_dsl.proof.deciding.ranges import Ranges

_MOST_SPLITS = 14  # one inside the other
_SPLITS_IN_A_SUM = 4
_STEPS_FOR_A_GOAL = 1_500_000
# If the solver finds a case among terms like these, it is a real one.
_EXACT = solving.DEFINED | t.LEAVES | {"element"}


class _TooHardError(Exception):
    pass


class Prover:
    def __init__(self) -> None:
        self.solver, self._linear = solving.Z3Solver(), LinearSolver()
        self._answers: dict[Any, bool] = {}
        self._deadline = 0
        self._is_thorough = False

    def holds(self, facts: Knowledge, goal: Value, *, thorough: bool = False) -> bool:
        """False means only that no proof was found. `thorough` adds `ranges` and `maxima`."""
        self._is_thorough = thorough
        if is_evident(facts, goal):
            return True
        goal = facts.resolve(goal)
        self._deadline = store.steps + _STEPS_FOR_A_GOAL
        try:
            for part in logic.conjuncts(goal):
                near = facts.about(part)
                if not self._holds(near, part, _MOST_SPLITS) and (
                    near is facts or not self._holds(facts, part, _MOST_SPLITS)
                ):
                    return False
        except _TooHardError:
            return False
        return True

    def is_possible(self, facts: Knowledge) -> bool:
        """True unless the facts are shown to contradict each other."""
        facts = facts.settled()
        return not facts.is_absurd and self.solver.is_possible(facts.known) is not False

    def _holds(self, facts: Knowledge, goal: Value, splits: int) -> bool:
        if store.steps > self._deadline:
            raise _TooHardError
        facts = facts.settled()
        goal = facts.resolve(goal)
        if goal is True or facts.is_absurd:
            return True
        key = (frozenset(facts.known), goal, splits > 0, self._is_thorough)
        if key not in self._answers:
            parts = logic.conjuncts(goal)
            self._answers[key] = all(self._one(facts, part, splits) for part in parts)
        return self._answers[key]

    def _one(self, facts: Knowledge, goal: Value, splits: int) -> bool:
        if t.is_a(goal, "all"):
            with rebuilding.indices(goal.args[1:]) as position:
                body = rebuilding.body_at(goal, position)
                return self._holds(facts.given(logic.none_empty(goal.args[1:])), body, splits)
        if t.is_a(goal, "or") and goal.height:
            last = max(goal.args, key=lambda part: (part.kind == "all", part.height))
            others = logic.either(*(part for part in goal.args if part is not last))
            return self._holds(facts.given(logic.negation(others)), last, splits)
        if found := rebuilding.split_point(goal, t.free_indices(goal)):
            index, outer, inner = found
            with rebuilding.indices([outer, inner]) as (high, low):
                digits = t.add(t.multiply(high, inner), low)
                same = t.make("eq", None, (t.subtract(index, digits),), t.BOOL)
                is_known = any(index in fact.symbols for fact in facts.known)
                narrower = facts.given(
                    logic.both(logic.none_empty([outer, inner]), not is_known or same)
                )
                return self._holds(narrower, rebuilding.substituted(goal, {index: digits}), splits)
        if halved := next(_halved_indices(goal), None):
            index, half = halved, t.size(f"half of {halved.id}")
            return all(
                self._holds(
                    facts.given(logic.less(at, index.args[0])),
                    rebuilding.substituted(goal, {index: at}),
                    splits,
                )
                for at in (t.multiply(half, 2), t.add(t.multiply(half, 2), 1))
            )
        bare = facts.resolve(rebuilding.bare(goal))
        known = Ranges(facts, self._follows)
        if self._is_thorough:
            bare = known.aligned(bare)
        bare = self._paired(facts, bare, splits)
        if (plainer := self._without_switches(facts, bare)) is not bare:
            bare = self._paired(facts, plainer, splits)
        bare = _without_denominators(bare)
        bare = logic.implies(logic.both(*facts.everywhere(bare)), bare)
        if self._follows(facts, bare) or (self._is_thorough and maxima.follows(known, bare)):
            return True
        answer = self.solver.is_possible([*facts.known, logic.negation(bare)])
        is_exact = type(bare) is not Term or bare.kinds <= _EXACT
        if answer is False or (answer and is_exact and not any(map(_hides_cases, facts.known))):
            return not answer
        condition = next(_conditions(facts, goal), None) if splits else None
        if condition is None:
            denied = [*facts.known, logic.negation(bare)]
            is_last_chance = answer is None and splits > _SPLITS_IN_A_SUM
            return is_last_chance and self.solver.is_possible(denied, solving.THOROUGH) is False
        cases = (condition, logic.negation(condition))
        return all(self._holds(facts.given(case), goal, splits - 1) for case in cases)

    def _follows(self, facts: Knowledge, goal: Value) -> bool:
        """By the solver alone, from the facts that a chain of shared symbols ties to the goal."""
        if type(goal) is not Term:
            return bool(goal)
        reached, waiting, tied = set(goal.symbols), facts.known, list[Term]()
        while near := [fact for fact in waiting if not reached.isdisjoint(fact.symbols)]:
            reached.update(*(fact.symbols for fact in near))
            tied, waiting = tied + near, [fact for fact in waiting if fact not in near]
        denied = [*tied, logic.negation(goal)]
        is_linear = not t.has(goal, "element") and self._linear.rules_out(denied)
        return is_linear or self.solver.is_possible(denied) is False

    def _paired(self, facts: Knowledge, goal: Value, splits: int) -> Value:
        """With one name for any two elements or reductions that can be shown to be equal."""
        tried: set[tuple[Term, Term]] = set()
        while True:
            for pair in _lookalikes(goal, [] if t.is_a(goal, "eq") else facts.known):
                if pair not in tried:
                    tried.add(pair)
                    if self._are_equal(facts, *pair, min(splits, _SPLITS_IN_A_SUM)):
                        goal = facts.resolve(rebuilding.substituted(goal, {pair[1]: pair[0]}))
                        break
            else:
                return goal

    def _without_switches(self, facts: Knowledge, goal: Value) -> Value:
        """Takes out of each sum the conditions that hold for all its terms."""
        for term in [part for part in t.parts([goal], closed=True) if part.kind == "sum"]:
            with rebuilding.indices(term.args[1:]) as position:
                old = body = rebuilding.body_at(term, position)
                for atom in t.atoms(body):
                    if atom.kind == "if" and self._follows(facts, atom.args[0]):
                        body = rebuilding.substituted(body, {atom: atom.args[1]})
                new = term if body is old else rebuilding.reduced("sum", position, body)
            if new is not term:
                goal = facts.resolve(rebuilding.substituted(goal, {term: new}))
        return goal

    def _are_equal(self, facts: Knowledge, a: Term, b: Term, splits: int) -> bool:
        if a.kind == "element":
            pairs = zip(a.args[1:], b.args[1:], strict=True)
            return all(self._follows(facts, facts.resolve(logic.equal(*pair))) for pair in pairs)
        count = len(a.args) - 1
        orders = [range(count)] if a.kind == "table" else itertools.permutations(range(count))
        for order in orders:
            pairs = zip((a.args[1 + k] for k in order), b.args[1:], strict=True)
            if all(self._follows(facts, logic.equal(*pair)) for pair in pairs):
                with rebuilding.indices(a.args[1:]) as position:
                    theirs = rebuilding.body_at(b, [position[k] for k in order])
                    same = logic.equal(rebuilding.body_at(a, position), theirs)
                    if self._holds(facts.given(logic.none_empty(a.args[1:])), same, splits):
                        return True
        return False


def is_evident(facts: Knowledge, goal: Value) -> bool:
    goal = facts.resolve(goal)
    return goal is True or facts.is_absurd or facts.resolve(rebuilding.bare(goal)) is True


def _halved_indices(goal: Value) -> Iterator[Term]:
    """The indices that the goal divides by 2. It is proved for even and odd ones apart."""
    free = t.free_indices(goal)
    for part in t.parts([goal]) if free and t.has(goal, "quotient") else ():
        if part.kind == "quotient" and part.args[1] == 2 and part.args[0] in free:
            yield part.args[0]


def _lookalikes(goal: Value, known: list[Term]) -> Iterator[tuple[Term, Term]]:
    """Pairs of elements or reductions that may be equal. The second is part of the goal."""
    groups: dict[Any, list[Term]] = {}
    sums = [part for part in t.parts(known, closed=True) if part.kind in ("sum", "greatest")]
    for part in sums:
        groups.setdefault(_outline(part), []).append(part)
    for part in t.parts([goal], closed=True):
        if (part.kind == "element" or part.kind in REDUCTIONS) and part not in sums:
            group = groups.setdefault(_outline(part), [])
            yield from ((other, part) for other in group)
            group.append(part)


def _outline(term: Term) -> Any:
    if term.kind == "element":
        return term.data
    factors = next(iter(t.table(term.args[0])), ()) if term.kind == "sum" else ()
    powers = sorted((a.kind, e) for a, e in factors if a.kind != "if" and t.has(a, "element"))
    read = frozenset(a.data for a, _ in factors if a.kind == "element")
    return term.kind, len(term.args), read, *powers


def _without_denominators(goal: Value) -> Value:
    """Multiplies an equation by its denominators. None is 0, as both sides are defined."""
    while t.is_a(goal, "eq"):
        value = goal.args[0]
        atom = next((atom for atom in t.atoms(value) if atom.kind == "inverse"), None)
        if atom is None or len(value.table) > 40:
            break
        most = max(dict(monomial).get(atom, 0) for monomial in value.table)
        rows = []
        for monomial, c in value.table.items():
            rest = t.polynomial({tuple(pair for pair in monomial if pair[0] is not atom): c})
            power = functions.power(atom.args[0], most - dict(monomial).get(atom, 0))
            rows.append(t.multiply(rest, power))
        goal = logic.is_zero(t.total(rows))
    return goal


def _hides_cases(fact: Term) -> bool:
    return fact.kind == "or" and any(part.kind == "all" for part in fact.args)


def _conditions(facts: Knowledge, goal: Value) -> Iterator[Term]:
    """The conditions worth splitting on, the most promising first."""
    found: list[Value] = [
        logic.is_zero(atom)
        for fact in facts.known
        if fact.kind == "eq" and is_product_equation(fact.args[0]) and _is_nonlinear(fact.args[0])
        for atom in t.atoms(fact.args[0])
    ]
    found += [part for fact in facts.known if _hides_cases(fact) for part in fact.args]
    rows = t.table(goal.args[0]).items() if t.is_a(goal, "eq") else {}.items()
    sides = [{*t.parts(a for m, c in rows if (c > 0) == s for a, _ in m)} for s in (True, False)]
    parts = sorted(t.parts([goal]), key=lambda part: all(part in side for side in sides))
    apart = sum(not all(part in side for side in sides) for part in parts)
    choices = [
        fact for fact in facts.known if fact.kind == "or" and fact.symbols <= t.symbols(goal)
    ]
    for part in [*parts[:apart], *choices, *parts[apart:]]:
        if part in choices:
            found.append(part.args[0])
        elif part.kind == "if":
            found += [p for p in t.parts([part.args[0]], closed=True) if p.kind in _LITERALS][-1:]
        elif part.kind == "max":
            found.append(logic.at_most(*part.args[:2]))
        elif part.kind in ("stretched", "broadcast"):
            size = part.args[0].args[0] if t.is_a(part.args[0], "broadcast") else part.args[0]
            found.append(logic.equal(size, 1))
    for condition in found:
        is_open = all(index.data[0] > 0 for index in t.free_indices(condition))
        if is_open and type(facts.resolve(condition)) is Term:
            yield condition


_LITERALS = ("eq", "ge", "among", "all")


def _is_nonlinear(value: Term) -> bool:
    return any(len(monomial) > 1 for monomial in value.table)
