"""Encoders as exporters spell them: the products run on packed rows, and any mask is right."""

from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest

import rewrite_dsl

slow = partial(pytest.param, marks=pytest.mark.slow)

WIDTH, HEADS = 128, 2
DEPTH = WIDTH // HEADS
CONSTANTS = f"""
  int64[1] one = {{1}}, int64[1] two = {{2}}, int64[2] middle = {{1, 2}}, int64[1] origin = {{0}},
  int64 first = {{0}}, int64 last = {{-1}}, int64[1] back = {{-1}},
  int64[1] half = {{{DEPTH // 2}}}, int64[1] depth = {{{DEPTH}}},
  int64[4] apart = {{0, 0, {HEADS}, {DEPTH}}}, int64[3] joined = {{0, 0, {WIDTH}}},
  int64[3] thirds = {{{WIDTH}, {WIDTH}, {WIDTH}}},
  float unit = {{1}}, float zero = {{0}}, float scale = {{0.125}}, float least = {{-3.4028235e38}},
  float far = {{-1e9}}, float never = {{-inf}}, float tiny = {{1e-9}}
"""
MASKS = """
  real = Cast<to = 1>(mask)  column = Unsqueeze(real, two)  row = Unsqueeze(real, middle)
  shown = Cast<to = 9>(row)  lack = Sub(unit, row)  added = Mul(lack, least)
  across = Transpose<perm = [0, 1, 3, 2]>(row)  square = Mul(across, row)
  both = Cast<to = 9>(square)
  length = Shape<start = 1>(mask)  angles = Slice(table, origin, length)
  twice = Concat<axis = -1>(angles, angles)  cos = Cos(twice)  sin = Sin(twice)
"""
SCORES = {
    "added": "m# = Add(s#, added)  p# = Softmax(m#)",
    "chosen": "m# = Where(shown, s#, least)  p# = Softmax(m#)",
    "square": "m# = Where(both, s#, least)  p# = Softmax(m#)",
    "guarded": "b# = Where(shown, zero, never)  m# = Add(s#, b#)  w# = Softmax(m#)"
    "  n# = IsNaN(w#)  p# = Where(n#, zero, w#)",
}
ENDS = {
    "mean": "kept = Mul(x2, column)  total = ReduceSum<keepdims = 0>(kept, one)"
    "  count = ReduceSum<keepdims = 0>(column, one)  safe = Max(count, tiny)  y = Div(total, safe)",
    "product": "line = Unsqueeze(real, one)  total = MatMul(line, x2)  y = Squeeze(total, one)",
    "max": "off = Equal(column, zero)  kept = Where(off, far, x2)"
    "  y = ReduceMax<keepdims = 0>(kept, one)",
    "drowned": "off = Sub(unit, column)  low = Mul(off, least)  kept = Add(x2, low)"
    "  y = ReduceMax<keepdims = 0>(kept, one)",
    "first": "y = Gather<axis = 1>(x2, first)",
    "last": "y = Gather<axis = 1>(x2, last)",
    "all": "y = Identity(x2)",
}
FEEDS = [
    [[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0]],
    [[0, 0, 1, 1, 1, 1], [1, 0, 0, 1, 1, 0], [0, 0, 0, 0, 0, 0]],
    [[0.5, 0, 2, 1, 0, 1], [1, -1, 0, 1, 0, 0], [0, -1, 0, -1, 0, 0], [0, 0.25, 0.25, 0, 0, 0]],
    [[0]],
]


def layer(scores, *, pre_norm, rotary, one_product):
    text = "h# = LayerNormalization(x#, gain)" if pre_norm else "h# = Identity(x#)"
    if one_product:
        text += " qkv# = MatMul(h#, wqkv#)  q#, k#, v# = Split<axis = -1>(qkv#, thirds)"
    for name in "qkv":
        text += "" if one_product else f" {name}# = MatMul(h#, w{name}#)"
        text += f" {name}a# = Reshape({name}#, apart)"
        text += f" {name}h# = Transpose<perm = [0, 2, 1, 3]>({name}a#)"
    turn = """ @l# = Slice(@h#, origin, half, back)  @u# = Slice(@h#, half, depth, back)
      @n# = Neg(@u#)  @t# = Concat<axis = -1>(@n#, @l#)
      @c# = Mul(@h#, cos)  @s# = Mul(@t#, sin)  @r# = Add(@c#, @s#)"""
    for name in "qk":
        text += (turn if rotary else " @r# = Identity(@h#)").replace("@", name)
    text += f""" keys# = Transpose<perm = [0, 1, 3, 2]>(kr#)  d# = MatMul(qr#, keys#)
      s# = Mul(d#, scale)  {SCORES[scores]}  c# = MatMul(p#, vh#)
      t# = Transpose<perm = [0, 2, 1, 3]>(c#)  j# = Reshape(t#, joined)  o# = MatMul(j#, wo#)"""
    if pre_norm:
        return text + " x+ = Add(o#, x#) "
    return text + " r# = Add(o#, x#)  x+ = LayerNormalization(r#, gain) "


