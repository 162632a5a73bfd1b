"""A rule set in an onnx-ir pipeline."""

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import ROOT, assert_equivalent, model_of, operators

ir = pytest.importorskip("onnx_ir")

from rewrite_dsl.ir_pass import RewritePass  # noqa: E402


def test_between_onnxscripts_optimiser_and_a_checker():
    optimizer = pytest.importorskip("onnxscript.optimizer")
    from onnx_ir.passes.common import CheckerPass

    class Optimise(ir.passes.InPlacePass):
        def call(self, model):
            optimizer.optimize_ir(model)
            return ir.passes.PassResult(model, False)

    original = onnx.load(ROOT / "examples/block.onnxtxt")
    ours = RewritePass(rewrite_dsl.load_rules("default/norm.rules", "default/gelu.rules"))
    pipeline = ir.passes.PassManager([Optimise(), ours, CheckerPass()], steps=5, early_stop=True)
    result = pipeline(ir.from_proto(onnx.load(ROOT / "examples/block.onnxtxt")))
    optimised = ir.to_proto(result.model)
    assert result.modified and not ours.report.rewrites  # the second round found nothing
    assert {"Gelu", "LayerNormalization"} <= set(operators(optimised))
    assert "Transpose" not in operators(optimised)  # onnxscript's work
    assert_equivalent(original, optimised)


def test_options_and_an_untouched_input():
    model = ir.from_proto(model_of("(float[2] x) => (float[2] y) {y = Exp(x)}", 17))
    assert not RewritePass()(model).modified
    converted = RewritePass(opset=20)(model)
    assert converted.modified and converted.model.opset_imports[""] == 20
    assert model.opset_imports[""] == 17


def test_external_weights_are_folded_or_stay_where_they_are(tmp_path):
    original = model_of("""(float[2, 32] x) => (float[2, 32] y) {
      t = Transpose(folded) a = MatMul(x, t) y = MatMul(a, kept) }""")
    for seed, name in enumerate(["folded", "kept"]):
        weight = np.random.default_rng(seed).standard_normal((32, 32), np.float32)
        original.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    ir.save(ir.from_proto(original), tmp_path / "m.onnx", external_data="m.data")
    folding = RewritePass(rewrite_dsl.RuleSet(passes=("FoldConstants",)))
    result = folding(ir.load(tmp_path / "m.onnx")).model
    assert isinstance(result.graph.initializers["kept"].const_value, ir.ExternalTensor)
    (tmp_path / "out").mkdir()
    ir.save(result, tmp_path / "out/m.onnx", external_data="m.data")
    saved = onnx.load(tmp_path / "out/m.onnx")
    assert operators(saved) == {"MatMul": 2}
    assert_equivalent(original, saved)
