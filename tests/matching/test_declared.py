"""Families, formulas, operators of one's own, targets, and the clauses that go with them."""

import onnx
import pytest

import rewrite_dsl
from tests.support import model_of, operators, outline, rewritten

BETWEEN = """family squashing = Sigmoid | Tanh
family activation = squashing | Relu | LeakyRelu | Tanh
pattern turned(f: activation, x, **attrs) = f(Transpose(x), **attrs)
def applied(f: activation, x, **attrs) = f(x, **attrs)
rule Between(f: activation, x, **attrs) {
  match Transpose(turned(f, x, **attrs))
  rewrite applied(f, x, **attrs)
}"""


def unary(body):
    return f"(float[2,2] x) => (float[2,2] y) {{ {body} }}"


def foreign(body, inputs="float[N,3] x"):
    header = '<ir_version: 10, opset_import: ["" : 18, "acme" : 1]>'
    return model_of(f"{header} g ({inputs}) => (float[?,?] y) {{ {body} }}")


def optimized(model, text, **options):
    return rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(text), **options)


def test_a_firing_is_called_after_its_member():
    model = unary("a = Transpose(x) b = LeakyRelu<alpha=0.5>(a) y = Transpose(b)")
    result = rewritten(model, BETWEEN)
    assert outline(result.model) == "y = LeakyRelu(x, alpha=0.5)"
    assert result.report.fired == {"BetweenLeakyRelu": 1}
    for name, fires in (("Between", 0), ("BetweenLeakyRelu", 0), ("BetweenRelu", 1)):
        assert len(rewritten(model, BETWEEN, disable=name).report.rewrites) == fires


@pytest.mark.parametrize(
    ("match", "condition", "fired"),
    [
        ("f(f(x))", "true", []),
        ("f(g(x))", "f == Relu and name(g) == 'Abs'", ["RReluAbs"]),
        ("f(g(x))", "f == g", []),
        ("positive(g(x))", "g in positive and f != Abs", ["RReluAbs"]),
    ],
)
def test_a_parameter_is_one_operator_and_a_called_family_any(match, condition, fired):
    text = f"""family positive = Relu | Abs
      rule R(f: positive, g: positive, x) {{ match {match} where {condition} rewrite g(x) }}"""
    assert list(rewritten(unary("a = Abs(x) y = Relu(a)"), text).report.fired) == fired


def test_namesakes_in_a_family_stay_apart(tmp_path):
    path = tmp_path / "gelu.rules"
    path.write_text("family g = Gelu | com.microsoft.Gelu rule R(f: g, x) {match f(x) rewrite x}")
    rules = rewrite_dsl.load_rules(path)
    assert [rule.name for rule in rules + rules] == ["RGelu", "RComMicrosoftGelu"]


def test_import_brings_families_and_a_files_own_names_hide_them(tmp_path):
    (tmp_path / "a.rules").write_text(BETWEEN)
    (tmp_path / "b.rules").write_text("""import "a.rules"
      family turned = squashing | Abs
      pattern activation(x) = Neg(x)
      rule R(x) { match turned(activation(x)) rewrite applied(Tanh, -x) }""")
    rules = rewrite_dsl.load_rules(tmp_path / "b.rules")
    (match,) = rewrite_dsl.find(model_of(unary("a = Neg(x) y = Abs(a)")), rules)
    assert [node.op_type for node in match.nodes] == ["Neg", "Abs"]


@pytest.mark.parametrize(
    ("formula", "fires"),
    [
        ("f(x, **attrs) = Abs(x, **attrs)", 1),
        ("f(x: floating) = Abs(x)", 1),
        ("f(x: integer) = Abs(x)", 0),
        ("f(x: const) = Abs(x)", 0),
        ("f(*xs: float32) = Abs(xs[0])", 1),
        ("f(x, k = 2, b?) = x if present(b) or k != 2 else Abs(x)", 1),
    ],
)
def test_formulas(formula, fires):
    text = f"def {formula} rule R(x) {{ match Abs(Neg(x)) rewrite f(x) }}"
    assert len(rewritten(unary("a = Neg(x) y = Abs(a)"), text).report.rewrites) == fires


