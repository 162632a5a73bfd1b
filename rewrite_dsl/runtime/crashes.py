"""Where onnxruntime is known to crash, hang or read stray memory, so that it need not be run.

Each real crash costs a worker, and a few cost the verdict.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from onnx import NodeProto

from rewrite_dsl.operators import schemas


class Surroundings(NamedTuple):
    """What a node's model has."""

    feed: Mapping[str, Any]
    constants: Collection[str]


_Test = Callable[[NodeProto, Surroundings], bool]


class _Row(NamedTuple):
    operators: str
    happens: _Test
    what: str
    mended: str = ""  # the release, if there is one


def _is_empty(value: Any, from_axis: int = 0) -> bool:
    return 0 in getattr(value, "shape", ())[from_axis:]


def _has_empty_input(from_axis: int) -> _Test:
    """Any input of the model counts, as its emptiness may reach the node."""
    return lambda _, given: any(_is_empty(value, from_axis) for value in given.feed.values())


def _has_some_constant_settings(node: NodeProto, given: Surroundings) -> bool:
    scales_and_zeros = (*node.input[2:4], *node.input[5:])
    return len({name in given.constants for name in scales_and_zeros}) > 1


_TABLE = (
    _Row(
        "Conv",
        lambda node, given: _is_empty(given.feed.get(node.input[1]), 2),
        "can hang on a {} with an empty window",
    ),
    _Row(
        "InstanceNormalization",
        lambda node, given: _is_empty(given.feed.get(node.input[0]), 2),
        "crashes on an {} of an empty image",
    ),
    _Row(
        "SkipLayerNormalization SkipSimplifiedLayerNormalization",
        _has_empty_input(0),
        "can crash on a {} with an empty operand",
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
    _Row(
        "QGemm",
        lambda node, _: node.input[7:8] == [""] and any(node.input[8:]),
        "writes past the result of a {} that has a zero point for it and no scale",
    ),
    _Row(
        "QLinearWhere",
        _has_some_constant_settings,
        "can crash on a {} with only some constant scales and zero points",
    ),
)
OPERATORS = frozenset(op for row in _TABLE for op in row.operators.split())


def known_crash(
    nodes: Iterable[NodeProto], given: Surroundings, is_before: Callable[[str], bool]
) -> str:
    """Why a model with these nodes must not be run on these inputs, or nothing."""
    for node in nodes:
        for row in _TABLE:
            is_met = node.op_type in row.operators.split() and row.happens(node, given)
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
