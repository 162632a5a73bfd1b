"""Alternatives that come to the same formula are followed only once.

A norm can be written in thousands of ways, which have a handful of normal forms. So after each `|`
a case is summed up by the value, the names and the facts that it has so far. If another option of
that `|` has led to the same, the rest of the proof would be the same too, and the case is dropped.
"""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.proof.algebra import rebuilding
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import DeadEnd, Script
from rewrite_dsl.proof.symbolic.patterns import SymbolicMatch
from rewrite_dsl.proof.symbolic.values import Tensor

_MANY_CHOICES = 4


class EqualAlternatives:
    def __init__(self, rule: c.Rule) -> None:
        self._rule = rule
        self._seen: dict[Any, Script] = {}
        parts = list(walk.expressions_of(rule))
        self._read = {part.variable for part in parts if isinstance(part, c.Reference)}
        calls = {part.function for part in parts if isinstance(part, c.Apply)}
        choices = sum(isinstance(part, c.Choice) for part in walk.patterns(rule.patterns))
        # `attribute` and `producer` can tell apart two alternatives that have the same value.
        self._is_on = choices >= _MANY_CHOICES and not calls & {"attribute", "producer"}
        self._outside = cache(self._used_outside)

    def watch(self, match: SymbolicMatch) -> None:
        if self._is_on:
            match.on_choice = partial(self._after, match)

    def _used_outside(self, choice: c.Choice) -> set[c.Variable]:
        others = walk.patterns(self._rule.patterns, lambda part: part is not choice)
        return self._read.union(*map(walk.binds, others))

    def _after(self, match: SymbolicMatch, choice: c.Choice, before: Script, found: Any) -> None:
        """`before` is the script up to this `|`, and `found` the value of the option taken."""
        case = match.case
        if case.is_replaying:
            return
        outside, made = self._outside(choice), case.choices
        bound = [(name, x) for name, x in match.scope.values.items() if name in outside]
        if any(type(x) is Tensor and x.sizes is None and x.node for _, x in bound):
            return
        forms = frozenset((name, self._form(match, item)) for name, item in bound)
        facts = case.facts
        known = [facts.known, facts.leaves.items(), facts.tensors.items(), case.postponed]
        waiting = tuple(about for about, _ in match.waiting)
        key = (choice, before, self._form(match, found), forms, waiting, *map(frozenset, known))
        if case.choices == made and self._seen.setdefault(key, made) != made:
            raise DeadEnd

    def _form(self, match: SymbolicMatch, item: Any) -> Any:
        """A hashable summary, which is equal only for values that are equal."""
        case = match.case
        if type(item) is not Tensor:
            item = v.current(case, item)
            if type(item) is v.Listing:
                return item.length
            return (
                tuple(self._form(match, x) for x in item)
                if isinstance(item, list)
                else (item if not isinstance(item, dict | v.Node) else object())
            )
        dtype = case.facts.resolve(item.dtype)
        if item.name:
            return item.name, dtype, item.sizes is not None and tuple(v.shape_of(case, item))
        sizes = v.shape_of(case, item)
        with rebuilding.indices(sizes) as position:
            value, needs = case.noting(partial(v.element, case, item, position), closed=True)
        is_inferred = item.node and item.node.op == "Reshape" and item not in case.vouched
        return dtype, tuple(sizes), bool(is_inferred), value, frozenset(need for need, _ in needs)
