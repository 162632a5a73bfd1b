"""Where onnxruntime departs from the specification, a rewrite must not change its answer."""

import numpy as np
import pytest

import rewrite_dsl
from rewrite_dsl.runtime import sessions
from tests.support import feeds, model_of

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


AS_VECTOR = """rule Column(a: [..., _, _], w: const [_, _], at: const []) {
  match Gather(MatMul(a, w), at, axis=-1)  rewrite MatMul(a, Gather(w, at, axis=1))
}"""
FLIP = "t = Transpose<perm = [0, 2, 1]>(x)"
COLUMN = "p = MatMul(a, w)  y = Gather<axis = -1>(p, one)"
BY_VECTOR = {
    "a column of the weight": (f"{FLIP}  a = Identity(t)  {COLUMN}", AS_VECTOR),
    "a scale in between": (f"{FLIP}  a = Mul(t, two)  {COLUMN}", AS_VECTOR),
    "a sum of two Transposes": (
        f"{FLIP}  r = Relu(x)  u = Transpose<perm = [0, 2, 1]>(r)  a = Add(t, u)  {COLUMN}",
        AS_VECTOR,
    ),
    "what stood in between goes": (f"{FLIP}  n = Neg(t)  a = Neg(n)  y = MatMul(a, v)", "default"),
    "a Transpose is moved": (
        f"{FLIP}  a = Relu(t)  y = MatMul(a, v)",
        "rule Later(x, p: attr) { match Relu(Transpose(x, perm=p)) "
        "rewrite Transpose(Relu(x), perm=p) }",
    ),
    "an Einsum is taken apart": ('y = Einsum<equation = "bks,k->bs">(x, v)', "default"),
}


def by_vector(body):
    return model_of(
        f"""(float[B,3,S] x) => (float[B,S] y) <float[3,2] w = {{1, 2, 3, 5, 7, 11}},
        float[3] v = {{1, 2, 4}}, float two = {{2}}, int64 one = {{1}}> {{ {body} }}"""
    )


@pytest.mark.parametrize(("body", "rules"), BY_VECTOR.values(), ids=BY_VECTOR)
def test_no_transpose_comes_before_a_product_with_a_vector(body, rules):
    model = by_vector(body)
    rules = None if rules == "default" else rewrite_dsl.parse_rules(rules)
    run = sessions.load(rewrite_dsl.optimize(model, rules).model, optimised=True)
    for feed in feeds(model):
        np.testing.assert_allclose(run(feed)[0], sessions.load(model)(feed)[0], atol=1e-4)


def test_a_product_with_a_vector_is_written_away_from_transposes():
    model = by_vector(f"{FLIP}  f = Flatten(t)  s = Shape(t)  a = Reshape(f, s)  {COLUMN}")
    result = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(AS_VECTOR))
    assert result.model.graph.node[-1].op_type == "MatMul"
