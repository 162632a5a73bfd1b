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
# Types to store numbers in. Operators move and convert them, but do no arithmetic in them.
NARROW_FLOATING = frozenset(n for name, n in DTYPES.items() if name[:6] in ("float4", "float8"))
NARROW_INTEGER = frozenset(DTYPES[name] for name in ("int2", "uint2", "int4", "uint4"))
NARROW = NARROW_FLOATING | NARROW_INTEGER
EXPONENT_ONLY = DTYPES["float8_e8m0fnu"]  # powers of two, with no sign and no zero
# Those that the installed onnx can read; it gained the narrowest ones late.
READABLE = NUMERIC | (NARROW & set(TensorProto.DataType.values()))

NAMES = {number: name for name, number in DTYPES.items()}
# As schemas spell them, inside `tensor(...)`.
BY_SCHEMA_NAME = {name.lower(): number for name, number in TensorProto.DataType.items()}
# The types that a file packs into less than a byte. An older onnx lacks some of them.
_PACKED = {2: "int2 uint2", 4: "int4 uint4 float4e2m1", 6: "float6e2m3 float6e3m2"}
PACKED_BITS: dict[int, int] = {
    BY_SCHEMA_NAME[name]: bits
    for bits, names in _PACKED.items()
    for name in BY_SCHEMA_NAME.keys() & names.split()
}
_float_info: Any = ml_dtypes.finfo  # NumPy's own does not know bfloat16
_integer_info: Any = ml_dtypes.iinfo  # nor int4


def name_of(dtype: int) -> str:
    return NAMES.get(dtype, "an unknown type")


@cache
def to_numpy(dtype: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@cache
def bits(dtype: int) -> int:
    """Of one element in a file. An array takes at least a byte for each."""
    return PACKED_BITS.get(dtype) or 8 * to_numpy(dtype).itemsize


def widened(item: Any) -> Any:
    """An array of a narrow type in one that NumPy can calculate in; anything else as it is."""
    dtype = _narrow_by_numpy().get(item.dtype) if isinstance(item, np.ndarray) else None
    if dtype is None:
        return item
    return item.astype(np.float32 if dtype in NARROW_FLOATING else np.int32)


@cache
def _narrow_by_numpy() -> dict[np.dtype[Any], int]:
    return {to_numpy(dtype): dtype for dtype in NARROW & READABLE}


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
    if dtype in NARROW_FLOATING:
        info = _float_info(to_numpy(dtype))
        return float(info.min), float(info.max)
    if dtype == BOOL:
        return 0, 1
    info = _integer_info(to_numpy(dtype))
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
