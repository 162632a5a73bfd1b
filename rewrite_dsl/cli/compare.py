"""`compare`, and `optimize --check`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rewrite_dsl import files
from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.builds import warn_of_rival_builds

if TYPE_CHECKING:
    from rewrite_dsl.engine import Result
    from rewrite_dsl.loading.ruleset import RuleSet


def run_comparison(a: str, b: str, names: tuple[str, str] | None = None, **asked: Any) -> bool:
    """Prints the comparison, calling the models `names`. True only if they were run and agreed."""
    from rewrite_dsl.comparison import compare

    warn_of_rival_builds()
    with terminal.progress("Comparing", None):
        result = compare(a, b, **asked)
    a_name, b_name = names or (a, b)
    timings = {line for timing in result.timings for line in timing.lines()}
    for line in result.lines():
        (terminal.say if result.passed and line not in timings else terminal.show)(
            terminal.safe(line.replace(b, b_name).replace(a, a_name))
        )
    return result.passed


def check_result(
    model: str,
    result: Result,
    rules: RuleSet,
    output: str,
    settings: Mapping[str, Any],
    **asked: Any,
) -> bool:
    """`optimize --check`, after a run with these `settings`."""
    import tempfile

    from rewrite_dsl.comparison.rewritten import options_from, unrunnable_operator
    from rewrite_dsl.engine.api import runnable

    if unknown := unrunnable_operator(model, result.report, rules):
        reason = f"`{unknown}` has only a signature, so the model cannot be run"
        terminal.show(terminal.safe(f"Untested: {reason}; give its `extern op` a meaning"))
        return False
    asked |= options_from(result.report, rules)
    asked["names_apart"] = not settings["trust_shapes"]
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
        return run_comparison(original, candidate, (model, output), **asked)


def _with_same_interface(model: str, rules: RuleSet, settings: Mapping[str, Any]) -> Result | None:
    """The original, fixed and cut as the result is, and otherwise as it was. None if neither."""
    from rewrite_dsl.engine import optimize
    from rewrite_dsl.preparation import preparing

    asked = {name: settings[name] for name in preparing.OPTIONS if settings[name]}
    trust_shapes = settings["trust_shapes"]
    return optimize(model, rules.only(), **asked, trust_shapes=trust_shapes) if asked else None


@click.command("compare")
@click.argument("a")
@click.argument("b")
@options.comparison
@click.option("--seed", type=int, default=0, metavar="N", help="Seed of the generated inputs.")
def command(a: str, b: str, **asked: Any) -> None:
    """Test whether model B computes what the original A does.

    Exits 0 if they agree, and 1 if they differ or could not be tested.

    \b
    Example:
      rewrite-dsl compare model.onnx optimized.onnx --dim batch=4 --time
    """
    if not run_comparison(a, b, **asked):
        raise click.exceptions.Exit(1)
