"""A number for each size that only a run reveals, so that a node has a cost."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from onnx import ModelProto

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Atom, Dim, Symbol
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph

# A dimension's name with its size, or an input's name with its shape.
Given = Mapping[str, int | Sequence[int]]

BATCH, LENGTH = 1, 128


def sizes_by_name(given: Given, model: ModelProto, label: str) -> dict[str, int]:
    """By the names that the inputs' dimensions have, and as `input[axis]`."""
    shapes = {name: interface.dimensions(v) for name, v in interface.feedable(model).items()}
    names = [size for shape in shapes.values() for size in shape or () if isinstance(size, str)]
    names += [word for name in names for word in re.findall(r"\w+", name)]  # as in `past + 1`
    named: dict[str, Any] = {}
    for name, sizes in given.items():
        if not isinstance(sizes, list | tuple):
            if name not in names and None not in shapes.values():
                raise UsageError(
                    f"{label}: no input has a dimension `{name}`{suggestion(name, names)}"
                )
            named[name] = sizes
        elif name not in shapes:
            raise UsageError(f"{label} has no input `{name}`{suggestion(name, shapes)}")
        else:
            named |= {f"{name}[{axis}]": size for axis, size in enumerate(sizes)}
    if wrong := [n for n, size in named.items() if not isinstance(size, int) or size < 0]:
        raise UsageError(f"{label}: `{wrong[0]}` is {named[wrong[0]]!r}, which is no size")
    return named


class TypicalSizes:
    def __init__(self, graph: Graph, named: Mapping[str, int]) -> None:
        self._graph, self._named = graph, named

    @cached_property
    def _sizes(self) -> dict[Atom, int]:
        """At first, those of the inputs that are given or are a batch."""
        graph, named, sizes = self._graph, self._named, dict[Atom, int]()
        declared = interface.feedable(graph.stored.proto)
        guessed: dict[Atom, int] = {}
        for value in graph.main.inputs:
            names = interface.dimensions(declared[value.name]) if value.name in declared else None
            for axis, (name, size) in enumerate(zip(names or (), value.shape or (), strict=False)):
                if not (atom := dims.as_atom(size)):
                    continue
                given = named.get(f"{value.name}[{axis}]", interface.size_of(name, named))
                if given is not None:
                    sizes[atom] = given
                elif "batch" in str(name).lower() or (axis == 0 and len(names or ()) > 2):
                    guessed[atom] = BATCH
        return guessed | sizes

    def of(self, size: Dim) -> int:
        if isinstance(size, int):
            return size
        terms = size.terms.items()
        # A guess may be less than the model allows for. As 0, it would make all work free.
        return max(1, sum(n * math.prod(map(self._of_atom, atoms)) for atoms, n in terms))

    def _of_atom(self, atom: Atom) -> int:
        if atom not in self._sizes:
            if isinstance(atom, Symbol) and atom.out_of is not None:
                size = self.of(atom.out_of) // 2
            elif isinstance(atom, Symbol):
                size = LENGTH if atom.namesake is None else self.of(atom.namesake)
            elif atom.function == "floordiv":
                size = self.of(atom.arguments[0]) // self.of(atom.arguments[1])
            else:
                size = (min if atom.function == "min" else max)(map(self.of, atom.arguments))
            self._sizes[atom] = size
        return self._sizes[atom]

    def stand_in(self, node: Node) -> Node:
        """The same node among the same neighbours, with numbers for all its sizes."""
        twin = Node(node.op, node.proto, node.name)
        twin.scope = node.scope
        twin.inputs = [v if not v or v.is_constant else self._value(v) for v in node.inputs]
        twin.outputs = [value and self._value(value) for value in node.outputs]
        return twin

    def _value(self, value: Value) -> Value:
        twin = Value(value.name, value.scope)
        twin.producer, twin.readers, twin.exports = value.producer, value.readers, value.exports
        twin.dtype = value.dtype
        twin.shape = value.shape and tuple(map(self.of, value.shape))
        twin.elements = value.elements and tuple(e and self.of(e) for e in value.elements)
        return twin
