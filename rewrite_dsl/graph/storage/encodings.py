"""The ways in which a TensorProto holds its elements, and how many bytes each takes."""

from __future__ import annotations

import math
from functools import cache

from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from rewrite_dsl.graph.storage.sources import Extent
from rewrite_dsl.operators import dtypes

RAW = TensorProto.RAW_DATA_FIELD_NUMBER
STRINGS = TensorProto.STRING_DATA_FIELD_NUMBER
DATA_FIELDS = {
    field.number: field.name
    for field in TensorProto.DESCRIPTOR.fields
    if field.name.endswith("_data") and field.name != "external_data"
}
# Packed, these fields are byte for byte what raw_data would be. The others are varints.
ENTRY_BYTES = {
    RAW: 1,
    TensorProto.FLOAT_DATA_FIELD_NUMBER: 4,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER: 8,
}
_KNOWN_TYPES = frozenset(helper.get_all_tensor_dtypes())
_CONTINUES = bytes(byte >> 7 for byte in range(256))


class BadTensorError(Exception):
    """A tensor contradicts itself or its data file. The caller adds the model's name."""

    def __init__(self, tensor: TensorProto, fault: str) -> None:
        subject = f"tensor {tensor.name!r}" if tensor.name else "an unnamed tensor"
        super().__init__(f"{subject} {fault}")


def is_decodable(tensor: TensorProto) -> bool:
    return tensor.data_type in _KNOWN_TYPES and not tensor.HasField("segment")


@cache
def typed_field(data_type: int) -> int:
    """The number of the field that holds this type when raw_data does not."""
    return int(
        TensorProto.DESCRIPTOR.fields_by_name[helper.tensor_dtype_to_field(data_type)].number
    )


def raw_size(tensor: TensorProto) -> int:
    return (math.prod(tensor.dims[:]) * dtypes.bits(tensor.data_type) + 7) // 8


def inline_field(tensor: TensorProto) -> int:
    """The number of the field from which a decodable tensor's elements are read."""
    if tensor.HasField("raw_data") and tensor.data_type != TensorProto.STRING:
        return RAW
    return typed_field(tensor.data_type)


def check_length(tensor: TensorProto, field: int, entries: int) -> None:
    """Raise unless `entries` entries of `field` are what the tensor's type and shape need."""
    dims, data_type = tensor.dims[:], tensor.data_type
    if dims and min(dims) < 0:
        raise BadTensorError(tensor, f"has a negative dimension: {dims}")
    needed = math.prod(dims)
    if field in ENTRY_BYTES or dtypes.bits(data_type) in (2, 4):
        needed = (needed * dtypes.bits(data_type) + 7) // 8 // ENTRY_BYTES.get(field, 1)
    if field != typed_field(data_type) and (field != RAW or data_type == TensorProto.STRING):
        entries = 0
    if entries != needed:
        unit = "bytes" if field == RAW else "values"
        kind = TensorProto.DataType.Name(data_type).lower()
        amount = f"{needed:,}" if needed < 2**64 else "more than any file holds"
        raise BadTensorError(
            tensor,
            f"has data of the wrong length: {entries:,} {unit}, where {kind}{dims} needs {amount}",
        )


def count_entries(field: int, packed: Extent) -> int:
    """How many entries a packed field has. It raises where protobuf would."""
    if field in ENTRY_BYTES:
        entries, rest = divmod(packed.size, ENTRY_BYTES[field])
        if rest:
            raise DecodeError("a tensor's data ends within a number")
        return entries
    entries, flags = 0, b""
    for chunk in packed.chunks():
        continues = chunk.translate(_CONTINUES)
        entries += continues.count(0)
        flags = flags[-9:] + continues
        if b"\1" * 10 in flags:
            raise DecodeError("a number in a tensor's data is too long")
    if flags.endswith(b"\1"):
        raise DecodeError("a tensor's data ends within a number")
    return entries
