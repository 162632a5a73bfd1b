"""Goes through the cases of one rule, the lowest ranks first, and comes to a verdict.

All limits are in steps of work, so that a verdict does not depend on the machine or its load.
"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Mapping
from functools import cache

from rewrite_dsl.language import checked as c
from rewrite_dsl.language.rule_files import rule_files
from rewrite_dsl.loading.built_in import built_in_contents
from rewrite_dsl.operators.registry import Registry
from rewrite_dsl.proof import replay, sampling
from rewrite_dsl.proof.algebra.terms import NoFormulaError, store
from rewrite_dsl.proof.claims import Claims, Gap
from rewrite_dsl.proof.deciding.goals import Prover
from rewrite_dsl.proof.equal_alternatives import EqualAlternatives
from rewrite_dsl.proof.explaining import explanation
from rewrite_dsl.proof.proving import ProofJob
from rewrite_dsl.proof.symbolic.case import TOP_LEVEL, DeadEnd, Fault, ProofCase
from rewrite_dsl.proof.symbolic.horizon import least_level
from rewrite_dsl.proof.symbolic.progress import Script
from rewrite_dsl.proof.verdict import Proof, Status
from rewrite_dsl.resources import MEANINGS_FOLDER
from rewrite_dsl.runtime import sessions
from rewrite_dsl.verification.instances.instance import NoInstance
from rewrite_dsl.verification.verdict import Counterexample
from rewrite_dsl.verification.worker import guarded

LEAST_LEVEL = 3
_STEPS = 24_000_000  # for the levels that a proof must reach
_LOW_LEVELS_SHARE = 0.7  # if the levels below `LEAST_LEVEL` take more, that one cannot finish
# A further level is begun only while less than this is spent, and given up at `_SPARE_STEPS`.
_WORTH_TRYING = {4: 380_000, 5: 75_000, 6: 45_000}
_SPARE_STEPS = 2_000_000
_SURE_SHARE = 0.5  # of those, for what the growth from one level to the next predicts
_STEPS_TO_FIRE = 3_000_000
_STEPS_TO_REFUTE = 2_000_000  # after the first case that has no proof
_MOST_REPLAYS = 16
_STACK = 20_000
_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # terms last as long as the proof


@cache
def built_in_meanings() -> dict[str, c.Meaning]:
    files = built_in_contents(rule_files(MEANINGS_FOLDER)).values()
    # A file also lists the meanings that it imports.
    distinct = {meaning.position: meaning for _, declared in files for meaning in declared.meanings}
    return Registry((meaning.name, meaning) for meaning in distinct.values())


def prove_rule(job: ProofJob, mark_path: str) -> Proof:
    """In a worker process."""
    with guarded(job, mark_path):
        sessions.watch.next_case()
        meanings = (*job.meanings, *job.rule.declarations.meanings)
        usual = gc.get_threshold()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            proof = Search(job.rule, {meaning.name: meaning for meaning in meanings}).run()
        finally:
            gc.set_threshold(*usual)
        return sampling.checked(proof, job.rule) if proof.proved else proof


class Search:
    def __init__(self, rule: c.Rule, meanings: Mapping[str, c.Meaning]) -> None:
        store.clear()
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _STACK))
        self._rule, self._prover = rule, Prover()
        self._case = ProofCase({**built_in_meanings(), **meanings})
        self._claims = Claims(self._case, rule, self._prover)
        EqualAlternatives(self._claims.match).watch()
        self._waiting: list[list[Script]] = [[] for _ in range(TOP_LEVEL + 1)]
        self._waiting[0].append(())
        self._cases = self._replays = 0
        self._fired: set[int] = set()
        self._supposed: set[str] = set()
        self._is_bounded = False
        self._doubt = ""
        self._explanation: tuple[str, ...] = ()
        self._deadline = _STEPS
        self._started = time.process_time()

    def run(self) -> Proof:
        needed, reached = max(LEAST_LEVEL, least_level(self._rule)), -1
        ahead = None
        spent = [0]  # before each level
        for level in range(TOP_LEVEL + 1):
            is_spare = level > needed and len(self._fired) == len(self._rule.replacements)
            if is_spare and not self._doubt:
                if not _is_worth_trying(level, spent):
                    break
                self._deadline = store.steps + _SPARE_STEPS
            elif not self._doubt:
                self._deadline = int(_STEPS * (_LOW_LEVELS_SHARE if level < LEAST_LEVEL else 1))
            while self._waiting[level] and store.steps < self._deadline:
                if store.steps > _STEPS_TO_FIRE and not (self._cases or self._doubt):
                    self._give_up(f"no case that fires was found within {_STEPS_TO_FIRE:,} steps")
                    self._deadline = 0
                elif found := self._try(self._waiting[level].pop(), level):
                    return self._verdict("refuted", *found)
            if self._waiting[level]:
                break
            reached = level
            spent.append(store.steps)
            if ahead := self._case.horizon.ahead_of(level):
                needed = max(needed, level + 1)
        if self._doubt:
            return self._verdict("unproved", self._doubt)
        if reached < min(needed, TOP_LEVEL) or (not self._fired and reached < TOP_LEVEL):
            reason = f"it has too many cases for the limit of {_STEPS:,} steps"
            return self._verdict("unproved", reason)
        if needed > TOP_LEVEL and self._is_bounded:
            reason = f"it tells apart ranks above {TOP_LEVEL}, or runs above {TOP_LEVEL - 1}"
            return self._verdict("unproved", f"{reason}, at {ahead or self._rule.position}")
        if not self._fired:
            return self._verdict("unproved", "nothing satisfies its pattern and its conditions")
        return self._verdict("proved", "", level=reached)

    def _try(self, script: Script, level: int) -> tuple[str, Counterexample] | None:
        case, claims = self._case, self._claims
        case.progress.begin(script, level)
        store.steps += 50
        try:
            claims.check()
        except (DeadEnd, Fault, NoInstance):
            pass
        except NoFormulaError as error:
            if self._prover.is_possible(case.facts):
                self._give_up(str(error))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            self._give_up(f"it computes something that a proof has no formula for ({error})")
        except Gap as gap:
            self._replays += 1
            if not self._doubt:
                self._explanation = explanation(claims, gap)
            if found := replay.refutation(claims, gap.goal, self._prover.solver):
                return found
            self._give_up(f"{gap.doubt}, but no such case could be replayed")
            if self._replays >= _MOST_REPLAYS:
                self._deadline = 0
        for at, other in case.progress.others:
            self._waiting[max(at, level)].append(other)
        self._is_bounded |= case.is_bounded
        self._supposed |= case.supposed
        if claims.clause is not None:
            self._cases += 1
            if claims.clause not in self._fired and self._prover.is_possible(claims.fired_under):
                self._fired.add(claims.clause)
        return None

    def _give_up(self, doubt: str) -> None:
        if not self._doubt:
            self._doubt, self._deadline = doubt, store.steps + _STEPS_TO_REFUTE

    def _verdict(
        self, status: Status, reason: str, found: Counterexample | None = None, level: int = 0
    ) -> Proof:
        rule = self._rule
        assumptions = [item.text for item in rule.assumptions]
        assumptions += sorted(self._supposed)
        assumptions += [f"an error of {rule.tolerance:g} is allowed"] * bool(rule.tolerance)
        if computed := rule.computed_tolerance:
            assumptions.append(f"the error that is computed at {computed.position} is allowed")
        unused = (r for i, r in enumerate(rule.replacements) if i not in self._fired)
        notes = [f"nothing reaches the `rewrite` at {clause.position}" for clause in unused]
        is_proved = status == "proved"
        return Proof(
            rule.name,
            status,
            str(rule.position),
            reason,
            found,
            level if is_proved and self._is_bounded else None,
            self._cases,
            tuple(assumptions) if is_proved else (),
            tuple(notes) if is_proved else (),
            explanation=self._explanation if status == "unproved" else (),
            steps=store.steps,
            seconds=time.process_time() - self._started,
        )


def _is_worth_trying(level: int, spent: list[int]) -> bool:
    """A level that is given up half way shows nothing, so one that would be is not begun."""
    before, last = spent[-2] - spent[-3], spent[-1] - spent[-2]
    is_in_reach = not before or last * last / before < _SPARE_STEPS * _SURE_SHARE
    return spent[-1] <= _WORTH_TRYING[level] and is_in_reach
