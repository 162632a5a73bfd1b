"""What a sketch has settled so far, as the engine's evaluator sees it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import onnx

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.equality import with_types
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.functions import PRIMITIVES, Reads
from rewrite_dsl.evaluation.numbers import typed_number
from rewrite_dsl.graph.core import Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes, schemas, targets
from rewrite_dsl.runtime import sessions
from rewrite_dsl.targets.target import Target
from rewrite_dsl.verification.generate.nodes import SketchValue
from rewrite_dsl.verification.generate.spelling import Argument, Spelling

_SETTINGS = (name for name, row in PRIMITIVES.items() if row.reads is Reads.SETTING)
_CONTEXTUAL = ("*", "question", *_SETTINGS)


@dataclass(eq=False)
class _Same:
    """Equal only for the very same array."""

    array: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.array is other.array


class Bindings:
    def __init__(self, spelling: Spelling, opset: int, target: str) -> None:
        self.spelling = spelling
        self._builder = _builder(opset, target, spelling.rule.declarations.targets)
        self.numbers: dict[c.Variable, Any] = {}  # attributes and sizes
        self.tensors: dict[Argument, SketchValue | None] = {}  # None for an absent operand
        self.attributes: dict[Hashable, dict[str, Argument]] = {}  # the members of each `**attrs`
        self._lets: dict[c.Variable, tuple[Any, Any]] = {}  # each with the state that it came of

    @cached_property
    def own_calls(self) -> Builder:
        """Builds the calls of the author's own operators, and collects their functions."""
        shared = self._builder
        builder = Builder(shared.analysis, shared.scope, shared.target)
        builder.is_free = not shared.target.extends_built_in  # it need not support what is matched
        return builder

    def variables(self, expression: c.Expression) -> tuple[c.Variable, ...]:
        return _variables(expression, self.spelling.rule)

    def unbound(self, expression: c.Expression) -> list[c.Variable]:
        """The variables in `expression` that the match binds, and has not bound yet."""
        return [variable for variable in self.variables(expression) if self._is_open(variable)]

    def _is_open(self, variable: c.Variable) -> bool:
        if variable in self.spelling.terms:
            return self.spelling.terms[variable] not in self.tensors
        if variable in self.spelling.runs:
            return any(map(self._is_open, self.spelling.runs[variable]))
        binds = variable in self.spelling.numbers or variable.kind in (c.Kind.DIM, c.Kind.DIMS)
        return binds and variable not in self.numbers

    def holds(self, condition: c.Expression) -> bool:
        try:
            with self._evaluator(condition) as evaluator:
                return evaluator.holds(condition)
        except (UnknownError, InvalidError):
            return False

    def evaluate(self, expression: c.Expression) -> Any:
        """Numbers, lists and arrays. Raises `UnknownError`."""
        if isinstance(expression, c.Constant):
            return expression.value
        try:
            with self._evaluator(expression) as evaluator:
                return evaluator.contents(evaluator.value(expression))
        except InvalidError as error:
            raise UnknownError(str(error)) from None

    @contextmanager
    def _evaluator(self, expression: c.Expression) -> Iterator[Evaluator]:
        """A `let` is kept until what it reads changes, as a repair asks for it again and again."""
        rule = self.spelling.rule
        bindings = {variable: self._bound(variable) for variable in self.variables(expression)}
        if _reads_attributes(expression, rule):
            for variable, value in bindings.items():
                term = self.spelling.terms.get(variable)
                if term and (tensor := self.tensors.get(term)) and tensor.node:
                    value.producer = tensor.node.as_node()
        self._builder.readers_seen.clear()
        evaluator = Evaluator(bindings, rule.lets, self._builder)
        lets = _lets(expression, rule)
        states = {variable: self._state(variable) for variable in bindings} if lets else {}
        current = {let: [states[variable] for variable in read] for let, read in lets.items()}
        for let, (state, value) in self._lets.items():
            if current.get(let) == state:
                evaluator.computed[let] = value
        try:
            yield evaluator
        finally:
            computed = current.keys() & evaluator.computed.keys()
            self._lets |= {let: (current[let], evaluator.computed[let]) for let in computed}

    def _state(self, variable: c.Variable) -> Any:
        if variable in self.spelling.runs:
            return [*map(self._state, self.spelling.runs[variable])]
        if variable not in self.spelling.terms:
            return repr(self.numbers.get(variable))
        tensor = self.tensors.get(self.spelling.terms[variable])
        return tensor and (tensor, tensor.constant, _Same(tensor.data))

    def _bound(self, variable: c.Variable) -> Any:
        if variable in self.spelling.runs:
            return [*map(self._bound, self.spelling.runs[variable])]
        if variable not in self.spelling.terms:
            return with_types(self.numbers.get(variable), dtypes.FLOAT32)
        value = self._value(self.spelling.terms[variable])
        if (
            variable.kind is c.Kind.SCALAR
            and value
            and value.array is not None
            and value.array.size == 1
        ):
            return typed_number(value.array.item(), value.dtype, value)
        return value

    def _value(self, term: Argument) -> Value | None:
        tensor = self.tensors.get(term)
        return tensor.as_value() if tensor else None


def closed_value(expression: c.Expression, rule: c.Rule) -> Any:
    """What an expression comes to if it reads nothing of a match. Raises `UnknownError`."""
    if isinstance(expression, c.Constant):
        return expression.value
    parts = walk.expressions([expression], rule.lets)
    if _variables(expression, rule) or any(
        isinstance(x, c.Build) or _needs_context(x) for x in parts
    ):
        raise UnknownError("it depends on the model")
    try:
        return Evaluator({}, rule.lets, _builder(schemas.OLDEST_OPSET, targets.DEFAULT)).value(
            expression
        )
    except InvalidError as error:
        raise UnknownError(str(error)) from None


def _needs_context(part: c.Expression) -> bool:
    return isinstance(part, c.Apply) and (part.function in _CONTEXTUAL or part.host is not None)


@lru_cache(maxsize=256)
def _builder(opset: int, target: str, declared: tuple[c.TargetDeclaration, ...] = ()) -> Builder:
    """For conditions that compute with ONNX operators."""
    graph = Graph(open_model(sessions.new_model(onnx.GraphProto(), opset)))
    analysis = Analysis(graph, trust_shapes=True)  # the names of a case's sizes are true
    return Builder(analysis, graph.main, Target(target, declared, is_trial=True))


@lru_cache(maxsize=4096)
def _reads_attributes(expression: c.Expression, rule: c.Rule) -> bool:
    parts = walk.expressions([expression], rule.lets)
    return any(isinstance(part, c.Apply) and part.function == "attribute" for part in parts)


@lru_cache(maxsize=4096)
def _lets(expression: c.Expression, rule: c.Rule) -> dict[c.Variable, tuple[c.Variable, ...]]:
    """Those that it reads, and what they read. One with a declaration also binds sizes."""
    parts = walk.expressions([expression], rule.lets)
    lets = [x.variable for x in parts if isinstance(x, c.Reference) and x.variable in rule.lets]
    is_pure = not any(let.constraint for let in lets)
    return {let: _variables(rule.lets[let], rule) for let in lets if is_pure}


@lru_cache(maxsize=4096)
def _variables(expression: c.Expression, rule: c.Rule) -> tuple[c.Variable, ...]:
    read = [
        x.variable for x in walk.expressions([expression], rule.lets) if isinstance(x, c.Reference)
    ]
    read += [other for v in read if v.default for other in _variables(v.default, rule)]
    return tuple(dict.fromkeys(v for v in read if v not in rule.lets and v.kind is not c.Kind.ITEM))
