"""Inputs for a case: several styles of values, and other sizes for symbolic dimensions."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from random import Random

import numpy as np

from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.genes import Stream
from rewrite_dsl.verification.generate.nodes import Tensor
from rewrite_dsl.verification.generate.state import MARKED_SIZES
from rewrite_dsl.verification.generate.values import Array

# A name for some axes of the inputs. One that begins with "?" is left out of the model.
Symbols = Mapping[tuple[Tensor, int], str]
_FEEDS = 9  # running a session again costs a thirtieth of making one
_RESIZED_FEEDS = 3
_LARGE = 20_000  # elements; one such feed has as many values as all those of a usual case


def symbols(leaves: Sequence[Tensor], draw: Stream) -> Symbols:
    """Equal sizes get one name, as the pattern most likely needs them to be equal."""
    axes = [(t, i) for t in leaves if t.data is None for i in range(len(t.shape))]
    marked = {
        (t, i): "nm"[MARKED_SIZES.index(t.shape[i])] for t, i in axes if t.shape[i] in MARKED_SIZES
    }
    if marked or not axes or not draw.chance(0.2):
        return marked
    fixed = {size for tensor in leaves if tensor.data is not None for size in tensor.shape}
    likely = [(t, i) for t, i in axes if t.shape[i] not in fixed and i < max(1, len(t.shape) - 1)]
    found: dict[tuple[Tensor, int], str] = {}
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


def feeds(
    inputs: Mapping[str, Tensor],
    named: Symbols,
    edges: Sequence[float],
    draw: Stream,
    *,
    exact: bool,
) -> list[dict[str, Array]]:
    """With `exact` nothing in the graph rounds or overflows, so values can go to their limits."""
    seed = draw.below(1000)
    rng, choices = np.random.default_rng(seed), Random(seed)  # NumPy is slow at single choices
    styles = values.INPUT_STYLES + ("extreme",) * 3 * exact
    edges = [edge for edge in edges if abs(edge) < 1e4]
    varied = any(tensor.data is None for tensor in inputs.values())
    made = []
    count = _FEEDS + _RESIZED_FEEDS * bool(named) if varied else 1
    if sum(math.prod(tensor.shape) for tensor in inputs.values()) > _LARGE:
        count = min(count, 2)
    for index in range(count):
        sizes = {
            n: choices.choice((1, 2, 3, 4, 6, 0))
            for n in dict.fromkeys(named.values())
            if index >= _FEEDS
        }
        common = "normal" if index in (0, _FEEDS) else choices.choice(styles)
        feed = {}
        for name, tensor in inputs.items():
            style = common if index % 2 or common == "normal" else choices.choice(styles)
            if tensor.role == "mask" and index and choices.random() < 0.6:
                style = "masked"
            elif tensor.role == "index":
                style = "binary" if index % 2 else "zeros"
            shape = tensor.shape
            if sizes:
                shape = tuple(sizes.get(named.get((tensor, i), ""), s) for i, s in enumerate(shape))
            feed[name] = (
                values.fill(style, tensor.dtype, shape, rng, tensor.role, edges)
                if tensor.data is None
                else tensor.data
            )
        made.append(feed)
    return made
