"""Sizes: integers, or polynomials over symbols that stand for sizes. No symbol is negative.

Two sizes are `==` only when they are provably equal. Unequal ones may still be equal at run time.
Each free axis of an input has a symbol of its own, whatever the model calls it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar, cast
from weakref import WeakValueDictionary

_MOST_TERMS = 64
_MOST_DEPTH = 16
KEY = attrgetter("key")
_serials = itertools.count()
_polynomials: WeakValueDictionary[object, Poly] = WeakValueDictionary()
_F = TypeVar("_F", bound=Callable[..., object])


def remembered(function: _F) -> _F:
    """For a function of sizes: a model has few, and every layer asks the same of them."""
    return cast(_F, functools.lru_cache(4096, typed=True)(function))


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Symbol:
    """A size that only a run reveals. Equal to nothing but itself."""

    name: str
    is_opaque: bool = False  # no graph input has it, and nothing more is known
    namesake: Dim | None = None  # what it would equal if one name meant one size
    usual_if_equal: tuple[Dim, Dim] | None = None  # it equals its namesake only if these are equal
    yields_to: Dim | None = None  # a size that stays as it is when broadcast with this one
    out_of: Dim | None = None  # the number of elements, if it counts those that the data select
    serial: int = field(default_factory=lambda: next(_serials))
    depth = 0

    @property
    def key(self) -> tuple[object, ...]:
        return (0, self.serial)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Derived:
    """A size that is no polynomial: `min`, `broadcast` or `floordiv` of others."""

    function: str
    arguments: tuple[Dim, ...]
    key: tuple[object, ...] = field(compare=False)
    depth: int = field(compare=False)
    is_opaque: bool = field(compare=False)
    digest: int = field(compare=False)

    def __hash__(self) -> int:
        return self.digest

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.arguments))})"


Atom = Symbol | Derived
Monomial = tuple[Atom, ...]


class Poly:
    """A polynomial that is not a constant. Arithmetic returns an int where the result is one.

    Equal ones are one object, so that comparing and hashing them runs no Python.
    """

    __slots__ = ("__weakref__", "terms")
    terms: dict[Monomial, int]

    def __new__(cls, terms: dict[Monomial, int]) -> Poly:
        made = super().__new__(cls)
        made.terms = terms
        return _polynomials.setdefault(frozenset(terms.items()), made)

    def __reduce__(self) -> tuple[object, ...]:
        return Poly, (self.terms,)

    @remembered
    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _normal(terms)

    @remembered
    def __mul__(self, other: Dim) -> Dim:
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            monomial = tuple(sorted(left + right, key=KEY))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _normal(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def sorted_terms(self) -> list[tuple[Monomial, int]]:
        return sorted(self.terms.items(), key=lambda t: (not t[0], [atom.key for atom in t[0]]))

    def __repr__(self) -> str:
        def show(monomial: Monomial, coefficient: int) -> str:
            number = [] if coefficient == 1 and monomial else [str(coefficient)]
            return "*".join(number + [str(atom) for atom in monomial])

        return " + ".join(show(*term) for term in self.sorted_terms()).replace("+ -", "- ")


Dim = int | Poly
Shape = tuple[Dim, ...]


class TooComplexError(Exception):
    """A size has grown past any use. Whoever asked should treat it as unknown."""


def _terms(size: Dim) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Poly) else {(): size}


def _normal(terms: dict[Monomial, int]) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if len(terms) > _MOST_TERMS or any(len(monomial) > _MOST_TERMS for monomial in terms):
        raise TooComplexError
    return Poly(terms) if any(terms) else terms.get((), 0)


def symbol(name: str, *, is_opaque: bool = False, namesake: Dim | None = None) -> Poly:
    return Poly({(Symbol(name, is_opaque, namesake),): 1})


@remembered
def cancelled(left: Dim, right: Dim) -> tuple[Dim, Dim]:
    """The equation `left == right` without the terms and the factor that both sides have."""
    terms = _terms(left - right)
    factor = math.gcd(*terms.values()) or 1
    above, below = ({m: s * n // factor for m, n in terms.items() if s * n > 0} for s in (1, -1))
    return _normal(above), _normal(below)


@remembered
def single(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


@remembered
def atoms(size: Dim) -> frozenset[Atom]:
    return frozenset(atom for monomial in _terms(size) for atom in monomial)


def as_atom(size: Dim) -> Atom | None:
    if isinstance(size, Poly) and len(size.terms) == 1:
        ((monomial, coefficient),) = size.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


@remembered
def is_opaque(size: Dim) -> bool:
    return any(atom.is_opaque for atom in atoms(size))


def _key(size: Dim) -> tuple[object, ...]:
    terms = size.sorted_terms() if isinstance(size, Poly) else [((), size)]
    return tuple((tuple(atom.key for atom in monomial), number) for monomial, number in terms)


def _derive(function: str, arguments: Sequence[Dim]) -> Poly:
    depth = 1 + max(atom.depth for size in arguments for atom in atoms(size))
    if depth > _MOST_DEPTH:
        raise TooComplexError
    key = (1, function, tuple(map(_key, arguments)))
    opaque = any(map(is_opaque, arguments))
    digest = hash((function, *arguments))
    return Poly({(Derived(function, tuple(arguments), key, depth, opaque, digest),): 1})


def _arguments_of(size: Dim, function: str) -> tuple[Dim, ...]:
    atom = as_atom(size)
    return atom.arguments if isinstance(atom, Derived) and atom.function == function else (size,)


@remembered
def broadcast_parts(size: Dim) -> tuple[Dim, ...]:
    """The sizes that were broadcast to give this one. Each is 1, or equals it."""
    return _arguments_of(size, "broadcast")


def is_part(part: Dim, whole: Dim) -> bool:
    return set(broadcast_parts(whole)).issuperset(broadcast_parts(part))


@remembered
def at_most(low: Dim, high: Dim) -> bool:
    """Whether `low <= high` is provable."""
    return any(
        all(coefficient >= 0 for coefficient in _terms(high - bound).values())
        for bound in (low, *_arguments_of(low, "min"))
    )


def least_values(shape: Iterable[Dim]) -> dict[Atom, int]:
    """What a shape shows of its symbols: with a size of `2*N - 1`, `N` is at least 1."""
    found: dict[Atom, int] = {}
    for size in shape:
        terms = dict(_terms(size))
        lack = -terms.pop((), 0)
        if lack <= 0 or not terms:
            continue
        # Were a factor of all the other terms 0, the size would be negative.
        for atom in set.intersection(*map(set, terms)):
            least = -(-lack // terms[atom,]) if list(terms) == [(atom,)] else 1
            if isinstance(atom, Symbol) and least > found.get(atom, 0):
                found[atom] = least
    return found


def shifted(size: Dim, offsets: Mapping[Atom, int]) -> Dim | None:
    """The size with `N + offset` for each `N`. None unless it is made of plain symbols."""
    if not offsets:
        return size
    if any(isinstance(atom, Derived) for atom in atoms(size)):
        return None
    return total(
        product(single(atom) + offsets.get(atom, 0) for atom in monomial) * factor
        for monomial, factor in _terms(size).items()
    )


@remembered
def differ(left: Dim, right: Dim) -> bool:
    """Whether `left != right` is provable."""
    return at_most(left + 1, right) or at_most(right + 1, left)


@remembered
def minimum(left: Dim, right: Dim) -> Dim | None:
    is_ordered = at_most(left, right) or at_most(right, left)
    return least(left, right) if is_ordered or (at_most(0, left) and at_most(0, right)) else None


def least(left: Dim, right: Dim) -> Dim:
    """The minimum of two sizes that the caller knows not to be negative."""
    if at_most(left, right) or at_most(right, left):
        return left if at_most(left, right) else right
    return _derive("min", sorted({left, right}, key=_key))


def total(sizes: Iterable[Dim]) -> Dim:
    return sum(sizes, start=0)


def product(sizes: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for size in sizes:
        result = result * size
    return result


@remembered
def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None

    def leading(size: Dim) -> tuple[Monomial, int]:
        return max(_terms(size).items(), key=lambda t: (len(t[0]), [a.key for a in t[0]][::-1]))

    lead, lead_coefficient = leading(divisor)
    quotient: Dim = 0
    for _ in range(_MOST_TERMS + 1):
        if dividend == 0:
            return quotient
        monomial, coefficient = leading(dividend)
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead_coefficient:
            return None
        step = _normal({tuple(rest): coefficient // lead_coefficient})
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


@remembered
def floor_divide(dividend: Dim, divisor: Dim) -> Dim | None:
    if not isinstance(divisor, int):
        return exact_quotient(dividend, divisor)
    if isinstance(dividend, int):
        return dividend // divisor if divisor else None
    if divisor <= 0:
        return None
    whole = _normal({m: c // divisor for m, c in dividend.terms.items()})
    rest = _normal({m: c % divisor for m, c in dividend.terms.items()})
    return whole if isinstance(rest, int) else whole + _derive("floordiv", (rest, divisor))


def broadcast_sizes(left: Dim, right: Dim) -> Dim:
    """The size of a broadcast that succeeds. `N` with `M` is neither, as either may be 1."""
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if isinstance(left, int) or isinstance(right, int):
        return left if isinstance(left, int) else right
    return _broadcast_free_sizes(left, right)


@remembered
def _broadcast_free_sizes(left: Poly, right: Poly) -> Dim:
    members = {*broadcast_parts(left), *broadcast_parts(right)}
    # `min(N, c)` broadcasts against `N` only by being `N`, or by being 1.
    for member in list(members):
        atom = as_atom(member)
        larger = atom.yields_to if isinstance(atom, Symbol) else None
        match _arguments_of(member, "min"):
            case (int(bound), size) if bound > 0:
                larger = size
        if larger and members.issuperset(broadcast_parts(larger)):
            members.remove(member)
    ordered = sorted(members, key=_key)
    return ordered[0] if len(ordered) == 1 else _derive("broadcast", ordered)


@remembered
def unless_empty(size: Dim) -> Dim:
    """A broadcast of `N` with something no larger is `N`, or else 0, when `N` is 1."""
    members = broadcast_parts(size)
    return next((top for top in members if all(at_most(m, top) for m in members)), size)


def broadcast(shapes: Iterable[Sequence[Dim]]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result or result == shape:
            result = tuple(shape)
        elif shape:
            pairs = itertools.zip_longest(reversed(result), reversed(shape), fillvalue=1)
            result = tuple(broadcast_sizes(*pair) for pair in pairs)[::-1]
    return result


def is_static(sizes: Iterable[object] | None) -> bool:
    return sizes is not None and all(map(isinstance, sizes, itertools.repeat(int)))


def show_shape(shape: Sequence[Dim] | None) -> str:
    return "an unknown shape" if shape is None else f"[{', '.join(map(str, shape))}]"
