"""The sets of inputs on which two models are compared, each with the original's outputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewrite_dsl.comparison import interface
from rewrite_dsl.comparison.feeds import Generator, Style
from rewrite_dsl.comparison.runner import Feed, Runner
from rewrite_dsl.comparison.sizes import Run, Sizes, SizeSearch
from rewrite_dsl.comparison.subject import CannotRun
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.equivalence.differences import leaves
from rewrite_dsl.errors import UsageError

_FIRST_BUDGET = 400  # runs spent on looking for sizes, nearly all of which fail early
_LATER_BUDGET = 100
_SMALL_MODEL = 100_000  # elements of weights, and of inputs, below which more trials cost nothing
_LARGE_INPUT = 250_000  # elements, above which one batch of several items is enough


@dataclass(frozen=True, slots=True)
class Trial:
    label: str
    feed: Feed
    outputs: dict[str, Any]
    scale: float = 0  # of generated floats; 0 for given inputs


@dataclass(frozen=True, slots=True)
class _Plan:
    leading: int
    inner: int
    style: Style
    empty_caches: bool = False
    all_equal: bool = False


_PLANS = (
    _Plan(2, 5, Style(padding="right")),
    _Plan(1, 1, Style(override=True)),
    _Plan(3, 17, Style(padding="left")),
    # Small values show a wrong epsilon, and large ones a wrong bound.
    _Plan(1, 8, Style(scale=0.01), empty_caches=True),
    _Plan(1, 3, Style(scale=10, padding="right", override=True)),
)
# A small model has few values to go wrong on, and costs little to run.
_MORE_PLANS = (
    _Plan(3, 3, Style(override=True), all_equal=True),
    _Plan(5, 2, Style(padding="right")),
    _Plan(1, 130, Style(padding="left")),
    _Plan(130, 1, Style(override=True)),
    _Plan(4, 9, Style(scale=0.01, padding="right")),
    _Plan(7, 4, Style(scale=10)),
    _Plan(2, 12, Style(scale=3), empty_caches=True),
    _Plan(33, 33, Style(padding="right")),
    _Plan(2, 6, Style(scale=0.1, override=True)),
    _Plan(6, 2, Style(scale=100)),
)


class NoValidInputs(Exception):
    """Its text says what was tried and how it failed."""


def given_trials(runner: Runner, given: Sequence[tuple[str, Feed]]) -> Iterator[Trial]:
    for label, feed in given:
        try:
            yield Trial(label, feed, runner.run(feed))
        except CannotRun as error:
            raise UsageError(f"{label}: the original cannot run on these inputs: {error}") from None


def check_dims(generator: Generator, dims: Mapping[str, int]) -> None:
    shapes = generator.shapes(Style()).values()
    names = {dimension for shape in shapes for dimension in shape if isinstance(dimension, str)}
    for name, size in dims.items():
        if name not in names:
            hint = suggestion(name, names) or f"; it has {', '.join(sorted(names)[:12]) or 'none'}"
            raise UsageError(f"{generator.subject.label}: no input has a dimension `{name}`{hint}")
        if not isinstance(size, int | np.integer) or size < 0:
            raise UsageError(f"the size of `{name}` must be a whole number from 0, not {size!r}")


def generated_trials(
    generator: Generator, runner: Runner, dims: Mapping[str, int]
) -> Iterator[Trial]:
    if unsupported := generator.unsupported():
        kind = interface.type_name(generator.required[unsupported[0]].type)
        raise NoValidInputs(f"input `{unsupported[0]}` is of a type that is not generated: {kind}")
    finder = _Finder(generator, runner, dims)
    weights = sum(math.prod(t.dims) for t in generator.subject.flow.constants.values())
    largest = 0
    usual: set[str] = set()
    has_yielded = False
    has_inputs = generator.required or generator.overridable
    for number, plan in enumerate((*_PLANS, *_MORE_PLANS) if has_inputs else _PLANS[:1]):
        # Two plans try both ways of a flag. If neither runs, a large model is given up on.
        enough = 2 if finder.known is None else len(_PLANS)
        if number >= enough and max(weights, largest) > _SMALL_MODEL:
            break
        style = replace(plan.style, number=number)
        if largest > _LARGE_INPUT:
            plan = replace(plan, leading=1)
        trial = finder.find(replace(plan, style=style))
        if trial is None:
            continue
        largest = max([largest, *(leaf.size for _, leaf in leaves("", trial.feed))])
        special = _special_values(trial)
        if style.scale == 1:
            usual |= special
        # Extreme values that overflow the original say nothing about the other model.
        if special <= usual or not has_yielded:
            has_yielded = True
            yield trial
        again = finder.find(replace(plan, style=_positive(style))) if "nan" in special else None
        if again and _special_values(again) <= usual:
            yield again
    if finder.known is None:
        raise NoValidInputs(finder.failure)


def _positive(style: Style) -> Style:
    """Values in (0, 1), which a logarithm, a root and an arcsine all accept."""
    return replace(style, positive=True)


def _special_values(trial: Trial) -> set[str]:
    floats = [leaf for _, leaf in leaves("", trial.outputs) if leaf.dtype.kind == "f"]
    tests: dict[str, Any] = {"nan": np.isnan, "inf": np.isposinf, "-inf": np.isneginf}
    return {name for name, test in tests.items() if any(test(leaf).any() for leaf in floats)}


class _Finder:
    """Turns plans into trials, and remembers what ran."""

    def __init__(self, generator: Generator, runner: Runner, dims: Mapping[str, int]) -> None:
        self._generator, self._runner, self._dims = generator, runner, dims
        self._rank = Style().rank
        self._has_searched = False
        self.known: Sizes | None = None
        self.failure = ""

    def find(self, plan: _Plan) -> Trial | None:
        budget = _LATER_BUDGET if self._has_searched else _FIRST_BUDGET
        self._has_searched = True
        for style in self._styles(replace(plan.style, rank=self._rank)):
            search = SizeSearch(self._generator, self._runner, style, self._dims)
            start = search.start(plan.leading, plan.inner, plan.empty_caches)
            if plan.all_equal:
                start = {name: self._dims.get(name, plan.inner) for name in start}
            run = search.find(start, budget, self.known)
            if run is None and self.known is not None:
                run = search.find(self.known, 1)
            if run is not None:
                self.known, self._rank = self.known or run.sizes, style.rank
                return Trial(self._label(run, style), run.feed, run.outputs, style.scale)
            if search.failure and not self.failure:
                sizes, error = search.failure
                self.failure = f"at {_show(sizes)}, {error}" if sizes else str(error)
            budget = _LATER_BUDGET
        return None

    def _styles(self, style: Style) -> Iterator[Style]:
        """The planned style, then tamer ones."""
        yield style
        feed_types = [interface.tensor_of(v.type) for v in self._generator.required.values()]
        if self.known is None and not all(tensor.HasField("shape") for tensor in feed_types):
            yield from (replace(style, rank=rank) for rank in (3, 4, 1, 5, 0))
        yield _positive(style)
        yield replace(style, positive=True, integers=1, padding="")
        yield replace(style, positive=True, integers=0, padding="", override=False)

    def _label(self, run: Run, style: Style) -> str:
        roles = self._generator.roles
        parts = [_show(run.sizes) or "fixed sizes"]
        arrays = [(name, v) for name, v in run.feed.items() if isinstance(v, np.ndarray)]
        parts += [f"{name}={v.item()}" for name, v in arrays if v.dtype == bool and v.size == 1]
        masks = [v for name, v in arrays if name in roles and roles[name].is_mask]
        if style.padding and not all(mask.all() for mask in masks):
            parts.append(f"padded on the {style.padding}")
        if any(v.dtype.kind == "f" and v.size for _, v in arrays):
            parts += [f"floats scaled by {style.scale:g}"] * (style.scale != 1)
            parts += ["floats in (0, 1)"] * style.positive
        if style.integers is not None:
            parts.append(f"integers of unknown range all {style.integers}")
        if run.feed.keys() - roles.keys():
            parts.append("defaults overridden")
        return ", ".join(parts)


def _show(sizes: Sizes) -> str:
    shown = [f"{name}={size}" for name, size in sizes.items()]
    return " ".join(shown if len(shown) <= 8 else [*shown[:8], "..."])
