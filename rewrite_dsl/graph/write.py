"""Putting an edited graph back into its protobuf. Scopes that did not change are left as read."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from rewrite_dsl.graph import ir_versions, sharding
from rewrite_dsl.graph.bodies import with_subgraphs
from rewrite_dsl.graph.constants import constant_node, constant_nodes, fits_a_node
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import rename
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators.targets import VENDOR, imported_version
from rewrite_dsl.operators.traits import STANDARD_DOMAINS
from rewrite_dsl.traversal import post_order


def write_back(graph: Graph) -> int:
    """Bring `graph.stored.proto` up to date. The index must not be used afterwards.

    Returns how many more Constant nodes that took than the index has.
    """
    model = graph.stored.proto
    roots = [graph.main, *graph.functions.values()]
    if not any(scope.changed for root in roots for scope in root.inwards()):
        return 0
    added = 0
    had_vendor = _calls_vendor(model)
    weights: list[TensorProto] = []
    for value in graph.shadowing:
        _stop_shadowing(graph, value)
    for root in roots:
        scopes = list(root.inwards())
        domains = {n.proto.domain for s in scopes for n in s.nodes if n.stale and "." in n.op}
        _import_domains(model, domains, graph.opset)
        if isinstance(root.proto, FunctionProto) and any(scope.changed for scope in scopes):
            _import_domains(root.proto, domains | {""}, root.opset)
        for scope in reversed(scopes):
            if scope.changed:
                added += _write_scope(graph, scope, weights)
    _add_weights(model, weights)
    for index, function in reversed(list(enumerate(model.functions))):
        if (function.domain, function.name, function.overload) in graph.dropped_functions:
            del model.functions[index]
    for function in graph.new_functions:
        model.functions.append(function)
        _import_domains(
            model,
            {function.domain, *(entry.domain for entry in function.opset_import)},
            graph.opset,
        )
        needed = ir_versions.OVERLOADS if function.overload else ir_versions.FUNCTIONS
        model.ir_version = max(model.ir_version, needed)
    # Once its last operator is lowered, the model need not ask a runtime for that domain.
    if had_vendor and not (model.functions or model.training_info or _calls_vendor(model)):
        others = [entry for entry in model.opset_import if entry.domain != VENDOR]
        if others:
            replace_all(model.opset_import, others)
    return added


def _calls_vendor(model: ModelProto) -> bool:
    if not any(entry.domain == VENDOR for entry in model.opset_import):
        return False
    bodies = [*with_subgraphs(model.graph), *with_subgraphs(*model.functions)]
    return any(node.domain == VENDOR for body in bodies for node in body.node)


def drop_inputs_with_defaults(model: ModelProto) -> None:
    """Their initializers become constants. Old exporters list every weight as an input."""
    graph = model.graph
    defaults = {tensor.name for tensor in graph.initializer}
    if any(info.name in defaults for info in graph.input):
        replace_all(graph.input, [info for info in graph.input if info.name not in defaults])
        model.ir_version = max(model.ir_version, ir_versions.CONSTANT_INITIALIZERS)


def _stop_shadowing(graph: Graph, value: Value) -> None:
    """An edit may have rewired an inner node to the outer value of the same name."""
    scope = value.scope
    if scope is None or not isinstance(scope.proto, GraphProto):
        return
    old, new = value.name, graph.fresh_name(value.name, graph.value_names)
    rename(value, new)
    scope.changed = True
    for info in (*scope.proto.input, *scope.proto.value_info):
        if info.name == old:
            info.name = new
    if value.is_input and value.tensor:
        value.tensor.name = new


def _import_domains(proto: ModelProto | FunctionProto, domains: set[str], opset: int) -> None:
    imported = {"" if o.domain in STANDARD_DOMAINS else o.domain for o in proto.opset_import}
    for domain in sorted(domains - imported):
        proto.opset_import.add(domain=domain, version=imported_version(domain) if domain else opset)


def _write_scope(graph: Graph, scope: Scope, weights: list[TensorProto]) -> int:
    """Returns the change in the Constant nodes. `weights` takes what no node can hold."""
    proto = scope.proto
    nodes: list[NodeProto] = []
    initializers: list[TensorProto] = []
    for value in scope.constants:
        tensor = value.tensor
        is_new = tensor is None
        if tensor is None:
            assert value.array is not None
            tensor = graph.stored.hold(value.array, value.name)
        tensor.name = value.name
        if isinstance(proto, FunctionProto):
            nodes += _as_nodes(graph, scope, tensor) or [constant_node(tensor)]
        elif not is_new:
            initializers.append(tensor)
        elif fits_a_node(tensor, scope.opset) and (value.exports or _is_old(graph)):
            nodes.append(constant_node(tensor))
        elif not _is_old(graph) or _leave_version_3(graph.stored.proto):
            initializers.append(tensor)
        elif found := _as_nodes(graph, scope, tensor):
            nodes += found
        else:
            tensor.name = graph.fresh_name(f"{value.name}/weight", graph.value_names)
            nodes.append(helper.make_node("Identity", [tensor.name], [value.name]))
            weights.append(tensor)
    added = sum(node.op_type == "Constant" for node in nodes)
    can_store = isinstance(proto, GraphProto) and not _is_old(graph)
    for node in in_file_order(scope):
        if can_store and node.op == "Constant" and (filters := _edited_filters(node)):
            initializers.append(filters)
            added -= 1
            continue
        if node.stale:
            sync_names(node, node.proto)
        nodes.append(node.proto)
    replace_all(proto.node, nodes)
    if scope.gone:
        replace_all(proto.value_info, [i for i in proto.value_info if i.name not in scope.gone])
    if isinstance(proto, GraphProto):
        notes = proto.quantization_annotation
        replace_all(notes, [note for note in notes if note.tensor_name not in scope.gone])
        defaults = [value.tensor for value in scope.inputs if value.tensor]
        places = {tensor.name: place for place, tensor in enumerate(proto.initializer)}
        tensors = sorted(defaults + initializers, key=lambda t: places.get(t.name, len(places)))
        replace_all(proto.initializer, tensors)
        for declared, value in zip(proto.output, scope.outputs, strict=True):
            declared.name = value.name
    return added


def _edited_filters(constant: Node) -> TensorProto | None:
    """onnxruntime's quantizer wants those of a Conv with a bias among the initializers."""
    value = constant.outputs[0] if constant.outputs else None
    if value is None or value.exports or [a.name for a in constant.proto.attribute] != ["value"]:
        return None
    convs = (node for node in value.readers if node.op == "Conv" and node.stale)
    if not any(node.inputs[1:2] == [value] and any(node.inputs[2:]) for node in convs):
        return None
    tensor = constant.proto.attribute[0].t
    tensor.name = value.name
    return tensor


