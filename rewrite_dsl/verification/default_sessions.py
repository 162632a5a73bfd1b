"""Faults that show only once onnxruntime's own optimiser has been over a model, as for users."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from rewrite_dsl.equivalence.agreement import Agreement
from rewrite_dsl.equivalence.values import other_form, same_bytes
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure, Runner

_WHEN = "with onnxruntime's default options"


class OptimiserFault(NamedTuple):
    reason: str
    outputs: list[Array] | None = None  # None if the model does not run


class DefaultSessions:
    def __init__(
        self, original: onnx.ModelProto, rewritten: onnx.ModelProto, agreement: Agreement
    ) -> None:
        self._original, self._rewritten = _Session(original), _Session(rewritten)
        self._agreement = agreement

    def fault(self, feed: Feed, before: list[Array], after: list[Array]) -> OptimiserFault | None:
        """One that the original does not have too. The outputs are those of unoptimised runs."""
        fault = self._fault_of(self._rewritten, feed, before, after)
        return None if not fault or self._fault_of(self._original, feed, before, before) else fault

    def _fault_of(
        self, session: _Session, feed: Feed, before: list[Array], accepted: list[Array]
    ) -> OptimiserFault | None:
        try:
            outputs = session.run(feed)
        except RunFailure as failure:
            return OptimiserFault(f"the rewritten model does not run {_WHEN}: {failure}")
        if same_bytes(accepted, outputs) and not any(map(other_form, accepted, outputs)):
            return None
        difference = self._agreement.difference(feed, before, outputs)
        return OptimiserFault(f"{_WHEN}, {difference}", outputs) if difference else None


class _Session:
    """It is opened when first needed, which the original's seldom is."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._runner: Runner | None = None

    def run(self, feed: Feed) -> list[Array]:
        self._runner = self._runner or sessions.load(self._model, optimised=True)
        return self._runner(feed)
