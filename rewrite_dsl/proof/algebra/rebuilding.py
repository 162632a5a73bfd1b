"""Making a term again from other arguments: substitution, and reductions over open indices.

A reduction names its indices after its height, so that equal ones are the same term. Its body is
only ever worked on with fresh indices in their place.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import functions, logic, quotients
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import BOOL, INF, INT, REAL, REDUCTIONS, Term, Value, store
from rewrite_dsl.traversal import sharing

_MOST_UNROLLED = 4
_MOST_ORDERS = 24
OF_NOTHING = {"sum": 0, "product": 1, "greatest": 0, "all": True, "table": 0}
COMBINE: dict[str, Callable[[Sequence[Value]], Value]] = {
    "sum": t.total,
    "product": t.product,
    "greatest": lambda values: logic.largest(*values) if values else 0,
    "all": lambda values: logic.both(*values),
}
_MAKERS: dict[str, Callable[..., Value]] = {
    "among": lambda allowed, dtype: types.among(dtype, allowed),
    "and": lambda _, *args: logic.both(*args),
    "broadcast": lambda _, *args: logic.broadcast(*args),
    "cast": lambda _, *args: types.cast(*args),
    "element": lambda name, dtype, *position: types.element(name, dtype, position),
    "eq": lambda _, value: logic.is_zero(value),
    "exp": lambda _, value: functions.exp(value),
    "floor": lambda _, value: functions.floor(value),
    "ge": lambda _, value: logic.not_negative(value),
    "if": lambda _, *args: logic.choice(*args),
    "index": t.index,
    "inside": lambda _, *args: quotients.inside(*args),
    "inverse": lambda _, value: functions.inverse(value),
    "limit": types.limit,
    "log": lambda _, value: functions.log(value),
    "lossless": lambda _, *args: types.lossless(*args),
    "max": lambda _, *args: logic.largest(*args),
    "not": lambda _, value: logic.negation(value),
    "opaque": functions.opaque,
    "or": lambda _, *args: logic.either(*args),
    "plain": functions.plain,
    "power": lambda _, *args: functions.power(*args),
    "quotient": lambda _, *args: quotients.quotient(*args),
    "root": lambda _, value: functions.root(value),
    "rounded": lambda _, *args: types.rounded(*args),
    "shaped": lambda name, *sizes: t.make("shaped", name, sizes, BOOL),
    "stretched": lambda _, *args: logic.stretched(*args),
    "wrapped": lambda _, *args: types.wrapped(*args),
}


def rebuilt(term: Term, change: Callable[[Value], Value]) -> Value:
    """The same operation on what `change` makes of each argument."""
    store.steps += 3
    if term.kind in REDUCTIONS:
        extents = [change(extent) for extent in term.args[1:]]
        if 0 in extents:
            return OF_NOTHING[term.kind]
        with indices(term.args[1:]) as position:
            old = body_at(term, position)
            body = change(old)
            if body is old and tuple(extents) == term.args[1:]:
                return term
            return reduced(term.kind, [change(at) for at in position], body)
    args = [change(arg) if type(arg) is Term else arg for arg in term.args]
    if all(new is old for new, old in zip(args, term.args, strict=True)):
        return term
    key = (term, *args)
    result = store.results.get(key)
    if result is None:
        made = _poly(term, args) if term.kind == "poly" else _MAKERS[term.kind](term.data, *args)
        result = store.results[key] = made
    return result


def _poly(term: Term, args: Sequence[Value]) -> Value:
    new = dict(zip(term.args, args, strict=True))
    return t.total(
        [t.product([c, *(functions.power(new[a], e) for a, e in m)]) for m, c in term.data]
    )


def substituted(value: Value, mapping: Mapping[Term, Value]) -> Value:
    keys = frozenset().union(*[(key,) if key.kind in t.LEAVES else key.symbols for key in mapping])
    done = dict(mapping)

    def change(term: Value) -> Value:
        if type(term) is not Term or keys.isdisjoint(term.symbols):
            return term
        if term not in done:
            done[term] = rebuilt(term, change)
        return done[term]

    return change(value)


def bare(value: Value) -> Value:
    """The value without the marks that `quotients.inside` puts on positions."""
    if not t.has(value, "inside"):
        return value
    key = ("bare", value)
    if key not in store.results:
        store.results[key] = bare(value.args[0]) if value.kind == "inside" else rebuilt(value, bare)
    return store.results[key]


@contextlib.contextmanager
def indices(extents: Sequence[Value]) -> Iterator[list[Value]]:
    store.depth += 1
    try:
        yield [t.index((store.depth, k), extent) for k, extent in enumerate(extents)]
    finally:
        store.depth -= 1


def bound_indices(reduction: Term) -> list[Value]:
    return [t.index((-reduction.data, k), extent) for k, extent in enumerate(reduction.args[1:])]


def body_at(reduction: Term, position: Sequence[Value]) -> Value:
    key = ("at", reduction, *position)
    result = store.results.get(key)
    if result is None:
        pairs = zip(bound_indices(reduction), position, strict=True)
        mapping = {bound: at for bound, at in pairs if type(bound) is Term}
        result = store.results[key] = substituted(reduction.args[0], mapping)
    return result


def split_point(body: Value, over: Sequence[Value]) -> tuple[Term, Value, Value] | None:
    """An index below `a * b` that the body divides by `b`, with `a` and `b`. Two can replace it."""
    for part in t.parts([body]) if t.has(body, "quotient") else ():
        if part.kind == "quotient" and type(part.args[0]) is Term and part.args[0] in over:
            index, inner = part.args
            outer, rest = quotients.divided(index.args[0], inner)
            if rest == 0 and t.interval(inner)[0] >= 0 and t.interval(outer)[0] >= 0:
                return index, outer, inner
    return None


def reduced(kind: str, position: Sequence[Value], body: Value) -> Value:
    """The sum, or another reduction, of `body`. Call it inside the `indices` of `position`."""
    key = (kind, type(body), body, *position)
    result = store.results.get(key)
    if result is None:
        over = [at for at in position if type(at) is Term]
        result = _close(kind, body, position) if kind == "table" else _reduced(kind, over, body)
        store.results[key] = result
    # An extent that only the facts of one case keep from being negative must not be marked.
    if kind == "sum" and t.interval(body)[0] >= 0:
        extents = (at.args[0] for at in position if type(at) is Term)
        if all(t.interval(extent)[0] >= 0 for extent in extents):
            t.never_negative(result)
    return result


def _reduced(kind: str, over: list[Term], body: Value) -> Value:
    if not over:
        return body
    for index in over:
        if type(index.args[0]) is not Term and index.args[0] <= _MOST_UNROLLED:
            rest = [other for other in over if other is not index]
            rows = (substituted(body, {index: at}) for at in range(index.args[0]))
            return COMBINE[kind]([reduced(kind, rest, row) for row in rows])
    if found := split_point(body, over):
        index, outer, inner = found
        with indices([outer, inner]) as digits:
            body = substituted(body, {index: t.add(t.multiply(digits[0], inner), digits[1])})
            return reduced(kind, [*(at for at in over if at is not index), *digits], body)
    if kind == "sum":
        monomials = t.table(_with_indicators(body, frozenset(over)))
        return t.total([t.multiply(_sum(over, monomial), c) for monomial, c in monomials.items()])
    if kind == "all":
        return logic.both(*(_all(over, part) for part in logic.conjuncts(body)))
    if kind == "greatest":
        keys = frozenset(over)
        moving = {m: c for m, c in t.table(body).items() if any(keys & a.symbols for a, _ in m)}
        inner = t.polynomial(moving)
        used = [index for index in over if index in t.symbols(inner)]
        return t.add(t.subtract(body, inner), _close(kind, inner, used) if used else 0)
    return _close(kind, body, over)


def _close(kind: str, body: Value, position: Sequence[Value]) -> Value:
    """The term for a reduction, with its indices bound.

    Indices of one extent could be bound in any order. Taking the order that gives the oldest term
    makes equal sums the same object.
    """
    orders: list[Sequence[Value]] = [position]
    if kind != "table":
        ranked = sorted(position, key=lambda index: t.order(index.args[0]))
        groups = [list(group) for _, group in itertools.groupby(ranked, lambda i: i.args[0])]
        choices = itertools.product(*map(itertools.permutations, groups))
        orders = [sum(choice, ()) for choice in itertools.islice(choices, _MOST_ORDERS)]
    extents = [at.args[0] if type(at) is Term else 1 for at in orders[0]]
    height = 1 + max(part.height if type(part) is Term else 0 for part in [0, body, *extents])
    bound = [t.index((-height, k), extent) for k, extent in enumerate(extents)]
    bodies = [
        substituted(body, {a: b for a, b in zip(order, bound, strict=True) if type(a) is Term})
        for order in orders
    ]
    body = min(bodies, key=t.order)
    low, high = t.interval(body)
    interval = (0 if low >= 0 else -INF, INF) if kind in ("sum", "product") else (low, high)
    sort = BOOL if kind == "all" else INT if t.is_integer(body) and kind != "table" else REAL
    is_number = kind not in ("all", "table")
    term = t.make(kind, height, (body, *extents), sort, interval if is_number else t.ANY)
    term.symbols = term.symbols.difference(bound)
    return term


def _all(over: Sequence[Term], body: Value) -> Value:
    used = [index for index in over if index in t.symbols(body)]
    empty = [logic.at_most(index.args[0], 0) for index in over if index not in used]
    return logic.either(*empty, _close("all", body, used) if used else body)


def may_cancel(terms: Sequence[Value], over: frozenset[Term]) -> bool:
    """Whether a factor would leave their sum that might then cancel where it is not defined."""
    factors = (pair for value in terms for monomial in t.table(value) for pair in monomial)
    return any(
        (e < 0 or a.kind in ("inverse", "log")) and over.isdisjoint(a.symbols) for a, e in factors
    )


def _with_indicators(body: Value, over: frozenset[Term]) -> Value:
    """Writes `a if c else k` as `k + c * (a - k)`, so that factors of `a` can leave the sum."""
    if not t.has(body, "if") or body.kind not in ("if", "poly") or over.isdisjoint(body.symbols):
        return body
    if body.kind == "poly":
        return rebuilt(body, lambda atom: _with_indicators(atom, over))
    condition, then, otherwise = body.args
    if over.isdisjoint(t.symbols(then)):
        condition, then, otherwise = logic.negation(condition), otherwise, then
    if not over.isdisjoint(t.symbols(otherwise)) or not t.has(then, "element"):
        return body
    if may_cancel([then, otherwise], over):
        return body
    change = t.subtract(_with_indicators(then, over), otherwise)
    return t.add(otherwise, t.multiply(logic.number(condition), change))


def _sum(over: Sequence[Term], monomial: t.Monomial) -> Value:
    keys = frozenset(over)
    fixed = tuple(pair for pair in monomial if keys.isdisjoint(pair[0].symbols))
    moving = [pair for pair in monomial if pair not in fixed]
    nested = [pair for pair in moving if pair[0].kind == "sum"]
    if len(nested) == 1 and nested[0][1] == 1:
        inner, others = nested[0][0], t.polynomial({tuple(p for p in moving if p not in nested): 1})
        if all(keys.isdisjoint(t.symbols(extent)) for extent in inner.args[1:]):
            with indices(inner.args[1:]) as position:
                body = t.multiply(others, body_at(inner, position))
                whole = reduced("sum", [*over, *position], body)
            return t.multiply(t.polynomial({fixed: 1}), whole)
    # Factors that share no index are sums of their own.
    groups = sharing(moving, lambda pair: keys & pair[0].symbols)
    sums, counts = [], list(over)
    for factors in sorted(groups, key=lambda group: moving.index(group[-1])):
        used = [index for index in over if any(index in atom.symbols for atom, _ in factors)]
        sums.append(_close("sum", t.polynomial({tuple(factors): 1}), used))
        counts = [index for index in counts if index not in used]
    return t.product([t.polynomial({fixed: 1}), *sums, *(index.args[0] for index in counts)])
