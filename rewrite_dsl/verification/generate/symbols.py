"""Which sizes of a model's inputs are symbolic."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from rewrite_dsl.verification.generate.decisions import Chooser
from rewrite_dsl.verification.generate.nodes import SketchValue
from rewrite_dsl.verification.generate.state import MARKED_SIZES

# A name for some axes of the inputs. One that begins with "?" is left out of the model.
Symbols = Mapping[tuple[SketchValue, int], str]


def symbols(leaves: Sequence[SketchValue], draw: Chooser) -> Symbols:
    """Equal sizes get one name, as the pattern most likely needs them to be equal."""
    axes = [(t, i) for t in leaves if t.data is None for i in range(len(t.shape))]
    marked = {
        (t, i): "nm"[MARKED_SIZES.index(t.shape[i])] for t, i in axes if t.shape[i] in MARKED_SIZES
    }
    if marked or not axes or not draw.chance(0.2):
        return marked
    fixed = {size for tensor in leaves if tensor.data is not None for size in tensor.shape}
    likely = [(t, i) for t, i in axes if t.shape[i] not in fixed and i < max(1, len(t.shape) - 1)]
    found: dict[tuple[SketchValue, int], str] = {}
    for letter in "nmk"[: draw.pick((1, 1, 2, 3))]:
        tensor, axis = draw.pick(likely * 3 + axes)
        reach = draw.pick(("size", "size", "size", "axis", "alone", "nameless"))
        for other, i in axes:
            if other.shape[i] == tensor.shape[axis] and (
                reach == "size" or (i == axis and (reach == "axis" or other is tensor))
            ):
                found[other, i] = f"?{letter}" if reach == "nameless" else letter
    return found


def factors(size: int, symbolic: Collection[int]) -> tuple[int, list[int]]:
    """`size` as a number times some of the symbolic sizes."""
    if size in symbolic:
        return 1, [size]
    found = [
        factor for factor in MARKED_SIZES if factor in symbolic and size > 0 and size % factor == 0
    ]
    return size // math.prod(found), found
