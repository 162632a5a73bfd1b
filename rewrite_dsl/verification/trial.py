"""Tests one rule, until it is refuted, or has fired often enough and in each of its forms."""

from __future__ import annotations

import contextlib
import re
import time
import traceback
from collections import Counter
from pathlib import Path
from unittest import SkipTest

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.database import DirectoryBasedExampleDatabase

from rewrite_dsl.equivalence import excuses
from rewrite_dsl.errors import RewriteError, RuleLimitError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime import installation, sessions
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.generate.solver import Experience, Focus, Opset
from rewrite_dsl.verification.generate.spelling import Alternative, Impossible, alternatives
from rewrite_dsl.verification.generate.strategy import Solved, draw_functions
from rewrite_dsl.verification.judge import Judgement, Refutation, judge
from rewrite_dsl.verification.meanings import lacking_meaning
from rewrite_dsl.verification.mirrors import mirrored
from rewrite_dsl.verification.verdict import Counterexample, Status, Verdict

_TRIES_PER_EXAMPLE = 4
_TRIES_TO_COVER = 250  # further ones, while some part of the rule has never fired
_TRIES_PER_OPSET = 3  # where the rule has not fired
_CASES_PER_OPSET = 2  # a search that is shorter than this leaves the opsets to chance
_EMPTY_CASES = 25  # after which a rule is taken to be about empty tensors
# From its tenth example on, Hypothesis follows each with five near copies. Short runs give six
# times as many different graphs.
_EXAMPLES_PER_RUN = 9
_MOST_SHRINKS = 1000  # candidates; Hypothesis's own limit goes by the clock, so it would not repeat


class _Refuted(Exception):
    """Tells Hypothesis that this example fails."""


class _Stop(BaseException):
    """Ends a run. Hypothesis would take an ordinary exception for a failure, and shrink it."""


