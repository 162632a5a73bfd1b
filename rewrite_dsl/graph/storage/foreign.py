"""Recognising the files that people mistake for an ONNX model."""

from __future__ import annotations

import re

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "a Git LFS pointer and not the file itself; fetch it with `git lfs pull`"
_EXPORT = "not an ONNX model; export the model to ONNX first"
_ONNX_TEXT = rb"(\xef\xbb\xbf)?\s*(#[^\n]*\n\s*)*<\s*\w+\s*:"

_SIGNATURES = (
    (re.escape(LFS_POINTER), LFS_ADVICE),
    (rb"PK\x03\x04.*(data\.pkl|/data/|constants\.pkl)", f"a PyTorch file, {_EXPORT}"),
    (
        rb"PK\x03\x04",
        "a zip archive, such as a PyTorch checkpoint or an .npz file, not an ONNX model",
    ),
    (rb"\x80[\x02-\x05]", f"a PyTorch checkpoint or another Python pickle, {_EXPORT}"),
    (rb'.{4}\0{4}\{\s*["}]', f"a safetensors file, which has weights and no graph, {_EXPORT}"),
    (rb"GGUF", f"a GGUF file, {_EXPORT}"),
    (rb"\x89HDF", f"an HDF5 (Keras) file, {_EXPORT}"),
    (rb".{4}TFL3", f"a TensorFlow Lite file, {_EXPORT}"),
    (rb".{4}ORTM", "in onnxruntime's own .ort format; give the .onnx file that it was made from"),
    (rb"\x93NUMPY", "a NumPy array, not an ONNX model"),
    (rb"\x1f\x8b", "compressed with gzip; unpack it first"),
    (rb"(?i)\s*<(!doctype|html)", "a web page, not an ONNX model; its download may have failed"),
    (rb'\s*\{\s*"', "JSON, not an ONNX model"),
)


def identify(head: bytes, *, is_text: bool) -> str | None:
    """What an unreadable file that begins with `head` is, in words that follow "the file is"."""
    for signature, description in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return description
    if not is_text and re.match(_ONNX_TEXT, head):
        return "ONNX text; give it the suffix .onnxtxt"
    return None
