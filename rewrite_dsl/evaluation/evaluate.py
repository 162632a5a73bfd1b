"""Computing the expressions of a rule from what its match has bound."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import Diagnostic
from rewrite_dsl.errors import RuleError, RuleLimitError
from rewrite_dsl.evaluation import (
    calculation,
    constraints,
    functions,
    tensor_arithmetic,
    user_operators,
)
from rewrite_dsl.evaluation.allowance import Allowance
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.functions import Reads
from rewrite_dsl.evaluation.interpreter import Interpreter, Step, UnboundError
from rewrite_dsl.evaluation.node_arithmetic import BuiltTensors, is_tensor
from rewrite_dsl.evaluation.numbers import Axis, Exact, Rounded, show
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import limits, walk
from rewrite_dsl.language.vocabulary import ARRAY_ASSUMED
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.operators.attributes import AttributeReference

Bindings = dict[c.Variable, Any]

_FAULTS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    dims.TooComplexError,
)
# What holds no constant, and counts against no limit.
_PLAIN = frozenset({bool, int, float, str, type(None), dims.Poly, Axis, Exact, Rounded})


class _AnyNameError(Exception):
    """In a trial, a condition on a node's name or metadata counts as true."""


class Evaluator:
    """A variable that is not bound is absent, or with `waits` raises `UnboundError`.

    Whatever cannot be computed, for lack of knowledge or from a fault such as a division by zero,
    raises `UnknownError`. Passing a limit raises `RuleError`.
    """

    measures: Mapping[str, Callable[[], float]] = {}  # of the subject, in a `cost`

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
        self.subject, self.roots, self.in_assume = subject, roots, in_assume
        self.conditions = 0  # that are being judged
        self.outside_let = 0  # how many of those lie around the `let` that is being computed
        self.bindings = bindings
        self.builder = builder
        self.lets = lets
        self.waits = waits
        self.computed: Bindings = {}
        self.allowance = Allowance(bindings)

    def value(self, expression: c.Expression) -> Any:
        return _CONCRETE.step(expression)(self)

    def contents(self, item: Any) -> Any:
        """The same, with each constant as an array."""
        if isinstance(item, list):
            is_plain = _PLAIN.issuperset(map(type, item))
            return list(item) if is_plain else [self.contents(part) for part in item]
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
            return self.truth(condition)
        except _AnyNameError:
            return True

    def truth(self, condition: c.Expression) -> bool:
        self.conditions += 1
        try:
            item = _CONCRETE.step(condition)(self)
            if type(item) is bool:
                return item
            item = self.contents(item)
            if self.in_assume and isinstance(item, np.ndarray) and item.size != 1:
                raise RuleError([Diagnostic(condition.position, ARRAY_ASSUMED)])
            return calculation.truth(item)
        finally:
            self.conditions -= 1

    def describe(self, condition: c.Expression) -> str:
        """The values behind a condition, for a message."""
        parts = walk.expressions([condition], {})
        variables = dict.fromkeys(p.variable for p in parts if isinstance(p, c.Reference))
        shown = []
        for variable in (v for v in variables if v.kind is not c.Kind.ITEM):
            try:
                item = self.value(c.Reference(condition.position, variable))
            except (UnknownError, InvalidError, UnboundError):
                continue
            if isinstance(item, Value) and item.is_constant and item.array is not None:
                item = item.array
            text = dims.show_shape(item.shape) if isinstance(item, Value) else show(item)
            shown.append(f"{variable.name} {'has' if isinstance(item, Value) else 'is'} {text}")
        return ", ".join(shown)

    def rounds(self, loop: c.Comprehension) -> list[Any]:
        members, results = functions.rows(self.value(loop.source), self.contents), []
        self.allowance.loops += 1
        try:
            for member in members:
                self.allowance.round()
                parts = [member] if len(loop.items) == 1 else functions.rows(member, self.contents)
                self.bindings.update(zip(loop.items, parts, strict=True))
                for variable in loop.lets:
                    self.computed.pop(variable, None)
                if loop.condition is None or self.holds(loop.condition):
                    results.append(self.value(loop.body))
                    self.allowance.reading(r for r in results[-1:] if isinstance(r, (list, str)))
        finally:
            self.allowance.loops -= 1
            for variable in loop.items:
                self.bindings.pop(variable, None)
        calculation.weight(results)
        return results

    def run_length(self, op: str, operands: dict[str, Any]) -> int:
        """How many outputs a node has, if the rule takes them as a run."""
        signature = schemas.signature(op)
        sizes, count = operands.get("split"), operands.pop("num_outputs", None)
        if sizes is not None:
            count = functions.length(sizes)
        most = signature and signature.most_outputs
        if count is None:
            count = min(self.roots, most or self.roots) or most
        elif isinstance(count, (Value, np.ndarray)):
            count = self.contents(count).item()
        if not isinstance(count, int) or count < 1:
            raise UnknownError(f"how many outputs this `{op}` has is not known")
        if count > limits.ROUNDS:
            raise calculation.LimitError(
                f"`{op}` has more outputs than the limit of {limits.ROUNDS:,}"
            )
        return count

    def count(self, arguments: list[Any]) -> None:
        """Of arguments whose contents are about to be read."""
        if self.allowance.loops:
            constants = (a for a in arguments if isinstance(a, Value) and a.is_constant)
            self.allowance.reading([*arguments, *map(self.contents, constants)])


