"""The operators at which a pattern can begin, by which rules are indexed."""

from __future__ import annotations

from functools import lru_cache

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.arithmetic import SIGNS

PATTERNS_KEPT = 1 << 14  # in a cache of what holds for a part of a pattern

Entrances = dict[str, set[frozenset[frozenset[str]]]]
"""By the root's operator, for each way to match: sets of operators that must each give an input."""


@lru_cache(PATTERNS_KEPT)
def top_operators(pattern: walk.Part) -> frozenset[str] | None:
    """The operators that can produce what this matches; None if it needs no node."""
    if isinstance(pattern, c.OpPattern):
        return frozenset([pattern.op])
    if isinstance(pattern, c.Arithmetic):
        return frozenset(SIGNS[pattern.operator])
    found: frozenset[str] = frozenset()
    if isinstance(pattern, (c.Capture, c.Shared, c.Guarded, c.Choice)):
        for part in pattern.options if isinstance(pattern, c.Choice) else [pattern.inner]:
            if part is None or (tops := top_operators(part)) is None:
                return None
            found |= tops
    return found or None


def entrances_of(rule: c.Rule) -> Entrances:
    found: Entrances = {op: set() for op in top_operators(rule.roots[0]) or ()}
    for top in walk.outermost(rule.roots[0]) if found else ():
        own = frozenset(SIGNS[top.operator] if isinstance(top, c.Arithmetic) else ())
        needs = filter(None, map(top_operators, walk.subpatterns(top)))
        # A term may lie deeper in its sum or product, or dissolve into it and leave no node.
        way = frozenset(need | own for need in needs if not need & own)
        for op in top_operators(top) or ():
            found[op].add(way)
    return found
