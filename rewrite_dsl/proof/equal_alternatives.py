"""Alternatives that come to the same formula are followed only once.

A norm can be written in thousands of ways, which have a handful of normal forms. So after each `|`
a case is summed up by the value, the names and the facts that it has so far. If another option of
that `|` has led to the same, the rest of the proof would be the same too, and the case is dropped.
What all the options have in common is matched before the `|`, so that its ways are added to theirs
and not multiplied.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from rewrite_dsl.language import arithmetic, walk
from rewrite_dsl.language import checked as c
from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic, masks, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import Value
from rewrite_dsl.proof.deciding.facts import Knowledge
from rewrite_dsl.proof.symbolic import uses
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import DeadEnd
from rewrite_dsl.proof.symbolic.patterns import SymbolicMatch
from rewrite_dsl.proof.symbolic.progress import Script
from rewrite_dsl.proof.symbolic.values import Tensor

_MANY_CHOICES = 4
_FIRST_TRIES, _TRIES_PER_HIT = 100, 4  # a summary costs about as much as a case
_NEUTRAL = {"+": 0, "*": 1}


class EqualAlternatives:
    def __init__(self, match: SymbolicMatch) -> None:
        self._match, self._case, self._rule = match, match.case, match.rule
        self._seen: dict[Any, Script] = {}
        self._tries: Counter[c.Choice] = Counter()
        self._hits: Counter[c.Choice] = Counter()
        self._expressions = list(walk.expressions_of(self._rule))
        self._patterns = list(walk.patterns(self._rule.patterns))
        self._outside, self._always = cache(self._used_outside), cache(self._always_matched)
        self._special = cache(self._special_cases)

    def watch(self) -> None:
        calls = {part.function for part in self._expressions if isinstance(part, c.Apply)}
        choices = sum(isinstance(part, c.Choice) for part in self._patterns)
        # `attribute` and `producer` can tell apart two alternatives that have the same value.
        if choices >= _MANY_CHOICES and not calls & {"attribute", "producer"}:
            self._match.on_choice, self._match.in_common = self._after, cache(self._in_common)

    def _in_common(self, pattern: c.Pattern) -> list[c.Capture]:
        while isinstance(pattern, c.Guarded | c.Shared):
            pattern = pattern.inner
        return self._always(pattern) if isinstance(pattern, c.Choice) else []

    def _always_matched(self, part: walk.Part) -> list[c.Capture]:
        """The outermost named nodes that every match of it has."""
        if isinstance(part, c.Run | c.Each):
            return []
        if isinstance(part, c.Capture) and _is_node(part):
            return [part]
        found = [self._always(inner) for inner in walk.subpatterns(part)]
        if not isinstance(part, c.Choice):
            return [*dict.fromkeys(name for names in found for name in names)]
        first, *others = [self._with_inner(names) for names in found]
        return [name for name in first if all(name in names for names in others)]

    def _with_inner(self, names: list[c.Capture]) -> list[c.Capture]:
        rows = ([*self._with_inner(self._always(x.inner)), x] for x in names if x.inner)
        return [*dict.fromkeys(name for row in rows for name in row)]

    def _special_cases(self, choice: c.Choice) -> dict[c.Pattern, c.Variable]:
        """In `x * s | x`, the second is the first with an `s` of 1, if that is its default."""
        found: dict[c.Pattern, c.Variable] = {}
        for whole in choice.options:
            terms = whole.terms if isinstance(whole, c.Arithmetic) else ()
            for (sign, kept), (_, number) in (terms, terms[::-1]) if len(terms) == 2 else ():
                if sign > 0 and arithmetic.is_optional(number):
                    assert isinstance(number, c.Capture) and isinstance(whole, c.Arithmetic)
                    name = number.variable
                    is_neutral = getattr(name.default, "value", None) == _NEUTRAL[whole.operator]
                    if is_neutral and not name.constraint and uses.is_only_a_term(self._rule, name):
                        found |= {x: name for x in choice.options if _is_same(x, kept)}
        return found

    def _used_outside(self, choice: c.Choice, *, is_waiting: bool) -> set[c.Variable]:
        """The names that the rest of a case depends on. A guard that waits may read any."""
        rule = self._rule
        others = [*walk.patterns(rule.patterns, lambda part: part is not choice)]
        tests = (_tests(part) for part in (self._patterns if is_waiting else others))
        declared = [c.Capture(x.position, x) for x in walk.bound_by(rule.patterns)]
        conditions = sum(tests, (*rule.conditions, *filter(None, [rule.computed_tolerance])))
        rest = replace(rule, roots=tuple(declared), repeat=None, conditions=conditions)
        read = {x.variable for x in walk.expressions_of(rest) if isinstance(x, c.Reference)}
        return read.union(*(walk.binds(part) for part in others if not _is_decided(part)))

    def _after(self, choice: c.Choice, before: Script, found: Any) -> None:
        """`before` is the script up to this `|`, and `found` the value of the option taken."""
        match, case, made = self._match, self._case, self._case.choices
        special = self._special(choice)
        numbers = (match.scope.values.get(name) for name in special.values())
        case.neutral.update(number.name for number in numbers if number)
        if choice.options[made[len(before)]] in special and type(found) is Tensor:
            case.assume(logic.negation(types.among(v.dtype_of(case, found), dtypes.FLOATING)))
        tries = self._tries[choice]
        if case.is_replaying or tries > _FIRST_TRIES + _TRIES_PER_HIT * self._hits[choice]:
            return
        self._tries[choice] += 1
        outside = self._outside(choice, is_waiting=bool(match.waiting))
        names = [name for name in match.scope.values if name in outside]
        case.is_summing_up = True
        try:
            items = [found, *map(match.scope.values.get, names)]
            forms = case.without_choices(lambda: [*map(self._form, items)])
        finally:
            case.is_summing_up = False
        if forms:
            state = frozenset(zip([None, *names], forms, strict=True)), _summary(case.facts)
            ranks = frozenset((_names(tensors), rank) for tensors, rank in case.ranks.items())
            waiting = tuple(about for about, _ in match.waiting), frozenset(case.postponed)
            if self._seen.setdefault((choice, before, state, ranks, waiting), made) != made:
                self._hits[choice] += 1
                raise DeadEnd

    def _form(self, item: Any) -> Any:
        """A hashable summary, which is equal only for values that are equal."""
        case = self._case
        if type(item) is not Tensor:
            item = v.current(case, item)
            if type(item) is v.Listing:
                return item.length
            if isinstance(item, list):
                return tuple(map(self._form, item))
            return object() if isinstance(item, dict | v.Node) else item
        dtype = case.facts.resolve(item.dtype)
        if item.name:
            is_ranked = item.sizes is not None and len(item.sizes) + 1
            return item.name, dtype, is_ranked, *map(case.facts.resolve, v.full_sizes(item))
        if item.padding and item.sizes is None:
            whole = self._form(replace(item, sizes=item.padding.sizes, padding=None))
            return whole, item.padding.least, _names(item.padding.sources)
        sizes = v.shape_of(case, item)
        with rebuilding.indices(sizes) as position:
            value, needs = case.noting(partial(v.element, case, item, position), closed=True)
            value = masks.as_formula(value)
            parts = logic.conjuncts(case.facts.resolve(logic.both(*(need for need, _ in needs))))
            defined = case.facts_with(logic.both(*(x for x in parts if not t.owners(x)))).settled()
            formulas = (
                _summary(defined),
                defined.resolve(value),
                _plainer(map(defined.resolve, parts)),
            )
        is_inferred = item.node and item.node.op == "Reshape" and item not in case.vouched
        return dtype, tuple(sizes), bool(is_inferred), formulas


def _is_same(a: c.Pattern, b: c.Pattern) -> bool:
    if isinstance(a, c.Capture) and isinstance(b, c.Capture):
        return a.variable is b.variable
    return a is b


def _names(tensors: frozenset[Tensor]) -> frozenset[str]:
    return frozenset(tensor.name for tensor in tensors)


def _summary(facts: Knowledge) -> Any:
    return facts.is_absurd or (
        *map(frozenset, (facts.known, facts.leaves.items(), facts.tensors.items())),
    )


def _plainer(needs: Iterable[Value]) -> Value:
    """With one form for `v > 0`, which a root and a power each need in their own way."""
    found = set(logic.conjuncts(logic.both(*needs)))
    for need in [need for need in found if t.is_a(need, "ge")]:
        ways = logic.truth(need.args[0]), logic.less(0, need.args[0])
        if found.intersection(ways):
            found = found - {need, *ways} | {ways[1]}
    return frozenset(found)


def _tests(part: walk.Part) -> tuple[c.Expression, ...]:
    if isinstance(part, c.Equals):
        return (part.value,)
    return part.conditions if isinstance(part, c.Guarded) else ()


def _is_decided(part: walk.Part) -> bool:
    """A name for arithmetic on two other names is the same whenever it is matched."""
    if not isinstance(part, c.Capture) or part.variable.constraint:
        return False
    terms = [term for _, term in part.inner.terms] if isinstance(part.inner, c.Arithmetic) else []
    return len(terms) == 2 and all(isinstance(term, c.Capture) for term in terms)


def _is_node(pattern: c.Pattern) -> bool:
    return all(isinstance(part, c.OpPattern | c.Arithmetic) for part in walk.outermost(pattern))
