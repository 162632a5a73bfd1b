"""Which small graphs does `default` leave larger than another that computes the same?

Usage: python benchmarks/small_graphs.py [NODES] [--list]

It enumerates the graphs of up to NODES nodes, 3 by default, and groups them by their results on
random inputs. A group is reached if `default` brings every member down to the size of its smallest.
A graph with a wasteful part is left out, since that part stands in a group of its own.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx

import rewrite_dsl

RANDOM = np.random.default_rng(0)
INPUTS = {name: RANDOM.normal(0, 4, (3, 4, 4)) for name in "xy"}
for array in INPUTS.values():  # so that no maximum or sum has one sign by chance
    array[0, 0], array[0, 1] = -abs(array[0, 0]), abs(array[0, 1])
    array[0, 2:, 0], array[0, 1, 0] = -abs(array[0, 2:, 0]), -0.1
ROW, MATRIX = RANDOM.uniform(1, 2, 4), RANDOM.normal(size=(4, 4))
NUMBERS = {"zero": 0, "one": 1, "two": 2, "four": 4, "six": 6, "minus": -1}
INDICES = {"i0": 0, "l0": [0], "l1": [1], "last": [-1], "rows": [-1, 4], "cube": [3, 4, 4]}
CONSTANTS = {
    **{name: np.array(n, "f") for name, n in (NUMBERS | {"row": ROW, "w": MATRIX}).items()},
    **{name: np.array(n, np.int64) for name, n in INDICES.items()},
}
# By their text in a model. `$` is an operand.
STEPS: dict[str, Callable[..., Any]] = {
    "Relu($)": lambda a: np.maximum(a, 0),
    "Clip($, zero, six)": lambda a: np.clip(a, 0, 6),
    "Sigmoid($)": lambda a: 1 / (1 + np.exp(-a)),
    "Softmax($)": lambda a: np.exp(a) / np.exp(a).sum(-1, keepdims=True),
    "Abs($)": np.abs,
    "Neg($)": np.negative,
    "Exp($)": np.exp,
    "Log($)": np.log,
    "Sqrt($)": np.sqrt,
    "Reciprocal($)": np.reciprocal,
    "Pow($, two)": np.square,
    "Mul($, two)": lambda a: a * 2,
    "Mul($, four)": lambda a: a * 4,
    "Mul($, minus)": np.negative,
    "Div($, two)": lambda a: a / 2,
    "Div(one, $)": np.reciprocal,
    "Add($, one)": lambda a: a + 1,
    "Add($, two)": lambda a: a + 2,
    "Sub($, one)": lambda a: a - 1,
    "Sub(one, $)": lambda a: 1 - a,
    "Mul($, row)": lambda a: a * ROW,
    "Add($, row)": lambda a: a + ROW,
    "MatMul($, w)": lambda a: a @ MATRIX,
    "Transpose<perm = [0, 2, 1]>($)": lambda a: a.transpose(0, 2, 1),
    "Reshape($, rows)": lambda a: a.reshape(-1, 4),
    "Reshape($, cube)": lambda a: a.reshape(3, 4, 4),
    "Unsqueeze($, l0)": lambda a: a[None],
    "Squeeze($, l0)": lambda a: a.squeeze(0),
    "Squeeze($, last)": lambda a: a.squeeze(-1),
    "Slice($, l0, l1, l0)": lambda a: a[:1],
    "Gather($, i0)": lambda a: a[0],
    "ReduceSum($, last)": lambda a: a.sum(a.ndim - 1, keepdims=True),
    "ReduceSum<keepdims = 0>($, last)": lambda a: a.sum(a.ndim - 1),
    "ReduceMean($, last)": lambda a: a.mean(a.ndim - 1, keepdims=True),
    "ReduceMax($, last)": lambda a: a.max(a.ndim - 1, keepdims=True),
    "Add($, $)": np.add,
    "Sub($, $)": np.subtract,
    "Mul($, $)": np.multiply,
    "Div($, $)": np.divide,
    "Concat<axis = 0>($, $)": lambda a, b: np.concatenate([a, b]),
}


class Graph(NamedTuple):
    text: str
    step: str
    operands: tuple[Graph, ...]
    nodes: frozenset[str]  # by their texts
    result: Any


def filled(step: str, operands: list[str]) -> str:
    return step.replace("$", "{}").format(*operands)


def extended(lean: list[list[Graph]]) -> Iterator[Graph]:
    """The graphs of one more node."""
    size = len(lean)
    pairs = [
        pair
        for a, b in product(range(size), repeat=2)
        if a + b == size - 1
        for pair in product(lean[a], lean[b])
        if pair[0].nodes.isdisjoint(pair[1].nodes)
    ]
    for whole in lean[-1] if size > 1 else ():
        inner = (part for part in parts_of(whole).values() if part.nodes)
        pairs += [pair for part in inner for pair in ((whole, part), (part, whole))]
    for step, function in STEPS.items():
        for operands in pairs if step.count("$") == 2 else zip(lean[-1]):
            with suppress(ValueError, IndexError), np.errstate(all="ignore"):
                result = function(*(operand.result for operand in operands))
                if result.ndim and np.isfinite(result).all() and np.ptp(result) > 1e-6:
                    text = filled(step, [operand.text for operand in operands])
                    nodes = frozenset([text]).union(*(operand.nodes for operand in operands))
                    yield Graph(text, step, operands, nodes, result)


def parts_of(graph: Graph) -> dict[str, Graph]:
    """Each after those that it reads."""
    parts = {text: part for each in graph.operands for text, part in parts_of(each).items()}
    return parts | {graph.text: graph}


def fingerprint(result: Any) -> tuple[Any, ...]:
    digits, exponents = np.frexp(result + 0.0)
    return result.shape, hash((np.ldexp(digits.round(9), exponents) + 0.0).tobytes())


def outline(graph: Graph, cut: Graph | None = None) -> str:
    """Its text with `cut` as an input, and with the inputs named in their order."""
    names: dict[str, str] = {}

    def text_of(part: Graph) -> str:
        if (cut and part.text == cut.text) or not part.operands:
            return names.setdefault(part.text, "xyz"[len(names)])
        return filled(part.step, [text_of(each) for each in part.operands])

    return text_of(graph)


def wasteful_groups(most: int) -> dict[tuple[str, int], list[Graph]]:
    """The members that are larger than the first of their group, by its text and its size."""
    lean = [[Graph(name, "", (), frozenset(), array) for name, array in INPUTS.items()]]
    smallest = {fingerprint(graph.result): graph for graph in lean[0]}
    groups: dict[tuple[str, int], list[Graph]] = defaultdict(list)
    wasteful: set[str] = set()
    for size in range(1, most + 1):
        level = []
        for graph in extended(lean):
            first = smallest.setdefault(fingerprint(graph.result), graph)
            if len(first.nodes) == size:
                level += [graph] if size < most else []
                continue
            cuts = [part for part in parts_of(graph).values() if 0 < len(part.nodes) < size]
            if wasteful.isdisjoint(outline(graph, cut) for cut in (None, *cuts)):
                wasteful.add(outline(graph))
                groups[outline(first), len(first.nodes)].append(graph)
        lean.append(level)
    return groups


def model_of(graph: Graph) -> onnx.ModelProto:
    parts = parts_of(graph)
    names = {
        text: f"t{i}" if part.operands else text for i, (text, part) in enumerate(parts.items())
    }
    body = " ".join(
        f"{names[text]} = {filled(part.step, [names[each.text] for each in part.operands])}"
        for text, part in parts.items()
        if part.operands
    )
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
      g (float[3,4,4] x, float[3,4,4] y) => (float{list(graph.result.shape)} end) {{
      {body} end = Sin({names[graph.text]}) }}""")
    for name in {name for node in model.graph.node for name in node.input} & CONSTANTS.keys():
        model.graph.initializer.append(onnx.numpy_helper.from_array(CONSTANTS[name], name))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=3, choices=(2, 3))
    parser.add_argument("--list", action="store_true", help="show each graph that is left")
    arguments = parser.parse_args()
    rules, groups = rewrite_dsl.load_rules("default"), wasteful_groups(arguments.nodes)
    reached = graphs = shrunk = 0
    for (first, least), members in groups.items():
        left = []
        for graph in members:
            # The Sin at the end keeps an Identity from standing in for an output that is an input.
            nodes = rewrite_dsl.optimize(model_of(graph), rules).report.after.total() - 1
            if nodes > least:
                left.append(graph.text)
        reached, graphs, shrunk = reached + (not left), graphs + len(members), shrunk - len(left)
        if left and arguments.list:
            print(first, *left, sep="\n    ")
    print(
        f"{reached} of {len(groups)} groups are reached, and {graphs + shrunk} of {graphs} graphs"
    )


if __name__ == "__main__":
    main()
