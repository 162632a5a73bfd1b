"""Operators: closed attributes, one rule for all opsets, alternatives, roots and privacy."""

import onnx
import pytest

import rewrite_dsl
from tests.support import model_of, operators, outline, rewritten


def matches(model, pattern, parameters="x", opset=18):
    rules = rewrite_dsl.parse_rules(f"rule R({parameters}) {{ match {pattern} rewrite x }}")
    return rewrite_dsl.find(model_of(model, opset), rules)


def test_an_operator_is_named_with_its_domain():
    standard = "(float[2] x) => (float[2] y) { y = Gelu (x) }"
    vendor = standard.replace("Gelu", "com.microsoft.Gelu")
    assert matches(standard, "Gelu(x)", opset=20)
    assert matches(vendor, "com.microsoft.Gelu(x)", opset=20)
    assert not matches(vendor, "Gelu(x)", opset=20)
    assert not matches(standard, "com.microsoft.Gelu(x)", opset=20)


def test_ai_onnx_is_the_standard_domain():
    model = model_of("(float[2] x) => (float[2] y) { y = Relu (x) }")
    model.graph.node[0].domain = model.opset_import[0].domain = "ai.onnx"
    rules = rewrite_dsl.parse_rules("rule R(x) { match Relu(x) rewrite Max(x, 0) }")
    assert operators(rewrite_dsl.optimize(model, rules).model) == {"Max": 1}


@pytest.mark.parametrize(
    ("node", "pattern", "expected"),
    [
        ("Gemm (x, x)", "Gemm(x, x)", True),
        ("Gemm <alpha=1.0, transA=0> (x, x)", "Gemm(x, x)", True),
        ("Gemm <alpha=2.0> (x, x)", "Gemm(x, x)", False),
        ("Gemm <alpha=2.0> (x, x)", "Gemm(x, x, alpha=_)", True),
        ("Gemm <alpha=2.0> (x, x)", "Gemm(x, x, **_)", True),
        ("Gemm (x, x)", "Gemm(x, x, alpha=1)", True),
        ("Gemm (x, x)", "Gemm(x, x, alpha=2)", False),
        ("Gemm (x, x, x)", "Gemm(x, x)", False),
        ("Gemm (x, x, x)", "Gemm(x, x, **_)", False),
        ('Gemm (x, x, "")', "Gemm(x, x)", True),
        ("Gemm (x, x, x)", "Gemm(A=x, C=x, B=x)", True),
        ("Relu <made_up=1> (x)", "Relu(x)", False),
        ("Transpose <perm=[1,0]> (x)", "Transpose(x)", True),
        ("Transpose <perm=[0,1]> (x)", "Transpose(x)", False),
        ("Transpose (x)", "Transpose(x, perm=[1, 0])", True),
        ("Trilu (x, zero)", "Trilu(x)", True),
        ("Trilu (x, one)", "Trilu(x)", False),
        ('Gelu <approximate="none"> (x)', "Gelu(x)", True),
        ('Gelu <approximate="tanh"> (x)', "Gelu(x)", False),
        ('Gelu <approximate="tanh"> (x)', 'Gelu(x, approximate="tanh")', True),
    ],
)
def test_attributes_and_optional_inputs_are_closed(node, pattern, expected):
    model = (
        f"(float[2,2] x) => (float[2,2] y) <int64 zero = {{0}}, int64 one = {{1}}> {{y = {node}}}"
    )
    assert bool(matches(model, pattern, opset=20)) == expected


def test_further_optional_outputs_must_be_unused():
    model = "(float[2] x) => (float[2] y{}) {{ y, mask = Dropout (x) }}"
    assert matches(model.format(""), "Dropout(x)")
    assert not matches(model.format(", bool[2] mask"), "Dropout(x)")


@pytest.mark.parametrize(("outputs", "expected"), [("a, b", True), ("a, b, c", False)])
def test_variadic_outputs_match_in_number(outputs, expected):
    rule = "rule R(x) { let p, q = Split(x) match Concat(p, q, axis=0) rewrite x }"
    model = f"(float[6] x) => (float[?] y) {{ {outputs} = Split (x) y = Concat <axis=0> (a, b) }}"
    assert bool(rewritten(model, rule, 13).report.rewrites) == expected


def test_named_outputs_come_from_one_node_in_their_order():
    rule = "rule R(x) { let p, q = Split(x) match Concat(p, q, axis=0) rewrite x }"
    swapped = "(float[6] x) => (float[6] y) { a, b = Split (x) y = Concat <axis=0> (b, a) }"
    assert not rewritten(swapped, rule, 13).report.rewrites


