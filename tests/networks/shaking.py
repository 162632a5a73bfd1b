"""How far rounding can move a network's outputs, found by running it with noise at each node.

The inputs stay exact, and so does what is subtracted from them. So a rewrite that lets large
terms cancel later than they did gets no allowance for it.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

_PRODUCTS = {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"}
_BOUNDED = {"Tanh", "Sigmoid", "Erf", "Cos", "Sin", "Log"}  # exact to a place after the point
_SUMS = {"ReduceMean", "ReduceSum", "AveragePool", "LayerNormalization"}
_ROUNDING = {
    *_PRODUCTS,
    *_BOUNDED,
    *_SUMS,
    *"Add Sub Mul Div Pow Sqrt Reciprocal Exp Log Softmax ReduceL2 BatchNormalization".split(),
}
_NOISE = """(x, salt, place, relative, absolute, fill) => (y) {{
  wide = Cast<to = 1>(x)  size = Abs(wide)  part = Mul(size, relative)  most = Add(part, absolute)
  phase = Mul(wide, salt)  turned = Add(phase, salt)  own = Mul(turned, place)  share = Sin(own)
  error = Mul(most, share)  moved = Add(wide, error)
  is_value = Less(size, fill)  chosen = Where(is_value, moved, wide)  y = Cast<to = {kind}>(chosen)
}}"""


def nameless(model):
    """A copy whose inputs do not name their sizes.

    onnxruntime gives one buffer to values whose sizes have the same names, and stops if a caller
    makes them differ.
    """
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for item in model.graph.input:
        for dim in item.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    return model


def shaken(model, epsilon):
    """A copy with errors of a few times `epsilon`, which a large number `salt` chooses."""
    model = shape_inference.infer_shapes(nameless(model))
    _shake(model.graph, {}, epsilon)
    model.graph.input.append(helper.make_tensor_value_info("salt", onnx.TensorProto.FLOAT, []))
    return model


def _shake(graph, kinds, epsilon):
    for item in (*graph.input, *graph.value_info, *graph.output):
        kinds[item.name] = item.type.tensor_type.elem_type
    kinds.update({item.name: item.data_type for item in graph.initializer})
    del graph.value_info[:]
    nodes = []

    def noise(source, result, absolute=0.0, epsilon=epsilon):
        stem, kind = f"{graph.name}{len(nodes)}/", kinds[result if result in kinds else source]
        header = '<domain: "d", opset_import: ["" : 13]> f '
        body = onnx.parser.parse_function(header + _NOISE.format(kind=kind))
        # Scores that are hidden by the lowest number must stay equal.
        fill = np.finfo(helper.tensor_dtype_to_np_dtype(kind)).max / 2
        numbers = {"place": 1 + len(nodes) / 64, "relative": 2 * epsilon, "absolute": absolute}
        for name, number in (numbers | {"fill": min(float(fill), 1e20)}).items():
            value = numpy_helper.from_array(np.array(number, "f"))
            nodes.append(helper.make_node("Constant", [], [stem + name], value=value))
        outer = {"x": source, "y": result, "salt": "salt"}
        for node in body.node:
            for names in (node.input, node.output):
                names[:] = [outer.get(name, stem + name) for name in names]
            nodes.append(node)

    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                attribute.g.name += node.output[0]
                _shake(attribute.g, kinds, epsilon)
        result = node.output[0]
        if node.op_type not in _ROUNDING or kinds[result] == onnx.TensorProto.INT64:
            nodes.append(node)
            continue
        terms = node.input[: 2 if node.op_type in _PRODUCTS else node.op_type in _SUMS]
        for index, name in enumerate(terms):
            node.input[index] = f"{result}/{index}"
            noise(name, node.input[index])
        if node.op_type == "BatchNormalization":  # its kernel scales first, in float32
            source, node.input[0] = node.input[0], f"{result}/0"
            noise(source, node.input[0], epsilon=np.finfo("f").eps)
        node.output[0] = f"{result}/exact"
        nodes.append(node)
        noise(node.output[0], result, 2 * epsilon * (node.op_type in _BOUNDED))
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)
