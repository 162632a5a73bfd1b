"""The data of large tensors, and the placeholders that stand for it in a skeleton."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from rewrite_dsl.graph.storage import encodings, wire
from rewrite_dsl.graph.storage.encodings import DATA_FIELDS, ENTRY_BYTES, RAW
from rewrite_dsl.graph.storage.sources import Extent, Piece
from rewrite_dsl.operators.dtypes import PACKED_BITS

_LONGEST_VARINT = 10


@dataclass(frozen=True, slots=True)
class Payload:
    """The body of the data field that was taken out of a tensor."""

    field: int
    data: Extent
    entries: int
    displaced: bytes = b""
    """The tensor's own location fields, serialised, whose place the placeholder took."""


class Weights:
    """A placeholder is a tensor with external data, whose location names one of our payloads."""

    def __init__(self) -> None:
        # To ONNX, "#" begins a location in memory. The random part keeps a placeholder that
        # strays into another model from standing for that model's weights.
        self._prefix = f"#weights-{os.urandom(8).hex()}-"
        self._payloads: dict[str, Payload] = {}
        self.mark = self._prefix.encode()

    def __len__(self) -> int:
        return len(self._payloads)

    def fork(self) -> Weights:
        """The same payloads. Those that it gains go when it does."""
        other = copy.copy(self)
        other._payloads = dict(self._payloads)
        return other

    def payload(self, tensor: TensorProto) -> Payload | None:
        if tensor.data_location != TensorProto.EXTERNAL or not tensor.external_data:
            return None
        return self._payloads.get(tensor.external_data[-1].value)

    def attach(self, tensor: TensorProto, payload: Payload) -> None:
        """Make `tensor`, which has no data of its own, a placeholder for `payload`."""
        location = f"{self._prefix}{len(self._payloads)}"
        self._payloads[location] = payload
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=location)
        tensor.data_location = TensorProto.EXTERNAL

    def lift(self, serialised: Extent, *, normalised: bool = False) -> bytes | None:
        """A placeholder for a serialised tensor, or None if the tensor is to stay as it is."""
        source = serialised.source
        data: wire.Field | None = None
        rest = []
        for field in wire.fields(serialised):
            if field.number not in DATA_FIELDS:
                rest.append(source.read(field.start, field.end - field.start))
            elif field.number == encodings.STRINGS:
                return None
            elif data is None and field.wire_type == wire.DELIMITED:
                data = field
            elif normalised:
                return None
            else:  # Unpacked, or in several parts: protobuf writes it back as one.
                again = TensorProto.FromString(bytes(serialised)).SerializeToString()
                return self.lift(Extent.of(again), normalised=True)
        if data is None or data.end - data.body <= wire.LARGE:
            return None
        tensor = TensorProto.FromString(b"".join(rest))
        if tensor.data_location == TensorProto.EXTERNAL:
            return None
        self.take(tensor, data.number, Extent(source, data.body, data.end - data.body))
        return tensor.SerializeToString()

    def take(self, tensor: TensorProto, field: int, data: Extent) -> None:
        """Make `tensor` a placeholder for `data`, which was the body of its `field`."""
        displaced = TensorProto(external_data=tensor.external_data)
        if tensor.HasField("data_location"):
            displaced.data_location = tensor.data_location
        entries = encodings.count_entries(field, data)
        self.attach(tensor, Payload(field, data, entries, displaced.SerializeToString()))

    def hold(self, array: NDArray[Any], name: str) -> TensorProto:
        if array.dtype.byteorder == ">":
            array = array.astype(array.dtype.newbyteorder("<"))
        if array.dtype.kind in "OSU":
            return numpy_helper.from_array(array.astype(object), name)
        if array.nbytes <= wire.LARGE:
            return numpy_helper.from_array(array, name)
        data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        if data_type in PACKED_BITS:
            data = Extent.of(numpy_helper.from_array(array).raw_data)
        else:
            data = Extent.of(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        tensor = TensorProto(name=name or None, dims=array.shape, data_type=data_type)
        self.attach(tensor, Payload(RAW, data, data.size))
        return tensor


def decode(tensor: TensorProto, payload: Payload) -> NDArray[Any]:
    """The elements for which a placeholder stands."""
    data = payload.data
    if payload.field in ENTRY_BYTES and tensor.data_type not in PACKED_BITS:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        array = data.source.array(data.start, data.size).view(dtype).reshape(tensor.dims[:])
        return array if array.flags.aligned else array.copy()
    whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type)
    fill(whole, payload)
    return numpy_helper.to_array(whole)


def raw_data(tensor: TensorProto, payload: Payload) -> Extent:
    """The payload in the form of raw_data, which is also that of external data."""
    if payload.field in ENTRY_BYTES:
        return payload.data
    return Extent.of(numpy_helper.from_array(decode(tensor, payload)).raw_data)


def raw_head(tensor: TensorProto, payload: Payload, size: int) -> bytes:
    """The first `size` bytes of `raw_data`, for the cost of reading about as many."""
    if payload.field in ENTRY_BYTES:
        return payload.data.head(size)
    bits = PACKED_BITS.get(tensor.data_type, 8)
    entries = 2 * size + 4  # Enough even at six bits each.
    if entries >= payload.entries:
        return raw_data(tensor, payload).head(size)
    packed = payload.data.head(entries * _LONGEST_VARINT)
    ends = np.flatnonzero(np.frombuffer(packed, np.uint8) < 0x80)
    part = TensorProto(dims=[entries * (8 // bits)], data_type=tensor.data_type)
    first = Payload(payload.field, Extent.of(packed[: ends[entries - 1] + 1]), entries)
    return raw_data(part, first).head(size)


def fill(tensor: TensorProto, payload: Payload) -> None:
    """Turn a placeholder back into the tensor that it stands for."""
    _restore_location(tensor, payload)
    if payload.field == RAW:
        tensor.raw_data = bytes(payload.data)
    else:
        tensor.MergeFromString(wire.header(payload.field, payload.data.size) + bytes(payload.data))


def filled_pieces(tensor: TensorProto, payload: Payload) -> list[Piece]:
    """What `fill` and then serialising would give, with the data left where it is."""
    _restore_location(tensor, payload)
    rest = tensor.SerializeToString()
    later = (field.start for field in wire.fields(Extent.of(rest)) if field.number > payload.field)
    cut = next(later, len(rest))
    return [rest[:cut] + wire.header(payload.field, payload.data.size), payload.data, rest[cut:]]


def _restore_location(tensor: TensorProto, payload: Payload) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.MergeFromString(payload.displaced)
