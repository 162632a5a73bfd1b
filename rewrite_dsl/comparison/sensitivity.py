"""Measures how far rounding alone, or the errors that rules declare, can move a model's results.

A copy of the model perturbs each operand of each inexact operator by a random share of the
error that `equivalence/rounding.py` gives it. Whatever magnifies rounding (cancellation, half
precision, a quantizer's steps) magnifies the perturbations as well.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper

from rewrite_dsl.comparison.flow import reads
from rewrite_dsl.comparison.runner import Feed, LoadedModel, element_types, nameless, random_nodes
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence import rounding, values
from rewrite_dsl.equivalence.tolerance import Within
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.bodies import subgraphs, with_subgraphs
from rewrite_dsl.graph.index import standard_opset
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.sessions import RunFailure

_log = logging.getLogger(__name__)

_FIRST_OPSET_WITH_SIGN = _FIRST_OPSET_WITH_WHERE = 9
_FIRST_OPSET_WITH_EMPTY_RESHAPE = 14
_PREFIX = "rewrite_dsl.perturbed/"
# The copy's further inputs.
_POOL = f"{_PREFIX}pool"  # random numbers in (-1, 1), repeated as needed
_ROUNDING = f"{_PREFIX}rounding"  # 1 to round, and 0 not to
_BIAS = f"{_PREFIX}bias"  # the share of a declared error that every element gets
_SCATTER = f"{_PREFIX}scatter"  # the share that it gets with a random sign
_COARSE = 1 / 4  # a spacing at which numbers are often whole by rounding
_POOL_LENGTH = 8191  # a prime, so that no two rows of a tensor start alike
_STARTS = 251  # places in the pool at which a tensor's errors may begin


class PerturbedCopy:
    """It is built on first use."""

    def __init__(
        self,
        subject: Subject,
        seed: int,
        within: Mapping[str, Within] = {},
        only: Collection[str] | None = None,
        *,
        remembers: bool = False,
    ) -> None:
        """`within` has the errors that rules declare, by value.

        With `only`, just the nodes that make or read these values are perturbed.
        """
        self.subject, self.seed, self.within, self._only = subject, seed, within, only
        self._remembers = remembers
        self._model: ModelProto | None = None
        self._loaded: dict[tuple[str, ...], LoadedModel] = {}
        self._runs = 0
        self._first: dict[int, tuple[Feed, dict[str, Any]]] = {}  # by the identity of the feed
        self._has_generators = False
        self.failure = ""
        self.has_steps = False  # then a rare run may move the results far more than the others

    def roundings(self, feed: Feed, extra: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
        """Runs with rounding errors, for as long as the copy runs.

        A feed is judged again with the runtime's optimiser, so its first outputs are kept.
        """
        if id(feed) in self._first and not extra:
            yield self._first[id(feed)][1]
        while (moved := self.run(feed, extra)) is not None:
            if self._remembers and not extra:
                self._first.setdefault(id(feed), (feed, moved))
            yield moved

    def run(
        self, feed: Feed, extra: Sequence[str] = (), *, declared: int | None = None
    ) -> dict[str, Any] | None:
        """With rounding errors, or else with `declared` errors of that sign, 0 being either.

        None if the copy cannot run; `failure` then says why.
        """
        self._runs += 1
        try:
            # A random model gets a new session for each run, which would repeat the same errors.
            if self._model is None or (self._has_generators and random_nodes(self.subject.model)):
                builder = _Builder(self.subject, self.seed + self._runs, self.within, self._only)
                self._model, self.has_steps = builder.model, builder.has_steps
                self._loaded, self._has_generators = {}, builder.has_generators
            key = tuple(extra)
            if key not in self._loaded:
                self._loaded = {key: LoadedModel(self.subject, self._model, extra)}
            rng = np.random.default_rng([self.seed % 2**64, self._runs])
            controls = {
                _POOL: rng.uniform(-1, 1, _POOL_LENGTH),
                _ROUNDING: declared is None,
                _BIAS: declared or 0,
                _SCATTER: declared == 0,
            }
            return self._loaded[key].run(feed | {k: np.array(v, "f") for k, v in controls.items()})
        except RunFailure as error:
            _log.debug("the perturbed copy of %s cannot run: %s", self.subject.label, error)
            self.failure = str(error)
            return None


class _Builder:
    def __init__(
        self,
        subject: Subject,
        seed: int,
        within: Mapping[str, Within],
        only: Collection[str] | None,
    ) -> None:
        self.model = nameless(subject.inlined)
        self._types, self._within = _element_types(subject), within
        self._own_names, self._only = subject.flow.values, only
        self._outermost = {name for node in subject.model.graph.node for name in node.output}
        self.has_steps = False
        self._count = seed % 1000 * 10_007
        self._nodes: list[NodeProto] = []  # of the graph in hand
        self._shared: dict[Hashable, str] = {}  # its values that serve many operands
        self._opset = standard_opset(self.model)
        self.has_generators = self._opset < _FIRST_OPSET_WITH_EMPTY_RESHAPE
        # What depends on shapes alone often sits exactly on a step, and no rewrite may move it.
        self._varying = set(interface.feedable(self.model))
        self._varying.update(node.output[0] for node in random_nodes(self.model))
        for name in (_POOL, _ROUNDING, _BIAS, _SCATTER):
            shape = [_POOL_LENGTH] * (name == _POOL)
            self.model.graph.input.append(
                helper.make_tensor_value_info(name, dtypes.FLOAT32, shape)
            )
        if self._opset:
            self._perturb(self.model.graph)

    def _perturb(self, graph: GraphProto) -> None:
        outer, self._nodes, self._shared = (self._nodes, self._shared), [], {}
        rounded: dict[tuple[str, float], str] = {}
        for node in graph.node:
            op = traits.operator_of(node)
            for body in subgraphs(node):
                self._varying.update(value.name for value in body.input)
                self._perturb(body)
            if op not in traits.READS_SHAPE and not self._varying.isdisjoint(reads(node)):
                self._varying.update(node.output)
            if self._is_spared(node):
                self._nodes.append(node)
                continue
            target = next((a.i for a in node.attribute if a.name == "to"), 0)
            target = target or self._types.get(node.output[0], 0)
            for slot, name in enumerate(node.input[rounding.operands(op)]):
                size = rounding.usual_errors(op, self._types.get(name, 0), target).operand
                size = size if slot else max(size, rounding.allowed_error(node))
                if size and name in self._varying:
                    if (name, size) not in rounded:
                        rounded[name, size] = self._rounded(name, size)
                    node.input[slot] = rounded[name, size]
                    self.has_steps |= op in traits.STEPS | traits.CASTS
            self._nodes.append(node)
            for slot, name in enumerate(node.output):
                # The inliner gives the values of a function a suffix.
                own = name if name in self._own_names else re.sub(r"(__\d+)+$", "", name)
                dtype = self._types.get(name, 0)
                if own in self._within and dtype in dtypes.FLOATING | dtypes.INTEGER:
                    node.output[slot] = f"{_PREFIX}{name}"
                    self._add_declared(node.output[slot], name, self._within[own])
                elif name in self._varying and (size := rounding.usual_errors(op, dtype).absolute):
                    node.output[slot] = exact = f"{_PREFIX}{name}"
                    self._types[exact] = dtype
                    self._rounded(exact, size, is_relative=False)
                    self._nodes[-1].output[0] = name
        copies = GraphProto(node=self._nodes)
        del graph.node[:]
        graph.node.extend(copies.node)
        self._nodes, self._shared = outer

    def _is_spared(self, node: NodeProto) -> bool:
        """A value of a subgraph or function is not among `only`, whether or not it changed."""
        if self._only is None or not self._outermost.issuperset(filter(None, node.output)):
            return False
        return not any(name in self._only for name in (*node.input, *node.output))

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        self._count += 1
        result = f"{_PREFIX}{self._count}"
        self._nodes.append(helper.make_node(op, inputs, [result], **attributes))
        return result

    def _once(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Loading the copy takes most of the time, and that goes by the number of its nodes."""
        key = op, inputs, repr(attributes)
        if key not in self._shared:
            self._shared[key] = self._add(op, *inputs, **attributes)
        return self._shared[key]

    def _number(self, number: float) -> str:
        return self._once("Constant", value=helper.make_tensor("", dtypes.FLOAT32, [], [number]))

    def _scaled(self, control: str, factor: float, dtype: int) -> str:
        return self._once("Cast", self._once("Mul", control, self._number(factor)), to=dtype)

    def _random(self, like: str, dtype: int, scale: str) -> str:
        """Numbers within `scale` of zero, in the shape of `like`."""
        add, once = self._add, self._once
        if self.has_generators:
            seed = float(self._count % (1 << 24))
            drawn = add("RandomUniformLike", like, low=-1.0, high=1.0, seed=seed, dtype=dtype)
            return add("Mul", drawn, scale)
        # Faster, and onnxruntime has no random kernels for the newest opsets.
        length = once("Constant", value_ints=[_POOL_LENGTH])
        start = once("Constant", value_ints=[self._count % _STARTS * 997 % _POOL_LENGTH])
        stop = add("Add", start, add("Size", like))
        pool = once("Mul", once("Cast", _POOL, to=dtype), scale)
        tiled = add("Tile", pool, add("Div", add("Add", stop, length), length))
        return add("Reshape", add("Slice", tiled, start, stop), add("Shape", like), allowzero=1)

    def _rounded(self, name: str, size: float, *, is_relative: bool = True) -> str:
        add, dtype = self._add, self._types[name]
        wide = dtype if dtype == dtypes.FLOAT64 else dtypes.FLOAT32
        value = name if dtype == wide else add("Cast", name, to=wide)
        share = self._random(value, wide, self._scaled(_ROUNDING, size, wide))
        if is_relative or self._opset < _FIRST_OPSET_WITH_SIGN:
            error = add("Mul", value, share)
        else:  # away from zero, as a Log or Sqrt may follow
            error = add("Mul", add("Sign", value), add("Abs", share))
        result = add("Add", value, error)
        if self._opset >= _FIRST_OPSET_WITH_WHERE:
            # Whole numbers are mostly exact, and a mask's huge fill must not drown the scores.
            rounds = add("Less", add("Floor", value), value)
            if dtype != wide:  # its large numbers are all whole, and few of them exact
                is_large = add(
                    "Less", self._number(_COARSE / dtypes.epsilon(dtype)), add("Abs", value)
                )
                is_no_fill = add("Less", self._number(-values.MASK_FILL), value)
                rounds = add("Or", rounds, add("And", is_large, is_no_fill))
            result = add("Where", rounds, result, value)
        return result if dtype == wide else add("Cast", result, to=dtype)

    def _add_declared(self, exact: str, name: str, within: Within) -> None:
        add, dtype, wide = self._add, self._types[name], dtypes.FLOAT32
        value = add("Cast", exact, to=wide)
        random = self._random(value, wide, self._number(1))
        tiny = self._number(1e-20)
        signs = add("Div", random, add("Add", add("Abs", random), tiny))
        error = add("Add", _BIAS, add("Mul", _SCATTER, signs))
        absolute, relative = map(self._number, within)
        if within.relative:
            size = add("Abs", value)
            if self._opset >= _FIRST_OPSET_WITH_WHERE:  # an infinity or NaN counts as 0
                size = add("Where", add("Less", size, self._number(np.inf)), size, tiny)
            absolute = add(
                "Add", absolute, add("Mul", relative, add("ReduceMax", size, keepdims=0))
            )
        error = add("Mul", error, absolute)
        if dtype in dtypes.INTEGER:  # Add has no kernels for narrow integers in older opsets
            whole = [add("Cast", x, to=onnx.TensorProto.INT64) for x in (exact, error)]
            add("Cast", add("Add", *whole), to=dtype)
        elif dtype == dtypes.FLOAT64:
            add("Add", exact, add("Cast", error, to=dtype))
        else:
            add("Cast", add("Add", value, error), to=dtype)
        self._nodes[-1].output[0] = name


def _element_types(subject: Subject) -> dict[str, int]:
    model = subject.inlined
    try:
        model = onnx.shape_inference.infer_shapes(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        _log.debug("onnx cannot infer the types of %s", subject.label)
    types: dict[str, int] = {}
    for graph in with_subgraphs(model.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            dtype = value.type.tensor_type.elem_type
            # Sibling scopes may use one name for values of different types.
            types[value.name] = dtype if types.get(value.name, dtype) == dtype else 0
    missing = [n for node in model.graph.node for n in node.output if n and not types.get(n)]
    if missing:  # onnxruntime knows its own operators
        found = element_types(LoadedModel(subject, subject.inlined, missing))
        types |= {name: found[name] for name in missing}
    return types
