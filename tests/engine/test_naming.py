"""New nodes lead back to the nodes that they came from."""

import json

import pytest

from rewrite_dsl import optimize, parse_rules
from tests.support import model_of, rewritten

RULES = """
rule MatMulTranspose(a, b) {
  match MatMul(a, Transpose(b))  rewrite com.microsoft.FusedMatMul(a, b, transB=1)
}
rule MatMulScale(a, b, k: scalar, **attrs) {
  let product = com.microsoft.FusedMatMul(a, b, alpha=1, **attrs)
  match product * k
  rewrite com.microsoft.FusedMatMul(a, b, alpha=k, **attrs)
}
"""
MODEL = """(float[2,3] x) => (float[2,2] y) <float k = {3}> {
  ["/l/T"] t = Transpose (x)  ["/l/MatMul"] p = MatMul (x, t)  ["/l/Mul"] y = Mul (p, k) }"""


def metadata(node):
    return {entry.key: entry.value for entry in node.metadata_props}


def history(node):
    return [json.loads(metadata(node)[f"rewrite_dsl.{key}"]) for key in ("origins", "rules")]


def test_a_name_chains_as_the_node_is_fused_again():
    model = model_of(MODEL)
    model.graph.node[1].metadata_props.add(key="stack", value="model.py:3")
    model.graph.node[1].doc_string = "scores"
    model.graph.node[2].metadata_props.add(key="other", value="not the origin's")
    (node,) = rewritten(model, RULES, target="ort").model.graph.node
    assert (node.name, node.doc_string) == ("/l/MatMul/MatMulTranspose/MatMulScale", "scores")
    assert history(node) == [["/l/T", "/l/MatMul", "/l/Mul"], ["MatMulTranspose", "MatMulScale"]]
    assert metadata(node).keys() == {"stack", "rewrite_dsl.origins", "rewrite_dsl.rules"}


def test_the_history_goes_on_in_a_later_run():
    half = rewritten(MODEL, RULES, target="ort", max_rewrites=1).model
    assert rewritten(half, RULES, target="ort").model == rewritten(MODEL, RULES, target="ort").model


@pytest.mark.parametrize(
    ("clauses", "name"),
    [
        ("rewrite Max(x, -x, 0)", "outer/R/Max_2"),
        ("rewrite Abs(x)", "inner/R"),
        ("rewrite Max(x, -x, 0) origin size", "inner/R/Max_2"),
    ],
)
def test_the_origin_is_named_or_of_the_same_operator_or_the_root(clauses, name):
    model = "(float[2] x) => (float[2] y) { [inner] t = Abs (x) [outer] y = Relu (t) }"
    result = rewritten(model, f"rule R(x) {{ let size = Abs(x) match Relu(size) {clauses} }}")
    names = [node.name for node in result.model.graph.node]
    assert names[-1] == name
    assert len(set(names)) == len(names)


def test_several_new_nodes_are_numbered_as_they_run_and_say_their_operator():
    rules = """rule Spell(x) { match Sinh(x) rewrite (Exp(x) - Exp(-x)) / 2 }
        rule Halve(x) { stage late match x / 2 rewrite x * 0.5 }"""
    result = rewritten("(float[2] x) => (float[2] y) { [s] y = Sinh (x) }", rules)
    names = [node.name for node in result.model.graph.node]
    spelled = [f"s/Spell/{part}" for part in ("Exp_1", "Neg_2", "Exp_3", "Sub_4")]
    assert names == [*spelled, "s/Spell/Halve"]


def travelling(count, rules):
    """An Identity moves up through `count` nodes, by `rules` rules in turn."""
    operators = [f"LeakyRelu(X, alpha={number + 1})" for number in range(rules)]
    text = "".join(
        f"rule R{number}(x) {{ match Identity({op.replace('X', 'x')}) "
        f"rewrite {op.replace('X', 'Identity(x)')} }}\n"
        for number, op in enumerate(operators)
    )
    body = " ".join(
        f"[n{n}] v{n + 1} = LeakyRelu<alpha = {n % rules + 1}.0>(v{n})" for n in range(count)
    )
    return f"(float[2] v0) => (float[2] y) {{ {body} [mover] y = Identity(v{count}) }}", text


