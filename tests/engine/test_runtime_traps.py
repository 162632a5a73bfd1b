"""No rule writes what onnxruntime's own optimiser breaks."""

import numpy as np
import pytest

import rewrite_dsl
from rewrite_dsl.runtime import sessions
from tests.support import TOLERANCES, feeds, model_of

RULES = rewrite_dsl.parse_rules("""
rule Column(a: [..., _, _], w: const [_, _], at: const []) {
  match Gather(MatMul(a, w), at, axis=-1)  rewrite MatMul(a, Gather(w, at, axis=1))
}
rule Later(x, p: attr) { match Relu(Transpose(x, perm=p)) rewrite Transpose(Relu(x), perm=p) }
rule NegTwice(x) { match Neg(Neg(x)) rewrite x }
""")
CONSTANTS = """<float[3,2] w = {1, 2, 3, 5, 7, 11}, float[3] v = {1, 2, 4}, float two = {2},
  float[1] gain = {2}, float[1,1,1] ones = {1}, int64 one = {1}, int64[1] last = {-1},
  float16[3,1] half = {15360, 16384, 17408}>"""
FLIP = "(float[B,3,S] x) => (float[B,S] y) { t = Transpose<perm = [0, 2, 1]>(x)"
COLUMN = "p = MatMul(a, w)  y = Gather<axis = -1>(p, one) }"
BY_STEP = "(float16[B,S,3] x) => ({}[S,B,?] y) {{ t = Transpose<perm = [1, 0, 2]>(x)"
NORM = "s = Pow(x, two)  m = ReduceMean(s, last)  e = Add(m, two)  r = Sqrt(e)  t = Div(x, r)"
BETWEEN = "n = Neg(t)  a = Neg(n)"
TRAPS = {
    "a column of the weight": f"{FLIP}  a = Identity(t)  {COLUMN}",
    "a scale in between": f"{FLIP}  a = Mul(t, two)  {COLUMN}",
    "a sum of two Transposes": (
        f"{FLIP}  r = Abs(x)  u = Transpose<perm = [0, 2, 1]>(r)  a = Add(t, u)  {COLUMN}"
    ),
    "what stood before a vector goes": f"{FLIP}  {BETWEEN}  y = MatMul(a, v) }}",
    "a Transpose is moved to a vector": f"{FLIP}  a = Relu(t)  y = MatMul(a, v) }}",
    "the first axis in float16": f"{BY_STEP.format('float16')}  {BETWEEN}  y = MatMul(a, half) }}",
    "the first axis and a Cast": (
        f"{BY_STEP.format('float')}  c = Cast<to = 1>(t)  n = Neg(c)  a = Neg(n)"
        "  y = MatMul(a, w) }"
    ),
    "a norm of a vector": f"(float[D] x) => (float[D] y) {{ {NORM}  {BETWEEN}  y = Mul(a, two) }}",
    "a norm of one element": (
        f"(float[B,1] x) => (float[B,3] y) {{ {NORM}  {BETWEEN}  y = Mul(a, v) }}"
    ),
    "a norm of a sum, with one number for its scale": (
        f"(float[B,S,3] x, float[B,S,3] z) => (float[B,S,3] y) {{ t = Add(x, z)  {BETWEEN}"
        "  y = LayerNormalization(a, gain) }"
    ),
    "a reciprocal that adds axes": (
        f"(float[3] x) => (float[1,1,3] y) {{ t = Div(ones, x)  {BETWEEN}"
        "  p = Mul(a, v)  y = Abs(p) }"
    ),
}


def with_constants(text):
    return model_of(text.replace("{", CONSTANTS + "{", 1))


def assert_right_by_default(model, rules):
    result = rewrite_dsl.optimize(model, rules)
    run = sessions.load(result.model, optimised=True)
    for feed in feeds(model):
        (want,), (have,) = sessions.load(model)(feed), run(feed)
        np.testing.assert_allclose(have, want, atol=TOLERANCES[want.dtype.name], strict=True)
    return result.report


@pytest.mark.parametrize("text", TRAPS.values(), ids=TRAPS)
def test_a_rule_is_kept_from_a_trap(text):
    report = assert_right_by_default(with_constants(text), RULES)
    assert "onnxruntime's optimiser would" in report.declined[0].reason


@pytest.mark.parametrize(
    "text",
    [
        f"{FLIP}  a = Identity(t)  {COLUMN}",
        '(float[B,3,S] x) => (float[B,S] y) { y = Einsum<equation = "bks,k->bs">(x, v) }',
        f"(float[2,D] x) => (float[D] y) {{ {NORM}  k = Mul(t, two)  y = Gather(k, one) }}",
    ],
)
def test_built_in_rules_stay_clear(text):
    assert_right_by_default(with_constants(text), None)


def test_no_norm_is_written_after_a_sum_of_sizes_that_only_share_a_name():
    model = with_constants(f"""(float[B,S,3] a, float[B,S,3] b) => (float[?,?,3] y) {{
      both = Add(a, b)  mean = ReduceMean(both, last)  x = Sub(both, mean)
      {NORM}  y = Neg(t) }}""")
    a, b = np.random.default_rng(0).standard_normal((2, 2, 4, 3), "f")
    feed = {"a": a[:1], "b": b}
    have = sessions.load(rewrite_dsl.optimize(model).model, optimised=True)(feed)
    np.testing.assert_allclose(have, sessions.load(model)(feed), atol=1e-5)
    assert rewrite_dsl.optimize(model, trust_shapes=True).report.after["LayerNormalization"]


@pytest.mark.parametrize(
    "text",
    [
        f"(float[B,S,3] a) => (float[B,S] y) {{ {COLUMN}",
        f"{BY_STEP.format('float')}  {BETWEEN}  y = MatMul(a, w) }}".replace("float16", "float"),
        f"(float[B,3] x) => (float[B,3] y) {{ {NORM}  {BETWEEN}  y = Mul(a, v) }}",
    ],
)
def test_what_only_looks_like_a_trap_is_rewritten(text):
    assert assert_right_by_default(with_constants(text), RULES).rewrites
