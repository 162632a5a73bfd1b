"""Arrays worth testing with: tiny and large, of both signs, with ties, zeros and masked rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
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
    "hundreds": lambda rng, shape: rng.standard_normal(shape) * rng.uniform(100, 500),
    "spread": lambda rng, shape: rng.choice([1, -1], shape) * 2 ** rng.uniform(-14, 16, shape),
    "rising": lambda rng, shape: _ramp(shape),
    "falling": lambda rng, shape: -_ramp(shape),
    "mixed": lambda rng, shape: rng.standard_normal(shape) * 10.0 ** rng.integers(-4, 3, shape),
}
CONSTANT_STYLES = (
    *("whole", "ones", "zeros", "uniform", "positive", "positive", "negative", "broad", "small"),
    "edges",
    *("normal",) * 9,
)
INPUT_STYLES = (
    *("whole", "positive", "negative", "halves", "binary", "small", "small", "tiny", "broad"),
    *("broad", "large", "mixed", "edges", "edges", "halves", "rising", "falling"),
)
# Half precision overflows from 256 on in a product, and from 32,768 on in a sum.
HALF_STYLES = ("hundreds", "hundreds", "hundreds", "spread", "extreme", "extreme")
# For graphs in which nothing rounds. Integers wrap around, which is as exact.
LIMIT_STYLES = ("extreme", "extreme", "limit", "limit", "limit")
SCALARS = (
    *(2, 1, 0, -1, 0.5, 3, 6, -2.5, 0.125, -0.3, 1.7, 0.9, 20, -7),
    *(1e-2, 1e-3, 1e-5, 1e-6, 1e-12),
)
_PLAIN = (0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1.5, -1.5, 2.5, -2.5, 4, -4, 0.1, -0.1, 7, -7, 0.01)
# Where one element type stops holding the values of another.
_POWERS = tuple(2**n for n in (7, 8, 11, 15, 16, 24, 31, 32, 53))
_LIMITS = tuple(power + step for power in _POWERS for step in (-1, 0, 1))


def _ramp(shape: Shape) -> Array:
    """No two elements are equal, and along every axis the largest is the last."""
    return np.linspace(-3, 3, math.prod(shape)).reshape(shape)


@lru_cache(maxsize=4096, typed=True)
def around(number: float, dtype: int) -> Array:
    """`number` and its neighbours on both sides, as far as this type holds them."""
    low, high = dtypes.finite_range(dtype if dtype in dtypes.NUMERIC else dtypes.FLOAT32)
    if dtype in dtypes.FLOATING:
        last_place = abs(number) * dtypes.epsilon(dtype)
        steps: Sequence[float] = (0, 0, 0, 1, -1, 1e-3, -1e-3, last_place, -last_place)
    else:
        number, steps = int(number), (0, 1, -1)
    near = [min(max(number + step, low), high) for step in steps]
    return convert(np.array(near, object if dtype in dtypes.INTEGER else "d"), dtype)


@lru_cache(maxsize=256)
def notable(dtype: int, role: str, numbers: tuple[float, ...]) -> Array:
    """Plain numbers, the simplest first, and then those around `numbers`."""
    if dtype == dtypes.BOOL or role == "index":
        return convert([0, 1], dtype)
    plain = _whole(np.array(_PLAIN), dtype) if dtype in dtypes.INTEGER else _PLAIN
    pool = np.concatenate([convert(plain, dtype), *(around(n, dtype) for n in numbers)])
    return np.array(list(dict.fromkeys(_for_role(pool, dtype, role).tolist())), pool.dtype)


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
    """An array in a style. `edges` are the numbers at which the rule may go wrong."""
    if dtype == dtypes.BOOL:
        return _truths(style, shape, rng)
    if style == "masked":
        return _mask(dtype, shape, rng)
    if style == "extreme":
        array = _extreme(dtype, shape, rng)
    elif style == "limit":
        array = _at_one_limit(dtype, shape, rng, edges)
    elif style == "edges":
        array = _among(np.concatenate([around(n, dtype) for n in (0, *edges)]), shape, rng)
    else:
        array = np.asarray(_STYLES[style](rng, shape))
        if dtype in dtypes.INTEGER:
            is_whole = array.dtype.kind == "i" or style in ("zeros", "ones")
            array = _whole(array if is_whole else array * 4, dtype)
        elif dtype == dtypes.FLOAT16:
            array = np.clip(array, *dtypes.finite_range(dtype))
    return convert(_for_role(array, dtype, role), dtype)


def _for_role(array: Array, dtype: int, role: str) -> Array:
    if role == "positive":
        return np.asarray(np.abs(array))
    if role == "divisor" and dtype in dtypes.INTEGER:
        return np.where(array == 0, np.array(2, array.dtype), array)
    return array


def _among(pool: Array, shape: Shape, rng: Generator) -> Array:
    return np.asarray(pool[rng.integers(0, len(pool), shape)], pool.dtype)


def _at_one_limit(dtype: int, shape: Shape, rng: Generator, limits: Sequence[float]) -> Array:
    """One limit at a time, as a single element beyond a cast's range makes a result undefined."""
    if dtype not in dtypes.NUMERIC:
        return fill("large", dtype, shape, rng)
    high = dtypes.finite_range(dtype)[1]
    usual = [*_POWERS, *([high // 2 + 1, math.isqrt(int(high))] if dtype in dtypes.INTEGER else [])]
    options = [n for n in (limits if rng.random() < 0.7 else ()) if abs(n) <= high]
    options = options or [n for n in usual if n <= high]
    limit = options[rng.integers(len(options))]
    signs = (1, -1) if rng.random() < 0.5 else (1,)
    return _among(np.concatenate([around(s * limit, dtype) for s in signs]), shape, rng)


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
        whole = [high, high - 1, low, low + 1, *_LIMITS, *(-n for n in _LIMITS)]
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
