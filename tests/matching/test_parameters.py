"""Each form of parameter accepts what it says, and nothing else."""

import pytest

import rewrite_dsl
from tests.support import model_of, operators, outline, rewritten

ANY_SUM = "rule R({}) {{ match Add(x, w) rewrite Sum(x, w) }}"


def fires(parameters, inputs, body="y = Add (a, b)", result="float[N,M]"):
    model = f"({inputs}) => ({result} y) {body if '{' in body else '{' + body + '}'}"
    return bool(rewritten(model, ANY_SUM.format(parameters)).report.rewrites)


@pytest.mark.parametrize(
    ("declared", "accepted"),
    [
        ("", {"float", "double", "float16", "int32", "int64", "uint8"}),
        (": floating", {"float", "double", "float16"}),
        (": integer", {"int32", "int64", "uint8"}),
        (": signedinteger", {"int32", "int64"}),
        (": float32", {"float"}),
        (": float64", {"double"}),
        (": int64", {"int64"}),
        (": bool", set()),
    ],
)
def test_element_types(declared, accepted):
    rule = f"rule R(x{declared}) {{ match Abs(Abs(x)) rewrite Abs(x) }}"
    model = "({0}[2] x) => ({0}[2] y) {{ t = Abs (x) y = Abs (t) }}"
    kinds = ("float", "double", "float16", "int32", "int64", "uint8")
    assert {k for k in kinds if rewritten(model.format(k), rule).report.rewrites} == accepted


@pytest.mark.parametrize(
    ("declared", "shape", "expected"),
    [
        ("[N, 3]", "[K,3]", True),
        ("[N, 3]", "[K,4]", False),
        ("[N, 3]", "[K,L]", False),
        ("[N, 3]", "[1,K,3]", False),
        ("[N, N]", "[K,K]", True),
        ("[N, N]", "[K,L]", False),
        ("[N, N]", "[?,?]", False),
        ("[_, _]", "[K,L]", True),
        ("[]", "", True),
        ("[]", "[1]", False),
        ("[..., D]", "[5]", True),
        ("[..., D]", "", False),
        ("[D, ..., D]", "[2,3,4,2]", True),
        ("[D, ..., D]", "[2]", False),
        ("[*batch, M, _]", "[2,3]", True),
        ("[*batch, M, _]", "[3]", False),
        ("[H, D, H * D]", "[2,3,6]", True),
        ("[H * D, H, D]", "[6,2,3]", True),
        ("[H, D, H * D]", "[2,3,7]", False),
        ("[2 * D]", "[6]", True),
        ("[2 * D]", "[7]", False),
        ("[2 * D]", "[K]", False),
        ("[D + 1, D]", "[4,3]", True),
        ("float32[N, 3]", "[2,3]", True),
        ("float64[N, 3]", "[2,3]", False),
    ],
)
def test_shapes(declared, shape, expected):
    rule = f"rule R(x: {declared}) {{ match Neg(Neg(x)) rewrite x }}"
    model = f"(float{shape} x) => (float{shape} y) {{ t = Neg (x) y = Neg (t) }}"
    assert bool(rewritten(model, rule, trust_shapes=True).report.rewrites) == expected


def test_a_dimension_is_a_number_in_where_and_rewrite():
    rule = """rule R(x: [N, D]) {
      match ReduceMean(x, axes=[1]) where D > 2 rewrite ReduceSum(x, axes=[1]) / D
    }"""
    model = "(float[N,{}] x) => (float[N,1] y) {{ y = ReduceMean <axes=[1]> (x) }}"
    result = rewritten(model.format(4), rule, 13)
    assert outline(result.model) == "y = Div(ReduceSum(x, [1]), 4)"
    assert not rewritten(model.format(2), rule, 13).report.rewrites
    assert not rewritten(model.format("D"), rule, 13).report.rewrites


def test_a_symbolic_dimension_is_computed_when_the_model_runs():
    rule = "rule R(x: [A, B, 4]) { match Flatten(x, axis=2) rewrite Reshape(x, [A * B, 4]) }"
    model = "(float[N,M,4] x) => (float[?,4] y) { y = Flatten <axis=2> (x) }"
    for opset in (11, 18):
        assert operators(rewritten(model, rule, opset).model)["Reshape"] == 1


