"""`cheaper` in a `when`, which only the engine answers.

The condition is checked twice over: as it reads if the replacement is cheaper, and as it reads if
not. Tests and proofs see only the first, which holds wherever the second does.
"""

from __future__ import annotations

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import syntax
from rewrite_dsl.language.expressions import lower_expression
from rewrite_dsl.language.namespace import Namespace

Reading = c.Expression | bool
Readings = tuple[Reading, Reading]


def readings(space: Namespace, item: syntax.Expression) -> Readings:
    """If cheaper, and if not. They are one object where the condition does not ask."""
    if isinstance(item, syntax.Name) and item.name == "cheaper" and item.name not in space.names:
        return True, False
    if not (isinstance(item, syntax.Binary) and item.operator in ("and", "or")):
        return (lower_expression(space, item),) * 2
    with space.rule_state.deeper(item.position):
        left, right = readings(space, item.left), readings(space, item.right)
    return joined(item.position, item.operator, left, right)


def joined(at: Position, word: str, left: Readings, right: Readings) -> Readings:
    cheap = _joined(at, word, left[0], right[0])
    asks = left[0] is not left[1] or right[0] is not right[1]
    return cheap, _joined(at, word, left[1], right[1]) if asks else cheap


def _joined(at: Position, word: str, left: Reading, right: Reading) -> Reading:
    decisive = word == "or"
    if isinstance(left, bool):
        return left if left is decisive else right
    if isinstance(right, bool):
        return right if right is decisive else left
    return c.Apply(at, word, (left, right))
