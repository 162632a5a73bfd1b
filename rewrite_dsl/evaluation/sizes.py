"""Nodes that compute symbolic sizes when the model runs, from values that have those sizes."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Derived, Dim, Poly
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.graph.core import Value
from rewrite_dsl.operators import dtypes

_SHAPE_TAKES_A_RANGE_SINCE = 15


class NodeMaker(Protocol):
    """The part of `build.Builder` that is needed here."""

    opset: int
    made: list[Value]

    @property
    def size_sources(self) -> list[Value]: ...
    def one(self, op: str, *variadic: Any, **named: Any) -> Value: ...
    def arithmetic(self, op: str, arguments: Sequence[Any]) -> Value: ...
    def tensor(self, item: Any, dtype: int, hint: str = "") -> Value: ...


def as_tensor(builder: NodeMaker, item: Any) -> Value:
    """An int64 tensor for a size, or for a list of sizes."""
    if isinstance(item, Poly):
        return builder.one("Squeeze", data=_one_size(builder, item), axes=[0])
    if not all(isinstance(size, int | Poly) for size in item):
        raise UnknownError(f"{show(item)} mixes sizes with other things")
    pieces = list(_pieces(builder, item))
    return pieces[0] if len(pieces) == 1 else builder.one("Concat", *pieces, axis=0)


def _pieces(builder: NodeMaker, sizes: list[Dim]) -> Iterator[Value]:
    start = 0
    while start < len(sizes):
        found = _longest_run(builder.size_sources, sizes[start:])
        numbers = list(itertools.takewhile(lambda size: isinstance(size, int), sizes[start:]))
        if found and found[2] > len(numbers):
            yield _read_sizes(builder, *found)
            start += found[2]
        elif numbers:
            yield builder.tensor(numbers, dtypes.INT64, "sizes")
            start += len(numbers)
        else:
            yield _one_size(builder, sizes[start])
            start += 1


def _longest_run(sources: list[Value], sizes: list[Dim]) -> tuple[Value, int, int] | None:
    """The longest stretch of a shape that `sizes` start with: its value, axis and length."""
    best: tuple[Value, int, int] | None = None
    length = 1  # the next to look for
    for value in sources:
        shape = () if value.doubtful else value.shape or ()
        if sizes[0] not in shape:
            continue
        for axis in range(len(shape)):
            while shape[axis : axis + length] == tuple(sizes[:length]):
                best = value, axis, length
                if length == len(sizes):
                    return best
                length += 1
    return best


def _read_sizes(builder: NodeMaker, value: Value, axis: int, length: int) -> Value:
    if length == len(value.shape or ()):
        return builder.one("Shape", data=value)
    if builder.opset >= _SHAPE_TAKES_A_RANGE_SINCE:
        return builder.one("Shape", data=value, start=axis, end=axis + length)
    whole = builder.one("Shape", data=value)
    return builder.one("Gather", data=whole, indices=list(range(axis, axis + length)))


def _one_size(builder: NodeMaker, size: Dim) -> Value:
    if isinstance(size, int):
        return builder.tensor([size], dtypes.INT64, "size")
    if found := _longest_run(builder.size_sources, [size]):
        return _read_sizes(builder, *found)

    def combine(op: str, parts: list[Dim]) -> Value:
        values = [_one_size(builder, part) for part in parts]
        return functools.reduce(lambda *pair: builder.arithmetic(op, pair), values)

    atom = dims.as_atom(size)
    if isinstance(atom, Derived) and atom.function == "floordiv":
        with contextlib.suppress(UnknownError):  # a value may have the quotient and not the parts
            return combine("Div", list(atom.arguments))
    if atom and (found := _longest_run(builder.made, [size])):
        return _read_sizes(builder, *found)
    if atom and (multiple := _multiple_at_hand(builder.size_sources, size)):
        whole, factor, rest = multiple
        return builder.arithmetic(
            "Div", [combine("Sub", [whole, rest]), _one_size(builder, factor)]
        )
    if atom:
        raise UnknownError(f"no value at hand has the size {size}")
    terms = size.sorted_terms()
    if len(terms) > 1:
        return combine("Add", [Poly({m: number}) if m else number for m, number in terms])
    ((monomial, number),) = terms
    factors: list[Dim] = [Poly({(factor,): 1}) for factor in monomial]
    return combine("Mul", factors if number == 1 else [*factors, number])


def _multiple_at_hand(sources: list[Value], size: Poly) -> tuple[Poly, int, int] | None:
    """A size that is `factor * size + rest`, as after an upsampling, with those two numbers."""
    (monomial,) = size.terms
    for whole in (n for value in sources if not value.doubtful for n in value.shape or ()):
        if isinstance(whole, Poly) and whole.terms.keys() - {()} == {monomial}:
            return whole, whole.terms[monomial], whole.terms.get((), 0)
    return None
