"""The pytest helper, in a suite of its own."""

import os
import subprocess
import sys

from tests.support import ROOT

SUITE = """
from rewrite_dsl.testing import rule_tests

test_rules = rule_tests("rules", examples=10)
test_missing = rule_tests("nowhere")
"""


def test_one_test_for_each_rule(tmp_path):
    (tmp_path / "suite/rules").mkdir(parents=True)
    (tmp_path / "suite/test_mine.py").write_text(SUITE)
    (tmp_path / "suite/rules/signs.rules").write_text("""
        rule Right(x: float32) { match Abs(Neg(x)) rewrite Abs(x) }
        rule Wrong(x: float32) { match Abs(Neg(x)) rewrite x }""")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-v", "suite"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "test_rules[signs.Right] PASSED" in done.stdout
    assert "test_rules[signs.Wrong] FAILED" in done.stdout
    assert "refuted Wrong" in done.stdout
    assert "nowhere: error: no such file" in done.stdout
    assert "2 failed, 1 passed" in done.stdout
