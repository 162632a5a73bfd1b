"""Compares half-precision models part by part, rounding after each node as a GPU does.

At the outputs, the rounding of a whole such model hides an error of some percent. And a CPU may
compute runs of its nodes in float32, which hides an overflow.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from rewrite_dsl.comparison.changes import Changes
from rewrite_dsl.comparison.distances import distances
from rewrite_dsl.comparison.feeds import Generator
from rewrite_dsl.comparison.judging import Judge, all_faults
from rewrite_dsl.comparison.pieces import Pieces, on_gpu
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.samples import Sample, redrawn
from rewrite_dsl.comparison.sensitivity import PerturbedCopy
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.tolerance import MARGIN, Measure, Within
from rewrite_dsl.operators import dtypes

# Squares overflow from 256 on. Each step is smaller than what an attention's scale makes up for.
_LOUD_SCALES = (8, 20, 50, 120, 300)
_RUNS = 4


def loud_samples(generator: Generator, runner: LoadedModel, base: Sample) -> Iterator[Sample]:
    """`base` with larger and larger floats."""
    for scale in _LOUD_SCALES:
        if sample := redrawn(generator, runner, base, scale):
            yield sample


class HalfParts:
    def __init__(
        self,
        a: Subject,
        b: Subject,
        changes: Changes,
        judge: Judge,
        within: Mapping[str, Within],
        *,
        keeps_names: bool,
    ) -> None:
        """With `keeps_names`, a name is known to have one meaning in both models."""
        self._subjects, self._keeps_names = (a, b), keeps_names
        judge = replace(judge, terms=replace(judge.terms, as_vector=True))
        self._pieces = Pieces(a, b, changes.borders, judge, within, as_on_gpu=True)
        self._near_changes = PerturbedCopy(a, judge.perturbed.seed, only=changes.made)
        self.unconfirmed = ""  # a value that differs, and does the outputs no harm

    def difference(self, feed: Feed) -> Measure | None:
        measures = self._pieces.judge(feed)
        wrong = next((m for m in all_faults(measures) if not m.is_blurred), None)
        if wrong is None or self._keeps_names or self._reaches_outputs(feed):
            return wrong
        self.unconfirmed = self.unconfirmed or wrong.name
        return None

    @cached_property
    def _whole(self) -> list[LoadedModel]:
        """A and B as they are, and then as on a GPU."""
        plain = [LoadedModel(subject, subject.model) for subject in self._subjects]
        return [*plain, *map(on_gpu, self._subjects)]

    def _reaches_outputs(self, feed: Feed) -> bool:
        """Whether they move further than by the rounding of the changed nodes.

        Another tool may keep a name for a value that is now scaled, and make up for that later.
        """
        a, *others = (model.run(feed) for model in self._whole)
        plain, own, rounded = (distances(a, outputs) for outputs in others)
        runs = (self._near_changes.run(feed) for _ in range(_RUNS))
        noises = [distances(a, outputs) for outputs in runs if outputs]
        for name in plain.keys() & own.keys() & rounded.keys() if noises else ():
            noise = max((each[name].relative_l2 for each in noises if name in each), default=0)
            noise += dtypes.epsilon(dtypes.FLOAT16)
            # Over a whole tensor the noise varies little, so it needs no margin.
            if plain[name].relative_l2 > noise:
                return True
            if rounded[name].relative_l2 > MARGIN * max(noise, own[name].relative_l2):
                return True
        return False
