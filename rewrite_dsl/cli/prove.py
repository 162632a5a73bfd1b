"""`prove`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from rewrite_dsl.cli import options, terminal, verdicts
from rewrite_dsl.proof.proving import prove


@click.command("prove")
@click.argument("sources", metavar="[RULES]...", nargs=-1)
@verdicts.rule_option
@click.option("--strict", is_flag=True, help="Exit 1 if a rule is unproved, too.")
@options.jobs
@options.functions
@options.settings
def command(
    sources: Sequence[str],
    names: Sequence[str],
    strict: bool,
    jobs: int | None,
    functions: options.Functions,
    changed: options.Settings,
) -> None:
    """Prove rules for all sizes, or find a model on which one is wrong.

    RULES are files, folders or built-in sets; without any, the set `default`. Floats count as real
    numbers, so `verify` is still needed for rounding. Exits 1 if a rule is refuted.

    \b
    Example:
      rewrite-dsl prove my.rules --strict
    """
    rules = verdicts.chosen("prove", sources, names, functions, changed)
    with terminal.progress("Proving", len(rules)) as advance:
        proofs = prove(rules, jobs=jobs, progress=lambda _: advance())
    verdicts.show(proofs, "proved", "refuted", "unproved")
    if any(proof.status == "refuted" or (strict and not proof.proved) for proof in proofs):
        raise click.exceptions.Exit(1)
