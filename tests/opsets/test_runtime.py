"""A model that onnxruntime loads with its default options still loads, and computes the same."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import rewrite_dsl
from rewrite_dsl.errors import ModelError
from rewrite_dsl.operators.schemas import runtime_table
from tests.support import assert_equivalent, feeds, model_of, operators

pytestmark = pytest.mark.skipif(
    not onnxruntime.__version__.startswith(runtime_table()["onnxruntime"] + "."),
    reason="other releases of onnxruntime have other kernels and faults",
)
NO_RULES = rewrite_dsl.RuleSet()
LOCAL = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def converted(model, opset, given=None, rules=NO_RULES):
    result = rewrite_dsl.optimize(model, rules, opset=opset).model
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    before, after = session(model), session(result)
    for feed in given or feeds(model):
        for want, have in zip(before.run(None, feed), after.run(None, feed), strict=True):
            tolerance = 1e-12 if want.dtype == "d" else 1e-5
            np.testing.assert_allclose(have, want, tolerance, tolerance, strict=True)
    return result


@pytest.mark.parametrize(
    ("dtype", "source", "node", "targets"),
    [
        ("int64", 18, "Relu(x)", [14, 17, 19, 23]),
        ("double", 18, "LeakyRelu<alpha=0.3>(x)", [11, 15, 21]),
        ("double", 16, "LeakyRelu(x)", [21]),
        ("double", 18, "HardSigmoid<beta=0.4>(x)", [13, 17, 22]),
        ("double", 18, "HardSwish(x)", [17, 22]),
        ("double", 18, "Softsign(x)", [9, 21]),
        ("int32", 17, "PRelu(x, x)", [19]),
        ("float", 24, "Swish<alpha=2.0>(x)", [25, 28]),
    ],
)
def test_a_definition_that_the_runtime_would_refuse_is_written_out(dtype, source, node, targets):
    model = model_of(f'({dtype}[4] x) => ({dtype}[4] y) {{ ["n"] y = {node} }}', source)
    x = next(feeds(model))["x"]
    for target in targets:
        result = converted(model, target, [{"x": np.array([-7, -1, 0, 2], x.dtype)}])
        assert model.graph.node[0].op_type not in operators(result)
        assert all(node.name.startswith("n/") for node in result.graph.node)


@pytest.mark.parametrize(("dtype", "target"), [("float", 23), ("float16", 23), ("int32", 21)])
def test_other_types_keep_their_node(dtype, target):
    model = model_of(f"({dtype}[4] x) => ({dtype}[4] y) {{ y = Relu(x) }}")
    assert converted(model, target).graph == model.graph


def test_in_a_subgraph_and_in_functions_whose_calls_differ():
    model = model_of(f"""{LOCAL}
      g (int64[4] x, float[4] f, bool c) => (int64[4] y, float[4] z, float[4] w) {{
        y = If<then_branch = a () => (int64[4] p) {{ p = Relu(x) }},
               else_branch = b () => (int64[4] q) {{ q = local.Outer(x) }}>(c)
        z = local.Inner(f)
        w = local.Plain(f) }}
      {FUNCTION} Inner (a) => (b) {{ n = Neg(a) b = Relu(n) }}
      {FUNCTION} Outer (a) => (b) {{ b = local.Inner(a) }}
      {FUNCTION} Plain (a) => (b) {{ b = Relu(a) }}""")
    has_relu = [any(n.op_type == "Relu" for n in f.node) for f in converted(model, 21).functions]
    assert has_relu == [False, False, True]


@pytest.mark.parametrize(
    ("dtype", "source", "node", "target", "cause"),
    [
        ("float", 18, "RandomNormalLike(x)", 23, "runs it only up to opset 21"),
        ("float", 18, "Bernoulli(x)", 22, "definition has a RandomUniformLike: .* up to opset 21"),
        ("int32", 14, "Max(x, x, x)", 11, r"tensor\(int32\)"),
        ("double", 20, "GridSample(x, x)", 16, "runs it on double only from opset 20"),
        (
            "float16",
            14,
            "MeanVarianceNormalization<axes=[0]>(x)",
            18,
            "float16 only up to opset 17",
        ),
    ],
)
def test_what_would_not_run_is_refused(dtype, source, node, target, cause):
    model = model_of(f'({dtype}[1,2,2,2] x) => ({dtype}[1,2,2,2] y) {{ ["n"] y = {node} }}', source)
    session(model)
    with pytest.raises(ModelError, match=f"the {model.graph.node[0].op_type} node 'n'.*{cause}"):
        rewrite_dsl.optimize(model, opset=target)


def test_what_never_ran_is_converted_for_other_runtimes():
    model = model_of("(int64[4] x) => (int64[4] y) { y = Relu(x) }", 14)
    assert rewrite_dsl.optimize(model, opset=21).model.graph == model.graph


def test_no_rule_spoils_a_node_that_runs_by_its_definition():
    model = model_of("(double[4] x) => (double[4] y) { y = Elu(x) }")
    rules = rewrite_dsl.parse_rules("rule R(x) { match Elu(x) rewrite Acos(x) }")
    assert not rewrite_dsl.optimize(model, rules).report.fired


PAIR = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
WEIGHT = "w = DequantizeLinear(k, s, zero)"


def quantized(body, outputs=""):
    return model_of(
        f"""(float[1,6,2] x) => (float[?,?,?] y {outputs})
        <float s = {{0.01}}, int8 z = {{-3}}, int8 zero = {{0}}, int8[2,2] k = {{90,-31,7,-120}},
         float[2] b = {{0.5,-1}}, int64[3] shape = {{1,2,-1}}, float one = {{1}}> {{ {body} }}""",
        17,
    )


@pytest.mark.parametrize("rules", [NO_RULES, None])
@pytest.mark.parametrize(
    "model",
    [
        quantized(f"{PAIR} {WEIGHT} p = MatMul(d, w) y = Add(p, b)"),
        quantized(f"{PAIR} y = Reshape(d, shape)"),
        quantized(f"{PAIR} y = MaxPool<kernel_shape=[2]>(d)"),
        quantized(f"{PAIR} i = Identity(d) m = Pow(i, one) y = Transpose(m)"),
        quantized(f"{PAIR} y = Transpose(d)", ", int8[1,6,2] q"),
        quantized("q = Cast<to=3>(x) d = DequantizeLinear(q, s, z) y = Transpose(d)"),
        quantized(
            "v = Identity(z) q = QuantizeLinear(x, s, v) c = Cast<to=3>(q)"
            " d = DequantizeLinear(c, s, v) y = Transpose(d)"
        ),
        onnx.shape_inference.infer_shapes(quantized(f"{PAIR} y = Transpose(d)")),
    ],
)
def test_signed_activations_still_load(model, rules):
    for opset in (21, 25):
        converted(model, opset, rules=rules)


@pytest.mark.parametrize(
    "body",
    [
        f"{WEIGHT} t = Transpose(w) p = MatMul(x, t) y = Add(p, b)",
        f"{PAIR} y = Relu(d)",
        f"{PAIR} t = Transpose(d) r = QuantizeLinear(t, s, z) y = DequantizeLinear(r, s, z)",
    ],
)
def test_they_stay_signed_where_that_loads(body):
    model = quantized(body)
    assert converted(model, 23).graph == model.graph


def images(*heights, channels=16):
    whole = np.random.default_rng(0).random((1, channels, max(heights), 4), "f")
    return [{"x": whole[:, :, :height]} for height in heights]


def pool(height, attributes, opset, channels=16):
    """With 16 channels the optimiser takes another kernel, which counts as opset 18 does."""
    node = f"AveragePool<count_include_pad=1, {attributes}>(x)"
    head = f"(float[1,{channels},{height},4] x) => (float[1,{channels},?,?] y)"
    return model_of(f"{head} {{ y = {node} }}", opset)


@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 3, 0), (5, 3, 1), (5, 4, 0)])
def test_an_average_over_a_window_larger_than_the_input(kernel, stride, pad, channels):
    attributes = f"kernel_shape=[{kernel},2], strides=[{stride},2], pads=[{pad},0,0,0]"
    heights = range(max(1, kernel - pad - stride + 1), kernel + 2)
    given = images(*heights, channels=channels)
    converted(pool("h", attributes, 18, channels), 19, given)
    for height, feed in zip(heights, given, strict=True):
        assert len(converted(pool(height, attributes, 18, channels), 22, [feed]).graph.node) == 1
    if pad:
        with pytest.raises(ModelError, match="larger than its padded input"):
            rewrite_dsl.optimize(pool("h", attributes, 19), opset=18)
    else:
        converted(pool("h", attributes, 19, 1), 18, images(*heights, channels=1))


def test_a_window_that_always_fits_is_left_alone():
    forms = ["strides=[1,1]", "strides=[2,2], pads=[1,1,1,1]", "strides=[2,2], ceil_mode=1"]
    for form, (source, target) in itertools.product(forms, [(18, 19), (19, 18)]):
        model = pool("h", f"kernel_shape=[3,3], {form}", source)
        assert converted(model, target, images(3, 4, 5)).graph == model.graph


def test_padding_that_would_be_negative_is_refused_going_down():
    model = pool(5, 'kernel_shape=[1,1], strides=[3,1], auto_pad="SAME_UPPER"', 19)
    with pytest.raises(ModelError, match="auto_pad may be negative"):
        rewrite_dsl.optimize(model, opset=18)


@pytest.mark.parametrize(
    ("element", "source", "stays"),
    [("int64", "com.microsoft.ExpandDims(x, n)", False), ("float", "com.microsoft.Gelu(x)", True)],
)
def test_a_node_whose_type_onnx_cannot_infer_keeps_a_kernel(element, source, stays):
    text = f"""({element}[2] x) => (float[2] y) <int32 n = {{0}}, int64[1] s = {{2}}>
        {{ a = {source} r = Relu(a) f = Cast<to=1>(r) y = Reshape(f, s) }}"""
    model = model_of(text, 18)
    result = rewrite_dsl.optimize(model, NO_RULES, opset=24).model
    assert_equivalent(model, result)
    assert ("Relu" in operators(result)) == stays
