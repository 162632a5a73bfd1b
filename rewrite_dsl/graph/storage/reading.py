"""From a file or a ModelProto to a checked skeleton and its weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, TensorProto

from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.storage import encodings, foreign, text, wire
from rewrite_dsl.graph.storage.encodings import DATA_FIELDS, RAW, BadTensorError
from rewrite_dsl.graph.storage.external import DataFiles
from rewrite_dsl.graph.storage.sources import BufferSource, Extent, FileSource, Piece, Source, join
from rewrite_dsl.graph.storage.tensors import all_tensors
from rewrite_dsl.graph.storage.weights import Weights

_IS_EXTERNAL = TensorProto(data_location=TensorProto.EXTERNAL).SerializeToString()
_MANY_ELEMENTS = 1 << 16


def read_file(name: str, weights: Weights) -> tuple[ModelProto, list[Path]]:
    """The skeleton of the model at the path `name`, and the data files that it uses."""
    path = Path(name)
    source = _open(path, name)
    if source.size == 0:
        raise ModelError(f"{name}: the file is empty")
    head = source.read(0, min(source.size, 512))
    files = DataFiles(path)
    try:
        if text.is_text(path):
            model = text.parse_text(source.read(0, source.size), name)
            source = BufferSource(model.SerializeToString())
        with _explained(name):
            return _checked(skeleton_bytes(source, weights), weights, files, name), files.paths
    except ModelError:
        if kind := foreign.identify(head, is_text=text.is_text(path)):
            raise ModelError(f"{name}: the file is {kind}") from None
        raise


def read_proto(model: ModelProto, name: str, weights: Weights) -> ModelProto:
    """The skeleton of `model`. The weights are copied, so the caller may go on to change it."""
    with _explained(name):
        source = BufferSource(_serialise(model, weights))
        skeleton = skeleton_bytes(source, weights)
        return _checked(skeleton, weights, None, name)


def read_bytes(content: bytes, name: str, weights: Weights) -> ModelProto:
    """The skeleton of a serialised model. The weights stay in `content`."""
    with _explained(name):
        return _checked(skeleton_bytes(BufferSource(content), weights), weights, None, name)


def skeleton_bytes(source: Source, weights: Weights) -> bytes:
    """The serialised model, its large inline tensors replaced by placeholders."""

    def lift(tensor: Extent, _: wire.Route) -> list[Piece] | None:
        placeholder = weights.lift(tensor)
        return None if placeholder is None else [placeholder]

    pieces = wire.edit_large_tensors(source, lift)
    if sum(map(len, pieces)) > wire.MESSAGE_LIMIT:
        raise DecodeError("it is over 2 GB without its weights")
    return join(pieces)


def _open(path: Path, name: str) -> Source:
    try:
        if path.is_dir():
            raise ModelError(f"{name}: it is a folder; give the model file in it")
        if path.is_fifo():
            return BufferSource(path.read_bytes())
        return FileSource(path)
    except FileNotFoundError:
        cause = (
            "it is a link to a file that does not exist" if path.is_symlink() else "no such file"
        )
        raise ModelError(f"{name}: {cause}") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"{name}: cannot read: {getattr(error, 'strerror', error)}") from error


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except wire.TruncatedError as error:
        raise ModelError(f"{name}: the file is truncated, or not an ONNX model: {error}") from error
    except DecodeError as error:
        raise ModelError(f"{name}: damaged, or not an ONNX model: {error}") from error
    except EncodeError as error:
        raise ModelError(f"{name}: it is too large or too deeply nested: {error}") from error
    except BadTensorError as error:
        raise ModelError(f"{name}: {error}") from None


def _serialise(model: ModelProto, weights: Weights) -> bytes:
    """Serialising takes thrice the size and fails at 2 GB, so the bulk is taken out first."""
    bulk = [
        index
        for index, tensor in enumerate(model.graph.initializer)
        if math.prod(tensor.dims[:]) > _MANY_ELEMENTS
        and tensor.HasField("raw_data")
        and tensor.data_location != TensorProto.EXTERNAL
    ]
    if not bulk:
        return model.SerializeToString()
    copy = ModelProto()
    copy.CopyFrom(model)
    for index in bulk:
        copy.graph.initializer[index].ClearField("raw_data")
    # Protobuf frees memory only with the whole message.
    copy = ModelProto.FromString(copy.SerializeToString())
    for index in bulk:
        data = Extent.of(model.graph.initializer[index].raw_data)
        weights.take(copy.graph.initializer[index], RAW, data)
    return copy.SerializeToString()


def _checked(skeleton: bytes, weights: Weights, files: DataFiles | None, name: str) -> ModelProto:
    if _check_tensors(skeleton, weights) and files is not None:
        skeleton = _attach_external_data(skeleton, weights, files)
    model = ModelProto.FromString(skeleton)
    hint = "" if files is None else "; the file may be truncated, or not an ONNX model"
    if not model.HasField("graph"):
        raise ModelError(f"{name}: it has no graph{hint}")
    if not model.opset_import:
        raise ModelError(f"{name}: it has no opset import{hint}")
    return model


def _check_tensors(skeleton: bytes, weights: Weights) -> bool:
    """Check the length of all data that is at hand, and say whether any is external."""
    external = False
    sound = set()
    for tensor in all_tensors(skeleton):
        if tensor.data_location == TensorProto.EXTERNAL:
            payload = weights.payload(tensor)
            if payload is None:
                external = True
            elif payload.field in (field.number for field, _ in tensor.ListFields()):
                raise BadTensorError(tensor, "has its data twice")
            elif encodings.is_decodable(tensor):
                encodings.check_length(tensor, payload.field, payload.entries)
        elif encodings.is_decodable(tensor):
            field = encodings.inline_field(tensor)
            entries = len(getattr(tensor, DATA_FIELDS[field]))
            form = (tensor.data_type, field, entries, *tensor.dims[:])
            if form not in sound:
                encodings.check_length(tensor, field, entries)
                sound.add(form)
    return external


def _attach_external_data(skeleton: bytes, weights: Weights, files: DataFiles) -> bytes:
    def attach(serialised: Extent, _: wire.Route) -> list[Piece] | None:
        tensor = TensorProto.FromString(bytes(serialised))
        if tensor.data_location != TensorProto.EXTERNAL or weights.payload(tensor):
            return None
        data = files.extent(tensor)
        if encodings.is_decodable(tensor):
            encodings.check_length(tensor, RAW, data.size)
        for field in (*DATA_FIELDS.values(), "external_data"):
            tensor.ClearField(field)
        tensor.data_location = TensorProto.DEFAULT  # As onnx.load leaves it.
        if data.size > wire.LARGE:
            weights.take(tensor, RAW, data)
        else:  # Shape inference needs to see small constants.
            tensor.raw_data = bytes(data)
        return [tensor.SerializeToString()]

    normalised = ModelProto.FromString(skeleton).SerializeToString()
    return join(wire.edit_marked_tensors(normalised, _IS_EXTERNAL, attach))
