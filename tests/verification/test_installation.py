"""An old onnxruntime, played by the installed one. `.ci/check_oldest.py` tries a real one."""

import numpy as np
import onnx
import pytest

from rewrite_dsl import RuleError, parse_rules
from rewrite_dsl.comparison import compare
from rewrite_dsl.equivalence.excuses import Ground
from rewrite_dsl.operators import kernels, schemas
from rewrite_dsl.runtime import installation, sessions
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.judge import judge
from rewrite_dsl.verification.trial import Trial
from tests.support import model_of

TWICE = "(float[1] x) => (float[1] y) { t = Neg(x)  y = Neg(t) }"


@pytest.fixture
def old(monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.20.1")
    monkeypatch.setattr(installation, "opsets", lambda: tuple(range(7, 22)))


def verdict_of(text):
    """In this process, which a worker's would not be."""
    return Trial(parse_rules(text).rules[0], 5, 0).run(shrink=False)


def outcome_of(replacement):
    rules = parse_rules(f"rule R(x) {{ match Neg(Neg(x)) rewrite {replacement} }}")
    case = Specimen(model_of(TWICE), [{"x": np.float32([-1])}], "onnx", 1, frozenset(), {}, {})
    return judge(rules, case)


def break_rewritten_models(monkeypatch, broken):
    load = sessions.load

    def loading(model):
        is_rewritten = any(node.metadata_props for node in model.graph.node)
        return broken(load(model)) if is_rewritten else load(model)

    monkeypatch.setattr(sessions, "load", loading)


def test_the_tested_versions_lack_nothing():
    assert installation.opsets()[-1] == kernels.NEWEST_RUNNABLE_OPSET
    assert not installation.is_outdated() and not installation.opset_limit()


def test_only_opsets_that_load_are_drawn(old):
    verdict = verdict_of("rule R(x: float32) { match Neg(Neg(x)) rewrite x }")
    assert verdict.passed and max(verdict.opsets) <= 21
    verdict = verdict_of("rule R(x: float32) { match Swish(x) rewrite x * Sigmoid(x) }")
    assert verdict.status == "untested"
    assert verdict.reason.endswith("onnxruntime 1.20.1 has no opset after 21")


@pytest.mark.parametrize(("version", "refuted"), [("1.20.1", False), ("1.100.0.dev1", True)])
def test_only_an_old_runtime_is_excused_a_missing_kernel(monkeypatch, version, refuted):
    def missing(_run):
        raise sessions.NoKernel("Could not find an implementation for Max(13) node")

    monkeypatch.setattr("onnxruntime.__version__", version)
    break_rewritten_models(monkeypatch, missing)
    assert (outcome_of("Max(x, x)").refutation is not None) == refuted


def test_an_old_kernel_refutes_only_with_the_reference_evaluator(old, monkeypatch):
    break_rewritten_models(monkeypatch, lambda run: lambda feed: [y + 5 for y in run(feed)])
    right = outcome_of("Max(x, x)")
    assert right.excused == {(Ground.OLD_RUNTIME, "onnxruntime 1.20.1"): 1} and not right.refutation
    assert outcome_of("Abs(x)").refutation


def test_a_crash_of_an_old_runtime_refutes_nothing(old, monkeypatch):
    def crash(_run):
        raise sessions.Crash("onnxruntime crashes")

    break_rewritten_models(monkeypatch, crash)
    outcome = outcome_of("Max(x, x)")
    assert outcome.doubt and not outcome.refutation


def test_a_refutation_says_that_the_runtime_is_old(old):
    verdict = verdict_of("rule R(x: float32) { match Abs(x) rewrite x }")
    assert verdict.status == "refuted" and "1.20.1 is old" in verdict.evidence


def test_a_difference_beside_a_known_fault_leaves_the_rule_untested(old):
    verdict = verdict_of("rule R(x: float32, n) { match ReverseSequence(x, n) rewrite Abs(x) }")
    assert verdict.status == "untested" and verdict.reason.startswith("a difference showed, but")


@pytest.mark.parametrize(
    ("fields", "faulty", "fixed"),
    [
        ({"op_type": "MultiHeadAttention", "domain": "com.microsoft"}, "1.21.0", "1.21.1"),
        ({"op_type": "Own", "overload": "2"}, "1.26.0", "1.27.0"),
        ({"op_type": "Attention"}, "1.27.0", "1.28.0"),
        ({"op_type": "ReverseSequence"}, "1.27.0", "1.28.0"),
    ],
)
def test_a_known_fault_ends_with_its_release(monkeypatch, fields, faulty, fixed):
    node = onnx.NodeProto(**fields)
    for version in (faulty, fixed):
        monkeypatch.setattr("onnxruntime.__version__", version)
        assert bool(installation.known_fault([node])) == (version == faulty)


@pytest.mark.parametrize(
    ("version", "zero_points", "is_run"),
    [("1.21.1", '"", z', False), ("1.21.1", "z, z", True), ("1.22.0", '"", z', True)],
)
def test_a_case_that_is_sure_to_crash_is_not_run(monkeypatch, version, zero_points, is_run):
    monkeypatch.setattr("onnxruntime.__version__", version)
    model = model_of(
        f"""(uint8[1, 1, 2] x) => (int32[1, 1, 2] y) <uint8 z = {{1}}> {{
          w = Identity(x)  t = ConvInteger<pads = [0, 1]>(x, w, {zero_points})  y = Identity(t)
        }}"""
    )
    rules = parse_rules("rule R(x) { match Identity(x) rewrite x }")
    feed = {"x": np.uint8([[[2, 3]]])}
    judgement = judge(rules, Specimen(model, [feed], "onnx", 1, frozenset(), {}, {}))
    assert judgement.has_values == is_run
    assert ("crashes on a ConvInteger" in judgement.obstacle) != is_run


@pytest.mark.parametrize(("ir_version", "opset"), [(99, 18), (10, 99)])
def test_a_model_too_new_to_load_is_not_called_different(ir_version, opset):
    a, b = model_of(TWICE), model_of(TWICE, opset)
    b.ir_version = ir_version
    for result, label in ((compare(a, b), "B"), (compare(b, a), "A")):
        assert result.verdict == "untested" and result.reason.endswith(f"too old to load {label}")


def test_an_unknown_operator_may_be_newer_than_onnx(monkeypatch):
    monkeypatch.setattr(schemas, "NEWEST_OPSET", 24)
    with pytest.raises(RuleError, match=r"`Novel` \(onnx \S+ has no opset after 24\)"):
        parse_rules("rule R() { match Novel() rewrite 1 }")


def test_an_empty_constant_is_kept_from_a_vendor_kernel():
    # Old ones divide by its size, and kill the process.
    model = model_of(
        """() => (float[2, 0] y) <float[2, 0] x = {}, float[0] b = {}> {
          t = Add(x, b)  y = Gelu(t)
        }""",
        20,
    )
    rules = parse_rules(
        "rule R(x, b) { match Gelu(Add(x, b)) rewrite com.microsoft.BiasGelu(x, b) }"
    )
    constants = {"x": np.zeros((2, 0), "f"), "b": np.zeros(0, "f")}
    assert judge(rules, Specimen(model, [{}], "ort", 1, frozenset(), constants, {})).excused
