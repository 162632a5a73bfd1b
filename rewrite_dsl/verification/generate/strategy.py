"""A rule as a Hypothesis strategy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from hypothesis import strategies as st

from rewrite_dsl.language import checked as c
from rewrite_dsl.verification.generate.assemble import Assembly, Specimen
from rewrite_dsl.verification.generate.decisions import Decisions
from rewrite_dsl.verification.generate.feeds import MOST_OPTIONS, feeds
from rewrite_dsl.verification.generate.solver import Experience, Focus, Solver, premises
from rewrite_dsl.verification.generate.variations import VARIATIONS, varied

T = TypeVar("T")
_BELOW = {limit: st.integers(0, limit - 1) for limit in range(1, MOST_OPTIONS + 1)}


def _below(draw: st.DrawFn, limit: int) -> int:
    if limit <= MOST_OPTIONS:
        return draw(_BELOW[limit])
    high = _below(draw, -(-limit // MOST_OPTIONS))
    return (high * MOST_OPTIONS + draw(_BELOW[MOST_OPTIONS])) % limit


@st.composite
def _grouped(draw: st.DrawFn, decisions: Decisions, work: list[Callable[[], Any]]) -> Any:
    """Groups the draws of the last work, so that the shrinker can simplify them all at once."""
    decisions.source = partial(_below, draw)
    return work.pop()()


@st.composite
def draw_functions(draw: st.DrawFn) -> st.DrawFn:
    """For drawing in the body of a test. `st.data()` also describes each draw, which is slow."""
    return draw


class Solved:
    """One graph of a rule's pattern, from which cases are drawn.

    It raises `Impossible` where no graph was found, with the reason that a verdict gives.
    """

    def __init__(self, draw: st.DrawFn, rule: c.Rule, focus: Focus, experience: Experience) -> None:
        self._draw = draw
        self._decisions = decisions = Decisions(partial(_below, draw))
        self._work: list[Callable[[], Any]] = []
        self._grouped = _grouped(decisions, self._work)  # once, as it costs as much as many draws
        # Drawn first, so that it stays in place while the shrinker removes the solver's draws.
        self._variation = decisions.fresh.pick(VARIATIONS)
        drawn = self._stage(lambda: premises(rule, decisions, focus))
        self.alternatives = drawn.spelling.taken
        self._solver = Solver(drawn, decisions)
        self._sketch = self._stage(lambda: experience.solve(self._solver))

    def _stage(self, work: Callable[[], T]) -> T:
        self._work.append(work)
        result: T = self._draw(self._grouped)
        return result

    def case(self, *, plain: bool) -> Specimen:
        """A `plain` case has no variation, symbolic size or surroundings to hide the match."""
        decisions, sketch = self._decisions, self._sketch
        if self._variation and not plain:
            vary = partial(varied, self._variation, sketch, self._solver)
            sketch = self._stage(vary)
        assembly = self._stage(lambda: Assembly(sketch, plain=plain))
        inputs = assembly.inputs
        drawn = self._stage(lambda: feeds(inputs, decisions.fresh, self._draw))
        return replace(assembly.case, feeds=drawn)
