"""The language server: its findings on text as it is typed, and a session with a real editor."""

import contextvars
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rewrite_dsl.authoring.server import names
from rewrite_dsl.authoring.server.document import Document
from rewrite_dsl.diagnostics import Position
from rewrite_dsl.loading.ruleset import parse_rules
from rewrite_dsl.verification import pool
from tests.support import ROOT

TEXT = """import "default/common.rules"

# Half of a value.
pattern half(x) = x * 0.5

rule First(x: floating[N, _], alpha: attr) {
  let y = LeakyRelu(half(x), alpha=alpha)
  match y
  where fits(x, y) and N > 0
  rewrite LeakyRelu(x, alpha=alpha) * 0.5
}

rule Second(x, spare) { match Rellu(x) rewrite x }
"""


def opened(text, path=None, unsaved=None):
    document = Document(path, None, {} if unsaved is None else unsaved)
    document.update(text)
    return document


def findings(document):
    return sorted(
        (d.position.line, d.position.column, d.severity, d.message) for d in document.diagnostics
    )


def place(document, word, shift=1):
    before = document.source.text[: document.source.text.rindex(word) + shift].split("\n")
    return Position(document.source, len(before), len(before[-1]) + 1)


def test_errors_and_quick_findings():
    assert [(line, kind, text.split(":")[0]) for line, _, kind, text in findings(opened(TEXT))] == [
        (13, "warning", "unused parameter"),
        (13, "error", "unknown operator `Rellu`; did you mean `Relu`?"),
    ]
    assert "impossible condition" in findings(opened(TEXT.replace("N > 0", "N < 0")))[0][3]


def test_typing_gives_what_opening_gives_and_survives_every_prefix():
    typed = opened("")
    edits = [TEXT[:end] for end in range(0, len(TEXT), 7)] + [TEXT, "\n\n" + TEXT]
    edits += [TEXT.replace("half(x) =", "half(x, y) ="), TEXT.replace("Second", "First"), TEXT]
    for text in edits:
        typed.update(text)
        assert findings(typed) == findings(opened(text)), text
        end = place(typed, "", 0)
        assert names.offered_at(typed, end)
        names.named_at(typed, end)


@pytest.mark.parametrize(
    ("word", "shown", "line"),
    [
        ("half(x),", "Half of a value.", 4),
        ("LeakyRelu", "From opset", None),
        ("alpha=alpha", "Coefficient of leakage", None),
        ("alpha) *", "alpha: attr", 6),
        ("y) and", "let y = LeakyRelu", 7),
        ("N > 0", "a size in [N, _]", 6),
    ],
)
def test_what_a_name_stands_for(word, shown, line):
    document = opened(TEXT)
    entry = names.named_at(document, place(document, word))
    assert shown in entry.signature + entry.text
    assert (entry.position and entry.position.line) == line


def test_an_imported_name_leads_to_its_file():
    document = opened(TEXT)
    entry = names.named_at(document, place(document, "fits"))
    assert "broadcasting" in entry.text
    assert entry.position.source.lines[entry.position.line - 1].startswith("def fits(")


def test_a_call_offers_its_attributes_first_in_text_that_does_not_parse():
    document = opened("rule R(x) { match Conv(x, w, ")
    offered = [entry.name for entry in names.offered_at(document, place(document, "", 0))]
    assert offered[:2] == ["auto_pad", "dilations"] and {"x", "rank", "Relu"} < {*offered}


def test_an_import_is_read_as_the_editor_has_it(tmp_path):
    (tmp_path / "a.rules").write_text("pattern p(x) = Relu(x)")
    unsaved, text = {}, 'import "a.rules"\nrule R(x) { match q(x) rewrite x }'
    document = opened(text, tmp_path / "b.rules", unsaved)
    assert "unknown function or pattern `q`" in findings(document)[0][3]
    unsaved[tmp_path / "a.rules"] = "pattern q(x) = Rellu(x)"
    document.update(text)
    assert [(line, "a.rules:1" in message) for line, _, _, message in findings(document)] == [
        (1, True)
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim")
def test_through_neovim(tmp_path):
    (tmp_path / "pieces.rules").write_text("\npattern negated(x) = Neg(x)\n")
    (tmp_path / "my.rules").write_text(
        'import "pieces.rules"\n\nrule Odd(x: float32) {\n'
        'annotate k = "😀" match   Tnah(negated(x))\nrewrite Tanh(x) }\n',
        "utf-8",
    )
    script = Path(__file__).with_name("neovim.lua")
    subprocess.run(
        ["nvim", "--headless", "--clean", "-n", "-c", f"luafile {script}"],
        cwd=tmp_path,
        env={
            **os.environ,
            "PYTHON": sys.executable,
            "PYTHONPATH": str(ROOT),
            "XDG_CACHE_HOME": str(tmp_path),
        },
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=300,
    )
    seen = json.loads((tmp_path / "seen.json").read_text("utf-8"))
    assert seen["fault"] == ""
    assert "did you mean `Tanh`" in seen["errors"][0] and not seen["repaired"]
    assert "hyperbolic tangent" in seen["hover"]
    assert seen["definition"]["uri"].endswith("/pieces.rules")
    assert seen["definition"]["range"]["start"] == {"line": 1, "character": 8}
    assert {"Tanh", "negated", "x"} < {*seen["offered"]} and seen["outline"] == "Odd"
    assert [text.split()[0] for text in seen["verdicts"]] == ["refuted", "refuted"]
    assert "Model:" in seen["shown"][0]
    assert "\n  match Tanh(negated(x))\n  rewrite Tanh(x)\n}\n" in (
        tmp_path / "my.rules"
    ).read_text("utf-8")


def test_a_check_ends_when_the_server_stops_waiting_for_it():
    rules = parse_rules("rule R(x: float32) { match Neg(Neg(x)) rewrite x }")
    with pool.stopped_on_leaving():
        context = contextvars.copy_context()  # as `asyncio.to_thread` takes it
    (verdict,) = context.run(pool.verify, rules)
    assert verdict.status == "untested" and "interrupted" in verdict.reason
