"""A rule's `assume` clauses, evaluated on what one model computes from a feed."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import onnx

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.engine.observer import Observer
from rewrite_dsl.engine.run import Engine
from rewrite_dsl.evaluation import constraints
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.graph.core import Value
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import Array, Feed, Loader, RunFailure
from rewrite_dsl.targets.target import Target
from rewrite_dsl.verification.generate.conditions import conjuncts
from rewrite_dsl.verification.generate.nodes import SketchValue


class _Stop(Exception):
    """Ends a run before its first edit, which may rename the values of the match."""


class _FirstMatch(Observer):
    found: Found | None = None

    def rewriting(self, found: Found) -> None:
        self.found = found
        raise _Stop


class Assumed:
    def __init__(
        self, model: onnx.ModelProto, rules: RuleSet, target: Target, load: Loader
    ) -> None:
        """For the first match that `rules` rewrite in `model`. Raises `RunFailure`.

        The engine is asked for it, as it may bind the names otherwise than the generator did.
        """
        observer = _FirstMatch()
        analysis = analyse(open_model(model), None, rules, trust_shapes=True)
        with contextlib.suppress(_Stop):
            Engine(analysis, rules, target).run(observer)
        found = observer.found
        assert found
        self.rule = rule = found.rule
        self.conditions = list(conjuncts((a.condition for a in rule.assumptions), rule))
        self._builder = Builder(analysis, analysis.graph.main, target)
        self._builder.is_free = True
        self._bindings, self._model = found.bindings, model
        bound = (v for item in found.bindings.values() for v in _values(item))
        fed = {info.name for info in model.graph.input}
        self._inner = list(dict.fromkeys(v.name for v in bound if not v.is_constant))
        self._inner = [name for name in self._inner if name not in fed]
        self._run = load(_computing(model, self._inner)) if self._inner else None

    def inputs(self, expression: c.Expression) -> list[str]:
        """The model's inputs from which it is computed."""
        names = {value.name for value in self._read(expression)}
        for node in reversed(self._model.graph.node):
            names.update(node.input if names.intersection(node.output) else ())
        return [info.name for info in self._model.graph.input if info.name in names]

    def value(self, expression: c.Expression, feed: Feed) -> Any:
        """None if it cannot be computed."""
        with contextlib.suppress(UnknownError, InvalidError, RunFailure):
            evaluator = self._evaluator(feed)
            return evaluator.contents(evaluator.value(expression))
        return None

    def holds(self, feed: Feed) -> bool:
        with contextlib.suppress(UnknownError, InvalidError, RunFailure):
            return all(map(self._evaluator(feed).holds, self.conditions))
        return False

    def is_vacuous(self, feed: Feed) -> bool:
        """Anything holds for all the elements of an empty tensor."""
        arrays = self._arrays(feed)
        read = (value for condition in self.conditions for value in self._read(condition))
        return any(
            0 in (np.shape(arrays[v.name]) if v.name in arrays else v.shape or ()) for v in read
        )

    def _read(self, expression: c.Expression) -> list[Value]:
        parts = walk.expressions([expression], self.rule.lets)
        items = (self._bindings.get(x.variable) for x in parts if isinstance(x, c.Reference))
        return [value for item in items for value in _values(item)]

    def _arrays(self, feed: Feed) -> dict[str, Array]:
        return {**feed, **dict(zip(self._inner, self._run(feed) if self._run else (), strict=True))}

    def _evaluator(self, feed: Feed) -> Evaluator:
        arrays = self._arrays(feed)

        def known(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(known, item))
            array = arrays.get(item.name) if isinstance(item, Value) else None
            if not isinstance(array, np.ndarray):
                return item
            dtype = dtypes.from_numpy(array.dtype)
            return SketchValue(dtype, array.shape, array, constant=True).as_value()

        bindings = {variable: known(item) for variable, item in self._bindings.items()}
        # A symbolic size is a number in each feed.
        for variable, item in list(bindings.items()):
            for value in _values(item):
                sizes = constraints.sizes(variable, value)
                bindings.update({n: size for n, size in sizes if isinstance(n, c.Variable)})
        return Evaluator(bindings, self.rule.lets, self._builder, in_assume=True)


def _values(item: Any) -> list[Value]:
    return [x for x in (item if isinstance(item, list) else [item]) if isinstance(x, Value)]


def _computing(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return probe
