"""The library has what the command has."""

import onnx_ir as ir

import rewrite_dsl
from rewrite_dsl.ir_pass import RewritePass
from tests.support import ROOT, model_of

BLOCK = ROOT / "examples/block.onnxtxt"


def test_compare_explain_and_draft_return_data():
    assert rewrite_dsl.compare(BLOCK, rewrite_dsl.optimize(BLOCK).model).equal
    (explanation,) = rewrite_dsl.explain(BLOCK, rule="ErfGelu", opset=18)
    assert "needs opset 20" in explanation.findings[0].reasons[0].message
    drafted = rewrite_dsl.parse_rules(rewrite_dsl.draft(BLOCK, "logits", "y", name="Cap"))
    assert rewrite_dsl.optimize(BLOCK, drafted).report.fired["Cap"] == 1


def test_lint_against_tells_only_what_involves_the_rules():
    others = rewrite_dsl.parse_rules(
        """rule Contract(a: floating, b, unused) { match Add(a, Neg(b)) rewrite Sub(a, b) }
        rule Spin(x: float32) { match Cos(x) rewrite Cos(Neg(x)) }
        rule Rectified(x: float32) { match Abs(Relu(x)) rewrite Relu(x) }""",
        name="others",
    )
    mine = rewrite_dsl.parse_rules(
        """rule Expand(a: floating, b) { match Sub(a, b) rewrite Add(a, Neg(b)) }
        rule First(x: floating) { match Abs(Relu(x)) rewrite Relu(x) stage early }"""
    )
    messages = [finding.message for finding in rewrite_dsl.lint(mine, against=others).findings]
    assert len(messages) == 2, messages
    assert "`Expand`" in messages[0] and "`Contract`" in messages[0]
    assert "`Rectified` is shadowed by `First`" in messages[1]


def test_lint_finds_the_same_in_several_processes(monkeypatch):
    monkeypatch.setattr("rewrite_dsl.authoring.lint._WORTH_A_PROCESS", 2)
    monkeypatch.setattr("rewrite_dsl.authoring.lint._SHARES_PER_JOB", 2)
    text = "rule Same(x: float32) { match Cos(x) rewrite Cos(x) }" + "".join(
        f"rule R{k}(x: float32[]) {{ match Pow(x, {k}) rewrite Sin(x) }}" for k in range(4)
    )
    rules, heard = rewrite_dsl.parse_rules(text), []
    (finding,) = rewrite_dsl.lint(rules, jobs=2, progress=lambda: heard.append(1)).findings
    assert "`Same` changes nothing" in finding.message and len(heard) == 5


def test_values_that_the_pass_adds_have_types_and_shapes():
    rules = rewrite_dsl.parse_rules(
        "rule R(x) { match Relu(x) rewrite Transpose(Relu(Transpose(x))) }"
    )
    model = model_of("(float[N, 3] x) => (float[N, 3] y) { y = Relu (x) }")
    graph = RewritePass(rules, max_rewrites=1)(ir.from_proto(model)).model.graph
    added = [(str(n.outputs[0].dtype), [*map(str, n.outputs[0].shape)]) for n in graph]
    assert added == [("FLOAT", ["3", "N"]), ("FLOAT", ["3", "N"]), ("FLOAT", ["N", "3"])]