class _Concrete(Interpreter[Evaluator]):
    def compile(self, expression: c.Expression) -> Step[Evaluator]:
        """With the limits, and with a fault as a value that is not known."""
        step, at = super().compile(expression), expression.position
        is_let = isinstance(expression, c.Reference) and expression.variable.kind is c.Kind.COMPUTED
        if isinstance(expression, (c.Constant, c.Reference)) and not is_let:
            return step

        def limited(on: Evaluator) -> Any:
            try:
                item = step(on)
                # In a loop a let is counted where it is gone through, so that `rows[i]` is cheap.
                if type(item) not in _PLAIN and not (is_let and on.allowance.loops):
                    on.allowance.result(item)
                return item
            except calculation.LimitError as error:
                raise RuleLimitError([Diagnostic(at, str(error))]) from None
            except _FAULTS as error:
                raise UnknownError(f"line {at.line} fails: {error}") from None

        return limited

    def variable(self, on: Evaluator, variable: c.Variable) -> Any:
        item = on.bindings.get(variable)
        return self.default(on, variable) if item is None else item

    def let(self, on: Evaluator, variable: c.Variable) -> Any:
        if variable not in on.computed:
            # It has one value, whether a condition or a replacement reads it first.
            outer, on.outside_let = on.outside_let, on.conditions
            try:
                item = on.value(on.lets[variable])
            finally:
                on.outside_let = outer
            if variable.constraint and item is not None:
                is_run = isinstance(item, list) and item and all(isinstance(v, Value) for v in item)
                for part in item if is_run else [item]:
                    constraints.check(variable, on.builder.tensor(part, 0), on.bindings, on.value)
            on.computed[variable] = item
        return on.computed[variable]

    def connective(self, parts: Sequence[c.Expression], *, decisive: bool) -> Step[Evaluator]:
        return lambda on: calculation.decided(map(on.holds, parts), decisive=decisive)

    def negation(self, part: c.Expression) -> Step[Evaluator]:
        return lambda on: not on.truth(part)

    def conditional(self, call: c.Apply) -> Step[Evaluator]:
        test, then, otherwise = call.arguments
        return lambda on: on.value(then if on.holds(test) else otherwise)

    def comprehension(self, loop: c.Comprehension) -> Step[Evaluator]:
        return lambda on: on.rounds(loop)

    def question(
        self, key: str, usual: c.Expression, arguments: Step[Evaluator]
    ) -> Step[Evaluator]:
        def ask(on: Evaluator) -> bool:
            owner = on.builder.target.answering(key)
            return answer(owner, key, arguments(on), on.builder) if owner else on.truth(usual)

        return ask

    def is_known(self, on: Evaluator, compute: Step[Evaluator]) -> bool:
        try:
            on.contents(compute(on))
        except UnknownError:
            return False
        return True

    def extend(self, on: Evaluator, items: list[Any], run: Any) -> None:
        items += run if isinstance(run, (list, str)) else on.contents(run).tolist()
        calculation.check_length(len(items))

    def filled(self, on: Evaluator, item: Any, sizes: Sequence[Step[Evaluator]]) -> Any:
        shape = [size(on) for size in sizes] if isinstance(item, (int, float)) else []
        for size in reversed(shape) if dims.is_static(shape) else ():
            item = calculation.calculate("*", [item], size)
        return item

    def node(
        self, on: Evaluator, call: c.Build, named: dict[str, Any], run: list[Any]
    ) -> list[Any]:
        on.allowance.node([*named.values(), run])
        if own := call.definition:
            named |= {p.name: run for p in own.parameters if p.kind is c.Kind.INPUTS}
            return user_operators.call(on.builder, own, named, Evaluator)
        return on.builder.node(call.op, named, run, call.outputs or on.run_length(call.op, named))

    def is_tensor(self, item: Any) -> bool:
        return is_tensor(item)

    def on_tensors(self, on: Evaluator, name: str, items: list[Any]) -> Any:
        on.count(items)
        return BuiltTensors(on.builder, wraps=not on.in_assume).compute(name, items)

    def function(self, call: c.Apply) -> Callable[[Evaluator, list[Any]], Any]:
        name = call.function
        if call.host:
            return partial(_call_host, call)
        row = functions.PRIMITIVES.get(name) or functions.OPERATORS[name]
        if row.reads is Reads.CONTENTS:
            return partial(_on_contents, name, row.compute)

        def compute(on: Evaluator, arguments: list[Any]) -> Any:
            if on.allowance.loops:
                on.allowance.reading(arguments[name == "len" :])
            is_label = name in ("metadata", "name") and not isinstance(arguments[0], str)
            if is_label and on.builder.target.is_trial and on.conditions:
                raise _AnyNameError
            if row.reads is Reads.FACTS:
                return row.compute(*arguments)
            return row.compute(on, *arguments)

        return compute


