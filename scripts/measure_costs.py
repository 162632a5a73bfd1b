"""Time operators on onnxruntime and OpenVINO, and write rules/costs.rules.

Usage: python scripts/measure_costs.py [TIMINGS.json]     (needs the extra `openvino`)

TIMINGS.json keeps the times. Those that it has already are not taken again.

A plain operator is timed alone. A fused one is timed against what it replaces, and costs what
those parts cost plus the difference, since a runtime may fuse the parts by itself.
"""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import rewrite_dsl
from rewrite_dsl.diagnostics import Source
from rewrite_dsl.engine.api import analyse, open_source
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.loading.built_in import MEASURED_FILE
from rewrite_dsl.runtime import backends
from rewrite_dsl.runtime.sessions import Feed, RunFailure
from rewrite_dsl.runtime.timing import in_turns, time_each
from rewrite_dsl.targets import work
from rewrite_dsl.targets.costs import Costs
from rewrite_dsl.targets.target import Target
from rewrite_dsl.targets.typical import TypicalSizes

RUNTIMES = {"onnx": ["onnxruntime", "openvino"], "ort": ["onnxruntime"], "openvino": ["openvino"]}
SHAPES = [(1, 8, 2, 16), (1, 16, 8, 64), (1, 32, 64, 128)]
ROUNDS, FEWEST_SESSIONS, MOST_SESSIONS = 2, 2, 10
NOISE = 0.08  # times that are closer than this share are a tie
CALLS_SHARE = 0.85
TIE = 0.9  # which the fusion wins, as it leaves fewer nodes: it costs this share of its parts

# Spellings are expressions of the rule language, of `x: [1, C, H, W]`.
HELPERS = """
def filled(x, sizes, n) = Cast(Expand(n, sizes), to=dtype(x))
def row(x, n) = filled(x, shape(x)[-1:], n)
def channels(x, n) = filled(x, [shape(x)[1], 1, 1], n)
def square(x) = filled(x, shape(x)[-1:] * 2, 0.01)
def kernel(x) = filled(x, [shape(x)[1]] * 2 + [3, 3], 0.01)
def depthwise(x) = Conv(x, filled(x, [shape(x)[1], 1, 3, 3], 0.1), group=shape(x)[1], pads=[1] * 4)
def rows(x) = Reshape(x, [-1, shape(x)[-1]])
def joined(x) = Reshape(Transpose(x, perm=[0, 2, 1, 3]), [1, shape(x)[2], -1])
def tokens(x) = Reshape(x, [1, shape(x)[2], -1])
def heads(x) = Transpose(Reshape(x, shape(x)[[0, 2, 1, 3]]), perm=[0, 2, 1, 3])
def gelu(x) = x * (Erf(x / sqrt(2)) + 1) * 0.5
def tanh_gelu(x) = 0.5 * x * (Tanh(sqrt(2 / pi) * (x + 0.044715 * Pow(x, 3))) + 1)
def shifted(x, axis) = x - ReduceMax(x, axes=[axis])
def shares(e, axis) = e / ReduceSum(e, axes=[axis])
def log_shares(d, axis) = d - Log(ReduceSum(Exp(d), axes=[axis]))
def by_rms(x, axes) = x / Sqrt(ReduceMean(Pow(x, 2), axes=axes) + 0.00001)
def standard(x, axes) = by_rms(x - ReduceMean(x, axes=axes), axes)
def normed(y) = LayerNormalization(y, row(y, 1.5), row(y, 0.5))
def lines(x) = Reshape(x, [1, -1, shape(x)[3]])
def instance(x, n) = InstanceNormalization(x, filled(x, [n], 1.5), filled(x, [n], 0.5))
def scores(x) = MatMul(x, Transpose(x, perm=[0, 1, 3, 2])) * 0.125
def attention(x) = MatMul(Softmax(scores(x), axis=-1), x)
def multi_head(y, n) = com.microsoft.MultiHeadAttention(y, y, y, num_heads=n, scale=0.125)
def waves(x, n) = filled(x, [1, shape(x)[2], shape(x)[3] // n], 0.7)
def half(x, i) = Slice(x, [i * shape(x)[3] // 2], [(i + 1) * shape(x)[3] // 2], [3])
"""
PLAIN = {
    "Add | Sub | Mul | Sum": "x * channels(x, 0.5)",
    "Div": "x / channels(x, 0.7)",
    "Max | Min": "Max(x, channels(x, 0.5))",
    "Abs | Neg | Relu": "Relu(x)",
    "Clip": "Clip(x, 0, 6)",
    **{op: f"{op}(x)" for op in ("Erf", "Exp", "Log", "Sigmoid", "Sqrt", "Tanh")},
    "Pow": "Pow(x, 2)",
    "ReduceMax | ReduceMin": "ReduceMax(x, axes=[3])",
    "ReduceMean | ReduceSum": "ReduceSum(x, axes=[3])",
    "Transpose": "Transpose(x, perm=[0, 2, 3, 1])",
    "MatMul": "MatMul(x, square(x))",
    "Conv": "Conv(x, kernel(x), pads=[1] * 4)",
}


