"""A folded constant is what onnxruntime would have computed."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import rewrite_dsl
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.graph.storage import open_model
from tests.support import model_of, operators, rewritten, session

FOLDING = rewrite_dsl.load_rules("default").only("FoldConstants")


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f")


def floats(*numbers):
    return [np.array(number, "f") for number in numbers]


def constant_model(op, arrays, attributes, opset=23, outputs=1):
    names = ["" if array is None else f"c{i}" for i, array in enumerate(arrays)]
    tensors = [
        numpy_helper.from_array(np.asarray(a), n) for a, n in zip(arrays, names, strict=True) if n
    ]
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph([node], "g", [], results, tensors)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def is_folded(model):
    """If it is, the results must be onnxruntime's."""
    wanted = session(model).run(None, {})
    result = rewrite_dsl.optimize(model, FOLDING).model
    if operators(result):
        return False
    for want, have in zip(wanted, session(result).run(None, {}), strict=True):
        where = onnx.printer.to_text(model.graph.node[0])
        assert (have.dtype, have.shape) == (want.dtype, want.shape), where
        np.testing.assert_allclose(have, want, 0, 1e-5 * np.abs(want).max(initial=0), err_msg=where)
    return True


IMAGE, CHANNELS = noise(2, 4, 5, 7), [noise(4), noise(4) + 1]
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
TIES = np.array([[3, 1, 3, 0], [2, 2, 2, 7]])


