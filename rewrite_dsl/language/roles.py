"""What a piece of a match is: nodes to look for, a name to bind, or a value to compute."""

from __future__ import annotations

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import syntax
from rewrite_dsl.language.expressions import is_formula
from rewrite_dsl.language.namespace import NameInfo, Namespace
from rewrite_dsl.language.uses import children, clauses_of


def is_computed(space: Namespace, item: syntax.Expression) -> bool:
    """Whether this is worked out while matching, rather than looked for as nodes."""
    match item:
        case syntax.Name():
            meaning = space.names.get(item.name)
            return meaning.is_number if meaning else space.is_fixed(item.name)
        case syntax.Call() if space.resolved(item) is not item:
            return False
        case syntax.Call() if item.name in space.module.patterns:
            return _computes_numbers(space, item)
        case syntax.Call():
            return space.rule_state.vocabulary.has_function(item.name)
        case syntax.Index() | syntax.Slice() | syntax.Comprehension():
            return True
        case syntax.Alternatives():
            return False
    return all(is_computed(space, part) for part in children(item))


def _computes_numbers(space: Namespace, call: syntax.Call) -> bool:
    """Whether a pattern's body is a formula that would be no node, given these arguments."""
    definition, module = space.module.patterns[call.name]
    if definition.keyword == "question" or not is_formula(definition):
        return definition.keyword == "question"
    if any(active is definition for active in space.expanding):
        return False
    numbers = all(is_computed(space, part) and not binds(space, part) for part in children(call))
    if isinstance(definition.body, tuple):
        return numbers and definition.keyword == "def"
    names = {p.name: NameInfo(is_number=numbers) for p in definition.parameters}
    with space.rule_state.deeper(call.position):
        inner = Namespace(space.rule_state, module, names, (*space.expanding, definition))
        return is_computed(inner, definition.body)


def binds(space: Namespace, item: syntax.Expression) -> bool:
    meaning = space.names.get(item.name) if isinstance(item, syntax.Name) else None
    return meaning is not None and isinstance(meaning.pattern, c.Capture)


def is_binding_list(space: Namespace, item: syntax.Expression) -> bool:
    return isinstance(item, syntax.List) and any(binds(space, part) for part in item.items)


def names_attribute(space: Namespace, definition: syntax.Definition, name: str) -> bool:
    """Whether the body gives this name for an operand that is only ever an attribute."""
    stack: list[syntax.Expression] = []
    for clause in clauses_of(definition):
        stack += [clause.value] if isinstance(clause, syntax.Let) else clause.values
    while stack:
        part = stack.pop()
        stack += children(part)
        signature = space.signature(part.name) if isinstance(part, syntax.Call) else None
        for item in part.arguments if signature and isinstance(part, syntax.Call) else ():
            match item:
                case syntax.Keyword(name=slot, value=syntax.Name(name=given)) if given == name:
                    if signature and slot not in signature.inputs:
                        return True
    return False
