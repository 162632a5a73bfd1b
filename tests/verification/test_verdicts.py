"""Right rules pass, wrong ones are refuted, and what never fires is untested."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from rewrite_dsl import RuleSet, load_rules, parse_rules, verify
from rewrite_dsl.equivalence.agreement import Agreement
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.judge import judge
from rewrite_dsl.verification.verdict import Counterexample
from tests.support import SHARED, model_of, needs_shared, session

HERE = Path(__file__).with_name("rules")
RIGHT, WRONG = (load_rules(HERE / name) for name in ("right.rules", "wrong.rules"))
SUBTLY_RIGHT = load_rules(HERE / "subtle_right.rules")
SUBTLY_WRONG = load_rules(HERE / "subtle_wrong.rules")
ALL_SEEDS = (1, 2)


def verdict_of(rule, **options):
    rules = parse_rules(rule) if isinstance(rule, str) else RuleSet((rule,))
    return verify(rules, **{"examples": 30, "jobs": 1, **options})[0]


def unexpected(rules, status, **options):
    return [verdict.summary for verdict in verify(rules, **options) if verdict.status != status]


@pytest.mark.parametrize("rule", [*RIGHT, *SUBTLY_RIGHT], ids=lambda rule: rule.name)
def test_a_right_rule_passes(rule):
    verdict = verdict_of(rule, examples=15)
    assert verdict.passed, str(verdict)
    assert verdict.cases >= (15 if rule in RIGHT.rules else 1)


@pytest.mark.parametrize("rule", [*WRONG, *SUBTLY_WRONG], ids=lambda rule: rule.name)
def test_a_wrong_rule_is_refuted(rule):
    assert verdict_of(rule, examples=150, shrink=False).status == "refuted"


@needs_shared
def test_the_rules_of_the_design():
    assert not unexpected(load_rules(SHARED / "rules/sound"), "passed", examples=15, jobs=1)
    assert not unexpected(load_rules(SHARED / "rules/unsound"), "refuted", shrink=False, jobs=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", ALL_SEEDS)
def test_every_seed_gives_the_right_verdicts(seed):
    assert not unexpected(RIGHT, "passed", seed=seed)
    assert not unexpected(SUBTLY_RIGHT, "passed", seed=seed)
    assert not unexpected(WRONG, "refuted", seed=seed, shrink=False)
    assert not unexpected(SUBTLY_WRONG, "refuted", seed=seed, shrink=False)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("seed", ALL_SEEDS)
def test_every_seed_gives_the_right_verdicts_on_the_rules_of_the_design(seed):
    for folder in (SHARED / "rules", SHARED / "rules/subtle"):
        assert not unexpected(load_rules(folder / "sound"), "passed", seed=seed)
        assert not unexpected(load_rules(folder / "unsound"), "refuted", seed=seed, shrink=False)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_counterexample_is_small_loads_and_reproduces(dtype):
    rule = f"rule R(x: {dtype}, c: const) {{ match Relu(x * c) rewrite Relu(x) * c }}"
    found = verdict_of(rule).counterexample
    for text, outputs in ((found.model, found.expected), (found.rewritten, found.actual)):
        model = onnx.parser.parse_model(text)
        onnx.checker.check_model(model, full_check=True)
        (result,) = session(model).run(None, dict(found.inputs))
        np.testing.assert_array_equal(result, outputs["y"])
        assert len(model.graph.node) == 2
    assert found.expected["y"].size == 1
    assert found.expected["y"] != found.actual["y"]


def test_a_report_has_the_model_its_inputs_both_outputs_and_the_seed():
    text = str(verdict_of("rule R(x: float32) { match Abs(x) rewrite x }", seed=7))
    assert text.startswith("refuted R (<text>:1): `y` was ")
    for part in ("(seed 7)", "opset_import", "Inputs:", "of the model:", "of the rewritten model:"):
        assert part in text


def test_a_pass_says_what_it_covered():
    verdict = verdict_of(
        """rule R(x: floating) {
          match x * Sigmoid(x) | Sigmoid(x) * Identity(x)
          rewrite Swish(x)
          rewrite x * Sigmoid(Neg(Neg(x)))
        }"""
    )
    assert verdict.passed, str(verdict)
    assert (verdict.alternatives, verdict.clauses) == (2, 2)
    assert verdict.dtypes == ("float16", "float32", "float64")
    assert 24 in verdict.opsets and min(verdict.opsets) < 13


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("match Neg(Neg(x)) where rank(x) < 0 rewrite x", "nothing satisfies the condition"),
        ("match Not(Neg(x)) rewrite x", "no tensor element type suits"),
        ("match Neg(Neg(x)) | Neg(Neg(x)) rewrite x", "alternative 2 of the `|`"),
        ("match Neg(Neg(x)) rewrite x rewrite Abs(x)", "`rewrite` at <text>:1 was never used"),
    ],
)
def test_what_never_fires_is_untested(body, reason):
    verdict = verdict_of(f"rule R(x: [N]) {{ {body} }}", examples=1)
    assert (verdict.status, verdict.passed) == ("untested", False)
    assert reason in verdict.reason


def test_a_wrong_later_clause_and_a_wrong_rare_alternative_are_found():
    clause = "rule R(x: float32) { match x * Sigmoid(x) rewrite Swish(x) rewrite Relu(x) }"
    nested = "Identity(x) | (+x | (x * 1 | (x + 0 | (x / 1 | (x - 0 | Abs(x))))))".replace(
        "+x", "Relu(x)"
    )
    assert verdict_of(clause, examples=1).status == "refuted"
    assert (
        verdict_of(
            f"rule R(x: float32) {{ match Relu({nested}) rewrite Relu(x) }}", examples=1
        ).status
        == "refuted"
    )


@pytest.mark.parametrize(("limit", "status"), [(">", "passed"), (">=", "refuted")])
def test_the_edge_of_a_condition_is_tried(limit, status):
    rule = f"""rule R(x: float32, c: scalar) {{
      match Greater(c, Min(x, 41.5)) where c {limit} 41.5 rewrite Equal(x, x)
    }}"""
    assert verdict_of(rule, examples=150).status == status


def test_a_symbolic_size_is_run_at_other_sizes_and_at_zero():
    # The 0 that the target then holds copies a size, instead of being one.
    rule = """rule R(x: float32[A, B]) {
      match Unsqueeze(x, [0]) rewrite Reshape(x, Concat([1], Shape(x), axis=0))
    }"""
    assert verdict_of(rule, examples=150).status == "refuted"


@pytest.mark.parametrize(
    ("within", "status"),
    [("", "refuted"), ("within 0.0001", "refuted"), ("within 0.001", "passed")],
)
def test_a_declared_tolerance_is_allowed_and_no_more(within, status):
    rule = f'rule R(x: float32) {{ match Gelu(x) rewrite Gelu(x, approximate="tanh") {within} }}'
    assert verdict_of(rule).status == status


@pytest.mark.parametrize(("slack", "status"), [(1e-5, "passed"), (0.1, "refuted")])
def test_approx_excuses_a_last_digit_but_not_another_constant(slack, status):
    rule = f"rule R(x: float32) {{ match Mul(x, approx(2, {slack:f})) rewrite x + x }}"
    assert verdict_of(rule).status == status


def test_an_input_that_may_broadcast_another_is_found():
    rule = """rule R(x: float32[A, B, C, D], scale: [_, B, C, D]) {
      match Relu(x) * Abs(scale) rewrite Reshape(Relu(x * Abs(scale)), Shape(x), allowzero=1)
    }"""
    assert verdict_of(rule, examples=150, shrink=False).status == "refuted"


def test_a_float64_sum_that_cancels_has_rounding_though_onnxruntime_lacks_the_kernel():
    model = model_of(
        """(double[1, 1, 2] x) => (double[1, 1, 1] y) <double[1, 1, 2] w = {3, -3}> {
          y = Conv(x, w)
        }"""
    )
    feed, zero = {"x": np.ones((1, 1, 2))}, np.zeros((1, 1, 1))
    agreement = Agreement(model, model, {}, 0)
    assert agreement.difference(feed, [zero], [zero + 4e-16]) is None
    assert "rounding explains at most" in agreement.difference(feed, [zero], [zero + 1e-12])


def test_a_fault_of_the_reference_evaluator_refutes_no_rule():
    # It gives every group the bias of the first, and onnxruntime has no float64 kernel.
    rule = """rule R(x: float64[_, 2, _], w: const [2, 1, _], b: const [2]) {
      match ConvTranspose(x, w, group=2) + Unsqueeze(b, [1]) rewrite ConvTranspose(x, w, b, group=2)
    }"""
    assert verdict_of(rule).status != "refuted"
    assert verdict_of(rule.replace("w, b, group", "w, group")).status == "refuted"


@pytest.mark.parametrize(("channels", "refuted"), [(1, False), (2, True)])
def test_sizes_that_only_the_reference_evaluator_takes_refute_no_rule(channels, refuted):
    model = model_of(
        """(double[1,C,1] x) => (double[1,1,1] y) <double[2] v = {1, 2}, double[1,2,1] w = {3, 4}> {
          n = BatchNormalization(x, v, v, v, v)  y = Conv(n, w)
        }"""
    )
    rules = parse_rules(
        "rule R(x, v, w) { match Conv(BatchNormalization(x, v, v, v, v), w) rewrite Conv(x, w) }"
    )
    case = Specimen(model, [{"x": np.full((1, channels, 1), 5.0)}], "onnx", 1, frozenset(), {}, {})
    assert (judge(rules, case).refutation is not None) == refuted


@pytest.mark.parametrize(("inner", "refuted"), [("x", False), ("Sqrt(x)", True)])
def test_a_nan_excuses_a_difference_only_if_it_comes_from_outside_the_match(inner, refuted):
    model = model_of(
        """(float[1] x) => (float[1] y) <float zero = {0}> {
          root = Sqrt(x)  bad = IsNaN(root)  y = Where(bad, zero, root)
        }"""
    )
    rules = parse_rules(
        f"rule R(x) {{ let v = {inner} match Where(IsNaN(v), 0, v) rewrite Abs({inner}) }}"
    )
    case = Specimen(model, [{"x": np.float32([-1])}], "onnx", 1, frozenset(), {}, {})
    assert (judge(rules, case).refutation is not None) == refuted


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("match ReduceSum(x, axes=[0]) rewrite x", "passed"),
        ("match Identity(x) rewrite ReduceSum(x, axes=[0])", "refuted"),
        ("match ReduceSum(x, axes=[0]) rewrite Cast(Cast(x, to=int32), to=int64)", "refuted"),
    ],
)
def test_only_the_original_is_excused_the_digits_that_onnxruntime_loses_of_an_integer(body, status):
    assert verdict_of(f"rule R(x: int64[1, _]) {{ {body} }}").status == status


def test_a_counterexample_shows_empty_strings():
    words = {"y": np.array([["", "a"], ["", ""]], object)}
    shown = str(Counterexample("model", None, "onnx", {}, {}, words, None))
    assert "y: object[2, 2] = [['', 'a']," in shown
