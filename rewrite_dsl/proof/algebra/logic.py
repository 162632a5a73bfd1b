"""Conditions and choices, in the normal form of `terms`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import BOOL, INF, INT, REAL, Term, Value, store

POSITIONS = ("index", "inside")  # their last argument is an extent that they stay below


def is_position(value: Value) -> bool:
    return type(value) is Term and value.kind in POSITIONS


def none_empty(extents: Iterable[Value]) -> Value:
    return both(*(at_most(1, extent) for extent in extents))


def negation(a: Value) -> Value:
    if type(a) is not Term:
        return not a
    if a.kind == "not":
        return a.args[0]
    result = store.results.get(("not", a))
    if result is None:
        if a.kind == "ge" and a.args[0].sort == INT:
            result = not_negative(t.subtract(-1, a.args[0]))
        elif a.kind in ("and", "or"):
            result = _joined("or" if a.kind == "and" else "and", map(negation, a.args))
        else:
            result = t.make("not", None, (a,), BOOL)
        store.results["not", a] = result
    return result


def _joined(kind: str, values: Iterable[Value]) -> Value:
    decisive = kind == "or"
    found: dict[Term, None] = {}
    for value in values:
        if type(value) is not Term:
            if bool(value) is decisive:
                return decisive
        elif value.kind == kind:
            found.update(dict.fromkeys(value.args))
        else:
            found[value] = None
    if len(found) < 2:
        return next(iter(found), not decisive)
    store.steps += len(found)
    if any(part.kind == "not" and part.args[0] in found for part in found):
        return decisive
    return t.make(kind, None, tuple(sorted(found, key=t.order)), BOOL)


def both(*values: Value) -> Value:
    return _joined("and", values)


def either(*values: Value) -> Value:
    return _joined("or", values)


def implies(premise: Value, conclusion: Value) -> Value:
    return conclusion is True or premise is conclusion or either(negation(premise), conclusion)


def conjuncts(value: Value) -> tuple[Value, ...]:
    return value.args if t.is_a(value, "and") else () if value is True else (value,)


def choice(condition: Value, then: Value, otherwise: Value) -> Value:
    if type(condition) is not Term:
        return then if condition else otherwise
    if t.is_truth(then) and t.is_truth(otherwise):
        if then is otherwise:
            return then
        if then is True:
            return either(condition, otherwise)
        if otherwise is True:
            return implies(condition, then)
        return either(both(condition, then), both(negation(condition), otherwise))
    then, otherwise = number(then), number(otherwise)
    if then == otherwise:
        return then
    if condition.kind == "not":
        condition, then, otherwise = condition.args[0], otherwise, then
    sort = INT if t.is_integer(then) and t.is_integer(otherwise) else REAL
    (a, b), (c, d) = t.interval(then), t.interval(otherwise)
    return t.make("if", None, (condition, then, otherwise), sort, (min(a, c), max(b, d)))


def number(value: Value) -> Value:
    if type(value) is Term:
        return choice(value, 1, 0) if value.sort == BOOL else value
    return int(value) if type(value) is bool else value


def truth(value: Value) -> Value:
    return value if t.is_truth(value) else negation(is_zero(value))


def _by_cases(value: Term, test: Callable[[Value], Value]) -> Value | None:
    """Makes `c` or `not c` of a test such as `(2 if c else 0) > 1`."""
    atom, slope, offset = linear(value)
    if atom is None or atom.kind != "if" or Term in map(type, atom.args[1:]):
        return None
    return choice(atom.args[0], *(test(slope * side + offset) for side in atom.args[1:]))


def linear(value: Term) -> tuple[Term | None, Value, Value]:
    """Its one atom, that atom's coefficient and the constant, if that is all that it has."""
    atom, offset = t.atoms(value)[0], value.table.get((), 0)
    slope = value.table.get(((atom, 1),))
    is_linear = slope is not None and len(value.table) == 1 + bool(offset)
    return (atom, slope, offset) if is_linear else (None, 0, 0)


def _least(value: Term) -> Value:
    """A lower bound, given that each index is below its extent."""
    rows = []
    for monomial, c in value.table.items():
        if not any(atom.kind in POSITIONS for atom, _ in monomial):
            rows.append(t.polynomial({monomial: c}))
        elif any(atom.low < 0 or e != 1 for atom, e in monomial):
            return -INF
        elif c < 0:
            tops = (t.add(a.args[-1], -1) if a.kind in POSITIONS else a for a, _ in monomial)
            rows.append(t.product([c, *tops]))
    return t.interval(t.total(rows))[0]


def not_negative(value: Value) -> Value:
    if type(value) is not Term:
        return value >= 0
    if value.low >= 0 or value.high < 0:
        return value.low >= 0
    result = store.results.get(("ge", value))
    if result is None:
        result = store.results["ge", value] = _not_negative(value)
    return result


