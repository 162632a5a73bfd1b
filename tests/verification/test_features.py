"""Repetition, assumptions, declared targets, extern operators and families, right and wrong."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings

from rewrite_dsl import RuleSet, optimize, parse_rules, verify
from rewrite_dsl.authoring.lint import interplay, lint
from rewrite_dsl.cli import command
from rewrite_dsl.testing import models
from rewrite_dsl.verification import trial

TEXT = (Path(__file__).with_name("rules") / "features_right.rules").read_text()
RIGHT = parse_rules(TEXT)
# A rule, a piece of its text, and what makes it wrong in that place.
DAMAGE = [
    ("EachInput", "Neg(Concat(*xs,", "Neg(Concat(*(xs[:3] + xs[3:][::-1]),"),
    ("Siblings", "Concat(*ws,", "Concat(*ws[::-1],"),
    ("Zipped", "Concat(*ys,", "Concat(*ys[::-1],"),
    ("AttributeRun", "0 <= slope <= 1", "0 <= slope <= 2"),
    ("Rows", "[0]) for i in indices]", "[0]) for i in range(N)]"),
    ("EachOutput", "parts], axis=axis)", "parts], axis=_)"),
    ("OutputsAsRoots", "in pieces]", "in pieces[::-1]]"),
    ("AssumedRange", "< 2 ** 30) and all(abs(b) <", "<= 2 ** 30) and all(abs(b) <="),
    ("AssumedOrder", "all(a >= b)", "all(a >= b - 0.5)"),
    ("AssumedInside", "min(difference) >= 0", "max(difference) >= 0"),
    ("AssumedOfResult", "assume all(x > 0)", "assume all(x > -0.001)"),
    ("When", "c == 5", "c == 45"),
    ("Relative", "-0.9995", "-0.998"),
    ("Named", "Max(x, 0)", "Min(x, 0)"),
    ("NoKernel", "rewrite Min(a, b)", "rewrite Min(a, b, a - a)"),
    ("Bfloat", "Transpose(MatMul(a, b))", "MatMul(a, b)"),
    ("WritesExtern", "rewrite acme.Affine(x, w, b)", "rewrite acme.Affine(x, w)"),
    ("OptionalInput", "Gemm(x, w, b)", "Gemm(x, w, b, beta=2.0)"),
    ("VariadicInputs", "Join(*xs, axis=axis)", "Join(*xs)"),
    ("OpenAttributes", "rewrite LeakyRelu(x, **attrs)", "rewrite LeakyRelu(x)"),
    ("MirrorSub", "rewrite f(a, b)", "rewrite f(b, a)"),
    ("AnyAttributesElu", 'f(x, alpha=attribute(y, "alpha"))', "f(x)"),
    ("OldGridSample", '(x, grid, mode="cubic"', '(x, grid, mode="linear"'),
    ("OldResize", "rewrite Neg(Resize(x,", "rewrite Abs(Resize(x,"),
]
SIGNATURE = """
extern op acme.Twice(x)
  -> [...]
rule R(x) { match Add(x, x) rewrite acme.Twice(x) }
"""


def verdict_of(rules, **options):
    return verify(rules, jobs=1, shrink=False, **options)[0]


@pytest.mark.parametrize("rule", RIGHT.rules, ids=lambda rule: rule.name)
def test_a_right_rule_passes(rule):
    verdict = verdict_of(RuleSet((rule,)), examples=10)
    assert verdict.passed, str(verdict)


@pytest.mark.parametrize(("name", "old", "new"), DAMAGE, ids=[row[0] for row in DAMAGE])
def test_a_wrong_rule_is_refuted(name, old, new):
    assert TEXT.count(old) == 1
    verdict = verdict_of(parse_rules(TEXT.replace(old, new)).only(name))
    assert verdict.status == "refuted", str(verdict)


def test_a_target_is_tested_in_the_types_that_it_names():
    assert verdict_of(RIGHT.only("Bfloat"), examples=5).dtypes == ("bfloat16",)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (SIGNATURE, "`acme.Twice` has only a signature"),
        (
            "rule R(x: float32) { match Abs(x) assume all(x > 0) and all(x < 0) rewrite Neg(x) }",
            "meet the `assume`",
        ),
        (
            "rule R(x) { match Neg(Neg(x)) rewrite x rewrite Identity(x) when rank(x) > 1 }",
            "was never used",
        ),
    ],
    ids=["signature", "assume", "when"],
)
def test_what_cannot_be_tested_says_why(text, reason, monkeypatch):
    monkeypatch.setattr(trial, "_TRIES_TO_COVER", 20)
    with np.errstate(all="ignore"):
        verdict = trial.Trial(parse_rules(text).rules[0], examples=2, seed=0).run()
    assert verdict.status == "untested" and reason in verdict.reason


@pytest.mark.parametrize("name", ["Siblings", "AssumedRange", "Named", "OptionalInput"])
def test_models_are_rewritten_and_keep_to_assumptions(name):
    rules = RIGHT.only(name)

    @settings(max_examples=5, deadline=None, derandomize=True, suppress_health_check=[*HealthCheck])
    @given(models(rules))
    def check(example):
        assert optimize(example.model, rules, target=example.target).report.rewrites
        assert all(
            np.all(abs(x.astype("d")) < 2**30)
            for x in example.inputs.values()
            if x.dtype == np.int64
        )

    check()


def test_lint_tells_members_apart_and_lets_a_lowering_undo_a_fusion(monkeypatch):
    monkeypatch.setattr(interplay, "_MOST_CASES", 12)
    found = lint(
        parse_rules("""
        family signs = Neg | Abs
        target small extends onnx { lacks Relu on float16 }
        rule Wrap(f: signs, x: float32) { match f(Identity(x)) rewrite f(x) }
        rule Unwrap(x: float32) { match Neg(x) rewrite Neg(Identity(x)) }
        rule Fuse(x: floating) { match Max(x, 0) rewrite Relu(x) }
        rule Lower(x: floating) { match Relu(x) rewrite Max(x, 0) stage lower }
        """)
    )
    messages = " ".join(finding.message for finding in found.findings)
    assert "`Unwrap`" in messages and not found.untried
    assert not any(name in messages for name in ("WrapAbs", "Fuse", "Lower"))


@pytest.mark.parametrize(
    ("meaning", "status", "said"),
    [("= x * 2", 0, "Equal"), ("= x * 3", 1, "Different"), ("-> [*dims]", 1, "only a signature")],
)
def test_check_runs_an_extern_operator_by_its_meaning(tmp_path, meaning, status, said):
    source, rules = tmp_path / "in.onnx", tmp_path / "my.rules"
    rules.write_text(
        f"extern op acme.Twice(x: [*dims]) {meaning}\n"
        "rule R(x) { match Add(x, x) rewrite acme.Twice(x) }"
    )
    text = """<ir_version: 9, opset_import: ["" : 18, "acme" : 1]>
        g (float[3] x) => (float[3] y) { t = acme.Twice(x)  y = Add(t, t) }"""
    onnx.save(onnx.parser.parse_model(text), source)
    arguments = ["optimize", source, "-o", tmp_path / "out.onnx", "--rules", rules, "--check"]
    result = CliRunner().invoke(command, list(map(str, arguments)))
    assert result.exit_code == status and said in result.output, result.output
