"""Matching sums and products by meaning: in any order and grouping, with numbers combined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rewrite_dsl.analysis.contents import cancelling
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import constraints
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.numbers import is_close, show, typed_number
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.arithmetic import (
    FEWEST_TERMS,
    SignedTerm,
    is_number,
    is_optional,
)
from rewrite_dsl.language.entrances import top_operators
from rewrite_dsl.matching.groupings import Leaf, is_scalar
from rewrite_dsl.matching.sieve import splices
from rewrite_dsl.matching.state import Check, State, Ways
from rewrite_dsl.operators import dtypes

_WORDS = {"+": "sum", "*": "product"}


@dataclass(slots=True)
class ArithmeticMatch:
    """One sum or product of a pattern against one value of a floating type."""

    state: State
    pattern: c.Arithmetic
    value: Value

    def ways(self) -> Ways:
        return self._spliced(list(self.pattern.terms), 0)

    def _spliced(self, terms: list[SignedTerm], start: int) -> Ways:
        """Decide the alternatives that may themselves be more terms of this sum or product."""
        for index in range(start, len(terms)):
            sign, term = terms[index]
            if not splices(term, self.pattern.operator):
                continue
            before, after = terms[:index], terms[index + 1 :]
            self.state.step()
            if isinstance(term, c.Choice):
                for option in self.state.choose(term):
                    yield from self._spliced([*before, (sign, option), *after], index)
            elif isinstance(term, c.Guarded):
                for _ in self._spliced([*before, (sign, term.inner), *after], index):
                    yield from self.state.guard(term.conditions)
            else:
                assert isinstance(term, c.Arithmetic)
                inner = [(sign * inner_sign, part) for inner_sign, part in term.terms]
                yield from self._spliced([*before, *inner, *after], index)
            return
        yield from self._flat(terms)

    def _flat(self, terms: list[SignedTerm]) -> Ways:
        state = self.state
        tensors = [term for term in terms if not is_number(term[1])]
        numbers = [term for term in terms if is_number(term[1])]
        tensors.sort(key=lambda term: top_operators(term[1]) is None)
        fitted = False
        found = state.sieve.groupings(self.pattern.operator)
        for nodes, leaves in found.of(self.value, len(tensors), len(terms), state.step):
            if len(leaves) >= len(tensors) and (state.observer or self._may_fit(tensors, leaves)):
                fitted = True
                for _ in state.take(nodes):
                    yield from self._assign(tensors, numbers, leaves, [], nodes)
        if not fitted and state.observer:
            kind = _WORDS[self.pattern.operator]
            message = f"wanted a {kind} of {len(terms)} terms, and {show(self.value)} has others"
            yield from state.miss(Check.STRUCTURE, self.pattern.position, lambda: message)

    def _may_fit(self, tensors: list[SignedTerm], leaves: list[Leaf]) -> bool:
        """Whether the sieve admits a leaf for each term, and enough leaves for them all."""
        admits, usable = self.state.sieve.admits, set[int]()
        for sign, term in tensors:
            places = [
                i for i, leaf in enumerate(leaves) if leaf[0] == sign and admits(term, leaf[1])
            ]
            usable.update(places)
            if not places:
                return False
        return len(usable) >= len(tensors)

    def _assign(
        self,
        tensors: list[SignedTerm],
        numbers: list[SignedTerm],
        leaves: list[Leaf],
        used: list[Leaf],
        nodes: list[Node],
    ) -> Ways:
        state = self.state
        if not tensors:
            rank = max((len(value.shape or ()) for _, value in used), default=0)
            if all(is_scalar(value) for _, value in leaves):
                raising = [value for _, value in leaves if len(value.shape or ()) > rank]
                describe = partial(_raises_rank, raising)
                for _ in state.only_if(not raising, Check.OPERAND, self.pattern.position, describe):
                    spare = len(used) + len(numbers) - FEWEST_TERMS
                    yield from self._numbers(numbers, leaves, nodes, spare)
            return
        (sign, term), rest = tensors[0], tensors[1:]
        tried: list[Value] = []
        for index, leaf in enumerate(leaves):
            if leaf[0] != sign or leaf[1] in tried:
                continue
            tried.append(leaf[1])
            others = leaves[:index] + leaves[index + 1 :]
            if sum(not is_scalar(value) for _, value in others) <= len(rest):
                for _ in self.state.match(term, leaf[1]):
                    yield from self._assign(rest, numbers, others, [*used, leaf], nodes)
        if not tried and state.observer:
            state.current = nodes[0]
            role = {("+", 1): "added", ("+", -1): "subtracted", ("*", 1): "a factor"}
            wanted = role.get((self.pattern.operator, sign), "a divisor")
            message = f"wanted a term that is {wanted}, and {show(self.value)} has none left"
            yield from state.miss(Check.STRUCTURE, term.position, lambda: message)

    def _numbers(
        self, numbers: list[SignedTerm], leaves: list[Leaf], nodes: list[Node], spare: int
    ) -> Ways:
        """Solve for one `scalar`. Any others that are free each take a constant as it stands.

        Up to `spare` of them may be absent.
        """
        free = [
            term
            for term in numbers
            if isinstance(term[1], c.Capture) and term[1].variable not in self.state.bindings
        ]
        names = {term.variable for _, term in free if isinstance(term, c.Capture)}
        if len(free) > 1:
            sign, term = free[0]
            rest = list(numbers)
            rest.remove(free[0])
            for index, leaf in enumerate(leaves):
                for _ in self.state.match(term, leaf[1]) if leaf[0] == sign else ():
                    yield from self._numbers(
                        rest, leaves[:index] + leaves[index + 1 :], nodes, spare
                    )
            if isinstance(term, c.Capture) and is_optional(term) and len(names) == len(free):
                for _ in self.state.bind(term.variable, None):
                    yield from self._numbers(numbers, leaves, nodes, spare)
            return
        found = [(sign, float(self.state.analysis.graph.read(v).item())) for sign, v in leaves]
        compute = partial(self._known_numbers, numbers)
        balance = partial(self._balance, found, leaves, nodes, len(numbers) - spare)
        yield from self.state.once_bound(compute, balance)

    def _known_numbers(
        self, numbers: list[SignedTerm], evaluator: Evaluator
    ) -> list[tuple[int, c.Pattern, Any]]:
        """Each number of the pattern with its value, which is None for the one to solve for."""
        known: list[tuple[int, c.Pattern, Any]] = []
        for sign, term in numbers:
            if isinstance(term, c.Capture) and term.variable not in evaluator.bindings:
                known.append((sign, term, None))
                continue
            if isinstance(term, c.Capture) and evaluator.bindings[term.variable] is None:
                continue  # its default is for whoever reads it, and is no term of the graph
            assert isinstance(term, (c.Capture, c.Equals))
            source = (
                term.value
                if isinstance(term, c.Equals)
                else c.Reference(term.position, term.variable)
            )
            number = evaluator.contents(evaluator.value(source))
            if isinstance(number, np.ndarray) and number.size == 1:
                number = number.item()
            if not isinstance(number, (int, float)):
                raise UnknownError(f"{show(number)} is not a known number")
            known.append((sign, term, float(number)))
        return known

    def _combine(self, numbers: Sequence[tuple[int, float]]) -> float:
        if self.pattern.operator == "+":
            return sum(sign * number for sign, number in numbers)
        if any(sign < 0 and not 0 < abs(number) < math.inf for sign, number in numbers):
            return math.nan
        above = math.prod(number for sign, number in numbers if sign > 0)
        below = math.prod(number for sign, number in numbers if sign < 0)
        return above / below if below else math.nan

    def _cancel(self, numbers: Sequence[tuple[int, float]]) -> bool:
        if len(numbers) < 2 or not all(0 < abs(number) < math.inf for _, number in numbers):
            return False
        if self.pattern.operator == "+":
            terms, dtype = [sign * number for sign, number in numbers], self.value.dtype
            return cancelling.terms_cancel(terms) or cancelling.terms_lose_digits(terms, dtype)
        logarithms = [sign * math.log(abs(number)) for sign, number in numbers]
        return cancelling.factors_cancel(logarithms, self.value.dtype)

    def _balance(
        self,
        found: list[tuple[int, float]],
        leaves: list[Leaf],
        nodes: list[Node],
        needed: int,
        known: Any,
    ) -> Ways:
        """At least `needed` of the pattern's numbers must be present."""
        state, at = self.state, self.pattern.position
        state.current = nodes[0]
        if isinstance(known, UnknownError):
            yield from state.miss(Check.OPERAND, at, lambda: str(known))
            return
        if len(known) < needed:
            yield from state.miss(Check.OPERAND, at, lambda: "too many of its terms are absent")
            return
        given = [(sign, number) for sign, _, number in known if number is not None]
        # A pattern that spells the same constants means their rounding too.
        if self._cancel([pair for pair in found if pair[1]]) and sorted(given) != sorted(found):
            reason = f"the constants {show([n for _, n in found])} round otherwise when combined"
            yield from state.miss(Check.OPERAND, at, lambda: reason)
            return
        for sign, term, number in known:
            if number is None:
                if is_optional(term) and len(known) > needed and not (found or given):
                    yield from state.bind(term.variable, None)
                else:
                    yield from self._solve(sign, term, found, given, leaves, nodes)
                return
        # Shown the way round that the pattern has it: `x / sqrt(2)` wants 1.41421.
        side = -1 if given and all(sign < 0 for sign, _ in given) else 1
        wanted, have = (self._combine([(s * side, n) for s, n in part]) for part in (given, found))
        slack = [term.tolerance for _, term, _ in known if getattr(term, "tolerance", None)]
        if len(found) == 1:
            # Compared the way round that the graph has it, which is where it was rounded.
            turned = self._combine([(sign * found[0][0], number) for sign, number in given])
            fits = is_close(found[0][1], turned, self.value.dtype)
            inexact = any(type(n) is float and isinstance(t, c.Capture) for _, t, n in known)
            fits = fits or (inexact and is_close(have, wanted, self.value.dtype, 2))
        else:
            fits = is_close(have, wanted, self.value.dtype, max(len(found), 1))
        fits = fits or abs(have - wanted) <= sum(slack) > 0
        at = known[0][1].position if known else at
        message = partial(unequal_numbers, wanted, have)
        yield from state.only_if(fits, Check.OPERAND, at, message)

    def _solve(
        self,
        sign: int,
        term: c.Capture,
        found: list[tuple[int, float]],
        given: list[tuple[int, float]],
        leaves: list[Leaf],
        nodes: list[Node],
    ) -> Ways:
        state, variable = self.state, term.variable
        if len(found) == 1 and found[0][0] == sign and not given:
            yield from self.state.match(term, leaves[0][1])
            return
        number = self._combine(
            [(s * sign, n) for s, n in found] + [(-s * sign, n) for s, n in given]
        )
        is_spelled = bool(found or given) or any(node.op == "Reciprocal" for node in nodes)
        # A result that the type cannot hold was never a value of the graph.
        low, high = dtypes.finite_range(self.value.dtype)
        is_sound = low <= number <= high or (len(found) == 1 and math.isinf(number))
        fault = constraints.type_fault(variable, self.value)
        if not is_spelled or not is_sound:
            fault = f"wanted a scalar for `{variable.name}`, and {show(self.value)} has none"
        for _ in state.only_if(not fault, Check.OPERAND, term.position, lambda: fault or ""):
            yield from state.bind(variable, typed_number(number, self.value.dtype))


def _raises_rank(constants: list[Value]) -> str:
    return f"{show(constants[0])} may raise the rank, so it is no scalar"


def unequal_numbers(wanted: Any, found: Any) -> str:
    alike = show(wanted) == show(found)
    return (
        f"wanted {wanted!r}, found {found!r}"
        if alike
        else f"wanted {show(wanted)}, found {show(found)}"
    )
