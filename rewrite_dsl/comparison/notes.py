"""What a reader needs to know beside any verdict."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from rewrite_dsl.comparison import shared_names
from rewrite_dsl.comparison.judging import Judge
from rewrite_dsl.comparison.result import Comparison
from rewrite_dsl.comparison.runner import random_nodes
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.tolerance import MARGIN
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.runtime import installation


def general_notes(result: Comparison, a: Subject, b: Subject, judge: Judge) -> Iterator[str]:
    rule = "Floats agree where |B - A| <= atol + rtol * |A|"
    if any(trial.atol is not None for trial in result.trials):
        if judge.terms.atol is not None:
            yield f"{rule}; atol is as given."
        elif failure := judge.perturbed.failure:
            yield f"{rule}. A's sensitivity to rounding could not always be measured, so atol"
            yield f"may be too strict; --atol overrides it. The cause: {failure}"
        else:
            yield f"{rule}; atol is {MARGIN} times what rounding does to A."
    if result.inputs:
        nodes = itertools.chain(*(all_nodes(s.model.graph.node) for s in (a, b)))
        if fault := installation.known_fault(nodes):
            yield f"The cause may be that {fault}."
        names = shared_names.are_apart(a.model, dict(result.inputs))
        if names:
            yield f"A runs although the dimensions named `{names[0]}` have different sizes."
    if random_nodes(a.model):
        yield "Random operators were given the same seeds in both models."
