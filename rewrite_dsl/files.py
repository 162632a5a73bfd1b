"""Writing a file so that its path holds the old content or the new, and never a part."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rewrite_dsl.errors import ModelError
from rewrite_dsl.held_files import hidden_beside, released


class WriteError(ModelError):
    """A file cannot be written. What was at its path is unchanged."""


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the content of `path`, or of the file that it links to, with `data`."""
    with replacing(path) as file:
        file.write(data)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now what writing to `path` would raise only after the work is done."""
    target = Path(path)
    with _explained(path):
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise OSError("it is a folder; give the name of a file")
        if not target.parent.exists():
            raise OSError(f"the folder {target.parent} does not exist")
        if not target.parent.is_dir():
            raise OSError(f"{target.parent} is not a folder")
        if not is_stream(target) and not os.access(target.parent, os.W_OK):
            raise OSError(f"the folder {target.parent} is read-only")


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which can be written to but not replaced."""
    return path.is_fifo() or path.is_char_device()


@contextmanager
def replacing(
    path: str | os.PathLike[str], *, follow_link: bool = True, private: bool = False
) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well, and vanishes if not.

    Without `follow_link`, a symbolic link is itself replaced and its target left alone.
    A `private` file is its owner's alone, and replaces even a pipe.
    """
    check_writable(path)
    with _explained(path):
        if is_stream(Path(path)) and not private:
            with open(path, "wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path) if follow_link else path)
        draft = hidden_beside(target)
        try:
            opener = partial(os.open, mode=0o600 if private else 0o666)
            with open(draft, "xb", opener=opener) as file:
                if not private:
                    _copy_permissions(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            with released(target):
                os.replace(draft, target)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
        _sync_folder(target.parent)


def remove(path: Path) -> None:
    """Remove a file if it is there, even one that this process is reading."""
    with released(path):
        path.unlink(missing_ok=True)


@contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror or error
        raise WriteError(f"{os.fspath(path)}: cannot write: {cause}") from error


def _copy_permissions(old: Path, new: Path) -> None:
    with suppress(OSError):  # There may be no old file, and not every file system has modes.
        status = old.lstat()
        if stat.S_ISREG(status.st_mode):
            new.chmod(stat.S_IMODE(status.st_mode))


def _sync_folder(folder: Path) -> None:
    """Make a rename durable before the next one, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
