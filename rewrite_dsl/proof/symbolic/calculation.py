"""Python's operators, on formulas and lists. Tensors are compared and indexed here too."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import functions, logic, masks, quotients
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.masks import Masked
from rewrite_dsl.proof.algebra.terms import NoFormulaError, Term, Value
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import ProofCase
from rewrite_dsl.proof.symbolic.values import Axis, Listing, Tensor, Word

ORDERS: dict[str, Callable[[Value, Value], Value]] = {
    "<": logic.less,
    "<=": logic.at_most,
    ">": lambda a, b: logic.less(b, a),
    ">=": lambda a, b: logic.at_most(b, a),
}
_NUMBERS = (int, Term)
_LISTS = (list, v.ReshapeTarget, Listing)


def is_array(item: Any) -> bool:
    return type(item) is Tensor and not item.is_number


def on_arrays(case: ProofCase, items: list[Any], combine: Callable[..., Any], dtype: Any) -> Tensor:
    result = v.meeting(case, items, combine, "")
    result.dtype = dtype
    result.is_constant = result.is_array = all(x.is_constant for x in items if is_array(x))
    return result


def calculate(case: ProofCase, symbol: str, left: Any, right: Any) -> Any:
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return on_numbers(case, symbol, logic.number(left), logic.number(right))
    if Masked in (type(left), type(right)):
        return _with_masks(case, symbol, left, right)
    if isinstance(left, str) or isinstance(right, str):
        if symbol != "+" or type(left) is not type(right):
            raise NoFormulaError("it computes with a string that may be any")
        return left + right
    if type(left) in _LISTS or type(right) in _LISTS:
        if symbol == "*":
            items, count = (left, right) if type(left) in _LISTS else (right, left)
            return _repeated(case, items, v.number(case, count))
        if symbol != "+" or type(left) not in _LISTS or type(right) not in _LISTS:
            case.fail()
        if any(type(side) is Listing and not side.is_operand for side in (left, right)):
            return _joined(case, left, right)
        return v.members(case, left) + v.members(case, right)
    return on_numbers(case, symbol, v.number(case, left), v.number(case, right))


def _with_masks(case: ProofCase, symbol: str, left: Any, right: Any) -> Masked:
    if symbol == "+":
        return masks.add(*(x if type(x) is Masked else v.number(case, x) for x in (left, right)))
    left, right = (right, left) if symbol == "*" and type(right) is Masked else (left, right)
    right = v.number(case, right)
    if symbol == "-":
        return masks.add(left, t.negative(right))
    if (
        symbol not in ("*", "/")
        or t.is_infinite(right)
        or case.is_possible(logic.at_most(right, 0))
    ):
        raise NoFormulaError("it multiplies `-inf` by what may not be positive")
    return Masked(left.is_hidden, on_numbers(case, symbol, left.number, right))


def _joined(case: ProofCase, left: Any, right: Any) -> Listing:
    first, second = (v.as_tensor(case, side) for side in (left, right))
    (count,), (rest,) = (v.shape_of(case, side) for side in (first, second))

    def item(at: Value) -> Value:
        sides = v.element(case, first, [at]), v.element(case, second, [t.subtract(at, count)])
        return logic.choice(logic.less(at, count), *sides)

    return Listing(t.add(count, rest), item)


def _repeated(case: ProofCase, items: Any, count: Value) -> Any:
    items = v.members(case, items)
    if len(items) == 1 and type(count) is Term and count.low >= 0:
        return v.current(case, Listing(count, lambda _: items[0], is_operand=True))
    return items * case.whole(count)


def on_numbers(case: ProofCase, symbol: str, a: Value, b: Value) -> Value:
    if symbol == "+":
        return t.add(a, b)
    if symbol == "*":
        return t.multiply(a, b)
    if symbol == "-":
        return t.subtract(a, b)
    a, b = case.facts.resolve(a), case.facts.resolve(b)
    if symbol == "**":
        case.need(functions.power_is_defined(a, b))
        return functions.power(a, b)
    case.need(logic.truth(b))
    if symbol == "/":
        return functions.divide(a, b)
    is_whole = t.is_integer(a) and t.is_integer(b)
    times = quotients.quotient(a, b) if is_whole else functions.floor(functions.divide(a, b))
    return times if symbol == "//" else t.subtract(a, t.multiply(b, times))


def compare(case: ProofCase, symbol: str, left: Any, right: Any) -> Any:
    if is_array(left) and symbol == "<" and right == t.INF:  # which asks whether it is defined

        def is_finite(position: list[Value]) -> Value:
            _, needs = case.noting(partial(v.element, case, left, position), closed=True)
            return logic.both(*(need for need, _ in needs))

        return Tensor(dtypes.BOOL, v.shape_of(case, left), is_finite, depth=left.depth + 1)
    if is_array(left) or is_array(right):
        return _compared(case, symbol, left, right)
    if symbol in ORDERS:
        if isinstance(left, str) and isinstance(right, str):
            left, right = (left > right) - (left < right), 0
        return ORDERS[symbol](v.number(case, left), v.number(case, right))
    same = equal(case, left, right)
    return same if symbol == "==" else logic.negation(same)


def _compared(case: ProofCase, symbol: str, *sides: Any) -> Tensor:
    """As the nodes that compare do, it turns a rounding into a jump."""
    items = [*sides]
    for k, (side, other) in enumerate((sides, sides[::-1])):
        if not is_array(side) and not other.is_constant and other.dtype is not None:
            items[k] = v.as_threshold(case, side, v.as_tensor(case, side), v.dtype_of(case, other))
    result = on_arrays(case, items, partial(compare, case, symbol), dtypes.BOOL)
    read = result.read
    result.read = lambda position: case.without_rounding(partial(read, position))
    return result


def equal(case: ProofCase, left: Any, right: Any) -> Value:
    if type(left) is type(right) is int:
        return left == right
    if left is None or right is None:
        return left is right
    if is_array(left) or is_array(right):
        raise NoFormulaError("it compares tensors inside a list")
    kinds = type(left), type(right)
    if str in kinds or Word in kinds:
        if not all(kind in (str, Word) for kind in kinds):
            return False
        return logic.equal(v.word_number(left), v.word_number(right))
    if kinds[0] in _LISTS or kinds[1] in _LISTS:
        return kinds[0] in _LISTS and kinds[1] in _LISTS and _equal_lists(case, left, right)
    if Axis in kinds:
        rank = (left if kinds[0] is Axis else right).rank
        return logic.equal(_from_front(case, left, rank), _from_front(case, right, rank))
    if t.is_truth(left) and t.is_truth(right):
        return logic.equal(left, right)
    return logic.equal(v.number(case, left), v.number(case, right))


def _from_front(case: ProofCase, axis: Any, rank: int) -> Value:
    number = case.facts.resolve(v.number(case, axis))
    if rank and logic.within(-rank, number, rank - 1) is True:
        return quotients.remainder(number, rank)
    return logic.choice(logic.less(number, 0), t.add(number, rank), number)


def _equal_lists(case: ProofCase, left: Any, right: Any) -> Value:
    if type(left) is Listing:
        left, right = right, left
    if type(left) is Listing:
        same = v.reduction(
            case, "all", [left.length], lambda i: equal(case, left.item(*i), right.item(*i))
        )
        return logic.both(logic.equal(left.length, right.length), same)
    if type(right) is Listing:
        pairs = (equal(case, item, right.item(k)) for k, item in enumerate(left))
        return logic.both(logic.equal(len(left), right.length), *pairs)
    return len(left) == len(right) and logic.both(*map(partial(equal, case), left, right))


def contains(case: ProofCase, items: Any, item: Any) -> Value:
    if type(items) is type(item) is str or (type(item) is int and v.are_numbers(items)):
        return item in items
    items = v.listing(case, items)
    if type(items) is Listing:
        return logic.negation(
            v.reduction(
                case, "all", [items.length], lambda i: compare(case, "!=", item, items.item(*i))
            )
        )
    if t.is_a(item, "type") and all(type(option) is int for option in items):
        return types.among(item, items)
    return logic.either(*(equal(case, item, other) for other in items))


def truth(case: ProofCase, item: Any) -> Value:
    if item is None or isinstance(item, list | str | dict):
        return bool(item)
    if type(item) is Listing:
        return logic.less(0, item.length)
    return item if t.is_truth(item) else logic.truth(v.number(case, item))


def pick(case: ProofCase, items: Any, index: Any, operator: str, *, merges: bool) -> Any:
    """`merges` makes one formula of all that an index may pick, and no case for each."""
    if type(index) is int and type(items) is list and -len(items) <= index < len(items):
        return items[index]
    if is_array(index) and v.shape_of(case, index):
        index = v.listing(case, index)
    if type(index) is Listing and type(items) is Listing and not index.is_operand:
        return Listing(
            index.length, lambda k: pick(case, items, index.item(k), operator, merges=True)
        )
    if type(index) in _LISTS:
        return [pick(case, items, at, operator, merges=merges) for at in v.members(case, index)]
    index = case.facts.resolve(v.number(case, index))
    if is_array(items):
        if len(v.shape_of(case, items)) != 1:
            raise NoFormulaError("a meaning takes a row of a tensor")
        items = v.listing(case, items)
    if type(items) is Listing:
        if not merges:
            case.need_or_fail(
                logic.within(t.negative(items.length), index, t.add(items.length, -1)), operator
            )
        return items.item(logic.choice(logic.less(index, 0), t.add(index, items.length), index))
    if not isinstance(items, list | str):
        case.fail(operator)
    if type(index) is int and -len(items) <= index < len(items):
        return items[index]
    if merges and t.free_indices(index):
        return v.chosen(index, [v.number(case, item) for item in items])
    return items[case.place(index, len(items), operator)]


def sliced(case: ProofCase, items: Any, *bounds: Any) -> Any:
    if is_array(items) and len(v.shape_of(case, items)) != 1:
        raise NoFormulaError("a meaning takes rows of a tensor")
    items = items if isinstance(items, str) else v.members(case, items)
    start, stop, step = (_bound(case, bound, len(items)) for bound in bounds)
    if step == 0:
        case.fail()
    return items[start:stop:step]


def part_of(case: ProofCase, tensor: Tensor, subscripts: Sequence[Any]) -> Tensor:
    """A rule's `w[i, a:b]`. One element is a number, as a `scalar` is."""
    sizes = v.shape_of(case, tensor)
    if len(subscripts) > len(sizes):
        case.fail()
    picks = [at for at in subscripts if type(at) is not slice]
    if len(picks) > 1 and any(v.shape_of(case, at) for at in picks):
        raise NoFormulaError("it indexes several axes at once, one of them by a list")
    pairs = itertools.zip_longest(sizes, subscripts, fillvalue=slice(None))
    places = [v.as_tensor(case, _places(case, size, at)) for size, at in pairs]
    kept = [size for place in places for size in v.shape_of(case, place)]

    def read(position: list[Value]) -> Any:
        rest = iter(position)
        found = [
            v.element(case, place, [next(rest) for _ in place.sizes or ()]) for place in places
        ]
        return v.element(case, tensor, found)

    return Tensor(
        tensor.dtype, kept, read, "", True, is_number=not kept, is_array=True, depth=tensor.depth
    )


def _places(case: ProofCase, size: Value, subscript: Any) -> Any:
    """The place, or the list of them, that a subscript picks along an axis of this size."""
    axis = Listing(size, lambda place: place)
    if subscript == slice(None):
        return axis
    if type(subscript) is slice:
        return sliced(case, axis, subscript.start, subscript.stop, subscript.step)
    is_mask = dtypes.BOOL in (
        types.options(v.dtype_of(case, subscript))
        if is_array(subscript)
        else map(v.natural_type, subscript if type(subscript) is list else [])
    )
    if is_mask or len(v.shape_of(case, subscript)) > 1:
        raise NoFormulaError("it indexes a constant by a mask or a table")
    return pick(case, axis, subscript, "", merges=False)


def _bound(case: ProofCase, bound: Any, length: int) -> int | None:
    """All bounds beyond one end of a list are alike."""
    if bound is None:
        return None
    number = case.facts.resolve(v.number(case, bound))
    if type(number) is not Term or number.high - number.low <= length + 1:
        return case.whole(number)
    if case.branch(logic.less(length, number)):
        return length + 1
    if case.branch(logic.less(number, -length)):
        return -length - 1
    found = case.pick(range(-length, length + 1))
    case.assume(logic.equal(number, found))
    return found
