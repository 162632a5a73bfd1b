"""The tolerance on a real encoder, in three precisions. With -s it prints the docs' table."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from rewrite_dsl import optimize
from rewrite_dsl.comparison import compare

pytestmark = pytest.mark.slow


def download(name):
    hub = pytest.importorskip("huggingface_hub")
    return onnx.load(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def original(precision):
    model = download("model_quantized" if precision == "quantized" else "model")
    if precision == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = convert_float_to_float16(model, keep_io_types=True)
        known = {t.name for t in model.graph.initializer} | {v.name for v in model.graph.input}
        pending, nodes = list(model.graph.node), []
        while pending:  # The converter appends its casts out of order.
            node = next(node for node in pending if known.issuperset(node.input))
            pending.remove(node)
            nodes.append(node)
            known.update(node.output)
        replace_nodes(model, nodes)
    del model.graph.value_info[:]
    return model


def replace_nodes(model, nodes):
    copies = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(copies.node)


def regrouped(model):
    """Each `centred / deviation * scale` becomes `scale / deviation * centred`."""
    producers = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        inner = producers.get(node.input[0]) if node.op_type == "Mul" else None
        if inner and inner.op_type == "Div":
            inner.input[0], node.input[1] = node.input[1], inner.input[0]


def tanh_gelu(model):
    nodes = list(model.graph.node)
    place, erf = next((i, node) for i, node in enumerate(nodes) if node.op_type == "Erf")
    for name, value in (("linear", 2 / np.pi**0.5), ("cubic", 4 * 0.044715 / np.pi**0.5)):
        model.graph.initializer.append(numpy_helper.from_array(np.array(value, "f"), name))
    x = erf.input[0]
    nodes[place : place + 1] = [
        helper.make_node("Mul", [x, x], ["t1"]),
        helper.make_node("Mul", ["t1", "cubic"], ["t2"]),
        helper.make_node("Add", ["t2", "linear"], ["t3"]),
        helper.make_node("Mul", ["t3", x], ["t4"]),
        helper.make_node("Tanh", ["t4"], erf.output),
    ]
    replace_nodes(model, nodes)


def epsilon(value):
    def change(model):
        producers = {node.output[0]: node for node in model.graph.node}
        model.graph.initializer.append(numpy_helper.from_array(np.array(value, "f"), "wrong"))
        for node in model.graph.node:
            if node.op_type == "Sqrt":
                producers[node.input[0]].input[1] = "wrong"

    return change


def attention_scale_off(model):
    constants = (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")
    for tensor in constants:
        if not tensor.dims and abs((value := numpy_helper.to_array(tensor)) - 32**0.5) < 0.01:
            tensor.CopyFrom(numpy_helper.from_array((value / 1.03).astype(value.dtype)))


@pytest.mark.parametrize(
    ("precision", "label", "change", "verdict"),
    [
        ("float32", "Norms regrouped", regrouped, "equal"),
        ("float32", "One GELU in its tanh form", tanh_gelu, "different"),
        ("float32", "Epsilon 1e-6 for 1e-12", epsilon(1e-6), "different"),
        ("float16", "Norms regrouped", regrouped, "equal"),
        ("float16", "Attention scale 3% off", attention_scale_off, "different"),
        ("quantized", "Norms regrouped", regrouped, "consistent"),
        ("quantized", "Epsilon 0.1 for 1e-12", epsilon(0.1), "different"),
    ],
)
def test_verdict(precision, label, change, verdict):
    a, b = original(precision), original(precision)
    change(b)
    assert a != b
    result = compare(a, b)
    first = result.trials[0]
    print(f"\n| {precision} | {label} | {first.error:.2g} | {first.atol:.2g} | {result.verdict} |")
    assert result.verdict == verdict, str(result)


def test_a_waveform_is_too_sensitive_to_be_called_equal():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    style = np.random.default_rng(0).normal(0, 0.15, (1, 256))
    inputs = {"input_ids": [[0, 50, 83, 54, 0]], "style": style, "speed": [1.0]}
    assert compare(path, optimize(path).model, inputs=inputs).verdict == "consistent"
