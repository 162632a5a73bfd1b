"""What a worker process does to verify one rule."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import mmap
import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np

from rewrite_dsl.runtime import sessions, worker
from rewrite_dsl.verification.pool import MARK_SIZE, Job, TrialJob
from rewrite_dsl.verification.trial import Trial
from rewrite_dsl.verification.verdict import Verdict


class _MarkingGuard(sessions.CrashGuard):
    """Keeps a hash of the model in hand in a file, where it outlives a crash."""

    def __init__(self, mark: mmap.mmap, job: Job) -> None:
        self._mark, self._job, self._fatal = mark, job, dict(job.fatal)

    def entering(self, model: bytes) -> None:
        mark = hashlib.blake2b(model, digest_size=MARK_SIZE).digest()
        if mark in self._fatal:
            raise sessions.Crash(f"onnxruntime {self._fatal[mark]}")
        self._mark[:] = mark

    def next_case(self) -> None:
        self._mark[:] = bytes(MARK_SIZE)
        worker.end_after(self._job.timeout)


@cache
def prepare_process() -> None:
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    sessions.load_onnxruntime()
    gc.freeze()  # the libraries' objects need not be searched for garbage again and again
    gc.set_threshold(20_000)  # by then, most objects of the last few cases are garbage


@contextlib.contextmanager
def guarded(job: Job, mark_path: str) -> Iterator[None]:
    prepare_process()
    with open(mark_path, "r+b") as file, mmap.mmap(file.fileno(), MARK_SIZE) as mark:
        before, sessions.watch = sessions.watch, _MarkingGuard(mark, job)
        try:
            yield
        finally:
            sessions.watch = before  # the worker is kept for other work, and the mark is closed


def verify_rule(job: TrialJob, mark_path: str) -> Verdict:
    with guarded(job, mark_path):
        trial = Trial(job.rule, job.examples, job.seed, job.database)
        return trial.sample(job.most_tries) if job.most_tries else trial.run(shrink=job.shrink)
