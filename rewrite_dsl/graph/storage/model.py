"""A model whose graph is at hand and whose weights are fetched only when they are needed."""

from __future__ import annotations

import copy
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np
from google.protobuf.message import EncodeError, Message
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, numpy_helper

from rewrite_dsl import files
from rewrite_dsl.errors import ModelError, UsageError
from rewrite_dsl.graph.storage import encodings, reading, text, weights, wire, writing
from rewrite_dsl.graph.storage.neighbours import DataNames, external_locations
from rewrite_dsl.graph.storage.sources import Extent

if TYPE_CHECKING:
    import onnx_ir

ModelForm: TypeAlias = "ModelProto | onnx_ir.Model | bytes | str | os.PathLike[str]"


def open_model(source: ModelForm) -> StoredModel:
    """Open a model in memory, which is left unchanged, or a `.onnx` or `.onnxtxt` file."""
    store = weights.Weights()
    # Whoever has a model of onnx-ir has imported that, and nobody else should wait for it.
    if (ir := sys.modules.get("onnx_ir")) and isinstance(source, ir.Model):
        from rewrite_dsl.graph.storage.ir_models import whole_proto

        source = whole_proto(source)
    if isinstance(source, ModelProto):
        return StoredModel(reading.read_proto(source, "the model", store), "the model", store)
    if isinstance(source, bytes):
        return StoredModel(reading.read_bytes(source, "the model", store), "the model", store)
    if not isinstance(source, str | os.PathLike):
        kind = type(source).__name__
        raise UsageError(f"a model is a ModelProto, an onnx_ir.Model, bytes or a path, not {kind}")
    name = os.fsdecode(source)
    skeleton, data_files = reading.read_file(name, store)
    return StoredModel(skeleton, name, store, Path(name).absolute(), data_files)


