"""Finds sizes for the inputs' dimensions at which the original runs.

Models seldom declare how their dimensions relate, so this is a best-first search. Each guess is
run; one that fails at a later node than another is nearer the truth, and the failure says which
dimensions to change next.
"""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewrite_dsl.comparison.feeds import Distribution, Generator
from rewrite_dsl.comparison.flow import ancestors
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.runtime.sessions import RunFailure

Sizes = dict[str, int]

_USUAL = (8, 16, 32, 64, 128, 224, 256, 384, 512)
_LARGEST_GUESS = 4096
_GROWING_BUDGET = 4
_MOST_ELEMENTS = 1 << 23
_ROW_WIDTH = 512  # what an index counts as, since it fetches a row of a table
_MOST_OPERANDS = 6  # of the dimensions that are tried in sums and products


@dataclass(frozen=True, slots=True)
class WorkingSizes:
    sizes: Sizes
    feed: Feed
    outputs: dict[str, Any]


@dataclass(frozen=True, slots=True, order=True)
class _Guess:
    """Sizes that failed. The least rank is the most promising."""

    rank: tuple[int, int]
    sizes: Sizes = field(compare=False)
    numbers: list[int] = field(compare=False)  # those in the error message
    moves: Iterator[Sizes] = field(compare=False)


def _numbers(error: RunFailure) -> list[int]:
    return [int(word) for word in re.findall(r"\b\d{1,9}\b", error.reason)]


def _rescaled(sizes: Sizes, symbols: list[str], numbers: list[int]) -> Iterator[Sizes]:
    """A convolution's result met a table of fixed length: scale by their ratio, up before down."""
    ratios = [
        wanted / found for found, wanted in itertools.permutations(numbers[:6], 2) if found > 1
    ]
    for ratio in sorted(ratios, key=lambda ratio: ratio < 1):
        yield {s: round(sizes[s] * ratio ** (1 / len(symbols))) or 1 for s in symbols}


