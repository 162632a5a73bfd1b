"""Matching each kind of pattern against a value or an attribute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import constraints, conversions
from rewrite_dsl.evaluation.equality import Operand, as_attribute, same_constant, same_operand
from rewrite_dsl.evaluation.evaluate import Bindings, Evaluator
from rewrite_dsl.evaluation.numbers import show, typed_number
from rewrite_dsl.graph.core import Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import limits, walk
from rewrite_dsl.language.arithmetic import SIGNS
from rewrite_dsl.matching import likeness, namesakes, nodes
from rewrite_dsl.matching.arithmetic import ArithmeticMatch, unequal_numbers
from rewrite_dsl.matching.declared import constrain
from rewrite_dsl.matching.groupings import is_scalar
from rewrite_dsl.matching.state import NO_WAY, Check, MatchStep, State, Ways, in_turn
from rewrite_dsl.matching.thresholds import exact_parts
from rewrite_dsl.operators import dtypes
from rewrite_dsl.operators.attributes import AttributeReference


class PatternMatcher(State):
    def match(self, pattern: c.Pattern, found: Any, place: Operand | None = None) -> Ways:
        if self.observer:
            usual = partial(self._match, pattern, found, place)
            return self.observer.match(pattern, found, place, usual)
        if isinstance(found, Value) and not self.sieve.admits(pattern, found):
            self.seen.append(found)
            return NO_WAY
        return self._match(pattern, found, place)

    def _match(self, pattern: c.Pattern, found: Any, place: Operand | None) -> Ways:
        self.step()
        if isinstance(found, Value):
            self.seen.append(found)
        elif isinstance(found, AttributeReference) and not isinstance(pattern, c.Anything):
            message = f"the attribute is the function's `{found.name}`, which is not known here"
            return self.miss(Check.STRUCTURE, pattern.position, message.__str__)
        if isinstance(pattern, c.Capture):  # the two commonest, as `match` is slower
            return self._capture(pattern, found, place)
        if isinstance(pattern, c.OpPattern):
            return nodes.match_node(self, pattern, found)
        match pattern:
            case c.Arithmetic():
                return self._arithmetic(pattern, found)
            case c.Equals():
                compute = lambda e: e.contents(e.value(pattern.value))  # noqa: E731
                return self.once_bound(compute, partial(self._equals, pattern, found, place))
            case c.Choice():
                return self._choice(pattern, found, place)
            case c.ListPattern():
                return self._list(pattern, found, place)
            case c.Shared():
                return self._shared(pattern, found, place)
            case c.Guarded():
                inner = partial(self.match, pattern.inner, found, place)
                return in_turn([inner, partial(self.guard, pattern.conditions)])
        return iter((None,))

    def guard(self, conditions: Sequence[c.Expression]) -> Ways:
        def judge(condition: c.Expression, holds: Any) -> Ways:
            def describe() -> str:
                if isinstance(holds, UnknownError):
                    return f"the condition is not known to hold: {holds}"
                values = self.evaluator().describe(condition)
                return "the condition is false" + (f": {values}" if values else "")

            if isinstance(holds, list):
                return self.suppose(holds)
            return self.only_if(holds is True, Check.CONDITION, condition.position, describe)

        if self.observer and self.observer.skips_conditions():
            return iter((None,))
        steps = [
            partial(self.once_bound, partial(self._holds, test), partial(judge, test))
            for test in conditions
        ]
        return in_turn(steps)

    def _holds(self, condition: c.Expression, evaluator: Evaluator) -> namesakes.Verdict:
        if self.observer:
            return namesakes.judged(condition, evaluator)
        return likeness.holds(condition, self.rule, evaluator)

    def sequence(
        self,
        items: Sequence[walk.Part],
        found: Sequence[Any],
        place: Operand | None,
        start: int = 0,
    ) -> Ways:
        run = next((i for i, item in enumerate(items) if isinstance(item, nodes.RUNS)), len(items))
        fixed = [item for item in items if not isinstance(item, nodes.RUNS)]
        spare = len(found) - start - len(fixed)
        if spare < 0 or (spare and run == len(items)):
            return
        steps: list[MatchStep] = [
            partial(self.match, item, found[index], place)
            for index, item in enumerate(fixed[:run], start)
        ]
        for _ in in_turn(steps):
            if run == len(items):
                yield
                continue
            rest, first = items[run + 1 :], start + run
            last = not any(isinstance(item, nodes.RUNS) for item in rest)
            for end in range(first + spare * last, first + spare + 1):
                self.step()
                # The run is copied last, so that a search along a wide node takes linear time.
                for _ in self.sequence(rest, found, place, end):
                    yield from self.run(items[run], list(found[first:end]), place)

    def run(self, run: walk.Part, found: list[Any], place: Operand | None = None) -> Ways:
        if isinstance(run, c.Each):
            return self._each(run, found, place)
        assert isinstance(run, c.Run)
        variable = run.variable
        if variable is None:
            return iter((None,))
        if variable.element in (c.Kind.SCALAR, c.Kind.ATTR):
            element = replace(variable, kind=variable.element)
            self.seen += [item for item in found if isinstance(item, Value)]
            read = [
                self._convert(element, v, place) if isinstance(v, Value) else (v, None)
                for v in found
            ]
            if fault := next((fault for _, fault in read if fault), None):
                return self.miss(Check.STRUCTURE, run.position, fault.__str__)
            found = [item for item, _ in read]
        if variable in self.bindings:
            earlier = self.bindings[variable]
            same = len(earlier) == len(found) and all(map(self._is_same, earlier, found))
            return self.only_if(
                same, Check.IDENTITY, run.position, partial(_differs, variable, earlier, found)
            )
        values = [item for item in found if isinstance(item, Value)] if variable.constraint else []
        self.seen += values
        steps: list[MatchStep] = [partial(constrain, self, variable, value) for value in values]
        if run.inner:
            steps.insert(0, partial(self._all_outputs, run.inner, found))
        return in_turn([*steps, partial(self.bind, variable, found)])

    def _all_outputs(self, pattern: c.Pattern, found: list[Any]) -> Ways:
        first = next((item for item in found if isinstance(item, Value)), None)
        if first and first.producer and first.producer.outputs == found:
            at = found.index(first)
            return self.match(_at_output(pattern, at) if at else pattern, first)
        message = f"{show(found)} are not all the outputs of one node, in their order"
        return self.miss(Check.STRUCTURE, pattern.position, message.__str__)

    def element(
        self, each: c.Each, found: Any, place: Operand | None, into: list[Bindings]
    ) -> Ways:
        return self.apart(self.match(each.inner, found, place), each.private, into)

    def _each(self, each: c.Each, found: list[Any], place: Operand | None) -> Ways:
        rows: list[Bindings] = []
        readings = 0  # of the whole run

        def element(value: Any) -> Ways:
            # With two ways for each of n elements there are 2 ** n. But a way that binds nothing
            # for the other elements cannot help one of them that has failed.
            bound, is_futile = len(self.bindings), False
            for _ in self.element(each, value, place, rows):
                is_apart, before = len(self.bindings) == bound, readings
                if not (is_apart and is_futile):
                    yield
                    is_futile |= is_apart and not before < readings < limits.RUN_READINGS

        def count() -> Ways:
            nonlocal readings
            readings += 1
            yield

        def collect(item: c.Variable, run: c.Run) -> Ways:
            return self.run(run, [row.get(item) for row in rows])

        steps: list[MatchStep] = [*(partial(element, value) for value in found), count]
        steps += [partial(collect, *pair) for pair in zip(each.items, each.runs, strict=True)]
        if not found:
            return self.miss(
                Check.STRUCTURE, each.position, "there is nothing to repeat over".__str__
            )
        return in_turn(steps)

    def _choice(self, pattern: c.Choice, found: Any, place: Operand | None) -> Ways:
        for option in self.choose(pattern):
            yield from self.match(option, found, place)

    def _shared(self, pattern: c.Shared, found: Any, place: Operand | None) -> Ways:
        self.shared.append(found)
        yield from self.match(pattern.inner, found, place)
        self.shared.pop()

    def _arithmetic(self, pattern: c.Arithmetic, found: Any) -> Ways:
        node = found.producer if isinstance(found, Value) else None
        regroups = node and node.op in SIGNS[pattern.operator] and node.scope is self.scope
        if regroups and found.dtype in dtypes.FLOATING and pattern not in exact_parts(self.rule):
            return ArithmeticMatch(self, pattern, found).ways()
        return nodes.match_node(self, pattern.as_written, found)

    def _list(self, pattern: c.ListPattern, found: Any, place: Operand | None) -> Ways:
        items = as_attribute(self.analysis.graph, found, place)
        fixed = sum(not isinstance(item, nodes.RUNS) for item in pattern.items)
        if not isinstance(items, list) or (len(items) != fixed and fixed == len(pattern.items)):
            message = f"wanted a constant list of {fixed}, found {show(items or found)}"
            return self.miss(Check.STRUCTURE, pattern.position, lambda: message)
        return self.sequence(pattern.items, items, place)

    def _equals(self, pattern: c.Equals, found: Any, place: Operand | None, wanted: Any) -> Ways:
        at, prefix = pattern.position, f"`{place.name}`: " if place else ""
        if place:
            self.current = place.node
        if isinstance(wanted, UnknownError):
            return self.miss(Check.OPERAND, at, lambda: f"{prefix}{wanted}")
        have = as_attribute(self.analysis.graph, found, place)
        if isinstance(found, Value):
            if isinstance(wanted, (int, float)):
                if fault := self._scalar_fault(found, place):
                    return self.miss(
                        Check.OPERAND, at, lambda: f"wanted {show(wanted)}, but {fault}"
                    )
                have = self._number(found)
            elif have is None and found.elements is not None and not found.doubtful:
                have = list(found.elements) if found.shape else found.elements[0]
            elif have is None:
                fault = constraints.why_not_constant(found)
                return self.miss(Check.OPERAND, at, lambda: f"wanted {show(wanted)}, but {fault}")
        same = same_operand(have, wanted, place, pattern.tolerance or self._slack(pattern))
        prefix = "" if isinstance(found, Value) and isinstance(wanted, (int, float)) else prefix
        return self.only_if(same, Check.OPERAND, at, lambda: prefix + unequal_numbers(wanted, have))

    def _slack(self, pattern: c.Pattern) -> float | None:
        return 0 if pattern in exact_parts(self.rule) else None

    def _scalar_fault(self, value: Value, place: Operand | None) -> str | None:
        if not value.is_constant:
            return constraints.why_not_constant(value)
        if not is_scalar(value) or value.dtype not in dtypes.NUMERIC:
            return f"{show(value)} has the shape {dims.show_shape(value.shape)}"
        return f"{show(value)} may raise the rank" if place and place.raises_rank(value) else None

    def _number(self, value: Value) -> float:
        return typed_number(self.analysis.graph.read(value).item(), value.dtype, value)

    def _capture(self, pattern: c.Capture, found: Any, place: Operand | None) -> Ways:
        variable, at = pattern.variable, pattern.position
        item, fault = self._convert(variable, found, place)
        if found is None and pattern.inner:
            fault = None
        if fault:
            message = fault
            if variable.kind is not c.Kind.SCALAR or variable in self.bindings:
                return self.miss(Check.STRUCTURE, at, lambda: message)
            stand_in = partial(self.bind, variable, typed_number(1, dtypes.FLOAT32))
            return in_turn([partial(self.miss, Check.TYPE, at, lambda: message), stand_in])
        if variable in self.bindings:
            earlier = self.bindings[variable]
            same = self._is_same(earlier, item, place, self._slack(pattern))
            describe: Callable[[], str] = partial(_differs, variable, earlier, item)
            if same and variable.kind is c.Kind.SCALAR and self._has_two_types(variable, item):
                same, describe = False, f"`{variable.name}` has two element types".__str__
            # Naming the outputs of a node binds them all, and has matched that node already.
            return self.only_if(same, Check.IDENTITY, at, describe)
        if not (pattern.inner or variable.constraint):
            return self.bind(variable, item)
        return self._bind_and_check(pattern, item, found, place)

    def _has_two_types(self, variable: c.Variable, item: Any) -> bool:
        """A scalar is a number and may, unless the rule asks for its type."""
        types = {getattr(number, "dtype", 0) for number in (self.bindings[variable], item)}
        return len(types - {0}) > 1 and walk.asks_type_of(self.rule, variable)

    def _bind_and_check(
        self, pattern: c.Capture, item: Any, found: Any, place: Operand | None
    ) -> Ways:
        variable, tensor = pattern.variable, item if isinstance(item, Value) else found
        self.bindings[variable] = item
        for _ in self.match(pattern.inner, found, place) if pattern.inner else (None,):
            if variable.constraint and isinstance(tensor, Value):
                yield from constrain(self, variable, tensor)
            else:
                yield
        del self.bindings[variable]

    def _convert(
        self, variable: c.Variable, found: Any, place: Operand | None
    ) -> tuple[Any, str | None]:
        """What was found, as this kind of variable holds it, or why it cannot."""
        kind, name = variable.kind, variable.name
        if found is None:
            allowed = variable.optional or kind is c.Kind.ATTR
            return None, None if allowed else f"`{name}` is absent; mark it with `?` to allow that"
        if kind is c.Kind.ATTR:
            item = as_attribute(self.analysis.graph, found, place)
            if item is None:
                return None, f"`{name}` must be known, and {constraints.why_not_constant(found)}"
            return item, constraints.attribute_fault(variable, item)
        if not isinstance(found, Value):
            # An attribute here is an input in another opset, so it counts as a constant.
            content = as_attribute(self.analysis.graph, found, None)
            if not isinstance(content, np.ndarray):
                if np.asarray(content).dtype.kind not in "iuf":
                    return None, f"`{name}` must be a tensor, found {show(content)}"
                data = place.node.inputs[0] if place and place.node.inputs else None
                like_data = (
                    data and data.dtype and place and place.name in ("constant_value", "min", "max")
                )
                dtype = data.dtype if data and like_data else conversions.natural_dtype(content)
                content = np.asarray(content).astype(dtypes.to_numpy(dtype))
            found = self.analysis.constant(content)
        if kind is not c.Kind.SCALAR:
            return found, None
        fault = self._scalar_fault(found, place) or constraints.type_fault(variable, found)
        return (
            (None, f"`{name}` must be a scalar, but {fault}")
            if fault
            else (self._number(found), None)
        )

    def _is_same(
        self, earlier: Any, item: Any, place: Operand | None = None, slack: float | None = None
    ) -> bool:
        if isinstance(earlier, Value) and isinstance(item, Value):
            return earlier is item or same_constant(self.analysis.graph, earlier, item)
        if getattr(earlier, "source", None) and getattr(item, "source", None):
            return bool(earlier == item)
        return same_operand(item, earlier, place, slack)


def _differs(variable: c.Variable, earlier: Any, item: Any) -> str:
    return f"`{variable.name}` is {show(earlier)} in one place and {show(item)} in another"


def _at_output(pattern: c.Pattern, place: int) -> c.Pattern:
    """The pattern for another output of the same node."""
    if isinstance(pattern, c.Shared):
        return replace(pattern, inner=_at_output(pattern.inner, place))
    assert isinstance(pattern, c.OpPattern)
    return replace(pattern, output=place)
