"""Inputs for a case: several styles of values, and other sizes for symbolic dimensions."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.assemble import Inputs
from rewrite_dsl.verification.generate.decisions import Chooser
from rewrite_dsl.verification.generate.nodes import SketchValue
from rewrite_dsl.verification.generate.values import Array, Shape

# Into a wider range Hypothesis mixes the literals of whatever source files are loaded, and the
# same seed would then give other cases in another process.
MOST_OPTIONS = 100
_FEEDS = 9  # running a session again costs a thirtieth of making one
_RESIZED_FEEDS = 3
_LARGE = 20_000  # elements; one such feed has as many values as all those of a usual case
_FEEDS_IF_LARGE = 2
_MOST_DRAWN_ONE_BY_ONE = 6
_DECIMALS = (0, 1, 2, 4, *[None] * 46)


def feeds(inputs: Inputs, choose: Chooser, draw: st.DrawFn) -> list[dict[str, Array]]:
    """Hypothesis draws the elements of the first feed. NumPy fills the others in drawn styles.

    Drawing every element of every feed would cost several times as much as the rest of a case.
    """
    if all(value.data is not None for value in inputs.values.values()):
        return [
            {name: value.data for name, value in inputs.values.items() if value.data is not None}
        ]
    is_large = sum(math.prod(value.shape) for value in inputs.values.values()) > _LARGE
    count = _FEEDS_IF_LARGE if is_large else _FEEDS + _RESIZED_FEEDS * bool(inputs.symbols)
    rng = np.random.default_rng(choose.below(MOST_OPTIONS**2))
    decimals = choose.pick(_DECIMALS)  # lets a counterexample shrink to short numbers
    filled = [_filled(inputs, index, choose, rng, decimals) for index in range(count)]
    drawn = {name: _drawn(value, inputs, draw) for name, value in inputs.values.items()}
    return [drawn, *filled]


def _drawn(value: SketchValue, inputs: Inputs, draw: st.DrawFn) -> Array:
    if value.data is not None:
        return value.data
    size = math.prod(value.shape)
    shape = value.shape if size <= MOST_OPTIONS else (MOST_OPTIONS - 3,)  # a prime, to repeat
    array = draw(_arrays(value.dtype, shape, value.role, inputs.numbers))
    return array if shape == value.shape else np.resize(array, value.shape)


@lru_cache(maxsize=1024)
def _arrays(
    dtype: int, shape: Shape, role: str, numbers: tuple[float, ...]
) -> st.SearchStrategy[Array]:
    elements = _elements(dtype, role, numbers)
    fill = st.nothing() if math.prod(shape) <= _MOST_DRAWN_ONE_BY_ONE else elements
    return arrays(dtypes.to_numpy(dtype), shape, elements=elements, fill=fill)


@lru_cache(maxsize=256)
def _elements(dtype: int, role: str, numbers: tuple[float, ...]) -> st.SearchStrategy[object]:
    return st.sampled_from(list(values.notable(dtype, role, numbers))[:MOST_OPTIONS])


def _filled(
    inputs: Inputs, index: int, choose: Chooser, rng: np.random.Generator, decimals: int | None
) -> dict[str, Array]:
    names = dict.fromkeys(inputs.symbols.values()) if index >= _FEEDS else ()
    sizes = {name: choose.pick((1, 2, 3, 4, 6, 0)) for name in names}
    types = {value.dtype for value in inputs.values.values() if value.data is None}
    styles = values.INPUT_STYLES + values.LIMIT_STYLES * (inputs.exact or types <= dtypes.INTEGER)
    common = "normal" if index in (0, _FEEDS) else choose.pick(styles)
    feed: dict[str, Array] = {}
    for name, value in inputs.values.items():
        if value.data is not None:
            feed[name] = value.data
            continue
        style = common if index % 2 or common == "normal" or not feed else choose.pick(styles)
        if value.role == "mask" and index and choose.chance(0.6):
            style = "masked"
        elif value.role == "index":
            style = "binary" if index % 2 else "zeros"
        shape = value.shape
        if sizes:
            symbols = inputs.symbols
            shape = tuple(sizes.get(symbols.get((value, i), ""), s) for i, s in enumerate(shape))
        numbers = inputs.limits if style in values.LIMIT_STYLES else inputs.numbers
        array = values.fill(style, value.dtype, shape, rng, value.role, numbers)
        if decimals is not None and array.dtype.kind == "f":
            short = np.asarray(array.astype("d").round(decimals) + 0.0, array.dtype)
            array = np.where(np.isfinite(short), short, array)
        feed[name] = array
    return feed
