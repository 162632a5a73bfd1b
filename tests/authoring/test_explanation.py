"""The true cause comes first."""

import pytest

import rewrite_dsl
from rewrite_dsl.authoring.explain.explanation import Outcome, explain
from tests.support import ROOT, model_of

BLOCK = ROOT / "examples/block.onnxtxt"
GELU = "0.5 * x * (1 + Erf(x / sqrt(2)))"
NORM = """rule R(x: floating[..., D], scale: [D], bias?: [D], eps: scalar) {
  let centred = x - ReduceMean(x, axes=[-1])
  let scaled = centred / Sqrt(ReduceMean(square(centred), axes=[-1]) + eps) * scale
  match scaled + bias | scaled
  where eps > 0
  rewrite LayerNormalization(x, scale, bias, axis=-1, epsilon=eps)
}
pattern square(x) = x * x | Pow(x, 2)"""


def rule(match, parameters="x: floating", rest="rewrite Gelu(x)"):
    return f"rule R({parameters}) {{\n  match {match}\n  {rest}\n}}"


def explained(text, model=BLOCK, others=None, **options):
    own = rewrite_dsl.parse_rules(text, name="my.rules")
    rules = others + own if others is not None else own
    (explanation,) = explain(model, rules, [r for r in own if r.name == "R"], **options)
    return explanation


def top(explanation):
    return [(reason.position.line, reason.message) for reason in explanation.findings[0].reasons]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (rule(GELU.replace("sqrt(2)", "1.7")), 2, "wanted 1.7, found 1.41421"),
        (rule(GELU.replace("0.5", "0.25")), 2, "wanted 0.25, found 0.5"),
        (rule(GELU.replace("Erf", "Tanh")), 2, "wanted Tanh, found Erf (`error`)"),
        (rule(GELU.replace("+", "-")), 2, "wanted Sub, found Add (`gate`)"),
        (rule("0.5 * x * (1 + Abs(Erf(x / sqrt(2))))"), 2, "with no Abs after it"),
        (rule("0.5 * x * Erf(x / sqrt(2))"), 2, "found Add (`gate`) in between"),
        (rule("0.5 * x * (1 + Erf(x))"), 2, "`x` is `narrowed` in one place and `hidden`"),
        (rule(f"Softplus({GELU})"), 2, "wanted Softplus, found Identity"),
        (rule(GELU, "x: float16"), 1, "must be float16, found float32"),
        (rule(GELU, "x: [M, K]"), 1, "must have rank 2"),
        (rule(GELU, "x: [N, N, _]"), 1, "cannot prove that these two sizes are equal"),
        (rule(GELU, "x", "where rank(x) == 2 rewrite Gelu(x)"), 3, "the condition is false"),
        (rule("MatMul(Identity(x), w)", "x, w: const"), 1, "`down_t` is computed by Transpose"),
        (NORM.replace("Pow(x, 2)", "Pow(x, 3)"), 8, "wanted 3, found 2"),
        (NORM.replace("x, axes=[-1]", "x, axes=[1]"), 2, "`axes`: wanted [1], found [-1]"),
        (NORM.replace("x, axes=[-1]", "x"), 2, "the pattern does not name it"),
        (NORM.replace("centred / Sqrt", "centred * Sqrt"), 3, "wanted Mul, found Div"),
        (NORM.replace(" + eps", "").replace("eps > 0", "true").replace("=eps", "=0"), 3, "Add"),
        (NORM.replace("eps > 0", "eps > 1"), 5, "eps is 1e-05"),
    ],
)
def test_one_fault(text, line, message):
    ((found_line, found),) = top(explained(text))
    assert message in found
    assert found_line == line


def test_a_factor_that_the_graph_lacks():
    model = model_of("(float[2] a) => (float[2] y) {x = Exp(a) s = Sigmoid(x) y = Mul(x, s)}")
    assert top(explained(rule("x * Sigmoid(1.702 * x)"), model)) == [
        (2, "wanted Mul, found Exp (`x`), with no Mul after it")
    ]


def test_two_faults_are_both_named():
    found = top(explained(rule("0.25 * x * (1 + Tanh(x / sqrt(2)))")))
    assert [message for _, message in found] == [
        "wanted Tanh, found Erf (`error`)",
        "wanted 0.25, found 0.5",
    ]


