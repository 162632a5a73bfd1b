"""Which sizes provably are not 0, and which the data decide, so that any run may meet a 0."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.contents.upstream import Upstream
from rewrite_dsl.analysis.dims import Derived, Dim
from rewrite_dsl.analysis.named_sizes import by_name
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.operators import schemas, traits
from rewrite_dsl.operators.registry import Registry, names_in

_MOST_NODES = 64  # before a value, in which to look for one that makes its size positive
_SELECT = traits.SIZED_BY_DATA | {"StringNormalizer", "StringSplit"}
# From this input on, the operands give sizes. A Reshape keeps the count, and so empties nothing.
_SIZED_FROM = Registry.of_groups(
    (names_in("BlackmanWindow ConstantOfShape HammingWindow HannWindow Range"), 0),
    (names_in("AffineGrid CenterCropPad Col2Im DFT Expand OneHot Pad Resize"), 1),
    (names_in("STFT Slice Split SplitToSequence Tile TopK Upsample"), 1),
)


class Decided(NamedTuple):
    """What the numbers in the model's inputs decide of a value, as opposed to their shapes."""

    sizes: bool
    elements: bool


class Emptiness(Upstream[Decided]):
    plain = Decided(sizes=False, elements=True)

    @cached_property
    def _input_sizes(self) -> set[dims.Atom]:
        shapes = (value.shape or () for value in self.graph.main.inputs)
        return {symbol for shape in shapes for size in shape for symbol in _symbols(size)}

    def _follows_inputs(self, sizes: Iterable[Dim | None] | None) -> bool:
        return sizes is not None and all(
            size is not None and self._input_sizes.issuperset(_symbols(size)) for size in sizes
        )

    def is_input_size(self, size: Dim) -> bool:
        """Whether it is at most one of the sizes that the caller chooses."""
        atom = dims.as_atom(by_name(size))
        if isinstance(atom, Derived):
            parts = [part for part in atom.arguments if not isinstance(part, int)]
            return all(map(self.is_input_size, parts))
        return atom in self._input_sizes

    def empty_by_data(self, value: Value, axes: list[int] | None) -> bool:
        """Whether one of these axes is empty, or is for some numbers in the inputs."""
        if value.shape is None:
            return self.of(value).sizes
        sizes = [value.shape[axis] for axis in axes] if axes is not None else value.shape
        free = [size for size in sizes if not self._follows_inputs([size])]
        return 0 in sizes or bool(free and self.of(value).sizes and not are_positive(free, value))

    def at_once(self, value: Value) -> Decided | None:
        is_sized = value.is_constant or self._follows_inputs(value.shape)
        is_fixed = value.is_constant or self._follows_inputs(value.elements)
        return Decided(sizes=False, elements=False) if is_sized and is_fixed else None

    def unknown(self, node: Node) -> Decided:
        return Decided(sizes=True, elements=True)

    def through(self, node: Node, value: Value) -> Decided:
        facts = [self.known[x] if x else Decided(False, False) for x in node.inputs]
        sizes = any(fact.sizes for fact in facts)
        if node.op in traits.READS_SHAPE:
            return Decided(sizes=False, elements=sizes)
        elements = sizes or node.op in traits.RANDOM or any(fact.elements for fact in facts)
        is_foreign = not schemas.versions(node.op)
        counts = facts if node.op in _SELECT or is_foreign else []
        counts = facts[_SIZED_FROM[node.op] :] if node.op in _SIZED_FROM else counts
        sizes = sizes or any(fact.elements for fact in counts)
        return Decided(sizes and not self._follows_inputs(value.shape), elements)

    def one_of(self, node: Node, value: Value, options: list[Value]) -> Decided:
        is_chosen = node.op == "If"
        sizes = any(self.known[x].sizes or (is_chosen and 0 in (x.shape or ())) for x in options)
        elements = is_chosen or any(self.known[x].elements for x in options)
        return Decided(sizes and not self._follows_inputs(value.shape), elements)

    def after_rounds(self, node: Node, value: Value, facts: list[Decided]) -> Decided:
        sizes = any(fact.sizes for fact in facts)
        if node.op == "Loop" and value.producer:  # it may run no round at all
            sizes = sizes or any(self.known[x].elements for x in node.inputs[:2] if x)
        return Decided(sizes and not self._follows_inputs(value.shape), elements=True)


def _symbols(size: Dim) -> Iterator[dims.Atom]:
    """Those that it is computed from, with one for each name."""
    for atom in dims.atoms(by_name(size)):
        if isinstance(atom, Derived):
            yield from (symbol for part in atom.arguments for symbol in _symbols(part))
        else:
            yield atom


def are_positive(sizes: Iterable[Dim], value: Value) -> bool:
    """Whether these sizes are at least 1 in every run that gets as far as computing `value`."""
    unproved = [size for size in sizes if not dims.at_most(1, size)]
    positive = list(dict.fromkeys(_positive_before(value))) if unproved else []
    return all(_is_positive(size, positive) for size in unproved)


def _is_positive(size: Dim, positive: list[Dim]) -> bool:
    if any(dims.at_most(other, size) for other in (1, *positive)):
        return True
    atom = dims.as_atom(size)
    if isinstance(atom, Derived) and atom.function != "floordiv":
        return all(_is_positive(part, positive) for part in atom.arguments)
    quotients = (dims.exact_quotient(size, other) for other in positive)
    quotient = next((found for found in quotients if found is not None), None)
    return quotient is not None and _is_positive(quotient, positive)


def _positive_before(start: Value) -> Iterator[Dim]:
    values = [start]
    for value in itertools.islice(values, _MOST_NODES):
        # A node whose result is read only for its shape may be folded away, and its check with it.
        if (node := value.producer) and node.op not in traits.READS_SHAPE:
            found = () if value.doubtful else _made_positive(node, value)
            yield from (size for size in found if not isinstance(size, int))
            values += [x for x in node.inputs if x and x.producer and x not in values]


def _made_positive(node: Node, result: Value) -> Iterable[Dim]:
    shape = result.shape or ()
    if node.op in ("Conv", "ConvTranspose", "com.microsoft.FusedConv"):
        return shape[2:]  # it fails where no window fits
    target = node.inputs[-1] if node.op == "Reshape" else None
    if target and target.producer and target.producer.op == "Max":
        floors = [x.elements for x in target.producer.inputs if x and x.is_constant and x.elements]
        pairs = (zip(shape, floor, strict=False) for floor in floors)
        return [size for size, floor in itertools.chain(*pairs) if floor > 0]
    return ()
