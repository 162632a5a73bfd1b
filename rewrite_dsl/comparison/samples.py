"""The sets of inputs on which two models are compared, each with the original's outputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rewrite_dsl.comparison import branches
from rewrite_dsl.comparison.feeds import Distribution, Generator
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.sizes import Sizes, SizeSearch, WorkingSizes
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.equivalence.values import leaves, same_bytes, tensors
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph import interface
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import RunFailure

_FIRST_BUDGET = 400  # runs spent on looking for sizes, nearly all of which fail early
_LATER_BUDGET = 100
_BRANCH_BUDGET = 6
_MOST_PROBES = 12  # tried in search of branches, and eight times as many for a small model
SMALL_MODEL = 100_000  # elements of weights, and of inputs, below which more samples cost nothing
_LARGE_INPUT = 250_000  # elements, above which one batch of several items is enough


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    label: str
    feed: Feed
    outputs: dict[str, Any]
    scale: float = 0  # of generated floats; 0 for given inputs
    seeks_branch: bool = False
    # What it was generated from.
    sizes: Sizes = field(default_factory=dict)
    distribution: Distribution | None = None

    @property
    def bulk(self) -> int:
        return sum(array.size for array in tensors(self.outputs))


@dataclass(frozen=True, slots=True)
class _Plan:
    leading: int
    inner: int
    distribution: Distribution
    empty_caches: bool = False
    all_equal: bool = False


_PLANS = (
    _Plan(2, 5, Distribution(padding="right")),
    _Plan(1, 1, Distribution(override=True)),
    _Plan(3, 17, Distribution(padding="left")),
    # Small values show a wrong epsilon, and large ones a wrong bound.
    _Plan(1, 8, Distribution(scale=0.01), empty_caches=True),
    _Plan(1, 3, Distribution(scale=10, padding="right", override=True)),
)
# A small model has few values to go wrong on, and costs little to run.
_MORE_PLANS = (
    _Plan(3, 3, Distribution(override=True), all_equal=True),
    _Plan(5, 2, Distribution(padding="right")),
    _Plan(1, 130, Distribution(padding="left")),
    _Plan(130, 1, Distribution(override=True)),
    _Plan(4, 9, Distribution(scale=0.01, padding="right")),
    _Plan(7, 4, Distribution(scale=10)),
    _Plan(2, 12, Distribution(scale=3), empty_caches=True),
    _Plan(33, 33, Distribution(padding="right")),
    _Plan(2, 6, Distribution(scale=0.1, override=True)),
    _Plan(6, 2, Distribution(scale=100)),
)


class NoValidInputs(Exception):
    """Its text says what was tried and how it failed."""


def given_samples(runner: LoadedModel, given: Sequence[tuple[str, Feed]]) -> Iterator[Sample]:
    for label, feed in given:
        try:
            yield Sample(label, feed, runner.run(feed))
        except RunFailure as error:
            raise UsageError(f"{label}: the original cannot run on these inputs: {error}") from None


def check_dims(generator: Generator, dims: Mapping[str, int]) -> None:
    shapes = generator.shapes(Distribution()).values()
    names = {dimension for shape in shapes for dimension in shape if isinstance(dimension, str)}
    for name, size in dims.items():
        if name not in names:
            hint = suggestion(name, names) or f"; it has {', '.join(sorted(names)[:12]) or 'none'}"
            raise UsageError(f"{generator.subject.label}: no input has a dimension `{name}`{hint}")
        if not isinstance(size, int | np.integer) or size < 0:
            raise UsageError(f"the size of `{name}` must be a whole number from 0, not {size!r}")


def generated_samples(
    generator: Generator, runner: LoadedModel, dims: Mapping[str, int]
) -> Iterator[Sample]:
    if unsupported := generator.unsupported():
        kind = interface.type_name(generator.required[unsupported[0]].type)
        raise NoValidInputs(f"input `{unsupported[0]}` is of a type that is not generated: {kind}")
    finder = _Finder(generator, runner, dims)
    weights = generator.subject.weight_count
    largest = 0
    usual: set[str] = set()
    has_yielded = False
    has_inputs = generator.required or generator.overridable
    for number, plan in enumerate((*_PLANS, *_MORE_PLANS) if has_inputs else _PLANS[:1]):
        # Two plans try both ways of a flag. If neither runs, a large model is given up on.
        enough = 2 if finder.known is None else len(_PLANS)
        if number >= enough and max(weights, largest) > SMALL_MODEL:
            break
        distribution = replace(plan.distribution, number=number)
        if largest > _LARGE_INPUT:
            plan = replace(plan, leading=1)
        sample = finder.find(replace(plan, distribution=distribution))
        if sample is None:
            continue
        largest = max([largest, *(leaf.size for _, leaf in leaves("", sample.feed))])
        special = _special_values(sample)
        if distribution.scale == 1:
            usual |= special
        # Extreme values that overflow the original say nothing about the other model.
        if special <= usual or not has_yielded:
            has_yielded = True
            yield sample
        again = (
            finder.find(replace(plan, distribution=_positive(distribution)))
            if "nan" in special
            else None
        )
        if again and _special_values(again) <= usual:
            yield again
    most = _MOST_PROBES * (1 if max(weights, largest) > SMALL_MODEL else 8)
    for sample in itertools.islice(_branch_samples(generator, runner, dims, finder.known), most):
        if sample:
            has_yielded = True
            yield sample
    if not has_yielded:
        raise NoValidInputs(finder.failure)


def redrawn(generator: Generator, runner: LoadedModel, base: Sample, scale: float) -> Sample | None:
    """`base` with its floats scaled. None if it has none, or the original refuses them."""
    if base.distribution is None:
        return None
    feed = generator.feed(base.sizes, replace(base.distribution, scale=scale))
    if same_bytes(feed, base.feed):
        return None
    try:
        outputs = runner.run(feed)
    except RunFailure:
        return None
    return Sample(f"{base.label}, floats scaled by {scale:g}", feed, outputs, scale)


def _branch_samples(
    generator: Generator, runner: LoadedModel, dims: Mapping[str, int], known: Sizes | None
) -> Iterator[Sample | None]:
    """One for each attempt, so that those on which the original fails can be counted too."""
    # A branch may also lie behind flags, which take turns by a distribution's number.
    flags = sum(
        interface.tensor_of(v.type).elem_type == dtypes.BOOL for v in generator.required.values()
    )
    for group in branches.probes(generator.subject):
        sizes = {s.name: int(s.number) for s in group if s.is_size}
        fixed = tuple((s.name, s.number) for s in group if not s.is_size)
        for number in range(2 ** min(flags, 3)) if sizes.keys().isdisjoint(dims) else ():
            finder = _Finder(generator, runner, {**dims, **sizes})
            distribution = Distribution(number, fixed=fixed)
            sample = (
                finder.find(_Plan(2, 5, distribution))
                if known is None
                else finder.near(known, sizes, distribution)
            )
            yield sample and replace(sample, seeks_branch=True)


def _positive(distribution: Distribution) -> Distribution:
    """Values in (0, 1), which a logarithm, a root and an arcsine all accept."""
    return replace(distribution, positive=True)


def _special_values(sample: Sample) -> set[str]:
    floats = [leaf for _, leaf in leaves("", sample.outputs) if leaf.dtype.kind == "f"]
    tests: dict[str, Any] = {"nan": np.isnan, "inf": np.isposinf, "-inf": np.isneginf}
    return {name for name, test in tests.items() if any(test(leaf).any() for leaf in floats)}


class _Finder:
    """Turns plans into samples, and remembers what ran."""

    def __init__(self, generator: Generator, runner: LoadedModel, dims: Mapping[str, int]) -> None:
        self._generator, self._runner, self._dims = generator, runner, dims
        self._rank = Distribution().rank
        self._has_searched = False
        self.known: Sizes | None = None
        self.failure = ""

    def find(self, plan: _Plan) -> Sample | None:
        budget = _LATER_BUDGET if self._has_searched else _FIRST_BUDGET
        self._has_searched = True
        for distribution in self._distributions(replace(plan.distribution, rank=self._rank)):
            search = SizeSearch(self._generator, self._runner, distribution, self._dims)
            start = search.start(plan.leading, plan.inner, plan.empty_caches)
            if plan.all_equal:
                start = {name: self._dims.get(name, plan.inner) for name in start}
            run = search.find(start, budget, self.known)
            if run is None and self.known is not None:
                run = search.find(self.known, 1)
            if run is not None:
                self.known, self._rank = self.known or run.sizes, distribution.rank
                label, scale = self._label(run, distribution), distribution.scale
                return Sample(label, run.feed, run.outputs, scale, False, run.sizes, distribution)
            if search.failure and not self.failure:
                sizes, error = search.failure
                self.failure = f"at {show_sizes(sizes)}, {error}" if sizes else str(error)
            budget = _LATER_BUDGET
        return None

    def near(self, known: Sizes, changed: Sizes, distribution: Distribution) -> Sample | None:
        """Few runs, since a value that was only guessed may be one that the original refuses."""
        search = SizeSearch(self._generator, self._runner, distribution, self._dims)
        start = search.start(2, 5, empty_caches=False)
        start |= {name: size for name, size in (known | changed).items() if name in start}
        if (run := search.find(start, _BRANCH_BUDGET)) is None:
            return None
        return Sample(self._label(run, distribution), run.feed, run.outputs, 1)

    def _distributions(self, distribution: Distribution) -> Iterator[Distribution]:
        """The planned distribution, then tamer ones."""
        yield distribution
        feed_types = [interface.tensor_of(v.type) for v in self._generator.required.values()]
        if self.known is None and not all(tensor.HasField("shape") for tensor in feed_types):
            yield from (replace(distribution, rank=rank) for rank in (3, 4, 1, 5, 0))
        yield _positive(distribution)
        yield replace(distribution, positive=True, integers=1, padding="")
        yield replace(distribution, positive=True, integers=0, padding="", override=False)

    def _label(self, run: WorkingSizes, distribution: Distribution) -> str:
        roles = self._generator.roles
        parts = [show_sizes(run.sizes) or "fixed sizes"]
        arrays = [(name, v) for name, v in run.feed.items() if isinstance(v, np.ndarray)]
        parts += [f"{name}={v.item()}" for name, v in arrays if v.dtype == bool and v.size == 1]
        masks = [v for name, v in arrays if name in roles and roles[name].is_mask]
        if distribution.padding and not all(mask.all() for mask in masks):
            parts.append(f"padded on the {distribution.padding}")
        if any(v.dtype.kind == "f" and v.size for _, v in arrays):
            parts += [f"floats scaled by {distribution.scale:g}"] * (distribution.scale != 1)
            parts += ["floats in (0, 1)"] * distribution.positive
        if distribution.integers is not None:
            parts.append(f"integers of unknown range all {distribution.integers}")
        parts += [f"{name}={number:g}" for name, number in distribution.fixed]
        if run.feed.keys() - roles.keys():
            parts.append("defaults overridden")
        return ", ".join(parts)


def show_sizes(sizes: Sizes) -> str:
    shown = [f"{name}={size}" for name, size in sizes.items()]
    return " ".join(shown if len(shown) <= 8 else [*shown[:8], "..."])
