"""Rules in a test suite: pytest tests of them and their cases, and a strategy of models."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import hypothesis

from rewrite_dsl.authoring.cases.reading import WrittenCase, case_files, read_cases
from rewrite_dsl.authoring.cases.running import CaseRunner, Check
from rewrite_dsl.errors import RewriteError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.language.rule_files import located
from rewrite_dsl.loading.ruleset import HostFunctions, RuleSet, load_rules
from rewrite_dsl.proof import proving
from rewrite_dsl.verification.examples import Example, models
from rewrite_dsl.verification.pool import verify

__all__ = ["Example", "case_tests", "models", "rule_tests"]


def rule_tests(
    *sources: str | os.PathLike[str],
    functions: HostFunctions | None = None,
    prove: bool = False,
    **options: Any,
) -> Callable[..., None]:
    """One test for each rule: `test_rules = rule_tests("rules")`.

    A relative path is looked for beside the calling file, then from the working directory.
    `options` are those of `verify`. Rules that do not load, or no rules at all, give one test
    that fails, and the rest of the suite still runs. A counterexample is kept in Hypothesis's
    database, and tried first the next time. With `prove`, each rule has to be proved too.
    """
    import pytest  # `models` serves other test runners too

    folder = _callers_folder()
    paths = [located(source, folder) for source in sources]
    try:
        rules = load_rules(*paths, functions=functions)
        fault = f"there is no rule to verify in {', '.join(map(str, paths)) or 'nothing'}"
    except RewriteError as error:
        rules, fault = RuleSet(), str(error)
    cases = [pytest.param(r, id=f"{Path(r.position.source.name).stem}.{r.name}") for r in rules]

    @pytest.mark.parametrize("rule", cases or [pytest.param(None, id="load")])
    def test(rule: Rule | None) -> None:
        if rule is None:
            pytest.fail(fault, pytrace=False)
        (verdict,) = verify(RuleSet((rule,)), **{"database": _database(), **options})
        if not verdict.passed:
            pytest.fail(str(verdict), pytrace=False)
        for proof in proving.prove(RuleSet((rule,), (), rules.declarations)) if prove else ():
            if not proof.proved:
                pytest.fail(str(proof), pytrace=False)

    return test


def case_tests(
    *paths: str | os.PathLike[str],
    rules: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    functions: HostFunctions | None = None,
    check: Check | None = None,
) -> Callable[..., None]:
    """One test for each case in these files and folders: `test_cases = case_tests("rules")`.

    Paths are looked for as by `rule_tests`. `rules` serve the cases that name none, in place of
    the file of the same name. `check` is called with the model before and after, in place of
    `compare`, and raises if they disagree. A file that cannot be read gives one test that fails.
    """
    import pytest

    folder = _callers_folder()
    names = [rules] if isinstance(rules, str | os.PathLike) else rules
    runner = CaseRunner([located(name, folder) for name in names], functions, check)
    cases, files = [], []
    for path in paths:
        try:
            files += case_files([located(path, folder)])
        except RewriteError as error:
            cases.append(pytest.param(str(error), id="load"))
    for file in files:
        try:
            cases += [pytest.param(c, id=f"{file.stem}: {c.title}") for c in read_cases(file)]
        except RewriteError as error:
            cases.append(pytest.param(str(error), id=f"{file.stem}: load"))

    @pytest.mark.parametrize("case", cases or [pytest.param("no path is given", id="load")])
    def test(case: WrittenCase | str) -> None:
        if isinstance(case, str):
            pytest.fail(case, pytrace=False)
        try:
            result = runner.run(case)
        except RewriteError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not result.passed:
            pytest.fail(str(result), pytrace=False)
        if result.not_run:
            message = f"{case.position}: its values were not compared: {result.not_run}"
            warnings.warn(message, stacklevel=1)

    return test


def _database() -> Path | None:
    """Only one that is a folder can be shared with the process that runs the cases."""
    folder = getattr(hypothesis.settings().database, "path", None)
    return Path(folder) if folder else None


def _callers_folder() -> Path:
    """Of the test file that called one of the functions here."""
    file = sys._getframe(2).f_globals.get("__file__")
    return Path(file).parent if file else Path()
