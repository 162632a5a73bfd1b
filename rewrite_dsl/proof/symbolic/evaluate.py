"""Computing an expression of a rule or of a meaning, on formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rewrite_dsl.evaluation.calculation import ARITHMETIC, COMPARISONS
from rewrite_dsl.evaluation.functions import PRIMITIVES
from rewrite_dsl.evaluation.interpreter import Interpreter, Step
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.vocabulary import ARRAY_ASSUMED
from rewrite_dsl.proof.algebra import logic, masks
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import NoFormulaError, Term, Value, store
from rewrite_dsl.proof.symbolic import calculation, horizon
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.builtins import FUNCTIONS, refuse, tell_shapes
from rewrite_dsl.proof.symbolic.case import Need
from rewrite_dsl.proof.symbolic.node_arithmetic import SymbolicTensors
from rewrite_dsl.proof.symbolic.scope import Scope
from rewrite_dsl.proof.symbolic.shapes import constrain
from rewrite_dsl.proof.symbolic.values import Listing, Tensor

Compiled = Step[Scope]

_NOT_NUMBERS = (list, v.ReshapeTarget, Listing, Tensor, v.Word, v.Axis, str, dict, type(None))


def value_of(scope: Scope, expression: c.Expression) -> Any:
    return _compile(expression)(scope)


def conjuncts(condition: c.Expression) -> list[c.Expression]:
    if isinstance(condition, c.Apply) and condition.function == "and":
        return [part for side in condition.arguments for part in conjuncts(side)]
    return [condition]


def need_true(scope: Scope, condition: c.Expression) -> None:
    """Go on only where the condition holds."""
    for part in conjuncts(condition):
        for inner, test in _for_each_input(scope, part) or [(scope, part)]:
            found = _truth(inner, _compile(test))
            tell_shapes(inner, found)
            scope.case.need_or_fail(found, scope.operator)


def _for_each_input(scope: Scope, test: c.Expression) -> list[tuple[Scope, c.Expression]]:
    """The parts of a meaning's `all` over a run, so that one wrong rank ends a case at once."""
    loop = test.arguments[0] if isinstance(test, c.Apply) and test.function == "all" else None
    if not (scope.operator and isinstance(loop, c.Comprehension)) or loop.condition:
        return []
    run = scope.values.get(loop.source.variable) if isinstance(loop.source, c.Reference) else None
    is_run = type(run) is list and len(loop.items) == 1 and all(type(x) is Tensor for x in run)
    return [(scope.round(loop, [x], is_lazy=False), loop.body) for x in run or ()] if is_run else []


def _truth(scope: Scope, compute: Compiled) -> Value:
    case = scope.case
    try:
        item = compute(scope)
        if type(item) is bool:
            return item
        if scope.in_assume and type(item) is Tensor and set(v.shape_of(case, item)) - {1}:
            raise NoFormulaError(ARRAY_ASSUMED)
        return case.facts.resolve(calculation.truth(case, item))
    except NoFormulaError:
        if not scope.in_condition or scope.in_element:
            raise
        return case.unknown(case.fresh("condition"))


def _constrained(variable: c.Variable, scope: Scope) -> Any:
    item = value_of(scope, scope.lets[variable])
    for part in () if not variable.constraint else item if type(item) is list else [item]:
        if type(part) is Tensor:
            constrain(scope, variable.constraint, part, value_of)
    return item


def _connective(decisive: bool, parts: list[Compiled], scope: Scope) -> Value:
    case, tests, needs, deciding = scope.case, [], [], []
    for part in parts:
        found, needed = case.attempt(partial(_truth, scope, part))
        met = not needed or logic.both(*(case.facts.resolve(need) for need, _ in needed))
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
    found, join = None, partial(_both_sides, scope, condition, then, otherwise)
    if scope.in_element or scope.in_condition:
        found = join()
    elif is_plain and scope.operator:
        # Cases that one side makes would be made for the other side too.
        found = case.without_choices(join)
    if found is None:
        tell_shapes(scope, condition)
        return (then if case.branch(condition) else otherwise)(scope)
    for need in found[1]:
        case.need(*need)
    return found[0]


