"""`test`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds
from rewrite_dsl.errors import RewriteError
from rewrite_dsl.text import plural

if TYPE_CHECKING:
    from rewrite_dsl.authoring.cases.running import CaseResult

_COLOURS = {"  +": "green", "  -": "red"}


@click.command("test")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--rules",
    "sources",
    multiple=True,
    metavar="R",
    help="Rules for the cases that name none, in place of the file of the same name. Repeatable.",
)
@options.functions
@click.option("--update", is_flag=True, help="Rewrite the expected graphs that differ.")
def command(
    paths: Sequence[str], sources: Sequence[str], functions: options.Functions, update: bool
) -> None:
    """Test that rules fire where they should, and nowhere else.

    PATH is a .cases file or a folder of them. Its cases run against the .rules file of the same
    name, unless they say otherwise. Exits 1 if one fails.

    \b
    Example:
      rewrite-dsl test my.cases --update
    """
    from rewrite_dsl.authoring.cases.reading import case_files, read_cases, write_expected
    from rewrite_dsl.authoring.cases.running import CaseRunner

    files = [read_cases(path) for path in case_files(paths)]
    runner, total = CaseRunner(sources, functions), sum(map(len, files))
    by_file: list[list[CaseResult]] = []
    errors: dict[str, None] = {}  # a fault in the rules is told once, not for each case
    warn_of_rival_builds()
    with terminal.progress("Testing", total) as advance:
        for cases in files:
            by_file.append([])
            for case in cases:
                try:
                    by_file[-1].append(runner.run(case))
                except RewriteError as error:
                    errors[terminal.wording(error)] = None
                advance()
    counts = dict.fromkeys(("passed", "updated", "failed"), 0)
    for results in by_file:
        stale = [r for r in results if update and not r.passed and not r.faults]
        if stale:
            write_expected((result.case, result.graph or "") for result in stale)
        for result in results:
            status = "passed" if result.passed else "updated" if result in stale else "failed"
            counts[status] += 1
            _show(result, status)
    for message in errors:
        terminal.complain(message)
    counts["could not run"] = total - sum(counts.values())
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    terminal.say(f"{plural(total, 'case')}: {tally}.")
    if any(not r.passed and not r.faults for results in by_file for r in results) and not update:
        terminal.say("If the graphs that were found are right, --update writes them.")
    if errors or counts["failed"]:
        raise click.exceptions.Exit(2 if errors else 1)


def _show(result: CaseResult, status: str) -> None:
    if status != "passed":
        tell = terminal.show if status == "failed" else terminal.say
        title, *lines = str(result).split("\n")
        tell(f"{status} {title}", bold=True)
        for line in lines:
            tell(line, fg=_COLOURS.get(line[:3]))
    if result.not_run:
        terminal.say(
            f"{result.case.position}: note: its values were not compared: {result.not_run}"
        )