@pytest.mark.parametrize("opset", range(7, 25))
def test_one_rule_serves_every_opset(opset):
    rule = """rule R(x: [N, D]) {
      match ReduceMean(x, axes=[-1], keepdims=0)
      rewrite Squeeze(ReduceSum(x, axes=[-1]), axes=[-1]) / D }"""
    node = "<keepdims=0, axes=[1]> (x)" if opset < 18 else "<keepdims=0> (x, axes)"
    model = f"(float[N,4] x) => (float[N] y) <int64[1] axes = {{1}}> {{ y = ReduceMean {node} }}"
    found = operators(rewritten(model, rule, opset).model)
    assert found == {"Squeeze": 1, "ReduceSum": 1, "Div": 1}


@pytest.mark.parametrize("opset", [7, 10, 11, 13])
def test_an_attribute_that_became_an_input_is_written_as_the_opset_wants(opset):
    rule = "rule R(x) { match Relu(x) rewrite Clip(x, 0) }"
    model = rewritten("(float[3] x) => (float[3] y) { y = Relu (x) }", rule, opset).model
    assert outline(model) == ("y = Clip(x, min=0)" if opset < 11 else "y = Clip(x, 0)")


@pytest.mark.parametrize(
    ("opset", "given", "wanted", "expected"),
    [
        (18, "<axis=2>", -1, True),
        (18, "<axis=-1>", 2, True),
        (18, "<axis=1>", -1, False),
        (18, "", -1, True),
        (11, "", -1, False),
        (11, "<axis=2>", -1, True),
        (11, "<axis=1>", 1, False),  # It flattens, so it is not the later Softmax along axis 1.
    ],
)
def test_axes_count_from_either_end(opset, given, wanted, expected):
    model = f"(float[2,3,4] x) => (float[2,3,4] y) {{ y = Softmax {given} (x) }}"
    assert bool(matches(model, f"Softmax(x, axis={wanted})", opset=opset)) == expected


def test_the_ends_are_not_confused_when_the_rank_is_unknown():
    model = "(float[] x) => (float[] y) { y = Softmax <axis=2> (x) }"
    assert not matches(model, "Softmax(x, axis=-1)")
    assert matches(model, "Softmax(x, axis=2)")


def test_a_model_before_opset_7_passes_through():
    model = model_of("(float[2] x) => (float[2] y) { t = Identity (x) y = Relu (t) }", 6)
    result = rewrite_dsl.optimize(model)
    assert (result.model, result.report.stopped) == (model, "unsupported opset")


def test_alternatives_backtrack_when_a_later_check_fails():
    model = "(float[3] a, float[2,3] b) => (float[2,3] y) { t = Neg (a) y = Sub (t, b) }"
    rule = "rule R(x, z) {{ match Sub(x, z) | Sub(z, x) where {} rewrite x }}"
    for condition, name in (("rank(x) == 1", "t"), ("rank(x) == 2", "b")):
        (match,) = rewrite_dsl.find(
            model_of(model), rewrite_dsl.parse_rules(rule.format(condition))
        )
        assert match.bindings["x"].name == name


def test_an_inner_alternative_backtracks_for_a_name_used_later():
    model = "(float[3] a) => (float[3] y) { t = Neg (a) y = Div (t, t) }"
    (match,) = matches(model, "Div(shared(Neg(x)) | x, x)")
    assert match.bindings["x"].name == "t"


TWICE = "rule R(x) { match Neg(Neg(x)) rewrite x }"
OTHER_READERS = {
    "output": "(float[2] x) => (float[2] y, float[2] t) { t = Neg (x) y = Neg (t) }",
    "node": "(float[2] x) => (float[2] y, float[2] z) { t = Neg (x) y = Neg (t) z = Abs (t) }",
    "subgraph": """(float[2] x, bool c) => (float[2] y, float[2] z) { t = Neg (x) y = Neg (t)
      z = If (c) <then_branch = a () => (float[2] p) { p = Abs (t) },
                  else_branch = b () => (float[2] q) { q = Abs (x) }> }""",
}


@pytest.mark.parametrize("model", OTHER_READERS.values(), ids=OTHER_READERS)
def test_inner_values_are_private_unless_shared(model):
    assert not rewritten(model, TWICE).report.rewrites
    result = rewritten(model, TWICE.replace("Neg(Neg(x))", "Neg(shared(Neg(x)))"))
    assert result.report.fired == {"R": 1}
    assert operators(result.model)["Neg"] == 1


def test_a_shared_node_goes_when_it_has_no_other_reader():
    model = "(float[2] x) => (float[2] y) { t = Neg (x) u = Neg (t) y = Abs (u) }"
    result = rewritten(model, "rule R(x) { match Neg(shared(Neg(x))) rewrite x }")
    assert outline(result.model) == "y = Abs(x)"


@pytest.mark.parametrize("reader", ["Shape", "Size"])
def test_a_reader_of_only_the_shape_does_not_block(reader):
    model = f"""(float[N,M] x) => (float[N,M] y, int64{"[2]" * (reader == "Shape")} s) {{
      t = Neg (x)  u = Neg (t)  y = Abs (u)  s = {reader} (t) }}"""
    assert operators(rewritten(model, TWICE).model)["Neg"] == 0


