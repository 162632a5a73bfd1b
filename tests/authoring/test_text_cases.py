"""`test` and `case_tests`, as a rule's author uses them."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from rewrite_dsl.authoring.cases import running
from rewrite_dsl.cli import command
from rewrite_dsl.testing import case_tests

RULES = """
rule AbsOfNeg(x: floating) { match Abs(Neg(x)) rewrite Abs(x) }
rule Wrong(x: floating) { match Relu(Neg(x)) rewrite Relu(x) }
extern op npu.Wave(x) -> [...]
rule Wave(x: floating) { match Cos(Sin(x)) rewrite npu.Wave(x) }
target npu extends onnx { supports npu.Wave }
rule LowerNeg(x: floating) { stage lower match Neg(x) rewrite x * -1 }
"""


def case(settings="fires: AbsOfNeg", expected="y = Abs(x)", ops=("Neg", "Abs"), dtype="float"):
    model = f"({dtype}[N] x) => ({dtype}[N] y) {{\n  t = {ops[0]}(x)\n  y = {ops[1]}(t)\n}}\n"
    return f"=== a title\n{settings}\n{model}" + (f"---\n{expected}\n" if expected else "")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my.rules").write_text(RULES)


def run(text, *flags, name="my.cases"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    done = CliRunner().invoke(command, ["test", name, *flags], catch_exceptions=False)
    return done.exit_code, done.output


def test_another_graph_fails_with_a_diff():
    status, printed = run(case() + case(expected="y = Neg(x)"))
    assert status == 1
    assert "failed my.cases:9: a title" in printed
    assert "  -y = Neg(x)\n  +y = Abs(x)\n2 cases: 1 passed, 1 failed." in printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (case("silent: AbsOfNeg"), "`AbsOfNeg` fires, and must not"),
        (case(dtype="int32"), "`AbsOfNeg` does not fire\n    my.rules:2: `x`"),
        (case("fires: Wrong", ops=("Neg", "Relu")), "does not compute the same"),
    ],
)
def test_update_does_not_hide_a_fault(text, message):
    status, printed = run(text, "--update")
    assert (status, Path("my.cases").read_text()) == (1, text)
    assert message in printed


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_update_changes_only_the_graphs(encoding, end):
    def saved(first, second):
        text = f"# größer\n{case(expected=first)}\n# next\n{case(expected=second)}"
        return text.replace("\n", end).encode(encoding)

    assert run(saved(None, "t0 = Neg(x)\ny = Abs(t0)"), "--update")[0] == 0
    assert Path("my.cases").read_bytes() == saved("y = Abs(x)", "y = Abs(x)")


def test_where_the_rules_come_from():
    assert run(case(), "--rules", "my.rules", name="other.cases")[0] == 0
    assert run("rules: ../my.rules\n" + case(), name="inner/other.cases")[0] == 0
    status, printed = run(case(), name="other.cases")
    assert status == 2
    assert "there is no other.rules" in printed


def test_a_target_of_the_users_own():
    lowered = case(
        "fires: LowerNeg\ntarget: npu\nlacks: Neg", "y = Exp(Mul(x, -1))", ("Neg", "Exp")
    )
    status, printed = run(lowered + case("target: npu", "y = npu.Wave(x)", ("Sin", "Cos")))
    assert status == 0, printed
    assert "not compared: `npu.Wave` has only a signature" in printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "my.cases: error: there is no case"),
        ("oops\n" + case(), "my.cases:1:1: error: expected a setting"),
        ("=== a\nfires: AbsOfNeg\n", "has no model"),
        (case("fire: AbsOfNeg"), "my.cases:2:1: error: no setting is called `fire`; did you mean"),
        (case("fires:"), "needs a value"),
        (case("fires: AbsOfNag"), "did you mean `AbsOfNeg`?"),
        (case("opset: new"), "whole number"),
        (case("lacks: Nag"), "my.cases:1:1: error:"),
        (case("target: gpu"), "my.cases:1:1: error:"),
        (case() + "---\n", "my.cases:9:1: error: a second"),
        ("\n" + case().replace("(t)", "(t"), "my.cases:7:1: not valid ONNX text"),
        (case().replace(" = ", "\u00a0= "), "unexpected character U+00A0 NO-BREAK SPACE"),
    ],
)
def test_bad_cases_are_named(text, message):
    status, printed = run(text)
    assert status == 2
    assert message in printed


def test_one_pytest_test_for_each_case():
    Path("my.cases").write_text(case() + case(expected="y = x").replace("a title", "stale"))
    Path("empty.cases").touch()
    seen = []
    test = case_tests(Path.cwd(), "nowhere", check=lambda old, new: seen.append((old, new)))
    given = {item.id: item.values[0] for item in test.pytestmark[0].args[1]}
    test(given.pop("my: a title"))
    assert [len(model.graph.node) for model in seen[0]] == [2, 1]
    for name, message in (("my: stale", "-y = x"), ("empty: load", "no case"), ("load", "nowhere")):
        with pytest.raises(pytest.fail.Exception, match=message):
            test(given.pop(name))
    assert not given


def test_rules_that_do_not_load_are_tried_once(monkeypatch):
    Path("my.rules").write_text("rule Broken(x) { match Abs(x) rewrite y }")
    load = Mock(wraps=running.load_rules)
    monkeypatch.setattr(running, "load_rules", load)
    status, printed = run(case() * 3)
    assert (status, load.call_count, printed.count("`y` is not declared")) == (2, 1, 1)
    assert "3 cases: 3 could not run." in printed
