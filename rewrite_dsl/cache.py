"""Results that are slow to work out and seldom change, kept between runs.

An entry is used only if this user wrote it, for the same inputs, and it is whole. Anything else
is a miss, and a failure to write is ignored.
"""

from __future__ import annotations

import hashlib
import logging
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from rewrite_dsl.files import WriteError, replacing
from rewrite_dsl.resources import RULES_FOLDER

VARIABLE = "REWRITE_DSL_CACHE"  # names the folder; empty turns the cache off
_DIGEST_BYTES = 32

_log = logging.getLogger("rewrite_dsl")


def fingerprint(files: Iterable[Path], *versions: str) -> bytes:
    """What an entry was made from."""
    digest = hashlib.sha256(repr((sys.version, versions)).encode())
    for file in files:
        content = file.read_bytes()
        digest.update(repr((str(file), len(content))).encode() + content)
    return digest.digest()


def read(name: str, made_from: bytes) -> bytes | None:
    with suppress(OSError):
        if (folder := _folder()) and _is_private(folder.stat()):
            with open(_entry(folder, name), "rb", opener=_open_plainly) as file:
                status = os.fstat(file.fileno())
                if stat.S_ISREG(status.st_mode) and _is_private(status):
                    seal, data = file.read(_DIGEST_BYTES), file.read()
                    return data if seal == _seal(name, made_from, data) else None
    return None


def write(name: str, made_from: bytes, data: bytes) -> None:
    try:
        if folder := _folder():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(folder.stat()):
                with replacing(_entry(folder, name), follow_link=False, private=True) as file:
                    file.write(_seal(name, made_from, data) + data)
    except (OSError, WriteError) as error:
        _log.debug("cannot write to the cache: %s", error)


def _open_plainly(path: str, flags: int) -> int:
    """Follow no link, and wait for no pipe."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0))


def _folder() -> Path | None:
    if VARIABLE in os.environ:
        return Path(os.environ[VARIABLE]) if os.environ[VARIABLE] else None
    folder = platformdirs.user_cache_path("rewrite-dsl", appauthor=False)
    return folder if folder.is_absolute() else None  # `~` stays as it is for a user with no home


def _is_private(status: os.stat_result) -> bool:
    """Entries are pickles, so whoever can write one can run code as the reader."""
    if not hasattr(os, "geteuid"):
        return True  # Windows keeps others out of LOCALAPPDATA.
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _entry(folder: Path, name: str) -> Path:
    """Each installation has its own entries, and overwrites those that go stale."""
    return folder / hashlib.sha256(repr((str(RULES_FOLDER), name)).encode()).hexdigest()[:32]


def _seal(name: str, made_from: bytes, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + made_from + data).digest()
