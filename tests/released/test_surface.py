"""What was released keeps working. `surface.json` and `rules/` are a release's own."""

import json
import re
from pathlib import Path

import onnx
import pytest

import rewrite_dsl
from tests.released import surface
from tests.support import ROOT, operators

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_bytes())
RULE_FILES = sorted((HERE / "rules").glob("*/*.rules"))


@pytest.fixture(scope="module")
def today():
    return surface.describe()


@pytest.mark.parametrize("kind", ["members", "flags", "report"])
def test_no_name_flag_or_field_is_lost(today, kind):
    for owner, names in RELEASED[kind].items():
        assert set(names) <= set(today[kind][owner]), owner


def test_every_call_is_still_accepted(today):
    for name, released in RELEASED["calls"].items():
        now = today["calls"][name]
        by_position = [p for p in released if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[: len(by_position)] == by_position, name
        assert all(parameter in now for parameter in released), name
        assert all(p[2] != "required" or "VAR" in p[1] for p in now if p not in released), name


def test_rules_passes_and_files_keep_their_names():
    rules = rewrite_dsl.load_rules("default", "approximate", "packed")
    for name in RELEASED["names"]:
        chosen = rules.only(name)
        assert len(chosen) + len(chosen.passes), name
        rules.without(name)


def test_the_released_rule_files_load_and_fire():
    rules = rewrite_dsl.load_rules(*RULE_FILES)
    assert {rule.name for rule in rules} <= set(RELEASED["names"])
    assert len(rules) == sum(len(re.findall(r"(?m)^rule ", f.read_text())) for f in RULE_FILES)
    result = rewrite_dsl.optimize(ROOT / "examples/block.onnxtxt", rules, opset=20)
    assert operators(result.model).keys() >= {"LayerNormalization", "Gelu"}


@pytest.mark.parametrize("path", RULE_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_what_a_built_in_file_offered_can_still_be_imported(path):
    """The released rules, on today's patterns."""
    blocks = re.split(r"\n\n(?=\S)", path.read_text())
    rules = [block for block in blocks if re.search(r"(?m)^(rule|import) ", block)]
    text = "\n".join([f'import "{path.parent.name}/{path.name}"', *rules])
    assert len(rewrite_dsl.parse_rules(text)) == text.count("\nrule ")


def test_a_later_run_goes_on_from_released_metadata():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[2] x) => (float[2] y) { s = Softmax(x) y = Log(s) }""")
    stored = {"rewrite_dsl.origins": '["/a/Exp", "/a/Div"]', "rewrite_dsl.rules": '["Softmax"]'}
    for key, value in stored.items():
        model.graph.node[0].metadata_props.add(key=key, value=value)
    (node,) = rewrite_dsl.optimize(model).model.graph.node
    assert {entry.key: json.loads(entry.value) for entry in node.metadata_props} == {
        "rewrite_dsl.origins": ["/a/Exp", "/a/Div", "y"],
        "rewrite_dsl.rules": ["Softmax", "LogSoftmax"],
    }
