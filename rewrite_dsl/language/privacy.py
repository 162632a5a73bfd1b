"""Which helpers of the built-in files a user's file may import. The others may change freely."""

from __future__ import annotations

import os
from pathlib import Path

from rewrite_dsl.resources import RULES_FOLDER

# The manual lists them, and they keep their names and meanings from release to release.
# Every `question` is public as well.
PUBLIC_NAMES = frozenset(
    {"fits", "proved_equal", "reshaped", "certain"}
    | {"unquantized", "replaces", "movable"}
    | {"similarity", "masked", "attend", "heads_first", "side_by_side"}
    | {"activation", "rounding", "trigonometric", "unary"}
    | {"arithmetic", "comparison", "logic", "bitwise", "binary"}
    | {"reduction", "search", "reshaping", "movement"}
)


def is_shipped(path: Path | None) -> bool:
    """Whether this is one of the built-in files, by whichever path."""
    return path is not None and Path(os.path.realpath(path)).is_relative_to(RULES_FOLDER)


def why_private(name: str, file: str) -> str:
    return (
        f"`{name}` is private to the built-in rules: importing `{file}` gives only the helpers "
        "that the manual lists under Imports. Copy its definition into your own file"
    )
