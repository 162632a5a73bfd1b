"""What users stored with a release opens whole.

The rules in `stored/` are from the manual and examples of the release aa8a083. That release
completed signs.cases, and wrote the report and the model for `examples/block.onnxtxt --opset 18`.
"""

import json
import re
from pathlib import Path

import onnx
import pytest

import rewrite_dsl
from rewrite_dsl.testing import case_tests

STORED = Path(__file__).parent / "stored"
BLOCK = STORED / "examples/block.onnxtxt"

test_case = case_tests(STORED / "signs.cases")


@pytest.mark.parametrize("path", sorted(STORED.rglob("*.rules")), ids=lambda path: path.stem)
def test_a_rule_file_loads_whole(path):
    rules, text = rewrite_dsl.load_rules(path), path.read_text(encoding="utf-8")
    assert {rule.declared_name for rule in rules} == set(re.findall(r"(?m)^rule (\w+)", text))
    assert set(re.findall(r"(?m)^target (\S+)", text)) <= {t.name for t in rules.targets}


@pytest.mark.parametrize("name", ["examples/soft_cap.rules", "language.rules"])
def test_a_stored_rule_fires(name):
    report = rewrite_dsl.optimize(BLOCK, rewrite_dsl.load_rules(STORED / name)).report
    assert report.fired["SoftCap"] == 1


def fields(entry):
    return {(name, type(value)) for name, value in entry.items()}


def test_a_report_keeps_its_version_and_fields():
    old = json.loads((STORED / "report.json").read_bytes())
    new = json.loads(rewrite_dsl.optimize(BLOCK, opset=18).report.to_json())
    assert new["version"] == old["version"] and fields(old) <= fields(new)
    for key, rule in (("declined", "ErfGelu"), ("rewrites", "LayerNorm")):
        was, now = (next(e for e in report[key] if e["rule"] == rule) for report in (old, new))
        assert fields(was) <= fields(now)
    assert fields(was["removed"][0]) <= fields(now["removed"][0])


def history(node):
    return {entry.key: json.loads(entry.value) for entry in node.metadata_props}


def test_a_later_run_goes_on_from_stored_metadata():
    model = onnx.load(STORED / "optimized.textproto")
    (old,) = (history(node) for node in model.graph.node if "WeightScale" in node.name)
    text = "rule Wrap(x, w) { match Tanh(MatMul(x, w)) rewrite Softsign(MatMul(x, w)) }"
    result = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(text))
    (new,) = (history(node) for node in result.model.graph.node if node.op_type == "Softsign")
    assert new == {
        "rewrite_dsl.origins": [*old["rewrite_dsl.origins"], "/cap/Tanh"],
        "rewrite_dsl.rules": ["WeightScale", "Wrap"],
    }
