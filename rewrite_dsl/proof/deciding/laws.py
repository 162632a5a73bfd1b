"""What the solver is told of the terms that it has no definition for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INT, Term, Value

_MOST_INSTANCES = 12
_HALF_RANGE = dtypes.finite_range(dtypes.FLOAT16)[1]


def law_of(term: Term) -> Value:
    if term.kind == "root":
        square = t.polynomial({((term, 2),): 1})
        return logic.implies(logic.not_negative(term.args[0]), logic.equal(square, term.args[0]))
    if term.kind == "rounded":
        most, value = types.exact_integers(term.args[0]), term.args[1]
        is_held = logic.within(-most, value, most) if t.is_integer(value) else logic.is_zero(value)
        return logic.implies(is_held, logic.equal(term, value))
    if term.kind == "wrapped" and term.sort == INT:
        dtype, value = term.args
        stays = logic.implies(types.holds(dtype, value), logic.equal(term, value))
        return logic.both(stays, types.holds(dtype, term))
    if term.kind == "quotient" and type(term.args[1]) is Term:
        return _linear_bounds(term, *term.args)
    if term.kind == "poly":
        pairs = [m for m in term.table if len(m) == 2 and m[0][1] == m[1][1] == 1]
        ends = (_ends_of_product(a, b) for (a, _), (b, _) in pairs if "index" in (a.kind, b.kind))
        return logic.both(*ends) if term.sort == INT and len(term.table) > 1 else True
    if term.kind not in ("sum", "greatest", "all"):
        return True
    body, *extents = term.args
    has_any = logic.both(*(logic.less(0, extent) for extent in extents))
    if term.kind == "sum":
        is_positive = not t.is_positive(body) or logic.implies(has_any, logic.less(0, term))
        return logic.both(logic.either(has_any, logic.is_zero(term)), is_positive)
    # Some position holds the maximum, and an `all` that is false is false at some position.
    position = [t.variable(f"at {term.id} {i}", INT, 0) for i in range(len(extents))]
    found = rebuilding.body_at(term, position)
    if term.kind == "all":
        return logic.either(term, logic.both(is_inside(term, position), logic.negation(found)))
    return logic.implies(has_any, logic.both(is_inside(term, position), logic.equal(term, found)))


def _linear_bounds(quotient: Term, a: Value, b: Term) -> Value:
    """Facts that the solver would be slow to find by itself."""
    double = t.multiply(quotient, 2)
    is_halved = logic.choice(
        logic.not_negative(a), logic.within(0, double, a), logic.within(t.add(a, -1), double, -1)
    )
    return logic.both(
        logic.implies(logic.equal(b, 1), logic.equal(quotient, a)),
        logic.implies(logic.at_most(2, b), is_halved),
    )


def _ends_of_product(a: Term, b: Term) -> Value:
    index, other = (a, b) if a.kind == "index" else (b, a)
    product = t.multiply(a, b)
    return logic.both(
        logic.implies(logic.not_negative(other), t.make("ge", None, (product,), t.BOOL)),
        logic.implies(logic.is_zero(index), t.make("eq", None, (product,), t.BOOL)),
        logic.implies(
            logic.equal(other, 1), t.make("eq", None, (t.subtract(product, index),), t.BOOL)
        ),
    )


def is_inside(reduction: Term, position: Sequence[Value]) -> Value:
    pairs = zip(position, reduction.args[1:], strict=True)
    return logic.both(*(logic.within(0, at, t.add(extent, -1)) for at, extent in pairs))


def instances(parts: Sequence[Term]) -> Iterator[Value]:
    """What each `all` and `greatest` among them says of the positions that the others read."""
    for term in parts:
        if term.kind in ("all", "greatest"):
            for position in itertools.islice(_positions(term, parts), _MOST_INSTANCES):
                found = rebuilding.body_at(term, position)
                is_all = term.kind == "all"
                claim = logic.implies(term, found) if is_all else logic.at_most(found, term)
                yield logic.implies(is_inside(term, position), claim)


def _positions(reduction: Term, parts: Sequence[Term]) -> Iterator[tuple[Value, ...]]:
    bound = rebuilding.bound_indices(reduction)
    options: dict[Value, dict[Value, None]] = {
        index: {p: None for p in parts if p.kind == "index" and p.args == index.args}
        for index in bound
    }
    for read in (part for part in t.parts([reduction.args[0]]) if part.kind == "element"):
        for other in (p for p in parts if p.kind == "element" and p.data == read.data):
            for mine, theirs in zip(read.args[1:], other.args[1:], strict=True):
                if mine in options:
                    options[mine][theirs] = None
    return itertools.product(*([*found, 0] for found in options.values()))


def ranges(parts: Sequence[Term]) -> Iterator[Value]:
    """Each element lies within its type. That slows the solver, so it is told only at need."""
    if any(map(_reaches_far, parts)):
        yield from (types.holds(part.args[0], part) for part in parts if part.kind == "element")


def _reaches_far(term: Term) -> bool:
    numbers = term.table.values() if term.kind == "poly" else term.args
    is_large = any(type(number) is not Term and abs(number) >= _HALF_RANGE for number in numbers)
    return term.kind in ("limit", "wrapped") or (is_large and t.has(term, "element"))
