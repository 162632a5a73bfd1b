"""Folding, merging and inlining, each with the cases in which it must hold back."""

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import assert_equivalent, model_of, operators, outline, rewritten, session

DEFAULT = rewrite_dsl.load_rules("default")
PASSES = DEFAULT.only(*DEFAULT.passes)


def after(text, opset=18, rules=PASSES):
    result = rewritten(text, rules, opset)
    assert not rewrite_dsl.optimize(result.model, rules).report.rewrites
    return outline(result.model)


def with_weight(text, *shape):
    model = model_of(text)
    weight = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def test_a_chain_of_constants_is_computed():
    text = """(float[2] x) => (float[2] y) <float[2] c = {4, 9}> {
        two = Constant<value_float=2.0>()  r = Sqrt(c)  m = Mul(r, two)  y = Add(x, m) }"""
    assert after(text) == "y = Add(x, [4, 6])"


def test_integer_division_is_folded_towards_zero():
    text = """(int64[2] x) => (int64[2] y) <int64[2] a = {-7, 7}, int64[2] b = {2, -2}> {
        q = Div(a, b)  y = Add(x, q) }"""
    assert after(text) == "y = Add(x, [-3, -3])"


def test_an_initializer_that_a_caller_can_override_is_not_folded():
    text = """(float[2] x, float[2] c) => (float[2] y) <float[2] c = {4, 9}> {
        r = Neg(c)  y = Add(x, r) }"""
    assert after(text) == "y = Add(x, Neg(c))"


def test_a_dequantized_weight_stays_quantized():
    text = """(float[N,2] x) => (float[N,1] y) <int8[1,2] q = {1, 2}, float s = {0.5}> {
        w = DequantizeLinear(q, s)  t = Transpose(w)  y = MatMul(x, t) }"""
    assert after(text, rules=DEFAULT) == "y = MatMul(x, DequantizeLinear([[1], [2]], 0.5))"


def test_a_large_weight_is_transposed_in_place_of_the_original():
    text = "(float[N,400] x) => (float[N,300] y) { t = Transpose(w)  y = MatMul(x, t) }"
    assert after(with_weight(text, 300, 400)) == "y = MatMul(x, W[400, 300])"


def test_a_large_weight_with_another_reader_is_not_copied():
    text = (
        "(int64[N] i) => (float[N,300] y) { x = Gather(w, i)  t = Transpose(w)  y = MatMul(x, t) }"
    )
    result = rewritten(with_weight(text, 300, 400), PASSES)
    assert [list(tensor.dims) for tensor in result.model.graph.initializer] == [[300, 400]]


@pytest.mark.parametrize(("other", "left"), [("Conv(v, w)", 1), ("Neg(v)", 0)])
def test_a_rule_scales_a_large_weight_only_as_its_last_reader(other, left):
    text = f"""(float[1,300,1] x, float[1,300,1] v) => (float[1,300,1] y, float[1,300,1] z)
        <float two = {{2}}> {{ c = Conv(x, w)  y = Mul(c, two)  z = {other} }}"""
    assert operators(rewritten(with_weight(text, 300, 300, 1), DEFAULT).model)["Mul"] == left


def test_known_sizes_become_constants_and_others_do_not():
    text = """(float[N,3] x) => (int64 a, int64 b) <int64 i = {0}, int64 j = {1}> {
        s = Shape(x)  n = Gather(s, i)  m = Gather(s, j)  a = Mul(m, m)  b = Add(n, m) }"""
    result = rewritten(text, PASSES)
    assert outline(result.model).endswith("b = Add(Gather(Shape(x), 0), 3)")
    assert "Mul" not in operators(result.model)


def test_a_tensor_is_not_computed_just_for_its_shape():
    text = """(float[N,M] x, float[M,3] w) => (int64[1] y) {
        p = MatMul(x, w)  e = Exp(p)  y = Shape<end=1>(e) }"""
    assert after(text) == "y = Shape(x, end=1, start=0)"


def test_a_size_that_depends_on_the_data_is_still_measured():
    text = "(float[N] x) => (int64[2] y) { p = NonZero(x)  y = Shape(p) }"
    assert after(text) == "y = Shape(NonZero(x))"


