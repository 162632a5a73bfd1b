"""How far rounding can move a small model's outputs: float64 runs with errors at each node."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from rewrite_dsl.equivalence import rounding
from rewrite_dsl.equivalence.inner_errors import inner_error, with_score_errors
from rewrite_dsl.equivalence.node_by_node import Inputs, NodeByNode
from rewrite_dsl.equivalence.values import is_floating, tensors
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure


class Undefined(Exception):
    """The result depends on the runtime, so no rule has to keep it.

    Either a number is cast to an integer type that cannot hold it, or a float16 value overflows,
    which onnxruntime hides by computing runs of such nodes in float32. An Exp that overflows
    counts too.
    """


class WideRun:
    """A model, run node by node in float64."""

    def __init__(self, model: onnx.ModelProto, slack: Mapping[str, float]) -> None:
        """`slack` gives some constants a relative uncertainty beyond their type's."""
        self._model = NodeByNode(model)
        self._slack = slack
        self._unrounded: dict[str, Array] = {}  # each value of the last exact run

    def exact(self, feed: Feed, *, reference: bool = False) -> list[Array]:
        """With `reference`, the reference evaluator stands in for a missing float64 kernel."""
        return self._run(feed, None, "reference" if reference else "wide")

    def disturbed(self, feed: Feed, samples: int, *, narrow: bool = False) -> Iterator[list[Array]]:
        """Follows `exact` on the same feed.

        With `narrow`, every third run is on float32 kernels, whose errors on `feed` itself may be
        small by luck.
        """
        for seed in range(samples):
            try:
                yield self._run(
                    feed,
                    np.random.default_rng(seed),
                    "narrow" if narrow and seed % 3 == 2 else "wide",
                )
            except (RunFailure, Undefined):
                continue

    def _run(self, feed: Feed, rng: np.random.Generator | None, kernels: str) -> list[Array]:
        given = {**self._model.constants, **feed}
        types = {name: sessions.element_type(array) for name, array in given.items()}
        values = {name: _widened(array) for name, array in given.items()}
        outputs = self._model.fill_in(values, functools.partial(self._step, types, rng, kernels))
        if rng is None:
            self._unrounded = values
        return outputs

    def _step(
        self,
        types: dict[str, int],
        rng: np.random.Generator | None,
        kernels: str,
        node: onnx.NodeProto,
        given: Inputs,
    ) -> list[Array]:
        """`types` are those that the values have in the model. It gains the node's results."""
        op, own = node.op_type, [types.get(name, 0) for name in node.input]
        dtype = next((t for t in own if t in dtypes.FLOATING), 0)
        inputs = self._with_errors(node, given, own, dtype, rng) if rng else given
        noise = None if op in traits.EXACT else rng
        if op in traits.CASTS and given[0] is not None:
            dtype = own[1] if own[1:] else next(a.i for a in node.attribute if a.name == "to")
            outputs = [_cast(given[0], dtype)]
        elif kernels == "narrow" and noise and dtype == dtypes.FLOAT32:
            outputs = sessions.run_node(node, self._model.opset, narrowed(inputs))
        else:
            wide = self._stashing_wide(node, dtype)
            outputs = self._node(wide, dtype, inputs, kernels == "reference")
        results = []
        for name, array in zip(filter(None, node.output), outputs, strict=True):
            made = sessions.element_type(array)
            made = types[name] = dtype if dtype and made in dtypes.FLOATING else made
            array = _widened(array)
            if not isinstance(array, np.ndarray) or made not in dtypes.FLOATING:
                pass
            elif noise:
                rerun = functools.partial(self._node, node, dtype, reference=False)
                errors = rounding.largest_errors(op, made)
                inner = inner_error(node, inputs, array, made, rerun) * errors.result
                least = np.maximum(inner, errors.absolute)
                array = _disturb(array, made, noise, errors.result, least)
            elif made == dtypes.FLOAT16 and rounding.overflows(array, made).any():
                raise Undefined
            elif op == "Exp" and np.isposinf(array).any():
                raise Undefined  # what is divided by it is finite, but has no digit left
            results.append(array)
        return results

    def _with_errors(
        self,
        node: onnx.NodeProto,
        given: Inputs,
        types: list[int],
        dtype: int,
        rng: np.random.Generator,
    ) -> Inputs:
        op = node.op_type
        inputs = [self._loosened(name, x, rng) for name, x in zip(node.input, given, strict=True)]
        for i, array in enumerate(inputs[rounding.operands(op)]):
            share = rounding.largest_errors(op, types[i]).operand
            if share and isinstance(array, np.ndarray):
                inputs[i] = _disturb(array, types[i], rng, share)
        keys = inputs[1] if traits.operator_of(node) in traits.ATTENTION and inputs[1:] else None
        if keys is not None and keys.ndim:
            inputs[1] = with_score_errors(node, keys, dtype, rng)
        if op in traits.STEPS and inputs[0] is not None:
            inputs[0] = self._keeping_ties(node.input[0], inputs[0], types[0])
        return inputs

    def _keeping_ties(self, name: str, disturbed: Array, dtype: int) -> Array:
        """What needed no rounding stays exact: Floor(0.5 + 0.5) is 1 on every runtime."""
        exact = self._unrounded.get(name)
        if dtype not in dtypes.FLOATING or exact is None or exact.shape != disturbed.shape:
            return disturbed
        # Every float64 fits its own type, so there a short mantissa is the sign.
        short = dtypes.to_numpy(dtypes.FLOAT32 if dtype == dtypes.FLOAT64 else dtype)
        return np.where(exact.astype(short) == exact, exact, disturbed)

    def _loosened(self, name: str, array: Array | None, rng: np.random.Generator) -> Array | None:
        if array is None or name not in self._slack:
            return array
        return np.asarray(array * (1 + self._slack[name] * rng.uniform(-1, 1)))

    @staticmethod
    def _stashing_wide(node: onnx.NodeProto, dtype: int) -> onnx.NodeProto:
        """A norm works in its `stash_type`, so float32 there has to widen with the rest."""
        stash = next((a.i for a in node.attribute if a.name == "stash_type"), dtypes.FLOAT32)
        if (
            node.op_type not in traits.STASHING
            or stash != dtypes.FLOAT32
            or dtype == dtypes.FLOAT64
        ):
            return node
        kept = [a for a in node.attribute if a.name != "stash_type"]
        kept.append(onnx.helper.make_attribute("stash_type", dtypes.FLOAT64))
        return onnx.NodeProto(op_type=node.op_type, output=node.output, attribute=kept)

    def _node(
        self, node: onnx.NodeProto, dtype: int, inputs: Inputs, reference: bool
    ) -> list[Array]:
        """Its results in float64, or as near to that as some kernel gets."""
        if node.op_type == "DequantizeLinear":
            inputs = [_unpacked(array) for array in inputs]
        run = functools.partial(sessions.run_node, node, self._model.opset)
        if node.op_type == "InstanceNormalization":  # its only kernel can lose every digit
            return run(inputs, sessions.load_reference)
        if reference and not node.domain and node.op_type in traits.APPROXIMATED | traits.GATED:
            # Their float64 kernels too lose the digits of a small result.
            with contextlib.suppress(RunFailure):
                return run(inputs, sessions.load_reference)
        with contextlib.suppress(RunFailure):
            return run(inputs)
        # A float32 kernel would round away the errors put into it, and gives no bfloat16 constant.
        if dtype == dtypes.FLOAT64 or node.op_type == "Constant":
            return run(inputs, sessions.load_reference)
        try:
            outputs = run(narrowed(inputs))
        except sessions.NoKernel:
            return run(inputs, sessions.load_reference)
        if reference and not node.domain:
            try:
                wide = run(inputs, sessions.load_reference)
            except RunFailure:
                return outputs
            # The evaluator has faults of its own, which must not pass for rounding.
            if all(map(roughly_equal, wide, outputs)):
                return wide
        return outputs


