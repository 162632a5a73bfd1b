"""Names that a rule uses in so few ways that one case can stand for several."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import traits
from rewrite_dsl.proof.symbolic.evaluate import conjuncts


def is_only_a_term(rule: c.Rule, name: c.Variable) -> bool:
    """It is matched in one place, and read only by arithmetic."""
    calls = ("+", "-", "*", "/")
    is_term = (_is_call(user, *calls) for user in _users(rule, name))
    return len(_places(rule, name)) == 1 and all(is_term)


@lru_cache(maxsize=64)
def is_unordered(rule: c.Rule, name: c.Variable) -> bool:
    """It is only the axes of reductions, counted, or used as in `sorted(items[axes])`."""
    for node, part in _places(rule, name):
        is_reduction = isinstance(node, c.OpPattern) and node.op in traits.UNORDERED_AXES
        if not is_reduction or dict(getattr(node, "operands", ())).get("axes") is not part:
            return False
    return all(
        _is_call(user, "len", "present")
        or (
            isinstance(user, c.Apply)
            and _is_call(user, "index")
            and _is_call(user.arguments[0], "range")
            and all(_is_call(outer, "sorted") for outer in _users(rule, user))
        )
        for user in _users(rule, name)
    )


def on_axes(rule: c.Rule) -> list[tuple[c.Expression, set[c.Variable]]]:
    """The conditions on a set of axes, each with the names of the match that it reads."""
    bound, found = walk.bound_by(rule.patterns), []
    for condition in (part for whole in rule.conditions for part in conjuncts(whole)):
        parts = [*walk.expressions([condition], rule.lets)]
        names = bound.intersection(x.variable for x in parts if isinstance(x, c.Reference))
        attributes = [name for name in names if name.kind is c.Kind.ATTR]
        is_plain = not any(isinstance(part, c.Build) for part in parts)
        if is_plain and attributes and all(is_unordered(rule, name) for name in attributes):
            found.append((condition, names))
    return found


def _is_call(expression: c.Expression | None, *functions: str) -> bool:
    is_plain = isinstance(expression, c.Apply) and not expression.host
    return is_plain and getattr(expression, "function", "") in functions


def _places(rule: c.Rule, name: c.Variable) -> list[tuple[walk.Part, walk.Part]]:
    """The patterns that bind it, each after the one that it is a part of."""
    pairs = ((x, part) for x in walk.patterns(rule.patterns) for part in walk.subpatterns(x))
    return [pair for pair in pairs if name in walk.binds(pair[1])]


def _users(rule: c.Rule, used: c.Variable | c.Expression) -> Iterator[c.Expression | None]:
    """The expressions that it is an argument of. None stands for any other use."""
    everything = [*walk.expressions_of(rule)]
    if rule.computed_tolerance:
        everything += walk.expressions([rule.computed_tolerance], rule.lets)
    whole = [value for clause in rule.replacements for value in clause.values]
    whole += [x.value for x in walk.patterns(rule.patterns) if isinstance(x, c.Equals)]
    for part in everything:
        if part is used or (isinstance(part, c.Reference) and part.variable is used):
            users: list[c.Expression | None] = [None] * (part in whole)
            users += [x for x in everything if part in walk.subexpressions(x)]
            lets = [name for name, value in rule.lets.items() if value is part]
            yield from users or ([] if lets else [None])
            for name in lets:
                yield from _users(rule, name)
