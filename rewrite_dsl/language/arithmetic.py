"""Which graphs a sum or a product in a pattern stands for.

The matcher finds these spellings, and `instances` writes them out for the generator and the prover.
In a floating type the terms may come in any order and grouping, a divisor may be a `Reciprocal`,
the numbers may be inverted, split or combined, and an optional `scalar` may be left out.
"""

from __future__ import annotations

from rewrite_dsl.language import checked as c

SignedTerm = tuple[int, c.Pattern]  # with -1 it is subtracted, or is a divisor

# The sign with which each input of a node enters a sum or a product.
SIGNS: dict[str, dict[str, tuple[int, ...]]] = {
    "+": {"Add": (1, 1), "Sub": (1, -1)},
    "*": {"Mul": (1, 1), "Div": (1, -1), "Reciprocal": (-1,)},
}
FEWEST_TERMS = 2  # that must remain when optional scalars are left out


def is_number(pattern: c.Pattern) -> bool:
    """Whether a term is combined with the other numbers, and so needs no constant of its own."""
    if isinstance(pattern, c.Capture):
        return pattern.variable.kind is c.Kind.SCALAR and pattern.inner is None
    is_list = isinstance(pattern, c.Equals) and getattr(pattern.value, "function", "") == "list"
    return isinstance(pattern, c.Equals) and not is_list


def is_optional(pattern: c.Pattern) -> bool:
    return isinstance(pattern, c.Capture) and is_number(pattern) and pattern.variable.optional


def splices(term: c.Pattern, operator: str) -> bool:
    """Whether a term may turn out to be a number, or several terms of the same sum or product."""
    if isinstance(term, c.Choice):
        return any(splices(option, operator) or is_number(option) for option in term.options)
    if isinstance(term, c.Guarded):
        return splices(term.inner, operator)
    return isinstance(term, c.Arithmetic) and term.operator == operator