def layers(*divisors, outputs="", opset=20):
    body = " ".join(
        f"k{n} = Constant<value = float {{{divisor}}}>() d{n} = Div(x{n}, k{n}) erf{n} = Erf(d{n}) "
        f"a{n} = Add(erf{n}, one) m{n} = Mul(x{n}, a{n}) x{n + 1} = Mul(m{n}, half)"
        for n, divisor in enumerate(divisors)
    )
    ends = f"(float[3] x0) => (float[3] x{len(divisors)}{outputs})"
    return model_of(f"{ends} <float one = {{1}}, float half = {{0.5}}> {{{body}}}", opset)


def test_matches_come_first_and_equal_misses_are_grouped():
    fired, missed = explained(rule(GELU), layers(1.7, 1.4142135, 1.7, 1.7)).near()
    assert (fired.outcome, fired.places) == (Outcome.FIRED, ("x2",))
    assert (missed.outcome, missed.places) == (Outcome.MISSED, ("x1", "x3", "x4"))
    assert missed.reasons[0].node == "Div 'd0'"


def test_layers_that_look_alike_are_each_named_for_themselves():
    model = layers(1.4142135, 1.4142135, 1.4142135, 1.7)
    text = rule(GELU.replace("Erf", "Tanh"))
    alike, odd = explained(text, model).near()
    assert (alike.places, odd.places) == (("x1", "x2", "x3"), ("x4",))
    assert top(explained(text, model, node="erf2")) == [(2, "wanted Tanh, found Erf (`erf2`)")]


def test_inner_values_that_escape():
    explanation = explained(rule(GELU), layers(1.4142135, 1.4142135, outputs=", float[3] erf1"))
    assert explanation.near()[1].reasons[0].message == "`erf1` is also a graph output"


def test_flags_that_would_help():
    text = rule(GELU, rest="rewrite Gelu(x) rewrite com.microsoft.Gelu(x)")
    model = layers(1.4142135, opset=17)
    assert top(explained(text, model)) == [
        (3, "matched, but `Gelu` needs opset 20 or `--target ort`")
    ]
    for options in ({"opset": 20}, {"target": "ort"}):
        assert explained(text, model, **options).count(Outcome.FIRED) == 1


def test_a_refused_replacement():
    ((_, message),) = top(explained(rule(GELU, rest="rewrite Cast(x, to=int64)")))
    assert "changes the type" in message


RIVAL = rewrite_dsl.parse_rules(rule(GELU).replace("R(", "Rival("), name="rival.rules")


def test_another_rule_was_first():
    finding = explained(rule("Erf(x / sqrt(2))"), others=RIVAL).findings[0]
    assert (finding.outcome, finding.taker.rule) == (Outcome.TAKEN, "Rival")


def test_a_miss_is_found_though_another_rule_takes_its_nodes():
    explanation = explained(rule(GELU.replace("sqrt(2)", "1.7")), others=RIVAL)
    assert top(explanation) == [(2, "wanted 1.7, found 1.41421")]
    assert explanation.findings[0].taker.rule == "Rival"


def test_the_graph_is_seen_as_other_rules_leave_it():
    text = rule("Gelu(MatMul(x, w))", "x, w: [_, 7]", "rewrite x")
    assert "wanted 7, found 3" in top(explained(text, others=RIVAL))[0][1]


def test_a_match_that_exists_only_between_two_other_rules():
    eater = rewrite_dsl.parse_rules(
        "rule Eater(x, w) { match Gelu(MatMul(x, w)) rewrite Relu(MatMul(x, w)) }"
    )
    finding = explained(rule("Gelu(x)", rest="rewrite Abs(x)"), others=RIVAL + eater).findings[0]
    assert (finding.outcome, finding.taker.rule) == (Outcome.TAKEN, "Eater")


def test_a_pass_was_first():
    passes = rewrite_dsl.RuleSet(passes=("FoldConstants",))
    finding = explained(
        rule("Transpose(x)", "x", "rewrite Transpose(x, perm=[1, 0])"), others=passes
    )
    assert finding.findings[0].taker.rule == "FoldConstants"


