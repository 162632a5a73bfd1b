"""What the summary of `optimize` tells a deployer."""

import shlex

import onnx
import pytest
from click.testing import CliRunner

from rewrite_dsl import cli, optimize, parse_rules
from tests.support import model_of

ATTENTION = """(float[1,2,3,4] q, float[1,2,4,3] k, float[1,2,3,4] v) => (float[1,2,3,4] y) {
  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
NORM = """(float[2,4] x, float[4,4] w) => (float[2,4] y)
  <int64[1] last = {-1}, float eps = {1e-5}, float two = {2}, float back = {-0.5}> { %s }"""
RMS = "s = Pow(d, two)  v = ReduceMean(s, last)  e = Add(v, eps)  r = Sqrt(e)  y = Div(d, r)"


def summary(tmp_path, text, *flags, opset=18):
    onnx.save(model_of(text, opset), source := tmp_path / "a model.onnx")
    arguments = ["optimize", str(source), "-o", str(tmp_path / "out.onnx"), *flags]
    return CliRunner().invoke(cli.command, arguments, catch_exceptions=False).output


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        (f"d = Relu(x)  {RMS}", ["RMS norm"]),
        (f"m = ReduceMean(x, last)  d = Sub(x, m)  {RMS}", ["layer norm"]),
        ("s = Mul(x, x)  v = ReduceMean(s, last)  r = Pow(v, back)  y = Mul(x, r)", ["RMS norm"]),
        ("s = Mul(x, x)  v = ReduceSum(s, last)  r = Sqrt(v)  y = Div(x, r)", []),
        ("s = MatMul(x, w)  y = Softmax(s)", []),
    ],
)
def test_norms_are_told_by_their_outline(body, kinds):
    report = optimize(model_of(NORM % body, 18), parse_rules("")).report
    assert [block.kind for block in report.unfused] == kinds


def test_the_command_for_an_unfused_block_explains_the_same_run(tmp_path):
    text = summary(tmp_path, ATTENTION, "--opset", "23", "--runtime-version=1.23.0", "--strict")
    assert "unfused" not in text
    text = summary(tmp_path, ATTENTION, "--opset=20", "--naming", "value", "--trust-shapes")
    assert "1 attention block stayed unfused, at 'p'. To see why:" in text
    (command,) = (shlex.split(line) for line in text.splitlines() if " explain " in line)
    assert command[3:] == ["--rule", "Attention", "--opset", "20", "--trust-shapes"]
    assert "opset 23" in CliRunner().invoke(cli.command, command[1:], catch_exceptions=False).output


def test_a_new_attention_is_named_and_must_be_quantized_first(tmp_path):
    assert "quantize" not in summary(tmp_path, ATTENTION)
    text = summary(tmp_path, ATTENTION, "--opset", "23")
    assert "Operators new to this model: Attention, Transpose." in text and "quantize first" in text


def test_what_a_conversion_brings_in_is_new_too():
    text = "(float[1,1,2,2] x, float[4] s) => (float[1,1,?,?] y) { y = Upsample(x, s) }"
    assert "Resize" in optimize(model_of(text, 9), opset=13).report.new_operators
