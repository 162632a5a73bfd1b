"""The node-by-node runner, and the excuses that rest on it."""

from collections import Counter

import numpy as np

from rewrite_dsl.equivalence import excuses
from rewrite_dsl.equivalence.excuses import Excuse, Ground
from rewrite_dsl.equivalence.node_by_node import NodeByNode
from tests.support import model_of


def test_half_precision_overflows_after_each_node():
    model = model_of("(float16[2] x) => (float16[2] y) { s = Mul(x, x)  y = Sqrt(s) }")
    *_, last = NodeByNode(model).steps({"x": np.float16([3, 300])})
    assert last.outputs[0].tolist() == [3, np.inf]


def test_the_steps_end_at_a_node_that_fails():
    model = model_of("""(float[N] x, float[M] z) => (float[N] y)
        { a = Neg(x)  b = Add(a, z)  y = Abs(b) }""")
    steps = NodeByNode(model).steps({"x": np.ones(2, "f"), "z": np.ones(3, "f")})
    assert [(s.node.op_type, bool(s.failure)) for s in steps] == [("Neg", False), ("Add", True)]


def test_only_integers_beyond_float64_are_an_excuse():
    model = model_of("(int64[2] x) => (int64[1] y) { n = Neg(x)  y = ReduceSum(n) }")
    assert excuses.inexact_on_integers(model, {"x": np.int64([2**53, 1])}).culprit == "ReduceSum"
    assert excuses.inexact_on_integers(model, {"x": np.int64([2**52, 1])}) is None


def test_each_cause_gets_one_note_with_its_count():
    excused = Counter({Excuse(Ground.EMPTY_TENSOR, op): n for op, n in (("Pad", 2), ("Conv", 3))})
    excused[Excuse(Ground.NOT_FINITE, "Log")] += 1
    assert list(excuses.notes(excused)) == [
        "left out 5 runs in which Conv or Pad fails on an empty tensor",
        "left out 1 run in which Log outside the match hands it an infinity or NaN",
    ]
