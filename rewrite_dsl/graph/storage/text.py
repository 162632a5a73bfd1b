"""Models in ONNX's text syntax."""

from __future__ import annotations

import codecs
from pathlib import Path

from onnx import ModelProto, parser, printer

from rewrite_dsl.errors import ModelError


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".onnxtxt", ".onnxtext")


def parse_text(data: bytes, name: str) -> ModelProto:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{name}: the file is not text") from error
    try:
        return parser.parse_model(text.replace("\r\n", "\n").replace("\r", "\n"))
    except Exception as error:
        raise ModelError(f"{name}: not valid ONNX text: {error}") from error


def format_text(model: ModelProto, name: str) -> bytes:
    return printer.to_text(model).encode()