class Trial:
    def __init__(self, rule: Rule, examples: int, seed: int, database: Path | None = None) -> None:
        """A counterexample is kept in the folder `database`, and one found there is tried first."""
        # Hypothesis files examples under the test function, which is the same for every rule.
        folder = f"rewrite-dsl/{Path(rule.position.source.name).stem}.{rule.name}"
        folder = re.sub(r"[^\w./-]", "_", folder)
        self._database = DirectoryBasedExampleDatabase(database / folder) if database else None
        self._rule, self._examples, self._seed = rule, examples, seed
        self._rules = RuleSet((rule,))
        self._alternatives = alternatives(rule.roots)
        self._untaken = list(self._alternatives)
        self._mirrored = mirrored(rule)
        self._unwritten = list(range(len(rule.replacements)))
        self._foci: list[Focus] = [None, *self._alternatives, *self._unwritten]
        self._foci += map(Opset, installation.opsets())
        self._tried_at: Counter[int] = Counter()  # by opset
        self._experience = Experience()
        self._tries = self._cases = self._shrinks = 0
        self._sought = 0  # the opset that is being filled in
        self._most_tries: int | None = None
        self._has_values = False
        self._opsets: set[int] = set()
        self._dtypes: set[int] = set()
        self._excused: Counter[excuses.Excuse] = Counter()
        self._doubt = ""
        self._obstacles: Counter[str] = Counter()
        self._found: Refutation | None = None
        self._error: Exception | None = None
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

    def sample(self, tries: int) -> Verdict:
        """Ends after these tries, or at enough examples, whatever has not fired by then."""
        self._most_tries = tries
        return self.run(shrink=False)

    def _run(self, shrink: bool) -> Verdict:
        if operator := lacking_meaning(self._rule):
            reason = f"`{operator.name}` has only a signature, so nothing says what it computes"
            return self._verdict("untested", f"{reason}; give it a meaning at {operator.position}")
        shrinking = [Phase.shrink] if shrink else []
        if self._database:
            with contextlib.suppress(SkipTest):  # how Hypothesis says that it had none
                self._search(0, [Phase.reuse, *shrinking], range(len(self._foci)))
        runs = 0
        while not self._is_over():
            runs += 1
            self._experience.review()
            missing: list[Focus] = [*self._untaken, *self._unwritten] if self._has_enough() else []
            focus = self._foci.index(missing[runs % len(missing)]) if missing else 0
            self._search(runs, [Phase.generate, *shrinking], range(focus, focus + 1))
        if self._cases >= _CASES_PER_OPSET * len(installation.opsets()):
            for number in installation.opsets():
                self._sought, focus = number, self._foci.index(Opset(number))
                if not self._is_over():
                    self._search(
                        runs + number, [Phase.generate, *shrinking], range(focus, focus + 1)
                    )
        if found := self._found:
            return self._verdict("refuted", found.reason, found.counterexample())
        if self._doubt:
            return self._verdict("untested", f"a difference showed, but {self._doubt}")
        if gap := self._gap():
            limit = installation.opset_limit()
            return self._verdict("untested", f"{gap}; {limit}" if limit else gap)
        return self._verdict("passed", "")

    def _is_over(self) -> bool:
        if (opset := self._sought) and not self._found:
            return opset in self._opsets or self._tried_at[opset] >= _TRIES_PER_OPSET
        if self._most_tries is not None:
            return bool(self._found) or self._has_enough() or self._tries >= self._most_tries
        limit = _TRIES_PER_EXAMPLE * self._examples
        if self._found or self._tries >= limit + _TRIES_TO_COVER:
            return True
        return self._has_enough() and not self._gap()

    def _has_enough(self) -> bool:
        return self._cases >= self._examples or self._tries >= _TRIES_PER_EXAMPLE * self._examples

    def _search(self, run: int, phases: list[Phase], foci: range) -> None:
        """One run of Hypothesis. The focus is a draw too, so that a replay has the same one."""

        @hypothesis.settings(
            hypothesis.settings.get_profile("default"),
            max_examples=_EXAMPLES_PER_RUN,
            phases=phases,
            database=self._database,
            derandomize=False,
            deadline=None,
            report_multiple_bugs=False,
            verbosity=hypothesis.Verbosity.quiet,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.seed(self._seed << 32 | run)
        @hypothesis.given(st.data())
        def the_rule_holds(data: st.DataObject) -> None:
            # Every run begins with the simplest example, which is worth trying only once.
            if data.draw(st.booleans()) or run <= 1:
                focus = self._foci[data.draw(st.integers(foci[0], foci[-1]))]
                self._example(data, focus)

        with contextlib.suppress(_Stop, _Refuted, hypothesis.errors.Unsatisfiable):
            try:
                the_rule_holds()
            except hypothesis.errors.Flaky:
                # It takes a stop for flakiness, and onnxruntime may not repeat a difference.
                if not (self._is_over() or self._error):
                    raise
        if self._error and not self._found:
            raise self._error

    def _example(self, data: st.DataObject, focus: Focus) -> None:
        if self._shrinks >= _MOST_SHRINKS or (not self._found and self._is_over()):
            raise _Stop
        self._shrinks += bool(self._found)
        self._tries += 1
        sessions.watch.next_case()
        try:
            refutation = self._attempt(data.draw(draw_functions()), focus)
        except (Impossible, RuleLimitError) as impossible:
            self._tried_at[self._sought] += 1
            self._obstacles[f"no model could be built: {impossible}"] += not self._sought
            return
        except Exception as error:
            self._error = error
            raise _Stop from None
        if refutation:
            self._found = refutation
            if any(f"onnxruntime {how}" in refutation.reason for how in ("crashes", "hangs")):
                raise _Stop  # each smaller case would cost another process
            raise _Refuted

    def _attempt(self, draw: st.DrawFn, focus: Focus) -> Refutation | None:
        """A case, then its plain form: solving is not wasted if the rest hides the match."""
        solved = Solved(draw, self._rule, focus, self._experience)
        for plain in (False, True):
            case = solved.case(plain=plain)
            judgement = judge(self._rules, case)
            if judgement.rewrites or judgement.refutation or judgement.obstacle:
                break
        if not self._found:
            self._record(case, judgement, solved.alternatives)
        return judgement.refutation

    def _record(self, case: Specimen, judgement: Judgement, spelled: set[Alternative]) -> None:
        self._excused += judgement.excused
        self._tried_at[case.opset] += 1
        self._doubt = self._doubt or judgement.doubt
        if not (judgement.rewrites or judgement.refutation):
            self._obstacles[
                judgement.obstacle or "the pattern did not match the models built from it"
            ] += 1
            return
        self._cases += 1
        self._has_values |= judgement.has_values
        self._opsets.add(case.opset)
        self._dtypes |= case.dtypes
        if not judgement.has_values and self._cases < max(self._examples, _EMPTY_CASES):
            return  # empty tensors show little, so wait for values before a form counts as tried
        for rewrite in judgement.rewrites:
            taken = {(choice.position, index) for choice, index in rewrite.choices}
            taken |= spelled & self._mirrored  # its mirror image takes its models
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
        if not self._has_values and self._cases < max(self._examples, _EMPTY_CASES):
            return f"it fired on empty tensors only{because}"
        return ""

    def _verdict(
        self, status: Status, reason: str, counterexample: Counterexample | None = None
    ) -> Verdict:
        notes = list(excuses.notes(self._excused))
        if status == "refuted" and installation.is_outdated():
            notes.append(f"{installation.name()} is old: if the rule looks right, try a later one")
        if self._rule.tolerance:
            notes.append(f"allowed the error of {self._rule.tolerance:g} that the rule declares")
        if computed := self._rule.computed_tolerance:
            notes.append(f"allowed the error that the rule computes at {computed.position}")
        if share := self._rule.relative_tolerance:
            notes.append(f"allowed the relative error of {share:g} that the rule declares")
        notes += [f"assumed {assumption.text}" for assumption in self._rule.assumptions]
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
