"""Holding a matched value to its declared type and shape, which binds the names of sizes."""

from __future__ import annotations

from functools import partial
from typing import Any

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import constraints
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.interpreter import UnboundError
from rewrite_dsl.graph.core import Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.matching.state import Check, MatchStep, State, Ways, in_turn


def constrain(state: State, variable: c.Variable, value: Value) -> Ways:
    assert variable.constraint is not None
    at = variable.constraint.position
    state.current = (
        value.producer if value.producer in state.nodes and value.producer else state.current
    )
    if fault := constraints.type_fault(variable, value):
        return state.miss(Check.TYPE, at, fault.__str__)
    return _sizes(state, variable, value, constraints.sizes(variable, value))


def _sizes(state: State, variable: c.Variable, value: Value, pairs: list[tuple[Any, Any]]) -> Ways:
    """Names that are new, or that agree, are the usual case and need no step of their own."""
    bindings, new = state.bindings, []
    steps: list[MatchStep] = []
    for index, (item, found) in enumerate(pairs):
        if not isinstance(item, c.Variable) or bindings.get(item, found) != found:
            steps = [partial(_size, state, variable, value, *pair) for pair in pairs[index:]]
            break
        if item not in bindings:
            bindings[item] = found
            new.append(item)
    yield from in_turn(steps)
    for item in new:
        del bindings[item]


def _size(state: State, variable: c.Variable, value: Value, item: Any, found: Any) -> Ways:
    assert variable.constraint is not None
    at = variable.constraint.position

    def compare(wanted: Any) -> Ways:
        if isinstance(wanted, UnknownError):
            return state.miss(Check.TYPE, at, lambda: f"the shape of `{variable.name}`: {wanted}")
        if isinstance(wanted, tuple):
            return state.bind(*wanted)
        describe = partial(constraints.size_fault, variable, value, item, wanted, found)
        return state.same_sizes(wanted, found) or state.miss(Check.TYPE, at, describe)

    if not isinstance(item, c.Variable):
        return state.once_bound(partial(_solve, item, found), compare)
    return compare(state.bindings[item]) if item in state.bindings else state.bind(item, found)


def _solve(expression: c.Expression, size: dims.Dim, evaluator: Evaluator) -> Any:
    """The expression's value; or, if one free dimension makes it `size`, that and its value."""
    try:
        result = evaluator.value(expression)
    except UnboundError as unbound:
        free, bindings = unbound.variable, evaluator.bindings
        if free.kind is not c.Kind.DIM:
            raise

        def at(guess: dims.Dim) -> Any:
            bindings[free] = guess
            try:
                return evaluator.value(expression)
            except UnknownError:
                raise UnboundError(free) from None
            finally:
                del bindings[free]

        offset, slope = at(0), at(1) - at(0)
        whole = all(isinstance(part, (int, dims.Poly)) for part in (offset, slope))
        guess = dims.exact_quotient(size - offset, slope) if whole else None
        if guess is None or not dims.at_most(0, guess) or at(guess) != size:
            raise
        return free, guess
    if result is None:
        raise UnknownError("a name in it is never bound")
    return result
