"""How the built-in files are arranged: groups, names, and what a user's file may import."""

import re
from collections import Counter

import pytest

from rewrite_dsl import RuleError, UsageError, load_rules, parse_rules
from rewrite_dsl.language.privacy import PUBLIC_NAMES
from rewrite_dsl.language.rule_files import builtin_files
from rewrite_dsl.loading.built_in import TARGETS_FILE
from rewrite_dsl.resources import MEANINGS_FOLDER, RULES_FOLDER
from tests.support import ROOT, outline, rewritten

DEFAULT = load_rules("default")
MEANINGS = set(MEANINGS_FOLDER.glob("*.rules"))
RULES = {*builtin_files(), TARGETS_FILE} - MEANINGS
# A lowering and the meaning that judges it each write these formulas for themselves.
WRITTEN_TWICE = {
    *("elu", "tanh_gelu", "centred", "z_score", "channel_affine"),
    *("has_heads", "heads_apart", "laid_out_as", "appended", "scores_of", "rotated"),
}


def found(pattern, files):
    return [name for file in files for name in re.findall(pattern, file.read_text("utf-8"), re.M)]


def helpers(files):
    return found(r"^(?:def|pattern|family) (\w+)", files)


def names(rules):
    return [rule.name for rule in rules]


def test_the_meanings_import_only_each_other():
    imported = {MEANINGS_FOLDER / path for path in found(r'^import "(.*)"', MEANINGS)}
    assert imported and imported <= MEANINGS


def test_a_helper_has_one_definition():
    for files in (RULES, MEANINGS):
        assert [name for name, count in Counter(helpers(files)).items() if count > 1] == []
    assert set(helpers(RULES)) & set(helpers(MEANINGS)) == WRITTEN_TWICE


def test_every_private_helper_is_used():
    code = "\n".join(found(r"^[^#\n]*", RULES | MEANINGS))
    defined = Counter(helpers(RULES | MEANINGS))
    mentions = Counter(re.findall(r"\w+", code))
    assert {name for name in defined if mentions[name] == defined[name]} <= PUBLIC_NAMES


@pytest.mark.parametrize("name", ["norms", "default/norms"])
def test_a_group_is_loaded_and_disabled_by_its_name(name):
    group = names(load_rules(name))
    assert {"NormScale", "GroupNormChannelsLast", "LayerNorm"} <= set(group)
    assert "LowerLayerNorm" not in group
    assert names(DEFAULT.only(name)) == group
    assert names(DEFAULT.without(name)) == [rule for rule in names(DEFAULT) if rule not in group]


def test_a_misspelt_group_gets_a_suggestion():
    with pytest.raises(UsageError, match=r"`lowerings`.*`lowering`"):
        DEFAULT.without("lowerings")


@pytest.mark.parametrize("name", ["norm", "default/norm.rules", "default/norms/norm.rules"])
def test_a_file_is_found_with_or_without_its_group(name):
    rules = load_rules(name)
    assert {rule.position.source.name for rule in rules} == {"default/norm.rules"}
    assert names(DEFAULT.only(name)) == names(rules)


def test_files_have_distinct_names_which_decide_their_order():
    files = [file.name for file in (RULES_FOLDER / "default").rglob("*.rules")]
    assert len(set(files)) == len(files)
    order = [rule.position.source.name for rule in DEFAULT]
    assert order == sorted(order)


def test_the_manual_lists_the_public_helpers_under_their_files():
    section = (
        (ROOT / "docs/language.md").read_text("utf-8").split("## Imports")[1].split("\n## ")[0]
    )
    listed = set()
    for path, helper_cell in re.findall(r'^\| (?:`"default/(.*?)"` )?\| (`.*?) \|', section, re.M):
        if path:
            defined = helpers((RULES_FOLDER / "default").rglob(path))
        row = set(re.findall(r"`(\w+)", helper_cell))
        assert row <= set(defined)
        listed |= row
    assert listed == PUBLIC_NAMES


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("rule R(x) { match Abs(x) rewrite widened(x) }", "widened"),
        ("rule R(f: softmaxes, x) { match f(x) rewrite x }", "softmaxes"),
        ("family mine = Relu | softmaxes", "softmaxes"),
    ],
)
def test_a_private_helper_is_refused_as_such(rule, name):
    with pytest.raises(RuleError, match=f"`{name}` is private to the built-in rules"):
        parse_rules(f'import "default/common.rules"\n{rule}')


def test_a_public_helper_keeps_its_private_parts_whatever_the_user_defines():
    rules = parse_rules("""import "default/attention.rules"
        pattern scaled(x) = Abs(x)
        rule R(q, k, a?: scalar, b?: scalar, c?: scalar) {
          match scaled(similarity(q, k, a, b, c))
          rewrite Abs(MatMul(q, k)) * c
        }""")
    model = """(float[2,2] q, float[2,2] k) => (float[2,2] y) <float c = {3}> {
        p = MatMul (q, k)  s = Mul (p, c)  y = Abs (s) }"""
    assert outline(rewritten(model, rules).model) == "y = Mul(Abs(MatMul(q, k)), 3)"
