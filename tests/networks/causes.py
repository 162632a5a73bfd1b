"""What the original does on one feed, where that tells a fault from what is allowed."""

import onnx

from rewrite_dsl.equivalence.excuses import faulty_kernel
from rewrite_dsl.runtime import sessions
from tests.networks.shaking import nameless


def stretches_a_one(model, feed):
    sizes = {}
    for item in model.graph.input:
        for dim, size in zip(item.type.tensor_type.shape.dim, feed[item.name].shape, strict=True):
            sizes.setdefault(dim.dim_param, set()).add(size)
    return any(name and 1 in found and len(found) > 1 for name, found in sizes.items())


def is_empty_by_shapes(model, feed):
    """Whether some value is empty even if every mask chooses all."""
    chosen = {name: a | True if a.dtype == bool else a for name, a in feed.items()}
    return not all(array.size for array in _values(_as_taken(model, feed), chosen).values())


def is_off_on_empties(model, feed):
    """Whether a kernel departs from ONNX on an empty tensor, or a Reshape misreads two zeros.

    Reshape takes a computed 0 for "as before". With one empty size that is kept to the letter.
    """
    model = _as_taken(model, feed)
    values = _values(model, feed)
    for node in model.graph.node:
        if node.op_type == "Reshape" and node.input[1] in values:
            asked, shape = values[node.input[1]], values[node.output[0]].shape
            sizes = [size for wish, size in zip(asked, shape, strict=True) if wish == 0]
            if len(sizes) > 1 and any(sizes):
                return True
    return bool(faulty_kernel(model, feed))


def _values(model, feed):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    try:
        arrays = sessions.run_session(sessions.open_session(model.SerializeToString()), feed)
    except sessions.RunFailure:
        return feed
    return feed | dict(zip(names, arrays, strict=True))


def _as_taken(model, feed):
    """With each If replaced by the branch that this feed takes."""
    nodes = []
    for node in model.graph.node:
        if node.op_type == "If":
            name = "then_branch" if feed[node.input[0]] else "else_branch"
            body = onnx.helper.get_node_attr_value(node, name)
            nodes += [
                *body.node,
                onnx.helper.make_node("Identity", [body.output[0].name], node.output),
            ]
        else:
            nodes.append(node)
    graph = onnx.helper.make_graph(
        nodes, "g", nameless(model).graph.input, [], model.graph.initializer
    )
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=model.opset_import)
