"""The lengths at which a graph may start to compute otherwise, such as a window of 256 keys."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from rewrite_dsl.comparison.feeds import Generator
from rewrite_dsl.comparison.flow import Flow, source
from rewrite_dsl.comparison.runner import LoadedModel
from rewrite_dsl.comparison.samples import SMALL_MODEL, Sample, show_sizes
from rewrite_dsl.comparison.sizes import SizeSearch
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.operators import dtypes, traits

_SHORTEST = 16  # the usual inputs are longer than that
_LONGEST = 1 << 20  # beyond it, a constant stands for "no limit"
_LONGEST_TRIED = 4096
_MOST_TRIES = 8
_MOST_ELEMENTS = 1 << 25  # in the outputs
_MOST_PRODUCTS = 10**11  # weights times length: some seconds for each run
_BOUNDING = traits.COMPARES | {"Add", "Clip", "Div", "Max", "Min", "Mod", "Range", "Sub"}


def lengths(*subjects: Subject, loosely: bool) -> list[int]:
    """The longest first. `loosely` takes in bounds that are as likely to be a layer's width."""
    found = {abs(number) for subject in subjects for number in _numbers(subject, loosely)}
    whole = (int(n) for n in found if _SHORTEST <= n <= _LONGEST and n == int(n))
    return sorted(whole, reverse=True)


def _numbers(subject: Subject, loosely: bool) -> Iterator[float]:
    flow = subject.inlined_flow
    # Sizes, positions and masks: what is made of shapes and integer inputs, with no weight.
    counting: set[Value] = set()
    literals: dict[Value, list[float]] = {}  # the small constants that a value is made of
    for name, info in interface.feedable(subject.model).items():
        if info.type.tensor_type.elem_type in dtypes.FLOATING:
            continue
        if all(size == 1 for size in flow.shape(flow.values[name])):
            literals[flow.values[name]] = [0]  # a setting, such as a sample rate, is no length
        else:
            counting.add(flow.values[name])

    def numbers(value: Value | None) -> list[float]:
        return (literals.get(value) or flow.numbers(value)) if value else []

    for node in flow.nodes:
        operands, results = ([*filter(None, values)] for values in (node.inputs, node.outputs))
        constants = [value for value in operands if numbers(value)]
        if node.op in traits.READS_SHAPE:
            counting.update(results)
        elif operands and len(constants) == len(operands):
            made_of = [*dict.fromkeys(n for value in operands for n in numbers(value))]
            literals |= dict.fromkeys(results, made_of[:_SHORTEST])
        elif operands and all(value in counting or value in constants for value in operands):
            counting.update(results)
            if node.op in _BOUNDING:
                yield from (number for value in constants for number in numbers(value))
        if node.op == "Trilu":
            yield from (number for value in operands[1:] for number in numbers(value))
        elif node.op == "Slice":
            is_sure = loosely or operands[0] in counting
            limits = [number for value in operands[1:3] for number in numbers(value)]
            limits += [*node.attributes.get("starts", ()), *node.attributes.get("ends", ())]
            yield from (number for number in limits if is_sure or number < 0)
            yield from _band(subject, flow, node)
        for attribute in node.proto.attribute:
            if "window" in attribute.name or "chunk" in attribute.name:
                yield attribute.i


def _band(subject: Subject, flow: Flow, node: Node) -> Iterator[int]:
    """The width of the band in a square mask, from which the node cuts what it needs."""
    shape = flow.shape(node.inputs[0])
    tensor = node.inputs[0] and source(node.inputs[0]).tensor
    if tensor and len(shape) > 1 and shape[-2] == shape[-1] > 1 == math.prod(shape[:-2]):
        last = subject.read(tensor).reshape(shape[-2:])[-1]
        if last[0] != last[-1]:
            yield int(np.count_nonzero(last == last[-1]))


class LongSamples:
    """Inputs just longer than those lengths."""

    def __init__(
        self, generator: Generator, runner: LoadedModel, dims: Mapping[str, int], base: Sample
    ) -> None:
        """`base` is a generated sample."""
        assert base.distribution
        self._base = base
        # Padding could hide just the keys that a window leaves out.
        distribution = replace(base.distribution, padding="")
        self._search = SizeSearch(generator, runner, distribution, dims)
        self._subject = generator.subject
        self._is_small = self._subject.weight_count <= SMALL_MODEL
        self.too_costly = 0  # the shortest length that was left out for that reason

    def beside(self, other: Subject) -> Iterator[Sample]:
        found = lengths(self._subject, other, loosely=self._is_small)
        tries = 0
        for length in found:
            for symbols in self._search.growable(sparingly=not self._is_small):
                if tries == _MOST_TRIES:
                    return
                if not self._is_affordable(symbols, length):
                    self.too_costly = length
                    continue
                tries += 1
                if sample := self._past(symbols, length):
                    yield sample
                    if not self._is_small:  # it is past the shorter lengths too
                        return

    def _is_affordable(self, symbols: list[str], length: int) -> bool:
        if self._search.are_caches(symbols):  # their length is nearly free
            return length <= _LONGEST_TRIED
        growth = length / max(1, min(self._base.sizes[symbol] for symbol in symbols))
        return (
            length <= _LONGEST_TRIED
            and self._base.bulk * growth <= _MOST_ELEMENTS
            and self._subject.weight_count * length <= _MOST_PRODUCTS
        )

    def _past(self, symbols: list[str], length: int) -> Sample | None:
        # One key more would be lost in half precision's rounding, but may be all that A takes.
        for size in (length + min(2 + length // 8, 32), length + 1):
            run = self._search.grown(self._base.sizes, symbols, size)
            if run and max(run.sizes[symbol] for symbol in symbols) > length:
                label = f"{show_sizes(run.sizes)}, past the graph's constant {length}"
                return Sample(label, run.feed, run.outputs, 1)
        return None
