"""What `verify` and `prove` share: choosing rules, and printing a verdict for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds
from rewrite_dsl.errors import UsageError

if TYPE_CHECKING:
    from rewrite_dsl.loading.ruleset import RuleSet
    from rewrite_dsl.verification.verdict import Printable

rule_option = click.option(
    "--rule",
    "names",
    multiple=True,
    metavar="NAME",
    help="Only this rule, file or group. Repeatable.",
)


def chosen(
    verb: str,
    sources: Sequence[str],
    names: Sequence[str],
    functions: options.Functions,
    changed: options.Settings,
) -> RuleSet:
    from rewrite_dsl.loading.ruleset import load_rules

    sources = sources or ["default"]
    rules = load_rules(*sources, functions=functions, settings=changed)
    rules = rules.only(*names) if names else rules
    if not rules.rules:
        raise UsageError(f"there is no rule to {verb} in {', '.join(names or sources)}")
    warn_of_rival_builds()
    return rules


def show(verdicts: Sequence[Printable], good: str, bad: str, undecided: str) -> None:
    colours = {good: "green", bad: "red", undecided: "yellow"}
    # What needs attention comes last, where it stays on the screen.
    for verdict in sorted(verdicts, key=lambda v: (v.status != good, v.status == bad)):
        if not (verdict.status == good and terminal.is_quiet()):
            first, *rest = map(terminal.safe, str(verdict).split("\n"))
            status = click.style(verdict.status, fg=colours[verdict.status], bold=True)
            click.echo("\n".join([status + first.removeprefix(verdict.status), *rest]))
    counts = Counter(verdict.status for verdict in verdicts)
    if not terminal.is_quiet():
        click.echo(", ".join(f"{counts[status]} {status}" for status in colours if counts[status]))
