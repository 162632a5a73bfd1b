"""What is proved finite is so when it runs, on inputs chosen to break it."""

import itertools

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import model_of, session

RULES = rewrite_dsl.parse_rules(
    "rule Proved(x) { match Celu(x) where finite(x) rewrite Elu(x) }"
    "rule Mask(x) { match Celu(x) where below_inf(x) rewrite Selu(x) }"
)
NUMBERS = """float zero = {0}, float one = {1}, float two = {2}, float eps = {1e-5},
    float half = {0.5}, float less = {-0.5}, float bottom = {-inf}, int64 n = {2}, bool go = {1},
    float[2] w = {1, 2}, float least = {-3.4028235e38}"""
FUNCTIONS = """<domain: "local", opset_import: ["" : 18]> Root (a) => (b) { b = Sqrt(a) }
    <domain: "local", opset_import: ["" : 18]> Squash (a) => (b) { b = Tanh(a) }"""
INPUTS = [np.array(pair, "f") for pair in itertools.product((-200, -1, 0, 1, 200), repeat=2)]


def branches(then, otherwise):
    return f"""v = If(go) <then_branch = t () => (float[2] a) {{ a = {then} }},
        else_branch = e () => (float[2] b) {{ b = {otherwise} }}>"""


def loop(step):
    return f"""v = Loop(n, go, x) <body = b (int64 i, bool c, float[2] h) => (bool d, float[2] g)
        {{ d = Identity(c) g = {step} }}>"""


def judged(nodes):
    """The rule that fires on `v`, and all that `v` comes to."""
    model = model_of(
        f"""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x) => (float[2] y) <{NUMBERS}> {{ {nodes} y = Celu(v) }} {FUNCTIONS}"""
    )
    fired = rewrite_dsl.optimize(model, RULES).report.fired
    model.graph.output.append(onnx.ValueInfoProto(name="v"))
    run = session(model).run
    values = np.array([run(["v"], {"x": x})[0] for x in INPUTS])
    return [rule for rule in ("Proved", "Mask") if fired[rule]], values


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Mul(x, x) m = ReduceMean(p) e = Add(m, eps) r = Sqrt(e) v = Div(x, r)",
        "p = Pow(x, two) e = Add(p, eps) v = Pow(e, less)",
        "l = ReduceL2(x) c = Max(l, eps) v = Div(x, c)",
        "c = Clip(x, eps) v = Log(c)",
        "a = Neg(x) e = Exp(a) s = Add(e, one) v = Reciprocal(s)",
        "s = Softmax(x) v = Sqrt(s)",
        "v = LayerNormalization(x, w)",
        "r = Sqrt(x) i = IsNaN(r) t = Tanh(x) s = Softmax(r) j = IsNaN(s) v = Where(j, t, s)",
        "a = Abs(x) l = Log(a) v = Max(l, less)",
        "a = local.Squash(x) v = local.Squash(a)",
        "a = Abs(x) v = local.Root(a)",
        branches("Tanh(x)", "Relu(x)"),
        loop("Tanh(h)"),
    ],
)
def test_proved(nodes):
    fired, values = judged(nodes)
    assert fired == ["Proved"] and np.isfinite(values).all()


@pytest.mark.parametrize(
    "nodes",
    [
        "k = Less(x, zero) m = Where(k, bottom, zero) v = Add(x, m)",
        "k = Less(x, zero) m = Where(k, least, zero) v = Add(m, m)",
        "s = Softmax(x) v = Log(s)",
    ],
)
def test_a_mask(nodes):
    fired, values = judged(nodes)
    assert fired == ["Mask"] and (values < np.inf).all() and np.isneginf(values).any()


@pytest.mark.parametrize(
    "nodes",
    [
        "l = ReduceL2(x) v = Div(x, l)",
        "v = Sqrt(x)",
        "v = Log(x)",
        "v = Exp(x)",
        "v = Pow(x, half)",
        "a = Abs(x) v = Pow(a, less)",
        "v = Pow(two, x)",
        "v = Asin(x)",
        "v = Mod<fmod = 1>(one, x)",
        "s = Sigmoid(x) v = Reciprocal(s)",
        "k = Less(x, zero) m = Cast<to = 1>(k) v = Mul(m, bottom)",
        "k = Less(x, zero) m = Where(k, bottom, x) v = Softmax(m)",
        "r = Reciprocal(x) i = IsNaN(r) v = Where(i, zero, r)",
        "a = Abs(x) e = Add(a, eps) p = Mul(e, eps) h = Cast<to = 10>(p) f = Cast<to = 1>(h)"
        " v = Reciprocal(f)",
        "v = LayerNormalization<epsilon = 0.0>(x, w)",
        "v = local.Root(x)",
        branches("Sqrt(x)", "Relu(x)"),
        loop("Sqrt(h)"),
    ],
)
def test_not_proved(nodes):
    fired, values = judged(nodes)
    assert fired == [] and not (values < np.inf).all()


def test_a_match_is_tried_again_once_the_cause_is_gone():
    rules = rewrite_dsl.parse_rules(
        "rule Proved(x) { match Celu(x) where finite(x) rewrite Elu(x) }"
        "rule Soft(x) { match Log(Exp(x) + 1) rewrite Softplus(x) }"
    )
    model = model_of("""(float[2] x) => (float[2] y) <float one = {1}> {
        e = Exp(x) s = Add(e, one) l = Log(s) a = Neg(l) b = Tanh(a) c = Abs(b) y = Celu(c) }""")
    assert rewrite_dsl.optimize(model, rules).report.fired["Proved"] == 1


@pytest.mark.parametrize(("turn", "stays"), [("Transpose<perm = [0, 2, 1]>", 1), ("Identity", 0)])
def test_a_guard_stays_unless_a_row_of_nan_reaches_every_column_of_the_values(turn, stays):
    model = model_of(f"""(float[1,2,2] x, float[1,2,2] w) => (float[1,2,2] y)
        <float zero = {{0}}> {{
        r = Sqrt(x)  p = MatMul(r, w)  v = {turn}(p)  k = Transpose<perm = [0, 2, 1]>(v)
        s = MatMul(v, k)  a = Softmax(s)  i = IsNaN(a)  g = Where(i, zero, a)
        y = MatMul(g, v) }}""")
    result = rewrite_dsl.optimize(model, target="ort")
    assert result.report.after["IsNaN"] == stays
    feed = {"x": np.array([[[-1, 1], [4, 9]]], "f"), "w": np.ones((1, 2, 2), "f")}
    (want,), (have,) = (session(each).run(None, feed) for each in (model, result.model))
    assert np.isfinite(want).any() == stays
    np.testing.assert_array_equal(have, want)
