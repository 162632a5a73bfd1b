"""Operators that onnxruntime runs by expanding their definition."""

import pytest

from tests.support import operators, rewritten

SWISH = "rule S(x: float32) { match x * Sigmoid(x) rewrite Swish(x) }"
MODEL = "(float[3] x) => (float[3] y) { s = Sigmoid(x) y = Mul(x, s) }"


@pytest.mark.parametrize(("opset", "written"), [(24, 1), (25, 0), (28, 0)])
def test_it_is_written_only_where_the_runtime_accepts_the_definition(opset, written):
    assert operators(rewritten(MODEL, SWISH, opset).model)["Swish"] == written
