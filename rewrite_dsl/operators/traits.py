"""What kind of thing each operator is, beyond what its schema says.

An operator has one row in the table. One that has no row has no trait, which is always safe.
"""

from __future__ import annotations

from onnx import NodeProto

from rewrite_dsl.operators.registry import Registry, names_in

STANDARD_DOMAINS = ("", "ai.onnx")
FLATTENING_UNTIL = 13

# Operators, then their traits. The sets below the table say what each trait means.
_TABLE = """
Abs Neg: same_shape exact ieee
Ceil Floor Round: same_shape exact step
Relu ReverseSequence Sign: same_shape exact
ThresholdedRelu: same_shape exact reference
Not: same_shape exact logic
Log Reciprocal Sqrt: same_shape ieee
Cos Exp Expm1 Log1p LRN Shrink Sin: same_shape
RotaryEmbedding: same_shape reference
ms.RotaryEmbedding: same_shape
CumProd: same_shape reference rounds_integers
Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cosh CumSum Sinh Tan: same_shape reference
HardSigmoid HardSwish LeakyRelu ScatterElements ScatterND Softsign: same_shape reference
Sigmoid Tanh: same_shape reference approximated
Celu Elu Selu Softplus: same_shape reference approximated rounds_at_one
Erf: same_shape reference approximated rounds_integers
Gelu Mish Swish: same_shape reference gated
ms.BiasGelu ms.FastGelu ms.Gelu ms.QuickGelu: same_shape gated
PRelu: same_shape broadcasts reference rounds_integers
Clip: same_shape exact reference scalar_operands
IsInf IsNaN: same_shape exact ieee reference
Softmax: same_shape reference flattening sums_powers
LogSoftmax: same_shape reference flattening rounds_at_one sums_powers
Hardmax: same_shape exact step flattening reference
GroupNormalization: same_shape cancelling centres stashing
InstanceNormalization: same_shape cancelling centres
MeanVarianceNormalization: same_shape cancelling centres unordered_axes
RMSNormalization: stashing normalizes
LpNormalization: same_shape normalizes
ms.SkipSimplifiedLayerNormalization: normalizes
LayerNormalization ms.SkipLayerNormalization: centres
ms.BiasAdd ms.BiasSoftmax ms.GatedRMSNorm ms.GroupNorm ms.MoE ms.QMoE: same_shape
ms.QLinearLeakyRelu ms.QLinearSigmoid ms.QLinearSoftmax: same_shape

Add: broadcasts commutes ieee
Mul: broadcasts commutes ieee multiplies
Div Sub: broadcasts ieee
Pow: broadcasts settings
BitShift Mod: broadcasts reference
Max Min: broadcasts commutes exact picks
And Or: broadcasts commutes exact logic
Xor: broadcasts commutes exact reference
BitwiseAnd BitwiseOr BitwiseXor: broadcasts commutes reference
Sum: broadcasts commutes long_sum
Mean: broadcasts commutes long_sum reference rounds_integers
Equal: broadcasts commutes exact ieee compares
Greater GreaterOrEqual Less LessOrEqual: broadcasts exact ieee compares
Where: broadcasts moves picks

Concat: moves any_type picks
Gather Identity Reshape: moves any_type
Squeeze Unsqueeze: moves any_type unordered_axes
ConstantOfShape Expand Flatten Slice Split Transpose: moves
DepthToSpace GatherElements GatherND SpaceToDepth Tile: moves reference
Trilu: moves same_shape reference
Pad: moves reference scalar_operands
Shape: exact ieee reads_shape any_type
Size: exact ieee reads_shape
Cast CastLike: exact ieee casts
ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase: exact
Optional OptionalGetElement OptionalHasElement SequenceInsert SequenceLength SplitToSequence: exact
Constant GlobalMaxPool If Loop Range Scan: exact
CenterCropPad EyeLike OneHot: exact reference
AffineGrid Col2Im Det DFT GridSample STFT: reference rounds_integers
Compress NonZero Unique: exact sized_by_data reference
NonMaxSuppression: sized_by_data
Dropout: exact settings
Resize Upsample: settings resizes
ArgMax ArgMin: exact step reference
TopK: exact step

ReduceMax ReduceMin: reduces exact reference
ReduceSum ReduceL1 ReduceSumSquare: reduces long_sum reference saturates
ReduceProd: reduces reference saturates
ReduceMean ReduceL2: reduces long_sum reference rounds_integers
ReduceLogSum ReduceLogSumExp: reduces rounds_at_one reference rounds_integers

MatMul: product long_sum multiplies
ms.FusedMatMul: product long_sum
Einsum: product long_sum reference multiplies rounds_integers
Gemm: product long_sum reference rounds_integers
ms.FusedGemm ms.GemmFastGelu ms.MatMulNBits ms.TransposeMatMul: product long_sum
Attention ms.MultiHeadAttention: attention long_sum
ms.Attention ms.GroupQueryAttention ms.QAttention: long_sum
Conv ConvTranspose ms.FusedConv: windowed long_sum
AveragePool ConvInteger LpPool QLinearConv ms.QLinearAveragePool ms.QLinearConv: windowed
MaxPool: windowed exact

QuantizeLinear ms.QuantizeLinear: quantizes exact step settings
DequantizeLinear ms.DequantizeLinear: quantizes
DynamicQuantizeLinear: quantizes step
ms.DynamicQuantizeMatMul: step

Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike: random
"""
BY_OPERATOR = Registry(
    (op, frozenset(traits.split()))
    for operators, _, traits in (line.partition(":") for line in _TABLE.splitlines())
    for op in names_in(operators)
)


