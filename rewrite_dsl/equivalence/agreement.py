"""Whether two sets of outputs are the same, up to the original's own rounding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import onnx

from rewrite_dsl.equivalence.rounding import Undefined, WideRun, smallest_normal
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure

_MARGIN = 4  # how many times the original's own error the replacement may be off
_SAMPLES = 12


class Agreement:
    """Compares the outputs of one pair of models, feed by feed."""

    def __init__(
        self,
        original: onnx.ModelProto,
        rewritten: onnx.ModelProto,
        slack: Mapping[str, float],
        tolerance: float,
    ) -> None:
        """`tolerance` is an absolute error to allow on top of rounding."""
        self._tolerance = tolerance
        self._models = original, rewritten
        self._slack = slack
        self.lossy: set[str] = set()  # operators that were excused for lost digits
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
            if old.dtype != new.dtype:
                return f"`{name}` was {old.dtype} and is now {new.dtype}"
            if old.shape != new.shape:
                return f"`{name}` had shape {list(old.shape)} and now has {list(new.shape)}"
        if all(old.tobytes() == new.tobytes() for old, new in zip(before, after, strict=True)):
            return None
        allowed: list[Array] = []
        # The allowance only grows, so most feeds are settled before its costly parts.
        for rounding in self._allowances(feed, before):
            allowed = [limit + self._tolerance for limit in rounding]
            if not any(wrong.any() for wrong in map(_beyond, before, after, allowed)):
                return None
        if self._is_kernel_error(feed, before, after, allowed):
            return None
        return next(filter(None, map(_describe, self._names, before, after, allowed)))

    def _allowances(self, feed: Feed, before: list[Array]) -> Iterator[list[Array]]:
        allowed = [_last_places(old) for old in before]
        yield allowed
        try:
            exact = self._original.exact(feed)
            allowed = _widened(allowed, before, exact)
            for sample in self._original.disturbed(feed, _SAMPLES, narrow=True):
                allowed = _widened(allowed, sample, exact)
                yield allowed
            yield _widened(allowed, before, self._original.exact(feed, reference=True))
        except RunFailure:
            return

    def _is_kernel_error(
        self, feed: Feed, before: list[Array], after: list[Array], allowed: list[Array]
    ) -> bool:
        """Whether the replacement is right in float64 and stable, so a kernel lost the digits.

        Sigmoid's, for one, is exact only to some decimals, however small the result.
        """

        def within(outputs: list[Array], limits: list[Array]) -> bool:
            return not any(wrong.any() for wrong in map(_beyond, before, outputs, limits))

        integers_only = [np.full(old.shape, np.inf) for old in before]
        try:
            if not within(after, integers_only) or not within(
                self._rewritten.exact(feed, reference=True), allowed
            ):
                return False
        except (RunFailure, Undefined):
            return False
        decimals = [
            np.maximum(a, _MARGIN * _last_places(np.ones_like(b)))
            for a, b in zip(allowed, before, strict=True)
        ]
        if within(after, decimals):
            return True
        lossy = set(traits.CANCELLING) & {node.op_type for node in self._models[1].graph.node}
        samples = list(self._rewritten.disturbed(feed, _SAMPLES)) if lossy else []
        if not samples or not all(within(sample, decimals) for sample in samples):
            return False
        self.lossy |= lossy
        return True


def _is_floating(array: Array) -> bool:
    return dtypes.from_numpy(array.dtype) in dtypes.FLOATING


def _last_places(array: Array) -> Array:
    if not _is_floating(array):
        return np.zeros(array.shape)
    dtype = dtypes.from_numpy(array.dtype)
    relative = _MARGIN * dtypes.epsilon(dtype)
    return np.asarray(np.abs(array.astype("d")) * relative + smallest_normal(dtype))


def _widened(allowed: list[Array], rounded: list[Array], exact: list[Array]) -> list[Array]:
    result = []
    for limit, one, other in zip(allowed, rounded, exact, strict=True):
        if _is_floating(one) and one.shape == other.shape == limit.shape:
            error = np.abs(one.astype("d") - other)
            limit = np.maximum(limit, _MARGIN * np.where(np.isnan(error), np.inf, error))
        result.append(limit)
    return result


def _beyond(old: Array, new: Array, allowed: Array) -> Array:
    """The elements that differ. A rule promises nothing where the original is not finite."""
    if not _is_floating(old):
        return np.asarray(old != new)
    wide = old.astype("d")
    close = np.abs(wide - new.astype("d")) <= allowed
    return np.asarray(np.isfinite(wide) & np.isfinite(allowed) & ~close)


def _describe(name: str, old: Array, new: Array, allowed: Array) -> str | None:
    wrong = np.argwhere(_beyond(old, new, allowed))
    if not len(wrong):
        return None
    at = tuple(map(int, wrong[0]))
    text = f"`{name}{list(at) if at else ''}` was {old[at]!s} and is now {new[at]!s}"
    if _is_floating(old):
        text += f"; rounding explains at most {float(allowed[at]):.2g}"
    return text
