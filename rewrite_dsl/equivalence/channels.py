"""A whole model's result is bounded channel by channel: scores may lie beside pixel boxes.

No model says which axis holds its channels. So each slice along each axis gets a bound, and an
element takes the least of those that it lies in.
"""

from __future__ import annotations

import functools

import numpy as np

from rewrite_dsl.equivalence import values
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import Array

_FEWEST_ELEMENTS = 16  # of a channel whose size is no accident
_MOST_THIN_CHANNELS = 100


class Channels:
    def __init__(self, size: Array, epsilon: float, usual_size: float) -> None:
        """`size` has the result's magnitudes. `usual_size` is its largest on other inputs."""
        axes = range(size.ndim)
        # A waveform's samples, or a row of logits, are many of one kind.
        most = max(_MOST_THIN_CHANNELS, size.size // _FEWEST_ELEMENTS)
        self._across = [tuple(j for j in axes if j != i) for i in axes if 1 < size.shape[i] <= most]
        ordinary = np.where(size < values.MASK_FILL, size, 0)
        largest = float(ordinary.max(initial=0))
        self._range = max(largest, usual_size)
        self._epsilon = epsilon
        self._sizes = self._largest(ordinary)
        self._shares = [each / largest if largest else each + 1 for each in self._sizes]
        self._is_thin = [size.size < _FEWEST_ELEMENTS * each.size for each in self._sizes]
        self._moved = [np.zeros_like(each) for each in self._sizes]

    def _largest(self, array: Array) -> list[Array]:
        return [array.max(across, keepdims=True, initial=0) for across in self._across]

    def observe(self, moved: Array) -> None:
        """Rounding moved each element this far."""
        found = self._largest(np.where(np.isfinite(moved), moved, 0))
        self._moved = [np.maximum(*pair) for pair in zip(self._moved, found, strict=True)]

    def bounds(self, margin: float, whole: float) -> Array:
        """`whole` is the bound of the tensor. A channel has its share, or what it is seen to need.

        The result broadcasts to the tensor's shape.
        """
        inner_epsilon = min(self._epsilon, dtypes.epsilon(dtypes.FLOAT32))
        bounds = [np.asarray(whole)]
        for share, moved, is_thin in zip(self._shares, self._moved, self._is_thin, strict=True):
            # Kernels such as Sigmoid's are accurate to their range, and a sum may be 0 by chance.
            least = 2 * inner_epsilon * (self._range if is_thin else min(self._range, 1))
            own = margin * moved + 2 * self._epsilon * self._range * share
            bounds.append(np.maximum(whole * share, own) + least)
        return functools.reduce(np.minimum, bounds)
