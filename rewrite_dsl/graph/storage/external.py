"""Finding the external data of a model that was read from a file."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from rewrite_dsl.graph.storage import encodings, foreign
from rewrite_dsl.graph.storage.encodings import BadTensorError
from rewrite_dsl.graph.storage.sources import Extent, FileSource

# A model may have a file for each tensor, and a process only so many open files.
_MOST_OPEN_FILES = 32


def stated_location(tensor: TensorProto) -> str:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    return os.fsdecode(location)  # Protobuf gives bytes for a string that is not UTF-8.


class DataFiles:
    """The data files of the model at `path`."""

    def __init__(self, path: Path) -> None:
        # The data of a linked model is beside the link, as in a Hugging Face cache, or its target.
        self._folders = (path.parent, Path(os.path.realpath(path)).parent)
        self._files: dict[str, FileSource] = {}

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self._files.values()]

    def extent(self, tensor: TensorProto) -> Extent:
        """Where the data of an external tensor is."""
        location = stated_location(tensor)
        if location not in self._files:
            self._files[location] = self._open(tensor, location)
        file = self._files[location]
        offset = _number(tensor, "offset") or 0
        length = _number(tensor, "length")
        if length is None and encodings.is_decodable(tensor):
            length = min(max(0, encodings.raw_size(tensor)), 2**63)
        elif length is None:
            length = max(0, file.size - offset)
        if file.size < 1024 and file.read(0, file.size).startswith(foreign.LFS_POINTER):
            raise BadTensorError(
                tensor, f"has its external data in {location}, {foreign.LFS_ADVICE}"
            )
        if offset + length > file.size:
            raise BadTensorError(
                tensor,
                f"has its external data in {location}, which is too short: "
                f"{file.size:,} bytes of at least {offset + length:,}",
            )
        return Extent(file, offset, length)

    def _open(self, tensor: TensorProto, location: str) -> FileSource:
        if not location or "\0" in location:
            raise BadTensorError(tensor, "has external data but no valid location for it")
        relative = os.path.normpath(location)
        portable = PureWindowsPath(relative)  # It knows both kinds of slash, and drives.
        if portable.anchor or ".." in portable.parts:
            raise BadTensorError(
                tensor, f"has its external data at {location}, which leaves the model's folder"
            )
        subject = f"has its external data in {location}, which"
        paths = [folder / relative for folder in self._folders]
        path = next(filter(os.path.exists, paths), None)
        if path is None:
            raise BadTensorError(tensor, f"{subject} is missing (looked for {paths[0]})")
        if not path.is_file():
            raise BadTensorError(tensor, f"{subject} is not a file")
        try:
            return FileSource(path, keep_open=len(self._files) < _MOST_OPEN_FILES)
        except OSError as error:
            raise BadTensorError(tensor, f"{subject} cannot be read: {error.strerror}") from error


def _number(tensor: TensorProto, key: str) -> int | None:
    text = {entry.key: entry.value for entry in tensor.external_data}.get(key)
    if text is None:
        return None
    try:
        number = int(text)
    except ValueError:
        number = -1
    if not 0 <= number < 2**63:
        raise BadTensorError(tensor, f"has external data with the invalid {key} {text[:40]!r}")
    return number
