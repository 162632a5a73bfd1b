"""A sharding specification names its node's tensors, and keeps the node from being rewritten."""

import pytest

import rewrite_dsl
from tests.support import model_of, operators

DEFAULT = rewrite_dsl.load_rules("default")
CONSTANTS = """float[2] a = {1, 2}, float[2] b = {1, 2}, float one = {1}, float[2,2] w = {1,2,3,4},
    int64[1] axes = {0}, bool yes = {1}"""


def sharded(nodes, opset=18, shape="2,2"):
    """The node that gives `s` shards all its tensors, each over a device of its own."""
    model = model_of(f"(float[{shape}] x) => (float[{shape}] y) <{CONSTANTS}> {{ {nodes} }}", opset)
    model.ir_version = 11
    model.configuration.add(name="pair", num_devices=8)
    node = next(node for node in model.graph.node if "s" in node.output)
    configuration = node.device_configurations.add(configuration_id="pair")
    for device, name in enumerate((*node.input, *node.output)):
        configuration.sharding_spec.add(tensor_name=name, device=[device])
    return model


def the_sharded_node(model):
    (node,) = (node for node in model.graph.node if node.device_configurations)
    return node, [spec.tensor_name for spec in node.device_configurations[0].sharding_spec]


@pytest.mark.parametrize(
    "nodes",
    [
        "i = Identity(x) s = Exp(i) y = Neg(s)",
        "s = Exp(x) y = Identity(s)",
        "c = Neg(a) s = Add(x, c) y = Exp(s)",
        "e = Exp(x) f = Exp(x) s = Sub(e, f) y = Exp(s)",
        "t = Add(x, a) s = Sub(t, b) y = Exp(s)",
        "s = Sum(x, a, b) y = Exp(s)",
        "s = MatMul(x, w) y = Add(s, a)",
        "p = MatMul(x, w) s = Add(p, a) y = Exp(s)",
        "s = Mul(x, one) y = Exp(s)",
        "s = Neg(a) y = Add(x, s)",
        "s = Shape(x) r = Cast<to=1>(s) y = Add(x, r)",
        "e = Exp(x) s = Exp(x) y = Sub(e, s)",
        "s = Exp(x) e = Exp(x) y = Sub(s, e)",
        "t = Transpose(x) s = Exp(t) y = Transpose(s)",
        """s = If(yes) <then_branch = t () => (float[2,2] u) { u = Exp(x) },
            else_branch = e () => (float[2,2] v) { v = Neg(x) }> y = Exp(s)""",
    ],
)
def test_the_node_stays_and_its_specification_follows_its_tensors(nodes):
    model = sharded(nodes)
    node, named = the_sharded_node(rewrite_dsl.optimize(model, DEFAULT, target="ort").model)
    assert node.op_type == the_sharded_node(model)[0].op_type
    assert named == [*node.input, *node.output]
    assert len(set(named)) == len(named)


def test_the_nodes_around_it_are_still_rewritten_and_the_report_says_why_it_is_not():
    result = rewrite_dsl.optimize(sharded("i = Identity(x) s = MatMul(i, w) y = Add(s, a)"))
    assert operators(result.model) == {"MatMul": 1, "Add": 1}
    assert any("sharding specification" in item.reason for item in result.report.declined)


def test_it_is_not_lowered():
    target = rewrite_dsl.parse_rules("target plain extends onnx { lacks Softplus }")
    result = rewrite_dsl.optimize(
        sharded("s = Softplus(x) y = Neg(s)"), DEFAULT + target, target="plain"
    )
    assert the_sharded_node(result.model)[0].op_type == "Softplus"


def test_an_input_that_becomes_an_attribute_leaves_the_specification():
    result = rewrite_dsl.optimize(sharded("s = ReduceMax(x, axes) y = Sub(x, s)"), opset=17)
    assert the_sharded_node(result.model)[1] == ["x", "s"]
    assert result.model.ir_version == 11


@pytest.mark.parametrize(
    ("node", "source", "target"),
    [("Softmax<axis=0>", 11, 13), ("Softmax<axis=0>", 13, 11), ("Gelu", 20, 18)],
)
def test_a_conversion_that_would_take_it_apart_is_refused(node, source, target):
    with pytest.raises(rewrite_dsl.ModelError, match="cannot convert"):
        rewrite_dsl.optimize(sharded(f"s = {node}(x) y = Neg(s)", source), opset=target)


def test_it_follows_an_output_that_a_cut_renames():
    model = sharded("s, t = Split<num_outputs=2>(x) y = Concat<axis=0>(t, s)")
    node, named = the_sharded_node(rewrite_dsl.optimize(model, starts="t").model)
    assert named == [*node.input, *node.output] != ["x", "s", "t"]
