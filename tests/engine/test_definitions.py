"""InlineDefinitions: a node that no rule lowers is written out by its function."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import defs, numpy_helper
from onnx.reference import ReferenceEvaluator

import rewrite_dsl
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.targets.target import Without
from tests.support import assert_equivalent, model_of, operators, outline, session

BY_DEFINITION = RuleSet((), ("InlineDefinitions",))


def without_last(model, rules=BY_DEFINITION):
    node = model.graph.node[-1]
    op = ".".join(filter(None, (node.domain, node.op_type)))
    return rewrite_dsl.optimize(model, rules, target=Without(lambda node: node.op == op))


@pytest.mark.parametrize("opset", [9, 13, 18])
def test_a_function_of_a_later_opset_is_converted(opset):
    model = model_of("(float[N] x) => (float[N] y) { y = Shrink <bias = 0.1> (x) }", opset)
    result = without_last(model).model
    assert not {"Shrink", "CastLike"} & set(operators(result))
    assert_equivalent(model, result)


def test_an_output_after_omitted_ones_keeps_its_place():
    model = model_of(
        "(float[1,2,3,4] q) => (float[1,2,3,4] y, float[1,2,3,3] scores)"
        ' { y, "", "", scores = Attention (q, q, q) }',
        23,
    )
    result = without_last(model).model
    assert "Attention" not in operators(result)
    assert_equivalent(model, result)


def test_a_definition_that_is_ill_typed_is_not_written():
    model = model_of(
        "(double[2,2] x) => (double[2,2] y) { y = MeanVarianceNormalization <axes = [0]> (x) }"
    )
    assert [node.op for node in without_last(model).report.unsupported] == [
        "MeanVarianceNormalization"
    ]


def test_the_model_s_own_function_gets_the_call_s_attributes():
    model = model_of(
        """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[N] x) => (float[N] y) { y = local.F <slope = 0.5> (x) }
        <domain: "local", opset_import: ["" : 18]>
        F <slope> (a) => (b) { b = LeakyRelu <alpha : float = @slope> (a) }"""
    )
    assert outline(without_last(model).model) == "y = LeakyRelu(x, alpha=0.5)"


def test_an_extern_operator_leaves_only_its_meaning():
    model = model_of(
        """<ir_version: 10, opset_import: ["" : 18, "acme" : 1]>
        g (float[N] x) => (float[N] y) { y = acme.Twice (x) }"""
    )
    declared = rewrite_dsl.parse_rules("extern op acme.Twice(x) = x + x")
    assert outline(without_last(model, declared + BY_DEFINITION).model) == "y = Add(x, x)"


def as_array(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)


def outputs(model, feed):
    try:
        return session(model).run(None, feed)
    except Exception:  # onnxruntime lacks the newest opsets and many types
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, feed)


@pytest.mark.slow
def test_onnx_s_own_cases_by_definition_and_by_rule():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    by_rule = RuleSet(tuple(r for r in rewrite_dsl.load_rules("default") if r.stage == "lower"), ())
    compared = {"definition": 0, "rule": 0}
    for case in cases:
        node, *others = case.model.graph.node
        if others or node.domain or node.op_type == "Bernoulli" or not defs.has(node.op_type):
            continue
        for way, rules in (("definition", BY_DEFINITION), ("rule", by_rule)):
            result = without_last(case.model, rules)
            if not result.report.rewrites:
                continue
            onnx.checker.check_model(result.model, full_check=True)
            inputs, expected = (list(map(as_array, side)) for side in case.data_sets[0])
            feed = dict(zip((info.name for info in case.model.graph.input), inputs, strict=True))
            for have, want in zip(outputs(result.model, feed), expected, strict=True):
                assert (have.dtype, have.shape) == (want.dtype, want.shape), (case.name, way)
                rtol = {"bfloat16": 2e-2, "float16": 2e-3}.get(want.dtype.name, 1e-4)
                np.testing.assert_allclose(
                    have.astype("d"), want.astype("d"), rtol, rtol / 10, err_msg=case.name
                )
            compared[way] += 1
    assert compared["definition"] > 450
    assert compared["rule"] > 240
