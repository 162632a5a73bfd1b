"""The table from an operator's name to the function that proposes its operands."""

from __future__ import annotations

from collections.abc import Callable

from rewrite_dsl.operators.registry import Registry, names_in
from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.values import Shape

# It may return the shape of the output, which saves asking ONNX.
Proposal = Callable[[NodeDraft], Shape | None]
PROPOSALS: Registry[str, Proposal] = Registry()


def proposes(ops: str) -> Callable[[Proposal], Proposal]:
    """Register a function that chooses the operands of these operators."""
    return PROPOSALS.register(names_in(ops))
