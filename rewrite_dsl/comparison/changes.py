"""Where two models are written differently."""

from __future__ import annotations

from collections.abc import Collection

from onnx import NodeProto

from rewrite_dsl.comparison.flow import reads
from rewrite_dsl.comparison.subject import Subject


class Changes:
    """A node is changed if only one model has it, or if a weight of its holds other numbers."""

    def __init__(self, a: Subject, b: Subject) -> None:
        weights = {name for name in a.weights.keys() & b.weights.keys() if _differs(name, a, b)}
        old, new = ({_identity(node): node for node in s.model.graph.node} for s in (a, b))
        changed = [
            node
            for key, node in (old | new).items()
            if (key in old) != (key in new) or not weights.isdisjoint(reads(node))
        ]
        self.made: Collection[str] = {name for node in changed for name in node.output}
        touched = {*self.made, *(name for node in changed for name in reads(node))}
        touched &= {name for node in a.model.graph.node for name in node.output if name}
        # What both models compute, and a changed node reads or writes.
        self.borders = [name for node in new.values() for name in node.output if name in touched]


def _identity(node: NodeProto) -> tuple[object, ...]:
    attributes = sorted(attribute.SerializeToString() for attribute in node.attribute)
    return node.domain, node.op_type, (*node.input,), (*node.output,), *attributes


def _differs(name: str, a: Subject, b: Subject) -> bool:
    return a.weights[name].dims != b.weights[name].dims or a.bytes_of(name) != b.bytes_of(name)
