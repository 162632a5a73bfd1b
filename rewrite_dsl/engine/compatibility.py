"""A whole model against the versions of onnxruntime: the one asked for, and the oldest to do."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from onnx import ModelProto

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.report import Report
from rewrite_dsl.errors import ModelError, UsageError
from rewrite_dsl.graph import ir_versions
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.index import Graph, standard_opset
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.operators import releases, targets
from rewrite_dsl.operators.targets import Version, show_version
from rewrite_dsl.targets.target import Target

# From these opsets on, onnxruntime runs the operator without its fast kernel.
_SLOWER_SINCE = {"AveragePool": 19, "Attention": 25}


def check_opset(stored: StoredModel, opset: int | str | None, version: Version | None) -> None:
    """Refuse a run whose result would have an opset that `version` does not load."""
    if version is None:
        return
    newest = releases.limits(version).opset
    limit = f"onnxruntime {show_version(version)} loads no opset after {newest}"
    if isinstance(opset, int) and opset > newest:
        raise UsageError(f"{limit}, so --opset {opset} cannot be written for it")
    if not isinstance(opset, int) and (own := standard_opset(stored.proto)) > newest:
        raise ModelError(f"{stored.name} has opset {own}, and {limit}; add --opset {newest}")


def check_kernels(graph: Graph, source: int, version: Version | None) -> None:
    """Refuse a conversion from the opset `source` that has cost a node its kernel."""
    if version and (loss := _lost_kernel(graph, source, graph.opset, version)):
        raise ModelError(f"{graph.stored.name}: {loss}; choose another --opset")


def objection_to_opset(graph: Graph, source: int, opset: int, target: Target) -> str | None:
    """Why the target's onnxruntime would run the graph worse at `opset` than at `source`."""
    for node in _nodes(graph) if target.extends_built_in else ():
        if source < (since := _SLOWER_SINCE.get(node.op, 0)) <= opset:
            return f"from opset {since} on, onnxruntime is slower at the {_described(node)}"
    version = target.onnxruntime
    return _lost_kernel(graph, source, opset, version) if version else None


def unusable_opsets(graph: Graph, version: Version | None) -> list[int]:
    """A release may load an opset before it has all the kernels for it."""
    if version is None:
        return []
    later = range(graph.opset + 1, releases.limits(version).opset + 1)
    return [opset for opset in later if _lost_kernel(graph, graph.opset, opset, version)]


def drop_flags(report: Report, opsets: list[int]) -> None:
    if not opsets:
        return
    bad = tuple(f"--opset {opset} " for opset in opsets)
    report.declined = [
        replace(item, flags=tuple(flag for flag in item.flags if not f"{flag} ".startswith(bad)))
        for item in report.declined
    ]


def fit_ir_version(stored: StoredModel, version: Version | None) -> int | None:
    """Lower it to what `version` loads, if that changes no meaning. Returns what it was then."""
    model, was = stored.proto, stored.proto.ir_version
    if version is None or was <= (newest := releases.limits(version).ir_version):
        return None
    if (needed := ir_versions.lowest(model)) > newest:
        raise ModelError(
            f"{stored.name} needs IR version {needed}, and onnxruntime {show_version(version)} "
            f"loads none after {newest}"
        )
    model.ir_version = newest
    return was


def oldest_for_nodes(analysis: Analysis, target: Target, report: Report) -> Version | None:
    """The release from which on all are right. None if the newest is not known to run them."""
    if not target.extends_built_in or report.stopped == "unsupported opset":
        return None
    # The default target leaves vendor operators unwritten, but a model may come with them.
    target = Target(targets.WIDEST) if target.name == targets.DEFAULT else target.at(None)
    graph, oldest = analysis.graph, releases.oldest()
    if report.unsupported and not all(target.supports(n, analysis) for n in _nodes(graph)):
        return None
    for node, opset in _kinds(graph):
        oldest = max(oldest, releases.first_to_run(node, opset, node.attributes))
    operators = {node.op for node in _nodes(graph)}
    suspects = {op for op in operators if "." in op or target.turning_points(op)}
    for node in _nodes(graph) if suspects else ():
        if node.op in suspects:
            oldest = max(oldest, target.mended_in(node, analysis, oldest))
    return oldest


def oldest_for_file(model: ModelProto, for_nodes: Version | None) -> str | None:
    to_load = releases.first_to_load(standard_opset(model), model.ir_version)
    return show_version(max(for_nodes, to_load)) if for_nodes and to_load else None


def _lost_kernel(graph: Graph, old: int, new: int, version: Version) -> str | None:
    for node, _ in _kinds(graph, new) if old != new else ():
        was, now = (releases.first_to_run(node, opset, node.attributes) for opset in (old, new))
        if was <= version < now:
            needs = f"needs onnxruntime {show_version(now)}, not {show_version(version)}"
            return f"at opset {new}, the {_described(node)} {needs}"
    return None


def _described(node: Node) -> str:
    return f"{node.op} node {node.label!r}"


def _nodes(graph: Graph) -> Iterator[Node]:
    return (node for scope in graph.scopes() for node in scope.nodes)


def _kinds(graph: Graph, at: int | None = None) -> Iterator[tuple[Node, int]]:
    """A node, with its opset, for each way of calling an operator that may have come late."""
    for scope in graph.scopes():
        opset = at or scope.opset
        late = {op for op in {node.op for node in scope.nodes} if releases.may_be_late(op, opset)}
        kinds: dict[Hashable, Node] = {}
        for node in scope.nodes:
            if node.op in late:
                types = [value and value.dtype for value in node.inputs + node.outputs]
                kinds.setdefault(node if "." in node.op else (node.op, *types), node)
        yield from ((node, opset) for node in kinds.values())
