"""Shapes through loops, branches, sequences and vendor operators, each beside onnxruntime's."""

import numpy as np
import onnx
import pytest

from rewrite_dsl.analysis import dims
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.graph.storage import open_model
from tests.analysis.test_observed import check_facts
from tests.support import feeds, model_of, session

CONSTANTS = """float s = {0.1}, uint8 z = {3}, int64 three = {3}, int64 one = {1}, bool go = {1},
    int64[2] parts = {1, 3}"""
ROWS = "float[N,4] x"
BYTES = "uint8[N,4] x"
IMAGE = "uint8[N,2,6,6] x"


def loop(step, start="x", outputs="y", carried="float[?,?]"):
    collected = ", float[?,?] all" if "," in outputs else ""
    return f"""{outputs} = Loop(three, go, {start}) <body = b (int64 i, bool c, {carried} h)
        => (bool d, {carried} g{collected}) {{ d = Identity(c) {step} }}>"""


def branches(first, second):
    return f"""y = If(c) <then_branch = t () => (float[?,?] a) {{ a = {first} }},
        else_branch = e () => (float[?,?] b) {{ b = {second} }}>"""


CASES = [
    (ROWS, loop("g = Tanh(h)"), "[N, 4]"),
    (ROWS, loop("g = Concat<axis=0>(h, x)"), "[?, 4]"),
    (ROWS, loop("g = Transpose(h)"), "[?, ?]"),
    (ROWS, loop("g = Tanh(h) all = Neg(h)", outputs="last, y"), "[?, N, 4]"),
    (
        ROWS,
        loop("""g = Loop(three, go, h) <body = n (int64 j, bool e, float[?,?] u)
            => (bool f, float[?,?] v) { f = Identity(e) v = Concat<axis=1>(u, x) }>"""),
        "[N, ?]",
    ),
    (
        ROWS,
        "e = SequenceEmpty() "
        + loop("g = SequenceInsert(h, x)", "e", "q", "seq(float[?,?])")
        + " y = ConcatFromSequence<axis=1, new_axis=1>(q)",
        "[N, ?, 4]",
    ),
    (
        f"{ROWS}, float[4] start",
        "last, y = Scan(start, x) <num_scan_inputs = 1, scan_output_axes = [1], body = b"
        " (float[?] h, float[?] row) => (float[?] g, float[?] o) { g = Add(h, row) o = Neg(g) }>",
        "[4, N]",
    ),
    (f"{ROWS}, bool c", branches("Neg(x)", "Concat<axis=1>(x, x)"), "[N, ?]"),
    (ROWS, "t = Transpose(x) q = SequenceConstruct(x, t) y = SequenceAt(q, one)", "[4, N]"),
    (ROWS, "q = SplitToSequence<axis=1>(x, parts) y = SequenceAt(q, one)", "[N, 3]"),
    (ROWS, "q = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(q, one)", "[N]"),
    (ROWS, "q = SequenceConstruct(x, x) y = ConcatFromSequence<axis=0>(q)", "[2*N, 4]"),
    (ROWS, "o = Optional(x) y = OptionalGetElement(o)", "[N, 4]"),
    (f"{BYTES}, uint8[M,1,1] w", "y = ms.QLinearMul(x, s, z, w, s, z, s, z)", "[M, N, 4]"),
    (f"{ROWS}, float[1,4] w", 'y = Einsum<equation="ij,ij->ji">(w, x)', "[4, N]"),
    (f"{ROWS}, float[M,4,3] w", 'y = Einsum<equation="ij,bja">(x, w)', "[3, M, N]"),
    ("float[M,N,4] x", 'y = Einsum<equation="...ij, ...kj -> i...k">(x, x)', "[N, M, N]"),
    (BYTES, "y = ms.QLinearLeakyRelu(x, s, z, s, z)", "[N, 4]"),
    (BYTES, "y = ms.QLinearSoftmax<opset=13>(x, s, z, s, z)", "[N, 4]"),
    (BYTES, "y = ms.QLinearConcat<axis=1>(s, z, x, s, z, x, s, z)", "[N, 8]"),
    (f"{BYTES}, bool[M,1,1] c", "y = ms.QLinearWhere(c, x, s, z, x, s, z, s, z)", "[M, N, 4]"),
    (f"{BYTES}, uint8[5,4] w", "y = ms.QGemm<transB=1>(x, s, z, w, s, z, , s, z)", "[N, 5]"),
    (f"{BYTES}, uint8[4,5] w", "y = ms.QGemm(x, s, z, w, s, z)", "[N, 5]"),
    (f"{BYTES}, uint8[4,5] w", "y = QLinearMatMul(x, s, z, w, s, z, s, z)", "[N, 5]"),
    (BYTES, "y = ms.DequantizeLinear(x, s, z)", "[N, 4]"),
    (ROWS, "y = ms.QuantizeLinear(x, s, z)", "[N, 4]"),
    (IMAGE, "y = ms.QLinearGlobalAveragePool(x, s, z, s, z)", "[N, 2, 1, 1]"),
    (IMAGE, "y = ms.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", "[N, 1, 1, 6]"),
    (IMAGE, "y = ms.QLinearAveragePool<kernel_shape=[2,3]>(x, s, z, s, z)", "[N, 2, 5, 4]"),
    (
        f"{IMAGE}, uint8[3,2,3,3] w",
        "y = QLinearConv<strides=[2,1]>(x, s, z, w, s, z, s, z)",
        "[N, 3, 2, 4]",
    ),
    (
        f"{IMAGE}, uint8[3,6,1,3] w",
        "y = ms.QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z)",
        "[N, 2, 4, 3]",
    ),
    (
        "float[N,M,16] x, uint8[3,1,8] w, float[3] k",
        "y = ms.MatMulNBits<K=16, N=3, bits=4, block_size=16>(x, w, k)",
        "[N, M, 3]",
    ),
    (
        "int64[N,M] x, uint8[5,8] w, float[5,1] k",
        "y = ms.GatherBlockQuantized<block_size=16>(w, x, k)",
        "[N, M, 16]",
    ),
    (
        "int32[N,M] x, float[9,4] w, float[4] k",
        "y, m = ms.EmbedLayerNormalization(x, , w, w, , k, k)",
        "[N, M, 4]",
    ),
    (
        "uint8[N,M,4] x, uint8[4,12] w, float[12] b",
        "y = ms.QAttention<num_heads=2>(x, w, b, s, s)",
        "[N, M, 4]",
    ),
    (
        "float[N,M,3] x, uint8[1,3,8] w, uint8[1,2,8] r, float[1] k, uint8[1] p",
        "y = ms.DynamicQuantizeLSTM<hidden_size=2>(x, w, r, , , , , , k, p, k, p)",
        "[N, 1, M, 2]",
    ),
]


