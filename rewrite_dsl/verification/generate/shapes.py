"""Declared shapes and list patterns: what they ask of a value, and what they learn from it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.language import checked as c
from rewrite_dsl.verification.generate.bindings import Bindings
from rewrite_dsl.verification.generate.decisions import Chooser
from rewrite_dsl.verification.generate.spelling import Argument, Items
from rewrite_dsl.verification.generate.state import Conflict, SizeRange

_RUN_LENGTHS = (0, 1, 1, 2, 2, 3)


def equality(left: c.Expression, value: Any) -> c.Expression:
    return c.Apply(left.position, "==", (left, c.Constant(left.position, value)))


class Unifier:
    """Gives the names in declared shapes and list patterns their values, and checks them."""

    def __init__(self, bindings: Bindings, size_range: SizeRange) -> None:
        self._bindings, self._size_range = bindings, size_range
        self._hopes: dict[c.Variable, Any] = {}  # sizes that readers want, which may yet change
        self.binders: dict[c.Variable, Argument] = {}
        self.postponed: list[c.Expression] = []

    def length(self, items: Items, *, hoped: bool = False) -> int | None:
        lengths = self._lengths(items, hoped=hoped)
        return None if None in lengths else sum(filter(None, lengths))

    def _lengths(self, items: Items, *, hoped: bool = False) -> list[int | None]:
        """How many values each item stands for; None for a run that is still open."""
        known = {**self._hopes, **self._bindings.numbers} if hoped else self._bindings.numbers

        def length(run: c.Run) -> int | None:
            values = known.get(run.variable) if run.variable else None
            return None if values is None else len(values)

        return [length(item) if isinstance(item, c.Run) else 1 for item in items]

    def _paired(
        self, items: Items, lengths: list[int | None], values: list[Any], draw: Chooser | None
    ) -> list[tuple[Any, Any]]:
        """Each item with its value, and each run with a list of them."""
        spare = len(values) - sum(filter(None, lengths))
        pairs = []
        for index, (item, length) in enumerate(zip(items, lengths, strict=True)):
            if length is None:
                length = draw.between(0, spare) if draw and None in lengths[index + 1 :] else spare
                spare -= length
            pairs.append((item, values[:length] if isinstance(item, c.Run) else values[0]))
            values = values[length:]
        return pairs

    def fit(
        self, items: Items, hint: Sequence[Any] | None, draw: Chooser, owner: Argument | None = None
    ) -> tuple[Any, ...]:
        """`hint`, overruled by what is known of `items`. With `owner`, open names are settled."""
        lengths = self._lengths(items, hoped=hint is None)
        length = sum(filter(None, lengths))
        if None in lengths:
            length = length + draw.pick(_RUN_LENGTHS) if hint is None else max(length, len(hint))
        wished = [*[None] * length, *(hint or ())][len(hint or ()) :]
        fitted: list[Any] = []
        for item, wish in self._paired(items, lengths, wished, draw):
            if isinstance(item, c.Run) and item.variable:
                fitted += self._run(c.Reference(item.position, item.variable), wish, owner)
            elif isinstance(item, c.Run):
                fitted += wish
            elif isinstance(item, c.Anything):
                fitted.append(wish)
            else:
                fitted.append(self._size(item, wish, draw, owner))
        return tuple(fitted)

    def _run(self, run: c.Reference, wish: list[Any], owner: Argument | None) -> list[Any]:
        if run.variable in self._bindings.numbers:
            return list(self._bindings.numbers[run.variable])
        hope = self._hopes.get(run.variable, ())
        if len(hope) == len(wish):
            wish = [old if new is None else new for old, new in zip(hope, wish, strict=True)]
        self._hopes[run.variable] = wish
        if owner and None not in wish:
            self.equate(run, wish, owner)
        return wish

    def _size(self, item: c.Expression, wish: Any, draw: Chooser, owner: Argument | None) -> Any:
        size = self._bindings.numbers.get(item.variable) if isinstance(item, c.Reference) else None
        if type(size) is int:
            return size  # the commonest case, which needs no evaluator
        names = self._bindings.unbound(item)
        if names and owner is None:
            if not isinstance(item, c.Reference):
                return self._hoped_size(item, names, wish, draw)
            if wish is not None:
                self._hopes[item.variable] = wish
            return self._hopes.get(item.variable)
        if names and owner:
            self.settle(item, wish, draw, owner)
        try:
            return self._bindings.evaluate(item)
        except UnknownError:
            return wish

    def _hoped_size(
        self, item: c.Expression, names: list[c.Variable], wish: Any, draw: Chooser
    ) -> Any:
        """A size that a formula such as `2 * R` can come to, for the inputs to aim at."""
        if any(name.kind is not c.Kind.DIM for name in names):
            return wish
        self._choose(item, names, wish, draw)
        try:
            return self._bindings.evaluate(item)
        except UnknownError:
            return wish
        finally:
            self._hopes.update({name: self._bindings.numbers.pop(name) for name in names})

    def settle(self, item: c.Expression, wish: Any, draw: Chooser, owner: Argument) -> None:
        """Give the open names in `item` values, so that it comes to `wish` if it can."""
        names = [
            name
            for name in self._bindings.unbound(item)
            if name not in self._bindings.spelling.terms
        ]
        self.binders.update(dict.fromkeys(names, owner))
        self._choose(item, names, wish, draw)

    def _choose(
        self, item: c.Expression, names: list[c.Variable], wish: Any, draw: Chooser
    ) -> None:
        numbers = self._bindings.numbers
        if isinstance(item, c.Reference) and names == [item.variable] and wish is not None:
            numbers[item.variable] = wish
            return
        free = [name for name in names if name not in self._hopes]
        for name in names:
            if name.kind is c.Kind.DIMS:
                hope = self._hopes.get(name, [None])
                numbers[name] = [
                    draw.pick(self._size_range.sizes) if s is None else s for s in hope
                ]
            elif name in self._hopes:
                numbers[name] = self._hopes[name]
            else:
                numbers[name] = draw.pick(self._size_range.sizes)
        if isinstance(wish, int) and 0 < len(free) < 3 and not self._bindings.unbound(item):
            drawn = {name: numbers[name] for name in free}
            sizes = draw.shuffled([n for n in range(1, wish + 1) if wish % n == 0 or n < 4])
            for guess in itertools.product([*sizes, 2 * wish], repeat=len(free)):
                numbers.update(zip(free, guess, strict=True))
                if self._bindings.holds(equality(item, wish)):
                    return
            numbers.update(drawn)

    def bind(self, items: Items, actual: Sequence[Any], term: Argument) -> None:
        """Learn the open names from a value's shape or contents, and check the rest."""
        lengths = self._lengths(items)
        least = sum(filter(None, lengths))
        if len(actual) < least or (len(actual) > least and None not in lengths):
            place = f"declared at {items[0].position}" if items else "0"
            runs = [item.variable for item in items if isinstance(item, c.Run) and item.variable]
            raise Conflict(f"no value has the rank or length {place}", [term, *runs])
        for item, value in self._paired(items, lengths, list(actual), None):
            if isinstance(item, c.Run) and item.variable:
                self.equate(c.Reference(item.position, item.variable), value, term)
            elif not isinstance(item, c.Run | c.Anything):
                self.equate(item, value, term)

    def equate(self, item: c.Expression, value: Any, term: Argument) -> None:
        names = self._bindings.unbound(item)
        if isinstance(item, c.Reference) and names == [item.variable]:
            self._bindings.numbers[item.variable] = value
            self.binders[item.variable] = term
        elif (
            isinstance(item, c.Reference)
            and self._bindings.numbers.get(item.variable, ...) == value
        ):
            return
        elif names:
            self.postponed.append(equality(item, value))
        elif not self._bindings.holds(condition := equality(item, value)):
            why = f"no value fits what is declared at {item.position}"
            raise Conflict(why, [term, *self._bindings.variables(item)], condition)
