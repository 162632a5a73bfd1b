"""No fold makes large terms cancel later than they did, and ordinary ones are still made."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import rewrite_dsl
from tests.support import model_of, operators, session

DEFAULT = rewrite_dsl.load_rules("default")
IMAGE, ROWS = (1, 2, 32), (32, 2)
# Each standardises readings around `mean`. `eye` and `same` change nothing, so they round nothing.
CHAINS = {
    "norm, Conv": (IMAGE, "n = BatchNormalization(x, gain, zero, mean, var) y = Conv(n, filters)"),
    "offset of a norm, Conv": (
        IMAGE,
        "n = BatchNormalization<epsilon=0.0>(x, one, less, zero, one) y = Conv(n, filters)",
    ),
    "offset of a norm, scale": (
        ROWS,
        "n = BatchNormalization<epsilon=0.0>(x, one, less, zero, one) y = Mul(n, gain)",
    ),
    "norm, MatMul": (ROWS, "n = BatchNormalization(x, gain, zero, mean, var) y = MatMul(n, w)"),
    "Conv, norm": (IMAGE, "c = Conv(x, same) y = BatchNormalization(c, gain, zero, mean, var)"),
    "Conv with a bias, norm": (
        IMAGE,
        "c = Conv(x, same, less) y = BatchNormalization(c, gain, zero, zero, var)",
    ),
    "ConvTranspose, norm": (
        IMAGE,
        "c = ConvTranspose(x, same, less) y = BatchNormalization(c, gain, zero, zero, var)",
    ),
    "Gemm, norm": (ROWS, "c = Gemm(x, eye, less) y = BatchNormalization(c, gain, zero, zero, var)"),
    "Conv, scale": (IMAGE, "c = Conv(x, same, less) y = Mul(c, factor)"),
    "ConvTranspose, scale": (IMAGE, "c = ConvTranspose(x, same, less) y = Div(c, factor)"),
    "Conv, bias": (IMAGE, "c = Conv(x, same, less) y = Add(c, factor)"),
    "Conv, Conv": (IMAGE, "c = Conv(x, same, less) y = Conv(c, filters)"),
    "Conv and a branch": (IMAGE, "c = Conv(x, same, less) d = Conv(x, faint) y = Add(c, d)"),
    "Conv and a norm": (
        IMAGE,
        "c = Conv(x, faint) n = BatchNormalization(x, gain, zero, mean, var) y = Add(c, n)",
    ),
    "Conv and an adapter": (
        IMAGE,
        "c = Conv(x, faint) d = Conv(x, same, less) u = Conv(d, filters) y = Add(c, u)",
    ),
    "MatMul, scale": (ROWS, "p = MatMul(x, eye) c = Add(p, less) y = Mul(c, gain)"),
    "Gemm, factor": (ROWS, "c = Gemm(x, eye, less) y = Mul(c, factor)"),
    "Gemm, bias": (ROWS, "c = Gemm(x, eye, less) y = Add(c, gain)"),
    "MatMul, biases": (IMAGE[::-1], "p = MatMul(x, unit) c = Add(p, less) y = Add(c, gain)"),
    "MatMul, MatMul": (ROWS, "p = MatMul(x, eye) c = Add(p, less) y = MatMul(c, w)"),
    "Gemm and an adapter": (ROWS, "c = Gemm(x, eye, less) u = MatMul(x, weak) y = Add(c, u)"),
    "correction": (ROWS, "d = Sub(x, mean) c = Mul(gain, d) s = Add(x, c) y = Sub(s, x)"),
    "ramp": (ROWS, "c = Add(x, shift) r = Clip(c, nought, six) y = Div(r, six)"),
}
# These round at the size of the readings in their own type, so only a wider runtime does better.
WIDENED = {
    "Conv, scale, offset": (IMAGE, "c = Conv(x, same) s = Mul(c, factor) y = Sub(s, scaled)"),
    "MatMul, scale, offset": (ROWS, "c = MatMul(x, eye) s = Mul(c, factor) y = Sub(s, scaled)"),
}


def chain(shape, nodes, mean, dtype, **others):
    w = np.array([[0.73, -0.29], [0.61, 0.47]])
    weak = w * 0.37 / mean
    constants = {
        "mean": [mean] * 2,
        "less": [-mean] * 2,
        "shift": -mean,
        "scaled": mean * 0.37,
        "var": [4.1, 3.7],
        "gain": [0.9, 1.3],
        "zero": [0, 0],
        "one": [1, 1],
        "factor": 0.37,
        "w": w,
        "filters": w[..., None],
        "weak": weak,
        "faint": weak[..., None],
        "eye": np.eye(2),
        "same": np.eye(2)[..., None],
        "unit": [[1, 1]],
        "nought": 0,
        "six": 6,
        **others,
    }
    model = model_of(f"(float x) => (float y) {{ {nodes} }}")
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", element, shape))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", element, None))
    read = {name for node in model.graph.node for name in node.input}
    for name in read & constants.keys():
        array = np.array(constants[name]).astype(dtype)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def exactly(model, x):
    """In float64, which shows what the constants have lost, whatever a kernel adds to that."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for tensor in wide.graph.initializer:
        array = numpy_helper.to_array(tensor)
        if array.dtype.kind != "i":
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float64), tensor.name))
    return ReferenceEvaluator(wide).run(None, {"x": x.astype(np.float64)})[0]


