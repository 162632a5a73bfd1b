"""Names that nothing mentions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rewrite_dsl.diagnostics import Diagnostic, Source
from rewrite_dsl.language import syntax
from rewrite_dsl.language.parser import parse
from rewrite_dsl.language.uses import clauses_of, parts_of, values_of

_WORDS = {syntax.Family: "family", syntax.Group: "group", syntax.Setting: "setting"}


def unused_names(sources: Iterable[Source]) -> Iterator[Diagnostic]:
    return unused_in([parse(source) for source in sources])


def unused_in(parsed: Iterable[syntax.File]) -> Iterator[Diagnostic]:
    files = [file.declarations for file in parsed]
    used = {name for file in files for item in file for name in _mentioned(_expressions(item))}
    for file in files:
        definitions = [item for item in file if isinstance(item, syntax.Definition)]
        # A file with no rule is there to be imported, perhaps by files that are not at hand.
        has_rules = any(definition.keyword == "rule" for definition in definitions)
        for item in file if has_rules else ():
            if (
                not isinstance(item, syntax.Import | syntax.Clause | syntax.TargetDeclaration)
                and item.name not in used
            ):
                kind = item.keyword if isinstance(item, syntax.Definition) else _WORDS[type(item)]
                if kind in ("family", "group", "setting", "def", "question"):
                    yield Diagnostic(item.position, f"unused {kind}: nothing uses `{item.name}`")
        for definition in definitions:
            yield from () if definition.results else _unused_in(definition)
        for item in file:
            yield from _unused_loop_names(_expressions(item))


def _expressions(item: syntax.Declaration) -> list[syntax.Expression]:
    if isinstance(item, syntax.Family):
        return list(item.members)
    if isinstance(item, syntax.TargetDeclaration):
        parts = [part for c in item.clauses for part in (*c.operators, c.condition, c.cost) if part]
        return parts + [part for answer in item.answers for part in _expressions(answer)]
    if isinstance(item, syntax.Import | syntax.Setting | syntax.Clause):
        return []
    if isinstance(item, syntax.Group):
        item = syntax.Definition(item.position, "group", item.name, item.fields, ())
    clauses = clauses_of(item)
    found = [value for clause in clauses for value in values_of(clause)]
    found += [parameter.default for parameter in item.parameters if parameter.default]
    types = [p.type for p in item.parameters] + list(item.results)
    types += [t.type for let in clauses if isinstance(let, syntax.Let) for t in let.targets]
    for declared in filter(None, types):
        found += [*declared.words, *(declared.shape or ())]
    return found


def _mentioned(expressions: Iterable[syntax.Expression]) -> set[str]:
    parts = (part for expression in expressions for part in parts_of(expression))
    names = {part.name for part in parts if isinstance(part, syntax.Name | syntax.Call)}
    return names | {name.partition(".")[0] for name in names}  # a part stands for its group


def _unused_in(definition: syntax.Definition) -> Iterator[Diagnostic]:
    used = _mentioned(_expressions(definition))
    # A runtime's operator may take what its meaning has no need of, such as a version, and a
    # question what only some target's answer has.
    is_for_others = definition.keyword in ("extern op", "meaning", "question")
    for parameter in () if is_for_others else definition.parameters:
        if parameter.name not in used and parameter.name != "_":
            message = f"unused parameter: `{definition.name}` never uses `{parameter.name}`"
            yield Diagnostic(parameter.position, message)
    for let in clauses_of(definition):
        if isinstance(let, syntax.Let) and used.isdisjoint(target.name for target in let.targets):
            first = let.targets[0]
            message = f"unused let: `{definition.name}` never uses `{first.name}`"
            yield Diagnostic(first.position, message)


def _unused_loop_names(expressions: Iterable[syntax.Expression]) -> Iterator[Diagnostic]:
    for loop in (part for expression in expressions for part in parts_of(expression)):
        if isinstance(loop, syntax.Comprehension):
            used = _mentioned(filter(None, [loop.body, loop.condition])) | {"_"}
            for name in (name for name in loop.names if name.name not in used):
                message = f"unused loop name: the list never uses `{name.name}`; write `_`"
                yield Diagnostic(name.position, message)
