"""Which values provably hold no NaN or infinity, if the model's inputs are far from overflow."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
from onnx import TensorProto

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.contents import ranges
from rewrite_dsl.analysis.contents.ranges import ANYTHING, FINITE, NOT_NEGATIVE, ZERO, Range
from rewrite_dsl.analysis.contents.upstream import Upstream
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.registry import Registry, names_in


def _named(ops: str) -> frozenset[str]:
    return frozenset(names_in(ops))


# A constant of more elements is not read, and counts as finite as an input does.
_LARGE_WEIGHT, _LARGE = 1 << 16, 1 << 20
_MOST_STEPS = 24  # of a search around an attention
_HALF, _TWO = Range(0.5, 0.5), Range(2, 2)

_ARITHMETIC: dict[str, Callable[..., Range]] = {
    "Abs": ranges.magnitude,
    "Add": ranges.add,
    "Cast": lambda x: x,
    "CastLike": lambda x, _: x,
    "Div": lambda a, b: ranges.multiply(a, ranges.reciprocal(b)),
    "Exp": ranges.exp,
    "Log": ranges.log,
    "Max": lambda *xs: reduce(ranges.larger, xs),
    "Min": lambda *xs: reduce(ranges.smaller, xs),
    "Mul": ranges.multiply,
    "Neg": ranges.negative,
    "Pow": ranges.power,
    "Reciprocal": ranges.reciprocal,
    "Relu": lambda x: ranges.larger(x, ZERO),
    "Sqrt": lambda x: ranges.power(x, _HALF),
    "Sub": lambda a, b: ranges.add(a, ranges.negative(b)),
    "Sum": lambda *xs: reduce(ranges.add, xs),
}
# Each element of the result is one of the operands', or 0.
_SELECTING = traits.MOVES_DATA | _named(
    "CenterCropPad Compress ConcatFromSequence GlobalMaxPool MaxPool OneHot Optional"
    " OptionalGetElement ReduceMax ReduceMin ReverseSequence ScatterElements ScatterND SequenceAt"
    " SequenceConstruct SequenceErase SequenceInsert SplitToSequence TensorScatter TopK Unique"
)
_FILLS = _named("CenterCropPad Pad Trilu")
# The rest give finite results for finite operands. These keep a sign that all of them have.
_SUMS = _named(
    "AveragePool Conv ConvTranspose CumSum Dropout Einsum GlobalAveragePool MatMul Mean ReduceMean"
    " ReduceSum"
)
_NORMS = _named(
    "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization"
    " SimplifiedLayerNormalization ms.EmbedLayerNormalization ms.GroupNorm"
    " ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization"
)
_WEIGHTED = traits.PRODUCTS | traits.WINDOWED | _named("GRU Gather LSTM RNN")
_UNBOUNDED = _named(
    "AffineGrid Asinh Atan BatchNormalization Ceil Celu Col2Im DFT Elu Floor GridSample HardSwish"
    " LeakyRelu LogSoftmax LpNormalization MeanVarianceNormalization PRelu Range ReduceLogSumExp"
    " RoiAlign RotaryEmbedding Round STFT Selu SequenceEmpty Shrink ThresholdedRelu ms.BiasAdd"
    " ms.DynamicQuantizeMatMul ms.GatherBlockQuantized ms.GroupQueryAttention"
    " ms.MatMulIntegerToFloat ms.QGemm ms.RotaryEmbedding"
).union(_WEIGHTED, _NORMS, traits.GATED, traits.QUANTIZES, traits.RESIZES, traits.RANDOM)
_BOUNDS = Registry.of_groups(
    (_UNBOUNDED, FINITE),
    (names_in("ReduceL1 ReduceL2 ReduceSumSquare Softplus"), NOT_NEGATIVE),
    (names_in("EyeLike HardSigmoid Hardmax Sigmoid"), Range(0, 1)),
    (names_in("Cos Erf Sign Sin Softsign Tanh"), Range(-1, 1)),
)


class Finiteness(Upstream[Range]):
    plain = FINITE

    def at_once(self, value: Value) -> Range | None:
        if value.is_constant:
            return self._of_constant(value)
        if value.dtype == dtypes.BOOL:
            return Range(0, 1)
        if value.dtype in dtypes.INTEGER | dtypes.NARROW_INTEGER:
            op = value.producer and value.producer.op
            if op not in ("Clip", "Max"):
                return NOT_NEGATIVE if op in traits.READS_SHAPE else FINITE
        if value.is_input and value.scope is self.graph.main and _is_added_mask(value):
            return Range(below=True)
        return ANYTHING if value.dtype == dtypes.STRING else None  # a Cast reads "NaN"

    def _of_constant(self, value: Value) -> Range:
        if value.dtype not in dtypes.READABLE:
            return ANYTHING
        size = math.prod(value.shape or ())
        is_weight = any(reader.op in _WEIGHTED for reader in value.readers)
        if size > (_LARGE_WEIGHT if is_weight or value.dtype not in dtypes.FLOATING else _LARGE):
            return FINITE
        return ranges.of_array(self.graph.read(value))

    def unknown(self, node: Node) -> Range:
        return ANYTHING._replace(cause=node)

    def is_current(self, fact: Range) -> bool:
        return fact.cause is None or fact.cause.scope is not None

    def one_of(self, node: Node, value: Value, options: list[Value]) -> Range:
        facts = [self.known[option] for option in options]
        return _blamed(reduce(ranges.either, facts), node, facts)

    def after_rounds(self, node: Node, value: Value, facts: list[Range]) -> Range:
        return FINITE if all(fact.is_finite for fact in facts) else _blamed(ANYTHING, node, facts)

    def through(self, node: Node, value: Value) -> Range:
        facts = [self.known[operand] for operand in self.operands(node)]
        try:
            found = self._computed(node, value, facts)
        except (TypeError, LookupError):  # a malformed node
            found = ANYTHING
        return _blamed(ranges.in_type(found, value.dtype), node, facts)

    def _computed(self, node: Node, value: Value, facts: list[Range]) -> Range:
        op, inputs = node.op, node.inputs
        if any(attribute.ref_attr_name for attribute in node.proto.attribute):
            return ANYTHING
        if op == "Mul" and inputs[0] is inputs[1]:
            return ranges.power(facts[0], _TWO)
        if op in _ARITHMETIC:
            return _ARITHMETIC[op](*facts)
        if op == "Clip":
            return self._clipped(node, facts[0])
        if op == "ConstantOfShape":
            fill = node.attributes.get("value", np.zeros(1))
            is_stored = isinstance(fill, TensorProto)
            return ranges.of_array(self.graph.stored.read(fill) if is_stored else fill)
        if op in _SELECTING and node.attributes.get("reduction", "none") == "none":
            return self._picked(node, value)
        if op == "Softmax":
            return Range(0, 1, nan=not facts[0].is_finite)
        if op in traits.MASK_INPUT:
            return self._attended(node)
        if not all(fact.is_finite for fact in facts) or _may_divide_by_zero(node, facts):
            return ANYTHING
        if op in _SUMS:
            summed = [self.known[x] for x in self.operands(node) if x.dtype not in dtypes.INTEGER]
            return NOT_NEGATIVE if all(fact.low >= 0 for fact in summed) else FINITE
        return _BOUNDS.get(op, ANYTHING)

    def _clipped(self, node: Node, x: Range) -> Range:
        for index, name, limit in ((1, "min", ranges.larger), (2, "max", ranges.smaller)):
            if name in node.attributes:
                x = limit(x, ranges.of_array(np.array(node.attributes[name])))
            elif bound := node.inputs[index] if index < len(node.inputs) else None:
                x = limit(x, self.known[bound])
        return x

    def _attended(self, node: Node) -> Range:
        """A row with no key gives zeros in the standard operator, and NaN in the vendor's."""
        facts = {index: self.known[x] for index, x in enumerate(node.inputs) if x}
        mask = facts.pop(traits.MASK_INPUT[node.op], FINITE)
        if not all(fact.is_finite for fact in facts.values()):
            return ANYTHING
        return Range(nan=mask.nan or mask.above or (mask.below and node.op != "Attention"))

    def _picked(self, node: Node, value: Value) -> Range:
        """Indices and conditions choose, and are never chosen."""
        data = [x for x in self.operands(node) if x.dtype not in dtypes.INTEGER | {dtypes.BOOL}]
        facts = [self.known[x] for x in data]
        test = node.inputs[0] and node.inputs[0].producer
        if node.op == "Where" and test and test.op == "IsNaN" and test.inputs[0] is data[-1]:
            facts[-1] = facts[-1]._replace(nan=False)
        if node.op in _FILLS:
            facts += [ZERO, ranges.of_array(np.array(node.attributes.get("value", 0)))]
        return reduce(ranges.either, facts)


