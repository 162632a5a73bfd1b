import onnx

from tests.support import rewritten


def test_an_integer_output_that_becomes_constant_is_valid_before_opset_9():
    model = "(float[2, 3] x) => (int64[2] y) { y = Shape(x) }"
    result = rewritten(model, "rule S(x) { match Shape(x) rewrite shape(x) }", opset=8)
    assert result.report.fired == {"S": 1}
    onnx.checker.check_model(result.model, full_check=True)
