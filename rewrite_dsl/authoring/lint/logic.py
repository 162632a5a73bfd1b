"""Whether conditions can hold together, by trying the few values that could make a difference.

Whatever is not a comparison or a connective is an unknown that may be any value of its kind. So
the answer "they cannot" is always right, and "they can" only means that no reason was found.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import calculation
from rewrite_dsl.evaluation.functions import OPERATORS, PRIMITIVES, Reads
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.vocabulary import DTYPES

_CONNECTIVES = ("and", "or", "not")
_RELATIONS = (*calculation.COMPARISONS, "in", "not in")
_COMPUTED = {
    **{name: OPERATORS[name] for name in (*calculation.ARITHMETIC, "neg")},
    **{name: row for name, row in PRIMITIVES.items() if row.reads is Reads.CONTENTS},
}
_COUNTS = ("rank", "size", "len", "opset")
_NEVER_NEGATIVE = ("abs", "sqrt", "exp")
_MOST_ASSIGNMENTS = 50_000
_OTHER = object()  # equal to no constant


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Quantity, ...]


@dataclass(frozen=True)
class Known:
    value: Any  # a list is a tuple here


Quantity = Call | Known | c.Variable | c.Build | c.Comprehension


def term_of(
    expression: c.Expression,
    lets: Mapping[c.Variable, c.Expression],
    stand_ins: Mapping[c.Variable, Quantity] | None = None,
) -> Quantity:
    """With lets written out and constants computed, so that equal expressions are equal terms."""
    done: dict[c.Expression, Quantity] = {}

    def convert(part: c.Expression) -> Quantity:
        if part not in done:
            if isinstance(part, c.Constant):
                done[part] = _known(part.value)
            elif isinstance(part, c.Reference) and part.variable in lets:
                done[part] = convert(lets[part.variable])
            elif isinstance(part, c.Reference):
                done[part] = (stand_ins or {}).get(part.variable, part.variable)
            elif isinstance(part, c.Apply):
                name = f"host {part.function}" if part.host else part.function
                done[part] = _simplified(Call(name, tuple(map(convert, part.arguments))))
            else:
                done[part] = part
        return done[part]

    return convert(expression)


def _known(value: Any) -> Known:
    return Known(tuple(value) if isinstance(value, list) else value)


def _simplified(call: Call) -> Quantity:
    name, first = call.function, call.arguments[0] if call.arguments else None
    if isinstance(first, c.Variable) and name == "shape" and (sizes := _declared_sizes(first)):
        return _simplified(Call("list", sizes))
    if isinstance(first, Call) and first.function == "list" and name == "index":
        at = call.arguments[1]
        count = len(first.arguments)
        is_flat = not any(isinstance(a, Call) and a.function == "*" for a in first.arguments)
        if is_flat and isinstance(at, Known) and at.value in range(-count, count):
            return first.arguments[int(at.value)]
    values = [argument.value for argument in call.arguments if isinstance(argument, Known)]
    if len(values) < len(call.arguments):
        return call
    if name == "*" and len(values) == 1:  # a spread
        return call
    values = [list(value) if isinstance(value, tuple) else value for value in values]
    try:
        if name == "list" and not any(isinstance(value, list) for value in values):
            return _known(values)
        return _known(_COMPUTED[name].compute(*values)) if name in _COMPUTED else call
    except (ArithmeticError, TypeError, ValueError, UnknownError, calculation.LimitError):
        return call


def _declared_sizes(variable: c.Variable) -> tuple[Quantity, ...] | None:
    shape = variable.constraint.shape if variable.constraint else None
    if not shape or variable.optional or any(isinstance(item, c.Run) for item in shape):
        return None
    return tuple(
        Call("size", (variable, Known(axis)))
        if isinstance(item, c.Anything | c.Run)
        else term_of(item, {})
        for axis, item in enumerate(shape)
    )


def can_hold(conditions: Sequence[Quantity], certain: frozenset[c.Variable] = frozenset()) -> bool:
    """`certain` are the variables that every match binds."""
    groups: list[tuple[set[Quantity], list[Quantity]]] = []
    for condition in (part for whole in conditions for part in conjuncts(whole)):
        unknowns, members = set(_unknowns(condition)), [condition]
        for group in [group for group in groups if group[0] & unknowns]:
            groups.remove(group)
            unknowns, members = unknowns | group[0], members + group[1]
        groups.append((unknowns, members))
    return all(_has_solution(members, certain) for _, members in groups)


def conjuncts(term: Quantity) -> list[Quantity]:
    if isinstance(term, Call) and term.function == "and":
        return [part for argument in term.arguments for part in conjuncts(argument)]
    return [term]


def _has_solution(conditions: list[Quantity], certain: frozenset[c.Variable]) -> bool:
    unknowns = list(dict.fromkeys(u for condition in conditions for u in _unknowns(condition)))
    constants = [value for condition in conditions for value in _constants(condition)]
    domains = [_domain(unknown, constants, len(unknowns), certain) for unknown in unknowns]
    if math.prod(map(len, domains)) > _MOST_ASSIGNMENTS:
        return True
    whole = Call("and", tuple(conditions))
    choices = itertools.product(*domains)
    assignments = (dict(zip(unknowns, choice, strict=True)) for choice in choices)
    # Axis -1 may equal axis 2. That cannot matter if one unknown is only tested for equality
    # with numbers of one sign.
    signs = {number < 0 for number in constants if isinstance(number, int)}
    twins = len(signs) > 1 or len(unknowns) > 1 or _has_order(whole)
    return any(_truth(whole, values, twins) is not False for values in assignments)


def _has_order(term: Quantity) -> bool:
    if not isinstance(term, Call):
        return False
    return term.function[0] in "<>" or any(map(_has_order, term.arguments))


def _leaves(term: Quantity) -> list[Quantity]:
    if isinstance(term, Call) and term.function in _CONNECTIVES:
        return [leaf for argument in term.arguments for leaf in _leaves(argument)]
    if isinstance(term, Call) and term.function in _RELATIONS:
        is_lookup = term.function.endswith("in") and not isinstance(term.arguments[1], Known)
        return [term] if is_lookup else list(term.arguments)
    return [term]


def _unknowns(term: Quantity) -> list[Quantity]:
    return [leaf for leaf in _leaves(term) if not isinstance(leaf, Known)]


def _constants(term: Quantity) -> list[Hashable]:
    values = [leaf.value for leaf in _leaves(term) if isinstance(leaf, Known)]
    return values + [part for value in values if isinstance(value, tuple) for part in value]


def _domain(
    unknown: Quantity, constants: list[Hashable], count: int, certain: frozenset[c.Variable]
) -> list[Any]:
    """Each constant, and enough values in each gap for `count` unknowns to be in any order."""
    name = unknown.function if isinstance(unknown, Call) else ""
    subject = unknown.arguments[0] if isinstance(unknown, Call) and unknown.arguments else None
    declared = subject.constraint if isinstance(subject, c.Variable) else None
    is_bound = isinstance(subject, c.Variable) and subject in certain and not subject.optional
    if name == "present" and is_bound and isinstance(subject, c.Variable):
        may_be_empty = subject.kind in (c.Kind.INPUTS, c.Kind.ATTRS, c.Kind.ATTR)
        return [True, False] if may_be_empty else [True]
    if name == "dtype" and is_bound and declared and declared.dtypes:
        return [DTYPES[dtype] for dtype in sorted(declared.dtypes)]
    if name in (*_RELATIONS, *_CONNECTIVES, "all", "any", "known", "present", "static"):
        return [True, False] if name not in calculation.COMPARISONS else [True, False, _OTHER]
    numbers = sorted({0, 1, *(n for n in constants if isinstance(n, int | float))})
    finite = [number for number in numbers if math.isfinite(number)]
    if name in _COUNTS or (isinstance(unknown, c.Variable) and unknown.kind is c.Kind.DIM):
        shape = declared.shape if name == "rank" and is_bound and declared else None
        least = sum(not isinstance(item, c.Run) for item in shape or ())
        if shape is not None and least == len(shape):
            return [least]
        steps = range(-count - 8, count + 9)  # past the fixed ranks of any other unknown
        near = {int(number) + step for number in [*finite, least] for step in steps}
        return sorted(number for number in near if number >= least)
    edges = [finite[0] - abs(finite[0]) - 20, *finite, 2 * finite[-1] + 20]
    gaps = itertools.product(itertools.pairwise(edges), range(1, count + 1))
    values = [*numbers, *(low + (high - low) * step / (count + 1) for (low, high), step in gaps)]
    # Whole numbers too, to be equal to a count.
    values += range(-1, count + 9) if count > 1 else []
    values += [int(number) + step for number in finite for step in range(-count, count + 1)]
    if name in _NEVER_NEGATIVE:
        values = [value for value in values if value >= 0]
    if isinstance(unknown, c.Variable) and unknown.kind is c.Kind.SCALAR and unknown in certain:
        return list(dict.fromkeys(values))
    others = [value for value in constants if not isinstance(value, int | float)]
    return [*dict.fromkeys([*values, *others]), _OTHER]


def _truth(term: Quantity, values: dict[Quantity, Any], twins: bool) -> bool | None:
    """None where it could be either. With `twins`, a negative axis may equal a positive one."""
    if isinstance(term, Call) and term not in values:
        if term.function in _CONNECTIVES:
            parts = [_truth(argument, values, twins) for argument in term.arguments]
            if term.function == "not":
                return None if parts[0] is None else not parts[0]
            decisive = term.function == "or"
            return decisive if decisive in parts else None if None in parts else not decisive
        left, right = (a.value if isinstance(a, Known) else values[a] for a in term.arguments)
        may_be_axis = twins and any(map(_may_be_axis, term.arguments))
        return _compare(term.function, left, right, may_be_axis, term.arguments)
    value = term.value if isinstance(term, Known) else values[term]
    return True if value is _OTHER else bool(value)


def _compare(
    symbol: str, left: Any, right: Any, may_be_axis: bool, sides: tuple[Quantity, ...]
) -> bool | None:
    if symbol.endswith("in"):
        if not isinstance(right, tuple):
            return None
        hits = [_compare("==", left, item, may_be_axis, sides) for item in right]
        found = True if True in hits else None if None in hits else False
        return found if symbol == "in" or found is None else not found
    if symbol in ("==", "!="):
        if left is _OTHER and right is _OTHER and sides[0] != sides[1]:
            return None
        if left != right and may_be_axis and _may_be_twins(left, right):
            return None
        return bool(left == right) == (symbol == "==")
    if isinstance(left, int | float) and isinstance(right, int | float):
        return bool(calculation.COMPARISONS[symbol](left, right))
    # Lists and strings have an order too, but only among their own kind.
    is_number = isinstance(left, int | float) or isinstance(right, int | float)
    return False if is_number else None


def _may_be_axis(term: Quantity) -> bool:
    if isinstance(term, Call):
        return term.function not in _COUNTS and any(map(_may_be_axis, term.arguments))
    return isinstance(term, c.Variable) and term.kind is c.Kind.ATTR


def _may_be_twins(left: Any, right: Any) -> bool:
    """Axis -1 equals axis 2 of a tensor of rank 3."""
    if isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
        return all(a == b or _may_be_twins(a, b) for a, b in zip(left, right, strict=True))
    return isinstance(left, int) and isinstance(right, int) and (left < 0) != (right < 0)
