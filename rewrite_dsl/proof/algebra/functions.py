"""Quotients, powers and the other functions of real numbers, with the laws that they obey.

A law may be false where its function is not defined, as `x / x == 1` is. Whoever makes such a
term also notes the condition under which it is defined.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INF, INT, REAL, Term, Value

_LARGEST_POWER = 8
_LARGEST_FOLDED = 50  # beyond it, a float's exponential is too coarse to stand for the real one

# Functions of which a proof knows only the range, and whether f(-x) is f(x) or -f(x).
PLAIN: dict[str, tuple[t.Interval, int]] = {
    "acos": ((0, 4), 0),
    "acosh": ((0, INF), 0),
    "asin": ((-2, 2), -1),
    "asinh": (t.ANY, -1),
    "atan": ((-2, 2), -1),
    "atanh": (t.ANY, -1),
    "cos": ((-1, 1), 1),
    "erf": ((-1, 1), -1),
    "sin": ((-1, 1), -1),
    "tan": (t.ANY, -1),
}


def _folded(function: Callable[..., float], *numbers: Any) -> Value:
    try:
        result = function(*map(float, numbers))
    except ValueError:
        return 0  # it is not defined here
    except OverflowError:
        return INF
    return result if float in map(type, numbers) else t.exact(result)


def inverse(value: Value) -> Value:
    if type(value) is not Term:
        if not value or t.is_infinite(value):
            return 0
        return 1 / value if type(value) is float else t.multiply(1, 1 / Fraction(value))
    if len(value.table) == 1:
        ((monomial, c),) = value.table.items()
        return t.product([inverse(c), *(power(atom, -e) for atom, e in monomial)])
    factor = t.common_factor(value)
    rest = t.without_factor(value, factor)
    lead = next(iter(rest.table.values()))
    rest = t.multiply(rest, inverse(lead))
    atom = t.make("inverse", None, (rest,), REAL, (0, INF) if rest.low >= 0 else t.ANY)
    return t.multiply(atom, inverse(t.polynomial({factor: lead})))


def divide(a: Value, b: Value) -> Value:
    return t.multiply(a, inverse(b))


def power(base: Value, exponent: Value) -> Value:
    if exponent == 1:
        return base
    if type(exponent) is Term:
        return t.make("power", None, (base, exponent), REAL)
    is_whole = not t.is_infinite(exponent) and exponent == int(exponent)
    if type(base) is not Term:
        if is_whole and abs(exponent) <= 1100 and type(base) is not float:
            return power(inverse(base), -exponent) if exponent < 0 else base ** int(exponent)
        return _folded(math.pow, base, exponent)
    (monomial, c), *others = base.table.items()
    if not others and c == 1 and all(atom.kind == "exp" for atom, _ in monomial):
        raised = tuple((atom, t.multiply(e, exponent)) for atom, e in monomial if exponent)
        return t.polynomial({raised: 1})
    if abs(exponent) > _LARGEST_POWER or 2 * exponent != int(2 * exponent):
        return t.make("power", None, (base, exponent), REAL)
    if not is_whole:
        return power(root(base), int(2 * exponent))
    count = int(exponent)
    if count >= 0:
        return t.product([base] * count)
    if base.kind == "inverse":
        return power(base.args[0], -count)
    if base.kind == "poly":
        return power(inverse(base), -count)
    return t.polynomial({((base, count),): 1})


def power_is_defined(base: Value, exponent: Value) -> Value:
    is_whole = logic.equal(floor(exponent), exponent)
    return logic.both(
        logic.either(is_whole, logic.not_negative(base)),
        logic.either(logic.not_negative(exponent), logic.truth(base)),
    )


def root(value: Value) -> Value:
    if type(value) is not Term:
        return _folded(math.sqrt, value)
    return t.make("root", None, (value,), REAL, (0, INF))


def exp(value: Value) -> Value:
    """Writes `exp(2 * a + b)` as `exp(a) ** 2 * exp(b)`."""
    if type(value) is float:
        return _folded(math.exp, value)
    factors = []
    for monomial, c in t.table(value).items():
        if not monomial and abs(c) <= _LARGEST_FOLDED:
            factors.append(_folded(math.exp, c) if c > 0 else inverse(_folded(math.exp, -c)))
        elif len(monomial) == 1 and monomial[0][0].kind == "log" and monomial[0][1] == 1:
            factors.append(power(monomial[0][0].args[0], c))
        else:
            atom = t.make("exp", None, (t.polynomial({monomial: 1}),), REAL, (0, INF))
            factors.append(t.polynomial({((atom, c),): 1}))
    return t.product(factors)


def log(value: Value) -> Value:
    """Writes `log(a * b)` as `log(a) + log(b)` if `a` is never negative."""
    if type(value) is not Term:
        return _folded(math.log, value)
    if value.kind == "exp":
        return value.args[0]
    if value.kind == "inverse":
        return t.negative(log(value.args[0]))
    factor = t.common_factor(value, lambda atom: atom.low >= 0)
    if len(value.table) == 1:
        factor = tuple(pair for pair in next(iter(value.table)) if pair[0].low >= 0)
    if not factor or value.kind != "poly":
        return t.make("log", None, (value,), REAL)
    rest = log(t.without_factor(value, factor))
    return t.total([rest, *(t.multiply(log(atom), e) for atom, e in factor)])


def plain(name: str, value: Value) -> Value:
    if type(value) is not Term:
        return _folded(getattr(math, name), value)
    interval, parity = PLAIN[name]
    if parity and next(iter(value.table.values())) < 0:
        return t.multiply(plain(name, t.negative(value)), parity)
    return t.make("plain", name, (value,), REAL, interval)


def plain_is_defined(name: str, value: Value) -> Value:
    if name == "atanh":
        return logic.both(logic.less(-1, value), logic.less(value, 1))
    if name == "acosh":
        return logic.at_most(1, value)
    return name not in ("acos", "asin") or logic.within(-1, value, 1)


def floor(value: Value) -> Value:
    if type(value) is not Term:
        return value if t.is_infinite(value) else math.floor(value)
    if value.sort == INT:
        return value
    low, high = (end if t.is_infinite(end) else math.floor(end) for end in t.interval(value))
    return t.make("floor", None, (value,), INT, (low, high))


def ceiling(value: Value) -> Value:
    return t.negative(floor(t.negative(value)))


def truncated(value: Value) -> Value:
    return logic.choice(logic.not_negative(value), floor(value), ceiling(value))


def opaque(name: str, *arguments: Value) -> Value:
    """A function of which nothing is known, but that equal arguments give equal results."""
    return t.make("opaque", name, arguments, REAL)
