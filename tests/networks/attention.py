"""Attention as exporters spell it: heads, groups, rotary positions, caches and masks."""

import numpy as np

from tests.networks.building import END, NAMES, is_fixed, need
from tests.networks.layers import linear
from tests.networks.layouts import loosened


def attention(x):
    net = x.net
    need(x.rank in (3, 4))
    other = (*x.shape[:-2], net.one_of(*NAMES, 3), x.shape[-1])
    memory = net.input(other) if net.chance(0.35) else x
    if x.rank == 4 or net.chance(0.25):
        values = net.input(memory.shape) if net.chance(0.3) else memory
        return attend(x, memory, values)
    heads, depth = net.one_of(1, 2, 4), net.one_of(2, 4, 8)
    groups = net.one_of(heads, heads, max(1, heads // 2))
    q, k, v = (apart(y, n, depth) for y, n in ((x, heads), (memory, groups), (memory, groups)))
    if memory is x and net.chance(0.3):
        q, k = rotated(q, k)
    if net.chance(0.35):
        past = (k.shape[0], groups, net.one_of(*NAMES), depth)
        k, v = (net.joined([net.input(past), new], 2) for new in (k, v))
        net.exported += [k, v]
    if groups != heads and (groups > 1 or net.chance(0.5)):
        k, v = (repeated(y, heads // groups) for y in (k, v))
    if k.shape[1] == heads and net.chance(0.15):  # the heads as part of the batch
        folded = attend(*(y.reshaped(y.shape[:2], *y.shape[2:]) for y in (q, k, v)))
        context = folded.reshaped(*q.shape).transposed(0, 2, 1, 3)
    else:
        context = attend(q, k, v).transposed(0, 2, 1, 3)
    return context.reshaped(*context.shape[:2], heads * depth)


def apart(x, heads, depth):
    return linear(x, heads * depth).reshaped(*x.shape[:2], heads, depth).transposed(0, 2, 1, 3)


def repeated(x, times):
    batch, heads, *rest = x.shape
    copies = x.unsqueezed(2).expanded(batch, heads, times, *rest)
    return copies.reshaped(batch, heads * times, *rest)


def rotated(*tensors):
    net, (batch, _, length, depth) = tensors[0].net, tensors[0].shape
    half = net.input((net.one_of(batch, 1), length, depth // 2))
    angles = net.joined([half, half], -1)
    cos, sin = (angles.then(op).unsqueezed(1) for op in ("Cos", "Sin"))

    def turned(x):
        low, high = x.sliced(-1, 0, depth // 2), x.sliced(-1, depth // 2, END)
        return net.joined([high.then("Neg"), low], -1)

    return [x * cos + turned(x) * sin for x in tensors]


def attend(q, k, v):
    net = q.net
    if net.chance(0.12):  # NaN for a key of zeros, which a mask may hide
        k = k / k.reduced("ReduceL2", [-1])
    scale = q.shape[-1] ** -0.5 if is_fixed(q.shape[-1]) and q.shape[-1] else 0.5
    match net.random.randrange(4):
        case 0:
            scores = (q * scale) @ k.transposed()
        case 1:
            scores = (q * scale**0.5) @ (k.transposed() * scale**0.5)
        case 2:
            scores = q @ k.transposed() / (1 / scale)
        case _:
            scores = q @ k.transposed()
    for _ in range(net.one_of(0, 1, 1, 1, 2)):
        scores = masked(scores)
    wide = scores.cast("float32") if net.chance(0.3) else scores
    weights = wide.then("Softmax", axis=-1).cast(q.dtype)
    if net.opset >= 13 and net.chance(0.15):
        weights = net.op("Where", weights.then("IsNaN"), 0.0, weights)
    return weights @ v


def masked(scores):
    net = scores.net
    fill = net.one_of(-np.inf, float(np.finfo(scores.dtype).min), -1e4)
    match net.random.randrange(6):
        case 0:
            return scores + net.input(loosened(net, scores.shape))
        case 1:
            return scores + net.op("Where", allowed(scores), 0.0, fill)
        case 2 if fill > -np.inf:
            return scores + (1.0 - allowed(scores).cast(scores.dtype)) * fill
        case 3:
            return net.op("Where", allowed(scores).then("Not"), fill, scores)
    return net.op("Where", allowed(scores), scores, fill)


def allowed(scores):
    net = scores.net
    if net.chance(0.7):
        return net.flags(loosened(net, scores.shape, 0.75))
    rows, columns = (positions(scores, size) for size in scores.shape[-2:])
    return net.op("Less", columns, rows.unsqueezed(1) + 1)


def positions(scores, size):
    net = scores.net
    if is_fixed(size):
        return net.constant(np.arange(size))
    limit = net.size(size, scores).then("Squeeze", axes=[0], shape=())
    return net.op("Range", 0, limit, 1, shape=[size])
