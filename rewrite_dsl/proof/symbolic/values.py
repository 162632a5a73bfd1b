"""What rule text computes with in a proof, besides numbers, strings and lists."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic, quotients, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.masks import Masked
from rewrite_dsl.proof.algebra.terms import NoFormulaError, Term, Value, store
from rewrite_dsl.proof.symbolic.case import DeadEnd, Need, ProofCase

Reader = Callable[[list[Value]], Any]
LONGEST_LIST = 4096


@dataclass(eq=False, slots=True)
class Tensor:
    """A shape, and a function from an index to an element."""

    dtype: Value | None
    sizes: list[Value] | None  # None while nothing has asked for its rank
    read: Reader
    name: str = ""  # only of one that the match leaves open
    is_constant: bool = False
    is_number: bool = False  # a `scalar`
    is_array: bool = False  # computed from constants, so that it takes the type that is asked for
    depth: int = 0  # of the computation behind it
    node: Node | None = None
    padding: Padding | None = None
    memo: dict[Any, tuple[Any, list[Need]]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Padding:
    """A tensor's `read` takes an index into these sizes, of which the first may not be its own."""

    sizes: list[Value]
    least: int
    sources: frozenset[Tensor]  # its rank is the highest of theirs, or `least`


@dataclass(eq=False, slots=True)
class Node:
    op: str
    given: dict[str, Any]  # its operands, with a list for a run of inputs
    values: dict[str, Any]  # the same as its meaning sees them, with their defaults
    defaults: dict[str, Any]
    outputs: list[Any]


@dataclass(eq=False, slots=True)
class Listing:
    """A list whose length is a formula."""

    length: Value
    item: Callable[[Value], Any]
    is_operand: bool = False  # a list of axes, or one with an entry for each: so it is short
    is_nameless: bool = False  # `_`, so that only its node reads it
    is_set: bool = False  # the rule cannot see its order


@dataclass(frozen=True, slots=True)
class Word:
    """A string that may be any. Strings have numbers."""

    number: Value


@dataclass(frozen=True, slots=True)
class Axis:
    """It equals its twin that is counted from the other end."""

    number: Value
    rank: int


class ReshapeTarget(list[Value]):
    """What `target` gives: numbers that take `source` to `sizes`."""

    source: Tensor
    sizes: list[Value]


def words() -> dict[str, int]:
    known: dict[str, int] = store.results.setdefault("words", {})
    return known


def word_number(item: str | Word) -> Value:
    return item.number if isinstance(item, Word) else words().setdefault(item, len(words()))


def open_tensor(case: ProofCase, name: str, dtype: Value, *, is_constant: bool = False) -> Tensor:
    def read(position: list[Value]) -> Value:
        return types.element(name, case.facts.resolve(dtype), position)

    return Tensor(dtype, None, read, name, is_constant)


def give_rank(case: ProofCase, tensor: Tensor, rank: int) -> None:
    tensor.sizes = [t.size(f"{tensor.name}.{axis}") for axis in range(rank)]
    case.progress.on_the_way_back.append(partial(setattr, tensor, "sizes", None))


def ranks_left(case: ProofCase, sources: frozenset[Tensor]) -> range:
    """What the highest rank among these padded tensors can still be."""
    chosen = case.ranks.items()
    tops = (min([len(full_sizes(x)), *(n for some, n in chosen if x in some)]) for x in sources)
    return range(max([0, *(n for some, n in chosen if some <= sources)]), max(tops) + 1)


def full_sizes(tensor: Tensor) -> list[Value]:
    return tensor.padding.sizes if tensor.padding else tensor.sizes or []


def _drop_padding(case: ProofCase, tensor: Tensor, padding: Padding) -> None:
    options = ranks_left(case, padding.sources)
    if not options:
        raise DeadEnd
    rank = case.ranks[padding.sources] = options[case.choose(options) if options[1:] else 0]
    for source in sorted(padding.sources, key=lambda source: source.name):
        sizes = full_sizes(source)
        case.assume(logic.both(*(logic.equal(n, 1) for n in sizes[: max(len(sizes) - rank, 0)])))
    tensor.sizes = padding.sizes[len(padding.sizes) - max(rank, padding.least) :]
    case.progress.on_the_way_back.append(partial(setattr, tensor, "sizes", None))


def operands(node: Node) -> list[Tensor]:
    runs = (x if type(x) is list else [x] for x in node.given.values())
    return [x for run in runs for x in run if type(x) is Tensor]


def nodes_before(node: Node) -> list[Node]:
    return [x.node for x in operands(node) if x.node]


