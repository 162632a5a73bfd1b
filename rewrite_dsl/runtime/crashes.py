"""Where onnxruntime is known to crash, hang or read stray memory, so that it need not be run.

Each real crash costs a worker, and a few cost the verdict.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from onnx import NodeProto

from rewrite_dsl.operators import schemas

_Test = Callable[[NodeProto, Mapping[str, Any]], bool]  # of a node, and its model's inputs


class _Row(NamedTuple):
    operators: str
    happens: _Test
    what: str
    mended: str = ""  # the release, if there is one


def _is_empty(value: Any, from_axis: int = 0) -> bool:
    return 0 in getattr(value, "shape", ())[from_axis:]


def _has_empty_input(from_axis: int) -> _Test:
    """Any input of the model counts, as its emptiness may reach the node."""
    return lambda _, feed: any(_is_empty(value, from_axis) for value in feed.values())


_TABLE = (
    _Row(
        "Conv",
        lambda node, feed: _is_empty(feed.get(node.input[1]), 2),
        "can hang on a {} with an empty window",
    ),
    _Row("Einsum", _has_empty_input(0), "can crash on an {} with an empty operand"),
    _Row(
        "ConvInteger ConvTranspose QLinearConv",
        _has_empty_input(1),
        "can crash on a {} with an empty operand",
    ),
    _Row(
        "ConvInteger",
        lambda node, _: node.input[2:3] == [""],
        "before 1.22 crashes on a {} that skips the zero point of its input",
        mended="1.22",
    ),
)
OPERATORS = frozenset(op for row in _TABLE for op in row.operators.split())


def known_crash(
    nodes: Iterable[NodeProto], feed: Mapping[str, Any], is_before: Callable[[str], bool]
) -> str:
    """Why a model with these nodes must not be run on these inputs, or nothing."""
    for node in nodes:
        for row in _TABLE:
            is_met = node.op_type in row.operators.split() and row.happens(node, feed)
            if is_met and (not row.mended or is_before(row.mended)):
                return f"onnxruntime {row.what.format(node.op_type)}"
    return ""


def gives_vendor_nothing(node: NodeProto, inputs: Sequence[Any]) -> bool:
    """Whether a vendor's operator gets an empty tensor, other than an empty cache.

    Nothing says what it should make of one, and some divide by its size. Others work, so only a
    node that runs alone is refused, and a whole model is not.
    """
    signature = node.domain and schemas.signature(f"{node.domain}.{node.op_type}")
    pairs = zip(signature.inputs if signature else (), inputs, strict=False)
    return any(_is_empty(x) and not name.startswith("past") for name, x in pairs)
