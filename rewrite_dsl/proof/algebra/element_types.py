"""What depends on an element type. A type is its ONNX number, or a variable over some of those.

While a type is a variable, these terms stay closed, and are equal only if their arguments are.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from fractions import Fraction

from rewrite_dsl.evaluation.numbers import rounded_to
from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import functions, logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import BOOL, INT, REAL, Term, Value

COVERED = dtypes.NUMERIC
CLASSES = (dtypes.FLOATING, dtypes.INTEGER, frozenset({dtypes.BOOL}))
WHOLE = dtypes.INTEGER | {dtypes.BOOL}


def variable(name: str, allowed: frozenset[int]) -> Value:
    if len(allowed) == 1:
        return min(allowed)
    return t.make("type", (name, allowed), (), INT, (min(allowed), max(allowed)))


def options(dtype: Value) -> frozenset[int]:
    if type(dtype) is not Term:
        return frozenset((dtype,))
    return dtype.data[1] if dtype.kind == "type" else COVERED


def among(dtype: Value, allowed: Collection[int]) -> Value:
    if type(dtype) is Term and dtype.kind != "type":
        return logic.either(*(logic.equal(dtype, option) for option in sorted(allowed)))
    common = options(dtype).intersection(allowed)
    if not common or common == options(dtype):
        return bool(common)
    return t.make("among", common, (dtype,), BOOL)


def finite_range(dtype: int) -> t.Interval:
    if dtype not in COVERED:
        raise t.NoFormulaError(f"a proof does not cover the type {dtypes.name_of(dtype)}")
    low, high = dtypes.finite_range(dtype)
    return t.exact(low), t.exact(high)


def limit(side: int, dtype: Value) -> Value:
    """The lowest number of a type for a `side` of 0, and the highest for 1."""
    ends = [finite_range(option)[side] for option in options(dtype)]
    if min(ends) == max(ends):
        return ends[0]
    sort = INT if options(dtype) <= WHOLE else REAL
    return t.make("limit", side, (dtype,), sort, (min(ends), max(ends)))


def holds(dtype: Value, value: Value) -> Value:
    return logic.within(limit(0, dtype), value, limit(1, dtype))


def lossless(source: Value, target: Value) -> Value:
    if source is target:
        return True
    found = {dtypes.is_lossless(a, b) for a in options(source) for b in options(target)}
    return found.pop() if len(found) == 1 else t.make("lossless", None, (source, target), BOOL)


def _range_of(dtype: Value) -> t.Interval:
    return t.interval(limit(0, dtype))[0], t.interval(limit(1, dtype))[1]


def element(name: str, dtype: Value, position: Sequence[Value]) -> Term:
    """Of a tensor that the match leaves open."""
    is_whole = options(dtype) <= WHOLE
    interval = _range_of(dtype) if is_whole else t.ANY
    return t.make("element", name, (dtype, *position), INT if is_whole else REAL, interval)


def wrapped(dtype: Value, value: Value) -> Value:
    """An integer brought into its type's range. Wrapping a sum's terms first changes nothing."""
    if options(dtype) <= dtypes.FLOATING or (t.is_a(value, "element") and value.args[0] == dtype):
        return value
    inner = [atom for atom in t.atoms(value) if atom.kind == "wrapped" and atom.args[0] == dtype]
    if inner and value.sort == INT:
        products = (
            t.product([c, *(functions.power(a.args[1] if a in inner else a, e) for a, e in m)])
            for m, c in value.table.items()
        )
        return wrapped(dtype, t.total(products))
    if all(holds(dtype, end) is True for end in t.interval(value)):
        return value
    if not options(dtype) <= WHOLE:
        return t.make("wrapped", None, (dtype, value), REAL)
    low, high = _range_of(dtype)
    if type(value) is not Term and type(dtype) is not Term:
        return (int(value) - low) % (high - low + 1) + low
    return t.make("wrapped", None, (dtype, value), INT, (low, high))


def cast(source: Value, target: Value, value: Value) -> Value:
    value = logic.number(value)
    if lossless(source, target) is True:
        return value
    if target == dtypes.BOOL:
        return logic.number(logic.truth(value))
    if options(target) <= dtypes.FLOATING:
        return rounded(target, value)
    if options(target) <= dtypes.INTEGER:
        if options(source) <= WHOLE:
            return wrapped(target, value)
        if options(source) <= dtypes.FLOATING:
            return functions.truncated(value)
    return t.make("cast", None, (source, target, value), REAL)


def can_cast(source: Value, target: Value, value: Value) -> Value:
    """The specification leaves open what becomes of a float that an integer type cannot hold."""
    is_open = logic.both(among(source, dtypes.FLOATING), among(target, dtypes.INTEGER))
    return is_open is False or logic.implies(is_open, holds(target, functions.truncated(value)))


def rounded(dtype: Value, value: Value) -> Value:
    if type(value) is not Term:
        if value in (0, 1, -1):
            return value
        if type(dtype) is not Term:
            result = rounded_to(value, dtype)
            is_concrete = type(value) is float or math.isinf(result)
            return result if is_concrete else t.add(Fraction(result), 0)
    elif value.kind in ("rounded", "element") and lossless(value.args[0], dtype) is True:
        return value
    low, high = t.interval(value)
    interval = (0 if low >= 0 else -t.INF, 0 if high <= 0 else t.INF)
    return t.make("rounded", None, (dtype, value), INT if t.is_integer(value) else REAL, interval)


def exact_integers(dtype: Value) -> int:
    """A floating type holds every integer up to this."""
    return min(int(2 / dtypes.epsilon(option)) for option in options(dtype))
