"""The meanings are the oracle for what the analysis, the traits and the generator say of a node."""

import contextlib
from collections import Counter

import hypothesis
import numpy as np
import pytest
from onnx import helper, numpy_helper

import rewrite_dsl
from rewrite_dsl.analysis import inference
from rewrite_dsl.analysis.facts import Facts
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.language import walk
from rewrite_dsl.language.checked import Build
from rewrite_dsl.operators import dtypes, schemas, traits
from rewrite_dsl.proof.search import built_in_meanings
from rewrite_dsl.proof.symbolic.case import DeadEnd
from rewrite_dsl.runtime import installation
from rewrite_dsl.testing import models
from tests.analysis.test_observed import check_facts
from tests.proof.running import NotCovered, computed, name_of

ONE_OF_EACH_TRAIT = ["And", "Cast", "Floor", "Less", "Max", "Shape", "Squeeze"]

NOT_DRAWN = {
    "CausalConvWithState": "the generator has no proposal for it",
    "ImageDecoder": "random bytes are no image",
    "LinearAttention": "the generator has no proposal for it",
    "NonMaxSuppression": "the size of its result depends on the data",
    "SwiGLU": "`models` seldom finds one that onnxruntime runs",
    "TfIdfVectorizer": "the generator has no proposal for it",
    "SimplifiedLayerNormalization": "`models` gives only what ONNX's checker accepts",
}


def rule_for(op):
    """It matches any node of the operator, so the generator is free to draw any."""
    schema = schemas.versions(op)[-1]
    # onnxruntime aborts on some of its own operators if they lack a zero point.
    steps = [s.name for s in schema.inputs if "." in op and s.name.endswith(("_point", "_scale"))]
    required = {*schemas.signature(op).required, *steps}
    inputs = [
        f"*x{i}" if slot.variadic else f"x{i}" + "?" * (slot.name not in required)
        for i, slot in enumerate(schema.inputs)
    ]
    operands = ", ".join([*inputs, "**attrs"])
    call = f"{op}({operands.replace('?', '')})"
    return rewrite_dsl.parse_rules(
        f"rule Any({operands}) {{\n match Identity({call})\n rewrite {call}\n}}"
    )


def same(a, b):
    return a.shape == b.shape and np.allclose(a, b, equal_nan=True)


def is_among(y, arrays, fills=()):
    return np.isin(y, np.concatenate([*(a.ravel() for a in arrays), fills])).all()


def has_step_inside(op):
    meaning = built_in_meanings()[op]
    parts = walk.expressions(meaning.results, meaning.lets)
    return any(isinstance(part, Build) and part.op in traits.STEPS - {op} for part in parts)


def true_traits(node, opset, inputs, results):
    """Whether each trait that a meaning can show holds of this node."""
    y = results[0]
    xs = [x for x in inputs if x is not None]

    def again(changed, node=node):
        return computed(node, opset, changed)[0].data

    def with_axes_reversed():
        other = type(node).FromString(node.SerializeToString())
        for attribute in (a for a in other.attribute if a.name == "axes"):
            attribute.ints.reverse()
        return again([inputs[0], *(x if x is None else np.flip(x) for x in inputs[1:])], other)

    values = [helper.get_attribute_value(a) for a in node.attribute if a.name == "value"]
    fills = [0, *(v if np.isscalar(v) else numpy_helper.to_array(v).item() for v in values)]
    return {
        "same_shape": lambda: y.shape == xs[0].shape,
        "broadcasts": lambda: y.shape == np.broadcast_shapes(*(x.shape for x in xs)),
        "commutes": lambda: same(y, again(inputs[::-1])),
        "reads_shape": lambda: same(y, again([np.zeros_like(xs[0])])),
        "unordered_axes": lambda: same(y, with_axes_reversed()),
        "reduces": lambda: same(y, with_axes_reversed()) and y.ndim <= xs[0].ndim,
        "moves": lambda: is_among(y, xs, fills),
        "picks": lambda: is_among(y, xs),
        "compares": lambda: y.dtype == bool,
        "logic": lambda: all(x.dtype == bool for x in (*xs, y)),
        "casts": lambda: y.shape == xs[0].shape,
        "step": lambda: (
            any((r == np.round(r * 1.0)).all() for r in results) or has_step_inside(name_of(node))
        ),
    }


