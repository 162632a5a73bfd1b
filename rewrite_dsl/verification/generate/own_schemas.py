"""A schema for an operator of the author's own, from its parameters and its body."""

from __future__ import annotations

from functools import lru_cache

from onnx import AttributeProto

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.vocabulary import DTYPES
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.operators.schemas import Attribute, Schema, Slot


@lru_cache(maxsize=256)
def own_schema(operator: c.Operator, named: tuple[str, ...]) -> Schema:
    """`named` are the operands in a pattern, which may be more than the operator lists."""
    # Inputs share one type unless they declare theirs. The body decides those of the results.
    types = {"T": dtypes.FLOATING | dtypes.INTEGER}
    inputs = []
    for p in (p for p in operator.parameters if p.kind not in (c.Kind.ATTR, c.Kind.ATTRS)):
        declared = p.constraint and p.constraint.dtypes
        kind = f"type of {p.name}" if declared else "T"
        if declared:
            types[kind] = frozenset(DTYPES[name] for name in declared)
        inputs.append(Slot(p.name, kind, p.optional, p.kind is c.Kind.INPUTS))
    outputs = tuple(Slot("result", f"R{i}", False, False) for i in range(operator.outputs))
    types |= {slot.type: dtypes.NUMERIC for slot in outputs}
    positions = {slot.name: index for index, slot in enumerate(inputs)}
    unlisted = Attribute(AttributeProto.INT, False, None)
    attributes = {name: unlisted for name in named if name not in positions} | _attributes(operator)
    return Schema(operator.name, 1, tuple(inputs), outputs, attributes, types, positions, {}, True)


def _attributes(operator: c.Operator) -> dict[str, Attribute]:
    """Those that it lists, and those of each node to which its body passes `**attrs`."""
    found: dict[str, Attribute] = {}
    for part in walk.expressions(operator.results, operator.lets):
        if isinstance(part, c.Build) and part.attrs:
            schema = schemas.schema_at(part.op, schemas.NEWEST_OPSET)
            passed = _attributes(part.definition) if part.definition else {}
            for name, attribute in (schema.attributes if schema else passed).items():
                if name not in dict(part.operands):
                    found[name] = attribute
    for p in (p for p in operator.parameters if p.kind is c.Kind.ATTR):
        kind = AttributeProto.AttributeType.Value((p.attribute_type or "undefined").upper())
        found[p.name] = Attribute(kind, not p.optional, None)
    return found