def test_const_is_a_constant_node_or_an_initializer_that_cannot_be_overridden():
    weights = "<float[2] b = {1, 2}> { y = Add (a, b) }"
    node = "b = Constant <value_floats=[1.0, 2.0]> () y = Add (a, b)"
    assert fires("x, w: const", "float[N,2] a", weights)
    assert fires("x, w: const float32[2]", "float[N,2] a", node)
    assert not fires("x, w: const [3]", "float[N,2] a", weights)
    assert not fires("x, w: const", "float[N,2] a, float[2] b")
    assert not fires("x, w: const", "float[N,2] a, float[2] b = {1, 2}")


@pytest.mark.parametrize(
    ("constant", "expected"),
    [
        ("float b = {3}", True),
        ("float[1] b = {3}", True),
        ("float[1,1] b = {3}", True),
        ("float[1,1,1] b = {3}", False),
        ("float[2] b = {3, 3}", False),
    ],
)
@pytest.mark.parametrize("pattern", ["Add(x, w)", "x + w"])
def test_a_scalar_has_one_element_and_does_not_raise_the_rank(pattern, constant, expected):
    rule = f"rule R(x, w: scalar) {{ match {pattern} where w == 3 rewrite Sum(x, w) }}"
    result = "float[1,N,2]" if "1,1,1" in constant else "float[N,2]"
    model = f"(float[N,2] a) => ({result} y) <{constant}> {{ y = Add (a, b) }}"
    assert bool(rewritten(model, rule).report.rewrites) == expected


def test_a_one_element_list_is_no_scalar_beside_an_unknown_rank():
    rule = "rule R(x) { match Relu(x + 0) rewrite Relu(x) }"
    model = """(float[2] a, int64[K] s) => (float[2] y) <float[1] b = {0}> {
      r = Reshape (a, s)  t = Add (r, b)  u = Relu (t)  y = Expand (u, s) }"""

    assert not rewrite_dsl.find(model_of(model), rewrite_dsl.parse_rules(rule))


@pytest.mark.parametrize(("given", "alpha"), [("<alpha=0.5>", "0.5"), ("", "0.01")])
def test_attr_has_the_default_filled_in(given, alpha):
    rule = "rule R(x, a: attr) { match LeakyRelu(x, alpha=a) rewrite PRelu(x, a) }"
    model = f"(float[3] x) => (float[3] y) {{ y = LeakyRelu {given} (x) }}"
    assert outline(rewritten(model, rule).model) == f"y = PRelu(x, {alpha})"


def test_attr_has_a_default_that_depends_on_the_rank():
    rule = "rule R(x, p: attr) { match Transpose(Neg(x), perm=p) rewrite -Transpose(x, perm=p) }"
    model = "(float[2,3,4] x) => (float[4,3,2] y) { t = Neg (x) y = Transpose (t) }"
    assert outline(rewritten(model, rule).model) == "y = Neg(Transpose(x, perm=[2, 1, 0]))"


@pytest.mark.parametrize("bounds", ["lo", "lo, hi"])
def test_an_absent_input_is_omitted_where_it_is_passed_on(bounds):
    rule = "rule R(x, a, b?) { match Clip(Identity(x), a, b) rewrite Clip(x, a, b) }"
    model = f"""(float[3] x, float lo, float hi) => (float[3] y) {{
      t = Identity (x)  y = Clip (t, {bounds}) }}"""
    assert outline(rewritten(model, rule).model) == f"y = Clip(x, {bounds})"
    required = rewritten(model, rule.replace("b?", "b")).report.rewrites
    assert bool(required) == ("hi" in bounds)


def test_a_parameter_that_the_alternative_does_not_use_takes_its_default():
    rule = """rule R(a: [_, _], b: [_, _], s: scalar = 1) {
      match MatMul(a, b) * s | MatMul(a, b)  rewrite Gemm(a, b, alpha=s) }"""
    model = "(float[2,2] a) => (float[2,2] y) <float k = {{3}}> {{ {} }}"
    scaled = rewritten(model.format("t = MatMul (a, a) y = Mul (t, k)"), rule)
    plain = rewritten(model.format("y = MatMul (a, a)"), rule)
    assert outline(scaled.model) == "y = Gemm(a, a, alpha=3)"
    assert outline(plain.model) == "y = Gemm(a, a, alpha=1)"


