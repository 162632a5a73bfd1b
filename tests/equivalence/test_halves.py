"""Half precision rounds and overflows after each node, and rules are held to that."""

import numpy as np
import pytest

from rewrite_dsl import parse_rules
from rewrite_dsl.equivalence import excuses
from rewrite_dsl.equivalence.halves import as_on_gpu
from rewrite_dsl.runtime import installation, sessions
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.judge import judge
from rewrite_dsl.verification.trial import Trial
from tests.support import model_of

ROOT = "s = Mul(x, x)  y = Sqrt(s)"
BRANCH = f"g () => (float16[2] y) {{ {ROOT} }}"


def judged(body, rule, x):
    model = model_of(f"(float16[N] x) => (float16[N] y) {{ {body} }}")
    case = Specimen(model, [{"x": np.float16(x)}], "onnx", 1, frozenset(), {}, {})
    with np.errstate(all="ignore"):
        judgement = judge(parse_rules(f"rule R(x: float16) {{ {rule} }}"), case)
    assert judgement.rewrites
    return judgement


@pytest.mark.parametrize(
    "body",
    [
        ROOT.replace("y =", "z ="),
        "w = Cast<to = 1>(x)  p = Mul(w, w)  s = Cast<to = 10>(p)  z = Sqrt(s)",
        f"z = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)",
    ],
)
def test_a_result_overflows_before_the_next_node_reads_it(body):
    model = model_of(f"(float16[2] x, bool c) => (float16[2] z) {{ {body} }}")
    feed = {"x": np.float16([3, 300]), "c": np.array(True)}
    assert sessions.load(as_on_gpu(model))(feed)[0].tolist() == [3, np.inf]


def test_only_the_replacement_is_blamed_for_an_overflow():
    assert judged("y = Abs(x)", "match Abs(x) rewrite Sqrt(x * x)", [3, 300]).refutation
    ratio = "s = Mul(x, x)  y = Div(x, s)"
    assert not judged(ratio, "match x / (x * x) rewrite 1 / x", [3, 300]).refutation


def test_an_overflow_in_the_original_excuses_no_other_element():
    ratio = "s = Mul(x, x)  y = Div(x, s)"
    assert judged(ratio, "match x / (x * x) rewrite 1.02 / x", [3, 300]).refutation


def test_a_sum_that_rounds_to_the_largest_number_may_overflow_in_another_order():
    body = "c = Constant<value = float16 {18944}>()  s = Add(x, c)  u = Sub(s, x)  y = Softsign(u)"
    rule = "match Softsign(Sub(Add(x, 12), x)) rewrite Softsign(%s - x)"
    assert not judged(body, rule % "x - 4 + 16", [65504]).refutation
    assert judged(body, rule % "x + 1000 - 988", [64800]).refutation


def test_digits_that_the_replacement_loses_near_zero_are_no_kernel_error():
    assert judged("y = Neg(x)", "match Neg(x) rewrite 4 - (x + 4)", [0.001]).refutation


def test_an_undefined_cast_is_counted():
    body = "i = Cast<to = 3>(x)  y = Cast<to = 10>(i)"
    model = model_of(f"(float16[1] x) => (float16[1] y) {{ {body} }}")
    feeds = [{"x": np.float16([n])} for n in (3, 300)]
    rules = parse_rules("rule R(x) { match Cast(Cast(x, to=int8), to=float16) rewrite Floor(x) }")
    judgement = judge(rules, Specimen(model, feeds, "onnx", 1, frozenset(), {}, {}))
    assert not judgement.refutation
    assert list(excuses.notes(judgement.excused)) == [
        "left out 1 run in which a Cast meets a number that its integer type cannot hold"
    ]


def verdict_of(text, examples):
    with np.errstate(all="ignore"):
        return Trial(parse_rules(text).rules[0], examples, 0).run(shrink=False)


def test_inputs_reach_the_limits_of_half_precision():
    rule = "rule R(x: float16[N], y: [N]) { match x * 0.5 + y * 0.5 rewrite (x + y) * 0.5 }"
    assert "inf" in verdict_of(rule, 20).reason


def test_a_flag_is_drawn_only_as_0_or_1():
    rule = """rule R(x: float32[2], k: attr) {
      match ReduceSum(x, keepdims=k) where k > 1 rewrite ReduceMax(x, keepdims=k)
    }"""
    trial = Trial(parse_rules(rule).rules[0], 1, 0)
    trial._is_over = lambda: trial._tries >= 2
    assert trial.run(shrink=False).status == "untested"


def test_every_opset_is_tried():
    verdict = verdict_of("rule R(x: float32[1]) { match Neg(Neg(x)) rewrite x }", 44)
    assert verdict.opsets == tuple(installation.opsets())
