"""The tensors inside a result, and the words for how two results differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import Array

MASK_FILL = 9000  # masks are filled with -10000 or beyond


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
        yield name, np.asarray(value, np.float32 if type(value) is float else None)


def tensors(value: Any) -> list[Array]:
    return [leaf for _, leaf in leaves("", value)]


def same_bytes(first: Any, second: Any) -> bool:
    return [x.tobytes() for x in tensors(first)] == [x.tobytes() for x in tensors(second)]


def is_floating(array: Array) -> bool:
    return dtypes.from_numpy(array.dtype) in dtypes.FLOATING


def sizes(array: Array) -> Array:
    """Magnitudes in float64, and 0 for what is not finite."""
    size = np.abs(array.astype("d"))
    return np.where(np.isfinite(size), size, 0)


def ordinary_size(value: Any) -> float:
    """The size of the largest float that is not a mask's fill."""
    found = (sizes(leaf) for leaf in tensors(value) if is_floating(leaf))
    return max((float(size.max(initial=0, where=size < MASK_FILL)) for size in found), default=0)


def distance(a: Array, b: Array) -> Array:
    """0 between two NaNs or equal infinities, and infinite between those and anything else."""
    with np.errstate(all="ignore"):
        if a.dtype.kind in "iu":  # float64 cannot tell large neighbours apart
            return np.asarray(np.maximum(a, b).astype("Q") - np.minimum(a, b).astype("Q"), "d")
        if not is_floating(a):
            return np.asarray(a != b, "d")
        a, b = a.astype("d"), b.astype("d")
        gap = np.abs(a - b)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def other_form(a: Any, b: Any) -> str:
    """How two results differ in anything but their elements, or nothing."""
    if _kind(a) != _kind(b):
        return f"was {_kind(a)} and is now {_kind(b)}"
    old, new = dict(leaves("", a)), dict(leaves("", b))
    if old.keys() != new.keys():
        return "has other keys now"
    for key, was in old.items():
        now, place = new[key], key and f" at {key}"
        if was.dtype != now.dtype:
            return f"was {was.dtype} and is now {now.dtype}{place}"
        if was.shape != now.shape:
            return f"had shape {list(was.shape)} and now has {list(now.shape)}{place}"
    return ""


def other_elements(a: Array, b: Array, wrong: Array, worst: int) -> str:
    was, now = (repr(x.flat[worst]) if x.dtype == object else str(x.flat[worst]) for x in (a, b))
    text = f"was {was} and is now {now}"
    if a.size > 1:
        place = [int(index) for index in np.unravel_index(worst, a.shape)]
        text += f" at {place} ({np.count_nonzero(wrong):,} of {a.size:,} elements differ)"
    return text


def _kind(value: Any) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "absent" if value is None else "a map" if isinstance(value, Mapping) else "a tensor"
