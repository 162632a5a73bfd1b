"""Proposals for each operator's operands, so that few attempts are wasted on invalid nodes.

Nothing here decides what is valid: ONNX's inference and onnxruntime do. An operator without an
entry, and any operand that an entry skips, is filled in from the schema by `fallback`.
"""

from __future__ import annotations

from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.verification.generate.nodes import Node, Tensor
from rewrite_dsl.verification.generate.operators import (
    attention,
    elementwise,
    fallback,
    imaging,
    indexing,
    layout,
    linear,
    reshaping,
    signals,
    windows,
)
from rewrite_dsl.verification.generate.operators.registry import KNOWLEDGE
from rewrite_dsl.verification.generate.plan import Step
from rewrite_dsl.verification.generate.site import Site
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape

__all__ = [
    "attention",
    "elementwise",
    "imaging",
    "indexing",
    "layout",
    "linear",
    "make_node",
    "reshaping",
    "signals",
    "windows",
]


def make_node(sketch: Sketch, step: Step, hints: dict[int, Partial | None]) -> Node:
    site = Site(sketch, step, hints)
    knowledge = KNOWLEDGE.get(step.op)
    try:
        shape = knowledge(site) if knowledge else None
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        # A rule, a repair or a near miss can put any value in any operand.
        raise site.fail(f"has operands that do not fit each other: {error}") from None
    fallback.complete(site)
    node = site.node
    if step.definition:
        shape = max((tensor.shape for tensor in node.inputs() if tensor), key=len, default=())
    try:
        described = _outputs(site, shape, trusted=knowledge is not None)
    except RunFailure as failure:
        raise site.fail(f"is not valid: {failure}") from None
    node.outputs = [Tensor(dtype, shape, node=node) for dtype, shape in described]
    return node


def _outputs(site: Site, shape: Shape | None, *, trusted: bool) -> list[tuple[int, Shape]]:
    sketch, step, node = site.sketch, site.step, site.node
    count = site.outputs
    if step.key in sketch.pins.opened and not site.schema.outputs[-1].variadic:
        count = max(count, site.between(1, len(site.schema.outputs)))
    if shape is not None and count == len(step.outputs):
        return [(sketch.dtype(term), shape) for term in step.outputs]
    inferred = node.infer(site.opset, count)
    # Inference overlooks most misfits between inputs, so guessed operands get a trial run.
    if inferred and (trusted or len(node.operands) < 2):
        return inferred
    return [(dtypes.from_numpy(array.dtype), array.shape) for array in node.run(site.opset, count)]
