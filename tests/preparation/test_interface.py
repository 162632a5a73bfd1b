"""Inputs that become constants, sizes that were fixed already, and what a cut leaves."""

import pytest

from rewrite_dsl import UsageError, optimize
from rewrite_dsl.graph.interface import dimensions
from tests.support import model_of, operators

BRANCH = model_of("""(float[N] x, bool[1] cached, int64 rate) => (float[N] y) {
    r = Cast<to=1>(rate)
    y = If(cached) <then_branch = a () => (float[N] p) { p = Mul(x, r) },
                    else_branch = b () => (float[N] q) { q = Neg(x) }> }""")


def inputs(result):
    return [info.name for info in result.model.graph.input]


def test_a_value_takes_the_place_of_an_input():
    result = optimize(BRANCH, values={"cached": True, "rate": 8})
    assert (inputs(result), operators(result.model)) == (["x"], {"Mul": 1})


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"rat": 1}, "did you mean `rate`"),
        ({"rate": 0.5}, "int64, which cannot hold 0.5"),
        ({"cached": 2}, "cannot hold 2"),
        ({"x": 1}, r"has the shape \[N\]"),
        ({"rate": "fast"}, "is no number"),
    ],
)
def test_bad_values(values, words):
    with pytest.raises(UsageError, match=words):
        optimize(BRANCH, values=values)


def flattened(target):
    return model_of(f"""(float[1,2,3] x) => (float[1,6] y) <int64[2] to = {{{target}}}> {{
        flat = Reshape(x, to)  y = Relu(flat) }}""")


@pytest.mark.parametrize("fix", [{"x": (4, 2, 3)}, {"x[0]": 4}])
def test_a_fixed_size_changes_unless_a_node_holds_it(fix):
    assert dimensions(optimize(flattened("-1, 6"), fix=fix).model.graph.output[0]) == [4, 6]
    for target in ("1, -1", "1, 6"):
        with pytest.raises(UsageError, match="the Reshape node 'flat' holds the old size 1"):
            optimize(flattened(target), fix=fix)


def test_a_cut_drops_an_input_that_was_read_only_for_its_shape():
    model = model_of("""(float[6] x, float[2,3] like) => (float[2,3] y) {
        s = Shape(like)  r = Reshape(x, s)  y = Add(r, like) }""")
    result = optimize(model, ends="r")
    assert inputs(result) == ["x"]
    assert result.check()


def test_a_zip_map_is_cut_off():
    model = model_of("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        g (float[N,2] x) => (seq(map(int64, float)) z) {
        p = ai.onnx.ml.Normalizer<norm="L1">(x)
        z = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(p) }""")
    assert dimensions(optimize(model, ends="p").model.graph.output[0]) == ["N", 2]
