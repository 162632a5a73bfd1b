"""A graph that looks for NaN or infinity, or rounds by cancelling, keeps its answer."""

import itertools

import numpy as np
import onnx
import pytest

import rewrite_dsl
from rewrite_dsl import folding
from tests.support import model_of, operators, session

DEFAULT = rewrite_dsl.load_rules("default")
NUMBERS = """float zero = {0}, float one = {1}, float three = {3}, float six = {6}, float k = {200},
    float top = {inf}, float bottom = {-inf}, float big = {12582912}, float huge = {1e30},
    float[1,1,1] w = {0.7}, float[1] bias = {12582912}, int64 n = {2}, bool go = {1}"""
X = np.array([[[-1.3, 0.0, 0.6, 2.2]]], "f")
LOG_SOFTMAX = "l = Mul(x, k) s = Softmax(l) v = Log(s)"


def run(nodes, x=X, functions="", **options):
    """Both results, and the report."""
    model = model_of(
        f"""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[1,1,4] x) => (float y) <{NUMBERS}> {{ {nodes} }} {functions}"""
    )
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="y"))
    result = rewrite_dsl.optimize(model, DEFAULT, **options)
    want, have = (session(m).run(None, {"x": x})[0] for m in (model, result.model))
    return want, have, result


@pytest.mark.parametrize(
    "test",
    [
        "y = IsInf(v)",
        "t = Transpose(v) u = Mul(t, zero) y = IsNaN(u)",
        "u = Sub(v, v) y = Equal(u, u)",
        "y = Equal(v, bottom)",
        "t = Identity(top) a = Abs(v) y = Less(a, t)",
        "q = SequenceConstruct(v) u = ConcatFromSequence<axis=0>(q) y = IsInf(u)",
        "c = Cast<to=9>(one) y = If(c) <then_branch = t () => (bool[?,?,?] a) { a = IsInf(v) },"
        " else_branch = e () => (bool[?,?,?] b) { b = IsNaN(x) }>",
        "last, y = Loop(n, go, v) <body = b (int64 i, bool c, float[?,?,?] h) =>"
        " (bool d, float[?,?,?] g, bool[?,?,?] o) { d = Identity(c) g = Neg(h) o = IsInf(h) }>",
        "y = local.Test(v)",
    ],
)
def test_a_value_on_its_way_to_a_test_is_left_as_it_is(test):
    function = '<domain: "local", opset_import: ["" : 18]> Test (a) => (b) { b = IsInf(a) }'
    want, have, result = run(f"{LOG_SOFTMAX} {test}", functions=function)
    assert want.any() and not want.all()
    np.testing.assert_array_equal(have, want)
    assert ("LogSoftmax", ("--assume-finite",)) in [
        (item.rule, item.flags) for item in result.report.declined
    ]


def test_the_flag_lets_the_rule_fire():
    assert run(f"{LOG_SOFTMAX} y = IsInf(v)", assume_finite=True)[2].report.fired["LogSoftmax"]


def test_exact_rewrites_before_a_test_and_any_beside_it_still_fire():
    _, _, result = run(f"""a = Transpose(x) b = Transpose(a) c = Mul(b, one) i = IsNaN(c)
        {LOG_SOFTMAX} y = Where(i, zero, v)""")
    assert operators(result.model) == {"IsNaN": 1, "Mul": 1, "LogSoftmax": 1, "Where": 1}


GUARDED = """t = Transpose<perm=[0,2,1]>(q) p = MatMul(t, q) o = Softmax(p) i = IsNaN(o)
    y = Where(i, zero, o)"""


def test_a_guard_on_attention_weights_holds_back_no_earlier_layer():
    _, _, result = run(
        f"b = Tanh(x) e = Exp(b) f = Add(e, one) q = Log(f) {GUARDED}", target="openvino"
    )
    assert result.report.fired["Softplus"] == 1


def test_a_guard_on_attention_weights_sees_what_an_earlier_layer_may_make():
    want, have, _ = run(f"{LOG_SOFTMAX} q = Neg(v) {GUARDED}")
    assert not want.any()
    np.testing.assert_array_equal(have, want)


def test_a_guard_sees_a_row_with_no_key_in_an_earlier_attention():
    model = model_of(
        f"""(float[1,2,2] x, float[2,2] m) => (float[1,2,2] y) <float zero = {{0}}> {{
        a = MatMul(x, x) b = Add(a, m) w = Softmax(b) q = MatMul(w, x) {GUARDED} }}""",
        23,
    )
    feed = {"x": X.reshape(1, 2, 2), "m": np.array([[0, 0], [-np.inf, -np.inf]], "f")}
    result = rewrite_dsl.optimize(model, DEFAULT)
    want, have = (session(m).run(None, feed)[0] for m in (model, result.model))
    np.testing.assert_array_equal(have, want)


BOUNDS = ["Relu(_)", "Max(_, one)", "Min(_, six)", "Clip(_, zero)", "Clip(_, , three)"]
BOUNDS += ["Clip(_, bottom, six)", "Clip(_, one, top)", "Max(_, bottom)"]


