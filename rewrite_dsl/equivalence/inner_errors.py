"""The part of an operator's rounding error that depends on its operands, as in a long sum."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from rewrite_dsl.equivalence.node_by_node import Inputs
from rewrite_dsl.equivalence.rounding import inner_unit, unit
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.sessions import Array, RunFailure

# In any order, a sum of n terms is off by at most n / 2 epsilons of the sum of their sizes. The
# tolerance is 4 times 4 last places, so it covers this many terms as it is.
_SHORT_SUM = 32


def inner_error(
    node: NodeProto,
    inputs: Inputs,
    result: Array,
    dtype: int,
    rerun: Callable[[Inputs], list[Array]],
) -> Array | float:
    """The size of which the error is a few last places, where that is more than the result's.

    These are the errors of the steps inside an operator, which no error in its inputs imitates.
    """
    op, x = traits.operator_of(node), inputs[0] if inputs else None
    if not isinstance(x, np.ndarray) or not x.size or not result.size:
        return 0
    inside = inner_unit(dtype) / unit(dtype)
    if op == "Exp":  # its 0 stands for a number that underflowed, unless the input was -inf
        return np.asarray(dtypes.smallest_normal(dtype) * np.isfinite(x))
    if op in traits.GATED:
        return np.asarray(sum(np.abs(array) for array in inputs if array is not None))
    if op in traits.RESIZES and any(a.s in (b"linear", b"cubic") for a in node.attribute):
        # A weight near 0 is a difference of terms near 1, and has their error.
        return float(np.abs(x[np.isfinite(x)]).max(initial=0)) * inside
    if op in traits.SUMS_POWERS:  # a logarithm makes an absolute error of the sum's
        size = result if op == "Softmax" else np.ones_like(result)
        return _error_of_total(node, x, size) * inside
    if op in traits.CENTRES and node.domain:
        return _error_of_skip_norm(node, inputs, result) * inside
    if op in traits.CENTRES and result.shape == x.shape:
        return _error_of_mean(node, x, inputs[1] if inputs[1:] else None) * inside
    if op in traits.NORMALIZES and not node.domain:
        tiny = _error_of_underflow(node, inputs, result, dtype)
        return np.asarray((_error_of_total(node, x, result) + tiny) * inside)
    if op in traits.NORMALIZES or op == "LayerNormalization":  # for the latter, its statistics
        return _error_of_total(node, x, result) * inside
    if op == "com.microsoft.Attention":
        return _error_of_fill(node, inputs, result, rerun) * inside
    if op in traits.ATTENTION:
        # Its weights are stored in its type, where the smallest have no digit left.
        past = inputs[_past_values(node) :][:1]
        lost = sum(
            np.abs(v).sum(-2).max(initial=0)
            for v in (*inputs[2:3], *past)
            if v is not None and v.ndim > 1
        )
        return _error_of_weights(
            node, inputs, result, rerun
        ) * inside + lost * dtypes.smallest_normal(dtype)
    if op in traits.LONG_SUMS and (op in traits.PRODUCTS or not node.domain):
        terms = _terms(op, [array for array in inputs if array is not None], result)
        if terms > _SHORT_SUM:
            with contextlib.suppress(RunFailure):
                sizes = [a if a is None or a.dtype != "d" else np.asarray(abs(a)) for a in inputs]
                return np.asarray(np.abs(rerun(sizes)[0]) * (terms / _SHORT_SUM * inside))
    return 0


def approximation_error(node: NodeProto, inputs: Inputs, dtype: int) -> Array | float:
    """What a kernel loses, however small its result, by working to a fixed number of decimals."""
    op = traits.operator_of(node)
    if op in traits.GATED:
        return inner_unit(dtype) * sum(np.abs(array) for array in inputs if array is not None)
    return inner_unit(dtype) * (op in traits.APPROXIMATED | traits.ROUNDS_AT_ONE)


def with_score_errors(
    node: NodeProto, inputs: Inputs, dtype: int, draw: Callable[[tuple[int, ...]], Array]
) -> Inputs:
    """Each score of an attention is a sum that rounds as a whole, as if its key were scaled."""
    keys = inputs[1] if inputs[1:] else None
    if keys is None or not keys.ndim:
        return inputs
    given = {attribute.name: attribute.i for attribute in node.attribute}
    heads = 1 if keys.ndim > 3 else given.get("kv_num_heads") or given.get("num_heads") or 1
    size = max(1, keys.shape[-1] / heads / _SHORT_SUM) * inner_unit(dtype)
    whole, bias = keys, inputs[3] if node.domain and inputs[3:] else None
    if bias is not None and keys.ndim == 3:  # the kernel adds it, and the score is of the sum
        whole = np.abs(keys) + np.abs(bias[keys.shape[2] : 2 * keys.shape[2]])
        whole = whole * draw(keys.shape)
    return [inputs[0], keys + whole * size * draw((*keys.shape[:-1], 1)), *inputs[2:]]


def _terms(op: str, inputs: list[Array], result: Array) -> float:
    """About how many numbers are added for each element of the result."""
    if op in traits.WINDOWED:
        return math.prod(inputs[1].shape[1:])
    if op in traits.PRODUCTS and inputs[1:]:
        # [M, K] by [K, N] gives [M, N]. A batch would count too, so no axis may be exceeded.
        inner = math.sqrt(inputs[0].size * inputs[1].size / result.size)
        return min(inner, max(inputs[0].shape, default=1))
    return max(len(inputs), inputs[0].size / result.size)


def _error_of_weights(
    node: NodeProto, inputs: Inputs, result: Array, rerun: Callable[[Inputs], list[Array]]
) -> Array | float:
    """An attention adds a term for each key, as the product that it stands for does.

    A cap hides the errors of the scores under it, and then rounds them anew.
    """
    queries, keys, values = [*inputs, None, None][:3]
    if queries is None or keys is None or values is None or values.ndim < 2:
        return 0
    given = {attribute.name: attribute.f for attribute in node.attribute}
    every_key = [keys, *(x for x in inputs[4:5] if x is not None and not node.domain)]
    score = np.abs(queries).sum(-1).max() * max(np.abs(k).max(initial=0) for k in every_key)
    capped = min(given.get("softcap", 0), score * (given.get("scale") or 1))
    places = capped + values.shape[-2] / _SHORT_SUM * (values.shape[-2] > _SHORT_SUM)
    if places > 0:
        with contextlib.suppress(RunFailure):
            past = _past_values(node)
            sizes = rerun(
                [x if x is None or i not in (2, past) else np.abs(x) for i, x in enumerate(inputs)]
            )[0]
            if sizes.shape == result.shape:
                return np.asarray(np.abs(sizes) * places)
    return 0


def _error_of_fill(
    node: NodeProto, inputs: Inputs, result: Array, rerun: Callable[[Inputs], list[Array]]
) -> Array | float:
    """In a row that sees only padding, each score is rounded together with the mask's fill."""
    mask = inputs[3] if inputs[3:] else None
    if mask is None or result.ndim != 3 or mask.ndim > 3 or len(mask) != len(result):
        return 0
    # Such a row begins with padding, and comes out about as it does without a mask.
    first = mask if mask.ndim == 1 else mask[..., 0]
    is_hidden = (first <= 0).reshape(len(result), -1, 1)
    fill = next((a.f for a in node.attribute if a.name == "mask_filter_value"), -10000)
    with contextlib.suppress(RunFailure):
        plain = np.nan_to_num(rerun([*inputs[:3], None, *inputs[4:]])[0])
        size = np.abs(plain).max((1, 2), keepdims=True)
        is_hidden = is_hidden & ~(np.abs(plain - result) > size / 100).any(-1, keepdims=True)
        return np.asarray(np.where(is_hidden, size * abs(fill), 0))
    return 0


