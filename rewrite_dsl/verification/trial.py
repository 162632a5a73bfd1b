"""Tests one rule, until it is refuted, or has fired often enough and in each of its forms."""

from __future__ import annotations

import contextlib
import math
import time
import traceback
from collections import Counter
from pathlib import Path

import hypothesis

from rewrite_dsl.errors import RewriteError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.ruleset import RuleSet
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime import installation, sessions
from rewrite_dsl.verification.generate.assemble import Case
from rewrite_dsl.verification.generate.plan import Impossible, alternatives
from rewrite_dsl.verification.generate.solver import Focus
from rewrite_dsl.verification.generate.strategy import BATCH, Experience, Recipe, recipes
from rewrite_dsl.verification.judge import Outcome, Refutation, judge
from rewrite_dsl.verification.shrink import shrink as shrunk
from rewrite_dsl.verification.verdict import Counterexample, Status, Verdict

_TRIES_PER_EXAMPLE = 4
_TRIES_TO_COVER = 250  # further ones, while some part of the rule has never fired
_FOCUSED_ROUND = 25


class _Enough(BaseException):
    """Ends a round. Hypothesis would take an ordinary exception for a failure, and replay it."""


class Trial:
    def __init__(self, rule: Rule, examples: int, seed: int) -> None:
        self._rule, self._examples, self._seed = rule, examples, seed
        self._rules = RuleSet((rule,))
        self._alternatives = alternatives(rule.roots)
        self._untaken = list(self._alternatives)
        self._unwritten = list(range(len(rule.replacements)))
        self._experience = Experience()
        self._tries = self._cases = 0
        self._has_values = False
        self._opsets: set[int] = set()
        self._dtypes: set[int] = set()
        self._excused: set[str] = set()
        self._lossy: set[str] = set()
        self._doubt = ""
        self._overruled = False
        self._obstacles: Counter[str] = Counter()
        self._found: tuple[Recipe, Refutation] | None = None
        self._started = time.process_time()

    def run(self, *, shrink: bool = True) -> Verdict:
        try:
            return self._run(shrink)
        except RewriteError as error:
            return self._verdict("untested", str(error))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}:{place.lineno}"
            return self._verdict("untested", f"verify failed at {where}: {error!r}")

    def _run(self, shrink: bool) -> Verdict:
        rounds = 0
        while not self._is_over():
            rounds += 1
            self._round(self._seed * 1000 + rounds)
        if self._found:
            recipe, found = self._found
            if (
                shrink
                and "onnxruntime crashes" not in found.reason
                and "onnxruntime hangs" not in found.reason
            ):
                found = shrunk(recipe, found, lambda case: judge(self._rules, case).refutation)
            return self._verdict("refuted", found.reason, found.counterexample())
        if self._doubt:
            return self._verdict("untested", f"a difference showed, but {self._doubt}")
        if gap := self._gap():
            limit = installation.opset_limit()
            return self._verdict("untested", f"{gap}; {limit}" if limit else gap)
        return self._verdict("passed", "")

    def _is_over(self) -> bool:
        limit = _TRIES_PER_EXAMPLE * self._examples
        if self._found or self._tries >= limit + _TRIES_TO_COVER:
            return True
        return self._has_enough() and not self._gap()

    def _has_enough(self) -> bool:
        return self._cases >= self._examples or self._tries >= _TRIES_PER_EXAMPLE * self._examples

    def _round(self, seed: int) -> None:
        focused = self._has_enough()
        focus = Focus(frozenset(self._untaken), tuple(self._unwritten)) if focused else Focus()
        tries = _FOCUSED_ROUND if focused else _TRIES_PER_EXAMPLE * self._examples

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=1 + math.ceil(tries / BATCH),
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(recipes(self._rule, focus))
        def attempt(batch: list[Recipe]) -> None:
            for recipe in batch:
                self._attempt(recipe)
                if self._is_over() or self._has_enough() != focused:
                    raise _Enough

        with contextlib.suppress(_Enough):
            attempt()

    def _attempt(self, recipe: Recipe) -> None:
        self._tries += 1
        sessions.watch.next_case()
        try:
            for form, case in recipe.cases(self._experience):
                outcome = judge(self._rules, case)
                if outcome.rewrites or outcome.refutation or outcome.obstacle or form.plain:
                    self._record(form, case, outcome)
                    break
        except Impossible as impossible:
            self._obstacles[f"no model could be built: {impossible}"] += 1

    def _record(self, recipe: Recipe, case: Case, outcome: Outcome) -> None:
        self._excused |= outcome.excused
        self._lossy |= outcome.lossy
        self._doubt = self._doubt or outcome.doubt
        self._overruled |= outcome.overruled
        if outcome.refutation:
            self._found = recipe, outcome.refutation
        elif not outcome.rewrites:
            self._obstacles[
                outcome.obstacle or "the pattern did not match the models built from it"
            ] += 1
            return
        self._cases += 1
        self._has_values |= outcome.has_values
        self._opsets.add(case.opset)
        self._dtypes |= case.dtypes
        for rewrite in outcome.rewrites:
            taken = {(choice.position, index) for choice, index in rewrite.choices}
            self._untaken = [option for option in self._untaken if option not in taken]
            self._unwritten = [clause for clause in self._unwritten if clause != rewrite.clause]

    def _gap(self) -> str:
        """What keeps the rule from passing, short of a refutation."""
        usual = self._obstacles.most_common(1)
        because = f"; most often {usual[0][0]}" if usual else ""
        if not self._cases:
            return f"it never fired in {self._tries} tries{because}"
        if self._untaken:
            position, index = self._untaken[0]
            place = f"{position}:{position.column}"
            return f"alternative {index + 1} of the `|` at {place} never fired{because}"
        if self._unwritten:
            position = self._rule.replacements[self._unwritten[0]].position
            return f"the `rewrite` at {position} was never used{because}"
        if not self._has_values and self._cases < max(self._examples, _FOCUSED_ROUND):
            return f"it fired on empty tensors only{because}"
        return ""

    def _verdict(
        self, status: Status, reason: str, counterexample: Counterexample | None = None
    ) -> Verdict:
        notes = [
            text.format(" or ".join(sorted(operators)))
            for operators, text in (
                (self._excused, "left out the cases in which {} fails on an empty tensor"),
                (
                    self._lossy,
                    "{} loses digits that the original keeps, where the mean is far from zero",
                ),
            )
            if operators and status == "passed"
        ]
        if self._overruled and status == "passed":
            notes.append(
                f"left out differences that {installation.name()} shows, "
                "and the reference evaluator does not"
            )
        if status == "refuted" and installation.is_outdated():
            notes.append(f"{installation.name()} is old: if the rule looks right, try a later one")
        if self._rule.tolerance:
            notes.append(f"allowed the error of {self._rule.tolerance:g} that the rule declares")
        return Verdict(
            self._rule.name,
            status,
            str(self._rule.position),
            self._seed,
            reason,
            counterexample,
            self._cases,
            tuple(sorted(self._opsets)),
            tuple(sorted(map(dtypes.name_of, self._dtypes))),
            len(self._alternatives) - len(self._untaken),
            len(self._rule.replacements) - len(self._unwritten),
            tuple(notes),
            time.process_time() - self._started,
        )
