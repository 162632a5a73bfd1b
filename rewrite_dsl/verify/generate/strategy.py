"""A rule as a Hypothesis strategy."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from hypothesis import strategies as st

from rewrite_dsl.language import checked as c
from rewrite_dsl.verify.generate.assemble import Case, assemble
from rewrite_dsl.verify.generate.genes import Genes
from rewrite_dsl.verify.generate.plan import Impossible
from rewrite_dsl.verify.generate.solver import ATTEMPTS, Focus, Solver, outline

_SEED_BITS = 16
_LEADING_BITS = 2


@dataclass(frozen=True)
class Recipe:
    """The decisions behind a case. Those not yet made are drawn while it is solved."""

    rule: c.Rule
    genes: Genes
    focus: Focus

    def case(self, attempts: int = ATTEMPTS) -> Case:
        """Raises `Impossible` if no graph of this outline was found."""
        found = outline(self.rule, self.genes, self.focus)
        return assemble(Solver(found, self.genes).solve(attempts), found.target)


@st.composite
def recipes(draw: st.DrawFn, rule: c.Rule, focus: Focus, seed: int) -> Recipe:
    """Hypothesis steers the outline: alternatives, grouping, opset, target and sizes.

    It is asked for truth values only. Into integers it mixes constants from whichever modules are
    loaded, so that a seed would not always give the same cases.
    """
    drawn = [seed]

    def bits(count: int) -> int:
        drawn.append(sum(draw(st.booleans()) << place for place in range(count)))
        return drawn[-1]

    bits(_SEED_BITS)
    genes = Genes(hash(tuple(drawn)))
    genes.source = lambda: (bits(_LEADING_BITS) + genes.random.random()) / 2**_LEADING_BITS
    with contextlib.suppress(Impossible):  # `case` meets it again, and reports it
        outline(rule, genes, focus)
    genes.random.seed(hash(tuple(drawn)))
    genes.source = genes.random.random
    return Recipe(rule, genes, focus)
