"""A rule as a Hypothesis strategy."""

from __future__ import annotations

from dataclasses import dataclass

from hypothesis import strategies as st

from rewrite_dsl.language import checked as c
from rewrite_dsl.verify.generate.assemble import Case, assemble
from rewrite_dsl.verify.generate.genes import Genes
from rewrite_dsl.verify.generate.solver import ATTEMPTS, Focus, Solver, outline
from rewrite_dsl.verify.generate.state import Pins
from rewrite_dsl.verify.generate.twists import twisted

_DECISIONS = 61


@dataclass(frozen=True)
class Recipe:
    """The decisions behind a case. Those not yet made are drawn while it is solved."""

    rule: c.Rule
    genes: Genes
    focus: Focus

    def case(self, attempts: int = ATTEMPTS) -> Case:
        """Raises `Impossible` if no graph of this outline was found."""
        found = outline(self.rule, self.genes, self.focus)
        solver = Solver(found, self.genes)
        return assemble(twisted(solver.search(Pins(), attempts), solver), found.target)


def recipes(rule: c.Rule, focus: Focus) -> st.SearchStrategy[Recipe]:
    """Hypothesis makes the first decisions, a byte for each: alternatives, opset, types, sizes.

    They are one draw, because Hypothesis follows an example of many draws with five near copies,
    which would leave a sixth as many different outlines.
    """
    decisions = st.binary(min_size=_DECISIONS, max_size=_DECISIONS)
    return decisions.map(lambda drawn: Recipe(rule, Genes(drawn), focus))
