"""Rewrites that are chosen as cheaper, among rules that do not ask."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import rewrite_dsl
from rewrite_dsl import load_rules, parse_rules
from tests.support import model_of, operators

APART = """target t extends onnx { cost HardSwish | MatMul = inf }
rule Apart(x) {
  match HardSwish(x)
  rewrite x * HardSigmoid(x, alpha=1 / 6) when cheaper
  stage fast
}
rule Wider(x, w: const) {
  match MatMul(x, w)
  rewrite Gemm(Concat(x, x, axis=1), Concat(w, w, axis=0) / 2) when cheaper
  stage fast
}
"""


def optimized(model, **options):
    rules = load_rules("default") + parse_rules(APART)
    return rewrite_dsl.optimize(model, rules, target="t", **options)


def test_a_rule_that_does_not_ask_undoes_no_choice():
    result = optimized(model_of("(float[2,3] x) => (float[2,3] y) { y = HardSwish(x) }"))
    assert operators(result.model) == {"HardSigmoid": 1, "Mul": 1}
    assert not result.report.loops
    assert "without `HardSwish`" in result.report.declined[0].reason


def test_choices_wait_until_the_transposes_have_been_placed():
    model = model_of("""(float[2,3] x) => (float[2,3] y)
      { t = Transpose(x) h = HardSwish(t) y = Transpose(h) }""")
    result = optimized(model)
    assert result.report.rewrites[-1].rule == "Apart"
    assert operators(result.model) == {"HardSigmoid": 1, "Mul": 1}


@pytest.mark.parametrize(("cap", "fired"), [(None, 2), (1 << 20, 1), (0, 0)])
def test_only_the_callers_cap_limits_the_weights_of_a_choice(cap, fired):
    model = model_of(
        "(float[1,512] x) => (float[1,512] y, float[1,512] z) {y = MatMul(x, v) z = MatMul(x, w)}"
    )
    for fill, name in enumerate("vw", 2):
        model.graph.initializer.append(from_array(np.full((512, 512), fill, np.float32), name))
    rewrites = optimized(model, max_growth=cap).report.rewrites
    assert sum(rewrite.rule == "Wider" for rewrite in rewrites) == fired