def readings(shape, mean, dtype):
    return (mean + 2 * np.random.default_rng(0).standard_normal(shape)).astype(dtype)


@pytest.mark.parametrize(("dtype", "mean"), [("float16", 1013), ("float32", 101325)])
@pytest.mark.parametrize("name", CHAINS)
def test_standardised_readings_come_out_as_well_as_before(name, dtype, mean):
    shape, nodes = CHAINS[name]
    model = chain(shape, nodes, mean, dtype)
    result = rewrite_dsl.optimize(model, DEFAULT).model
    x = readings(shape, mean, dtype)
    want = exactly(model, x)
    before, after = (
        np.abs(session(m).run(None, {"x": x})[0] - want).max() for m in (model, result)
    )
    slack = 8 * np.finfo(dtype).eps * np.abs(want).max()
    assert after <= before + slack
    assert np.abs(exactly(result, x) - want).max() <= slack


@pytest.mark.parametrize("name", ["Conv, scale", "Conv, Conv", "Gemm, bias", "MatMul, scale"])
def test_a_small_bias_that_cancels_large_readings_stays_too(name):
    shape, nodes = CHAINS[name]
    small = np.eye(2) / 1000
    model = chain(shape, nodes, 1, "float16", eye=small, same=small[..., None], gain=[1e-3, 2e-3])
    x = readings(shape, 1013, "float16")
    want, have = (exactly(m, x) for m in (model, rewrite_dsl.optimize(model, DEFAULT).model))
    assert np.abs(have - want).max() <= 1e-3 * np.abs(want).max()


@pytest.mark.parametrize("name", WIDENED)
def test_half_weights_are_not_rounded_anew_before_a_large_offset(name):
    shape, nodes = WIDENED[name]
    third = np.eye(2) / 3
    model = chain(shape, nodes, 1013, "float16", eye=third, same=third[..., None])
    x = readings(shape, 3 * 1013, "float16")
    result = rewrite_dsl.optimize(model, DEFAULT).model
    np.testing.assert_allclose(exactly(result, x), exactly(model, x), atol=4e-3)


