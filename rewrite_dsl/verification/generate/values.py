"""Arrays worth testing with: tiny and large, of both signs, with ties, zeros and masked rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rewrite_dsl.operators import dtypes

Array = NDArray[Any]
Shape = tuple[int, ...]

_STYLES: dict[str, Callable[[Generator, Shape], Any]] = {
    "whole": lambda rng, shape: rng.integers(-3, 4, shape),
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.uniform(0.1, 3, shape),
    "negative": lambda rng, shape: -rng.uniform(0.1, 3, shape),
    "halves": lambda rng, shape: rng.integers(-14, 15, shape) / 2,
    "binary": lambda rng, shape: rng.integers(0, 2, shape),
    "zeros": lambda rng, shape: np.zeros(shape),
    "ones": lambda rng, shape: np.ones(shape),
    "uniform": lambda rng, shape: np.full(shape, rng.standard_normal() * 2),
    "small": lambda rng, shape: rng.standard_normal(shape) * 1e-3,
    "tiny": lambda rng, shape: rng.standard_normal(shape) * 10.0 ** rng.integers(-9, -4),
    "broad": lambda rng, shape: rng.standard_normal(shape) * 8,
    "large": lambda rng, shape: rng.standard_normal(shape) * 10.0 ** rng.integers(2, 5),
    "mixed": lambda rng, shape: rng.standard_normal(shape) * 10.0 ** rng.integers(-4, 3, shape),
}
CONSTANT_STYLES = (
    *("whole", "ones", "zeros", "uniform", "positive", "positive", "negative", "broad", "small"),
    *("normal",) * 9,
)
INPUT_STYLES = (
    *("whole", "positive", "negative", "halves", "binary", "small", "small", "tiny", "broad"),
    *("broad", "large", "mixed", "edges"),
)
SCALARS = (
    2,
    1,
    0,
    -1,
    0.5,
    3,
    6,
    -2.5,
    0.125,
    -0.3,
    1.7,
    0.9,
    20,
    -7,
    1e-2,
    1e-3,
    1e-5,
    1e-6,
    1e-12,
)
# Where one element type stops holding the values of another.
_LIMITS = np.array([2.0**n + d for n in (7, 8, 11, 15, 16, 24, 31, 32, 52) for d in (-1, 0, 1)])


def convert(value: Any, dtype: int) -> Array:
    """`value` in this type. Integers saturate, as the far end of a Slice does."""
    array = np.asarray(value)
    if dtype in dtypes.INTEGER and array.dtype != dtypes.to_numpy(dtype) and array.size:
        low, high = dtypes.finite_range(dtype)
        flat = array.ravel().tolist()
        if not low <= min(flat) <= max(flat) <= high:
            flat = [int(max(low, min(high, item))) for item in flat]
            return np.array(flat, dtypes.to_numpy(dtype)).reshape(array.shape)
    if dtype == dtypes.STRING:
        return array.astype(str).astype(object)
    return array.astype(dtypes.to_numpy(dtype))


def fill(
    style: str,
    dtype: int,
    shape: Shape,
    rng: Generator,
    role: str = "",
    edges: Sequence[float] = (),
) -> Array:
    """An array in a style. `edges` are the numbers that the graph may compare it with."""
    if dtype == dtypes.BOOL:
        return _truths(style, shape, rng)
    if style == "extreme":
        return _extreme(dtype, shape, rng)
    if style == "masked":
        return _mask(dtype, shape, rng)
    if style == "edges":
        steps = [0, 0, 0, 1e-3, -1e-3, 1, -1]
        array = rng.choice([0.0, *edges], shape) + rng.choice(steps, shape)
    else:
        array = np.asarray(_STYLES[style](rng, shape))
    if dtype in dtypes.INTEGER:
        array = _whole(array if array.dtype.kind == "i" or style in _EXACT else array * 4, dtype)
    elif dtype == dtypes.FLOAT16:
        array = np.clip(array, -200, 200)  # so that one product stays in range
    if role == "positive":
        array = np.abs(array)
    if role == "divisor" and dtype in dtypes.INTEGER:
        array = np.where(array == 0, 2, array)
    return convert(array, dtype)


_EXACT = ("zeros", "ones", "edges")


def _whole(array: Array, dtype: int) -> Array:
    low, high = dtypes.finite_range(dtype)
    # The lowest integer stays out, as dividing it by -1 kills the process.
    return np.asarray(np.clip(np.rint(np.abs(array) if low == 0 else array), min(low + 1, 0), high))


def _truths(style: str, shape: Shape, rng: Generator) -> Array:
    share = {"zeros": 0.0, "negative": 0.0, "ones": 1.0, "positive": 1.0}.get(style, 0.6)
    array = np.array(rng.random(shape) < share)
    if shape and style in ("masked", "large", "broad"):
        array &= rng.random((*shape[:-1], 1)) < 0.6
    return array


def _extreme(dtype: int, shape: Shape, rng: Generator) -> Array:
    if dtype not in dtypes.NUMERIC:
        return fill("large", dtype, shape, rng)
    low, high = dtypes.finite_range(dtype)
    if dtype in dtypes.INTEGER:
        whole = [high, high - 1, low, low + 1, *map(int, _LIMITS), *map(int, -_LIMITS)]
        pool = convert(np.array(whole, object), dtype)
        return np.asarray(rng.choice(pool, shape), pool.dtype)
    pool = np.array([high, high / 3, 1e30, 1e10, 1e-10, 1e-30, 1e-60, *_LIMITS])
    return convert(rng.choice(pool[pool <= high], shape) * rng.choice([1, -1], shape), dtype)


def _mask(dtype: int, shape: Shape, rng: Generator) -> Array:
    """What exporters add to attention scores, at times with whole rows masked."""
    if dtype not in dtypes.FLOATING:
        return fill("binary", dtype, shape, rng)
    blocked = rng.choice([-np.inf, dtypes.finite_range(dtype)[0]] * 2 + [-10000.0])
    bias = rng.standard_normal(shape) * (rng.random() < 0.3)
    return convert(np.where(_truths("masked", shape, rng), bias, blocked), dtype)
