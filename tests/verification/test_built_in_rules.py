"""Every built-in rule is verified. They are found by discovery, so that none can skip it."""

from pathlib import Path

import pytest

from rewrite_dsl.language.rule_files import builtin_sets
from rewrite_dsl.loading.ruleset import RuleSet, load_rules
from rewrite_dsl.verification.pool import verify

RULES = {f"{name}/{rule.name}": rule for name in builtin_sets() for rule in load_rules(name)}
FIRST_OF_EACH_FILE = {rule.position.source.name: name for name, rule in reversed(RULES.items())}
ONE_OF_EACH_FOLDER = {
    Path(RULES[name].position.source.path).parent: name
    for name in reversed(FIRST_OF_EACH_FILE.values())
}


def check(name, **options):
    (verdict,) = verify(RuleSet((RULES[name],)), jobs=1, shrink=False, **options)
    assert verdict.passed, str(verdict)


def test_every_set_has_rules():
    assert {name.split("/")[0] for name in RULES} == set(builtin_sets()) != set()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ONE_OF_EACH_FOLDER.values()))
        for name in FIRST_OF_EACH_FILE.values()
    ],
)
def test_rule_passes(name):
    check(name, examples=10, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_rule_passes_in_depth(name):
    check(name, examples=30, seed=2)
