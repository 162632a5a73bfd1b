"""`fix`, `starts` and `ends`."""

import numpy as np
import onnx
import pytest

from rewrite_dsl import UsageError, optimize, parse_rules
from rewrite_dsl.graph.interface import dimensions
from tests.support import model_of, operators, session

NONE = parse_rules("")
PAIR = """(float[N, 3, H] x, float[N, 1, ?] bias) => (float[N, rest] y, int64[2, N] where) {
  sum = Add(x, bias)  y = Flatten(sum)  where = NonZero(y) }"""
LAYERS = """(float[N, 4] x, float[N, 2] side) => (float[N, 2] y)
  <float[4] w = {1, 2, 3, 4}, float[2] v = {5, 6}> {
  [first] a = Mul(x, w)  left, right = Split<axis = 1, num_outputs = 2>(a)
  two = Constant<value = float {2}>()  b = Mul(left, two)  c = Sub(b, right)
  d = Mul(c, v)  y = Add(d, side) }"""


def shapes(model):
    onnx.checker.check_model(model, full_check=True)
    return {info.name: dimensions(info) for info in (*model.graph.input, *model.graph.output)}


@pytest.mark.parametrize(
    "fix",
    [
        {"N": 2, "H": 5, "bias[2]": 1},
        {"x": (2, 3, 5), "bias[2]": np.int64(1)},
        {"bias": [2, 1, 1], "x[2]": 5},
    ],
)
def test_sizes_reach_every_input_and_the_outputs_that_they_decide(fix):
    model = model_of(PAIR)
    found = shapes(optimize(model, NONE, fix=fix).model)
    # The last is called N too, but only a run tells its size.
    assert found == {"x": [2, 3, 5], "bias": [2, 1, 1], "y": [2, 15], "where": [2, "N"]}
    assert model == model_of(PAIR)


def test_what_is_not_named_stays_free():
    found = shapes(optimize(model_of(PAIR), NONE, fix={"N": 0}).model)
    assert (found["x"], found["y"][1]) == ([0, 3, "H"], "rest")
    apart = optimize(model_of(PAIR), NONE, fix={"x": (2, 3, 5), "bias[0]": 1})
    assert shapes(apart.model)["bias"][0] == 1


def test_shape_arithmetic_folds_and_stale_shapes_are_mended():
    model = model_of("""(float[N, 2] x) => (float[1, 2] y) <float[1, 2] a> {
      a = Abs(x)  s = Shape(a)  ones = ConstantOfShape(s)  y = Max(a, ones) }""")
    result = optimize(model, fix={"N": 3}).model
    assert operators(result).keys() <= {"Abs", "Max", "Relu"} and shapes(result)["y"] == [3, 2]


def test_an_input_without_a_rank_takes_any_shape():
    model = model_of("(float[] x) => (float[] y) { y = Abs(x) }")
    assert shapes(optimize(model, NONE, fix={"x": 7}).model) == {"x": [7], "y": [7]}


@pytest.mark.parametrize(
    ("fix", "words"),
    [
        ({"bais": (1, 1, 1)}, "did you mean `bias`"),
        ({"batch_size": 1}, "the inputs are x, bias, with the free dimensions N, H, bias[2]"),
        ({"y": (1, 3)}, "`y` is an output"),
        ({"x": (1, 3)}, "--fix x=1,3: the input `x` has the shape [N, 3, H]"),
        ({"N": (1, 2)}, "`N` is a dimension"),
        ({"N": 1, "x": (2, 3, 5)}, "`x[0]` is 2 here and 1 by N=1"),
        ({"N": -1}, "from 0 to"),
        ({"N": "1"}, "not '1'"),
        ({"N": 2**40}, "from 0 to"),
        ({"x": (1, 3, 5), "bias[2]": 4}, "the Add node 'sum' cannot run at these sizes"),
        (["N"], "fix maps names to sizes"),
    ],
)
def test_bad_sizes(fix, words):
    with pytest.raises(UsageError) as caught:
        optimize(model_of(PAIR), NONE, fix=fix)
    assert words in str(caught.value)


