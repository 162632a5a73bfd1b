"""Builds of onnxruntime share one folder, so pip lets each overwrite the other without a word."""

from __future__ import annotations

from rewrite_dsl.cli import terminal

_PLAIN = "onnxruntime"


def warn_of_rival_builds() -> None:
    """For commands that run models."""
    from importlib import metadata

    # What a broken install leaves behind has no name.
    builds = sorted(set(filter(None, metadata.packages_distributions().get(_PLAIN, ()))))
    if len(builds) < 2:
        return
    wanted = next(build for build in builds if build != _PLAIN)
    terminal.complain(
        f"warning: {' and '.join(builds)} are installed together and overwrite each other, "
        f"so providers such as CUDA may be missing. To keep {wanted}, run:\n"
        f"  pip uninstall -y {' '.join(builds)}\n"
        f"  pip install {wanted}=={metadata.version(wanted)}"
    )