class Fusion(NamedTuple):
    op: str
    fused: str
    parts: list[str]  # what rules replace with it
    opset: int = 20
    where: str = ""
    is_activation: bool = False  # so it is timed between convolutions too, which may absorb it


def activation(op: str, fused: str, *parts: str, opset: int = 20) -> Fusion:
    return Fusion(op, fused, list(parts), opset, is_activation=True)


MS = "com.microsoft."
INNER = 'attribute("axis") % rank(inputs[0]) < rank(inputs[0]) - 1'
# A small one loses too little to be worth an unusual spelling.
RESIDUAL = """readers(outputs[0]) in [["LayerNormalization"], ["ReduceMean", "Sub"]]
  and dtype(outputs[0]) == float32 and rank(outputs[0]) == 3
  and shape(inputs[0]) == shape(inputs[1]) and size(outputs[0]) > 1024"""
RAMP, SIXTH = "Clip(x + 3, 0, 6)", "HardSigmoid(x, alpha=1 / 6)"
# An operator comes before those whose parts it is among.
FUSIONS = [
    activation("HardSigmoid", SIXTH, f"{RAMP} / 6"),
    activation("HardSwish", "HardSwish(x)", f"x * {RAMP} / 6", f"x * {SIXTH}"),
    activation("Swish", "Swish(x)", "x * Sigmoid(x)", opset=24),
    activation(f"{MS}QuickGelu", f"{MS}QuickGelu(x, alpha=1)", "x * Sigmoid(x)"),
    activation("Softplus", "Softplus(x)", "Log(Exp(x) + 1)"),
    activation("Mish", "Mish(x)", "x * Tanh(Softplus(x))"),
    activation("LeakyRelu", "LeakyRelu(x, alpha=0.1)", "Max(x, 0.1 * x)"),
    activation(
        "PRelu", "PRelu(x, channels(x, 0.1))", "Relu(x) + channels(x, -0.1) * Relu(Neg(x))"
    ),
    Fusion("Gelu", "Gelu(x)", ["gelu(x)"]),
    Fusion(
        "Gelu",
        'Gelu(x, approximate="tanh")',
        ["tanh_gelu(x)"],
        where='attribute("approximate") == "tanh"',
    ),
    Fusion(f"{MS}Gelu", f"{MS}Gelu(x)", ["gelu(x)"], 17),
    Fusion(f"{MS}FastGelu", f"{MS}FastGelu(x)", ["tanh_gelu(x)"], 17),
    Fusion(f"{MS}BiasGelu", f"{MS}BiasGelu(x, row(x, 0.1))", ["Gelu(x + row(x, 0.1))"]),
    *(
        Fusion(op, f"{op}(x, axis={axis})", [parts.replace("#", str(axis))], where=where)
        for op, parts in [
            ("Softmax", "shares(Exp(shifted(x, #)), #)"),
            ("LogSoftmax", "log_shares(shifted(x, #), #)"),
        ]
        for axis, where in [(3, ""), (1, INNER)]
    ),
    Fusion(
        "LayerNormalization",
        "LayerNormalization(x, row(x, 1.5), row(x, 0.5))",
        ["standard(x, [-1]) * row(x, 1.5) + row(x, 0.5)"],
    ),
    # This fusion is the runtime's own: onnxruntime joins an Add to its norm, and not a Sum.
    Fusion(
        "Add",
        "normed(Add(lines(x), Relu(lines(x))))",
        ["normed(Sum(lines(x), Relu(lines(x))))"],
        where=RESIDUAL,
    ),
    Fusion(
        "RMSNormalization",
        "RMSNormalization(x, row(x, 1.5))",
        ["by_rms(x, [-1]) * row(x, 1.5)"],
        23,
    ),
    Fusion(
        "InstanceNormalization",
        "instance(x, C)",
        ["standard(x, [2, 3]) * channels(x, 1.5) + channels(x, 0.5)"],
    ),
    Fusion(
        "GroupNormalization",
        "GroupNormalization(x, filled(x, [C], 1.5), filled(x, [C], 0.5), num_groups=4, "
        "stash_type=float64)",
        [
            "Reshape(InstanceNormalization(Reshape(x, [1, 4, -1]), filled(x, [4], 1.0), "
            "filled(x, [4], 0.0)), shape(x)) * channels(x, 1.5) + channels(x, 0.5)"
        ],
        21,
    ),
    Fusion(
        "RotaryEmbedding",
        "RotaryEmbedding(x, waves(x, 2), waves(x, 2))",
        ["x * waves(x, 1) + Concat(Neg(half(x, 1)), half(x, 0), axis=3) * waves(x, 1)"],
        23,
    ),
    Fusion(
        "Gemm",
        "Gemm(rows(x), square(x), row(x, 0.5))",
        ["MatMul(rows(x), square(x)) + row(x, 0.5)"],
    ),
    Fusion(
        f"{MS}FusedMatMul", f"{MS}FusedMatMul(x, x, transB=1, alpha=0.125)", ["scores(x)"]
    ),
    Fusion(
        f"{MS}FusedConv",
        f'{MS}FusedConv(x, kernel(x), activation="Relu", pads=[1] * 4)',
        ["Relu(Conv(x, kernel(x), pads=[1] * 4))"],
    ),
    Fusion("Attention", "Attention(x, x, x, scale=0.125)", ["attention(x)"], 23),
    Fusion(f"{MS}MultiHeadAttention", "multi_head(tokens(x), C)", ["joined(attention(heads(x)))"]),
]  # fmt: skip

