"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.layout import divisors
from rewrite_dsl.verification.generate.operators.linear import activation
from rewrite_dsl.verification.generate.operators.quantized import per_tensor
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.values import Shape


def _is_roomy(n: NodeDraft) -> bool:
    """Whether the node has many groups and a dilated window at once, as separable layers do."""
    return n.sketch.decisions.at(n.step.key, "roomy").chance(0.1)


def _image(n: NodeDraft, name: str, weight: str = "") -> Shape:
    """An input of batch, channels and one to three axes with room for a window."""
    want, pads, declared = n.want, n.length("pads"), n.peek(weight)
    axes = n.length("kernel_shape", "strides", "dilations") or (pads and pads // 2)
    axes = axes or max(0, len(declared or want or ()) - 2) or n.pick((1, 2, 2, 2, 3))
    batch, channels = (*(want or ()), None, None)[:2]
    if weight:
        channels = n.size(1) * n.pick((1, 1, 2))
    sizes = [min(6, n.size(1) + n.pick((0, 1, 2, 3) if axes < 3 else (0, 1))) for _ in range(axes)]
    if _is_roomy(n) and axes < 3:
        channels = n.pick((4, 8, 6, 16, 32)) if weight else channels
        sizes = [size + 8 for size in sizes]
    return n.tensor(name, (batch, channels, *sizes), least=3)


def _kernel(n: NodeDraft, shape: Shape) -> list[int]:
    unit = n.chance(0.15)
    return n.given("kernel_shape") or [
        1 if unit else min(size or 1, n.pick((1, 2, 2, 3, 3))) for size in shape[2:]
    ]


def _beside_sibling(n: NodeDraft, data: str, weight: str) -> list[int] | None:
    """Mostly moves the window in step with an earlier one on the same input. Gives its kernel.

    Windows that are drawn apart seldom fit into each other, as those of parallel branches do.
    """
    x, draw = n.node.operands[data], n.sketch.decisions.at(n.step.key, "sibling")
    earlier = (node.operands for node in n.sketch.nodes if node.step.op == n.op)
    other = next((operands for operands in earlier if operands[data] is x), None)
    if other is None or draw.chance(0.15):
        return None
    kernel = list(other[weight].shape[2:])
    names = ("group", "strides", "dilations", "auto_pad", "pads")
    window = {name: np.asarray(other[name].data).tolist() for name in names if name in other}
    if "SAME" not in window.get("auto_pad", ""):
        gaps = (window.get("dilations") or [1] * len(kernel)) * 2
        pads, step = window.get("pads") or [0] * len(gaps), draw.pick((0, -1, 1))
        for side, gap in enumerate(gaps):  # a tap comes or goes with the padding under it
            axis = side % len(kernel)
            if pads[side] + step * gap >= 0 and kernel[axis] + step and draw.chance(0.6):
                kernel[axis], pads[side] = kernel[axis] + step, pads[side] + step * gap
        window |= {"auto_pad": "NOTSET", "pads": pads} if any(pads) else {"pads": None}
    if draw.chance(0.3):
        window.pop("group", None)
    elif "group" not in window:
        window["group"] = 1
    for name in ("strides", "dilations", "auto_pad", "pads", *{"group"} & window.keys()):
        if term := n.term(name):
            n.sketch.presence.setdefault(term.key, window.get(name) is not None)
        n.operand(name, partial(window.get, name))
    return kernel


def _window(n: NodeDraft, shape: Shape, kernel: list[int], *, pads_within: bool) -> list[int]:
    """Choose how the window moves. Returns the strides."""
    axes = len(shape) - 2
    if len(kernel) != axes or n.ints("kernel_shape", lambda: kernel, kernel) != kernel:
        raise n.fail("needs a kernel with its input's axes")
    plain = not (n.chance(0.75) or _is_roomy(n))
    gaps = (2, 3, 4) if _is_roomy(n) else (1, 1, 1, 2)

    def per_axis(*options: int) -> list[int]:
        return [options[0] if plain else n.pick(options) for _ in range(axes)]

    strides = n.ints("strides", lambda: per_axis(1, 1, 2, 3), [1] * axes)
    dilations = n.ints("dilations", lambda: per_axis(*gaps), [1] * axes)
    automatic = ("VALID", "SAME_UPPER", "SAME_LOWER") if max(dilations) == 1 else ("VALID",)
    padded = n.given("pads") is not None and any(n.given("pads"))
    mode = n.number("auto_pad", ("NOTSET",) * 7 + (() if padded else automatic))
    limits = [size - 1 if pads_within else 2 for size in kernel * 2]
    amounts = [
        min(most, pad)
        for most, pad in zip(limits, per_axis(0, 1, 1, 2) + per_axis(0, 1, 1, 2), strict=True)
    ]
    pads = n.ints("pads", lambda: amounts if mode == "NOTSET" else None) or [0] * 2 * axes
    if mode != "NOTSET":
        n.node.operands.pop("pads", None)
    if min(strides + dilations + kernel) < 1 or (mode != "NOTSET" and any(pads)):
        raise n.fail("has a window that cannot move")
    if "SAME" not in mode and n.op != "ConvTranspose":
        window_places(n, shape[2:], kernel)
    return strides


def window_places(n: NodeDraft, sizes: Sequence[int], kernel: Sequence[int]) -> list[int]:
    """How many a window has along each axis. How it moves is chosen here if that is still open."""
    axes = len(sizes)
    strides = n.ints("strides", lambda: [n.pick((1, 1, 2)) for _ in sizes], [1] * axes)
    gaps = n.ints("dilations", lambda: [n.pick((1, 1, 2)) for _ in sizes], [1] * axes)
    none = [0] * 2 * axes
    pads = n.ints("pads", lambda: [n.pick((0, 0, 1)) for _ in none], none) or none
    places = [
        (sizes[i] + pads[i] + pads[axes + i] - (kernel[i] - 1) * gaps[i] - 1) // strides[i] + 1
        for i in range(axes)
    ]
    if min(places) < 1:
        raise n.fail("has a window larger than its input")
    return places


@proposes("Conv ConvInteger ConvTranspose QLinearConv com.microsoft.FusedConv")
def convolution(n: NodeDraft) -> None:
    data, weight = ("X", "W") if "X" in n.schema.positions else ("x", "w")
    shape = _image(n, data, weight)
    channels, transposed = shape[1], n.op == "ConvTranspose"
    kernel = _beside_sibling(n, data, weight)
    groups = sorted(divisors(channels))
    group = n.number("group", groups[-3:] if _is_roomy(n) else (1, 1, *groups))
    wanted = (*(n.want or ()), None, None)[1]
    each = wanted // group if wanted and wanted % group == 0 else n.size(1)
    leading = (channels, each) if transposed else (each * group, channels // group)
    w = n.tensor(weight, (*leading, *(kernel or _kernel(n, shape))), least=3)
    if (w[0] if transposed else w[1] * group) != channels or w[0] % group or 0 in w:
        raise n.fail("needs weights for its input's channels")
    strides = _window(n, shape, list(w[2:]), pads_within=transposed)
    outputs = w[1] * group if transposed else w[0]
    if n.has("B") and n.tensor("B", (outputs,)) != (outputs,):
        raise n.fail("needs a bias for each channel")
    extra = n.ints(
        "output_padding", lambda: [n.between(0, s - 1) for s in strides], [0] * len(strides)
    )
    full = [
        (i - 1) * s + k + e for i, s, k, e in zip(shape[2:], strides, w[2:], extra, strict=True)
    ]
    n.operand(
        "output_shape", lambda: full if n.chance(0.15) and "pads" not in n.node.operands else None
    )
    if n.has("Z"):
        n.tensor("Z", (shape[0], outputs, *shape[2:]))
    activation(n)


@proposes("AveragePool LpPool MaxPool")
def pool(n: NodeDraft) -> None:
    shape = _image(n, "X")
    _window(n, shape, _kernel(n, shape), pads_within=True)
    n.number("ceil_mode", (0, 0, 1))


@proposes("ms.QLinearAveragePool ms.QLinearGlobalAveragePool")
def quantized_pool(n: NodeDraft) -> None:
    shape = _image(n, "X")
    if "kernel_shape" in n.schema.attributes:
        _window(n, shape, _kernel(n, shape), pads_within=True)
    per_tensor(n)


@proposes("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(n: NodeDraft) -> None:
    n.tensor("X", n.want and (*n.want[:2], *[None] * (len(n.want) - 2)), least=3)


@proposes("LRN")
def local_response(n: NodeDraft) -> None:
    n.tensor("X", n.want if len(n.want or ()) == 4 else (None,) * 4)
    n.number("size", (1, 3, 5))
    for name in ("alpha", "beta", "bias"):
        n.number(name, (1.0, 0.5, 0.75))
