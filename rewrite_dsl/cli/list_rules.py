"""`list`."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import click

from rewrite_dsl.cli import options, terminal

_WIDTH = 100


@click.command("list")
@click.argument("sources", metavar="[R]...", nargs=-1)
@options.functions
def command(sources: Sequence[str], functions: options.Functions) -> None:
    """Show each rule's source, targets and comment, then extern ops and targets.

    R is a file, a folder or a built-in set; without any, every built-in rule and pass. With
    --quiet the comments are left out.

    \b
    Example:
      rewrite-dsl list default/norm.rules
    """
    from rewrite_dsl.authoring.reach import as_declared, targets_of, title
    from rewrite_dsl.language.rule_files import builtin_sets
    from rewrite_dsl.loading.ruleset import PASSES, load_rules

    rules = load_rules(*(sources or builtin_sets()), functions=functions)
    entries = [
        (title(members), str(members[0].position), targets_of(members), members[0].doc)
        for members in as_declared(rules)
    ]
    externs = [op for op in rules.operators.values() if op.is_extern]
    entries += [(op.name, str(op.position), "extern op", op.doc) for op in externs]
    entries += [
        (target.name, str(target.position), "target", target.doc) for target in rules.targets
    ]
    entries += [(name, "engine pass", "any target", PASSES[name]) for name in rules.passes]
    for name, source, targets, comment in entries:
        heading = click.style(terminal.safe(name), bold=True)
        click.echo(f"{heading}  {terminal.safe(source)}  [{targets}]")
        for line in textwrap.wrap(comment, _WIDTH - 4):
            terminal.say(f"    {line}")
