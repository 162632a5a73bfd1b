"""OpenVINO's CPU plugin. It always optimises a model, and keeps no trace of its nodes."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from rewrite_dsl.runtime.sessions import Feed, RunFailure

NAME = "OpenVINO"
REQUIREMENT = "openvino"

_TYPE_NAMES = {"f32": "float", "f64": "double", "boolean": "bool"}
_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_SOURCE_LOCATION = re.compile(r"(?:Exception from|Check '.*' failed at) \S+:\d+:?")


@cache
def load() -> Any:
    # `openvino` imports its converter if it can, and that reports each import to Intel.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino.tools.ovc", None)
    import openvino

    return openvino.Core()


class Session:
    def __init__(
        self, model: bytes | str, *, timed: bool = False, threads: int = 1, **_: Any
    ) -> None:
        # On some processors it would compute in 16 bits, which hides errors of that size.
        options: dict[str, Any] = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        if timed:
            options["INFERENCE_NUM_THREADS"] = threads
        core = load()
        with _failures():
            compiled = core.compile_model(core.read_model(model), "CPU", options)
            self._request = compiled.create_infer_request()
        self._inputs = {name for port in compiled.inputs for name in port.names}
        self._outputs = compiled.outputs
        self.types = {name: _type_of(port) for port in self._outputs for name in port.names}

    def run(self, feed: Feed) -> list[Any]:
        """It drops an input that nothing reads, and refuses to be given one."""
        with _failures():
            results = self._request.infer({name: feed[name] for name in self._inputs & feed.keys()})
            return [results[port] for port in self._outputs]

    def node_times(self) -> dict[str, float]:
        raise RunFailure(f"{NAME} does not tell which nodes ran")


open_session = Session


def _type_of(port: Any) -> str:
    short = port.element_type.get_type_name()
    name = re.sub(r"^(?:b?f|i|u)(?=\d)", lambda kind: _KINDS[kind[0]], short)
    return f"tensor({_TYPE_NAMES.get(short, name)})"


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no narrower base class
        raise RunFailure(" ".join(_SOURCE_LOCATION.sub("", str(error)).split())[:600]) from None
