"""`suggest`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from rewrite_dsl.cli import options, terminal


@click.command("suggest")
@click.argument("model")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="Print at most N rules.",
)
@options.inputs
@options.dims
@options.rules
@options.disable
@options.functions
@options.settings
@options.target
@options.opset_or_auto
@options.freeze_defaults
@options.fix
def command(
    model: str,
    sources: Sequence[str],
    functions: options.Functions,
    changed: options.Settings,
    **settings: Any,
) -> None:
    """Print rules for the subgraphs that repeat and are not fused yet.

    The model is optimised as by `optimize` with the same options, and then run once. A comment on
    each rule says how often its subgraph occurs, and what share of the time it takes.

    \b
    Example:
      rewrite-dsl suggest model.onnx --dim sequence=128 > my.rules
    """
    from rewrite_dsl.authoring.suggest import suggest
    from rewrite_dsl.loading.ruleset import load_rules

    rules = load_rules(*sources or ["default"], functions=functions, settings=changed)
    with terminal.progress("Optimising and profiling", None) as advance:
        found = suggest(model, rules, progress=advance, **settings)
    if found.not_run and found.texts:
        terminal.complain(f"note: ranked by count, as the model did not run: {found.not_run}")
    if not found.texts:
        terminal.complain(f"note: no small subgraph repeats in {model} once it is optimised")
    # As bytes, because a rule file is UTF-8 whatever the locale is.
    click.echo("\n".join(found.texts).encode(), nl=False)
