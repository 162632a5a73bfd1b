"""From a model of `onnx-ir`, which is an optional package, to a whole ModelProto."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.bodies import all_bodies


def whole_proto(model: ir.Model) -> onnx.ModelProto:
    if unset := unset_initializers(model):
        name = next(iter(unset))
        raise ModelError(f"the model: initializer {name!r} has no value; `RewritePass` allows that")
    proto = ir.to_proto(model)
    load_external_data(model, proto)
    return proto


def unset_initializers(model: ir.Model) -> dict[str, ir.Value]:
    unset: dict[str, ir.Value] = {}
    for graph in model.graphs():
        for name, value in graph.initializers.items():
            is_given = graph is not model.graph and value.is_graph_input()
            if value.const_value is None and not is_given:
                if name in unset:
                    raise ModelError(f"two initializers without a value are both called {name!r}")
                unset[name] = value
    return unset


def load_external_data(model: ir.Model, proto: onnx.ModelProto) -> dict[str, ir.ExternalTensor]:
    """Only the IR knows where its external data lies, so the rules get it inline."""
    # The place alone will not do: an empty tensor begins where the next one does.
    external = {
        _identity(ir.serde.serialize_tensor(tensor)): tensor
        for tensor in _ir_tensors(model)
        if isinstance(tensor, ir.ExternalTensor)
    }
    by_name = {}
    for stored in _tensors(proto) if external else ():
        if stored.external_data and (tensor := external.get(_identity(stored))) is not None:
            by_name[stored.name] = tensor
            stored.raw_data = _content(tensor)
            stored.ClearField("external_data")
            stored.ClearField("data_location")
    return by_name


def _identity(tensor: onnx.TensorProto) -> tuple[object, ...]:
    return tensor.name, *tensor.dims, *(entry.value for entry in tensor.external_data)


def _content(tensor: ir.TensorProtocol) -> bytes:
    return tensor.tobytes() if tensor.size else b""  # The IR cannot read an empty range.


def is_same(old: ir.ExternalTensor, new: ir.TensorProtocol | None) -> bool:
    if new is None or (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    return _content(old) == _content(new)


def _ir_tensors(model: ir.Model) -> Iterator[object]:
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (root, *root.subgraphs()):
            yield from (value.const_value for value in graph.initializers.values())
            yield from (attribute.value for node in graph for attribute in node.attributes.values())


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body in all_bodies(model):
        yield from body.initializer if isinstance(body, onnx.GraphProto) else ()
        for node in body.node:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
