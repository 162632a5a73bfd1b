"""By how much two models differ, and where that comes from."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rewrite_dsl.comparison.locating import AT_ONCE, describe
from rewrite_dsl.comparison.result import Distance, ErrorGrowth
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence import values
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime.sessions import RunFailure

_MOST_ROUNDS = 3
_MOST_PLACES = 5
_NOTABLE = 1 / 100  # of the greatest growth
_ADDS_NO_ERROR = traits.MOVES_DATA | traits.READS_SHAPE | {"Constant"}


def distances(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, Distance]:
    """Of each tensor of floats that has one shape in both."""
    old, new = ({k: x for item in m.items() for k, x in values.leaves(*item)} for m in (a, b))
    found = {}
    for name, was in old.items():
        now = new.get(name)
        if now is None or now.shape != was.shape or not all(map(values.is_floating, (was, now))):
            continue
        x, y = was.astype("d"), now.astype("d")
        # A mask's fill would outweigh all else.
        counts = ~(np.maximum(x, y) <= -values.MASK_FILL) & (np.isfinite(x) | (x != y))
        counts &= ~(np.isnan(x) & np.isnan(y))
        x, y = x[counts], y[counts]
        with np.errstate(all="ignore"):
            gap, size = np.linalg.norm(y - x), np.linalg.norm(x)
            relative = np.nan_to_num(gap / size, nan=np.inf, posinf=np.inf) if gap else 0
            cosine = np.clip(x @ y / size / np.linalg.norm(y), -1, 1) if gap else 1
        found[name] = Distance(name, float(relative), float(cosine))
    return found


def furthest(found: Iterable[Mapping[str, Distance]]) -> tuple[Distance, ...]:
    """The greatest distance of each tensor that has any, the greatest first."""
    every = sorted((d for each in found for d in each.values()), key=lambda d: -d.relative_l2)
    first: dict[str, Distance] = {}
    for distance in every:
        first.setdefault(distance.value, distance)
    return tuple(distance for distance in first.values() if distance.relative_l2)


def growth(a: Subject, b: Subject, feed: Feed) -> tuple[ErrorGrowth, ...]:
    """The values whose error most exceeds that of the values which they are made from."""
    in_a = {name for node in a.model.graph.node for name in node.output if name}
    nodes = [node for node in b.flow.nodes if node.scope and not node.scope.owner]
    inexact = (node for node in nodes if node.op not in _ADDS_NO_ERROR)
    names = [name for node in inexact for name in node.proto.output if name in in_a]
    names = names[:: math.ceil(len(names) / (_MOST_ROUNDS * AT_ONCE)) or 1]
    measured: dict[str, Distance] = {}
    with contextlib.suppress(RunFailure):
        for start in range(0, len(names) or 1, AT_ONCE):
            some = names[start : start + AT_ONCE]
            measured |= distances(*(LoadedModel(s, s.model, some).run(feed) for s in (a, b)))
    errors: dict[str, float] = {}  # a value that was not measured passes on that of its sources
    found = []
    for node in nodes:
        before = max((errors.get(value.name, 0) for value in node.dependencies()), default=0)
        for name in filter(None, node.proto.output):
            after = errors[name] = measured[name].relative_l2 if name in measured else before
            if before < after < math.inf:
                found.append(ErrorGrowth(name, before, after, describe(b, name)))
    found.sort(key=lambda place: place.before - place.after)
    least = _NOTABLE * max((place.after - place.before for place in found), default=0)
    return tuple(place for place in found[:_MOST_PLACES] if place.after - place.before >= least)