def reshape_of(pieces, result, allowzero=0):
    return model_of(f"""(float[N,M,6] x) => (float{result} y)
        <int64[1] rest = {{-1}}, int64[1] two = {{2}}, int64[1] six = {{6}}> {{
        n = Shape<end=1>(x)  m = Shape<start=1, end=2>(x)  nm = Mul(n, m)
        s = Concat<axis=0>({pieces})  y = Reshape<allowzero={allowzero}>(x, s) }}""")


@pytest.mark.parametrize(
    ("pieces", "result", "allowzero", "target"),
    [
        ("n, m, two, rest", "[N,M,2,3]", 0, "[0, 0, 2, 3]"),
        ("n, m, six", "[N,M,6]", 1, "[0, 0, 6]"),
        ("nm, six", "[K,6]", 1, "[-1, 6]"),
        ("n, rest", "[N,K]", 0, "[0, -1]"),
    ],
)
def test_a_computed_target_becomes_a_constant(pieces, result, allowzero, target):
    assert after(reshape_of(pieces, result, allowzero)) == f"y = Reshape(x, {target})"


@pytest.mark.parametrize("pieces", ["m, n, six", "n, six, m", "six, n, m", "n, m, six"])
@pytest.mark.parametrize("sizes", [(0, 2), (2, 0), (0, 0)])
def test_a_target_is_the_same_on_empty_tensors(pieces, sizes):
    model = reshape_of(pieces, "[?,?,?]", allowzero=1)
    feed = {"x": np.zeros((*sizes, 6), np.float32)}
    assert_equivalent(model, rewrite_dsl.optimize(model, PASSES).model, [feed])


@pytest.mark.parametrize(
    ("last", "step", "shape"),
    [
        (3, "y = Reshape(a, again)", (0, 1, 3)),
        (3, "y = Slice(a, zero, n, one)", (2, 0, 0)),
        (1, "y = ReduceSum(a, two)", (2, 1, 1)),
        (3, "t = Concat<axis=0>(one, n, one)  y = Expand(a, t)", (2, 0, 0)),
        (3, "b = ReduceSum(a, one)  y = Reshape(b, again)", (0, 1, 3)),
    ],
)
def test_a_step_stays_that_is_idle_only_if_no_computed_zero_copies_a_size(last, step, shape):
    """`a` is `[2, N, last]`, but `[2, 1, 0]` where N is 0."""
    model = model_of(f"""(float[2,1,N,{last}] x) => (float[?,?,?] y)
        <int64[3] again = {{-1, 0, 3}}, int64[1] rest = {{-1}},
        int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        n = Shape<start=2, end=3>(x)  s = Concat<axis=0>(two, n, rest)  a = Reshape(x, s)
        {step} }}""")
    result = rewrite_dsl.optimize(model, DEFAULT).model
    assert session(result).run(None, {"x": np.zeros((2, 1, 0, last), "f")})[0].shape == shape
    assert_equivalent(model, result)


def test_equal_nodes_are_merged_whatever_the_order_of_a_sum():
    text = """(float[N] a, float[N] b) => (float[N] y) {
        p = Add(a, b)  q = Add(b, a)  r = Exp(p)  s = Exp(q)  y = Mul(r, s) }"""
    assert after(text) == "t0 = Exp(Add(a, b))\ny = Mul(t0, t0)"


@pytest.mark.parametrize(
    "pair", ["p = Sub(a, b)  q = Sub(b, a)", "p = Elu<alpha=2.0>(a)  q = Elu<alpha=3.0>(a)"]
)
def test_nodes_that_differ_are_not_merged(pair):
    text = f"(float[N] a, float[N] b) => (float[N] y) {{ {pair}  y = Mul(p, q) }}"
    assert not rewritten(text, PASSES).report.rewrites


def test_each_reader_keeps_its_own_quantization_pair():
    text = """(float[N] x) => (float[N] y, float[N] z) <float s = {0.5}> {
        p = QuantizeLinear(x, s)  a = DequantizeLinear(p, s)  y = Exp(a)
        q = QuantizeLinear(x, s)  b = DequantizeLinear(q, s)  z = Sin(b) }"""
    assert not rewritten(text, DEFAULT).report.rewrites


