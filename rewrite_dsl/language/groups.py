"""Groups of parameters, written out before anything else is checked.

The parameter `bn: statistics` becomes `bn.mean` and `bn.var`, and the argument `bn` becomes both.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from rewrite_dsl.language import declarations, syntax
from rewrite_dsl.language.namespace import Namespace
from rewrite_dsl.language.uses import clauses_of, mapped, names_in
from rewrite_dsl.language.vocabulary import ATTRIBUTE_TYPES, DTYPE_CLASSES, DTYPES

_CHECKED_ONCE = {"const", *ATTRIBUTE_TYPES, *DTYPE_CLASSES, *DTYPES}


def check_group(space: Namespace, group: syntax.Group) -> syntax.Group:
    """With the fields of the earlier groups that it holds."""
    at, name = group.position, group.name
    if declarations.is_type_word(name) or space.signature(name):
        space.error(at, f"`{name}` is built in; give the group another name")
    for size in group.sizes:
        if not isinstance(size, syntax.Name):
            space.error(size.position, "the sizes of a group are plain names")
    for field in group.fields:
        if field.stars == "*":
            space.error(field.position, "a group holds no run")
    if not group.fields:
        space.error(at, f"`{name}` has no parameters")
    return dataclasses.replace(group, fields=tuple(_flattened(space, group.fields)))


def check_fields(space: Namespace, group: syntax.Group) -> None:
    """So that their errors show even if the group is unused."""
    whole = syntax.Definition(group.position, "rule", group.name, group.fields, ())
    declarations.declare_parameters(space, whole)


def written_out(space: Namespace, definition: syntax.Definition) -> syntax.Definition:
    grouped = [p for p in definition.parameters if _group_of(space, p)]
    if not grouped:
        return definition
    if definition.keyword not in ("rule", "pattern", "def"):
        space.error(grouped[0].position, "only a parameter of a rule, pattern or `def` is a group")
    lets = [clause for clause in clauses_of(definition) if isinstance(clause, syntax.Let)]
    names: list[syntax.Parameter | syntax.Named] = [*definition.parameters]
    names += (target for let in lets for target in let.targets)
    for other in names:
        if any(other.name == p.name and other is not p for p in grouped):
            space.error(other.position, f"`{other.name}` is already declared")
    parameters = list(_flattened(space, definition.parameters))
    if definition.keyword != "rule":
        parameters = [_handed_on(p) if "." in p.name else p for p in parameters]
    body = mapped(definition.body, _Spreader(space, parameters))
    return dataclasses.replace(definition, parameters=tuple(parameters), body=body)


def _group_of(space: Namespace, parameter: syntax.Parameter) -> syntax.Group | None:
    words = parameter.type.words if parameter.type else ()
    return space.module.groups.get(words[0].name) if words else None


def _flattened(
    space: Namespace, parameters: Sequence[syntax.Parameter]
) -> Iterator[syntax.Parameter]:
    for parameter in parameters:
        if group := _group_of(space, parameter):
            space.rule_state.spend(parameter.position, len(group.fields))
            yield from _fields(space, parameter, group)
        else:
            yield parameter


def _fields(
    space: Namespace, parameter: syntax.Parameter, group: syntax.Group
) -> Iterator[syntax.Parameter]:
    assert parameter.type is not None
    at, prefix, given = parameter.position, f"{parameter.name}.", parameter.type.shape
    if parameter.stars or parameter.default or parameter.type.words[1:]:
        space.error(at, f"`{parameter.name}` is one group, and nothing else")
    runs = [size for size in given or () if isinstance(size, syntax.Spread)]
    if runs or (given is not None and len(given) != len(group.sizes)):
        space.error(at, f"give one size for each that `{group.name}` names, or leave them all out")
    pairs = zip(group.sizes, given or (), strict=False)
    sizes = {name.name: size for name, size in pairs if isinstance(name, syntax.Name)}
    shapes = [size for f in group.fields if f.type for size in f.type.shape or ()]
    own = {name.name for size in shapes for name in names_in(size) if not space.is_fixed(name.name)}
    own = (own | {field.name for field in group.fields}) - {"_"}

    def renamed(item: Any) -> Any:
        if isinstance(item, syntax.Name) and item.name in own:
            return sizes.get(item.name) or syntax.Name(at, prefix + item.name)
        return None

    for field in group.fields:
        declared = field.type
        if declared:
            declared = dataclasses.replace(declared, shape=mapped(declared.shape, renamed))
        is_optional = field.optional or (parameter.optional and not field.stars)
        default = mapped(field.default, renamed)
        yield syntax.Parameter(at, field.stars, prefix + field.name, is_optional, declared, default)


def _handed_on(field: syntax.Parameter) -> syntax.Parameter:
    """A pattern or `def` takes the fields as the rule declared them, and checks nothing again."""
    declared = field.type
    if declared:
        kinds = tuple(word for word in declared.words if word.name not in _CHECKED_ONCE)
        declared = syntax.Type(declared.position, kinds, None) if kinds else None
    return dataclasses.replace(field, optional=False, type=declared, default=None)


class _Spreader:
    """Puts a group's fields in the place of its name, among the arguments of a call."""

    def __init__(self, space: Namespace, parameters: Sequence[syntax.Parameter]) -> None:
        self._space = space
        self._fields: dict[str, list[syntax.Parameter]] = {}
        for parameter in parameters:
            name = parameter.name
            while name := name.rpartition(".")[0]:
                self._fields.setdefault(name, []).append(parameter)

    def __call__(self, item: Any) -> Any:
        if isinstance(item, syntax.Name) and item.name in self._fields:
            first = self._fields[item.name][0].name
            message = f"`{item.name}` is a group; pass it to a call, or name a part, as `{first}`"
            self._space.error(item.position, message)
        if not isinstance(item, syntax.Call):
            return None
        named = {part.name for part in item.arguments if isinstance(part, syntax.Keyword)}
        arguments = tuple(new for part in item.arguments for new in self._spread(part, named))
        self._space.rule_state.spend(item.position, len(arguments) - len(item.arguments))
        return dataclasses.replace(item, arguments=arguments)

    def _spread(self, argument: Any, named: set[str | None]) -> Iterator[Any]:
        value = argument.value if isinstance(argument, syntax.Keyword) else argument
        if not (isinstance(value, syntax.Name) and value.name in self._fields):
            yield mapped(argument, self)
            return
        for field in self._fields[value.name]:
            at, short = argument.position, field.name.removeprefix(f"{value.name}.")
            whole = syntax.Name(value.position, field.name)
            if field.stars:
                yield syntax.Keyword(at, None, whole)
            elif value is argument:
                yield whole
            elif argument.name:
                yield syntax.Keyword(at, f"{argument.name}.{short}", whole)
            elif short not in named:
                yield syntax.Keyword(at, short, whole)
