"""The use-def index, the one edit, and writing back."""

import onnx
import pytest
from onnx import helper

import rewrite_dsl
from rewrite_dsl.graph import edit
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.graph.write import write_back
from tests.support import assert_equivalent, model_of, operators, outline, rewritten

IDENTITY = "rule R(x) { match Identity(x) rewrite x }"
BRANCHING = """(float[2] x, bool c) => (float[2] y) { t = Abs (x)  u = Identity (t)
  y = If (c) <then_branch = a () => (float[2] p) { [inner] p = Neg (u) },
              else_branch = b () => (float[2] p) { p = Exp (x) }> }"""


def indexed(text):
    graph = Graph(open_model(model_of(text)))
    return graph, {v.name: v for node in graph.main.nodes for v in node.outputs if v}


def test_a_subgraph_reads_the_values_that_it_captures():
    _, values = indexed(BRANCHING)
    assert [reader.name for reader in values["u"].readers] == ["inner"]
    assert {value.name for value in values["y"].producer.dependencies()} == {"c", "u", "x"}


def test_nodes_are_ordered_by_the_data_flow_even_if_the_file_is_not():
    graph, _ = indexed("(float x) => (float y) { y = Add (a, b)  b = Neg (x)  a = Abs (x) }")
    assert [node.op for node in graph.main.all_nodes()] == ["Abs", "Neg", "Add"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Abs (y)  y = Neg (a)", "cycle"),
        ("y = Add (x, y)", "cycle"),
        ("y = Abs (x)  a = Abs (b)  b = Abs (a)", "cycle"),
        (
            "y = If (x) <then_branch = a () => (float p) { p = Neg (y) },"
            " else_branch = b () => (float q) { q = Neg (x) }>",
            "cycle",
        ),
        ("y = Abs (ghost)", "node 'y' reads the value 'ghost', which nothing produces"),
        ("z = Abs (x)", "outputs include the value 'y', which nothing produces"),
        ("y = Abs (x)  y = Neg (x)", "'y' is defined twice"),
    ],
)
def test_a_malformed_graph_is_refused(body, message):
    with pytest.raises(rewrite_dsl.ModelError, match=message):
        indexed(f"(float x) => (float y) {{ {body} }}")


def test_an_edit_reports_what_it_did_and_keeps_the_value():
    graph, values = indexed("(float x) => (float y) { a = Neg (x)  b = Abs (a)  y = Exp (b) }")
    node = Node.new("Abs", graph.main.inputs)
    change = edit.apply(graph, edit.Edit({values["b"]: node.outputs[0]}), "R", lambda nodes: None)
    assert (change.added, [old.op for old in change.removed]) == ([node], ["Abs", "Neg"])
    assert values["b"].producer is node
    write_back(graph)
    assert outline(graph.stored.proto) == "y = Exp(Abs(x))"


def test_a_cycle_through_a_subgraph_is_seen():
    graph, values = indexed(BRANCHING)
    assert edit.closes_cycle(edit.Edit({values["t"]: values["y"]}))
    assert not edit.closes_cycle(edit.Edit({values["u"]: graph.main.inputs[0]}))


def test_a_captured_value_is_rewired():
    branch = rewritten(BRANCHING, IDENTITY).model.graph.node[1].attribute[0].g
    assert branch.node[0].input == ["t"]


def test_rewiring_does_not_fall_for_an_inner_value_of_the_same_name():
    model = model_of("""(float[2] x, float[2] z) => (float[2] y) <int64 n = {2}, bool go = {1}> {
      u = Identity (x)
      y = Loop (n, go, z) <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] r) {
        d = Or (c, c)  r = Sub (x, u) }> }""")
    assert "Identity" not in operators(rewritten(model, IDENTITY).model)


