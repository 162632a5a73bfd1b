import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import assert_equivalent, model_of, operators, rewritten, session


def test_an_integer_output_that_becomes_constant_is_valid_before_opset_9():
    model = "(float[2, 3] x) => (int64[2] y) { y = Shape(x) }"
    result = rewritten(model, "rule S(x) { match Shape(x) rewrite shape(x) }", opset=8)
    assert result.report.fired == {"S": 1}
    onnx.checker.check_model(result.model, full_check=True)


def version_3(text, opset=8):
    return model_of(f'<ir_version: 3, opset_import: ["" : {opset}]> g {text}')


RESHAPE = "{ n = Shape(like) r = Reshape(x, n) y = Add(r, like) }"


@pytest.mark.parametrize("opset", [7, 8])
def test_ir_version_3_is_left_for_a_new_integer_constant(opset):
    model = version_3(f"(float[2,3] x, float[3,2] like) => (float[3,2] y) {RESHAPE}", opset)
    result = rewritten(model, None).model
    assert (result.ir_version, operators(result)) == (4, {"Reshape": 1, "Add": 1})


def test_but_not_if_that_would_make_weights_overridable():
    inputs = "float[2,3] x, float[3,2] like = {1,2,3,4,5,6}"
    model = version_3(f"({inputs}) => (float[3,2] y) {RESHAPE}")
    result = rewrite_dsl.optimize(model)
    assert_equivalent(model, result.model, [{"x": np.ones((2, 3), "f")}])
    assert result.model.ir_version == 3 and "Shape" not in operators(result.model)


def test_an_integer_that_no_float_holds_becomes_a_weight():
    model = version_3("(int64[1] x, float[1] w = {1}) => (int64[1] y) { y = Neg(x) }")
    rules = rewrite_dsl.parse_rules(f"rule R(x) {{ match Neg(x) rewrite x + {2**53 + 1} }}")
    result = rewrite_dsl.optimize(model, rules).model
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in session(result).get_inputs()] == ["x"]
    assert session(result).run(None, {"x": np.array([0])})[0] == 2**53 + 1
