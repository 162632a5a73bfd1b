"""Proposals for each operator's operands, so that few attempts are wasted on invalid nodes.

Nothing here decides what is valid: ONNX's inference and onnxruntime do. An operator without an
entry, and any operand that an entry skips, is filled in from the schema by `fallback`.
"""

from __future__ import annotations

from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.verification.generate.attribute_ranges import out_of_range
from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.nodes import SketchNode, SketchValue
from rewrite_dsl.verification.generate.operators import (  # noqa: F401  (each registers its own)
    attention,
    elementwise,
    fallback,
    imaging,
    indexing,
    layout,
    linear,
    own,
    quantized,
    recurrent,
    reshaping,
    sequences,
    signals,
    windows,
)
from rewrite_dsl.verification.generate.operators.registry import PROPOSALS
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.spelling import PlannedNode
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape


def make_node(sketch: Sketch, step: PlannedNode, hints: dict[int, Partial | None]) -> SketchNode:
    draft = NodeDraft(sketch, step, hints)
    proposal = own.operands if step.definition else PROPOSALS.get(step.op)
    try:
        shape = proposal(draft) if proposal else None
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        # A rule, a repair or a near miss can put any value in any operand.
        raise draft.fail(f"has operands that do not fit each other: {error}") from None
    fallback.complete(draft)
    node = draft.node
    if name := out_of_range(node):
        raise draft.fail(f"has a `{name}` that the specification does not allow")
    if node.outputs:  # a sequence, which its proposal has described
        return node
    try:
        described = _outputs(draft, shape, trusted=proposal is not None)
    except RunFailure as failure:
        raise draft.fail(f"is not valid: {failure}") from None
    node.outputs = [SketchValue(dtype, shape, node=node) for dtype, shape in described]
    return node


def _outputs(draft: NodeDraft, shape: Shape | None, *, trusted: bool) -> list[tuple[int, Shape]]:
    sketch, step, node = draft.sketch, draft.step, draft.node
    if step.definition:
        return own.outputs(draft, step.definition)
    count = draft.outputs
    if step.key in sketch.pins.opened and not draft.schema.outputs[-1].variadic:
        count = max(count, draft.between(1, len(draft.schema.outputs)))
    if shape is not None and count == len(step.outputs):
        return [(sketch.dtype(term), shape) for term in step.outputs]
    inferred = node.infer(draft.opset, count)
    # Inference overlooks most misfits between inputs, so guessed operands get a trial run.
    if inferred and (trusted or len(node.operands) < 2):
        return inferred
    return [(dtypes.from_numpy(array.dtype), array.shape) for array in node.run(draft.opset, count)]
