"""Bytes that are named rather than held: ranges of files and of buffers."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.errors import ModelError
from rewrite_dsl.held_files import HeldFile

_WINDOW = 1 << 14
_CHUNK = 1 << 19  # small enough to stay in the processor's cache between reading and writing


class BufferSource:
    """Bytes in memory."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = data
        self.size = len(data)

    def window(self, start: int) -> tuple[bytes | memoryview, int]:
        """Some bytes around `start`, and the position of the first."""
        return self._data, 0

    def read(self, start: int, size: int) -> bytes:
        return bytes(self._data[start : start + size])

    def array(self, start: int, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(self._data, np.uint8, size, start)


class FileSource:
    """A file as it was when it was opened.

    It is read and not mapped: mapped pages count as our memory, and a mapped file that
    someone shortens kills the process.
    """

    def __init__(self, path: Path, *, keep_open: bool = True) -> None:
        self._file = HeldFile(path, keep_open=keep_open)
        self.path = self._file.path
        self._window = (b"", 0)
        self._version = _version(self._file.status)
        self.size = self._version[0]

    def window(self, start: int) -> tuple[bytes | memoryview, int]:
        """Some bytes around `start`, and the position of the first."""
        data, base = self._window
        if not base <= start <= base + len(data) - 32:
            self._window = self.read(start, min(_WINDOW, self.size - start)), start
        return self._window

    def read(self, start: int, size: int) -> bytes:
        data, base = self._window
        if base <= start and start + size <= base + len(data):
            return data[start - base : start - base + size]
        with self._opened() as file:
            file.seek(start)
            data = file.read(size)
            while len(data) < size:
                data += file.read(size - len(data)) or self._changed()
            return data

    def array(self, start: int, size: int) -> NDArray[np.uint8]:
        array = np.empty(size, np.uint8)
        with self._opened() as file:
            file.seek(start)
            rest = array.data
            while rest:
                rest = rest[file.readinto(rest) or len(self._changed()) :]
        return array

    @contextmanager
    def _opened(self) -> Iterator[io.FileIO]:
        try:
            with self._file.opened() as file:
                yield file
                if _version(os.fstat(file.fileno())) != self._version:
                    self._changed()
        except OSError as error:
            raise ModelError(f"{self.path}: cannot read: {error.strerror}") from error

    def _changed(self) -> bytes:
        raise ModelError(f"{self.path}: the file changed after the model was opened")


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


Source = BufferSource | FileSource


@dataclass(frozen=True, slots=True)
class Extent:
    """A range of a source."""

    source: Source
    start: int
    size: int

    @classmethod
    def of(cls, data: bytes | memoryview) -> Extent:
        return cls(BufferSource(data), 0, len(data))

    @classmethod
    def of_file(cls, path: Path) -> Extent:
        source = FileSource(path)
        return cls(source, 0, source.size)

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        return self.head(self.size)

    def head(self, size: int) -> bytes:
        return self.source.read(self.start, min(size, self.size))

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, _CHUNK):
            yield self.source.read(self.start + offset, min(_CHUNK, self.size - offset))


Piece = bytes | Extent


def join(pieces: Iterable[Piece]) -> bytes:
    return b"".join(map(bytes, pieces))


def write_pieces(pieces: Iterable[Piece], output: IO[bytes]) -> None:
    for piece in pieces:
        for chunk in [piece] if isinstance(piece, bytes) else piece.chunks():
            output.write(chunk)
