"""Alternatives that a member of a family cannot take, because its operator commutes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import traits
from rewrite_dsl.verification.generate.spelling import Alternative

_IGNORED = ("position", "name", "constraint")


def mirrored(rule: c.Rule) -> set[Alternative]:
    """Those that are an earlier one with its operands swapped. Other members need them."""
    if rule.declared_name in ("", rule.name):
        return set()
    choices = [part for part in walk.patterns(rule.patterns) if isinstance(part, c.Choice)]
    return {
        (choice.position, index)
        for choice in choices
        for index, option in enumerate(choice.options)
        if _form(option, {}) in [_form(x, {}) for y in choice.options[:index] for x in _swaps(y)]
    }


def _swaps(pattern: c.Pattern) -> list[c.Pattern]:
    """The pattern with the operands of one of its commutative nodes exchanged, in each way."""
    if isinstance(pattern, c.Capture | c.Shared | c.Guarded) and pattern.inner:
        return [replace(pattern, inner=inner) for inner in _swaps(pattern.inner)]
    if not isinstance(pattern, c.OpPattern):
        return []
    named = pattern.operands
    found: list[c.Pattern] = [
        replace(pattern, operands=(*named[:place], (name, swapped), *named[place + 1 :]))
        for place, (name, operand) in enumerate(named)
        for swapped in _swaps(operand)
    ]
    if pattern.op in traits.COMMUTATIVE:
        if len(named) == 2:
            named = (named[0][0], named[1][1]), (named[1][0], named[0][1])
        found.append(replace(pattern, operands=named, variadic=pattern.variadic[::-1]))
    return found


def _form(part: Any, numbers: dict[c.Variable, int]) -> Any:
    """Equal for patterns that differ only in their places, names and declarations."""
    if isinstance(part, tuple):
        return [_form(item, numbers) for item in part]
    if isinstance(part, c.Operator | c.Kind) or type(part).__module__ != c.__name__:
        return part
    if isinstance(part, c.Variable):
        if part in numbers:
            return numbers[part]
        numbers[part] = len(numbers)
    fields = (value for name, value in vars(part).items() if name not in _IGNORED)
    return type(part), [_form(value, numbers) for value in fields]
