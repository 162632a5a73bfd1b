"""Terms and polynomials in a normal form, each made once, so that equal ones are the same object.

A constant is a Python number or truth value. A `Fraction` is exact; a `float` is infinite, or else
belongs to a run on concrete tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

from rewrite_dsl.traversal import post_order

Value = Any  # a Term, a number or a truth value
Monomial = tuple[tuple["Term", Any], ...]  # factors with their exponents
Table = dict[Monomial, Any]  # a polynomial: the coefficient of each monomial
Interval = tuple[Any, Any]

BOOL, INT, REAL = "bool", "int", "real"
INF = math.inf
ANY: Interval = (-INF, INF)
LARGEST_SIZE = 2**31 - 1
# Their arguments are a body and the extents of its indices. A `table` is a whole tensor.
REDUCTIONS = frozenset({"sum", "product", "greatest", "all", "table"})
LEAVES = frozenset({"variable", "type", "index"})
_MOST_MONOMIALS = 2000
_INFINITY = "it computes with infinity or NaN, and a proof is about real numbers"


class NoFormulaError(Exception):
    """Something has no exact formula. The text is the reason in the verdict."""


class Term:
    """`symbols` holds its variables and indices, and the names of the tensors that it reads."""

    __slots__ = (
        *("args", "data", "height", "high", "id", "kind", "kinds", "low", "sort"),
        *("symbols", "table"),
    )

    def __init__(self, kind: str, data: Any, args: tuple[Value, ...], sort: str) -> None:
        self.kind, self.data, self.args, self.sort = kind, data, args, sort
        self.id = len(store.terms)
        parts = [arg for arg in args if type(arg) is Term]
        self.symbols: frozenset[Any] = frozenset().union(*[part.symbols for part in parts])
        self.kinds: frozenset[str] = frozenset((kind,)).union(*[part.kinds for part in parts])
        # How deeply reductions are nested in it.
        self.height: int = max([part.height for part in parts], default=0) + (kind in REDUCTIONS)
        self.low, self.high = ANY
        self.table: Table = {((self, 1),): 1}

    def __repr__(self) -> str:
        if self.kind in LEAVES:
            return f"i{list(self.data)}" if self.kind == "index" else str(self.data[0])
        if self.kind == "poly":
            products = (
                "*".join([str(c)] * (c != 1 or not m) + [f"{a}{f'^{e}' * (e != 1)}" for a, e in m])
                for m, c in self.data
            )
            return f"({' + '.join(products)})"
        if self.kind == "element":
            return f"{self.data}{list(self.args[1:])}"
        return f"{self.kind}{'' if self.data is None else [self.data]}{list(self.args)}"


class _Store:
    """The terms of one proof. Their order decides the normal form, so each proof starts afresh."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.terms: dict[Any, Term] = {}
        self.results: dict[Any, Value] = {}
        self.depth = 0  # of the indices that are open
        self.steps = 0  # the work done so far, which stands in for the clock


store = _Store()


def make(
    kind: str, data: Any, args: tuple[Value, ...], sort: str, interval: Interval = ANY
) -> Term:
    key = (kind, data, args)
    term = store.terms.get(key)
    if term is None:
        if any(map(is_infinite, args)):
            raise NoFormulaError(_INFINITY)
        store.steps += 6
        term = store.terms[key] = Term(kind, data, args, sort)
        term.low, term.high = interval
        if kind in LEAVES:
            term.symbols |= {term}
        if owner := data if kind == "element" else data[4] if kind == "variable" else "":
            term.symbols |= {owner}
    return term


def variable(name: str, sort: str, low: Any = -INF, high: Any = INF, owner: str = "") -> Value:
    """`owner` names the list that it is an entry of."""
    if low == high:
        return low
    return make("variable", (name, sort, low, high, owner), (), sort, (low, high))


def size(name: str, low: int = 0) -> Value:
    return variable(name, INT, low, LARGEST_SIZE)


