"""A graph as equations, in which a case states what it expects."""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnx.helper import get_attribute_value
from onnx.numpy_helper import to_array

from rewrite_dsl.graph.bodies import all_nodes

_MOST_ELEMENTS = 8  # of a larger constant, only the shape is written


def equations(model: ModelProto) -> str:
    """The main graph. A value that is read once is written where it is read."""
    graph = model.graph
    texts = {tensor.name: _plain(tensor) for tensor in graph.initializer}
    texts |= {info.name: _name(info.name) for info in graph.input}
    outputs = {info.name for info in graph.output}
    reads = Counter(name for node in graph.node for name in _reads(node))
    lines: list[str] = []
    for node in graph.node:
        text, is_constant = _call(node, texts), node.op_type == "Constant"
        first = node.output[0] if len(node.output) == 1 else ""
        if first and first not in outputs and (reads[first] == 1 or is_constant):
            texts[first] = text
            continue
        for index, name in enumerate(node.output):
            if name and name not in outputs:
                texts[name] = f"t{len(lines)}" + (f"_{index}" if len(node.output) > 1 else "")
        lines.append(f"{', '.join(texts.get(name, _name(name)) for name in node.output)} = {text}")
    return "\n".join(lines)


def _call(node: NodeProto, texts: dict[str, str]) -> str:
    if node.op_type == "Constant" and node.attribute:
        return _attribute(node.attribute[0])
    arguments = [texts.get(name, _name(name)) for name in node.input]
    arguments += [f"{a.name}={_attribute(a)}" for a in sorted(node.attribute, key=lambda a: a.name)]
    return f"{'.'.join(filter(None, [node.domain, node.op_type]))}({', '.join(arguments)})"


def _name(name: str) -> str:
    """Quoted, if it could be taken for a comment, a new case or a further line."""
    is_plain = name.isprintable() and not name.startswith(("#", "=", " "))
    return name or "_" if is_plain else json.dumps(name)


def _reads(node: NodeProto) -> list[str]:
    """What a subgraph reads counts twice, so that it gets a line of its own."""
    inner = [name for a in node.attribute for part in all_nodes(a.g.node) for name in part.input]
    return [*node.input, *inner, *inner]


def _attribute(attribute: AttributeProto) -> str:
    return _plain(get_attribute_value(attribute))


def _plain(value: Any) -> str:
    if isinstance(value, GraphProto):
        return "{" + " ".join(node.op_type for node in value.node) + "}"
    if isinstance(value, TensorProto):
        is_small = math.prod(value.dims) <= _MOST_ELEMENTS
        return _plain(to_array(value).tolist()) if is_small else f"W{list(value.dims)}"
    if isinstance(value, list):
        return f"[{', '.join(map(_plain, value))}]"
    if isinstance(value, bytes | str):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        return json.dumps(text, ensure_ascii=False)
    return f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
