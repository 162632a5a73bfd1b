"""One instance of a match: alternatives chosen, runs given a length, arithmetic grouped.

Nothing is decided until it is asked for, so an alternative that is not taken costs no decisions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Protocol, TypeVar

from rewrite_dsl.language import arithmetic, walk
from rewrite_dsl.language import checked as c
from rewrite_dsl.matching.thresholds import exact_parts
from rewrite_dsl.operators import schemas, traits
from rewrite_dsl.verification.instances.copies import copies_of

T = TypeVar("T")
_SELDOM, _AT_TIMES, _OFTEN = (False,) * 7 + (True,), (False, False, True), (False, True)


class InstanceChooser(Protocol):
    """Makes the decisions. The first option is the simplest, and a repeated one is likelier."""

    def option(self, choice: c.Choice) -> c.Pattern: ...

    def length(self, run: c.Run, least: int, most: int | None) -> int: ...

    def pick(self, part: c.Pattern, options: Sequence[T], *, alike: bool) -> T:
        """If the options are `alike`, a proof over the reals for the first holds for all."""


class NoInstance(Exception):
    """The decisions contradict each other."""


@dataclass(frozen=True, eq=False)
class DerivedNumber:
    """A constant of its own, which is computed from a number of the pattern.

    Without `derive` it is the same number, in an element type that may be another.
    """

    source: c.Capture | c.Equals
    derive: Callable[[float], float] | None = None


Plain = c.Anything | c.Capture | c.Equals | c.ListPattern | c.OpPattern | DerivedNumber


@dataclass
class LookedThrough:
    """What was looked through on the way to a plain pattern, and holds of its value."""

    choice: c.Choice | None = None  # the outermost
    guards: list[c.Guarded] = field(default_factory=list)
    is_shared: bool = False
    is_regrouped: bool = False  # so it matches in floating types only
    absent: list[c.Variable] = field(default_factory=list)  # the scalars that were left out
    is_alike: bool = False  # regrouped, but over the reals the same as it is written


class Instance:
    def __init__(self, rule: c.Rule, chooser: InstanceChooser) -> None:
        self._chooser, self._copies = chooser, copies_of(rule)
        self.rule = self._copies.rule
        self.runs: dict[c.Variable, tuple[c.Capture, ...]] = {}
        self._scalars: set[c.Variable] = set()
        self._written = set(exact_parts(rule))  # and the parts of any sum that is left as written
        self._derived: dict[c.Pattern, DerivedNumber] = {}  # for the stand-ins in new nodes

    def plain(self, pattern: c.Pattern) -> tuple[Plain, LookedThrough]:
        """The top of a pattern. Its operands are still to be asked for."""
        context = LookedThrough()
        while True:
            match pattern:
                case c.Choice():
                    context.choice = context.choice or pattern
                    pattern = self._chooser.option(pattern)
                case c.Guarded():
                    context.guards.append(pattern)
                    pattern = pattern.inner
                case c.Shared():
                    context.is_shared, pattern = True, pattern.inner
                case c.Arithmetic():
                    pattern = self._grouped(pattern, context)
                case c.OpPattern():
                    return self._ordered(pattern), context
                case c.Capture() if pattern.variable.kind is c.Kind.SCALAR:
                    return self._scalar(pattern), context
                case _:
                    return self._derived.get(pattern, pattern), context

    def members(self, items: Sequence[walk.Part]) -> Iterator[c.Pattern]:
        """Variadic inputs or roots, with each run written out."""
        for item in items:
            if isinstance(item, c.Each):
                known = (len(self.runs[x.variable]) for x in item.runs if x.variable in self.runs)
                length = next(known, None)
                if length is None:
                    length = len(self._run(item.runs[0], 1))
                columns = [self._run(run, 1, length) for run in item.runs]
                if not length or any(len(column) != length for column in columns):
                    raise NoInstance
                yield from (self._copies.body(item, row) for row in zip(*columns, strict=True))
            elif not isinstance(item, c.Run):
                yield item
            elif item.variable:
                yield from self._run(item, int(len(items) == 1 or bool(item.inner)))
            else:
                length = self._chooser.length(item, int(len(items) == 1), None)
                yield from (c.Anything(item.position) for _ in range(length))

    def entries(self, listed: c.ListPattern) -> Iterator[c.Pattern | c.Run]:
        """The same for a list. A run of plain numbers stays, as its operator decides its length."""
        for item in listed.items:
            if isinstance(item, c.Run) and item.variable not in self._copies.repeated:
                yield item
            else:
                yield from self.members([item])

    def _run(self, run: c.Run, least: int, length: int | None = None) -> tuple[c.Capture, ...]:
        assert run.variable
        if run.variable not in self.runs:
            if length is None:
                most = _most_outputs(run.inner) if run.inner else None
                length = self._chooser.length(run, least, most)
            self.runs[run.variable] = self._copies.elements(run.variable, run.inner, length)
        return self.runs[run.variable]

    def _scalar(self, pattern: c.Capture) -> Plain:
        """A `scalar` is a number, so each further use of it may have another element type."""
        is_first = pattern.variable not in self._scalars
        self._scalars.add(pattern.variable)
        if is_first or self._chooser.pick(pattern, (False, True, True, True), alike=True):
            return pattern
        return DerivedNumber(pattern)

    def _ordered(self, node: c.OpPattern) -> c.OpPattern:
        if node.op not in traits.COMMUTATIVE or not self._chooser.pick(node, _AT_TIMES, alike=True):
            return node
        names, operands = [name for name, _ in node.operands], [x for _, x in node.operands]
        swapped = tuple(zip(names, operands[::-1], strict=True))
        # The matcher does not reorder a long run.
        is_fixed = not any(isinstance(item, c.Run | c.Each) for item in node.variadic)
        return replace(node, operands=swapped, variadic=node.variadic[:: -1 if is_fixed else 1])

    def _grouped(self, pattern: c.Arithmetic, context: LookedThrough) -> c.Pattern:
        """The nodes of a sum or a product, in one of the spellings that `arithmetic` describes."""
        if pattern in self._written:
            return pattern.as_written
        parts = _written_parts(pattern)
        # `a / (b / c)` is undefined where `c` is 0, and `a * c / b` is not.
        divides_twice = pattern.operator == "*" and any(depth > 1 for _, depth in parts)
        has_spare = len(parts) > 2 * arithmetic.FEWEST_TERMS - 1  # n terms and n - 1 operators
        may_lack = has_spare and any(arithmetic.is_optional(part) for part, _ in parts)
        alike = not (divides_twice or may_lack)
        if not self._chooser.pick(pattern, _OFTEN, alike=alike):
            self._written.update(x for x, _ in parts[1:] if arithmetic.splices(x, pattern.operator))
            return pattern.as_written
        terms = list(self._spliced(1, pattern, pattern.operator, context))
        for term in list(terms):
            may_lack = len(terms) > arithmetic.FEWEST_TERMS and arithmetic.is_optional(term[1])
            if may_lack and self._chooser.pick(term[1], _AT_TIMES, alike=False):
                terms.remove(term)
                context.absent += walk.binds(term[1])[:1]
        context.is_regrouped, context.is_alike = True, not (divides_twice or context.absent)
        is_inverse = _may_be_reciprocal(pattern, terms)
        if is_inverse and self._chooser.pick(pattern, _AT_TIMES, alike=True):
            return _node(pattern, "Reciprocal", X=terms[1][1])
        terms = self._combined(pattern, terms)
        return self._joined(pattern, [x for term in terms for x in self._respelled(pattern, *term)])

    def _combined(
        self, whole: c.Arithmetic, terms: list[arithmetic.SignedTerm]
    ) -> list[arithmetic.SignedTerm]:
        """One constant may stand for a written number and another, as in `x * s * 3`."""
        numbers = [term for term in terms if arithmetic.is_number(term[1])]
        numbers.sort(key=lambda term: _literal(term[1]) is None)
        if len(terms) <= arithmetic.FEWEST_TERMS or len(numbers) < 2:
            return terms
        (sign, written), (kept_sign, kept) = numbers[:2]
        number, turn = _literal(written), sign * kept_sign
        if number is None or not self._chooser.pick(whole, _AT_TIMES, alike=True):
            return terms
        is_product = whole.operator == "*"
        both = self._stand_in(kept, lambda n: n * number**turn if is_product else n + number * turn)
        rest = list(terms)
        rest.remove(numbers[0])
        rest[rest.index(numbers[1])] = (kept_sign, both)
        return rest

    def _spliced(
        self, sign: int, term: c.Pattern, operator: str, context: LookedThrough
    ) -> Iterator[arithmetic.SignedTerm]:
        if not arithmetic.splices(term, operator):
            yield sign, term
        elif isinstance(term, c.Choice):
            yield from self._spliced(sign, self._chooser.option(term), operator, context)
        elif isinstance(term, c.Guarded):
            context.guards.append(term)
            yield from self._spliced(sign, term.inner, operator, context)
        else:
            assert isinstance(term, c.Arithmetic)
            for inner_sign, part in term.terms:
                yield from self._spliced(sign * inner_sign, part, operator, context)

    def _respelled(
        self, whole: c.Arithmetic, sign: int, term: c.Pattern
    ) -> list[arithmetic.SignedTerm]:
        """A number may be inverted or split in two, and a divisor may be a `Reciprocal`."""
        is_product = whole.operator == "*"
        if not arithmetic.is_number(term):
            if is_product and sign < 0 and self._chooser.pick(term, _AT_TIMES, alike=True):
                return [(1, _node(whole, "Reciprocal", X=term))]
        elif self._chooser.pick(term, _AT_TIMES, alike=True):
            return [(-sign, self._stand_in(term, lambda n: 1 / n if is_product else -n))]
        elif self._chooser.pick(term, _SELDOM, alike=True):
            half = self._stand_in(term, lambda n: n / 2)
            return [(sign, half), (sign, _number(whole, 2) if is_product else half)]
        return [(sign, term)]

    def _stand_in(self, number: c.Pattern, derive: Callable[[float], float]) -> c.Pattern:
        assert isinstance(number, c.Capture | c.Equals)
        stand_in = c.Anything(number.position)
        self._derived[stand_in] = DerivedNumber(number, derive)
        return stand_in

    def _joined(self, whole: c.Arithmetic, terms: list[arithmetic.SignedTerm]) -> c.Pattern:
        """The first options group from the left, which is defined wherever any grouping is."""
        join, undo, *_ = arithmetic.SIGNS[whole.operator]
        if all(sign < 0 for sign, _ in terms):
            terms.append((1, _number(whole, int(whole.operator == "*"))))
        terms = [terms.pop(self._below(whole, len(terms))) for _ in range(len(terms))]
        while len(terms) > 1:
            at = self._below(whole, len(terms) - 1)
            (sign, a), (other, b) = sorted(terms[at : at + 2], key=lambda term: -term[0])
            terms[at : at + 2] = [(sign, _node(whole, join if sign == other else undo, A=a, B=b))]
        return terms[0][1]

    def _below(self, part: c.Pattern, limit: int) -> int:
        return self._chooser.pick(part, range(limit), alike=True)


@lru_cache(maxsize=1024)
def _written_parts(whole: c.Arithmetic) -> list[tuple[c.Pattern, int]]:
    """A sum or product and all that may be spliced into it, each with how often it is inverted."""
    parts: list[tuple[c.Pattern, int]] = [(whole, 0)]
    for part, depth in parts:
        if isinstance(part, c.Arithmetic) and part.operator == whole.operator:
            node = part.as_written
            sides = zip(node.operands, arithmetic.SIGNS[part.operator][node.op], strict=True)
            parts += [(side, depth + (sign < 0)) for (_, side), sign in sides]
        elif isinstance(part, c.Choice | c.Guarded) and arithmetic.splices(part, whole.operator):
            options = part.options if isinstance(part, c.Choice) else (part.inner,)
            parts += [(option, depth) for option in options]
    return parts


def _may_be_reciprocal(whole: c.Arithmetic, terms: list[arithmetic.SignedTerm]) -> bool:
    """`1 / x`, or `s / x` with 1 for `s`."""
    first = terms[0][1]
    is_one = _literal(first) == 1
    is_free = isinstance(first, c.Capture) and arithmetic.is_number(first)
    return whole.operator == "*" and [s for s, _ in terms] == [1, -1] and (is_one or is_free)


def _literal(term: c.Pattern) -> float | None:
    value = getattr(term.value, "value", None) if isinstance(term, c.Equals) else None
    return value if isinstance(value, int | float) else None


def _node(whole: c.Arithmetic, op: str, **operands: c.Pattern) -> c.OpPattern:
    return c.OpPattern(whole.position, op, tuple(operands.items()))


def _number(whole: c.Arithmetic, number: int) -> c.Equals:
    return c.Equals(whole.position, c.Constant(whole.position, number))


def _most_outputs(pattern: c.Pattern) -> int | None:
    (node,) = walk.outermost(pattern)
    assert isinstance(node, c.OpPattern)
    if node.definition:
        return node.definition.outputs
    signature = schemas.signature(node.op)
    return signature.most_outputs if signature else None
