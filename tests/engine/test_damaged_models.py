"""A model that breaks ONNX's rules ends in a result or in one of our errors."""

import copy
import functools
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx import AttributeProto, helper

import rewrite_dsl
from tests.engine.test_properties import RULES
from tests.random_graphs import RandomGraph

OPERATORS = """Add Attention BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv
    Dropout Expand Gather Gemm Identity If LayerNormalization Loop MatMul Pad Reshape Resize Shape
    Slice Softmax Split Squeeze Transpose Unsqueeze Where""".split()
ATTRIBUTES = "axis axes perm to value keepdims allowzero start pads alpha num_outputs".split()
CONTENTS = [0, -1, 99, 2**62, 0.5, "text", [0, 0], [-9], [0.5], helper.make_tensor("", 1, [0], [])]


@functools.cache
def sound_model(seed):
    return RandomGraph(seed, steps=14).model


def damage(model, r):
    graph = model.graph
    node = r.choice(graph.node)
    inner = [part for attribute in node.attribute for part in attribute.g.node]
    node = r.choice([node, *inner])
    tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.t.dims)]
    tensor = r.choice(tensors or [helper.make_tensor("", 1, [], [0])])
    earlier = [info.name for info in (*graph.input, *graph.initializer)]
    match r.randrange(13):
        case 0:
            del node.input[r.randrange(3) :]
        case 1:
            node.input.insert(r.randrange(3), r.choice(["", *earlier]))
        case 2 if node.input:
            node.input[r.randrange(len(node.input))] = r.choice(["", *earlier])
        case 3:
            node.output.insert(r.randrange(2), r.choice(["", f"extra{r.random()}"]))
        case 4:
            node.op_type = r.choice(OPERATORS)
        case 5:
            node.attribute.append(helper.make_attribute(r.choice(ATTRIBUTES), r.choice(CONTENTS)))
        case 6 if node.attribute:
            node.attribute[0].CopyFrom(
                helper.make_attribute(node.attribute[0].name, r.choice(CONTENTS))
            )
        case 7 if node.attribute:
            node.attribute[0].type = r.choice(AttributeProto.AttributeType.values())
        case 8:
            del node.attribute[r.randrange(2) :]
        case 9:
            tensor.data_type = r.choice([0, 1, 6, 7, 8, 9, 11, 13, 14, 99])
        case 10:
            tensor.dims.insert(0, r.choice([1, 1, 0, -1]))
        case 11:
            r.choice(graph.input).type.tensor_type.elem_type = r.choice(
                [0, 7, 8, 10, 16, 17, 22, 99]
            )
        case _:
            graph.node.add(op_type=r.choice(OPERATORS), input=earlier[: r.randrange(3)])


def check(seed):
    r = random.Random(seed)
    model = copy.deepcopy(sound_model(r.randrange(40)))
    for _ in range(r.randint(1, 4)):
        damage(model, r)
    options = {"target": "ort", "opset": r.choice([None, None, None, 13, 23])}
    try:
        result = rewrite_dsl.optimize(model, RULES[r.choice(sorted(RULES))], **options)
    except rewrite_dsl.ModelError as error:
        assert str(error).startswith("the model: ")
    else:
        assert result.model.graph.output == model.graph.output


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
@example(265)
@example(431741)
@example(181945)  # a Constant with an input
def test_damaged_models(seed):
    check(seed)


@pytest.mark.slow
@settings(max_examples=3000, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_many_damaged_models(seed):
    check(seed)
