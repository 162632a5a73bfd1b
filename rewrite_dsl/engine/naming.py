"""Names and metadata that lead from a new node back to the nodes that it came from."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnx import ModelProto

from rewrite_dsl.engine.report import Report
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.graph.core import Node, in_flow_order
from rewrite_dsl.graph.index import Graph

NAMINGS = ("origin", "value")
ORIGINS_KEY = "rewrite_dsl.origins"
RULES_KEY = "rewrite_dsl.rules"

# A name stops growing here, or collapsing a long chain would take quadratic time.
_LONGEST_CHAIN = 32
# A longer history passes to only one of a rewrite's new nodes. Otherwise a node that moves down
# a long chain would leave a copy of it at each step, and each of n siblings would list all n.
_LONGEST_SHARED_HISTORY = 256


@dataclass(slots=True, eq=False)
class _Lineage:
    """Kept as a tree, and made into lists only for the nodes that last."""

    parents: Sequence[_Lineage] = ()
    origins: Sequence[str] = ()
    rules: Sequence[str] = ()
    chain: int = 0  # rules in the node's name
    steps: int = 0  # rewrites behind it; counted no further than matters


class Namer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lineages: dict[Node, _Lineage] = {}

    def name(
        self, nodes: list[Node], rule: str, matched: Sequence[Node], origin: Node | None
    ) -> None:
        """Name new nodes. `matched` starts with the root."""
        if not nodes:
            return
        parents = {n: self._lineages.get(n) or _as_read(n) for n in in_flow_order(matched)}
        by_operator = {old.op: old for old in matched[::-1]}
        # The last node gives the result, so it has first pick of the names.
        sources = {node: origin or by_operator.get(node.op, matched[0]) for node in nodes[::-1]}
        heir = max(sources, key=lambda node: parents[sources[node]].steps)
        whole = brief = _step(list(parents.values()), rule)
        is_wide = len(parents) > _LONGEST_SHARED_HISTORY
        if is_wide or whole.steps > _LONGEST_SHARED_HISTORY:
            kept = [parents[old] for old in dict.fromkeys(sources.values() if is_wide else parents)]
            brief = _step([p for p in kept if p.steps < _LONGEST_SHARED_HISTORY], rule)
        for node, source in sources.items():
            chain = parents[source].chain
            wanted = source.label
            if chain < _LONGEST_CHAIN:
                wanted = f"{wanted}/{rule}"
            elif self._graph.node_names[wanted]:
                wanted = f"{wanted.rpartition('/')[0]}/{rule}"
            node.name = self._graph.fresh_name(wanted, self._graph.node_names)
            step = whole if node is heir else brief
            self._lineages[node] = _Lineage([step], chain=chain + 1, steps=step.steps)
            if source.proto.doc_string:
                node.proto.doc_string = source.proto.doc_string
            own = {ORIGINS_KEY, RULES_KEY, *(entry.key for entry in node.proto.metadata_props)}
            for entry in source.proto.metadata_props:
                if entry.key not in own:
                    node.proto.metadata_props.append(entry)

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._lineages.pop(node, None)

    def write_metadata(self) -> None:
        for node, lineage in self._lineages.items():
            steps = _in_order(lineage)
            origins = dict.fromkeys(name for step in steps for name in step.origins)
            rules = [rule for step in steps for rule in step.rules]
            for key, names in ((ORIGINS_KEY, list(origins)), (RULES_KEY, rules)):
                node.proto.metadata_props.add(key=key, value=json.dumps(names))


def _step(parents: list[_Lineage], rule: str) -> _Lineage:
    steps = min(1 + sum(parent.steps for parent in parents), 2 * _LONGEST_SHARED_HISTORY)
    return _Lineage(parents, rules=[rule], steps=steps)


def _as_read(node: Node) -> _Lineage:
    """A node of the input, which an earlier run may have made."""
    if not node.proto.metadata_props:
        return _Lineage((), [node.label])
    stored = {entry.key: entry.value for entry in node.proto.metadata_props}
    origins, rules = (_names(stored.get(key)) for key in (ORIGINS_KEY, RULES_KEY))
    return _Lineage((), origins or [node.label], rules)


def _names(text: str | None) -> list[str]:
    try:
        names = json.loads(text) if text else []
    except (ValueError, RecursionError):
        return []
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _in_order(lineage: _Lineage) -> list[_Lineage]:
    done: dict[_Lineage, None] = {}
    stack = [(lineage, False)]
    while stack:
        step, expanded = stack.pop()
        if expanded:
            done[step] = None
        elif step not in done:
            stack.append((step, True))
            stack += [(parent, False) for parent in reversed(step.parents)]
    return list(done)


def name_after_values(model: ModelProto, report: Report) -> None:
    """Rename every node of a finished model, and the new nodes in its report to match."""
    names: dict[str, str] = {}
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(nodes):
            if output := next(filter(None, node.output), None):
                names[node.name] = node.name = f"node_{output}"
    for index, rewrite in enumerate(report.rewrites):
        added = tuple(node._replace(name=names.get(node.name, node.name)) for node in rewrite.added)
        report.rewrites[index] = dataclasses.replace(rewrite, added=added)
