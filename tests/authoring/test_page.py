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


def test_names_are_data_and_nothing_is_fetched():
    page = page_of(2)
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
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
def test_ten_thousand_rewrites_in_a_browser(tmp_path):
    path = tmp_path / "report.html"
    path.write_text(page_of(5000), encoding="utf-8")

    whole = rendered(path, page=3)
    assert re.search(r"41.60 of 10,000", whole)
    assert whole.count("<article") == 20 and whole.count("<svg") == 40
    assert "<td>Neg</td><td>10,000</td><td>0</td>" in whole

    # An original node leads to the rewrite that took it, and to the one that took the result.
    found = rendered(path, q="first12")
    assert re.findall(r"<h3>\d+\. (\w+)", found) == ["Sine", "Square"]
    assert found.count("node hit") == 1

    marked = rendered(path, q="<img", rule="Sine")
    assert marked.count("<article") == 1 and "<img" not in marked
    assert html.escape(MARKUP.replace("\x1b", "\\u{1b}"), quote=False) in marked
