"""Traversals of checked rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache

from rewrite_dsl.language import checked as c

Part = c.Pattern | c.Run | c.Each
_OF_A_TYPE = ("dtype", "highest", "lowest")
_NUMBERS = (c.Kind.DIM, c.Kind.DIMS, c.Kind.ATTR, c.Kind.ATTRS, c.Kind.SCALAR)


def subpatterns(part: Part) -> tuple[Part, ...]:
    match part:
        case c.Capture(inner=inner) | c.Shared(inner=inner) | c.Guarded(inner=inner):
            return (inner,) if inner else ()
        case c.Run():
            return (part.inner,) if part.inner else ()
        case c.Each():
            return (part.inner, *part.runs)
        case c.OpPattern():
            return (*part.variadic, *(operand for _, operand in part.operands))
        case c.Arithmetic():
            return tuple(term for _, term in part.terms)
        case c.Choice():
            return part.options
        case c.ListPattern():
            return part.items
    return ()


def patterns(roots: Iterable[Part], enters: Callable[[Part], bool] = bool) -> Iterator[Part]:
    """Every part of these patterns, once; but nothing inside a part that `enters` refuses."""
    seen: set[Part] = set()
    stack = list(roots)[::-1]
    while stack:
        part = stack.pop()
        if part not in seen:
            seen.add(part)
            yield part
            stack += subpatterns(part)[::-1] if enters(part) else ()


def subexpressions(expression: c.Expression) -> tuple[c.Expression, ...]:
    match expression:
        case c.Apply():
            return expression.arguments
        case c.Build():
            return (*expression.variadic, *(value for _, value in expression.operands))
        case c.Comprehension():
            return (expression.source, expression.body, *filter(None, [expression.condition]))
    return ()


def expressions(
    roots: Iterable[c.Expression], lets: Mapping[c.Variable, c.Expression]
) -> Iterator[c.Expression]:
    """Every part of these expressions and of the lets that they read, once."""
    seen: set[c.Expression] = set()
    stack = list(roots)[::-1]
    while stack:
        expression = stack.pop()
        if expression not in seen:
            seen.add(expression)
            yield expression
            stack += subexpressions(expression)[::-1]
            if isinstance(expression, c.Reference) and expression.variable in lets:
                stack.append(lets[expression.variable])
            elif isinstance(expression, c.Build) and expression.attrs:
                yield c.Reference(expression.position, expression.attrs)


def asks_for_target(part: c.Expression) -> bool:
    """Whether it is `runtime()`, or a question about the target alone."""
    if not isinstance(part, c.Apply):
        return False
    return part.function == "runtime" or (part.function == "question" and not part.arguments[2:])


def expressions_of(rule: c.Rule) -> Iterator[c.Expression]:
    """Every expression of the rule, and of the `op`s that it matches or writes."""
    roots = [*rule.conditions, *(value for clause in rule.replacements for value in clause.values)]
    roots += [test for x in rule.replacements for test in (x.condition, x.if_dearer) if test]
    roots += [assumption.condition for assumption in rule.assumptions]
    operators: list[c.Operator] = []
    for part in patterns(rule.patterns):
        if isinstance(part, c.Equals):
            roots.append(part.value)
        elif isinstance(part, c.Guarded):
            roots += part.conditions
        elif isinstance(part, c.OpPattern) and part.definition:
            operators.append(part.definition)
        for variable in binds(part):
            shape = (variable.constraint and variable.constraint.shape) or ()
            roots += [size for size in shape if not isinstance(size, c.Anything | c.Run)]
            roots += filter(None, [variable.default])
    bodies = [(tuple(roots), rule.lets), *((op.results, op.lets) for op in operators)]
    for body in bodies:
        for found in expressions(*body):
            yield found
            if isinstance(found, c.Build) and (op := found.definition) and op not in operators:
                operators.append(op)
                bodies.append((op.results, op.lets))


def asks_type_of(rule: c.Rule, variable: c.Variable) -> bool:
    calls = (part for part in expressions_of(rule) if isinstance(part, c.Apply))
    typed = (x for call in calls if call.function in _OF_A_TYPE for x in call.arguments)
    return any(isinstance(x, c.Reference) and x.variable is variable for x in typed)


def own_operators(rules: Iterable[c.Rule]) -> set[str]:
    """The names of the `op`s that these rules write, directly or through other `op`s."""
    found: set[c.Operator] = set()
    bodies = [
        (clause.values, rule.lets)
        for rule in rules
        for clause in rule.replacements
        if any("." in name for name in clause.operators)
    ]
    while bodies:
        for part in expressions(*bodies.pop()):
            if isinstance(part, c.Build) and part.definition and part.definition not in found:
                found.add(part.definition)
                bodies.append((part.definition.results, part.definition.lets))
    return {operator.name for operator in found}


def binds(part: Part) -> list[c.Variable]:
    """The variables that this part itself binds, with the dimensions in their shapes."""
    named: Iterable[c.Variable | None] = ()
    if isinstance(part, c.Capture | c.Run):
        named = (part.variable,)
    elif isinstance(part, c.OpPattern):
        named = (part.attrs, part.node, *part.siblings)
    variables = [variable for variable in named if variable]
    return variables + [size for variable in variables for size in dimensions(variable)]


def bound_by(roots: Iterable[Part]) -> set[c.Variable]:
    return {variable for part in patterns(roots) for variable in binds(part)}


def dimensions(variable: c.Variable) -> Iterator[c.Variable]:
    """The dimension names in a variable's declared shape."""
    for item in (variable.constraint and variable.constraint.shape) or ():
        if isinstance(item, c.Run):
            yield from filter(None, [item.variable])
        elif not isinstance(item, c.Anything):
            for part in expressions([item], {}):
                if isinstance(part, c.Reference) and part.variable.kind is c.Kind.DIM:
                    yield part.variable


def outermost(pattern: Part) -> list[Part]:
    """What a pattern can be at its top, with names, guards and alternatives looked through."""
    found: dict[Part, None] = {}
    seen: set[Part] = set()
    stack = [pattern]
    while stack:
        part = stack.pop()
        if part in seen:
            continue
        seen.add(part)
        if isinstance(part, c.Capture | c.Shared | c.Guarded | c.Choice) and subpatterns(part):
            stack += subpatterns(part)[::-1]
        else:
            found[part] = None
    return list(found)


def tensors_of(pattern: c.Pattern) -> set[c.Variable]:
    return {variable for variable in bound_by([pattern]) if variable.kind not in _NUMBERS}


def size_of(roots: Sequence[Part]) -> int:
    """The number of nodes in the largest alternative."""

    @cache
    def nodes(part: Part) -> frozenset[object]:
        below = [nodes(item) for item in subpatterns(part)]
        if isinstance(part, c.Choice):
            return max(below, key=len)
        own: list[object] = []
        if isinstance(part, c.OpPattern):
            own = [part.node or part]
        elif isinstance(part, c.Arithmetic):
            own = [(part, index) for index in range(len(part.terms) - 1)]
        elif isinstance(part, c.Each):  # it is there to match at least two
            own = [(part, node) for node in below[0]]
        return frozenset(own).union(*below)

    return len(frozenset().union(*map(nodes, roots)))
