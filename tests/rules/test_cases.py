"""Runs the text cases beside this file, which mirror the files in rules/. See docs/cases.md."""

from pathlib import Path

import pytest

from rewrite_dsl import load_rules
from rewrite_dsl.authoring.cases.reading import read_cases
from rewrite_dsl.language.rule_files import builtin_files, builtin_name
from rewrite_dsl.resources import RULES_FOLDER
from rewrite_dsl.testing import case_tests
from tests.support import assert_equivalent

FOLDER = Path(__file__).parent

# The judge is the tests' own, so that a fault in `compare` cannot hide one in a rule.
test_case = case_tests(FOLDER, check=assert_equivalent)


@pytest.mark.parametrize("file", builtin_files(), ids=builtin_name)
def test_every_rule_has_a_comment_and_fires_in_a_case(file):
    rules = load_rules(file)
    assert [rule.name for rule in rules if not rule.doc] == []
    if len(rules):
        cases = read_cases(FOLDER / file.relative_to(RULES_FOLDER).with_suffix(".cases"))
        fired = {name for case in cases for name in case.settings.get("fires", ())}
        assert {rule.name for rule in rules} - fired == set()
