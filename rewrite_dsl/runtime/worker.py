"""A process that calls functions for us, so that a crash or hang of a runtime ends only it.

Workers are fresh interpreters, not forks or `multiprocessing` children. So they never import the
caller's script, inherit no threads, and call host functions back in the process that has them.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib
import io
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from rewrite_dsl.language.checked import Apply

_LONGEST_WAIT = 1e6  # seconds; the timer overflows on far more


class Died(Exception):
    """The worker ended during a call."""

    def __init__(self, how: str, last_words: str, mark: bytes) -> None:
        super().__init__(how)
        self.how, self.last_words, self.mark = how, last_words, mark


class Worker:
    def __init__(self, *modules: str) -> None:
        """It imports `modules` while it waits for the first call."""
        self._folder = tempfile.TemporaryDirectory(
            prefix="rewrite-dsl-", ignore_cleanup_errors=True
        )
        self.folder = Path(self._folder.name)  # for files that must outlive a crash
        self.mark = self.folder / "mark"  # where a call may note what it has in hand
        self.mark.touch()
        self.owner = os.getpid()
        environment = {
            "HYPOTHESIS_STORAGE_DIRECTORY": self._folder.name,  # unless the caller has one
            **os.environ,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in _import_path()),
            "OPENBLAS_NUM_THREADS": "1",
        }
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *modules],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
            )

    def call(self, function: str, *arguments: Any) -> Any:
        """What `module:function` returns. After `Died`, the worker has to be closed."""
        assert self.process.stdin and self.process.stdout
        buffer = io.BytesIO()
        pickler = _HostPickler(buffer)
        pickler.dump((function, arguments))
        message = buffer.getvalue()
        while True:
            try:
                self.process.stdin.write(message)
                self.process.stdin.flush()
                host, reply = pickle.load(self.process.stdout)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                raise self._post_mortem() from None
            if host is None:
                return reply
            try:
                message = pickle.dumps((pickler.hosts[host](*reply), None))
            except Exception as error:
                message = pickle.dumps((None, f"{type(error).__name__}: {error}"))

    def _post_mortem(self) -> Died:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        log = (self.folder / "log").read_text(errors="replace")
        how = "hangs" if "Timeout (" in log else f"crashes (exit status {self.process.returncode})"
        return Died(how, log.strip().rpartition("\n")[2], self.mark.read_bytes())

    def close(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError, ValueError):
            self.process.communicate()
        self._folder.cleanup()


def _import_path() -> list[str]:
    """The caller's path, less the script's own folder, where a user's file could hide a module."""
    package = str(Path(__file__).parents[2])
    return [*(entry for entry in sys.path[1:] if entry), package]


class _HostPickler(pickle.Pickler):
    """Sends a number in place of each host function."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.hosts: dict[int, Callable[..., Any]] = {}

    def persistent_id(self, obj: Any) -> int | None:
        if isinstance(obj, Apply) and obj.host:
            self.hosts[id(obj.host)] = obj.host
        return id(obj) if id(obj) in self.hosts else None


# Starting a worker costs more than most calls, so idle ones wait for the next.
_idle: list[Worker] = []
_lock = threading.Lock()


def take(*modules: str) -> Worker:
    with _lock:
        while _idle:
            worker = _idle.pop()
            if worker.owner == os.getpid() and worker.process.poll() is None:
                return worker
    return Worker(*modules)


def give_back(worker: Worker) -> None:
    _idle.append(worker)


@atexit.register
def _close_idle() -> None:
    while _idle:
        if (worker := _idle.pop()).owner == os.getpid():
            worker.close()


# The rest runs in the worker.


def end_after(seconds: float) -> None:
    """Ends this process as hung, unless the call returns or this is called again in time."""
    faulthandler.dump_traceback_later(min(seconds, _LONGEST_WAIT), exit=True)


class _HostUnpickler(pickle.Unpickler):
    """Stands a call to the parent process in for each host function."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        super().__init__(requests)
        self._requests, self._replies = requests, replies

    def persistent_load(self, key: Any) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            _send((key, arguments), self._replies)
            result, error = pickle.load(self._requests)
            if error:
                raise RuntimeError(error)
            return result

        return call


def _send(message: object, replies: IO[bytes]) -> None:
    replies.write(pickle.dumps(message))
    replies.flush()


def _serve(modules: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    for module in modules:
        importlib.import_module(module)
    while True:
        try:
            function, arguments = _HostUnpickler(sys.stdin.buffer, replies).load()
        except EOFError:
            return
        reply = pkgutil.resolve_name(function)(*arguments)
        faulthandler.cancel_dump_traceback_later()
        _send((None, reply), replies)
        del arguments, reply  # they may be as large as a model


if __name__ == "__main__":
    _serve(sys.argv[1:])
