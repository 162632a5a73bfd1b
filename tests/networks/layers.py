"""Blocks that compute: linear maps, convolutions, norms and activations."""

import numpy as np

from tests.networks.building import is_fixed, need, replaced
from tests.networks.layouts import any_axis, partner, twin


def width(net):
    return net.one_of(1, 2, 3, 4, 4, 8, 16)


def linear(x, columns=None):
    net = x.net
    need(x.rank and is_fixed(x.shape[-1]))
    rows, columns = x.shape[-1], columns or width(net)
    match net.random.randrange(8):
        case 0 | 1 if x.rank > 1:
            flat = x if x.rank == 2 else x.reshaped(x.shape[:-1], rows)
            turned = net.random.randrange(2)
            w = net.weight(*(rows, columns)[:: -1 if turned else 1], terms=rows)
            bias = [net.weight(columns)] * net.chance(0.7)
            y = flat.then("Gemm", w, *bias, transB=turned, shape=(flat.shape[0], columns))
            return y if x.rank == 2 else y.reshaped(*x.shape[:-1], columns)
        case 2:
            y = x @ net.weight(columns, rows, terms=rows).transposed()
        case 3 if net.opset >= 12:
            w, shape = net.weight(columns, rows, terms=rows), (*x.shape[:-1], columns)
            lead = net.one_of("...", "abcd"[: x.rank - 1])
            y = x.then("Einsum", w, equation=f"{lead}i,oi->{lead}o", shape=shape)
        case 4:
            correction = x @ net.weight(rows, 2, terms=rows) @ net.weight(2, columns, terms=2)
            y = x @ net.weight(rows, columns, terms=rows) + correction * 0.5
        case _:
            y = x @ net.weight(rows, columns, terms=rows)
    return y + net.weight(columns) if net.chance(0.6) else y


def square_map(x):
    return linear(x, x.shape[-1])


def product(x):
    net = x.net
    need(x.rank)
    match net.random.randrange(8):
        case 6 if x.rank == 2 and 0 not in x.shape:
            other = twin(x)
            a, b = (y.transposed() if net.chance(0.5) else y for y in (x, other))
            flags = {"transA": int(a is not x), "transB": int(b is other)}
            shape = (x.shape[0], x.shape[0])
            addend = net.input(shape).transposed() if net.chance(0.5) else net.weight(1)
            return a.then("Gemm", b, addend, alpha=0.25, shape=shape, **flags)
        case 7 if x.rank > 1 and net.opset >= 12:
            lead, shape = "abc"[: x.rank - 2], (*x.shape[:-1], x.shape[-2])
            equation = f"{lead}qd,{lead}kd->{lead}qk"
            return x.then("Einsum", twin(x).then("Tanh"), equation=equation, shape=shape) * 0.25
        case 0:
            return x @ net.weight(x.shape[-1], terms=x.shape[-1] if is_fixed(x.shape[-1]) else 1)
        case 1:
            return x @ net.input(x.shape[-1:])
        case 2 if x.rank > 1:
            return net.input(net.one_of((), (2,)) + x.shape[-2:-1]) @ x
        case 3:
            return x.transposed() @ twin(x).then("Tanh") * 0.25
    return x @ twin(x).then("Tanh").transposed() * 0.25


def per_channel(x, make, axis=1):
    return make(x.shape[axis], *[1] * (x.rank - 1 - axis % x.rank))


