"""A rule that repeats, as a plain one for some lengths of its runs.

Only the generator sees the plain rule. The engine runs the rule as it was written.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import schemas
from rewrite_dsl.verification.generate.bindings import closed_value
from rewrite_dsl.verification.generate.conditions import testable
from rewrite_dsl.verification.generate.decisions import Chooser

_SHORT = (2, 1, 2, 3, 3)
_DRAWS = 8  # of lengths, until the conditions on lengths alone hold
_JOINS = {"all": "and", "any": "or"}


def unrolled(rule: c.Rule, draw: Chooser, long_runs: Sequence[int]) -> c.Rule:
    """The rule itself if it repeats nothing. A run at times has a length in `long_runs`."""
    plain, runs = rule, _runs(rule)
    for attempt in range(_DRAWS if runs else 0):
        lengths = tuple(
            draw.pick(long_runs if draw.chance(0.1 + 0.1 * attempt) else short)
            for short in runs.values()
        )
        plain = _with_lengths(rule, lengths)
        if _may_hold(plain):
            break
    return plain


@lru_cache(maxsize=64)
def _runs(rule: c.Rule) -> dict[c.Variable, tuple[int, ...]]:
    """The runs to unroll, each with its usual lengths."""
    found: dict[c.Variable | None, tuple[int, ...]] = {}
    parts = list(walk.patterns(rule.patterns))
    # A condition on each input of a plain run can be solved only input by input.
    if any(isinstance(x, c.Comprehension) for x in walk.expressions(rule.conditions, rule.lets)):
        for inputs in (part.variadic for part in parts if isinstance(part, c.OpPattern)):
            runs = (item.variable for item in inputs if isinstance(item, c.Run))
            found |= dict.fromkeys(runs, _SHORT + (0, 0) * (len(inputs) > 1))
    for part in parts:
        if isinstance(part, c.Each):
            found |= dict.fromkeys((run.variable for run in part.runs), _SHORT)
        elif isinstance(part, c.Run) and part.inner:
            found[part.variable] = _SHORT
    return {variable: lengths for variable, lengths in found.items() if variable}


@lru_cache(maxsize=64)
def _with_lengths(rule: c.Rule, lengths: tuple[int, ...]) -> c.Rule:
    scope = _Scope(_Unrolling(rule, dict(zip(_runs(rule), lengths, strict=True))))
    # The match comes first, as it settles the elements that the rest reads.
    roots = scope.copy(rule.patterns)
    rest = ("conditions", "replacements", "assumptions")
    return dataclasses.replace(
        rule,
        roots=roots,
        repeat=None,
        lets=scope.whole.lets,
        **{name: scope.copy(getattr(rule, name)) for name in rest},
    )


@lru_cache(maxsize=64)
def _may_hold(rule: c.Rule) -> bool:
    for condition in testable(rule, rule):
        with contextlib.suppress(UnknownError):
            if closed_value(condition, rule) is False:
                return False
    return True


class _Unrolling:
    """What all the scopes of one rule share."""

    def __init__(self, rule: c.Rule, lengths: Mapping[c.Variable, int]) -> None:
        self.rule, self.lengths = rule, lengths
        self.lets: dict[c.Variable, c.Expression] = {}
        parts = list(walk.patterns(rule.patterns))
        self.zips = [[run.variable for run in x.runs] for x in parts if isinstance(x, c.Each)]
        self.sources = {x.variable: x.inner for x in parts if isinstance(x, c.Run) and x.inner}

    def length(self, run: c.Variable) -> int:
        """Runs that are zipped have one length, and a node has only so many outputs."""
        tied = {run}
        for _ in self.zips:
            tied.update(v for runs in self.zips if tied & set(runs) for v in runs if v)
        length = next(n for variable, n in self.lengths.items() if variable in tied)
        is_repeated = any(run in runs for runs in self.zips)
        limits = (_most_outputs(self.sources[v]) for v in tied if v in self.sources)
        return min([max(length, is_repeated), *filter(None, limits)])

    def members(self, expression: c.Expression) -> Sequence[c.Expression] | None:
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

    def simplified(self, call: c.Apply) -> c.Expression:
        """Without the detour through a list, which would hide the elements from a repair."""
        at, name = call.position, call.function
        lists = [self.members(part) for part in call.arguments]
        if call.host or not lists or (first := lists[0]) is None:
            return call
        if name == "len":
            return c.Constant(at, len(first))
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


class _Scope:
    """Copies parts of a rule. An inner scope is one element of a run, or one round of a `for`."""

    def __init__(
        self,
        whole: _Unrolling,
        outer: _Scope | None = None,
        own: Iterable[c.Variable] = (),
    ) -> None:
        self.whole, self._outer, self._own = whole, outer, frozenset(own)
        self._copies: dict[Any, Any] = {}
        self._elements: dict[c.Variable, list[c.Capture]] = {}
        self._captures: dict[c.Variable, c.Capture] = {}  # for the items of a repeated pattern
        self._members: dict[c.Variable, c.Expression] = {}  # for the items of a computed list

    def copy(self, part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(copy for item in part for copy in self._spliced(item))
        if isinstance(part, c.Operator) or type(part).__module__ != c.__name__:
            return part
        if isinstance(part, c.Kind):
            return part
        variable = part.variable if isinstance(part, c.Capture | c.Reference) else part
        scope = self._owner(variable) if isinstance(variable, c.Variable) else self
        if part not in scope._copies:
            scope._copies[part] = scope._made(part)
        return scope._copies[part]

    def _owner(self, variable: c.Variable) -> _Scope:
        lets = self.whole.rule.lets
        parts = walk.expressions([lets[variable]], lets) if variable in lets else ()
        read = {variable, *(x.variable for x in parts if isinstance(x, c.Reference))}
        return self._outer._owner(variable) if self._outer and not read & self._own else self

    def _made(self, part: Any) -> Any:
        match part:
            case c.Variable():
                return self._variable(part)
            case c.Capture() if part.variable in self._captures:
                return self._captures[part.variable]
            case c.Reference() if part.variable in self._members:
                return self._members[part.variable]
            case c.Reference() if part.variable in self.whole.lengths:
                at, elements = part.position, self._run(part.variable)
                return _list(at, (c.Reference(at, element.variable) for element in elements))
            case c.Comprehension() if rounds := self._rounds(part):
                return _list(part.position, (scope.copy(part.body) for scope in rounds))
        fields = {name: self.copy(value) for name, value in vars(part).items()}
        copy = type(part)(**fields)
        return self.whole.simplified(copy) if isinstance(copy, c.Apply) else copy

    def _variable(self, variable: c.Variable) -> c.Variable:
        # Filed before it is complete, as two declarations may read each other.
        copy = self._copies[variable] = dataclasses.replace(variable)
        for name in ("constraint", "default"):
            object.__setattr__(copy, name, self.copy(getattr(variable, name)))
        if variable in self.whole.rule.lets:
            self.whole.lets[copy] = self.copy(self.whole.rule.lets[variable])
        return copy

    def _spliced(self, item: Any) -> Iterator[Any]:
        if isinstance(item, c.Run) and item.variable and item.variable in self.whole.lengths:
            yield from self._run(item.variable)
        elif isinstance(item, c.Each):
            runs = [self._run(run.variable) for run in item.runs if run.variable]
            for row in zip(*runs, strict=True):
                scope = _Scope(self.whole, self, item.private)
                for variable, element in zip(item.items, row, strict=True):
                    scope._captures[variable], scope._copies[variable] = element, element.variable
                yield scope.copy(item.inner)
        else:
            yield self.copy(item)

    def _run(self, run: c.Variable) -> list[c.Capture]:
        scope, at = self._owner(run), run.position
        if run not in scope._elements:
            variables = tuple(
                c.Variable(at, f"{run.name}{place}", run.element)
                for place in range(self.whole.length(run))
            )
            elements = scope._elements[run] = [c.Capture(at, variable) for variable in variables]
            for variable in variables:
                object.__setattr__(variable, "constraint", scope.copy(run.constraint))
            if source := self.whole.sources.get(run):
                node, inner = c.Variable(at, run.name, c.Kind.NODE), scope.copy(source)
                elements[:] = [
                    c.Capture(at, variable, _output(inner, place, node, variables))
                    for place, variable in enumerate(variables)
                ]
        return scope._elements[run]

    def _rounds(self, loop: c.Comprehension) -> list[_Scope]:
        """No rounds unless the text tells them all."""
        members = None if loop.condition else self.whole.members(self.copy(loop.source))
        scopes = []
        for member in members or ():
            row = [member] if len(loop.items) == 1 else self.whole.members(member)
            if row is None or len(row) != len(loop.items):
                return []
            scopes.append(_Scope(self.whole, self, loop.items))
            scopes[-1]._members = dict(zip(loop.items, row, strict=True))
        return scopes


def _list(position: Position, members: Iterable[c.Expression]) -> c.Apply:
    return c.Apply(position, "list", tuple(members))


def _output(
    pattern: c.Pattern, place: int, node: c.Variable, outputs: tuple[c.Variable, ...]
) -> c.Pattern:
    if isinstance(pattern, c.Shared):
        return c.Shared(pattern.position, _output(pattern.inner, place, node, outputs))
    assert isinstance(pattern, c.OpPattern)
    return dataclasses.replace(pattern, output=place, node=node, siblings=outputs)


def _most_outputs(pattern: c.Pattern) -> int | None:
    (node,) = walk.outermost(pattern)
    assert isinstance(node, c.OpPattern)
    if node.definition:
        return node.definition.outputs
    signature = schemas.signature(node.op)
    return signature.most_outputs if signature else None
