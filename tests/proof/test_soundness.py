"""Wrong rules that aim at the prover's weak spots, and right ones from other compilers."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import rewrite_dsl
from rewrite_dsl.proof import replay, sampling, search

WRONG = rewrite_dsl.load_rules(Path(__file__).with_name("wrong.rules"))
RIGHT = rewrite_dsl.load_rules(Path(__file__).with_name("ported.rules"))


@pytest.fixture(autouse=True)
def least_work(monkeypatch):
    """No further ranks than a proof needs, and no search for a model once it has failed."""
    monkeypatch.setattr(search, "_is_worth_trying", lambda *_: False)
    monkeypatch.setattr(search, "_STEPS_TO_REFUTE", 0)
    monkeypatch.setattr(replay, "refutation", lambda *_: None)


def proof_of(text):
    (rule,) = rewrite_dsl.parse_rules(text)
    return search.Search(rule, {}).run()


@pytest.mark.parametrize("rule", WRONG.rules, ids=lambda rule: rule.name)
def test_a_wrong_rule_has_no_proof(rule):
    assert not search.Search(rule, {}).run().proved


@pytest.mark.parametrize("rule", RIGHT.rules, ids=lambda rule: rule.name)
def test_a_ported_rule_is_proved(rule):
    proof = search.Search(rule, {}).run()
    assert proof.proved, str(proof)


@pytest.mark.parametrize(
    "body",
    [
        "(x: float32[N], y: [N]) { match Where(Equal(y, 0), 0, Div(x, y))"
        " rewrite Where(Not(Equal(y, 0)), x / y, 0) }",
        "(x: float32[_, _]) { match Transpose(Max(Log(x), -100))"
        " rewrite Max(Log(Transpose(x)), -100) }",
        "(x: float32[N], y: [N]) { let q = Div(x, y) match Neg(Neg(Where(IsNaN(q), 0, q)))"
        " let r = x / y rewrite Where(IsNaN(r), 0, r) }",
    ],
)
def test_a_rule_that_keeps_its_guard_is_proved(body):
    assert proof_of(f"rule R{body}").proved


def test_ranks_reach_past_the_numbers_of_the_rule():
    proof = proof_of("rule R(x) { match Neg(Neg(x)) where len(shape(x)) - 1 != 4 rewrite x }")
    assert (proof.status, proof.rank) == ("proved", 5)


def test_an_unproved_rule_shows_its_case_and_both_formulas():
    proof = proof_of(
        "rule R(x: float32[N], c: scalar) { match ReduceSum(x + c) rewrite ReduceSum(x) + c }"
    )
    assert proof.evidence.splitlines() == [
        "  matched: Add, ReduceSum",
        "  with: x: float32[shape(x)[0]], c: float32[]",
        "  before: shape(x)[0] * c + sum(x[j0] for j0 < shape(x)[0])",
        "  after: c + sum(x[j0] for j0 < shape(x)[0])",
    ]


def test_a_false_meaning_is_caught_by_a_model():
    text = "meaning Sin(x) = x\nrule R(x: float32[3]) { match Sin(x) rewrite x }"
    (rule,) = rules = rewrite_dsl.parse_rules(text)
    proof = search.Search(rule, rules.meanings).run()
    assert proof.proved
    proof = sampling.checked(proof, rule)
    assert (proof.status, "a fault of the prover" in proof.reason) == ("refuted", True), str(proof)


def rewritten(rule, graph):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {graph}')
    return rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(rule), max_rewrites=1).model.graph


def test_the_default_of_an_absent_scalar_is_no_factor():
    graph = rewritten(
        "rule R(x, a: scalar = 2, b: scalar) { match Relu(x * a * b) where not present(a)"
        " rewrite Max(x * b, 0) }",
        "(float[2] x) => (float[2] y) <float c = {6}> { t = Mul(x, c) y = Relu(t) }",
    )
    assert [node.op_type for node in graph.node] == ["Mul", "Max"]
    assert np.isin(6, [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer])


def test_the_largest_axis_is_a_number_with_no_twin():
    graph = rewritten(
        "rule R(x, a: attr) { match Softmax(x, axis=a) where max([a]) == -1 rewrite x }",
        "(float[2, 2] x) => (float[2, 2] y) { y = Softmax <axis = 1> (x) }",
    )
    assert [node.op_type for node in graph.node] == ["Softmax"]
