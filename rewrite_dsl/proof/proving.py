"""Proves rules in worker processes, where a replay may crash onnxruntime."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rewrite_dsl.errors import UsageError
from rewrite_dsl.language.checked import Meaning, Rule
from rewrite_dsl.proof.verdict import Proof
from rewrite_dsl.verification import pool

if TYPE_CHECKING:
    from rewrite_dsl.loading.ruleset import RuleSet

_IN_WORKER = "rewrite_dsl.proof.search:prove_rule"
_PATIENCE = 1800  # seconds; only a hang takes so long, as the limits are in steps


@dataclass(frozen=True)
class ProofJob(pool.Job):
    meanings: tuple[Meaning, ...] = ()


def prove(
    rules: RuleSet, *, jobs: int | None = None, progress: Callable[[Proof], object] | None = None
) -> list[Proof]:
    """Prove each rule for all sizes, from its text. Returns a verdict per rule, in order.

    The verdicts are the same with any number of `jobs`, which is one process per CPU by default.
    `progress` hears each as it comes.
    """
    pool.check_arguments("prove", rules, jobs)
    if importlib.util.find_spec("z3") is None:
        raise UsageError("proving needs the solver z3: pip install 'rewrite-dsl[prove]'")
    meanings = tuple(rules.meanings.values())
    work = [ProofJob(rule, _PATIENCE, meanings=meanings) for rule in rules]
    return pool.run(_IN_WORKER, work, _lost, jobs, progress)


def _lost(rule: Rule, reason: str) -> Proof:
    return Proof(rule.name, "unproved", str(rule.position), reason)
