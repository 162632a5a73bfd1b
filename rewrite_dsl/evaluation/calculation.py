"""Python's operators on numbers, sizes and lists. Constants are compared and indexed here too.

A comparison of symbolic sizes that could go either way raises `UnknownError`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Poly
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.numbers import Axis, Rounded, rounded_to, show, typed_number
from rewrite_dsl.language import limits
from rewrite_dsl.operators import dtypes

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class LimitError(Exception):
    """A computation passes one of `language.limits`. The evaluator adds the place."""


def check_length(length: int) -> None:
    if length > limits.LIST_LENGTH:
        raise LimitError(f"this list is longer than the limit of {limits.LIST_LENGTH:,} elements")


def check_comparisons(left: Any, right: Any) -> None:
    """For a function that compares each of one list with each of another."""
    if weight(left) * weight(right) > limits.LIST_LENGTH:
        raise LimitError(f"this compares more pairs than the limit of {limits.LIST_LENGTH:,}")


def weight(item: Any) -> int:
    """Its elements, nested ones included, counted no further than the limit."""
    total, stack = 0, [item]
    while stack:
        part = stack.pop()
        total += len(part) if isinstance(part, (list, str)) else getattr(part, "size", 0)
        check_length(total)
        if isinstance(part, list):
            stack += [inner for inner in part if not isinstance(inner, (int, float, Poly))]
    return total


def check_growth(elements: int, operands: Iterable[Any]) -> None:
    arrays = [item for item in operands if isinstance(item, np.ndarray)]
    growth = elements * max(a.itemsize for a in arrays) - sum(a.nbytes for a in arrays)
    if growth > limits.CONSTANT_GROWTH:
        most = limits.CONSTANT_GROWTH >> 20
        raise LimitError(
            f"this constant outgrows its operands by more than the limit of {most} MiB"
        )


def _compare_arrays(symbol: str, left: Any, right: Any) -> Any:
    # NumPy lets only Python's own numbers take an array's type, and no subclass of them.
    left, right = _bare(left), _bare(right)
    if not isinstance(right, (int, float)):
        check_growth(math.prod(np.broadcast_shapes(np.shape(left), np.shape(right))), (left, right))
    with np.errstate(all="ignore"):
        return np.asarray(COMPARISONS[symbol](_holding(left, right), _holding(right, left)))


def _holding(item: Any, other: Any) -> Any:
    """An array in a type where the number that it meets becomes neither zero nor infinite."""
    if not isinstance(item, np.ndarray) or type(other) not in (int, float):
        return item
    dtype = dtypes.from_numpy(item.dtype)
    if dtype not in dtypes.FLOATING or other in (0, math.inf, -math.inf):
        return item
    return item if 0 < abs(rounded_to(other, dtype)) < math.inf else item.astype(np.float64)


def _bare(item: Any) -> Any:
    if isinstance(item, Poly) or (
        isinstance(item, list) and any(isinstance(i, Poly) for i in item)
    ):
        raise UnknownError(f"{show(item)} is not known until the model runs")
    if isinstance(item, bool) or not isinstance(item, (int, float)):
        return item
    return int(item) if isinstance(item, int) else float(item)


def calculate(symbol: str, left: Any, right: Any) -> Any:
    if isinstance(left, Poly) or isinstance(right, Poly):
        return _on_sizes(symbol, left, right)
    if isinstance(left, (list, str)) or isinstance(right, (list, str)):
        if symbol == "*":
            check_length(weight(left) * right if isinstance(right, int) else weight(right) * left)
        elif symbol == "+":
            check_length(weight(left) + weight(right))
        else:
            raise TypeError(f"`{symbol}` does not apply to {show(left)} and {show(right)}")
    whole = isinstance(left, int) and isinstance(right, int)
    if whole and symbol in ("*", "**") and abs(left) > 1:
        size = math.log2(abs(left))
        bits = size + right.bit_length() - 1 if symbol == "*" else size * min(right, 2**20)
        if bits > limits.INTEGER_BITS:
            raise LimitError(f"this number is larger than the limit of {limits.INTEGER_BITS} bits")
    result = ARITHMETIC[symbol](left, right)
    if isinstance(result, complex):
        raise ValueError("the power is not a real number")
    return result


def _on_sizes(symbol: str, left: Any, right: Any) -> dims.Dim:
    result: dims.Dim | None = None
    if all(isinstance(side, (int, Poly)) for side in (left, right)):
        left, right = (int(side) if isinstance(side, int) else side for side in (left, right))
        if symbol in ("+", "-", "*"):
            result = ARITHMETIC[symbol](left, right)
        elif symbol == "/":
            result = dims.exact_quotient(left, right)
        elif symbol != "**" and (quotient := dims.floor_divide(left, right)) is not None:
            result = quotient if symbol == "//" else left - quotient * right
    if result is None:
        raise UnknownError(f"{show(left)} {symbol} {show(right)} is not known until the model runs")
    return result


def compare(symbol: str, left: Any, right: Any) -> Any:
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return _compare_arrays(symbol, left, right)
    if symbol in ("==", "!="):
        return equal(left, right) == (symbol == "==")
    if not isinstance(left, Poly) and not isinstance(right, Poly):
        return COMPARISONS[symbol](*_in_one_type(left, right))
    low, high = (left, right) if symbol[0] == "<" else (right, left)
    gap = len(symbol) == 1
    if isinstance(low, (int, Poly)) and isinstance(high, (int, Poly)):
        if dims.at_most(low + gap, high):
            return True
        if dims.at_most(high + (not gap), low):
            return False
    raise UnknownError(f"cannot prove that {show(left)} {symbol} {show(right)}")


def _in_one_type(left: Any, right: Any) -> tuple[Any, Any]:
    """`eps == 1e-5` should hold when the model stores 1e-5 as well as it can."""
    if isinstance(left, Rounded) and type(right) is float:
        return left, rounded_to(right, left.dtype) or right
    if isinstance(right, Rounded) and type(left) is float:
        return rounded_to(left, right.dtype) or left, right
    return left, right


def equal(left: Any, right: Any) -> bool:
    if type(left) is type(right) and type(left) in (int, str):
        return bool(left == right)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and decided(map(equal, left, right), decisive=False)
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return bool(np.array_equal(left, right))
    if isinstance(left, Poly) or isinstance(right, Poly):
        comparable = isinstance(left, (int, Poly)) and isinstance(right, (int, Poly))
        if left == right or (comparable and dims.differ(left, right)):
            return bool(left == right)
        raise UnknownError(f"cannot prove that the sizes {show(left)} and {show(right)} are equal")
    if isinstance(left, int) and isinstance(right, int):
        rank = next((side.rank for side in (left, right) if isinstance(side, Axis)), 0)
        return (left + rank if left < 0 else left) == (right + rank if right < 0 else right)
    left, right = _in_one_type(left, right)
    return bool(left == right)


def decided(answers: Iterator[bool], *, decisive: bool) -> bool:
    """`any` or `all` in three-valued logic: one `decisive` answer outweighs any that are unknown.

    `answers` is a `map`, which unlike a generator goes on after an error.
    """
    unknown = None
    while True:
        try:
            if decisive in answers:
                return decisive
            break
        except UnknownError as error:
            unknown = error
    if unknown:
        raise unknown
    return not decisive


def contains(items: Any, item: Any) -> bool:
    if isinstance(items, str) and isinstance(item, str):
        return item in items
    items = items.ravel().tolist() if isinstance(items, np.ndarray) else items
    return decided(map(equal, itertools.repeat(item), items), decisive=True)


def truth(item: Any) -> bool:
    if isinstance(item, Poly):
        return not equal(item, 0)
    if isinstance(item, np.ndarray) and item.size != 1:
        raise UnknownError("an array is neither true nor false; use `all` or `any`")
    return bool(item)


def pick(items: Any, *subscripts: Any) -> Any:
    if isinstance(items, np.ndarray):
        return _part_of(items, subscripts)
    (index,) = subscripts
    index = index.tolist() if isinstance(index, np.ndarray) else index
    if isinstance(index, list):
        picked = [pick(items, position) for position in index]
        weight(picked)
        return picked
    return items[_bare(index)]


def _part_of(array: Any, subscripts: tuple[Any, ...]) -> Any:
    """One element is a number, as a `scalar` is."""
    if any(np.ndim(at) == 0 and np.asarray(at).dtype == bool for at in subscripts):
        raise UnknownError("a boolean is no index")  # NumPy would add an axis for it
    if any(isinstance(at, (list, np.ndarray)) for at in subscripts):
        pairs = zip(subscripts, array.shape, strict=False)
        counts = [size if isinstance(at, slice) else np.size(at) for at, size in pairs]
        check_growth(math.prod([*counts, *array.shape[len(counts) :]]), [array])
    part = np.asarray(array[tuple(map(_bare, subscripts))])
    if part.ndim or (dtype := dtypes.from_numpy(array.dtype)) not in dtypes.NUMERIC:
        return part
    return typed_number(part.item(), dtype)
