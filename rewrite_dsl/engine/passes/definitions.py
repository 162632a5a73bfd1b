"""Writing a node out by its definition: ONNX's, the model's own, or a rule file's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import FunctionProto, NodeProto, TypeProto, ValueInfoProto, helper

from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import Facts, facts_of
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.analysis.shapes.fallback import spelled_shape
from rewrite_dsl.errors import ModelError
from rewrite_dsl.evaluation import user_operators
from rewrite_dsl.evaluation.build import Builder, Destination
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.bodies import subgraphs
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import Edit
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.write import sync_names
from rewrite_dsl.language import checked as c
from rewrite_dsl.matching.replace import contradiction
from rewrite_dsl.operators import definitions, kernels, schemas, traits


def infer_declared(operator: c.Operator, analysis: Analysis, node: Node) -> Sequence[Facts]:
    builder = Builder(analysis, node.scope or analysis.graph.main, Destination(), [node])
    try:
        return list(map(facts_of, user_operators.meaning_of(builder, operator, node, Evaluator)))
    except InvalidError:
        return ()


def written_out(node: Node, analysis: Analysis, declared: Mapping[str, c.Operator]) -> Edit | None:
    assert node.scope is not None
    function = analysis.graph.function_of(node)
    if any(map(sharding.is_sharded, (node, *(function.nodes if function else ())))):
        return None
    builder = Builder(analysis, node.scope, Destination(), [node])
    builder.is_free = True
    operator = None if function else declared.get(node.op)
    results: Sequence[Value | None]
    try:
        if operator and operator.results:
            results = user_operators.meaning_of(builder, operator, node, Evaluator)
        else:
            results = _by_function(node, builder)
    except (UnknownError, InvalidError, ModelError):
        return None
    pairs = {old: new for old, new in zip(node.outputs, results, strict=False) if old and new}
    is_whole = all(old in pairs for old in node.outputs if old and old.is_used)
    if builder.needs or not is_whole or any(map(contradiction, pairs, pairs.values())):
        return None
    # Otherwise the node would stay, as an unknown one does for the sake of its side effects.
    analysis.graph.pure_operators.add(node.op)
    return Edit({old: new for old, new in pairs.items() if old.is_used}, builder.functions)


def _by_function(node: Node, builder: Builder) -> list[Value | None]:
    """One value for each output, or None where the function leaves it out."""
    call = NodeProto()
    call.CopyFrom(node.proto)
    sync_names(node, call)
    symbols: dict[Dim, str] = {}
    types = [
        helper.make_tensor_type_proto(v.dtype, spelled_shape(v, symbols)) if v else TypeProto()
        for v in node.inputs
    ]
    function, opset = _function_of(node, call, types, builder)
    body = definitions.instantiate(function, call, [v.dtype if v else 0 for v in node.inputs])
    given = {n: (v, t) for n, v, t in zip(body.input, node.inputs, types, strict=False) if v}
    inputs = [ValueInfoProto(name=name, type=kind) for name, (_, kind) in given.items()]
    made = {*given, *(name for part in body.node for name in part.output if name)}
    names = body.output[: len(node.outputs)]
    wanted = list(dict.fromkeys(name for name in names if name in made))
    # A model of its own, so that the converter can bring it to this model's opset.
    outputs = [ValueInfoProto(name=name) for name in wanted]
    model = helper.make_model(helper.make_graph(body.node, "body", inputs, outputs))
    model.opset_import[0].version = opset
    stored = builder.graph.stored.with_skeleton(model)
    if opset != builder.opset:
        from rewrite_dsl.opsets import convert_opset

        convert_opset(stored, builder.opset)
    copies = _copied(Graph(stored), [value for value, _ in given.values()], builder)
    return list(map(dict(zip(wanted, copies, strict=True)).get, names))


def _function_of(
    node: Node, call: NodeProto, types: list[TypeProto], builder: Builder
) -> tuple[FunctionProto, int]:
    found = None
    if (own := builder.graph.function_of(node)) and isinstance(own.proto, FunctionProto):
        assert node.scope is not None
        *_, root = node.scope.outwards()
        host = root.proto if isinstance(root.proto, FunctionProto) else builder.graph.stored.proto
        # Only the standard operators can be converted. A new import gets version 1.
        versions = {entry.domain: entry.version for entry in host.opset_import}
        others = (e for e in own.proto.opset_import if e.domain not in traits.STANDARD_DOMAINS)
        if all(versions.get(entry.domain, 1) == entry.version for entry in others):
            found = own.proto, own.opset
    elif "." not in node.op:
        is_typed = all(value.dtype for value in node.inputs if value)
        known = types if is_typed else None
        found = definitions.definition(call, builder.opset, known, or_later=True)
    if found is None or any(map(subgraphs, found[0].node)):
        raise UnknownError("it has no definition that can be written out")
    return found


def _require_valid(node: Node, builder: Builder) -> None:
    """Some of ONNX's definitions are well typed only in float32."""
    schema = None if "." in node.op else schemas.schema_at(node.op, builder.opset)
    if schema:
        types, clash = kernels.types_of(node, schema)
        if clash or any(dtype not in schema.types[kind] for kind, dtype in types.items()):
            raise InvalidError(f"`{node.op}` would have a type that it does not take")


def _copied(body: Graph, arguments: list[Value], builder: Builder) -> list[Value]:
    copies = dict(zip(body.main.inputs, arguments, strict=True))

    def copy_of(value: Value) -> Value:
        if value not in copies:
            if not value.is_constant:
                raise UnknownError("it has a constant that cannot be read")
            copies[value] = builder.analysis.constant(body.read(value))
        return copies[value]

    for part in body.main.nodes:
        if part.op != "Constant":
            inputs = [value and copy_of(value) for value in part.inputs]
            new = Node.new(traits.operator_of(part.proto), inputs, len(part.outputs))
            new.proto.attribute.extend(part.proto.attribute)
            if part.proto.overload:
                new.proto.overload = part.proto.overload
            new.outputs = [
                old and copy for old, copy in zip(part.outputs, new.outputs, strict=True)
            ]
            builder.analysis.infer(new, builder.opset)
            _require_valid(new, builder)
            copies |= {a: b for a, b in zip(part.outputs, new.outputs, strict=True) if a and b}
    return list(map(copy_of, body.main.outputs))
