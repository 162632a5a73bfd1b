"""Tolerances, and whether two results agree within them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MARGIN = 4  # times the furthest that jolts moved the original
_FILL = 9000  # masks are filled with -10000 or beyond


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
    doubt: str = ""  # why agreement here would prove nothing

    @property
    def share(self) -> float:
        """How much of the tolerance the difference takes, roughly."""
        return self.error / ((self.atol or 0) + self.rtol * self.magnitude or 1)


def leaves(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The tensors inside a tensor, sequence, map or optional."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(f"{name}[{key!r}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(f"{name}[{index}]", item)
    elif value is not None:
        # The numbers in onnxruntime's maps are float32.
        yield name, np.asarray(value, np.float32 if isinstance(value, float) else None)


class Judge:
    """Compares one value of A with B's. It grows more lenient as it sees A move under jolts."""

    def __init__(
        self,
        name: str,
        a: Any,
        b: Any,
        rtol: float | None,
        atol: float | None,
        epsilon: float,
        usual_size: float,
    ) -> None:
        self._name, self._atol, self._usual_size = name, atol, usual_size
        self._a, self._b = dict(leaves(name, a)), dict(leaves(name, b))
        self._forms = _form(a), _form(b)
        self._epsilon = {
            key: max(epsilon, float(np.finfo(leaf.dtype).eps))
            for key, leaf in self._a.items()
            if leaf.dtype.kind == "f"
        }
        self._own_rtol = {key: _default_rtol(gap) for key, gap in self._epsilon.items()}
        self._rtol = rtol
        self._moved = dict.fromkeys(self._a, 0.0)  # a distance for floats, else a count
        self._reach = dict.fromkeys(self._a, 0.0)  # how far whole numbers moved

    def observe(self, jolted: Any) -> None:
        for key, leaf in leaves(self._name, jolted):
            a = self._a.get(key)
            if a is None or a.shape != leaf.shape or not a.size:
                continue
            if key in self._own_rtol:
                # What the relative tolerance covers must not widen the absolute one.
                excess = _distance(a, leaf) - self._own_rtol[key] / MARGIN * _finite_size(a)
                moved = float(excess.max())
            else:
                moved = float(np.count_nonzero(a != leaf))
                if moved and a.dtype.kind in "iu":
                    self._reach[key] = max(self._reach[key], float(_distance(a, leaf).max()))
            self._moved[key] = max(self._moved[key], moved)

    def measure(self) -> list[Measure]:
        was, now = self._forms
        if was != now or self._a.keys() != self._b.keys():
            fault = f"is {was} in A and {now} in B" if was != now else "has other keys in B"
            return [Measure(self._name, fault)]
        return [self._measure(key, a, self._b[key]) for key, a in self._a.items()]

    def _measure(self, key: str, a: Array, b: Array) -> Measure:
        if a.dtype != b.dtype:
            return Measure(key, f"is {a.dtype.name} in A and {b.dtype.name} in B")
        if a.shape != b.shape:
            return Measure(key, f"has shape {list(a.shape)} in A and {list(b.shape)} in B")
        return self._floats(key, a, b) if key in self._own_rtol else self._exact(key, a, b)

    def _exact(self, key: str, a: Array, b: Array) -> Measure:
        wrong = np.asarray(a != b)
        count = int(np.count_nonzero(wrong))
        if not count:
            return Measure(key)
        is_near = not self._reach[key] or _distance(a, b).max() <= MARGIN * self._reach[key]
        if is_near and count <= 2 * self._moved[key]:
            unstable = 2 * self._moved[key] >= a.size
            doubt = "rounding alone changes most of it" if unstable else ""
            return Measure(key, ties=count, doubt=doubt)
        return Measure(key, _describe(a, b, wrong, int(np.argmax(wrong))))

    def _floats(self, key: str, a: Array, b: Array) -> Measure:
        rtol = self._own_rtol[key] if self._rtol is None else self._rtol
        atol = self._atol
        if atol is None:
            # Kernels such as Sigmoid's are accurate to their range, not to each small result.
            floor = 2 * self._epsilon[key] * max(ordinary_size(a), self._usual_size)
            atol = MARGIN * self._moved[key] + floor
        size, distance = _finite_size(a), _distance(a, b)
        error, magnitude = float(distance.max(initial=0)), float(size.max(initial=0))
        special = ~(np.isfinite(a) & np.isfinite(b)) & (a != b) & ~(np.isnan(a) & np.isnan(b))
        excess = distance - (atol + rtol * size)
        fault = doubt = ""
        if special.any():
            fault = _describe(a, b, special, int(np.argmax(special)))
        elif (excess > 0).any():
            fault = _describe(a, b, excess > 0, int(np.argmax(excess)))
            fault += f" (tolerance: atol {atol:.2g}, rtol {rtol:.2g})"
        elif a.size and np.isnan(a).all():
            doubt = "it is all NaN in both models"
        elif error and self._atol is None and atol >= magnitude:
            doubt = "rounding alone moves it by as much as its size"
        return Measure(key, fault, error, atol, rtol, magnitude, doubt=doubt)


def faults(measures: Sequence[Measure]) -> list[Measure]:
    return [measure for measure in measures if measure.fault]


def _default_rtol(epsilon: float) -> float:
    """Room for the last operator's own rounding, which no later jolt stands in for."""
    return epsilon * (32 if epsilon < 1e-6 else 4)


def _form(value: Any) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "absent" if value is None else "a map" if isinstance(value, Mapping) else "a tensor"


def _distance(a: Array, b: Array) -> Array:
    """0 wherever either is not finite."""
    with np.errstate(all="ignore"):
        distance = np.abs(a.astype(np.float64) - b)
    return np.where(np.isfinite(a) & np.isfinite(b), distance, 0)


def _finite_size(a: Array) -> Array:
    return np.where(np.isfinite(a), np.abs(a, dtype=np.float64), 0)


def ordinary_size(value: Any) -> float:
    """The size of the largest float that is not a mask's fill."""
    sizes = (np.abs(leaf) for _, leaf in leaves("", value) if leaf.dtype.kind == "f")
    return max((float(size.max(initial=0, where=size < _FILL)) for size in sizes), default=0)


def _describe(a: Array, b: Array, wrong: Array, worst: int) -> str:
    was, now = (repr(x.flat[worst]) if x.dtype == object else str(x.flat[worst]) for x in (a, b))
    if not a.ndim:
        return f"is {was} in A and {now} in B"
    place = [int(index) for index in np.unravel_index(worst, a.shape)]
    count = f"{np.count_nonzero(wrong):,} of {a.size:,} elements"
    return f"differs in {count}; at {place} it is {was} in A and {now} in B"
