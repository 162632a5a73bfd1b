"""Computing the expressions of a rule from what its match has bound."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import Diagnostic
from rewrite_dsl.errors import RuleError
from rewrite_dsl.evaluation import (
    calculation,
    constraints,
    functions,
    tensor_arithmetic,
    user_operators,
)
from rewrite_dsl.evaluation.allowance import Cost
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.node_arithmetic import Nodes, is_tensor
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import limits, walk
from rewrite_dsl.language.primitives import PRIMITIVES, Reads
from rewrite_dsl.language.unclear import ARRAY_ASSUMED
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.operators.attributes import AttributeReference

Bindings = dict[c.Variable, Any]

_UNREAD = frozenset(name for name, row in PRIMITIVES.items() if row.reads is Reads.FACTS)
_PICKING = ("index", "len", "slice")  # these need not go through their first argument
_FAULTS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    dims.TooComplexError,
)
_EMPTY: dict[c.Kind, Any] = {c.Kind.INPUTS: [], c.Kind.ATTRS: {}}


class _AnyNameError(Exception):
    """In a trial, a condition on a node's name or metadata counts as true."""


def _is_spread(part: c.Expression) -> bool:
    return isinstance(part, c.Apply) and part.function == "*" and len(part.arguments) == 1


class Evaluator:
    """A variable that is not bound is absent, or with `waits` raises `constraints.UnboundError`.

    Whatever cannot be computed, for lack of knowledge or from a fault such as a division by zero,
    raises `UnknownError`. Passing a limit raises `RuleError`.
    """

    def __init__(
        self,
        bindings: Bindings,
        lets: Mapping[c.Variable, c.Expression],
        builder: Builder,
        *,
        waits: bool = False,
        subject: Node | None = None,
        roots: int = 0,
        in_assume: bool = False,
    ) -> None:
        """`subject` is the node that a target asks about. `roots` counts those of a match."""
        self.subject, self._roots, self._in_assume = subject, roots, in_assume
        self._conditions = 0
        self.bindings = bindings
        self.builder = builder
        self._lets = lets
        self._waits = waits
        self._computed: Bindings = {}
        self.cost = Cost(bindings)

    def value(self, expression: c.Expression) -> Any:
        if isinstance(expression, c.Constant):
            return expression.value
        if isinstance(expression, c.Reference) and expression.variable.kind is not c.Kind.COMPUTED:
            return self._variable(expression.variable)
        try:
            if isinstance(expression, c.Reference):
                item = self._variable(expression.variable)
                # In a loop it is counted where it is gone through, so that `rows[i]` is cheap.
                return item if self.cost.loops else self.cost.result(item)
            if isinstance(expression, c.Build):
                return self.cost.result(self._build(expression))
            if isinstance(expression, c.Comprehension):
                return self.cost.result(self._comprehension(expression))
            return self.cost.result(self._apply(expression))
        except calculation.LimitError as error:
            raise RuleError([Diagnostic(expression.position, str(error))]) from None
        except _FAULTS as error:
            raise UnknownError(f"line {expression.position.line} fails: {error}") from None

    def contents(self, item: Any) -> Any:
        """The same, with each constant as an array."""
        if isinstance(item, list):
            return [self.contents(part) for part in item]
        if isinstance(item, AttributeReference):
            raise UnknownError(f"`{item.name}` depends on the function's caller")
        if not isinstance(item, Value):
            return item
        if not item.is_constant:
            raise UnknownError(f"{show(item) if item.name else 'a new value'} is not a constant")
        return self.builder.graph.read(item)

    def holds(self, condition: c.Expression) -> bool:
        """Raises `UnknownError` where that is not known."""
        try:
            return self._truth(condition)
        except _AnyNameError:
            return True

    def _truth(self, condition: c.Expression) -> bool:
        self._conditions += 1
        try:
            item = self.contents(self.value(condition))
            if self._in_assume and isinstance(item, np.ndarray) and item.size != 1:
                raise RuleError([Diagnostic(condition.position, ARRAY_ASSUMED)])
            return calculation.truth(item)
        finally:
            self._conditions -= 1

    def describe(self, condition: c.Expression) -> str:
        """The values behind a condition, for a message."""
        parts = walk.expressions([condition], {})
        variables = dict.fromkeys(p.variable for p in parts if isinstance(p, c.Reference))
        shown = []
        for variable in (v for v in variables if v.kind is not c.Kind.ITEM):
            try:
                item = self._variable(variable)
            except (UnknownError, InvalidError, constraints.UnboundError):
                continue
            if isinstance(item, Value) and item.is_constant and item.array is not None:
                item = item.array
            text = dims.show_shape(item.shape) if isinstance(item, Value) else show(item)
            shown.append(f"{variable.name} {'has' if isinstance(item, Value) else 'is'} {text}")
        return ", ".join(shown)

    def _variable(self, variable: c.Variable) -> Any:
        if variable.kind is c.Kind.COMPUTED:
            if variable not in self._computed:
                item = self.value(self._lets[variable])
                self._constrain(variable, item)
                self._computed[variable] = item
            return self._computed[variable]
        item = self.bindings.get(variable)
        if item is not None:
            return item
        if self._waits and variable not in self.bindings:
            raise constraints.UnboundError(variable)
        return self.value(variable.default) if variable.default else _EMPTY.get(variable.kind)

    def _constrain(self, variable: c.Variable, item: Any) -> None:
        if variable.constraint is None or item is None:
            return
        is_run = isinstance(item, list) and item and all(isinstance(v, Value) for v in item)
        for part in item if is_run else [item]:
            tensor = self.builder.tensor(part, 0)
            constraints.require(variable, tensor, self.bindings, self.value)

    def _spread(self, expressions: Iterable[c.Expression]) -> list[Any]:
        items: list[Any] = []
        for part in expressions:
            if isinstance(part, c.Apply) and _is_spread(part):
                run = self.value(part.arguments[0])
                items += run if isinstance(run, list | str) else self.contents(run).tolist()
            else:
                items.append(self.value(part))
            calculation.check_length(len(items))
        return items

    def _apply(self, call: c.Apply) -> Any:
        name, parts = call.function, call.arguments
        if call.host:
            return self._call_host(call)
        if name == "and":
            return calculation.every(self.holds, zip(parts))
        if name == "or":
            return not calculation.every(lambda part: not self.holds(part), zip(parts))
        if name == "not":
            return not self._truth(parts[0])
        if name == "if":
            return self.value(parts[1] if self.holds(parts[0]) else parts[2])
        if name == "known":
            return self._is_known(parts[0])
        if name == "present":
            return self._is_present(parts[0])
        arguments = self._spread(parts)
        self.cost.reading(arguments[name in _PICKING :])
        if name == "list":
            calculation.weight(arguments)
            return arguments
        if name in functions.CONTEXTUAL:
            return functions.CONTEXTUAL[name](self, *arguments)
        if name in _UNREAD:
            is_label = name in ("metadata", "name") and not isinstance(arguments[0], str)
            if is_label and self.builder.target.is_trial and self._conditions:
                raise _AnyNameError
            return functions.PURE[name](*arguments)
        return self._compute(name, arguments)

    def _comprehension(self, loop: c.Comprehension) -> list[Any]:
        members, results = functions.rows(self.value(loop.source), self.contents), []
        self.cost.loops += 1
        try:
            for member in members:
                self.cost.round()
                parts = [member] if len(loop.items) == 1 else functions.rows(member, self.contents)
                self.bindings.update(zip(loop.items, parts, strict=True))
                for variable in loop.lets:
                    self._computed.pop(variable, None)
                if loop.condition is None or self.holds(loop.condition):
                    results.append(self.value(loop.body))
                    self.cost.reading(r for r in results[-1:] if isinstance(r, list | str))
        finally:
            self.cost.loops -= 1
            for variable in loop.items:
                self.bindings.pop(variable, None)
        calculation.weight(results)
        return results

    def _compute(self, name: str, arguments: list[Any]) -> Any:
        """For what reads the contents of its arguments."""
        if self.cost.loops:
            values = (a for a in arguments[name in _PICKING :] if isinstance(a, Value))
            self.cost.reading(self.contents(value) for value in values if value.is_constant)
        if items := tensor_arithmetic.operands(name, arguments, is_tensor):
            return Nodes(self.builder, wraps=not self._in_assume).compute(name, items)
        # A condition has no use for a node, and can say which operand is not a constant.
        may_build = name in calculation.COMPARISONS and not self._conditions
        if may_build and any(isinstance(a, Value) and not a.is_constant for a in arguments):
            nodes = Nodes(self.builder, wraps=True)
            return tensor_arithmetic.comparison(nodes, name, *map(nodes.operand, arguments))
        # A list of tensors can be joined and indexed without knowing what they hold.
        keeps = name in ("+", "*", "index", "slice") and isinstance(arguments[0], list)
        arguments = [a if keeps and isinstance(a, list) else self.contents(a) for a in arguments]
        if name not in ("index", "slice"):  # NumPy misreads the narrow types
            arguments = [dtypes.widened(argument) for argument in arguments]
        return functions.PURE[name](*arguments)

    def _is_known(self, expression: c.Expression) -> bool:
        try:
            self.contents(self.value(expression))
        except UnknownError:
            return False
        return True

    def _is_present(self, expression: c.Expression) -> bool:
        if not isinstance(expression, c.Reference):
            return self.value(expression) is not None
        variable = expression.variable
        if variable.kind is c.Kind.COMPUTED:
            return self._is_present(self._lets[variable])
        self._variable(variable)
        item = self.bindings.get(variable)
        return bool(item) if variable.kind in _EMPTY else item is not None

    def _call_host(self, call: c.Apply) -> Any:
        assert call.host is not None
        arguments = self.contents(self._spread(call.arguments))
        self.cost.reading(arguments)
        if not functions.is_static([a for a in arguments if a is not None]):
            raise UnknownError(
                f"an argument of `{call.function}` is not known until the model runs"
            )
        try:
            result = call.host(*arguments)
        except Exception as error:
            message = f"host function `{call.function}` raised {type(error).__name__}: {error}"
            raise RuleError([Diagnostic(call.position, message)]) from error
        if isinstance(result, np.generic):
            return result.item()
        return list(result) if isinstance(result, tuple) else result

    def _build(self, call: c.Build) -> Any:
        operands = dict(self._variable(call.attrs)) if call.attrs else {}
        operands |= {name: self._operand(part) for name, part in call.operands}
        parts = [[part] if _is_spread(part) else part for part in call.variadic]
        runs = [self._spread(p) if isinstance(p, list) else [self._operand(p)] for p in parts]
        variadic = [item for run in runs for item in run if item is not None]
        self.cost.node([*operands.values(), variadic])
        if call.definition:
            given = operands | {
                p.name: variadic for p in call.definition.parameters if p.kind is c.Kind.INPUTS
            }
            outputs = user_operators.call(self.builder, call.definition, given, Evaluator)
        else:
            count = call.outputs or self._run_length(call.op, operands)
            outputs = self.builder.node(call.op, operands, variadic, count)
        return outputs[0] if call.outputs == 1 else outputs

    def _run_length(self, op: str, operands: dict[str, Any]) -> int:
        """How many outputs a node has, if the rule takes them as a run."""
        signature = schemas.signature(op)
        sizes, count = operands.get("split"), operands.pop("num_outputs", None)
        if sizes is not None:
            count = functions.length(sizes)
        most = signature and signature.most_outputs
        if count is None:
            count = min(self._roots, most or self._roots) or most
        elif isinstance(count, Value | np.ndarray):
            count = self.contents(count).item()
        if not isinstance(count, int) or count < 1:
            raise UnknownError(f"how many outputs this `{op}` has is not known")
        if count > limits.ROUNDS:
            raise calculation.LimitError(
                f"`{op}` has more outputs than the limit of {limits.ROUNDS:,}"
            )
        return count

    def _operand(self, expression: c.Expression) -> Any:
        """A default such as the 0 of `b: const [M] = 0` fills the declared shape."""
        item = self.value(expression)
        variable = expression.variable if isinstance(expression, c.Reference) else None
        declared = variable.constraint.shape if variable and variable.constraint else None
        if not declared or not isinstance(item, int | float):
            return item
        sizes = [None if isinstance(s, c.Anything | c.Run) else self.value(s) for s in declared]
        if dims.is_static(sizes):
            for size in reversed(sizes):
                item = calculation.calculate("*", [item], size)
        return item
