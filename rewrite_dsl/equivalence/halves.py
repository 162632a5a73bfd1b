"""Half precision as a GPU computes it: each node's results round, and may overflow.

onnxruntime's CPU computes a run of float16 nodes in float32, which hides both.
"""

from __future__ import annotations

import onnx

from rewrite_dsl.graph.bodies import all_bodies
from rewrite_dsl.graph.ir_versions import TYPE_ATTRIBUTES
from rewrite_dsl.operators import dtypes, traits


def has_halves(model: onnx.ModelProto) -> bool:
    bodies = all_bodies(model)
    graphs = [body for body in bodies if isinstance(body, onnx.GraphProto)]
    return (
        any(info.type.tensor_type.elem_type == dtypes.FLOAT16 for info in model.graph.input)
        or any(t.data_type == dtypes.FLOAT16 for graph in graphs for t in graph.initializer)
        or any(_names_halves(node) for body in bodies for node in body.node)
    )


def _names_halves(node: onnx.NodeProto) -> bool:
    return any(
        (a.name in TYPE_ATTRIBUTES and a.i == dtypes.FLOAT16) or a.t.data_type == dtypes.FLOAT16
        for a in node.attribute
    )


def as_on_gpu(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model, with every result stored in its own type. Do not let onnxruntime optimise it."""
    if not has_halves(model):
        return model
    stored = onnx.ModelProto()
    stored.CopyFrom(model)
    for body in reversed(all_bodies(stored)):  # the inner ones first, as their nodes are copied
        nodes = [part for node in body.node for part in _storing(node)]
        del body.node[:]
        body.node.extend(nodes)
    return stored


def _storing(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """onnxruntime would widen a single Identity along with its neighbours, but leaves two."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    nodes, op = [copy], node.op_type
    if op in traits.EXACT and not (op == "CastLike" or (op == "Cast" and _names_halves(node))):
        return nodes
    for place, name in enumerate(node.output):
        if name:
            copy.output[place], held = f"{name}#made", f"{name}#held"
            nodes.append(onnx.NodeProto(op_type="Identity", input=[f"{name}#made"], output=[held]))
            nodes.append(onnx.NodeProto(op_type="Identity", input=[held], output=[name]))
    return nodes
