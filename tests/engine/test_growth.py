"""Folding does not blow a model up, and merging loses no quantized kernel."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import from_array

import rewrite_dsl
from tests.support import model_of, operators

DEFAULT = rewrite_dsl.load_rules("default")


def widened(cast):
    layers = [f"{cast.format(i)} x{i + 1} = MatMul(x{i}, w{i})" for i in range(40)]
    model = model_of(f"(float[N,100] x0) => (float[N,100] x40) {{ {' '.join(layers)} }}")
    weights = np.random.default_rng(0).integers(-9, 9, (40, 100, 100), np.int8)
    model.graph.initializer.extend(from_array(w, f"q{i}") for i, w in enumerate(weights))
    return model


@pytest.mark.parametrize(
    "cast", ["w{0} = Cast<to=1>(q{0})", "h{0} = Cast<to=11>(q{0}) w{0} = Cast<to=1>(h{0})"]
)
def test_many_small_folds_share_one_cap(cast):
    model = widened(cast)
    result = rewrite_dsl.optimize(model, DEFAULT)
    assert result.model.ByteSize() <= model.ByteSize() + (64 << 10)
    assert len(result.report.unfolded) >= 38


@pytest.mark.parametrize(("most", "left"), [(0, 40), (300_000, 30), (10**9, 0)])
def test_the_cap_can_be_changed(most, left):
    result = rewrite_dsl.optimize(widened("w{0} = Cast<to=1>(q{0})"), DEFAULT, max_growth=most)
    assert operators(result.model)["Cast"] == left


def test_constants_that_begin_alike_merge_only_if_they_end_alike():
    rows = np.ones((5, 400), "f")
    rows[:, -1] = 2, 3, 2, 4, 3
    nodes = " ".join(f"x{i + 1} = PRelu(x{i}, c{i})" for i in range(5))
    model = model_of(f"(float[400] x0) => (float[400] x5) {{ {nodes} }}")
    model.graph.initializer.extend(from_array(row, f"c{i}") for i, row in enumerate(rows))
    slopes = [node.input[1] for node in rewrite_dsl.optimize(model, DEFAULT).model.graph.node]
    assert slopes == ["c0", "c1", "c0", "c3", "c1"]


def default_session(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "m.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return operators(onnx.load(folder / "m.onnx"))


def test_equal_scales_of_two_quantized_layers_stay_apart(tmp_path):
    layer = "w{0} = DequantizeLinear<axis=0, block_size=16>(q{0}, s{0}) x{1} = MatMul(x{0}, w{0})"
    model = model_of(
        f"(float[N,32] x0) => (float[N,32] x2) {{ {layer.format(0, 1)} {layer.format(1, 2)} }}", 21
    )
    for i in range(2):
        weight = onnx.helper.make_tensor(f"q{i}", onnx.TensorProto.INT4, (32, 32), bytes(512), True)
        model.graph.initializer.extend([weight, from_array(np.ones((2, 32), "f"), f"s{i}")])
    assert default_session(rewrite_dsl.optimize(model, DEFAULT).model, tmp_path)["MatMulNBits"] == 2


def test_a_no_op_stays_if_the_model_would_not_load_without_it(tmp_path):
    model = model_of(
        """(float[2,3] x) => (float[3,2] y) <float s = {0.1}, int8 z = {0}>
        { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
          e = Sum(d) y = Transpose(e) }""",
        21,
    )
    assert default_session(model, tmp_path)
    assert default_session(rewrite_dsl.optimize(model, DEFAULT).model, tmp_path)
