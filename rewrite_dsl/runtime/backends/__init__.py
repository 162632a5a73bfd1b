"""The runtimes that whole models can be run on. Each is one file, named after its target."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable
from typing import Any, Protocol, cast

from rewrite_dsl.errors import UsageError
from rewrite_dsl.language.checked import TargetDeclaration
from rewrite_dsl.runtime.sessions import Feed
from rewrite_dsl.targets.target import Target

REFERENCE = "onnxruntime"  # It alone can run a model node for node, as it is written.


class Session(Protocol):
    """Whatever fails raises a `RunFailure`."""

    types: dict[str, str]  # of each output, as schemas spell it

    def run(self, feed: Feed) -> list[Any]: ...

    def node_times(self) -> dict[str, float]:
        """By name, what each node of a traced session took when it last ran. It ends the trace."""


class Backend(Protocol):
    NAME: str  # as people write it
    REQUIREMENT: str  # what pip installs it by

    def load(self) -> Any:
        """Imports the runtime, or raises an `ImportError`."""

    def open_session(
        self,
        model: bytes | str,
        *,
        optimised: bool = False,
        timed: bool = False,
        threads: int = 1,
        trace: str = "",
    ) -> Session:
        """An `optimised` session is as users get it, and a `timed` one is that on `threads`.

        `trace` begins the name of a file that the session may keep its trace in.
        """


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def named(name: str) -> Backend:
    if name not in names():
        raise UsageError(f"models run on {' or '.join(names())}, not on {name!r}")
    return cast(Backend, importlib.import_module(f"{__name__}.{name}"))


def for_target(name: str, declared: Iterable[TargetDeclaration] = ()) -> str:
    """Where to run what was written for a target."""
    target = Target(name, declared)
    return target.runtime if target.extends_built_in and target.runtime in names() else REFERENCE