def check(model, inputs, op, traits_of_op):
    """Returns what was checked."""
    graph = Graph(open_model(model))
    inference.Analysis(graph)
    node = next(node for node in graph.main.nodes if node.op == op)
    if not all(not v or v.is_constant or v.name in inputs for v in node.inputs):
        raise NotCovered
    given = [v and (graph.read(v) if v.is_constant else inputs[v.name]) for v in node.inputs]
    first = schemas.versions(op)[-1].inputs[0]
    allowed = schemas.versions(op)[-1].types[first.type]
    if not any(node.inputs) or not all(x is None or isinstance(x, np.ndarray) for x in given):
        raise NotCovered  # no operand, or a sequence
    if dtypes.from_numpy(given[0].dtype) not in allowed:
        raise NotCovered  # A meaning is that of the newest version.
    try:
        results = computed(node.proto, graph.opset, given)
    except DeadEnd:
        # Kernels skip their checks when there is nothing to compute.
        assert any(x is not None and not x.size for x in given), "its meaning holds it invalid"
        raise NotCovered from None
    is_defined = not any(map(np.ma.is_masked, results))
    outputs = {
        value.name: result.data
        for value, result in zip(node.outputs, results, strict=False)
        if value and (is_defined or value.elements is None)
    }
    try:
        check_facts(model, [inputs | outputs])
    except KeyError:
        raise NotCovered from None  # A size rests on a value that is not in the run.
    y = results[0].data
    tests = true_traits(node.proto, graph.opset, given, [result.data for result in results])
    checked = tests.keys() & traits_of_op if is_defined and np.isfinite(y * 1.0).all() else set()
    for trait in checked:
        assert tests[trait](), f"{op} lacks the trait {trait}"
    return ["shape", *checked]


def checked_on_drawn_nodes(op, count, more_traits=()):
    words = {*more_traits, *traits.BY_OPERATOR.get(op, ())}
    checked = Counter()

    @hypothesis.settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(models(rule_for(op)))
    def test(example):
        with contextlib.suppress(NotCovered), np.errstate(all="ignore"):
            checked.update(check(example.model, example.inputs, op, words))

    test()
    return checked


@pytest.mark.parametrize("op", ONE_OF_EACH_TRAIT)
def test_some_operators(op):
    assert len(checked_on_drawn_nodes(op, 5)) > 1


@pytest.mark.parametrize(
    ("op", "trait"), [("Sub", "commutes"), ("Add", "picks"), ("Shape", "same_shape")]
)
def test_a_false_trait_is_noticed(op, trait):
    with pytest.raises(AssertionError, match=f"lacks the trait {trait}"):
        checked_on_drawn_nodes(op, 20, [trait])


def test_a_false_shape_is_noticed(monkeypatch):
    monkeypatch.setattr(inference, "INFERENCES", {"Neg": lambda view: Facts(0, (*view.shape(), 1))})
    with pytest.raises(AssertionError, match="Neg"):
        checked_on_drawn_nodes("Neg", 5)


def operators_on_tensors():
    for op in sorted(built_in_meanings().keys() - NOT_DRAWN.keys()):
        schema = schemas.versions(op)[-1]
        ends = [*schema.inputs[:1], *schema.outputs[:1]]
        is_runnable = schemas.versions(op)[0].since <= installation.opsets()[-1]
        if is_runnable and len(ends) == 2 and all(schema.types[slot.type] for slot in ends):
            yield op


@pytest.mark.slow
@pytest.mark.parametrize("share", range(4))
def test_every_operator(share):
    ops = list(operators_on_tensors())[share::4]
    assert [op for op in ops if not checked_on_drawn_nodes(op, 8)] == []
