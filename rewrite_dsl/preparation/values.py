"""`values`: turning inputs into constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import ValueInfoProto

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.constants import constant_node, constant_nodes
from rewrite_dsl.graph.index import standard_opset
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.graph.write import replace_all
from rewrite_dsl.operators import dtypes

Values = Mapping[str, ArrayLike]


def give_values(stored: StoredModel, values: Values) -> None:
    """Each becomes a node, since before IR version 4 an initializer must be an input."""
    graph, inputs = stored.proto.graph, interface.feedable(stored.proto)
    nodes = []
    for name, given in values.items():
        if name not in inputs:
            hint = suggestion(str(name), inputs) or f"; the inputs are {', '.join(inputs)}"
            _refuse(stored, name, f"no input is called `{name}`{hint}")
        tensor = stored.hold(_fitted(stored, inputs[name], given), name)
        found = constant_nodes(tensor, standard_opset(stored.proto), stored, str)
        nodes += found or [constant_node(tensor)]
    replace_all(graph.input, [info for info in graph.input if info.name not in values])
    replace_all(graph.initializer, [t for t in graph.initializer if t.name not in values])
    for node in reversed(nodes):
        graph.node.insert(0, node)


def _fitted(stored: StoredModel, info: ValueInfoProto, given: ArrayLike) -> NDArray[Any]:
    """In the input's type. One number fills a shape that is all numbers."""
    name, dtype, shape = info.name, info.type.tensor_type.elem_type, interface.dimensions(info)
    kind = f"the input `{name}` is {interface.type_name(info.type)}"
    if dtype not in dtypes.NUMERIC and dtype != dtypes.BOOL:
        _refuse(stored, name, f"{kind}, and only numbers and booleans can be given")
    try:
        numbers = np.asarray(given)
        with np.errstate(all="ignore"):
            array = numbers.astype(dtypes.to_numpy(dtype), "K", "unsafe")
        is_rounded = dtype in dtypes.FLOATING and (np.isfinite(array) == np.isfinite(numbers)).all()
    except (TypeError, ValueError, OverflowError):
        _refuse(stored, name, f"{given!r} is no number, nor an array of numbers")
    if not (is_rounded or (array == numbers).all()):
        _refuse(stored, name, f"{kind}, which cannot hold {given!r}")
    sizes = [size for size in shape or () if isinstance(size, int)]
    if not array.ndim and sizes == shape:
        return np.full(sizes, array)
    pairs = zip(shape or (), array.shape, strict=False)
    if shape is not None and (
        len(shape) != array.ndim or any(a in sizes and a != b for a, b in pairs)
    ):
        shapes = f"{interface.show_shape(shape)}, and the value has {list(array.shape)}"
        _refuse(stored, name, f"the input `{name}` has the shape {shapes}")
    return array


def _refuse(stored: StoredModel, name: str, message: str) -> NoReturn:
    raise UsageError(f"{stored.name}: --value {name}: {message}")
