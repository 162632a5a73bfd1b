"""The sizes that Resize and Upsample give.

Runtimes round them in different precisions. Where that shows, a size is not known.
"""

from __future__ import annotations

import numpy as np

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import Facts, NodeView, infers
from rewrite_dsl.analysis.operands import UnknownError, few_numbers, shape_of
from rewrite_dsl.graph.core import Value
from rewrite_dsl.operators import traits

_FINEST_STEP = 16  # a scale in sixteenths multiplies any practical size exactly


def resized_axes(view: NodeView) -> list[int]:
    rank = len(view.shape())
    return view.axes("axes", rank) if view.node.op == "Resize" else list(range(rank))


def scales_of(view: NodeView) -> list[float] | None:
    """None if the node has sizes instead."""
    sizes, scales = view.operand("sizes"), view.operand("scales")
    if sizes is not None and shape_of(sizes) != (0,):
        return None
    numbers = few_numbers(scales) if isinstance(scales, Value) else scales
    if numbers is None:
        raise UnknownError("the scales are not constant")
    return [float(number) for number in numbers]


def coordinates_of(view: NodeView) -> str:
    return view.operand("coordinate_transformation_mode") or "asymmetric"


@infers(" ".join(traits.RESIZES))
def _resized(view: NodeView) -> Facts:
    if view.input().shape is None:
        return Facts(0, None if "axes" in view.node.attributes else view.sizes("sizes") or None)
    source, axes = view.shape(), resized_axes(view)
    sizes: list[Dim | None] = [None] * len(axes)
    try:
        scales = scales_of(view)
        if scales is None and view.operand("keep_aspect_ratio_policy") == "stretch":
            sizes = view.sizes("sizes")
        elif scales is not None and coordinates_of(view) != "tf_crop_and_resize":
            sizes = [_scaled(source[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    except UnknownError:
        pass
    changed = dict(zip(axes, sizes, strict=True))
    return Facts(0, [changed.get(axis, size) for axis, size in enumerate(source)])


def _scaled(size: Dim, scale: float) -> Dim | None:
    if isinstance(size, int):
        exact = int(size * scale)
        return exact if exact == int(np.float32(size) * np.float32(scale)) else None
    times, over = scale.as_integer_ratio()
    return dims.floor_divide(size * times, over) if over <= _FINEST_STEP else None
