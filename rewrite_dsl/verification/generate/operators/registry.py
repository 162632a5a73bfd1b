"""The table from an operator's name to what is known of its operands."""

from __future__ import annotations

from collections.abc import Callable

from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.values import Shape

# It may return the shape of the output, which saves asking ONNX.
Knowledge = Callable[[NodeDraft], Shape | None]
KNOWLEDGE: dict[str, Knowledge] = {}


def knows(names: str) -> Callable[[Knowledge], Knowledge]:
    """Register a function for these operators, separated by spaces."""

    def register(function: Knowledge) -> Knowledge:
        KNOWLEDGE.update(dict.fromkeys(names.split(), function))
        return function

    return register
