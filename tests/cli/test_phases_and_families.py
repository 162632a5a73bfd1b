"""`--then`, `--functions`, and what the commands print for families and declarations."""

import json
import sys
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

from rewrite_dsl.cli import command
from tests.support import model_of, operators

FILES = {
    "fuse.rules": "rule Fuse(x) { match Max(x, 0) rewrite Relu(x) }",
    "apart.rules": "rule Apart(x) { match Relu(x) rewrite Max(x, 0) }",
    "host.rules": "rule Host(x, k: scalar) { match Max(x, k) where is_zero(k) rewrite Relu(x) }",
    "host_functions.py": "def is_zero(k): return k == 0\nALL = {'is_zero': is_zero}\nN = 1",
    "family.rules": """family f = Abs | Neg | Exp | Sin
      # A kernel.
      extern op acme.K(x) -> [...]
      target npu { supports f }
      rule Over(g: f, x) { match g(Max(x, 0)) rewrite acme.K(x) }""",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    graph = "(float[2] x) => (float[2] y) <float z = {0}> { m = Max(x, z) y = Neg(m) }"
    onnx.save(model_of(graph), "in.onnx")
    for name, text in FILES.items():
        Path(name).write_text(text)
    yield
    sys.modules.pop("host_functions", None)


def run(line):
    return CliRunner().invoke(command, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("flags", "fired"),
    [
        ("", ["Fuse", "Apart"]),
        ("--then fuse.rules", ["Fuse", "Apart", "Fuse"]),
        ("--disable Apart", ["Fuse"]),
        ("--max-rewrites 1", ["Fuse"]),
    ],
)
def test_later_rules_may_undo_earlier_ones(flags, fired):
    phases = f"--rules fuse.rules --then apart.rules {flags}"
    assert run(f"optimize in.onnx -o out.onnx --report r.json {phases}").exit_code == 0
    report = json.loads(Path("r.json").read_text())
    assert [item["rule"] for item in report["rewrites"]] == fired
    assert report["nodes_before"] == {"Max": 1, "Neg": 1}
    assert report["nodes_after"] == operators(onnx.load("out.onnx"))


@pytest.mark.parametrize("name", ["is_zero", "ALL"])
def test_host_functions(name):
    flag = f"--functions host_functions:{name}"
    assert run(f"optimize in.onnx -o out.onnx --rules host.rules {flag}").exit_code == 0
    assert operators(onnx.load("out.onnx")) == {"Relu": 1, "Neg": 1}
    assert "fires 1 time" in run(f"explain in.onnx --rule host.rules {flag}").output
    assert run(f"list host.rules {flag}").output.startswith("Host")


@pytest.mark.parametrize("name", ["host_functions", "host_functions:nil", "host_functions:N"])
def test_a_host_function_that_is_none(name):
    result = run(f"optimize in.onnx -o out.onnx --rules host.rules --functions {name}")
    assert result.exit_code == 2 and name.split(":")[-1] in result.output


@pytest.mark.parametrize("flags", ["", "--target npu --strict"])
def test_explain_shows_the_member_that_the_model_has(flags):
    lines = run(f"explain in.onnx --rule Over --rules family.rules {flags}").output.splitlines()
    assert [line.split()[0] for line in lines if line.startswith("Over")] == ["OverNeg"]
    assert lines[-1] == "No nearer: 3 other members of Over."


def test_list_shows_a_family_once_and_the_declarations():
    assert run("list family.rules").output.splitlines() == [
        "Over (Abs, Neg, Exp, Sin)  family.rules:5  [onnx, ort]",
        "acme.K  family.rules:3  [extern op]",
        "    A kernel.",
        "npu  family.rules:4  [target]",
    ]
