"""The built-in targets. This module is light, as `--help` loads it."""

VENDOR = "com.microsoft"
ML = "ai.onnx.ml"
DEFAULT = "onnx"
WIDEST = "ort"  # all that onnxruntime runs on a CPU

Version = tuple[int, ...]  # of onnxruntime


def is_declared(op: str) -> bool:
    """Whether only a rule file, or a function of the model, can say what the operator is."""
    return "." in op and not op.startswith((f"{VENDOR}.", "ai.onnx."))


def imported_version(domain: str) -> int:
    """The version at which a model that lacks this domain gets it. It is not the standard one."""
    return 3 if domain == ML else 1  # the last that has the tree ensembles of most exporters


def parse_version(text: str) -> Version:
    """`1.20` is `1.20.0`. Raises a `ValueError` for anything else than two or three numbers."""
    parts = text.split(".")
    if len(parts) not in (2, 3) or not all(part.isdecimal() for part in parts):
        raise ValueError(f"a version looks like 1.20.1, not {text!r}")
    return (*map(int, parts), 0)[:3]


def show_version(version: Version) -> str:
    return ".".join(map(str, version))
