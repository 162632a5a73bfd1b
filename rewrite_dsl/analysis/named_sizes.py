"""Sizes as they would be if one name meant one size, and formulas that only that would simplify."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Atom, Dim, Poly, Symbol

_FUNCTIONS = {"min": dims.least, "broadcast": dims.broadcast_sizes, "floordiv": dims.floor_divide}
# A formula gets the same symbol each time, so that inferring a node again changes nothing.
_symbols: weakref.WeakValueDictionary[Hashable, Symbol] = weakref.WeakValueDictionary()


@dims.remembered
def by_name(size: Dim) -> Dim:
    if not isinstance(size, Poly):
        return size
    try:
        terms = size.terms.items()
        return dims.total(dims.product(map(_atom_by_name, atoms)) * n for atoms, n in terms)
    except dims.TooComplexError:
        return size


def _atom_by_name(atom: Atom) -> Dim:
    if isinstance(atom, Symbol):
        return dims.single(atom) if atom.namesake is None else atom.namesake
    first, *others = map(by_name, atom.arguments)
    for other in others:
        if (result := _FUNCTIONS[atom.function](first, other)) is None:
            return dims.single(atom)
        first = result
    return first


def are_namesakes(left: object, right: object) -> bool:
    return isinstance(left, Poly) and isinstance(right, Poly) and by_name(left) == by_name(right)


def _usually(namesake: Dim, formula: Hashable, **known: Any) -> Poly:
    made = Symbol(f"usually({namesake})", dims.is_opaque(namesake), namesake, **known)
    return dims.single(_symbols.setdefault(formula, made))


def or_else(size: Dim, namesake: Dim) -> Dim:
    """`size`, unless that is 0."""
    return _usually(by_name(size), (size, "or else", namesake), yields_to=size)


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """For a division that leaves no rest."""
    usual = dims.exact_quotient(by_name(dividend), by_name(divisor))
    if usual is None:
        return None
    rest, ratios = divisor, []
    pairs = _namesake_factors(dividend, divisor)
    for above, below in pairs:
        # A broadcast over one of its parts is a whole number.
        if dims.is_part(below, above) and (others := dims.exact_quotient(rest, below)):
            rest = others * above
            ratios.append(_usually(1, (above, "/", below), usual_if_equal=(above, below)))
    if (exact := dims.exact_quotient(dividend, rest)) is not None:
        return exact * dims.product(ratios)
    is_one_ratio = len(pairs) == 1 and dividend * pairs[0][1] == divisor * pairs[0][0] * usual
    return _usually(usual, (dividend, divisor), usual_if_equal=pairs[0] if is_one_ratio else None)


def _namesake_factors(dividend: Dim, divisor: Dim) -> list[tuple[Poly, Poly]]:
    """Each that only the dividend has, with its namesake in the divisor."""
    above, below = (
        [dims.single(atom) for atom in sorted(dims.atoms(own) - dims.atoms(other), key=dims.KEY)]
        for own, other in ((dividend, divisor), (divisor, dividend))
    )
    pairs = []
    for size in below:
        if namesake := next((other for other in above if are_namesakes(size, other)), None):
            above.remove(namesake)
            pairs.append((namesake, size))
    return pairs


def equal_if_usual(size: Dim, number: int, *, or_one: bool = False) -> list[tuple[Dim, Dim]]:
    """The sizes that are equal if this quotient is the `number` that it usually is, or else 1."""
    if not isinstance(size, Poly) or len(size.terms) > 1 or by_name(size) != number or not number:
        return []
    ((atoms, factor),) = size.terms.items()
    pairs = [a.usual_if_equal for a in atoms if isinstance(a, Symbol) and a.usual_if_equal]
    # Whole numbers whose product is 1 are all 1.
    is_settled = factor > 1 or not or_one if factor == number else len(atoms) == 1 and not or_one
    return pairs if is_settled and len(pairs) == len(atoms) else []
