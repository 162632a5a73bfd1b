"""The targets and opsets for which a rule has a replacement."""

from __future__ import annotations

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import schemas, targets


def targets_of(rule: c.Rule) -> str:
    """Such as `onnx from opset 20, ort`. Types and kernels can narrow this further."""
    written = [_operators(list(clause.values), rule.lets) for clause in rule.replacements]
    words = []
    for target in targets.BUILT_IN:
        if clauses := [ops for ops in written if all(targets.allows(target, op) for op in ops)]:
            since = min(max(map(_first_opset, ops), default=0) for ops in clauses)
            words.append(f"{target} from opset {since}" if since > schemas.OLDEST_OPSET else target)
    return ", ".join(words)


def _operators(values: list[c.Expression], lets: dict[c.Variable, c.Expression]) -> set[str]:
    found: set[str] = set()
    for part in walk.expressions(values, lets):
        if isinstance(part, c.Build):
            own = part.definition
            found |= _operators(list(own.results), own.lets) if own else {part.op}
    return found


def _first_opset(op: str) -> int:
    return min((schema.since for schema in schemas.versions(op)), default=0)
