"""The windows of a pool."""

from __future__ import annotations

from typing import NamedTuple

from rewrite_dsl.opsets.node_conversion import NodeConversion, require


class PooledAxis(NamedTuple):
    size: int | None
    reach: int
    stride: int
    before: int
    after: int

    @property
    def overhang(self) -> int:
        """How far the window may exceed the padded input. With a stride of 1 none is taken."""
        excess = self.reach - (self.size or 1) - self.before - self.after
        if self.size is None:
            return max(0, min(excess, self.stride - 1))
        return excess if 0 < excess < self.stride else 0


def pooled_axes(edit: NodeConversion) -> list[PooledAxis]:
    kernel = edit.get("kernel_shape", [])
    count = len(kernel)
    sizes = (edit.scope.shape(edit.input(0)) or [])[2:] or [None] * count
    dilations = edit.get("dilations") or [1] * count
    strides = edit.get("strides") or [1] * count
    pads = edit.get("pads") or [0] * 2 * count
    is_sound = len(sizes) == len(dilations) == len(strides) == len(pads) / 2 == count
    require(is_sound and min(strides, default=0) > 0, "its attributes do not fit together")
    reaches = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    return list(map(PooledAxis, sizes, reaches, strides, pads[:count], pads[count:]))


def pads_itself(edit: NodeConversion) -> bool:
    return edit.get("auto_pad", "NOTSET") in ("SAME_UPPER", "SAME_LOWER")


def counts_an_overhang(edit: NodeConversion) -> bool:
    """Whether an AveragePool may meet an input that is smaller than its window, and count pads.

    onnxruntime divides by the whole window up to opset 18, and then by the part that fits.
    """
    if not edit.get("count_include_pad") or edit.get("ceil_mode") or pads_itself(edit):
        return False
    return any(axis.overhang for axis in pooled_axes(edit))
