"""Syntax to checked expressions: what conditions and replacements compute."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rewrite_dsl.diagnostics import Position, suggestion
from rewrite_dsl.language import calls, privacy, syntax, unclear
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.namespace import Module, NameInfo, Namespace
from rewrite_dsl.language.parser import parse
from rewrite_dsl.language.rule_files import read_source
from rewrite_dsl.language.uses import children, clauses_of
from rewrite_dsl.language.vocabulary import CONSTANTS, DTYPE_CLASSES, DTYPES, PRELUDE, PRELUDE_FILE


def lower_expression(space: Namespace, item: syntax.Expression, outputs: int = 1) -> c.Expression:
    with space.rule_state.deeper(item.position):
        return _lower(space, item, outputs)


def _lower(space: Namespace, item: syntax.Expression, outputs: int) -> c.Expression:
    at = item.position

    def apply(function: str, *parts: syntax.Expression | None) -> c.Apply:
        arguments = (lower_expression(space, p) if p else c.Constant(at, None) for p in parts)
        result = c.Apply(at, function, tuple(arguments))
        unclear.check_arithmetic(space.rule_state, result)
        return result

    match item:
        case syntax.Literal():
            return c.Constant(at, item.value)
        case syntax.Name():
            return _name(space, item)
        case syntax.Call():
            return _call(space, space.resolved(item), outputs)
        case syntax.Comprehension():
            return _comprehension(space, item)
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
        case syntax.Conditional() if not outputs:
            branches = (lower_expression(space, part, 0) for part in (item.then, item.otherwise))
            return c.Apply(at, "if", (lower_expression(space, item.condition), *branches))
        case syntax.Conditional():
            return apply("if", item.condition, item.then, item.otherwise)
        case syntax.Index():
            return apply("index", item.operand, item.index, *item.further)
        case syntax.Slice(operand=None):
            return apply("span", item.start, item.stop, item.step)
        case syntax.Slice():
            return apply("slice", item.operand, item.start, item.stop, item.step)
        case syntax.Comparison():
            return _comparison(space, item)
    space.error(at, "`|` offers alternatives to a match; here, use `or` or several `rewrite`s")
    return c.Constant(at, None)


def _comparison(space: Namespace, item: syntax.Comparison) -> c.Expression:
    at = item.position
    operands = [lower_expression(space, operand) for operand in item.operands]
    links = [
        c.Apply(at, operator, (operands[i], operands[i + 1]))
        for i, operator in enumerate(item.operators)
    ]
    return links[0] if len(links) == 1 else c.Apply(at, "and", tuple(links))


def check_loop_names(space: Namespace, item: syntax.Comprehension) -> None:
    seen: set[str] = set()
    for name in item.names:
        if name.name in seen and name.name != "_":
            space.error(name.position, f"`{name.name}` is already declared")
        seen.add(name.name)


def _comprehension(space: Namespace, item: syntax.Comprehension) -> c.Expression:
    check_loop_names(space, item)
    source, inner = lower_expression(space, item.source), space.nested()
    items = tuple(c.Variable(name.position, name.name, c.Kind.ITEM) for name in item.names)
    inner.names |= {
        variable.name: NameInfo.of(variable) for variable in items if variable.name != "_"
    }
    earlier = len(space.rule_state.lets)
    form, space.rule_state.form = space.rule_state.form, None
    body = lower_expression(inner, item.body)
    condition = lower_expression(inner, item.condition) if item.condition else None
    space.rule_state.form = form
    lets = tuple(itertools.islice(space.rule_state.lets, earlier, None))
    return c.Comprehension(item.position, body, items, source, condition, lets)


def _name(space: Namespace, item: syntax.Name) -> c.Expression:
    at, name = item.position, item.name
    meaning = space.names.get(name)
    if meaning and isinstance(meaning.expression, c.Reference):
        return c.Reference(at, meaning.expression.variable)
    if meaning and meaning.expression:
        return meaning.expression
    if meaning:
        space.error(at, f"`{name}` has no single value to compute with")
    elif name in CONSTANTS:
        return c.Constant(at, CONSTANTS[name])
    elif name in space.module.settings:
        return dataclasses.replace(space.module.settings[name], position=at)
    elif name in DTYPE_CLASSES:
        return c.Constant(at, sorted(DTYPES[member] for member in DTYPE_CLASSES[name]))
    elif name in space.module.families:
        return c.Constant(at, list(space.module.families[name]))
    elif space.signature(name):
        return c.Constant(at, name)
    elif name == "cheaper":
        space.error(at, "`cheaper` belongs in a `when`, alone or joined by `and` and `or`")
    elif name == "_":
        space.error(at, "`_` matches anything, so it has no value to compute with")
    else:
        words = "pi", "inf", "true", "false", "cheaper"
        hint = suggestion(name, [*space.names, *space.module.settings, *words])
        space.unknown(at, name, f"`{name}` is not declared{hint}")
    return c.Constant(at, None)


def _call(space: Namespace, call: syntax.Call, outputs: int) -> c.Expression:
    at, name = call.position, call.name
    host = space.rule_state.vocabulary.host_functions.get(name)
    if name in space.module.patterns:
        return _formula(space, call, outputs, space.module)
    if name in ("shared", "approx"):
        space.error(at, f"`{name}` belongs in a match")
        return c.Constant(at, None)
    if name in space.module.families and not space.rule_state.vocabulary.has_function(name):
        space.error(at, f"`{name}` is several operators; call a parameter `f: {name}` instead")
        return c.Constant(at, None)
    if counts := (0, None) if host else space.rule_state.counts(name):
        given = positional_only(space, call, counts)
        if name in PRELUDE and not host:
            return _formula(space, call, outputs, definitions_in(PRELUDE_FILE))
        return c.Apply(at, name, tuple(lower_expression(space, item) for item in given), host)
    signature = calls.operator_signature(space, call)
    if signature is None:
        return c.Apply(at, "list", tuple(lower_expression(space, e) for e in children(call)))
    fitted = calls.fit_operator(space, call, signature, outputs)
    if fitted.attrs and fitted.attrs.name == "_":
        space.error(at, "`**_` matches any attributes, so it has none to pass on")
    # `_` leaves out an optional input that comes before a given one.
    named = {k: v for k, v in fitted.named.items() if k in signature.required or not is_wildcard(v)}
    return c.Build(
        at,
        name,
        tuple((slot, lower_expression(space, value)) for slot, value in named.items()),
        tuple(lower_expression(space, value) for value in fitted.variadic),
        fitted.attrs,
        outputs,
        space.module.operators.get(name),
    )


def is_wildcard(item: syntax.Expression | None) -> bool:
    return isinstance(item, syntax.Name) and item.name == "_"


def positional_only(
    space: Namespace, call: syntax.Call, counts: tuple[int, int | None]
) -> list[syntax.Expression]:
    given = [item for item in call.arguments if not isinstance(item, syntax.Keyword)]
    fewest, most = counts
    if len(given) < len(call.arguments):
        space.error(call.position, f"`{call.name}` takes no named arguments")
    elif not any(isinstance(item, syntax.Spread) for item in given):
        if len(given) < fewest:
            wanted = calls.count(fewest, "argument")
            space.error(call.position, f"`{call.name}` needs {wanted}, not {len(given)}")
        elif most is not None and len(given) > most:
            wanted = calls.count(most, "argument")
            space.error(call.position, f"`{call.name}` takes at most {wanted}, not {len(given)}")
    return given


@contextmanager
def expansion(
    space: Namespace, call: syntax.Call, home: Module | None = None
) -> Iterator[tuple[syntax.Definition, Namespace] | None]:
    """The pattern that is called and an empty namespace for it; None if it is calling itself."""
    definition, module = (home or space.module).patterns[call.name]
    if any(active is definition for active in space.expanding):
        space.error(
            call.position, f"{definition.keyword} `{call.name}` uses itself, and rules cannot loop"
        )
        yield None
        return
    yield definition, Namespace(space.rule_state, module, {}, (*space.expanding, definition))


@functools.cache
def definitions_in(path: Path) -> Module:
    """Of a built-in file that needs no import."""
    module = Module()
    for item in parse(read_source(path)).declarations:
        if isinstance(item, syntax.Definition):
            module.patterns[item.name] = item, module
    return module


def _formula(space: Namespace, call: syntax.Call, outputs: int, home: Module) -> c.Expression:
    """A `def`. A pattern with no alternatives, conditions or types serves as one too."""
    result: c.Expression = c.Constant(call.position, None)
    with expansion(space, call, home) as found:
        if found is None:
            return result
        definition, inner = found
        if not is_formula(definition):
            message = "has alternatives, conditions or types, so it can only be matched"
            space.error(call.position, f"pattern `{call.name}` {message}")
            return result
        fitted = calls.fit_pattern(space, call, definition)
        is_def = definition.keyword != "pattern"
        for parameter in definition.parameters:
            _pass_value(space, inner, parameter, fitted, is_typed=is_def)
        clauses = clauses_of(definition)
        returned = _chosen_return(inner, call, clauses)
        for clause in clauses:
            if isinstance(clause, syntax.Let):
                compute_let(inner, clause, [None] * len(clause.targets))
            elif clause is returned:
                result = lower_expression(inner, clause.values[0], outputs if is_def else 1)
        if definition.keyword == "question":
            at = call.position
            given = (_name(inner, syntax.Name(at, p.name)) for p in definition.parameters)
            return c.Apply(at, "question", (c.Constant(at, key_of(definition)), result, *given))
    return result


def key_of(question: syntax.Definition) -> str:
    is_built_in = privacy.is_shipped(question.position.source.path)
    return c.question_key(question.name, len(question.parameters), is_built_in=is_built_in)


def _chosen_return(
    inner: Namespace, call: syntax.Call, clauses: Iterable[syntax.Let | syntax.Clause]
) -> syntax.Clause:
    returns = [x for x in clauses if isinstance(x, syntax.Clause)]
    if len(returns) == 1 and not returns[0].condition:
        return returns[0]
    form = inner.rule_state.form
    if form is None or form.count:
        message = "has several `return`s or a `when`, so only a `rewrite` may call it"
        inner.error(call.position, f"`{call.name}` {message}, outside any list and beside no other")
        return returns[0]
    chosen, form.count = returns[form.index], len(returns)
    form.condition = (inner, chosen.condition) if chosen.condition else None
    return chosen


def _pass_value(
    outer: Namespace,
    inner: Namespace,
    parameter: syntax.Parameter,
    fitted: calls.Arguments,
    *,
    is_typed: bool,
) -> None:
    at, name = parameter.position, parameter.name
    given = fitted.named.get(name)
    if operator := member_given(outer, inner, parameter, given):
        inner.define(at, name, operator)
    elif parameter.stars == "**":
        is_given = fitted.attrs and fitted.attrs.name != "_"
        attrs = fitted.attrs if is_given else None
        empty = c.Variable(at, name, c.Kind.ATTRS, optional=True)
        inner.define(at, name, NameInfo.of(attrs or empty))
    else:
        if parameter.stars:
            value = lower_expression(outer, syntax.List(at, tuple(fitted.variadic)))
        elif written := given or parameter.default:
            value = lower_expression(outer if given else inner, written)
        else:
            value = c.Constant(at, None)
        words = parameter.type.words if is_typed and parameter.type else ()
        types = [DTYPE_CLASSES.get(w.name, {w.name} & DTYPES.keys()) for w in words]
        allowed = frozenset().union(*types)
        constant = any(word.name == "const" for word in words)
        constraint = c.Constraint(at, allowed or None, constant=constant)
        name_computed(inner, at, name, value, constraint if allowed or constant else None)


def member_given(
    outer: Namespace, inner: Namespace, parameter: syntax.Parameter, given: syntax.Expression | None
) -> NameInfo | None:
    """The operator that a parameter of a pattern or `def` stands for, if it stands for one."""
    members, operator = inner.family_of(parameter), outer.operator_named(given)
    if not members:
        return operator
    if operator and operator.operator in members:
        return dataclasses.replace(operator, family=members)
    at = (given or parameter).position
    outer.error(at, f"`{parameter.name}` must be one of {', '.join(members)}")
    return NameInfo.of_operator(at, members[0], members)


def is_formula(definition: syntax.Definition) -> bool:
    if definition.keyword != "pattern":
        return True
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
    space: Namespace,
    at: Position,
    name: str,
    value: c.Expression,
    constraint: c.Constraint | None = None,
) -> c.Reference:
    variable = c.Variable(at, name, c.Kind.COMPUTED, constraint)
    space.rule_state.lets[variable] = value
    space.define(at, name, NameInfo.of(variable))
    return c.Reference(at, variable)


def names_a_run(space: Namespace, let: syntax.Let) -> bool:
    is_run = any(target.is_run for target in let.targets)
    if is_run and len(let.targets) > 1:
        space.error(let.position, "a run names all the outputs, so it stands alone")
    return is_run


def compute_let(
    space: Namespace, let: syntax.Let, constraints: Iterable[c.Constraint | None]
) -> None:
    is_run = names_a_run(space, let)
    value = lower_expression(space, let.value, 0 if is_run else len(let.targets))
    if is_run and isinstance(value, c.Build) and (signature := space.signature(value.op)):
        # Only a variadic operator has as many outputs as the match has values.
        value = dataclasses.replace(value, outputs=signature.most_outputs or 0)
        value = c.Apply(let.position, "list", (value,)) if value.outputs == 1 else value
    whole = name_computed(space, let.position, "_", value) if len(let.targets) > 1 else None
    for index, (target, constraint) in enumerate(zip(let.targets, constraints, strict=True)):
        at = target.position
        part = c.Apply(at, "index", (whole, c.Constant(at, index))) if whole else value
        name_computed(space, at, target.name, part, constraint)