class StoredModel:
    """`proto` is a skeleton, free to edit or replace, whose large tensors are placeholders.

    A placeholder has everything but its data. It can be copied, renamed and moved, and it
    looks like a tensor with external data. Large tensors of strings stay inline.
    """

    def __init__(
        self,
        proto: ModelProto,
        name: str,
        store: weights.Weights,
        path: Path | None = None,
        data_files: Sequence[Path] = (),
    ) -> None:
        self.proto = proto
        self.name = name
        self._weights = store
        self._path = path
        self._data_files = data_files
        self.file_bytes = _bytes_of([path, *data_files]) if path else None  # when it was opened

    def with_skeleton(self, proto: ModelProto) -> StoredModel:
        """Another model, with a copy of `proto`, whose placeholders stand for the same weights."""
        other = copy.copy(self)
        other.proto = ModelProto()
        other.proto.CopyFrom(proto)
        return other

    def fork(self) -> StoredModel:
        """A copy for a trial run, so that the weights which that computes do not outlast it."""
        other = self.with_skeleton(self.proto)
        other._weights = self._weights.fork()
        return other

    def readable(self, tensor: TensorProto) -> bool:
        """False for external data whose folder is unknown, and for types that ONNX lacks."""
        return encodings.is_decodable(tensor) and (
            tensor.data_location != TensorProto.EXTERNAL or bool(self._weights.payload(tensor))
        )

    def read(self, tensor: TensorProto) -> NDArray[Any]:
        """The elements of a tensor, read-only. Nothing is cached."""
        payload = self._payload(tensor)
        try:
            array = weights.decode(tensor, payload) if payload else _inline_array(tensor)
        except ValueError as error:
            raise ModelError(f"{self.name}: cannot read tensor {tensor.name!r}: {error}") from error
        array.flags.writeable = False
        return array

    def peek(self, tensor: TensorProto, size: int) -> bytes:
        """The first `size` bytes of the tensor as raw_data would hold it, whichever field does."""
        if payload := self._payload(tensor):
            return weights.raw_head(tensor, payload, size)
        if tensor.data_type == TensorProto.STRING:
            return b"\0".join(tensor.string_data[:size])[:size]
        if not tensor.HasField("raw_data"):
            tensor = numpy_helper.from_array(self.read(tensor))
        return tensor.raw_data[:size]

    def hold(self, array: NDArray[Any], name: str) -> TensorProto:
        """A tensor for `array`. A large array is not copied, so it must not change afterwards."""
        return self._weights.hold(array, name)

    def to_proto(self) -> ModelProto:
        """A new model with all its weights inline."""
        model = ModelProto()
        model.CopyFrom(self.proto)

        def fill(_: Extent, route: wire.Route) -> None:
            tensor: Any = model
            for name, index in route:
                field = getattr(tensor, name)
                tensor = field if isinstance(field, Message) else field[index]
            if payload := self._weights.payload(tensor):
                weights.fill(tensor, payload)

        if self._weights:
            wire.edit_marked_tensors(self._serialised(), self._weights.mark, fill)
        return model

    def save(self, path: str | os.PathLike[str], *, external_data: bool = False) -> int:
        """Write the model atomically: as text if the suffix is `.onnxtxt`, else as protobuf.

        The weights go to `<path>.data` with `external_data`, if the input had external data, or if
        they pass 2 GB. Returns the bytes of the model and its weights.
        """
        check_output(path, external_data=external_data)
        output = Path(path)
        if text.is_text(output):
            content = text.format_text(self.to_proto(), os.fspath(path))
            with files.replacing(output, follow_link=False) as file:
                file.write(content)
            return len(content)
        skeleton = self._serialised()
        names = DataNames(output, self._needed_files(skeleton, output))
        external = external_data or bool(self._data_files)
        return writing.write_model(skeleton, self._weights, names, external=external)

    def write(self, stream: IO[bytes]) -> int:
        """Write the model with all its weights inline. Returns its bytes."""
        if isinstance(stream, io.TextIOBase) or not hasattr(stream, "write"):
            kind = type(stream).__name__
            raise UsageError(f"a model is saved to a path or a binary stream, not {kind}")
        return writing.write_stream(self._serialised(), self._weights, stream)

    def _needed_files(self, skeleton: bytes, output: Path) -> list[Path]:
        """The files that must outlast saving to `output`."""
        if self._path is None:
            if b"location" not in skeleton:
                return []
            return [output.parent / name for name in external_locations(skeleton, self._weights)]
        if _entry(output) == _entry(self._path):
            return []
        for file in self._data_files:
            if _entry(output) in (_entry(file), file.resolve()):
                raise ModelError(f"{output}: cannot write: it holds the weights of {self.name}")
        return [self._path, *self._data_files]

    def _payload(self, tensor: TensorProto) -> weights.Payload | None:
        if not self.readable(tensor):
            known = encodings.is_decodable(tensor)
            cause = "its external data was not loaded" if known else "its encoding is unknown"
            raise ModelError(f"{self.name}: cannot read tensor {tensor.name!r}: {cause}")
        return self._weights.payload(tensor)

    def _serialised(self) -> bytes:
        try:
            return self.proto.SerializeToString()
        except EncodeError as error:
            raise ModelError(f"{self.name}: it is over 2 GB without its weights") from error


def check_output(path: str | os.PathLike[str], *, external_data: bool) -> None:
    files.check_writable(path)
    if external_data and text.is_text(Path(path)):
        raise UsageError(
            f"{os.fspath(path)}: a text model has no external data; write a .onnx file"
        )


def _bytes_of(paths: Sequence[Path]) -> int | None:
    """None for a pipe, whose size is 0."""
    try:
        return sum(path.stat().st_size for path in {path.resolve() for path in paths}) or None
    except OSError:
        return None


def _inline_array(tensor: TensorProto) -> NDArray[Any]:
    if tensor.data_type != TensorProto.STRING:
        return numpy_helper.to_array(tensor)
    # ONNX's own decoder drops trailing NULs, and raises on bytes that are not UTF-8.
    strings: list[str | bytes] = []
    for data in tensor.string_data:
        try:
            strings.append(data.decode())
        except UnicodeDecodeError:
            strings.append(data)
    return np.array(strings, dtype=object).reshape(tensor.dims[:])


def _entry(path: Path) -> Path:
    """The directory entry that `path` names, which may itself be a link."""
    return path.parent.resolve() / path.name
