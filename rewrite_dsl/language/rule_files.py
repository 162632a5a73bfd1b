"""The files behind a name that a user gives: a file, a folder, a built-in set or a pack."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import NoReturn

from rewrite_dsl import text
from rewrite_dsl.diagnostics import Diagnostic, Position, Source, suggestion
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import limits, packs
from rewrite_dsl.resources import MEANINGS_FOLDER, RULES_FOLDER


def builtin_sets() -> list[str]:
    return sorted({_folders(file)[0] for file in builtin_files()} - {MEANINGS_FOLDER.name})


@cache
def builtin_files() -> tuple[Path, ...]:
    """In the order of their names, so that a file's group does not decide when a rule is tried."""
    return tuple(sorted(RULES_FOLDER.glob("*/**/*.rules"), key=builtin_name))


def builtin_name(file: Path) -> str:
    """What a built-in file goes by: `default/norm.rules`, without its group."""
    return "/".join([*_folders(file)[:1], file.name])


def group_of(file: Path | None) -> str:
    """The group of a built-in file, as `default/norms`. It is empty for a file that is in none."""
    folders = _folders(file) if file and file.is_relative_to(RULES_FOLDER) else ()
    return "/".join(folders) if len(folders) > 1 else ""


def builtin_names(file: Path) -> list[str]:
    """Each way to name a built-in file: `norm`, `default/norm` and `default/norms/norm`."""
    full = "/".join([*_folders(file), file.name])
    names = [file.name, builtin_name(file), full]
    return names + [name.removesuffix(".rules") for name in names]


def group_names(file: Path | None) -> list[str]:
    """Each way to name a file's group: `norms` and `default/norms`."""
    group = group_of(file)
    return [group.rpartition("/")[2], group] if group else []


def _folders(file: Path) -> tuple[str, ...]:
    return file.parts[len(RULES_FOLDER.parts) : -1]


def builtin_file(name: str) -> Path | None:
    files = sorted(builtin_files(), key=lambda file: _folders(file)[0] != "default")
    return next((file for file in files if name in builtin_names(file)), None)


def in_pack(name: str) -> Path | None:
    """The folder `acme`, or what is in it, as `acme/ops.rules`. No pack has a built-in name."""
    pack, _, rest = name.partition("/")
    groups = (group for file in builtin_files() for group in group_names(file))
    if pack in (*builtin_sets(), *groups) or builtin_file(pack):
        return None
    try:
        folder = packs.pack_folder(pack)
    except ValueError as error:
        _refuse(name, str(error))
    return folder / rest if folder and os.path.exists(folder / rest) else None


def rule_files(name: str | os.PathLike[str]) -> list[Path]:
    """A built-in set's name means that set; write `./default` for a folder of that name."""
    if isinstance(name, str) and name in builtin_sets():
        return [file for file in builtin_files() if _folders(file)[0] == name]
    path = Path(name)
    if os.path.isdir(path):
        files = sorted(file for file in path.rglob("*.rules") if file.is_file())
        if files:
            return files
        message = "this folder holds no `.rules` file"
    elif os.path.exists(path):
        return [path]
    elif group := [file for file in builtin_files() if str(name) in group_names(file)]:
        return group
    elif builtin := builtin_file(str(name)):
        return [builtin]
    elif packed := in_pack(str(name)):
        if not packed.is_dir() or any(packed.rglob("*.rules")):
            return rule_files(packed)
        message = (
            f"the pack is installed in {packed}, without any `.rules` file; "
            "setuptools leaves them out unless `package-data` names them"
        )
    else:
        known = builtin_sets()
        groups = [group for file in builtin_files() for group in group_names(file)]
        hint = suggestion(str(name), [*known, *groups, *packs.installed_packs()])
        hint = hint or f"; the built-in sets are {', '.join(known)}"
        message = f"no such file, folder or built-in rule set{hint}"
    return _refuse(str(name), message)


def located(name: str | os.PathLike[str], folder: Path) -> str | os.PathLike[str]:
    """A name as a file in `folder` gives it: what is beside that file comes first."""
    is_beside = name not in builtin_sets() and os.path.exists(folder / name)
    return folder / name if is_beside else name


def read_source(path: Path) -> Source:
    name = builtin_name(path) if path.is_relative_to(RULES_FOLDER) else str(path)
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
