"""Rule files as editors save them, imports, and names of sets."""

import codecs

import pytest

import rewrite_dsl
from tests.support import outline, rewritten

TEXT = """# Not a comment on the rule.

# Größer als null.
# Second line.
rule R(x) {
  match Relu(x)  # trailing
  rewrite Max(x, 0)
}
"""
MODEL = "(float[2] x) => (float[2] y) { y = Relu (x) }"
SAVED = {
    "plain": TEXT.encode(),
    "mark": codecs.BOM_UTF8 + TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "utf-16-le": codecs.BOM_UTF16_LE + TEXT.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16 with no mark": TEXT.encode("utf-16-le"),
    "utf-32": TEXT.encode("utf-32"),
    "tabs": TEXT.replace("  ", "\t").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "ends in a comment": f"{TEXT}# end".encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_loads_as_editors_save_it(content, tmp_path):
    path = tmp_path / "my rules" / "規則 é.rules"
    path.parent.mkdir()
    path.write_bytes(content)
    (rule,) = rules = rewrite_dsl.load_rules(path)
    assert (rule.doc, str(rule.position)) == ("Größer als null.\nSecond line.", f"{path}:5")
    assert outline(rewritten(MODEL, rules).model) == "y = Max(x, 0)"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("latin-1"), "byte 0xf6 on line 3 is not UTF-8"),
        (TEXT.encode() + bytes(4), "this is binary"),
        (TEXT.encode("utf-16")[:-1], "is not UTF-16"),
    ],
    ids=range(3),
)
def test_another_encoding_is_refused_with_advice(content, message, tmp_path):
    (tmp_path / "my.rules").write_bytes(content)
    with pytest.raises(rewrite_dsl.RuleError, match=f"my.rules: .*{message}"):
        rewrite_dsl.load_rules(tmp_path / "my.rules")


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/')}.rules"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def test_an_import_is_relative_and_brings_patterns_and_operators_but_no_rules(tmp_path):
    write(
        tmp_path,
        main='import "lib/a.rules" rule R(x) { match positive(x) rewrite acme.Ramp(x) }',
        lib__a='import "b.rules" pattern positive(x) = Relu(x) rule S(x) { match -x rewrite x }',
        lib__b="op acme.Ramp(x) = Max(x, 0)",
    )
    rules = rewrite_dsl.load_rules(tmp_path / "main.rules")
    assert [rule.name for rule in rules] == ["R"]
    assert outline(rewritten(MODEL, rules).model) == "y = acme.Ramp(x)"


def test_a_built_in_file_is_imported_by_its_name(tmp_path):
    write(
        tmp_path, norm='import "norm.rules" rule R(x) { match Abs(x) where certain(x) rewrite x }'
    )
    assert len(rewrite_dsl.load_rules(tmp_path / "norm.rules")) == 1


def test_the_helpers_of_an_import_with_a_syntax_error_are_no_further_errors():
    text = 'import "default/common.rules" $\nrule R(x) { match Abs(x) where certain(x) rewrite x }'
    with pytest.raises(rewrite_dsl.RuleError) as error:
        rewrite_dsl.parse_rules(text)
    assert [fault.position.line for fault in error.value.diagnostics] == [1]


def test_a_capital_true_gets_a_suggestion():
    with pytest.raises(rewrite_dsl.RuleError, match="`True` is not declared; did you mean `true`"):
        rewrite_dsl.parse_rules("rule R(x) { match Abs(x) where True rewrite x }")


def test_a_folder_gives_its_files_in_order_and_each_once(tmp_path):
    write(tmp_path, b=TEXT.replace("R(", "B("), a__deep=TEXT.replace("R(", "A("))
    rules = rewrite_dsl.load_rules(tmp_path, tmp_path / "a" / ".." / "b.rules")
    assert [rule.name for rule in rules] == ["A", "B"]


def test_the_errors_of_all_files_come_in_one_run(tmp_path):
    write(tmp_path, a="rule A(x) { match Rellu(x) rewrite x }", b="rule")
    with pytest.raises(rewrite_dsl.RuleError, match=r"(?s)a\.rules:1:19.*b\.rules:1:5"):
        rewrite_dsl.load_rules(tmp_path)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(rewrite_dsl.RuleError, match=r"holds no `\.rules` file"):
        rewrite_dsl.load_rules(tmp_path)


@pytest.mark.parametrize("other", ["a", "b"])
def test_a_circular_import_is_named(other, tmp_path):
    write(tmp_path, a=f'import "{other}.rules"', b='import "./a.rules"')
    with pytest.raises(rewrite_dsl.RuleError, match=r"circular import: .*a\.rules -> .*a\.rules"):
        rewrite_dsl.load_rules(tmp_path / "a.rules")


def test_a_pattern_may_be_its_own_argument():
    rules = "pattern up(x) = Relu(x) rule R(x) { match up(up(x)) rewrite up(x) }"
    model = "(float[2] x) => (float[2] y) { t = Relu (x) y = Relu (t) }"
    assert outline(rewritten(model, rules).model) == "y = Relu(x)"


def test_within_gives_the_tolerance():
    exact, rough = rewrite_dsl.parse_rules(TEXT + "rule S(x) { match Sin(x) rewrite x within 0.5 }")
    assert (exact.tolerance, rough.tolerance) == (0, 0.5)