def _both_sides(
    scope: Scope, condition: Term, then: Compiled, otherwise: Compiled
) -> tuple[Any, list[Need]] | None:
    """One formula, which is defined where the side that it takes is."""
    a, needs_a = scope.case.attempt(partial(then, scope))
    b, needs_b = scope.case.attempt(partial(otherwise, scope))
    is_faulty = [any(need is False for need, _ in needs) for needs in (needs_a, needs_b)]
    merged = _merged(scope, condition, b if is_faulty[0] else a, a if is_faulty[1] else b)
    if merged is None:
        return None
    return merged, [
        need if need in needs_a and need in needs_b else (logic.implies(guard, need[0]), need[1])
        for guard, needs in ((condition, needs_a), (logic.negation(condition), needs_b))
        for need in needs
    ]


def _merged(scope: Scope, condition: Value, a: Any, b: Any) -> Any:
    """One formula for both, or None where they differ in more than numbers."""
    if scope.operator and type(a) is list and type(b) is list and len(a) == len(b):
        rows = [_merged(scope, condition, *pair) for pair in zip(a, b, strict=True)]
        return None if None in rows else rows
    if any(type(x) in _NOT_NUMBERS and not getattr(x, "is_number", False) for x in (a, b)):
        return None
    a, b = (x if t.is_truth(x) or masks.is_masked(x) else v.number(scope.case, x) for x in (a, b))
    if masks.is_masked(a) or masks.is_masked(b):
        return masks.choice(condition, a, b) if scope.operator and scope.in_element else None
    return None if t.is_infinite(a) or t.is_infinite(b) else logic.choice(condition, a, b)


def _index(scope: Scope, items: Any, *subscripts: Any) -> Any:
    case, index = scope.case, subscripts[0]
    if calculation.is_array(items) and not scope.operator:
        return calculation.part_of(case, items, subscripts)
    if len(subscripts) > 1:
        raise NoFormulaError("it indexes several axes of what is not a constant")
    if scope.operator and type(items) is Tensor and isinstance(index, list):
        if len(index) != len(v.shape_of(case, items)):
            raise NoFormulaError(f"the meaning of `{scope.operator}` has an index of another rank")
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
            raise NoFormulaError("it goes through the rows of a constant")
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


