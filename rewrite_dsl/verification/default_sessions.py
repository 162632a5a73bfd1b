"""Faults that show only once onnxruntime's own optimiser has been over a model, as for users."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from rewrite_dsl.equivalence.agreement import Agreement
from rewrite_dsl.equivalence.excuses import Excuse, Ground
from rewrite_dsl.equivalence.values import other_form, same_bytes
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure, Runner

_DEFAULTS = "onnxruntime's default options"
_WHEN = f"with {_DEFAULTS}"


class OptimiserFault(NamedTuple):
    reason: str
    outputs: list[Array] | None = None  # None if the model does not run


class DefaultSessions:
    def __init__(
        self, original: onnx.ModelProto, rewritten: onnx.ModelProto, agreement: Agreement
    ) -> None:
        self._original, self._rewritten = original, rewritten
        self._runners: dict[int, Runner] = {}  # opened when needed, which the original's seldom is
        self._agreement = agreement

    def fault(self, feed: Feed, before: list[Array], after: list[Array]) -> OptimiserFault | None:
        """One that the original does not have too. The outputs are those of unoptimised runs."""
        fault = self._fault_of(self._rewritten, feed, before, after)
        if fault and self._fault_of(self._original, feed, before, before):
            self._agreement.excused[Excuse(Ground.OPTIMISER, _DEFAULTS)] += 1
            return None
        return fault

    def _fault_of(
        self, model: onnx.ModelProto, feed: Feed, before: list[Array], accepted: list[Array]
    ) -> OptimiserFault | None:
        try:
            if id(model) not in self._runners:
                self._runners[id(model)] = sessions.load(model, optimised=True)
            outputs = self._runners[id(model)](feed)
        except RunFailure as failure:
            return OptimiserFault(f"the rewritten model does not run {_WHEN}: {failure}")
        if same_bytes(accepted, outputs) and not any(map(other_form, accepted, outputs)):
            return None
        difference = self._agreement.difference(feed, before, outputs)
        return OptimiserFault(f"{_WHEN}, {difference}", outputs) if difference else None
