"""A run that goes on from another, and a veto that weighs the replacement."""

import math
import tracemalloc

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import assert_equivalent, model_of, operators

FUSE = rewrite_dsl.parse_rules("rule Fuse(x) { match Max(x, 0) rewrite Relu(x) }")
SPLIT = rewrite_dsl.parse_rules("rule Apart(x) { match Relu(x) rewrite Clip(x, 0) }")


def large(rows):
    model = model_of(f"""(float[1,{rows}] x) => (float[1,1024] y) <float z = {{0}}>
      {{ m = MatMul(x, w) y = Max(m, z) }}""")
    weight = np.random.default_rng(0).standard_normal((rows, 1024), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


@pytest.mark.parametrize("is_external", [False, True])
def test_a_result_is_optimised_again_without_reading_its_weights(tmp_path, is_external):
    onnx.save(large(2048), tmp_path / "in.onnx", save_as_external_data=is_external)
    first = rewrite_dsl.optimize(tmp_path / "in.onnx", FUSE)
    tracemalloc.start()
    second = rewrite_dsl.optimize(first, SPLIT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20 and second._stored.proto.ByteSize() < 2 << 20
    second.save(tmp_path / "out.onnx")
    assert_equivalent(large(2048), onnx.load(tmp_path / "out.onnx"))
    assert operators(first.model) == {"MatMul": 1, "Relu": 1}
    assert operators(second.model) == {"MatMul": 1, "Clip": 1}


def test_a_weight_that_one_run_made_is_there_for_the_next():
    turn = "rule R(x, w: const) { match MatMul(x, w) rewrite Gemm(x, Transpose(w), transB=1) }"
    scale = """rule S(x, w: const) {
      match Gemm(x, w, transB=1) rewrite Gemm(x, w * 2, transB=1, alpha=0.5) }"""
    first = rewrite_dsl.optimize(large(8), rewrite_dsl.parse_rules(turn))
    second = rewrite_dsl.optimize(first, rewrite_dsl.parse_rules(scale))
    assert second.report.fired == {"S": 1}
    for result in (second, first):
        assert_equivalent(large(8), result.model)


def test_changes_to_a_results_model_reach_the_next_run():
    first = rewrite_dsl.optimize(large(2), FUSE)
    first.model.doc_string = "edited"
    assert rewrite_dsl.optimize(first, SPLIT).model.doc_string == "edited"


@pytest.mark.parametrize(("rows", "fires"), [(1, 1), (9, 0)])
def test_a_veto_compares_costs(rows, fires):
    rules = rewrite_dsl.parse_rules("""rule Regroup(a, b, c) {
      match MatMul(a, MatMul(b, c)) rewrite MatMul(MatMul(a, b), c) }""")
    model = model_of(f"""(float[{rows},4] a, float[4,4] b, float[4,4] c) => (float[{rows},4] y)
      {{ m = MatMul(b, c) y = MatMul(a, m) }}""")

    def is_dearer(match):
        def cost(nodes):
            assert [node.op_type for node in nodes] == ["MatMul"] * 2
            return sum(math.prod(match.tensors[node.output[0]].shape) for node in nodes)

        return cost(match.replacement) >= cost(match.nodes)

    assert len(rewrite_dsl.optimize(model, rules, veto=is_dearer).report.rewrites) == fires


def test_a_strict_run_raises_with_its_report():
    rules = FUSE + rewrite_dsl.parse_rules("target t { supports Relu }")
    with pytest.raises(rewrite_dsl.UnsupportedError, match="t lacks MatMul") as caught:
        rewrite_dsl.optimize(large(2), rules, target="t", strict=True)
    assert caught.value.report.fired == {"Fuse": 1}
