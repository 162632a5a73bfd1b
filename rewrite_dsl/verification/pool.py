"""Verifies rules in worker processes, and replays a rule's cases past a model that ends one."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rewrite_dsl.errors import UsageError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.runtime import worker as workers
from rewrite_dsl.verification.verdict import Verdict

if TYPE_CHECKING:
    from rewrite_dsl.matching.ruleset import RuleSet

EXAMPLES = 150
MARK_SIZE = 8
_MOST_CRASHES = 4
_IN_WORKER = "rewrite_dsl.verification.worker"


@dataclass(frozen=True)
class Job:
    rule: Rule
    examples: int
    seed: int
    shrink: bool
    patience: float  # seconds that one case may take
    database: Path | None = None  # the folder of all rules' counterexamples
    fatal: tuple[tuple[bytes, str], ...] = ()  # marks of models that ended a worker, and how


def warm_up() -> None:
    """Start a worker now, to load its libraries while the caller loads the rules."""
    workers.give_back(workers.take("onnxruntime", _IN_WORKER))


class _Pool:
    """The workers of one call, which stop together if it is interrupted."""

    def __init__(self) -> None:
        self._busy: set[workers.Worker] = set()
        self._stopped = False

    def verdict(self, job: Job) -> Verdict:
        how = "was interrupted"
        while not self._stopped and len(job.fatal) < _MOST_CRASHES:
            worker = workers.take()
            self._busy.add(worker)
            path = worker.folder / "mark"
            path.write_bytes(bytes(MARK_SIZE))
            try:
                verdict: Verdict = worker.call(f"{_IN_WORKER}:verify_rule", job, str(path))
            except workers.Died as death:
                self._busy.discard(worker)
                mark = path.read_bytes()
                worker.close()
                how = death.how if any(mark) else f"{death.how} {death.last_words}".strip()
                if not any(mark) or mark in dict(job.fatal):
                    break
                # The next worker draws the same cases, and takes that model as one that fails.
                job = replace(job, fatal=(*job.fatal, (mark, how)))
            else:
                self._busy.discard(worker)
                workers.give_back(worker)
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
    database: str | os.PathLike[str] | None = None,
) -> list[Verdict]:
    """Test each rule on graphs generated from its text. Returns a verdict per rule, in order.

    `examples` is the number of cases in which each rule should fire. The same `seed` gives the
    same verdicts with any number of `jobs`, which is one process per CPU by default. `timeout` is
    the seconds after which one case counts as hung. `progress` hears each verdict as it comes.
    `database` is a folder in which counterexamples are kept, to be tried first the next time.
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
    folder = None if database is None else Path(database).absolute()
    pool = _Pool()
    with ThreadPoolExecutor(jobs) as threads:
        try:
            futures = [
                threads.submit(pool.verdict, Job(r, examples, seed, shrink, timeout, folder))
                for r in rules
            ]
            for future in as_completed(futures):
                if progress:
                    progress(future.result())
            return [future.result() for future in futures]
        finally:
            pool.stop()


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
