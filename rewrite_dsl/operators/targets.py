"""The built-in targets. This module is light, as `--help` loads it."""

VENDOR = "com.microsoft"
# By name: the domains, besides the standard one, whose operators may be written.
BUILT_IN: dict[str, tuple[str, ...]] = {"onnx": (), "ort": (VENDOR,), "ort-cuda": (VENDOR,)}
DEFAULT = "onnx"
WIDEST = max(BUILT_IN, key=lambda name: len(BUILT_IN[name]))

Version = tuple[int, ...]  # of onnxruntime


def allows(target: str, op: str) -> bool:
    """An author's own operator suits every target, since its definition goes with it."""
    domain = op.rpartition(".")[0]
    return domain in BUILT_IN[target] or domain not in BUILT_IN[WIDEST]


def is_declared(op: str) -> bool:
    """Whether only a rule file, or a function of the model, can say what the operator is."""
    return "." in op and not op.startswith((f"{VENDOR}.", "ai.onnx."))


def parse_version(text: str) -> Version:
    """`1.20` is `1.20.0`. Raises a `ValueError` for anything else than two or three numbers."""
    parts = text.split(".")
    if len(parts) not in (2, 3) or not all(part.isdecimal() for part in parts):
        raise ValueError(f"a version looks like 1.20.1, not {text!r}")
    return (*map(int, parts), 0)[:3]


def show_version(version: Version) -> str:
    return ".".join(map(str, version))