def _is_added_mask(given: Value) -> bool:
    """Whether an input goes into the scores of a Softmax as it is, and so may hold -inf."""
    waiting = [(given, False)]
    for value, is_added in itertools.islice(waiting, _MOST_STEPS):
        for node in value.readers:
            place = traits.MASK_INPUT.get(node.op)
            is_mask = place is not None and value in node.inputs[place : place + 1]
            if is_mask or (is_added and node.op == "Softmax"):
                return True
            scales = is_added and node.op in ("Div", "Mul")
            if scales or node.op in traits.MOVES_DATA or node.op in ("Add", "Cast"):
                waiting += [(x, is_added or node.op == "Add") for x in node.outputs if x]
    return False


def _may_divide_by_zero(node: Node, facts: list[Range]) -> bool:
    epsilon = node.attributes.get("epsilon", 1e-5)
    if node.op == "BatchNormalization":
        return bool(facts[4].low + epsilon <= 0)
    return node.op in _NORMS and epsilon <= 0


def _blamed(found: Range, node: Node, operands: list[Range]) -> Range:
    if found.is_finite:
        return found
    return found._replace(cause=next((x.cause for x in operands if x.cause), node))


class _Granted(Finiteness):
    """The same, where one more value is granted to be finite."""

    def __init__(self, graph: Graph, whole: Finiteness, granted: Value) -> None:
        super().__init__(graph, {granted: FINITE})
        self._whole = whole
        self._since = granted.producer.order if granted.producer else -1

    def at_once(self, value: Value) -> Range | None:
        found, node = self._whole.of(value), value.producer
        if found.is_finite or value.is_constant or node is None or node.order < self._since:
            return found
        return found if node.subgraphs or self.graph.function_of(node) else None


