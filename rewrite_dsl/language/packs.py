"""Folders of rules that installed packages offer under a name. None of their code is run."""

from __future__ import annotations

import importlib.util
from pathlib import Path

GROUP = "rewrite_dsl.rules"


def installed_packs() -> dict[str, set[str]]:
    """By name, the packages that claim it."""
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    found: dict[str, set[str]] = {}
    for point in entry_points(group=GROUP):
        found.setdefault(point.name, set()).add(point.value)
    return found


def pack_folder(name: str) -> Path | None:
    """None if there is no such pack. Raises ValueError if there is a broken one."""
    package, *rivals = sorted(installed_packs().get(name, [""]))
    if not package:
        return None
    if rivals:
        raise ValueError(f"`{package}` and `{rivals[0]}` are both installed as the pack `{name}`")
    # Asking for a subpackage would import the packages above it.
    top, *inner = package.split(".")
    spec = importlib.util.find_spec(top)
    for root in (spec and spec.submodule_search_locations) or ():
        if (folder := Path(root, *inner)).is_dir():
            return folder
    raise ValueError(f"the pack `{name}` names `{package}`, which is not an installed package")
