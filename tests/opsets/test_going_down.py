"""What going down folds or writes out, where the older operator has no such operand."""

import pytest

import rewrite_dsl
from tests.support import assert_equivalent, model_of

DEFAULT = rewrite_dsl.load_rules("default")


@pytest.mark.parametrize(
    ("constants", "nodes"),
    [
        ("int64[2] s = {8, 6}", 'y = Resize<mode="linear", axes=[-1, 2]>(x, , , s)'),
        ("float[1] s = {2}", "y = Resize<axes=[3]>(x, , s)"),
        ("", "n = Shape<end=1>(x)  s = Cast<to=1>(n)  y = Resize<axes=[3]>(x, , s)"),
        ("float[2] r = {0.25, 0.75}, int64[1] s = {3}",
         'y = Resize<mode="linear", axes=[2], '
         'coordinate_transformation_mode="tf_crop_and_resize">(x, r, , s)'),
        ("int64[4] p = {1, 2, 3, 0}, int64[2] a = {-1, 1}", "y = Pad(x, p, , a)"),
        ("int64[1] a = {0}", "s = Shape<end=2>(x)  y = Pad(x, s, , a)"),
        ("int64 a = {-1}, int64[1] n = {-1}", "r = Reshape(a, n)  y = ReduceMean(x, r)"),
    ],
)  # fmt: skip
def test_axes_are_written_out(constants, nodes):
    text = f"(float[N,2,4,4] x) => (float[A,B,C,D] y) <{constants}> {{ {nodes} }}"
    model = rewrite_dsl.optimize(model_of(text), DEFAULT, opset=13).model
    assert_equivalent(model_of(text), model)
    assert model.opset_import[0].version == 13
