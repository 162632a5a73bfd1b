"""Holding a value to the type and shape that a rule declares for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.graph.core import Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.vocabulary import DTYPE_CLASSES
from rewrite_dsl.operators import dtypes

_ATTRIBUTE_TYPES = {"float": float, "int": int, "string": str, "tensor": object}


def type_fault(variable: c.Variable, value: Value) -> str | None:
    """What is wrong with the value's constness, element type or rank, if anything."""
    constraint, name = variable.constraint, variable.name
    if constraint is None:
        return None
    if constraint.constant and not value.is_constant:
        return f"`{name}` must be a constant, and {why_not_constant(value)}"
    if constraint.dtypes and dtypes.name_of(value.dtype) not in constraint.dtypes:
        classes = [word for word, members in DTYPE_CLASSES.items() if members == constraint.dtypes]
        wanted = (classes or sorted(constraint.dtypes))[0]
        return f"`{name}` must be {wanted}, found {dtypes.name_of(value.dtype)}"
    if constraint.shape is not None:
        fixed = sum(not isinstance(item, c.Run) for item in constraint.shape)
        is_open = fixed < len(constraint.shape)
        rank = -1 if value.shape is None else len(value.shape)
        if rank < fixed or (rank > fixed and not is_open):
            wanted = f"rank {fixed}{' or more' if is_open else ''}"
            return f"`{name}` must have {wanted}, found {dims.show_shape(value.shape)}"
    return None


def attribute_fault(variable: c.Variable, item: Any) -> str | None:
    """What is wrong with a value for `attr float` and the like, if anything."""
    declared = variable.attribute_type
    if not declared:
        return None
    kind = _ATTRIBUTE_TYPES[declared.removesuffix("s")]
    is_list = isinstance(item, list)
    fits = is_list == declared.endswith("s") and all(
        isinstance(part, kind) for part in (item if is_list else [item])
    )
    return (
        None
        if fits or declared == "tensor"
        else f"`{variable.name}` must be {declared}, found {show(item)}"
    )


def why_not_constant(value: Value) -> str:
    if value.is_input:
        kind = "an initializer that a caller can override" if value.tensor else "an input"
        return f"{show(value)} is {kind}"
    return f"{show(value)} is computed" + (f" by {value.producer.op}" if value.producer else "")


def sizes(variable: c.Variable, value: Value) -> list[tuple[c.Variable | c.Expression, Any]]:
    """Each name or expression of the declared shape, with what the value has in its place."""
    declared = variable.constraint.shape if variable.constraint else None
    if declared is None or value.shape is None:
        return []
    return [(item, found) for item, found in placed(declared, value.shape) if item]


def placed(
    declared: Sequence[c.Anything | c.Run | c.Expression], shape: Sequence[Any]
) -> Iterator[tuple[c.Variable | c.Expression | None, Any]]:
    """Each item, with the size in its place or the list of them. One with no name is None."""
    start = 0
    for item in declared:
        length = len(shape) - len(declared) + 1 if isinstance(item, c.Run) else 1
        found = list(shape[start : start + length])
        start += length
        if isinstance(item, c.Run):
            yield item.variable, found
        elif isinstance(item, c.Reference) and item.variable.kind is c.Kind.DIM:
            yield item.variable, found[0]
        else:
            yield None if isinstance(item, c.Anything) else item, found[0]


def size_fault(variable: c.Variable, value: Value, item: object, wanted: Any, found: Any) -> str:
    label = f"{item.name} = " if isinstance(item, c.Variable) else ""
    where = f"`{variable.name}` is {dims.show_shape(value.shape)}"
    pairs = zip(wanted, found, strict=False) if isinstance(found, list) else [(wanted, found)]
    comparable = [pair for pair in pairs if isinstance(pair[0], int | dims.Poly)]
    same_length = not isinstance(found, list) or len(wanted) == len(found)
    if same_length and comparable and not any(dims.differ(*pair) for pair in comparable):
        sizes = f"{label}{show(wanted)} and {show(found)}"
        return f"cannot prove that these two sizes are equal: {sizes} ({where})"
    return f"wanted {label}{show(wanted)}, found {show(found)} ({where})"


def check(
    variable: c.Variable,
    value: Value,
    bindings: dict[c.Variable, Any],
    evaluate: Callable[[c.Expression], Any],
) -> None:
    """Check a computed value, where there is nothing to backtrack over."""
    if fault := type_fault(variable, value):
        raise UnknownError(fault)
    for item, found in sorted(
        sizes(variable, value), key=lambda s: not isinstance(s[0], c.Variable)
    ):
        wanted = (
            bindings.setdefault(item, found) if isinstance(item, c.Variable) else evaluate(item)
        )
        if wanted != found:
            raise UnknownError(size_fault(variable, value, item, wanted, found))
