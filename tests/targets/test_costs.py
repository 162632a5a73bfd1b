"""`cost` clauses and `when cheaper`."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import rewrite_dsl
from rewrite_dsl import RuleError, UsageError, parse_rules
from rewrite_dsl.cli import command
from tests.support import model_of, operators

REGROUP = """rule Regroup(a: [_, _], b: [_, _], c: [_, _]) {
  match MatMul(shared(MatMul(a, b)), c)
  rewrite MatMul(a, MatMul(b, c)) when cheaper
}
target t extends onnx { cost _ = products() }
"""
CHAIN = """(float[N,10] a, float[10,10] b, float[10,5] c) => (float[N,5] y%s)
  { p = MatMul(a, b) y = MatMul(p, c) }"""
RELU = "(float[2,3] x) => (float[2,3] y) { y = Relu(x) }"


def report_of(model, text, **options):
    return rewrite_dsl.optimize(model_of(model), parse_rules(text), target="t", **options).report


def costs_of(report):
    (entry,) = report.rewrites or report.declined
    return tuple(entry.costs)


def cost_of(graph, clauses, match, parameters="*xs, **attrs", prelude="", **options):
    """Of what `match` takes, as weighed against a replacement that never pays."""
    text = f"""{prelude} target t extends onnx {{ {clauses} cost Identity = inf }}
      rule R({parameters}) {{ match {match} rewrite Identity({match}) when cheaper }}"""
    return costs_of(report_of(graph, text, **options))[0]


@pytest.mark.parametrize(
    ("dims", "costs"),
    [(None, (19200, 6900)), ({"N": 2}, (300, 600)), ({"a": (5, 10)}, (750, 750))],
)
def test_sizes_decide_and_a_tie_is_not_cheaper(dims, costs):
    report = report_of(CHAIN % "", REGROUP, dims=dims)
    assert costs_of(report) == costs
    assert bool(report.rewrites) == (costs[1] < costs[0])
    entry = json.loads(report.to_json())["rewrites" if report.rewrites else "declined"][0]
    assert entry["costs"] == {"before": costs[0], "after": costs[1]}


def test_a_node_that_stays_saves_nothing():
    assert costs_of(report_of(CHAIN % ", float[N,10] p", REGROUP)) == (6400, 6900)


def test_a_match_is_weighed_again_when_the_other_reader_goes():
    graph = """(float[N,10] a, float[10,10] b, float[10,5] c) => (float[N,5] y, float[N,10] z)
      { p = MatMul(a, b) y = MatMul(p, c) e = Sub(p, p) z = Add(a, e) }"""
    late = "rule Drop(a, p) { match Add(a, Sub(p, p)) rewrite a stage late }"
    assert list(report_of(graph, REGROUP + late).fired) == ["Drop", "Regroup"]


def test_what_folds_costs_nothing():
    graph = """(float[1,2] a) => (float[1,2] y) <float[2,2] b = {1,2,3,4}, float[2,2] c = {1,2,3,4}>
      { p = MatMul(a, b) y = MatMul(p, c) }"""
    assert costs_of(report_of(graph, REGROUP)) == (8, 4)


@pytest.mark.parametrize(
    ("clauses", "cost"),
    [
        ("cost Relu = traffic()", 48),
        ("cost _ = 2 cost Relu = 3 * usual() cost Relu = usual() + 1", 7),
        ("cost Relu = 1 cost Relu on float16 = 2 cost Relu where rank(inputs[0]) > 2 = 3", 1),
        ("cost Relu = 1 cost Relu where traffic() > 40 = size(outputs[0])", 6),
        ("cost Relu = 1 cost Relu = shape(inputs[0])[5]", 1),
        ("cost Relu = 1" + " cost Relu = usual() + usual()" * 40, 2**40),
    ],
)
def test_the_last_clause_that_covers_a_node_decides(clauses, cost):
    assert cost_of(RELU, clauses, "Relu(x)", "x") == cost


@pytest.mark.parametrize(
    ("inputs", "node", "products"),
    [
        ("float[4,2] a, float[4,3] b", "Gemm<transA = 1>", 2 * 4 * 3),
        ("float[batch,6,5] a, float[4,3,2] b", "Conv<group = 2>", 4 * 4 * 3 * 2),
        ("float[1,4,5] a, float[4,3,2] b", "ConvTranspose", 20 * 3 * 2),
        ("float[7,2,4] a, float[4,3] b", 'Einsum<equation = "...ij,jk->...ik">', 7 * 2 * 4 * 3),
        ("float[B,S,4] a, float[4] b", "Mul", 128 * 4),
    ],
)
def test_products(inputs, node, products):
    graph = f"({inputs}) => (y) {{ y = {node}(a, b) }}"
    match = f"{node.partition('<')[0]}(a, b, **attrs)"
    assert cost_of(graph, "cost _ = products()", match, "a, b, **attrs") == products


def test_an_operator_of_ones_own_multiplies_as_its_meaning_does():
    text = """extern op acme.Dot(a, b) = MatMul(a, b)
      target t extends onnx { cost MatMul = products() cost acme.Dot = products() / 2 }
      rule R(a, b) { match MatMul(a, b) rewrite acme.Dot(Relu(a), b) when cheaper }"""
    graph = "(float[20,40] a, float[40,30] b) => (float[20,30] y) { y = MatMul(a, b) }"
    before, after = costs_of(report_of(graph, text))
    assert before == 24000 and 12000 < after < 12010


def test_a_new_node_has_the_readers_that_it_would_get():
    text = """target t extends onnx { cost _ = 2 cost Abs where readers(outputs[0]) == [""] = 1 }
      rule R(x) { match Relu(x) rewrite Abs(x) when cheaper }"""
    assert costs_of(report_of(RELU, text)) == (2, 1)


@pytest.mark.parametrize(
    ("when", "fires"),
    [
        ("cheaper or rank(x) == 2", True),
        ("rank(x) == 3 or cheaper", False),
        ("cheaper and rank(x) == 2", False),
        ("rank(x) > 1 and (cheaper or size(x) == 6)", True),
    ],
)
def test_cheaper_beside_other_conditions(when, fires):
    text = f"""target t extends onnx {{ cost Max = 100 }}
      rule R(x) {{ match Relu(x) rewrite Max(x, 0) when {when} }}"""
    assert bool(report_of(RELU, text).rewrites) == fires


def test_a_clause_that_is_dearer_is_passed_over_and_asks_for_no_opset():
    text = """target t extends onnx { cost Gelu = 100 }
      rule R(x) { match Relu(x) rewrite Gelu(x) when cheaper }
      rule S(x) { match Relu(x) rewrite Gelu(x) when cheaper rewrite Max(x, 0) }"""
    result = rewrite_dsl.optimize(model_of(RELU), parse_rules(text), target="t", opset="auto")
    assert operators(result.model) == {"Max": 1} and result.report.opset == 18


def test_what_a_target_lacks_is_dearer_than_anything():
    text = """target t extends onnx { lacks Relu cost Max = 100 }
      rule R(x) { match Relu(x) rewrite Max(x, 0) when cheaper }"""
    assert report_of(RELU, text).fired == {"R": 1}


def test_costs_that_go_round_are_cut():
    text = """target t extends onnx { cost Relu | Max = 1 if is_new() else 2 }
      rule A(x) { match Relu(x) rewrite Max(x, 0) when cheaper }
      rule B(x) { match Max(x, 0) rewrite Relu(x) when cheaper }"""
    (loop,) = report_of(RELU, text).loops
    assert loop.rules == ("A", "B") and loop.warning.startswith("rules were stopped")


def test_the_new_words_are_still_free_as_names():
    text = """target t extends onnx {} def products(cost) = cost
      rule R(x, cheaper: scalar) { match x * cheaper rewrite products(x) when cheaper }"""
    graph = "(float[2] x) => (float[2] y) <float k = {0}> { y = Mul(x, k) }"
    assert not report_of(graph, text).rewrites


def test_a_negative_cost_and_an_unknown_dimension_are_errors():
    with pytest.raises(RuleError, match="that of a `Relu` comes to -1"):
        cost_of(RELU, "cost Relu = -1", "Relu(x)", "x")
    with pytest.raises(UsageError, match="no input has a dimension `M`"):
        report_of(CHAIN % "", REGROUP, dims={"M": 2})


@pytest.mark.parametrize(
    ("clauses", "status"),
    [
        ("rewrite Max(x, 0) when cheaper rewrite Max(0, x)", "passed"),
        ("rewrite Max(x, 1) when cheaper", "refuted"),
        ("rewrite Max(x, 0) when cheaper rewrite Max(x, 1)", "refuted"),
    ],
)
def test_costs_hide_no_wrong_clause(clauses, status):
    rules = parse_rules(f"rule R(x: float32[2]) {{ match Relu(x) {clauses} }}")
    assert rewrite_dsl.verify(rules, examples=5, jobs=1)[0].status == status
    assert rewrite_dsl.prove(rules, jobs=1)[0].status == status.replace("passed", "proved")


def test_the_command_takes_sizes_from_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(CHAIN % ""), "m.onnx")
    (tmp_path / "r.rules").write_text(REGROUP)
    np.savez("few.npz", a=np.zeros((2, 10)))
    start = "optimize m.onnx -o out.onnx --rules r.rules --target t"
    assert "Regroup" in CliRunner().invoke(command, start).output
    assert "No rule fired" in CliRunner().invoke(command, f"{start} --inputs few.npz").output
