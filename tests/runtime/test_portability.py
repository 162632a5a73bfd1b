"""Results on OpenVINO and tract, and in onnxruntime's tools. They need the extra `dev`."""

import sys

import numpy as np
import onnx
import pytest

from rewrite_dsl import optimize
from rewrite_dsl.comparison import compare
from rewrite_dsl.runtime import backends, sessions
from tests.support import model_of

pytestmark = pytest.mark.slow

ATTENTION = """(float[B,2,S,8] q, float[B,2,S,8] k, float[B,2,S,8] v, bool[B,1,S,S] keep)
  => (float[B,S,2,8] y) <float zero = {0}, float never = {-inf}> {
  kt = Transpose<perm = [0,1,3,2]>(k)  s = MatMul(q, kt)
  m = Where(keep, zero, never)  t = Add(s, m)  p = Softmax<axis = -1>(t)
  bad = IsNaN(p)  w = Where(bad, zero, p)  c = MatMul(w, v)
  y = Transpose<perm = [0,2,1,3]>(c) }"""
MODELS = {
    "a row with no key": ATTENTION,
    "a sloped Swish": """(float[B,8] x) => (float[B,8] y) <float slope = {1.702}> {
      a = Mul(x, slope)  s = Sigmoid(a)  y = Mul(x, s) }""",
    "a layer in half precision": """(float16[B,8] x, float16[8,8] w, float16[8] b)
      => (float16[B,8] y) { p = MatMul(x, w)  y = Add(p, b) }""",
    "sizes that only share a name": """(float[B,8] a, float[B,8] b) => (float[B,8] y, float[B,8] z)
      { i = Identity(a)  y = Relu(i)  e = Exp(b)  z = Sin(e) }""",
    "a group norm": """(float[1,4,5,5] x) => (float[1,4,5,5] y)
      <float[4,1,1] w = {1,2,3,4}, float[4,1,1] b = {4,3,2,1}, int64[3] rows = {0,2,-1},
       float[2] one = {1,1}, float[2] zero = {0,0}> {
      r = Reshape(x, rows)  n = InstanceNormalization(r, one, zero)  s = Shape(x)
      u = Reshape(n, s)  m = Mul(u, w)  y = Add(m, b) }""",
    "a layer norm and a Gelu": """(float[B,S,4] x) => (float[B,S,4] y)
      <int64[1] last = {-1}, float eps = {1e-5}, float one = {1}, float half = {0.5},
       float root = {1.4142135}> {
      m = ReduceMean(x, last)  d = Sub(x, m)  s = Mul(d, d)  v = ReduceMean(s, last)
      e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)
      a = Div(n, root)  b = Erf(a)  c = Add(b, one)  h = Mul(n, half)  y = Mul(h, c) }""",
    "a layer, a residual and its norm": """(float[B,S,16] x) => (float[B,S,16] y)
      <int64[2] square = {16, 16}, int64[1] row = {16}> {
      w = ConstantOfShape<value = float[1] {0.1}>(square)  p = MatMul(x, w)  t = Add(p, x)
      g = ConstantOfShape<value = float[1] {2}>(row)  y = LayerNormalization(t, g) }""",
    "an interleaved rotation": """(float[1,2,3,4] x, float[3,2,1] c, float[3,2,1] s)
      => (float[1,2,3,4] y) <int64[3] twice = {1,1,2}, int64[2] flat = {3,4}, int64[1] zero = {0},
       int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {4}, int64[1] last = {-1},
       int64[4] whole = {1,2,3,4}> {
      c2 = Expand(c, twice)  cos = Reshape(c2, flat)  s2 = Expand(s, twice)  sin = Reshape(s2, flat)
      even = Slice(x, zero, end, last, two)  odd = Slice(x, one, end, last, two)  minus = Neg(odd)
      a = Unsqueeze(minus, last)  b = Unsqueeze(even, last)  pairs = Concat<axis = -1>(a, b)
      turned = Reshape(pairs, whole)  p = Mul(x, cos)  q = Mul(turned, sin)  y = Add(p, q) }""",
}


def on_openvino(path, feed):
    return backends.named("openvino").open_session(str(path)).run(feed)


def on_tract(path, feed):
    import tract

    model = tract.onnx().load(str(path))
    arrays = [feed[model.input_name(index)] for index in range(model.input_count())]
    for index, array in enumerate(arrays):
        kind = "bool" if array.dtype == bool else f"f{8 * array.itemsize}"
        model.set_input_fact(index, ",".join([*map(str, array.shape), kind]))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    return [value.to_numpy() for value in model.into_model().into_runnable().run(arrays)]


