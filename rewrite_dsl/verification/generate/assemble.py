"""A solved sketch as a model, in the surroundings that real models give a pattern."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rewrite_dsl.operators import dtypes, schemas, traits
from rewrite_dsl.operators.onnx_inference import RejectedError, TensorInfo, infer_node
from rewrite_dsl.runtime import sessions
from rewrite_dsl.verification.generate import symbols
from rewrite_dsl.verification.generate.boundaries import boundaries, limits_of
from rewrite_dsl.verification.generate.conditions import neighbours, wants_producers
from rewrite_dsl.verification.generate.nodes import SketchNode, SketchValue
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.spelling import Impossible
from rewrite_dsl.verification.generate.values import Array

_SHAPE_OPERANDS = (("Reshape", "shape"), ("Expand", "shape"), ("ConstantOfShape", "input"))

# However much `approx` allows, a constant further off than this is another constant.
_MOST_SLACK = 1e-3
# Inputs are drawn around numbers up to these. Larger ones would make any product overflow.
_LARGEST_WRITTEN, _LARGEST_CONSTANT = 2**53, 1e4


@dataclass(frozen=True)
class Specimen:
    """A model that the rule should match, or should just miss, and inputs to run it on."""

    model: onnx.ModelProto
    feeds: list[dict[str, Array]]
    target: str
    rewrites: int  # how many the engine may make
    dtypes: frozenset[int]
    constants: dict[str, Array]
    slack: dict[str, float]  # the relative error that `approx` allows in some constants
    fixed: frozenset[str] = frozenset()  # inputs whose contents the model's validity rests on

    @property
    def opset(self) -> int:
        return self.model.opset_import[0].version


@dataclass(frozen=True)
class Inputs:
    """What the feeds of a case have to know."""

    values: dict[str, SketchValue]
    symbols: symbols.Symbols
    numbers: tuple[float, ...]  # of the rule and the model
    limits: tuple[float, ...]  # of the types that either converts to
    exact: bool  # no node rounds, so floats can go to their limits


class Assembly:
    """`case` is without feeds, which `inputs` describes. Raises `Impossible`."""

    def __init__(self, sketch: Sketch, *, plain: bool = False) -> None:
        self._sketch = sketch
        self._draw = sketch.decisions.at("assembly")
        self._graph = onnx.GraphProto(name="original")
        self._names: dict[SketchValue, str] = {}
        self._taken: set[str] = set()
        self._terms = {tensor: term for term, tensor in sketch.tensors.items() if tensor}
        self._constants: dict[str, Array] = {}
        self._inputs: dict[str, SketchValue] = {}
        self._roots = [sketch.tensor(root, None) for root in sketch.spelling.roots]
        used = [t for node in sketch.nodes for t in node.inputs() if t] + self._roots
        leaves = [tensor for tensor in dict.fromkeys(used) if tensor.node is None]
        self._sequences = [leaf for leaf in leaves if leaf.items is not None]
        self._leaves = [leaf for leaf in leaves if leaf.items is None]
        self._leaves += [item for sequence in self._sequences for item in sequence.items or ()]
        for tensor in self._leaves if plain else ():
            tensor.constant = tensor.data is not None
        self._symbols = {} if plain else symbols.symbols(self._leaves, self._draw)
        varies = self._symbols or any(n.step.op in traits.SIZED_BY_DATA for n in sketch.nodes)
        self._stored = not varies and self._draw.chance(0.4)
        self._embedded = not plain and self._draw.chance(0.35)
        try:
            self.case = self._case()
        except sessions.RunFailure as failure:
            raise Impossible(str(failure)) from None

    @property
    def inputs(self) -> Inputs:
        sketch = self._sketch
        exact = all(node.step.op in traits.EXACT for node in sketch.nodes)
        own = boundaries(sketch.spelling.rule)
        scalars = [
            a.item() for a in self._constants.values() if a.size == 1 and a.dtype.kind in "if"
        ]
        numbers = [n for n in own.numbers if abs(n) <= _LARGEST_WRITTEN]
        numbers += [n for n in scalars if abs(n) < _LARGEST_CONSTANT]
        made = dict.fromkeys(value.dtype for node in sketch.nodes for value in node.outputs)
        limits = (*own.limits, *limits_of(made), *(n for n in own.written if abs(n) > 100))
        return Inputs(self._inputs, self._symbols, tuple(dict.fromkeys(numbers)), limits, exact)

    def _case(self) -> Specimen:
        sketch = self._sketch
        for tensor in self._leaves:
            if not tensor.constant:
                self._input(tensor)
        for sequence in self._sequences:
            self._sequence(sequence)
        for node in sketch.nodes:
            self._node(node)
        for tensor in self._roots:
            is_asked = bool(neighbours(sketch.spelling.rule, "readers"))
            self._output(tensor, read=self._draw.chance(0.85 if is_asked else 0.4))
        self._expose_inner_values()
        calls_own = any(node.call for node in sketch.nodes)
        functions = sketch.bindings.own_calls.functions if calls_own else []
        model = sessions.new_model(self._graph, sketch.opset, functions)
        data = [t for t in (*self._inputs.values(), *self._roots) if t.data is None]
        return Specimen(
            model,
            [],
            sketch.target,
            rewrites=self._draw.pick((1, 1, 1, 3)),
            dtypes=frozenset(tensor.dtype for tensor in data or self._roots),
            constants=self._constants,
            fixed=frozenset(name for name, t in self._inputs.items() if t.data is not None),
            slack={
                self._names[tensor]: min(_MOST_SLACK, tolerance / float(np.abs(tensor.data).max()))
                for tensor, tolerance in sketch.slack.items()
                if tensor in self._names
                and tensor.dtype in dtypes.FLOATING
                and tensor.data is not None
                and tensor.data.any()
            },
        )

    def _fresh(self, stem: str) -> str:
        stem = re.sub(r"\W", "_", stem, flags=re.ASCII)
        numbered = (f"{stem}{i if i > 1 else ''}" for i in itertools.count(1))
        name = next(name for name in numbered if name not in self._taken)
        self._taken.add(name)
        return name

    def _name_for(self, tensor: SketchValue, stem: str) -> str:
        term = self._terms.get(tensor)
        self._names[tensor] = self._fresh(
            term.variables[-1].name if term and term.variables else stem
        )
        return self._names[tensor]

    def _add(self, op: str, inputs: list[str], stem: str, **attributes: Any) -> str:
        name = self._fresh(stem)
        self._graph.node.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def _input(self, tensor: SketchValue) -> None:
        name = self._name_for(tensor, "input")
        self._inputs[name] = tensor
        shape = [self._symbols.get((tensor, i), size) for i, size in enumerate(tensor.shape)]
        declared = [None if str(size).startswith("?") else size for size in shape]
        self._graph.input.append(helper.make_tensor_value_info(name, tensor.dtype, declared))
        rule = self._sketch.spelling.rule
        is_wanted = wants_producers(rule)
        is_asked = is_wanted or neighbours(rule, "producer")
        if (self._embedded or is_asked) and self._draw.chance(0.85 if is_wanted else 0.4):
            self._names[tensor], _ = self._passed_on(tensor, name, "producer", f"{name}_inside")

    def _sequence(self, sequence: SketchValue) -> None:
        """A sequence that the pattern reads is made of inputs, so that feeds hold tensors only."""
        items = [self._names[item] for item in sequence.items or ()]
        outputs = [self._name_for(sequence, "sequence")]
        self._graph.node.append(
            helper.make_node("SequenceConstruct", items, outputs)
            if items
            else helper.make_node("SequenceEmpty", [], outputs, dtype=sequence.dtype)
        )

    def _sequence_output(self, sequence: SketchValue) -> None:
        """Its length and its items, so that outputs are tensors only."""
        name, outputs = self._names[sequence], self._graph.output
        length = self._add("SequenceLength", [name], "length")
        outputs.append(helper.make_tensor_value_info(length, dtypes.INT64, []))
        for index, item in enumerate(sequence.items or ()):
            position = self._constant(self._fresh("position"), np.array(index, np.int64))
            read = self._add("SequenceAt", [name, position], "item")
            outputs.append(
                helper.make_tensor_value_info(read, item.dtype, [None] * len(item.shape))
            )

    def _passed_on(self, tensor: SketchValue, name: str, side: str, stem: str) -> tuple[str, int]:
        """The value after one more node, and its type.

        The node is an Identity, or of an operator that the rule asks about.
        """
        asked = neighbours(self._sketch.spelling.rule, side)
        types = {op: self._result_type(op, tensor) for op in asked}
        ops = [op for op in asked if types[op] == tensor.dtype or (types[op] and side == "readers")]
        op = self._draw.pick(["Identity", *ops * 4])
        inputs = [name] * (2 if op in traits.BROADCASTS else 1)
        schema = schemas.schema_at(op, self._sketch.opset)
        for slot in schema.inputs[len(inputs) :] if schema else ():
            if not slot.optional:
                one = np.ones((), dtypes.to_numpy(tensor.dtype))
                inputs.append(self._constant(self._fresh(slot.name), one))
        return self._add(op, inputs, stem), types.get(op, tensor.dtype)

    def _result_type(self, op: str, tensor: SketchValue) -> int:
        """What an elementwise `op` makes of this value, with no attributes. 0 if it cannot."""
        is_elementwise = op in traits.SAME_SHAPE | traits.BROADCASTS | traits.QUANTIZES
        schema = schemas.onnx_schema(op, self._sketch.opset) if is_elementwise else None
        if schema is None:
            return 0
        count = max(schema.min_input, 2 if op in traits.BROADCASTS else 1)
        node, inputs = helper.make_node(op, ["x"] * count, ["y"]), [TensorInfo(tensor.dtype, [])]
        try:
            return infer_node(node, self._sketch.opset, inputs * count)[0].dtype
        except RejectedError:
            return 0

    def _constant(self, name: str, data: Array) -> str:
        self._constants[name] = data
        proto = numpy_helper.from_array(data, name)
        # Before opset 9 a Constant node holds floating types only.
        if self._sketch.opset >= 9 and self._draw.chance(0.15):
            proto.ClearField("name")
            self._graph.node.append(helper.make_node("Constant", [], [name], value=proto))
        else:
            self._graph.initializer.append(proto)
        return name

    def _operand(self, node: SketchNode, slot: str, tensor: SketchValue) -> str:
        if not tensor.constant:
            return self._names[tensor]
        assert tensor.data is not None
        term = self._terms.get(tensor)
        is_shape = (node.step.op, slot) in _SHAPE_OPERANDS
        if self._symbols and is_shape and term and not term.is_constant:
            return self._names.get(tensor) or self._computed_shape(tensor, tensor.data)
        # Constants with equal contents count as one value.
        if tensor not in self._names or (
            tensor not in self._sketch.slack and self._draw.chance(0.3)
        ):
            name = self._constant(
                self._name_for(tensor, slot if len(slot) > 1 else "c"), tensor.data
            )
            if (
                not self._sketch.strict
                and tensor.dtype in dtypes.FLOATING
                and self._draw.chance(0.1)
            ):
                self._make_overridable(name, tensor)
        return self._names[tensor]

    def _make_overridable(self, name: str, tensor: SketchValue) -> None:
        if any(proto.name == name for proto in self._graph.initializer):
            self._inputs[name] = SketchValue(tensor.dtype, tensor.shape, role=tensor.role)
            self._graph.input.append(
                helper.make_tensor_value_info(name, tensor.dtype, tensor.shape)
            )

    def _computed_shape(self, tensor: SketchValue, sizes: Array) -> str:
        """A target shape that reads its symbolic sizes from the inputs, as exporters write it."""
        sources = {owner.shape[axis]: (owner, axis) for owner, axis in self._symbols}
        pieces = []
        factored = [symbols.factors(size, sources) for size in sizes.tolist()]
        if all(not symbolic for _, symbolic in factored):
            return self._constant(self._name_for(tensor, "shape"), sizes)
        for number, symbolic in factored:
            parts = [self._size_of(*sources[size]) for size in symbolic]
            parts += [self._integer("size", number)] if number != 1 or not parts else []
            pieces.append(
                reduce(lambda left, right: self._add("Mul", [left, right], "size"), parts)
            )
        self._names[tensor] = self._add("Concat", pieces, "shape", axis=0)
        return self._names[tensor]

    def _size_of(self, tensor: SketchValue, axis: int) -> str:
        sizes = self._add("Shape", [self._names[tensor]], "sizes")
        return self._add("Gather", [sizes, self._integer("axis", axis)], "size")

    def _integer(self, stem: str, number: int) -> str:
        return self._constant(self._fresh(stem), np.array([number], np.int64))

    def _node(self, node: SketchNode) -> None:
        slots = [slot.name for slot in node.schema.inputs]
        inputs = [
            self._operand(node, slots[min(i, len(slots) - 1)], tensor) if tensor else ""
            for i, tensor in enumerate(node.inputs())
        ]
        outputs = [self._name_for(t, "y" if t in self._roots else "t") for t in node.outputs]
        self._graph.node.append(node.proto(inputs, outputs))

    def _output(self, tensor: SketchValue, *, read: bool) -> None:
        if tensor.items is not None:
            self._sequence_output(tensor)
            return
        if tensor not in self._names:
            assert tensor.data is not None
            self._constant(self._name_for(tensor, "c"), tensor.data)
        name, dtype = self._names[tensor], tensor.dtype
        if read or tensor.node is None or any(info.name == name for info in self._graph.output):
            name, dtype = self._passed_on(tensor, name, "readers", "out")
        shape = tensor.shape if self._stored else [None] * len(tensor.shape)
        self._graph.output.append(helper.make_tensor_value_info(name, dtype, shape))

    def _expose_inner_values(self) -> None:
        inner = [t for node in self._sketch.nodes for t in node.outputs if t not in self._roots]
        victim = (
            self._draw.pick(inner) if inner and self._embedded and self._draw.chance(0.4) else None
        )
        for tensor in inner:
            term = self._terms.get(tensor)
            is_extra = term is None and not self._sketch.strict
            if tensor is victim and tensor.items is None and self._draw.chance(0.6):
                name = self._add("Shape", [self._names[tensor]], "sizes")
                self._graph.output.append(helper.make_tensor_value_info(name, dtypes.INT64, [None]))
            elif tensor is victim or is_extra or (term and term.shared and self._draw.chance(0.4)):
                self._output(tensor, read=self._draw.chance(0.5))
        outputs = {info.name for info in self._graph.output}
        for tensor in (t for t in inner + self._roots if t.items is None):
            # ONNX cannot infer the types of other domains' operators.
            foreign = tensor.node and "." in tensor.node.step.op
            if (self._stored or foreign) and tensor.node and self._names[tensor] not in outputs:
                shape = tensor.shape if self._stored else [None] * len(tensor.shape)
                self._graph.value_info.append(
                    helper.make_tensor_value_info(self._names[tensor], tensor.dtype, shape)
                )
