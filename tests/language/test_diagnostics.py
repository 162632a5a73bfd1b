"""Each file in golden/ holds faulty rule text, a line of dashes, and what loading it reports.

To accept new messages, run with UPDATE_GOLDEN=1 and read the diff.
"""

import ast
import os
import re
from pathlib import Path

import pytest

import rewrite_dsl
from tests.support import ROOT

GOLDEN = sorted(Path(__file__).with_name("golden").glob("*.txt"))
DIVIDER = "-" * 20 + "\n"


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_diagnostics(path):
    text, _, expected = path.read_text("utf-8").partition(DIVIDER)
    with pytest.raises(rewrite_dsl.RuleError) as caught:
        rewrite_dsl.parse_rules(text, name="bad.rules", settings={"changed": "high"})
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(f"{text}{DIVIDER}{caught.value}\n", "utf-8")
    assert f"{caught.value}\n" == expected


def messages_in(path):
    """The literal words of each message that a source file passes to `error`."""
    for call in ast.walk(ast.parse(path.read_text())):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "error":
            parts = getattr(call.args[1], "values", [call.args[1]])
            words = [re.escape(part.value) for part in parts if isinstance(part, ast.Constant)]
            yield ".*".join(words)


def test_every_diagnostic_of_the_checker_has_a_golden_file():
    reported = "".join(path.read_text("utf-8").partition(DIVIDER)[2] for path in GOLDEN)
    sources = (ROOT / "rewrite_dsl" / "language").glob("*.py")
    messages = [message for path in sources for message in messages_in(path)]
    assert len(messages) > 40
    assert [message for message in messages if not re.search(message, reported)] == []