@pytest.mark.parametrize(
    "case",
    [
        ("Range", floats(0, 8, 2), {}),
        ("Range", floats(1000, 1010, 0.0301), {}),  # adding drifts away from multiplying
        ("Range", floats(1, -1, -0.3), {}),
        ("Range", floats(1, 0, 1), {}),
        ("Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 3.0]}, 7),
        ("Resize", [IMAGE, *floats([1, 1, 0.5, 0.5])], {}, 10),
        ("Resize", [IMAGE, *floats([1, 1, 2, 2])], {"mode": "linear"}, 10),
        ("Resize", [IMAGE, None, None, [9, 3]], {"mode": "cubic", "axes": [-1, 2]}),
        ("Resize", [TIES.astype("i"), None, *floats([2, 2])], {}),
        ("LayerNormalization", [IMAGE, noise(5, 7), noise(7)], {"axis": 2, "epsilon": 0.1}),
        ("RMSNormalization", [IMAGE, noise(7)], {}),
        ("InstanceNormalization", [IMAGE, *CHANNELS], {}),
        ("GroupNormalization", [IMAGE, *CHANNELS], {"num_groups": 2}),
        ("BatchNormalization", [IMAGE, *CHANNELS, noise(4), noise(4) ** 2], {}),
        ("MeanVarianceNormalization", [IMAGE], {}),
        ("LpNormalization", [IMAGE], {"p": 1, "axis": 1}),
        ("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
        ("GlobalAveragePool", [IMAGE], {}),
        ("GlobalMaxPool", [IMAGE], {}),
        ("GlobalLpPool", [IMAGE], {"p": 3}, 18),
        ("MaxPool", [IMAGE], WINDOW | {"ceil_mode": 1}),
        ("AveragePool", [IMAGE], WINDOW | {"ceil_mode": 1}),
        ("AveragePool", [IMAGE], WINDOW | {"count_include_pad": 1}),
        ("LpPool", [IMAGE], WINDOW),
        ("Conv", [IMAGE, noise(6, 2, 3, 2), noise(6)], WINDOW | {"group": 2, "dilations": [1, 2]}),
        ("Conv", [IMAGE, noise(1, 4, 2, 4)], {"auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", [IMAGE, noise(4, 3, 3, 2), noise(6)], WINDOW | {"group": 2}),
        ("Softmax", [IMAGE], {}, 11),
        ("Hardmax", [IMAGE], {"axis": 2}, 11),
        ("TopK", [TIES, [2]], {}, 23, 2),
        ("TopK", [TIES, [3]], {"largest": 0}, 23, 2),
        ("NonZero", [TIES], {}),
        ("Compress", [TIES, [True, False, True]], {"axis": -1}),
        ("Unique", [TIES], {"sorted": 0}, 23, 4),
        ("HammingWindow", [9], {"periodic": 0}),
        ("BlackmanWindow", [8], {}),
        ("HannWindow", [8], {}),
        ("DFT", [noise(2, 6, 1)], {"onesided": 1}),
        ("GridSample", [IMAGE, noise(2, 3, 3, 2)], {}),
        ("ReduceLogSumExp", [IMAGE, [1]], {}),
    ],
    ids=lambda case: case[0],
)
def test_an_operator_on_constants_is_folded(case):
    assert is_folded(constant_model(*case))


@pytest.mark.parametrize(
    "case",
    [
        ("Range", floats(0, 0.3, 0.1), {}),  # three steps in float32, and four in float64
        ("Resize", [IMAGE, None, *floats([1, 1, 1.1, 1.1])], {"mode": "linear"}),
        ("Resize", [TIES.astype("B"), None, *floats([2, 2])], {"mode": "linear"}),
        ("LayerNormalization", [IMAGE + 1e4, noise(7)], {}),
        ("LpNormalization", [IMAGE * np.float32(1e-25)], {}),
        ("AveragePool", [IMAGE], WINDOW | {"count_include_pad": 1, "ceil_mode": 1}),
        ("TopK", [TIES, [2]], {"sorted": 0}, 23, 2),
        ("NonZero", [np.array(1)], {}),
        ("DFT", [noise(2, 3, 2), 4], {"onesided": 1, "inverse": 1}),
    ],
    ids=lambda case: case[0],
)
def test_what_runtimes_may_disagree_on_stays(case):
    assert operators(rewrite_dsl.optimize(constant_model(*case), FOLDING).model)


def test_a_hamming_window_has_the_coefficients_of_its_node():
    attributes = {"periodic": 0, "alpha": 0.75, "beta": 0.25}
    result = rewrite_dsl.optimize(constant_model("HammingWindow", [5], attributes, 29), FOLDING)
    assert not operators(result.model)
    (window,) = ReferenceEvaluator(result.model).run(None, {})
    np.testing.assert_allclose(window, [0.5, 0.75, 1, 0.75, 0.5], 1e-6)


def test_a_large_result_stays_until_growth_is_allowed():
    model = constant_model("Resize", [IMAGE, None, *floats([1, 1, 16, 16])], {})
    assert operators(rewrite_dsl.optimize(model, FOLDING).model)
    assert not operators(rewrite_dsl.optimize(model, FOLDING, max_growth=1 << 20).model)


COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric".split()
INTERPOLATIONS = [
    *(
        {"nearest_mode": way}
        for way in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    ),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    {"mode": "cubic", "antialias": 1},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
]
TARGETS = [
    *(floats([1, 1, *pair]) for pair in [(2, 2), (0.5, 0.5), (1.5, 0.6), (1, 3)]),
    *([None, [2, 4, *pair]] for pair in [(8, 9), (3, 2), (1, 14), (5, 3)]),
]


def test_resize_in_every_mode():
    folded = 0
    for name, attributes, target in itertools.product(COORDINATES, INTERPOLATIONS, TARGETS):
        attributes = attributes | {"coordinate_transformation_mode": name}
        folded += is_folded(constant_model("Resize", [IMAGE, None, *target], attributes))
    assert folded > 300


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Resize(x, , half)", "(N, 3, floordiv(H, 2), 3)"),
        ("Resize<axes = [3, 2]>(x, , twice)", "(N, 3, 3*H, 14)"),
        (
            'Resize<keep_aspect_ratio_policy = "stretch", axes = [2, 3]>(x, , , sizes)',
            "(N, 3, 4, 5)",
        ),
        ("Compress<axis = 1>(x, chosen)", "(N, 2, H, 7)"),
    ],
)
def test_constant_operands_give_the_sizes(node, shape):
    model = model_of(f"""(float[N,3,H,7] x) => (float[?,?,?,?] y)
        <float[4] half = {{1, 1, 0.5, 0.5}}, float[2] twice = {{2, 3}}, int64[2] sizes = {{4, 5}},
         bool[3] chosen = {{1, 0, 1}}> {{ y = {node} }}""")
    assert str(analyse(open_model(model)).graph.main.outputs[0].shape) == shape


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("o = Optional(x)", "Relu"),
        ("o = Optional<type = float[2]>()", "Neg"),
        ("o = Abs(x)", "Relu"),
    ],
)
def test_whether_an_optional_is_filled_decides_a_branch(nodes, left):
    result = rewritten(
        f"""(float[2] x) => (float[2] y) {{ {nodes}  has = OptionalHasElement(o)
        y = If(has) <then_branch = a () => (float[2] p) {{ p = Relu(x) }},
                     else_branch = b () => (float[2] q) {{ q = Neg(x) }}> }}""",
        rewrite_dsl.load_rules("default"),
    )
    assert list(operators(result.model)) == [left]


def test_an_optional_input_may_be_empty():
    model = model_of("(optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert operators(rewrite_dsl.optimize(model).model)
