"""A `setting` to its value: the one in the file, or the one that the user gives in its place."""

from __future__ import annotations

import numbers
from typing import Any

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import syntax
from rewrite_dsl.language.namespace import Namespace
from rewrite_dsl.language.vocabulary import CONSTANTS, DTYPE_CLASSES

_RESERVED = frozenset({*CONSTANTS, *DTYPE_CLASSES, "_", "cheaper"})


def declare_setting(space: Namespace, setting: syntax.Setting) -> None:
    at, name, value = setting.position, setting.name, written_value(setting.value)
    if name in _RESERVED or space.signature(name):
        space.error(at, f"`{name}` is built in; give the setting another name")
        return
    kind, given = _kind(value), space.rule_state.vocabulary.settings.get(name, value)
    if not kind:
        space.error(setting.value.position, "a setting is a plain number, string or list")
    elif _kind(given) != kind:
        space.error(at, f"`{name}` is {kind}, so it cannot be set to {given!r}")
    else:
        value = given
    space.module.settings[name] = _expression(at, value if kind else 0)
    space.module.settable.add(name)


def written_value(item: syntax.Expression) -> Any:
    match item:
        case syntax.Literal():
            return item.value
        case syntax.Unary(operator="-", operand=syntax.Literal(value=int() | float() as number)):
            return -number
        case syntax.List():
            return [written_value(part) for part in item.items]
    return None


def _kind(value: Any) -> str:
    """Empty for what no setting can be."""
    if isinstance(value, str):
        return "a string"
    if isinstance(value, list | tuple):
        return "a list" if all(map(_kind, value)) else ""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return "a number" if is_number and value == value else ""


def _expression(at: Position, value: Any) -> c.Expression:
    """Just what the value gives where it is written out."""
    if isinstance(value, list | tuple):
        return c.Apply(at, "list", tuple(_expression(at, item) for item in value))
    if isinstance(value, str):
        return c.Constant(at, value)
    return c.Constant(at, int(value) if isinstance(value, numbers.Integral) else float(value))
