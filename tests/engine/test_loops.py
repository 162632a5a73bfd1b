"""Built-in rules stop. Any loop is seen when the graph repeats itself, and only then."""

import logging

import pytest

import rewrite_dsl
from rewrite_dsl.cli.summary import summarise
from tests.support import model_of, operators, rewritten

DEFAULT = rewrite_dsl.load_rules("default")
STACK = """(float[B,4] a, float[B,4] b) => (float[B,2,4] y) <int64[1] zero = {0}> {
  p = Unsqueeze(a, zero)  q = Unsqueeze(b, zero)  s = Concat<axis = 0>(p, q)
  y = Transpose<perm = [1, 0, 2]>(s) }"""
PICK = """(float[3,N] x) => (float[?,1] y) <int64[1] one = {1}, int64[1] end = {3}> {
  row = Flatten<axis = 0>(x)  few = Slice(row, one, end, one)  y = Transpose(few) }"""
AROUND = """(float[2,3,4] x) => (float[2,3,4] y) {
  t = Transpose<perm = [1, 2, 0]>(x)  r = Relu(t)  y = Transpose<perm = [2, 0, 1]>(r) }"""


@pytest.mark.parametrize("model", [STACK, PICK], ids=["stack", "pick"])
def test_a_transpose_that_the_layout_stage_counts_as_gone_goes_at_once(model):
    result = rewritten(model, DEFAULT)
    assert not result.report.loops
    assert "Transpose" not in operators(result.model)


@pytest.mark.parametrize("model", [STACK, PICK, AROUND], ids=["stack", "pick", "around"])
@pytest.mark.parametrize("rule", ["TransposeTwice", "TransposeNoOp", "IdleTransposeOfReshape"])
def test_the_layout_stage_stops_without_a_rule_that_it_counts_on(model, rule):
    disabled = rewritten(model, DEFAULT, disable=rule).report
    assert not disabled.loops
    assert disabled.after["Transpose"] <= disabled.before["Transpose"]
    assert not rewritten(model, DEFAULT, veto=lambda match: match.rule == rule).report.loops


def test_a_move_is_planned_anew_if_the_one_before_took_away_what_it_reads():
    model = """(float[1,2,1,6] x) => (float[1,1,6] y) <int64[4] to = {1, 2, 1, 6}, int64 i = {1}> {
      s = Sin(x)  t = Transpose<perm = [0, 2, 1, 3]>(s)  r = Reshape(t, to)
      y = Gather<axis = 1>(r, i) }"""
    rules = DEFAULT.only("transposes", "transposes_reshaped", "TransposeTwice", "TransposeNoOp")
    result = rewritten(model, rules)
    removed = set()
    for step in result.report.rewrites:
        assert removed.isdisjoint(name for node in step.added for name in node.inputs)
        removed.update(name for node in step.removed for name in node.outputs)
        removed.difference_update(name for node in step.added for name in node.outputs)
    assert operators(result.model) == {"Sin": 1, "Gather": 1}


def sites(count):
    """Each has a Relu for rules to loop at, and two Negs before it to cancel."""
    steps = (
        f"a{i} = Neg(x{i}) b{i} = Neg(a{i}) c{i} = Sin(b{i}) x{i + 1} = Relu(c{i})"
        for i in range(count)
    )
    return model_of(f"(float[2] x0) => (float[2] x{count}) {{ {' '.join(steps)} }}")


CANCEL = "rule Cancel(x) { stage last match Neg(Neg(x)) rewrite x }"
CIRCLES = {
    "same size": "rule A(x) { match Relu(x) rewrite Max(x, 0) }"
    "rule B(x) { match Max(x, 0) rewrite Relu(x) }",
    "across stages": "rule A(x) { stage late match Relu(x) rewrite Abs(Max(x, 0)) }"
    "rule B(x) { stage early match Abs(Max(x, 0)) rewrite Relu(x) }",
    "with new values": "rule A(x) { match Relu(x) rewrite Relu(Identity(x)) }"
    "rule B(x) { stage early match Identity(Sin(x)) rewrite Sin(x) }",
}


@pytest.mark.parametrize("rules", CIRCLES.values(), ids=CIRCLES)
def test_a_loop_is_an_error_as_soon_as_the_graph_repeats_itself(rules):
    steps = []
    with pytest.raises(rewrite_dsl.EndlessRulesError) as caught:
        rewrite_dsl.optimize(
            sites(200), rewrite_dsl.parse_rules(rules), progress=lambda: steps.append(0)
        )
    assert caught.value.rules == ("A", "B")
    assert len(steps) < 12


def test_a_cap_on_the_rewrites_lets_a_loop_be_looked_at():
    report = rewritten(sites(1), CIRCLES["same size"], max_rewrites=30).report
    assert (len(report.rewrites), report.stopped) == (30, "max rewrites")


