"""Computing an expression of a rule or of a meaning. Each is turned into a function once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from rewrite_dsl.evaluation import tensor_arithmetic
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.unclear import ARRAY_ASSUMED
from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import Term, UnsupportedError, Value, store
from rewrite_dsl.proof.symbolic import calculation
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.builtins import FUNCTIONS, tell_shapes
from rewrite_dsl.proof.symbolic.node_arithmetic import Nodes
from rewrite_dsl.proof.symbolic.scope import Scope, Unbound
from rewrite_dsl.proof.symbolic.shapes import constrain
from rewrite_dsl.proof.symbolic.values import Listing, Tensor

Compiled = Callable[[Scope], Any]

_EMPTY: dict[c.Kind, Any] = {c.Kind.INPUTS: [], c.Kind.ATTRS: {}}
_NOT_NUMBERS = (list, v.ReshapeTarget, Listing, Tensor, v.Word, str, dict, type(None))
_compiled: WeakKeyDictionary[c.Expression, Compiled] = WeakKeyDictionary()


def value_of(scope: Scope, expression: c.Expression) -> Any:
    return _compile(expression)(scope)


def need_true(scope: Scope, condition: c.Expression) -> None:
    """Go on only where the condition holds."""
    if isinstance(condition, c.Apply) and condition.function == "and":
        for part in condition.arguments:
            need_true(scope, part)
    else:
        found = _truth(scope, _compile(condition))
        tell_shapes(scope, found)
        scope.case.need_or_fail(found, scope.operator)


def _truth(scope: Scope, compute: Compiled) -> Value:
    case = scope.case
    try:
        item = compute(scope)
        if scope.in_assume and type(item) is Tensor and set(v.shape_of(case, item)) - {1}:
            raise UnsupportedError(ARRAY_ASSUMED)
        return case.facts.resolve(calculation.truth(case, item))
    except UnsupportedError:
        if not scope.in_condition or scope.in_element:
            raise
        return case.unknown(case.fresh("condition"))


def _compile(expression: c.Expression) -> Compiled:
    found = _compiled.get(expression)
    if found is None:
        match expression:
            case c.Constant(value=float() as number):
                exact = t.exact(number)
                constant = v.Real(exact) if type(exact) is int else exact
                found = lambda _: constant  # noqa: E731
            case c.Constant(value=item):
                found = lambda _: item  # noqa: E731
            case c.Reference(variable=variable):
                found = partial(_let if variable.kind is c.Kind.COMPUTED else _variable, variable)
            case c.Build():
                found = _build(expression)
            case c.Comprehension():
                found = _comprehension(expression)
            case c.Apply():
                found = _apply(expression)
        _compiled[expression] = found
    return found


def _variable(variable: c.Variable, scope: Scope) -> Any:
    item = scope.values.get(variable)
    if item is not None:
        if type(item) in (Term, list, Listing):
            return v.current(scope.case, item, with_axes=not scope.operator)
        return item
    if scope.waits and variable not in scope.values:
        if variable.kind is not c.Kind.DIM or scope.parent:
            raise Unbound
        return scope.values.setdefault(variable, t.size(scope.case.fresh(variable.name)))
    return value_of(scope, variable.default) if variable.default else _EMPTY.get(variable.kind)


def _let(variable: c.Variable, scope: Scope) -> Any:
    while scope.parent and variable not in scope.own_lets:
        scope = scope.parent
    case, found = scope.case, scope.computed.get(variable)
    if found is None:
        compute = partial(_constrained, variable, scope)
        found = scope.computed[variable] = case.noting(compute, closed=False)
    else:
        for need in found[1]:
            case.need(*need)
    return v.current(case, found[0])


def _constrained(variable: c.Variable, scope: Scope) -> Any:
    item = value_of(scope, scope.lets[variable])
    for part in () if not variable.constraint else item if type(item) is list else [item]:
        if type(part) is Tensor:
            constrain(scope, variable.constraint, part, value_of)
    return item


def _is_spread(part: c.Expression) -> bool:
    return isinstance(part, c.Apply) and part.function == "*" and len(part.arguments) == 1


def _listed(parts: Sequence[c.Expression], each: Any = None) -> Compiled:
    """Arguments or the items of a list, with `*items` spread."""
    steps = [
        (True, _compile(walk.subexpressions(p)[0]))
        if _is_spread(p)
        else (False, (each or _compile)(p))
        for p in parts
    ]

    def compute(scope: Scope) -> list[Any]:
        store.steps += 2
        items: list[Any] = []
        for is_run, step in steps:
            if is_run:
                items += v.members(scope.case, step(scope))
            else:
                items.append(step(scope))
        return items

    return compute


def _apply(call: c.Apply) -> Compiled:
    name, parts = call.function, call.arguments
    if name in ("and", "or") and not call.host:
        return partial(_connective, name == "or", [_compile(part) for part in parts])
    if name == "present" and not call.host:
        return partial(_is_present, parts[0])
    if name in _SPECIAL and not call.host:
        return partial(_SPECIAL[name], *map(_compile, parts), *[_is_plain(call)] * (name == "if"))
    arguments = _listed(parts)
    if name == "list":
        return arguments
    function = None if call.host else _OPERATORS.get(name) or FUNCTIONS.get(name)

    def compute(scope: Scope) -> Any:
        if function is None:
            raise UnsupportedError(f"it depends on `{name}`, which a proof cannot look into")
        given = arguments(scope)
        if items := tensor_arithmetic.operands(name, given, calculation.is_array):
            return Nodes(scope).compute(name, items)
        return function(scope, *given)

    return compute


def _connective(decisive: bool, parts: list[Compiled], scope: Scope) -> Value:
    """One side that decides is enough, even if the other cannot be computed."""
    case, tests, needs, deciding = scope.case, [], [], []
    for part in parts:
        found, needed = case.attempt(partial(_truth, scope, part))
        met = logic.both(*(case.facts.resolve(need) for need, _ in needed))
        if found is decisive and met is True:
            return decisive
        test = not decisive if found is None else found
        tests.append(test)
        needs.append(met)
        deciding.append(logic.both(met, test if decisive else logic.negation(test)))
    if any(need is not True for need in needs):
        case.need_or_fail(logic.either(logic.both(*needs), *deciding), scope.operator)
    return logic.either(*tests) if decisive else logic.both(*tests)


def _is_plain(expression: c.Expression) -> bool:
    parts = walk.expressions([expression], {})
    return not any(isinstance(part, c.Build | c.Comprehension) for part in parts)


def _conditional(
    test: Compiled, then: Compiled, otherwise: Compiled, is_plain: bool, scope: Scope
) -> Any:
    case, condition = scope.case, _truth(scope, test)
    if type(condition) is not Term:
        return (then if condition else otherwise)(scope)
    if scope.in_element or scope.in_condition or (is_plain and scope.operator):
        a, needs_a = case.attempt(partial(then, scope))
        b, needs_b = case.attempt(partial(otherwise, scope))
        is_faulty = [any(need is False for need, _ in needs) for needs in (needs_a, needs_b)]
        merged = _merged(scope, condition, b if is_faulty[0] else a, a if is_faulty[1] else b)
        if merged is not None:
            for guard, needs in ((condition, needs_a), (logic.negation(condition), needs_b)):
                for need in needs:
                    is_common = need in needs_a and need in needs_b
                    case.need(need[0] if is_common else logic.implies(guard, need[0]), need[1])
            return merged
    tell_shapes(scope, condition)
    return (then if case.branch(condition) else otherwise)(scope)


def _merged(scope: Scope, condition: Value, a: Any, b: Any) -> Any:
    """One formula for both, or None where they differ in more than numbers."""
    if scope.operator and type(a) is list and type(b) is list and len(a) == len(b):
        rows = [_merged(scope, condition, *pair) for pair in zip(a, b, strict=True)]
        return None if None in rows else rows
    if any(type(x) in _NOT_NUMBERS and not getattr(x, "is_number", False) for x in (a, b)):
        return None
    a, b = (x if t.is_truth(x) else v.number(scope.case, x) for x in (a, b))
    return None if t.is_infinite(a) or t.is_infinite(b) else logic.choice(condition, a, b)


def _is_known(compute: Compiled, scope: Scope) -> Value:
    case = scope.case
    item, needs = case.attempt(partial(compute, scope))
    met = logic.both(*(need for need, _ in needs))
    if type(item) is Tensor:
        name = item.name or case.fresh("value")
        return logic.both(met, item.is_constant or case.unknown(f"known {name}"))
    if type(item) is Term:
        return logic.both(met, case.unknown(f"known {item.id}"))
    is_list = isinstance(item, list | Listing)
    return logic.both(met, not is_list or case.unknown(case.fresh("known")))


def _is_present(expression: c.Expression, scope: Scope) -> bool:
    if not isinstance(expression, c.Reference):
        return value_of(scope, expression) is not None
    variable = expression.variable
    if variable.kind is c.Kind.COMPUTED:
        return _is_present(scope.lets[variable], scope)
    if scope.waits and variable not in scope.values:
        raise Unbound
    item = scope.values.get(variable)
    if variable.kind is c.Kind.ATTRS and item:
        raise UnsupportedError("it asks whether a node has other attributes")
    return bool(item) if variable.kind in _EMPTY else item is not None


def _index(scope: Scope, items: Any, *subscripts: Any) -> Any:
    case, index = scope.case, subscripts[0]
    if calculation.is_array(items) and not scope.operator:
        return calculation.part_of(case, items, subscripts)
    if len(subscripts) > 1:
        raise UnsupportedError("it indexes several axes of what is not a constant")
    if scope.operator and type(items) is Tensor and isinstance(index, list):
        if len(index) != len(v.shape_of(case, items)):
            raise UnsupportedError(
                f"the meaning of `{scope.operator}` has an index of another rank"
            )
        return v.element(case, items, [v.number(case, at) for at in index])
    return calculation.pick(case, items, index, scope.operator, merges=scope.in_element)


def _slice(scope: Scope, items: Any, *bounds: Any) -> Any:
    if calculation.is_array(items) and not scope.operator:
        return calculation.part_of(scope.case, items, [slice(*bounds)])
    return calculation.sliced(scope.case, items, *bounds)


def _of_two(function: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    return lambda scope, left, right: function(scope.case, symbol, left, right)


def _comprehension(loop: c.Comprehension) -> Compiled:
    source, body = _compile(loop.source), _compile(loop.body)
    condition = _compile(loop.condition) if loop.condition else None

    def enter(scope: Scope, member: Any, *, is_lazy: bool) -> Scope:
        store.steps += 8
        parts = [member] if len(loop.items) == 1 else v.members(scope.case, member)
        if len(parts) != len(loop.items):
            scope.case.fail(scope.operator)
        return scope.round(loop, parts, is_lazy=is_lazy)

    def compute(scope: Scope) -> Any:
        case, items = scope.case, source(scope)
        if type(items) is Tensor and scope.operator and not condition:

            def read(position: list[Value]) -> Any:
                return body(enter(scope, v.element(case, items, position), is_lazy=True))

            return Tensor(None, v.shape_of(case, items), read, depth=items.depth)
        if type(items) is Tensor and len(v.shape_of(case, items)) != 1:
            raise UnsupportedError("it goes through the rows of a constant")
        if items is None:
            case.fail(scope.operator)
        listed = v.listing(case, items)
        if type(listed) is Listing and not (condition or listed.is_operand):
            return Listing(
                listed.length, lambda k: body(enter(scope, listed.item(k), is_lazy=True))
            )
        rounds = (enter(scope, member, is_lazy=False) for member in v.members(case, listed))
        return [body(r) for r in rounds if not condition or case.branch(_truth(r, condition))]

    return compute


def _build(call: c.Build) -> Compiled:
    operands = [(name, _operand(part)) for name, part in call.operands]
    variadic = _listed(call.variadic, _operand)

    def compute(scope: Scope) -> Any:
        given = dict(_variable(call.attrs, scope)) if call.attrs else {}
        given |= {name: step(scope) for name, step in operands}
        run = [item for item in variadic(scope) if item is not None]
        outputs = scope.build(scope, call.op, call.definition, given, run, call.outputs)
        return outputs[0] if call.outputs == 1 else outputs

    return compute


def _operand(expression: c.Expression) -> Compiled:
    """A default such as the 0 of `b: const [M] = 0` fills the declared shape."""
    compute = _compile(expression)
    variable = expression.variable if isinstance(expression, c.Reference) else None
    declared = variable.constraint.shape if variable and variable.constraint else None
    sizes = [size for size in declared or () if not isinstance(size, c.Anything | c.Run)]
    if not declared or len(sizes) < len(declared):
        return compute

    def filled(scope: Scope) -> Any:
        item = compute(scope)
        if type(item) in _NOT_NUMBERS:
            return item
        shape = [v.number(scope.case, value_of(scope, size)) for size in sizes]
        return Tensor(None, shape, lambda _: item, is_constant=True, is_array=True)

    return filled


_SPECIAL: dict[str, Callable[..., Any]] = {
    "if": _conditional,
    "known": _is_known,
    "not": lambda part, scope: logic.negation(_truth(scope, part)),
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{symbol: _of_two(calculation.calculate, symbol) for symbol in calculation.ARITHMETIC},
    **{
        symbol: _of_two(calculation.compare, symbol) for symbol in (*calculation.ORDERS, "==", "!=")
    },
    "neg": lambda s, item: t.negative(v.number(s.case, item)),
    "in": lambda s, item, items: calculation.contains(s.case, items, item),
    "not in": lambda s, item, items: logic.negation(calculation.contains(s.case, items, item)),
    "index": _index,
    "slice": _slice,
    "span": lambda _, *bounds: slice(*bounds),
}
