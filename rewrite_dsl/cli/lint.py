"""`lint`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds
from rewrite_dsl.text import plural


@click.command("lint")
@click.argument("sources", metavar="[R]...", nargs=-1)
@click.option(
    "--against",
    multiple=True,
    metavar="R",
    help="Rules that will run beside these. Their own faults are not reported. Repeatable.",
)
@options.jobs
@options.functions
@options.settings
def command(
    sources: Sequence[str],
    against: Sequence[str],
    jobs: int | None,
    functions: options.Functions,
    changed: options.Settings,
) -> None:
    """Find rules that loop or never fire, and unused names.

    R is a file, a folder, a pack or a built-in set, and is `default` if left out. The rules are
    checked together, and with those of --against. Exits 1 on a finding.

    \b
    Example:
      rewrite-dsl lint my.rules --against default
    """
    from rewrite_dsl.authoring.lint import lint
    from rewrite_dsl.authoring.reach import as_declared, title
    from rewrite_dsl.language.rule_files import read_source, rule_files
    from rewrite_dsl.loading.ruleset import load_sets

    sources = sources or ["default"]
    rules, others = load_sets([sources, against], functions, changed)
    files = [read_source(path) for source in sources for path in rule_files(source)]
    warn_of_rival_builds()
    with terminal.progress("Linting", len(rules)) as advance:
        result = lint(rules, files, advance, against=others, jobs=jobs)
    for finding in result.findings:
        terminal.show(str(finding))
    for members in as_declared(result.untried):
        terminal.say(
            f"{members[0].position}: note: `{title(members)}` fired on no generated model, so "
            "it was not checked against the others; `verify` says why"
        )
    count = plural(len(result.findings), "finding") if result.findings else "No findings"
    terminal.say(f"{count} in {plural(len(rules), 'rule')}.")
    if result.findings:
        raise click.exceptions.Exit(1)
