"""The worker processes."""

import subprocess
import sys
import threading

import pytest

from rewrite_dsl import UsageError, parse_rules, verify
from tests.support import ROOT

TWO_RULES = """
rule Right(x: float32) { match Neg(Neg(x)) rewrite x }
rule Wrong(x: float32) { match Abs(x) rewrite x }
"""
# Stands in for a kernel that crashes or hangs. Workers find it on the path that they inherit.
SABOTAGE = """
import os, signal, time, onnxruntime
plain = onnxruntime.InferenceSession.__init__
def load(self, model, *rest, **named):
    if b"Softsign" in model:
        {fault}
    plain(self, model, *rest, **named)
onnxruntime.InferenceSession.__init__ = load
"""


def script(tmp_path, text):
    path = tmp_path / "user.py"
    path.write_text(f"import sys\nsys.path.insert(1, {str(ROOT)!r})\nimport rewrite_dsl\n{text}")
    done = subprocess.run(
        [sys.executable, path], capture_output=True, text=True, cwd=tmp_path, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_seed_gives_the_same_verdicts_in_order_with_any_number_of_jobs():
    rules, heard = parse_rules(TWO_RULES), []
    one = verify(rules, examples=10, seed=3, jobs=1)
    two = verify(rules, examples=10, seed=3, jobs=2, progress=heard.append)
    assert [(v.rule, v.status) for v in one] == [("Right", "passed"), ("Wrong", "refuted")]
    assert list(map(str, one)) == list(map(str, two))
    assert len(heard) == 2
    assert verify(rules, examples=10, seed=4, jobs=1)[0].opsets != one[0].opsets


def test_a_host_function_need_not_be_picklable():
    lock = threading.Lock()
    rule = "rule R(x: float32, c: scalar) { match Neg(Mul(x, c)) rewrite Mul(x, flip(c)) }"
    for flip, status in ((lambda c: lock and -c, "passed"), (lambda c: lock and c, "refuted")):
        (verdict,) = verify(parse_rules(rule, functions={"flip": flip}), examples=10)
        assert verdict.status == status


def test_a_host_function_that_raises_is_reported():
    rule = "rule R(x, c: scalar) { match Mul(x, c) where odd(c) rewrite x }"
    (verdict,) = verify(parse_rules(rule, functions={"odd": lambda c: c.missing}), examples=5)
    assert verdict.status == "untested"
    assert "host function `odd`" in verdict.reason and "AttributeError" in verdict.reason


def test_a_script_needs_no_main_guard_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.delenv("HYPOTHESIS_STORAGE_DIRECTORY", raising=False)
    text = f"""
verdicts = rewrite_dsl.verify(rewrite_dsl.parse_rules({TWO_RULES!r}), examples=5, jobs=1)
print(*(v.status for v in verdicts), "onnxruntime" in sys.modules, "hypothesis" in sys.modules)
"""
    assert script(tmp_path, text) == "passed refuted False False\n"
    assert [path.name for path in tmp_path.iterdir()] == ["user.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "word"),
    [("os.kill(os.getpid(), signal.SIGSEGV)", "crashes"), ("time.sleep(600)", "hangs")],
)
def test_a_crash_or_hang_costs_one_verdict(tmp_path, fault, word):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SABOTAGE.format(fault=fault))
    rules = """
    rule InReplacement(x: float32) { match x / (1 + Abs(x)) rewrite Softsign(x) }
    rule InOriginal(x: float32) { match Softsign(x) rewrite x / (1 + Abs(x)) }
    rule Right(x: float32) { match Neg(Neg(x)) rewrite x }
    """
    text = f"""
sys.path.insert(1, {str(tmp_path / "site")!r})
for v in rewrite_dsl.verify(rewrite_dsl.parse_rules({rules!r}), examples=5, jobs=1, timeout=8):
    print(v.status, {word!r} in v.reason)
"""
    assert script(tmp_path, text) == "refuted True\nuntested True\npassed False\n"


@pytest.mark.parametrize(
    "options", [{"examples": 0}, {"jobs": 0}, {"seed": -1}, {"seed": "1"}, {"timeout": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        verify(parse_rules(TWO_RULES), **options)


def test_it_takes_rules_and_not_their_text():
    with pytest.raises(UsageError, match="load_rules"):
        verify(TWO_RULES)