Shape = tuple[int, ...]
IDLE = "Slice(x, [0, 0], [1, 1], [1, 2])"  # takes as long as calling the runtime
ANYTHING = "supports _ | com.microsoft._"
timings: dict[str, list[float] | None] = {}


@cache
def spelling(text: str, between_convs: bool) -> rewrite_dsl.RuleSet:
    start, result = ("depthwise(a)", f"depthwise({text})") if between_convs else ("a", text)
    return rewrite_dsl.parse_rules(f"""{HELPERS} target any {{ {ANYTHING} }}
      extern op to.Fill(a) -> [...]
      rule Spell(a: [1, C, _, _]) {{ match to.Fill(a) let x = {start} rewrite {result} }}""")


@cache
def model_of(text: str, opset: int, dtype: str, shape: Shape, between_convs: bool) -> bytes:
    kind = f"{dtype.replace('32', '')}{list(shape)}"
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "to" : 1]>'
    model = onnx.parser.parse_model(f"{head} g ({kind} a) => (y) {{ y = to.Fill(a) }}")
    result = rewrite_dsl.optimize(model, spelling(text, between_convs), target="any")
    if not result.report.rewrites:
        raise ValueError(f"{text} cannot be written: {result.report.declined}")
    (output,), given = result.model.graph.output, model.graph.input[0].type.tensor_type
    output.type.tensor_type.elem_type = given.elem_type
    return result.model.SerializeToString()