def shape_of(case: ProofCase, item: Any) -> list[Value]:
    if type(item) is Tensor:
        if item.sizes is None and item.padding:
            _drop_padding(case, item, item.padding)
        elif item.sizes is None:
            give_rank(case, item, case.count(0, int))
        return [*map(case.facts.resolve, item.sizes or ())]
    if item is None:
        case.fail()
    if type(item) is Listing:
        return [item.length]
    if isinstance(item, list):
        return [len(item), *(shape_of(case, item[0]) if item else ())]
    return []


def dtype_of(case: ProofCase, item: Any) -> Value:
    if item is None:
        case.fail()
    if type(item) is not Tensor or item.dtype is None:
        raise NoFormulaError("it asks for the element type of what has none")
    return case.facts.resolve(item.dtype)


def element(case: ProofCase, tensor: Tensor, position: Sequence[Value]) -> Any:
    if tensor.padding:
        position = [*[0] * (len(tensor.padding.sizes) - len(position)), *position]
    if tensor.name:
        return tensor.read([*position])
    key = (case.facts, case.result_type, case.is_summing_up, *position)
    found = tensor.memo.get(key)
    if found is None:
        store.steps += 10
        found = case.noting(partial(tensor.read, [*position]), closed=True)
        case.progress.keep(tensor.memo, key, found)
    for condition, _ in found[1]:
        case.need(condition)
    return logic.number(found[0])


def spread(
    case: ProofCase, tensor: Tensor, position: Sequence[Value], sizes: Sequence[Value]
) -> Any:
    """The element that broadcasting the tensor to these sizes puts at this position."""
    own = shape_of(case, tensor)
    extra = len(sizes) - len(own)
    places = []
    for size, at, whole in zip(own, position[extra:], sizes[extra:], strict=True):
        whole = case.facts.resolve(whole)
        if size != whole:
            is_plain = type(at) is not Term or at.kind in ("index", "stretched")
            at = logic.stretched(size, at if is_plain else quotients.inside(at, whole))
        places.append(at)
    return element(case, tensor, places)


def broadcast(case: ProofCase, shapes: Sequence[Sequence[Value]], operator: str) -> list[Value]:
    result: list[Value] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size: Value = 1
        for other in column:
            case.need_or_fail(logic.agree(size, other), operator)
            size = logic.broadcast(size, other)
        result.append(size)
    return result[::-1]


def meeting(
    case: ProofCase, items: Sequence[Any], combine: Callable[..., Any], operator: str
) -> Tensor:
    """What `combine` makes of the elements that meet when these are broadcast."""
    tensors = [as_tensor(case, item) for item in items]
    sizes = broadcast(case, [shape_of(case, tensor) for tensor in tensors], operator)
    result = Tensor(None, sizes, lambda i: combine(*(spread(case, x, i, sizes) for x in tensors)))
    result.depth = 1 + max(tensor.depth for tensor in tensors)
    return result


def as_tensor(case: ProofCase, item: Any) -> Tensor:
    """A number or a list as a constant that has no type yet."""
    if type(item) is Tensor:
        return item
    if item is None:
        case.fail()
    sizes = shape_of(case, item)
    return Tensor(None, sizes, partial(_entry, case, item), is_constant=True, is_array=True)


def as_threshold(case: ProofCase, number: Any, tensor: Tensor, dtype: Value) -> Tensor:
    """`tensor` holds a number in another type. Before a jump, the rounding of that counts."""
    own = number.dtype if type(number) is Tensor else None
    source = dtypes.FLOAT32 if own is None else case.facts.resolve(own)
    if types.options(dtype).isdisjoint(dtypes.FLOATING) or types.lossless(source, dtype) is True:
        return tensor

    def read(position: list[Value]) -> Value:
        value = element(case, tensor, position)
        is_kept = value in (0, 1, -1) or t.is_infinite(value)
        return value if is_kept else types.cast(source, case.facts.resolve(dtype), value)

    return replace(tensor, read=read, name="", memo={})


def _entry(case: ProofCase, item: Any, position: list[Value]) -> Value:
    if not position:
        return number(case, item)
    first, *rest = position
    if type(item) is Tensor:
        return element(case, item, position)
    if type(item) is Listing:
        return _entry(case, item.item(first), rest)
    if type(first) is not Term:
        return _entry(case, item[first], rest) if 0 <= first < len(item) else 0
    return chosen(first, [_entry(case, row, rest) for row in item])


def chosen(index: Value, options: Sequence[Value]) -> Value:
    result = options[-1] if options else 0
    for k in reversed(range(len(options) - 1)):
        result = logic.choice(logic.equal(index, k), options[k], result)
    return result


