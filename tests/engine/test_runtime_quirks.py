"""Where onnxruntime departs from the specification, a rewrite must not change its answer."""

import numpy as np
import pytest

import rewrite_dsl
from rewrite_dsl.runtime import sessions
from tests.support import model_of, operators

WORDS = np.array([["1", "2"], ["3", "4"], ["5", "6"], ["7", "8"]], object)
NUMBERS = np.arange(8, dtype="f").reshape(4, 2)
MODELS = {
    "a row of strings after a Cast": (
        """(string[4, 2] x) => (float[2] y) <int64 at = {1}> {
          t = Cast<to = 1>(x)  y = Gather(t, at) }""",
        WORDS,
    ),
    "a row of strings from a sequence": (
        """(string[4, 2] x) => (string[2] y) <int64 at = {1}> {
          s = SplitToSequence<keepdims = 0>(x)  y = SequenceAt(s, at) }""",
        WORDS,
    ),
    "keepdims that is neither 0 nor 1": (
        "(float[4, 2] x) => (int64[?] y) { t = ReduceSum<keepdims = 2>(x)  y = Shape(t) }",
        NUMBERS,
    ),
}


@pytest.mark.parametrize(("text", "x"), MODELS.values(), ids=MODELS)
def test_the_answer_stays(text, x):
    model = model_of(text)
    rewritten = rewrite_dsl.optimize(model).model
    before, after = (sessions.load(each)({"x": x})[0] for each in (model, rewritten))
    assert after.tolist() == before.tolist()


@pytest.mark.parametrize(("rest", "written"), [(",2", "Slice"), ("", "Gather")])
def test_no_rule_writes_a_gather_of_rows_of_strings(rest, written):
    rules = rewrite_dsl.parse_rules("rule R(x) { match Slice(x, [1], [2]) rewrite Gather(x, [1]) }")
    model = model_of(f"""(string[3{rest}] x) => (string[1{rest}] y)
        <int64[1] one = {{1}}, int64[1] two = {{2}}> {{ y = Slice(x, one, two) }}""")
    assert operators(rewrite_dsl.optimize(model, rules).model) == {written: 1}
