"""`list`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

import click

from rewrite_dsl.cli import options, terminal

_WIDTH = 100


@click.command("list")
@click.argument("sources", metavar="[R]...", nargs=-1)
@options.functions
def command(sources: Sequence[str], functions: options.Functions) -> None:
    """Show the rules, targets and settings of rule files.

    R is a file, a folder, a built-in set or a pack. Without R, every built-in rule and pass is
    shown. --quiet leaves out the comments.

    \b
    Example:
      rewrite-dsl list default/norm.rules
    """
    from rewrite_dsl.authoring.reach import as_declared, targets_of, title
    from rewrite_dsl.language.rule_files import builtin_sets
    from rewrite_dsl.loading.ruleset import PASSES, load_rules

    sources = sources or builtin_sets()
    rules = load_rules(*sources, functions=functions)
    entries = [
        (title(members), str(members[0].position), targets_of(members), members[0].doc)
        for members in as_declared(rules)
    ]
    externs = [op for op in rules.operators.values() if op.is_extern]
    entries += [(op.name, str(op.position), "extern op", op.doc) for op in externs]
    entries += [
        (target.name, str(target.position), "target", target.doc) for target in rules.targets
    ]
    entries += _settings(sources)
    entries += [(name, "engine pass", "any target", PASSES[name]) for name in rules.passes]
    for name, source, targets, comment in entries:
        heading = click.style(terminal.safe(name), bold=True)
        click.echo(f"{heading}  {terminal.safe(source)}  [{targets}]")
        for line in textwrap.wrap(comment, _WIDTH - 4):
            terminal.say(f"    {line}")


def _settings(sources: Sequence[str]) -> Iterator[tuple[str, str, str, str]]:
    """Checked rules hold only the values of settings, so these come from the files' text."""
    from rewrite_dsl.language import syntax
    from rewrite_dsl.language.parser import parse
    from rewrite_dsl.language.rule_files import read_source, rule_files
    from rewrite_dsl.language.settings import written_value
    from rewrite_dsl.language.uses import documentation

    for path in dict.fromkeys(path for name in sources for path in rule_files(name)):
        source = read_source(path)
        for item in parse(source).declarations if "setting" in source.text else ():
            if isinstance(item, syntax.Setting):
                title = f"{item.name} = {written_value(item.value)!r}"
                yield title, str(item.position), "setting", documentation(item.position)