def range_of(whole: Finiteness, value: Value, scores: Value | None, seen: list[Value]) -> Range:
    """With the `scores` of an attention, only where its result is finite.

    A NaN in a row that V is projected from spoils that result, as a weight of 0 does not hide it.
    `seen` gains the values on whose readers the answer rests.
    """
    found = whole.of(value)
    if found.cause:
        seen += found.cause.dependencies()
    if found.is_finite or scores is None or (values := _weighted(scores, seen)) is None:
        return found
    rows = next(_projected_from(values), None)
    return _Granted(whole.graph, whole, rows).of(value) if rows else found


_TO_WEIGHTS = _named("Add Cast Div Mul Reshape Softmax Sub Where")
_TO_VALUES = _named(
    "Add Cast Concat Expand Identity Mul Reshape Squeeze Tile Transpose Unsqueeze"
    " Gather Slice Split"
)
_PROJECTIONS = _named("Gemm MatMul ms.FusedMatMul ms.MatMulNBits")


def _weighted(scores: Value, seen: list[Value]) -> Value | None:
    """The V of an attention, if nothing else comes of these scores."""
    value: Value | None = scores
    for _ in range(_MOST_STEPS):
        if value is None:
            break
        seen.append(value)
        readers = [node for node in value.readers if node.op not in traits.READS_SHAPE]
        guards = [node.outputs[0] for node in readers if node.op == "IsNaN"]
        readers = [node for node in readers if node.op != "IsNaN"]
        is_private = all(x and not x.exports and [*x.readers] == readers for x in guards)
        if value.exports or len(readers) != 1 or not is_private:
            break
        (node,) = readers
        if node.op == "MatMul" and node.inputs[0] is value:
            return node.inputs[-1]
        value = node.outputs[0] if node.op in _TO_WEIGHTS else None
    return None


def _projected_from(values: Value) -> Iterator[Value]:
    """The left operands of products, each row of which reaches every column of `values`."""
    waiting: list[tuple[Value, tuple[Node, ...]]] = [(values, ())]
    for value, picks in waiting:
        node = value.producer
        if node is None or len(waiting) > _MOST_STEPS or not (node.inputs and node.inputs[0]):
            continue
        if node.op in _PROJECTIONS and not node.attributes.get("transA"):
            if all(_picks_columns(pick, value) for pick in picks):
                yield node.inputs[0]
        elif node.op in ("Gather", "Slice", "Split"):
            waiting.append((node.inputs[0], (*picks, node)))
        elif node.op in _TO_VALUES:
            sources = (x for x in node.inputs if x and x.dtype in dtypes.FLOATING)
            waiting += [(x, picks) for x in sources if _keeps_rows(node, x, value)]


def _keeps_rows(node: Node, source: Value, result: Value) -> bool:
    """Whether each row of `source` fills whole rows of `result`."""
    if not (source.shape and result.shape):
        return False
    if node.op == "Transpose":
        return list(node.attributes.get("perm", ()))[-1:] == [len(source.shape) - 1]
    long, short = source.shape[-1], result.shape[-1]
    return long == short or dims.exact_quotient(long, short) is not None


def _picks_columns(pick: Node, product: Value) -> bool:
    """As where one product makes Q, K and V. The axis is told by its size."""
    whole, part = (value.shape if value else None for value in (pick.inputs[0], pick.outputs[0]))
    if not whole or part is None or not product.shape:
        return False
    rows, columns = product.shape[:-1], product.shape[-1]
    cut = next((a for a, b in itertools.zip_longest(whole, part) if a != b), 1)
    return cut not in rows and dims.exact_quotient(columns, cut) is not None