def convolve(x, channels, window, **options):
    net, space = x.net, x.rank - 2
    group = x.shape[1] if channels == x.shape[1] and net.chance(0.3) else 1
    each = x.shape[1] // group
    w = net.weight(channels, each, *[window] * space, terms=each * window**space)
    options = {
        "pads": [window // 2] * 2 * space,
        "shape": (x.shape[0], channels, *x.shape[2:]),
    } | options
    return x.then("Conv", w, *[net.weight(channels)] * net.chance(0.6), group=group, **options)


def conv(x):
    net, space = x.net, x.rank - 2
    need(space in (1, 2) and is_fixed(x.shape[1]) and x.shape[1])
    channels = net.one_of(x.shape[1], width(net))
    shape = (x.shape[0], channels, *x.shape[2:])
    match net.random.randrange(7):
        case 0:
            longer = (*x.shape[:2], *(net.fresh("?") for _ in range(space)))
            padded = x.then("Pad", [0, 0, *[1] * space] * 2, shape=longer)
            y = convolve(padded, channels, 3, pads=[0] * 2 * space, shape=shape)
        case 1:
            y = convolve(x, channels, 3) + convolve(x, channels, 1)
            y = y + x if y.shape == x.shape else y
        case 2:
            w = net.weight(x.shape[1], channels, *[1] * space, terms=x.shape[1])
            y = x.then("ConvTranspose", w, shape=shape)
        case 3:
            y = convolve(convolve(x, width(net), 1), channels, net.one_of(1, 3))
        case _:
            y = convolve(x, channels, net.one_of(1, 3))
    return net.one_of(batch_norm, affine, activation, lambda y: y)(y)


def pool(x):
    net, space = x.net, x.rank - 2
    need(space in (1, 2))
    op, window = net.one_of("MaxPool", "AveragePool"), {"kernel_shape": [3] * space}
    if net.chance(0.4):
        return x.then(op, pads=[1] * 2 * space, **window)
    padded = x.then("Pad", [0, 0, *[1] * space] * 2, shape=(*x.shape[:2], *["?"] * space))
    padded = net.one_of(activation, lambda y: y, lambda y: y * 1.0)(padded)
    return padded.then(op, shape=x.shape, **window)


def upsample(x):
    """Each element twice, by Resize or as Keras spells it."""
    net = x.net
    need(x.rank in (3, 4))
    if net.chance(0.5):
        return (
            x.unsqueezed(-1)
            .then("Tile", [1] * x.rank + [2], shape=(*x.shape, 2))
            .reshaped(*x.shape[:-1], (x.shape[-1], 2))
        )
    size = 2 * x.shape[-1] if is_fixed(x.shape[-1]) else f"{x.shape[-1]}*2"
    region, scales = net.constant([], "f"), net.constant([1] * (x.rank - 1) + [2], "f")
    return x.then("Resize", region, scales, shape=replaced(x.shape, -1, size))


def residual(x):
    """A sum, and then a norm whose scale may be any tensor that broadcasts."""
    net = x.net
    need(x.rank)
    y = x + net.one_of(partner, twin, square_map)(x)
    return norm(y) if net.chance(0.6) else standardised(y, [-1], net.chance(0.5)) * partner(y)


def batch_norm(x, centre=0.0):
    net = x.net
    need(x.rank > 1)
    scale, bias, variance = net.gain(x.shape[1]), net.weight(x.shape[1]), net.gain(x.shape[1])
    mean = net.constant(centre + net.numbers.standard_normal(x.shape[1]))
    return x.then("BatchNormalization", scale, bias, mean, variance)


def affine(x, axis=None):
    net = x.net
    need(x.rank)
    axis = net.one_of(1 % x.rank, -1) if axis is None else axis
    y = x * per_channel(x, net.gain, axis) if net.chance(0.8) else x
    return y + per_channel(x, net.weight, axis) if net.chance(0.7) else y


def readings(net, shape):
    """An input that is far from zero, standardised. Subtracting its centre loses no digit."""
    centre = 1013.0 if net.dtype == "float16" else 101325.0
    x = net.input(shape, contents=lambda normal: centre + 2 * normal)
    return batch_norm(x, centre) if net.chance(0.5) else (x - centre) / 2.0


def over_root(x, square):
    net = x.net
    root = (square + net.one_of(1e-5, 1e-3, 1e-2)).then("Sqrt")
    return x / root if net.chance(0.6) else x * net.one_of(1.0 / root, root.then("Reciprocal"))


def standardised(x, axes, centres=True):
    x = x - x.reduced("ReduceMean", axes) if centres else x
    squares = x * x if x.net.chance(0.5) else x.then("Pow", 2.0)
    return over_root(x, squares.reduced("ReduceMean", axes))


def norm(x):
    net = x.net
    need(x.rank)
    match net.random.randrange(9):
        case 0 if net.opset >= 17:
            bias = [net.weight(x.shape[-1])] * net.chance(0.7)
            return x.then("LayerNormalization", net.gain(x.shape[-1]), *bias)
        case 1 if x.rank > 2:
            y = standardised(x, range(2, x.rank))
            return affine(y, 1) if is_fixed(x.shape[1]) else y
        case 2 if x.rank > 2 and x.shape[1] in (2, 4, 8, 16):
            grouped = x.reshaped(x.shape[0], 2, x.shape[1] // 2, *x.shape[2:])
            return affine(standardised(grouped, range(2, grouped.rank)).reshaped(*x.shape), 1)
        case 3:
            axis = any_axis(x)
            return x / x.reduced("ReduceL2", [axis]).then("Max", 1e-3)
    axis = -1 if net.chance(0.6) else any_axis(x)
    wide = x.cast("float32") if net.chance(0.5) else x
    y = standardised(wide, [axis], centres=net.chance(0.6)).cast(x.dtype)
    return affine(y, axis) if is_fixed(x.shape[axis]) else y


def softmax(x):
    net, axis = x.net, any_axis(x)
    if net.chance(0.6):
        y = x.then("Tanh").then("Softmax", axis=axis)
        return y.then("Log") if net.chance(0.3) else y
    powers = (x - x.reduced("ReduceMax", [axis])).then("Exp")
    return powers / powers.reduced("ReduceSum", [axis])


def activation(x):
    net = x.net
    match net.random.randrange(14):
        case 7:
            return x * (x.then("Tanh").then("Exp") + 1.0).then("Log").then("Tanh")
        case 8:
            return (x * 0.2 + 0.5).then("Min", 1.0).then("Max", 0.0)
        case 0:
            return x * ((x / 2**0.5).then("Erf") + 1.0) * 0.5
        case 1:
            inner = (x + x.then("Pow", 3.0) * 0.044715) * float(np.sqrt(2 / np.pi))
            return x * 0.5 * (inner.then("Tanh") + 1.0)
        case 2:
            return x * net.one_of(x, x * 1.702).then("Sigmoid")
        case 3:
            return x * (x + 3.0).then("Clip", 0.0, 6.0) / 6.0
        case 4:
            return net.op("Where", net.op("Greater", x, 0.0), x, x * 0.125)
        case 5:
            return x.then("Clip", *net.one_of((0.0, 6.0), (-1.0, 1.0)))
        case 6:
            return x.cast("float32").then("Tanh").cast(x.dtype)
    return x.then(net.one_of("Relu", "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Identity"))