def index(name: Any, extent: Value) -> Value:
    """Any of 0 to `extent` - 1. Whatever mentions it may take it that `extent` is not 0."""
    if extent == 1:
        return 0
    return make("index", name, (extent,), INT, (0, max(interval(extent)[1] - 1, 0)))


def is_infinite(value: Value) -> bool:
    return type(value) is float and math.isinf(value)


def is_truth(value: Value) -> bool:
    return value.sort == BOOL if type(value) is Term else type(value) is bool


def is_integer(value: Value) -> bool:
    return value.sort == INT if type(value) is Term else isinstance(value, int)


def is_a(value: Value, kind: str) -> bool:
    return type(value) is Term and value.kind == kind


def has(value: Value, *kinds: str) -> bool:
    return type(value) is Term and not value.kinds.isdisjoint(kinds)


def symbols(value: Value) -> frozenset[Any]:
    return value.symbols if type(value) is Term else frozenset()


def owners(value: Value) -> set[str]:
    """The names of the tensors and lists that it reads."""
    return {symbol for symbol in symbols(value) if type(symbol) is str}


def free_indices(value: Value) -> list[Term]:
    return sorted((symbol for symbol in symbols(value) if is_a(symbol, "index")), key=order)


def interval(value: Value) -> Interval:
    return (value.low, value.high) if type(value) is Term else (value, value)


def exact(number: Any) -> Any:
    """The decimal number that a float was written as."""
    if not isinstance(number, float) or math.isinf(number):
        return number
    if math.isnan(number):
        raise NoFormulaError(_INFINITY)
    return int(number) if number.is_integer() else Fraction(repr(float(number)))


def order(value: Value) -> tuple[int, Any]:
    return (1, value.id) if type(value) is Term else (0, value)


def parts(roots: Iterable[Value], *, closed: bool = False) -> Iterator[Term]:
    """Each term in these once, the inner ones first. `closed` keeps out of reductions' bodies."""

    def inner(term: Term) -> list[Term]:
        store.steps += 1
        args = term.args[closed and term.kind in REDUCTIONS :]
        return [arg for arg in reversed(args) if type(arg) is Term]

    return post_order((root for root in roots if type(root) is Term), inner)


def table(value: Value) -> Table:
    if type(value) is Term:
        return value.table
    return {(): value} if value else {}


def atoms(value: Value) -> tuple[Term, ...]:
    """The factors of a polynomial's monomials."""
    if type(value) is not Term:
        return ()
    return value.args if value.kind == "poly" else (value,)


def _whole(number: Any) -> Any:
    return number.numerator if type(number) is Fraction and number.denominator == 1 else number


def _rank_of(pair: tuple[Monomial, Any]) -> tuple[Any, ...]:
    return -sum(e for _, e in pair[0]), [(-atom.id, -e) for atom, e in reversed(pair[0])]


def polynomial(monomials: Table) -> Value:
    kept = [(monomial, _whole(c)) for monomial, c in monomials.items() if c]
    store.steps += 2 + len(kept)
    if not kept:
        return 0
    if len(kept) == 1:
        monomial, c = kept[0]
        if not monomial:
            return c
        if c == 1 and len(monomial) == 1 and monomial[0][1] == 1:
            return monomial[0][0]
    kept.sort(key=_rank_of)
    data = tuple(kept)
    known = store.terms.get(data)
    if known is None:
        if len(kept) > _MOST_MONOMIALS:
            raise NoFormulaError("its formulas grow too large")
        store.steps += 10 + 5 * len(kept)
        factors = tuple({atom: None for monomial, _ in kept for atom, _ in monomial})
        whole = all(type(c) is int and all(a.sort == INT and e > 0 for a, e in m) for m, c in kept)
        known = store.terms[data] = Term("poly", data, factors, INT if whole else REAL)
        known.table = dict(kept)
        known.low, known.high = _span(kept)
    return known


def _times(a: Any, b: Any) -> Any:
    if not (a and b):
        return 0
    if type(a) is float or type(b) is float:
        return INF if (a > 0) == (b > 0) else -INF
    return a * b