def encoder(end, scores="added", opset=18, *, pre_norm=False, rotary=False, one_product=False):
    body = layer(scores, pre_norm=pre_norm, rotary=rotary, one_product=one_product)
    layers = "".join(body.replace("#", str(i)).replace("x+", f"x{i + 1}") for i in range(2))
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : {opset}]>
        g (float[B,S,{WIDTH}] x0, float[B,S] mask)
        => (float[{"B,S" if end == "all" else "B"},{WIDTH}] y)
        <{CONSTANTS}> {{ {MASKS} {layers} {ENDS[end]} }}"""
    )
    shapes = {f"w{name}{i}": (WIDTH, WIDTH) for name in "qkvo" for i in range(2)}
    shapes |= {f"wqkv{i}": (WIDTH, 3 * WIDTH) for i in range(2)}
    shapes |= {"gain": (WIDTH,), "table": (64, DEPTH // 2)}
    read = {name for node in model.graph.node for name in node.input}
    random = np.random.default_rng(0)
    for name in sorted(read & shapes.keys()):
        weight = random.normal(size=shapes[name]) * (0.1 if name[0] == "w" else 1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype("f"), name))
    return model


@pytest.fixture(scope="module")
def rules():
    return rewrite_dsl.load_rules("default", "fast/padding.rules", "fast/padding_features.rules")


def optimized(model, rules, target="ort", **options):
    return rewrite_dsl.optimize(model, rules, target=target, dims={"B": 32, "S": 32}, **options)


def rows_multiplied(model, feed):
    """For each product with a weight, the rows that it is given."""
    weights = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    products = [n for n in model.graph.node if n.op_type in ("MatMul", "Gemm")]
    names = [node.input[0] for node in products if node.input[1] in weights]
    shown = onnx.ModelProto.FromString(model.SerializeToString())
    shown.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(names) - set(feed))
    values = dict(zip([o.name for o in shown.graph.output], run(shown)(feed), strict=True)) | feed
    return [values[name].size // values[name].shape[-1] for name in names]


def run(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda feed: session.run(None, feed)


def feed_of(mask):
    mask = np.array(mask, np.float32)
    x = np.random.default_rng(1).normal(size=(*mask.shape, WIDTH))
    return {"x0": x.astype(np.float32), "mask": mask}


@pytest.mark.parametrize(
    ("end", "scores", "opset", "form", "disable"),
    [
        ("mean", "guarded", 18, {}, ()),
        ("first", "added", 18, {"pre_norm": True}, ()),
        slow("last", "chosen", 23, {"one_product": True}, ()),
        slow("max", "square", 23, {"rotary": True}, ()),
        slow("product", "added", 18, {"rotary": True, "one_product": True}, ()),
        ("drowned", "chosen", 18, {}, ("attention",)),
        slow("first", "guarded", 18, {}, ("attention",)),
        slow("mean", "added", 18, {"rotary": True}, ("attention",)),
    ],
)
def test_padding_is_skipped_and_any_mask_is_right(rules, end, scores, opset, form, disable):
    model = encoder(end, scores, opset, **form)
    result = optimized(model, rules, disable=disable).model
    before, after = run(model), run(result)
    for feed in map(feed_of, FEEDS):
        (wanted,), (found,) = before(feed), after(feed)
        is_finite = np.isfinite(wanted)
        np.testing.assert_allclose(found[is_finite], wanted[is_finite], rtol=1e-4, atol=1e-4)
    # Of 12 tokens 8 are real, and the last token of the second text is one more. The mask may
    # stretch the input's batch, and so the first layer may have to project all its tokens.
    rows = rows_multiplied(result, feed_of(FEEDS[0]))
    assert max(rows[1 if form.get("one_product") else 3 :]) <= 8 + (end == "last"), rows


def test_a_mask_with_more_samples_than_the_data_keeps_every_row(rules):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[B,S,{WIDTH}] x, int64[C,S,1] mask, float[{WIDTH},{WIDTH}] w)
        => (float[E,S,{WIDTH}] y)
        {{ h = MatMul(x, w)  real = Cast<to = 1>(mask)  y = Mul(h, real) }}"""
    )
    result = optimized(model, rules)
    assert "SkipWeightless" in result.report.fired
    feed = {"x": feed_of([[1, 1, 1]])["x0"], "w": np.eye(WIDTH, dtype=np.float32)}
    for mask in ([[1, 0, 0], [0, 0, 1]], np.zeros((0, 3))):
        feed["mask"] = np.array(mask, np.int64)[..., None]
        np.testing.assert_array_equal(run(result.model)(feed)[0], run(model)(feed)[0])


@pytest.mark.parametrize(
    ("end", "target", "is_packed"),
    [("all", "ort", False), ("mean", "onnx", False), ("mean", "npu", False), ("mean", "own", True)],
)
def test_only_a_target_that_wants_them_gets_sizes_that_depend_on_data(
    rules, end, target, is_packed
):
    targets = rewrite_dsl.parse_rules(
        """import "default/common.rules"
        target npu extends onnx {}
        target own extends onnx { answers wants_data_sizes() = true }"""
    )
    result = optimized(encoder(end), rules + targets, target)
    assert ("NonZero" in result.report.after) == is_packed
