"""Dimensions that share a name are equal only where the graph demands it."""

import itertools

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import model_of, operators, session

FUSED = {"target": "ort", "opset": "auto"}
CUT = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}>"
CUT_TO_B = "n = Shape<start = 1>(b)  y = Slice(a, zero, n, one)"
ATTENTION = """(float[B, 2, S, 4] q, float[B, 2, T, 4] k, float[B, 2, T, 4] v, float[B, 1, 1, T] m)
  => (float[?, 2, ?, 4] y) {
  t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  a = Add(s, m)
  p = Softmax<axis = -1>(a)  y = MatMul(p, v) }"""
ROTARY = """(float[B, 2, S, 4] x, float[B, 1, S, 2] cos, float[B, 1, S, 2] sin)
  => (float[?, 2, ?, 4] y) <int64[2] halves = {2, 2}> {
  low, high = Split<axis = -1>(x, halves)
  a = Mul(low, cos)  b = Mul(high, sin)  c = Mul(high, cos)  d = Mul(low, sin)
  e = Sub(a, b)  f = Add(c, d)  y = Concat<axis = -1>(e, f) }"""


def outcomes(old, new, sizes=(1, 2, 3)):
    """With up to two named axes at other sizes than the rest: were the results refused or equal?"""
    shapes = {i.name: i.type.tensor_type.shape.dim for i in old.graph.input}
    axes = [(name, n) for name, dims in shapes.items() for n, d in enumerate(dims) if d.dim_param]
    before, after, random = session(old), session(new), np.random.default_rng(0)
    refused, answered = [], 0
    groups = [group for count in (0, 1, 2) for group in itertools.combinations(axes, count)]
    for group, (usual, odd) in itertools.product(groups, itertools.permutations(sizes, 2)):
        feed = {}
        for info in old.graph.input:
            dims = enumerate(shapes[info.name])
            shape = [d.dim_value or (odd if (info.name, n) in group else usual) for n, d in dims]
            is_flag = info.type.tensor_type.elem_type == 9
            feed[info.name] = (
                np.full(shape, usual > odd) if is_flag else random.standard_normal(shape, "f")
            )
        try:
            wanted = before.run(None, feed)
        except Exception:
            continue
        try:
            found = after.run(None, feed)
        except Exception:
            refused.append({usual, odd})
            continue
        for want, have in zip(wanted, found, strict=True):
            np.testing.assert_allclose(have, want, 1e-4, 1e-5, strict=True)
        answered += 1
    assert answered
    return refused


def optimised(text, opset=18, sizes=(0, 1, 2, 3), **options):
    model = model_of(text, opset)
    result = rewrite_dsl.optimize(model, **options)
    assert outcomes(model, result.model, sizes) == []
    return result


def test_a_name_alone_proves_nothing_unless_it_is_trusted():
    text = f"(float[B, S] a, float[B, S] b) => (float[B, ?] y) {CUT} {{ {CUT_TO_B} }}"
    assert operators(optimised(text).model)["Slice"] == 1
    assert not operators(rewrite_dsl.optimize(model_of(text), trust_shapes=True).model)["Slice"]


@pytest.mark.parametrize(
    ("other", "is_demanded"),
    [
        ("z = Concat<axis = 0>(a, b)", True),
        ("t = Transpose(b)  z = MatMul(a, t)", True),
        ("z = Gemm<transB = 1>(a, b)", True),
        ("z = Add(a, b)", False),
        ("unused = Concat<axis = 0>(a, b)  z = Neg(a)", False),
    ],
)
def test_sizes_are_equal_where_a_node_that_always_runs_demands_it(other, is_demanded):
    ends = "(float[2, S] a, float[2, S] b) => (float[2, ?] y, float[?, ?] z)"
    result = optimised(f"{ends} {CUT} {{ {CUT_TO_B}  {other} }}", sizes=(1, 2, 3))
    assert operators(result.model)["Slice"] == (not is_demanded)


def test_a_demand_in_one_branch_says_nothing_of_the_other():
    optimised(f"""(bool[1] c, float[2, S] a, float[2, S] b) => (float[?, ?] r) {CUT} {{
      r = If(c) <then_branch = yes () => (float[?, ?] z) {{ z = Concat<axis = 0>(a, b) }},
                 else_branch = no () => (float[?, ?] y) {{ {CUT_TO_B} }}> }}""")