def test_a_node_that_moves_through_twenty_rules_keeps_a_short_name_and_its_whole_history():
    model, rules = travelling(20, 20)
    result = rewritten(model, rules)
    mover, *others = result.model.graph.node
    assert (mover.name, mover.output) == ("mover/R1/R0/Identity", ["y/R0/Identity"])
    assert [node.name for node in others] == [f"n{n}/R{n}/LeakyRelu" for n in range(20)]
    origins, applied = history(mover)
    assert origins == [*(f"n{n}" for n in range(20)), "mover"]
    assert applied == [f"R{n}" for n in reversed(range(20))]
    assert history(others[0]) == [["n0", "mover"], ["R0"]]
    assert [node.name for node in result.report.rewrites[-1].added] == [mover.name, others[0].name]

    stepwise = model_of(model)
    for _ in range(20):
        stepwise = optimize(stepwise, parse_rules(rules), max_rewrites=1).model
    assert (stepwise.graph.node[0].name, history(stepwise.graph.node[0])) == (
        mover.name,
        history(mover),
    )


def test_the_file_grows_in_step_with_the_way_that_a_node_moves():
    short, long = (rewritten(*travelling(count, 1)).model for count in (50, 200))
    assert long.graph.node[0].name == "mover/R0/Identity"
    assert long.ByteSize() < 4.2 * short.ByteSize()


def test_an_unnamed_origin_lends_the_name_of_its_output():
    model = "(float[2] x) => (float[2] y) { y = Relu (x) }"
    (node,) = rewritten(model, "rule R(x) { match Relu(x) rewrite Max(x, 0) }").model.graph.node
    assert (node.name, history(node)) == ("y/R", [["y"], ["R"]])


@pytest.mark.parametrize("stored", ["not json", "{}", "[1]", "[" * 5000], ids=range(4))
def test_metadata_that_is_not_ours_is_no_history(stored):
    model = model_of("(float[2] x) => (float[2] y) { [n] y = Relu (x) }")
    model.graph.node[0].metadata_props.add(key="rewrite_dsl.origins", value=stored)
    (node,) = rewritten(model, "rule R(x) { match Relu(x) rewrite Max(x, 0) }").model.graph.node
    assert history(node) == [["n"], ["R"]]


def test_naming_by_value_lines_up_exports_at_two_opsets():
    rule = "rule R(x) { match ReduceMean(Abs(x), axes=[0]) rewrite ReduceL1(x, axes=[0]) / 2 }"
    old = """(float[2] x) => (float[1] y) {
      [a] t = Abs (x)  [b] m = ReduceMean <axes=[0]> (t)  [c] y = Exp (m) }"""
    new = """(float[2] x) => (float[1] y) <int64[1] k = {0}> {
      [d] t = Abs (x)  [e] m = ReduceMean (t, k)  [f] y = Exp (m) }"""
    for result in (rewritten(old, rule, 17, naming="value"), rewritten(new, rule, naming="value")):
        names = [node.name for node in result.model.graph.node]
        assert names == ["node_m/R/ReduceL1", "node_m", "node_y"]
        assert [node.name for node in result.report.rewrites[0].added] == names[:2]


def names_in_metadata(model):
    return [sum(map(len, history(node))) for node in model.graph.node if node.metadata_props]


def test_a_long_history_goes_to_one_of_many_new_nodes():
    rules = """rule Join(*xs, *ys) { match Sum(Sum(*xs), *ys) rewrite Sum(*xs, *ys) }
      rule Spread(*xs) { stage late match Abs(Sum(*xs)) rewrite Max(*[Neg(x) for x in xs]) }"""
    steps = " ".join(f"s{i + 1} = Sum(s{i}, x)" for i in range(40))
    model = model_of(f"(float[2] x) => (float[2] y) {{ s0 = Sum(x, x) {steps} y = Abs(s40) }}")
    result = optimize(model, parse_rules(rules)).model
    assert sorted(names_in_metadata(result)) == [2] * 42 + [42 + 41]


def test_a_long_history_that_many_matches_share_is_written_once():
    readers = " ".join(f"y{i} = Abs(t)" for i in range(20))
    outputs = ", ".join(f"float[2] y{i}" for i in range(20))
    model = model_of(f"(float[2] x) => ({outputs}) {{ [old] t = Neg(x) {readers} }}")
    stored = [f"n{i}" for i in range(500)]
    model.graph.node[0].metadata_props.add(key="rewrite_dsl.origins", value=json.dumps(stored))
    result = rewritten(model, "rule R(x) { match Abs(shared(Neg(x))) rewrite Abs(x) }").model
    assert history(result.graph.node[0])[0] == [*stored, "y0"]
    assert sum(names_in_metadata(result)) < 600