def least_times(
    start: Callable[[bytes], backends.Session], models: list[bytes], feed: Feed
) -> list[float]:
    """A session may be slow for good, by where its memory lies. So a loss is tried on new ones."""
    rounds: list[list[float]] = []
    for attempt in range(1, MOST_SESSIONS + 1):
        calls = [partial(start(model).run, feed) for model in models]
        rounds += [row for _ in range(ROUNDS) for row in in_turns(calls, time_each, 0)]
        new, old = (1e6 * min(column) for column in zip(*rounds, strict=True))
        if attempt >= FEWEST_SESSIONS and new <= old * (1 + NOISE):
            break
    return [new, old]


def times(
    runtime: str, texts: list[str], opset: int, dtype: str, shape: Shape, between_convs: bool
) -> list[float] | None:
    """The least of several turns, in microseconds. None if the runtime refuses one of them."""
    key = repr((runtime, texts, opset, dtype, shape, between_convs))
    if key not in timings:
        numbers = np.random.default_rng(0).standard_normal(shape).astype(dtype)
        feed = {"a": abs(numbers) if texts[0] in ("Log(x)", "Sqrt(x)") else numbers}
        start = partial(backends.named(runtime).open_session, timed=True)
        models = [model_of(text, opset, dtype, shape, between_convs) for text in texts]
        try:
            timings[key] = least_times(start, models, feed)
        except RunFailure:
            timings[key] = None
    return timings[key]


class Load(NamedTuple):
    """A spelling, as the clauses so far see it."""

    others: float  # the cost of all its nodes but the one in question
    measure: str  # what the cost of that one grows with
    amount: float


def load_of(model: bytes, op: str, clauses: tuple[str, ...]) -> Load:
    analysis = analyse(open_source(onnx.load_from_string(model)))
    graph = analysis.graph
    costs = Costs(analysis, target_with(clauses), TypicalSizes(graph, {}), {})
    nodes = [node for node in graph.main.nodes if node.op != "Constant"]
    others = sum(costs.of(node, graph.main) for node in nodes if node.op not in op.split(" | "))
    for node in (node for node in nodes if node.op in op.split(" | ")):
        if node.op != "Mul" and (products := work.products(node)):
            return Load(others, "usual()", work.estimate(node, products))
        return Load(others, "traffic()", work.traffic(node))
    return Load(others, "", 0)


@cache
def target_with(clauses: tuple[str, ...]) -> Target:
    return Target("t", rewrite_dsl.parse_rules(f"target t {{ {' '.join(clauses)} }}").targets)


def formula(fixed: float, slope: float, measure: str) -> str:
    rate = f"{float(f'{1 / slope:.3g}'):.0f}"
    growth = f"{slope:.3g} * {measure}" if measure == "usual()" else f"{measure} / {rate}"
    return f"{float(f'{fixed:.3g}'):g} + {growth}" if fixed >= 0.005 else growth


def plain_clause(ops: str, text: str, runtimes: list[str]) -> str:
    """The cost of a call is lost in the noise of calling the runtime, so it stays as estimated."""
    about = 20, "float32", SHAPES[-1], False
    found = filter(None, (times(runtime, [text, IDLE], *about) for runtime in runtimes))
    load = load_of(model_of(text, *about), ops, ())
    slope = statistics.fmean(whole - idle for whole, idle in found) / load.amount
    return f"cost {ops} = {formula(work.CALL * (load.measure != 'usual()'), slope, load.measure)}"


class Point(NamedTuple):
    load: Load
    cost: float
    ratio: float  # of the fused time to that of the parts
    parts: str

    @property
    def is_slower(self) -> bool:
        return self.ratio > 1 + NOISE