@pytest.mark.parametrize(("inputs", "nodes", "shape"), CASES)
def test_the_shape_is_proved_and_is_the_one_that_a_run_gives(inputs, nodes, shape):
    nodes = nodes.replace("ms.", "com.microsoft.")
    model = model_of(f"({inputs}) => (float y) <{CONSTANTS}> {{ {nodes} }}")
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="y"))
    (result,) = analyse(open_model(model)).graph.main.outputs
    shown = ["?" if dims.is_opaque(size) else size for size in result.shape]
    assert f"[{', '.join(map(str, shown))}]" == shape
    assert result.dtype
    runs = [feed | {"y": np.asarray(session(model).run(None, feed)[0])} for feed in feeds(model)]
    assert check_facts(model, runs)


def test_loops_nested_too_deeply_to_guess_at_end_with_less_known():
    text = "g20 = Concat<axis=0>(h20, x)"
    for n in range(20, 0, -1):
        text = f"""g{n - 1} = Loop(three, go, h{n - 1}) <body = b (int64 i{n}, bool c{n},
            float[?,?] h{n}) => (bool d{n}, float[?,?] k{n})
            {{ d{n} = Identity(c{n}) {text} k{n} = Slice(g{n}, parts, parts) }}>"""
    model = model_of(f"({ROWS}) => (float[?,?] g0) <{CONSTANTS}> {{ h0 = Neg(x) {text} }}")
    (result,) = analyse(open_model(model)).graph.main.outputs
    assert result.shape is None or all(map(dims.is_opaque, result.shape))