@pytest.mark.parametrize("inner", BOUNDS)
def test_no_rule_adds_a_bound_or_drops_one(inner):
    x = np.array([[[-np.inf, 2, 7, np.inf]]], "f")
    for outer in BOUNDS:
        want, have, _ = run(f"a = {inner.replace('_', 'x')} y = {outer.replace('_', 'a')}", x)
        np.testing.assert_array_equal(have, want, outer)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Add(x, big) b = Sub(a, big) c = Add(b, three) d = Clip(c, zero, six) y = Div(d, six)",
        "c = Conv(x, w) a = Add(c, big) y = Sub(a, big)",
        "c = Conv(x, w, bias) y = Sub(c, big)",
        "a = Div(x, huge) b = Div(a, huge) c = Mul(b, huge) d = Mul(c, huge) s = Sigmoid(d)"
        " y = Mul(x, s)",
    ],
)
def test_constants_that_cancel_keep_their_rounding(nodes):
    want, have, _ = run(nodes, target="ort")
    np.testing.assert_allclose(have, want, 1e-6)


def test_a_rule_may_spell_the_constants_that_cancel():
    rules = rewrite_dsl.parse_rules(
        "rule Round(x: float32) { match x + 12582912 - 12582912 rewrite Round(x) }"
    )
    model = model_of(f"(float x) => (float y) <{NUMBERS}> {{ a = Add(x, big) y = Sub(a, big) }}")
    assert len(rewrite_dsl.find(model, rules)) == 1


SPECIAL = [np.nan, -np.inf, np.inf, -200.0, 200.0, 0.0, -0.5, 1.0]


@pytest.mark.slow
def test_folding_agrees_with_onnxruntime_on_non_finite_constants():
    folded, only_folding = 0, DEFAULT.only("FoldConstants")
    for op in sorted({*folding.FOLDED, "Clip"}):
        schema = onnx.defs.get_schema(op, 20) if onnx.defs.has(op, 20) else None
        count = {"Clip": 2, "Max": 2, "Min": 2}.get(op, schema.min_input if schema else 0)
        for numbers in itertools.combinations(SPECIAL, 2) if 0 < count <= 2 else ():
            arrays = [np.array([numbers, numbers[::-1]], "f"), np.array(numbers[1], "f")][:count]
            tensors = [onnx.numpy_helper.from_array(a, f"c{i}") for i, a in enumerate(arrays)]
            node = onnx.helper.make_node(op, [tensor.name for tensor in tensors], ["y"])
            model = model_of("() => (float y) { y = Identity(y) }", 20)
            outputs = [onnx.ValueInfoProto(name="y")]
            model.graph.CopyFrom(onnx.helper.make_graph([node], "g", [], outputs, tensors))
            try:
                (want,) = session(model).run(None, {})
            except Exception:  # it takes other types or operands
                break
            result = rewrite_dsl.optimize(model, only_folding)
            if result.report.fired:
                folded += 1
                (have,) = session(result.model).run(None, {})
                np.testing.assert_allclose(have, want, 1e-5, 1e-6, err_msg=f"{op} of {numbers}")
    assert folded > 500


@pytest.mark.parametrize(
    ("last", "fused"), [("MaxPool<kernel_shape = [2, 1]>", 0), ("ReduceMax", 0), ("Abs", 1)]
)
def test_a_maximum_passes_over_a_row_with_no_key(last, fused):
    text = f"""(float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v, bool[1,1,2,2] keep)
        => (float[1,1,?,?] y) <float hidden = {{-inf}}> {{
        s = MatMul(q, k)  m = Where(keep, s, hidden)  w = Softmax(m)  c = MatMul(w, v)
        y = {last}(c) }}"""
    model = model_of(text, 23)
    result = rewrite_dsl.optimize(model)
    assert result.report.after["Attention"] == fused
    feed = dict.fromkeys("qkv", -np.ones((1, 1, 2, 2), "f"))
    feed["keep"] = np.array([[[[True, True], [False, False]]]])
    (want,), (have,) = (session(each).run(None, feed) for each in (model, result.model))
    np.testing.assert_array_equal(have[np.isfinite(want)], want[np.isfinite(want)])


@pytest.mark.parametrize(
    ("kind", "last"),
    [
        ("int64", "y = ArgMax<axis = 2>(c)"),
        ("int64", "top, y = TopK<axis = 2>(c, one)"),
        ("bool", "y = Greater(c, least)"),
    ],
)
def test_an_ordering_tells_a_row_with_no_key_from_zeros(kind, last):
    text = f"""(float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v, bool[1,1,2,2] keep)
        => ({kind}[1,1,?,?] y) <float hidden = {{-inf}}, int64[1] one = {{1}}, float least = {{-5}}>
        {{ s = MatMul(q, k)  m = Where(keep, s, hidden)  w = Softmax(m)  c = MatMul(w, v)
        {last} }}"""
    model = model_of(text, 23)
    result = rewrite_dsl.optimize(model)
    feed = dict.fromkeys("qkv", -np.ones((1, 1, 2, 2), "f"))
    feed["keep"] = np.array([[[[True, True], [False, False]]]])
    (want,), (have,) = (session(each).run(None, feed) for each in (model, result.model))
    np.testing.assert_array_equal(have, want)
