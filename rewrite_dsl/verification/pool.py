"""Tests rules in worker processes, and replays a rule's cases past a model that ends one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from rewrite_dsl.errors import UsageError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.runtime import worker as workers
from rewrite_dsl.runtime.supervisor import GaveUp, Supervisor, check_timeout
from rewrite_dsl.verification.verdict import Verdict

if TYPE_CHECKING:
    from rewrite_dsl.loading.ruleset import RuleSet

T = TypeVar("T")

EXAMPLES = 150
MARK_SIZE = 8
_IN_WORKER = "rewrite_dsl.verification.worker"


@dataclass(frozen=True)
class Job:
    rule: Rule
    timeout: float  # seconds that one case may take
    fatal: tuple[tuple[bytes, str], ...] = ()  # marks of models that ended a worker, and how


@dataclass(frozen=True)
class TrialJob(Job):
    examples: int = EXAMPLES
    seed: int = 0
    shrink: bool = True
    database: Path | None = None  # the folder of all rules' counterexamples
    most_tries: int | None = None  # then it ends after these, whatever has not fired


def warm_up() -> None:
    """Start a worker now, to load its libraries while the caller loads the rules."""
    workers.give_back(workers.take("onnxruntime", _IN_WORKER))


class _Pool:
    """The workers of one call, which stop together if it is interrupted."""

    def __init__(self) -> None:
        self._supervisors: list[Supervisor] = []
        self._stopped = False
        self._inner: list[_Pool] = []
        if outer := _enclosing.get():
            outer._inner.append(self)
            self._stopped = outer._stopped

    def verdict(self, function: str, job: Job, lost: Callable[[Rule, str], T]) -> T:
        supervisor, how = Supervisor(job.timeout), "was interrupted"
        self._supervisors.append(supervisor)
        with closing(supervisor), suppress(GaveUp):
            while not self._stopped:
                mark = supervisor.worker.mark
                if self._stopped:  # meanwhile, with no worker yet to interrupt
                    break
                mark.write_bytes(bytes(MARK_SIZE))
                try:
                    verdict: T = supervisor.call(function, job, str(mark))
                    return verdict
                except workers.Died as death:
                    in_a_model = any(death.mark)
                    how = death.how if in_a_model else f"{death.how} {death.last_words}".strip()
                    if not in_a_model or death.mark in dict(job.fatal):
                        break
                    # The next worker draws the same cases, and takes that model as one that fails.
                    job = replace(job, fatal=(*job.fatal, (death.mark, how)))
        return lost(job.rule, f"the process that runs its cases {how}")

    def stop(self) -> None:
        self._stopped = True
        for supervisor in list(self._supervisors):
            supervisor.interrupt()
        for pool in list(self._inner):
            pool.stop()


_enclosing: ContextVar[_Pool | None] = ContextVar("pool", default=None)


@contextmanager
def stopped_on_leaving() -> Iterator[None]:
    """Ends the work that is started inside, also by way of `asyncio.to_thread`."""
    pool = _Pool()
    token = _enclosing.set(pool)
    try:
        yield
    finally:
        pool.stop()
        _enclosing.reset(token)


def verify(
    rules: RuleSet,
    *,
    examples: int = EXAMPLES,
    seed: int = 0,
    jobs: int | None = None,
    shrink: bool = True,
    timeout: float = 60,
    progress: Callable[[Verdict], object] | None = None,
    database: str | os.PathLike[str] | None = None,
) -> list[Verdict]:
    """Test each rule on graphs generated from its text. Returns a verdict per rule, in order.

    `examples` is the number of cases in which each rule should fire. The same `seed` gives the
    same verdicts with any number of `jobs`, which is one process per CPU by default. `timeout` is
    the seconds after which one case counts as hung. `progress` hears each verdict as it comes.
    `database` is a folder in which counterexamples are kept, to be tried first the next time.
    """
    check_arguments("verify", rules, jobs)
    _check_number("examples", examples, 1)
    _check_number("seed", seed, 0)
    check_timeout(timeout)
    folder = None if database is None else Path(database).absolute()

    def lost(rule: Rule, reason: str) -> Verdict:
        return Verdict(rule.name, "untested", str(rule.position), seed, reason)

    work = [TrialJob(rule, timeout, (), examples, seed, shrink, folder) for rule in rules]
    return run(f"{_IN_WORKER}:verify_rule", work, lost, jobs, progress)


def check_arguments(caller: str, rules: RuleSet, jobs: int | None) -> None:
    from rewrite_dsl.loading.ruleset import RuleSet

    if not isinstance(rules, RuleSet):
        kind = type(rules).__name__
        raise UsageError(f"{caller} takes the result of load_rules or parse_rules, not {kind}")
    _check_number("jobs", 1 if jobs is None else jobs, 1)


def _check_number(name: str, value: int, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise UsageError(f"{name} must be a whole number of {least} or more, not {value!r}")


def run(
    function: str,
    work: Sequence[Job],
    lost: Callable[[Rule, str], T],
    jobs: int | None,
    progress: Callable[[T], object] | None,
) -> list[T]:
    """What `module:function` makes of each job, or `lost` of one that ends its workers."""
    pool = _Pool()
    with ThreadPoolExecutor(jobs or processors()) as threads:
        try:
            futures = [threads.submit(pool.verdict, function, job, lost) for job in work]
            for future in as_completed(futures):
                if progress:
                    progress(future.result())
            return [future.result() for future in futures]
        finally:
            pool.stop()


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
