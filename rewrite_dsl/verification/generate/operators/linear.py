"""Matrix products and normalisations."""

from __future__ import annotations

from itertools import islice, zip_longest

import numpy as np

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.elementwise import narrowed, partner
from rewrite_dsl.verification.generate.operators.layout import divisors
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape

# The activations that onnxruntime's fused operators take, with the parameters of each.
_ACTIVATIONS = {
    "Relu": [],
    "Sigmoid": [],
    "Tanh": [],
    "LeakyRelu": [0.1],
    "HardSigmoid": [0.25, 0.5],
    "Clip": [-0.5, 2.0],
}


def activation(n: NodeDraft) -> None:
    if "activation" in n.schema.attributes:
        parameters = _ACTIVATIONS.get(n.number("activation", list(_ACTIVATIONS)), [])
        n.operand("activation_params", lambda: parameters or None)
        for name, number in zip_longest(("activation_alpha", "activation_beta"), parameters):
            if name in n.schema.attributes:
                n.number(name, [number])


def _swapped(shape: Partial, swap: bool) -> Partial:
    return (*shape[:-2], *shape[:-3:-1]) if swap else shape


@proposes("MatMul com.microsoft.FusedMatMul")
def matmul(n: NodeDraft) -> Shape | None:
    swap_a, swap_b = (n.number(name, (0, 1)) for name in ("transA", "transB"))
    roll_a, roll_b = (n.number(name, (0,) * 5 + (1,)) for name in ("transBatchA", "transBatchB"))
    want = n.want if n.want and len(n.want) > 1 else None
    other = _swapped(n.peek("B") or (), swap_b)
    inner = other[-2:][0] if other else None
    like = (*(want[:-1] if want else n.any_shape(2 if roll_a or roll_b else 0, 3)), inner)
    a = n.tensor("A", _swapped(like, swap_a), least=1)
    rows: Partial = (*a[1:-1], a[0], a[-1]) if roll_a else a
    rows = _swapped(rows, swap_a)
    want = n.want if n.want and len(n.want) > 1 else None
    batch = tuple(size or 0 for size in rows[:-2])
    like = (*partner(n, batch, want and want[:-2]), rows[-1], want[-1] if want else None)
    if roll_a or roll_b:
        like = (*batch, *like[-2:])
    elif n.chance(0.3) and len(want or ()) <= len(a):
        like = like[-2:] if want or not n.chance(0.3) else like[-2:-1]
    like = _swapped(like, swap_b)
    b = n.tensor("B", (like[-2], *like[:-2], like[-1]) if roll_b else like, least=1)
    if n.op != "MatMul":
        return None
    if a[-1] != b[-2:][0]:
        raise n.fail("needs inner sizes that agree")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@proposes("QLinearMatMul")
def quantized_matmul(n: NodeDraft) -> None:
    n.tensor("b", (n.tensor("a", least=2)[-1], None))


@proposes("Gemm com.microsoft.FusedGemm")
def gemm(n: NodeDraft) -> None:
    swap_a, swap_b = (n.number(name, (0, 1)) for name in ("transA", "transB"))
    rows, columns = n.want if n.want and len(n.want) == 2 else (None, None)
    inner = _swapped(n.peek("B") or (None,), swap_b)[0]
    rows, inner = _swapped(n.tensor("A", _swapped((rows, inner), swap_a)), swap_a)
    depth, columns = _swapped(n.tensor("B", _swapped((inner, columns), swap_b)), swap_b)
    c = n.tensor("C", narrowed(n, (rows, columns)))
    if (
        depth != inner
        or len(c) > 2
        or any(s not in (1, t) for s, t in zip(c[::-1], (columns, rows), strict=False))
    ):
        raise n.fail("needs sizes that agree")
    activation(n)


