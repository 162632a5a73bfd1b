"""How the cost of rewriting grows with nodes, matches and rules, beside onnxscript's rewriter.

Usage: python benchmarks/scaling.py [--runs N] [--no-peers] [--only-shapes]

Each rule turns two operators into one. The graph is a chain with one match in every `gap` nodes;
the nodes between have operators that rules start at, but no rule matches there. A ModelProto
goes in and one comes out. Loading the rules and building the model are not counted.

A second table has the default rules on the awkward graphs of shapes.py. The exit status is 1 if
eight times the size costs one of them more than twelve times the time.
"""

import argparse
import itertools
import json
import resource
import sys
import time
from typing import NamedTuple

from processes import run_python

OUTER = "Relu Tanh Sigmoid Erf Exp Sin Cos Atan Softsign Softplus".split()
INNER = "Abs Neg Floor Ceil Round Sign Sqrt Log Sinh Cosh".split()
MORE = """Acos Acosh Asin Asinh Atanh Tan Reciprocal HardSwish Mish Celu Elu Selu HardSigmoid
    Shrink ThresholdedRelu""".split()
MATCHING = 100  # the first rules of each family match the graph, and the rest nothing
MOST_TIMES = 12


class Case(NamedTuple):
    family: str = "pairs"
    nodes: int = 100_000
    gap: int = 10
    rules: int = 100
    tool: str = "rewrite-dsl"


def chains(family):
    """Each rule's operators from the inside out, as (operator, attributes, constant input)."""
    plain = {op: (op, {}, None) for op in OUTER + INNER + MORE}
    if family == "pairs":
        others = itertools.product(MORE + INNER, repeat=2)
        pairs = [*itertools.product(INNER + MORE, OUTER), *others, *itertools.product(OUTER, MORE)]
        return [[plain[op] for op in pair] for pair in pairs]
    if family == "inner operator":
        inner = itertools.product(INNER + MORE, repeat=3)
        return [[plain[op] for op in (*ops, "Abs", "Relu")] for ops in inner]
    if family == "attribute":
        return [[("LeakyRelu", {"alpha": n / 8}, None), plain["Relu"]] for n in range(1000)]
    return [[("Mul", {}, n + 2.0), plain["Relu"]] for n in range(1000)]


def build_model(case):
    from onnx import TensorProto, helper

    matches = itertools.cycle(chains(case.family)[:MATCHING])
    filler = itertools.cycle((op, {}, None) for op in OUTER)
    steps = []
    while len(steps) < case.nodes:
        chain = next(matches)
        steps += [*chain, *itertools.islice(filler, case.gap - len(chain))]
    value = helper.make_tensor_value_info
    ends = [[value(f"t{index}", TensorProto.FLOAT, ["N", 8])] for index in (0, len(steps))]
    opsets = [helper.make_opsetid("", 18)]
    model = helper.make_model(helper.make_graph([], "chain", *ends), opset_imports=opsets)
    for number in sorted({number for _, _, number in steps if number}):
        model.graph.initializer.append(helper.make_tensor(str(number), 1, [], [number]))
    for index, (op, attributes, number) in enumerate(steps):
        inputs = [f"t{index}", str(number)][: 1 + bool(number)]
        node = helper.make_node(op, inputs, [f"t{index + 1}"], f"n{index}", **attributes)
        model.graph.node.append(node)
    return model


def with_rewrite_dsl(chains):
    import rewrite_dsl

    def pattern(chain):
        text = "x"
        for op, attributes, number in chain:
            named = "".join(f", {name}={value}" for name, value in attributes.items())
            text = f"({text} * {number})" if number else f"{op}({text}{named})"
        return text

    text = (
        f"rule R{i}(x) {{ match {pattern(c)} rewrite Softplus(x) }}" for i, c in enumerate(chains)
    )
    rules, optimize = rewrite_dsl.parse_rules("\n".join(text)), rewrite_dsl.optimize
    return lambda model: optimize(model, rules).model


def with_onnxscript(chains):
    from onnxscript import rewriter

    def rule(inner, outer):
        def pattern(op, x):
            return getattr(op, outer[0])(getattr(op, inner[0])(x))

        return rewriter.pattern.RewriteRule(pattern, lambda op, x: op.Softplus(x))

    rules = rewriter.pattern.RewriteRuleSet([rule(*chain) for chain in chains])
    return lambda model: rewriter.rewrite(model, rules)


def run_here(case):
    prepare = with_rewrite_dsl if case.tool == "rewrite-dsl" else with_onnxscript
    family = chains(case.family)[: case.rules]
    assert len(family) == case.rules
    rewrite, model = prepare(family), build_model(case)
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    result = rewrite(model)
    seconds = time.process_time() - started
    removed = len(model.graph.node) - len(result.graph.node)
    assert removed == case.nodes // case.gap * (len(family[0]) - 1), removed
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before]))


def compare_chains(options):
    measured = {}

    def cost(case):
        if case not in measured:
            runs = range(options.runs if case.tool == "rewrite-dsl" else 1)
            arguments = [__file__, "--case", json.dumps(case)]
            measured[case] = min(json.loads(run_python(arguments).output) for _ in runs)
        return measured[case]

    rows = {
        "10,000 nodes to 100,000": (Case(nodes=10_000), Case()),
        "1,000 matches to 10,000": (Case(gap=100), Case()),
    }
    for family in ("pairs", "inner operator", "attribute", "constant"):
        rows[f"100 rules to 1,000: {family}"] = (Case(family), Case(family, rules=1000))
    if not options.no_peers:
        rows["rewrite-dsl to onnxscript"] = (Case(), Case(tool="onnxscript"))
    print("| From, to | CPU s | CPU s | Times | Times the memory |\n|---|--:|--:|--:|--:|")
    for title, cases in rows.items():
        (low, less), (high, more) = map(cost, cases)
        ratios = f"{high / low:.1f} | {more / less:.1f}"
        print(f"| {title} | {low:.2f} | {high:.2f} | {ratios} |", flush=True)


def main(options):
    import shapes

    if not options.only_shapes:
        compare_chains(options)
        print()
    return int(max(shapes.measure(options.runs)) > MOST_TIMES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the cheapest of them counts")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--only-shapes", action="store_true")
    parser.add_argument("--case", type=lambda text: Case(*json.loads(text)), help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.exit(run_here(options.case) if options.case else main(options))
