"""What `optimize` returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import IO, TYPE_CHECKING, NamedTuple

from onnx import ModelProto, ValueInfoProto

from rewrite_dsl.engine.report import Report
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.storage import StoredModel, open_model
from rewrite_dsl.loading.ruleset import RuleSet

if TYPE_CHECKING:
    from rewrite_dsl.comparison.feeds import GivenInputs
    from rewrite_dsl.comparison.result import Comparison


class Origin(NamedTuple):
    """What a result is checked against."""

    model: StoredModel  # fixed and cut as the result is, and otherwise as it was given
    rule_sets: tuple[RuleSet, ...]  # of the run, after those of the runs that led to `model`
    trust_shapes: bool = False
    unread: Sequence[ValueInfoProto] = ()  # inputs of `model` that the result has lost


class Result:
    """An optimised model and the report of how it came about."""

    def __init__(self, stored: StoredModel, report: Report, origin: Origin) -> None:
        self._stored, self._origin = stored, origin
        self.report = report

    @cached_property
    def model(self) -> ModelProto:
        """The whole model in memory. `save` needs no such copy of the weights."""
        return self._stored.to_proto()

    def save(self, path: str | os.PathLike[str] | IO[bytes], *, external_data: bool = False) -> int:
        """Write the model atomically, with any changes that were made to `model`.

        `external_data` puts the weights in a file of their own. Returns the bytes of both files.
        A binary stream gets the whole model, and stays open.
        """
        stored = open_model(self.model) if "model" in vars(self) else self._stored
        if isinstance(path, str | os.PathLike):
            return stored.save(path, external_data=external_data)
        if external_data:
            raise UsageError("a stream has no external data; save to a path")
        return stored.write(path)

    def check(
        self,
        *,
        inputs: GivenInputs | Iterable[GivenInputs] = (),
        dims: Mapping[str, int] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        seed: int = 0,
        names_apart: bool | None = None,
        timeout: float | None = None,
        time: bool = False,
        external_data: bool = False,
        folder: str | os.PathLike[str] | None = None,
    ) -> Comparison:
        """Compare what `save` would write with the model that was optimised, as `--check` does.

        The keywords are those of `compare`; `names_apart` holds unless the run trusted shapes.
        The result is saved for the time being, with `external_data`, in `folder` or else in the
        system's temporary one.
        """
        from rewrite_dsl.comparison.rewritten import check

        original, rule_sets, trust_shapes, unread = self._origin
        result = self._opened()
        result.proto.graph.input.extend(unread)
        return check(
            original.with_skeleton(original.proto),
            result,
            self.report,
            rule_sets,
            inputs=inputs,
            dims=dims,
            rtol=rtol,
            atol=atol,
            seed=seed,
            names_apart=not trust_shapes if names_apart is None else names_apart,
            timeout=timeout,
            time=time,
            external_data=external_data,
            folder=folder,
        )

    def _opened(self) -> StoredModel:
        """A copy for a further run, which shares the weights."""
        return open_model(self.model) if "model" in vars(self) else self._stored.fork()
