"""How far ranks and runs have to be tried: past every number that a rule counts or indexes by.

A rank or a length is a known number in each case, and may reach a test through any computation.
So each test is watched for how near it comes to its other outcome, and a proof goes on to the next
level while one still comes nearer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import traits
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INT, Term

_FEW = 16  # a formula with more values than this is a size, which a proof does not enumerate
# By how much the left side has to exceed the right for a test to turn, and the right the left.
_TURNS = {">": (1, 0), "<=": (1, 0), "<": (0, 1), ">=": (0, 1), "==": (0, 0), "!=": (0, 0)}
_TURNS |= {"in": (0, 0), "not in": (0, 0), "min": (1, 1), "max": (1, 1)}
WATCHED = frozenset({*_TURNS, "index", "slice"})

Lack = tuple[Any, Any, bool]  # which part of a test, how far it is from turning, and if it counts


class Horizon:
    def __init__(self) -> None:
        # For each part of a test: the least that it has lacked at each level.
        self._lacks: dict[tuple[c.Apply, Any, bool], dict[int, Any]] = defaultdict(dict)

    def watch(self, call: c.Apply, arguments: list[Any], level: int) -> None:
        for part, lack, counts in _lacks(call, arguments):
            by_level = self._lacks[call, part, counts]
            by_level[level] = min(lack, by_level.get(level, t.INF))

    def ahead_of(self, level: int) -> Position | None:
        """A test that this level has brought nearer to an outcome that it has never had."""
        for (call, _, counts), by_level in self._lacks.items():
            earlier = (lack for at, lack in by_level.items() if at < level)
            if 0 < by_level.get(level, 0) < min(earlier, default=t.INF if counts else 0):
                return call.position
        return None


def least_level(rule: c.Rule) -> int:
    """The rank that the axes which are written in the match call for."""
    ranks = [0]
    for node in walk.patterns(rule.patterns):
        for name, operand in node.operands if isinstance(node, c.OpPattern) else ():
            if name in ("axis", "axes", "perm"):
                written = (x.value for x in walk.patterns([operand]) if isinstance(x, c.Equals))
                numbers = (getattr(x, "value", None) for x in walk.expressions(written, rule.lets))
                ranks += [_length_for(n) for n in numbers if type(n) is int]
    # A mask is broadcast to the scores, so it has to be tried at their rank.
    if any(traits.ATTENTION.intersection(clause.operators) for clause in rule.replacements):
        parts = [*walk.patterns(rule.patterns)]
        if any(isinstance(part, c.OpPattern) and part.op == "Softmax" for part in parts):
            declared = (name.constraint for name in walk.bound_by(parts) if name.constraint)
            ranks += [len(constraint.shape or ()) for constraint in declared]
    return max(ranks)


def _length_for(index: int) -> int:
    return max(index + 1, -index)


def _lacks(call: c.Apply, arguments: list[Any]) -> Iterator[Lack]:
    name, first = call.function, arguments[0]
    if name in ("index", "slice"):
        bounds = arguments[1:3] if name == "slice" else _members(arguments[1])
        for k, bound in enumerate(bounds) if type(first) is list else ():
            if type(bound) is int:
                wanted = abs(bound) + 1 if name == "slice" else _length_for(bound)
                yield k, wanted - len(first), True
    elif len(arguments) > 1:
        others = _members(arguments[1]) if name in ("in", "not in") else arguments[1:]
        for k, other in enumerate(others):
            left, right = _span(first), _span(other)
            if left and right:
                counts = [*map(_counts, call.arguments[:2]), False]
                yield (k, 0), right[0] + _TURNS[name][0] - left[1], counts[0]
                yield (k, 1), left[0] + _TURNS[name][1] - right[1], counts[1]


def _members(item: Any) -> list[Any]:
    return item if type(item) is list else [item]


def _span(item: Any) -> t.Interval | None:
    """Of a number that the case has pinned down. Lists compare by their lengths first."""
    item = len(item) if type(item) is list else getattr(item, "number", item)
    if type(item) is Term:
        is_pinned = item.sort == INT and item.high - item.low <= _FEW and not t.has(item, "type")
        return t.interval(item) if is_pinned else None
    return (item, item) if isinstance(item, int | Fraction) and type(item) is not bool else None


@cache
def _counts(expression: c.Expression) -> bool:
    """Whether it plainly grows with a rank or a length, so that one sight of it is enough."""
    parts = walk.expressions([expression], {})
    return any(isinstance(part, c.Apply) and part.function in ("rank", "len") for part in parts)