def _not_negative(value: Term) -> Value:
    if (cases := _by_cases(value, not_negative)) is not None:
        return cases
    if value.high == 0 and t.is_positive(t.negative(value)):
        return False
    atom, slope, offset = linear(value)
    if atom and atom.kind == "max":
        tests = (not_negative(t.add(t.multiply(arg, slope), offset)) for arg in atom.args)
        return either(*tests) if slope > 0 else both(*tests)
    if value.sort == INT:
        if any(atom.kind in POSITIONS for atom in t.atoms(value)):
            if _least(value) >= 0:
                return True
            if _least(t.negative(value)) > 0:
                return False
        unit = math.gcd(*(c for monomial, c in value.table.items() if monomial))
        value = t.polynomial({monomial: c // unit for monomial, c in value.table.items()})
    else:
        value = t.multiply(value, 1 / Fraction(abs(next(iter(value.table.values())))))
    return t.make("ge", None, (value,), BOOL)


def is_zero(value: Value) -> Value:
    if type(value) is not Term:
        return value == 0
    if value.low > 0 or value.high < 0:
        return False
    result = store.results.get(("eq", value))
    if result is None:
        result = store.results["eq", value] = _is_zero(value)
    return result


def _is_zero(value: Term) -> Value:
    if (cases := _by_cases(value, is_zero)) is not None:
        return cases
    if t.is_positive(value) or (value.high == 0 and t.is_positive(t.negative(value))):
        return False
    if value.kind == "poly" and len(value.table) == 1:
        return either(*(is_zero(atom) for atom, e in value.data[0][0] if e > 0))
    if value.kind == "root":
        return at_most(value.args[0], 0)
    atom, slope, offset = linear(value)
    if atom and atom.kind == "type" and Fraction(-offset, slope) not in atom.data[1]:
        return False
    is_bit = atom and atom.kind == "variable" and atom.sort == INT and atom.high - atom.low == 1
    if atom and is_bit and slope * atom.high + offset == 0:
        return negation(equal(atom, atom.low))
    if factor := t.common_factor(value, t.is_positive):
        return is_zero(t.without_factor(value, factor))
    lead = next(iter(value.table.values()))
    if value.sort == INT:
        unit = math.gcd(*(c for monomial, c in value.table.items() if monomial))
        if value.table.get((), 0) % unit:
            return False
        lead = unit if lead > 0 else -unit
    return t.make("eq", None, (t.multiply(value, 1 / Fraction(lead)),), BOOL)


def at_most(a: Value, b: Value) -> Value:
    if type(a) is not Term and type(b) is not Term:
        return a <= b
    return not_negative(t.subtract(b, a))


def less(a: Value, b: Value) -> Value:
    return negation(at_most(b, a))


def equal(a: Value, b: Value) -> Value:
    if a is b or (type(a) is not Term and type(b) is not Term):
        return a == b
    if t.is_truth(a) and t.is_truth(b):
        return choice(a, b, negation(b))
    return is_zero(t.subtract(number(a), number(b)))


def within(low: Value, value: Value, high: Value) -> Value:
    return both(at_most(low, value), at_most(value, high))


def largest(*values: Value) -> Value:
    found: dict[Value, None] = {}
    for value in values:
        found.update(dict.fromkeys(value.args if t.is_a(value, "max") else [value]))
    floor = max(found, key=lambda value: (t.interval(value)[0], type(value) is Term))
    low = t.interval(floor)[0]
    kept = [value for value in found if value is floor or t.interval(value)[1] > low]
    if len(kept) == 1:
        return floor
    sort = INT if all(map(t.is_integer, kept)) else REAL
    high = max(t.interval(value)[1] for value in kept)
    if len(kept) == 2 and t.add(*kept) == 0:
        low = max(low, 0)
    return t.make("max", None, tuple(sorted(kept, key=t.order)), sort, (low, high))


def smallest(*values: Value) -> Value:
    return t.negative(largest(*map(t.negative, values)))


def magnitude(value: Value) -> Value:
    return largest(value, t.negative(value))


# Broadcasting has terms of its own, so that the order in which sizes meet does not matter.


def _members(size: Value) -> tuple[Value, ...]:
    return size.args if t.is_a(size, "broadcast") else (size,)


def broadcast(*sizes: Value) -> Value:
    """The one of these sizes that is not 1, given that they agree."""
    found = {member: None for size in sizes for member in _members(size) if member != 1}
    members = sorted(found, key=t.order)
    if len(members) < 2:
        return members[0] if members else 1
    for member in members:
        if equal(member, 1) is False:
            return member
    bounds = min(member.low for member in members), max(1, *(member.high for member in members))
    return t.make("broadcast", None, tuple(members), INT, bounds)


def agree(a: Value, b: Value) -> Value:
    if a is b or set(_members(a)) <= set(_members(b)) or set(_members(b)) <= set(_members(a)):
        return True
    return either(equal(a, 1), equal(b, 1), equal(a, b))


def stretched(size: Value, position: Value) -> Value:
    """Where a broadcast operand of this size is read: at 0 if the size is 1."""
    is_one = equal(size, 1)
    if type(is_one) is not Term:
        return 0 if is_one else position
    if position == 0 or (is_position(position) and position.args[-1] is size):
        return position
    if t.is_a(position, "stretched") and set(_members(size)) <= set(_members(position.args[0])):
        return stretched(size, position.args[1])
    low, high = t.interval(position)
    return t.make("stretched", None, (size, position), INT, (min(low, 0), max(high, 0)))
