"""The primitive functions of the rule language. To add one, add a row to `PRIMITIVES`.

The checker, the tools, the engine and the prover all read that table. A proof runs a row as it is
on arguments that it knows, and otherwise takes a condition on it as unknown, unless
`proof/symbolic/builtins.py` has a formula for it. What can be written with the other functions is
a `def` in rules/prelude.rules.
"""

from __future__ import annotations

import enum
import fnmatch
import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from rewrite_dsl.analysis import dims, operands
from rewrite_dsl.analysis.dims import Poly
from rewrite_dsl.analysis.operands import UnknownError, shape_of
from rewrite_dsl.evaluation import calculation, provenance
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.equality import Operand, as_attribute
from rewrite_dsl.evaluation.numbers import Axis, Exact, Rounded, show
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language.vocabulary import Function
from rewrite_dsl.operators import dtypes, schemas, targets


class Reads(enum.Enum):
    """What a function's result depends on. The last three are given a `Context` first."""

    CONTENTS = enum.auto()  # its arguments' values; it is given constants as arrays
    FACTS = enum.auto()  # what is known of tensors without reading them
    GRAPH = enum.auto()  # what else the graph holds
    HISTORY = enum.auto()  # how a value came about, so a proof holds whether it is true or false
    SETTING = enum.auto()  # the opset or the target


@dataclass(frozen=True, kw_only=True)
class Primitive(Function):
    compute: Callable[..., Any]
    reads: Reads


class Context(Protocol):
    """The part of `evaluate.Evaluator` that functions read."""

    builder: Builder
    subject: Node | None
    measures: Mapping[str, Callable[[], float]]

    def contents(self, item: Any) -> Any: ...


def _shape(item: Any) -> list[dims.Dim]:
    if isinstance(item, Value):
        return list(shape_of(item))
    if item is None:
        raise UnknownError("an absent value has no shape")
    source = item.source if isinstance(item, Rounded | Exact) else None
    return list(shape_of(source) if source else np.shape(item))


