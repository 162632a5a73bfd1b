"""The engine's side of `tensor_arithmetic`: nodes are built, and those of constants fold."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import conversions, tensor_arithmetic
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.graph.core import Value
from rewrite_dsl.operators import dtypes

_UNBOUNDED = dict(
    zip(
        tensor_arithmetic.WRAPPING,
        (np.abs, np.add, np.multiply, np.negative, np.subtract),
        strict=True,
    )
)


def is_tensor(item: Any) -> bool:
    return isinstance(item, (Value, np.ndarray))


@dataclass(slots=True)
class BuiltTensors:
    builder: Builder
    wraps: bool  # in an `assume` integers do not, or the lowest would pass `abs(x) < 100`

    def compute(self, name: str, items: list[Any]) -> Any:
        """A constant comes as an array, which takes the type of the operator that reads it."""
        result = tensor_arithmetic.compute(self, name, [*map(self.operand, items)])
        return self.builder.graph.read(result) if result.is_constant else result

    def operand(self, item: Any) -> Any:
        """ONNX does no arithmetic in its narrowest types."""
        item = self.builder.tensor(item, 0) if is_tensor(item) else item
        dtype = self.type_of(item)
        if dtype not in dtypes.NARROW:
            return item
        return self.cast(item, dtypes.FLOAT32 if dtype in dtypes.NARROW_FLOATING else dtypes.INT32)

    def node(self, op: str, *inputs: Any) -> Value:
        if not self.wraps and op in _UNBOUNDED:
            own = [self.type_of(x) or conversions.natural_dtype(x) for x in inputs]
            if dtypes.INTEGER.issuperset(own) and all(
                map(self.is_constant, filter(is_tensor, inputs))
            ):
                return self._unbounded(op, inputs)
        return self.builder.arithmetic(op, inputs)

    def _unbounded(self, op: str, inputs: tuple[Any, ...]) -> Value:
        arrays = (self.builder.graph.read(x) if is_tensor(x) else x for x in inputs)
        exact = np.asarray(_UNBOUNDED[op](*(np.asarray(x).astype(object) for x in arrays)), object)
        for dtype in (*filter(None, map(self.type_of, inputs)), dtypes.INT64, dtypes.FLOAT64):
            low, high = dtypes.finite_range(dtype)
            if np.all((low <= exact) & (exact <= high)):
                break
        return self.builder.tensor(exact.astype(dtypes.to_numpy(dtype)), 0)

    def cast(self, tensor: Value, dtype: int) -> Value:
        if tensor.is_constant:
            return self.builder.tensor(self.builder.graph.read(tensor), dtype)
        return self.builder.one("Cast", input=tensor, to=dtype)

    def type_of(self, item: Any) -> int | None:
        return item.dtype or None if isinstance(item, Value) else None

    def number_type(self, item: Any) -> int:
        return conversions.natural_dtype(item)

    def is_constant(self, tensor: Value) -> bool:
        return tensor.is_constant

    def is_among(self, dtype: int, allowed: Collection[int]) -> bool:
        return dtype in allowed

    def is_lossless(self, source: int, target: int) -> bool:
        return dtypes.is_lossless(source, target)

    def refuse(self, reason: str) -> NoReturn:
        raise UnknownError(reason)