_CONCRETE = _Concrete()


def answer(owner: c.TargetDeclaration, key: str, arguments: list[Any], builder: Builder) -> bool:
    """What a target says to a question. Raises `UnknownError` where that is not known."""
    said = owner.answers[key]
    bindings = dict(zip(said.parameters, arguments, strict=True))
    return Evaluator(bindings, owner.lets, builder).truth(said.value)


def _on_contents(
    name: str, compute: Callable[..., Any], on: Evaluator, arguments: list[Any]
) -> Any:
    picks = name in ("index", "slice")  # these need not go through their first argument
    if on.allowance.loops:
        on.count(arguments[picks:])
    is_listed = picks and type(arguments[0]) is list
    if _PLAIN.issuperset(map(type, arguments[is_listed:])):  # most calls, and nothing is to be read
        return compute(*arguments)
    # A condition has no use for a node, and can say which operand is not a constant.
    may_build = name in calculation.COMPARISONS and on.conditions == on.outside_let
    if may_build and any(isinstance(a, Value) and not a.is_constant for a in arguments):
        nodes = BuiltTensors(on.builder, wraps=True)
        return tensor_arithmetic.comparison(nodes, name, *map(nodes.operand, arguments))
    # A list of tensors can be joined and indexed without knowing what they hold.
    keeps = (picks or name in ("+", "*")) and isinstance(arguments[0], list)
    arguments = [a if keeps and isinstance(a, list) else on.contents(a) for a in arguments]
    # NumPy misreads the narrow types.
    return compute(*(arguments if picks else map(dtypes.widened, arguments)))


def _call_host(call: c.Apply, on: Evaluator, given: list[Any]) -> Any:
    assert call.host is not None
    arguments = on.contents(given)
    on.allowance.reading(arguments)
    if not functions.is_static([a for a in arguments if a is not None]):
        raise UnknownError(f"an argument of `{call.function}` is not known until the model runs")
    try:
        result = call.host(*arguments)
    except Exception as error:
        message = f"host function `{call.function}` raised {type(error).__name__}: {error}"
        raise RuleError([Diagnostic(call.position, message)]) from error
    if isinstance(result, np.generic):
        return result.item()
    return list(result) if isinstance(result, tuple) else result