def _dtype(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return dtypes.from_numpy(item.dtype)
    if not getattr(item, "dtype", 0):
        raise UnknownError(f"the element type of {show(item)} is not known")
    return int(item.dtype)


def _type_named(item: Any) -> int:
    """An element type given as itself, or by something that has it."""
    return item if type(item) is int else _dtype(item)


def is_static(item: Any) -> bool:
    if isinstance(item, list):
        return all(map(is_static, item))
    if isinstance(item, Value):
        return dims.is_static(item.shape) and not item.doubtful
    return item is not None and not isinstance(item, Poly)


def _range(*bounds: Any) -> list[int]:
    whole = [_whole(bound) for bound in bounds]
    span = range(*whole)
    calculation.check_length((span.stop - span.start) // span.step)
    return list(span)


def _whole(item: Any) -> int:
    if isinstance(item, Poly):
        raise UnknownError(f"the size {item} is not known until the model runs")
    if int(item) != item:
        raise ValueError(f"{show(item)} is not a whole number")
    return int(item)


def _members(items: Any) -> list[Any]:
    if isinstance(items, np.ndarray):
        calculation.check_length(items.size)
        return list(items.ravel().tolist())
    return list(items) if isinstance(items, list | str) else [items]


def rows(item: Any, read: Callable[[Any], Any]) -> list[Any]:
    """What a `for` goes over: a list's members, a string's characters or a constant's rows."""
    is_vector = isinstance(item, Value) and len(item.shape or ()) == 1 and not item.doubtful
    if is_vector and item.elements is not None and None not in item.elements:
        return list(item.elements)
    item = read(item) if isinstance(item, Value) else item
    if isinstance(item, np.ndarray):
        calculation.check_length(len(item))
        return list(item.tolist() if item.ndim == 1 else item)
    if not isinstance(item, list | str):
        raise TypeError(f"{show(item)} is not a list")
    return list(item)


def _all(items: Any) -> bool:
    if isinstance(items, np.ndarray):
        return bool(items.all())
    return calculation.decided(map(calculation.truth, _members(items)), decisive=False)


def _any(items: Any) -> bool:
    if isinstance(items, np.ndarray):
        return bool(items.any())
    return calculation.decided(map(calculation.truth, _members(items)), decisive=True)


def _extreme(symbol: str, reduce: Callable[[Any], Any]) -> Callable[..., Any]:
    def better(left: Any, right: Any) -> Any:
        return left if calculation.compare(symbol, left, right) else right

    def extreme(*items: Any) -> Any:
        if len(items) == 1 and isinstance(items[0], np.ndarray):
            return reduce(items[0]).item()
        best = functools.reduce(better, _members(items[0]) if len(items) == 1 else items)
        return int(best) if isinstance(best, Axis) else best  # a number, with no twin

    return extreme


def _mapped(on_number: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(item: Any) -> Any:
        if isinstance(item, Poly):
            raise UnknownError(f"the size {item} is not known until the model runs")
        if isinstance(item, np.ndarray):
            item = item.item()
        return [apply(part) for part in item] if isinstance(item, list) else on_number(item)

    return apply


def _total(symbol: str, start: int) -> Callable[[Any], Any]:
    step = partial(calculation.calculate, symbol)
    return lambda items: functools.reduce(step, _members(items), start)


def _are_whole_numbers(*lists: Any) -> bool:
    """Those can be looked up, where anything else has to be compared pair by pair."""
    return all(isinstance(part, list) and all(type(n) is int for n in part) for part in lists)


def _position(items: Any, item: Any) -> Any:
    if _are_whole_numbers(items, item):
        places = {number: index for index, number in reversed(list(enumerate(items)))}
        return [places[n] if n in places else _position(items, n) for n in item]
    if isinstance(item, list) or (type(items) is type(item) is str and len(item) != 1):
        calculation.check_comparisons(items, item)
        return [_position(items, part) for part in item]
    for index, other in enumerate(_members(items)):
        if calculation.equal(other, item):
            return index
    raise ValueError(f"{show(item)} is not in {show(items)}")


def _without(items: Any, unwanted: Any) -> list[Any] | str:
    calculation.check_comparisons(items, unwanted)
    kept = [item for item in _members(items) if not calculation.contains(unwanted, item)]
    return "".join(kept) if isinstance(items, str) else kept


def _broadcast(*shapes: Any) -> list[dims.Dim]:
    result = dims.broadcast(map(_members, shapes))
    for shape in shapes:
        for size, total in zip(reversed(_members(shape)), reversed(result), strict=False):
            if isinstance(size, int) and size not in (1, total):
                raise ValueError(f"{show(shape)} does not broadcast to {show(result)}")
    return list(result)


def _target(item: Value, sizes: list[dims.Dim]) -> list[int]:
    """A Reshape target of numbers, 0 and -1 that gives these sizes, on empty tensors too."""
    source = () if item.doubtful else item.shape or ()
    target = [
        size if isinstance(size, int) and size > 0 else 0 if size in source[axis : axis + 1] else -1
        for axis, size in enumerate(sizes)
    ]
    # Beside a size that may be 0, a -1 is ambiguous.
    if -1 in target and (target.count(-1) > 1 or 0 in target):
        raise UnknownError(f"no constant target gives {show(sizes)}")
    return target


def producing(item: Any) -> Node | None:
    return item.producer if isinstance(item, Value) and not item.is_constant else None


def _producer(item: Any) -> str:
    return node.op if (node := producing(item)) else ""


def label(item: Any, key: str | None = None) -> str:
    """The name of the node that computes a value, or else one entry of its metadata."""
    node = producing(item)
    if node is None or key is None:
        return node.name if node else ""
    return next((entry.value for entry in node.proto.metadata_props if entry.key == key), "")


def attribute(builder: Builder, node: Node, name: str) -> Any:
    """With its default, and under the same name in every opset. None if there is no such thing."""
    schema = schemas.schema_at(node.op, builder.opset)
    if schema is None:
        return as_attribute(builder.graph, node.attributes.get(name), None)
    found = operands.effective(node, schema, name)
    content = as_attribute(builder.graph, found, Operand(node, schema, name))
    if found is not None and content is None:
        raise UnknownError(f"`{name}` is not a constant")
    return content


def _readers(on: Context, item: Any) -> list[str]:
    if not isinstance(item, Value):
        return []
    on.builder.readers_seen.append(item)
    return sorted([node.op for node in item.readers] + [""] * item.exports)


def length(item: Any) -> Any:
    return _shape(item)[0] if isinstance(item, Value) else len(item)


def _elements(on: Context, item: Any) -> list[Any]:
    if not isinstance(item, Value) or item.elements is None:
        return _members(dtypes.widened(on.contents(item)))
    if None in item.elements or item.doubtful:
        raise UnknownError(f"not every element of {show(item)} is known")
    return list(item.elements)


def _zip(on: Context, *lists: Any) -> list[list[Any]]:
    return [list(row) for row in zip(*(rows(item, on.contents) for item in lists), strict=True)]


def _node(node: Node | None) -> Node:
    if node is None:
        raise UnknownError("there is no node to look at")
    return node


def _attribute(on: Context, *arguments: Any) -> Any:
    node = producing(arguments[0]) if arguments[1:] else on.subject
    return attribute(on.builder, _node(node), arguments[-1])


def _runtime_before(on: Context, text: str) -> bool:
    version = on.builder.target.version
    return version is not None and version < targets.parse_version(text)


def _list(*items: Any) -> list[Any]:
    calculation.weight(listed := [*items])
    return listed


def _traced(ask: Callable[..., Any]) -> Callable[..., Any]:
    return lambda on, *given: ask(on.builder, *given)


def _rows(reads: Reads, *rows: tuple[Any, ...]) -> dict[str, Primitive]:
    made = [Primitive(head, doc, *op, compute=form, reads=reads) for head, form, doc, *op in rows]
    return {row.name: row for row in made}


# Each row: the signature, what it computes, what editors show, and its ONNX operator on tensors.
PRIMITIVES = {
    **_rows(
        Reads.CONTENTS,
        ("abs(x)", _mapped(abs), "The magnitude.", "Abs"),
        ("ceil(x)", _mapped(math.ceil), "Rounded up.", "Ceil"),
        ("exp(x)", _mapped(math.exp), "The exponential.", "Exp"),
        ("floor(x)", _mapped(math.floor), "Rounded down.", "Floor"),
        ("log(x)", _mapped(math.log), "The natural logarithm.", "Log"),
        ("sqrt(x)", _mapped(math.sqrt), "The square root.", "Sqrt"),
        ("max(items, ...)", _extreme(">=", np.max),
         "The largest of a list, a constant or several.", "Max"),
        ("min(items, ...)", _extreme("<=", np.min),
         "The smallest of a list, a constant or several.", "Min"),
        ("prod(items)", _total("*", 1), "The product of a list or a constant.", "Mul"),
        ("sum(items)", _total("+", 0), "The sum of a list or a constant.", "Add"),
        ("all(items)", _all, "Whether every item is true."),
        ("any(items)", _any, "Whether some item is true."),
        ("broadcast(a, ...)", _broadcast, "The shape that these shapes broadcast to."),
        ("float(x)", _mapped(float), "As a floating number."),
        ("int(x)", _mapped(int), "As a whole number, rounded towards zero."),
        ("matches(text, glob)", fnmatch.fnmatchcase,
         "Whether the text fits a pattern with `*` and `?`."),
        ("position(items, item)", _position, "Where an item stands, or each of a list of them."),
        ("range(start, stop?, step?)", _range, "A list of whole numbers, as in Python."),
        ("sorted(items)", lambda items: sorted(_members(items)), "In rising order."),
        ("without(items, dropped)", _without, "The items that remain."),
    ),
    **_rows(
        Reads.GRAPH,
        ("attribute(y, key?)", _attribute,
         "An attribute of the node that computes `y`, or `absent`."),
        ("elements(x)", _elements,
         "The elements of a constant or of a computed shape, as a flat list."),
        ("readers(x)", _readers, 'The operators that read `x`, with "" for a graph output.'),
        ("zip(a, ...)", _zip, "Lists of one length, side by side."),
    ),
    **_rows(
        Reads.FACTS,
        ("dtype(x)", _dtype, "The element type of a tensor."),
        ("highest(t)", lambda item: dtypes.finite_range(_type_named(item))[1],
         "The largest finite number of a type, or of a tensor's type."),
        ("len(items)", length, "The length of a list, a string or a tensor's first axis."),
        ("lossless(a, b)", lambda a, b: dtypes.is_lossless(_type_named(a), _type_named(b)),
         "Whether type `b` holds every value of type `a`."),
        ("lowest(t)", lambda item: dtypes.finite_range(_type_named(item))[0],
         "The least finite number of a type, or of a tensor's type."),
        ("metadata(y, key)", label, "An entry of the metadata of the node that computes `y`."),
        ("name(y)", lambda item: item if isinstance(item, str) else label(item),
         "The name of the node that computes `y`, or of a family's member."),
        ("producer(x)", _producer, 'The operator that computes `x`, or "".'),
        ("rank(x)", lambda item: len(_shape(item)), "The number of a tensor's axes."),
        ("shape(x)", _shape, "The sizes of a tensor's axes."),
        ("size(x)", lambda item: dims.product(_shape(item)), "The number of a tensor's elements."),
        ("static(v)", is_static,
         "Whether a size, a list of sizes or a tensor's shape is all numbers."),
        ("target(x, sizes)", _target, "A constant Reshape target that takes `x` to these sizes."),
    ),
    **_rows(
        Reads.HISTORY,
        ("below_inf(x, scores?)", _traced(provenance.is_below_inf),
         "As `finite`, but `-inf` is allowed, as in a mask."),
        ("empty_by_data(x, axes?)", _traced(provenance.is_empty_by_data),
         "Whether an axis is empty, or the data can make it so."),
        ("finite(x, scores?)", lambda on, *given: provenance.range_of(on.builder, *given).is_finite,
         "Whether finite inputs provably put no NaN or infinity in `x`."),
        ("input_size(n)", _traced(provenance.is_input_size),
         "Whether a symbolic size is no more than one of the inputs' own."),
        ("nonempty(x, axes?)", _traced(provenance.is_nonempty),
         "Whether these axes provably have an element."),
    ),
    **_rows(
        Reads.SETTING,
        ("has_kernel()", lambda on: on.builder.has_kernel(_node(on.subject), on.builder.opset),
         "In a target, whether onnxruntime runs the node."),
        ("is_new()", lambda on: provenance.is_new(on.builder, _node(on.subject)),
         "In a target, whether a rule adds the node, at sizes that none like it had."),
        ("opset()", lambda on: on.builder.opset, "The model's opset."),
        ("products()", lambda on: on.measures["products"](),
         "In a `cost`, the node's multiplications."),
        ("traffic()", lambda on: on.measures["traffic"](),
         "In a `cost`, the bytes that the node reads and writes."),
        ("usual()", lambda on: on.measures["usual"](),
         "In a `cost`, what the node costs by the clauses before this one."),
        ("runtime()", lambda on: on.builder.target.runtime,
         "The built-in target that the target is or extends."),
        ("runtime_before(version)", _runtime_before,
         "Whether `--runtime-version` is given, and older than this."),
    ),
}  # fmt: skip

# What `checked.Apply` calls the operators, but for those that need not compute every operand.
OPERATORS = _rows(
    Reads.CONTENTS,
    *((sign, partial(calculation.calculate, sign), "") for sign in calculation.ARITHMETIC),
    *((sign, partial(calculation.compare, sign), "") for sign in calculation.COMPARISONS),
    ("in", lambda item, items: calculation.contains(items, item), ""),
    ("not in", lambda item, items: not calculation.contains(items, item), ""),
    ("neg", operator.neg, ""),
    ("index", calculation.pick, ""),
    ("slice", lambda items, *bounds: items[slice(*bounds)], ""),
    ("span", slice, ""),
) | _rows(Reads.FACTS, ("list", _list, ""))
