"""`compare`, and the options and printing that `optimize --check` shares with it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rewrite_dsl import files
from rewrite_dsl.cli import terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds

if TYPE_CHECKING:
    from rewrite_dsl.engine import Result
    from rewrite_dsl.loading.ruleset import RuleSet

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


inputs_option = click.option(
    "--inputs",
    multiple=True,
    metavar="FILE.npz",
    type=click.Path(exists=True, dir_okay=False),
    help="Run on these arrays instead of generated ones. Repeatable.",
)
dims_option = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=N",
    callback=_parse_dims,
    help="Fix the size of a dimension of the generated inputs. Repeatable.",
)


def comparison_options(command: _Command) -> _Command:
    """Adds the parameters `inputs`, `dims`, `rtol`, `atol`, `timeout` and `time`."""
    tolerance = click.FloatRange(min=0)
    options = [
        inputs_option,
        dims_option,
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
        click.option(
            "--timeout",
            type=click.FloatRange(min=0, min_open=True),
            metavar="SECONDS",
            help="When loading or running a model counts as hung. Default: 300.",
        ),
        click.option(
            "--time",
            is_flag=True,
            default=None,
            help="Also give the ratio of the two models' latency, with a control.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def run_comparison(
    a: str,
    b: str,
    made_by: Mapping[str, str] | None = None,
    names: tuple[str, str] | None = None,
    **options: Any,
) -> bool:
    """Prints the comparison, calling the models `names`. True only if they were run and agreed."""
    from rewrite_dsl.comparison import compare

    warn_of_rival_builds()
    with terminal.progress("Comparing", None):
        result = compare(a, b, made_by=made_by, **options)
    a_name, b_name = names or (a, b)
    asked_for = {line for timing in result.timings for line in timing.lines()}
    for line in result.lines():
        (terminal.say if result.passed and line not in asked_for else terminal.show)(
            terminal.safe(line.replace(b, b_name).replace(a, a_name))
        )
    return result.passed


def check_result(
    model: str,
    result: Result,
    rules: RuleSet,
    output: str,
    settings: Mapping[str, Any],
    **options: Any,
) -> bool:
    """`optimize --check`, after a run with these `settings`."""
    import tempfile

    from rewrite_dsl.comparison.comparing import declared_errors
    from rewrite_dsl.engine.api import runnable

    if unknown := _lacking_meaning(model, result, rules):
        reason = f"`{unknown}` has only a signature, so the model cannot be run"
        terminal.show(terminal.safe(f"Untested: {reason}; give its `extern op` a meaning"))
        return False
    options["within"] = declared_errors(result.report, rules)
    options["names_apart"] = not settings["trust_shapes"]
    made_by = {name: rewrite.rule for rewrite in result.report.rewrites for name in rewrite.values}
    # Beside the output, where there is room for a model of this size.
    beside = None if files.is_stream(Path(output)) else os.path.dirname(output) or "."
    with tempfile.TemporaryDirectory(prefix=".rewrite-dsl-", dir=beside) as folder:
        candidate = os.path.join(folder, "optimized.onnx")
        # onnxruntime has no kernel for an `extern op`, so its meaning runs in its place.
        (runnable(result, rules) or result).save(candidate, external_data=settings["external_data"])
        original = model
        prepared = _with_same_interface(model, rules, settings)
        if meant := runnable(prepared or model, rules) or prepared:
            meant.save(original := os.path.join(folder, "original.onnx"))
        return run_comparison(original, candidate, made_by, (model, output), **options)


def _with_same_interface(model: str, rules: RuleSet, settings: Mapping[str, Any]) -> Result | None:
    """The original, fixed and cut as the result is, and otherwise as it was. None if neither."""
    from rewrite_dsl.engine import optimize
    from rewrite_dsl.preparation import preparing

    asked = {name: settings[name] for name in preparing.OPTIONS if settings[name]}
    trust_shapes = settings["trust_shapes"]
    return optimize(model, rules.only(), **asked, trust_shapes=trust_shapes) if asked else None


def _lacking_meaning(model: str, result: Result, rules: RuleSet) -> str | None:
    """An operator of either model that neither the rules nor the model's functions define."""
    from rewrite_dsl.engine.api import open_source

    used = result.report.before + result.report.after
    bare = {name for name, op in rules.operators.items() if used[name] and not op.results}
    functions = open_source(model).proto.functions if bare else ()
    return min(bare - {f"{f.domain}.{f.name}" for f in functions}, default=None)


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
      rewrite-dsl compare model.onnx optimized.onnx --dim batch=4 --time
    """
    if not run_comparison(a, b, **options):
        raise click.exceptions.Exit(1)
