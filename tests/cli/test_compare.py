import numpy as np
import pytest
from click.testing import CliRunner

from rewrite_dsl.cli.compare import command

HEADER = '<ir_version: 10, opset_import: ["" : 20]> g (float[N] x) => (float[N] y)'


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, body in {
        "exact": "y = Gelu(x)",
        "tanh": '["\x1b[2J\nEqual"] y = Gelu<approximate = "tanh">(x)',
        "unknown": "y = Unknown(x)",
    }.items():
        (tmp_path / f"{name}.onnxtxt").write_text(f"{HEADER} {{ {body} }}")
    return lambda a, b, *flags: CliRunner().invoke(
        command, [f"{a}.onnxtxt", f"{b}.onnxtxt", *flags], color=True
    )


def test_equal(run):
    result = run("exact", "exact", "--dim", "N=9")
    assert result.exit_code == 0
    assert result.output.startswith("Equal") and "N=9" in result.output and "atol" in result.output


def test_different_with_names_made_safe(run):
    result = run("exact", "tanh")
    assert result.exit_code == 1 and "First differing value: `y`" in result.output
    assert "[2J" in result.output and "\x1b" not in result.output and "\nEqual" not in result.output


def test_untested_is_a_failure(run):
    result = run("unknown", "unknown")
    assert result.exit_code == 1 and result.output.startswith("Untested")


def test_flags_override_the_tolerance_and_the_inputs(run):
    assert run("exact", "tanh", "--atol", "0.01").exit_code == 0
    np.savez("zero.npz", x=[0.0])
    np.savez("two.npz", x=[2.0])
    assert run("exact", "tanh", "--inputs", "zero.npz").exit_code == 0
    assert run("exact", "tanh", "--inputs", "zero.npz", "--inputs", "two.npz").exit_code == 1
    assert run("exact", "tanh", "--inputs", "two.npz", "--rtol", "0.01").exit_code == 0


@pytest.mark.parametrize(
    "flags",
    ["--dim N", "--dim N=-1", "--dim =3", "--dim N=1 --dim N=2", "--atol -1", "--inputs none.npz"],
)
def test_bad_flags(run, flags):
    assert run("exact", "exact", *flags.split()).exit_code == 2
