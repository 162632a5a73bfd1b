"""`draft`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from rewrite_dsl.cli import options


@click.command("draft", cls=options.ListingCommand)
@click.argument("model")
@click.option(
    "--from",
    "starts",
    multiple=True,
    required=True,
    metavar="VALUE...",
    help="The values that go into the subgraph.",
)
@click.option("--to", "end", required=True, metavar="VALUE", help="The value that comes out.")
@click.option("--name", default="Draft", show_default=True, help="What to call the rule.")
@options.opset
@options.freeze_defaults
def command(model: str, starts: Sequence[str], end: str, **settings: Any) -> None:
    """Print a rule that matches a subgraph, to edit.

    The subgraph is every node that depends on a --from value and leads to the --to value.
    Whatever else those nodes read becomes a parameter.

    \b
    Example:
      rewrite-dsl draft model.onnx --from hidden --to normed --name MyNorm > my.rules
    """
    from rewrite_dsl.authoring.draft import draft

    # As bytes, because a rule file is UTF-8 whatever the locale is.
    click.echo(draft(model, starts, end, **settings).encode(), nl=False)
