"""Only the main graph's inputs are believed."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import rewrite_dsl
from tests.drawn_graphs import graphs, seeded
from tests.support import assert_equivalent, model_of, operators, session

DEFAULT = rewrite_dsl.load_rules("default")
UNPROVED = """(float[N,4] x, int64[2] target) => (float[?,?] y) <float[N,4] r> {
  r = Reshape(x, target)
  y = Abs(r)
}"""


def test_a_stored_shape_is_believed_only_on_request_and_the_report_says_so():
    report = rewrite_dsl.optimize(model_of(UNPROVED), DEFAULT).report
    assert not report.fired
    assert [(item.rule, item.flags) for item in report.declined] == [
        ("ReshapeNoOp", ("--trust-shapes",))
    ]
    trusting = rewrite_dsl.optimize(model_of(UNPROVED), DEFAULT, trust_shapes=True)
    assert operators(trusting.model) == {"Abs": 1}


def test_the_flag_is_not_suggested_where_it_would_not_help():
    model = model_of(UNPROVED.replace("<float[N,4] r>", "<float[4,N] r>"))
    assert not rewrite_dsl.optimize(model, DEFAULT).report.declined


@pytest.mark.parametrize(
    "source",
    [
        "s = SequenceConstruct(x, x) a = SequenceAt(s, first)",
        "a = com.microsoft.Inverse(x)",
        "a = com.microsoft.Gelu(x)",
        "a = Loop(first, , x) <body = b (int64 i, bool c, float[1,N,N] h)"
        " => (bool d, float[?,N,N] g) { d = Identity(c) g = Concat<axis=0>(h, h) }>",
    ],
)
def test_a_sum_over_a_batch_that_was_stored_as_one_stays(source):
    model = model_of(f"""(float[B,N,N] x) => (float[?,?,?] y)
        <int64 first = {{1}}, int64[1] zero = {{0}}, float[1,N,N] a>
        {{ {source} y = ReduceSum(a, zero) }}""")
    result = rewrite_dsl.optimize(model, DEFAULT).model
    assert operators(result)["ReduceSum"] == 1
    assert_equivalent(model, result)


@pytest.mark.parametrize("trust_shapes", [False, True])
@pytest.mark.parametrize(
    ("name", "rows"), [("append_to_empty", 3), ("append_last_row", 4), ("running_mean", 1)]
)
def test_loops_scripted_in_pytorch(name, rows, trust_shapes):
    """The files are unedited exports, whose bodies declare a carried value's first shape."""
    path = Path(__file__).with_name("scripted") / f"{name}.onnxtxt"
    result = rewrite_dsl.optimize(path, DEFAULT, trust_shapes=trust_shapes).model
    feed = {"x": np.arange(4, dtype="f")[None], "n": np.array(3)}
    (want,), (have,) = (session(m).run(None, feed) for m in (model_of(path.read_text()), result))
    assert have.shape == (rows, 4)
    np.testing.assert_allclose(have, want, 1e-6)


def test_a_stored_shape_that_is_proved_false_is_dropped_from_a_rewritten_model():
    model = model_of("""(float[N,4] x) => (float[?,4] y) <float[1,4] a>
        { a = com.microsoft.Gelu(x) b = Identity(a) y = Abs(b) }""")
    (info,) = rewrite_dsl.optimize(model, DEFAULT).model.graph.value_info
    assert info == onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, None)


def check_false_shapes(graph, target):
    feeds = graph.feeds()
    assume(feeds)
    honest = rewrite_dsl.optimize(graph.model, DEFAULT, target=target).model
    assert_equivalent(graph.model, honest, feeds)
    misled = rewrite_dsl.optimize(graph.with_false_shapes(), DEFAULT, target=target).model
    assert without_shapes(misled) == without_shapes(honest)


def without_shapes(model):
    found = [model.graph]
    for graph in found:
        found += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        del graph.value_info[:]
        for info in (*graph.output, *(graph.input if graph is not model.graph else ())):
            info.ClearField("type")
    return model


any_graph = given(graphs(steps=10, opaque=True), st.sampled_from(["onnx", "ort"]))


@settings(seeded, max_examples=60)
@any_graph
def test_false_stored_shapes_change_no_result(graph, target):
    check_false_shapes(graph, target)


@pytest.mark.slow
@settings(seeded, max_examples=500)
@any_graph
def test_false_stored_shapes_change_no_result_of_many_graphs(graph, target):
    check_false_shapes(graph, target)