def _past_values(node: NodeProto) -> int:
    """The place of that input of an attention."""
    return 7 if node.domain else 5


def _row_axes(node: NodeProto, x: Array) -> tuple[int, ...]:
    axis = next((a.i for a in node.attribute if a.name == "axis"), -1) % max(x.ndim, 1)
    takes_the_rest = node.op_type in ("LayerNormalization", "RMSNormalization")
    return tuple(range(axis, x.ndim if takes_the_rest else min(axis + 1, x.ndim)))


def _error_of_underflow(node: NodeProto, inputs: Inputs, result: Array, dtype: int) -> Array:
    """Inside a norm, the squares and the quotient may be too small to have all their digits."""
    x, scale = [*inputs, None][:2]
    assert x is not None
    least = dtypes.smallest_normal(dtype if dtype == dtypes.FLOAT64 else dtypes.FLOAT32)
    given = {attribute.name: attribute.f for attribute in node.attribute}
    squares = (x * x).mean(_row_axes(node, x), keepdims=True)
    squares = squares + given.get("epsilon", 0 if scale is None else 1e-5)
    of_squares = np.divide(np.abs(result), squares, np.zeros(result.shape), where=squares > 0)
    return np.asarray(np.nan_to_num(of_squares + (0 if scale is None else np.abs(scale))) * least)


