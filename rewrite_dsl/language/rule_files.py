"""The files behind a name that a user gives: a file, a folder or a built-in set."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

from rewrite_dsl import text
from rewrite_dsl.diagnostics import Diagnostic, Position, Source, suggestion
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import limits
from rewrite_dsl.resources import MEANINGS_FOLDER, RULES_FOLDER


def builtin_sets() -> list[str]:
    return sorted({file.parent.name for file in builtin_files()} - {MEANINGS_FOLDER.name})


def builtin_files() -> list[Path]:
    return sorted(RULES_FOLDER.glob("*/*.rules"))


def builtin_file(name: str) -> Path | None:
    """The built-in file called `norm.rules`, `norm` or `default/norm.rules`."""
    wanted = name.removesuffix(".rules")
    files = sorted(builtin_files(), key=lambda file: file.parent.name != "default")
    return next((f for f in files if wanted in (f.stem, f"{f.parent.name}/{f.stem}")), None)


def rule_files(name: str | os.PathLike[str]) -> list[Path]:
    """A built-in set's name means that set; write `./default` for a folder of that name."""
    if isinstance(name, str) and name in builtin_sets():
        return sorted((RULES_FOLDER / name).glob("*.rules"))
    path = Path(name)
    if os.path.isdir(path):
        files = sorted(file for file in path.rglob("*.rules") if file.is_file())
        if files:
            return files
        message = "this folder holds no `.rules` file"
    elif os.path.exists(path):
        return [path]
    elif builtin := builtin_file(str(name)):
        return [builtin]
    else:
        known = builtin_sets()
        hint = suggestion(str(name), known) or f"; the built-in sets are {', '.join(known)}"
        message = f"no such file, folder or built-in rule set{hint}"
    return _refuse(str(name), message)


def located(name: str | os.PathLike[str], folder: Path) -> str | os.PathLike[str]:
    """A name as a file in `folder` gives it: what is beside that file comes first."""
    is_beside = name not in builtin_sets() and os.path.exists(folder / name)
    return folder / name if is_beside else name


def read_source(path: Path) -> Source:
    """Built-in files go by `default/norm.rules`, wherever the package is installed."""
    is_builtin = path.is_relative_to(RULES_FOLDER)
    name = path.relative_to(RULES_FOLDER).as_posix() if is_builtin else str(path)
    try:
        with path.open("rb") as file:
            return source_of(file.read(4 * limits.TEXT_SIZE + 8), name, path)
    except OSError as error:
        _refuse(name, f"cannot read it: {error.strerror}")


def source_of(content: str | bytes, name: str, path: Path | None = None) -> Source:
    try:
        content = content if isinstance(content, str) else text.decode(content)
    except ValueError as error:
        _refuse(name, str(error))
    if len(content) > limits.TEXT_SIZE:
        _refuse(name, f"the text is longer than the limit of {limits.TEXT_SIZE:,} characters")
    return Source(name, text.with_plain_line_ends(content.removeprefix("\ufeff")), path)


def _refuse(name: str, message: str) -> NoReturn:
    raise RuleError([Diagnostic(Position(Source(name, "")), message)]) from None
