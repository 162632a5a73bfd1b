"""Syntax to checked patterns: what a match accepts."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.language import calls, declarations, structure, syntax, walk
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.expressions import (
    check_loop_names,
    compute_let,
    expansion,
    is_wildcard,
    lower_expression,
    member_given,
    name_computed,
    names_a_run,
    positional_only,
)
from rewrite_dsl.language.namespace import NameInfo, Namespace
from rewrite_dsl.language.roles import binds, is_binding_list, is_computed, names_attribute
from rewrite_dsl.language.uses import children, clauses_of, names_read_once

# The flat operator, the sign of the right operand, and the node.
_ARITHMETIC = {
    "+": ("+", 1, "Add"),
    "-": ("+", -1, "Sub"),
    "*": ("*", 1, "Mul"),
    "/": ("*", -1, "Div"),
}


def lower_pattern(space: Namespace, item: syntax.Expression) -> c.Pattern:
    with space.rule_state.deeper(item.position):
        return _lower(space, item)


def _lower(space: Namespace, item: syntax.Expression) -> c.Pattern:
    at = item.position
    if not _fits_member(space, item):
        space.error(at, "not every member of the family has a place for what this matches")
    item = space.resolved(item) if isinstance(item, syntax.Call) else item
    if isinstance(item, syntax.Name) and (
        item.name in space.names or not space.is_fixed(item.name)
    ):
        return _name(space, item)
    if is_computed(space, item) and not is_binding_list(space, item):
        return c.Equals(at, lower_expression(space, item))
    match item:
        case syntax.Alternatives():
            fitting = [option for option in item.options if _fits_member(space, option)]
            space.leave_out(option for option in item.options if option not in fitting)
            return c.Choice(at, tuple(lower_pattern(space, x) for x in fitting or item.options))
        case syntax.List():
            return c.ListPattern(at, tuple(_runs(space, item.items)))
        case syntax.Binary(operator=operator) if operator in _ARITHMETIC:
            return _arithmetic(space, item)
        case syntax.Binary(operator="**"):
            return _operator(space, syntax.Call(at, "Pow", (item.left, item.right)))
        case syntax.Unary(operator="-"):
            return _operator(space, syntax.Call(at, "Neg", (item.operand,)))
        case syntax.Call(name="shared"):
            given = positional_only(space, item, (1, 1))
            return c.Shared(at, lower_pattern(space, given[0])) if given else c.Anything(at)
        case syntax.Call(name="approx"):
            return _approximate(space, item)
        case syntax.Call() if item.name in space.module.patterns:
            return use_pattern(space, item)
        case syntax.Call() if item.name in space.module.families:
            members = (
                dataclasses.replace(item, name=op) for op in space.module.families[item.name]
            )
            return c.Choice(at, tuple(_operator(space, member) for member in members))
        case syntax.Call():
            return _operator(space, item)
    space.error(at, "this cannot be matched; a condition belongs in `where`")
    return c.Anything(at)


def _fits_member(space: Namespace, item: syntax.Expression) -> bool:
    """Only a plain name can be left out of a match, as it is then absent."""
    return all(isinstance(spare, syntax.Name) for spare in space.spare_arguments(item).values())


def _name(space: Namespace, item: syntax.Name) -> c.Pattern:
    at, name = item.position, item.name
    meaning = space.names.get(name)
    if meaning and meaning.pattern:
        is_plain = isinstance(meaning.pattern, c.Capture) and meaning.pattern.inner is None
        return dataclasses.replace(meaning.pattern, position=at) if is_plain else meaning.pattern
    if meaning and meaning.is_number and meaning.expression:
        return c.Equals(at, meaning.expression)
    if meaning:
        space.error(
            at, f"`{name}` stands for several values; write `{'*' if meaning.run else '**'}{name}`"
        )
    elif name != "_":
        space.error(at, f"`{name}` is not declared{suggestion(name, space.names)}")
    return c.Anything(at)


def _runs(space: Namespace, items: Iterable[syntax.Expression]) -> Iterator[walk.Part]:
    for item in items:
        if not isinstance(item, syntax.Spread):
            yield lower_pattern(space, item)
        elif is_wildcard(item.operand):
            yield c.Run(item.position, None)
        elif isinstance(item.operand, syntax.Comprehension):
            yield each(space, item.operand)
        else:
            name = item.operand.name if isinstance(item.operand, syntax.Name) else ""
            meaning = space.names.get(name)
            if meaning and meaning.run is not None:
                yield from meaning.run
            else:
                hint = "" if meaning else suggestion(name, space.names)
                space.error(item.position, f"`*` needs a name that is declared with `*`{hint}")


def each(space: Namespace, item: syntax.Comprehension) -> c.Each:
    """`[inner for x in xs]` in a match, where it binds `xs`."""
    is_zip = isinstance(item.source, syntax.Call) and item.source.name == "zip"
    sources = children(item.source) if is_zip else [item.source]
    if item.condition:
        message = "a match cannot filter a run; put the condition in a `pattern` for its elements"
        space.error(item.condition.position, message)
    if len(sources) != len(item.names):
        wanted = calls.count(len(sources), "name")
        space.error(item.names[0].position, f"this needs {wanted}, one for each run")
    inner, items, runs = space.nested(), [], []
    for name, source in zip(item.names, sources, strict=False):
        run = run_named(space, source)
        if run is None or run.variable is None:
            space.error(source.position, "a match repeats over a name that is declared with `*`")
            inner.names[name.name] = NameInfo(c.Anything(name.position))
            continue
        whole = run.variable
        items.append(
            dataclasses.replace(whole, position=name.position, name=name.name, kind=whole.element)
        )
        runs.append(run)
        inner.names[name.name] = NameInfo.of(items[-1])
    check_loop_names(space, item)
    pattern = lower_pattern(inner, item.body)
    outer = [part for m in space.names.values() for part in (m.pattern, *(m.run or ())) if part]
    shared = walk.bound_by(outer) | {meaning.variable for meaning in space.names.values()}
    private = walk.bound_by([pattern]) - shared
    surely = structure.surely_bound([pattern])
    for variable in () if space.rule_state.faults else items:
        if variable not in private:
            space.error(variable.position, f"`{variable.name}` is not part of what is repeated")
        elif variable not in surely:
            space.error(variable.position, f"every alternative must bind `{variable.name}`")
    return c.Each(item.position, pattern, tuple(items), tuple(runs), frozenset(private))


def run_named(space: Namespace, item: syntax.Expression) -> c.Run | None:
    meaning = space.names.get(item.name) if isinstance(item, syntax.Name) else None
    is_run = meaning and meaning.variable and meaning.variable.kind is c.Kind.INPUTS
    run = meaning.run[0] if is_run and meaning and meaning.run else None
    return run if isinstance(run, c.Run) else None


def _approximate(space: Namespace, call: syntax.Call) -> c.Pattern:
    match positional_only(space, call, (2, 2)):
        case [value, syntax.Literal(value=int() | float() as tolerance)]:
            return c.Equals(call.position, lower_expression(space, value), float(tolerance))
        case [_, tolerance]:
            space.error(tolerance.position, "the tolerance of `approx` is a plain number")
    return c.Anything(call.position)


def _arithmetic(space: Namespace, item: syntax.Binary) -> c.Arithmetic:
    operator, right_sign, op = _ARITHMETIC[item.operator]
    terms: list[tuple[int, c.Pattern]] = []
    operands = []
    for slot, sign, side in (("A", 1, item.left), ("B", right_sign, item.right)):
        continues = isinstance(side, syntax.Binary) and side.operator in _ARITHMETIC
        # In `0.5 * c * x` the first product binds `c`, though it has only numbers.
        if continues and _continues(space, side, operator):
            assert isinstance(side, syntax.Binary)
            with space.rule_state.deeper(side.position):
                pattern: c.Pattern = _arithmetic(space, side)
        else:
            pattern = lower_pattern(space, side)
        operands.append((slot, pattern))
        if isinstance(pattern, c.Arithmetic) and pattern.operator == operator:
            terms += [(sign * inner_sign, term) for inner_sign, term in pattern.terms]
        else:
            terms.append((sign, pattern))
    space.rule_state.spend(item.position, len(terms) // 8)
    as_written = c.OpPattern(item.position, op, tuple(operands))
    return c.Arithmetic(item.position, operator, tuple(terms), as_written)


def _continues(space: Namespace, item: syntax.Expression, operator: str) -> bool:
    """Whether `item` is more of the same sum or product, with a term that binds a name."""
    if not isinstance(item, syntax.Binary) or _ARITHMETIC.get(item.operator, " ")[0] != operator:
        return False
    return any(binds(space, side) or _continues(space, side, operator) for side in children(item))


def _operator(space: Namespace, call: syntax.Call, outputs: int = 1) -> c.Pattern:
    signature = calls.operator_signature(space, call)
    if signature and signature.needs_subgraph:
        message = f"this can never match, as `{call.name}` holds a subgraph"
        space.error(call.position, f"{message}; rules run inside its subgraphs by themselves")
    if signature is None or signature.needs_subgraph:
        parts = [part for part in children(call) if not isinstance(part, syntax.Spread)]
        return c.OpPattern(call.position, call.name, (), tuple(_runs(space, parts)))
    fitted = calls.fit_operator(space, call, signature, outputs)
    operands = []
    for slot, item in fitted.named.items():
        pattern = lower_pattern(space, item)
        if slot not in signature.inputs:
            _check_attribute(space, slot, pattern)
        operands.append((slot, pattern))
    variadic = tuple(_runs(space, fitted.variadic))
    definition = space.module.operators.get(call.name)
    return c.OpPattern(
        call.position, call.name, tuple(operands), variadic, fitted.attrs, definition=definition
    )


def _check_attribute(space: Namespace, slot: str, pattern: c.Pattern) -> None:
    if isinstance(pattern, c.OpPattern | c.Arithmetic):
        space.error(pattern.position, f"`{slot}` is an attribute, so no node computes it")
    elif isinstance(pattern, c.Capture) and pattern.variable.kind is c.Kind.TENSOR:
        name = pattern.variable.name
        space.error(pattern.position, f"`{slot}` is an attribute; declare `{name}: attr`")


def match_let(space: Namespace, let: syntax.Let, read_once: set[str]) -> list[c.Variable]:
    """Declare a `let` that comes before `match`. Returns the variables that the match must bind."""
    declared = [declarations.declared_type(space, target.type) for target in let.targets]
    if is_computed(space, let.value) and not binds(space, let.value):
        compute_let(space, let, [constraint for _, constraint in declared])
        return []
    variables = [
        c.Variable(target.position, target.name, kind, constraint)
        for target, (kind, constraint) in zip(let.targets, declared, strict=True)
    ]
    if names_a_run(space, let):
        run = dataclasses.replace(variables[0], kind=c.Kind.INPUTS)
        space.define(run.position, run.name, NameInfo.of(run, _all_outputs(space, let.value)))
        return [run]
    if len(variables) == 1:
        inner = lower_pattern(space, let.value)
        variable = variables[0]
        inline = variable.name in read_once
        space.define(
            variable.position,
            variable.name,
            NameInfo(inner) if inline else NameInfo.of(variable, inner),
        )
        return [] if inline else variables
    inner = c.Anything(let.position)
    pieces = (*space.module.patterns, *space.module.families)
    if isinstance(let.value, syntax.Call) and let.value.name not in pieces:
        inner = _operator(space, space.resolved(let.value), len(variables))
    else:
        space.error(let.value.position, "only an operator has several outputs to name")
    node = c.Variable(let.position, variables[0].name, c.Kind.NODE)
    siblings = tuple(None if variable.name == "_" else variable for variable in variables)
    for index, variable in enumerate(variables):
        if isinstance(inner, c.OpPattern):
            inner = dataclasses.replace(inner, output=index, node=node, siblings=siblings)
        space.define(variable.position, variable.name, NameInfo.of(variable, inner))
    return [node]


def _all_outputs(space: Namespace, item: syntax.Expression) -> c.Pattern:
    if isinstance(item, syntax.Call) and item.name == "shared" and len(children(item)) == 1:
        return c.Shared(item.position, _all_outputs(space, children(item)[0]))
    pattern = lower_pattern(space, item)
    if isinstance(pattern, c.OpPattern):
        return dataclasses.replace(pattern, siblings=())
    space.error(item.position, "only an operator has several outputs to name")
    return pattern


def read_once_in(space: Namespace, definition: syntax.Definition) -> set[str]:
    vocabulary = space.rule_state.vocabulary
    computing = frozenset({*vocabulary.functions, *vocabulary.host_functions, "approx"})
    return names_read_once(definition, computing - space.module.patterns.keys())


def use_pattern(space: Namespace, call: syntax.Call) -> c.Pattern:
    """Write a pattern out, with variables of its own."""
    result: c.Pattern = c.Anything(call.position)
    with expansion(space, call) as found:
        if found is None:
            return result
        definition, inner = found
        fitted = calls.fit_pattern(space, call, definition)
        read_once = read_once_in(space, definition)
        declarations.declare_dimensions(inner, definition)
        for parameter in declarations.plain_first(definition.parameters):
            _pass_argument(space, inner, parameter, fitted, definition, read_once)
        conditions: list[c.Expression] = []
        matched = False
        for clause in clauses_of(definition):
            if isinstance(clause, syntax.Let) and matched:
                declarations.compute_typed_let(inner, clause)
            elif isinstance(clause, syntax.Let):
                match_let(inner, clause, read_once)
            elif clause.condition or (matched and clause.keyword == "return"):
                space.error(call.position, f"only a `rewrite` may call `{call.name}`")
            elif clause.keyword in ("match", "return"):
                result, matched = lower_pattern(inner, clause.values[0]), True
            elif clause.keyword == "where":
                conditions.append(lower_expression(inner, clause.values[0]))
    return c.Guarded(call.position, result, tuple(conditions)) if conditions else result


def _pass_argument(
    outer: Namespace,
    inner: Namespace,
    parameter: syntax.Parameter,
    fitted: calls.Arguments,
    definition: syntax.Definition,
    read_once: set[str],
) -> None:
    at, name = parameter.position, parameter.name
    given = fitted.named.get(name)
    if operator := member_given(outer, inner, parameter, given):
        inner.define(at, name, operator)
        return
    variable = declarations.parameter_variable(inner, parameter)
    passed = outer.names.get(given.name) if isinstance(given, syntax.Name) else None
    same_kind = parameter.type is None or (
        variable.constraint is None
        and passed is not None
        and (passed.variable is None or passed.variable.kind is variable.kind)
    )
    if parameter.stars == "**":
        meaning = NameInfo.of(fitted.attrs or variable)
    elif parameter.stars:
        run = tuple(_runs(outer, fitted.variadic))
        only = run[0].variable or variable if len(run) == 1 and isinstance(run[0], c.Run) else None
        below = run[0].inner if only and isinstance(run[0], c.Run) else None
        meaning = NameInfo.of(only, below) if only else NameInfo(run=run)
    elif given is None and variable.default is not None:
        name_computed(inner, at, name, variable.default)
        return
    elif given is None or is_wildcard(given):
        if parameter.type is None and names_attribute(inner, definition, name):
            variable = dataclasses.replace(variable, kind=c.Kind.ATTR)
        meaning = NameInfo.of(variable)
    elif passed and same_kind and (passed.expression or name in read_once):
        meaning = passed
    elif is_computed(outer, given) and not (binds(outer, given) or is_binding_list(outer, given)):
        value = lower_expression(outer, given)
        meaning = NameInfo(c.Equals(given.position, value), value, is_number=True)
    elif parameter.type is None and name in read_once:
        meaning = NameInfo(lower_pattern(outer, given))
    else:
        if parameter.type is None and names_attribute(inner, definition, name):
            variable = dataclasses.replace(variable, kind=c.Kind.ATTR)
        meaning = NameInfo.of(variable, lower_pattern(outer, given))
    inner.define(at, name, meaning)
