"""The targets and opsets for which a rule has a replacement."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import schemas, targets
from rewrite_dsl.targets.target import Target


def as_declared(rules: Iterable[c.Rule]) -> list[list[c.Rule]]:
    """For each rule as it is written, the rules that its families make of it."""
    return [list(members) for _, members in itertools.groupby(rules, lambda rule: rule.position)]


def title(members: Sequence[c.Rule]) -> str:
    name = members[0].declared_name
    suffixes = [rule.name.removeprefix(name) for rule in members]
    return f"{name} ({', '.join(suffixes)})" if suffixes[0] else name


def targets_of(members: Sequence[c.Rule]) -> str:
    """Such as `onnx from opset 20, ort`. Types and kernels can narrow this further."""
    if members[0].stage == "lower":
        return "lowering"
    written = [
        _operators(list(clause.values), r.lets) for r in members for clause in r.replacements
    ]
    declared = members[0].declarations.targets
    words = []
    for name in (targets.DEFAULT, targets.WIDEST, *(target.name for target in declared)):
        target = Target(name, declared)
        if clauses := [ops for ops in written if all(map(target.mentions, ops))]:
            since = min(max(map(_first_opset, ops), default=0) for ops in clauses)
            words.append(f"{name} from opset {since}" if since > schemas.OLDEST_OPSET else name)
    return ", ".join(words)


def _operators(values: list[c.Expression], lets: dict[c.Variable, c.Expression]) -> set[str]:
    found: set[str] = set()
    for part in walk.expressions(values, lets):
        if isinstance(part, c.Build):
            own = part.definition
            found |= (
                _operators(list(own.results), own.lets) if own and not own.is_extern else {part.op}
            )
    return found


def _first_opset(op: str) -> int:
    return min((schema.since for schema in schemas.versions(op)), default=0)
