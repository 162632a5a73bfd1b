"""A process that verifies the rules that `pool` sends it, one at a time."""

from __future__ import annotations

import faulthandler
import gc
import hashlib
import mmap
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from rewrite_dsl.runtime import sessions
from rewrite_dsl.verification.pool import MARK_SIZE, Job
from rewrite_dsl.verification.trial import Trial


class _Witness(sessions.Watch):
    """Keeps a mark of the model in hand in a file, where it outlives a crash."""

    def __init__(self, mark: mmap.mmap, job: Job) -> None:
        self._mark, self._job, self._fatal = mark, job, dict(job.fatal)

    def entering(self, model: bytes) -> None:
        mark = hashlib.blake2b(model, digest_size=MARK_SIZE).digest()
        if mark in self._fatal:
            raise sessions.Crash(f"onnxruntime {self._fatal[mark]}")
        self._mark[:] = mark

    def next_case(self) -> None:
        self._mark[:] = bytes(MARK_SIZE)
        faulthandler.dump_traceback_later(self._job.patience, exit=True)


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


def prepare_process() -> None:
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    gc.freeze()  # the libraries' objects need not be searched for garbage again and again
    gc.set_threshold(20_000)  # by then, most objects of the last few cases are garbage


def main(mark_path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    prepare_process()
    with open(mark_path, "r+b") as file, mmap.mmap(file.fileno(), MARK_SIZE) as mark:
        while True:
            try:
                job: Job = _HostUnpickler(sys.stdin.buffer, replies).load()
            except EOFError:
                return
            sessions.watch = _Witness(mark, job)
            verdict = Trial(job.rule, job.examples, job.seed).run(shrink=job.shrink)
            faulthandler.cancel_dump_traceback_later()
            _send(verdict, replies)


if __name__ == "__main__":
    main(sys.argv[1])
