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


def check(graph, chosen):
    """The properties share a graph, since drawing one takes longer than checking any of them."""
    model, once = graph.model, optimized(graph.model, chosen).model
    unchanged = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules("")).model
    assert unchanged.SerializeToString() == model.SerializeToString(), "no rules change it"
    reordered = optimized(shuffled(model, graph.random), chosen).model
    assert unordered(once) == unordered(reordered), "the order of the nodes matters"
    twice = optimized(once, chosen)
    assert not twice.report.fired and twice.model == once, "a second run changes it"
    feeds = graph.feeds()
    assume(feeds)
    assert_equivalent(model, once, feeds)


@settings(seeded, max_examples=40)
@given(graphs(), options)
@example(RandomGraph(673765756), ("default", "onnx"))
def test_on_random_graphs(graph, chosen):
    check(graph, chosen)


@pytest.mark.slow
@settings(seeded, max_examples=600)
@given(graphs(), options)
def test_on_many_graphs(graph, chosen):
    check(graph, chosen)
