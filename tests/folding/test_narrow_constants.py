"""Constants of 2, 4 and 8 bits: folded as onnxruntime computes them, merged, and read by rules."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import rewrite_dsl
from rewrite_dsl.language.vocabulary import DTYPES
from rewrite_dsl.operators import dtypes
from tests.support import operators, session

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
WIDE = ["float32", "float16", "float64", "int8", "uint8", "int32", "int64", "bool"]
PASSES = rewrite_dsl.load_rules("default").only("FoldConstants", "MergeDuplicates")


def typed(values, name):
    return np.asarray(values).astype(dtypes.to_numpy(DTYPES[name]))


def every_value(name):
    codes = np.arange(2 ** dtypes.bits(DTYPES[name]), dtype=np.uint8)
    return codes.view(dtypes.to_numpy(DTYPES[name]))


def model_with(body, outputs="float[?] y", inputs="", **constants):
    header = '<ir_version: 13, opset_import: ["" : 25]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in constants.items())
    return model


def folded(model):
    return rewrite_dsl.optimize(model, PASSES).model


def assert_cast_folds(array, name, saturate=1):
    body = f"n = Cast<to = {DTYPES[name]}, saturate = {saturate}>(c) y = Cast<to = 1>(n)"
    model = model_with(body if name in FLOAT8 else body.replace(", saturate = 1", ""), c=array)
    result = folded(model)
    assert not operators(result)
    (want,), (have,) = (session(m).run(None, {}) for m in (model, result))
    np.testing.assert_array_equal(have, want)
    np.testing.assert_array_equal(np.signbit(have[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("source", FLOAT8 + INTEGERS)
@pytest.mark.parametrize("name", WIDE + FLOAT8 + INTEGERS)
def test_every_narrow_value_is_cast_as_onnxruntime_does(source, name):
    array = every_value(source)
    wide = array.astype(np.float32)
    low, high = dtypes.finite_range(DTYPES[name])
    if name in INTEGERS:
        array = array[(wide >= low) & (wide <= high) & (wide == np.round(wide))]
    elif name in FLOAT8:
        array = array[np.isfinite(wide)]
    elif name == "bool":
        array = array[(wide != 0) | ~np.signbit(wide)]
    elif "int" in name and source in FLOAT8:
        array = array[(wide >= low) & (wide <= high)]
    assert_cast_folds(array, name)


@pytest.mark.parametrize("name", FLOAT8)
@pytest.mark.parametrize("source", ["float32", "float16"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_float8_rounds_as_onnxruntime_does_at_and_around_every_tie(name, source, saturate):
    exact = every_value(name).astype(np.float32)
    exact = np.unique(exact[np.isfinite(exact)])
    ties = typed((exact[1:] + exact[:-1]) / 2, source)
    beside = [np.nextafter(ties, typed(way, source)) for way in (-np.inf, np.inf)]
    rest = typed([1e-7, -1e-7, -0.0, *([65000, -65000] if saturate else [])], source)
    assert_cast_folds(np.concatenate([ties, *beside, rest]), name, saturate)


@pytest.mark.parametrize(
    ("array", "name", "more"),
    [
        (typed([1.5], "float32"), "int4", ""),
        (typed([8], "int32"), "int4", ""),
        (typed([-1], "int4"), "uint4", ""),
        (typed([np.nan], "float32"), "float8_e4m3fn", ""),
        (typed([np.inf], "float32"), "float8_e5m2fnuz", ""),
        (typed([500], "float32"), "float8_e4m3fn", ", saturate = 0"),
        (typed([1.0625 + 1e-12], "float64"), "float8_e4m3fn", ""),
        (typed([3], "float32"), "float8_e8m0fnu", ""),
        (typed([448], "float8_e4m3fn"), "int8", ""),
        (typed([-0.0], "float8_e5m2"), "bool", ""),
    ],
)
def test_a_cast_that_runtimes_may_differ_on_stays(array, name, more):
    model = model_with(f"n = Cast<to = {DTYPES[name]}{more}>(c) y = Cast<to = 1>(n)", c=array)
    assert operators(folded(model)) == {"Cast": 2}


@pytest.mark.parametrize("name", ["int4", "uint2", "float8_e4m3fn", "float8_e5m2fnuz"])
@pytest.mark.parametrize(
    "move",
    [
        "Transpose(c)",
        "Flatten<axis = 0>(c)",
        "Pad(c, pads)",
        "Concat<axis = 1>(c, c)",
        "Gather(c, pair)",
        "Tile(c, pair)",
    ],
)
def test_moving_narrow_elements_is_moving_their_values(name, move):
    array = np.resize(every_value(name)[::-1], (3, 5))
    lists = {"pads": np.array([1, 0, 0, 2]), "pair": np.array([2, 1])}
    body = f"m = {move} y = Cast<to = 1>(m)"
    result = folded(model_with(body, "float[?,?] y", c=array, **lists))
    assert not operators(result)
    plain = model_with(body, "float[?,?] y", c=array.astype(np.float32), **lists)
    np.testing.assert_array_equal(session(result).run(None, {}), session(plain).run(None, {}))


def test_a_transposed_weight_stays_packed_and_dequantizing_stays():
    array = np.resize(every_value("int4"), (301, 303))
    body = "t = Transpose(c) y = DequantizeLinear(t, s)"
    model = model_with(body, "float[?,?] y", c=array, s=typed(0.5, "float32"))
    result = folded(model)
    assert operators(result) == {"DequantizeLinear": 1}
    assert result.ByteSize() < array.size / 2 + 500
    np.testing.assert_array_equal(session(result).run(None, {}), session(model).run(None, {}))


def test_growth_is_counted_from_the_packed_size():
    array = np.resize(every_value("int4"), 200_000)
    model = model_with("y = Cast<to = 3>(c)", "int8[?] y", c=array)
    assert operators(folded(model)) == {"Cast": 1}


@pytest.mark.parametrize("name", ["int4", "uint2", "float8_e4m3fn"])
@pytest.mark.parametrize("size", [3, 300, 511, 5001])
def test_equal_constants_are_merged_and_others_not(name, size):
    array = np.resize(every_value(name)[:4], size)
    other = np.concatenate([array[:-1], array[-2:-1]])
    kind = helper.tensor_dtype_to_string(DTYPES[name]).partition(".")[2].lower()
    body = "r = Identity(b) y = Concat<axis = 0>(x, a, x, r, x, c)"
    model = model_with(body, f"{kind}[?] y", f"{kind}[N] x", a=array, b=array, c=other)
    (node,) = folded(model).graph.node
    assert node.input[1] == node.input[3] != node.input[5]


@pytest.mark.parametrize(
    ("name", "condition", "holds"),
    [
        ("int4", "max(w) == 7 and min(w) == -8 and max(abs(w)) == 8 and max(-w) == 8", True),
        ("int4", "max(w + w) == 14 and sum(w) == -1 and all(w < 300)", True),
        ("int4", "any(w == 23)", False),
        ("int4", "elements(w) == [-8, 0, 7] and w[2] == 7 and lowest(w) == -8", True),
        ("float8_e4m3fn", "max(w * 1000) == 7000 and highest(w) == 448", True),
        ("float8_e4m3fn", "any(w == 7.1)", False),
    ],
)
def test_conditions_read_the_numbers(name, condition, holds):
    rules = rewrite_dsl.parse_rules(
        f"""rule R(w: const, s) {{
          match DequantizeLinear(w, s) where {condition} rewrite Cast(w, to=float32) * s
        }}"""
    )
    model = model_with("y = DequantizeLinear(c, s)", inputs="float s", c=typed([-8, 0, 7], name))
    assert bool(rewrite_dsl.optimize(model, rules).report.rewrites) == holds