@pytest.mark.parametrize(
    "rules",
    [
        "rule R(x, k: attr) { match Elu(x, alpha=k) where k < 20 rewrite Elu(x, alpha=k + 1) }",
        "rule R(x, k: const) { match Max(x, k) where all(k < 20) rewrite Max(x, k + 1) }",
        """rule R(x) { let y = Elu(x) match y where len(metadata(y, "n")) < 19
          rewrite Elu(x) annotate n = metadata(y, "n") + "i" }""",
    ],
    ids=["attribute", "constant", "metadata"],
)
def test_a_graph_that_differs_only_in_a_detail_is_no_repeat(rules):
    model = model_of("(float[2] x) => (float[2] y) <float k = {1}> { e = Elu(x) y = Max(e, k) }")
    assert rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(rules)).report.fired == {"R": 19}


@pytest.fixture
def built_in(monkeypatch):
    """Loads text as if it came with the package, where no rules are known to loop."""
    monkeypatch.setattr("rewrite_dsl.engine.loops.is_built_in", lambda at: at.source.name == "own")
    return lambda text: rewrite_dsl.parse_rules(text, name="own")


@pytest.mark.parametrize("rules", CIRCLES.values(), ids=CIRCLES)
def test_built_in_loops_are_cut_and_the_rest_is_optimised(rules, built_in, caplog, capsys):
    with caplog.at_level(logging.WARNING, "rewrite_dsl"):
        result = rewritten(sites(60), built_in(rules) + rewrite_dsl.parse_rules(CANCEL))
    report = result.report
    assert (report.fired["Cancel"], report.after.total()) == (60, 120)
    assert len(report.rewrites) < 60 * 16
    (loop,) = report.to_dict()["loops"]
    assert loop["rules"] == ["A", "B"]
    summarise(report)
    assert loop["warning"] in caplog.text
    assert "A, B" in capsys.readouterr().err


def test_one_rule_of_a_user_makes_a_loop_an_error(built_in):
    rules = built_in("rule A(x) { match Relu(x) rewrite Max(x, 0) }")
    rules += rewrite_dsl.parse_rules("rule B(x) { match Max(x, 0) rewrite Relu(x) }")
    with pytest.raises(rewrite_dsl.EndlessRulesError):
        rewrite_dsl.optimize(sites(1), rules)


def test_built_in_rules_that_grow_for_ever_are_stopped_too(built_in, monkeypatch):
    monkeypatch.setattr("rewrite_dsl.language.limits.GENERATIONS", 20)
    rules = built_in("rule Grow(x) { match Relu(x) rewrite Relu(Relu(x)) }" + CANCEL)
    report = rewritten(sites(10), rules).report
    assert [loop.rules for loop in report.loops] == [("Grow",)]
    assert report.fired["Cancel"] == 10
    assert report.fired["Grow"] < 40


def test_a_chain_whose_links_all_stay_takes_few_rewrites_for_each():
    steps = (f"x{i + 1} = Transpose(x{i}) y{i} = Elu<alpha = {i}.5>(x{i + 1})" for i in range(60))
    outputs = ", ".join(f"float[?,?] y{i}" for i in range(60))
    model = f"(float[2,3] x0) => ({outputs}) {{ {' '.join(steps)} }}"
    assert len(rewritten(model, DEFAULT).report.rewrites) < 60 * 8


def test_a_rule_that_uses_up_a_long_sum_is_tried_few_times_for_each_term():
    def tries(count):
        steps = " ".join(f"n{i} = Neg(x) y{i + 1} = Add(y{i}, n{i})" for i in range(count))
        model = f"(float[2] x) => (float[2] y{count}) {{ y0 = Abs(x) {steps} }}"
        asked = []
        rules = rewrite_dsl.parse_rules(
            """rule Eat(a, b) { match Abs(a) + Neg(b) rewrite Abs(a - b) }
            rule Look(a, b, c) { match a + b + c where note(1) rewrite a }""",
            functions={"note": asked.append},
        )
        assert rewrite_dsl.optimize(model_of(model), rules).report.fired == {"Eat": count}
        return len(asked)

    assert 0 < tries(48) <= 12 * tries(6)


@pytest.mark.parametrize("between", ["Identity", "Relu"])
@pytest.mark.parametrize("dims", [{}, {"B": 64}])
def test_rows_of_a_batch_and_a_transpose_do_not_pass_each_other_for_ever(between, dims):
    """Of a batch that is taken as 1, two rows are no saving."""
    model = model_of(f"""(float[B,3,4] x) => (float[3,4,2] y) <int64[2] rows = {{-1, 0}}> {{
      t = Transpose<perm = [1, 2, 0]>(x)  u = {between}(t)  y = Gather<axis = 2>(u, rows) }}""")
    result = rewrite_dsl.optimize(model, dims=dims)
    assert not result.report.loops
    stays = ["Relu"] if between == "Relu" and not dims else []
    assert [node.op_type for node in result.model.graph.node][: len(stays) + 1] == [
        *stays,
        "Gather",
    ]