def test_a_size_is_read_from_a_value_that_has_it():
    optimised("""(float[S] dummy, float[S] x) => (float[?] y, float[?] z) {
      h = Relu(x)  n = Shape(h)  y = ConstantOfShape(n)  z = Neg(dummy) }""")


def test_onnxruntime_does_not_plan_one_buffer_for_namesakes():
    """The Reshapes, which go, hide from onnxruntime that all these values are `[B, 4]`."""
    text = """(float[B, 4] x, float[B, 4] row) => (float[?, 4] y) <int64[2] same = {-1, 4}> {
      a = Abs(x)  b = Neg(row)  sum = Add(a, b)  c = Reshape(sum, same)
      d = Sin(c)  e = Cos(d)  f = Erf(e)  g = Sin(f)  y = Cos(g) }"""
    assert not operators(optimised(text).model)["Reshape"]


BRANCHES = """c = If(flag) <then_branch = yes () => (float[?, ?] p) { p = Neg(x) },
  else_branch = no () => (float[?, ?] q) { q = Neg(other) }>"""
MEMBERS = (
    """both = SequenceConstruct(x, other)  at = Cast<to = 7>(flag)  c = SequenceAt(both, at)"""
)


@pytest.mark.parametrize("choice", [BRANCHES, MEMBERS], ids=["If", "SequenceAt"])
@pytest.mark.parametrize("outputs", ["", ", float[?, ?] c"], ids=["inner", "output"])
def test_onnxruntime_does_not_plan_one_buffer_for_a_choice_of_namesakes(choice, outputs):
    text = f"""(float[B, 4] x, float[B, 4] other, bool flag)
      => (float[?, 4] y, float[?, 4] z{outputs}) <int64[2] same = {{-1, 4}}> {{
      a = Reshape(x, same)  b = Sin(a)  d = Cos(b)  y = Erf(d)  {choice}
      e = Reshape(c, same)  f = Sin(e)  g = Cos(f)  z = Erf(g) }}"""
    model = optimised(text).model
    assert not operators(model)["Reshape"]
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    rows = {i.name: i.type.tensor_type.shape.dim[0].dim_param for i in inferred if i.name in "dg"}
    assert rows["d"] == "B" != rows["g"]


def test_an_empty_cache_does_not_give_the_batch():
    model = model_of("""(float[B, P] past, float[B, S] x) => (float[?] y) {
      all = Concat<axis = 1>(past, x)  n = Shape<end = 1>(all)  y = ConstantOfShape(n) }""")
    feed = {"past": np.zeros((1, 0), "f"), "x": np.zeros((3, 2), "f")}
    assert session(rewrite_dsl.optimize(model).model).run(None, feed)[0].shape == (3,)


def test_a_reshape_by_a_namesake_is_followed_to_the_node_that_settles_it():
    """Exporters read the batch from any input that has its name."""
    result = optimised(
        """(float[B, 6] x, float[B] other) => (float[?, 2, 1] y)
      <int64[2] rest = {2, -1}, float[3, 1] w = {1, 2, 3}> {
      n = Shape(other)  sizes = Concat<axis = 0>(n, rest)  r = Reshape<allowzero = 1>(x, sizes)
      y = MatMul(r, w) }""",
        sizes=(1, 2, 4),
    )
    assert operators(result.model) == {"Reshape": 1, "MatMul": 1}


@pytest.mark.parametrize(
    ("text", "options", "kernel"),
    [
        (ATTENTION, {"opset": 23}, "Attention"),
        (ATTENTION, {"target": "ort"}, "MultiHeadAttention"),
        (ROTARY, FUSED, "RotaryEmbedding"),
        (ROTARY.replace("cos, float[B, 1, S, 2] sin", "cos").replace("sin)", "cos)"),
         {"target": "ort"}, "RotaryEmbedding"),
    ],
)  # fmt: skip
def test_a_fused_kernel_refuses_only_to_stretch_a_size_of_one(text, options, kernel):
    model = model_of(text)
    fused = rewrite_dsl.optimize(model, **options).model
    assert operators(fused)[kernel] == 1
    assert all(1 in sizes for sizes in outcomes(model, fused))


@pytest.mark.parametrize("text", [ATTENTION, ROTARY])
def test_with_no_flags_nothing_is_refused(text):
    (declined,) = optimised(text, opset=23, sizes=(1, 2)).report.declined
    assert declined.flags[-2:] == ("--opset 23", "--trust-shapes")


