"""Declared shapes and list patterns: what they ask of a value, and what they learn from it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.language import checked as c
from rewrite_dsl.verify.generate.facts import Facts
from rewrite_dsl.verify.generate.genes import Stream
from rewrite_dsl.verify.generate.plan import Items, Term
from rewrite_dsl.verify.generate.state import Conflict, Scale

_RUN_LENGTHS = (0, 1, 1, 2, 2, 3)


def equality(left: c.Expression, value: Any) -> c.Expression:
    return c.Apply(left.position, "==", (left, c.Constant(left.position, value)))


class Unifier:
    def __init__(self, facts: Facts, scale: Scale) -> None:
        self._facts, self._scale = facts, scale
        self._hopes: dict[c.Variable, Any] = {}  # sizes that readers asked for, not yet binding
        self.binders: dict[c.Variable, Term] = {}
        self.postponed: list[c.Expression] = []

    def length(self, items: Items) -> int | None:
        run = _run_of(items)
        if run is None:
            return len(items)
        known = self._facts.numbers.get(run.variable) if run.variable else None
        return None if known is None else len(items) - 1 + len(known)

    def fit(
        self, items: Items, hint: Sequence[Any] | None, draw: Stream, owner: Term | None = None
    ) -> tuple[Any, ...]:
        """`hint`, overruled by what is known of `items`. With `owner`, open names are settled."""
        length = self.length(items)
        if length is None:
            length = len(items) - 1 + draw.pick(_RUN_LENGTHS) if hint is None else len(hint)
            length = max(length, len(items) - 1)
        wished = [*[None] * length, *(hint or ())][len(hint or ()) :]
        fitted: list[Any] = []
        for item, wish in _paired(items, wished):
            if isinstance(item, c.Run):
                fitted += self._facts.numbers.get(item.variable, wish) if item.variable else wish
            elif isinstance(item, c.Anything):
                fitted.append(wish)
            else:
                fitted.append(self._size(item, wish, draw, owner))
        return tuple(fitted)

    def _size(self, item: c.Expression, wish: Any, draw: Stream, owner: Term | None) -> Any:
        names = self._facts.unbound(item)
        if names and owner is None:
            if not isinstance(item, c.Reference):
                return wish
            if wish is not None:
                self._hopes[item.variable] = wish
            return self._hopes.get(item.variable)
        if names and owner:
            self.settle(item, wish, draw, owner)
        try:
            return self._facts.evaluate(item)
        except UnknownError:
            return wish

    def settle(self, item: c.Expression, wish: Any, draw: Stream, owner: Term) -> None:
        """Give the open names in `item` values, so that it comes to `wish` if it can."""
        numbers = self._facts.numbers
        names = [name for name in self._facts.unbound(item) if name not in self._facts.plan.terms]
        self.binders.update(dict.fromkeys(names, owner))
        if isinstance(item, c.Reference) and names == [item.variable] and wish is not None:
            numbers[item.variable] = wish
            return
        free = [name for name in names if name not in self._hopes]
        for name in names:
            size = self._hopes[name] if name in self._hopes else draw.pick(self._scale.sizes)
            numbers[name] = [size] if name.kind is c.Kind.DIMS else size
        if isinstance(wish, int) and 0 < len(free) < 3 and not self._facts.unbound(item):
            drawn = {name: numbers[name] for name in free}
            sizes = draw.shuffled([n for n in range(1, wish + 1) if wish % n == 0 or n < 4])
            for guess in itertools.product([*sizes, 2 * wish], repeat=len(free)):
                numbers.update(zip(free, guess, strict=True))
                if self._facts.holds(equality(item, wish)):
                    return
            numbers.update(drawn)

    def bind(self, items: Items, actual: Sequence[Any], term: Term) -> None:
        """Learn the open names from a value's shape or contents, and check the rest."""
        has_run = _run_of(items) is not None
        if len(actual) < len(items) - has_run or (len(actual) > len(items) and not has_run):
            raise Conflict(
                f"a value cannot have the rank or length declared at {items[0].position}"
                if items
                else "a value cannot have rank 0",
                [term],
            )
        for item, value in _paired(items, list(actual)):
            if isinstance(item, c.Run) and item.variable:
                self.equate(c.Reference(item.position, item.variable), value, term)
            elif not isinstance(item, c.Run | c.Anything):
                self.equate(item, value, term)

    def equate(self, item: c.Expression, value: Any, term: Term) -> None:
        names = self._facts.unbound(item)
        if isinstance(item, c.Reference) and names == [item.variable]:
            self._facts.numbers[item.variable] = value
            self.binders[item.variable] = term
        elif isinstance(item, c.Reference) and self._facts.numbers.get(item.variable, ...) == value:
            return
        elif names:
            self.postponed.append(equality(item, value))
        elif not self._facts.holds(condition := equality(item, value)):
            why = f"no value fits what is declared at {item.position}"
            raise Conflict(why, [term, *self._facts.variables(item)], condition)


def _run_of(items: Items) -> c.Run | None:
    return next((item for item in items if isinstance(item, c.Run)), None)


def _paired(items: Items, values: list[Any]) -> list[tuple[Any, Any]]:
    """Each item with its value, or a run with its list of them."""
    run = _run_of(items)
    if run is not None:
        start = items.index(run)
        stop = len(values) - (len(items) - start - 1)
        values = [*values[:start], values[start:stop], *values[stop:]]
    return list(zip(items, values, strict=True))
