"""Sums whose ranges differ, as those over a Concat or over two sizes of window do.

Each step asks the solver, so they are tried only on a goal that has no plainer proof.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rewrite_dsl.proof.algebra import logic, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INT, REDUCTIONS, Term, Value
from rewrite_dsl.proof.deciding.facts import Knowledge

_MOST_CUTS = 24


class _MayCancelError(Exception):
    """A divisor would leave a sum that may have no terms, where it need not be defined."""


@dataclass(frozen=True, slots=True)
class Ranges:
    facts: Knowledge
    follows: Callable[[Knowledge, Value], bool]

    def aligned(self, goal: Value) -> Value:
        """The same, with its sums cut where their terms change form or another sum begins."""
        goal = self.tidied(goal)
        uncut: set[Term] = set()
        for _ in range(_MOST_CUTS):
            sums = [p for p in t.parts([goal], closed=True) if p.kind in ("sum", "product")]
            for term in (term for term in sums if term not in uncut):
                if (pieces := self._cut(term, sums)) is not term:
                    goal = self.facts.resolve(rebuilding.substituted(goal, {term: pieces}))
                    break
                uncut.add(term)
            else:
                break
        return goal

    def tidied(self, value: Value) -> Value:
        """Without the choices that the facts decide, inside reductions too."""
        done: dict[Term, Value] = {}

        def change(term: Value) -> Value:
            if not t.has(term, "if", "max") or term.kind in ("all", "index"):
                return term
            if term not in done:
                done[term] = self._tidied(term, change)
            return done[term]

        return self.facts.resolve(change(self.facts.resolve(value)))

    def holds(self, goal: Value) -> bool:
        return self.follows(self.facts, self.facts.resolve(goal))

    def _tidied(self, term: Term, change: Callable[[Value], Value]) -> Value:
        if term.kind in REDUCTIONS:
            extents = [change(extent) for extent in term.args[1:]]
            try:
                return self._piece(term, [0] * len(extents), extents)
            except _MayCancelError:
                return term
        if term.kind == "if":
            condition = change(term.args[0])
            if self.holds(logic.negation(condition)):
                return change(term.args[2])
            rest = logic.both(*(p for p in logic.conjuncts(condition) if not self.holds(p)))
            then = change(term.args[1])
            return then if rest is True else logic.choice(rest, then, change(term.args[2]))
        term = rebuilding.rebuilt(term, change)
        return self._plainer_maximum(term) if t.is_a(term, "max") else term

    def _plainer_maximum(self, term: Term) -> Value:
        kept = list(term.args)
        for arg in term.args if term.sort == INT else ():
            if any(other is not arg and self.holds(logic.at_most(arg, other)) for other in kept):
                kept.remove(arg)
        moving = [arg for arg in kept if arg != 0]
        rows = [dict(monomial) for arg in moving for monomial in t.table(arg)]
        common = tuple(
            (atom, e)
            for atom, e in (rows[0].items() if rows and term.sort != INT else ())
            if all(row.get(atom) == e for row in rows) and self.holds(logic.less(0, atom))
        )
        inner = [t.without_factor(arg, common) if common and arg != 0 else arg for arg in kept]
        return t.multiply(t.polynomial({common: 1}), logic.largest(*inner))

    def _piece(self, term: Term, starts: Sequence[Value], extents: Sequence[Value]) -> Value:
        """The reduction over a part of its range. No extent may be negative."""
        if 0 in extents:
            return rebuilding.OF_NOTHING[term.kind]
        with rebuilding.indices(extents) as position:
            body = rebuilding.body_at(term, [*map(t.add, starts, position)])
            body = self.tidied(body)
            is_risky = term.kind == "sum" and rebuilding.may_cancel([body], frozenset(position))
            if is_risky and not self.holds(logic.none_empty(extents)):
                raise _MayCancelError
            return rebuilding.reduced(term.kind, position, body)

    def _cut(self, term: Term, others: Sequence[Term]) -> Value:
        extents = list(term.args[1:])
        for axis, point in dict.fromkeys([*changes(term), *_overlaps(term, others)]):
            rest = t.subtract(extents[axis], point)
            if (
                not self.holds(logic.both(logic.not_negative(point), logic.not_negative(rest)))
                or self.holds(logic.is_zero(point))
                or self.holds(logic.is_zero(rest))
            ):
                continue
            pieces = []
            try:
                for start, count in ((0, point), (point, rest)):
                    starts = [start if k == axis else 0 for k in range(len(extents))]
                    counts = [*extents[:axis], count, *extents[axis + 1 :]]
                    pieces.append(self._piece(term, starts, counts))
            except _MayCancelError:
                continue
            return rebuilding.COMBINE[term.kind](pieces)
        return term


def shifted(value: Value, bound: Sequence[Value], sign: int = 1) -> tuple[int, Value] | None:
    """Which index a value is, times the sign, and what is added to it."""
    for axis, index in enumerate(bound):
        if t.is_integer(value) and t.table(value).get(((index, 1),)) == sign:
            rest = t.subtract(value, t.multiply(index, sign))
            if all(other.data[0] > 0 for other in t.free_indices(rest)):
                return axis, rest
    return None


def changes(reduction: Term, signs: Sequence[int] = (1, -1)) -> Iterator[tuple[int, Value]]:
    """The places along each axis at which a condition in the body turns true (1) or false (-1)."""
    bound = rebuilding.bound_indices(reduction)
    for part in t.parts([reduction.args[0]]):
        for sign in signs if part.kind == "ge" else ():
            if found := shifted(part.args[0], bound, sign):
                yield found[0], t.negative(found[1]) if sign > 0 else t.add(found[1], 1)
                break


def reads(reduction: Term) -> list[Term]:
    return [part for part in t.parts([reduction.args[0]]) if part.kind == "element"]


def _overlaps(reduction: Term, others: Sequence[Term]) -> Iterator[tuple[int, Value]]:
    """The places along each axis at which another reduction starts or stops reading the same."""
    bound = rebuilding.bound_indices(reduction)
    for other in (other for other in others if other is not reduction):
        its_bound = rebuilding.bound_indices(other)
        for read, its_read in itertools.product(reads(reduction), reads(other)):
            pairs = zip(read.args[1:], its_read.args[1:], strict=False)
            for at, its_at in pairs if read.data == its_read.data else ():
                mine, theirs = shifted(at, bound), shifted(its_at, its_bound)
                if mine and theirs:
                    start = t.subtract(theirs[1], mine[1])
                    yield mine[0], start
                    yield mine[0], t.add(start, other.args[1 + theirs[0]])
