"""Scales, zero points and blocks, and the operators that work on quantized tensors."""

from __future__ import annotations

from rewrite_dsl.language import checked as c
from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate.node_draft import Name, NodeDraft
from rewrite_dsl.verification.generate.operators.linear import matmul
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.values import Shape

_SCALES = (0.5, 0.1, 2.0, 0.03, 1 / 255, 1 / 256, 0.0173, 1.0, 7.3)
_BLOCKS = (0, 0, 2, 3)


def _scales(n: NodeDraft, name: Name, like: Shape) -> Shape:
    return n.array(name, like, lambda _: n.pick(_SCALES))


def _zero_points(n: NodeDraft, name: Name, like: Shape) -> None:
    """Kernels go wrong at the ends of the range, and quantizers like its middle."""
    dtype = n.dtype(name)
    if dtype not in dtypes.INTEGER | dtypes.NARROW_INTEGER or dtypes.bits(dtype) > 16:
        n.array(name, like, lambda _: 0)  # as ONNX requires of int32 and float8
        return
    low, high = map(int, dtypes.finite_range(dtype))
    usual = (0, low, low, high, (low + high + 1) // 2, n.between(low, high))
    common = n.pick(usual) if n.chance(0.6) else None
    n.array(name, like, lambda _: n.between(low, high) if common is None else common)


def _is_single(n: NodeDraft, name: str) -> bool:
    term = n.term(name)
    return bool(term and term.has_kind(c.Kind.SCALAR)) or n.peek(name) == ()


@proposes("QuantizeLinear DequantizeLinear")
def quantize(n: NodeDraft) -> None:
    shape = n.tensor("x", n.want)
    _, scale, zero = (slot.name for slot in n.schema.inputs)
    like: Shape = ()
    is_single = not shape or _is_single(n, scale)
    if not is_single and (block := n.number("block_size", _BLOCKS)):
        axis = n.axis(len(shape))
        like = (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])
    elif not is_single and n.opset >= 13 and n.chance(0.4):
        like = (shape[n.axis(len(shape))],)
    _zero_points(n, zero, _scales(n, scale, like))
    n.number("block_size", (0,))
    n.number("precision", (0,))


def _per_column(n: NodeDraft, weight: str) -> Shape:
    return n.tensor(weight)[-1:] if n.chance(0.5) else ()


@proposes("MatMulInteger com.microsoft.MatMulIntegerToFloat com.microsoft.DynamicQuantizeMatMul")
def integer_product(n: NodeDraft) -> None:
    matmul(n)
    like = _per_column(n, "B")
    for name, shape in (("a_scale", ()), ("b_scale", like)):
        if n.has(name):
            _scales(n, name, shape)
    for name, shape in (("a_zero_point", ()), ("b_zero_point", like)):
        if n.has(name):
            _zero_points(n, name, shape)
    if n.has("bias"):
        n.tensor("bias", n.tensor("B")[-1:])


def per_tensor(n: NodeDraft) -> None:
    for slot in n.schema.inputs:
        if slot.name in n.answers:
            continue
        if slot.name.endswith("_scale") and n.has(slot.name):
            _scales(n, slot.name, ())
        elif slot.name.endswith("_zero_point") and n.has(slot.name):
            _zero_points(n, slot.name, ())


@proposes("com.microsoft.QLinearAdd com.microsoft.QLinearMul")
def binary(n: NodeDraft) -> None:
    shape = n.tensor("A", n.want)
    n.tensor("B", shape[n.between(0, len(shape)) :])
    per_tensor(n)


@proposes("ms.QLinearSigmoid ms.QLinearLeakyRelu ms.QLinearSoftmax")
def unary(n: NodeDraft) -> None:
    n.tensor("X", n.want, least=int("axis" in n.schema.attributes))
    n.add_required("opset", n.pick((13, 13, 11)))
    per_tensor(n)


@proposes("ms.QLinearWhere")
def where(n: NodeDraft) -> None:
    shape = n.tensor("X", n.want)
    for name in ("condition", "Y"):
        n.tensor(name, shape[n.between(0, len(shape)) :])
    per_tensor(n)


@proposes("ms.QLinearConcat")
def concat(n: NodeDraft) -> None:
    if len(n.variadic) % 3:
        raise n.fail("needs a scale and a zero point for each part")
    shape = n.tensor(0, n.want, least=1)
    axis = n.axis(len(shape))
    for place in n.variadic[::3]:
        n.tensor(place, (*shape[:axis], None, *shape[axis + 1 :]))
        _scales(n, place + 1, ())
        _zero_points(n, place + 2, ())
    per_tensor(n)


@proposes("ms.QGemm")
def gemm(n: NodeDraft) -> None:
    swap_a, swap_b = (n.number(name, (0, 1)) for name in ("transA", "transB"))
    rows, inner = n.tensor("A", (None, None))[:: -1 if swap_a else 1]
    columns = n.tensor("B", (None, inner) if swap_b else (inner, None))[0 if swap_b else 1]
    _zero_points(n, "b_zero_point", _scales(n, "b_scale", n.pick(((), (columns,)))))
    n.array("C", n.pick(((columns,), (rows, columns))), lambda _: n.between(-999, 999))
    per_tensor(n)


@proposes("com.microsoft.MatMulNBits")
def packed_product(n: NodeDraft) -> None:
    inner = n.tensor("A", n.want and (*n.want[:-1], None), least=1)[-1]
    columns, block = (n.want and n.want[-1]) or n.size(1), n.pick((16, 32))
    for name, value in (("K", inner), ("N", columns), ("block_size", block)):
        n.add_required(name, value)
    bits = n.number("bits", (4, 4, 8), default=4)
    blocks = -(-inner // block)
    n.array("B", (columns, blocks, block * bits // 8), lambda _: n.between(0, 255))
    _scales(n, "scales", (columns, blocks))
    if n.has("zero_points"):
        is_packed = n.dtype("zero_points") == dtypes.UINT8
        like = (columns, -(-blocks * bits // 8) if is_packed else blocks)
        n.array("zero_points", like, lambda _: n.between(0, 255 if is_packed else 15))
    n.tensor("bias", (columns,))
    n.number("accuracy_level", (0, 1))
    n.number("weight_prepacked", (0,))


@proposes("com.microsoft.GatherBlockQuantized")
def packed_rows(n: NodeDraft) -> None:
    dtype, block = n.dtype("data"), n.number("block_size", (16, 32))
    bits = n.number("bits", (4, 8, 2) if dtype == dtypes.UINT8 else (4,))
    packed = 8 // bits if dtype == dtypes.UINT8 else 1  # codes in an element
    low, high = map(int, dtypes.finite_range(dtype))
    like = (n.size(1), n.pick((16, 24, 64)) // packed)
    rows, width = n.array("data", like, lambda _: n.between(low, high))
    blocks = -(-width * packed // block)
    n.array("indices", n.any_shape(most=2), lambda _: n.between(-rows, rows - 1))
    _scales(n, "scales", (rows, blocks))
    n.array("zero_points", (rows, -(-blocks // packed)), lambda _: n.between(low, high))
