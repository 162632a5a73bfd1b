"""Inputs on which dimensions that share a name have different sizes.

Exporters give one name to lengths that differ, and onnxruntime does not hold a caller to it.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

import numpy as np
from onnx import ModelProto

from rewrite_dsl.comparison.runner import Feed
from rewrite_dsl.graph import interface

_Axis = tuple[str, int]
_MOST_GROUPS = 16  # for each name


def are_apart(model: ModelProto, feed: Feed) -> list[str]:
    """The names that stand for more than one size in this feed."""
    found = _axes(model, feed).items()
    return [name for name, axes in found if len({feed[n].shape[axis] for n, axis in axes}) > 1]


def feeds_apart(
    model: ModelProto, feed: Feed, pinned: Collection[str], *, broadcast: bool
) -> Iterator[tuple[str, Feed]]:
    """Labelled copies of `feed` with some of a name's axes longer, or of size 1 to `broadcast`."""
    for name, axes in _axes(model, feed).items():
        size = feed[axes[0][0]].shape[axes[0][1]]
        if name in pinned or size < 1 + broadcast:
            continue
        other = 1 if broadcast else size + 2
        for group in itertools.islice(_groups(axes), _MOST_GROUPS):
            changed = dict(feed)
            for value, axis in group:
                changed[value] = np.take(changed[value], range(other), axis, mode="wrap")
            places = ", ".join(f"{value}[{axis}]" for value, axis in group[:3])
            yield f"{name}={size} but {places}{', ...' * (len(group) > 3)}={other}", changed


def _axes(model: ModelProto, feed: Feed) -> dict[str, list[_Axis]]:
    axes: dict[str, list[_Axis]] = {}
    for name, value in interface.feedable(model).items():
        shape = interface.dimensions(value) or []
        if isinstance(feed.get(name), np.ndarray) and feed[name].ndim == len(shape):
            for axis, dimension in enumerate(shape):
                if isinstance(dimension, str):
                    axes.setdefault(dimension, []).append((name, axis))
    return {name: found for name, found in axes.items() if len(found) > 1}


def _groups(axes: list[_Axis]) -> Iterator[tuple[_Axis, ...]]:
    """Inputs that belong together are mostly declared together, so the ends of the list lead."""
    places = range(1, min(len(axes), 5))
    ends = (tuple(part) for place in places for part in (axes[:place], axes[place:]))
    few = (g for count in places[:2] for g in itertools.combinations(axes[:6], count))
    yield from dict.fromkeys(itertools.chain(ends, few))
