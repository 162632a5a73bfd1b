"""`compare`, and `optimize --check`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rewrite_dsl import files
from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds
from rewrite_dsl.operators import targets

if TYPE_CHECKING:
    from rewrite_dsl.comparison import Comparison
    from rewrite_dsl.engine import Result


def check_result(result: Result, output: str, **asked: Any) -> bool:
    """`optimize --check`. True only if the models were run and agreed."""
    # Beside the output, where there is room for a model of this size.
    beside = None if files.is_stream(Path(output)) else os.path.dirname(output) or "."
    warn_of_rival_builds()
    with terminal.progress("Comparing", None):
        comparison = result.check(folder=beside, **asked)
    _show(replace(comparison, b=output))
    return comparison.passed


def _show(comparison: Comparison) -> None:
    timings = {line for timing in comparison.timings for line in timing.lines()}
    for line in comparison.lines():
        is_routine = comparison.passed and line not in timings
        (terminal.say if is_routine else terminal.show)(terminal.safe(line))


@click.command("compare")
@click.argument("a")
@click.argument("b")
@options.comparison
@click.option("--seed", type=int, default=0, metavar="N", help="Seed of the generated inputs.")
@click.option(
    "--target",
    default=targets.DEFAULT,
    metavar="NAME",
    help="A built-in target, whose runtime runs the models.",
)
def command(a: str, b: str, target: str, **asked: Any) -> None:
    """Test whether model B computes what the original A does.

    Exits 0 if they agree, and 1 if they differ or could not be tested.

    \b
    Example:
      rewrite-dsl compare model.onnx optimized.onnx --dim batch=4 --time
    """
    from rewrite_dsl.comparison import compare
    from rewrite_dsl.runtime import backends

    asked["runtime"] = backends.for_target(target)
    warn_of_rival_builds()
    with terminal.progress("Comparing", None):
        comparison = compare(a, b, **asked)
    _show(comparison)
    if not comparison.passed:
        raise click.exceptions.Exit(1)
