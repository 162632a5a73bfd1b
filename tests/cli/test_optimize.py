"""The `optimize` command."""

import json
import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from rewrite_dsl.cli import command
from tests.support import ROOT, assert_equivalent, model_of, operators

EXAMPLE = ROOT / "examples" / "block.onnxtxt"
RELU = "(float[2] x) => (float[2] y) { y = Relu (x) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(RELU), "relu.onnx")
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    return tmp_path


def optimize(*arguments):
    return CliRunner().invoke(command, ["optimize", *map(str, arguments)], catch_exceptions=False)


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_the_example_is_fused_and_summarised(folder):
    rules = ["--rules", EXAMPLE.with_name("soft_cap.rules"), "--rules", "default"]
    result = optimize(EXAMPLE, "-o", "out.onnx", *rules, "--report", "report.json")
    assert result.exit_code == 0
    for row in (["SoftCap", "1"], ["Gelu", "0", "1"], ["ReduceMean", "2", "0"], ["All", "21", "5"]):
        assert row in rows(result)
    assert_equivalent(onnx.parser.parse_model(EXAMPLE.read_text()), onnx.load("out.onnx"))
    report = json.loads((folder / "report.json").read_text())
    assert (report["version"], report["fired"]["SoftCap"]) == (1, 1)


def test_only_the_named_rules_run():
    optimize(EXAMPLE, "-o", "out.onnx", "--rules", EXAMPLE.with_name("soft_cap.rules"))
    found = operators(onnx.load("out.onnx"))
    assert (found["SoftCap"], found["Identity"], found["Transpose"]) == (1, 1, 1)


def test_a_rule_that_needs_a_flag_says_which(folder):
    (folder / "my.rules").write_text(
        "rule Mine(x) { match Relu(x) rewrite Gelu(x) rewrite com.microsoft.Gelu(x) }"
    )
    result = optimize("relu.onnx", "-o", "out.onnx", "--rules", "my.rules")
    assert "Mine matched once, and would fire with --opset 20 or with --target ort" in result.stdout
    for flags in (["--opset", "20"], ["--target", "ort"]):
        result = optimize("relu.onnx", "-o", "out.onnx", "--rules", "my.rules", *flags)
        assert ["Mine", "1"] in rows(result)


def test_a_refused_replacement_is_a_warning(folder):
    (folder / "my.rules").write_text("rule Mine(x) { match Relu(x) rewrite Unsqueeze(x, [0]) }")
    result = optimize("relu.onnx", "-o", "out.onnx", "--rules", "my.rules")
    assert result.exit_code == 0
    assert "my.rules:1: warning: Mine refused at 'y'" in result.stderr


def test_a_failed_check_writes_nothing(folder):
    (folder / "my.rules").write_text("rule Wrong(x) { match Relu(x) rewrite Exp(x) }")
    result = optimize("relu.onnx", "-o", "out.onnx", "--rules", "my.rules", "--check")
    assert (result.exit_code, (folder / "out.onnx").read_bytes()) == (1, b"earlier")


def with_weights(path):
    model = model_of("(float[2,64] x) => (float[2,64] y) { t = Transpose (w)  y = MatMul (x, t) }")
    weights = np.random.default_rng(0).standard_normal((64, 64)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return onnx.load(path)


def test_the_output_may_be_the_input_with_external_data_too():
    original = with_weights("big.onnx")
    for _ in range(2):
        assert optimize("big.onnx", "-o", "big.onnx").exit_code == 0
        assert_equivalent(original, onnx.load("big.onnx"))
    assert "Transpose" not in operators(onnx.load("big.onnx"))


def write_bad_inputs(folder):
    with_weights("good.onnx")
    for name, location in (("missing", "gone.bin"), ("short", "cut.bin"), ("leaving", "../w.bin")):
        model = onnx.load("good.onnx", load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    header = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
    shutil.make_archive("torch", "zip", folder, "relu.onnx")
    files = {
        "cut.bin": b"1234",
        "empty.onnx": b"",
        "truncated.onnx": (folder / "relu.onnx").read_bytes()[:30],
        "pointer.onnx": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        "torch.onnx": (folder / "torch.zip").read_bytes(),
        "safe.onnx": len(header).to_bytes(8, "little") + header + bytes(4),
        "loop.onnx": model_of("(float x) => (float y) { y = Add (x, y) }").SerializeToString(),
        "ghost.onnx": model_of("(float x) => (float y) { y = Abs (z) }").SerializeToString(),
        "bad.onnxtxt": b"not a model",
        "typo.rules": b"rule R(x) { match Rellu(x) rewrite x }",
        "endless.rules": b"rule Again(x) { match Relu(x) rewrite Relu(Relu(x)) }",
        "a.rules": b'import "b.rules"',
        "b.rules": b'import "a.rules"',
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent.onnx", ["absent.onnx"]),
        ("empty.onnx", ["empty.onnx", "is empty"]),
        ("truncated.onnx", ["truncated.onnx", "is truncated"]),
        ("pointer.onnx", ["pointer.onnx", "LFS"]),
        ("torch.onnx", ["torch.onnx", "PyTorch"]),
        ("safe.onnx", ["safe.onnx", "safetensors"]),
        ("loop.onnx", ["loop.onnx", "cycle"]),
        ("loop.onnx --opset 21", ["loop.onnx", "cycle"]),
        ("ghost.onnx", ["ghost.onnx", "'z'", "nothing produces"]),
        ("bad.onnxtxt", ["bad.onnxtxt"]),
        ("missing.onnx", ["missing.onnx", "gone.bin"]),
        ("short.onnx", ["short.onnx", "cut.bin"]),
        ("leaving.onnx", ["leaving.onnx", "../w.bin"]),
        ("relu.onnx --rules typo.rules", ["typo.rules:1:19", "did you mean `Relu`"]),
        ("relu.onnx --rules endless.rules", ["Again (endless.rules:1)"]),
        ("relu.onnx --rules a.rules", ["circular import: a.rules -> b.rules -> a.rules"]),
        ("relu.onnx --rules defualt", ["did you mean `default`"]),
        ("relu.onnx --rules relu.onnx", ["relu.onnx", "binary"]),
        ("relu.onnx --disable Nothing", ["Nothing"]),
        ("relu.onnx --opset 3", ["3"]),
        ("relu.onnx --target gpu", ["gpu"]),
        ("relu.onnx --max-rewrites -1", ["--max-rewrites"]),
        ("relu.onnx --report report.txt", ["report.txt", ".json"]),
        ("relu.onnx --report nowhere/report.json", ["nowhere"]),
    ],
)
def test_bad_input_gives_one_message_and_keeps_the_output(folder, arguments, words):
    write_bad_inputs(folder)
    result = optimize(*arguments.split(), "-o", "out.onnx")
    assert result.exit_code == 2
    assert all(word in result.stderr for word in words), result.stderr
    assert result.stderr.lower().count("error:") == 1
    assert (folder / "out.onnx").read_bytes() == b"earlier"