def roughly_equal(wide: Array, narrow: Array) -> bool:
    if isinstance(wide, list) or isinstance(narrow, list):
        ours, theirs = tensors(wide), tensors(narrow)
        return len(ours) == len(theirs) and all(map(roughly_equal, ours, theirs))
    if wide.shape != narrow.shape:
        return False
    finite = np.isfinite(narrow)
    scale = max(1.0, float(np.abs(narrow[finite]).max(initial=0)))
    return bool(np.all(np.abs(wide[finite] - narrow[finite].astype("d")) <= 1e-4 * scale))


def _widened(value: Any) -> Any:
    if isinstance(value, list):
        return [_widened(item) for item in value]
    return value.astype("d") if is_floating(value) else value


def _unpacked(array: Array | None) -> Array | None:
    """onnxruntime cannot be fed integers of under a byte, and int8 holds the same numbers."""
    is_packed = array is not None and sessions.element_type(array) in dtypes.NARROW_INTEGER
    return array.astype(np.int8) if array is not None and is_packed else array


def narrowed(inputs: Inputs) -> Inputs:
    return [x.astype("f") if isinstance(x, np.ndarray) and x.dtype == "d" else x for x in inputs]


def _cast(array: Array, dtype: int) -> Array:
    if dtype in dtypes.INTEGER and array.dtype.kind == "f":
        low, high = dtypes.finite_range(dtype)
        if not np.all((array > float(low - 1)) & (array < float(high + 1))):
            raise Undefined
    try:
        return array.astype(dtypes.to_numpy(dtype))
    except ValueError as error:
        raise RunFailure(str(error)) from None


def _disturb(
    array: Array, dtype: int, rng: np.random.Generator, share: float, least: Array | float = 0
) -> Array:
    """Moves each element by up to this share of itself, or up to `least` if that is more."""
    size = np.abs(array)
    # Below the smallest normal number the spacing stops shrinking.
    spacing = np.maximum(size, dtypes.smallest_normal(dtype) * (size > 0))
    error = np.maximum(spacing * share, least) * rng.uniform(-1, 1, array.shape)
    # Masked scores all round to the same lowest number, and must stay equal.
    lowest, highest = dtypes.finite_range(dtype)
    moves = (array > lowest / 4) & (array + error < highest)
    array = np.where(moves, array + error, array)
    return np.where(rounding.overflows(array, dtype), array * np.inf, array)
