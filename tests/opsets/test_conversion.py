"""Converted models compute what they did, keep all else, or are refused."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from rewrite_dsl.errors import ModelError, UsageError
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.opsets import convert_opset

IMAGE = "float[2,4,5,6] x"


def model_of(opset, body, inputs=IMAGE, constants="", functions="", ir=7):
    header = f'<ir_version: {ir}, opset_import: ["" : {opset}, "local" : 1]>'
    stored = f"<{constants}>" if constants else ""
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {stored} {{{body}}} {functions}")


def function_of(opset, text):
    return f'<domain: "local", opset_import: ["" : {opset}]> {text}'


def converted(model, opset):
    stored = open_model(model)
    convert_opset(stored, opset)
    return stored.to_proto()


def run(model, **feed):
    random = np.random.default_rng(0)
    for value in model.graph.input:
        if value.name not in feed:
            tensor = value.type.tensor_type
            array = random.standard_normal([dim.dim_value for dim in tensor.shape.dim])
            feed[value.name] = array.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]


def assert_equivalent(model, opset, **feed):
    result = converted(model, opset)
    assert result.opset_import[0].version == opset
    for field in ("input", "output", "value_info"):
        assert getattr(result.graph, field) == getattr(model.graph, field)
    typed = onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    typed.graph.output[0].type.tensor_type.shape.SetInParent()  # The checker wants one.
    onnx.checker.check_model(typed)
    np.testing.assert_allclose(run(result, **feed), run(model, **feed), 1e-5, 1e-6, strict=True)
    return result


OLD = 'coordinate_transformation_mode="asymmetric"'


def scales(height, width):
    return f"float[4] s = {{1, 1, {height}, {width}}}"


REGIONS = "float[1,4] r = {0.5, 1, 4, 3}, int64[1] b = {1}"
STATISTICS = "float[4] s = {1, 2, 3, 4}"
EXACT = [
    (9, "y = Clip<min=-0.5, max=0.5>(x)", "", [11, 23]),
    (9, "y = Clip<max=0.5>(x)", "", [13]),
    (9, "y = Pad<pads=[0,0,1,2,0,0,3,4], value=1.5>(x)", "", [11, 23]),
    (9, 'y = Pad<pads=[0,0,1,2,0,0,1,1], mode="reflect">(x)', "", [23]),
    (9, "y = Slice<starts=[1], ends=[-1], axes=[2]>(x)", "", [10, 23]),
    (9, "y, i = TopK<k=2>(x)", "", [10, 24]),
    (9, "y, mask = Dropout<ratio=0.2>(x)", "", [10, 23]),
    (7, "y = Upsample<scales=[1.0,1.0,2.5,1.5]>(x)", "", [9, 10, 11, 23]),
    (9, 'y = Upsample<mode="linear">(x, s)', scales(2, 1.5), [11, 23]),
    (10, "y = Resize(x, s)", scales(0.7, 0.4), [11, 23]),
    (10, "y = Resize(x, s)", scales(0.7, 1.7), [11, 23]),
    (10, "t = Abs(s) y = Resize(x, t)", scales(1.7, 0.7), [11, 23]),
    (11, "y = Resize(x, e, e, n)", "float[0] e = {}, int64[4] n = {2, 4, 3, 9}", [23]),
    (19, 'y = Resize(x, "", s)', scales(2, 2), [11, 13]),
    (19, f'y = Resize<{OLD}, nearest_mode="floor">(x, "", s)', scales(2, 1.5), [7, 9, 10]),
    (13, f'y = Resize<{OLD}, nearest_mode="ceil">(x, "", s)', scales(0.7, 0.4), [10]),
    (13, f'y = Resize<{OLD}, mode="linear">(x, "", s)', scales(2.5, 2), [8, 9, 10]),
    (10, "y = Scatter(s, i, u)", f"{STATISTICS}, int64[1] i = {{2}}, float[1] u = {{9}}", [23]),
    (10, "y = RoiAlign<output_height=2, output_width=2>(x, r, b)", REGIONS, [16, 21]),
    (7, "y = BatchNormalization<spatial=1>(x, s, s, s, s)", STATISTICS, [9, 23]),
    (11, "a = Unsqueeze<axes=[0,-1]>(x) y = Squeeze<axes=[0]>(a)", "", [7, 13, 23]),
    (11, "a = ReduceSum<axes=[-1]>(x) y = ReduceMean<axes=[1]>(a)", "", [7, 13, 18]),
    (
        18,
        "a = ReduceSum(x, i) y = ReduceMax<noop_with_empty_axes=1>(a, i)",
        "int64[1] i = {1}",
        [9],
    ),
    (11, "a, y = Split<axis=1>(x)", "", [13, 18]),
    (11, "a, y = Split<axis=1, split=[1,3]>(x)", "", [13, 18]),
    (18, "a, y = Split<axis=-2, num_outputs=2>(x)", "", [9, 11, 13]),
    *((11, f"y = {op}(x)", "", [13, 23]) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    *((13, f"y = {op}<axis=1>(x)", "", [9, 12]) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    (13, "y = Softmax(x)", "", [9, 12]),
    (9, "y = MeanVarianceNormalization(x)", "", [13]),
    (15, "y = Shape<start=1, end=-1>(x)", "", [11, 14]),
    (14, "s = Constant<value_ints=[8,-1]>() y = Reshape<allowzero=1>(x, s)", "", [11, 13]),
    (17, "u = Unsqueeze(x, i) y = DFT(u)", "int64[1] i = {-1}", [20]),
    (20, "u = Unsqueeze(x, i) y = DFT(u)", "int64[1] i = {-1}", [17]),
    (16, 'y = GridSample<mode="bicubic">(x, p)', "float[2,1,1,2] p = {0.1,0.2,0.3,0.4}", [20]),
    (18, "y = GroupNormalization<num_groups=2>(x, s, s)", "float[2] s = {2, 3}", [21]),
    (18, "t = Neg(s) y = GroupNormalization<num_groups=2>(x, t, s)", "float[2] s = {2, 3}", [23]),
    (11, "y = LayerNormalization<axis=-1>(x, s)", "float[6] s = {1,2,3,4,5,6}", [17]),
]


@pytest.mark.parametrize(("source", "body", "constants", "targets"), EXACT)
def test_the_result_computes_the_same(source, body, constants, targets):
    for target in targets:
        assert_equivalent(model_of(source, body, constants=constants), target)


REFUSED = [
    (17, "y = LayerNormalization(x, x)", 13, "needs opset 17"),
    (21, "y = GroupNormalization<num_groups=2>(x, x, x)", 18, "needs opset 21"),
    (18, "a = Shape(x) y = ReduceMean(x, a)", 17, "'a' is not a constant"),
    (18, "y = ReduceMean<noop_with_empty_axes=1>(x)", 17, "noop_with_empty_axes"),
    (14, "a = Shape(x) y = Reshape<allowzero=1>(x, a)", 13, "literal 0"),
    (14, "a = Cast<to=3>(x) y = Add(a, a)", 13, r"tensor\(int8\)"),
    (14, "a = Cast<to=3>(x) b = local.Unknown(a) y = Add(b, b)", 13, r"may be a tensor\(int8\)"),
    (12, "a = Cast<to=11>(x) y = Pow(x, a)", 11, "cannot mix"),
    (11, "a = Cast<to=6>(x) y = Erf(a)", 13, r"tensor\(int32\)"),
    (11, "a, y = Dropout(x)", 12, "mask is used"),
    *(
        (a, "c, k, v, y = Attention<is_causal=1, qk_matmul_output_mode=2>(x, x, x)", b, "scores")
        for a, b in ((23, 28), (25, 24))
    ),
    (19, 'a = Shape(x) y = Pad<mode="wrap">(x, a)', 18, "wrap"),
    (22, "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)", 21, "last window"),
    (16, "y = RoiAlign(x, x, x)", 15, "half a pixel"),
    (16, "b = Shape(x) y = RoiAlign(x, x, b)", 23, "only up to opset 21"),
    (9, "y, a, b, c, d = BatchNormalization(x, x, x, x, x)", 14, "training"),
    (7, "y = BatchNormalization<spatial=0>(x, x, x, x, x)", 9, "spatial"),
    (11, 'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, x, x)', 13, "tf_"),
    (11, "y = Resize(x, x, x)", 10, "half_pixel, not asymmetric"),
    (11, f'y = Resize<{OLD}, mode="cubic">(x, x, x)', 10, "cubic"),
    (11, f"s = Constant<value=float[4] {{1,1,2,2}}>() y = Resize<{OLD}>(x, s, s)", 10, "rounds"),
    (10, "s = Constant<value=float[4] {1,1,2,0.5}>() y = Resize(x, s)", 9, "shrinks"),
    (9, "y = ImageScaler(x)", 13, "not a standard operator"),
    (13, "y = Gelu(x)", 20, "not a standard operator"),
    (11, "y = Softmax<axis=[1]>(x)", 13, "wrong type"),
    (11, "y = Unsqueeze(x)", 13, "lacks the attribute axes"),
]


@pytest.mark.parametrize(("source", "body", "target", "cause"), REFUSED)
def test_a_refusal_names_the_node_and_changes_nothing(source, body, target, cause):
    model = model_of(source, body)
    stored = open_model(model)
    with pytest.raises(ModelError, match=rf"^the model: .* node that gives .*{cause}"):
        convert_opset(stored, target)
    assert stored.proto == model


@pytest.mark.parametrize("opset", [0, 6, 99, "23"])
def test_an_opset_out_of_range(opset):
    with pytest.raises(UsageError, match="choose from 7 to"):
        converted(model_of(11, "y = Relu(x)"), opset)


def test_everything_but_the_conversion_is_kept():
    model = model_of(11, '["sum"] a = ReduceSum<axes=[1]>(x) b = local.Odd<axes=[1]>(a) y = New(b)')
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.arange(900), "a/axes"))
    graph.sparse_initializer.add(values=graph.initializer[0], indices=graph.initializer[0])
    graph.quantization_annotation.add(tensor_name="a")
    graph.value_info.append(helper.make_tensor_value_info("b", 1, ["n"]))
    model.training_info.add(algorithm={"name": "step"})
    for message in (model, graph, graph.input[0], graph.output[0], *graph.node):
        message.doc_string = "doc"
        message.metadata_props.add(key="k", value="v")
    assert converted(model, 11) == model
    result = converted(model, 23)
    assert result.graph.initializer.pop() == numpy_helper.from_array(np.array([1]), "a/axes_2")
    model.ir_version, model.opset_import[0].version = 11, 23
    graph.node[0].input.append("a/axes_2")
    del graph.node[0].attribute[:]
    assert result == model


@pytest.mark.parametrize(
    ("source", "nodes"),
    [
        ("a = Relu(x)", 2),
        ("s = Shape(x) a = Reshape(x, s)", 3),
        ("a = com.microsoft.Gelu(x)", 2),
        ("a = local.Unknown(x)", 5),
    ],
)
def test_softmax_stays_one_node_when_the_rank_is_proved(source, nodes):
    assert len(converted(model_of(11, f"{source} y = Softmax<axis=3>(a)"), 23).graph.node) == nodes


def test_stale_sizes_in_annotations_are_not_trusted():
    model = model_of(11, "a = Relu(x) y = Softmax(a)", "float[2,3,n] x", "float[2,3,1] a")
    assert len(converted(model, 23).graph.node) == 5


LOOP = """y = Loop(n, "", a) <body = b (int64 i, bool c, float[2,4] v) => (bool d, float[2,4] w) {
    d = Identity(c) w = Softmax<axis=1>(v) }>"""
SCAN = """u = Unsqueeze<axes=[0]>(a) y = Scan<num_scan_inputs=1,
    body = b (float[2,4,1,1] v) => (float[2,4,1,1] w) { w = Softmax<axis=1>(v) }>(u)"""


@pytest.mark.parametrize(
    ("body", "claims"),
    [
        ("a = local.Unknown(x) y = Softmax<axis=1>(a)", "float[2,4] a"),
        ("a = local.Unknown(x) y = Softmax<axis=1>(a)", "float a"),
        ("s = local.Unknown(x) a = SequenceAt(s, n) y = Softmax<axis=1>(a)", "seq(float[2,4]) s"),
        (f"a = local.Unknown(x) {LOOP}", ""),
        (f"a = local.Unknown(x) {SCAN}", ""),
    ],
)
def test_stored_ranks_are_not_trusted(body, claims):
    model = model_of(11, body, f"{IMAGE}, int64 n", claims)
    assert "Flatten" in onnx.printer.to_text(converted(model, 13))
    with pytest.raises(ModelError, match=r"rank of its input .* is unknown"):
        converted(model_of(13, body.replace(SCAN, LOOP), f"{IMAGE}, int64 n", claims), 12)


def test_a_rank_is_followed_into_a_loop_that_claims_another():
    model = model_of(13, f"a = Relu(x) {LOOP}", f"{IMAGE}, int64 n")
    result, n = converted(model, 12), np.array(2)
    np.testing.assert_allclose(run(result, n=n), run(model, n=n), 1e-5)


def test_nor_is_the_rank_of_an_output():
    model = model_of(11, "a = local.Unknown(x) y = Softmax<axis=1>(a)")
    model.graph.output.append(helper.make_tensor_value_info("a", 1, [2, 4]))
    assert "Flatten" in onnx.printer.to_text(converted(model, 13))


def test_nor_is_a_shape_that_follows_from_a_default():
    inputs = f"{IMAGE}, int64[3] s = {{2, 120, 1}}"
    model = model_of(11, "a = Reshape(x, s) y = Softmax<axis=1>(a)", inputs)
    assert_equivalent(model, 13, s=np.array([2, 60, 2]))


@pytest.mark.parametrize(("opset", "version"), [(7, 4), (11, 6), (13, 7), (17, 8), (19, 9)])
def test_going_down_lowers_the_ir_version(opset, version):
    model = model_of(23, "y = Abs(x)", ir=11)
    model.graph.node[0].metadata_props.add(key="k", value="v")
    result = assert_equivalent(model, opset)
    assert (result.ir_version, result.graph.node) == (version, model.graph.node)


@pytest.mark.parametrize(
    ("parts", "version"),
    [
        ({"inputs": f"{IMAGE}, optional(float[1]) o"}, 8),
        ({"inputs": f"{IMAGE}, seq(float8e5m2[1]) o"}, 9),
        ({"constants": "int4[2] w = {1}"}, 10),
        ({"functions": function_of(21, "F (a) => (b) { b = Abs(a) }")}, 8),
        ({"functions": function_of(21, "F <p: int = 1> (a) => (b) { b = Abs(a) }")}, 9),
    ],
)
def test_but_not_below_what_the_model_uses(parts, version):
    assert converted(model_of(21, "y = Abs(x)", ir=11, **parts), 13).ir_version == version


@pytest.mark.parametrize("opset", [13, 14])
@pytest.mark.parametrize(("axis", "declared"), [(1, "a,b,c"), (0, "a,2,3"), (1, "a,2,3")])
def test_softmax_of_an_empty_tensor(opset, axis, declared):
    model = model_of(11, f"y = Softmax<axis={axis}>(x)", f"float[{declared}] x")
    others = [(2, 3, 0), (0, 3, 0), (2, 0, 0)] if "c" in declared else []
    for shape in [(0, 2, 3), (4, 2, 3), *others]:
        assert_equivalent(model, opset, x=np.arange(np.prod(shape), dtype="f").reshape(shape))


def test_subgraphs_are_converted_and_see_their_own_values():
    branch = "() => (float[] o) {{ t = {} s = Softmax<axis=1>(t) o = ReduceMax<axes=[0]>(s) }}"
    then, otherwise = branch.format("Flatten(x)"), branch.format("Relu(x)")
    body = f"y = If<then_branch = a {then}, else_branch = b {otherwise}>(c)"
    model = model_of(11, body, f"{IMAGE}, bool c")
    result = converted(model, 23)
    for condition in (np.array(True), np.array(False)):
        np.testing.assert_allclose(run(result, c=condition), run(model, c=condition), 1e-5)


def test_functions_are_converted_with_their_parameters():
    function = function_of(
        10,
        """F <axes, low, axis> (a) => (d) {
            b = ReduceMean<axes: ints = @axes>(a)
            c = Clip<min: float = @low, max = 0.3>(b)
            d = Softmax<axis: int = @axis>(c)
        }""",
    )
    body = "a = local.F<axes=[1], low=0.1, axis=2>(x) y = local.F<axes=[0], low=-1.0>(a)"
    result = assert_equivalent(model_of(10, body, functions=function, ir=8), 23)
    assert result.functions[0].opset_import[0].version == 23
    with pytest.raises(ModelError, match="in function F: its attribute axes is a parameter"):
        converted(model_of(10, "y = local.F<low=0.0>(x)", functions=function, ir=8), 23)


def test_an_overridable_initializer_is_no_constant():
    model = model_of(18, "y = ReduceMean(x, i)", f"{IMAGE}, int64[1] i = {{1}}")
    with pytest.raises(ModelError, match="not a constant"):
        converted(model, 17)


def test_weights_of_ir_version_3_do_not_become_overridable():
    inputs = f"{IMAGE}, float[1] w = {{2}}"
    model = model_of(9, "a = Mul(x, w) y = Unsqueeze<axes=[0]>(a)", inputs, ir=3)
    result = converted(model, 23)
    assert (result.ir_version, result.graph.initializer) == (3, model.graph.initializer)
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(result))
    assert converted(model_of(9, "y = Relu(x)", ir=3), 18).ir_version == 8


def test_operators_that_onnxruntime_has_forgotten():
    body = """
        a = Add<broadcast=1, axis=1, consumed_inputs=[0]>(x, s)
        b = PRelu(x, s)
        c = Concat(a, b)
        d = Reshape<shape=[2,-1]>(c)
        y = Cast<to="DOUBLE">(d)
    """
    x = np.random.default_rng(0).normal(0, 4, (2, 4, 5, 6)).astype(np.float32)
    s = np.arange(1, 5, dtype=np.float32).reshape(4, 1, 1)
    c = np.concatenate([x + s, np.where(x < 0, x * s, x)], 1)
    result = converted(model_of(1, body, constants=STATISTICS), 23)
    np.testing.assert_array_equal(run(result, x=x), c.reshape(2, -1))


def test_a_new_integer_constant_is_valid_at_ir_version_3_and_opset_8():
    result = converted(model_of(4, "y = Reshape<shape=[2,-1]>(x)", ir=3), 8)
    onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    assert run(result).shape == (2, 120)


def test_the_hamming_window_keeps_its_coefficients():
    from onnx.reference import ReferenceEvaluator

    model = model_of(17, "y = HammingWindow(n)", "", "int64 n = {9}")
    (window,) = ReferenceEvaluator(converted(model, 29)).run(None, {})
    np.testing.assert_allclose(window, run(model), 1e-5)


def test_a_training_step_sees_the_main_graph_and_its_weights_may_change():
    model = model_of(13, "y = Relu(x)", constants="int64[1] fixed = {0}, int64[1] moving = {0}")
    step = model.training_info.add(update_binding=[{"key": "moving", "value": "u"}]).algorithm
    step.node.append(helper.make_node("Unsqueeze", ["y", "fixed"], ["u"]))
    assert converted(model, 12).training_info[0].algorithm.node[0].attribute[0].ints == [0]
    step.node[0].input[1] = "moving"
    with pytest.raises(ModelError, match="'moving' is not a constant"):
        converted(model, 12)


def test_an_undeclared_sequence_keeps_a_node_at_an_opset_that_takes_it():
    body = "s = SequenceConstruct(x) t = Identity(s) y = ConcatFromSequence<axis=0>(t)"
    assert_equivalent(model_of(16, body), 14)
    with pytest.raises(ModelError, match=r"'s' may be a seq\(tensor\(float\)\)"):
        converted(model_of(16, body), 13)
