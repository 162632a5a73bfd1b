"""The model of rounding: how far each operator may be off. `verify` and `compare` share it.

Both put random errors of this size into the original, and see how far its results move. For one
rule, `wide_run.py` does that with NumPy. For a whole model, `comparison/sensitivity.py` adds nodes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.sessions import Array

_BY_ACCURACY_LEVEL = {2: 2**-11, 3: 2**-8, 4: 2**-7}  # float16, bfloat16 and int8


class Errors(NamedTuple):
    """Those of one operator, for the values that it has in one type."""

    operand: float = 0  # as a share of each operand
    result: float = 0  # as a share of the result
    absolute: float = 0  # in the result, however small that is


def last_places(dtype: int) -> float:
    """An operator's error, in epsilons. 16-bit kernels work in float32, and round once."""
    return 4 if dtypes.epsilon(dtype) <= dtypes.epsilon(dtypes.FLOAT32) else 0.5


def unit(dtype: int) -> float:
    """An operator's relative error. It is 0 for types that do not round."""
    return last_places(dtype) * dtypes.epsilon(dtype)


def inner_unit(dtype: int) -> float:
    """That of the steps inside a kernel, which are never narrower than float32."""
    return min(unit(dtype), unit(dtypes.FLOAT32))


def operands(op: str) -> slice:
    """The inputs that errors go into. With another scale or exponent it is another operation."""
    return slice(1 if op in traits.HAS_SETTINGS else None)


def largest_errors(op: str, dtype: int) -> Errors:
    """The most that a right kernel may be off by. `inner_errors.py` adds what depends on data."""
    if op in traits.EXACT:
        return Errors()
    share = unit(dtype)
    if op in traits.ROUNDS_AT_ONE:
        return Errors(share, share, share)
    return Errors(share, share, inner_unit(dtype) if op in traits.APPROXIMATED else 0)


def usual_errors(op: str, dtype: int, cast_to: int = 0) -> Errors:
    """For a whole model, where the largest errors at every node would hide a wrong result.

    The operands' errors stand for the result's too.
    """
    epsilon, largest = dtypes.epsilon(dtype), largest_errors(op, dtype)
    if op in traits.CASTS and cast_to in dtypes.FLOATING:
        return Errors(dtypes.epsilon(cast_to) if 0 < epsilon < dtypes.epsilon(cast_to) else 0)
    if op in traits.STEPS | traits.CASTS:
        # Few elements are near a step, so a few runs cross one only if they push harder.
        return Errors(unit(dtype) * (16 if last_places(dtype) > 1 else 4))
    if not largest.operand:
        return largest
    # Most operators have two operands, which share the error.
    operand = largest.operand if op in traits.LONG_SUMS else largest.operand / 2
    one_last_place = min(epsilon, dtypes.epsilon(dtypes.FLOAT32))
    return Errors(max(epsilon, operand), 0, one_last_place if largest.absolute else 0)


def allowed_error(node: NodeProto) -> float:
    """The share of its first operand that a node lets its kernel round away."""
    is_packed = traits.operator_of(node) == "com.microsoft.MatMulNBits"
    levels = (given.i for given in node.attribute if is_packed and given.name == "accuracy_level")
    return _BY_ACCURACY_LEVEL.get(next(levels, 0), 0)


def overflows(array: Array, dtype: int) -> Array:
    """The finite elements that this type would round to an infinity."""
    limit = dtypes.finite_range(dtype)[1] * (1 + dtypes.epsilon(dtype) / 4)
    return np.asarray(np.isfinite(array) & (np.abs(array) > limit))
