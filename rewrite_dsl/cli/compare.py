"""`compare`, and the options and printing that `optimize --check` shares with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from rewrite_dsl.cli import terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _parse_dims(_context: click.Context, _option: Any, pairs: Sequence[str]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for pair in pairs:
        name, _, size = (part.strip() for part in pair.rpartition("="))
        if not name or not size.isdecimal() or len(size) > 18:
            raise click.BadParameter(f"expected NAME=N with a whole number N, not {pair!r}")
        if dims.setdefault(name, int(size)) != int(size):
            raise click.BadParameter(f"{name!r} is given two sizes")
    return dims


def comparison_options(command: _Command) -> _Command:
    """Adds the parameters `inputs`, `dims`, `rtol` and `atol`."""
    tolerance = click.FloatRange(min=0)
    options = [
        click.option(
            "--inputs",
            multiple=True,
            metavar="FILE.npz",
            type=click.Path(exists=True, dir_okay=False),
            help="Compare on these arrays instead of generated ones. Repeatable.",
        ),
        click.option(
            "--dim",
            "dims",
            multiple=True,
            metavar="NAME=N",
            callback=_parse_dims,
            help="Fix the size of a dimension of the generated inputs. Repeatable.",
        ),
        click.option(
            "--rtol",
            type=tolerance,
            metavar="X",
            help="Relative tolerance. Default: a few roundings of the output's type.",
        ),
        click.option(
            "--atol",
            type=tolerance,
            metavar="X",
            help="Absolute tolerance. Default: from the original's sensitivity to rounding.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def run_comparison(
    a: str, b: str, made_by: Mapping[str, str] | None = None, b_name: str = "", **options: Any
) -> bool:
    """Prints the comparison, calling B `b_name`. True only if the models were run and agreed."""
    from rewrite_dsl.verify.compare import compare

    warn_of_rival_builds()
    with terminal.progress("Comparing", None):
        result = compare(a, b, made_by=made_by, **options)
    for line in result.lines():
        (terminal.say if result.equal else terminal.show)(
            terminal.safe(line.replace(b, b_name or b))
        )
    return result.equal


@click.command("compare")
@click.argument("a")
@click.argument("b")
@comparison_options
@click.option("--seed", type=int, default=0, metavar="N", help="Seed of the generated inputs.")
def command(a: str, b: str, **options: Any) -> None:
    """Test whether model B computes what the original A does.

    Exits 0 if they agree, and 1 if they differ or could not be tested.

    \b
    Example:
      rewrite-dsl compare model.onnx optimized.onnx --dim batch=4
    """
    if not run_comparison(a, b, **options):
        raise click.exceptions.Exit(1)
