"""The windows of a pool."""

from __future__ import annotations

from typing import NamedTuple

from rewrite_dsl.graph.opsets.site import Site, require


class Axis(NamedTuple):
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


def pooled_axes(site: Site) -> list[Axis]:
    kernel = site.get("kernel_shape", [])
    count = len(kernel)
    sizes = (site.scope.shape(site.input(0)) or [])[2:] or [None] * count
    dilations = site.get("dilations") or [1] * count
    strides = site.get("strides") or [1] * count
    pads = site.get("pads") or [0] * 2 * count
    is_sound = len(sizes) == len(dilations) == len(strides) == len(pads) / 2 == count
    require(is_sound and min(strides, default=0) > 0, "its attributes do not fit together")
    reaches = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    return list(map(Axis, sizes, reaches, strides, pads[:count], pads[count:]))


def pads_itself(site: Site) -> bool:
    return site.get("auto_pad", "NOTSET") in ("SAME_UPPER", "SAME_LOWER")


def counts_an_overhang(site: Site) -> bool:
    """Whether an AveragePool may meet an input that is smaller than its window, and count pads.

    onnxruntime divides by the whole window up to opset 18, and then by the part that fits.
    """
    if not site.get("count_include_pad") or site.get("ceil_mode") or pads_itself(site):
        return False
    return any(axis.overhang for axis in pooled_axes(site))
