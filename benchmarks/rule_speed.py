"""What single rewrites do to the run time, with onnxruntime's own optimisations on.

    python benchmarks/rule_speed.py [--seconds S]

Each figure is the median of the rewritten graph's CPU time over the original's. The two take turns
on one thread. A figure of 1 mostly means that onnxruntime makes the same rewrite when it loads.
"""

from __future__ import annotations

import statistics
import time

import click
import numpy as np
import onnx
import onnxruntime

import rewrite_dsl

SHAPES = {
    "x": (1, 64, 56, 56),
    "w": (64, 64, 1, 1),
    "u": (64, 64, 1, 1),
    "rows": (1, 4, 1024),
    "matrix": (1024, 1024),
}
NUMBERS = """float zero = {0}, float one = {1}, float three = {3}, float six = {6}, float k = {0.1},
    int64[1] last = {-1}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}"""
SILU = "s = Sigmoid(x)  y = Mul(x, s)"
SOFTMAX = "e = Exp(x)  s = ReduceSum(e, {})  y = Div(e, s)"
# A title, the target, and a graph at opset 24 whose first operand is its input.
CASES = [
    ("FusedConv", "ort", "c = Conv(x, w)  r = Relu(c)  y = Conv(r, u)"),
    ("FusedMatMul, scaled weight", "ort", "m = MatMul(rows, matrix)  y = Mul(m, k)"),
    ("FusedMatMul, transposed", "ort", "t = Transpose<perm=[0,1,3,2]>(x)  y = MatMul(x, t)"),
    ("QuickGelu", "ort", SILU),
    (
        "HardSwish",
        "onnx",
        "a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Div(m, six)",
    ),
    ("LeakyRelu", "onnx", "m = Mul(x, k)  y = Max(x, m)"),
    ("Clip", "onnx", "r = Relu(x)  y = Min(r, six)"),
    ("Mish", "onnx", "s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)"),
    ("Softmax, last axis", "onnx", SOFTMAX.format("last")),
    ("LogSoftmax", "onnx", "s = Softmax(x)  y = Log(s)"),
    ("Padded MaxPool", "onnx", "r = Relu(x)  p = Pad(r, pads)  y = MaxPool<kernel_shape=[3,3]>(p)"),
]


def build(body: str) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    header = '<ir_version: 11, opset_import: ["" : 24]>'
    model = onnx.parser.parse_model(f"{header} g () => (float[] y) <{NUMBERS}> {{ {body} }}")
    random = np.random.default_rng(0)
    names = dict.fromkeys(n for node in model.graph.node for n in node.input if n in SHAPES)
    (name, data), *weights = [(n, random.standard_normal(SHAPES[n], np.float32)) for n in names]
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, data.shape))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights)
    return model, {name: data}


def ratio(old: onnx.ModelProto, new: onnx.ModelProto, feed: dict, seconds: float) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    sessions = [onnxruntime.InferenceSession(m.SerializeToString(), options) for m in (old, new)]
    ratios: list[float] = []
    deadline = time.monotonic() + seconds
    while len(ratios) < 10 or time.monotonic() < deadline:
        times = {}
        for index in (0, 1) if len(ratios) % 2 else (1, 0):
            start = time.thread_time()
            sessions[index].run(None, feed)
            times[index] = time.thread_time() - start
        ratios.append(times[1] / times[0])
    return statistics.median(ratios[1:])


@click.command(help=__doc__)
@click.option("--seconds", default=1.0, help="Time spent on each case.")
def main(seconds: float) -> None:
    rules = rewrite_dsl.load_rules("default")
    click.echo("| Result | Target | Time, new / old |\n|---|---|--:|")
    for title, target, body in CASES:
        model, feed = build(body)
        result = rewrite_dsl.optimize(model, rules, target=target)
        if len(result.model.graph.node) >= len(model.graph.node):
            raise click.ClickException(f"no rule fired for {title}")
        click.echo(f"| {title} | {target} | {ratio(model, result.model, feed, seconds):.2f} |")


if __name__ == "__main__":
    main()
