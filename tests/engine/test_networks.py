"""On random networks in which many rules meet, `optimize` ends and keeps the answers.

`python -m scripts.fuzz` tries any other seeds, and shrinks what fails.
"""

from dataclasses import replace

import numpy as np
import pytest

from rewrite_dsl.runtime import installation
from tests.networks.drawing import Trial, draw
from tests.networks.judging import Judge
from tests.networks.shrinking import as_text, shrunk
from tests.support import model_of, operators

pytestmark = pytest.mark.skipif(
    installation.is_outdated(), reason="older kernels have faults that the rules do not avoid"
)


@pytest.fixture(scope="module")
def judge():
    with Judge() as judge:
        yield judge


@pytest.mark.parametrize(
    "seeds",
    [range(50), *(pytest.param(range(n, n + 200), marks=pytest.mark.slow) for n in (50, 250))],
    ids=lambda seeds: f"{seeds.start} to {seeds.stop}",
)
def test_no_network_shows_a_fault(judge, seeds):
    assert not {seed: fault for seed in seeds if (fault := judge.fault(draw(seed)))}


MODEL = """(float[S] a, float[S] b) => (float[?] y) <float zero = {0}> {
  r = Relu(a)  n = Neg(b)  z = Mul(n, zero)  y = Add(r, z) }"""
WRONG_RULES = {
    "values": "rule R(x) { match Relu(x) rewrite Max(x, 0) * 1.001 }",
    "shape": "rule R(x, y) { match Relu(x) + Neg(y) * 0 rewrite Max(x, 0) }",
    "failure": "rule R(x) { match Neg(x) rewrite Reshape(x, [2]) * -1 }",
    "loop": "rule R(x) { match Neg(x) rewrite Neg(Abs(x)) }",
}


@pytest.mark.parametrize("kind", WRONG_RULES)
def test_the_judge_sees_each_kind_of_fault(judge, kind):
    feed = {"a": np.ones(1, "f"), "b": np.ones(3, "f")}
    options = {"rules": WRONG_RULES[kind], "trust_shapes": True}
    assert judge.fault(Trial(model_of(MODEL), [feed], [options], {})).kind == kind


@pytest.mark.slow
@pytest.mark.parametrize("before", ["Neg(r)", "MaxPool<kernel_shape = [3, 3]>(r)"])
def test_a_crash_is_a_fault_unless_the_original_has_it_too(judge, before):
    """A pool that leaves no rows crashes onnxruntime's optimised session."""
    text = f"""(float[1,16,H,4] x) => (float[?,?,?,?] y) {{
      a = Abs(x)  r = Abs(a)  p = {before}  y = ReduceSum(p) }}"""
    rules = """rule Twice(x) { match Abs(Abs(x)) rewrite Abs(x) }
    rule Pool(x) {
      match ReduceSum(Neg(x))  rewrite ReduceSum(MaxPool(x, kernel_shape=[3, 3]))
    }"""
    feed = {"x": np.zeros((1, 16, 2, 4), "f")}
    fault = judge.fault(Trial(model_of(text), [feed], [{"rules": rules}], {}))
    assert (fault and fault.kind) == ("crash" if before == "Neg(r)" else None)


def test_a_fault_is_shrunk(judge):
    trial = next(trial for trial in map(draw, range(99)) if operators(trial.model)["Tanh"])
    assert len(trial.model.graph.node) > 5
    trial = replace(trial, options=[{"rules": "rule R(x) { match Tanh(x) rewrite Cos(x) }"}])
    trial, fault = shrunk(trial, judge.fault(trial), judge)
    assert len(trial.model.graph.node) <= 2
    assert "Tanh" in as_text(trial, fault)
