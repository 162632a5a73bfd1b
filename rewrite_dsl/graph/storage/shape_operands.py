"""The large constants that shape inference may read. It fails on them as external data."""

from __future__ import annotations

from onnx import GraphProto, ModelProto, TensorProto

from rewrite_dsl.graph.bodies import all_bodies
from rewrite_dsl.operators.traits import STANDARD_DOMAINS

_LONGEST_VECTOR = 1 << 17


class ShapeOperands:
    """Those among the placeholders of a skeleton."""

    def __init__(self, skeleton: bytes) -> None:
        self._classes = _old_one_hot_indices(skeleton) if b"OneHot" in skeleton else set()

    def __contains__(self, tensor: TensorProto) -> bool:
        # Any vector of integers may reach a Split, or the like, through nodes and functions.
        is_integral = tensor.data_type in (TensorProto.INT32, TensorProto.INT64)
        if is_integral and len(tensor.dims) == 1 and tensor.dims[0] <= _LONGEST_VECTOR:
            return True
        return tensor.external_data[-1].value in self._classes


def _old_one_hot_indices(skeleton: bytes) -> set[str]:
    """Their locations. Before opset 11, inference checks that none is negative."""
    model = ModelProto.FromString(skeleton)
    if any(o.domain in STANDARD_DOMAINS and o.version >= 11 for o in model.opset_import):
        return set()
    names: set[str] = set()
    tensors: list[tuple[str, TensorProto]] = []
    for body in all_bodies(model):
        if isinstance(body, GraphProto):
            tensors += ((tensor.name, tensor) for tensor in body.initializer)
        for node in body.node:
            names.update(node.input[:1] if node.op_type == "OneHot" else ())
            tensors += ((name, a.t) for name in node.output for a in node.attribute)
    return {e.value for name, tensor in tensors if name in names for e in tensor.external_data}
