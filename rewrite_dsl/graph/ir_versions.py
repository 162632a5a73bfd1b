"""The IR version that a model needs."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, TypeProto, helper

from rewrite_dsl.graph.bodies import Body, all_bodies

CONSTANT_INITIALIZERS = 4
"""From here on an initializer need not be an input, and one that is can be overridden."""
_ANNOTATIONS, _SPARSE_TENSORS, _TRAINING = 5, 6, 7
FUNCTIONS = 8
_OPTIONAL_AND_SPARSE_TYPES, _FUNCTION_DEFAULTS = 8, 9
OVERLOADS = 10
_DEVICES, _OPAQUE_TYPES = 11, 14
# The last element type that each version has.
_LAST_TYPES = {3: 15, 4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26, 14: 28}
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def is_bound_to_version_3(model: ModelProto) -> bool:
    """Whether it lists weights as inputs, which any later version would make overridable."""
    graph = model.graph
    return model.ir_version < CONSTANT_INITIALIZERS and not {
        value.name for value in graph.input
    }.isdisjoint(tensor.name for tensor in graph.initializer)


def for_opset(opset: int, domain: str = "") -> int:
    return helper.find_min_ir_version_for([helper.make_opsetid(domain, opset)], ignore_unknown=True)


def lowest(model: ModelProto) -> int:
    """The least version that says what the model says, and at most the one that it has.

    Metadata does not count: a reader that does not know it skips it.
    """
    if model.ir_version > onnx.IR_VERSION:
        return model.ir_version
    return min(model.ir_version, max(_needs(model)))


def _needs(model: ModelProto) -> Iterator[int]:
    yield CONSTANT_INITIALIZERS
    yield from (for_opset(entry.version, entry.domain) for entry in model.opset_import)
    yield _TRAINING if model.training_info else 0
    yield _DEVICES if model.configuration else 0
    for body in all_bodies(model):
        yield from _body_needs(body)
        for node in body.node:
            yield OVERLOADS if node.overload else 0
            yield _DEVICES if node.device_configurations else 0
            for attribute in node.attribute:
                yield from _attribute_needs(attribute)


def _body_needs(body: Body) -> Iterator[int]:
    yield from (_for_type(value.type) for value in body.value_info)
    if isinstance(body, FunctionProto):
        yield OVERLOADS if body.overload or body.value_info else FUNCTIONS
        yield from (for_opset(entry.version, entry.domain) for entry in body.opset_import)
        for default in body.attribute_proto:
            yield from (_FUNCTION_DEFAULTS, *_attribute_needs(default))
    if isinstance(body, GraphProto):
        yield _ANNOTATIONS if body.quantization_annotation else 0
        yield from (_for_type(value.type) for value in (*body.input, *body.output))
        yield from (_for_element(tensor.data_type) for tensor in body.initializer)
        for sparse in body.sparse_initializer:
            yield from (_SPARSE_TENSORS, _for_element(sparse.values.data_type))


def _attribute_needs(attribute: AttributeProto) -> Iterator[int]:
    yield _for_element(attribute.i) if attribute.name in TYPE_ATTRIBUTES else 0
    yield from (_for_element(tensor.data_type) for tensor in (attribute.t, *attribute.tensors))
    if attribute.type in (attribute.SPARSE_TENSOR, attribute.SPARSE_TENSORS):
        sparse = (attribute.sparse_tensor, *attribute.sparse_tensors)
        yield from (_SPARSE_TENSORS, *(_for_element(s.values.data_type) for s in sparse))
    if attribute.type in (attribute.TYPE_PROTO, attribute.TYPE_PROTOS):
        yield _OPTIONAL_AND_SPARSE_TYPES
        yield from map(_for_type, (attribute.tp, *attribute.type_protos))


def _for_type(proto: TypeProto) -> int:
    match proto.WhichOneof("value"):
        case "sequence_type":
            return _for_type(proto.sequence_type.elem_type)
        case "map_type":
            return _for_type(proto.map_type.value_type)
        case "optional_type":
            return max(_OPTIONAL_AND_SPARSE_TYPES, _for_type(proto.optional_type.elem_type))
        case "sparse_tensor_type":
            return max(_OPTIONAL_AND_SPARSE_TYPES, _for_element(proto.sparse_tensor_type.elem_type))
        case "opaque_type":
            return _OPAQUE_TYPES
    return _for_element(proto.tensor_type.elem_type)


def _for_element(element: int) -> int:
    fitting = (version for version, last in _LAST_TYPES.items() if element <= last)
    return min(fitting, default=onnx.IR_VERSION)
