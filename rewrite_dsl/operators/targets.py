"""The built-in targets. This module is light, as `--help` loads it."""

VENDOR = "com.microsoft"
# By name: the domains, besides the standard one, whose operators may be written.
BUILT_IN: dict[str, tuple[str, ...]] = {"onnx": (), "ort": (VENDOR,)}
DEFAULT = "onnx"
WIDEST = max(BUILT_IN, key=lambda name: len(BUILT_IN[name]))


def allows(target: str, op: str) -> bool:
    """An author's own operator suits every target, since its definition goes with it."""
    domain = op.rpartition(".")[0]
    return domain in BUILT_IN[target] or domain not in BUILT_IN[WIDEST]
