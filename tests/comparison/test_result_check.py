"""`Result.check`, which is what `--check` calls."""

import onnx
import pytest

from rewrite_dsl import UsageError, optimize, parse_rules
from tests.comparison.test_compare import model

TWICE = "extern op acme.Twice(x) = x * {} rule R(x) {{ match Add(x, x) rewrite acme.Twice(x) }}"
WRONG = parse_rules("rule Wrong(x) { match Abs(x) rewrite Relu(x) }")
ONES = {"x": [[1.0] * 8]}


def test_an_extern_op_runs_by_its_meaning_in_a_later_run_too():
    right, wrong = (optimize(model("y = Add(x, x)"), parse_rules(TWICE.format(k))) for k in (2, 3))
    assert right.check().equal and optimize(right, WRONG).check().equal
    assert wrong.check().culprit.rules[0] == "R"
    assert [node.op_type for node in right.model.graph.node] == ["Twice"]


def test_it_takes_the_options_and_leaves_no_file(tmp_path):
    result = optimize(model("y = Abs(x)"), WRONG)
    assert result.check(inputs=ONES, folder=tmp_path, external_data=True).equal
    assert result.check(dims={"N": 3}).inputs["x"].shape == (3, 8)
    assert not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="nowhere: no such folder"):
        result.check(folder=tmp_path / "nowhere")


def test_the_original_is_fixed_and_cut_as_the_result_is():
    result = optimize(model("t = Neg(x) u = Neg(t) y = Abs(u)"), fix={"N": 2}, ends="u")
    assert result.check().equal


def test_the_original_outlasts_its_file(tmp_path):
    onnx.save(model("y = Abs(x)"), path := tmp_path / "model.onnx")
    result = optimize(path, WRONG)
    result.save(path)
    assert result.check().verdict == "different"


def test_edits_to_the_result_are_checked():
    result = optimize(model("y = Neg(x)"), WRONG)
    result.model.graph.node[0].op_type = "Abs"
    assert result.check(inputs=ONES).verdict == "different"
