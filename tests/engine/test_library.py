"""`optimize`, `find`, rule sets and the report, as a host program uses them."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import rewrite_dsl
from tests.support import ROOT, model_of, operators, outline, rewritten

TEXT = """
rule Small(x) { match Relu(x) rewrite Max(x, 0) }
rule Large(x: [N], w: const, k?: attr) {
  match Relu(Elu(x, alpha=k) * w)
  where all(w > 0)
  rewrite Max(x, 0) * w
}
"""
RULES = rewrite_dsl.parse_rules(TEXT, name="my.rules")
MODEL = model_of("""(float[N] x) => (float[N] y) <float[1] w = {2}> {
  [elu] e = Elu <alpha=0.5> (x)  [mul] m = Mul (e, w)  [relu] y = Relu (m) }""")


def test_the_callers_model_is_not_changed():
    before = MODEL.SerializeToString()
    result = rewrite_dsl.optimize(MODEL, RULES, opset=21, naming="value")
    result.model.graph.initializer[0].name = "changed"
    assert MODEL.SerializeToString() == before


def test_a_model_may_be_a_path_and_is_saved_with_the_callers_changes(tmp_path):
    onnx.save(MODEL, tmp_path / "in.onnx")
    result = rewrite_dsl.optimize(tmp_path / "in.onnx", RULES)
    assert result.model == rewrite_dsl.optimize(MODEL, RULES).model
    result.model.doc_string = "mine"
    result.save(tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == result.model


def test_larger_patterns_come_first_and_then_the_order_of_the_file():
    assert rewritten(MODEL, RULES).report.fired == {"Large": 1}
    twins = "rule {}(x) {{ match Relu(x) rewrite Max(x, 0) }}"
    assert rewritten(MODEL, twins.format("B") + twins.format("A")).report.fired == {"B": 1}


def test_stages_run_in_turn():
    early = TEXT.replace("{ match Relu(x)", "{ stage early match Relu(x)")
    assert rewritten(MODEL, early).report.fired == {"Small": 1}


def test_a_rewrite_deep_inside_a_pattern_makes_the_engine_look_again():
    rules = TEXT.replace("rule Small(x) { match Relu(x) rewrite Max(x, 0) }", "")
    rules += "rule Late(x) { stage late match Celu(x) rewrite Elu(x) }"
    model = (
        "(float[N] x) => (float[N] y) <float w = {2}> { e = Celu (x) m = Mul (e, w) y = Relu (m) }"
    )
    assert rewritten(model, rules).report.fired == {"Late": 1, "Large": 1}


def test_the_report_lists_each_rewrite():
    report = json.loads(rewrite_dsl.optimize(MODEL, RULES).report.to_json())
    assert report.pop("producer") == f"rewrite-dsl {rewrite_dsl.__version__}"
    zero, positive = "y/Large/data_0", "y/Large/Max"
    assert report == {
        "version": 1,
        "target": "onnx",
        "opset": 18,
        "auto_opset": None,
        "stopped": "fixed point",
        "nodes_before": {"Elu": 1, "Mul": 1, "Relu": 1},
        "nodes_after": {"Max": 1, "Mul": 1},
        "new_operators": ["Max"],
        "unfused": [],
        "fired": {"Large": 1},
        "assumptions": {},
        "unsupported": [],
        "runtime_version": None,
        "oldest_runtime": "1.18.0",
        "rewrites": [
            {
                "rule": "Large",
                "file": "my.rules",
                "line": 3,
                "values": ["y"],
                "removed": [
                    {"name": "elu", "op": "Elu", "inputs": ["x"], "outputs": ["e"]},
                    {"name": "mul", "op": "Mul", "inputs": ["e", "w"], "outputs": ["m"]},
                    {"name": "relu", "op": "Relu", "inputs": ["m"], "outputs": ["y"]},
                ],
                "added": [
                    {
                        "name": "relu/Large/Max",
                        "op": "Max",
                        "inputs": ["x", zero],
                        "outputs": [positive],
                    },
                    {
                        "name": "mul/Large/Mul",
                        "op": "Mul",
                        "inputs": [positive, "w"],
                        "outputs": ["y"],
                    },
                ],
            }
        ],
        "declined": [],
    }


@pytest.mark.parametrize(
    ("most", "stopped"), [(0, "max rewrites"), (1, "max rewrites"), (3, "fixed point")]
)
def test_max_rewrites_stops_at_a_valid_model(most, stopped):
    model = "(float[2] x) => (float[2] y) { t = Relu (x) y = Relu (t) }"
    report = rewritten(model, RULES, max_rewrites=most).report
    assert (len(report.rewrites), report.stopped) == (min(most, 2), stopped)


def test_find_gives_overlapping_matches_with_their_bindings():
    large, small = rewrite_dsl.find(MODEL, RULES)
    assert (small.rule, large.rule, large.source) == ("Small", "Large", "my.rules:3")
    assert (large.values, list(large.nodes)) == (("y",), list(MODEL.graph.node))
    x, w = large.bindings["x"], large.bindings["w"]
    assert (x.name, x.dtype, x.shape, x.constant) == ("x", "float32", ("N",), None)
    assert (w.constant.tolist(), large.bindings["k"], large.bindings["N"]) == ([2], 0.5, "N")


def test_a_veto_prevents_a_rewrite_and_is_reported():
    report = rewritten(MODEL, RULES, veto=lambda match: match.rule == "Large").report
    assert report.fired == {"Small": 1}
    report = rewritten(MODEL, RULES.only("Large"), veto=lambda match: True).report
    assert [(item.node, item.cause) for item in report.declined] == [("relu", "vetoed")]


def test_rules_can_be_left_out_by_name_file_or_pass():
    assert rewritten(MODEL, RULES, disable=["Large"]).report.fired == {"Small": 1}
    assert not rewritten(MODEL, RULES, disable="my.rules").report.fired
    model = "(float x) => (float y) <float w = {2}> { t = Exp (w) y = Max (x, t) }"
    assert "Exp" in operators(rewritten(model, None, disable=["FoldConstants"]).model)
    assert "Exp" not in operators(rewritten(model, None).model)


def test_rule_sets_add_up_without_repeats():
    default = rewrite_dsl.load_rules("default")
    both = RULES + default + rewrite_dsl.load_rules("default", "default")
    assert (len(both), both.passes) == (len(default) + 2, default.passes)


def test_two_texts_with_rules_in_the_same_place_stay_two():
    text = "rule R(x) { match Relu(x) where flag() rewrite Max(x, 0) }"
    no, yes = (rewrite_dsl.parse_rules(text, functions={"flag": f}) for f in (bool, lambda: True))
    assert rewritten(MODEL, yes + no).report.fired == {"R": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cuda"}, "no built-in or loaded target"),
        ({"naming": "x"}, "naming is"),
        ({"max_rewrites": -1}, "from 0 up"),
        ({"disable": ["Larg"]}, "did you mean `Large`"),
        ({"opset": 99}, "99"),
        ({"opset": "18"}, "18"),
        ({"rules": "default"}, "load_rules"),
        ({"model": 5}, "bytes or a path, not int"),
        ({"model": "missing.onnx"}, "missing.onnx"),
        ({"model": onnx.ModelProto()}, "no graph"),
    ],
)
def test_bad_arguments_raise_our_error(options, message):
    with pytest.raises(rewrite_dsl.RewriteError, match=message):
        rewrite_dsl.optimize(**{"model": MODEL, "rules": RULES, **options})


def test_threads_share_rules_and_a_model():
    rules = RULES + rewrite_dsl.load_rules("default")
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(lambda _: rewrite_dsl.optimize(MODEL, rules).model, range(32)))
    assert all(model == models[0] for model in models)
    assert "Elu" not in operators(models[0])


def test_rules_reports_and_errors_can_be_pickled():
    def again(item):
        return pickle.loads(pickle.dumps(item))

    result = rewrite_dsl.optimize(MODEL, again(RULES + rewrite_dsl.load_rules("default")))
    assert "Elu" not in outline(result.model)
    assert again(result.report).to_dict() == result.report.to_dict()
    with pytest.raises(rewrite_dsl.RuleError) as caught:
        rewrite_dsl.parse_rules("rule")
    assert again(caught.value).diagnostics == caught.value.diagnostics
    assert again(rewrite_dsl.EndlessRulesError("text", ["A"])).rules == ("A",)


def test_the_library_prints_nothing(capfd):
    rewrite_dsl.optimize(MODEL, opset=21, target="ort")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("banned", "arguments"),
    [
        ("onnxruntime hypothesis", "optimize examples/block.onnxtxt --opset 23 --target ort -o {}"),
        ("onnx numpy", "--help"),
    ],
)
def test_the_command_works_without_what_it_does_not_need(banned, arguments, tmp_path):
    program = f"""import sys; sys.modules.update(dict.fromkeys({banned.split()}))
from rewrite_dsl.cli import main; main()"""
    words = [word.format(tmp_path / "out.onnx") for word in arguments.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", program, *words], cwd=ROOT, env=environment, check=True)


def test_weights_that_are_listed_as_inputs_are_constants_only_on_request():
    model = model_of("(float x, float w = {2}) => (float y) { t = Exp (w)  y = Max (x, t) }", 9)
    model.ir_version = 3
    kept = rewrite_dsl.optimize(model)
    assert (kept.model, kept.report.overridable) == (model, 1)
    frozen = rewrite_dsl.optimize(model, freeze_defaults=True).model
    onnx.checker.check_model(frozen, full_check=True)
    assert (outline(frozen), len(frozen.graph.input)) == ("y = Max(x, 7.389)", 1)
