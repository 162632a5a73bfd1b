"""Runs the text cases beside this file, which mirror the files in rules/.

    === a title
    fires: RuleA RuleB          rules that must fire
    silent: RuleC               rules that must not
    opset: 18                   these four lines may be left out
    target: onnx
    rules: default
    lacks: Gelu Erf             operators that are taken out of the target
    (float[N] x) => (float[N] y) { y = Identity(x) }
    ---
    y = Identity(x)             the graph afterwards, as `support.outline` writes it

Each result is also checked, run beside its original, and optimised again to no effect.
"""

import functools
import re
from pathlib import Path

import pytest

import rewrite_dsl
from rewrite_dsl.language.rule_files import builtin_files
from tests.support import outline, rewritten

FOLDER = Path(__file__).parent
SETTING = re.compile(r"^(fires|silent|opset|target|rules|lacks):(.*)\n", re.MULTILINE)
load_rules = functools.cache(rewrite_dsl.load_rules)


def cases_in(path):
    for case in re.split(r"^=== ", path.read_text("utf-8"), flags=re.MULTILINE)[1:]:
        title, _, body = case.partition("\n")
        model, _, expected = SETTING.sub("", body).partition("\n---\n")
        settings = {key: value.split() for key, value in SETTING.findall(body)}
        yield title, settings, re.sub(r"^#.*\n", "", model, flags=re.MULTILINE), expected.strip()


CASES = [
    pytest.param(*rest, id=f"{path.stem}: {title}")
    for path in sorted(FOLDER.glob("*/*.cases"))
    for title, *rest in cases_in(path)
]


@pytest.mark.parametrize(("settings", "model", "expected"), CASES)
def test_case(settings, model, expected):
    rules = load_rules(*settings.get("rules", ["default"]))
    (target,), (opset,) = settings.get("target", ["onnx"]), settings.get("opset", [18])
    if "lacks" in settings:
        lacking = " | ".join(settings["lacks"])
        rules += rewrite_dsl.parse_rules(f"target case extends {target} {{ lacks {lacking} }}")
        target = "case"
    fires, silent = set(settings.get("fires", ())), set(settings.get("silent", ()))
    assert fires | silent, "a case names a rule"
    assert fires | silent <= {*(rule.name for rule in rules), *rules.passes}
    result = rewritten(model, rules, int(opset), target=target)
    assert fires <= set(result.report.fired)
    assert not silent & set(result.report.fired)
    assert outline(result.model) == expected
    assert not rewrite_dsl.optimize(result.model, rules, target=target).report.rewrites


@pytest.mark.parametrize("file", builtin_files(), ids=lambda f: f"{f.parent.name}/{f.stem}")
def test_every_rule_has_a_comment_and_fires_in_a_case(file):
    rules = load_rules(file)
    assert [rule.name for rule in rules if not rule.doc] == []
    if len(rules):
        cases = cases_in(FOLDER / file.parent.name / f"{file.stem}.cases")
        fired = {name for _, settings, _, _ in cases for name in settings.get("fires", ())}
        assert {rule.name for rule in rules} - fired == set()
