"""The rule files that come with the language's definition."""

import re

import numpy as np
import onnx
import pytest

import rewrite_dsl
from tests.support import SHARED, model_of, needs_shared, rewritten

pytestmark = needs_shared
RULES = SHARED / "rules"

# A model for each sound rule. An input whose name starts with `w` is made a random constant.
MODELS = {
    "ErfGelu": """(float[N] x) => (float[N] y)
      <float h = {2}, float r = {0.70710678}, float i = {1}> {
      a = Mul (r, x)  b = Erf (a)  c = Add (i, b)  d = Div (x, h)  y = Mul (c, d) }""",
    "ReluClip": "(float[N] x) => (float[N] y) <float k = {0.5}> { t = Relu (x)  y = Clip (t, k) }",
    "UnmaskedAttention": """(float[B,S,8] q, float[B,T,8] k, float[B,T,6] v) => (float[B,S,6] y)
      <int64[4] two = {0, 0, 2, -1}, int64[3] flat = {0, 0, 6}, float root = {2}> {
      q1 = Reshape (q, two)  q2 = Transpose <perm=[0,2,1,3]> (q1)
      k1 = Reshape (k, two)  k2 = Transpose <perm=[0,2,3,1]> (k1)
      v1 = Reshape (v, two)  v2 = Transpose <perm=[0,2,1,3]> (v1)
      s = MatMul (q2, k2)  t = Div (s, root)  p = Softmax (t)  c = MatMul (p, v2)
      d = Transpose <perm=[0,2,1,3]> (c)  y = Reshape (d, flat) }""",
    "ConvBatchNorm": """(float[N,2,5,5] x, float[3,2,3,3] w, float[3] w1, float[3] w2, float[3] w3,
      float[3] w4) => (float[N,3,2,2] y) {
      t = Conv <strides=[2,2]> (x, w)
      y = BatchNormalization <momentum=0.5> (t, w1, w2, w3, w4) }""",
    "SoftCap": """(float[N] x) => (float[N] y) <float k = {3}> {
      a = Div (x, k)  b = Tanh (a)  y = Mul (k, b) }""",
    "TransposeTwice": """(float[2,3,4] x) => (float[3,2,4] y) {
      t = Transpose <perm=[1,2,0]> (x)  y = Transpose <perm=[0,2,1]> (t) }""",
    "ReshapeNoOp": """(float[N,4] x) => (float[N,4] y) <int64[2] s = {-1, 4}> {
      t = Reshape (x, s)  y = Relu (t) }""",
    "ConcatOfConcat": """(float[N,1] a, float[N,2] b) => (float[N,6] y) {
      t = Concat <axis=1> (a, b)  y = Concat <axis=-1> (b, t, a) }""",
    "SplitThenConcat": """(float[N,3] x) => (float[N,3] y) <int64[2] s = {1, 2}> {
      a, b = Split <axis=1> (x, s)  y = Concat <axis=1> (a, b) }""",
    "MatMulTranspose": """(float[N,2,3] a, float[N,4,3] b) => (float[N,2,4] y) {
      t = Transpose <perm=[0,2,1]> (b)  y = MatMul (a, t) }""",
    "MatMulScale": """(float[2,3] a) => (float[2,2] y) <float k = {4}> {
      t = com.microsoft.FusedMatMul <transB=1> (a, a)  y = Div (t, k) }""",
    "PackProjections": """(float[N,3] x, float[3,2] w1, float[3,4] w2)
      => (float[N,2] y, float[N,4] z) { y = MatMul (x, w1)  z = MatMul (x, w2) }""",
    "LayerNorm": """(float[N,4] x, float[4] w1, float[4] w2) => (float[N,4] y)
      <int64[1] last = {1}, float eps = {1e-5}> {
      m = ReduceMean (x, last)  c = Sub (x, m)  s = Mul (c, c)  v = ReduceMean (s, last)
      e = Add (v, eps)  d = Sqrt (e)  g = Mul (w1, c)  n = Div (g, d)  y = Add (w2, n) }""",
}


def with_weights(text, opset):
    model = model_of(text, opset)
    for info in [info for info in model.graph.input if info.name.startswith("w")]:
        shape = [size.dim_value for size in info.type.tensor_type.shape.dim]
        values = np.random.default_rng(len(model.graph.input)).uniform(0.5, 2, shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f"), info.name))
        model.graph.input.remove(info)
    return model


def test_every_sound_rule_has_a_model():
    assert {rule.name for rule in rewrite_dsl.load_rules(RULES / "sound")} == set(MODELS)


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize("name", MODELS)
def test_a_sound_rule_fires(name, opset):
    rules = rewrite_dsl.load_rules(RULES / "sound")
    result = rewritten(with_weights(MODELS[name], opset), rules, target="ort")
    assert result.report.fired == {name: 1}


@pytest.mark.parametrize("path", sorted(RULES.glob("unsound/*")), ids=lambda path: path.stem)
def test_an_unsound_rule_loads(path):
    assert len(rewrite_dsl.load_rules(path)) == 1


@pytest.mark.parametrize("path", sorted(RULES.glob("malformed/*")), ids=lambda path: path.stem)
def test_a_malformed_rule_is_refused_as_its_first_line_says(path):
    line, verb, word = re.match(r"# expect: line (\d+), (\w+) (\S+)", path.read_text()).groups()
    with pytest.raises(rewrite_dsl.RuleError) as caught:
        rewrite_dsl.load_rules(path)
    (fault,) = caught.value.diagnostics
    assert str(fault).startswith(f"{path}:{line}:")
    assert (f"did you mean `{word}`" if verb == "suggests" else f"`{word}`") in fault.message
