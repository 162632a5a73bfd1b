"""A rule as a Hypothesis strategy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hypothesis import strategies as st

from rewrite_dsl.language import checked as c
from rewrite_dsl.verification.generate.assemble import Case, assemble
from rewrite_dsl.verification.generate.genes import Genes
from rewrite_dsl.verification.generate.plan import Plan
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.solver import ATTEMPTS, Focus, Solver, outline
from rewrite_dsl.verification.generate.state import Pins
from rewrite_dsl.verification.generate.twists import twisted

_DECISIONS = 32
_FEW_ATTEMPTS = 4
BATCH = 5


class Experience:
    """Which spellings could be built. Some never can, such as a Squeeze that must add an axis."""

    def __init__(self, attempts: int = ATTEMPTS) -> None:
        self._attempts = attempts
        self._built: dict[tuple[str, ...], bool] = {}

    def solve(self, solver: Solver, plan: Plan) -> Sketch:
        """A spelling that has only ever failed gets few attempts."""
        spelling = tuple(step.op for step in plan.steps)
        is_suspect = self._built.get(spelling) is False and any(self._built.values())
        self._built.setdefault(spelling, False)
        sketch = solver.search(Pins(), _FEW_ATTEMPTS if is_suspect else self._attempts)
        self._built[spelling] = True
        return sketch


@dataclass(frozen=True)
class Recipe:
    """The decisions behind a case. Those not yet made are drawn while it is solved."""

    rule: c.Rule
    genes: Genes
    focus: Focus
    plain: bool = False  # with no twist, no symbolic size and no surroundings

    def case(self, attempts: int = ATTEMPTS) -> Case:
        """Raises `Impossible` if no graph of this outline was found."""
        return next(self.cases(Experience(attempts)))[1]

    def cases(self, experience: Experience) -> Iterator[tuple[Recipe, Case]]:
        """The case, then its plain form: solving is not wasted if the rest hides the match."""
        found = outline(self.rule, self.genes, self.focus)
        solver = Solver(found, self.genes)
        sketch = experience.solve(solver, found.plan)
        if not self.plain:
            yield self, assemble(twisted(sketch, solver), found.target)
        yield replace(self, plain=True), assemble(sketch, found.target, plain=True)


def recipes(rule: c.Rule, focus: Focus) -> st.SearchStrategy[list[Recipe]]:
    """Hypothesis makes the first decisions, a byte for each: alternatives, opset, types, sizes.

    They are one draw, because Hypothesis follows an example of many draws with five near copies,
    which would leave a sixth as many different outlines. That draw serves `BATCH` cases, as an
    example's bookkeeping costs as much as loading a model.
    """

    def divided(drawn: bytes) -> list[Recipe]:
        shares = (drawn[at : at + _DECISIONS] for at in range(0, len(drawn), _DECISIONS))
        # Hypothesis begins with nothing but zeros, and the simplest case is needed only once.
        return [Recipe(rule, Genes(share), focus) for share in dict.fromkeys(shares)]

    return st.binary(min_size=_DECISIONS * BATCH, max_size=_DECISIONS * BATCH).map(divided)
