"""A rule's expressions with its runs and comprehensions written out, element by element.

A condition can be solved only for an element that it names. Only the generator sees this form.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import checked as c
from rewrite_dsl.verification.instances.copies import Copier

_JOINS = {"all": "and", "any": "or"}
Runs = tuple[tuple[c.Variable, tuple[c.Capture, ...]], ...]


@lru_cache(maxsize=256)
def unrolled(rule: c.Rule, runs: Runs, guards: tuple[c.Guarded, ...]) -> c.Rule:
    """The conditions of the `guards` become the rule's own."""
    lists = {
        run: _list(run.position, (c.Reference(x.position, x.variable) for x in elements))
        for run, elements in runs
    }
    copy = _Unroller(rule.lets, lists).copy
    conditions = (*rule.conditions, *(x for guard in guards for x in guard.conditions))
    return replace(
        rule,
        conditions=copy(conditions),
        replacements=copy(rule.replacements),
        assumptions=copy(rule.assumptions),
    )


class _Unroller(Copier):
    def __init__(
        self, lets: dict[c.Variable, c.Expression], known: Mapping[c.Variable, c.Expression]
    ) -> None:
        super().__init__(lets)
        self._known = known  # the runs, and the items of the comprehensions around

    def made(self, part: Any) -> Any:
        if isinstance(part, c.Reference) and part.variable in self._known:
            return self._known[part.variable]
        if isinstance(part, c.Comprehension) and (rounds := self._rounds(part)):
            return _list(part.position, (unroller.copy(part.body) for unroller in rounds))
        copy = super().made(part)
        return self._simplified(copy) if isinstance(copy, c.Apply) else copy

    def _rounds(self, loop: c.Comprehension) -> list[_Unroller]:
        """No rounds unless the text tells them all."""
        members = None if loop.condition else self._members(self.copy(loop.source))
        rounds = []
        for member in members or ():
            row = [member] if len(loop.items) == 1 else self._members(member)
            if row is None or len(row) != len(loop.items):
                return []
            items = dict(zip(loop.items, row, strict=True))
            rounds.append(_Unroller(self.lets, {**self._known, **items}))
        return rounds

    def _members(self, expression: c.Expression) -> Sequence[c.Expression] | None:
        """The members of a list whose length is plain from its text."""
        while isinstance(expression, c.Reference) and expression.variable in self.lets:
            expression = self.lets[expression.variable]
        if not (isinstance(expression, c.Apply) and expression.function == "list"):
            return None
        parts = expression.arguments
        spreads = (
            isinstance(x, c.Apply) and (x.function, len(x.arguments)) == ("*", 1) for x in parts
        )
        return None if any(spreads) else parts

    def _simplified(self, call: c.Apply) -> c.Expression:
        """Without the detour through a list, which would hide the elements from a repair."""
        at, name = call.position, call.function
        lists = [self._members(part) for part in call.arguments]
        if call.host or not lists or (first := lists[0]) is None:
            return call
        if name in ("len", "present"):
            return c.Constant(at, len(first) if name == "len" else bool(first))
        if name in _JOINS and first:
            return c.Apply(at, _JOINS[name], tuple(first))
        if name == "index" and isinstance(index := call.arguments[1], c.Constant):
            return first[index.value] if index.value in range(len(first)) else call
        if name == "enumerate":
            lists.insert(0, [c.Constant(at, place) for place in range(len(first))])
        columns = [x for x in lists if x is not None and len(x) == len(first)]
        if name in ("enumerate", "zip") and len(columns) == len(lists):
            return _list(at, (_list(at, row) for row in zip(*columns, strict=True)))
        return call


def _list(position: Position, members: Iterable[c.Expression]) -> c.Apply:
    return c.Apply(position, "list", tuple(members))
