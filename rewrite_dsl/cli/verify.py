"""`verify`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from rewrite_dsl.cli import options, terminal, verdicts
from rewrite_dsl.verification import pool


@click.command("verify")
@click.argument("sources", metavar="[RULES]...", nargs=-1)
@verdicts.rule_option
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
@options.jobs
@options.functions
@options.settings
def command(
    sources: Sequence[str],
    names: Sequence[str],
    examples: int,
    seed: int,
    jobs: int | None,
    functions: options.Functions,
    changed: options.Settings,
) -> None:
    """Test rules on models generated from their own text.

    RULES are files, folders or built-in sets; without any, the set `default`. A wrong rule is
    shown with a small model on which it is wrong. Exits 1 if a rule is refuted or never fired.

    \b
    Example:
      rewrite-dsl verify my.rules --rule LayerNorm --examples 1000
    """
    pool.warm_up()
    rules = verdicts.chosen("verify", sources, names, functions, changed)
    with terminal.progress("Verifying", len(rules)) as advance:
        found = pool.verify(
            rules, examples=examples, seed=seed, jobs=jobs, progress=lambda _: advance()
        )
    verdicts.show(found, "passed", "refuted", "untested")
    if not all(verdict.passed for verdict in found):
        raise click.exceptions.Exit(1)