def _having(*wanted: str) -> frozenset[str]:
    return frozenset(op for op, traits in BY_OPERATOR.items() if not traits.isdisjoint(wanted))


def operator_of(node: NodeProto) -> str:
    """The name by which the table, and a rule, calls a node's operator."""
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


# Shapes and operands.
SAME_SHAPE = _having("same_shape")  # the result has the first input's shape
BROADCASTS = _having("broadcasts")
COMMUTATIVE = _having("commutes")
READS_SHAPE = _having("reads_shape")  # and not the contents
SIZED_BY_DATA = _having("sized_by_data")
RESIZES = _having("resizes")  # ONNX's inference and onnxruntime round their sizes differently
WINDOWED = _having("windowed")
REDUCTIONS = _having("reduces")
UNORDERED_AXES = _having("unordered_axes", "reduces")
SCALAR_OPERANDS = _having("scalar_operands")  # further inputs like the first have rank 0
# Before `FLATTENING_UNTIL` these work on all the axes from `axis` on, taken as one.
FLATTENING = _having("flattening")
ANY_TYPE = _having("any_type")  # onnxruntime runs them on every element type

# What they compute.
MOVES_DATA = _having("moves")  # each element of the result is one of the inputs', or a fill
CASTS = _having("casts")
COMPARES = _having("compares")
PRODUCTS = _having("product")  # of matrices
ATTENTION = _having("attention")  # Q, K and V are the first three inputs
MASK_INPUT = {"Attention": 3, "com.microsoft.MultiHeadAttention": 5, "com.microsoft.Attention": 5}
QUANTIZES = _having("quantizes")  # or dequantizes
RANDOM = _having("random")

# Rounding. A Cast or a Round does round, but that is its meaning, which a rewrite must keep.
EXACT = _having("exact", "moves")
STEPS = _having("step")  # the least change in an input can move the result by a whole step
_THRESHOLDS = {"Mod", "NonZero", "Range", "Shrink", "Sign", "ThresholdedRelu"}
JUMPS = (STEPS - QUANTIZES) | COMPARES | _THRESHOLDS  # a quantiser may be off by its step
LONG_SUMS = _having("long_sum")
APPROXIMATED = _having("approximated")  # to a fixed number of decimals, however small the result
GATED = _having("gated")  # the same, times the input
ROUNDS_AT_ONE = _having("rounds_at_one")  # their definition has a term near 1, and a small result
NORMALIZES = _having("normalizes")  # they divide each row by a sum over it
SUMS_POWERS = _having("sums_powers")  # they divide by the sum of the exponentials of a row
CENTRES = _having("centres")  # they subtract a mean, and divide by the deviation
CANCELLING = _having("cancelling")  # they square or scale before they subtract the mean
STASHING = _having("stashing")  # they work in the type that `stash_type` gives
HAS_SETTINGS = _having("settings")  # a small error in a further input makes another operation

# Folding.
FIXED_BY_IEEE = _having("ieee", "moves")  # every runtime treats NaN and infinity alike
# ONNX's reference evaluator and onnxruntime agree on these in every opset, but not on integers for
# the next two sets: onnxruntime rounds otherwise, or saturates where NumPy wraps around.
AS_REFERENCE = _having("reference")
ROUNDS_INTEGERS = _having("rounds_integers")
SATURATES_INTEGERS = _having("saturates")

# What a model's inputs may be for.
PICKS = _having("picks")  # each element of the result is one of any input's
MULTIPLIES = _having("multiplies")
LOGIC = _having("logic")
# (operator, input that indexes) -> input that is indexed along its first axis, or `axis`.
TABLES = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherND", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("ScatterElements", 1): 0,
    ("ScatterND", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("RotaryEmbedding", 1): 2,
    ("RotaryEmbedding", 3): 1,
}
# (operator, input) that is a size or a count.
COUNTS = frozenset(
    {("ConstantOfShape", 0), ("Expand", 1), ("Loop", 0), ("OneHot", 1), ("Pad", 1), ("Pow", 1)}
    | {("Range", 1), ("Reshape", 1), ("Slice", 2), ("Tile", 1), ("TopK", 1)}
    | {("Resize", 3), ("DFT", 1), ("STFT", 3), ("HannWindow", 0), ("HammingWindow", 0)}
)
# Zero here can kill onnxruntime's process.
DIVISORS = frozenset({("Div", 1), ("Mod", 1), ("STFT", 1), ("SplitToSequence", 1), ("Range", 2)})
