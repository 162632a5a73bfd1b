"""`opset="auto"`."""

import pytest

from rewrite_dsl import UsageError, optimize, parse_rules
from rewrite_dsl.engine import auto_opset
from tests.support import ROOT, model_of, operators

MISH = "rule Mish(x: floating) { match x * Tanh(Softplus(x)) rewrite Mish(x) }\n"  # opset 18
SWISH = "rule Swish(x: floating) { match x * Sigmoid(x) rewrite Swish(x) }\n"  # opset 24
HARD = """rule Hard(x: floating) {
  match x * HardSigmoid(x, alpha=1 / 6) rewrite HardSwish(x) }\n"""  # opset 14
RULES = parse_rules(MISH + SWISH + HARD)
STEPS = {
    "mish": "p{0} = Softplus(v{0}) t{0} = Tanh(p{0}) v{1} = Mul(v{0}, t{0})",
    "swish": "s{0} = Sigmoid(v{0}) v{1} = Mul(v{0}, s{0})",
    "hard": "h{0} = HardSigmoid<alpha = 0.16666667>(v{0}) v{1} = Mul(v{0}, h{0})",
    "pool": "v{1} = AveragePool<kernel_shape = [2]>(v{0})",
    "idle_pool": "v{1} = AveragePool<kernel_shape = [1]>(v{0})",
    "noise": "r{0} = RandomNormalLike<scale = 0.0>(v{0}) v{1} = Add(v{0}, r{0})",
    "abs": "v{1} = Abs(v{0})",
}


def chain(steps, opset=13):
    names = steps.split()
    body = " ".join(STEPS[name].format(n, n + 1) for n, name in enumerate(names))
    return model_of(f"(float[1, 2, 8] v0) => (float[1, 2, N] v{len(names)}) {{ {body} }}", opset)


@pytest.mark.parametrize(
    ("steps", "own", "chosen", "needed_by"),
    [
        ("abs", 13, 13, ()),
        ("hard", 13, 14, ("Hard",)),
        ("hard mish", 11, 18, ("Mish",)),
        ("swish hard mish", 13, 24, ("Swish",)),
        ("hard mish", 21, 21, ()),
        ("pool swish", 19, 24, ("Swish",)),
    ],
)
def test_it_is_the_lowest_that_serves_and_gives_what_that_number_gives(
    steps, own, chosen, needed_by
):
    result = optimize(chain(steps, own), RULES, opset="auto")
    choice = result.report.auto_opset
    assert (result.report.opset, choice.source, choice.needed_by) == (chosen, own, needed_by)
    assert not result.report.declined and not choice.held_back
    assert result.model == optimize(chain(steps, own), RULES, opset=chosen).model


@pytest.mark.parametrize(("step", "op"), [("pool", "AveragePool"), ("noise", "RandomNormalLike")])
def test_it_holds_back_from_an_opset_that_is_slower_or_refuses_the_model(step, op):
    result = optimize(chain(f"mish {step} swish"), RULES, opset="auto")
    assert result.report.opset == 18
    assert operators(result.model).keys() >= {"Mish", "Sigmoid", op}
    (entry,) = result.report.to_dict()["auto_opset"]["held_back"]
    assert (entry["opset"], entry["rules"]) == (24, ["Swish"]) and op in entry["reason"]
    assert [item.flags for item in result.report.declined] == [()]


def test_a_slow_node_that_a_rule_removes_does_not_hold_it_back():
    idle = "rule Idle(x) { stage late match AveragePool(x, kernel_shape=[1]) rewrite x }"
    rules = parse_rules(SWISH + idle)
    assert optimize(chain("idle_pool swish"), rules, opset="auto").report.opset == 24


def test_what_is_slow_on_onnxruntime_does_not_bind_another_runtime():
    rules = parse_rules(SWISH + "target npu { supports Swish | AveragePool }")
    assert optimize(chain("pool swish"), rules, target="npu", opset="auto").report.opset == 24


def test_it_stays_within_the_runtime_version():
    result = optimize(chain("mish swish"), RULES, opset="auto", runtime_version="1.20")
    assert (result.report.opset, result.report.fired) == (18, {"Mish": 1})


def test_a_target_that_has_another_spelling_needs_no_later_opset():
    block = ROOT / "examples/block.onnxtxt"
    own = optimize(block).report.opset
    older = optimize(block, parse_rules(""), opset=13)
    chosen = [optimize(older, target=t, opset="auto").report.opset for t in ("onnx", "ort")]
    assert (own, chosen) == (20, [20, 17])


def test_a_match_inside_a_larger_one_or_done_another_way_asks_for_nothing():
    outer = """rule Outer(x: floating) { match x * Tanh(Softplus(x)) rewrite Mish(x) }
        rule Inner(x: floating) { match Tanh(Softplus(x)) rewrite Swish(x) }"""
    assert optimize(chain("mish"), parse_rules(outer), opset="auto").report.opset == 18
    other = "rule Other(x: floating) { match x * Sigmoid(x) rewrite x / (1 + Exp(-x)) }"
    result = optimize(chain("swish"), parse_rules(SWISH + other), opset="auto")
    assert (result.report.opset, result.report.fired) == (13, {"Other": 1})


def test_a_match_that_another_rule_would_take_apart_still_counts():
    apart = "rule Apart(x: floating) { stage late match Softplus(x) rewrite Log(1 + Exp(x)) }"
    assert optimize(chain("mish"), parse_rules(MISH + apart), opset="auto").report.opset == 18


def test_a_run_that_is_given_up_ends_early_and_the_next_finds_the_rest(monkeypatch):
    monkeypatch.setattr(auto_opset, "_LOOK_AHEAD", 10)
    rules = parse_rules(MISH + HARD + "rule Twice(x) { match Abs(Abs(x)) rewrite Abs(x) }")
    report = optimize(chain("mish " + "abs " * 100 + "hard"), rules, opset="auto").report
    assert (report.opset, report.fired) == (18, {"Mish": 1, "Hard": 1, "Twice": 99})
    calls = []
    optimize(chain("abs " * 100 + "hard"), rules, opset="auto", progress=lambda: calls.append(1))
    assert 100 < len(calls) <= 110


def test_a_bisection_stays_at_the_opset_and_a_veto_is_asked_once():
    asked = []
    optimize(chain("mish hard", 14), RULES, opset="auto", veto=lambda m: asked.append(m.rule))
    assert asked == ["Hard", "Mish"]
    report = optimize(chain("mish hard"), RULES, opset="auto", max_rewrites=0).report
    assert (report.opset, report.rewrites, report.auto_opset.source) == (18, [], 13)


def test_a_model_too_old_for_rules_is_raised_to_where_they_apply():
    assert optimize(chain("abs", 6), RULES, opset="auto").report.opset == 7


def test_another_word_is_refused():
    with pytest.raises(UsageError, match="a number or 'auto', not 'latest'"):
        optimize(chain("abs"), RULES, opset="latest")
