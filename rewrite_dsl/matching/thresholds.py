"""Where a pattern matches only as it is written.

A nearby number or another grouping changes a value by a rounding. That is harmless, unless an
operator such as `Greater` or `Floor` turns it into a jump.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes, traits

_exact: WeakKeyDictionary[c.Rule, frozenset[walk.Part]] = WeakKeyDictionary()


def exact_parts(rule: c.Rule) -> frozenset[walk.Part]:
    """The parts of the match from which an operator that jumps gets its operands."""
    if rule not in _exact:
        jumping = filter(_jumps, walk.patterns(rule.patterns))
        parts = list(walk.patterns(jumping))
        for part in parts:  # `a * b * c` as written holds a product `a * b` of its own
            if isinstance(part, c.Arithmetic):
                parts += [side for _, side in part.as_written.operands]
        _exact[rule] = frozenset(parts)
    return _exact[rule]


def _jumps(part: walk.Part) -> bool:
    if not isinstance(part, c.OpPattern):
        return False
    if part.op != "Cast":
        return part.op in traits.JUMPS
    types = walk.patterns(operand for name, operand in part.operands if name == "to")
    named = (x.value for x in types if isinstance(x, c.Equals))
    return any(isinstance(x, c.Constant) and x.value not in dtypes.FLOATING for x in named)