def test_the_first_clause_whose_condition_is_known_to_hold_is_used():
    text = """rule R(x: [N, D]) { match Neg(Neg(x))
      rewrite Abs(x) when N > 1  rewrite Relu(x) when D == 2  rewrite x * 1 when D == 3 }"""
    model = "(float[N,3] x) => (float[N,3] y) { a = Neg(x) y = Neg(a) }"
    assert outline(rewritten(model, text).model) == "y = Mul(x, 1)"


def test_the_report_lists_what_is_assumed():
    text = """rule R(x) { match Neg(Neg(x))
      assume all(x > -inf)  # so far
        and (name(x) != "#")
      rewrite x }"""
    report = rewritten(unary("a = Neg(x) y = Neg(a)"), text).report
    assert report.assumptions == {"R": ('all(x > -inf) and (name(x) != "#")',)}


def test_annotating_replaces_an_entry_and_ends():
    text = """rule R(x) { let y = Relu(x) match y where metadata(y, "size") == "big"
      rewrite Relu(x) annotate place = "npu:" annotate "a b" = rank(x) }"""
    model = model_of(unary("[first] a = Relu(x) y = Relu(a)"))
    for key, value in (("size", "big"), ("place", "cpu")):
        model.graph.node[0].metadata_props.add(key=key, value=value)
    result = rewritten(model, text)
    notes = [[(e.key, e.value) for e in node.metadata_props] for node in result.model.graph.node]
    assert notes[0][:3] == [("place", "npu:"), ("a b", "2"), ("size", "big")] and not notes[1]
    assert result.report.fired == {"R": 1}


@pytest.mark.parametrize(("kind", "fires"), [("float", 1), ("int", 0), ("floats", 0), ("", 1)])
def test_a_typed_attribute_guards_a_match(kind, fires):
    text = (
        f"rule R(x, a: attr {kind}) {{ match Elu(x, alpha=a) rewrite Selu(x, alpha=a, gamma=1) }}"
    )
    assert len(rewritten(unary("y = Elu(x)"), text).report.rewrites) == fires


PLUGIN = """extern op acme.P(x: [N, D], b?, k: attr float = 2, mode: attr string = "a",
  pads: attr ints = [0, -1]) -> [N, 2 * D]
"""


@pytest.mark.parametrize(
    ("node", "pattern", "fires"),
    [
        ("acme.P(x)", "acme.P(x)", 1),
        ("acme.P(x)", 'acme.P(x, k=2, mode="a", pads=[0, -1])', 1),
        ('acme.P<k=2.0, mode="a", pads=[0, -1]>(x)', "acme.P(x)", 1),
        ("acme.P<k=3.0>(x)", "acme.P(x)", 0),
        ("acme.P<k=3.0>(x)", "acme.P(x, **_)", 1),
        ("acme.P<other=1>(x)", "acme.P(x)", 0),
        ("acme.P(x, x)", "acme.P(x)", 0),
        ("acme.P(x, x)", "acme.P(x, **_)", 0),
        ("acme.P(x, x)", "acme.P(x, _)", 1),
        ("acme.P(x, x, x)", "acme.P(x, _)", 0),
    ],
)
def test_the_attributes_of_an_extern_op_are_closed_and_have_defaults(node, pattern, fires):
    rules = rewrite_dsl.parse_rules(f"{PLUGIN} rule R(x) {{ match {pattern} rewrite x }}")
    assert len(rewrite_dsl.find(foreign(f"y = {node}"), rules)) == fires


def test_facts_flow_through_an_extern_op_and_it_is_written_bare():
    text = (
        PLUGIN
        + """rule R(x: float32[_, 6]) {
      match Relu(x) rewrite acme.P(Slice(x, [0], [3], [1]), k=1) }"""
    )
    result = optimized(foreign("a = acme.P(x) y = Relu(a)"), text).model
    written = 'acme.P(Slice(acme.P(x), [0], [3], [1]), k=1, mode="a", pads=[0, -1])'
    assert outline(result) == f"y = {written}" and not result.functions
    assert result.graph.node[-1].attribute[0].type == onnx.AttributeProto.FLOAT


def test_runs_and_open_attributes_pass_through_an_extern_op():
    text = """extern op acme.Old(x, *rest, **attrs) -> [...]
      extern op acme.New(*xs, **attrs) -> [...]
      rule R(x, *rest, k: attr, **attrs) {
        match acme.Old(x, *rest, k=k, **attrs) rewrite acme.New(*rest, x, j=k + 1, **attrs) }"""
    node = 'n = Neg(x) y = acme.Old<k=1, s="a", f=[0.5]>(x, n, n)'
    expected = 't0 = Neg(x)\ny = acme.New(t0, t0, x, f=[0.5], j=2, s="a")'
    assert outline(optimized(foreign(node), text).model) == expected


