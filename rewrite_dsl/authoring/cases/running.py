"""Runs a case, and says what is wrong with its result."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from onnx import ModelProto

from rewrite_dsl.authoring.cases.equations import equations
from rewrite_dsl.authoring.cases.reading import WrittenCase
from rewrite_dsl.authoring.explain.explanation import Outcome, explain, most_telling, name_of
from rewrite_dsl.diagnostics import Diagnostic, suggestion
from rewrite_dsl.engine.api import optimize
from rewrite_dsl.engine.result import Result
from rewrite_dsl.errors import EndlessRulesError, RewriteError, RuleError, UsageError
from rewrite_dsl.language.rule_files import located
from rewrite_dsl.loading.ruleset import HostFunctions, RuleSet, load_rules, parse_rules
from rewrite_dsl.operators import targets
from rewrite_dsl.runtime.sessions import invalidity

Check = Callable[[ModelProto, ModelProto], object]
_Sources = tuple[str | os.PathLike[str], ...]


@dataclass
class CaseResult:
    case: WrittenCase
    faults: list[str] = field(default_factory=list)  # other than a graph that is not as expected
    graph: str | None = None  # None if the rules never stopped
    not_run: str = ""  # why the result could not be run beside its original

    @property
    def passed(self) -> bool:
        return not self.faults and self.graph == self.case.expected

    def __str__(self) -> str:
        case, lines = self.case, "\n".join(self.faults).splitlines()
        if self.graph is not None and self.graph != case.expected:
            is_new = case.expected is None
            lines.append("no graph is expected yet:" if is_new else "the graph is not as expected:")
            sides = (case.expected or "").splitlines(), self.graph.splitlines()
            lines += difflib.unified_diff(*sides, "expected", "found", lineterm="")
        return "\n  ".join([f"{case.position}: {case.title}", *lines])


class CaseRunner:
    """Runs cases, and loads each set of rules only once."""

    def __init__(
        self,
        sources: Sequence[str | os.PathLike[str]] = (),
        functions: HostFunctions | None = None,
        check: Check | None = None,
    ) -> None:
        """`sources` are for cases that name no rules. `check` takes the place of `compare`."""
        self._sources, self._functions, self._check = tuple(sources), functions, check
        self._loaded: dict[_Sources, RuleSet | RewriteError] = {}

    def run(self, case: WrittenCase) -> CaseResult:
        """A case that makes no sense raises a `RewriteError`."""
        try:
            return self._run(case)
        except EndlessRulesError as error:
            return CaseResult(case, [str(error)])
        except UsageError as error:
            raise RuleError([Diagnostic(case.position, str(error))]) from None

    def _run(self, case: WrittenCase) -> CaseResult:
        rules, target = self._rules_and_target(case)
        model = case.model()
        run = partial(optimize, rules=rules, target=target, dims=case.dims, trust_shapes=True)
        result = run(model)
        faults = list(_wrong_firings(case, model, rules, target, result))
        outcome = CaseResult(case, faults, equations(result.model))
        if again := run(result.model).report.fired:
            faults.append(f"a second run changes the result again, by {', '.join(again)}")
        if self._check:
            self._check(model, result.model)
        elif result.report.rewrites:
            _compare(model, result, outcome)
        return outcome

    def _rules_and_target(self, case: WrittenCase) -> tuple[RuleSet, str]:
        settings, twin = case.settings, case.path.with_suffix(".rules")
        sources = tuple(located(name, case.path.parent) for name in settings.get("rules", ()))
        sources = sources or self._sources or ((twin,) if twin.is_file() else ())
        if not sources:
            # Without this, a misnamed file would test the built-in rules, and could pass.
            named = [*settings.get("fires", ()), *settings.get("silent", ())]
            default = self._load(("default",))
            if not named or not all(_members(name, default) for name in named):
                raise UsageError(
                    f"there is no {twin}, and the set `default` "
                    + (f"does not have all of {', '.join(named)}" if named else "is not named")
                    + "; say which rules to run with `rules:`"
                )
        rules = self._load(sources or ("default",))
        (target,) = settings.get("target", [targets.DEFAULT])
        if lacking := " | ".join(settings.get("lacks", ())):
            rules += _without_operators(target, lacking, rules)
            target = "case"
        return rules, target

    def _load(self, sources: _Sources) -> RuleSet:
        if sources not in self._loaded:
            try:
                self._loaded[sources] = load_rules(*sources, functions=self._functions)
            except RewriteError as error:
                self._loaded[sources] = error
        if isinstance(loaded := self._loaded[sources], RewriteError):
            raise loaded.with_traceback(None)
        return loaded


def _without_operators(target: str, lacking: str, rules: RuleSet) -> RuleSet:
    """The target `case`. It may extend, or leave out, what the user's files declare."""
    declared = [item for item in rules.targets if item.name == target]
    declared_operators = [op for name, op in rules.operators.items() if name in lacking.split()]
    places = [item.position for item in declared] + [op.position for op in declared_operators]
    files = {place.source.path for place in places}
    lines = [f'import "{path.absolute().as_posix()}"' for path in sorted(filter(None, files))]
    lines.append(f"target case extends {target} {{ lacks {lacking} }}")
    try:
        return parse_rules("\n".join(lines))
    except RuleError as error:
        raise UsageError(error.diagnostics[0].message) from None


def _members(name: str, rules: RuleSet) -> set[str]:
    """What a report may call the rule or pass of this name."""
    found = {rule.name for rule in rules if name in (rule.name, rule.declared_name)}
    return found | ({name} & set(rules.passes))


def _wrong_firings(
    case: WrittenCase, model: ModelProto, rules: RuleSet, target: str, result: Result
) -> Iterator[str]:
    fired = result.report.fired.keys()
    for key in ("fires", "silent"):
        for name in case.settings.get(key, ()):
            members = _members(name, rules)
            if not members:
                hint = suggestion(name, [*(rule.name for rule in rules), *rules.passes])
                raise UsageError(f"no loaded rule or pass is called `{name}`{hint}")
            if key == "silent" and members & fired:
                yield f"`{name}` fires, and must not"
            elif key == "fires" and not members & fired:
                yield f"`{name}` does not fire"
                yield from (f"  {line}" for line in _why_not(model, rules, members, target))


def _why_not(model: ModelProto, rules: RuleSet, names: set[str], target: str) -> Iterator[str]:
    if watched := [rule for rule in rules if rule.name in names]:
        nearest = most_telling(explain(model, rules, watched, target=target, trust_shapes=True))[0]
        yield from nearest.notes
        for finding in nearest.findings[:1]:
            yield from (f"{reason.position}: {reason.message}" for reason in finding.reasons)
            if finding.taker and finding.outcome is Outcome.TAKEN:
                yield f"another rule took its nodes first: {name_of(finding.taker)}"


def _compare(model: ModelProto, result: Result, outcome: CaseResult) -> None:
    if (fault := invalidity(result.model)) and not invalidity(model):
        outcome.faults.append(f"the result is not a valid model: {fault}")
        return
    comparison = result.check(names_apart=False)
    if comparison.verdict == "different":
        lines = [*comparison.details, *(comparison.culprit.lines() if comparison.culprit else ())]
        first = f"the result does not compute the same: {comparison.reason}"
        outcome.faults.append("\n  ".join([first, *lines]))
    elif not comparison.passed:
        outcome.not_run = ": ".join([comparison.reason, *comparison.details[:1]])
