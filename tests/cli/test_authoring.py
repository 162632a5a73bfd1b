"""explain, draft, lint and list, and what every command shares."""

import os
import subprocess
import sys

import onnx
import pytest
from click.testing import CliRunner

from rewrite_dsl.cli import command
from tests.support import ROOT, model_of

BLOCK = str(ROOT / "examples/block.onnxtxt")
CAP = "rule Cap(x) {\n  match Tanh(x / 20)\n  rewrite x\n}\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.rules").write_text(CAP)
    return tmp_path


def run(*arguments, **options):
    return CliRunner().invoke(command, arguments, catch_exceptions=False, **options)


@pytest.mark.parametrize(
    "flags", ["--rule my.rules", "--rule Cap --rules my.rules", "--rule my.rules --rules default"]
)
def test_explain_names_the_place_the_line_and_the_difference(flags):
    result = run("explain", BLOCK, *flags.split())
    assert result.exit_code == 0
    assert result.output.splitlines()[:4] == [
        "Cap (my.rules:1) does not fire.",
        "",
        "1 miss where 2 nodes fit, at Tanh '/cap/Tanh'",
        "  my.rules:2: wanted 20, found 30, at Div '/cap/Div'",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rule Cap", "load its file with --rules FILE"),
        ("--rule LayerNrom", "did you mean `LayerNorm`"),
        ("--rule LayerNorm --rules my.rules", "use --rules my.rules --rules default"),
        ("--rule LayerNorm --disable LayerNorm", "--disable leaves out"),
        ("--rule FoldConstants", "engine pass"),
        ("--rule other.rules", "other.rules: no such file"),
        ("--rule my.rules --node nowhere", "no node is called 'nowhere'"),
    ],
)
def test_explain_says_what_to_do_about_a_bad_name(flags, message):
    result = run("explain", BLOCK, *flags.split())
    assert result.exit_code == 2 and message in result.stderr


def test_explain_notices_that_the_built_in_rules_would_help(folder):
    (folder / "my.rules").write_text("rule R(x, w: const) { match MatMul(Gelu(x), w) rewrite x }")
    assert "add `--rules default`" in run("explain", BLOCK, "--rule", "my.rules").output


def test_freezing_defaults(folder):
    old = "(float[2] x, float w) => (float[2] y) <float w = {20}> {a = Div(x, w) y = Tanh(a)}"
    onnx.save(model_of(old), "old.onnx")
    for arguments, without, with_flag in [
        ("explain old.onnx --rule my.rules", "a caller can override", "fires 1 time"),
        ("optimize old.onnx --rules my.rules -o out.onnx", "--freeze-defaults", "Cap"),
        ("draft old.onnx --to y --from x", "x / w", "x / 20.0"),
    ]:
        assert without in run(*arguments.split()).output
        assert with_flag in run(*arguments.split(), "--freeze-defaults").output


def test_names_reach_the_terminal_as_text():
    model = onnx.load(BLOCK)
    for node in model.graph.node:
        node.name += "\x1b[2J\nfake"
        for names in (node.input, node.output):
            names[:] = [name.replace("shrunk", "a\x1b[2J\nfake") for name in names]
    onnx.save(model, "m.onnx")
    for arguments in ["explain m.onnx --rule my.rules", "draft m.onnx --from logits --to y"]:
        output = run(*arguments.split(), color=True, env={"NO_COLOR": None}).output
        assert "\x1b[2J" not in output and "\nfake" not in output and "Tanh" in output


@pytest.mark.parametrize("starts", ["--from hidden gate", "--from=hidden --from gate"])
def test_draft_takes_several_values(starts):
    result = run("draft", BLOCK, *starts.split(), "--to", "activated", "--name", "Gate")
    assert "match hidden * gate * 0.5\n  rewrite custom.Gate(hidden, gate)" in result.stdout


def test_draft_prints_nothing_on_bad_input():
    result = run("draft", BLOCK, "--from", "y", "--to", "hidden")
    assert (result.exit_code, result.stdout) == (2, "")


def test_lint_exit_status(folder):
    (folder / "parts.rules").write_text("pattern p(x, y) = Neg(x)")
    result = run("lint", "parts.rules", "-q")
    assert result.exit_code == 1
    assert result.output.startswith("parts.rules:1:14: warning: unused parameter")
    assert run("lint", "my.rules").output == "No findings in 1 rule.\n"
    assert run("lint", "missing.rules").exit_code == 2


def test_list_shows_comment_source_and_targets(folder):
    (folder / "my.rules").write_text("""# Both ways.
        rule A(x) { match Erf(x) rewrite Gelu(x) rewrite com.microsoft.Gelu(x) }
        rule B(x) { match Erf(x) rewrite com.microsoft.Gelu(x) }""")
    assert run("list", "my.rules").output.splitlines() == [
        "A  my.rules:2  [onnx from opset 20, ort]",
        "    Both ways.",
        "B  my.rules:3  [ort]",
    ]


def test_html_report_and_quiet(folder):
    for flags in (["-q", "optimize"], ["optimize", "--quiet"]):
        result = run(*flags, BLOCK, "-o", "out.onnx", "--report", "r.html", "--check")
        assert (result.exit_code, result.output) == (0, "")
    assert "/norm/Sqrt" in (folder / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", command.list_commands(None))
def test_help_has_an_example(name):
    assert f"rewrite-dsl {name} " in run(name, "--help").output.partition("Example:")[2]


def imported_by(*arguments):
    line = [sys.executable, "-X", "importtime", "-m", "rewrite_dsl", *arguments]
    done = subprocess.run(
        line, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": ROOT}
    )
    assert done.returncode == 0, done.stderr
    return {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}


def test_commands_import_only_what_they_need():
    for arguments in (["--help"], ["--version"], ["fmt", "my.rules"]):
        assert not {"onnx", "numpy", "rich"} & imported_by(*arguments)
    loaded = imported_by("optimize", BLOCK, "-o", "out.onnx")
    assert "onnx" in loaded
    assert not {"rich", "onnxruntime", "hypothesis", "rewrite_dsl.authoring.explain"} & loaded


SLOW_COMMAND = """
import sys, threading, time
from rewrite_dsl.cli import command, terminal, list_rules
terminal._PATIENCE = 0
def work(**_):
    with terminal.progress("Working", 2) as advance:
        advance()
        while threading.active_count() > 1 and "rich" not in sys.modules:  # until the bar is begun
            time.sleep(0.01)
    terminal.show("done", fg="red")
list_rules.command.callback = work
command()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("flags", "no_color"), [([], ""), ([], "1"), (["-q"], "")])
def test_on_a_terminal(flags, no_color):
    screen, keyboard = os.openpty()
    environment = {**os.environ, "PYTHONPATH": ROOT, "TERM": "xterm", "NO_COLOR": no_color}
    line = [sys.executable, "-c", SLOW_COMMAND, "list", *flags]
    with subprocess.Popen(line, stdout=keyboard, stderr=keyboard, env=environment):
        os.close(keyboard)
        shown = b""
        while b"done" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert (b"Working" in shown) == (not flags)
    assert (b"\x1b[3" in shown) == (not no_color)
