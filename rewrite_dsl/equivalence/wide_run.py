"""How far rounding can move a small model's outputs: float64 runs with errors at each node."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from rewrite_dsl.equivalence import rounding
from rewrite_dsl.equivalence.inner_errors import approximation_error, inner_error, with_score_errors
from rewrite_dsl.equivalence.node_by_node import Inputs, NodeByNode
from rewrite_dsl.equivalence.values import is_floating, tensors
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure


class Undefined(Exception):
    """A number is cast to an integer type that cannot hold it, which runtimes do differently."""


class _Errors(NamedTuple):
    """The errors that one run puts in."""

    rng: np.random.Generator | None = None  # without one, nothing rounds
    size: float = 1  # times the largest that a right kernel makes
    overflows: bool = True  # whether a number too large for its type becomes an infinity
    # Then only the errors of kernels that are exact to some decimals, as Sigmoid's is.
    only_approximations: bool = False

    @property
    def cross_kinks(self) -> bool:
        """Errors with the margin in them may also take a number past the largest of its type."""
        return self.size > 1

    def draw(self, shape: tuple[int, ...]) -> Array:
        assert self.rng
        return np.asarray(self.rng.uniform(-self.size, self.size, shape))


class WideRun:
    """A model, run node by node in float64."""

    def __init__(self, model: onnx.ModelProto, slack: Mapping[str, float]) -> None:
        """`slack` gives some constants a relative uncertainty beyond their type's."""
        self._model = NodeByNode(model)
        self._slack = slack
        self._unrounded: dict[str, Array] = {}  # each value of the last exact run
        self._has_overflowed = False

    def exact(self, feed: Feed, *, reference: bool = False) -> list[Array]:
        """With `reference`, the reference evaluator stands in for a missing float64 kernel.

        An element is NaN if an overflow on its way changes it, as it then has no digit left.
        """
        kernels, self._has_overflowed = "reference" if reference else "wide", False
        outputs = self._run(feed, _Errors(overflows=False), kernels)
        if not self._has_overflowed:
            return outputs
        return list(map(_where_equal, outputs, self._run(feed, _Errors(), kernels)))

    def disturbed(self, feed: Feed, seeds: range, size: float = 1) -> Iterator[list[Array]]:
        """Follows `exact` on the same feed. The errors are `size` times those of rounding.

        Every third run is on float32 kernels, whose errors on `feed` itself may be small by luck.
        """
        for seed in seeds:
            errors = _Errors(np.random.default_rng(seed), size)
            with contextlib.suppress(RunFailure, Undefined):
                yield self._run(feed, errors, "narrow" if seed % 3 == 2 and size == 1 else "wide")

    def approximated(self, feed: Feed, seeds: range) -> Iterator[list[Array]]:
        """Runs in which nothing rounds, but some kernels are exact only to a few decimals."""
        for seed in seeds:
            errors = _Errors(np.random.default_rng(seed), only_approximations=True)
            with contextlib.suppress(RunFailure, Undefined):
                yield self._run(feed, errors, "reference")

    def _run(self, feed: Feed, errors: _Errors, kernels: str) -> list[Array]:
        given = {**self._model.constants, **feed}
        types = {name: sessions.element_type(array) for name, array in given.items()}
        values = {name: _widened(array) for name, array in given.items()}
        outputs = self._model.fill_in(values, functools.partial(self._step, types, errors, kernels))
        if not errors.overflows:
            self._unrounded = values
        return outputs

    def _step(
        self,
        types: dict[str, int],
        errors: _Errors,
        kernels: str,
        node: onnx.NodeProto,
        given: Inputs,
    ) -> list[Array]:
        """`types` are those that the values have in the model. It gains the node's results."""
        op, own = node.op_type, [types.get(name, 0) for name in node.input]
        dtype = next((t for t in own if t in dtypes.FLOATING), 0)
        rounds = errors.rng is not None and not errors.only_approximations
        inputs = self._with_errors(node, given, own, dtype, errors) if rounds else given
        rounds &= op not in traits.EXACT
        if op in traits.CASTS and given[0] is not None:
            dtype = own[1] if own[1:] else next(a.i for a in node.attribute if a.name == "to")
            outputs = [_cast(given[0], dtype)]
        elif op == "IsNaN" and errors.overflows and (errors.rng is None or errors.cross_kinks):
            outputs = [self._unrounded[node.output[0]]]  # or a guard would hide what was ruined
        elif kernels == "narrow" and rounds and dtype == dtypes.FLOAT32:
            outputs = sessions.run_node(node, self._model.opset, narrowed(inputs))
        else:
            wide = self._stashing_wide(node, dtype)
            outputs = self._node(
                wide, dtype, inputs, kernels == "reference" and dtype != dtypes.FLOAT16
            )
        results = []
        for name, array in zip(filter(None, node.output), outputs, strict=True):
            made = sessions.element_type(array)
            made = types[name] = dtype if dtype and made in dtypes.FLOATING else made
            array = _widened(array)
            if not isinstance(array, np.ndarray) or made not in dtypes.FLOATING:
                results.append(array)
                continue
            if rounds:
                rerun = functools.partial(self._node, node, dtype, reference=False)
                share = rounding.largest_errors(op, made).result
                least = inner_error(node, inputs, array, made, rerun) * share
                least = np.maximum(least, rounding.largest_errors(op, made).absolute)
                array = _disturb(array, made, errors, share, least)
            elif errors.only_approximations:
                array = array + approximation_error(node, inputs, made) * errors.draw(array.shape)
            results.append(self._stored(op, array, made, errors))
        return results

    def _stored(self, op: str, array: Array, dtype: int, errors: _Errors) -> Array:
        if op == "Exp" and not errors.overflows:  # even float64 cannot say what is lost there
            array = np.where(np.isposinf(array), np.nan, array)
        beyond = rounding.overflows(array, dtype)
        if not beyond.any():
            return array
        self._has_overflowed = True
        return np.where(beyond, array * np.inf, array) if errors.overflows else array

    def _with_errors(
        self,
        node: onnx.NodeProto,
        given: Inputs,
        types: list[int],
        dtype: int,
        errors: _Errors,
    ) -> Inputs:
        op = node.op_type
        inputs = [self._loosened(n, x, errors) for n, x in zip(node.input, given, strict=True)]
        for i, array in enumerate(inputs[rounding.operands(op)]):
            share = rounding.largest_errors(op, types[i]).operand
            if share and isinstance(array, np.ndarray):
                inputs[i] = _disturb(array, types[i], errors, share)
        if traits.operator_of(node) in traits.ATTENTION:
            inputs = with_score_errors(node, inputs, dtype, errors.draw)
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

    def _loosened(self, name: str, array: Array | None, errors: _Errors) -> Array | None:
        if array is None or name not in self._slack:
            return array
        return np.asarray(array * (1 + self._slack[name] * errors.draw(())))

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
    array: Array, dtype: int, errors: _Errors, share: float, least: Array | float = 0
) -> Array:
    """Moves each element by up to this share of itself, or up to `least` if that is more."""
    size = np.abs(array)
    # Below the smallest normal number the spacing stops shrinking.
    spacing = np.maximum(size, dtypes.smallest_normal(dtype) * (size > 0))
    error = np.maximum(spacing * share, least) * errors.draw(array.shape)
    # Masked scores all round to the same lowest number, and must stay equal.
    lowest, highest = dtypes.finite_range(dtype)
    moves = (array > lowest / 4) | (dtype == dtypes.FLOAT16)  # there it drowns no score
    moved = array + error
    return np.where(
        moves & (moved > lowest) & ((moved < highest) | errors.cross_kinks), moved, array
    )


def _where_equal(exact: Any, overflowed: Any) -> Any:
    if isinstance(exact, list):
        return list(map(_where_equal, exact, overflowed))
    if not is_floating(exact) or exact.shape != overflowed.shape:
        return exact
    tiny = dtypes.smallest_normal(dtypes.FLOAT32)
    return np.where(
        np.isclose(exact, overflowed, rounding.unit(dtypes.FLOAT32), tiny), exact, np.nan
    )
