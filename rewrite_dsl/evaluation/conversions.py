"""What a rule computed, in the form that a tensor or an attribute needs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto, numpy_helper

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.numbers import rounded_to, show
from rewrite_dsl.operators import dtypes
from rewrite_dsl.operators.attributes import AttributeReference

_LISTS: dict[int, int] = {
    AttributeProto.INTS: AttributeProto.INT,
    AttributeProto.FLOATS: AttributeProto.FLOAT,
    AttributeProto.STRINGS: AttributeProto.STRING,
}


class InvalidError(Exception):
    """The replacement would not be a valid model, which is a fault of the rule."""


def to_array(item: Any, dtype: int) -> NDArray[Any]:
    """Numbers, lists or an array in this type. Only rounding may change a value.

    A narrow type rounds too coarsely for that, so it must hold each exactly.
    """
    if isinstance(item, np.ndarray) and dtypes.from_numpy(item.dtype) == dtype:
        return item
    if dtype not in dtypes.READABLE:
        raise UnknownError(f"cannot write {show(item)} as {dtypes.name_of(dtype)}")
    source: np.ndarray = dtypes.widened(np.asarray(item))
    if source.dtype.kind in "OUS":
        raise InvalidError(f"{show(item)} is not a tensor of {dtypes.name_of(dtype)}")
    if source.dtype == dtypes.to_numpy(dtype):  # sizes and axes, mostly
        return source
    with np.errstate(all="ignore"):
        result: np.ndarray = source.astype(dtypes.to_numpy(dtype))
        if dtype in dtypes.FLOATING:
            wide = result.astype(np.float64)
            vanishes = source.ndim == 0 and source != 0 and wide == 0
            kept = np.array_equal(np.isfinite(wide), np.isfinite(source)) and not vanishes
        else:
            kept = np.array_equal(dtypes.widened(result), source)
    if not kept:
        raise UnknownError(f"{show(item)} does not fit {dtypes.name_of(dtype)}")
    return result


def natural_dtype(item: Any) -> int:
    """The type of a number or list that nothing else gives one."""
    while isinstance(item, list) and item:
        item = next((part for part in item if isinstance(part, float)), item[0])
    if isinstance(item, AttributeReference):
        floats = item.type in (AttributeProto.FLOAT, AttributeProto.FLOATS)
        return dtypes.FLOAT32 if floats else dtypes.INT64
    if isinstance(item, bool):
        return dtypes.BOOL
    if isinstance(item, (np.ndarray, np.generic)):
        return dtypes.from_numpy(item.dtype)
    return int(getattr(item, "dtype", dtypes.FLOAT32 if isinstance(item, float) else dtypes.INT64))


def attribute_kind(item: Any) -> int:
    """The attribute type that holds this, where no schema says."""
    if isinstance(item, np.ndarray):
        return attribute_kind(item.item()) if item.ndim == 0 else AttributeProto.TENSOR
    if isinstance(item, list):
        kinds = {attribute_kind(part) for part in item} or {AttributeProto.INT}
        single = AttributeProto.FLOAT if AttributeProto.FLOAT in kinds else min(kinds)
        return next(many for many, one in _LISTS.items() if one == single)
    if isinstance(item, str):
        return AttributeProto.STRING
    return AttributeProto.FLOAT if isinstance(item, float) else AttributeProto.INT


def to_attribute(item: Any, kind: int, name: str, dtype: int) -> Any:
    """`dtype` is the type that the operator works in. Constants must already be arrays."""
    if isinstance(item, (AttributeReference, AttributeProto, TensorProto)):
        return item
    if kind == AttributeProto.TENSOR:
        array = item if isinstance(item, np.ndarray) else to_array(item, natural_dtype(item))
        return numpy_helper.from_array(np.atleast_1d(array))
    if isinstance(item, np.ndarray):
        item = item.ravel().tolist() if kind in _LISTS or item.size != 1 else item.item()
    if kind in _LISTS and isinstance(item, list):
        return [to_attribute(part, _LISTS[kind], name, dtype) for part in item]
    if isinstance(item, dims.Poly):
        raise UnknownError(f"`{name}` would be {item}, which is not known until the model runs")
    if kind == AttributeProto.STRING and isinstance(item, str):
        return item
    if kind == AttributeProto.INT and isinstance(item, (int, float)):
        if abs(item) <= 2**63 and item == int(item):
            return int(item)
        raise UnknownError(f"`{name}` would be {show(item)}, which is no 64-bit whole number")
    if kind == AttributeProto.FLOAT and isinstance(item, (int, float)):
        stored = float(to_array(float(item), dtypes.FLOAT32))
        # The exact size of an epsilon does not matter to anyone, or they would not add it.
        if (
            dtype == dtypes.FLOAT64
            and name != "epsilon"
            and item != rounded_to(item, dtypes.FLOAT32)
        ):
            raise UnknownError(f"the float attribute `{name}` would round the float64 {item!r}")
        return stored
    wanted = AttributeProto.AttributeType.Name(kind).lower()
    raise InvalidError(f"attribute `{name}` takes {wanted}, not {show(item)}")
