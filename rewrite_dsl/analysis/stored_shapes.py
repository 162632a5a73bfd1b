"""Learning from the shapes that an exporter stored, where inference has lost track of a size.

PyTorch's dynamo exporter stores a shape for every value, and gives equal sizes one name. It also
spells sizes as arithmetic that may go negative, which inference does not follow. Stored shapes go
stale when a model is edited, so they count only if they are complete and nothing contradicts them.
"""

from __future__ import annotations

from collections.abc import Callable

from onnx import GraphProto

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import Sizes
from rewrite_dsl.graph.core import Node, Scope, Value

_COMPLETE = 0.9  # of the computed values; a graph's outputs and later additions have none
_FEWEST = 16  # a handful of stored shapes was typed in, not exported


def adopt_stored_shapes(
    scope: Scope, stored: Callable[[Value], Sizes | None], infer: Callable[[Node], object]
) -> dict[Value, dims.Shape]:
    """Refine the scope's shapes, and return those that inference alone would not find again.

    `stored` gives a value's stored shape, with one symbol for each name.
    """
    adopted: dict[Value, dims.Shape] = {}
    if not isinstance(scope.proto, GraphProto) or len(scope.proto.value_info) < _FEWEST:
        return adopted
    values = [v for node in scope.nodes for v in node.outputs if v and not v.is_constant]
    sizes = {size for value in values for size in value.shape or ()}
    if not any(map(dims.is_opaque, sizes)):
        return adopted
    claims = {value: shape for value in values if (shape := stored(value)) is not None}
    if len(claims) < _COMPLETE * len(values) or any(map(_contradicts, claims, claims.values())):
        return adopted
    meanings: dict[Dim, Dim] = {size: size for v in scope.inputs for size in v.shape or ()}
    for node in scope.nodes:
        infer(node)
        for value in node.outputs:
            if value in claims and value.shape is not None and not value.exports:
                shape = _refined(node, value.shape, claims[value], meanings)
                if shape != value.shape:
                    value.shape = adopted[value] = shape
    return adopted


def _contradicts(value: Value, claim: Sizes) -> bool:
    if value.shape is None or len(value.shape) != len(claim):
        return value.shape is not None
    return any(
        # A number in place of an input's size was stored before that input became dynamic.
        size != stored if isinstance(stored, int) else dims.differ(size, stored)
        for size, stored in zip(value.shape, claim, strict=True)
        if stored is not None and not dims.is_opaque(size)
    )


def _refined(node: Node, shape: dims.Shape, claim: Sizes, meanings: dict[Dim, Dim]) -> dims.Shape:
    named = list(shape)
    for axis, (size, stored) in enumerate(zip(shape, claim, strict=True)):
        if isinstance(stored, dims.Poly):
            meaning = meanings.setdefault(stored, size)
            named[axis] = meaning if dims.is_opaque(size) else size
    # A stored number may be just the size that was traced, so it needs a proof.
    numbered = [n if isinstance(n, int) else size for size, n in zip(named, claim, strict=True)]
    source = node.inputs[0] if node.op == "Reshape" else None
    proven = source and source.shape and dims.product(source.shape) == dims.product(numbered)
    return tuple(numbered if proven else named)
