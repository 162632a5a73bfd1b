"""The policy for workers that crash or hang: a few are replaced, and then the task is given up."""

from __future__ import annotations

from typing import Any

from rewrite_dsl.errors import UsageError
from rewrite_dsl.runtime import worker as workers

_MOST_DEATHS = 4


class GaveUp(Exception):
    """Further workers would only cost time."""


def check_timeout(timeout: float) -> None:
    if not timeout > 0:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}")


class Supervisor:
    """Has one worker at a time for one task: a rule to test, or two models to compare."""

    def __init__(self, timeout: float, *, retries_hangs: bool = True) -> None:
        """`timeout` is the seconds after which the task lets its worker end as hung."""
        self.timeout, self._retries_hangs = timeout, retries_hangs
        self._worker: workers.Worker | None = None
        self._lives, self._last_death = _MOST_DEATHS, ""
        self.at_work = "onnxruntime"  # the runtime that a death is put down to

    @property
    def worker(self) -> workers.Worker:
        """The one that the next call goes to."""
        if not self._lives:
            raise GaveUp(self._last_death)
        self._worker = self._worker or workers.take()
        return self._worker

    def call(self, function: str, *arguments: Any) -> Any:
        """What `module:function` returns. After `Died`, the next call gets a new worker."""
        busy = self.worker
        try:
            return busy.call(function, *arguments)
        except BaseException as error:  # after an interrupt too, as its answer is still to come
            self._worker = None
            busy.close()
            if isinstance(error, workers.Died):
                hangs = error.how == "hangs"
                error.how += f" (no answer in {self.timeout:g} s)" * hangs
                self._lives = 0 if hangs and not self._retries_hangs else self._lives - 1
                self._last_death = f"{self.at_work} {error.how}"
            raise

    def forgive(self) -> None:
        """For a task that expects some of its models to crash or hang."""
        self._lives = _MOST_DEATHS

    def interrupt(self) -> None:
        """Ends the call that another thread is in."""
        if busy := self._worker:
            busy.process.kill()

    def close(self) -> None:
        idle, self._worker = self._worker, None
        if idle:
            workers.give_back(idle)
