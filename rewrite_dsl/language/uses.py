"""How often a definition reads each of its names.

A name that a match reads only once, and nothing else reads, need not be a value of the graph. It
is written out in place, so that arithmetic can regroup across it.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import syntax


def children(expression: syntax.Expression) -> list[syntax.Expression]:
    parts: tuple[syntax.Expression | syntax.Keyword | None, ...] = ()
    match expression:
        case syntax.List(items=parts) | syntax.Call(arguments=parts):
            pass
        case syntax.Alternatives(options=parts) | syntax.Comparison(operands=parts):
            pass
        case syntax.Spread() | syntax.Unary():
            parts = (expression.operand,)
        case syntax.Binary():
            parts = (expression.left, expression.right)
        case syntax.Conditional():
            parts = (expression.then, expression.condition, expression.otherwise)
        case syntax.Index():
            parts = (expression.operand, expression.index, *expression.further)
        case syntax.Slice():
            parts = (expression.operand, expression.start, expression.stop, expression.step)
        case syntax.Comprehension():
            parts = (expression.body, expression.source, expression.condition)
    return [p.value if isinstance(p, syntax.Keyword) else p for p in parts if p is not None]


def parts_of(expression: syntax.Expression) -> Iterator[syntax.Expression]:
    stack = [expression]
    while stack:
        part = stack.pop()
        yield part
        stack += children(part)[::-1]


def mapped(item: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of some syntax. Where `change` gives something for a part, that takes its place."""
    if isinstance(item, tuple):
        return tuple(mapped(part, change) for part in item)
    if not isinstance(item, syntax.Syntax):
        return item
    parts = ((field.name, getattr(item, field.name)) for field in dataclasses.fields(item))
    return change(item) or type(item)(**{name: mapped(part, change) for name, part in parts})


def names_in(expression: syntax.Expression) -> Iterator[syntax.Name]:
    return (part for part in parts_of(expression) if isinstance(part, syntax.Name))


def clauses_of(definition: syntax.Definition) -> tuple[syntax.Let | syntax.Clause, ...]:
    """The body as clauses, also when it is written with `=`."""
    body = definition.body
    if isinstance(body, tuple):
        return body
    word = "match" if definition.keyword == "pattern" else "return"
    return (syntax.Clause(body.position, word, (body,)),)


def values_of(clause: syntax.Let | syntax.Clause) -> tuple[syntax.Expression, ...]:
    if isinstance(clause, syntax.Let):
        return (clause.value,)
    return (*clause.values, *filter(None, [clause.condition]))


def names_read_once(definition: syntax.Definition, computing: frozenset[str]) -> set[str]:
    """`computing` names the functions, whose arguments must be values of the graph."""
    lets: list[syntax.Let] = []
    matched: list[syntax.Expression] = []
    pinned: set[str] = set()
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let) and not matched:
            lets.append(clause)
        elif isinstance(clause, syntax.Clause) and clause.keyword in ("match", "return"):
            matched += clause.values
        else:
            pinned.update(name.name for value in values_of(clause) for name in names_in(value))
    # What is read twice is matched once, so each such let is a further place to count in.
    places = list(matched)
    inlined: dict[str, syntax.Expression] = {}

    def reads() -> Counter[str]:
        memo: dict[str, Counter[str]] = {}
        return sum((_reads(place, inlined, computing, memo) for place in places), Counter())

    exact = len(lets) <= 100  # the exact count is quadratic
    rough = Counter(name.name for e in matched + [t.value for t in lets] for name in names_in(e))
    for let in reversed(lets):
        name = let.targets[0].name
        is_plain = let.targets[0].type is None and not let.targets[0].is_run
        single = len(let.targets) == 1 and is_plain and name not in pinned
        if single and (rough[name] == 1 or (exact and reads()[name] == 1)):
            inlined[name] = let.value
        else:
            places.append(let.value)
    counts = reads() if exact else rough
    parameters = {p.name for p in definition.parameters if counts[p.name] <= 1} - pinned
    return parameters | {name for name in inlined if counts[name] == 1}


def _reads(
    expression: syntax.Expression,
    inlined: dict[str, syntax.Expression],
    computing: frozenset[str],
    memo: dict[str, Counter[str]],
) -> Counter[str]:
    if isinstance(expression, syntax.Name):
        name = expression.name
        if name not in memo:
            memo[name] = Counter([name])
            if name in inlined:
                memo[name] = memo[name] + _reads(inlined[name], inlined, computing, memo)
        return memo[name]
    total: Counter[str] = Counter()
    for child in children(expression):
        found = _reads(child, inlined, computing, memo)
        total = total | found if isinstance(expression, syntax.Alternatives) else total + found
    is_pattern = isinstance(
        expression, syntax.Alternatives | syntax.Binary | syntax.Unary | syntax.List | syntax.Spread
    ) or (isinstance(expression, syntax.Call) and expression.name not in computing)
    return total if is_pattern else total + total


def documentation(at: Position) -> str:
    """The comment directly above the declaration that begins here."""
    lines = at.source.lines
    first = last = at.line - 1
    while first > 0 and lines[first - 1].lstrip().startswith("#"):
        first -= 1
    return "\n".join(line.strip()[1:].strip() for line in lines[first:last])
