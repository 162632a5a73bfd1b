"""A draft loads, fires on its source, and leaves an equivalent model."""

import random

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import rewrite_dsl
from rewrite_dsl.authoring.draft import draft
from rewrite_dsl.authoring.draft.literals import literal
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.language.rule_files import source_of
from tests.support import ROOT, assert_equivalent, model_of, operators


def applied(model, starts, end):
    text = draft(model, starts, end)
    assert format_source(source_of(text, "draft")) == text
    result = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(text), target="ort")
    assert any(end in rewrite.values for rewrite in result.report.rewrites)
    assert_equivalent(model, result.model)
    return text, result.model


def test_no_value_is_named_after_its_operator():
    model = model_of("""(float[2] a) => (float[2] y) {
        Sub = Sub(a, a)  Exp = Exp(Sub)  y = Mul(Exp, Exp) }""")
    text, _ = applied(model, ["Sub"], "y")
    assert "rule Draft(x: " in text and "Exp =" not in text


def test_reads_like_the_equation():
    model = onnx.load(ROOT / "examples/block.onnxtxt")
    text, result = applied(model, ["x"], "normalised")
    assert "rule Draft(x: float32[_, _, N], gain: const float32[N], offset: const" in text
    assert "let centred = x - ReduceMean(x, axes=[-1])" in text
    assert "+ 1e-05" in text
    assert "* gain + offset" in text
    assert operators(result)["ReduceMean"] == 0


@pytest.mark.parametrize(
    ("opset", "graph", "expected"),
    [
        (18, "(float[2] x, float[2] z) => (float[2] y) "
         "{a = Sub(z, x) y = Sub(x, a)}", "x - (z - x)"),
        (18, "(float[2] x, float[2] z) => (float[2] y) {a = Relu(z) y = Add(x, a)}", "match x + a"),
        (18, "(int64[9] x) => (int64[9] y) <int64 a = {7}, int64 b = {2}> "
         "{c = Mul(x, a) y = Div(c, b)}",
         "Div(x * 7, 2)"),
        (18, "(double[2] x) => (double[2] y) <double c = {0.1234567890123456}> {y = Mul(x, c)}",
         "0.1234567890123456"),
        (18, "(float[2] x) => (float[2] y) <float c = {-inf}> {y = Max(x, c)}", "Max(x, -inf)"),
        (18, "(float[2] x) => (float[2] y) <float c = {0}> "
         "{a = Mul(x, c) y = Add(a, c)}", "x * 0.0"),
        (18, "(float[2] x) => (float[2] y) <float c = {0}> {y = Div(x, c)}", "x / 0.0"),
        (18, "(float[2] x) => (float[2] y) <float c = {nan}> {y = Add(x, c)}", "c: const"),
        (18, "(float[2] x) => (float[1,2] y) <float[1,1] c = {2}> {y = Mul(x, c)}", "[1, 1]"),
        (18, "(float[2] x) => (float[2] y) <float c = {1}> {y = Clip(x, , c)}", "Clip(x, max=1.0)"),
        (10, "(float[2] x) => (float[2] y) {y = Clip<max = 1.0>(x)}", "Clip(x, max=1.0)"),
        (11, "(float[2,3] x) => (float[2,3] y) {y = Softmax(x)}", "axis=1"),
        (10, "(float[2] x) => (float[3] y) {y = Pad<pads = [1, 0], value = 2.0>(x)}", "value=2.0"),
        (9, "(float[4] x) => (float[2] y) {y = Slice<starts = [1], ends = [3]>(x)}", "starts=[1]"),
        (20, '(float[2] x) => (float[2] y) {y = Gelu<approximate = "tanh">(x)}', '"tanh"'),
        (18, "(float[2] x) => (int32[2] y) {y = Cast<to = 6>(x)}", "to=int32"),
        (18, "(double[2] x) => (double[2] y) {y = LeakyRelu<alpha = 0.1>(x)}", "alpha=0.1000000"),
        (18, "(float[6] x) => (float[2] y) {a, b, c = Split<num_outputs = 3>(x) y = Mul(a, c)}",
         "let a, _, c = Split(x)"),
        (18, "(float[4] x) => (float[2] y, float[2] b) "
         "{y, b = Split<num_outputs = 2>(x)}", "shared"),
        (18, "(float[4] x) => (int64[2] y) <int64[1] k = {2}> {v, y = TopK(x, k)}", "let _, y"),
        (18, "(float[2] x) => (float[2] y, float[2] a) {a = Exp(x) y = Neg(a)}", "shared(Exp(x))"),
        (18, "(float[N] x) => (int64[N] y) "
         "{s = Shape(x) y = ConstantOfShape<value = int64[1] {3}>(s)}",
         "value=3"),
        (18, "(float[N] x) => (int32[N] y) "
         "{s = Shape(x) y = ConstantOfShape<value = int32[1] {3}>(s)}",
         "value: attr"),
        (18, "(bool[2] x) => (double[2] y) <double a = {0.1}, double b = {2}> {y = Where(x, a, b)}",
         "const float64[]"),
        (18, "(bool[2] x) => (bool[2] y) <bool t = {1}> {y = Xor(x, t)}", "Xor(x, true)"),
        (18, "(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> "
         "{y = Resize(x, , s)}",
         "scales=[1.0, 1.0, 2.0, 2.0]"),
        (18, "(float[2] x) => (float[2] y) {y = com.microsoft.Gelu(x)}", "com.microsoft.Gelu(x)"),
    ],
)  # fmt: skip
def test_each_kind_of_operand(opset, graph, expected):
    text, _ = applied(model_of(graph, opset), ["x"], "y")
    assert expected in text