def test_a_root_that_never_occurs():
    explanation = explained(rule("Conv(x, _)"))
    assert explanation.findings == ()
    assert explanation.notes == ("The pattern ends in Conv, and the model has no such node.",)


def test_one_node():
    model = layers(1.7, 1.4142135, 1.9)
    assert top(explained(rule(GELU), model, node="erf2")) == [(2, "wanted 1.41421, found 1.9")]
    assert explained(rule(GELU), model, node="erf1").findings[0].outcome is Outcome.FIRED
    assert "found MatMul" in top(explained(rule(GELU), node="/down/MatMul"))[0][1]
    with pytest.raises(rewrite_dsl.UsageError, match="did you mean `/gelu/Erf`"):
        explained(rule(GELU), node="/gelu/erf_")


def test_inside_a_function():
    model = model_of("""<ir_version: 10, opset_import: ["" : 20, "own" : 1]>
      g (float[2] x) => (float[2] y) { y = own.F(x) }
      <domain: "own", opset_import: ["" : 20]> F (a) => (c) { b = Exp(a) c = Neg(b) }""")
    assert top(explained(rule("Neg(Exp(x))", "x: float16"), model)) == [
        (1, "`x` must be float16, found float32")
    ]


def reasons(text, graph, **options):
    findings = explained(text, model_of(graph), **options).findings
    return [reason.message for finding in findings for reason in finding.reasons]


SIBLINGS = """rule R(x, *ws: [2, _]) {
  match [Relu(MatMul(x, w)) for w in ws]
  where len(ws) > 1
  rewrite Split(Relu(MatMul(x, Concat(*ws, axis=1))), [shape(w)[1] for w in ws], axis=-1) }"""


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ("j = MatMul(x, v) b = Relu(j) c = Neg(x)", "`w` must have rank 2, found [2]"),
        ("j = MatMul(x, a) b = Relu(j) c = Neg(x)", "it depends on a sibling"),
        ("j = MatMul(u, x) b = Relu(j) c = Neg(x)", "`x` is `x` in one place and `u` in another"),
    ],
)
def test_a_node_that_is_nearly_a_sibling(second, reason):
    graph = f"""(float[2,2] x, float[2,2] u, float[2] v) => (float[2,2] a, float[] b, float[2,2] c)
      {{ i = MatMul(x, u) a = Relu(i) {second} }}"""
    assert f"Relu 'b' is no sibling: {reason}" in reasons(SIBLINGS, graph)


def test_a_sibling_with_an_exposed_inner_value():
    graph = """(float[2,2] x, float[2,2] u) => (float[2,2] a, float[2,2] b, float[2,2] c)
      { c = MatMul(x, u) a = Relu(c) j = MatMul(x, u) b = Relu(j) }"""
    assert reasons(SIBLINGS, graph)[:2] == [
        "the condition is false: ws is [`u`]",
        "Relu 'a' is no sibling: `c` is also read from outside it",
    ]


def test_the_element_of_a_run_that_does_not_fit():
    text = rule("Sum(*[Neg(x) for x in xs])", "*xs", "rewrite Neg(Sum(*xs))")
    graph = "(float[2] x) => (float[2] y) { a = Neg(x) b = Abs(x) y = Sum(a, b, a) }"
    assert reasons(text, graph)[0] == "wanted Neg, found Abs (`b`)"


@pytest.mark.parametrize(
    ("rest", "options", "reason"),
    [
        ("rewrite Max(x, 0) when N > 2", {}, "the `when` on line 4 is false (N is 2)"),
        ("rewrite Max(x, 0) stage lower", {}, "nothing is lowered without `--strict`"),
        ("rewrite Max(x, 0) stage lower", {"target": "t"}, "t supports this Relu, so it stays"),
        ("rewrite Max(x, 0)", {"target": "t"}, "the target t lacks this `Max` (my.rules:1)"),
    ],
)
def test_clauses_and_targets_that_stand_in_the_way(rest, options, reason):
    text = "target t extends onnx { lacks Max }\n" + rule("Relu(x)", "x: [N]", rest)
    (message,) = reasons(text, "(float[2] x) => (float[2] y) { y = Relu(x) }", **options)
    assert reason in message
