"""Printing. Names come from models, so they must reach a terminal as text and nothing more."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click


def safe(text: str) -> str:
    """One line, with control characters and escape sequences spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str = "") -> None:
    click.echo("\n".join(map(safe, text.split("\n"))))


def complain(text: str) -> None:
    click.echo("\n".join(map(safe, text.split("\n"))), err=True)


def table(header: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    """Columns of numbers are set to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        is_number = any(isinstance(row[index], int) for row in rows)
        grid.add_column(title, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else safe(cell)) for cell in row))
    Console(highlight=False, width=None if sys.stdout.isatty() else 1000).print(grid)


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    """A bar that goes away when done, and shows only on a terminal. Yields a step function."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)
