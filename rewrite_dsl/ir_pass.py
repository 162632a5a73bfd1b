"""A rule set as a pass of an `onnx-ir` pipeline. Needs the extra `onnx-ir`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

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
from rewrite_dsl.graph.storage.ir_models import is_same, load_external_data, unset_initializers
from rewrite_dsl.loading.ruleset import RuleSet, load_rules

__all__ = ["RewritePass"]
_P = ParamSpec("_P")


def _with_parameters_of(
    _function: Callable[Concatenate[Any, _P], object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, _P], None]]:
    """Tells type checkers that a method takes what the function takes after its model."""
    return lambda method: method


class RewritePass(ir.passes.FunctionalPass):
    """Applies `rules`, or the set `default`, to a copy. `options` are those of `optimize`.

    `report` is that of the latest call.
    """

    @_with_parameters_of(optimize)
    def __init__(self, rules: RuleSet | None = None, **options: Any) -> None:
        super().__init__()
        self.rules = load_rules("default") if rules is None else rules
        self.options = options
        self.report: Report | None = None

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        proto = ir.to_proto(model)
        external = load_external_data(model, proto)
        unset = unset_initializers(model)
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
            if name in external and is_same(external[name], value.const_value):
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
