"""Every tensor of a serialised model, found without visiting its nodes in Python.

Protobuf merges repeated occurrences of a field that is declared singular. Parsed by a schema in
which only tensors repeat, all the nodes of a graph collapse into one that holds their tensors.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message
from onnx import TensorProto

from rewrite_dsl.graph.storage.wire import ROUTES

_PACKAGE = "rewrite_dsl.tensors"


def all_tensors(model: bytes) -> Iterator[TensorProto]:
    """Copies of the tensors of `model`, from every scope."""
    pending = [("Model", _collapsed_model().FromString(model))]
    while pending:
        kind, message = pending.pop()
        for name, inner_kind in ROUTES[kind].values():
            if inner_kind == "Tensor":
                yield from getattr(message, name)
            elif message.HasField(name):
                pending.append((inner_kind, getattr(message, name)))


@cache
def _collapsed_model() -> type[Message]:
    tensor = TensorProto.DESCRIPTOR
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{_PACKAGE}.proto", package=_PACKAGE, dependency=[tensor.file.name]
    )
    for kind, routes in ROUTES.items():
        message = file.message_type.add(name=kind)
        for number, (name, inner) in routes.items():
            message.field.add(
                name=name,
                number=number,
                type=field.TYPE_MESSAGE,
                label=field.LABEL_REPEATED if inner == "Tensor" else field.LABEL_OPTIONAL,
                type_name=f".{tensor.full_name}" if inner == "Tensor" else f".{_PACKAGE}.{inner}",
            )
    pool = descriptor_pool.Default()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.Model"))
