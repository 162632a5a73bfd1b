"""Printing. Names come from models, so they must reach a terminal as text and nothing more."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from rewrite_dsl.errors import RewriteError, RuleError

_QUIET = "rewrite_dsl.quiet"
_PATIENCE = 0.5  # seconds of work before a bar appears, so that short runs never import rich


def _be_quiet(context: click.Context, _option: click.Parameter, given: bool) -> None:
    if given:
        context.meta[_QUIET] = True


quiet_option = click.Option(
    ["-q", "--quiet"],
    is_flag=True,
    expose_value=False,
    callback=_be_quiet,
    help="Print only what was asked for and what went wrong.",
)


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_QUIET))


def wants_colour() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def safe(text: str) -> str:
    """One line, with control characters and escape sequences spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show(text: str = "", *, err: bool = False, **style: Any) -> None:
    """Print a result, which `--quiet` does not hold back."""
    text = "\n".join(map(safe, text.split("\n")))
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(click.style(text, **style) if style else text, err=err)


def say(text: str = "", **style: Any) -> None:
    """Print, unless `--quiet`."""
    if not is_quiet():
        show(text, **style)


def complain(text: str) -> None:
    show(text, err=True)


def wording(error: RewriteError) -> str:
    """A rule's diagnostics begin with their own place, as editors expect."""
    return str(error) if isinstance(error, RuleError) else f"error: {error}"


def table(header: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    """Columns of numbers are set to the right."""
    cells = [[f"{c:,}" if isinstance(c, int) else safe(c) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<>"[any(isinstance(row[i], int) for row in rows)] for i in range(len(header))]
    lines = ["  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in cells]
    say(lines[0], bold=True)
    say("\n".join(lines[1:]))


class _Lines(logging.Handler):
    def __init__(self, title: str) -> None:
        super().__init__()
        self._title, self._start = title, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        seconds = time.monotonic() - self._start
        complain(safe(f"{self._title}, {seconds:3.0f} s: {record.getMessage()}"))


@contextmanager
def log_of(title: str) -> Iterator[Callable[[], None]]:
    """For work of minutes, a line for each step that it logs, in a terminal or not."""
    log, handler = logging.getLogger(f"rewrite_dsl.{title.lower()}"), _Lines(title)
    level = log.level
    log.setLevel(logging.WARNING if is_quiet() else logging.INFO)
    log.addHandler(handler)
    try:
        yield lambda: None
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    """A bar for long work on a terminal, which goes away when done. Yields a step function."""
    if is_quiet() or not sys.stderr.isatty():
        yield lambda: None
        return
    steps = [0]
    done = threading.Event()

    def advance() -> None:
        steps[0] += 1

    def draw() -> None:
        if done.wait(_PATIENCE):
            return
        from rich import console, progress

        columns: list[Any] = [title, progress.BarColumn(), progress.TimeElapsedColumn()]
        columns += [progress.MofNCompleteColumn()] if total else []
        screen = console.Console(stderr=True, color_system="auto" if wants_colour() else None)
        with progress.Progress(
            *columns, console=screen, transient=True, auto_refresh=False, redirect_stdout=False
        ) as bar:
            task = bar.add_task(title, total=total)
            while not done.wait(0.2):
                bar.update(task, completed=steps[0], refresh=True)

    painter = threading.Thread(target=draw, daemon=True)
    painter.start()
    try:
        yield advance
    finally:
        done.set()
        painter.join()
