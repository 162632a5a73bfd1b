"""Numbers that remember where in a model they came from, and when two numbers count as equal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rewrite_dsl.graph.core import Value
from rewrite_dsl.operators import dtypes


class Rounded(float):
    """A number that the model stores in a floating type. `source` is its constant, if one."""

    dtype = dtypes.FLOAT32
    source: Value | None = None


class Exact(int):
    dtype = dtypes.INT64
    source: Value | None = None


class Axis(int):
    """An axis of a tensor of known rank, so that it equals its twin counted from the other end."""

    rank = 0


def typed_number(number: float, dtype: int, source: Value | None = None) -> Rounded | Exact:
    result = Rounded(number) if dtype in dtypes.FLOATING else Exact(number)
    result.dtype, result.source = dtype, source
    return result


def as_axes(value: Any, rank: int | None) -> Any:
    if isinstance(value, list):
        return [as_axes(item, rank) for item in value]
    if rank is None or not isinstance(value, int):
        return value
    axis = Axis(value)
    axis.rank = rank
    return axis


def rounded_to(number: float, dtype: int) -> float:
    with np.errstate(all="ignore"):
        return float(np.asarray(float(number)).astype(dtypes.to_numpy(dtype)))


def is_close(found: float, wanted: float, dtype: int, roundings: int = 1) -> bool:
    """Equal within the rounding of `dtype`. Zero equals only zero.

    A number that the type holds exactly was never rounded, so one constant must be just that.
    """
    if found == wanted or dtype not in dtypes.FLOATING:
        return found == wanted
    if not (found and wanted and math.isfinite(found) and math.isfinite(wanted)):
        return False
    nearest = rounded_to(wanted, dtype)
    if roundings <= 1 and wanted == nearest:
        return False
    return found == nearest or abs(found - wanted) <= roundings * dtypes.epsilon(dtype) * abs(
        wanted
    )


def show(value: Any) -> str:
    """A computed or matched value, for a message."""
    if isinstance(value, np.ndarray):
        value = value.tolist() if value.size <= 8 else f"a constant of shape {list(value.shape)}"
        return value if isinstance(value, str) else show(value)
    if isinstance(value, list | tuple):
        more = ", ..." if len(value) > 12 else ""
        return f"[{', '.join(map(show, value[:12]))}{more}]"
    if isinstance(value, Value):
        return f"`{value.name}`" if value.name or value.array is None else show(value.array)
    if isinstance(value, str):
        return f'"{value}"'
    return (
        "nothing" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    )
