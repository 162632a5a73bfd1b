"""Operands for any operator, guessed from its schema."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import numpy as np
import onnx.defs
from onnx import AttributeProto

from rewrite_dsl.graph.ir_versions import TYPE_ATTRIBUTES
from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.element_types import slot_of
from rewrite_dsl.verification.generate.node_draft import Name, NodeDraft
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape

# Attributes that mean the same wherever they appear.
_OPTIONS: dict[str, tuple[Any, ...]] = {
    "epsilon": (1e-5, 1e-3, 1e-6, 1e-12, 0.1),
    "p": (2, 1, 3),
    "high": (1.0, 3.0),
    "low": (0.0, -1.0),
    "round_mode": (None,),  # onnxruntime refuses it, except for a type that it cannot return
    "scale": (1.0, 0.5, 2.0),
    "softmax_precision": (dtypes.FLOAT32, dtypes.FLOAT32, dtypes.FLOAT64),
    "spatial": (1,),
    "stash_type": (dtypes.FLOAT32, dtypes.FLOAT32, dtypes.FLOAT64),
    "training_mode": (0,),  # training has further outputs
}
_FLOATS = (1.0, 2.0, 0.5, 0.0, -1.0, 0.1, 1 / 6, 1.702, 3.0, -0.25)


def complete(n: NodeDraft) -> None:
    """Give the node every operand that it does not have yet."""
    names: list[Name] = [slot.name for slot in n.schema.inputs if not slot.variadic]
    for name in [*names, *n.variadic]:
        if name not in n.answers:
            _input(n, name)
    for name in dict.fromkeys([*n.schema.attributes, *n.step.operands]):
        if name not in n.answers and isinstance(name, str):
            _attribute(n, name)


def _first_shape(n: NodeDraft) -> Shape | None:
    return next((t.shape for name, t in n.node.operands.items() if slot_of(n.schema, name)), None)


def _input(n: NodeDraft, name: Name) -> None:
    first = _first_shape(n)
    if first is None or not n.has(name):
        n.tensor(name, n.want)
    elif str(name).endswith("_zero_point"):
        n.tensor(name, ())
    elif str(name).endswith("_scale"):
        n.array(str(name), (), lambda _: n.pick((0.5, 0.1, 2.0, 0.03)))
    elif name == "axis":
        n.axis(len(first))
    elif name == "axes":
        n.axes(len(first))
    elif n.dtype(name) in (dtypes.INT32, dtypes.INT64) and n.dtype(name) != n.dtype(
        n.schema.inputs[0].name
    ):
        like = n.pick(((), (1,), (len(first),), first[:1], first, first[:-1], (None,)))
        n.array(str(name), like, lambda _: n.pick((1, 0, 2, 3, -1)))
    else:
        n.tensor(name, _related(n, first), "positive" if "scale" in str(name) else "")


def _related(n: NodeDraft, shape: Shape) -> Partial | None:
    return n.pick(
        (shape, shape, (), shape[-1:], shape[1:2], shape[:1], (*shape[:-2], *shape[:-3:-1]), None)
    )


def _attribute(n: NodeDraft, name: str) -> None:
    attribute = n.schema.attributes.get(name)
    rank = len(_first_shape(n) or ())
    if attribute is None or not n.has(name):
        n.operand(name, lambda: None)
    elif name in _OPTIONS:
        n.number(name, _OPTIONS[name])
    elif name in TYPE_ATTRIBUTES:
        n.number(name, [n.sketch.dtype(n.step.outputs[0])])
    elif name.endswith("axis"):
        n.axis(rank, name)
    elif name == "axes":
        n.axes(rank)
    else:
        n.operand(name, lambda: _guess(n, name, attribute.type, attribute.default, rank))


def _guess(n: NodeDraft, name: str, kind: int, default: Any, rank: int) -> Any:
    if default is not None and not n.chance(0.75):
        return default
    if kind == AttributeProto.INT:
        is_flag = default in (0, 1) and not re.search(r"size|_dim|num_|group|^k$", name)
        return n.pick((0, 1) if is_flag else (1, 2, 3, 0, -1))
    if kind == AttributeProto.FLOAT:
        return n.pick(_FLOATS)
    if kind == AttributeProto.STRING:
        return n.pick(_words(n.op, n.opset, name) or [default])
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        count = n.length(name) or max(1, n.pick((rank - 2, rank, 2 * (rank - 2), 1, 2)))
        return [
            n.pick((1, 2, 0, 3) if kind == AttributeProto.INTS else _FLOATS) for _ in range(count)
        ]
    if kind == AttributeProto.TENSOR:
        return values.convert(
            np.array([n.pick((1, 0, 3, 2.5, 300))]), n.sketch.dtype(n.step.outputs[0])
        )
    return default


@cache
def _words(op: str, opset: int, name: str) -> list[str]:
    """The values that a string attribute's description offers."""
    if "." in op:
        return []
    text = onnx.defs.get_schema(op, opset, "").attributes[name].description
    quoted = re.findall(r"""["'`](\w+)["'`]""", text)
    plain = re.findall(r"\b[A-Z][A-Z_]{2,}\b|\b\w+(?= \(default|,| or |\.$)", text)
    return list(dict.fromkeys(quoted or plain))
