"""`list`."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import click

from rewrite_dsl.cli import terminal

_WIDTH = 100


@click.command("list")
@click.argument("sources", metavar="[R]...", nargs=-1)
def command(sources: Sequence[str]) -> None:
    """Show each rule's source, targets and comment.

    R is a file, a folder or a built-in set; without any, every built-in rule and pass. With
    --quiet the comments are left out.

    \b
    Example:
      rewrite-dsl list default/norm.rules
    """
    from rewrite_dsl.authoring.reach import targets_of
    from rewrite_dsl.language.rule_files import builtin_sets
    from rewrite_dsl.matching.ruleset import PASSES, load_rules

    rules = load_rules(*(sources or builtin_sets()))
    entries = [(rule.name, str(rule.position), targets_of(rule), rule.doc) for rule in rules]
    entries += [(name, "engine pass", "onnx, ort", PASSES[name]) for name in rules.passes]
    for name, source, targets, comment in entries:
        title = click.style(terminal.safe(name), bold=True)
        click.echo(f"{title}  {terminal.safe(source)}  [{targets}]")
        for line in textwrap.wrap(comment, _WIDTH - 4):
            terminal.say(f"    {line}")
