"""The functions of the rule language that ask how a value came about."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from rewrite_dsl.analysis.contents import emptiness, finiteness
from rewrite_dsl.analysis.contents.emptiness import Emptiness
from rewrite_dsl.analysis.contents.finiteness import Finiteness
from rewrite_dsl.analysis.contents.ranges import Range
from rewrite_dsl.analysis.dims import Poly
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import shape_of
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.graph.core import Node, Value

_remembered: WeakKeyDictionary[Analysis, tuple[Finiteness, Emptiness]] = WeakKeyDictionary()


def _analyses(builder: Builder) -> tuple[Finiteness, Emptiness]:
    if builder.analysis not in _remembered:
        _remembered[builder.analysis] = Finiteness(builder.graph), Emptiness(builder.graph)
    return _remembered[builder.analysis]


def range_of(builder: Builder, item: Any, scores: Any = None) -> Range:
    value, scores = builder.tensor(item, 0), scores if isinstance(scores, Value) else None
    return finiteness.range_of(_analyses(builder)[0], value, scores, builder.readers_seen)


def is_below_inf(builder: Builder, *arguments: Any) -> bool:
    found = range_of(builder, *arguments)
    return not (found.nan or found.above)


def _axes(axes: Any) -> list[int] | None:
    return axes if axes is None or isinstance(axes, list) else [axes]


def is_nonempty(builder: Builder, item: Any, axes: Any = None) -> bool:
    value = builder.tensor(item, 0)
    shape, listed = shape_of(value), _axes(axes)
    return emptiness.are_positive(shape if listed is None else [shape[i] for i in listed], value)


def is_empty_by_data(builder: Builder, item: Any, axes: Any = None) -> bool:
    return _analyses(builder)[1].empty_by_data(builder.tensor(item, 0), _axes(axes))


def is_input_size(builder: Builder, size: Any) -> bool:
    return isinstance(size, Poly) and _analyses(builder)[1].is_input_size(size)


def is_new(builder: Builder, node: Node) -> bool:
    """False for a node of the model, and for one that follows its like at the same sizes."""
    alike = (old for old in builder.matched if old.op == node.op)
    return not node.scope and not any(_open_sizes(node) <= _open_sizes(old) for old in alike)


def _open_sizes(node: Node) -> set[Any]:
    """Those that may be 0. A value of unknown rank stands for its own."""
    shapes = ([x] if x.shape is None else x.shape for x in node.inputs if x)
    return {size for shape in shapes for size in shape if not (isinstance(size, int) and size)}
