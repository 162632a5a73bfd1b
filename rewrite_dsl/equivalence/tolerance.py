"""How far a result may be from the original's: `atol + rtol * |original|`.

`rtol` is a few last places. `atol` is `MARGIN` times what rounding does to the original, plus
what rules declare with `within`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rewrite_dsl.equivalence import values
from rewrite_dsl.equivalence.channels import Channels
from rewrite_dsl.equivalence.rounding import last_places
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import Array

MARGIN = 4
_LONG_VECTOR = 64  # elements, from which on the norm of their errors varies little
_TELLING = 1 / 20  # of a result's largest magnitude; a wider tolerance would admit a wrong result


class Within(NamedTuple):
    """The error that a rule declares."""

    absolute: float = 0
    relative: float = 0  # on top, as a share of the result's largest magnitude


NO_ERROR = Within()


@dataclass(frozen=True, slots=True)
class Measure:
    """One tensor in both models. `fault` is empty if they agree."""

    name: str
    fault: str = ""
    error: float = 0
    atol: float | None = None  # None for types that do not round
    rtol: float = 0
    magnitude: float = 0
    ties: int = 0  # whole numbers that differ, as they do under rounding in the original
    is_all_nan: bool = False
    is_blurred: bool = False  # it changed, and rounding alone moves it by much of its size

    @property
    def doubt(self) -> str:
        """Why agreement here would prove nothing."""
        if self.is_all_nan:
            return "it is all NaN in both models"
        if self.is_blurred and self.atol is not None:
            return f"rounding alone allows {self.atol:.2g} in values up to {self.magnitude:.2g}"
        return "rounding alone changes most of it" * self.is_blurred

    @property
    def share(self) -> float:
        """How much of the tolerance the difference takes, roughly."""
        return self.error / ((self.atol or 0) + self.rtol * self.magnitude or 1)


@dataclass(frozen=True, slots=True)
class Terms:
    """What a caller knows beyond the values themselves."""

    # A whole model is sampled too seldom to bound each element, so its tensors get one bound each.
    # It must also keep its NaNs and infinities, for which a single rule promises nothing.
    whole_model: bool = False
    by_channel: bool = False  # each channel gets a bound of its own
    # Instead, the L2 norm of the difference is bounded too, which shows a small error everywhere.
    as_vector: bool = False
    within: Within = NO_ERROR
    rtol: float | None = None
    atol: float | None = None
    dtype: int = 0  # of a result that arrives in a wider type than its own
    usual_size: float = 0  # of the result, on other inputs


class Tolerance:
    """For one result of the original. It widens as it is shown how far that result can move."""

    def __init__(self, name: str, original: Any, terms: Terms) -> None:
        self._name, self._original = name, original
        self._bounds = {k: _Bound(k, leaf, terms) for k, leaf in values.leaves(name, original)}

    def observe(self, moved: Any, start: Any = None, *, declared: bool = False) -> None:
        """Rounding took the result from `start` to `moved`, or else a `declared` error did."""
        starts = dict(values.leaves(self._name, self._original if start is None else start))
        for key, leaf in values.leaves(self._name, moved):
            bound = self._bounds.get(key)
            if bound and key in starts and leaf.shape == starts[key].shape == bound.a.shape:
                bound.observe(values.distance(starts[key], leaf), declared)

    def admits(self, other: Any, epsilons: float = 0) -> bool:
        """Whether it is near enough, in whatever float type, given at least this `atol`."""
        found = dict(values.leaves(self._name, other))
        return found.keys() == self._bounds.keys() and all(
            found[key].shape == bound.a.shape and not bound.measure(found[key], epsilons).fault
            for key, bound in self._bounds.items()
        )

    def measure(self, other: Any) -> list[Measure]:
        if fault := values.other_form(self._original, other):
            return [Measure(self._name, fault)]
        return [self._bounds[key].measure(leaf) for key, leaf in values.leaves(self._name, other)]


class _Bound:
    def __init__(self, name: str, a: Array, terms: Terms) -> None:
        self.a, self._name, self._terms = a, name, terms
        self._is_float = values.is_floating(a)
        is_number = self._is_float or a.dtype.kind in "iu"
        self._size = values.sizes(a) if is_number else np.zeros(a.shape)
        self._magnitude = float(self._size.max(initial=0))
        self._within = is_number * (terms.within.absolute + terms.within.relative * self._magnitude)
        self._moved: Any = 0.0  # by rounding, beyond what `rtol` covers
        self._moved_norm = 0.0
        self._declared = 0.0  # by declared errors further up
        self._flips = self._declared_flips = 0  # the most whole numbers that each of those changed
        self._epsilon = self._rtol = self._floor = self._smallest = 0.0
        self._channels: Channels | None = None
        if self._is_float:
            dtype = terms.dtype if terms.dtype in dtypes.FLOATING else dtypes.from_numpy(a.dtype)
            self._epsilon = dtypes.epsilon(dtype)
            self._rtol, self._floor = MARGIN * self._epsilon, dtypes.smallest_normal(dtype)
            if terms.whole_model:
                # Its samples leave out the last operator's own error, and that kernels such as
                # Sigmoid's are accurate to their range and not to each small result.
                self._rtol *= max(1, last_places(dtype))
                self._floor = 2 * self._epsilon * max(values.ordinary_size(a), terms.usual_size)
                if terms.as_vector:
                    self._smallest = dtypes.smallest_normal(dtype)
                    self._floor += self._smallest
                elif terms.by_channel:
                    self._channels = Channels(self._size, self._epsilon, terms.usual_size)

    def observe(self, gap: Array, declared: bool) -> None:
        beyond = np.maximum(gap - self._rtol / MARGIN * self._size, 0)
        if not self._terms.whole_model:
            # A rule has to keep a whole number even where rounding could change it.
            self._moved = np.maximum(self._moved, beyond) if self._is_float else 0.0
        elif declared:
            self._declared = max(self._declared, _largest_finite(gap))
            self._declared_flips = max(self._declared_flips, int(np.count_nonzero(gap)))
        else:
            self._moved = max(self._moved, _largest_finite(beyond))
            self._flips = max(self._flips, int(np.count_nonzero(gap)))
            if self._channels:
                self._channels.observe(beyond)
            else:
                self._moved_norm = max(self._moved_norm, _norm(gap))

    def measure(self, b: Array, epsilons: float = 0) -> Measure:
        gap = values.distance(self.a, b)
        if self._is_float:
            return self._floats(b, gap, epsilons)
        wrong = gap > self._within
        count = int(np.count_nonzero(wrong))
        is_near = gap.max(initial=0) <= MARGIN * self._moved + self._declared + self._within
        if is_near and count <= 2 * (self._flips + self._declared_flips):
            return Measure(
                self._name, ties=count, is_blurred=count > 0 and 2 * self._flips >= b.size
            )
        return Measure(self._name, values.other_elements(self.a, b, wrong, int(np.argmax(gap))))

    def _floats(self, b: Array, gap: Array, epsilons: float) -> Measure:
        a, terms = self.a, self._terms
        rtol = self._rtol if terms.rtol is None else terms.rtol
        rounding = np.maximum(MARGIN * self._moved + self._floor, epsilons * self._epsilon)
        own = rounding
        if self._channels and gap.any() and not self._blurs(float(rounding)):  # else parts decide
            own = self._channels.bounds(MARGIN, float(rounding))
        atol = (own if terms.atol is None else terms.atol) + self._within + self._declared
        allowed = np.asarray(atol + rtol * self._size)
        wrong = gap > allowed
        if not terms.whole_model:
            wrong &= np.isfinite(a)
        fault = ""
        if wrong.any():
            worst = int(np.argmax(np.where(wrong, gap, 0) - np.where(wrong, allowed, 0)))
            cause = "rounding explains"
            if self._within or self._declared or (terms.atol, terms.rtol) != (None, None):
                cause = "the tolerance is"
            fault = values.other_elements(a, b, wrong, worst)
            fault += f"; {cause} at most {allowed.flat[worst]:.2g}"
        elif terms.as_vector and a.size >= _LONG_VECTOR and not (self._within or self._declared):
            fault = self._vector_fault(gap)
        whole = (rounding if terms.atol is None else terms.atol) + self._within + self._declared
        error, widest = _largest_finite(gap), _largest_finite(np.asarray(whole))
        return Measure(
            self._name,
            fault,
            error,
            widest,
            rtol,
            self._magnitude,
            is_all_nan=bool(a.size and np.isnan(a).all()),
            is_blurred=bool(
                error and terms.whole_model and terms.atol is None and self._blurs(float(rounding))
            ),
        )

    def _vector_fault(self, gap: Array) -> str:
        size, error = _norm(self._size), _norm(gap)
        least = self._epsilon * size + self._smallest * gap.size**0.5
        allowed = MARGIN * self._moved_norm + 2 * least
        if error <= allowed or not size:
            return ""
        return (
            f"is off by {error / size:.2g} of its L2 norm; rounding explains {allowed / size:.2g}"
        )

    def _blurs(self, atol: float) -> bool:
        size = self._size[self._size < dtypes.finite_range(dtypes.FLOAT32)[1] ** 0.5]  # no fills
        return bool(size.size and atol >= _TELLING * size.max())


def _norm(array: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(array[np.isfinite(array)]))


def _largest_finite(array: Array) -> float:
    return float(np.max(array, initial=0, where=np.isfinite(array)))
