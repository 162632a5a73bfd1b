"""Element types, as ONNX numbers. 0 is unknown, or not a tensor."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from rewrite_dsl.language.vocabulary import DTYPE_CLASSES, DTYPES

FLOAT16 = DTYPES["float16"]
BFLOAT16 = DTYPES["bfloat16"]
FLOAT32 = DTYPES["float32"]
FLOAT64 = DTYPES["float64"]
INT8 = DTYPES["int8"]
UINT8 = DTYPES["uint8"]
INT32 = DTYPES["int32"]
INT64 = DTYPES["int64"]
BOOL = DTYPES["bool"]
STRING = DTYPES["string"]
FLOATING = frozenset(DTYPES[name] for name in DTYPE_CLASSES["floating"])
INTEGER = frozenset(DTYPES[name] for name in DTYPE_CLASSES["integer"])
NUMERIC = FLOATING | INTEGER | {BOOL}

NAMES = {number: name for name, number in DTYPES.items()}
# As schemas spell them, inside `tensor(...)`.
BY_SCHEMA_NAME = {name.lower(): number for name, number in TensorProto.DataType.items()}
_float_info: Any = ml_dtypes.finfo  # NumPy's own does not know bfloat16


def name_of(dtype: int) -> str:
    return NAMES.get(dtype, "an unknown type")


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@cache
def epsilon(dtype: int) -> float:
    """The gap between 1 and the next number; 0 for types that do not round."""
    return float(_float_info(to_numpy(dtype)).eps) if dtype in FLOATING else 0.0


@cache
def smallest_normal(dtype: int) -> float:
    return float(_float_info(to_numpy(dtype)).smallest_normal) if dtype in FLOATING else 0.0


@cache
def finite_range(dtype: int) -> tuple[float, float]:
    if dtype in FLOATING:
        largest = float(_float_info(to_numpy(dtype)).max)
        return -largest, largest
    if dtype == BOOL:
        return 0, 1
    info = np.iinfo(to_numpy(dtype))
    return int(info.min), int(info.max)


def is_lossless(source: int, target: int) -> bool:
    """Whether every value of `source` is exactly a value of `target`."""
    if source == target:
        return True
    if source not in NUMERIC or target not in NUMERIC:
        return False
    (low, high), (floor, ceiling) = finite_range(source), finite_range(target)
    if low < floor or high > ceiling:
        return False
    if source in FLOATING:
        return target in FLOATING and epsilon(target) <= epsilon(source)
    return target not in FLOATING or max(-low, high) <= 2 / epsilon(target)
