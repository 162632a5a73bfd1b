"""Models in ONNX's text syntax, which can say less than protobuf does."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError, Message
from onnx import ModelProto, TensorProto, numpy_helper, parser, printer

from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.storage import encodings
from rewrite_dsl.text import decode

_POSITION = re.compile(r"\(line: (\d+) column: (\d+)\)")
_ELIDED_TENSOR = re.compile(rb'(\w+)(\[[\d,]*\])? +(("[^"]*"|\w+) += +)?\.\.\.')
_NOTES = ("doc_string", "denotation", "metadata_props")


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".onnxtxt", ".onnxtext")


def parse_text(data: bytes, name: str) -> ModelProto:
    try:
        text = decode(data)
    except ValueError as error:
        advice = "a binary model needs the suffix .onnx"
        raise ModelError(f"{name}: the file is not text ({error}); {advice}") from None
    try:
        return parser.parse_model(text)
    except (parser.ParseError, DecodeError, ValueError, RuntimeError, IndexError) as error:
        detail = error.args[0] if error.args else ""
        report = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
        found = _POSITION.search(report)
        place = f"{name}:{found[1]}:{found[2]}" if found else name
        cause = report.rstrip().rpartition("\n")[2][:200]
        if found and (odd := _unusual_character(text, int(found[1]), int(found[2]))):
            cause = f"unexpected character U+{ord(odd):04X} {unicodedata.name(odd, '')}".rstrip()
        raise ModelError(f"{place}: not valid ONNX text: {cause}") from error


def _unusual_character(text: str, line: int, column: int) -> str:
    """The character at ONNX's position, which counts bytes, if it is one that pasting brings in."""
    rest = b"".join(text.encode().split(b"\n")[line - 1 : line])[column - 1 :]
    character = rest.decode(errors="ignore")[:1]
    return "" if character.isascii() else character


def format_text(model: ModelProto, name: str) -> bytes:
    """The text of `model`. Only notes for people may be left out of it."""
    advice = f"{name}: cannot write this model as text; give the output the suffix .onnx"
    data = b""
    try:
        data = printer.to_text(model).encode() + b"\n"
        lost = _difference(model, parse_text(data, name), "model")
    except (ModelError, EncodeError, ValueError, RuntimeError):
        elided = _ELIDED_TENSOR.search(data)
        lost = f"tensors of {elided[1].decode()}" if elided else "all of it"
    if lost:
        raise ModelError(f"{advice} (onnx {onnx.__version__} cannot print {lost})")
    return data


def _is_inline(tensor: TensorProto) -> bool:
    return encodings.is_decodable(tensor) and tensor.data_location != TensorProto.EXTERNAL


def _difference(ours: Any, theirs: Any, path: str) -> str | None:
    """The path of the first field that differs in meaning."""
    if not isinstance(ours, Message):
        return None if ours == theirs or (ours != ours and theirs != theirs) else path
    if ours == theirs:
        return None
    if isinstance(ours, TensorProto) and _is_inline(ours):
        is_same = _is_inline(theirs) and _content(ours) == _content(theirs)
        return None if is_same and (ours.name == theirs.name or path.endswith(".t")) else path
    for field in dict.fromkeys(field for field, _ in (*ours.ListFields(), *theirs.ListFields())):
        if field.name in _NOTES:
            continue
        a, b = getattr(ours, field.name), getattr(theirs, field.name)
        inner = f"{path}.{field.name}"
        if field.name == "shape" and ours.HasField("shape") != theirs.HasField("shape"):
            return inner  # An empty shape is a scalar's, and an absent one is unknown.
        if isinstance(a, Message | str | bytes | int | float):
            a, b = [a], [b]
        if len(a) != len(b):
            return inner
        for x, y in zip(a, b, strict=True):
            if found := _difference(x, y, inner):
                return found
    return None


def _content(tensor: TensorProto) -> tuple[object, ...]:
    data: object = tensor.string_data[:]
    if tensor.data_type != TensorProto.STRING:
        array = numpy_helper.to_array(tensor)
        if array.dtype.kind in "fc":  # Text has one NaN for all.
            array = np.where(array != array, np.nan, array)
        data = array.tobytes()
    return tensor.data_type, tensor.dims[:], data
