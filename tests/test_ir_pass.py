"""A rule set in an onnx-ir pipeline."""

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import ROOT, assert_equivalent, model_of, operators, session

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


def test_any_change_counts_as_a_modification():
    default = model_of("(float[2] x, float[2] w = {1, 2}) => (float[2] y) {y = Add(x, w)}")
    assert not RewritePass()(ir.from_proto(default)).modified
    assert RewritePass(freeze_defaults=True)(ir.from_proto(default)).modified
    unused = model_of("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> {y = Exp(x)}")
    result = RewritePass()(ir.from_proto(unused))
    assert result.modified and not result.model.graph.initializers


def test_a_nan_is_no_modification():
    model = model_of("(float[2] x) => (float[2] y) {y = Elu<alpha=nan>(x)}")
    assert not RewritePass()(ir.from_proto(model)).modified


@pytest.mark.parametrize("names", [("empty", "full"), ("full", "empty")])
def test_an_empty_external_tensor_is_not_taken_for_the_next(tmp_path, names):
    text = "(float[2] x) => (float[4] y) {n = Neg(full) y = Concat<axis=0>(empty, x, n)}"
    model = ir.from_proto(model_of(text))
    (tmp_path / "data").write_bytes(np.float32([1, 2]).tobytes())
    values = {value.name: value for node in model.graph for value in node.inputs}
    for name in names:
        size = 2 * (name == "full")
        values[name].const_value = ir.ExternalTensor(
            "data",
            0,
            4 * size,
            ir.DataType.FLOAT,
            shape=ir.Shape([size]),
            name=name,
            base_dir=tmp_path,
        )
        model.graph.register_initializer(values[name])
    result = ir.to_proto(RewritePass()(model).model)
    assert session(result).run(None, {"x": np.float32([5, 6])})[0].tolist() == [5, 6, -1, -2]


@pytest.mark.parametrize("is_input", [False, True])
def test_an_initializer_without_a_value_stays_one(is_input):
    weight = "float[2] w = {0, 0}"
    head = (
        f"(float[2] x, {weight}) => (float[2] y)"
        if is_input
        else f"(float[2] x) => (float[2] y) <{weight}>"
    )
    model = ir.from_proto(model_of(f"{head} {{a = Identity(x) y = Add(a, w)}}"))
    model.graph.initializers["w"].const_value = None
    result = RewritePass()(model)
    graph = result.model.graph
    assert result.modified and [node.op_type for node in graph] == ["Add"]
    assert [value.name for value in graph.inputs] == [value.name for value in model.graph.inputs]
    assert graph.initializers["w"] is graph[0].inputs[1]
    assert graph.initializers["w"].const_value is None
    assert not RewritePass()(result.model).modified
