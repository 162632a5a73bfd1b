"""A rule set as a pass of an `onnx-ir` pipeline. Needs the extra `onnx-ir`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx

try:
    import onnx_ir as ir
except ModuleNotFoundError as error:
    message = "rewrite_dsl.ir_pass needs onnx-ir: pip install 'rewrite-dsl[onnx-ir]'"
    raise ModuleNotFoundError(message, name=error.name) from error

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine import optimize
from rewrite_dsl.engine.api import analyse, open_source
from rewrite_dsl.engine.report import Report
from rewrite_dsl.engine.scopes import enter_scopes, is_supported
from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.bodies import all_bodies
from rewrite_dsl.loading.ruleset import RuleSet, load_rules

__all__ = ["RewritePass"]


class RewritePass(ir.passes.FunctionalPass):
    """Applies `rules`, or the set `default`, to a copy. `options` are those of `optimize`.

    `report` is that of the latest call.
    """

    def __init__(self, rules: RuleSet | None = None, **options: Any) -> None:
        super().__init__()
        self.rules = load_rules("default") if rules is None else rules
        self.options = options
        self.report: Report | None = None

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        proto = ir.to_proto(model)
        external = _load_external_data(model, proto)
        unset = _unset_initializers(model)
        # To the rules, a weight that has no value yet is one more input.
        added = [name for name, value in unset.items() if not value.is_graph_input()]
        proto.graph.input.extend(ir.serde.serialize_value(unset[name]) for name in added)
        result = optimize(proto, self.rules, **self.options)
        self.report = result.report
        rewritten = ir.from_proto(result.model)
        graph = rewritten.graph
        if result.report.rewrites:
            _state_types(rewritten, analyse(open_source(result), None, self.rules))
        for name, value in graph.initializers.items():
            if name in external and _is_same(external[name], value.const_value):
                value.const_value = external[name]
        weights = {value.name: value for value in graph.inputs if value.name in unset}
        for _ in added:
            graph.inputs.pop()
        for name in unset:
            graph.initializers[name] = weights[name]
        return ir.passes.PassResult(rewritten, result.model != proto)


def _state_types(model: ir.Model, analysis: Analysis) -> None:
    """Gives each value that lacks them the type and shape that are proved of it."""
    scopes = [analysis.graph.main] if is_supported(analysis.graph.opset) else []
    for _ in enter_scopes(analysis):
        pass
    named = {str(size) for value in model.graph.inputs for size in value.shape or ()}
    pairs = [(model.graph, scope) for scope in scopes]
    for graph, scope in pairs:
        nodes = {next(filter(None, n.outputs)).name: n for n in scope.all_nodes() if any(n.outputs)}
        for node in graph:
            known = nodes.get(next((v.name for v in node.outputs if v.name), None) or "")
            for value, facts in zip(node.outputs, known.outputs if known else (), strict=False):
                if facts and facts.dtype and value.type is None:
                    value.dtype = ir.DataType(facts.dtype)
                if facts and facts.dtype and facts.shape is not None and value.shape is None:
                    sizes = (n if isinstance(n, int) else str(n) for n in facts.shape)
                    is_sure = not facts.doubtful or dims.is_static(facts.shape)
                    value.shape = ir.Shape(
                        [
                            n if isinstance(n, int) or (n in named and is_sure) else None
                            for n in sizes
                        ]
                    )
            bodies = (a.value for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
            pairs += zip(bodies, known.subgraphs if known else (), strict=False)


def _unset_initializers(model: ir.Model) -> dict[str, ir.Value]:
    unset: dict[str, ir.Value] = {}
    for graph in model.graphs():
        for name, value in graph.initializers.items():
            is_given = graph is not model.graph and value.is_graph_input()
            if value.const_value is None and not is_given:
                if name in unset:
                    raise ModelError(f"two initializers without a value are both called {name!r}")
                unset[name] = value
    return unset


def _load_external_data(model: ir.Model, proto: onnx.ModelProto) -> dict[str, ir.ExternalTensor]:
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


def _is_same(old: ir.ExternalTensor, new: ir.TensorProtocol | None) -> bool:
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
