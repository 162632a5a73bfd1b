"""A fault that only onnxruntime's own optimiser shows is a fault."""

import pytest

from rewrite_dsl import compare, parse_rules, verify
from rewrite_dsl.runtime import installation
from tests.support import model_of

pytestmark = pytest.mark.skipif(
    installation.is_outdated(), reason="an old onnxruntime is overruled by the reference evaluator"
)
OPERANDS = "x: float32[_, 2, 3], v: [2]"
FLIPPED = "Transpose(x, perm=[0, 2, 1])"


def verdict_of(match, rewrite):
    rules = parse_rules(f"rule R({OPERANDS}) {{ match {match} rewrite {rewrite} }}")
    return verify(rules, examples=10, jobs=1, shrink=False)[0]


def test_it_refutes_a_rule():
    verdict = verdict_of("MatMul(v, x)", f"MatMul({FLIPPED}, v)")
    assert verdict.status == "refuted"
    assert verdict.reason.startswith("with onnxruntime's default options")


def test_it_does_not_refute_a_rule_whose_original_has_it():
    verdict = verdict_of(f"MatMul({FLIPPED}, -v)", f"-MatMul({FLIPPED}, v)")
    assert verdict.passed, str(verdict)


def test_it_fails_the_comparison_of_two_models():
    head = "(float[B,2,3] x) => (float[B,3] y) <float[2] v = {1, 5}>"
    a = model_of(f"{head} {{ y = MatMul(v, x) }}")
    b = model_of(f"{head} {{ t = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(t, v) }}")
    result = compare(a, b)
    assert not result.passed
    assert "default options" in str(result)
