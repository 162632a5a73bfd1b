"""Parameters and declared types to variables and constraints."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import syntax
from rewrite_dsl.language.expressions import compute_let, lower_expression
from rewrite_dsl.language.namespace import NameInfo, Namespace
from rewrite_dsl.language.uses import names_in
from rewrite_dsl.language.vocabulary import ATTRIBUTE_TYPES, CONSTANTS, DTYPE_CLASSES, DTYPES

_KINDS = {"const": c.Kind.CONST, "scalar": c.Kind.SCALAR, "attr": c.Kind.ATTR}
_STARS = {"*": c.Kind.INPUTS, "**": c.Kind.ATTRS}


def declare_dimensions(space: Namespace, definition: syntax.Definition) -> None:
    """A shape declares its own names, for the whole definition."""
    declared = list(_declared_names(definition))
    taken = {item.name for item in declared} | {*CONSTANTS, *space.module.settings, "_"}
    for item in declared:
        for size in (item.type and item.type.shape) or ():
            kind = c.Kind.DIMS if isinstance(size, syntax.Spread) else c.Kind.DIM
            for name in names_in(size):
                if name.name not in taken and name.name not in space.names:
                    space.names[name.name] = NameInfo.of(c.Variable(name.position, name.name, kind))


def _declared_names(definition: syntax.Definition) -> Iterator[syntax.Parameter | syntax.Named]:
    yield from definition.parameters
    for clause in definition.body if isinstance(definition.body, tuple) else ():
        if isinstance(clause, syntax.Let):
            yield from clause.targets


def plain_first(parameters: tuple[syntax.Parameter, ...]) -> list[syntax.Parameter]:
    """An order in which a shape can mention a parameter that is declared after it."""
    return sorted(parameters, key=lambda p: bool(p.type and p.type.shape))


def parameter_variable(space: Namespace, parameter: syntax.Parameter) -> c.Variable:
    at = parameter.position
    declared, attribute_type = _attribute_type(parameter.type)
    kind, constraint = declared_type(space, declared)
    if parameter.stars:
        if parameter.optional or parameter.default:
            space.error(at, f"`{parameter.stars}{parameter.name}` may be empty, and has no default")
        if parameter.type and parameter.stars == "**":
            space.error(at, f"`{parameter.stars}{parameter.name}` cannot have this type")
        whole = _STARS[parameter.stars]
        return c.Variable(
            at, parameter.name, whole, constraint, element=kind, attribute_type=attribute_type
        )
    default = lower_expression(space, parameter.default) if parameter.default else None
    optional = parameter.optional or default is not None
    return c.Variable(
        at, parameter.name, kind, constraint, optional, default, attribute_type=attribute_type
    )


def _attribute_type(declared: syntax.Type | None) -> tuple[syntax.Type | None, str]:
    """Takes the `float` off `attr float`."""
    match declared:
        case syntax.Type(words=(syntax.Name(name="attr") as first, second)):
            if second.name in ATTRIBUTE_TYPES:
                return dataclasses.replace(declared, words=(first,)), second.name
    return declared, ""


def is_type_word(name: str) -> bool:
    return name in _KINDS or name in DTYPES or name in DTYPE_CLASSES


def declared_type(
    space: Namespace, declared: syntax.Type | None
) -> tuple[c.Kind, c.Constraint | None]:
    if declared is None:
        return c.Kind.TENSOR, None
    kind = c.Kind.TENSOR
    dtypes: frozenset[str] | None = None
    for word in declared.words:
        if word.name in _KINDS and kind is c.Kind.TENSOR:
            kind = _KINDS[word.name]
        elif word.name in _KINDS:
            space.error(word.position, f"a name cannot be both `{kind.value}` and `{word.name}`")
        elif word.name in DTYPES or word.name in DTYPE_CLASSES:
            if dtypes:
                space.error(word.position, "a name has one element type, or one class of them")
            dtypes = DTYPE_CLASSES.get(word.name, frozenset({word.name}))
        elif word.name in space.module.families:
            space.error(word.position, "only a parameter of a rule, pattern or `def` has a family")
        elif word.name not in space.module.broken:
            others = ATTRIBUTE_TYPES if kind is c.Kind.ATTR else [*DTYPE_CLASSES, *DTYPES]
            hint = suggestion(word.name, [*_KINDS, *others, *space.module.families])
            space.unknown(word.position, word.name, f"unknown type `{word.name}`{hint}")
    if kind is c.Kind.ATTR and (dtypes or declared.shape is not None):
        space.error(declared.position, "an `attr` has no element type or shape")
    if kind is c.Kind.SCALAR and declared.shape is not None:
        space.error(declared.position, "a `scalar` has no shape")
    shape = None if declared.shape is None else _shape(space, declared.shape)
    if dtypes is None and shape is None and kind is not c.Kind.CONST:
        return kind, None
    return kind, c.Constraint(declared.position, dtypes, shape, kind is c.Kind.CONST)


def _shape(
    space: Namespace, sizes: tuple[syntax.Expression, ...]
) -> tuple[c.Anything | c.Run | c.Expression, ...]:
    for extra in [size for size in sizes if isinstance(size, syntax.Spread)][1:]:
        space.error(extra.position, "a shape has at most one `...` or `*name`")
    return tuple(_size(space, size) for size in sizes)


def _size(space: Namespace, size: syntax.Expression) -> c.Anything | c.Run | c.Expression:
    is_run = isinstance(size, syntax.Spread)
    word = size.operand if isinstance(size, syntax.Spread) else size
    if word is None or (isinstance(word, syntax.Name) and word.name == "_"):
        return c.Run(size.position, None) if is_run else c.Anything(size.position)
    meaning = space.names.get(word.name) if isinstance(word, syntax.Name) else None
    variable = meaning.variable if meaning else None
    if is_run and variable and variable.kind is c.Kind.DIMS:
        return c.Run(size.position, variable)
    if is_run or (meaning and not meaning.is_number) or (variable and variable.kind is c.Kind.DIMS):
        assert isinstance(word, syntax.Name)
        wanted = "a run of dimensions" if is_run else "a dimension"
        space.error(size.position, f"`{word.name}` is not {wanted}")
        return c.Anything(size.position)
    return lower_expression(space, word)


def declare_parameters(space: Namespace, definition: syntax.Definition) -> tuple[c.Variable, ...]:
    """Those that stand for an operator must have been defined already."""
    declare_dimensions(space, definition)
    variables = []
    ordered = plain_first(definition.parameters)
    if definition.keyword == "meaning":  # its defaults may read any other operand
        ordered.sort(key=lambda parameter: parameter.default is not None)
    for parameter in ordered:
        if not (definition.keyword == "rule" and space.family_of(parameter)):
            variables.append(parameter_variable(space, parameter))
            space.define(parameter.position, parameter.name, NameInfo.of(variables[-1]))
    return tuple(sorted(variables, key=lambda v: (v.position.line, v.position.column)))


def compute_typed_let(space: Namespace, let: syntax.Let) -> None:
    compute_let(space, let, [declared_type(space, target.type)[1] for target in let.targets])
