"""`list`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from rewrite_dsl.cli import terminal


@click.command("list")
@click.argument("sources", metavar="[R]...", nargs=-1)
def command(sources: Sequence[str]) -> None:
    """Show rules with their comments; without R, every built-in rule and pass.

    \b
    Example:
      rewrite-dsl list default
    """
    from rewrite_dsl.language.rule_files import builtin_sets
    from rewrite_dsl.matching.ruleset import PASSES, load_rules

    rules = load_rules(*(sources or builtin_sets()))
    rows = [(rule.name, str(rule.position), " ".join(rule.doc.split())) for rule in rules]
    rows += [(name, "engine pass", PASSES[name]) for name in rules.passes]
    terminal.table(("Rule", "Source", "Comment"), rows)