class SizeSearch:
    def __init__(
        self,
        generator: Generator,
        runner: LoadedModel,
        distribution: Distribution,
        pinned: Mapping[str, int],
    ) -> None:
        self._generator, self._runner = generator, runner
        self._distribution, self._pinned = distribution, pinned
        self._shapes = generator.shapes(distribution)
        self._flow = generator.subject.flow
        self._nodes = {node.name: node for node in self._flow.nodes}
        as_run = all_nodes(generator.subject.model.graph.node)
        self._places = {node.name: place for place, node in enumerate(as_run)}
        self._axes: dict[str, list[tuple[str, int]]] = {}
        for name, shape in self._shapes.items():
            for axis, dimension in enumerate(shape):
                if isinstance(dimension, str):
                    self._axes.setdefault(dimension, []).append((name, axis))
        for symbol in list(self._axes):
            others = {other: 7 for other in self._axes if other != symbol}
            if symbol not in pinned and interface.size_of(symbol, others) is not None:
                del self._axes[symbol]
        self.symbols = list(self._axes)
        self._leading = {s for s in self.symbols if all(axis == 0 for _, axis in self._axes[s])}
        # Sizes that the model or the user fixed are affordable however large they are.
        self._most_cost = max(_MOST_ELEMENTS, 4 * self._cost(self.start(2, 5, empty_caches=False)))
        self._largest = _LARGEST_GUESS
        self.failure: tuple[Sizes, RunFailure] | None = None

    def start(self, leading: int, inner: int, empty_caches: bool) -> Sizes:
        """Distinct sizes, so that a mix-up shows, but close, so that no sum fits by luck."""
        sizes = {}
        for group, first in ((True, leading), (False, inner)):
            members = [s for s in self.symbols if (s in self._leading) == group]
            for rank, symbol in enumerate(members):
                sizes[symbol] = first + (rank % 4 if first > 1 else 0)
                if stride := self._stride(symbol):
                    # Odd samples leave a remainder, which padding and rounding modes act on.
                    steps = max(sizes[symbol] // (1 if stride < 8 else 2), 2)
                    sizes[symbol] = (
                        min(steps * stride, _LARGEST_GUESS) + self._distribution.number % 2
                    )
                if empty_caches and self._is_cache(symbol):
                    sizes[symbol] = 0
        return {symbol: self._pinned.get(symbol, sizes[symbol]) for symbol in self.symbols}

    def _stride(self, symbol: str) -> int:
        strides = [0]
        for name, axis in self._axes[symbol]:
            rank = len(self._shapes[name])
            if axis >= min(2, rank - 1) and axis > 0:
                strides.append(min(self._generator.roles[name].stride, 32 if rank > 3 else 512))
        return max(strides)

    def _is_cache(self, symbol: str) -> bool:
        return all(
            self._generator.roles[name].growing_axes & {axis, axis - len(self._shapes[name])}
            for name, axis in self._axes[symbol]
        )

    def are_caches(self, symbols: list[str]) -> bool:
        return all(map(self._is_cache, symbols))

    def growable(self, *, sparingly: bool) -> list[list[str]]:
        """Groups of dimensions that may be a sequence's length. `sparingly`, the cheapest."""
        free = [
            symbol
            for symbol in self.symbols
            if symbol not in self._pinned and not (self._stride(symbol) and self._is_side(symbol))
        ]
        inner = [symbol for symbol in free if symbol not in self._leading]
        leading = [symbol for symbol in free if symbol in self._leading]
        if sparingly:
            is_batch = len(self.symbols) > len(self._leading) or any(
                len(self._shapes[name]) > 3 for symbol in leading for name, _ in self._axes[symbol]
            )
            groups = [[*filter(self._is_cache, inner)] or inner or leading * (not is_batch)]
        else:
            groups = [inner, leading]
        return [group for group in groups if group]

    def _is_side(self, symbol: str) -> bool:
        """Whether it may be a side of a picture, whose cost grows with the square."""
        return any(len(self._shapes[name]) > 3 for name, _ in self._axes[symbol])

    def grown(self, known: Sizes, symbols: list[str], size: int) -> WorkingSizes | None:
        """One item, with `size` steps along these dimensions, if a few runs find that."""
        changed = {symbol: size * max(self._stride(symbol), 1) for symbol in symbols}
        single = dict.fromkeys(self._leading - self._pinned.keys(), 1)
        self._largest = max(_LARGEST_GUESS, 2 * sum(changed.values()))
        return self.find(known | single | changed, _GROWING_BUDGET, known)

    def find(self, start: Sizes, budget: int, known: Sizes | None = None) -> WorkingSizes | None:
        """The first sizes that run. `known` are sizes that ran before."""
        start = self._with_sums(start, known or {})
        queues = {-2: [_Guess((0, 0), start, [], iter([{}]))]}  # by the node at which they failed
        spent: Counter[int] = Counter()
        tried: set[tuple[int, ...]] = set()
        furthest = -2
        while queues and len(tried) < budget:
            # A wrong guess may get far by luck, so the earlier failures keep a share of the runs.
            ranked = enumerate(sorted(queues, reverse=True), 1)
            _, at = min(ranked, key=lambda pair: (spent[pair[1]] + 4) * pair[0])
            base = queues[at][0]
            move = next(base.moves, None)
            if move is None:
                heapq.heappop(queues[at])
                queues = {place: queue for place, queue in queues.items() if queue}
                continue
            sizes = base.sizes | {s: size for s, size in move.items() if s not in self._pinned}
            key = tuple(sizes.values())
            if key in tried or ((move or known) and not self._is_affordable(sizes)):
                continue
            tried.add(key)
            spent[at] += 1
            try:
                return self._as_declared(self._run(sizes))
            except RunFailure as error:
                place = self._places.get(error.node, -1)
                if place > furthest:
                    furthest, self.failure = place, (sizes, error)
                numbers = _numbers(error)
                # One node may object to several sizes in turn; to answer one is progress too.
                is_answer = place == at and all(
                    base.sizes[s] in base.numbers and size in base.numbers and size not in numbers
                    for s, size in move.items()
                )
                rank = (base.rank[0] - 1 if is_answer else 0, len(tried))
                guess = _Guess(rank, sizes, numbers, self._moves(sizes, error, known))
                heapq.heappush(queues.setdefault(place, []), guess)
        return None

    def _with_sums(self, sizes: Sizes, known: Sizes) -> Sizes:
        """Keeps the sums found before: a mask that is too long may run, but is no real input."""
        inner = [group[0] for group in self._groups(list(known)) if group[0] not in self._leading]
        for left, right in itertools.combinations(inner[:_MOST_OPERANDS], 2):
            for symbol in known.keys() - self._pinned.keys() - {left, right}:
                if known[symbol] == known[left] + known[right] and not self._stride(symbol):
                    sizes = sizes | {symbol: sizes[left] + sizes[right]}
        return sizes

    def _run(self, sizes: Sizes) -> WorkingSizes:
        try:
            feed = self._generator.feed(sizes, self._distribution)
        except (MemoryError, ValueError) as error:
            raise RunFailure(str(error)) from None
        return WorkingSizes(sizes, feed, self._runner.run(feed))

    def _is_affordable(self, sizes: Sizes) -> bool:
        free = [size for symbol, size in sizes.items() if symbol not in self._pinned]
        largest = self._largest + sum(self._pinned.values())
        return max(free, default=0) <= largest and self._cost(sizes) <= self._most_cost

    def _cost(self, sizes: Sizes) -> int:
        return sum(
            math.prod(interface.size_of(dimension, sizes) or 0 for dimension in shape)
            * (_ROW_WIDTH if self._generator.roles[name].limit else 1)
            for name, shape in self._shapes.items()
        )

    def _as_declared(self, run: WorkingSizes) -> WorkingSizes:
        """A model may run on sizes that its outputs' declared shapes rule out; prefer others."""
        promised = self._broken_promises(run)
        if promised:
            try:
                better = self._run(run.sizes | promised)
            except RunFailure:
                return run
            if not self._broken_promises(better):
                return better
        return run

    def _broken_promises(self, run: WorkingSizes) -> Sizes:
        found = {}
        for value in self._generator.subject.model.graph.output:
            result = run.outputs[value.name]
            if isinstance(result, np.ndarray):
                for name, size in zip(
                    interface.dimensions(value) or (), result.shape, strict=False
                ):
                    is_free = isinstance(name, str) and name not in self._pinned
                    if is_free and run.sizes.get(str(name), size) != size:
                        found[str(name)] = size
        return found

    def _moves(self, sizes: Sizes, error: RunFailure, known: Sizes | None) -> Iterator[Sizes]:
        """Changes that might get past this failure, the likeliest first."""
        numbers = _numbers(error)
        blamed = [symbol for symbol in self.symbols if symbol not in self._pinned]
        if node := self._nodes.get(error.node):
            numbers += [size for value in node.inputs for size in self._flow.shape(value)]
            sources = {value.name for value in ancestors(node.inputs)}
            blamed = [s for s in blamed if any(name in sources for name, _ in self._axes[s])]
        numbers = [number for number in dict.fromkeys(numbers) if number > 0]
        every_group = self._groups(self.symbols)
        groups = [group for group in every_group if not set(group).isdisjoint(blamed)]
        operands = [group[0] for group in every_group][:_MOST_OPERANDS]
        inner = [symbol for symbol in blamed if symbol not in self._leading]
        spatial = [symbol for symbol in inner if self._stride(symbol)]
        # A picture shrunk to one pixel broadcasts with anything, so it is changed by other means.
        plain = [group for group in groups if group[0] not in spatial]
        each = dict.fromkeys

        # Dimensions without names are most often those that the next input has on that axis.
        yield {symbol: sizes[group[0]] for group in every_group for symbol in group}
        for (left, right), group in itertools.product(itertools.combinations(operands, 2), plain):
            if left not in group and right not in group and group[0] not in self._leading:
                yield each(group, sizes[left] + sizes[right])
        for group, number in itertools.product(plain, numbers):
            if sizes[group[0]] in numbers:
                yield each(group, number)
        for group, other in itertools.product(plain, operands):
            yield each(group, sizes[other])
        if known:
            yield {symbol: known[symbol] for symbol in inner}
        yield from (each(spatial, size) for size in _USUAL if len(spatial) > 1)
        yield from _rescaled(sizes, spatial, numbers)
        for number, group in itertools.product(numbers, plain):
            yield each(group, number)
        for symbols in (inner, blamed):
            yield from (each(symbols, size) for size in _USUAL)
        for symbol in inner:
            yield from _rescaled(sizes, [symbol], numbers)
        for group, other in itertools.product(groups, operands):
            yield each(group, sizes[other] + 1)
            yield each(group, sizes[other] * 2)
            yield from (each(group, sizes[other] * sizes[third]) for third in operands)
        for symbol, size in itertools.product(blamed, (*numbers, *sizes.values(), *_USUAL, 1)):
            yield {symbol: size}

    def _groups(self, symbols: list[str]) -> list[list[str]]:
        """Dimensions that stand at the same place in inputs of the same form; leading ones last."""
        groups: dict[object, list[str]] = {}
        for symbol in sorted(symbols, key=self._leading.__contains__):
            name, axis = self._axes[symbol][0]
            role = self._generator.roles[name]
            form = tuple(d if isinstance(d, int) else None for d in self._shapes[name])
            key: object = (axis, form, role.is_mask, bool(role.growing_axes))
            if symbol in self._leading:
                key = "leading"
            elif len(self._axes[symbol]) > 1:
                key = symbol
            groups.setdefault(key, []).append(symbol)
        return list(groups.values())
