"""Saving a skeleton with its weights, so that the output path holds a whole model throughout."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from onnx import TensorProto

from rewrite_dsl import files
from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.storage import encodings, wire
from rewrite_dsl.graph.storage.neighbours import DataNames
from rewrite_dsl.graph.storage.shape_operands import ShapeOperands
from rewrite_dsl.graph.storage.sources import Extent, Piece, write_pieces
from rewrite_dsl.graph.storage.weights import Payload, Weights, filled_pieces, raw_data

_log = logging.getLogger(__name__)

# Runtimes map a tensor into memory only if it begins at a page, and Windows only at 64 KiB.
_MAPPED_SIZE, _MAPPED_ALIGNMENT, _ALIGNMENT = 1 << 20, 1 << 16, 64
# onnx.load looks for external data along these fields and no others.
_LOADED_FIELDS = frozenset(
    {"graph", "functions", "node", "attribute", "initializer", "t", "tensors", "g", "graphs"}
)


def write_model(skeleton: bytes, weights: Weights, names: DataNames, *, external: bool) -> int:
    """Write the model to `names.model`, with a data file if that is wanted or needed.

    Returns the bytes of both.
    """
    if not external:
        layout = _Layout(skeleton, weights, None)
        if layout.size <= wire.MESSAGE_LIMIT:
            _write(names.model, layout.model)
            names.remove_unused(keep=None)
            return layout.size
    final = names.choose()
    if not names.is_in_use(final):
        layout = _write_pair(skeleton, weights, names.model, final)
        names.remove_unused(keep=final)
        return layout.size
    # Two files cannot be replaced at once, and onnx.load refuses data that has a second link.
    # So the old model gives way to a whole one under another data name, which frees the first.
    interim = names.choose(unused=True)
    layout = _write_pair(skeleton, weights, names.model, interim)
    if not layout.moved:
        names.remove_unused(keep=None)
        return layout.size
    try:
        files.remove(final)
        layout = _write_pair(skeleton, weights, names.model, final, copy_of=interim)
    except (OSError, files.WriteError) as error:
        _log.warning("%s keeps its weights in %s: %s", names.model, interim.name, error)
        return layout.size
    with suppress(OSError):
        files.remove(interim)
    names.remove_unused(keep=final)
    return layout.size


def write_stream(skeleton: bytes, weights: Weights, stream: IO[bytes]) -> int:
    layout = _Layout(skeleton, weights, None)
    if layout.size > wire.MESSAGE_LIMIT:
        raise ModelError("cannot write to a stream: a model of over 2 GB needs a path")
    write_pieces(layout.model, stream)
    return layout.size


def _write_pair(
    skeleton: bytes, weights: Weights, model: Path, data: Path, copy_of: Path | None = None
) -> _Layout:
    """Write the data, if there is any, and then the model that names it."""
    layout = _Layout(skeleton, weights, data.name)
    if sum(map(len, layout.model)) > wire.MESSAGE_LIMIT:
        raise ModelError(f"{model}: cannot write: the model is over 2 GB without its weights")
    if not layout.moved:
        _write(model, layout.model)
        return layout
    if files.is_stream(model):
        raise ModelError(f"{model}: cannot write: a model with external data needs a real file")
    _write(data, layout.data() if copy_of is None else [Extent.of_file(copy_of)])
    try:
        _write(model, layout.model)
    except ModelError:
        with suppress(OSError):
            data.unlink()
        raise
    return layout


def _write(path: Path, pieces: Iterable[Piece]) -> None:
    # Through a link we would change a blob that a cache shares among its models.
    with files.replacing(path, follow_link=False) as output:
        write_pieces(pieces, output)


class _Layout:
    """The bytes of a model file, and of the data file called `location` if there is one."""

    def __init__(self, skeleton: bytes, weights: Weights, location: str | None) -> None:
        self._weights = weights
        self._location = location
        self._kept = ShapeOperands(skeleton) if location else ()
        self._size = 0
        self.moved: list[tuple[int, TensorProto, Payload]] = []
        self.model = wire.edit_marked_tensors(skeleton, weights.mark, self._place)
        self.size = self._size + sum(map(len, self.model))  # of both files

    def data(self) -> Iterator[Piece]:
        for padding, tensor, payload in self.moved:
            yield bytes(padding)
            yield raw_data(tensor, payload)

    def _place(self, serialised: Extent, route: wire.Route) -> list[Piece] | None:
        tensor = TensorProto.FromString(bytes(serialised))
        payload = self._weights.payload(tensor)
        if payload is None:
            return None
        is_raw = payload.field == encodings.RAW
        if (
            self._location is None
            or not _is_loaded(route)
            or tensor in self._kept
            or not (is_raw or encodings.is_decodable(tensor))
        ):
            return filled_pieces(tensor, payload)
        length = payload.data.size if is_raw else encodings.raw_size(tensor)
        padding = -self._size % (_MAPPED_ALIGNMENT if length >= _MAPPED_SIZE else _ALIGNMENT)
        offset = self._size + padding
        self._size = offset + length
        self.moved.append((padding, tensor, payload))
        del tensor.external_data[:]
        for key, value in (("location", self._location), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        return [tensor.SerializeToString()]


def _is_loaded(route: wire.Route) -> bool:
    names = {name for name, _ in route}
    return names <= _LOADED_FIELDS and not names >= {"functions", "initializer"}
