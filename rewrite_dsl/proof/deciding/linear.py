"""A solver that takes each product of whole numbers for an unknown of its own.

z3 loses itself in the products and quotients of a strided window. With a few of their laws stated,
what is left is only to add up, which it does at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import BOOL, INT, Term, Value
from rewrite_dsl.proof.deciding.solver import Z3Solver


class LinearSolver(Z3Solver):
    def rules_out(self, conditions: Sequence[Value]) -> bool:
        """By those that speak of sizes alone."""
        asked = [condition for condition in conditions if not t.has(condition, "element")]
        if not any(t.has(condition, "quotient") for condition in asked):
            return False
        parts = [*t.parts(asked, closed=True)]
        if not (laws := [*_of_divisions([*filter(_is_division, parts)])]):
            return False
        laws += _of_products([*parts, *t.parts(laws, closed=True)])
        return self.is_possible([*asked, *laws]) is False

    def _formula(self, term: Term) -> str | None:
        return None if _is_division(term) else super()._formula(term)

    def _monomial(self, monomial: t.Monomial, c: Any, sort: str) -> str:
        if not _is_product(monomial):
            return super()._monomial(monomial, c, sort)
        unknown = t.variable(f"product {[atom.id for atom, _ in monomial]}", INT)
        return super()._monomial(((unknown, 1),), c, sort)


def _is_division(term: Term) -> bool:
    return term.kind == "quotient" and type(term.args[1]) is Term


def _is_product(monomial: t.Monomial) -> bool:
    return len(monomial) > 1 and all(atom.sort == INT and e == 1 for atom, e in monomial)


def _stated(kind: str, value: Value) -> Value:
    """`value >= 0` or `value == 0`, even where the normal form would take it for granted."""
    if type(value) is not Term:
        return value >= 0 if kind == "ge" else value == 0
    return t.make(kind, None, (value,), BOOL)


def _of_divisions(divisions: Sequence[Term]) -> Iterator[Value]:
    for quotient in divisions:
        a, b = quotient.args
        rest = t.subtract(a, t.multiply(b, quotient))
        bounds = _stated("ge", rest), _stated("ge", t.subtract(t.add(b, -1), rest))
        yield logic.implies(logic.less(0, b), logic.both(*bounds))
    for one, other in itertools.combinations(divisions, 2):
        (a, b), (c, d) = one.args, other.args
        if b is d and t.add(a, c) == -1:  # one rounds down what the other rounds up
            total = t.total([one, other, 1])
            same = _stated("eq", total), _stated("eq", t.multiply(total, b))
            yield logic.implies(logic.less(0, b), logic.both(*same))


def _of_products(parts: Sequence[Term]) -> Iterator[Value]:
    """Each factor's bounds, times the other factors."""
    for monomial in dict.fromkeys(m for part in parts for m in part.table if _is_product(m)):
        for atom, _ in monomial:
            rest = t.polynomial({tuple(pair for pair in monomial if pair[0] is not atom): 1})
            rooms = [atom, t.add(atom, -1), t.negative(atom), t.subtract(1, atom)]
            rooms += [t.subtract(t.add(atom.args[0], -1), atom)] if atom.kind == "index" else []
            for room in rooms:
                signs = logic.both(logic.not_negative(room), logic.not_negative(rest))
                yield logic.implies(signs, _stated("ge", t.multiply(room, rest)))