def test_a_shape_that_nothing_else_has_blocks():
    model = """(float[N] x) => (int64[1,?] y, int64[2] s) {
      t = NonZero (x)  y = Abs (t)  s = Shape (t) }"""
    assert not matches(model, "Abs(NonZero(x))")


def test_a_rule_fires_once_its_inner_value_has_become_private():
    rules = TWICE + "rule Zero(x: float32[2]) { stage late match Sub(x, x) rewrite [0, 0] }"
    model = """(float[2] x) => (float[2] y, float[2] z) {
      t = Neg (x)  u = Neg (t)  y = Abs (u)  z = Sub (t, t) }"""
    assert rewritten(model, rules).report.fired == {"Zero": 1, "R": 1}


PACK = """rule R(x: [N], a: [N], b: [N]) {
  match Mul(x, a), Div(x, b)
  let p, q = Split(Concat(x, x, axis=0) * Concat(a, 1 / b, axis=0), axis=0)
  rewrite p, q }"""


def test_several_roots_are_replaced_together():
    model = """(float[2] x, float[2] a, float[2] b) => (float[2] y, float[2] z) {
      y = Mul (x, a)  z = Div (x, b) }"""
    (rewrite,) = rewritten(model, PACK).report.rewrites
    assert rewrite.values == ("y", "z")


def test_several_roots_are_distinct():
    model = "(float[2] x) => (float[2] y) { y = Relu (x) }"
    rule = "rule R(x) { match Relu(x), Relu(x) let r = Max(x, 0) rewrite r, r }"
    assert not rewritten(model, rule).report.rewrites
    twins = "(float[2] x) => (float[2] y, float[2] z) { y = Relu (x) z = Relu (x) }"
    assert operators(rewritten(twins, rule).model) == {"Max": 1, "Identity": 1}


def test_a_root_that_stays_the_same_is_not_computed_twice():
    rule = "rule R(x, y) { match Sub(x, y), Sub(y, x) let d = x - y rewrite d, -d }"
    model = "(float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Sub (a, b) z = Sub (b, a) }"
    assert operators(rewritten(model, rule).model) == {"Sub": 1, "Neg": 1}


def test_roots_that_depend_on_each_other_close_no_cycle():
    model = """(float[2] x, float[2] a) => (float[2] z) {
      y = Mul (x, a)  b = Exp (y)  z = Div (x, b) }"""
    report = rewritten(model, PACK).report
    assert (report.rewrites, [item.cause for item in report.declined]) == ([], ["cycle"])


def test_a_match_does_not_cross_into_an_outer_scope():
    model = """(float[2] x, bool c) => (float[2] z) { t = Neg (x)
      z = If (c) <then_branch = a () => (float[2] p) { p = Neg (t) },
                  else_branch = b () => (float[2] q) { r = Neg (x) q = Neg (r) }> }"""
    result = rewritten(model, TWICE)
    branches = [onnx.helper.get_attribute_value(a) for a in result.model.graph.node[1].attribute]
    assert [[node.op_type for node in g.node] for g in branches] == [["Neg"], ["Identity"]]


def test_an_output_that_the_operator_requires_is_written_though_unread():
    result = rewritten(
        "(float[N, 5] x) => (float[N, 1] y) <int64[1] last = {-1}> { y = ReduceMax(x, last) }",
        "rule R(x) { match ReduceMax(x, axes=[-1]) rewrite TopK(x, [1]) }",
    )
    (node,) = result.model.graph.node
    assert (node.op_type, len(node.output), node.output[0]) == ("TopK", 2, "y")


def test_a_constant_is_rebuilt_from_its_attributes():
    result = rewritten(
        """(float[2] x) => (float[2] y) {
          c = Constant<value = float[2] {1, 2}>()  d = Identity(c)  y = Add(x, d)
        }""",
        "rule R(**attrs) { match Identity(Constant(**attrs)) rewrite Constant(**attrs) }",
    )
    assert outline(result.model) == "y = Add(x, [1, 2])"


@pytest.mark.parametrize(("dtype", "fires"), [("float", True), ("double", False)])
def test_a_definition_with_float32_constants_is_not_computed_in_float64(dtype, fires):
    result = rewritten(
        f"""() => ({dtype} y)
        <{dtype} x = {{2}}, {dtype} zero = {{0}}, {dtype} three = {{3}}, {dtype} six = {{6}}> {{
          s = Add(x, three)  c = Clip(s, zero, six)  m = Mul(x, c)  y = Div(m, six)
        }}""",
        "rule R(x) { match x * Clip(x + 3, 0, 6) / 6 rewrite HardSwish(x) }",
    )
    assert bool(result.report.rewrites) == fires


@pytest.mark.parametrize(("opset", "written"), [(7, "Relu"), (8, "Max")])
def test_max_broadcasts_from_opset_8(opset, written):
    model = "(float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }"
    result = rewritten(model, "rule R(x) { match Relu(x) rewrite Max(x, 0) }", opset)
    assert operators(result.model) == {written: 1}
