"""Which conditions a sketch can meet, and what the others ask of the model around it.

A sketch knows every size and has no surroundings. Both come later, and the engine judges them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk


@lru_cache(maxsize=1024)
def testable(owner: c.Rule | c.Guarded, rule: c.Rule) -> tuple[c.Expression, ...]:
    return tuple(
        condition
        for condition in conjuncts(owner.conditions, rule)
        if not _calls(condition, rule, "producer", "readers")
        and not _denies_knowledge(condition, rule)
    )


@lru_cache(maxsize=64)
def neighbours(rule: c.Rule, function: str) -> list[str]:
    """The words in the conditions that call `producer` or `readers`: operators to try there."""
    asking = [condition for condition in _all(rule) if _calls(condition, rule, function)]
    constants = [x.value for x in walk.expressions(asking, rule.lets) if isinstance(x, c.Constant)]
    return [word for word in constants if isinstance(word, str)]


@lru_cache(maxsize=64)
def wants_producers(rule: c.Rule) -> bool:
    """Whether a `where` or a `when` asks for a value that some node computes."""
    whens = conjuncts(filter(None, (clause.condition for clause in rule.replacements)), rule)
    return any(
        isinstance(condition, c.Apply)
        and condition.function == "!="
        and _calls(condition, rule, "producer")
        and any(isinstance(side, c.Constant) and side.value == "" for side in condition.arguments)
        for condition in (*_all(rule), *whens)
    )


@lru_cache(maxsize=64)
def wants_unknowns(rule: c.Rule) -> bool:
    """Whether the rule fires only where something is not known. An `or` leaves another way."""
    return any(
        _denies_knowledge(condition, rule) and not _is_either(condition) for condition in _all(rule)
    )


def _is_either(condition: c.Expression) -> bool:
    return isinstance(condition, c.Apply) and condition.function == "or"


def _all(rule: c.Rule) -> Iterator[c.Expression]:
    yield from conjuncts(rule.conditions, rule)
    for part in walk.patterns(rule.roots):
        if isinstance(part, c.Guarded):
            yield from conjuncts(part.conditions, rule)


def conjuncts(conditions: Iterable[c.Expression], rule: c.Rule) -> Iterator[c.Expression]:
    for condition in conditions:
        while isinstance(condition, c.Reference) and condition.variable in rule.lets:
            condition = rule.lets[condition.variable]
        if isinstance(condition, c.Apply) and condition.function == "and":
            yield from conjuncts(condition.arguments, rule)
        else:
            yield condition


def _denies_knowledge(condition: c.Expression, rule: c.Rule) -> bool:
    return any(_calls(part, rule, "static", "known") for part in _calls(condition, rule, "not"))


def _calls(expression: c.Expression, rule: c.Rule, *functions: str) -> list[c.Apply]:
    parts = walk.expressions([expression], rule.lets)
    return [part for part in parts if isinstance(part, c.Apply) and part.function in functions]