def feed_for(model):
    random, feed = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [size.dim_value or 3 for size in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        first_row_empty = np.broadcast_to(np.tri(3, k=-1), shape) if dtype.kind == "b" else None
        numbers = random.normal(size=shape) if first_row_empty is None else first_row_empty
        feed[value.name] = numbers.astype(dtype)
    return feed


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("own_opset", "options", "runtimes"),
    [
        (18, {}, [on_openvino, on_tract]),
        (24, {}, [on_openvino, on_tract]),
        (18, {"opset": "auto"}, [on_openvino, on_tract]),
        (18, {"opset": "auto", "target": "openvino"}, [on_openvino]),
    ],
)
def test_the_result_loads_and_is_right(name, own_opset, options, runtimes, tmp_path):
    model = model_of(MODELS[name], own_opset)
    feed = feed_for(model)
    wanted = sessions.load(model)(feed)
    optimize(model, **options).save(path := tmp_path / "out.onnx")
    for run in runtimes:
        for want, have in zip(wanted, run(path, feed), strict=True):
            share = 1e-2 if want.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(have, want, 0, share * abs(want).max(), err_msg=run.__name__)


def test_a_check_runs_on_openvino_and_leaves_its_telemetry_unloaded():
    checked = optimize(model_of(ATTENTION, 18), target="openvino", opset="auto").check()
    assert checked.equal and "also ran on OpenVINO" in str(checked)
    backends.named("openvino").load()
    assert not any("telemetry" in name for name in sys.modules if name.startswith("openvino"))


def test_what_only_openvino_refuses_is_a_difference_only_there():
    plain = model_of("(float[1,1] x) => (float y) { y = Squeeze(x) }", 18)
    other = model_of("(float[1,1] x) => (float y) { y = Det(x) }", 18)
    assert compare(plain, other).equal
    found = compare(plain, other, runtime="openvino")
    assert found.reason == "A loads with OpenVINO's default options and B does not"
    assert compare(other, other, runtime="openvino").verdict == "untested"


def test_a_model_that_only_openvino_runs_is_compared_there():
    model = model_of("(int16[4] x) => (int16[4] y) { y = Relu(x) }", 18)
    other = model_of("(int16[4] x) => (int16[4] y) { y = Neg(x) }", 18)
    assert compare(model, model).verdict == "untested"
    assert compare(model, model, runtime="openvino").equal
    assert compare(model, other, runtime="openvino").verdict == "different"


def test_the_quantizer_takes_filters_that_were_a_constant_node_and_gained_a_bias(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    text = """(float[1,1,4,4] x) => (float[1,2,4,4] y) <float[2,1,1] b = {1,2}> {
      w = Constant<value = float[2,1,1,1] {3,4}>()  c = Conv(x, w)  y = Add(c, b) }"""
    result = optimize(model_of(text, 18))
    assert [node.op_type for node in result.model.graph.node] == [*+result.report.after] == ["Conv"]
    quantize_dynamic(result.model, tmp_path / "out.onnx")
    sessions.open_session(str(tmp_path / "out.onnx"))


def test_the_quantizers_shape_inference_still_follows_the_length_of_a_cache():
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    text = """(float[P] past, float[S] x, float["P + S"] mask) => (float["P + S"] all, float[S] y)
      <int64 zero = {0}, int64 one = {1}> {
      all = Concat<axis = 0>(past, x)  sizes = Shape(all)  length = Gather(sizes, zero)
      ps = Shape(past)  p = Gather(ps, zero)  e = Exp(x)  f = Exp(e)  xs = Shape(f)
      s = Gather(xs, zero)  end = Add(p, s)  places = Range(p, end, one)
      scaled = Mul(places, length)  c = Cast<to = 1>(scaled)  t = Add(c, f)  y = Relu(t) }"""
    model = model_of(text, 13)
    for each in (model, optimize(model).model):
        SymbolicShapeInference.infer_shapes(each)


def preprocessed(model, path):
    from onnxruntime.quantization.shape_inference import quant_pre_process

    quant_pre_process(model, path)


def quantized(model, path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model, path)


def halved(model, path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(model, keep_io_types=True), path)


@pytest.mark.parametrize("name", [name for name in MODELS if "half precision" not in name])
@pytest.mark.parametrize("tool", [preprocessed, quantized, halved])
def test_the_runtimes_tools_take_the_default_result(name, tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(MODELS[name], 18)
    feed = feed_for(model)
    wanted = sessions.load(model)(feed)
    tool(optimize(model).model, path := str(tmp_path / "out.onnx"))
    for want, have in zip(wanted, sessions.load(onnx.load(path))(feed), strict=True):
        np.testing.assert_allclose(have, want, 0, 0.05 * abs(want).max())
