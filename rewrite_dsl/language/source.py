"""Rule text, places in it, and messages about those places."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import limits

_EXCERPT_WIDTH = 120
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Source:
    """One file's text, with `\\n` for every line ending. `path` is None for text from memory."""

    name: str
    text: str = field(repr=False)
    path: Path | None = None

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @classmethod
    def from_text(cls, text: str, name: str, path: Path | None = None) -> Source:
        if len(text) > limits.TEXT_SIZE:
            _refuse(name, f"the text is longer than the limit of {limits.TEXT_SIZE:,} characters")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        return cls(name, text, path)

    @classmethod
    def read(cls, path: Path, name: str | None = None) -> Source:
        name = name or str(path)
        try:
            with path.open("rb") as file:
                data = file.read(4 * limits.TEXT_SIZE + 5)
        except OSError as error:
            _refuse(name, f"cannot read it: {error.strerror}")
        encoding = next((codec for mark, codec in _MARKS if data.startswith(mark)), "utf-8")
        if encoding == "utf-8" and b"\0" in data:
            _refuse(name, "this is binary, or UTF-16 with no byte order mark; save rules as UTF-8")
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            found = f"byte 0x{data[error.start]:02x} on line {line}"
            _refuse(name, f"{found} is not {encoding.upper()}; save the file as UTF-8")
        return cls.from_text(text, name, path)


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a source, counted from 1. Line 0 stands for the whole file."""

    source: Source
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}" if self.line else self.source.name

    def __reduce__(self) -> tuple[type, tuple[Source, int, int]]:
        # Several times quicker to load than a dataclass's default, and cached rules hold many.
        return Position, (self.source, self.line, self.column)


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


def _refuse(name: str, message: str) -> NoReturn:
    raise RuleError([Diagnostic(Position(Source(name, "")), message)]) from None
