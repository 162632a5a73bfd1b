"""Division of integers. With `j < N`, `(i * N + j) // N` is `i`, as a Reshape needs.

A law here may be false for a divisor of 0. Whoever divides notes that it must not be.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INT, Term, Value, store

_MOST_DIVISION_STEPS = 32


def is_below(value: Value, bound: Value) -> bool:
    return logic.not_negative(value) is True and logic.less(value, bound) is True


def divided(a: Value, b: Value) -> tuple[Value, Value]:
    """As polynomials: `whole` and `rest` such that `a == b * whole + rest`."""
    lead, unit = next(iter(t.table(b).items()))
    inverse = tuple((atom, -e) for atom, e in lead)
    whole: Value = 0
    for _ in range(_MOST_DIVISION_STEPS):
        rows = ((t.merged(m, inverse), c // unit) for m, c in t.table(a).items() if not c % unit)
        share = t.polynomial({m: c for m, c in rows if all(e > 0 for _, e in m)})
        if share == 0:
            break
        whole, a = t.add(whole, share), t.subtract(a, t.multiply(share, b))
    return whole, a


def quotient(a: Value, b: Value) -> Value:
    """Rounded down."""
    if a == 0 or b == 0:
        return 0
    if type(b) is not Term and (type(a) is not Term or b == 1):
        return a if b == 1 else a // b
    result = store.results.get(("//", a, b))
    if result is None:
        result = store.results["//", a, b] = _quotient(a, b)
    return result


def _quotient(a: Value, b: Value) -> Value:
    if t.interval(b)[1] < 0:
        return quotient(t.negative(a), t.negative(b))
    whole, rest = divided(a, b)
    if rest == 0 or is_below(rest, b):
        return whole
    if len(t.table(b)) == 1:
        if whole != 0:
            return t.add(whole, quotient(rest, b))
        for factor in _factors(a, b):
            whole, rest = divided(a, factor)
            if whole != 0 and (rest == 0 or is_below(rest, factor)):
                return quotient(whole, divided(b, factor)[0])
    (low, high), least = t.interval(a), t.interval(b)[0]
    if t.is_a(a, "quotient") and least >= 0 and t.interval(a.args[1])[0] >= 0:
        return quotient(a.args[0], t.multiply(a.args[1], b))
    bounds = (min(low, 0), max(high, 0)) if least >= 0 else t.ANY
    return t.make("quotient", None, (a, b), INT, bounds)


def _factors(a: Value, b: Value) -> list[Value]:
    """What each monomial of `a` has in common with the monomial `b`."""
    ((monomial, unit),) = t.table(b).items()
    if unit < 0 or any(atom.low < 0 for atom, _ in monomial):
        return []
    found = []
    for other, c in t.table(a).items():
        exponents = dict(other)
        common = tuple((x, min(e, exponents[x])) for x, e in monomial if x in exponents)
        found.append(t.polynomial({common: math.gcd(c, unit)}))
    return [factor for factor in dict.fromkeys(found) if factor not in (1, b)]


def remainder(a: Value, b: Value) -> Value:
    """As `a - b * (a // b)`, so that a quotient and its remainder add up to `a` again."""
    return t.subtract(a, t.multiply(b, quotient(a, b)))


def inside(position: Value, extent: Value) -> Value:
    """The same position, with the knowledge that it is read from an axis of this extent."""
    if extent == 1:
        return 0
    if is_below(position, extent) or type(position) is not Term:
        return position
    if any(atom.kind == "quotient" for atom in t.atoms(position)):
        return position  # a digit, which has to cancel against its neighbours
    return t.make("inside", None, (position, extent), INT, (0, t.interval(extent)[1]))


def offset(position: Sequence[Value], sizes: Sequence[Value]) -> Value:
    flat: Value = 0
    for at, size in zip(position, sizes, strict=True):
        flat = t.add(t.multiply(flat, size), inside(at, size))
    return flat


def unravel(flat: Value, sizes: Sequence[Value]) -> list[Value]:
    digits = []
    for size in reversed(sizes[1:]):
        digits.append(remainder(flat, size))
        flat = quotient(flat, size)
    return [flat, *reversed(digits)] if sizes else []
