"""Whether two small models give the same outputs, each element up to its own rounding."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

import onnx

from rewrite_dsl.equivalence.excuses import Excuse, Ground
from rewrite_dsl.equivalence.tolerance import MARGIN, Terms, Tolerance, Within
from rewrite_dsl.equivalence.values import other_form, same_bytes
from rewrite_dsl.equivalence.wide_run import Undefined, WideRun
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure

_SAMPLES = 12


class Agreement:
    """Compares the outputs of one pair of models, feed by feed."""

    def __init__(
        self,
        original: onnx.ModelProto,
        rewritten: onnx.ModelProto,
        slack: Mapping[str, float],
        absolute: float = 0,
        relative: float = 0,
    ) -> None:
        """`absolute` and `relative` are the error that the rule declares."""
        self._terms = Terms(within=Within(absolute, relative))
        self._models = original, rewritten
        self._slack = slack
        self.excused: Counter[Excuse] = Counter()
        self._names = [output.name for output in original.graph.output]

    @cached_property
    def _original(self) -> WideRun:
        return WideRun(self._models[0], self._slack)

    @cached_property
    def _rewritten(self) -> WideRun:
        return WideRun(self._models[1], {})

    def difference(self, feed: Feed, before: list[Array], after: list[Array]) -> str | None:
        """The first difference. Raises `Undefined` where the original has no defined value."""
        for name, old, new in zip(self._names, before, after, strict=True):
            if fault := other_form(old, new):
                return f"`{name}` {fault}"
        if same_bytes(before, after):
            return None
        limits = [Tolerance(n, x, self._terms) for n, x in zip(self._names, before, strict=True)]
        if _admit(limits, after):
            return None
        # The tolerance only grows, so most feeds are settled before its costly parts.
        for rounded, exact in self._roundings(feed, before):
            for limit, one, other in zip(limits, rounded, exact, strict=True):
                limit.observe(one, other)
            if _admit(limits, after):
                return None
        if self._is_kernel_error(feed, after, limits):
            return None
        measures = (m for limit, new in zip(limits, after, strict=True) for m in limit.measure(new))
        return next(f"`{measure.name}` {measure.fault}" for measure in measures if measure.fault)

    def _roundings(
        self, feed: Feed, before: list[Array]
    ) -> Iterator[tuple[list[Array], list[Array]]]:
        """The original's outputs with rounding errors, and without."""
        with contextlib.suppress(RunFailure):
            exact = self._original.exact(feed)
            yield before, exact
            for sample in self._original.disturbed(feed, _SAMPLES, narrow=True):
                yield sample, exact
            yield before, self._original.exact(feed, reference=True)

    def _is_kernel_error(self, feed: Feed, after: list[Array], limits: list[Tolerance]) -> bool:
        """Whether the replacement is right in float64 and stable, so a kernel lost the digits.

        Sigmoid's, for one, is exact only to some decimals, however small the result.
        """
        try:
            if not _admit(limits, after, math.inf):  # a whole number differs
                return False
            if not _admit(limits, self._rewritten.exact(feed, reference=True)):
                return False
        except (RunFailure, Undefined):
            return False
        decimals = MARGIN * MARGIN
        if _admit(limits, after, decimals):
            return True
        lossy = set(traits.CANCELLING) & {node.op_type for node in self._models[1].graph.node}
        samples = list(self._rewritten.disturbed(feed, _SAMPLES)) if lossy else []
        if not samples or not all(_admit(limits, sample, decimals) for sample in samples):
            return False
        self.excused[Excuse(Ground.LOST_DIGITS, " or ".join(sorted(lossy)))] += 1
        return True


def _admit(limits: list[Tolerance], outputs: list[Array], epsilons: float = 0) -> bool:
    return all(limit.admits(x, epsilons) for limit, x in zip(limits, outputs, strict=True))