@pytest.mark.parametrize(("dtype", "mean"), [("bfloat16", 100), ("float64", 1e9)])
@pytest.mark.parametrize("name", ["norm, MatMul", "Gemm, factor", "MatMul, scale", "Conv, Conv"])
def test_the_other_types_keep_their_offsets_too(name, dtype, mean):
    model = chain(*CHAINS[name], mean, dtype)
    result = rewrite_dsl.optimize(model, DEFAULT).model
    assert operators(result).total() == 2


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", ["norm, Conv", "Conv, norm", "Conv, scale", "Conv, Conv"])
def test_the_mean_of_an_image_is_folded(name, dtype):
    by_spread = {
        "var": [58.4**2] * 2,
        "factor": 1 / 58.4,
    }
    by_spread["filters"] = np.full((2, 2, 1), 0.3 if "norm" in name else 0.017)
    model = chain(*CHAINS[name], 123.7, dtype, **by_spread)
    assert operators(rewrite_dsl.optimize(model, DEFAULT).model) == {"Conv": 1}


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        (IMAGE, "n = BatchNormalization(x, gain, zero, zero, var) y = Conv(n, filters)"),
        (ROWS, "n = BatchNormalization(x, gain, zero, zero, var) y = MatMul(n, w)"),
        (ROWS, "n = Mul(x, gain) y = MatMul(n, w)"),
        (IMAGE, "n = Conv(x, tiny) y = Conv(n, filters)"),
    ],
)
def test_small_weights_of_one_large_input_do_not_underflow(shape, nodes):
    w = np.array([[0.0073, 0.0029], [0.0061, 0.0047]])
    gain = np.array([1e-4, 3])
    small = {"gain": gain, "tiny": np.diag(gain)[..., None], "w": w, "filters": w[..., None]}
    model = chain(shape, nodes, 1, "float16", **small)
    x = np.zeros(shape, "float16")
    x[:, 0] = 30000
    result = rewrite_dsl.optimize(model, DEFAULT).model
    np.testing.assert_allclose(exactly(result, x), exactly(model, x), 2e-3)


def test_a_gain_that_half_precision_cannot_hold_is_not_rounded_to_it():
    nodes = "c = Conv(x, same) y = BatchNormalization(c, gain, zero, zero, var)"
    same = 900 * np.eye(2)[..., None]
    model = chain(IMAGE, nodes, 1, "float16", same=same, gain=[1e-4] * 2, var=[50000] * 2)
    result = rewrite_dsl.optimize(model, DEFAULT).model
    x = readings(IMAGE, 20, "float16")
    assert operators(result) == {"Conv": 1}
    np.testing.assert_allclose(exactly(result, x), exactly(model, x), 1e-3)


def test_a_lowered_norm_subtracts_a_large_mean_first():
    model = chain(ROWS, "y = BatchNormalization(x, gain, zero, mean, var)", 101325, "float32")
    target = rewrite_dsl.parse_rules("target plain extends onnx { lacks BatchNormalization }")
    result = rewrite_dsl.optimize(model, DEFAULT + target, target="plain", strict=True).model
    x = readings(ROWS, 101325, "float32")
    np.testing.assert_allclose(session(result).run(None, {"x": x})[0], exactly(model, x), atol=1e-5)


@pytest.mark.parametrize(("factor", "matches"), [(0.37, 0), (0.5, 1)])
def test_a_large_constant_is_combined_with_another_only_if_that_is_exact(factor, matches):
    rules = rewrite_dsl.parse_rules("rule R(x, c: scalar) { match Abs(Neg(x) + c) rewrite x }")
    nodes = "n = Neg(x) a = Add(n, shift) b = Add(a, factor) y = Abs(b)"
    model = chain(ROWS, nodes, 101325, "float32", factor=factor)
    assert len(rewrite_dsl.find(model, rules)) == matches


def test_two_half_masks_whose_sum_passes_the_largest_number():
    model = model_of(
        """(float16[1,1,1,1] q, float16[1,1,1,2] k, float16[1,1,2,1] v, float16[2] m, float16[2] b)
        => (float16[1,1,1,1] y) {
          s = MatMul(q, k)  t = Add(s, b)  u = Add(t, m)  w = Softmax(u)  y = MatMul(w, v)
        }"""
    )
    result = rewrite_dsl.optimize(model, opset=24).model
    given = {
        "q": [[[[1]]]],
        "k": [[[[0, -999]]]],
        "v": [[[[2], [3]]]],
        "m": [0, 65504],
        "b": [0, 257],
    }
    feed = {name: np.float16(numbers) for name, numbers in given.items()}
    assert "Attention" in operators(result) and session(result).run(None, feed)[0].item() == 3
