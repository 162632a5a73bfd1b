"""The options of `optimize` that change a model's opset, interface and files, and the summary."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from rewrite_dsl.cli import command
from tests.support import assert_equivalent, model_of

MODEL = """(float[N, 1, 32] x, float[1] shift = {1}) => (float[N, 1, 31] y) {
  one = Constant<value = float {1}>()  a = Mul(x, one)  b = MatMul(a, w)  c = Add(b, shift)
  d = Relu(c)  y = AveragePool<kernel_shape = [2]>(d) }"""
RULES = """rule Same(x) { match x * 1 rewrite x }
rule Mine(x: floating) { match Relu(x) rewrite Max(x, 0) }"""


@pytest.fixture(autouse=True)
def original(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of(MODEL, 13)
    weights = np.random.default_rng(0).standard_normal((32, 32), "f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "m.onnx")
    Path("my.rules").write_text(RULES)
    return model


def run(flags, start="optimize m.onnx -o out.onnx"):
    arguments = f"{start} --rules my.rules {flags}".split()
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def test_the_summary_counts_no_constants_and_shows_the_sizes():
    lines = run("--report r.json").stdout.splitlines()
    assert ["All", "5", "4"] in [line.split() for line in lines]
    assert not any(line.startswith("Constant") for line in lines)
    before, after = (os.path.getsize(name) / 1000 for name in ("m.onnx", "out.onnx"))
    assert lines[-2:] == [f"Size: {before:.2f} kB before, {after:.2f} kB after", "Wrote out.onnx"]
    assert '"Constant": 1' in Path("r.json").read_text()


def test_the_summary_advises_auto_and_tells_what_it_chose():
    Path("my.rules").write_text(
        "rule A(x) { match Relu(x) rewrite Mish(x) } rule B(x) { match x * 1 rewrite Gelu(x) }"
    )
    assert "--opset auto picks" in run("").stdout
    for flags in ("--opset auto", "--opset auto --then my.rules"):
        said = run(flags).stdout
        assert "Chose opset 18, up from 13, for A.\nHeld back from opset 20, for B: from" in said
        assert "would fire" not in said and "slower at the AveragePool node 'y'" in said
    assert "fires 1 time" in run("--rule A --opset auto --fix N=1", "explain m.onnx").stdout


def test_external_data_is_forced_and_counted_in_the_size(original):
    said = run("--external-data").stdout
    size = os.path.getsize("out.onnx") + os.path.getsize("out.onnx.data")
    assert os.path.getsize("out.onnx.data") == 4096 and f"{size / 1000:.2f} kB after" in said
    assert_equivalent(original, onnx.load("out.onnx"))
    again = run("", "optimize out.onnx -o out.onnx").stdout
    assert f"{size / 1000:.2f} kB before" in again


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("--fix N=2 --external-data --then my.rules", "Output y: float32[2, 1, 31]"),
        ("--from b --to c d --opset auto", "Input b: float32[N, 1, 32]"),
        ("--fix x=2,1,32 --freeze-defaults", "Input x: float32[2, 1, 32]"),
    ],
)
def test_the_check_goes_with_each(flags, line):
    result = run(f"{flags} --check")
    assert result.exit_code == 0 and line in result.stdout and "Equal: " in result.stdout


def test_the_check_of_a_fixed_cut_still_finds_a_wrong_rule():
    Path("my.rules").write_text("rule Wrong(x) { match Relu(x) rewrite Abs(x) }")
    result = run("--fix N=2 --from c --check")
    assert result.exit_code == 1 and "made by rule Wrong" in result.stdout
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--opset newest", "a whole number or auto"),
        ("--fix N", "expected NAME=N"),
        ("--fix x=2x1x32", "did you mean x=2,1,32?"),
        ("--fix x=-1,1,32", "x[AXIS]=N"),
        ("--fix N=1,M=2", "repeat --fix"),
        ("--fix N=1 --fix N=2", "two sizes"),
        ("--fix n=1", "m.onnx: --fix n=1: no input or free dimension is called `n`; did you mean"),
        ("--to shif", "did you mean `shift`"),
        ("--external-data -o out.onnxtxt", "no external data"),
        ("--time", "no effect without --check"),
    ],
)
def test_bad_values(flags, words):
    result = run(flags)
    assert result.exit_code == 2 and words in result.stderr
    assert sorted(os.listdir()) == ["m.onnx", "my.rules"]
