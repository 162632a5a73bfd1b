"""Comparing maxima over different ranges: each term of one must be among those of the other."""

from __future__ import annotations

from dataclasses import replace

from rewrite_dsl.proof.algebra import logic, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import Term, Value
from rewrite_dsl.proof.deciding import laws
from rewrite_dsl.proof.deciding.ranges import Ranges, changes, reads, shifted


def follows(known: Ranges, goal: Value) -> bool:
    if not (t.has(goal, "greatest") and goal.kind in ("eq", "ge")):
        return False
    rows = t.table(goal.args[0]).items()
    above = t.polynomial({monomial: c for monomial, c in rows if c > 0})
    below = t.subtract(above, goal.args[0])
    known = _given(known, logic.both(*map(_last_window, t.free_indices(goal))))
    return _is_at_most(known, below, above) and (
        goal.kind == "ge" or _is_at_most(known, above, below)
    )


def _given(known: Ranges, condition: Value) -> Ranges:
    return replace(known, facts=known.facts.given(condition))


def _is_at_most(known: Ranges, value: Value, bound: Value) -> bool:
    """Takes the value apart, down to the terms that it is the greatest of."""
    if known.facts.is_absurd:
        return True
    if t.is_a(value, "max"):
        return all(_is_at_most(known, arg, bound) for arg in value.args)
    if t.is_a(value, "greatest") and known.holds(logic.none_empty(value.args[1:])):
        with rebuilding.indices(value.args[1:]) as position:
            return _is_at_most(known, rebuilding.body_at(value, position), bound)
    if choice := next((atom for atom in t.atoms(value) if atom.kind == "if"), None):
        condition, then, otherwise = choice.args
        return all(
            _is_at_most(_given(known, case), _with(value, choice, side), bound)
            for case, side in ((condition, then), (logic.negation(condition), otherwise))
        )
    return known.holds(_reaches(bound, value))


def _with(value: Term, atom: Term, side: Value) -> Value:
    return side if value is atom else rebuilding.rebuilt(value, lambda a: side if a is atom else a)


def _reaches(bound: Value, value: Value) -> Value:
    """A condition under which `bound` is at least `value`."""
    if t.is_a(bound, "max"):
        return logic.either(*(_reaches(arg, value) for arg in bound.args))
    if t.is_a(bound, "if"):
        return logic.choice(bound.args[0], *(_reaches(side, value) for side in bound.args[1:]))
    if t.is_a(bound, "greatest"):
        return logic.either(
            *(
                logic.both(
                    laws.is_inside(bound, at), _reaches(rebuilding.body_at(bound, at), value)
                )
                for at in _places(bound, value)
            )
        )
    if t.is_a(bound, "element") and t.is_a(value, "element") and value.args[1:]:
        return bound is value
    return logic.at_most(value, bound)


def _places(maximum: Term, value: Value) -> list[tuple[Value, ...]]:
    """The positions at which the maximum reads what the value does, or else where it starts."""
    bound, found = rebuilding.bound_indices(maximum), []
    for wanted in (part for part in t.parts([value], closed=True) if part.kind == "element"):
        for read in (read for read in reads(maximum) if read.data == wanted.data):
            position: list[Value] = [0] * len(bound)
            for at, target in zip(read.args[1:], wanted.args[1:], strict=True):
                if shift := shifted(at, bound):
                    position[shift[0]] = t.subtract(target, shift[1])
            found.append(tuple(position))
    return [*dict.fromkeys(found)] or _starts(maximum)


def _starts(maximum: Term) -> list[tuple[Value, ...]]:
    """Its first position, and the first at which the conditions in it have turned."""
    first: list[Value] = [0] * (len(maximum.args) - 1)
    later = [*first]
    for axis, point in changes(maximum, signs=(1,)):
        later[axis] = logic.largest(later[axis], point)
    return [*dict.fromkeys([tuple(first), tuple(later)])]


def _last_window(index: Term) -> Value:
    """An index below `a // b + 1` is at most `a` when it is multiplied by `b`."""
    count = t.add(index.args[0], -1)
    if not t.is_a(count, "quotient"):
        return True
    a, b = count.args
    return logic.implies(logic.less(0, b), logic.at_most(t.multiply(index, b), a))
