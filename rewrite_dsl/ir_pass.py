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

from rewrite_dsl.engine import optimize
from rewrite_dsl.engine.report import Report
from rewrite_dsl.graph.index import graphs_in
from rewrite_dsl.matching.ruleset import RuleSet, load_rules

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
        # Only the IR knows where its external data lies, so the rules get it inline.
        external = {
            (str(tensor.location), tensor.offset or 0): tensor
            for tensor in _ir_tensors(model)
            if isinstance(tensor, ir.ExternalTensor)
        }
        by_name: dict[str, ir.ExternalTensor] = {}
        for stored in _tensors(proto) if external else ():
            place = {entry.key: entry.value for entry in stored.external_data}
            tensor = external.get((place.get("location", ""), int(place.get("offset", 0))))
            if tensor is not None:
                by_name[stored.name] = tensor
                stored.raw_data = tensor.tobytes()
                stored.ClearField("external_data")
                stored.ClearField("data_location")
        result = optimize(proto, self.rules, **self.options)
        self.report = result.report
        rewritten = ir.from_proto(result.model)
        for name, value in rewritten.graph.initializers.items():
            if name in by_name and _is_same(by_name[name], value.const_value):
                value.const_value = by_name[name]
        is_converted = rewritten.opset_imports != model.opset_imports
        is_renamed = [node.name for node in rewritten.graph] != [node.name for node in model.graph]
        modified = bool(result.report.rewrites) or is_converted or is_renamed
        return ir.passes.PassResult(rewritten, modified)


def _is_same(old: ir.ExternalTensor, new: ir.TensorProtocol | None) -> bool:
    if new is None or (old.dtype, old.shape) != (new.dtype, new.shape):
        return False
    return old.tobytes() == new.tobytes()


def _ir_tensors(model: ir.Model) -> Iterator[object]:
    for graph in model.graphs():
        yield from (value.const_value for value in graph.initializers.values())
        yield from (attribute.value for node in graph for attribute in node.attributes.values())


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    while graphs:
        graph = graphs.pop()
        yield from graph.initializer
        for node in graph.node:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            graphs += graphs_in(node.attribute)