@pytest.mark.parametrize("inputs", ["x", "x, x, x"])
def test_an_op_with_a_run_and_a_default_is_matched_again(inputs):
    text = """op acme.Total(*xs, k: attr float = 1) = Sum(*xs) * k
      rule Fuse(*xs: float32) { match Sum(*xs) rewrite acme.Total(*xs) }
      rule Scale(*xs: float32) { match -acme.Total(*xs) rewrite acme.Total(*xs, k=-1) }"""
    result = rewritten(unary(f"s = Sum({inputs}) y = Neg(s)"), text)
    assert outline(result.model) == f"y = acme.Total({inputs}, k=-1)"


def test_an_op_with_an_optional_input_gets_a_body_for_each_use():
    text = """op acme.L(x, w, b?) = MatMul(x, w) + b if present(b) else MatMul(x, w)
      rule R(x, w, b?) { match MatMul(x, w) + b | MatMul(x, w) rewrite acme.L(x, w, b) }"""
    result = rewritten(unary("a = MatMul(x, x) b = MatMul(a, x) y = Add(b, x)"), text)
    assert outline(result.model) == "y = acme.L(acme.L(x, x), x, x)"


@pytest.mark.parametrize(
    ("clauses", "left"),
    [
        ("{ supports Relu | Elu }", []),
        ("{ supports Relu on float16 supports Elu on floating }", ["Relu"]),
        ("{ supports _ lacks Elu where attribute('alpha') > 1 }", ["Elu"]),
        ("{ lacks Elu supports _ where rank(inputs[0]) == rank(outputs[0]) }", []),
        ("extends base { supports Elu }", ["Relu"]),
        ("extends onnx { lacks Relu on integer }", []),
    ],
)
def test_the_last_clause_that_covers_a_node_decides(clauses, left):
    text = f"target base extends onnx {{ lacks Relu | Elu }} target t {clauses}"
    model = model_of(unary("a = Relu(x) y = Elu<alpha=2.0>(a)"))
    assert [node.op for node in optimized(model, text, target="t").report.unsupported] == left


@pytest.mark.parametrize(("target", "expected"), [("t", {"Max": 1}), ("onnx", {"Relu": 1})])
@pytest.mark.parametrize("body", ["y = Relu(x)", "z = Constant<value_float=0.0>() y = Max(x, z)"])
def test_fusing_and_lowering_do_not_undo_each_other(body, target, expected):
    text = """target t extends onnx { lacks Relu }
      rule Fuse(x) { match Max(x, 0) rewrite Relu(x) }
      rule Lower(x) { match Relu(x) where runtime() == "onnx" rewrite Max(x, 0) stage lower }"""
    assert operators(rewritten(unary(body), text, target=target).model) == expected


WORDS = """annotate assume def extends extern family for lacks on supports target when
  attribute enumerate has_kernel lower matches metadata name relative zip""".split()


@pytest.mark.parametrize("word", WORDS)
def test_a_newer_word_is_still_a_name(word):
    text = """pattern W(W) = Neg(W)
      op W.W(W) = W * 1
      rule W(W: [W2, ...], W3: attr) { let W4 = W(W) match Elu(W4, alpha=W3) where W2 > 0
        origin W4 rewrite Elu(-W.W(W), alpha=W3) stage late }
      rule Other(x) { let W = Abs(x) match W origin W rewrite
        W }"""
    model = model_of(unary("a = Neg(x) y = Elu(a)"))
    assert optimized(model, text.replace("W", word), max_rewrites=1).report.fired == {word: 1}


@pytest.mark.parametrize(
    ("result", "dtype"),
    [("[...]", "float32"), ("int8", "int8"), ("floating", "float32"), ("integer", None)],
)
def test_a_result_has_the_first_inputs_type_unless_it_says_otherwise(result, dtype):
    text = f"extern op acme.P(x) -> {result} rule R(x) {{ match Neg(x) rewrite x }}"
    (match,) = rewrite_dsl.find(foreign("a = acme.P(x) y = Neg(a)"), rewrite_dsl.parse_rules(text))
    assert match.bindings["x"].dtype == dtype