def test_a_node_stays_for_its_other_output():
    model = "(float[4] x) => (float[2] a, float[2] b) { a, b = Split <num_outputs=2> (x) }"
    rule = "rule R(x: [4]) { let head, _ = Split(x) match shared(head) rewrite Slice(x, [0], [2]) }"
    assert operators(rewritten(model, rule).model) == {"Split": 1, "Slice": 1}


def test_the_stored_types_of_removed_values_go_with_them():
    model = """(float[2] x) => (float[2] y) <float[2] a, float[2] b> {
      a = Abs (x)  b = Identity (a)  y = Neg (b) }"""
    assert [info.name for info in rewritten(model, IDENTITY).model.graph.value_info] == ["a"]


@pytest.mark.parametrize("ir_version", [3, 4])
def test_a_new_constant_does_not_become_an_input_in_an_old_file(ir_version):
    model = model_of("(float[2] x) => (float[2] y) { y = Relu (x) }", 9)
    model.ir_version = ir_version
    result = rewritten(model, "rule R(x) { match Relu(x) rewrite Max(x, 0) }")
    assert result.model.ir_version == ir_version
    assert result.report.after.total() == len(result.model.graph.node)


def test_a_sparse_initializer_is_kept():
    model = model_of("(float[2] x) => (float[2] y) { t = Identity (x)  y = Add (t, w) }")
    values, places = helper.make_tensor("w", 1, [1], [5]), helper.make_tensor("", 7, [1], [1])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2]))
    graph = rewrite_dsl.optimize(model).model.graph
    assert (len(graph.node), graph.sparse_initializer) == (1, model.graph.sparse_initializer)


def test_a_weight_that_training_updates_is_no_constant():
    model = model_of("(float x) => (float y) <float w = {1}> { t = Exp (w)  y = Mul (x, t) }")
    training = model.training_info.add()
    training.algorithm.node.append(helper.make_node("Sub", ["w", "t"], ["next"]))
    training.update_binding.add(key="w", value="next")
    assert rewrite_dsl.optimize(model).model == model


def test_quantization_annotations_keep_their_tensors_and_go_with_their_value():
    model = model_of("""(float[2] x) => (float[2] y) <float scale = {2}> {
      a = Abs (x)  b = Identity (a)  y = Neg (b) }""")
    for name in ("y", "b"):
        annotation = model.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    graph = rewrite_dsl.optimize(model).model.graph
    names = {name for node in graph.node for name in node.output}
    assert [tensor.name for tensor in graph.initializer] == ["scale"]
    assert {"y"} <= {item.tensor_name for item in graph.quantization_annotation} <= names


def test_sequences_pass_through():
    model = """(float[2] x, int64 k) => (float[2] y) {
      s = SequenceConstruct (x, x)  t = Identity (s)  y = SequenceAt (t, k) }"""
    assert operators(rewritten(model, None).model) == {"SequenceConstruct": 1, "SequenceAt": 1}


@pytest.mark.parametrize("name", ["a b/c:0", "\u5024", "x" * 5000], ids=range(3))
def test_any_name_will_do(name):
    model = model_of("(float[2] x) => (float[2] y) { t = Relu (x)  y = Neg (t) }")
    first, second = model.graph.node
    first.name = first.output[0] = second.name = second.input[0] = name
    result = rewrite_dsl.optimize(
        model, rewrite_dsl.parse_rules("rule R(x) { match Relu(x) rewrite Max(x, 0) }")
    )
    assert_equivalent(
        model_of("(float[2] x) => (float[2] y) { t = Relu (x) y = Neg (t) }"), result.model
    )


def test_a_name_that_is_not_utf8_is_refused():
    text = "(float[2] x) => (float[2] y) { [QQ] ZZ = Relu (x)  i = Identity (ZZ)  y = Neg (i) }"
    data = model_of(text).SerializeToString().replace(b"ZZ", b"\xff\xfe").replace(b"QQ", b"\xfd!")
    with pytest.raises(rewrite_dsl.ModelError, match="UTF-8"):
        rewrite_dsl.optimize(onnx.ModelProto.FromString(data))
