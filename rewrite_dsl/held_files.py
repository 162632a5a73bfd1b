"""Files that are open for reading, and that outlast being replaced or removed by this process.

Windows refuses to replace or remove an open file. So it is closed for that moment, and opened
again under a second name that goes when the file is closed.
"""

from __future__ import annotations

import io
import os
import shutil
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Windows removes such a file once it is closed. Elsewhere its name can go while it is open.
_TEMPORARY: int = getattr(os, "O_TEMPORARY", 0)
_held: weakref.WeakSet[HeldFile] = weakref.WeakSet()
_held_lock = threading.RLock()


class HeldFile:
    """Without `keep_open`, the file is opened anew for each use."""

    def __init__(self, path: Path, *, keep_open: bool = True) -> None:
        self.path = path.absolute()
        self._lock = threading.Lock()
        self._open(path)
        if not keep_open:
            self._file.close()
        with _held_lock:
            _held.add(self)

    @contextmanager
    def opened(self) -> Iterator[io.FileIO]:
        """The file, for one thread at a time."""
        with self._lock:
            if self._file.closed:
                with io.FileIO(self.path) as file:
                    yield file
            else:
                yield self._file

    def _open(self, path: Path, flags: int = 0) -> None:
        self._file = io.FileIO(path, opener=lambda name, usual: os.open(name, usual | flags))
        weakref.finalize(self, self._file.close)
        self.status = os.fstat(self._file.fileno())


def hidden_beside(path: Path) -> Path:
    """A new name in the folder of `path`."""
    # The name is cut because the whole of it may already be as long as a name can be.
    return path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.tmp")


@contextmanager
def released(path: Path) -> Iterator[None]:
    """Close the file at `path` for a block that replaces or removes it."""
    with _held_lock, ExitStack() as locks:
        holders = _holders(path)
        if not holders:
            yield
            return
        spare = hidden_beside(path)
        is_spare_needed = False
        try:
            try:
                os.link(path, spare)
            except OSError:  # Not every file system has links.
                shutil.copy2(path, spare)
            for holder in holders:
                locks.enter_context(holder._lock)
                holder._file.close()
            yield
            for holder in holders:
                holder._open(spare, _TEMPORARY)
            is_spare_needed = bool(_TEMPORARY)
        finally:
            if not is_spare_needed:
                with suppress(OSError):
                    spare.unlink()


def _holders(path: Path) -> list[HeldFile]:
    try:
        status = path.lstat()
    except OSError:
        return []
    return [holder for holder in _held if os.path.samestat(holder.status, status)]
