"""Rules in a test suite: a pytest test for each, and their models as a Hypothesis strategy."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hypothesis

from rewrite_dsl.errors import RewriteError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.language.rule_files import builtin_sets
from rewrite_dsl.matching.ruleset import HostFunctions, RuleSet, load_rules
from rewrite_dsl.verification.examples import Example, models
from rewrite_dsl.verification.pool import verify

__all__ = ["Example", "models", "rule_tests"]


def rule_tests(
    *sources: str | os.PathLike[str], functions: HostFunctions | None = None, **options: Any
) -> Callable[..., None]:
    """One test for each rule: `test_rules = rule_tests("rules")`.

    A relative path is looked for beside the calling file, then from the working directory.
    `options` are those of `verify`. Rules that do not load, or no rules at all, give one test
    that fails, and the rest of the suite still runs. A counterexample is kept in Hypothesis's
    database, and tried first the next time.
    """
    import pytest  # `models` serves other test runners too

    caller = inspect.currentframe()
    file = caller.f_back.f_globals.get("__file__") if caller and caller.f_back else None
    located = [_locate(source, Path(file).parent if file else Path()) for source in sources]
    try:
        rules = load_rules(*located, functions=functions)
        fault = f"there is no rule to verify in {', '.join(map(str, located)) or 'nothing'}"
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

    return test


def _database() -> Path | None:
    """Only one that is a folder can be shared with the process that runs the cases."""
    folder = getattr(hypothesis.settings().database, "path", None)
    return Path(folder) if folder else None


def _locate(source: str | os.PathLike[str], folder: Path) -> str | os.PathLike[str]:
    is_beside = source not in builtin_sets() and os.path.exists(folder / source)
    return folder / source if is_beside else source
