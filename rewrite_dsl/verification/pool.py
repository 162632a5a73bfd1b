"""Verifies rules in worker processes, so that a crash or hang of onnxruntime ends only one of them.

Workers are fresh interpreters, not forks or `multiprocessing` children. So they never import the
caller's script, inherit no threads, and call host functions back in the process that has them.
"""

from __future__ import annotations

import atexit
import contextlib
import io
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewrite_dsl.errors import UsageError
from rewrite_dsl.language.checked import Apply, Rule
from rewrite_dsl.verification.verdict import Verdict

if TYPE_CHECKING:
    from rewrite_dsl.matching.ruleset import RuleSet

EXAMPLES = 150
MARK_SIZE = 8
_MOST_CRASHES = 4


@dataclass(frozen=True)
class Job:
    rule: Rule
    examples: int
    seed: int
    shrink: bool
    patience: float  # seconds that one case may take
    fatal: tuple[tuple[bytes, str], ...] = ()  # marks of models that ended a worker, and how


class _Died(Exception):
    def __init__(self, mark: bytes, how: str) -> None:
        self.mark, self.how = mark, how


class _Worker:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(
            prefix="rewrite-dsl-", ignore_cleanup_errors=True
        )
        self._mark, self._log = Path(self._folder.name, "mark"), Path(self._folder.name, "log")
        self._mark.write_bytes(bytes(MARK_SIZE))
        self.owner = os.getpid()
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in _import_path()),
            "HYPOTHESIS_STORAGE_DIRECTORY": self._folder.name,
            "OPENBLAS_NUM_THREADS": "1",
        }
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rewrite_dsl.verification.worker", str(self._mark)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
            )

    def run(self, job: Job) -> Verdict:
        assert self.process.stdin and self.process.stdout
        buffer = io.BytesIO()
        pickler = _HostPickler(buffer)
        pickler.dump(job)
        message = buffer.getvalue()
        while True:
            try:
                self.process.stdin.write(message)
                self.process.stdin.flush()
                reply = pickle.load(self.process.stdout)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                raise self._post_mortem() from None
            if isinstance(reply, Verdict):
                return reply
            key, arguments = reply
            try:
                message = pickle.dumps((pickler.hosts[key](*arguments), None))
            except Exception as error:
                message = pickle.dumps((None, f"{type(error).__name__}: {error}"))

    def _post_mortem(self) -> _Died:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        log = self._log.read_text(errors="replace")
        how = "hangs" if "Timeout (" in log else f"crashes (exit status {self.process.returncode})"
        mark = self._mark.read_bytes()
        return _Died(mark, how if any(mark) else " ".join([how, *log.strip().splitlines()[-1:]]))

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


# Starting a worker costs more than verifying most rules, so idle ones wait for the next call.
_idle: list[_Worker] = []
_lock = threading.Lock()


def _take() -> _Worker:
    with _lock:
        while _idle:
            worker = _idle.pop()
            if worker.owner == os.getpid() and worker.process.poll() is None:
                return worker
    return _Worker()


def warm_up() -> None:
    """Start a worker now, to load its libraries while the caller loads the rules."""
    _idle.append(_take())


@atexit.register
def _close_idle() -> None:
    while _idle:
        if (worker := _idle.pop()).owner == os.getpid():
            worker.close()


class _Run:
    """The workers of one call, which stop together if it is interrupted."""

    def __init__(self) -> None:
        self._busy: set[_Worker] = set()
        self._stopped = False

    def verdict(self, job: Job) -> Verdict:
        how = "was interrupted"
        while not self._stopped and len(job.fatal) < _MOST_CRASHES:
            worker = _take()
            self._busy.add(worker)
            try:
                verdict = worker.run(job)
            except _Died as death:
                self._busy.discard(worker)
                worker.close()
                how = death.how
                if not any(death.mark) or death.mark in dict(job.fatal):
                    break
                # The next worker draws the same cases, and takes that model as one that fails.
                job = replace(job, fatal=(*job.fatal, (death.mark, how)))
            else:
                self._busy.discard(worker)
                _idle.append(worker)
                return verdict
        reason = f"the process that runs its cases {how}"
        return Verdict(job.rule.name, "untested", str(job.rule.position), job.seed, reason)

    def stop(self) -> None:
        self._stopped = True
        for worker in list(self._busy):
            worker.process.kill()


def verify(
    rules: RuleSet,
    *,
    examples: int = EXAMPLES,
    seed: int = 0,
    jobs: int | None = None,
    shrink: bool = True,
    timeout: float = 60,
    progress: Callable[[Verdict], object] | None = None,
) -> list[Verdict]:
    """Test each rule on graphs generated from its text. Returns a verdict per rule, in order.

    `examples` is the number of cases in which each rule should fire. The same `seed` gives the
    same verdicts with any number of `jobs`, which is one process per CPU by default. `timeout` is
    the seconds after which one case counts as hung. `progress` hears each verdict as it comes.
    """
    from rewrite_dsl.matching.ruleset import RuleSet

    if not isinstance(rules, RuleSet):
        raise UsageError(
            f"verify takes the result of load_rules or parse_rules, not {type(rules).__name__}"
        )
    jobs = _processors() if jobs is None else jobs
    for name, value, least in (("examples", examples, 1), ("jobs", jobs, 1), ("seed", seed, 0)):
        if not isinstance(value, int) or value < least:
            raise UsageError(f"{name} must be a whole number of {least} or more, not {value!r}")
    if not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}")
    run = _Run()
    with ThreadPoolExecutor(jobs) as threads:
        try:
            futures = [
                threads.submit(run.verdict, Job(r, examples, seed, shrink, timeout)) for r in rules
            ]
            for future in as_completed(futures):
                if progress:
                    progress(future.result())
            return [future.result() for future in futures]
        finally:
            run.stop()


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