def _error_of_total(node: NodeProto, x: Array, result: Array) -> Array:
    """The sum that a row is divided by may be added up in any order."""
    axes = _row_axes(node, x)
    terms, size = math.prod(x.shape[i] for i in axes), np.abs(result)
    if result.shape != x.shape:  # a mean is off by a share of its terms, and not of itself
        size = np.maximum(size, np.abs(x).mean(axes, keepdims=True))
    return np.asarray(size * (terms / _SHORT_SUM) if terms > _SHORT_SUM else 0 * size)


def _error_of_skip_norm(node: NodeProto, inputs: Inputs, result: Array) -> Array | float:
    """That of the LayerNormalization in it, whose deviation is a long sum too."""
    x, skip, scale, _, bias = [*inputs, None, None][:5]
    if x is None or skip is None or result.shape != x.shape or not skip.size:
        return 0
    total = x + np.resize(skip, x.shape) + (0 if bias is None else bias)
    epsilon = next((a.f for a in node.attribute if a.name == "epsilon"), 1e-12)
    norm = helper.make_node("LayerNormalization", [], [], epsilon=epsilon)
    deviation = np.sqrt(total.var(-1, keepdims=True) + epsilon)
    scaled = np.nan_to_num((total - total.mean(-1, keepdims=True)) / deviation) * scale
    return _error_of_mean(norm, total, scale) + _error_of_total(norm, total, scaled)


def _error_of_mean(node: NodeProto, x: Array, scale: Array | None) -> Array:
    """A norm's mean is rounded, which shifts all the centred values alike."""
    given: dict[str, Any] = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    grouped = x
    if node.op_type == "LayerNormalization":
        axes = tuple(range(given.get("axis", -1) % x.ndim, x.ndim))
    elif scale is None:
        axes = tuple(given.get("axes", (0, 2, 3)))
    else:  # the scale has an element for each channel, or for each group of them
        grouped, axes = x.reshape(len(x), int(given.get("num_groups", 0) or x.shape[1]), -1), (2,)
        scale = np.repeat(scale, x.shape[1] // scale.size).reshape(-1, *[1] * (x.ndim - 2))
    deviation = np.sqrt(grouped.var(axes, keepdims=True) + given.get("epsilon", 1e-5))
    shift = np.abs(grouped).mean(axes, keepdims=True) / deviation
    shift = shift * max(1, x.size / shift.size / _SHORT_SUM)
    spread = np.broadcast_to(np.nan_to_num(shift), grouped.shape).reshape(x.shape)
    return np.asarray(spread * (1 if scale is None else np.abs(scale)))