def points(
    fusion: Fusion, runtimes: list[str], dtype: str, shape: Shape, clauses: tuple[str, ...]
) -> Iterator[Point]:
    """What the operator would cost by each runtime, spelling and neighbourhood."""
    alone = fusion.opset, dtype, shape, False
    load = load_of(model_of(fusion.fused, *alone), fusion.op, clauses)
    for parts in fusion.parts:
        replaced = load_of(model_of(parts, *alone), "", clauses).others - load.others
        for between_convs in [False, True][: 1 + (fusion.is_activation and dtype == "float32")]:
            for runtime in runtimes:
                texts = [fusion.fused, parts]
                if found := times(runtime, texts, fusion.opset, dtype, shape, between_convs):
                    new, old = found
                    is_tie = abs(new / old - 1) <= NOISE
                    cost = replaced * TIE if is_tie else max(replaced + new - old, replaced / 4)
                    yield Point(load, cost, new / old, parts)


def deciding(found: list[Point]) -> Point:
    """If the fusion is slower anywhere, the worst case. Otherwise, below each of its spellings."""
    ordered = sorted(found, key=lambda point: point.cost)
    if slower := [point for point in ordered if point.is_slower]:
        return slower[-1]
    highest = {point.parts: point for point in ordered}
    return min(highest.values(), key=lambda point: point.cost)


def fused_clauses(fusion: Fusion, runtimes: list[str], clauses: tuple[str, ...]) -> Iterator[str]:
    """A line through the smallest and the largest size, or above a slower one between them.

    Half precision gets a clause of its own only if it is slower at a further size.
    """
    losses: set[int] = set()
    for dtype in ("float32", "float16"):
        by_size = [list(points(fusion, runtimes, dtype, shape, clauses)) for shape in SHAPES]
        if not all(by_size):
            continue
        first, *later = chosen = list(map(deciding, by_size))
        own = {index for index, point in enumerate(chosen) if point.is_slower}
        if dtype == "float16" and own <= losses:
            continue
        losses = own
        slope = max(
            (point.cost - first.cost) / (point.load.amount - first.load.amount)
            for point in later
            if point.is_slower or point is later[-1]
        )
        fixed = first.cost - slope * first.load.amount
        cost = formula(fixed, slope, first.load.measure)
        if fixed < first.cost / 2:  # below the smallest size, nearly all of the cost is the call's
            cost = f"max({CALLS_SHARE * first.cost:.3g}, {cost})"
        scope = " on float16" * (dtype == "float16") + f" where {fusion.where}" * bool(fusion.where)
        ratios = ", ".join(f"{max(p.ratio for p in found):.2f}" for found in by_size)
        yield f"\n# {ratios}\ncost {fusion.op}{scope} = {cost}"


def target_text(name: str, runtimes: list[str]) -> str:
    clauses = tuple(plain_clause(ops, text, runtimes) for ops, text in PLAIN.items())
    for fusion in FUSIONS:
        if name == "ort" or not fusion.op.startswith(MS):
            clauses += tuple(fused_clauses(fusion, runtimes, clauses))
    return f"target {name} {{ {' '.join(clauses)} }}\n"


HEAD = f"""# What nodes cost on the built-in targets, in microseconds of one thread.
# `scripts/measure_costs.py` writes this file, and docs/costs.md has the method.
#
# Above a fused operator stands its time over that of its parts, at the worst, for
# {", ".join(f"{int(np.prod(shape)):,}" for shape in SHAPES)} elements.

"""


def main(kept: Path | None) -> None:
    if kept and kept.exists():
        timings.update(json.loads(kept.read_text()))
    try:
        text = HEAD + "".join(target_text(*entry) for entry in RUNTIMES.items())
    finally:
        if kept:
            kept.write_text(json.dumps(timings, indent=0))
    MEASURED_FILE.write_text(format_source(Source(MEASURED_FILE.name, text)), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
