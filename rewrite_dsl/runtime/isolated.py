"""Sessions that live in a worker, so that a crash or hang is only a model that fails."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from rewrite_dsl.runtime import backends, installation, timing, worker
from rewrite_dsl.runtime.sessions import Crash, Feed, RunFailure
from rewrite_dsl.runtime.supervisor import Supervisor, check_timeout

_keys = itertools.count()


class Isolation(Supervisor):
    """The sessions of one task, which live in its worker."""

    def __init__(self, timeout: float, runtime: str = backends.REFERENCE) -> None:
        """`timeout` is the seconds that one model may take: too long to wait for twice."""
        check_timeout(timeout)
        super().__init__(timeout, retries_hangs=False)
        self.sessions = weakref.WeakValueDictionary[int, IsolatedSession]()
        self.runtime, self.backend = runtime, backends.named(runtime)  # for optimised sessions
        self.reference = backends.REFERENCE  # for the others

    def missing(self) -> tuple[str, ...]:
        """What to install and why, or nothing."""
        cause, backend = installation.missing(), backends.named(self.reference)
        if not cause and self.runtime != self.reference:
            cause, backend = self._import_error(), self.backend
        advice = f"install it with `pip install {backend.REQUIREMENT}`"
        return (f"{backend.NAME} is needed to run models; {advice}", cause) if cause else ()

    def _import_error(self) -> str:
        """Only the worker imports it, so the caller's process is left as it was."""
        try:
            return str(self.call(f"{__name__}:_import_error", self.runtime))
        except worker.Died as death:
            return f"importing it {death.how}"

    def ask(self, runtime: str, action: str, *arguments: Any) -> Any:
        live, self.at_work = set(self.sessions), backends.named(runtime).NAME
        try:
            reply = self.call(f"{__name__}:_serve", self.timeout, live, runtime, action, *arguments)
        except worker.Died as death:
            raise Crash(f"{self.at_work} {death.how}") from None
        if isinstance(reply, RunFailure):
            raise reply
        return reply

    def close(self) -> None:
        self.sessions.clear()
        if self._worker:
            with suppress(worker.Died):
                self.call(f"{__name__}:_open.clear")  # or an idle worker would keep their memory
        super().close()


class IsolatedSession:
    """It is opened on first use, and again after a crash. It closes when nothing refers to it."""

    def __init__(
        self,
        isolation: Isolation,
        source: Callable[[], AbstractContextManager[bytes | str]],
        *,
        traced: bool = False,
        **options: Any,
    ) -> None:
        """`options` are those of `Backend.open_session`."""
        self._isolation, self._source = isolation, source
        self._options, self._traced = options, traced
        is_optimised = options.get("optimised") or options.get("timed")
        self._ask = partial(
            isolation.ask, isolation.runtime if is_optimised else isolation.reference
        )
        self._key = next(_keys)
        self._worker: worker.Worker | None = None
        self._types: dict[str, str] = {}
        isolation.sessions[self._key] = self

    def load(self) -> dict[str, str]:
        """The type of each output, as schemas spell it."""
        home = self._isolation.worker
        if self._worker is not home:
            trace = str(home.folder / "trace") if self._traced else ""
            with self._source() as model:
                self._types = self._ask("open", self._key, model, self._options, trace)
            self._worker = home
        return self._types

    def run(self, feed: Feed) -> list[Any]:
        self.load()
        return list(self._ask("run", self._key, feed))

    def time_each(self, others: Sequence[IsolatedSession], feed: Feed, **how: int) -> list[float]:
        """One run of this session and of each other, as `timing.time_each` takes it."""
        for session in (self, *others):
            session.load()
        keys = [session._key for session in others]
        return list(self._ask("time", self._key, keys, feed, how))

    def node_times(self) -> dict[str, float]:
        """By name, what each node of a traced session took when it last ran. It ends the trace."""
        self.load()
        return dict(self._ask("trace", self._key))


# The rest runs in the worker.

_open: dict[int, backends.Session] = {}


def _serve(
    timeout: float, live: Collection[int], runtime: str, action: str, key: int = 0, *rest: Any
) -> Any:
    backend = backends.named(runtime)
    backend.load()  # before the clock starts
    worker.end_after(timeout)
    for closed in _open.keys() - live:
        del _open[closed]
    try:
        if action == "open":
            model, options, trace = rest
            _open[key] = backend.open_session(model, trace=trace, **options)
            return _open[key].types
        if action == "run":
            return _open[key].run(*rest)
        if action == "time":
            others, feed, how = rest
            calls = [partial(_open[k].run, feed) for k in (key, *others)]
            worker.end_after(timeout * len(calls))
            return timing.time_each(calls, **how)
        if action == "trace":
            return _open[key].node_times()
    except RunFailure as failure:
        return failure
    return None


def _import_error(runtime: str) -> str:
    try:
        backends.named(runtime).load()
    except ImportError as error:
        return str(error)
    return ""
