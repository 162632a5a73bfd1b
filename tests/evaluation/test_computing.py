"""What `where` and `rewrite` compute, and which `rewrite` clause is used."""

import numpy as np
import pytest

import rewrite_dsl
from tests.support import model_of, operators, outline, rewritten

MODEL = model_of("""(float[N,2,3] x) => (float[N,2,3] y)
  <float[2,3] w = {1, 2, 3, 4, 5, 6}, float k = {0.1}> { y = Sum (x, w, k) }""")


def holds(condition):
    parameters = "x: [N, A, B], w: const [A, B], k: scalar, absent?"
    pattern = "Sum(x, w, k) | Sum(x, w, k, absent)"
    rule = f"rule R({parameters}) {{ match {pattern} where {condition} rewrite x }}"
    return bool(rewrite_dsl.find(MODEL, rewrite_dsl.parse_rules(rule)))


@pytest.mark.parametrize(
    "condition",
    [
        "1 + 2 * 3 == 7 and -2 ** 2 == -4 and 2 ** -1 == 0.5",
        "7 / 2 == 3.5 and -7 // 2 == -4 and -7 % 2 == 1",
        "1 < 2 <= 2 != 3",
        "(1 if A > B else 2) == 2",
        "[1, 2] + [3] == [1, 2, 3] and [0] * 2 == [0, 0]",
        "[4, 5, 6][-1] == 6 and [4, 5, 6][1:] == [5, 6] and [4, 5, 6][::-1] == [6, 5, 4]",
        "[4, 5, 6][[2, 0]] == [6, 4]",
        "[1, 2] < [1, 3]",
        "[0, *range(1, 3)] == range(3) and range(4, 0, -2) == [4, 2]",
        "2 in [1, 2] and 3 not in [1, 2]",
        '"a" + "b" == "ab"',
        "rank(x) == 3 and rank(w) == 2 and len([1, 2]) == 2",
        "shape(x) == [N, 2, 3] and shape(x)[1:] == shape(w)",
        "dtype(x) == float32 and dtype(x) != float16 and dtype(x) in floating",
        "size(w) == 6 and size(x) == 6 * N",
        "static(A) and static(shape(w)) and not static(N) and not static(shape(x))",
        "present(x) and not present(absent)",
        "all([1, 2]) and all([]) and any([0, 1]) and not any([])",
        "min(3, 1) == 1 and max([3, 1]) == 3 and abs(-2) == 2 and sqrt(16) == 4",
        "3.14 < pi < 3.15 and inf > 1e308",
        "k == 0.1 and 0 < k < 1",
        "N >= 0 and N + 1 > N",
        "all(w > 0) and any(w == 5) and not all(w < 6)",
        "w[1][2] == 6 and max(w) == 6 and all(w[0] * 2 == [2, 4, 6])",
        "all(abs(-w) == w) and all(sqrt(w * w) == w)",
        "all(Transpose(w)[0] == [1, 4])",
        "N > 1 or A == 2",
        "not (N > 1 and A == 3)",
    ],
)
def test_conditions_behave_as_in_python_and_numpy(condition):
    assert holds(condition)
    assert not holds(f"not ({condition})")


@pytest.mark.parametrize(
    "condition",
    [
        "N > 1",
        "N == 2",
        "N != 2",
        "N % 2 == 0",
        "all(x > 0)",
        "1 / 0 > 0",
        "[1][2]",
        "rank(absent)",
        "rank(Transpose(x, perm=7))",
    ],
)
def test_unknown_counts_as_false_also_under_not(condition):
    assert not holds(condition)
    assert not holds(f"not ({condition})")


def test_what_depends_only_on_constants_is_computed():
    rule = """rule R(x, w: const, k: const [_]) {
      match MatMul(x, w) * k  rewrite MatMul(x, Transpose(Transpose(w) * Unsqueeze(k, [1]))) }"""
    model = """(float[N,2] x) => (float[N,2] y)
      <float[2,2] w = {1, 2, 3, 4}, float[2] k = {10, 1}> { t = MatMul (x, w)  y = Mul (t, k) }"""
    result = rewritten(model, rule).model
    assert outline(result) == "y = MatMul(x, [[10, 2], [30, 4]])"
    assert len(result.graph.initializer) == 1


@pytest.mark.parametrize("kind", ["float16", "float", "double", "int32", "int64"])
def test_a_number_takes_the_type_that_the_schema_asks_for(kind):
    rule = "rule R(x) { match x + x rewrite Reshape(2 * x, [-1]) }"
    model = rewritten(f"({kind}[2] x) => ({kind}[2] y) {{ y = Add (x, x) }}", rule).model
    own = model.graph.input[0].type.tensor_type.elem_type
    assert [tensor.data_type for tensor in model.graph.initializer] == [own, 7]


def test_a_number_that_the_type_cannot_hold_does_not_fire():
    rule = "rule R(x) { match x / 2 rewrite x * 0.5 }"
    model = "(int32[2] x) => (int32[2] y) <int32 c = {2}> { y = Div (x, c) }"
    (declined,) = rewritten(model, rule).report.declined
    assert declined.reason == "0.5 does not fit int32"


GELU = """rule R(x) { match 0.5 * x * (1 + Erf(x / sqrt(2)))
  rewrite Gelu(x)  rewrite com.microsoft.Gelu(x) }"""
