"""Converting a model to another opset."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.storage import StoredModel


def convert_opset(
    model: StoredModel, opset: int, ranks: Callable[[], Mapping[str, int]] | None = None
) -> None:
    """Convert the skeleton to `opset`, or raise and leave it unchanged."""
    if any(i.domain in ("", "ai.onnx") and i.version != opset for i in model.proto.opset_import):
        raise UsageError(f"{model.name}: cannot convert to opset {opset}")
