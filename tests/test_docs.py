"""Every example in the README and the docs, run in order, a page at a time.

Each page starts in an empty folder with a copy of `examples/`. A block's tag says what to do:

    rules      must load; with `error`, must be refused
    python     must run, in one namespace for the page
    console    each `$ command` must exit 0, or N with `exit=N`, and print any lines below it
    output     is what the python block above it printed

With `file=NAME`, a block of any tag is saved under that name, and python is not run. In expected
output `...` stands for any text. Other tags, such as `sh` and `text`, are not run.
"""

import contextlib
import doctest
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

import rewrite_dsl
from rewrite_dsl.cli import command
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLOW = {"laws.md", "tutorial.md"}  # they verify at full length
FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def assert_shows(expected, printed):
    expected, printed = (
        re.sub(r" +$", "", t, flags=re.M).strip() + "\n" for t in (expected, printed)
    )
    fits = doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS)
    assert fits, f"the page shows:\n{expected}\nbut this is printed:\n{printed}"


def run(line):
    """The exit status and the output. Our own command runs in this process, to save its start."""
    words = shlex.split(line, comments=True)
    if words[0] == "rewrite-dsl" and not {"|", "&&", ";", "<"} & set(words):
        saved = words[-1] if words[-2] == ">" else None
        arguments = words[1 : -2 if saved else None]
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        if saved:
            Path(saved).write_bytes(result.stdout_bytes)
        return result.exit_code, result.stderr if saved else result.output
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(line, shell=True, capture_output=True, text=True, env=environment)
    return done.returncode, done.stdout + done.stderr


def run_console(text, status):
    before, *commands = re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)
    assert not before.strip(), "a console block starts with `$ `"
    for entry in commands:
        line, _, expected = entry.partition("\n")
        code, printed = run(line)
        assert code == status, f"`{line}` exits {code}:\n{printed}"
        if expected.strip():
            assert_shows(expected, printed)


def run_page(text, name):
    namespace, printed = {"__name__": "page"}, io.StringIO()
    for block in FENCE.finditer(text):
        tag, body = block[2], textwrap.dedent(block[4])
        flags = dict(word.partition("=")[::2] for word in block[3].split())
        line = text.count("\n", 0, block.start()) + 1
        try:
            if file := flags.get("file"):
                Path(file).parent.mkdir(parents=True, exist_ok=True)
                Path(file).write_text(body, encoding="utf-8")
            if tag == "rules":
                refusal = pytest.raises(rewrite_dsl.RuleError)
                with refusal if "error" in flags else contextlib.nullcontext():
                    rewrite_dsl.load_rules(file) if file else rewrite_dsl.parse_rules(body)
            elif tag == "python" and not file:
                with contextlib.redirect_stdout(printed := io.StringIO()):
                    exec(compile("\n" * line + body, name, "exec"), namespace)
            elif tag == "output":
                assert_shows(body, printed.getvalue())
            elif tag == "console":
                run_console(body, int(flags.get("exit", 0)))
        except Exception as error:
            error.add_note(f"in the block at {name}:{line}")
            raise


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.slow] * (p.name in SLOW), id=p.name) for p in PAGES],
)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    run_page(page.read_text(encoding="utf-8"), page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for file, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / file if file else page
        assert path.exists(), file
        assert not heading or heading in anchors(path), f"{file}#{heading}"


@pytest.mark.parametrize(
    "block",
    [
        "```rules\nrule A(x) { match Rellu(x) rewrite x }\n```",
        "```python\nprint(1)\n```\n```output\n2\n```",
        "```console\n$ rewrite-dsl --version\nanother tool\n```",
        "```console\n$ rewrite-dsl list nothing\n```",
    ],
)
def test_a_wrong_example_fails(block):
    with pytest.raises((AssertionError, rewrite_dsl.RuleError)):
        run_page(block, "page")


def test_every_flag_is_documented():
    page = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    for name in command.list_commands(None):
        section = page.split(f"\n## {name}\n")[1].split("\n## ")[0] + page.split("\n## ")[1]
        flags = [p.opts[-1] for p in command.get_command(None, name).params]
        assert [flag for flag in flags if flag[0] == "-" and flag not in section] == [], name


def test_the_catalogue_is_in_step():
    script = [sys.executable, ROOT / "scripts/generate_catalogue.py", "--check"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
