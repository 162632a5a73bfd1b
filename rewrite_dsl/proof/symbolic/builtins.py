"""The functions of the rule language, and those that only a meaning has, on formulas."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.functions import PRIMITIVES, Reads
from rewrite_dsl.language import arithmetic
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.operators.traits import UNORDERED_AXES
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import functions, logic, masks, quotients, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.masks import Masked
from rewrite_dsl.proof.algebra.terms import BOOL, INT, REAL, NoFormulaError, Term, Value
from rewrite_dsl.proof.deciding.facts import shaped
from rewrite_dsl.proof.symbolic import calculation, roundings
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.scope import Scope
from rewrite_dsl.proof.symbolic.values import Listing, Tensor, Word

_OTHER_TYPES = frozenset(dtypes.NAMES) - types.COVERED
_RESPELLED = frozenset().union(*arithmetic.SIGNS.values())  # the matcher takes one for another
_SHALLOW = 2  # a condition on a deeper computation is mostly about rounding


def opset() -> Value:
    return t.variable("opset", INT, schemas.OLDEST_OPSET, schemas.NEWEST_OPSET)


def _type_named(scope: Scope, item: Any) -> Value:
    case = scope.case
    if type(item) is Tensor:
        return v.dtype_of(case, item)
    dtype = case.facts.resolve(v.number(case, item))
    while t.is_a(dtype, "if"):
        dtype = case.facts.resolve(dtype.args[1 if case.branch(dtype.args[0]) else 2])
    if t.is_a(dtype, "variable"):
        # Of a cast to another type nothing is known, but a rule may still hold for it.
        kinds = (types.COVERED, _OTHER_TYPES) if scope.operator == "Cast" else (types.COVERED,)
        case.need(logic.equal(dtype, types.variable(dtype.data[0], case.pick(kinds))))
    if type(dtype) is not Term and dtype not in types.COVERED:
        raise NoFormulaError(f"a proof does not cover the type {dtypes.name_of(dtype)}")
    return case.facts.resolve(dtype)


def is_static(scope: Scope, item: Any) -> Value:
    if item is None or type(item) is Listing:
        return item is not None and scope.case.unknown(scope.case.fresh("static"))
    if type(item) is Tensor:
        return item.is_constant or is_static(scope, v.shape_of(scope.case, item))
    if isinstance(item, list):
        return logic.both(*(is_static(scope, part) for part in item))
    return type(item) is not Term or scope.case.unknown(f"static {item.id}")


def _mapped(on_number: Callable[[Scope, Value], Value]) -> Any:
    def apply(scope: Scope, item: Any) -> Any:
        if calculation.is_array(item):  # for a function that only a meaning has
            return calculation.on_arrays(scope.case, [item], partial(on_number, scope), item.dtype)
        if isinstance(item, list | Listing):
            return [apply(scope, part) for part in v.members(scope.case, item)]
        return on_number(scope, v.number(scope.case, item))

    return apply


_exp = _mapped(lambda _, x: functions.exp(x))


def _partial(compute: Callable[[Value], Value], is_defined: Callable[[Value], Value]) -> Any:
    def on_number(scope: Scope, value: Value) -> Value:
        scope.case.need(is_defined(value))
        return compute(value)

    return _mapped(on_number)


def _reduce(scope: Scope, kind: str, items: Any, each: Callable[[Any], Value]) -> Value:
    case = scope.case
    if type(items) is Listing:
        return v.reduction(case, kind, [items.length], lambda i: each(items.item(*i)))
    if type(items) is not Tensor:
        found = [each(item) for item in v.members(case, items)]
        if kind == "greatest" and not found:
            case.fail(scope.operator)
        return rebuilding.COMBINE[kind](found)

    def compute() -> Value:
        sizes = v.shape_of(case, items)
        return v.reduction(case, kind, sizes, lambda i: each(v.element(case, items, i)))

    if scope.operator:
        return compute()

    def regardless() -> Value:
        """It does not fail on an element that is not defined."""
        return case.noting(compute, closed=True)[0]

    if not scope.in_condition or items.depth <= _SHALLOW:
        return regardless()
    result = case.unknown(case.fresh(kind), BOOL if kind == "all" else REAL)
    case.postponed.append(lambda: logic.equal(result, regardless()))
    return result


def _term(scope: Scope, item: Any) -> Value:
    if calculation.is_array(item) and not scope.operator:
        raise NoFormulaError("it combines as many tensors as a size says, which may be any")
    return v.number(scope.case, item)


def _all(scope: Scope, items: Any) -> Value:
    return _reduce(scope, "all", items, partial(calculation.truth, scope.case))


def _any(scope: Scope, items: Any) -> Value:
    def is_false(item: Any) -> Value:
        return logic.negation(calculation.truth(scope.case, item))

    return logic.negation(_reduce(scope, "all", items, is_false))


def _extreme(sign: int, scope: Scope, *items: Any) -> Any:
    listed = items[0] if len(items) == 1 else [*items]
    found = _reduce(scope, "greatest", listed, lambda x: t.multiply(_term(scope, x), sign))
    return t.multiply(found, sign)


def _range(scope: Scope, *bounds: Any) -> Any:
    case = scope.case
    numbers = [case.facts.resolve(v.number(case, bound)) for bound in bounds]
    if len(numbers) < 3 and v.are_numbers(numbers) and max(map(abs, numbers)) <= v.LONGEST_LIST:
        return [*range(*numbers)]
    start, stop, step = [*([0] if len(numbers) == 1 else []), *numbers, 1][:3]
    case.need_or_fail(logic.truth(step), scope.operator)
    count = logic.largest(t.negative(quotients.quotient(t.subtract(start, stop), step)), 0)
    is_short = bool(scope.operator) and not scope.in_element  # it counts a meaning's axes
    return v.current(case, Listing(count, lambda k: t.add(start, t.multiply(k, step)), is_short))


def _sorted(scope: Scope, items: Any) -> list[Any]:
    result: list[Any] = []
    for item in v.members(scope.case, items):
        at = len(result)
        while at and scope.case.branch(calculation.compare(scope.case, "<", item, result[at - 1])):
            at -= 1
        result.insert(at, item)
    return result


def _position(scope: Scope, items: Any, item: Any) -> Any:
    case = scope.case
    if type(item) is int and v.are_numbers(items) and item in items:
        return items.index(item)
    if isinstance(item, list | Listing) or (type(items) is type(item) is str and len(item) != 1):
        return [_position(scope, items, part) for part in v.members(case, item)]
    for index, other in enumerate(v.members(case, items)):
        if case.branch(calculation.equal(case, other, item)):
            return index
    return case.fail(scope.operator)


def _without(scope: Scope, items: Any, unwanted: Any) -> Any:
    case = scope.case
    listed = v.members(case, items)
    kept = [item for item in listed if not case.branch(calculation.contains(case, unwanted, item))]
    return "".join(kept) if isinstance(items, str) else kept


def _zip(scope: Scope, *columns: Any) -> Any:
    case = scope.case
    lists = [column if isinstance(column, str) else v.listing(case, column) for column in columns]
    for other in lists[1:]:
        case.need_or_fail(
            logic.equal(_length(scope, lists[0]), _length(scope, other)), scope.operator
        )
    return [list(row) for row in zip(*(v.members(case, items) for items in lists), strict=False)]


def _length(scope: Scope, item: Any) -> Value:
    if isinstance(item, list | str):
        return len(item)
    sizes = v.shape_of(scope.case, item)
    return scope.case.facts.resolve(sizes[0]) if sizes else scope.case.fail(scope.operator)


def _numbers(scope: Scope, items: Any) -> list[Value]:
    return [v.number(scope.case, item) for item in v.members(scope.case, items)]


def _target(scope: Scope, tensor: Tensor, sizes: Any) -> v.ReshapeTarget:
    sizes, name = _numbers(scope, sizes), scope.case.fresh("target")
    target = v.ReshapeTarget(
        scope.case.unknown(f"{name} {axis}", INT) for axis in range(len(sizes))
    )
    target.source, target.sizes = tensor, sizes
    scope.case.vouched.append(tensor)
    return target


def _producer(scope: Scope, item: Any) -> Any:
    if type(item) is not Tensor or item.is_constant:
        return ""
    if item.node and item.node.op not in _RESPELLED:
        return item.node.op
    return Word(scope.case.unknown(f"producer of {item.name or scope.case.fresh('value')}", INT))


def _shape(scope: Scope, item: Any) -> list[Value]:
    if type(item) is Tensor and item.is_number and item.name and not scope.operator:
        raise NoFormulaError("it asks for the shape of a `scalar`, which may have any rank")
    return v.shape_of(scope.case, item)


def _attribute(scope: Scope, item: Any, name: Any) -> Any:
    if item is None:
        scope.case.fail()
    if type(item) is not Tensor or item.node is None or not isinstance(name, str):
        raise NoFormulaError("it reads an attribute of a node that the match leaves open")
    if name in ("axis", "axes"):
        raise NoFormulaError(f"it reads `{name}` as a node spells it, from the front or the back")
    return v.current(scope.case, item.node.values.get(name))


def refuse(name: str, *_: Any) -> NoReturn:
    raise NoFormulaError(f"it depends on `{name}`, which a proof cannot look into")


def _as_in_engine(name: str, _: Scope, *arguments: Any) -> Any:
    """For a primitive with no formula, on whole numbers and strings that are known."""
    with contextlib.suppress(ArithmeticError, LookupError, TypeError, ValueError, UnknownError):
        if _is_literal([*arguments]) and _is_literal(found := PRIMITIVES[name].compute(*arguments)):
            return found
    refuse(name)


def _is_literal(item: Any) -> bool:
    return all(map(_is_literal, item)) if type(item) is list else type(item) in (bool, int, str)


# Those that only a meaning has.


def _front(scope: Scope, axes: Any, rank: Any) -> list[int]:
    case = scope.case
    is_set = type(axes) is Listing and axes.is_set and scope.operator in UNORDERED_AXES
    length = case.whole(v.number(case, rank), is_length=True)
    is_set = is_set and case.sorted_for.setdefault(axes.length, length) == length
    case.need_or_fail(logic.at_most(_length(scope, axes), length), scope.operator)
    places: list[int] = []
    for axis in _numbers(scope, axes):
        taken = range(places[-1] + 1) if is_set and places else places  # one order stands for all
        places.append(case.place(axis, length, scope.operator, taken))
    return places


def _extent(scope: Scope, size: Any) -> Value:
    """A size of the match gets a name, which is easier to reason with than its formula."""
    case = scope.case
    size = case.facts.resolve(v.number(case, size))
    case.need_or_fail(logic.not_negative(size), scope.operator)
    if type(size := case.facts.resolve(size)) is not Term or scope.is_new or size.kind != "if":
        return size
    case.need(logic.equal(size, t.size(f"size {size.id}")))
    return case.facts.resolve(size)


def _typed(scope: Scope, dtype: Any, item: Any) -> Tensor:
    tensor = v.as_tensor(scope.case, item)
    read = partial(v.element, scope.case, tensor)
    return Tensor(_type_named(scope, dtype), v.shape_of(scope.case, tensor), read)


def _wrap(scope: Scope, dtype: Any, item: Any) -> Value:
    if type(item) is Masked:  # so its type is a floating one
        return item
    return types.wrapped(_type_named(scope, dtype), v.number(scope.case, item))


def _converted(scope: Scope, source: Any, target: Any, item: Any) -> Value:
    if type(item) is Masked and types.options(_type_named(scope, target)) <= dtypes.FLOATING:
        return Masked(item.is_hidden, _converted(scope, source, target, item.number))
    case, value = scope.case, v.number(scope.case, item)
    source, target = _type_named(scope, source), _type_named(scope, target)
    if scope.is_new and case.result_type is not None and types.lossless(source, target) is not True:
        rounded = [target] if roundings.is_count(value) else [source, target]
        floats = [types.among(dtype, dtypes.FLOATING) for dtype in rounded]
        is_wide = types.lossless(case.facts.resolve(case.result_type), target)
        if case.branch(logic.both(*floats, is_wide)):
            case.supposed.add(roundings.CAST)
            return value
    case.need(types.can_cast(source, target, value))
    return types.cast(source, target, value)


def _unspecified(scope: Scope, name: str, *items: Any) -> Value:
    case = scope.case
    if case.is_concrete:
        raise NoFormulaError(f"its meaning leaves {name} unspecified")
    arguments, outline = [], []

    def is_word(item: Any) -> bool:
        return isinstance(item, str | Word)

    for item in items:
        if calculation.is_array(item):
            read = partial(v.element, case, item)
            found = [v.reduction(case, "table", v.shape_of(case, item), read)]
        else:
            parts = [] if item is None else [item] if is_word(item) else v.members(case, item)
            found = [v.word_number(x) if is_word(x) else v.number(case, x) for x in parts]
        arguments += found
        outline.append(None if item is None else len(found))
    return functions.opaque(f"{name} {outline}", *arguments)


def _supposed(scope: Scope, text: str, condition: Any) -> bool:
    """It is used only for a claim that has no proof without it, and the verdict then says so."""

    def fact() -> Value:
        return scope.case.noting(partial(_all, scope, condition), closed=True)[0]

    scope.case.supposable.append((text, fact))
    return True


def _uncovered(scope: Scope, what: str) -> Any:
    raise NoFormulaError(f"the meaning of `{scope.operator}` does not cover {what}")


def tell_shapes(scope: Scope, condition: Value) -> None:
    """Ahead of a condition on all the elements of an open tensor, which may then define it."""
    for item in scope.values.values() if t.has(condition, "all") else ():
        if type(item) is Tensor and item.name in condition.symbols and v.full_sizes(item):
            scope.case.assume(shaped(item.name, v.full_sizes(item)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_as_in_engine, name)
        for name, row in PRIMITIVES.items()
        if row.reads in (Reads.CONTENTS, Reads.FACTS)
    },
    "abs": _mapped(lambda _, x: logic.magnitude(x)),
    "all": _all,
    "any": _any,
    "attribute": _attribute,
    "broadcast": lambda s, *shapes: v.broadcast(
        s.case, [_numbers(s, x) for x in shapes], s.operator
    ),
    "ceil": _mapped(lambda _, x: functions.ceiling(x)),
    "dtype": lambda s, x: v.dtype_of(s.case, x),
    "elements": lambda s, x: (
        [*x] if isinstance(x, str) else v.listing(s.case, x, is_operand=bool(s.operator))
    ),
    "exp": lambda s, x: masks.exp(x) if type(x) is Masked else _exp(s, x),
    "float": lambda s, x: _numbers(s, x) if isinstance(x, list) else v.number(s.case, x),
    "floor": _mapped(lambda _, x: functions.floor(x)),
    "highest": lambda s, x: types.limit(1, _type_named(s, x)),
    "int": lambda s, x: _mapped(lambda _, n: functions.truncated(n))(
        s, v.number(s.case, x) if type(x) is Tensor else x
    ),
    "len": _length,
    "log": _partial(functions.log, lambda x: logic.less(0, x)),
    "lossless": lambda s, a, b: types.lossless(_type_named(s, a), _type_named(s, b)),
    "lowest": lambda s, x: types.limit(0, _type_named(s, x)),
    "max": partial(_extreme, 1),
    "min": partial(_extreme, -1),
    "opset": lambda s: s.case.facts.resolve(opset()),
    "position": _position,
    "prod": lambda s, items: _reduce(s, "product", items, partial(_term, s)),
    "producer": _producer,
    "range": _range,
    "rank": lambda s, x: len(_shape(s, x)),
    "runtime": lambda s: Word(s.case.unknown("runtime", INT)),
    "runtime_before": lambda s, version: s.case.unknown(f"runtime before {version}"),
    "shape": _shape,
    "size": lambda s, x: t.product(v.shape_of(s.case, x)),
    "sorted": _sorted,
    "sqrt": _partial(functions.root, logic.not_negative),
    "static": is_static,
    "sum": lambda s, items: _reduce(s, "sum", items, partial(_term, s)),
    "target": _target,
    "without": _without,
    "zip": _zip,
    **{
        name: lambda s, *_, name=name: s.case.unknown(s.case.fresh(name))
        for name, row in PRIMITIVES.items()
        if row.reads is Reads.HISTORY
    },
    **{
        name: _partial(partial(functions.plain, name), partial(functions.plain_is_defined, name))
        for name in functions.PLAIN
    },
    "as_mask": lambda s, mask, x: roundings.as_mask(s.case, mask, x) if s.is_new else x,
    "converted": _converted,
    "extent": _extent,
    "front": _front,
    "indices": lambda s, sizes: Tensor(None, _numbers(s, sizes), list),
    "meeting": lambda s, *items: v.meeting(s.case, items, lambda *found: [*found], s.operator),
    "offset": lambda s, at, sizes: quotients.offset(_numbers(s, at), _numbers(s, sizes)),
    "outputs": lambda s: s.outputs,
    "random": lambda s: s.case.unknown(s.case.fresh("random"), REAL),
    "share": lambda s, a, b: functions.divide(v.number(s.case, a), v.number(s.case, b)),
    "spread": lambda s, x, at, sizes: v.spread(s.case, x, _numbers(s, at), _numbers(s, sizes)),
    "supposed": _supposed,
    "typed": _typed,
    "uncovered": _uncovered,
    "unravel": lambda s, at, sizes: quotients.unravel(v.number(s.case, at), _numbers(s, sizes)),
    "unspecified": _unspecified,
    "wrap": _wrap,
}
