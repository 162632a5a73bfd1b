"""Settings, and the packs that ship them."""

import shutil
import tomllib

import pytest
from click.testing import CliRunner

from rewrite_dsl import RewriteError, RuleError, find, load_rules, parse_rules
from rewrite_dsl.authoring.lint.unused import unused_names
from rewrite_dsl.cli import command
from rewrite_dsl.language import walk
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.language.rule_files import rule_files, source_of
from tests.support import ROOT, model_of

TEXT = """setting width = 4
setting order = [1, 0]
setting name = "Neg"

rule R(x: [_, width]) {
  match Transpose(x, perm=order)
  where producer(x) == name
  rewrite -Transpose(-x, perm=order)
}
"""
PACK = ROOT / "examples/acme_pack"


@pytest.mark.parametrize("changed", [{}, {"width": 3}, {"order": (0, 1)}, {"name": "Abs"}])
def test_a_setting_stands_in_shapes_patterns_and_conditions(changed):
    model = model_of(
        "g (float[2,4] x) => (float[4,2] y) { n = Neg(x) y = Transpose<perm=[1,0]>(n) }"
    )
    rules = parse_rules(TEXT, settings=changed)
    assert len(find(model, rules)) == (not changed)


@pytest.mark.parametrize(
    ("text", "changed", "message"),
    [
        (TEXT, {"widht": 3}, "no loaded file has a setting `widht`; did you mean `width`"),
        (TEXT, {"width": "3"}, "`width` is a number"),
        (TEXT, {"order": [None]}, "`order` is a list"),
        ("setting a = rank(1)", {}, "a plain number"),
        ("setting pi = 3", {}, "built in"),
        ("setting a = 1 setting a = 2", {}, "already defined"),
    ],
)
def test_errors(text, changed, message):
    with pytest.raises(RewriteError, match=message):
        parse_rules(text, settings=changed)


def test_fmt_and_lint_know_settings():
    assert format_source(source_of(TEXT.replace(" = ", "="), "a")) == TEXT
    (finding,) = unused_names([source_of("setting spare = -1.5\n" + TEXT, "a")])
    assert finding.message == "unused setting: nothing uses `spare`"


def test_a_changed_built_in_setting_neither_reads_nor_spoils_the_cache():
    def numbers(**settings):
        rules = load_rules("rows_products", settings=settings)
        parts = (part for r in rules for part in walk.expressions_of(r))
        return {repr(getattr(part, "value", None)) for part in parts} & {"65536", "777"}

    assert [numbers(), numbers(small_weight=777), numbers()] == [{"65536"}, {"777"}, {"65536"}]


@pytest.fixture
def install(tmp_path, monkeypatch):
    shutil.copytree(PACK / "acme_rules", tmp_path / "acme_rules")
    (tmp_path / "acme_rules/__init__.py").write_text("raise SystemExit('it was imported')")

    def install(name, package):
        folder = tmp_path / f"{name}_{package}-1.dist-info"
        folder.mkdir()
        (folder / "entry_points.txt").write_text(f"[rewrite_dsl.rules]\n{name} = {package}\n")
        monkeypatch.syspath_prepend(tmp_path)

    project = tomllib.loads((PACK / "pyproject.toml").read_text())["project"]
    install(*project["entry-points"]["rewrite_dsl.rules"].popitem())
    return install


def test_a_pack_is_loaded_imported_and_set_by_name(install, tmp_path):
    assert "acme.AbsDiff" in parse_rules('import "acme/ops.rules"').operators
    path = tmp_path / "m.onnxtxt"
    path.write_text(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2000] a, float[2000] b)'
        " => (float[2000] y) { d = Sub(a, b) y = Abs(d) }"
    )
    line = ["optimize", str(path), "-o", str(path), "--rules", "acme", "--target", "acme"]
    for more in ([], ["--set", "longest_row=2000"]):
        assert CliRunner().invoke(command, line + more).exit_code == 0
        assert ("acme.AbsDiff" in path.read_text()) == bool(more)


def test_a_pack_or_a_folder_is_disabled_by_the_name_that_loads_it(install, tmp_path):
    rules = load_rules("scales", "acme")
    for name in ("acme", str(tmp_path / "acme_rules")):
        assert [rule.name for rule in rules.without(name)] == ["ScaleTwice"]
    with pytest.raises(RewriteError, match="no loaded rule"):
        load_rules("scales").without("acme")


def test_list_shows_the_settings_of_a_pack(install):
    listed = CliRunner().invoke(command, ["list", "acme"]).output
    assert "longest_row = 1024  " in listed
    assert "[setting]\n    The longest row that fits" in listed


def test_a_pack_without_its_rule_files_says_why(install, tmp_path):
    for file in (tmp_path / "acme_rules").glob("*.rules"):
        file.unlink()
    with pytest.raises(RuleError, match=r"acme: error: the pack is installed .* `package-data`"):
        rule_files("acme")


def test_a_pack_has_a_name_of_its_own(install):
    before = rule_files("default")
    install("default", "acme_rules")
    install("acme", "rival")
    install("hollow", "missing")
    assert rule_files("default") == before
    for path, message in [
        ("default/fusions.rules", "cannot import"),
        ("acme/ops.rules", "both installed"),
        ("hollow/a.rules", "not an installed package"),
    ]:
        with pytest.raises(RuleError, match=message):
            parse_rules(f'import "{path}"')