class _Symbolic(Interpreter[Scope]):
    def compile(self, expression: c.Expression) -> Compiled:
        if isinstance(expression, c.Constant) and isinstance(expression.value, float):
            exact = t.exact(expression.value)
            number = v.Real(exact) if type(exact) is int else exact
            return lambda _: number
        if isinstance(expression, c.Apply) and _is_opaque(expression):
            return partial(refuse, expression.function)
        match expression:
            # The case has fixed the rank and the type, but the engine may not know them.
            case c.Apply(function="known", arguments=[c.Apply(function="rank" | "dtype")]):
                return lambda on: on.case.unknown(on.case.fresh("known"))
        return super().compile(expression)

    def variable(self, on: Scope, variable: c.Variable) -> Any:
        item = on.values.get(variable)
        if type(item) in (Term, list, Listing):
            return v.current(on.case, item, with_axes=not on.operator)
        if item is not None:
            return item
        if on.waits and variable.kind is c.Kind.DIM and not on.parent:
            return on.values.setdefault(variable, t.size(on.case.fresh(variable.name)))
        return self.default(on, variable)

    def let(self, on: Scope, variable: c.Variable) -> Any:
        while on.parent and variable not in on.own_lets:
            on = on.parent
        case, found = on.case, on.computed.get(variable)
        if found is None:
            compute = partial(_constrained, variable, on)
            found = case.progress.keep(on.computed, variable, case.noting(compute, closed=False))
        else:
            for need in found[1]:
                case.need(*need)
        return v.current(case, found[0])

    def connective(self, parts: Sequence[c.Expression], *, decisive: bool) -> Compiled:
        return partial(_connective, decisive, [*map(self.step, parts)])

    def negation(self, part: c.Expression) -> Compiled:
        return lambda on: logic.negation(_truth(on, self.step(part)))

    def conditional(self, call: c.Apply) -> Compiled:
        test, then, otherwise = map(self.step, call.arguments)
        return partial(_conditional, test, then, otherwise, _is_plain(call))

    def comprehension(self, loop: c.Comprehension) -> Compiled:
        return _comprehension(loop)

    def is_known(self, on: Scope, compute: Compiled) -> Value:
        case = on.case
        item, needs = case.attempt(partial(compute, on))
        met = logic.both(*(need for need, _ in needs))
        if type(item) is Tensor:
            name = item.name or case.fresh("value")
            return logic.both(met, item.is_constant or case.unknown(f"known {name}"))
        if type(item) is Term:
            return logic.both(met, case.unknown(f"known {item.id}"))
        is_list = isinstance(item, list | Listing)
        return logic.both(met, not is_list or case.unknown(case.fresh("known")))

    def is_present(self, on: Scope, expression: c.Expression) -> bool:
        found = super().is_present(on, expression)
        kind = expression.variable.kind if isinstance(expression, c.Reference) else None
        if found and kind is c.Kind.ATTRS:
            raise NoFormulaError("it asks whether a node has other attributes")
        return found

    def extend(self, on: Scope, items: list[Any], run: Any) -> None:
        items += v.members(on.case, run)

    def filled(self, on: Scope, item: Any, sizes: Sequence[Compiled]) -> Any:
        if type(item) in _NOT_NUMBERS:
            return item
        shape = [v.number(on.case, size(on)) for size in sizes]
        return Tensor(None, shape, lambda _: item, is_constant=True, is_array=True)

    def node(self, on: Scope, call: c.Build, named: dict[str, Any], run: list[Any]) -> list[Any]:
        store.steps += 2
        return on.build(on, call.op, call.definition, named, run, call.outputs)

    def is_tensor(self, item: Any) -> bool:
        return calculation.is_array(item)

    def on_tensors(self, on: Scope, name: str, items: list[Any]) -> Any:
        store.steps += 2
        return SymbolicTensors(on).compute(name, items)

    def question(self, key: str, usual: c.Expression, arguments: Compiled) -> Compiled:
        """A target may answer anything. Only with nothing to look at is it the same each time."""
        is_fixed = key.endswith("/0")
        return lambda on: on.case.unknown(f"answer {key}" if is_fixed else on.case.fresh("answer"))

    def function(self, call: c.Apply) -> Callable[[Scope, list[Any]], Any]:
        function = _OPERATORS.get(call.function) or FUNCTIONS[call.function]
        is_watched = call.function in horizon.WATCHED

        def compute(on: Scope, arguments: list[Any]) -> Any:
            store.steps += 2
            if is_watched and not on.operator:
                on.case.horizon.watch(call, arguments, on.case.level)
            return function(on, *arguments)

        return compute


def _is_opaque(call: c.Apply) -> bool:
    return bool(call.host) or (call.function in PRIMITIVES and call.function not in FUNCTIONS)


_compile = _Symbolic().step
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{symbol: _of_two(calculation.calculate, symbol) for symbol in ARITHMETIC},
    **{symbol: _of_two(calculation.compare, symbol) for symbol in COMPARISONS},
    "neg": lambda s, item: t.negative(v.number(s.case, item)),
    "in": lambda s, item, items: calculation.contains(s.case, items, item),
    "not in": lambda s, item, items: logic.negation(calculation.contains(s.case, items, item)),
    "list": lambda _, *items: [*items],
    "index": _index,
    "slice": _slice,
    "span": lambda _, *bounds: slice(*bounds),
}
