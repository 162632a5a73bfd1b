"""What holds of the engine on any graph."""

import re

import onnx
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import rewrite_dsl
from tests.drawn_graphs import graphs, seeded
from tests.random_graphs import RandomGraph
from tests.support import assert_equivalent

# Sound rules that between them make every kind of edit.
OWN_RULES = """
rule NoIdentity(x) { match Identity(x) rewrite x }
rule NegTwice(x) { match Neg(shared(Neg(x))) rewrite x }
rule NegOut(x, p: attr) { match Transpose(-x, perm=p) rewrite -Transpose(x, perm=p) }
rule Flips(x, p: attr, q: attr) {
  match Transpose(shared(Transpose(x, perm=p)), perm=q)  rewrite Transpose(x, perm=p[q])
}
rule SameShape(x: [*d]) { let same: [*d] = Reshape(x, _) | Expand(x, _)  match same  rewrite x }
rule Halves(x, k: attr) {
  let a, b = Split(x, split=_, axis=k)  match Concat(a, b, axis=k)  rewrite x
}
rule Joins(*a, *b, *c, k: attr) {
  match Concat(*a, Concat(*b, axis=k), *c, axis=k)  rewrite Concat(*a, *b, *c, axis=k)
}
rule Zero(x: floating) { match x + 0 rewrite x }
rule Opposites(x: floating, y) { match Sub(x, y), Sub(y, x)  let d = x - y  rewrite d, -d }
rule Siblings(x) { match Abs(x), Relu(x)  let r = Max(x, 0)  rewrite r + r - x, r }
op acme.Swish(x) = x * Sigmoid(x)
rule Swish(x: float32) { match x * Sigmoid(x) rewrite acme.Swish(x) }
"""
RULES = {"default": rewrite_dsl.load_rules("default"), "own": rewrite_dsl.parse_rules(OWN_RULES)}
options = st.tuples(st.sampled_from(sorted(RULES)), st.sampled_from(["onnx", "ort"]))
quick = settings(seeded, max_examples=40)


def optimized(model, chosen):
    return rewrite_dsl.optimize(model, RULES[chosen[0]], target=chosen[1])


def shuffled(model, r):
    """The same graph, with its nodes and initializers in another valid order."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    waiting, graph = list(model.graph.node), result.graph
    del graph.node[:], graph.initializer[:]
    graph.initializer.extend(r.sample(list(model.graph.initializer), len(model.graph.initializer)))
    while waiting:
        missing = {name for node in waiting for name in node.output}
        node = r.choice([node for node in waiting if not missing & reads(node)])
        waiting.remove(node)
        graph.node.append(node)
    return result


def reads(node):
    return set(node.input).union(*(reads(n) for a in node.attribute for n in a.g.node))


def unordered(model):
    """The new nodes of one rewrite are numbered in the file's order, so the numbers are dropped."""
    parts = (*model.graph.node, *model.graph.initializer)
    return sorted(re.sub(r'(?m)^(name: ".*/\w+)_\d+"', r'\1"', str(part)) for part in parts)


def check_outputs(graph, chosen):
    feeds = graph.feeds()
    assume(feeds)
    assert_equivalent(graph.model, optimized(graph.model, chosen).model, feeds)


def check_order(graph, chosen):
    model = graph.model
    first, second = (optimized(m, chosen).model for m in (model, shuffled(model, graph.random)))
    assert unordered(first) == unordered(second)


def check_second_run(graph, chosen):
    once = optimized(graph.model, chosen).model
    twice = optimized(once, chosen)
    assert not twice.report.fired
    assert twice.model == once


@quick
@given(graphs(), options)
def test_the_outputs_are_equal(graph, chosen):
    check_outputs(graph, chosen)


@quick
@given(graphs(), options)
def test_any_valid_node_order_gives_the_same_graph(graph, chosen):
    check_order(graph, chosen)


@quick
@given(graphs(), options)
@example(RandomGraph(673765756), ("default", "onnx"))
def test_a_second_run_changes_nothing(graph, chosen):
    check_second_run(graph, chosen)


@quick
@given(graphs())
def test_no_rules_means_no_change(graph):
    model = graph.model
    result = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(""))
    assert result.model.SerializeToString() == model.SerializeToString()


@pytest.mark.slow
@pytest.mark.parametrize("check", [check_outputs, check_order, check_second_run])
@settings(quick, max_examples=600)
@given(graphs(), options)
def test_on_many_graphs(check, graph, chosen):
    check(graph, chosen)
