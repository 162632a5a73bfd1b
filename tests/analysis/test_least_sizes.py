"""No size is negative, so a tensor's shape can show that a symbol is not small."""

import itertools

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from rewrite_dsl.engine.api import analyse
from rewrite_dsl.graph.storage import open_model
from tests.analysis.test_observed import check_facts
from tests.support import model_of, session


def after_cropping(cut, last):
    """`p` has 2*N - `cut` rows, `less` is N - 1, and `rows` is p's length."""
    return model_of(f"""(float[N,2] x) => (float[] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}},
         int64[1] end = {{9223372036854775807}}, int64[4] crop = {{0, 0, {-cut}, 0}}>
        {{ twice = Concat<axis = 0>(x, x)  p = Pad(twice, crop)
          n = Shape<end = 1>(x)  less = Sub(n, one)  rows = Shape<end = 1>(p)  {last} }}""")


SLICE = "y = Slice(p, less, end)"
RESHAPE = "t = Concat<axis = 0>(two, rows)  y = Reshape(p, t)"


def result_of(model):
    return analyse(open_model(model)).graph.main.outputs[0]


def test_a_bound_is_in_range_where_the_data_shows_it():
    assert str(result_of(after_cropping(1, SLICE)).shape) == "(N, 2)"
    assert str(result_of(after_cropping(0, SLICE)).shape) == "(y[0], 2)"


def test_a_target_is_not_zero_where_the_data_shows_it():
    assert not result_of(after_cropping(1, RESHAPE)).doubtful


@pytest.mark.parametrize(
    "last", [SLICE, RESHAPE, "y = Slice(p, one, rows)", "y = Slice(p, less, n)"]
)
def test_what_is_inferred_holds_on_every_run_that_succeeds(last):
    compared = 0
    for cut, size in itertools.product(range(4), range(5)):
        model, feed = after_cropping(cut, last), {"x": np.ones((size, 2), "f")}
        model.graph.output[0].ClearField("type")
        try:
            (y,) = session(model).run(None, feed)
        except (Fail, InvalidArgument, RuntimeException):
            continue
        if "y[" not in str(result_of(model).shape):
            compared += check_facts(model, [feed | {"y": y}]) - 1
    assert compared >= 4
