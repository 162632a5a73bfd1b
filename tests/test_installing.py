"""What the package declares, and what it says beside another build of onnxruntime."""

import ast
import re
import shlex
import sys
import tomllib

import pytest
from click.testing import CliRunner

from rewrite_dsl.cli import command
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
BLOCK = str(ROOT / "examples/block.onnxtxt")
RUNNING = [
    ["verify", "my.rules", "--examples", "1", "--jobs", "1"],
    ["lint", "my.rules"],
    ["compare", BLOCK, BLOCK, "--quiet"],
    ["optimize", BLOCK, "-o", "out.onnx", "--check"],
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.split(".")[0]


def test_what_is_imported_is_what_is_declared():
    optional = {
        ("ir_pass.py", "onnx_ir"),
        ("ir_models.py", "onnx_ir"),
        ("model.py", "onnx_ir"),  # for types only
        ("testing.py", "pytest"),
        ("solver.py", "z3"),
        ("openvino.py", "openvino"),
        ("protocol.py", "pygls"),
        ("protocol.py", "lsprotocol"),
    }
    imported = {
        {"google": "protobuf"}.get(name, name)
        for path in (ROOT / "rewrite_dsl").rglob("*.py")
        for name in imports_of(path)
        if name not in {*sys.stdlib_module_names, "rewrite_dsl"}
        and (path.name, name) not in optional
    }
    assert imported == {entry.split(">=")[0] for entry in PROJECT["dependencies"]}


def test_the_readme_installs_all_but_onnxruntime_beside_another_build():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (listed,) = re.findall(r"^pip install (.*) && pip install --no-deps \.$", readme, re.MULTILINE)
    wanted = [entry for entry in PROJECT["dependencies"] if not entry.startswith("onnxruntime")]
    assert shlex.split(listed) == wanted


@pytest.fixture
def complaints(tmp_path, monkeypatch):
    """What a command prints on stderr, once a package that has this folder is installed."""

    def run(arguments, package, folder="onnxruntime"):
        info = tmp_path / "site" / f"{package.replace('-', '_')}-1.2.3.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.2.3\n")
        (info / "top_level.txt").write_text(folder)
        (tmp_path / "my.rules").write_text("rule R(x: float32) { match Neg(Neg(x)) rewrite x }")
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.chdir(tmp_path)
        result = CliRunner().invoke(command, arguments)
        assert result.exit_code == 0, result.output
        return result.stderr

    return run


@pytest.mark.parametrize("arguments", RUNNING, ids=lambda arguments: arguments[0])
def test_commands_that_run_models_warn_once_with_the_cure(complaints, arguments):
    warning, *cure = complaints(arguments, "onnxruntime-gpu").splitlines()
    assert warning.startswith("warning: onnxruntime and onnxruntime-gpu ")
    assert cure == [
        "  pip uninstall -y onnxruntime onnxruntime-gpu",
        "  pip install onnxruntime-gpu==1.2.3",
    ]


@pytest.mark.parametrize(
    ("package", "folder", "warns"),
    [
        ("onnxruntime-openvino", "onnxruntime", True),
        ("ort-nightly-gpu", "onnxruntime", True),
        ("onnxruntime-genai", "onnxruntime_genai", False),
        ("onnxruntime", "onnxruntime", False),
    ],
)
def test_a_rival_is_whatever_has_the_same_import_name(complaints, package, folder, warns):
    assert bool(complaints(RUNNING[1], package, folder)) == warns


def test_rewriting_alone_does_not_warn(complaints):
    assert not complaints(["optimize", BLOCK, "-o", "out.onnx"], "onnxruntime-gpu")
