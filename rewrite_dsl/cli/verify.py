"""`verify`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import click

from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds
from rewrite_dsl.errors import UsageError
from rewrite_dsl.verification import pool
from rewrite_dsl.verification.verdict import Verdict

_COLOURS = {"passed": "green", "refuted": "red", "untested": "yellow"}


@click.command("verify")
@click.argument("sources", metavar="[RULES]...", nargs=-1)
@click.option(
    "--rule", "names", multiple=True, metavar="NAME", help="Only this rule or file. Repeatable."
)
@click.option(
    "--examples",
    type=click.IntRange(min=1),
    default=pool.EXAMPLES,
    show_default=True,
    metavar="N",
    help="Cases in which each rule should fire.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="The same seed gives the same cases.",
)
@click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes. Default: one per CPU."
)
@options.functions
def command(
    sources: Sequence[str],
    names: Sequence[str],
    examples: int,
    seed: int,
    jobs: int | None,
    functions: options.Functions,
) -> None:
    """Test rules on models generated from their own text.

    RULES are files, folders or built-in sets; without any, the set `default`. A wrong rule is
    shown with a small model on which it is wrong. Exits 1 if a rule is refuted or never fired.

    \b
    Example:
      rewrite-dsl verify my.rules --rule LayerNorm --examples 1000
    """
    pool.warm_up()
    from rewrite_dsl.matching.ruleset import load_rules

    sources = sources or ["default"]
    rules = load_rules(*sources, functions=functions)
    rules = rules.only(*names) if names else rules
    if not rules.rules:
        raise UsageError(f"there is no rule to verify in {', '.join(names or sources)}")
    warn_of_rival_builds()
    with terminal.progress("Verifying", len(rules)) as advance:
        verdicts = pool.verify(
            rules, examples=examples, seed=seed, jobs=jobs, progress=lambda _: advance()
        )
    # What needs attention comes last, where it stays on the screen.
    for verdict in sorted(verdicts, key=lambda verdict: not verdict.passed):
        if not (verdict.passed and terminal.is_quiet()):
            _show(verdict)
    counts: Counter[str] = Counter(verdict.status for verdict in verdicts)
    if not terminal.is_quiet():
        click.echo(", ".join(f"{counts[s]} {s}" for s in _COLOURS if counts[s]))
    if counts["passed"] < len(verdicts):
        raise click.exceptions.Exit(1)


def _show(verdict: Verdict) -> None:
    first, *rest = map(terminal.safe, str(verdict).split("\n"))
    status = click.style(verdict.status, fg=_COLOURS[verdict.status], bold=True)
    click.echo("\n".join([status + first.removeprefix(verdict.status), *rest]))
