"""Parameters and lets that nothing mentions."""

from __future__ import annotations

from collections.abc import Iterator

from rewrite_dsl.diagnostics import Diagnostic, Source
from rewrite_dsl.language import syntax
from rewrite_dsl.language.parser import parse
from rewrite_dsl.language.uses import called_in, clauses_of, names_in, values_of


def unused_names(source: Source) -> Iterator[Diagnostic]:
    for definition in parse(source).declarations:
        if isinstance(definition, syntax.Definition) and not definition.results:
            yield from _unused_in(definition)


def _unused_in(definition: syntax.Definition) -> Iterator[Diagnostic]:
    clauses = clauses_of(definition)
    lets = [clause for clause in clauses if isinstance(clause, syntax.Let)]
    expressions = [value for clause in clauses for value in values_of(clause)]
    expressions += [parameter.default for parameter in definition.parameters if parameter.default]
    types = [p.type for p in definition.parameters] + [t.type for let in lets for t in let.targets]
    expressions += [size for declared in types if declared for size in declared.shape or ()]
    used = {name.name for expression in expressions for name in names_in(expression)}
    used |= {name for expression in expressions for name in called_in(expression)}
    for parameter in definition.parameters:
        if parameter.name not in used and parameter.name != "_":
            message = f"unused parameter: `{definition.name}` never uses `{parameter.name}`"
            yield Diagnostic(parameter.position, message)
    for let in lets:
        if used.isdisjoint(target.name for target in let.targets):
            first = let.targets[0]
            message = f"unused let: `{definition.name}` never uses `{first.name}`"
            yield Diagnostic(first.position, message)
