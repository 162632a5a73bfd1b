"""Inputs for a case: several styles of values, and other sizes for symbolic dimensions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.assemble import Inputs
from rewrite_dsl.verification.generate.decisions import Chooser
from rewrite_dsl.verification.generate.nodes import SketchValue
from rewrite_dsl.verification.generate.values import Array

# Into a wider range Hypothesis mixes the literals of whatever source files are loaded, and the
# same seed would then give other cases in another process.
MOST_OPTIONS = 100
_FEEDS = 8  # that NumPy fills; running a session again costs a thirtieth of making one
_RESIZED_FEEDS = 3
_LARGE = 20_000  # elements; one such feed has as many values as all those of a usual case
_FEEDS_IF_LARGE = 2
_MOST_PICKS = 7  # elements that are drawn; in a larger input they repeat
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
    types = {value.dtype for value in inputs.values.values() if value.data is None}
    styles = values.INPUT_STYLES + values.LIMIT_STYLES * (inputs.exact or types <= dtypes.INTEGER)
    styles += values.HALF_STYLES * (types & dtypes.FLOATING == {dtypes.FLOAT16})
    turns = {name: _in_turn(styles, choose) for name in inputs.values}
    filled = [_filled(inputs, i, turns, choose, rng, decimals) for i in range(count)]
    drawn = {name: _drawn(value, inputs, draw) for name, value in inputs.values.items()}
    return [drawn, *filled]


def _drawn(value: SketchValue, inputs: Inputs, draw: st.DrawFn) -> Array:
    if value.data is not None:
        return value.data
    pool = values.notable(value.dtype, value.role, inputs.numbers)
    picks = draw(_picks(min(math.prod(value.shape), _MOST_PICKS)))
    return np.resize(pool[picks % len(pool)], value.shape)


@cache
def _picks(size: int) -> st.SearchStrategy[Array]:
    """Places among the notable values. Making a strategy costs more than drawing from it."""
    return arrays(np.uint8, size, elements=st.integers(0, MOST_OPTIONS - 1), fill=st.nothing())


def _in_turn(styles: Sequence[str], choose: Chooser) -> list[str]:
    """A style for each feed. Two draws give a start and a stride through the list."""
    start = choose.below(len(styles))
    stride = choose.pick([n for n in range(2, len(styles) - 1) if math.gcd(n, len(styles)) == 1])
    return [styles[(start + i * stride) % len(styles)] for i in range(_FEEDS + _RESIZED_FEEDS)]


def _filled(
    inputs: Inputs,
    index: int,
    turns: Mapping[str, list[str]],
    choose: Chooser,
    rng: np.random.Generator,
    decimals: int | None,
) -> dict[str, Array]:
    names = dict.fromkeys(inputs.symbols.values()) if index >= _FEEDS else ()
    sizes = {name: choose.pick((1, 2, 3, 4, 6, 0)) for name in names}
    feed: dict[str, Array] = {}
    for name, value in inputs.values.items():
        if value.data is not None:
            feed[name] = value.data
            continue
        # In every other feed all inputs have one style.
        style = next(iter(turns.values()))[index] if index % 2 else turns[name][index]
        style = "normal" if index in (0, _FEEDS) else style
        if value.role == "mask" and index % 3:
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
