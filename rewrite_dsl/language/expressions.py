"""Syntax to checked expressions: what conditions and replacements compute."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rewrite_dsl.language import calls, syntax
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.scope import Meaning, Scope
from rewrite_dsl.language.source import Position, suggestion
from rewrite_dsl.language.uses import children, clauses_of
from rewrite_dsl.language.vocabulary import CONSTANTS, DTYPE_CLASSES, DTYPES, FUNCTIONS


def lower_expression(scope: Scope, item: syntax.Expression, outputs: int = 1) -> c.Expression:
    with scope.session.deeper(item.position):
        return _lower(scope, item, outputs)


def _lower(scope: Scope, item: syntax.Expression, outputs: int) -> c.Expression:
    at = item.position

    def apply(function: str, *parts: syntax.Expression | None) -> c.Apply:
        arguments = (lower_expression(scope, p) if p else c.Constant(at, None) for p in parts)
        return c.Apply(at, function, tuple(arguments))

    match item:
        case syntax.Literal():
            return c.Constant(at, item.value)
        case syntax.Name():
            return _name(scope, item)
        case syntax.Call():
            return _call(scope, item, outputs)
        case syntax.List():
            return apply("list", *item.items)
        case syntax.Spread():
            return apply("*", item.operand)
        case syntax.Unary(operator="-", operand=syntax.Literal(value=int() | float() as number)):
            return c.Constant(at, -number)
        case syntax.Unary():
            return apply("neg" if item.operator == "-" else "not", item.operand)
        case syntax.Binary():
            return apply(item.operator, item.left, item.right)
        case syntax.Conditional():
            return apply("if", item.condition, item.then, item.otherwise)
        case syntax.Index():
            return apply("index", item.operand, item.index)
        case syntax.Slice():
            return apply("slice", item.operand, item.start, item.stop, item.step)
        case syntax.Comparison():
            return _comparison(scope, item)
    scope.error(at, "`|` offers alternatives to a match; here, use `or` or several `rewrite`s")
    return c.Constant(at, None)


def _comparison(scope: Scope, item: syntax.Comparison) -> c.Expression:
    at = item.position
    operands = [lower_expression(scope, operand) for operand in item.operands]
    links = [
        c.Apply(at, operator, (operands[i], operands[i + 1]))
        for i, operator in enumerate(item.operators)
    ]
    return links[0] if len(links) == 1 else c.Apply(at, "and", tuple(links))


def _name(scope: Scope, item: syntax.Name) -> c.Expression:
    at, name = item.position, item.name
    meaning = scope.names.get(name)
    if meaning and isinstance(meaning.expression, c.Reference):
        return c.Reference(at, meaning.expression.variable)
    if meaning and meaning.expression:
        return meaning.expression
    if meaning:
        scope.error(at, f"`{name}` has no single value to compute with")
    elif name in CONSTANTS:
        return c.Constant(at, CONSTANTS[name])
    elif name in DTYPE_CLASSES:
        return c.Constant(at, sorted(DTYPES[member] for member in DTYPE_CLASSES[name]))
    elif name == "_":
        scope.error(at, "`_` matches anything, so it has no value to compute with")
    else:
        scope.error(at, f"`{name}` is not declared{suggestion(name, [*scope.names, 'pi', 'inf'])}")
    return c.Constant(at, None)


def _call(scope: Scope, call: syntax.Call, outputs: int) -> c.Expression:
    at, name = call.position, call.name
    host = scope.session.vocabulary.host_functions.get(name)
    if name in scope.module.patterns:
        return _formula(scope, call)
    if name in ("shared", "approx"):
        scope.error(at, f"`{name}` belongs in a match")
        return c.Constant(at, None)
    if host or name in FUNCTIONS:
        given = positional_only(scope, call, (0, None) if host else FUNCTIONS[name])
        return c.Apply(at, name, tuple(lower_expression(scope, item) for item in given), host)
    signature = calls.operator_signature(scope, call)
    if signature is None:
        return c.Apply(at, "list", tuple(lower_expression(scope, e) for e in children(call)))
    fitted = calls.fit_operator(scope, call, signature, outputs)
    if fitted.attrs and fitted.attrs.name == "_":
        scope.error(at, "`**_` matches any attributes, so it has none to pass on")
    # `_` leaves out an optional input that comes before a given one.
    named = {k: v for k, v in fitted.named.items() if k in signature.required or not is_wildcard(v)}
    return c.Build(
        at,
        name,
        tuple((slot, lower_expression(scope, value)) for slot, value in named.items()),
        tuple(lower_expression(scope, value) for value in fitted.variadic),
        fitted.attrs,
        outputs,
        scope.module.operators.get(name),
    )


def is_wildcard(item: syntax.Expression | None) -> bool:
    return isinstance(item, syntax.Name) and item.name == "_"


def positional_only(
    scope: Scope, call: syntax.Call, counts: tuple[int, int | None]
) -> list[syntax.Expression]:
    given = [item for item in call.arguments if not isinstance(item, syntax.Keyword)]
    fewest, most = counts
    if len(given) < len(call.arguments):
        scope.error(call.position, f"`{call.name}` takes no named arguments")
    elif not any(isinstance(item, syntax.Spread) for item in given):
        if len(given) < fewest:
            wanted = calls.count(fewest, "argument")
            scope.error(call.position, f"`{call.name}` needs {wanted}, not {len(given)}")
        elif most is not None and len(given) > most:
            wanted = calls.count(most, "argument")
            scope.error(call.position, f"`{call.name}` takes at most {wanted}, not {len(given)}")
    return given


@contextmanager
def expansion(scope: Scope, call: syntax.Call) -> Iterator[tuple[syntax.Definition, Scope] | None]:
    """The pattern that is called and an empty scope for it; None if it is calling itself."""
    definition, module = scope.module.patterns[call.name]
    if any(active is definition for active in scope.expanding):
        scope.error(call.position, f"pattern `{call.name}` uses itself, and rules cannot loop")
        yield None
        return
    yield definition, Scope(scope.session, module, {}, (*scope.expanding, definition))


def _formula(scope: Scope, call: syntax.Call) -> c.Expression:
    """A pattern with no alternatives, conditions or types also serves as a formula."""
    result: c.Expression = c.Constant(call.position, None)
    with expansion(scope, call) as found:
        if found is None:
            return result
        definition, inner = found
        if not is_formula(definition):
            message = "has alternatives, conditions or types, so it can only be matched"
            scope.error(call.position, f"pattern `{call.name}` {message}")
            return result
        fitted = calls.fit_pattern(scope, call, definition)
        for parameter in definition.parameters:
            given = fitted.named.get(parameter.name)
            if given:
                value = lower_expression(scope, given)
            else:
                value = lower_expression(inner, parameter.default) if parameter.default else result
            name_computed(inner, parameter.position, parameter.name, value)
        for clause in clauses_of(definition):
            if isinstance(clause, syntax.Let):
                compute_let(inner, clause, [None] * len(clause.targets))
            else:
                result = lower_expression(inner, clause.values[0])
    return result


def is_formula(definition: syntax.Definition) -> bool:
    stack: list[syntax.Expression] = []
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let) and not any(t.type for t in clause.targets):
            stack.append(clause.value)
        elif isinstance(clause, syntax.Clause) and clause.keyword == "match":
            stack += clause.values
        else:
            return False
    while stack:
        part = stack.pop()
        if isinstance(part, syntax.Alternatives):
            return False
        stack += children(part)
    return not any(p.stars or (p.type and p.type.shape) for p in definition.parameters)


def name_computed(
    scope: Scope,
    at: Position,
    name: str,
    value: c.Expression,
    constraint: c.Constraint | None = None,
) -> c.Reference:
    variable = c.Variable(at, name, c.Kind.COMPUTED, constraint)
    scope.session.lets[variable] = value
    scope.define(at, name, Meaning.of(variable))
    return c.Reference(at, variable)


def compute_let(scope: Scope, let: syntax.Let, constraints: Iterable[c.Constraint | None]) -> None:
    value = lower_expression(scope, let.value, len(let.targets))
    whole = name_computed(scope, let.position, "_", value) if len(let.targets) > 1 else None
    for index, (target, constraint) in enumerate(zip(let.targets, constraints, strict=True)):
        at = target.position
        part = c.Apply(at, "index", (whole, c.Constant(at, index))) if whole else value
        name_computed(scope, at, target.name, part, constraint)
