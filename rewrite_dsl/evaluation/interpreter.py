"""The one reader of expressions. The engine runs it on values, and the prover on formulas.

It turns an expression into a function once. What is the same for both is here: names, defaults,
spreading, operands, and which calls are arithmetic on tensors. A subclass supplies the rest.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from rewrite_dsl.evaluation import tensor_arithmetic
from rewrite_dsl.language import checked as c

_EMPTY: dict[c.Kind, Any] = {c.Kind.INPUTS: [], c.Kind.ATTRS: {}}
_MOST_REMEMBERED = 100_000


class UnboundError(Exception):
    """An expression reads a variable that the match may still bind."""

    def __init__(self, variable: c.Variable) -> None:
        self.variable = variable


class Names(Protocol):
    """What an expression is computed on. Unless it `waits`, what is not bound is absent."""

    @property
    def bindings(self) -> Mapping[c.Variable, Any]: ...
    @property
    def lets(self) -> Mapping[c.Variable, c.Expression]: ...
    @property
    def waits(self) -> bool: ...


S = TypeVar("S", bound=Names)
Step = Callable[[S], Any]


class Interpreter(ABC, Generic[S]):
    def __init__(self) -> None:
        self._steps: dict[c.Expression, Step[S]] = {}

    def step(self, expression: c.Expression) -> Step[S]:
        found = self._steps.get(expression)
        if found is None:
            if len(self._steps) > _MOST_REMEMBERED:
                self._steps.clear()
            found = self._steps[expression] = self.compile(expression)
        return found

    def compile(self, expression: c.Expression) -> Step[S]:
        match expression:
            case c.Constant(value=item):
                return lambda _: item
            case c.Reference(variable=variable):
                read = self.let if variable.kind is c.Kind.COMPUTED else self.variable
                return lambda on: read(on, variable)
            case c.Build():
                return self._build(expression)
            case c.Comprehension():
                return self.comprehension(expression)
            case c.Apply(function="and" | "or" as word, arguments=parts):
                return self.connective(parts, decisive=word == "or")
            case c.Apply(function="not", arguments=[part]):
                return self.negation(part)
            case c.Apply(function="if"):
                return self.conditional(expression)
            case c.Apply(function="question", arguments=[key, usual, *given], host=None):
                assert isinstance(key, c.Constant)
                return self.question(key.value, usual, self._listed(given, self.step))
            case c.Apply(function="known", arguments=[part], host=None):
                return lambda on: self.is_known(on, self.step(part))
            case c.Apply(function="present", arguments=[part], host=None):
                return lambda on: self.is_present(on, part)
        return self._call(expression)

    def default(self, on: S, variable: c.Variable) -> Any:
        """What a variable stands for if nothing is bound to it."""
        if on.waits and variable not in on.bindings:
            raise UnboundError(variable)
        return self.step(variable.default)(on) if variable.default else _EMPTY.get(variable.kind)

    def is_present(self, on: S, expression: c.Expression) -> bool:
        if not isinstance(expression, c.Reference):
            return self.step(expression)(on) is not None
        variable = expression.variable
        if variable.kind is c.Kind.COMPUTED:
            return self.is_present(on, on.lets[variable])
        if on.waits and variable not in on.bindings:
            raise UnboundError(variable)
        item = on.bindings.get(variable)
        return bool(item) if variable.kind in _EMPTY else item is not None

    def _call(self, call: c.Apply) -> Step[S]:
        name, function = call.function, self.function(call)
        arguments = self._listed(call.arguments, self.step)
        if call.host or name not in tensor_arithmetic.NAMES:
            return lambda on: function(on, arguments(on))

        def compute(on: S) -> Any:
            given = arguments(on)
            items = tensor_arithmetic.operands(name, given, self.is_tensor)
            return self.on_tensors(on, name, items) if items else function(on, given)

        return compute

    def _listed(
        self, parts: Sequence[c.Expression], each: Callable[[c.Expression], Step[S]]
    ) -> Step[S]:
        """Arguments or the items of a list, with `*items` spread."""
        steps: list[tuple[bool, Step[S]]] = []
        for part in parts:
            if isinstance(part, c.Apply) and part.function == "*" and len(part.arguments) == 1:
                steps.append((True, self.step(part.arguments[0])))
            else:
                steps.append((False, each(part)))
        # Most calls have one or two arguments, and a loop would cost more than the call.
        match steps:
            case [(False, only)]:
                return lambda on: [only(on)]
            case [(False, first), (False, second)]:
                return lambda on: [first(on), second(on)]

        def compute(on: S) -> list[Any]:
            items: list[Any] = []
            for is_run, step in steps:
                if is_run:
                    self.extend(on, items, step(on))
                else:
                    items.append(step(on))
            return items

        return compute

    def _build(self, call: c.Build) -> Step[S]:
        operands = [(name, self._operand(part)) for name, part in call.operands]
        variadic = self._listed(call.variadic, self._operand)

        def compute(on: S) -> Any:
            named = dict(self.variable(on, call.attrs)) if call.attrs else {}
            named |= {name: step(on) for name, step in operands}
            run = [item for item in variadic(on) if item is not None]
            outputs = self.node(on, call, named, run)
            return outputs[0] if call.outputs == 1 else outputs

        return compute

    def _operand(self, expression: c.Expression) -> Step[S]:
        """A default such as the 0 of `b: const [M] = 0` fills the declared shape."""
        compute = self.step(expression)
        variable = expression.variable if isinstance(expression, c.Reference) else None
        declared = variable.constraint.shape if variable and variable.constraint else None
        sizes = [self.step(n) for n in declared or () if not isinstance(n, c.Anything | c.Run)]
        if not declared or len(sizes) < len(declared):
            return compute
        return lambda on: self.filled(on, compute(on), sizes)

    # What is not known stops the engine, and is a formula to the prover. So these differ.

    @abstractmethod
    def connective(self, parts: Sequence[c.Expression], *, decisive: bool) -> Step[S]:
        """One part that is `decisive` is enough, even if the others cannot be computed."""

    @abstractmethod
    def negation(self, part: c.Expression) -> Step[S]: ...
    @abstractmethod
    def conditional(self, call: c.Apply) -> Step[S]: ...
    @abstractmethod
    def comprehension(self, loop: c.Comprehension) -> Step[S]: ...
    @abstractmethod
    def question(self, key: str, usual: c.Expression, arguments: Step[S]) -> Step[S]: ...
    @abstractmethod
    def function(self, call: c.Apply) -> Callable[[S, list[Any]], Any]: ...
    @abstractmethod
    def is_known(self, on: S, compute: Step[S]) -> Any: ...
    @abstractmethod
    def variable(self, on: S, variable: c.Variable) -> Any: ...
    @abstractmethod
    def let(self, on: S, variable: c.Variable) -> Any: ...
    @abstractmethod
    def extend(self, on: S, items: list[Any], run: Any) -> None: ...
    @abstractmethod
    def filled(self, on: S, item: Any, sizes: Sequence[Step[S]]) -> Any: ...
    @abstractmethod
    def node(self, on: S, call: c.Build, named: dict[str, Any], run: list[Any]) -> list[Any]: ...
    @abstractmethod
    def is_tensor(self, item: Any) -> bool: ...
    @abstractmethod
    def on_tensors(self, on: S, name: str, items: list[Any]) -> Any: ...
