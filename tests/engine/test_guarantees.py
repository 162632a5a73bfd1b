"""What the engine guarantees, whatever the rules say."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import ROOT, model_of, operators, outline, rewritten

RELU = "rule R(x) { match Relu(x) rewrite Max(x, 0) }"
IDENTITY = "rule NoIdentity(x) { match Identity(x) rewrite x }"


def run(model, rules, **options):
    model = model_of(model) if isinstance(model, str) else model
    return rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(rules), **options)


def test_a_replacement_that_fails_half_way_leaves_nothing_behind():
    model = model_of("(float[2] x) => (float[2] y, float[2] z) { y = Relu (x) z = Abs (x) }")
    rule = "rule R(x) { match Relu(x), Abs(x) rewrite Max(x, 0), Cast(x, to=int64) }"
    assert run(model, rule).model == model


def test_the_replaced_value_lives_on_and_its_readers_are_untouched():
    model = model_of("(float[N] x) => (float[N] y) <float[N] t> { t = Relu (x) [n] y = Neg (t) }")
    model.graph.value_info[0].doc_string = "the activation"
    model.graph.value_info[0].metadata_props.add(key="unit", value="volt")
    graph = rewritten(model, RELU).model.graph
    assert [(node.op_type, node.output) for node in graph.node] == [("Max", ["t"]), ("Neg", ["y"])]
    assert graph.value_info == model.graph.value_info
    assert graph.node[1] == model.graph.node[1]


def test_an_output_keeps_its_name_when_its_node_is_removed():
    model = "(float[2] x) => (float[2] y, float[2] z) { t = Abs (x) y = Identity (t) z = Neg (t) }"
    assert outline(rewritten(model, IDENTITY).model) == "y = Abs(x)\nz = Neg(y)"


@pytest.mark.parametrize("source", ["x", "z", "w"])
def test_an_identity_stays_between_two_names_of_the_interface(source):
    model = f"""(float[2] x) => (float[2] y, float[2] z) <float[2] w = {{1, 2}}> {{
      z = Add (x, w)  y = Identity ({source}) }}"""
    assert not rewritten(model, IDENTITY).report.rewrites


def test_removal_follows_the_data_and_not_the_order_of_the_file():
    model = """(float[2] a, float[2] b) => (float[2] y, float[2] z) {
      p = Abs (a)  q = Neg (b)  i = Identity (p)  j = Identity (q)  z = Relu (j)  y = Exp (i) }"""
    assert outline(rewritten(model, IDENTITY).model) == "z = Relu(Neg(b))\ny = Exp(Abs(a))"


def test_all_that_no_rule_touches_is_kept():
    model = model_of("""<ir_version: 10, opset_import: ["" : 18, "mine" : 3], producer_name: "p",
      doc_string: "d", model_version: 7, metadata_props: ["k" : "v"]>
      g (float[2] x, int64[N] unused) => (float[2] y) <float[2] w = {1, 2}> {
        log = mine.Print <level=2> (w)  t = Identity (x)  u = mine.Relu (t)  y = Relu (u) }""")
    model.graph.doc_string = "the graph"
    model.graph.node[2].MergeFromString(b"\xf8\x07\x01")  # a field of some later ONNX
    expected = onnx.ModelProto.FromString(model.SerializeToString())
    del expected.graph.node[1]
    expected.graph.node[1].input[0] = "x"
    assert rewrite_dsl.optimize(model).model.SerializeToString() == expected.SerializeToString()


def test_without_the_passes_only_what_a_rule_leaves_dead_is_removed():
    model = """(float[2] x) => (float[2] y) <int64[1] s = {2}, float unused = {1}> {
      dead = Exp (x)  t = Abs (s)  u = Reshape (x, t)  y = Neg (u) }"""
    result = rewritten(model, "rule R(x: [N]) { match Reshape(x, _) rewrite x }").model
    assert operators(result) == {"Exp": 1, "Neg": 1}
    assert [tensor.name for tensor in result.graph.initializer] == ["unused"]


def test_a_constant_with_other_readers_is_not_edited():
    model = """(float[2] x) => (float[2] y, float[2] z) <float[2] w = {1, 2}> {
      y = Sub (x, w)  z = Mul (x, w) }"""
    result = rewritten(model, "rule R(x, w: const) { match Sub(x, w) rewrite x + -w }")
    assert outline(result.model) == "y = Add(x, [-1, -2])\nz = Mul(x, [1, 2])"


def test_fresh_names_are_unique_across_all_scopes():
    model = model_of("""(float[2] x, bool c) => (float[2] y, float[2] z) { [n] y = Relu (x)
      z = If (c) <then_branch = a () => (float[2] p) { [m] t = Abs (x) p = Neg (t) },
                  else_branch = b () => (float[2] q) { q = Abs (x) }> }""")
    made = rewritten(model, RELU).model.graph
    first, second = model.graph.node[1].attribute[0].g.node
    first.name, first.output[0] = made.node[0].name, made.initializer[0].name
    second.input[0] = first.output[0]
    graph = rewritten(model, RELU).model.graph
    assert graph.node[0].name != first.name
    assert graph.initializer[0].name != first.output[0]


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        ("Cast(x, to=float64)", "changes the type of `y` from float32 to float64"),
        ("Transpose(x)", "changes the shape of `y` from [2, 3] to [3, 2]"),
        ("Unsqueeze(x, [0])", "changes the shape of `y` from [2, 3] to [1, 2, 3]"),
        ("0", "changes the shape of `y` from [2, 3] to []"),
        ("Add(x, Cast(x, to=int64))", "would mix float32 and int64"),
        ("MatMul(x, x)", "would be invalid"),
    ],
)
def test_a_replacement_that_changes_a_type_or_shape_is_refused_and_reported(replacement, reason):
    model = model_of("(float[2,3] x) => (float[2,3] y) { y = Relu (x) }")
    result = run(model, f"rule R(x) {{ match Relu(x) rewrite {replacement} }}")
    (declined,) = result.report.declined
    assert (result.model, declined.cause) == (model, "refused")
    assert reason in declined.reason


def test_a_replacement_that_reads_what_it_replaces_is_refused():
    rule = "rule R(x) { let r = Relu(x) match r rewrite Abs(r) }"
    report = run("(float[2] x) => (float[2] y) { y = Relu (x) }", rule).report
    assert [item.cause for item in report.declined] == ["cycle"]


def test_random_operators_are_never_folded_or_merged():
    model = """(float[2] x) => (float[2] y) <float[2] w = {1, 2}, float r = {0.5}, bool on = {1}> {
      a = RandomUniformLike (w)  b = RandomUniformLike (w)
      c = Dropout (w, r, on)  d = Dropout (w, r, on)  y = Sum (a, b, c, d) }"""
    assert not rewrite_dsl.optimize(model_of(model)).report.rewrites
    rule = "rule R(w: const) { match RandomUniformLike(w) rewrite RandomNormalLike(w) }"
    assert operators(run(model, rule).model)["RandomNormalLike"] == 2


def test_a_huge_constant_is_not_computed():
    model = """(float x) => (float[?,?] y) <int64[2] s = {1000000, 1000000}> {
      c = ConstantOfShape (s)  y = Max (x, c) }"""
    assert "ConstantOfShape" in operators(rewrite_dsl.optimize(model_of(model)).model)


ENDLESS = {
    "undo": (
        "rule A(x) { match Relu(x) rewrite Max(x, 0) }"
        " rule B(x) { match Max(x, 0) rewrite Relu(x) }",
        ("A", "B"),
    ),
    "grow": ("rule A(x) { match Relu(x) rewrite Relu(Relu(x)) }", ("A",)),
    "grow and shrink": (
        "rule A(x) { match Relu(x) rewrite Relu(Identity(x)) }"
        " rule B(x) { stage early match Identity(x) rewrite x }",
        ("A", "B"),
    ),
    "swap": ("rule A(x, y) { match Min(x, y) rewrite Min(y, x) }", ("A",)),
    "count": (
        "rule A(x, k: attr) { match Elu(x, alpha=k) rewrite Elu(x, alpha=k + 1) }"
        " rule Bystander(x) { match Abs(x) rewrite Max(x, -x) }",
        ("A",),
    ),
}


@pytest.mark.parametrize(("rules", "names"), ENDLESS.values(), ids=ENDLESS)
def test_endless_rules_end_in_an_error_that_names_them(rules, names):
    model = """(float[2] x) => (float[2] y) {
      a = Relu (x)  b = Min (a, x)  c = Elu (b)  y = Abs (c) }"""
    with pytest.raises(rewrite_dsl.EndlessRulesError, match=r"does not stop.*A \(<text>:1\)") as e:
        run(model, rules)
    assert e.value.rules == names


def test_a_node_may_travel_down_a_long_chain():
    length = 3000
    nodes = " ".join(f"t{i + 1} = Tanh (t{i})" for i in range(length))
    model = model_of(f"(float[2] x) => (float[2] t{length}) {{ t0 = Neg (x) {nodes} }}")
    result = run(model, "rule Sink(x) { match Tanh(-x) rewrite -Tanh(x) }")
    assert result.model.graph.node[-1].op_type == "Neg"
    assert result.model.ByteSize() < 3000 * length


def test_a_rule_that_gives_what_is_there_is_not_endless():
    rule = "rule R(x) { match Relu(x) rewrite Relu(x) }"
    report = run("(float[2] x) => (float[2] y) { y = Relu (x) }", rule).report
    assert (report.stopped, report.rewrites) == ("fixed point", [])


def test_the_bytes_do_not_depend_on_the_hash_seed(tmp_path):
    from tests.engine.test_properties import OWN_RULES
    from tests.random_graphs import RandomGraph

    (tmp_path / "own.rules").write_text(OWN_RULES)
    for seed in range(8):
        onnx.save(RandomGraph(seed, steps=25).model, tmp_path / f"{seed}.onnx")
    program = """if True:
        import pathlib, rewrite_dsl
        for rules in map(rewrite_dsl.load_rules, ["default", "own.rules"]):
            for path in sorted(pathlib.Path().glob("*.onnx")):
                result = rewrite_dsl.optimize(path, rules, target="ort")
                print(result.model.SerializeToString().hex(), result.report.to_json())"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)},
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_untouched_weights_are_not_read(tmp_path, monkeypatch):
    model = model_of("(float[2,512] x) => (float[2,512] y) { t = Identity (x) y = MatMul (t, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(512, dtype="f"), "w"))
    onnx.save(model, tmp_path / "in.onnx")
    monkeypatch.setattr("rewrite_dsl.graph.storage.weights.decode", pytest.fail)
    rewrite_dsl.optimize(tmp_path / "in.onnx", opset=21).save(tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.initializer == model.graph.initializer
