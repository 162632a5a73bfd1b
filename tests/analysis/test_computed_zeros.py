"""A computed 0 in a Reshape copies a size, so an empty result may lack the inferred shape."""

import numpy as np
import pytest

import rewrite_dsl
from tests.support import assert_equivalent, model_of


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Shape(z)  e = Expand(number, s)  y = Add(x, e)",
        "s = Shape(x)  e = Expand(number, s)  y = Add(z, e)",
        "s = Shape(x)  e = Expand(flag, s)  y = Where(e, z, number)",
        "c = Greater(z, number)  y = Where(c, x, x)",
        "y = Where(true, x, z)",
        "a = Slice(x, zero, one, one)  b = Slice(x, one, far, one)  y = Concat<axis = 1>(b, a)",
    ],
)
def test_no_rule_relies_on_such_a_shape(nodes):
    width = 2 if "Slice" in nodes else 1
    model = model_of(f"""(float[1,N,{width}] data, float[1] number, bool[1] flag) => (float[?,?] y)
      <int64[1] rest = {{-1}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] far = {{9}},
       bool true = {{1}}> {{
      n = Shape<start = 1, end = 2>(data)  sizes = Concat<axis = 0>(n, rest)
      x = Reshape(data, sizes)  z = Squeeze(data, zero)  {nodes} }}""")
    feed = {"data": np.ones((1, 0, width), "f"), "number": np.ones(1, "f"), "flag": np.ones(1, "?")}
    assert_equivalent(model, rewrite_dsl.optimize(model).model, [feed])


def test_a_convolution_that_is_read_only_for_its_shape_proves_no_size_positive():
    """It is folded away, and onnxruntime's InstanceNormalization crashes on an empty axis."""
    model = model_of(
        """(float[1,1,3,T] x) => (float[1,1,?,?] y) <float[1,1,1,1] w = {2}, float eps = {0.1},
          int64[1] zero = {0}, int64[1] two = {2}, int64[1] three = {3}> {
        c = Conv(x, w)  s = Shape(c)  end = Gather(s, three)  r = Slice(x, zero, end, two)
        m = ReduceMean<axes = [2, 3]>(r)  d = Sub(r, m)  q = Mul(d, d)
        v = ReduceMean<axes = [2, 3]>(q)  e = Add(v, eps)  root = Sqrt(e)  y = Div(d, root) }""",
        13,
    )
    assert "InstanceNormalization" not in +rewrite_dsl.optimize(model).report.after
