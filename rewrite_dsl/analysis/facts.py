"""What is known of a value, and the view of a node that inference works from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rewrite_dsl.analysis import dims, operands
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.operators.attributes import AttributeReference
from rewrite_dsl.operators.registry import Registry, names_in
from rewrite_dsl.operators.schemas import Schema

MOST_ELEMENTS = 64  # of an integer tensor whose contents are followed

Sizes = Sequence[Dim | None]


class Facts(NamedTuple):
    """True of every run that ONNX allows. None, and a dtype of 0, mean unknown.

    `elements` are the contents, flat, of a small integer or boolean tensor such as a shape.
    `doubtful` marks a shape that can be otherwise when the tensor is empty; see Reshape.
    `held` describes the contents of a sequence or an optional.
    """

    dtype: int = 0
    shape: Sizes | None = None
    elements: Sizes | None = None
    doubtful: bool = False
    held: Held | None = None


class Held(NamedTuple):
    """Exactly these members, or else any number of members that are each like one of them."""

    members: tuple[Facts, ...]
    is_exact: bool


def facts_of(value: Value) -> Facts:
    return Facts(value.dtype, value.shape, value.elements, value.doubtful, value.held)


def join(options: Sequence[Facts]) -> Facts:
    """What is true of a value that may be any of these."""
    first = options[0]
    dtype = first.dtype if all(option.dtype == first.dtype for option in options) else 0
    shape = _in_common([option.shape for option in options])
    is_fixed = dims.is_static(shape) and dtype
    elements = _in_common([option.elements for option in options]) if is_fixed else None
    doubtful = any(option.doubtful for option in options)
    helds = [option.held for option in options if option.held]
    return Facts(dtype, shape, elements, doubtful, _join_held(helds, len(options)))


def _in_common(rows: Sequence[Sizes | None]) -> Sizes | None:
    known = [row for row in rows if row is not None]
    if len(known) < len(rows) or len(set(map(len, known))) > 1:
        return None
    return tuple(
        column[0] if len(set(column)) == 1 else None for column in zip(*known, strict=True)
    )


def _join_held(helds: Sequence[Held], count: int) -> Held | None:
    if len(helds) < count:
        return None
    if all(held.is_exact and len(held.members) == len(helds[0].members) for held in helds):
        return Held(tuple(map(join, zip(*(held.members for held in helds), strict=True))), True)
    return any_number_of([member for held in helds for member in held.members])


def any_number_of(members: Sequence[Facts]) -> Held:
    return Held((join(members),) if members else (), False)


class NodeView:
    """A node, for inference. What is asked for and not known raises `UnknownError`."""

    __slots__ = ("node", "schema")

    def __init__(self, node: Node, schema: Schema) -> None:
        self.node = node
        self.schema = schema

    def input(self, index: int = 0) -> Value:
        value = self.optional_input(index)
        if value is None:
            raise UnknownError("an input is missing")
        return value

    def optional_input(self, index: int) -> Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def shape(self, index: int = 0) -> dims.Shape:
        return operands.shape_of(self.input(index))

    def elements(self, index: int = 0) -> Sizes | None:
        return self.input(index).elements

    def operand(self, name: str) -> Any:
        value = operands.effective(self.node, self.schema, name)
        if isinstance(value, AttributeReference):
            raise UnknownError(f"`{name}` depends on the function's caller")
        return value

    def sizes(self, name: str) -> list[Dim | None]:
        """An operand that is a list of sizes; those that are not known are None."""
        value = self.operand(name)
        if not isinstance(value, Value):
            if value is None:
                raise UnknownError(f"`{name}` is missing")
            return list(value) if isinstance(value, list) else [value]
        if value.elements is not None:
            return list(value.elements)
        count = dims.product(operands.shape_of(value))
        if not isinstance(count, int) or count > MOST_ELEMENTS:
            raise UnknownError(f"the length of `{name}` is not known")
        return [None] * count

    def integers(self, name: str) -> list[int]:
        found = self.sizes(name)
        numbers = [size for size in found if isinstance(size, int)]
        if len(numbers) < len(found):
            raise UnknownError(f"`{name}` is not constant")
        return numbers

    def axes(self, name: str, rank: int) -> list[int]:
        found = self.integers(name)
        if not all(-rank <= axis < rank for axis in found):
            raise UnknownError(f"`{name}` is out of range")
        return [axis % rank for axis in found]

    def axis(self, rank: int) -> int:
        return self.axes("axis", rank)[0]


Inference = Callable[[NodeView], Facts | Sequence[Facts]]
INFERENCES: Registry[str, Inference] = Registry()


def infers(ops: str) -> Callable[[Inference], Inference]:
    """Register how to infer these operators. A dtype that the schema implies can be left 0."""
    return INFERENCES.register(names_in(ops))
