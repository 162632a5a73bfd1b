"""The pytest helper, in a suite of its own, and the strategy of models."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import find, given, settings

import rewrite_dsl
from rewrite_dsl.testing import models
from tests.support import ROOT, session

SUITE = """
from hypothesis import settings
from hypothesis.database import DirectoryBasedExampleDatabase
from rewrite_dsl.testing import rule_tests

settings.register_profile("kept", database=DirectoryBasedExampleDatabase("examples"))
settings.load_profile("kept")
test_rules = rule_tests("rules", examples=10)
test_missing = rule_tests("nowhere")
test_1_too_few = rule_tests("long.rules", examples=1)
test_2_enough = rule_tests("long.rules", seed=1)
test_3_too_few = rule_tests("long.rules", examples=1)
"""


def run_suite(folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-v", "suite"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_each_rule_is_a_test_and_an_earlier_counterexample_is_tried_first(tmp_path):
    (tmp_path / "suite/rules").mkdir(parents=True)
    (tmp_path / "suite/test_mine.py").write_text(SUITE)
    (tmp_path / "suite/rules/signs.rules").write_text("""
        rule Right(x: float32) { match Abs(Neg(x)) rewrite Abs(x) }
        rule Wrong(x: float32) { match Abs(Neg(x)) rewrite x }""")
    (tmp_path / "suite/long.rules").write_text(
        "rule R(x: float32[_]) { match Slice(x, [0], [40], [0]) rewrite x }"
    )
    output = run_suite(tmp_path).stdout
    assert "test_rules[signs.Right] PASSED" in output
    assert "test_rules[signs.Wrong] FAILED" in output
    assert "refuted Wrong" in output
    assert "nowhere: error: no such file" in output
    assert "test_1_too_few[long.R] PASSED" in output
    assert "test_2_enough[long.R] FAILED" in output
    assert "test_3_too_few[long.R] FAILED" in output
    assert "4 failed, 2 passed" in output


SCALED = rewrite_dsl.parse_rules(
    "rule R(x: floating, k: scalar) { match Relu(x * k) where k > 0 rewrite Relu(x) * k }"
)
seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@seeded
@given(models(SCALED.rules[0]))
def test_a_drawn_model_is_valid_matches_and_runs(example):
    onnx.checker.check_model(example.model, full_check=True)
    assert rewrite_dsl.optimize(example.model, SCALED, target=example.target).report.fired["R"]
    assert session(example.model).run(None, example.inputs)


def test_a_drawn_model_shrinks():
    def has_a_negative(example):
        return any((array < 0).any() for array in example.inputs.values())

    example = find(models(SCALED), has_a_negative, settings=seeded)
    assert len(example.model.graph.node) == 2
    (array,) = example.inputs.values()
    assert array.size == 1 and array.dtype == np.float32


@pytest.mark.parametrize("rule", ["default", rewrite_dsl.RuleSet()])
def test_models_needs_a_rule(rule):
    with pytest.raises(rewrite_dsl.UsageError, match="models takes a rule"):
        models(rule)
