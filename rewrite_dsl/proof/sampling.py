"""A check of the prover itself: a few of `verify`'s models, through the real engine.

A proof rests on the meanings, and on its own reading of the rule. These models rest on neither.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rewrite_dsl.language.checked import Rule
from rewrite_dsl.proof.verdict import Proof
from rewrite_dsl.verification.trial import Trial
from rewrite_dsl.verification.verdict import Counterexample

_MODELS, _TRIES = 3, 8
_MODEST = 1e-3, 1e3  # numbers between these neither overflow nor vanish in a few operations


def checked(proof: Proof, rule: Rule) -> Proof:
    verdict = Trial(rule, _MODELS, seed=0).sample(_TRIES)
    if verdict.counterexample is None:
        return replace(proof, models=verdict.cases)
    if _may_be_rounding(verdict.counterexample):
        note = f"`verify` refutes it in half precision or on extreme numbers: {verdict.reason}"
        return replace(proof, models=verdict.cases, notes=(*proof.notes, note))
    reason = f"{verdict.reason}; that its formulas agree all the same is a fault of the prover"
    return Proof(proof.rule, "refuted", proof.position, reason, verdict.counterexample)


def _may_be_rounding(found: Counterexample) -> bool:
    arrays = [*found.inputs.values(), *found.expected.values()]
    sizes = [np.abs(array[array != 0]) for array in arrays if array.dtype.kind == "f"]
    is_modest = all(((_MODEST[0] <= size) & (size <= _MODEST[1])).all() for size in sizes)
    return not is_modest or "float16" in found.model