def test_one_size_in_two_spellings_is_computed_once():
    text = """(float[N,M] x) => (int64[1] y) <int64[1] i = {1}> {
        e = Exp(x)  s = Shape(e)  a = Gather(s, i)  b = Shape<start=1>(x)  y = Mul(a, b) }"""
    assert after(text) == "t0 = Shape(x, start=1)\ny = Mul(t0, t0)"


def test_equal_initializers_are_merged_and_unused_ones_go():
    text = """(float[2] x) => (float[2] y)
        <float[2] a = {1, 2}, float[2] b = {1, 2}, float[2] idle = {3, 4}> {
        p = Add(x, a)  dead = Mul(x, idle)  y = Mul(p, b) }"""
    graph = rewritten(text, PASSES).model.graph
    assert (len(graph.initializer), len(graph.node)) == (1, 2)


def test_initializers_that_differ_only_at_their_end_or_in_the_sign_of_zero_stay_two():
    model = model_of("(float[500] x) => (float[500] y) { p = Mul(x, a)  y = Mul(p, b) }")
    for name, last in (("a", 0.0), ("b", -0.0)):
        array = np.array([*range(499), last], np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    assert not rewritten(model, PASSES).report.rewrites


@pytest.mark.parametrize(("output", "inner"), ["ab", "ba"])
def test_a_constant_is_merged_into_its_twin_that_is_an_output(output, inner):
    text = f"""(float[2] x) => (float[2] y, float[2] {output})
        <float[2] a = {{1, 2}}, float[2] b = {{1, 2}}> {{ y = Add(x, {inner}) }}"""
    assert [t.name for t in rewritten(text, PASSES).model.graph.initializer] == [output]


def branching(condition):
    return f"""(float[N,3] x, bool flag) => (float[N,3] y)
        <bool yes = {{1}}, int64[1] three = {{3}}> {{
        width = Shape<start=1>(x)  length = Shape<end=1>(x)  c = {condition}
        y = If(c) <then_branch = a () => (float[N,3] p) {{ p = Exp(x) }},
                   else_branch = b () => (float[N,3] q) <float two = {{2}}> {{
                       q = Mul(x, two) }}> }}"""


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("Identity(yes)", "y = Exp(x)"),
        ("Not(yes)", "y = Mul(x, 2)"),
        ("Equal(width, three)", "y = Exp(x)"),
    ],
)
def test_an_if_with_a_known_condition_becomes_its_branch(condition, expected):
    assert after(branching(condition)) == expected


@pytest.mark.parametrize("condition", ["Not(flag)", "Equal(length, three)"])
def test_any_other_if_stays(condition):
    assert operators(rewritten(branching(condition), PASSES).model)["If"] == 1


@pytest.mark.parametrize("name", DEFAULT.without("InlineFunctions").passes)  # see test_scopes.py
def test_each_pass_can_be_left_out(name):
    text = """(float[N,3] x) => (float[N,3] y, int64[1] width, float[3] sums)
        <bool yes = {1}, float four = {4}, int64[1] one_axis = {1}> {
        t = Transpose(x)  column = ReduceSum<keepdims = 0>(x, one_axis)  sums = MatMul(t, column)
        dead = Sin(x)  width = Shape<start=1>(x)  r = Sqrt(four)  s = Softsign(x)
        u = Add(s, r)  v = Add(s, r)  many = SequenceConstruct(MANY)
        first = Constant<value_int = 0>()  one = SequenceAt(many, first)
        y = If(yes) <then_branch = a () => (float[N,3] p) { p = Mul(u, v) },
                     else_branch = b () => (float[N,3] q) { q = Neg(one) }> }"""
    text = text.replace("MANY", ", ".join(["x"] * 100))
    rules = PASSES + rewrite_dsl.parse_rules("target small extends onnx { lacks Softsign }")
    assert name in rewritten(text, rules, target="small").report.fired
    assert name not in rewritten(text, rules.without(name), target="small").report.fired


@pytest.mark.parametrize(("factor", "expected"), [(3, "[9]"), (2**40, "ReduceProd")])
def test_an_integer_reduction_is_folded_only_while_runtimes_agree(factor, expected):
    model = f"() => (int64[1] y) <int64[2] x = {{{factor}, {factor}}}> {{ y = ReduceProd (x) }}"
    assert expected in after(model)
