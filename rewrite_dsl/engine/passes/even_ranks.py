"""Takes apart the products that onnxruntime's optimiser may break: see `runtime_traps.py`."""

from __future__ import annotations

from collections.abc import Iterator

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.engine.runtime_traps import UNEVEN_PRODUCTS, trapped_products
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import Edit
from rewrite_dsl.targets.target import Target


def even_products(analysis: Analysis, target: Target) -> Iterator[tuple[Node, Edit]]:
    is_needed = target.affirms(UNEVEN_PRODUCTS, analysis)
    for node in trapped_products(analysis.graph.main.all_nodes()) if is_needed else ():
        if edit := _with_even_ranks(node, analysis, target):
            yield node, edit


def _with_even_ranks(product: Node, analysis: Analysis, target: Target) -> Edit | None:
    """The axes of size 1 that the product would add to its shorter operand are written out."""
    a, b, result = *product.inputs[:2], product.outputs[0]
    if not (product.scope and result and a and a.shape and b and b.shape):
        return None
    builder = Builder(analysis, product.scope, target, [product])
    rank = max(len(a.shape), len(b.shape))

    def lifted(value: Value, axes: list[int]) -> Value:
        return builder.one("Unsqueeze", data=value, axes=axes) if axes else value

    # A vector is a row on the left and a column on the right, and its axis is not in the result.
    is_row, is_column = len(a.shape) == 1, len(b.shape) == 1
    right_axes = [*range(rank - 2), rank - 1] if is_column else [*range(rank - len(b.shape))]
    # FusedMatMul does not turn a vector.
    ignored = "transA" if is_row else "transB" if is_column else ""
    attributes = {name: item for name, item in product.attributes.items() if name != ignored}
    try:
        operands = {"A": lifted(a, [*range(rank - len(a.shape))]), "B": lifted(b, right_axes)}
        new = builder.one(product.op, **operands, **attributes)
        if is_row or is_column:
            new = builder.one("Squeeze", data=new, axes=[rank - 1 - is_row])
    except UnknownError:
        return None
    is_barred = builder.needs or sharding.disturbed({result: new}, [product])
    return None if is_barred else Edit({result: new})
