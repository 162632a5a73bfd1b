"""Breaks text into lines: a group goes on one line if it fits, else at each of its own breaks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

WIDTH = 100
_INDENT = 2


@dataclass(frozen=True, slots=True)
class Break:
    """A new line in a broken group, and `flat` in one that fits."""

    flat: str = " "
    only_if_full: bool = False  # even in a broken group, only when the next part does not fit


@dataclass(frozen=True, slots=True)
class NewLine:
    """A break that is always taken."""

    blank: bool = False


@dataclass(frozen=True, slots=True)
class Comment:
    text: str
    own_line: bool
    blank_before: bool = False


@dataclass(frozen=True, slots=True)
class IfBroken:
    text: str


@dataclass(frozen=True, slots=True)
class Indent:
    parts: Parts


@dataclass(frozen=True, slots=True)
class Group:
    parts: Parts


@dataclass(frozen=True, slots=True)
class Hanging:
    """After a space; or on the next line, if that lets the whole of it stand on one."""

    parts: Parts


Part: TypeAlias = str | Break | NewLine | Comment | IfBroken | Indent | Group | Hanging
Parts: TypeAlias = list[Part]
_Pending: TypeAlias = list[tuple[Part, int, bool]]  # with its indent, and whether it is flat


def group(*parts: Part) -> Parts:
    """Comments at either end stay outside, where they do not force the group to break."""
    start = 0
    while start < len(parts) and isinstance(parts[start], Comment | NewLine):
        start += 1
    inside, after = split_trailing(list(parts[start:]))
    return [*parts[:start], Group(inside), *after]


def indent(*parts: Part) -> Parts:
    inside, after = split_trailing(list(parts))
    return [Indent(inside), *after]


def split_trailing(parts: Parts) -> tuple[Parts, Parts]:
    """Everything but an end-of-line comment at the very end, and that comment."""
    if parts and isinstance(parts[-1], Comment) and not parts[-1].own_line:
        return parts[:-1], parts[-1:]
    return parts, []


def render(parts: Parts) -> str:
    page = _Page()
    pending: _Pending = [(Indent(parts), -_INDENT, False)]
    while pending:
        part, level, flat = pending.pop()
        match part:
            case str():
                page.write(part, level)
            case Comment():
                page.comment(part, level)
            case NewLine():
                page.end_line(part.blank)
            case IfBroken():
                page.write("" if flat else part.text, level)
            case Break():
                if flat or (part.only_if_full and _fits([], pending, page.room(level) - 1)):
                    page.write(part.flat, level)
                else:
                    page.end_line()
            case Indent():
                pending += _stacked(part.parts, level + _INDENT, flat)
            case Group():
                flat = flat or _fits(part.parts, pending, page.room(level))
                pending += _stacked(part.parts, level, flat)
            case Hanging():
                if not flat and _hangs(part.parts, pending, page.room(level) - 1, level):
                    page.end_line()
                    level += _INDENT
                page.write(" ", level)
                pending += _stacked(part.parts, level, flat)
    return page.text()


def _stacked(parts: Parts, level: int, flat: bool) -> _Pending:
    return [(part, level, flat) for part in reversed(parts)]


def _hangs(parts: Parts, rest: _Pending, room: int, level: int) -> bool:
    if _fits(parts, rest, room):
        return False
    can_start_here = _fits([], _stacked(parts, level, False), room)
    return not can_start_here or _fits(parts, rest, WIDTH - level - _INDENT)


def _fits(parts: Parts, rest: _Pending, room: int) -> bool:
    """Whether `parts` fit on this line, with what must follow them before the next break."""
    for part in _atoms(parts):
        if isinstance(part, Comment | NewLine):
            return False
        room -= _width(part)
        if room < 0:
            return False
    for part in (atom for later, _, _ in reversed(rest) for atom in _atoms([later])):
        if isinstance(part, Comment | NewLine | Break):
            break
        room -= len(part.text) if isinstance(part, IfBroken) else _width(part)
        if room < 0:
            return False
    return True


def _atoms(parts: Parts) -> Iterator[Part]:
    pending = [iter(parts)]
    while pending:
        part = next(pending[-1], None)
        if part is None:
            pending.pop()
        elif isinstance(part, Indent | Group | Hanging):
            pending.append(iter(part.parts))
            if isinstance(part, Hanging):
                yield Break()
        else:
            yield part


def _width(part: Part) -> int:
    return len(part) if isinstance(part, str) else len(part.flat) if isinstance(part, Break) else 0


class _Page:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._line = ""
        self._wants_blank = False
        self._has_just_opened = True

    def room(self, level: int) -> int:
        return WIDTH - (len(self._line) or level)

    def write(self, text: str, level: int) -> None:
        if not self._line:
            if not text.strip():
                return
            if self._wants_blank and not self._has_just_opened:
                self._lines.append("")
            self._wants_blank = False
            self._line = " " * level
        self._line += text
        if text.strip():
            self._has_just_opened = text in ("(", "[", "{")

    def comment(self, comment: Comment, level: int) -> None:
        if comment.own_line:
            self.end_line(comment.blank_before)
            self.write(comment.text, level)
        else:
            self._line = f"{self._line.rstrip()}  {comment.text}"
        self.end_line()

    def end_line(self, blank: bool = False) -> None:
        if self._line:
            self._lines.append(self._line.rstrip())
        self._line = ""
        self._wants_blank |= blank

    def text(self) -> str:
        self.end_line()
        return "".join(f"{line}\n" for line in self._lines)
