"""A rule with `let y, k? = ...` stands for two: one without those outputs, and one with them."""

from __future__ import annotations

import dataclasses
from typing import Any

from rewrite_dsl.language import syntax
from rewrite_dsl.language.namespace import Namespace
from rewrite_dsl.language.uses import clauses_of, mapped


def variants(space: Namespace, definition: syntax.Definition) -> dict[str, syntax.Definition]:
    """Each by what it adds to the rule's name."""
    lets = [clause for clause in clauses_of(definition) if isinstance(clause, syntax.Let)]
    optional = [target for let in lets for target in let.targets if target.optional]
    if not optional:
        return {"": definition}
    if definition.keyword != "rule":
        space.error(optional[0].position, "only a rule has optional outputs")
    for let in lets:
        marks = [target.optional for target in let.targets]
        if marks[0] or marks != sorted(marks):
            space.error(let.position, "only the last outputs of a node are optional, and not all")
    names = {target.name for target in optional} - {"_"}

    def dropped(item: Any) -> Any:
        if isinstance(item, syntax.Let):
            targets = tuple(target for target in item.targets if not target.optional)
            return syntax.Let(item.position, targets, mapped(item.value, dropped))
        if isinstance(item, syntax.Clause) and item.keyword in ("match", "rewrite"):
            if is_optional(item.values[0]):
                space.error(item.position, f"the first value of a `{item.keyword}` is not optional")
            values = tuple(value for value in item.values if not is_optional(value))
            parts = mapped((values, item.condition), dropped)
            return syntax.Clause(item.position, item.keyword, *parts)
        return syntax.Name(item.position, "absent") if is_optional(item) else None

    def is_optional(item: Any) -> bool:
        return isinstance(item, syntax.Name) and item.name in names

    word = "With" + optional[0].name.title().replace("_", "")
    short = dataclasses.replace(definition, body=mapped(definition.body, dropped))
    return {"": short, word: definition}
