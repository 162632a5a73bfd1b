"""The built-in targets keep any rule from writing a kernel at sizes that it cannot take."""

import numpy as np
import pytest

import rewrite_dsl
from tests.support import assert_equivalent, model_of, operators, session

DEFAULT = rewrite_dsl.load_rules("default")
NUMBERS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] flat = {-1}, int64 n = {0},
    int64 step = {1}, bool go = {1}, float eps = {1e-5}"""
ATTEND = "k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, k) w = Softmax(s) y = MatMul(w, x)"
STANDARDISE = """m = ReduceMean(x, one) c = Sub(x, m) p = Mul(c, c) v = ReduceMean(p, one)
    e = Add(v, eps) r = Sqrt(e) y = Div(c, r)"""
SELECTIONS = [
    "x = Compress<axis = 1>(f, kept)",
    "i = NonZero(kept) at = Reshape(i, flat) x = Gather<axis = 1>(f, at)",
    "x = Slice(f, zero, count, one)",
    "t, at = TopK<axis = 1>(f, count) to = Constant<value_ints = [1, -1, 4]>() x = Reshape(t, to)",
    "end = Squeeze(count) at = Range(n, end, step) x = Gather<axis = 1>(f, at)",
    "g = Compress<axis = 1>(f, kept) l = Shape<start = 1, end = 2>(g) x = Slice(f, zero, l, one)",
    """all = Cast<to = 9>(count) x = If(all) <then_branch = t () => (float[1,?,4] a) { a = Neg(f) },
        else_branch = u () => (float[1,?,4] b) { b = Slice(f, zero, zero, one) }>""",
    """x = Loop(step, go, f) <body = b (int64 i, bool on, float[1,?,4] h) =>
        (bool d, float[1,?,4] g) { d = Identity(on) g = Compress<axis = 1>(h, kept) }>""",
]


def on_rows(nodes, rows="6"):
    inputs = f"float[1,{rows},4] f, bool[6] kept, int64[1] count"
    return model_of(f"({inputs}) => (float[1,?,4] y) <{NUMBERS}> {{ {nodes} }}", 23)


def feed(count):
    rows = np.random.default_rng(0).standard_normal((1, 6, 4)).astype("f")
    return {"f": rows, "kept": np.arange(6) < count, "count": np.array([count])}


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("layer", [ATTEND, STANDARDISE], ids=["attention", "norm"])
def test_a_layer_over_selected_rows_runs_when_there_are_none(selection, layer):
    model = on_rows(f"{selection} {layer}")
    result = rewrite_dsl.optimize(model, DEFAULT)
    assert "Attention" not in operators(result.model)
    assert ("InstanceNormalization" in operators(result.model)) == (layer == STANDARDISE)
    assert_equivalent(model, result.model, [feed(0), feed(4)])


@pytest.mark.parametrize(
    "nodes",
    [
        "x = Neg(f)",
        "l = Shape<start = 1, end = 2>(f) h = Div(l, one) x = Slice(f, one, h, one)",
        "g = Compress<axis = 1>(f, kept) t = ReduceSum(g, one) x = Add(f, t)",
    ],
)
def test_attention_is_fused_where_the_shapes_of_the_inputs_decide(nodes):
    result = rewrite_dsl.optimize(on_rows(f"{nodes} {ATTEND}", "L"), DEFAULT)
    assert operators(result.model)["Attention"] == 1


@pytest.mark.parametrize("shape", [(2, 4, 0), (0, 4, 3), (0, 4, 0), (2, 4, 3)])
def test_a_group_norm_runs_on_an_empty_image(shape):
    model = model_of("""(float[N,4,L] x) => (float[N,4,L] y)
        <float eps = {0.001}, int64[2] axes = {2, 3}, int64[2] groups = {2, 2}> {
        n = Shape<end = 1>(x) l = Shape<start = 2>(x) sizes = Concat<axis = 0>(n, groups, l)
        g = Reshape<allowzero = 1>(x, sizes) m = ReduceMean(g, axes) c = Sub(g, m) p = Mul(c, c)
        v = ReduceMean(p, axes) e = Add(v, eps) r = Sqrt(e) d = Div(c, r)
        back = Shape(x) y = Reshape<allowzero = 1>(d, back) }""")
    result = rewrite_dsl.optimize(model, DEFAULT)
    assert operators(result.model)["InstanceNormalization"] == 1
    image = np.random.default_rng(0).standard_normal(shape).astype("f")
    assert_equivalent(model, result.model, [{"x": image}])


def test_a_pool_takes_in_no_padding_that_may_be_all_it_gets():
    model = on_rows("""g = Compress<axis = 1>(f, kept) x = Transpose<perm = [0, 2, 1]>(g)
        pads = Constant<value_ints = [0, 0, 1, 0, 0, 1]>() p = Pad(x, pads)
        a = AveragePool<kernel_shape = [2]>(p) y = Transpose<perm = [0, 2, 1]>(a)""")
    assert_equivalent(model, rewrite_dsl.optimize(model, DEFAULT).model, [feed(0), feed(4)])


@pytest.mark.parametrize(("length", "fires"), [("5", 1), ("L", 0), ("0", 0)])
def test_a_rule_of_the_user_writes_no_kernel_that_may_crash(length, fires):
    rules = rewrite_dsl.parse_rules(
        "rule Own(x) { match Celu(x) rewrite InstanceNormalization(x, [1.0, 1.0], [0.0, 0.0]) }"
    )
    model = model_of(f"(float[N,2,{length}] x) => (float[N,2,{length}] y) {{ y = Celu(x) }}")
    assert rewrite_dsl.optimize(model, rules).report.fired["Own"] == fires


def test_a_kernel_that_the_model_came_with_is_supported_and_may_be_changed():
    model = model_of("""(float[N,2,L] x) => (float[N,2,L] y) <float[2] w = {1, 2}, float k = {3}> {
        n = InstanceNormalization(x, w, w) y = Mul(n, k) }""")
    result = rewrite_dsl.optimize(model, DEFAULT, strict=True)
    assert operators(result.model) == {"InstanceNormalization": 1}


def attention(batch="B", heads=2, queries="S", keys="S", opset=17):
    q, k, v = (
        f"float[{batch},{heads},{end}]" for end in (f"{queries},8", f"8,{keys}", f"{keys},8")
    )
    return model_of(
        f"""({q} q, {k} k, {v} v, float[1,1,1,{keys}] m) => ({q} y) {{
        s = MatMul(q, k) t = Add(s, m) w = Softmax(t) y = MatMul(w, v) }}""",
        opset,
    )


def on_cuda(model, **options):
    return rewrite_dsl.optimize(model, DEFAULT, target="ort-cuda", **options).model


@pytest.mark.parametrize(
    ("sizes", "fuses"),
    [
        ({"queries": 256, "keys": 77}, False),
        ({"queries": 16, "keys": 257}, False),
        ({"queries": "S", "keys": 77}, False),
        ({"queries": "S", "keys": "T"}, False),
        ({"queries": 240, "keys": 77}, True),
        ({"queries": 257, "keys": "T"}, True),
        ({"queries": "S", "keys": 76}, True),
        ({"queries": 300, "keys": 300, "heads": 1024, "batch": 65535}, True),
        ({"queries": 4, "keys": 4, "heads": 1025}, False),
        ({"queries": 4, "keys": 4, "batch": 65536}, False),
        ({"heads": 1025, "opset": 23}, False),
        ({"heads": "H", "opset": 23}, False),
        ({"batch": 65536, "opset": 23}, False),
        ({"queries": 256, "keys": 77, "opset": 23}, True),
    ],
    ids=str,
)
def test_cuda_fuses_attention_only_at_sizes_that_its_kernels_take(sizes, fuses):
    assert ("Softmax" not in operators(on_cuda(attention(**sizes)))) == fuses


@pytest.mark.parametrize(("rows", "fuses"), [("Neg(f)", True), ("Tile(f, often)", False)])
def test_cuda_fuses_no_attention_over_a_batch_that_the_model_multiplies(rows, fuses):
    text = f"""(float[B,3,4] f) => (float[?,3,4] y) <int64[3] often = {{64, 1, 1}}> {{
        x = {rows} {ATTEND} }}"""
    assert ("Softmax" not in operators(on_cuda(model_of(text, 23)))) == fuses


@pytest.mark.parametrize(
    ("opset", "op", "slot"), [(17, "MultiHeadAttention", 5), (23, "Attention", 3)]
)
def test_cuda_gets_finite_masks_above_its_own_fill(opset, op, slot):
    model = attention(1, 2, 4, 4, opset)
    fused = on_cuda(model)
    random, least = np.random.default_rng(0), np.finfo("f").min
    shapes = {"q": (1, 2, 4, 8), "k": (1, 2, 8, 4), "v": (1, 2, 4, 8)}
    given = {name: random.standard_normal(shape).astype("f") for name, shape in shapes.items()}
    masks = [[least] * 4, [least, -1e30, -2e30, -np.inf], [0, -1, least, -np.inf]]
    feeds = [given | {"m": np.array(mask, "f").reshape(1, 1, 1, 4)} for mask in masks]
    assert_equivalent(model, fused, feeds)
    (node,) = (node for node in fused.graph.node if node.op_type == op)
    fused.graph.output.add(name=node.input[slot])
    for one in feeds:
        bias = session(fused).run(None, one)[1]
        assert ((bias > -1e30) == np.isfinite(one["m"])).all()


@pytest.mark.parametrize(("target", "listed"), [("ort", []), ("ort-cuda", ["Attention"])])
def test_only_cuda_assumes_that_added_masks_drown_the_scores(target, listed):
    report = rewrite_dsl.optimize(attention(keys=4), DEFAULT, target=target).report
    assert report.fired["Attention"] and [*report.assumptions] == listed


def test_cuda_gets_no_operator_and_no_opset_that_would_leave_the_gpu():
    assert "InstanceNormalization" not in operators(
        on_cuda(on_rows(f"x = Neg(f) {STANDARDISE}", "L"))
    )
    pooled = model_of(
        """(float16[1,4,4] f) => (float16[1,4,3] y) {
        x = MaxPool<kernel_shape = [2]>(f) """
        + ATTEND
        + "}"
    )
    assert on_cuda(pooled, opset="auto").opset_import[0].version == 18
    assert rewrite_dsl.optimize(pooled, DEFAULT, opset="auto").model.opset_import[0].version == 23
