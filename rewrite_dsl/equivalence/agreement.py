"""Whether two small models give the same outputs, each element up to its own rounding."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from rewrite_dsl.equivalence.excuses import Excuse, Ground
from rewrite_dsl.equivalence.halves import has_halves
from rewrite_dsl.equivalence.tolerance import MARGIN, Terms, Tolerance, Within
from rewrite_dsl.equivalence.values import is_floating, other_form, same_bytes
from rewrite_dsl.equivalence.wide_run import Undefined, WideRun
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure

_SAMPLES, _FURTHER_SAMPLES = range(12), range(12, 36)  # their seeds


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
        # The tolerance of the last outputs, as those may be compared with several others.
        self._before: list[Array] | None = None
        self._limits: list[Tolerance] = []
        self._unseen: Iterator[tuple[list[Array], list[Array]]] = iter(())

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
        if before is not self._before:
            pairs = zip(self._names, before, strict=True)
            self._limits = [Tolerance(name, old, self._terms) for name, old in pairs]
            self._before, self._unseen = before, self._roundings(feed, before, self._limits)
        limits = self._limits
        seen, after = after, list(map(_saturated, after, before))
        if _admit(limits, after):
            return None
        # The tolerance only grows, so most feeds are settled before its costly parts.
        for rounded, exact in self._unseen:
            for limit, one, other in zip(limits, rounded, exact, strict=True):
                limit.observe(one, other)
            if _admit(limits, after):
                return None
        if self._has_lost_digits(feed, after, limits):
            return None
        measures = (m for limit, new in zip(limits, seen, strict=True) for m in limit.measure(new))
        return next(f"`{measure.name}` {measure.fault}" for measure in measures if measure.fault)

    def _roundings(
        self, feed: Feed, before: list[Array], limits: list[Tolerance]
    ) -> Iterator[tuple[list[Array], list[Array]]]:
        """Outputs with the errors that right kernels may make, and without."""
        with contextlib.suppress(RunFailure):
            exact = self._original.exact(feed)
            yield before, exact
            for sample in self._original.disturbed(feed, _SAMPLES):
                yield sample, exact
            yield before, self._original.exact(feed, reference=True)
            meant = self._meant(feed, limits)
            for sample in self._rewritten.approximated(feed, _SAMPLES) if meant else ():
                yield sample, meant or exact
            # Near a kink or a tie, as in Relu or a steep Softmax, only an error that crosses it
            # shows. So these runs have the margin in their errors, and not in what they give.
            if meant or has_halves(self._models[0]):
                for sample in self._original.disturbed(feed, _FURTHER_SAMPLES, MARGIN):
                    yield list(map(_without_margin, sample, exact)), exact

    def _meant(self, feed: Feed, limits: list[Tolerance]) -> list[Array] | None:
        """The replacement's outputs in float64, if those are right."""
        with contextlib.suppress(RunFailure, Undefined):
            outputs = self._rewritten.exact(feed, reference=True)
            return outputs if _admit(limits, outputs) else None
        return None

    def _has_lost_digits(self, feed: Feed, after: list[Array], limits: list[Tolerance]) -> bool:
        """Whether the replacement is right and stable, but has a kernel that is known to cancel."""
        lossy = set(traits.CANCELLING) & {node.op_type for node in self._models[1].graph.node}
        # No margin admits another whole number.
        if not (lossy and _admit(limits, after, math.inf) and self._meant(feed, limits)):
            return False
        samples = list(self._rewritten.disturbed(feed, _SAMPLES[::3]))
        if not samples or not all(_admit(limits, sample, MARGIN**2) for sample in samples):
            return False
        self.excused[Excuse(Ground.LOST_DIGITS, " or ".join(sorted(lossy)))] += 1
        return True


def _admit(limits: list[Tolerance], outputs: list[Array], epsilons: float = 0) -> bool:
    return all(limit.admits(x, epsilons) for limit, x in zip(limits, outputs, strict=True))


def _saturated(new: Array, old: Array) -> Array:
    """At the end of a type's range, an error in the last place gives an infinity."""
    if not (isinstance(new, np.ndarray) and is_floating(new) and np.isinf(new).any()):
        return new
    highest = dtypes.finite_range(dtypes.from_numpy(new.dtype))[1]
    is_near = np.isfinite(old) & (np.abs(old.astype("d")) > highest / 2)
    return np.where(is_near, np.clip(new, -highest, highest), new).astype(new.dtype)


def _without_margin(sample: Any, exact: Any) -> Any:
    if isinstance(exact, list):
        return list(map(_without_margin, sample, exact))
    is_comparable = is_floating(exact) and sample.shape == exact.shape
    return np.asarray(exact + (sample - exact) / MARGIN) if is_comparable else exact
