"""Sessions that live in a worker, so that a crash or hang is only a model that fails."""

from __future__ import annotations

import itertools
import json
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rewrite_dsl.runtime import sessions, timing, worker
from rewrite_dsl.runtime.sessions import Crash, Feed, RunFailure
from rewrite_dsl.runtime.supervisor import Supervisor, check_timeout

_keys = itertools.count()


class Isolation(Supervisor):
    """The sessions of one task, which live in its worker."""

    def __init__(self, timeout: float) -> None:
        """`timeout` is the seconds that one model may take: too long to wait for twice."""
        check_timeout(timeout)
        super().__init__(timeout, retries_hangs=False)
        self.sessions = weakref.WeakValueDictionary[int, IsolatedSession]()

    def ask(self, action: str, *arguments: Any) -> Any:
        live = set(self.sessions)
        try:
            reply = self.call(f"{__name__}:_serve", self.timeout, live, action, *arguments)
        except worker.Died as death:
            raise Crash(f"onnxruntime {death.how}") from None
        if isinstance(reply, RunFailure):
            raise reply
        return reply

    def close(self) -> None:
        self.sessions.clear()
        if self._worker:
            with suppress(Crash):
                self.ask("")  # the worker drops the sessions, and their memory
        super().close()


class IsolatedSession:
    """It is opened on first use, and again after a crash. It closes when nothing refers to it."""

    def __init__(
        self,
        isolation: Isolation,
        source: Callable[[], AbstractContextManager[bytes | str]],
        *,
        traced: bool = False,
        **options: bool,
    ) -> None:
        """`options` are those of `sessions.open_session`."""
        self._isolation, self._source = isolation, source
        self._options, self._traced = options, traced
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
                self._types = self._isolation.ask("open", self._key, model, self._options, trace)
            self._worker = home
        return self._types

    def run(self, feed: Feed) -> list[Any]:
        self.load()
        return list(self._isolation.ask("run", self._key, feed))

    def time_beside(
        self, others: Sequence[IsolatedSession], feed: Feed, seconds: float
    ) -> list[list[float]]:
        """For each round, the seconds that this session and each of the others took."""
        for session in (self, *others):
            session.load()
        keys = [session._key for session in others]
        return list(self._isolation.ask("time", self._key, keys, feed, seconds))

    def node_times(self) -> dict[str, float]:
        """By name, what each node of a traced session took when it last ran. It ends the trace."""
        self.load()
        return dict(self._isolation.ask("trace", self._key))


# The rest runs in the worker.

_open: dict[int, Any] = {}


def _serve(timeout: float, live: Collection[int], action: str, key: int = 0, *rest: Any) -> Any:
    sessions.load_onnxruntime()  # before the clock starts
    worker.end_after(timeout)
    for closed in _open.keys() - live:
        del _open[closed]
    try:
        if action == "open":
            model, options, trace = rest
            _open[key] = sessions.open_session(model, large=True, trace=trace, **options)
            return {value.name: value.type for value in _open[key].get_outputs()}
        if action == "run":
            return sessions.run_session(_open[key], *rest)
        if action == "time":
            others, feed, seconds = rest
            calls = [partial(sessions.run_session, _open[k], feed) for k in (key, *others)]
            worker.end_after(seconds + timeout * timing.fewest_calls(len(calls)))
            return timing.in_turns(calls, seconds)
        if action == "trace":
            path = Path(_open[key].end_profiling())
            events = json.loads(path.read_text(errors="replace"), strict=False)
            path.unlink()
            return {e["name"].removesuffix("_kernel_time"): e.get("dur", 0) for e in events}
    except RunFailure as failure:
        return failure
    return None
