"""Attributes as plain Python values, and back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from onnx import AttributeProto


@dataclass(frozen=True, slots=True)
class AttributeReference:
    """An attribute of the enclosing function. Its value is unknown until a call."""

    name: str
    type: int


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


_DECODERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda proto: proto.i,
    AttributeProto.FLOAT: lambda proto: proto.f,
    AttributeProto.STRING: lambda proto: _text(proto.s),
    AttributeProto.INTS: lambda proto: list(proto.ints),
    AttributeProto.FLOATS: lambda proto: list(proto.floats),
    AttributeProto.STRINGS: lambda proto: [_text(item) for item in proto.strings],
    AttributeProto.TENSOR: lambda proto: proto.t,
}


def decode_attribute(proto: AttributeProto) -> Any:
    """Numbers, strings and lists of them; a TensorProto for a tensor; else the proto itself."""
    if proto.ref_attr_name:
        return AttributeReference(proto.ref_attr_name, proto.type)
    decoder = _DECODERS.get(proto.type)
    return decoder(proto) if decoder else proto


def encode_attribute(into: AttributeProto, name: str, kind: int, value: Any) -> None:
    """The inverse of `decode_attribute`. `value` must already be of that kind."""
    if isinstance(value, AttributeProto):
        into.CopyFrom(value)
    elif isinstance(value, AttributeReference):
        into.ref_attr_name = value.name
    elif kind == AttributeProto.INT:
        into.i = value
    elif kind == AttributeProto.FLOAT:
        into.f = value
    elif kind == AttributeProto.STRING:
        into.s = value.encode("utf-8", "surrogateescape")
    elif kind == AttributeProto.INTS:
        into.ints.extend(value)
    elif kind == AttributeProto.FLOATS:
        into.floats.extend(value)
    elif kind == AttributeProto.STRINGS:
        into.strings.extend(item.encode("utf-8", "surrogateescape") for item in value)
    else:
        into.t.CopyFrom(value)
    into.name = name
    into.type = cast("AttributeProto.AttributeType", kind)