def test_sizes_that_a_reshape_or_a_default_rules_out():
    model = model_of("(float[N] x) => (float[2, 2] y) <int64[2] s = {2, 2}> { y = Reshape(x, s) }")
    with pytest.raises(UsageError, match=r"\[5\] does not fit into \[2, 2\]"):
        optimize(model, NONE, fix={"N": 5})
    model = model_of("(float[2] x = {1, 2}) => (float[N] y) { y = Abs(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    with pytest.raises(UsageError, match=r"default of the input `x` has the shape \[2\]"):
        optimize(model, NONE, fix={"N": 5})


@pytest.mark.parametrize(
    ("starts", "ends", "inputs", "nodes"),
    [
        ((), "c", ["x"], 5),
        ("c", (), ["c", "side"], 2),
        ("a", ["d", "left"], ["a"], 5),
        (["left", "right"], "c", ["left", "right"], 3),
        ("left", "c", ["left", "x"], 5),  # the Split stays, for `right`
        (["two", "v"], (), ["two", "v", "x", "side"], 6),
    ],
)
def test_a_cut_computes_what_the_whole_did(starts, ends, inputs, nodes):
    part = optimize(model_of(LAYERS), NONE, starts=starts, ends=ends).model
    assert [info.name for info in part.graph.input] == inputs
    assert len(part.graph.node) == nodes
    read = {name for node in part.graph.node for name in node.input}
    assert {tensor.name for tensor in part.graph.initializer} <= read - set(inputs)
    random = np.random.default_rng(0)
    values = {"x": random.random((3, 4), "f"), "side": random.random((3, 2), "f")}
    whole = model_of(LAYERS)
    whole.graph.output.extend(onnx.ValueInfoProto(name=n) for n in "a left right two c d".split())
    results = session(whole).run(None, values)
    values |= {info.name: result for info, result in zip(whole.graph.output, results, strict=True)}
    values["v"] = np.float32([5, 6])
    results = session(part).run(None, {name: values[name] for name in inputs})
    for info, result in zip(part.graph.output, results, strict=True):
        np.testing.assert_array_equal(result, values[info.name])
        assert shapes(part)[info.name] == ["N", 2]


def test_sizes_are_fixed_before_or_after_the_cut():
    for fix in ({"N": 3}, {"x": (3, 4)}, {"c": (3, 2)}, {"c[0]": 3}):
        found = shapes(optimize(model_of(LAYERS), NONE, starts="c", fix=fix).model)
        assert found == {"c": [3, 2], "side": [3, 2], "y": [3, 2]}


def test_new_inputs_share_a_name_only_for_sizes_that_are_proved_equal():
    model = model_of("""(float[N] x, float[N] z) => (int64[1, ?] y) <int64[1, K] p, int64[1, K] q> {
      p = NonZero(x)  q = NonZero(z)  r = Neg(p)  y = Concat<axis = 1>(p, q, r) }""")
    found = shapes(optimize(model, NONE, starts=["p", "q", "r"]).model)
    assert found["p"] == found["r"] != found["q"]


BRANCHING = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
g (float[2] x, bool flag) => (float[2] z) {
  a = my.Early(x)
  y = If(flag) <then_branch = t () => (float[2] inner) { inner = my.Late(a) },
                else_branch = e () => (float[2] other) { other = Neg(a) }>
  unknown = your.Thing(y)  z = Abs(unknown) }
<domain: "my", opset_import: ["" : 18]> Early (p) => (q) { q = Exp(p) }
<domain: "my", opset_import: ["" : 18]> Late (p) => (q) { q = Sin(p) }"""


def test_a_cut_follows_subgraphs_and_drops_functions_that_it_does_not_call():
    part = optimize(model_of(BRANCHING), NONE, starts="a", ends="y").model
    assert shapes(part) == {"a": [2], "flag": [], "y": [2]}
    assert [function.name for function in part.functions] == ["Late"]


@pytest.mark.parametrize(
    ("model", "starts", "ends", "words"),
    [
        (LAYERS, "lef", (), "did you mean `left`"),
        (LAYERS, (), "first", "'first' is a node"),
        (LAYERS, "d", "a", "swap --from and --to"),
        (LAYERS, "side", "c", "does not depend on --from 'side'"),
        (LAYERS, ["a", "c"], (), "only through another --from"),
        (LAYERS, "y", (), "did you mean --to"),
        (LAYERS, (), "x", "is an input"),
        (BRANCHING, (), "inner", "inside a subgraph"),
        (BRANCHING, "unknown", (), "does not state its type"),
    ],
    ids=range(9),
)
def test_bad_cuts(model, starts, ends, words):
    with pytest.raises(UsageError, match=words):
        optimize(model_of(model), NONE, starts=starts, ends=ends)
