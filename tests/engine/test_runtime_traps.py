"""No edit writes what onnxruntime's own optimiser breaks."""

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
rule PlusNothing(x, z) { match Add(x, Sub(z, z)) rewrite x }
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
    "a norm of a vector, and a Cast": (
        f"(float[D] x) => (float16[D] y) {{ {NORM}  c = Cast<to = 10>(t)  n = Neg(c)  a = Neg(n)"
        "  h = Constant<value = float16 {16384}>()  y = Mul(h, a) }"
    ),
    "a norm of one element": (
        f"(float[B,1] x) => (float[B,3] y) {{ {NORM}  {BETWEEN}  y = Mul(a, v) }}"
    ),
    "a norm of a sum, with one number for its scale": (
        f"(float[B,S,3] x, float[B,S,3] z) => (float[B,S,3] y) {{ t = Add(x, z)  {BETWEEN}"
        "  y = LayerNormalization(a, gain) }"
    ),
    "a Cast that is left to a Shape": (
        "(float[N] x) => (float[N] out, double[1] y, double[N] z) { t = Sin(x)  out = Identity(t)"
        "  c = Cast<to = 11>(t)  s = Shape(c)  y = Cast<to = 11>(s)"
        "  d = Cast<to = 11>(x)  zero = Sub(c, c)  z = Add(d, zero) }"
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
        for want, have in zip(sessions.load(model)(feed), run(feed), strict=True):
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


STANDING = {
    "another reader goes": (
        "(float16[B,S,3] x) => (float16[S,B,1] y, float16[S,B,3] z) { e = Sin(x)"
        "  t = Transpose<perm = [1, 0, 2]>(e)  y = MatMul(t, half)  n = Neg(t)  z = Neg(n) }"
    ),
    "a matrix on the left": (
        "(float16[3,S,2] x, float16[2,3] a) => (float16[S,2,2] y, float16[3,1] z) {"
        "  t = Transpose<perm = [1, 0, 2]>(x)  y = MatMul(a, t)  z = Add(half, half) }"
    ),
    "a vector on the left": (
        "(float16[3,S,2] x, float16[3] a) => (float16[S,2] y, float16[3,1] z) {"
        "  t = Transpose<perm = [1, 0, 2]>(x)  y = MatMul(a, t)  z = Add(half, half) }"
    ),
    "a vector far behind": (
        f"{FLIP}  a0 = Identity(t)"
        + "".join(f"  a{i + 1} = {('Sin', 'Cos')[i % 2]}(a{i})" for i in range(12))
        + "  y = MatMul(a12, v) }"
    ),
}


@pytest.mark.parametrize("text", STANDING.values(), ids=STANDING)
def test_a_trapped_product_gets_operands_of_one_rank(text):
    model = with_constants(text)
    assert assert_right_by_default(model, None).fired["EvenRanks"] == 1
    assert not rewrite_dsl.optimize(rewrite_dsl.optimize(model)).report.fired["EvenRanks"]


POOL = "MaxPool<kernel_shape = [3, 3]>"
POOLS = {
    "a constant in float16 loses a reader": (
        "(float16[1,16,H,4] x) => (float16[1,16,?,2] y) <float16 one = {15360}> {"
        f"  a = Mul(x, one)  p = {POOL}(a)  y = Add(p, one) }}"
    ),
    "a computed shape hides the channels": (
        "(float[1,16,H,4] x) => (float[?,?,?,?] y) <int64[4] a = {0, 1, 2, 3}> { r = Exp(x)"
        f"  s = Shape(x)  g = Gather(s, a)  t = Reshape(r, g)  p = {POOL}(t)  y = Abs(p) }}"
    ),
}


@pytest.mark.parametrize("text", POOLS.values(), ids=POOLS)
def test_a_pool_that_may_leave_no_rows_is_kept_from_the_kernel_that_crashes(text):
    model = model_of(text)
    feed = {"x": np.ones((1, 16, 2, 4), "e" if "float16" in text else "f")}
    for each in (model, rewrite_dsl.optimize(model).model):
        assert sessions.load(each, optimised=True)(feed)[0].shape == (1, 16, 0, 2)


@pytest.mark.parametrize(
    ("kind", "zero", "opset"),
    [("int32", "", 21), ("int32", ", z", 13), ("int8", "", 13), ("int8", ", z", 21)],
)
def test_no_transpose_is_moved_behind_a_signed_dequantize(kind, zero, opset):
    model = model_of(
        f"""({kind}[2,3] x, float[2,3] b) => (float[3,2] y) <float s = {{0.5}}, {kind} z = {{0}}> {{
          t = Transpose(x)  d = DequantizeLinear(t, s{zero})  u = Transpose(b)  y = Add(d, u) }}""",
        opset,
    )
    rules = rewrite_dsl.parse_rules("""rule Later(x, s, z?) {
      match DequantizeLinear(Transpose(x), s, z)  rewrite Transpose(DequantizeLinear(x, s, z)) }""")
    x = np.arange(-3, 3, dtype=kind).reshape(2, 3)
    run = sessions.load(rewrite_dsl.optimize(model, rules).model, optimised=True)
    np.testing.assert_array_equal(run({"x": x, "b": np.ones((2, 3), "f")})[0], x.T / 2 + 1)


def test_the_only_computed_size_beside_a_zero_keeps_its_spelling():
    model = model_of(
        """(float[B,T,4] x, float[B,3,4] z) => (float[?,?,2,2] y)
        <int64 first = {0}, int64[1] axes = {0}, int64[3] rest = {0, 2, 2}> {
          s = Shape(z)  g = Gather(s, first)  b = Unsqueeze(g, axes)
          target = Concat<axis = 0>(b, rest)  y = Reshape(x, target) }""",
        13,
    )
    feed = {"x": np.ones((5, 0, 4), "f"), "z": np.ones((5, 3, 4), "f")}
    for each in (model, rewrite_dsl.optimize(model).model):
        assert sessions.load(each, optimised=True)(feed)[0].shape == (5, 0, 2, 2)


@pytest.mark.parametrize(("batch", "allowzero", "fires"), [("B", 0, 0), ("3", 0, 1), ("B", 1, 1)])
def test_no_rule_writes_a_computed_size_beside_a_zero(batch, allowzero, fires):
    rules = rewrite_dsl.parse_rules(f"""rule Flat(x: [B, M, N]) {{
      match Flatten(x, axis=1)
      rewrite Reshape(x, [{"B" if allowzero else 0}, M * N], allowzero={allowzero}) }}""")
    model = model_of(f"(float[{batch},M,N] x) => (float[?,?] y) {{ y = Flatten(x) }}")
    result = rewrite_dsl.optimize(model, rules)
    assert result.report.fired["Flat"] == fires
    rows = 0 if batch == "B" else 3
    run = sessions.load(result.model, optimised=True)
    assert run({"x": np.ones((rows, 2, 4), "f")})[0].shape == (rows, 8)
