"""Every built-in rule is verified. They are found by discovery, so that none can skip it."""

from pathlib import Path

import pytest

from rewrite_dsl.matching.ruleset import RuleSet, load_rules
from rewrite_dsl.verification.pool import verify

FOLDERS = sorted(path for path in (Path(__file__).parents[2] / "rules").iterdir() if path.is_dir())
RULES = {f"{folder.name}/{rule.name}": rule for folder in FOLDERS for rule in load_rules(folder)}


def check(name, **options):
    (verdict,) = verify(RuleSet((RULES[name],)), jobs=1, **options)
    assert verdict.passed, str(verdict)


def test_every_folder_has_rules():
    assert {name.split("/")[0] for name in RULES} == {folder.name for folder in FOLDERS} != set()


@pytest.mark.parametrize("name", RULES)
def test_rule_passes(name):
    check(name, examples=10, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_rule_passes_in_depth(name):
    check(name, examples=50, seed=2)