def number(case: ProofCase, item: Any) -> Value:
    kind = type(item)
    if kind is int:
        return item
    if kind is Term or kind is bool:
        return logic.number(item)
    if kind is Axis:
        return item.number
    if kind is Tensor:
        sizes = shape_of(case, item)
        case.need_or_fail(logic.both(*(logic.equal(size, 1) for size in sizes)))
        return case.facts.resolve(element(case, item, [0] * len(sizes)))
    if item is None:
        case.fail()
    if kind is Masked:
        raise NoFormulaError("it does more with `-inf` than add it to scores and take `exp`")
    if isinstance(item, list | Listing | str | Word | dict):
        raise NoFormulaError("it takes a list or a string for a number")
    return item


def current(case: ProofCase, item: Any, *, with_axes: bool = False) -> Any:
    """Simplified by what is known now."""
    kind = type(item)
    if kind is Term:
        value = case.facts.resolve(item)
        return Axis(value, case.axes[item]) if with_axes and item in case.axes else value
    if kind is Listing:
        length = case.facts.resolve(item.length)
        if type(length) is Term or length > LONGEST_LIST:
            return item
        return [current(case, item.item(k), with_axes=with_axes) for k in range(length)]
    if kind is list:
        return [x if type(x) is int else current(case, x, with_axes=with_axes) for x in item]
    return item


def listing(case: ProofCase, item: Any, *, is_operand: bool = False) -> Any:
    """The elements of a tensor in their order, and any list as it is."""
    if type(item) is Word:
        raise NoFormulaError("it takes apart a string that may be any")
    if type(item) is not Tensor:
        return item if isinstance(item, list | Listing | str) else [number(case, item)]
    sizes = shape_of(case, item)

    def entry(at: Value) -> Value:
        return element(case, item, quotients.unravel(at, sizes))

    return current(case, Listing(t.product(sizes), entry, is_operand))


def members(case: ProofCase, item: Any) -> list[Any]:
    """As a Python list, with a case for each length."""
    item = item if type(item) is list else listing(case, item)
    if type(item) is Listing:
        length = case.whole(item.length, is_length=item.is_operand)
        return [current(case, item.item(k)) for k in range(length)]
    return list(item)


def are_numbers(items: Any) -> bool:
    """A list of known whole numbers, as axes mostly are. Python's own operators are quicker."""
    return type(items) is list and {*map(type, items)} <= {int}


def reduction(case: ProofCase, kind: str, sizes: Sequence[Value], read: Reader) -> Value:
    """Over all indices below these sizes. It is defined if each of its terms is."""
    sizes = [case.facts.resolve(size) for size in sizes]
    if kind == "greatest":
        case.need(logic.none_empty(sizes))
    if 0 in sizes or case.is_concrete:
        positions = itertools.product(*map(range, sizes)) if 0 not in sizes else ()
        return rebuilding.COMBINE[kind]([read([*position]) for position in positions])
    facts = case.facts
    with rebuilding.indices(sizes) as position:
        body, needs = case.noting(partial(read, position), closed=True)
        if case.facts is not facts:  # what was learnt meanwhile may have renamed the indices
            return reduction(case, kind, sizes, read)
        defined = rebuilding.reduced("all", position, logic.both(*(need for need, _ in needs)))
        result = rebuilding.reduced(kind, position, body)
    # A divisor leaves the sum and may then cancel, which is wrong for a sum of nothing.
    counted = frozenset().union(*map(t.symbols, sizes))
    fixed = (t.symbols(need) for need, _ in needs if t.symbols(need).isdisjoint(position))
    if kind == "sum" and any(map(counted.intersection, fixed)):
        if case.is_summing_up:
            result = logic.choice(logic.none_empty(sizes), result, 0)
        elif not case.branch(logic.none_empty(sizes)):
            return 0
    case.need(defined)
    return result


def number_type(case: ProofCase, item: Any) -> Value:
    """Of a `scalar`, a number or a list. A scalar that is left out may leave a whole number."""
    if isinstance(item, list) and case.neutral:
        floats = dtypes.FLOAT32 in [number_type(case, part) for part in item]
        return dtypes.FLOAT32 if floats else dtypes.INT64
    if not case.neutral.isdisjoint(t.owners(item)) and case.pick((False, True)):
        return dtypes.INT64
    is_scalar = type(item) is Tensor and item.dtype is not None
    return dtype_of(case, item) if is_scalar else natural_type(item)


def natural_type(item: Any) -> int:
    """Of a number or list that nothing else gives one."""
    if isinstance(item, list):
        return dtypes.FLOAT32 if dtypes.FLOAT32 in map(natural_type, item) else dtypes.INT64
    if t.is_truth(item):
        return dtypes.BOOL
    is_whole = isinstance(item, Axis | Listing) or (t.is_integer(item) and type(item) is not Real)
    return dtypes.INT64 if is_whole else dtypes.FLOAT32


class Real(int):
    """A whole number that was written as a float, such as `1.0`."""
