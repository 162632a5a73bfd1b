"""Operators on regions, grids and patches of images."""

from __future__ import annotations

import math

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.layout import divisors
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.operators.windows import window_places
from rewrite_dsl.verification.generate.values import Shape


def _planes(n: NodeDraft, name: str) -> Shape:
    like = (n.size(1), n.size(1), n.between(3, 6), n.between(3, 6))
    return n.tensor(name, like, least=4)


def _corner(n: NodeDraft, place: int) -> float:
    """One of a box's four coordinates, the near corner first."""
    return n.pick((0, 0.5, 1)) if place < 2 else n.pick((1.5, 2, 3.25))


@proposes("GridSample")
def grid_sample(n: NodeDraft) -> None:
    n.tensor("grid", (_planes(n, "X")[0], n.size(1), n.size(1), 2))
    n.number("mode", ("linear", "nearest", "cubic"))
    n.number("padding_mode", ("zeros", "border", "reflection"))


@proposes("RoiAlign")
def roi_align(n: NodeDraft) -> None:
    batch = _planes(n, "X")[0]
    count = n.array("rois", (n.size(1), 4), lambda at: _corner(n, at[1]))[0]
    n.array("batch_indices", (count,), lambda _: n.between(0, batch - 1))
    for name in ("output_height", "output_width"):
        n.number(name, (1, 2, 3))
    n.number("sampling_ratio", (0, 1, 2))
    n.number("spatial_scale", (1.0, 0.5))
    n.number("mode", ("avg", "max"))
    n.number("coordinate_transformation_mode", ("half_pixel", "output_half_pixel"))


@proposes("MaxRoiPool")
def max_roi_pool(n: NodeDraft) -> None:
    batch = _planes(n, "X")[0]
    n.array(
        "rois",
        (n.size(1), 5),
        lambda at: _corner(n, at[1] - 1) if at[1] else n.between(0, batch - 1),
    )
    n.ints("pooled_shape", lambda: [n.between(1, 2), n.between(1, 2)])
    n.number("spatial_scale", (1.0, 0.5))


@proposes("NonMaxSuppression")
def non_max_suppression(n: NodeDraft) -> None:
    batch, count, _ = n.array("boxes", (n.size(1), n.size(1), 4), lambda at: _corner(n, at[2]))
    n.tensor("scores", (batch, n.size(1), count))
    n.ints("max_output_boxes_per_class", lambda: [n.between(1, 3)])
    n.ints("iou_threshold", lambda: [n.pick((0.5, 0.1, 0.9))])
    n.ints("score_threshold", lambda: [n.pick((0.0, 0.5, -1.0))])


@proposes("AffineGrid")
def affine_grid(n: NodeDraft) -> None:
    axes = n.pick((2, 2, 3))
    batch, axes, _ = n.tensor("theta", (n.size(1), axes, axes + 1))
    n.ints("size", lambda: [batch, n.size(1), *(n.size(2) for _ in range(axes))])


@proposes("DeformConv")
def deformed_convolution(n: NodeDraft) -> None:
    batch, channels, *sizes = _planes(n, "X")
    group, offsets = (n.number(name, divisors(channels)) for name in ("group", "offset_group"))
    like = (group * n.size(1), channels // group, n.between(1, 3), n.between(1, 3))
    filters, _, *kernel = n.tensor("W", like)
    n.ints("kernel_shape", lambda: kernel)
    places = window_places(n, sizes, kernel)
    n.tensor("offset", (batch, 2 * offsets * math.prod(kernel), *places))
    n.tensor("B", (filters,))
    n.tensor("mask", (batch, offsets * math.prod(kernel), *places))


@proposes("MaxUnpool")
def max_unpool(n: NodeDraft) -> None:
    shape = _planes(n, "X")
    kernel = n.ints("kernel_shape", lambda: [n.between(1, 2), n.between(1, 2)])
    strides = n.ints("strides", lambda: kernel, [1, 1])
    n.ints("pads", lambda: [0] * 4)
    sizes = [(i - 1) * s + k for i, s, k in zip(shape[2:], strides, kernel, strict=True)]
    # Writing twice to one place has no defined result.
    places = iter(
        sorted(n.draw.shuffled(range(math.prod([*shape[:2], *sizes])))[: math.prod(shape)])
    )
    n.array("I", shape, lambda _: next(places))
    n.ints("output_shape", lambda: [*shape[:2], *sizes])


@proposes("Col2Im")
def columns_to_image(n: NodeDraft) -> None:
    image = n.ints("image_shape", lambda: [n.between(3, 5), n.between(3, 5)])
    block = n.ints("block_shape", lambda: [n.between(1, 3) for _ in image])
    places = math.prod(window_places(n, image, block))
    n.tensor("input", (n.size(1), n.size(1) * math.prod(block), places))