SPELLED = """(float[2] x) => (float[2] y) <float h = {0.5}, float r = {1.41421356}, float i = {1}> {
  a = Div (x, r)  b = Erf (a)  c = Add (b, i)  d = Mul (x, c)  y = Mul (d, h) }"""


@pytest.mark.parametrize(
    ("opset", "target", "expected"),
    [(20, "onnx", "Gelu"), (20, "ort", "Gelu"), (17, "ort", "com.microsoft.Gelu")],
)
def test_the_first_clause_that_exists_is_used(opset, target, expected):
    assert outline(rewritten(SPELLED, GELU, opset, target=target).model) == f"y = {expected}(x)"


def test_with_no_clause_the_rule_says_which_flags_would_help():
    report = rewritten(SPELLED, GELU, 17).report
    assert not report.rewrites
    assert [item.flags for item in report.declined] == [("--opset 20", "--target ort")]


def test_a_match_inside_a_larger_one_asks_for_no_flag_that_would_fire_the_larger():
    inner = "rule Inner(x) { match Erf(x) rewrite com.microsoft.QuickGelu(x) }"
    assert [item.rule for item in rewritten(SPELLED, GELU + inner, 17).report.declined] == ["R"]
    without_vendor = GELU.replace("rewrite com.microsoft.Gelu(x)", "") + inner
    assert len(rewritten(SPELLED, without_vendor, 17).report.declined) == 2


def test_a_clause_needs_a_kernel_for_the_element_type():
    rule = """rule R(x) { match x * Sigmoid(x)
      rewrite com.microsoft.QuickGelu(x, alpha=1)  rewrite x / (1 + Exp(-x)) }"""
    model = "({0}[2] x) => ({0}[2] y) {{ s = Sigmoid (x) y = Mul (x, s) }}"
    assert "QuickGelu" in operators(rewritten(model.format("float"), rule, target="ort").model)
    assert "Exp" in operators(rewritten(model.format("double"), rule, target="ort").model)


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_an_own_operator_is_written_once_as_a_function(opset):
    rules = """op acme.Cap(x, limit: attr) = Tanh(x / limit) * limit
      rule R(x, k: scalar) { match Tanh(x / k) * k rewrite acme.Cap(x, limit=k) }"""
    model = """(float[2] x) => (float[2] y) <float p = {2}, float q = {4}> {
      a = Div (x, p)  b = Tanh (a)  c = Mul (b, p)
      d = Div (c, q)  e = Tanh (d)  y = Mul (e, q) }"""
    result = rewritten(model, rules, opset).model
    assert operators(result) == {"Cap": 2}
    assert len(result.functions) == (1 if opset >= 12 else 2)


def test_an_own_operator_can_be_matched_and_used_by_another():
    rules = """op acme.Double(x) = x + x
      op acme.Quadruple(x) = acme.Double(acme.Double(x))
      rule Two(x) { match Add(x, x) rewrite acme.Double(x) }
      rule Four(x) { match acme.Double(acme.Double(x)) rewrite acme.Quadruple(x) }"""
    model = "(float[2] x) => (float[2] y) { a = Add (x, x) y = Add (a, a) }"
    assert outline(rewritten(model, rules).model) == "y = acme.Quadruple(x)"


@pytest.mark.parametrize(("body", "expected"), [("Mul", False), ("Add", True)])
def test_a_function_of_the_model_is_an_own_operator_only_if_it_means_the_same(body, expected):
    rules = """op acme.Double(x) = x + x
      rule R(x) { match acme.Double(x) rewrite x * 2 }"""
    model = """<ir_version: 10, opset_import: ["" : 18, "acme" : 1]>
      g (float[2] x) => (float[2] y) { y = acme.Double (x) }
      <domain: "acme", opset_import: ["" : 18]> Double (a) => (b) { b = BODY (a, a) }"""
    assert bool(rewritten(model.replace("BODY", body), rules).report.rewrites) == expected


def test_host_functions_get_numbers_lists_and_arrays():
    seen = []

    def inverse(matrix, sizes, number):
        seen.append((type(matrix), sizes, number))
        return np.linalg.inv(np.linalg.inv(matrix)).round()

    text = "rule R(x, w: const) { match MatMul(x, w) rewrite Gemm(x, inverse(w, shape(w), 2)) }"
    rules = rewrite_dsl.parse_rules(text, functions={"inverse": inverse})
    model = "(float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = MatMul (x, w) }"
    assert outline(rewritten(model, rules).model) == "y = Gemm(x, [[1, 2], [3, 4]])"
    assert seen == [(np.ndarray, [2, 2], 2)]


def test_a_host_function_that_raises_is_named_with_its_place():
    text = "rule R(x, w: const, k) {\n match Sum(x, w, k) where broken(w) rewrite x }"
    rules = rewrite_dsl.parse_rules(
        text, name="my.rules", functions={"broken": lambda w: w.fill(0)}
    )
    with pytest.raises(rewrite_dsl.RuleError, match=r"my.rules:2:.*`broken` raised.*read-only"):
        rewrite_dsl.optimize(MODEL, rules)


@pytest.mark.parametrize("functions", [{"Relu": abs}, {"not a name": abs}, {"f": 3}])
def test_a_bad_host_function_is_refused(functions):
    with pytest.raises(rewrite_dsl.UsageError, match="host function"):
        rewrite_dsl.parse_rules("", functions=functions)
