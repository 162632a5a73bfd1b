"""Finding and replacing tensors in a serialised model, without decoding the rest."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

from rewrite_dsl.graph.storage.sources import BufferSource, Extent, Piece, Source

LARGE = 1024
"""Tensor data of more bytes than this stays out of the skeleton."""

MESSAGE_LIMIT = 2**31 - 1
"""The most bytes that protobuf's readers accept."""

DELIMITED = 2
_VARINT, _GROUP = 0, 3
_FIXED_SIZES = {1: 8, 5: 4}
_DEEPEST = 100  # Protobuf's own limit.

# For each kind of message, the fields that can lead to a tensor: number -> (name, kind).
ROUTES: dict[str, dict[int, tuple[str, str]]] = {
    "Model": {
        7: ("graph", "Graph"),
        20: ("training_info", "Training"),
        25: ("functions", "Function"),
    },
    "Training": {1: ("initialization", "Graph"), 2: ("algorithm", "Graph")},
    "Function": {7: ("node", "Node"), 11: ("attribute_proto", "Attribute")},
    "Graph": {
        1: ("node", "Node"),
        5: ("initializer", "Tensor"),
        15: ("sparse_initializer", "Sparse"),
    },
    "Node": {5: ("attribute", "Attribute")},
    "Attribute": {
        5: ("t", "Tensor"),
        6: ("g", "Graph"),
        10: ("tensors", "Tensor"),
        11: ("graphs", "Graph"),
        22: ("sparse_tensor", "Sparse"),
        23: ("sparse_tensors", "Sparse"),
    },
    "Sparse": {1: ("values", "Tensor"), 2: ("indices", "Tensor")},
}
_LIST_ATTRIBUTE_FIELDS = (7, 8, 9)

Route = tuple[tuple[str, int], ...]
"""The way from a model to a message in it: each field's name, and the index within the field."""

Edit = Callable[[Extent, Route], list[Piece] | None]
"""Gives what replaces a serialised tensor, or None to keep it."""


class TruncatedError(DecodeError):
    """A field runs past the end of the file."""


class Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    body: int
    end: int


def header(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a length-delimited field."""
    encoded = bytearray()
    for value in (number << 3 | DELIMITED, size):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def fields(message: Extent) -> Iterator[Field]:
    position, end = message.start, message.start + message.size
    while position < end:
        field = _field_at(message.source, position, end)
        yield field
        position = field.end


def edit_large_tensors(model: Source, edit: Edit) -> list[Piece]:
    """The model with `edit` applied to every tensor that takes more than `LARGE` bytes."""
    return _Splicer(model, edit, [], LARGE).run()


def edit_marked_tensors(model: bytes, mark: bytes, edit: Edit) -> list[Piece]:
    """The model with `edit` applied to every tensor in whose bytes `mark` occurs."""
    marks = [found.start() for found in re.finditer(re.escape(mark), model)]
    if not marks:
        return [model]
    return _Splicer(BufferSource(model), edit, marks, len(model)).run()


def _field_at(source: Source, start: int, limit: int) -> Field:
    data, base = source.window(start)
    try:
        tag, at = _varint(data, start - base)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == DELIMITED:
            size, at = _varint(data, at)
        elif wire_type == _VARINT:
            size = _varint(data, at)[1] - at
        elif wire_type == _GROUP:
            # ONNX has no groups. An unknown one is left to protobuf, with all that follows it.
            size = limit - base - at
        elif wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES[wire_type]
        else:
            raise DecodeError(f"no field can begin at byte {start}")
    except IndexError:
        raise TruncatedError(f"it ends within a field, after {source.size:,} bytes") from None
    body = base + at
    if body + size > limit == source.size:
        raise TruncatedError(f"it has {limit:,} bytes of at least {body + size:,}")
    if number == 0 or max(body, body + size) > limit:
        raise DecodeError(f"no field can begin at byte {start}")
    return Field(number, wire_type, start, body, body + size)


def _varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError("a number is too long")


class _Splicer:
    """Descends into the fields that are over `large` bytes or hold one of `marks`."""

    def __init__(self, source: Source, edit: Edit, marks: list[int], large: int) -> None:
        self._source = source
        self._edit = edit
        self._marks = [*marks, source.size]
        self._large = large

    def run(self) -> list[Piece]:
        whole = Extent(self._source, 0, self._source.size)
        return self._message("Model", whole, ()) or [whole]

    def _message(self, kind: str, message: Extent, route: Route) -> list[Piece] | None:
        if kind == "Tensor":
            return self._edit(message, route)
        if len(route) > _DEEPEST:
            raise DecodeError("its graphs are nested too deeply")
        source, routes = self._source, ROUTES[kind]
        pieces: list[Piece] = []
        counts = [0] * 32
        kept = position = message.start
        end = position + message.size
        while position < end:
            mark = self._marks[bisect_left(self._marks, position)]
            position = self._skip_small_fields(position, min(mark, end), counts)
            if position == end:
                break
            number, wire_type, start, body, position = _field_at(source, position, end)
            if kind == "Attribute" and number in _LIST_ATTRIBUTE_FIELDS:
                break  # A tree ensemble has millions of these, and no tensor beside them.
            if wire_type != DELIMITED or number not in routes:
                continue
            index = counts[number]
            counts[number] += 1
            if position - body <= self._large and mark >= position:
                continue
            name, inner_kind = routes[number]
            inner = Extent(source, body, position - body)
            if edited := self._message(inner_kind, inner, (*route, (name, index))):
                size = sum(map(len, edited))
                pieces += [Extent(source, kept, start - kept), header(number, size), *edited]
                kept = position
        return [*pieces, Extent(source, kept, end - kept)] if pieces else None

    def _skip_small_fields(self, position: int, end: int, counts: list[int]) -> int:
        """The only code that runs once for each node, so it decodes headers by hand."""
        data, base = self._source.window(position)
        at, stop, large = position - base, min(end - base, len(data)) - 3, self._large
        while at < stop:
            tag = data[at]
            if tag & 0x87 != DELIMITED:
                break
            size = data[at + 1]
            if size < 0x80:
                after = at + 2 + size
            else:
                high = data[at + 2]
                size += (high << 7) - 0x80
                if high >= 0x80 or size > large:
                    break
                after = at + 3 + size
            if after > stop:
                break
            counts[tag >> 3] += 1
            at = after
        return base + at
