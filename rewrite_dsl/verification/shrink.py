"""Makes a refuted case smaller, one decision at a time.

Each candidate is solved again, so it still meets the rule's declarations. Hypothesis's own shrinker
sees only the outline, and nothing of the repairs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rewrite_dsl.runtime import sessions
from rewrite_dsl.verification.generate.assemble import Case
from rewrite_dsl.verification.generate.plan import Impossible
from rewrite_dsl.verification.generate.strategy import Recipe
from rewrite_dsl.verification.judge import Refutation

_MOST_CANDIDATES = 400
_ATTEMPTS = 10


def shrink(
    recipe: Recipe, found: Refutation, refute: Callable[[Case], Refutation | None]
) -> Refutation:
    left, improved = _MOST_CANDIDATES, True
    while improved:
        improved = False
        for address, _ in list(recipe.genes.decisions()):
            index = dict(recipe.genes.decisions()).get(address, 0)
            for simpler in sorted({0, 1, 2, index // 2} & set(range(index))):
                if (left := left - 1) < 0:
                    break
                sessions.watch.next_case()
                candidate = replace(recipe, genes=recipe.genes.changed(address, simpler))
                try:
                    case = candidate.case(_ATTEMPTS)
                except Impossible:
                    continue
                if _bulk(case) <= _bulk(found.case) and (smaller := refute(case)):
                    improved |= _bulk(case) < _bulk(found.case)
                    recipe, found = candidate, smaller
                    break
    return _with_plainer_inputs(found, refute)


def _bulk(case: Case) -> tuple[int, float]:
    arrays = [*case.feeds[0].values(), *case.constants.values()]
    # An empty tensor is no easier to read than one element.
    sizes = sum(math.prod(size or 2 for size in array.shape) + array.ndim / 2 for array in arrays)
    return len(case.model.graph.node), sizes


def _with_plainer_inputs(
    found: Refutation, refute: Callable[[Case], Refutation | None]
) -> Refutation:
    for name, array in found.feed.items():
        for decimals in (0, 1, 2, 4, 7) if array.dtype.kind == "f" else ():
            rounded = np.asarray(array.astype("d").round(decimals) + 0.0, array.dtype)
            if plainer := refute(replace(found.case, feeds=[{**found.feed, name: rounded}])):
                found = plainer
                break
    return found
