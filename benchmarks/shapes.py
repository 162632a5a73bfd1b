"""How the time of the default rules grows on graphs of awkward shapes.

Usage: python benchmarks/shapes.py [--runs N] [--profile NAME]

Each graph is optimised at one size and at eight times that size, in this process.
"""

import argparse
import cProfile
import re
import time

import numpy as np
import onnx.parser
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


def written(steps, outputs, weights=None):
    """A model from lines of ONNX text. `weights` gives shapes by name, and `i3` is the number 3."""
    text = f"g () => () {{ {' '.join(steps)} }}"
    nodes = onnx.parser.parse_graph(text).node
    random = np.random.default_rng(0).standard_normal
    arrays = {name: random(shape, np.float32) for name, shape in (weights or {}).items()}
    for kind, number in sorted(set(re.findall(r"\b([il])(\d+)\b", text))):
        arrays[kind + number] = np.array([int(number)] if kind == "l" else int(number))
    return model(nodes, outputs, [numpy_helper.from_array(a, name) for name, a in arrays.items()])


def adapter_weights(count):
    shapes = {"w": (512, 4), "a": (512, 2), "b": (2, 4)}
    return {f"{name}{i}": shape for i in range(count) for name, shape in shapes.items()}


def adapter(i):
    return f"d{i} = MatMul(x0, a{i}) u{i} = MatMul(d{i}, b{i}) y{i + 1} = Add(p{i}, u{i})"


def adapted_layers(count):
    steps = [f"p{i} = MatMul(x0, w{i}) {adapter(i)}" for i in range(count)]
    return written(steps, [f"y{i + 1}" for i in range(count)], adapter_weights(count))


def stacked_adapters(count):
    steps = [adapter(i).replace(f"p{i}", f"y{i}") for i in range(count)]
    return written(["y0 = MatMul(x0, w0)", *steps], [f"y{count}"], adapter_weights(count))


def appends(count, member="x{j} = Tanh(x{i})"):
    step = member + " s{j} = SequenceInsert(s{i}, x{j})"
    steps = [step.format(i=i, j=i + 1) for i in range(count)]
    stack = f"y = ConcatFromSequence<axis = 0, new_axis = 1>(s{count})"
    return written(["e = SequenceEmpty() s0 = SequenceInsert(e, x0)", *steps, stack], ["y"])


def appends_and_reads(count):
    return appends(count, "t{i} = SequenceAt(s{i}, i{i}) x{j} = Tanh(t{i})")


def growing_concat(count):
    step = "x{j} = Tanh(x{i}) c{j} = Concat<axis = 1>(c{i}, x{j})"
    steps = [step.format(i=i, j=i + 1) for i in range(count)]
    return written(["c0 = Sin(x0)", *steps], [f"c{count}"])


def parts(count, pick, skipped=0):
    taken = range(skipped, count)
    whole = "v = MatMul(x0, w) r = Reshape(v, shape) t = Erf(r)"
    steps = [f"p{i} = {pick.format(i=i, j=i + 1)} y{i} = Sin(p{i})" for i in taken]
    graph = written([whole, *steps], [f"y{i}" for i in taken], {"w": (512, 2 * count)})
    graph.graph.initializer.append(numpy_helper.from_array(np.array([0, count, 2]), "shape"))
    return graph


def slices(count):
    return parts(count, "Slice(t, l{i}, l{j}, l1)")


def windows(count):
    return parts(count, "Slice(t, l0, l{j}, l1)")


def gathers(count):
    return parts(count, "Gather<axis = 1>(t, i{i})")


def transposed_parts(count):
    step = "x{j} = Tanh(x{i}) t{i} = Transpose(x{j})"
    steps = [step.format(i=i, j=i + 1) for i in range(count)]
    joined = f"c = Concat<axis = 0>({', '.join(f't{i}' for i in range(count))}) y = Transpose(c)"
    return written([*steps, joined], ["y"])


def long_sum(count):
    steps = [f"p{i} = MatMul(x0, w{i}) y{i + 1} = Add(y{i}, p{i})" for i in range(count)]
    weights = {f"w{i}": (512, 4) for i in range(count + 1)}
    return written([f"y0 = MatMul(x0, w{count})", *steps], [f"y{count}"], weights)


