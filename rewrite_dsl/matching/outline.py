"""What a pattern needs of the nodes at its top, to rule most nodes out at a glance."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk

# The sign with which each input of a node enters a sum or a product.
SIGNS: dict[str, dict[str, tuple[int, ...]]] = {
    "+": {"Add": (1, 1), "Sub": (1, -1)},
    "*": {"Mul": (1, 1), "Div": (1, -1), "Reciprocal": (-1,)},
}

_tops: WeakKeyDictionary[walk.Part, frozenset[str] | None] = WeakKeyDictionary()


def top_operators(pattern: walk.Part) -> frozenset[str] | None:
    """The operators that can produce what this matches; None if it needs no node."""
    if pattern not in _tops:
        found: set[str] | None = set()
        for top in walk.outermost(pattern):
            if found is not None and isinstance(top, c.OpPattern | c.Arithmetic):
                found |= {top.op} if isinstance(top, c.OpPattern) else SIGNS[top.operator].keys()
            else:
                found = None
        _tops[pattern] = None if found is None else frozenset(found)
    return _tops[pattern]


def could_match(pattern: c.Pattern, op: str, producers: frozenset[str]) -> bool:
    """Whether a node of `op` could match, given the operators that produce its inputs."""
    for top in walk.outermost(pattern):
        if isinstance(top, c.OpPattern) and top.op == op:
            deeper: frozenset[str] = frozenset()
        elif isinstance(top, c.Arithmetic) and op in SIGNS[top.operator]:
            deeper = frozenset(SIGNS[top.operator])
        else:
            continue
        needs = [top_operators(part) for part in walk.subpatterns(top)]
        if all(need is None or (need | deeper) & producers for need in needs):
            return True
    return False