@pytest.mark.parametrize("inputs", ["t", "a, t", "t, b", "a, b, t, a"])
def test_a_run_of_inputs_may_have_any_length(inputs):
    rule = """rule R(*before, x, *after, k: attr) {
      match Concat(*before, Identity(x), *after, axis=k)
      rewrite Concat(*before, x, *after, axis=k) }"""
    model = f"""(float[2] a, float[2] b, float[2] c) => (float[?] y) {{
      t = Identity (c)  y = Concat <axis=0> ({inputs}) }}"""
    expected = f"y = Concat({inputs.replace('t', 'c')}, axis=0)"
    assert outline(rewritten(model, rule).model) == expected


def test_attrs_carries_the_attributes_that_are_not_named():
    rule = """rule R(a, b, k: attr, **rest) {
      match -Gemm(a, b, alpha=k, **rest)  rewrite Gemm(a, b, alpha=-k, **rest) }"""
    model = """(float[2,3] a) => (float[2,2] y) {
      t = Gemm <alpha=2.0, transB=1> (a, a)  y = Neg (t) }"""
    assert outline(rewritten(model, rule).model) == "y = Gemm(a, a, alpha=-2, transB=1)"


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("float[2] d = {1, 2}", True),
        ("float[2] d = {1, 3}", False),
        ("float[1,2] d = {1, 2}", False),
    ],
)
def test_a_name_used_twice_is_one_value_or_equal_constants(second, expected):
    rule = "rule R(x, w) { match Max(Max(x, w), w) rewrite Max(x, w) }"
    model = f"""(float[3,2] a) => (float[3,2] y) <float[2] c = {{1, 2}}, {second}> {{
      t = Max (a, c)  y = Max (t, d) }}"""
    assert bool(rewritten(model, rule).report.rewrites) == expected


def test_each_wildcard_matches_something_else():
    rule = "rule R(x, s) { match Reshape(Reshape(Reshape(x, _), _), s) rewrite Reshape(x, s) }"
    model = """(float[6] x) => (float[6,1] y)
      <int64[2] p = {2, 3}, int64[2] q = {3, 2}, int64[2] r = {6, 1}> {
      t = Reshape (x, p)  u = Reshape (t, q)  y = Reshape (u, r) }"""
    assert outline(rewritten(model, rule).model) == "y = Reshape(x, [6, 1])"


def test_a_pattern_has_its_own_lets_and_dimensions():
    rule = """
      pattern twice(v: [N]) { let once = Neg(v)  match Neg(once) }
      rule R(a, b) { match Concat(twice(a), twice(b), axis=0) rewrite Concat(a, b, axis=0) }"""
    model = """(float[2] a, float[3] b) => (float[5] y) {
      p = Neg (a)  q = Neg (p)  r = Neg (b)  s = Neg (r)  y = Concat <axis=0> (q, s) }"""
    assert outline(rewritten(model, rule).model) == "y = Concat(a, b, axis=0)"


def test_an_untyped_pattern_parameter_takes_the_kind_of_its_argument():
    rule = """
      pattern leaky(v, slope) = LeakyRelu(v, alpha=slope)
      pattern times(v, k) = v * k
      rule R(x, a: attr, k: scalar) {
        match times(leaky(x, a), k)  where k > 0 and a < 1  rewrite Max(x * k, x * (a * k)) }"""
    model = """(float[3] x) => (float[3] y) <float k = {4}> {
      t = LeakyRelu <alpha=0.5> (x)  y = Div (t, k) }"""
    assert outline(rewritten(model, rule).model) == "y = Max(Mul(x, 0.25), Mul(x, 0.125))"


@pytest.mark.parametrize(("condition", "fired"), [("s > 0", 1), ("dtype(s) == float32", 0)])
def test_a_scalar_has_one_type_where_the_rule_asks_for_it(condition, fired):
    rules = f"""rule R(x: float32, s: scalar) {{
      match Max(Cast(Max(x, s), to=float64), s)
      where {condition}
      rewrite Cast(Max(x, s), to=float64)
    }}"""
    model = """(float[3] x) => (double[3] y) <float s = {2}, double t = {2}> {
      a = Max(x, s)  b = Cast<to=11>(a)  y = Max(b, t) }"""
    assert rewritten(model, rules).report.fired["R"] == fired