def _span(monomials: list[tuple[Monomial, Any]]) -> Interval:
    least: Any = 0
    most: Any = 0
    for monomial, c in monomials:
        low = high = c
        for atom, e in monomial:
            a, b = atom.low, atom.high
            if e != 1 and a >= 0 and type(e) is int and 0 < e < 5:
                a, b = a**e, b**e
            elif e != 1:
                a, b = (0 if a >= 0 or e % 2 == 0 else -INF), INF
            corners = (_times(low, a), _times(low, b), _times(high, a), _times(high, b))
            low, high = min(corners), max(corners)
        least = -INF if type(low) is float or type(least) is float else least + low
        most = INF if type(high) is float or type(most) is float else most + high
    return least, most


def add(a: Value, b: Value) -> Value:
    if type(a) is not Term:
        if type(b) is not Term:
            return _whole(a + b)
        a, b = b, a
    if type(b) is not Term and (not b or is_infinite(b)):
        return b or a
    key = ("+", a, b)
    result = store.results.get(key)
    if result is None:
        result = store.results[key] = total((a, b))
    return result


def total(values: Iterable[Value]) -> Value:
    monomials: Table = {}
    for value in values:
        if is_infinite(value):
            return value
        for monomial, c in table(value).items():
            monomials[monomial] = monomials.get(monomial, 0) + c
    return polynomial(monomials)


def merged(left: Monomial, right: Monomial) -> Monomial:
    if not (left and right):
        return left or right
    exponents = dict(left)
    for atom, e in right:
        exponents[atom] = _whole(exponents.get(atom, 0) + e)
    return tuple(sorted([pair for pair in exponents.items() if pair[1]], key=lambda p: p[0].id))


def multiply(a: Value, b: Value) -> Value:
    if type(a) is not Term:
        if type(b) is not Term:
            return _whole(a * b)
        a, b = b, a
    if type(b) is not Term and (b == 1 or not b):
        return a if b else 0
    key = ("*", a, b)
    result = store.results.get(key)
    if result is None:
        if is_infinite(b):
            raise NoFormulaError(_INFINITY)
        monomials: Table = {}
        for left, c in a.table.items():
            for right, d in table(b).items():
                monomial = merged(left, right)
                monomials[monomial] = monomials.get(monomial, 0) + c * d
        store.steps += len(a.table) * len(table(b))
        result = store.results[key] = polynomial(monomials)
    if a is b or (a.low >= 0 and interval(b)[0] >= 0):
        never_negative(result)
    return result


def never_negative(value: Value) -> None:
    """Records that, as a square or a variance no longer shows it once it is multiplied out."""
    if type(value) is Term and value.kind == "poly" and value.low < 0:
        value.low = 0


def product(values: Iterable[Value]) -> Value:
    result: Value = 1
    for value in values:
        result = multiply(result, value)
    return result


def negative(a: Value) -> Value:
    return multiply(a, -1)


def subtract(a: Value, b: Value) -> Value:
    return add(a, multiply(b, -1))


def is_positive(value: Value) -> bool:
    if type(value) is not Term:
        return bool(value > 0)
    if value.low != 0 or value.sort == INT:
        return bool(value.low > 0)
    rows = value.table.items()
    return all(c > 0 and all(a.low >= 0 for a, _ in m) for m, c in rows) and any(
        all(a.kind == "exp" or a.low > 0 for a, _ in m) for m, _ in rows
    )


def common_factor(value: Term, is_wanted: Callable[[Term], bool] = bool) -> Monomial:
    """The factors that every monomial has."""
    rows = [dict(monomial) for monomial in value.table]
    least = ((atom, min(row.get(atom, 0) for row in rows)) for atom in atoms(value))
    kept = [(a, e) for a, e in least if (e > 0 or (e and a.kind == "exp")) and is_wanted(a)]
    return tuple(sorted(kept, key=lambda pair: pair[0].id))


def without_factor(value: Term, factor: Monomial) -> Value:
    inverse = tuple((atom, -e) for atom, e in factor)
    return polynomial({merged(monomial, inverse): c for monomial, c in value.table.items()})
