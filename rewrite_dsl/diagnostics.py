"""Rule text, places in it, and messages about those places."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

_EXCERPT_WIDTH = 120


@dataclass(frozen=True)
class Source:
    """One file's text, with `\\n` for every line ending. `path` is None for text from memory."""

    name: str
    text: str = field(repr=False)
    path: Path | None = None

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


@dataclass(frozen=True)  # with slots, the many in cached rules would be slow to load
class Position:
    """A place in a source, counted from 1. Line 0 stands for the whole file."""

    source: Source
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}" if self.line else self.source.name


@dataclass(frozen=True, slots=True)
class Diagnostic:
    position: Position
    message: str
    severity: str = "error"

    def __str__(self) -> str:
        at = self.position
        if not at.line:
            return f"{at}: {self.severity}: {self.message}"
        line = at.source.lines[at.line - 1]
        start = max(0, at.column - _EXCERPT_WIDTH + 20)
        excerpt = "".join(c if c.isprintable() else " " for c in line[start:][:_EXCERPT_WIDTH])
        caret = " " * (at.column - 1 - start) + "^"
        return f"{at}:{at.column}: {self.severity}: {self.message}\n  {excerpt}\n  {caret}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" to append to a message, or nothing."""
    import difflib

    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=0.6)
    return f"; did you mean `{by_case[close[0]]}`?" if close else ""
