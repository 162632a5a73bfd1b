"""`lsp`."""

from __future__ import annotations

import importlib.util

import click

from rewrite_dsl.cli import options
from rewrite_dsl.errors import UsageError


@click.command("lsp")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors add it
@options.functions
def command(functions: options.Functions) -> None:
    """Run the language server for .rules files.

    An editor starts it, and talks to it on standard input and output.

    \b
    Example:
      rewrite-dsl lsp --functions costs:FUNCTIONS
    """
    if importlib.util.find_spec("pygls") is None:
        raise UsageError("the language server needs pygls: pip install 'rewrite-dsl[lsp]'")
    from rewrite_dsl.authoring.server.protocol import serve

    serve(functions)