@given(st.floats(width=32, allow_nan=False).filter(bool))
@settings(derandomize=True, database=None)
def test_numbers_read_back_exactly(number):
    assert np.float32(float(literal(number))) == np.float32(number)


NAMES = ["match", "let", "in", "pi", "shape", "x", "x2", "_", "7", "a b", "a\nb", "é", "{0}", "N"]
NUMBERS = [0.0, -0.0, 1.0, -1.0, 2.0, 1 / 3, 1e-30, np.inf]


def random_model(draw, count):
    """Values of shape [4, 4] only, so that any of them can feed any node."""
    opset = draw.choice([11, 13, 17, 18, 21])
    names = [*draw.sample(NAMES, len(NAMES)), *(f"/v_{n}" for n in range(4 * count))][::-1]
    values, nodes, constants = [names.pop(), names.pop()], [], []

    def constant(array):
        constants.append(numpy_helper.from_array(np.asarray(array), names.pop()))
        return constants[-1].name

    def node(op, inputs, outputs=1, **attributes):
        nodes.append(
            helper.make_node(op, inputs, [names.pop() for _ in range(outputs)], **attributes)
        )
        return list(nodes[-1].output)

    for _ in range(count):
        a, b = draw.choice(values[-2:]), draw.choice(values[-6:])
        number = np.float32(draw.choice(NUMBERS if count < 20 else NUMBERS[2:6]))
        weight = np.float32([draw.uniform(0.5, 1) for _ in range(4)])
        arithmetic = draw.choice(["Add", "Sub", "Mul", "Div", "Max"])
        match draw.randrange(8):
            case 0 | 1:
                values += node(arithmetic if count < 20 else "Add", [a, b])
            case 2:
                values += node(arithmetic, draw.sample([a, constant(number)], 2))
            case 3:
                values += node(arithmetic, [a, constant(weight)])
            case 4:
                values += node(draw.choice(["Tanh", "Neg", "Transpose", "Identity"]), [a])
            case 5:
                values += node("Clip", [a, "", constant(np.float32(0.7))])
            case 6:
                halves = node("Split", [a], 2, **({"num_outputs": 2} if opset >= 18 else {}))
                values += node("Concat", [draw.choice(halves), halves[0]], axis=0)
            case _:
                values += node("Reshape", [a, node("Shape", [b])[0]])

    def infos(chosen):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 4]) for name in chosen]

    outputs = dict.fromkeys([values[-1], draw.choice(values[2:])])
    graph = helper.make_graph(nodes, "g", infos(values[:2]), infos(outputs), constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def ancestor(model, name, draw, steps):
    producers = {output: node for node in model.graph.node for output in node.output}
    constants = {tensor.name for tensor in model.graph.initializer}
    for _ in range(steps):
        if name in producers:
            name = draw.choice([i for i in producers[name].input if i and i not in constants])
    return name


@pytest.mark.parametrize(("seed", "count"), [*((n, 2 + n % 12) for n in range(80)), (0, 120)])
def test_any_subgraph(seed, count):
    draw = random.Random(seed)
    model = random_model(draw, count)
    end = model.graph.output[0].name
    applied(model, [ancestor(model, end, draw, draw.randint(count // 2, count))], end)


def test_hundreds_of_nodes():
    lines = [f"a{n} = Sin(x) b{n} = Mul(a{n}, x) c{n} = Cos(b{n})" for n in range(100)]
    joined = f"y = Concat<axis = 0>({', '.join(f'c{n}' for n in range(100))})"
    model = model_of(f"(float[2] x) => (float[200] y) {{{' '.join(lines)} {joined}}}")
    assert operators(applied(model, ["x"], "y")[1]) == {"Draft": 1}


def test_inside_a_branch():
    model = model_of("""(float[2] x, bool c) => (float[2] y) {
      y = If(c) <then_branch = t () => (float[2] p) {e = Exp(x) p = Neg(e)},
                 else_branch = f () => (float[2] q) {q = Abs(x)}> }""")
    assert "match Neg(Exp(x))" in applied(model, ["x"], "p")[0]
    with pytest.raises(rewrite_dsl.UsageError, match="has subgraphs"):
        draft(model, ["x"], "y")


@pytest.mark.parametrize(
    ("starts", "end", "message"),
    [
        (["x"], "normalized", "no value is called 'normalized'; did you mean `normalised`"),
        (["/norm/Sub"], "y", "is a node: it reads 'x', 'mean' and gives 'centred'"),
        (["y"], "hidden", "swap --from and --to"),
        (["y"], "y", "both --from and --to"),
        (["hidden"], "x", "is an input"),
        (["hidden"], "half", "is a constant"),
        (["down"], "hidden", "does not depend on --from 'down'"),
        (["x", "hidden"], "gated", "only through another --from"),
    ],
)
def test_bad_ends(starts, end, message):
    with pytest.raises(rewrite_dsl.UsageError, match=message):
        draft(ROOT / "examples/block.onnxtxt", starts, end)


def test_what_no_rule_can_match_is_refused():
    flattening = model_of("(float[2,3,4] x) => (float[2,3,4] y) {y = Softmax(x)}", 11)
    with pytest.raises(rewrite_dsl.UsageError, match="flattens"):
        draft(flattening, ["x"], "y")


def foreign(body, domain="acme"):
    header = f'<ir_version: 10, opset_import: ["" : 18, "{domain}" : 1]>'
    return model_of(f"{header} g (float[2] x) => (float[2] y) <int64 k = {{2}}> {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "declared"),
    [
        (
            'a = acme.P<eps=0.1, s="v", n=[1, 2]>(x, k) y = Relu(a)',
            "acme.P(x1, x2, eps: attr float, s: attr string, n: attr ints) -> [...]",
        ),
        (
            'a = acme.P<x1=1>(x, "", x) y = acme.P(a, x)',
            "acme.P(x2, x3?, x4?, x1?: attr int) -> ",
        ),
        ("a, y = acme.P<t=float {1}>(x)", "acme.P(x1, t: attr tensor) -> [...], float32[...]"),
    ],
)
def test_an_unknown_operator_is_declared(body, declared):
    model = foreign(body)
    text = draft(model, ["x"], "y")
    assert f"extern op {declared}" in text
    result = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(text)).model
    assert operators(result) == {"Draft": 1}
    (function,) = result.functions
    assert [(n.op_type, list(map(bool, n.input))) for n in function.node] == [
        (n.op_type, list(map(bool, n.input))) for n in model.graph.node
    ]
    onnx.checker.check_model(result)


def test_an_operator_that_text_cannot_name_is_refused():
    model = foreign("y = acme.P(x)")
    model.graph.node[0].op_type = "my-op"
    with pytest.raises(rewrite_dsl.UsageError, match="cannot be written in a rule"):
        draft(model, ["x"], "y")