def test_a_kernel_that_checks_a_name_is_not_rewritten_away():
    rules = rewrite_dsl.load_rules("default") + rewrite_dsl.parse_rules("""
      rule Forget(q: [_, _, _, D], k, v: [_, _, _, D], mask, scale: attr) {
        match Attention(q, k, v, mask, scale=scale)
        rewrite q
      }""")
    report = rewrite_dsl.optimize(model_of(ATTENTION), rules, opset=23).report
    assert report.fired["Attention"] and not report.fired["Forget"]
    trusting = rewrite_dsl.optimize(model_of(ATTENTION), rules, opset=23, trust_shapes=True)
    assert trusting.report.fired["Forget"]


def test_a_rule_matches_namesakes_that_its_own_nodes_demand_to_be_equal():
    rule = "rule R(a: [_, K], b: [K, _]) { match Relu(MatMul(a, b)) rewrite Max(MatMul(a, b), 0) }"
    branch = "() => (float[?, ?] y) { p = MatMul(a, b)  y = Relu(p) }"
    text = f"""(bool[1] c, float[2, K] a, float[K, 2] b) => (float[?, ?] r) {{
      r = If(c) <then_branch = yes {branch},
                 else_branch = no () => (float[?, ?] z) {{ z = Neg(a) }}> }}"""
    assert optimised(text, rules=rewrite_dsl.parse_rules(rule)).report.fired["R"] == 1
    stretching = rewrite_dsl.parse_rules("rule R(a: [N], b: [N]) { match a + b rewrite b + b }")
    model = model_of("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }")
    assert rewrite_dsl.find(model, stretching) == []


def test_an_einsum_of_namesakes_is_stretched_unless_its_kernel_may_refuse():
    text = """(float[B, S, 2, 4] q, float[B, S, 2, 4] k, float[B, S, 2, 4] v)
      => (float[?, ?, 2, 4] y) {
      s = Einsum<equation = "bqhd,bkhd->bhqk">(q, k)  p = Softmax<axis = 3>(s)
      y = Einsum<equation = "bhqk,bkhd->bqhd">(p, v) }"""
    assert operators(optimised(text, opset=23, sizes=(1, 2)).model)["Attention"] == 1
    model = model_of(text, 23)
    fused = rewrite_dsl.optimize(model, opset=23).model
    assert (operators(fused)["Attention"], operators(fused)["Expand"]) == (1, 0)
    assert all(1 in sizes for sizes in outcomes(model, fused))


def test_a_skip_norm_is_not_written_for_batches_that_only_share_a_name():
    rules = rewrite_dsl.parse_rules("""
      rule Skip(x: float32[B, S, D], skip: [B, S, D], gain: [D], eps: attr) {
        match LayerNormalization(x + skip, gain, axis=-1, epsilon=eps)
        rewrite com.microsoft.SkipLayerNormalization(x, skip, gain, epsilon=eps)
      }""")
    model = model_of("""(float[B, 3, 2] x, float[B, 3, 2] skip) => (float[?, 3, 2] y)
      <float[2] gain = {1, 2}> { s = Add(x, skip)  y = LayerNormalization(s, gain) }""")
    assert not rewrite_dsl.optimize(model, rules, target="ort").report.fired
    assert rewrite_dsl.optimize(model, rules, target="ort", trust_shapes=True).report.fired["Skip"]


@pytest.mark.parametrize(
    ("condition", "op", "fires"),
    [
        ("rank(a) == 2 and shape(a)[1] == shape(b)[0]", "MatMul", True),
        ("rank(a) == 3 and shape(a)[1] == shape(b)[0]", "MatMul", False),
        ("not shape(a)[1] != shape(b)[0]", "MatMul", False),
        ("shape(a)[1] == shape(b)[0]", "Mul", False),
    ],
)
def test_a_where_takes_namesakes_as_equal_if_the_match_demands_it(condition, op, fires):
    rules = rewrite_dsl.parse_rules(
        f"rule Out(a, b) {{ match {op}(Neg(a), b) where {condition} rewrite Neg({op}(a, b)) }}"
    )
    model = model_of(f"""(bool c, float[N, T] a, float[T, T] b) => (float[?, ?] y) {{
      y = If(c) <then_branch = t () => (float[?, ?] p) {{ n = Neg(a)  p = {op}(n, b) }},
                 else_branch = e () => (float[?, ?] q) {{ q = Abs(a) }}> }}""")
    assert bool(rewrite_dsl.optimize(model, rules).report.fired) == fires
