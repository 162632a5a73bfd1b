"""What the analysis must know, and what it must not claim."""

import runpy

import onnxruntime
import pytest

from rewrite_dsl.analysis import dims
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.operators.schemas import runtime_table
from tests.support import ROOT, model_of, rewritten

CONSTANTS = """<int64 i0 = {0}, int64 i1 = {1}, int64[1] zero = {0}, int64[1] one = {1},
  int64[1] two = {2}, int64[1] five = {5}, int64[1] free = {-1}, int64[1] heads = {12},
  int64[1] depth = {32}, int64[1] end = {9223372036854775807}>"""


def value_of(inputs, body):
    model = model_of(f"({inputs}) => (float[] y) {CONSTANTS} {{ {body} }}")
    return analyse(open_model(model)).graph.main.outputs[0]


@pytest.mark.parametrize(
    ("inputs", "body", "shape"),
    [
        (
            "float[B,S,384] x",
            """s = Shape (x)  b = Gather (s, i0)  l = Gather (s, i1)
            b1 = Unsqueeze (b, zero)  l1 = Unsqueeze (l, zero)
            t = Concat <axis=0> (b1, l1, heads, depth)  y = Reshape (x, t)""",
            "[B, S, 12, 32]",
        ),
        (
            "float[B,S,384] x",
            "t = Concat <axis=0> (zero, zero, free, depth)  y = Reshape (x, t)",
            "[B, S, 12, 32]",
        ),
        ("float[B,S,32] x", "t = Concat <axis=0> (free, depth)  y = Reshape (x, t)", "[B*S, 32]"),
        (
            "float[B,384] x",
            """s = Shape (x)  w = Slice (s, one, two)  c = Cast <to=6> (w)  k = Cast <to=7> (c)
            d = Div (k, heads)  t = Concat <axis=0> (zero, heads, d)  y = Reshape (x, t)""",
            "[B, 12, 32]",
        ),
        ("float[N] x, float[M] z", "y = Concat <axis=0> (x, z)", "[N + M]"),
        ("float[N] x, float[M] z", "y = Add (x, z)", "[broadcast(N, M)]"),
        ("float[N] x, float[3] z", "y = Add (x, z)", "[3]"),
        ("float[N] x", "y = Slice (x, zero, five)", "[min(5, N)]"),
        ("float[N] x", "y = Slice (x, zero, end)", "[N]"),
        ("float[N,1] x", "y = Squeeze (x)", "an unknown shape"),
        ("float[N,2,8,8] x", "y = SpaceToDepth <blocksize=2> (x)", "[N, 8, 4, 4]"),
    ],
)
def test_symbolic_shapes(inputs, body, shape):
    assert dims.show_shape(value_of(inputs, body).shape) == shape


def test_a_computed_zero_may_copy_a_size_that_is_not_zero():
    assert value_of("float[N] x, float[M] z", "s = Shape (z)  y = Reshape (x, s)").doubtful


def test_a_copied_zero_lets_a_computed_one_copy_too():
    body = "s = Shape (x)  n = Gather (s, zero)  t = Concat <axis=0> (zero, n)  y = Reshape (x, t)"
    assert value_of("float[N,1] x", body).doubtful


def test_a_size_that_is_asked_for_twice_lets_one_of_them_copy():
    # At N = 0 the result is [0, 1], and not [N, N].
    body = "s = Shape (x)  n = Gather (s, zero)  t = Concat <axis=0> (n, n)  y = Reshape (x, t)"
    assert value_of("float[N,1,N] x", body).doubtful


def test_a_stale_stored_shape_is_not_believed():
    model = model_of("(float[N] x) => (float[N] y) <float[7] t> { t = Abs (x)  y = Neg (t) }")
    assert dims.show_shape(analyse(open_model(model)).graph.main.outputs[0].shape) == "[N]"


def test_facts_are_kept_current_as_the_graph_changes():
    rules = """rule Known(x: [N]) { match Abs(Neg(x)) where N == 2 rewrite Abs(x) }
      rule Plain(x) { stage late match SequenceAt(SequenceConstruct(x), 0) rewrite x }"""
    model = """(float[2] x) => (float[2] y) <int64 k = {0}> {
      s = SequenceConstruct (x)  a = SequenceAt (s, k)  b = Exp (a)  c = Neg (b)  y = Abs (c) }"""
    assert rewritten(model, rules).report.fired == {"Plain": 1, "Known": 1}


def test_the_kernel_table_is_in_step_with_onnxruntime():
    if not onnxruntime.__version__.startswith(runtime_table()["onnxruntime"] + "."):
        pytest.skip("the table is of another release; the `test` extra installs that one")
    script = runpy.run_path(str(ROOT / "scripts" / "generate_runtime_table.py"))
    assert script["render"](script["build_table"]()) == script["TABLE"].read_text("utf-8")


def test_a_malformed_type_attribute_gives_an_unknown_type():
    assert (
        value_of("float[2] x", "t = Cast <to=[1]> (x)  y = Abs (t)").producer.inputs[0].dtype == 0
    )