def nested_concats(count, part="Concat<axis = 1>(x{i}, x{j})"):
    steps = [("x{j} = Sin(x{i}) c{i} = " + part).format(i=i, j=i + 1) for i in range(count)]
    names = ", ".join(f"c{i}" for i in range(count))
    return written([*steps, f"y = Concat<axis = 1>(x0, {names})"], ["y"])


def empty_parts(count):
    return nested_concats(count, "Slice(x{j}, l0, l0, l1)")


def some_gathers(count):
    return parts(count + 1, "Gather<axis = 1>(t, i{i})", skipped=1)


def tapped_slices(count):
    steps = [f"x{i + 1} = Slice(x{i}, l1, l9999, l0) y{i} = Sin(x{i + 1})" for i in range(count)]
    return written(steps, [f"y{i}" for i in range(count)])


def picked_row(count):
    steps = [f"t{i} = Tanh(x{i}) x{i + 1} = Add(t{i}, x{i})" for i in range(count)]
    return written([*steps, f"y = Gather(x{count}, i0)"], ["y"])


def tapped_transposes(count):
    steps = [f"x{i + 1} = Transpose(x{i}) y{i} = PRelu(x{i + 1}, w{i})" for i in range(count)]
    return written(steps, [f"y{i}" for i in range(count)], {f"w{i}": (1,) for i in range(count)})


SHAPES = {
    "constants": ("Constants that begin with the same bytes", alike_constants, 3_000),
    "concat": ("Rewritten inputs of one Concat", wide_concat, 2_000),
    "outputs": ("Rewritten outputs", many_outputs, 2_000),
    "adapters": ("Layers with an adapter each, on one input", adapted_layers, 100),
    "stacked": ("Adapters on one layer", stacked_adapters, 50),
    "appends": ("Appends to a list", appends, 200),
    "reads": ("Appends to a list that is read after each", appends_and_reads, 200),
    "growing": ("Concats that each add to the last", growing_concat, 200),
    "slices": ("Slices that adjoin", slices, 100),
    "windows": ("Slices that overlap", windows, 100),
    "gathers": ("Gathers of each index", gathers, 100),
    "some": ("Gathers of all but one index", some_gathers, 100),
    "nested": ("Concats in one Concat", nested_concats, 200),
    "empty": ("Empty inputs of one Concat", empty_parts, 100),
    "trims": ("A chain of Slices that are all read", tapped_slices, 25),
    "row": ("Residual layers before a pick of one row", picked_row, 50),
    "transposed": ("Transposed inputs of one Concat", transposed_parts, 100),
    "sum": ("A sum of products of one input", long_sum, 50),
    "taps": ("A chain of Transposes that are all read", tapped_transposes, 50),
}


def seconds(graph, rules):
    started = time.process_time()
    rewrite_dsl.optimize(graph, rules)
    return time.process_time() - started


def measure(runs):
    """Print a table, and return how many times as long each shape took at the larger size."""
    rules, ratios = rewrite_dsl.load_rules("default"), []
    print("| Shape | Size | CPU s | At eight times the size | Times |\n|---|--:|--:|--:|--:|")
    for title, build, size in SHAPES.values():
        graphs = build(size), build(8 * size)
        low, high = (min(seconds(graph, rules) for _ in range(runs)) for graph in graphs)
        ratios.append(high / low)
        print(f"| {title} | {size:,} | {low:.2f} | {high:.2f} | {ratios[-1]:.1f} |", flush=True)
    return ratios


def profile(name):
    _, build, size = SHAPES[name]
    graph, rules = build(8 * size), rewrite_dsl.load_rules("default")
    with cProfile.Profile() as profiler:
        rewrite_dsl.optimize(graph, rules)
    profiler.print_stats("tottime")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the cheapest of them counts")
    parser.add_argument("--profile", choices=SHAPES, help="show where the larger size spends time")
    options = parser.parse_args()
    profile(options.profile) if options.profile else measure(options.runs)
