"""`starts` and `ends`: making values of a model its inputs and outputs."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from onnx import ModelProto, ValueInfoProto, helper

from rewrite_dsl.analysis import dims, named_sizes
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph import interface, sharding
from rewrite_dsl.graph.bodies import all_nodes, with_subgraphs
from rewrite_dsl.graph.core import Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.regions import end_called, refuse, upstream, values_called, why_unreached
from rewrite_dsl.graph.write import replace_all


def cut(analysis: Analysis, start_names: Sequence[str], end_names: Sequence[str]) -> None:
    """Keep what the ends need, given the starts. The analysis must not be used afterwards.

    Without `end_names` the outputs stay. Of the old inputs, those stay that are still read.
    """
    graph = analysis.graph
    main, model = graph.main, graph.stored.proto
    if model.training_info:
        refuse(graph, "a model with training steps cannot be cut")
    starts = [_in_main(graph, values_called(graph, n, "--from"), "--from") for n in start_names]
    ends = [_in_main(graph, [end_called(graph, n, start_names)], "--to") for n in end_names]
    starts = list(dict.fromkeys(starts))
    ends = list(dict.fromkeys(ends or (end for end in main.outputs if end not in starts)))
    if not ends:
        refuse(
            graph, "--from names every output, so nothing is left to compute; did you mean --to?"
        )
    nodes = upstream(ends, set(starts))
    read = {*ends, *(value for node in nodes for value in node.dependencies())}
    for start in starts:
        if start not in read:
            refuse(graph, why_unreached(start.name, [start], ends))

    describe = _Descriptions(analysis)
    old_inputs = [value for value in main.inputs if value in read and value not in starts]
    inputs = [describe(value, "--from") for value in (*starts, *old_inputs)]
    outputs = [describe(value, "--to") for value in ends]
    constants = {v.producer for v in read.difference(starts) if v.is_constant and v.scope is main}
    kept = sorted({*nodes, *filter(None, constants)}, key=lambda node: node.place)
    for start in starts:
        if start.producer and start.producer in kept:  # for the sake of another of its outputs
            unused = graph.fresh_name(f"{start.name}/unused", graph.value_names)
            start.producer.proto.output[start.producer.outputs.index(start)] = unused
            sharding.follow(start.producer.proto, {start.name: unused})
    replace_all(model.graph.node, [node.proto for node in kept])
    replace_all(model.graph.input, inputs)
    replace_all(model.graph.output, outputs)
    names = {value.name for value in read if value.scope is main}
    _keep_only(model, names - {start.name for start in starts})


def drop_unread_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """After the run, as folding may have removed what read an input for its shape. Returns them."""
    graph = model.graph
    bodies = with_subgraphs(graph)
    read = {name for body in bodies for node in body.node for name in node.input}
    read |= {info.name for body in bodies for info in body.output} | interface.defaults(model)
    unread = [copy.copy(info) for info in graph.input if info.name not in read]
    if unread:
        replace_all(graph.input, [info for info in graph.input if info.name in read])
    return unread


def _in_main(graph: Graph, values: list[Value], flag: str) -> Value:
    for value in values:
        if value.scope is graph.main:
            return value
    cause = "is inside a subgraph or function, and a model is cut only in its main graph"
    return refuse(graph, f"{flag} {values[0].name!r} {cause}")


class _Descriptions:
    """The type and shape to declare for a value."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        proto = analysis.graph.stored.proto.graph
        self._ends = {info.name: info for info in (*proto.output, *proto.input)}
        self._inner = {info.name: info for info in proto.value_info}
        self._names: dict[Dim, str] = {}  # two sizes share one only if they are provably equal

    def __call__(self, value: Value, flag: str) -> ValueInfoProto:
        if value.is_input or (flag == "--to" and value.name in self._ends):
            return self._ends[value.name]
        info = ValueInfoProto(name=value.name)
        if stored := self._ends.get(value.name, self._inner.get(value.name)):
            info.CopyFrom(stored)
        if info.type.WhichOneof("value") not in (None, "tensor_type"):
            return info
        dtype = value.dtype or info.type.tensor_type.elem_type
        if value.held or not dtype:
            cause = "the file does not state its type, and it is not known to be a tensor of one"
            refuse(self._analysis.graph, f"{flag} {value.name!r}: {cause}")
        shape = value.shape and [self._size(s, value, axis) for axis, s in enumerate(value.shape)]
        if shape is None and info.type.tensor_type.shape.dim:
            # ONNX wants a rank, and a stale file is far less often wrong about that than a size.
            shape = [None] * len(info.type.tensor_type.shape.dim)
        info.type.CopyFrom(helper.make_tensor_type_proto(dtype, shape))
        return info

    def _size(self, size: Dim, value: Value, axis: int) -> int | str | None:
        if isinstance(size, int):
            return size
        size = named_sizes.by_name(size)
        is_readable = not dims.is_opaque(size) and not any(atom.depth for atom in dims.atoms(size))
        return self._names.setdefault(size, str(size) if is_readable else f"{value.name}[{axis}]")


def _keep_only(model: ModelProto, names: set[str]) -> None:
    """Drop what describes other values of the main graph, and the functions that none calls."""
    graph = model.graph
    notes = [note for note in graph.quantization_annotation if note.tensor_name in names]
    names |= {entry.value for note in notes for entry in note.quant_parameter_tensor_names}
    inner = names.difference(info.name for info in graph.output)
    replace_all(graph.quantization_annotation, notes)
    replace_all(graph.value_info, [info for info in graph.value_info if info.name in inner])
    replace_all(graph.initializer, [t for t in graph.initializer if t.name in names])
    sparse = graph.sparse_initializer
    replace_all(sparse, [tensor for tensor in sparse if tensor.values.name in names])
    uncalled = {(f.domain, f.name, f.overload): f for f in model.functions}
    bodies = [graph.node]
    while bodies and uncalled:
        for node in all_nodes(bodies.pop()):
            if function := uncalled.pop((node.domain, node.op_type, node.overload), None):
                bodies.append(function.node)
    called = [f for f in model.functions if (f.domain, f.name, f.overload) not in uncalled]
    replace_all(model.functions, called)
