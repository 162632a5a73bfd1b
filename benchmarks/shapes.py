"""How the time of the default rules grows on graphs of awkward shapes.

Usage: python benchmarks/shapes.py [--runs N] [--profile NAME]

Each graph is optimised at one size and at eight times that size, in this process.
"""

import argparse
import cProfile
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import rewrite_dsl


def model(nodes, outputs, constants=()):
    def info(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)

    inputs = [helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["N", 512])]
    graph = helper.make_graph(nodes, "g", inputs, list(map(info, outputs)), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def alike_constants(count):
    """Constants that differ only in their last element."""
    rows = np.ones((count, 512), np.float32)
    rows[:, -1] = np.arange(count) + 2
    constants = [numpy_helper.from_array(row, f"c{i}") for i, row in enumerate(rows)]
    nodes = [helper.make_node("PRelu", [f"x{i}", f"c{i}"], [f"x{i + 1}"]) for i in range(count)]
    return model(nodes, [f"x{count}"], constants)


def rewritten_values(count):
    """A chain with a branch at each link. Half of the branches vanish, and half are fused."""
    nodes = []
    for i in range(count):
        nodes.append(helper.make_node("Sin", [f"x{i}"], [f"x{i + 1}"]))
        inner, outer = ("Softmax", "Log") if i % 2 else ("Cos", "Identity")
        nodes.append(helper.make_node(inner, [f"x{i + 1}"], [f"t{i}"]))
        nodes.append(helper.make_node(outer, [f"t{i}"], [f"y{i}"]))
    return nodes, [f"y{i}" for i in range(count)]


def wide_concat(count):
    nodes, names = rewritten_values(count)
    return model([*nodes, helper.make_node("Concat", names, ["y"], axis=0)], ["y"])


def many_outputs(count):
    return model(*rewritten_values(count))


SHAPES = {
    "constants": ("Constants that begin with the same bytes", alike_constants, 3_000),
    "concat": ("Rewritten inputs of one Concat", wide_concat, 2_000),
    "outputs": ("Rewritten outputs", many_outputs, 2_000),
}


def seconds(graph, rules):
    started = time.process_time()
    rewrite_dsl.optimize(graph, rules)
    return time.process_time() - started


def main(options):
    rules = rewrite_dsl.load_rules("default")
    if options.profile:
        _, build, size = SHAPES[options.profile]
        with cProfile.Profile() as profile:
            rewrite_dsl.optimize(build(8 * size), rules)
        profile.print_stats("tottime")
        return
    print("| Shape | Size | CPU s | At eight times the size | Times |\n|---|--:|--:|--:|--:|")
    for title, build, size in SHAPES.values():
        graphs = build(size), build(8 * size)
        low, high = (min(seconds(g, rules) for _ in range(options.runs)) for g in graphs)
        print(f"| {title} | {size:,} | {low:.2f} | {high:.2f} | {high / low:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the cheapest of them counts")
    parser.add_argument("--profile", choices=SHAPES, help="show where the larger size spends time")
    main(parser.parse_args())
