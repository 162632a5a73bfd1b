"""Ordering and grouping things that are linked. Nothing recurses, as a model can be very deep."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from graphlib import CycleError
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
V = TypeVar("V")


def post_order(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The roots and all that they need, once each, and each after what it needs.

    It goes depth first, unlike `graphlib`, so that what belongs together stays together.
    A `CycleError` has an item of the cycle as its second argument.
    """
    is_done: dict[T, bool] = {}
    path: list[tuple[T, Iterator[T]]] = []
    rest = iter(roots)
    while True:
        for item in rest:
            if item not in is_done:
                is_done[item] = False
                path.append((item, rest))
                rest = iter(needs(item))
                break
            if not is_done[item]:
                raise CycleError("an item needs itself", item)
        else:
            if not path:
                return
            item, rest = path.pop()
            is_done[item] = True
            yield item


def connected(links: Iterable[Iterable[T]]) -> list[list[T]]:
    """The groups into which items fall, when the members of each link belong together."""
    groups: dict[T, list[T]] = {}
    for link in links:
        kept = None
        for item in link:
            group = groups.setdefault(item, [item])
            if kept is None:
                kept = group
            elif group is not kept:
                kept += group
                groups.update(dict.fromkeys(group, kept))
    return list({id(group): group for group in groups.values()}.values())


def sharing(items: Sequence[V], keys: Callable[[V], Iterable[Hashable]]) -> list[list[V]]:
    """The groups into which items fall, when those with a key in common belong together."""
    first: dict[Hashable, int] = {}
    links = ([at, *(first.setdefault(key, at) for key in keys(x))] for at, x in enumerate(items))
    return [[items[at] for at in sorted(group)] for group in connected(links)]