def _is_old(graph: Graph) -> bool:
    return graph.stored.proto.ir_version < ir_versions.CONSTANT_INITIALIZERS


def _leave_version_3(model: ModelProto) -> bool:
    if ir_versions.is_bound_to_version_3(model):
        return False
    model.ir_version = ir_versions.CONSTANT_INITIALIZERS
    return True


def _as_nodes(graph: Graph, scope: Scope, tensor: TensorProto) -> list[NodeProto] | None:
    return constant_nodes(
        tensor, scope.opset, graph.stored, lambda name: graph.fresh_name(name, graph.value_names)
    )


def _add_weights(model: ModelProto, tensors: list[TensorProto]) -> None:
    """As IR version 3 has them: also listed as inputs, which a caller cannot give."""
    for tensor in tensors:
        model.graph.initializer.append(tensor)
        info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims[:])
        model.graph.input.append(info)


def sync_names(node: Node, proto: NodeProto) -> None:
    if proto.device_configurations:
        pairs = zip((*proto.input, *proto.output), (*node.inputs, *node.outputs), strict=True)
        sharding.follow(proto, {old: value.name for old, value in pairs if value})
    proto.input[:] = [value.name if value else "" for value in node.inputs]
    proto.output[:] = [value.name if value else "" for value in node.outputs]
    if node.name:
        proto.name = node.name


def replace_all(field: Any, messages: Iterable[Any]) -> None:
    # Messages that are taken out of a repeated field stay valid, so they can be put back.
    del field[:]
    field.extend(messages)


def in_file_order(scope: Scope) -> Iterable[Node]:
    """The order in which they were read, except that a node follows those that it needs."""
    ordered: dict[Node, None] = {}

    def missing(node: Node) -> list[Node]:
        return [other for other in node.producers() if other not in ordered]

    for node in sorted(scope.nodes, key=attrgetter("place")):
        is_ready = not node.subgraphs
        for value in node.inputs:
            if value and value.producer and value.producer not in ordered:
                is_ready = False
        if is_ready:  # nearly always, which spares the search
            ordered[node] = None
        else:
            ordered |= dict.fromkeys(post_order([node], missing))
    return ordered