def _equation(n: NodeDraft) -> str:
    """Mostly a product with a stack, rows, columns and a sum; at times any letters anywhere."""
    count, letters = len(n.variadic), iter(n.draw.shuffled("bhqkdAZ"))
    declared = len(n.peek_ranked(1) or ()) if count == 2 else 0
    if 1 < declared < 7 and n.chance(0.8):  # a stack of matrices, of the rank that the rule gives
        row, *second = islice(letters, declared + 1)
        summed, column = n.draw.shuffled(second)[:2]
        outer = "".join(letter for letter in second if letter not in (summed, column)) + row
        return f"{outer}{summed},{''.join(second)}->{outer}{column}"
    if count == 2 and n.chance(0.8):
        sizes = (0, 1, 0, 2), (1, 1, 2, 0), (1, 1, 1, 2, 0), (1, 1, 1, 2, 0)
        stack, rows, inner, columns = (list(islice(letters, n.pick(some))) for some in sizes)
        terms = [stack + rows + inner, stack + inner + columns, stack + rows + columns]
    else:
        pool = list(islice(letters, n.between(1, 4)))
        terms = [[n.pick(pool) for _ in pool] if n.chance(0.3) else pool for _ in range(count)]
        used = sorted({letter for term in terms for letter in term})
        terms.append([letter for letter in used if n.chance(0.85)])
    if n.chance(0.3):
        dotted = [place in (0, count) or n.chance(0.5) for place in range(len(terms))]
        terms = [["..."] * dots + term for dots, term in zip(dotted, terms, strict=True)]
    *given, result = ("".join(n.draw.shuffled(term) if n.chance(0.4) else term) for term in terms)
    gap = n.pick(("", "", " "))
    return f",{gap}".join(given) + ("" if n.chance(0.15) else f"{gap}->{gap}{result}")


@proposes("Einsum")
def einsum(n: NodeDraft) -> None:
    equation = n.operand("equation", lambda: _equation(n))
    batch = n.pick(("", "0", "01"))
    sizes: dict[str, int] = {}
    for place, letters in enumerate(equation.replace(" ", "").split("->")[0].split(",")):
        letters = letters.replace("...", batch)
        like = [sizes.setdefault(letter, n.size(1)) for letter in letters]
        # onnxruntime dies of a division by zero on an empty operand.
        shape = n.tensor(place, tuple(1 if n.chance(0.05) else size for size in like))
        if 0 in shape:
            raise n.fail("takes no empty operand")
        if len(shape) != len(letters):
            raise n.fail("needs a letter for each axis")
        sizes.update(pair for pair in zip(letters, shape, strict=True) if pair[1] != 1)


def _per_channel(n: NodeDraft, channels: int, *names: str) -> None:
    for name in names:
        role = "positive" if name == "input_var" else ""
        if n.has(name) and n.tensor(name, (channels,), role) != (channels,):
            raise n.fail(f"needs `{name}` for each channel")


@proposes("BatchNormalization")
def batch_normalization(n: NodeDraft) -> None:
    shape = n.tensor("X", n.want, least=2)
    _per_channel(n, shape[1], "scale", "B", "input_mean", "input_var")


@proposes("InstanceNormalization")
def instance_normalization(n: NodeDraft) -> None:
    _per_channel(n, n.tensor("input", n.want, least=3)[1], "scale", "B")


@proposes("GroupNormalization")
def group_normalization(n: NodeDraft) -> None:
    channels = n.tensor("X", n.want, least=3)[1]
    n.number("num_groups", divisors(channels))
    _per_channel(n, channels, "scale", "bias")


@proposes("ml.Scaler")
def scaler(n: NodeDraft) -> None:
    features = n.tensor("X", n.want if n.want else n.any_shape(1, 2), least=1)[:2][-1]
    count = n.length("offset", "scale") or n.pick((features, features, 1))
    for name in ("offset", "scale"):
        n.ints(name, lambda: [n.pick((1.0, 0.5, -2.0, 0.0, 3.25)) for _ in range(count)])


@proposes("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(n: NodeDraft) -> None:
    shape = n.tensor("X", n.want, least=1)
    normalised = shape[n.axis(len(shape)) :]
    for slot in n.schema.inputs[1:]:
        got = n.tensor(slot.name, narrowed(n, shape) if n.chance(0.2) else normalised)
        if np.broadcast_shapes(got, shape) != shape:
            raise n.fail(f"needs `{slot.name}` to broadcast to its input")


@proposes("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")
def skip_normalization(n: NodeDraft) -> None:
    shape = n.tensor("input", n.want if len(n.want or ()) in (2, 3) else n.any_shape(2, 3), least=2)
    n.tensor(
        "skip", n.pick((shape, shape, shape, shape[-2:], (1,) * (len(shape) - 2) + shape[-2:]))
    )
    _per_channel(n, shape[-1], "gamma", "beta", "bias")


@proposes("com.microsoft.BiasGelu com.microsoft.FastGelu")
def biased_gelu(n: NodeDraft) -> None:
    data, bias = (slot.name for slot in n.schema.inputs)
    _per_channel(n, n.tensor(data, n.want, least=1)[-1], bias)
