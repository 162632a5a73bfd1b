"""Which runtime a comparison uses. None of this needs OpenVINO."""

import pytest

from rewrite_dsl import UsageError, optimize, parse_rules
from rewrite_dsl.comparison import compare
from rewrite_dsl.runtime import backends
from rewrite_dsl.runtime.isolated import Isolation
from tests.support import model_of

TWICE = model_of("(float[2] x) => (float[2] y) { a = Neg(x)  y = Neg(a) }")


@pytest.mark.parametrize(
    ("text", "name", "runtime"),
    [
        ("", "ort-cuda", "onnxruntime"),
        ("", "openvino", "openvino"),
        ("target edge extends openvino { lacks Erf }", "edge", "openvino"),
        ("target openvino { supports Neg }", "openvino", "onnxruntime"),
    ],
)
def test_a_target_runs_where_the_one_that_it_extends_does(text, name, runtime):
    assert backends.for_target(name, parse_rules(text).targets) == runtime


def test_a_users_target_called_openvino_hides_the_built_in_one():
    rules = parse_rules("target openvino extends onnx { lacks Neg }")
    assert len(optimize(TWICE, rules, target="openvino").report.unsupported) == 2


@pytest.mark.parametrize("op", ["Det", "ai.onnx.ml.Binarizer"])
def test_openvino_lacks_what_it_cannot_read(op):
    model = model_of(f"(float[2,2] x) => (float y) {{ y = {op}(x) }}")
    found = [optimize(model, target=name).report.unsupported for name in ("onnx", "openvino")]
    assert [[node.op for node in nodes] for nodes in found] == [[], [op]]


def test_a_check_without_the_runtime_is_no_pass(monkeypatch):
    monkeypatch.setattr(Isolation, "_import_error", lambda _: "No module named 'openvino'")
    result = optimize(TWICE, target="openvino").check()
    assert result.verdict == "untested" and "`pip install openvino`" in result.reason


def test_an_unknown_runtime_is_refused():
    with pytest.raises(UsageError, match="onnxruntime or openvino, not on 'os'"):
        compare(TWICE, TWICE, runtime="os")
