"""onnxruntime's CPU provider."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from rewrite_dsl.runtime import sessions

NAME = REQUIREMENT = "onnxruntime"


def load() -> Any:
    return sessions.load_onnxruntime()


class Session:
    def __init__(self, model: bytes | str, **options: Any) -> None:
        self._session = sessions.open_session(model, large=True, **options)
        self.types = {value.name: value.type for value in self._session.get_outputs()}

    def run(self, feed: sessions.Feed) -> list[Any]:
        return sessions.run_session(self._session, feed)

    def node_times(self) -> dict[str, float]:
        path = Path(self._session.end_profiling())
        events = json.loads(path.read_text(errors="replace"), strict=False)
        path.unlink()
        return {e["name"].removesuffix("_kernel_time"): e.get("dur", 0) for e in events}


open_session = Session
