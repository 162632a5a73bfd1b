"""The HTML report, in a real browser where there is one."""

import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import urlencode

import pytest

import rewrite_dsl
from rewrite_dsl.authoring.page import html_report
from tests.support import model_of

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</script><img src=x><!-- {{style}} & \x1b[31m"
RULES = rewrite_dsl.parse_rules("""
    rule Sine(x) { match Neg(Sin(Neg(x))) rewrite Sin(x) }
    rule Square(x) { match Abs(Sin(x)) rewrite Sqrt(Sin(x) * Sin(x)) stage late }""")


def page_of(blocks):
    body = " ".join(
        f"[first{n}] a{n} = Neg(x{n}) b{n} = Sin(a{n}) c{n} = Neg(b{n}) x{n + 1} = Abs(c{n})"
        for n in range(blocks)
    )
    model = model_of(f"(float[2] x0) => (float[2] x{blocks}) {{{body}}}")
    model.graph.node[1].name = MARKUP
    return html_report(rewrite_dsl.optimize(model, RULES).report, MARKUP)


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def mixed_page():
    """Three Mish, two Swish that wait for a flag, a no-op, and constants to merge."""
    steps = ["p{0} = Softplus(x{0}) t{0} = Tanh(p{0}) x{1} = Mul(x{0}, t{0})"] * 3
    steps += ["s{0} = Sigmoid(x{0}) x{1} = Mul(x{0}, s{0})"] * 2
    steps += ["c{0} = Constant<value = float {{2}}>() x{1} = Mod<fmod = 1>(x{0}, c{0})"] * 9
    steps += ["a{0} = Identity(x{0}) x{1} = Exp(a{0})"]
    body = " ".join(step.format(n, n + 1) for n, step in enumerate(steps))
    model = model_of(f"(float[2] x0) => (float[2] x{len(steps)}) {{{body}}}")
    rules = rewrite_dsl.load_rules("default").only("MergeDuplicates") + rewrite_dsl.parse_rules("""
        rule Gone(x) { match Identity(x) rewrite x }
        rule Smooth(x) { match x * Tanh(Softplus(x)) rewrite Mish(x) }
        rule Gate(x) { match x * Sigmoid(x) rewrite Swish(x) }""")
    return html_report(rewrite_dsl.optimize(model, rules).report, "mixed")


def test_equal_rewrites_and_refusals_are_grouped():
    data = data_of(mixed_page())
    assert [(g["kind"], len(g["steps"]), g["change"], g["saved"]) for g in data["groups"]] == [
        ("fusions", 3, "Softplus, Tanh, Mul → Mish", 6),
        ("others", 1, "Identity → no node", 1),
        ("passes", 8, "", 0),
    ]
    assert [(d["rule"], d["count"], d["flags"]) for d in data["declined"]] == [
        ("Gate", 2, ["--opset 24"])
    ]
    assert "Constant" not in [row[0] for row in data["operators"]]


def test_a_fusion_may_add_nodes_that_only_move_data():
    model = model_of("(float[2, 3] x) => (float[2, 3] y) { s = Softmax(x) y = Log(s) }")
    rules = rewrite_dsl.parse_rules("""rule R(x: [_, _]) {
        match Log(Softmax(x)) rewrite Transpose(LogSoftmax(Transpose(x), axis=0)) }""")
    (group,) = data_of(html_report(rewrite_dsl.optimize(model, rules).report, ""))["groups"]
    assert (group["kind"], group["saved"]) == ("fusions", -1)


def test_names_are_data_and_nothing_is_fetched():
    page = page_of(2)
    data = data_of(page)
    assert MARKUP in data["names"] and data["title"] == MARKUP
    assert len(data["rewrites"]) == 4 and ["Neg", 4, 0] in data["operators"]
    assert "<img" not in page and page.count("</script>") == 2
    assert "default-src 'none'" in page


def rendered(path, **state):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    arguments = [f"--{flag}" for flag in flags.split()]
    arguments += [
        f"--user-data-dir={path.parent / 'profile'}",
        f"{path.as_uri()}#{urlencode(state)}",
    ]
    done = subprocess.run([CHROMIUM, *arguments], capture_output=True, text=True, timeout=120)
    return re.sub(r"<script.*?</script>", "", done.stdout, flags=re.DOTALL)


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_opens_on_the_fusions(tmp_path):
    path = tmp_path / "report.html"
    path.write_text(mixed_page(), encoding="utf-8")

    opening = rendered(path)
    groups = re.findall(r"<strong>(\d+) . (\w+) </strong>", opening)
    assert groups == [("3", "Smooth"), ("1", "Gone"), ("8", "MergeDuplicates")]
    assert '<details id="passes">' in opening and "<article" not in opening
    assert opening.count("<svg") == 2 and 'href="#group=0"' in opening
    assert re.search(r"2 . Gate</strong> with <code>--opset 24</code>", opening)

    assert re.findall(r"<h3>\d+\. (\w+)", rendered(path, group=0)) == ["Smooth"] * 3


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_ten_thousand_rewrites_in_a_browser(tmp_path):
    path = tmp_path / "report.html"
    path.write_text(page_of(5000), encoding="utf-8")

    whole = rendered(path, page=3)
    assert re.search(r"41.60 of 10,000", whole)
    rewrites = re.findall(r"<article.*?</article>", whole, flags=re.DOTALL)
    assert [rewrite.count("<svg") for rewrite in rewrites] == [2] * 20
    assert whole.count("<svg") == 42  # the first fusion is drawn above them
    assert "<td>Neg</td><td>10,000</td><td>0</td>" in whole

    # An original node leads to the rewrite that took it, and to the one that took the result.
    found = rendered(path, q="first12")
    assert re.findall(r"<h3>\d+\. (\w+)", found) == ["Sine", "Square"]
    assert found.count("node hit") == 1

    marked = rendered(path, q="<img", rule="Sine")
    assert marked.count("<article") == 1 and "<img" not in marked
    assert html.escape(MARKUP.replace("\x1b", "\\u{1b}"), quote=False) in marked
