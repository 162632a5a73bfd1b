"""`fmt`: rewrite rule files in the canonical style."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from rewrite_dsl.cli import terminal
from rewrite_dsl.errors import RewriteError, RuleError
from rewrite_dsl.text import plural


@click.command("fmt")
@click.argument("names", metavar="R...", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if a file would change.")
def command(names: Sequence[str], check: bool) -> None:
    """Format rule files in place.

    R is a file, a folder or a built-in set; `-` formats standard input to standard output.
    A file with a syntax error is left alone, and the exit status is then 2.

    \b
    Example:
      rewrite-dsl fmt --check rules/
    """
    from rewrite_dsl.language.rule_files import rule_files

    if "-" in names:
        if len(names) > 1:
            raise click.UsageError("`-` cannot be given together with files")
        raise click.exceptions.Exit(int(_format_stream(check) and check))
    paths = {os.path.realpath(path): path for name in names for path in rule_files(name)}
    changed = 0
    faults = []
    for path in paths.values():
        try:
            if _format_file(path, check):
                changed += 1
                tell = terminal.show if check else terminal.say
                tell(terminal.safe(f"{'would format' if check else 'formatted'} {path}"))
        except RewriteError as error:
            faults.append(error)
    if unchanged := len(paths) - changed - len(faults):
        terminal.say(f"{plural(unchanged, 'file')} already formatted")
    in_text = [fault for fault in faults if isinstance(fault, RuleError)]
    if len(in_text) < len(faults):
        raise RewriteError("\n".join(map(str, faults)))
    if faults:
        raise RuleError([diagnostic for fault in in_text for diagnostic in fault.diagnostics])
    if check and changed:
        raise click.exceptions.Exit(1)


def _format_file(path: Path, check: bool) -> bool:
    """Whether the file's bytes were other than the canonical ones."""
    from rewrite_dsl.files import write_atomically
    from rewrite_dsl.language.formatter import format_source
    from rewrite_dsl.language.rule_files import read_source

    if not path.is_file():
        raise RewriteError(f"{path}: not a regular file; use `-` for standard input")
    formatted = format_source(read_source(path)).encode()
    if formatted == path.read_bytes():
        return False
    if not check:
        write_atomically(path, formatted)
    return True


def _format_stream(check: bool) -> bool:
    from rewrite_dsl.language.formatter import format_source
    from rewrite_dsl.language.rule_files import source_of

    data = sys.stdin.buffer.read()
    formatted = format_source(source_of(data, "<stdin>")).encode()
    if not check:
        click.echo(formatted, nl=False)
    return formatted != data
