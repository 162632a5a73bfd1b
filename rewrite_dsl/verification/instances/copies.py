"""Copies of the parts of a rule that repeat, with variables of their own for each element."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk


class Copier:
    """Copies patterns and expressions. The `private` variables and all lets become new ones."""

    def __init__(
        self,
        lets: dict[c.Variable, c.Expression],
        private: Iterable[c.Variable] = (),
        elements: Mapping[c.Variable, c.Capture] | None = None,
    ) -> None:
        """New lets are added to `lets`. Each of `elements` takes the place of its variable."""
        self.lets, self._private, self._elements = lets, frozenset(private), elements or {}
        self._copies: dict[Any, Any] = {name: x.variable for name, x in self._elements.items()}

    def copy(self, part: Any) -> Any:
        if isinstance(part, tuple | frozenset):
            return type(part)(map(self.copy, part))
        if isinstance(part, c.Operator | c.Kind) or type(part).__module__ != c.__name__:
            return part
        if part not in self._copies:
            self._copies[part] = self.made(part)
        return self._copies[part]

    def made(self, part: Any) -> Any:
        if isinstance(part, c.Variable):
            return self._variable(part) if part in self._private or part in self.lets else part
        if isinstance(part, c.Capture) and part.variable in self._elements:
            return self._elements[part.variable]
        if isinstance(part, c.Capture) and part.variable not in self._private:
            return part
        return type(part)(**{name: self.copy(value) for name, value in vars(part).items()})

    def _variable(self, variable: c.Variable) -> c.Variable:
        # Filed before it is complete, as two declarations may read each other.
        copy = self._copies[variable] = replace(variable)
        for name in ("constraint", "default"):
            object.__setattr__(copy, name, self.copy(getattr(variable, name)))
        if variable in self.lets:
            self.lets[copy] = self.copy(self.lets[variable])
        return copy


class Copies:
    """Those of one rule. Each is made once, as much is cached by the identity of a part."""

    def __init__(self, rule: c.Rule) -> None:
        self.rule = replace(rule, lets=dict(rule.lets))  # the lets of the copies join its own
        parts = walk.patterns(rule.patterns)
        self.repeated = {run.variable for x in parts if isinstance(x, c.Each) for run in x.runs}
        self.elements, self.body = cache(self._elements), cache(self._body)

    @staticmethod
    def _elements(run: c.Variable, source: c.Pattern | None, length: int) -> tuple[c.Capture, ...]:
        """A name for each element of a run. With a `source`, they are all that node's outputs."""
        names = tuple(replace(run, name=f"{run.name}{i}", kind=run.element) for i in range(length))
        node = c.Variable(run.position, run.name, c.Kind.NODE)
        return tuple(
            c.Capture(run.position, name, source and _output(source, place, node, names))
            for place, name in enumerate(names)
        )

    def _body(self, each: c.Each, row: tuple[c.Capture, ...]) -> c.Pattern:
        """What is repeated, for one element of each of its runs."""
        copier = Copier(self.rule.lets, each.private, dict(zip(each.items, row, strict=True)))
        body: c.Pattern = copier.copy(each.inner)
        return body


copies_of = lru_cache(maxsize=64)(Copies)


def _output(
    pattern: c.Pattern, place: int, node: c.Variable, outputs: tuple[c.Variable, ...]
) -> c.Pattern:
    if isinstance(pattern, c.Shared):
        return replace(pattern, inner=_output(pattern.inner, place, node, outputs))
    assert isinstance(pattern, c.OpPattern)
    return replace(pattern, output=place, node=node, siblings=outputs)
