"""Names and metadata that lead from a new node back to the nodes that it came from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx import ModelProto

from rewrite_dsl.engine.report import Report
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.graph.core import Node, in_flow_order
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.write import in_file_order

NAMINGS = ("origin", "value")
ORIGINS_KEY = "rewrite_dsl.origins"
RULES_KEY = "rewrite_dsl.rules"

_RULES_IN_A_NAME = 2  # the latest; the metadata has them all
# A longer history passes to only one of a rewrite's new nodes. Otherwise a node that moves down
# a long chain would leave a copy of it at each step, and each of n siblings would list all n.
_LONGEST_SHARED_HISTORY = 256
_LONGEST_LEFT_BEHIND = 8  # the same, where a new node with its operator plainly carries it on


@dataclass(slots=True, eq=False)
class _History:
    """Kept as a tree, and made into lists only for the nodes that last."""

    parents: Sequence[_History] = ()
    origins: Sequence[str] = ()
    rules: Sequence[str] = ()
    steps: int = 0  # rewrites behind it; counted no further than matters


class _Lineage(NamedTuple):
    history: _History
    origin: str  # the one node of the original that stands for it
    prefix: str  # of its name: that of the origin, unless it has been renamed since
    rules: tuple[str, ...] = ()  # in its name
    is_part: bool = False  # its rewrite made other nodes too

    @property
    def stem(self) -> str:
        return "/".join((self.prefix, *self.rules))


class Namer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lineages: dict[Node, _Lineage] = {}

    def name(
        self, nodes: list[Node], rule: str, matched: Sequence[Node], origin: Node | None
    ) -> None:
        """`nodes` are in the order in which they run. `matched` starts with the root."""
        if not nodes:
            return
        parents = {n: self._lineages.get(n) or _as_read(n) for n in in_flow_order(matched)}
        by_operator = {old.op: old for old in matched[::-1]}
        sources = {node: origin or by_operator.get(node.op, matched[0]) for node in nodes}
        histories = _histories(rule, parents, sources)
        for node, source in sources.items():
            was = parents[source]
            rules = (*(name for name in was.rules if name != rule), rule)[-_RULES_IN_A_NAME:]
            lineage = _Lineage(histories[node], was.origin, was.prefix, rules, len(nodes) > 1)
            self._lineages[node] = lineage
            if source.proto.doc_string:
                node.proto.doc_string = source.proto.doc_string
            own = {ORIGINS_KEY, RULES_KEY, *(entry.key for entry in node.proto.metadata_props)}
            for entry in source.proto.metadata_props:
                if entry.key not in own:
                    node.proto.metadata_props.append(entry)
        self._number(nodes)

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._lineages.pop(node, None)

    def finish(self, report: Report) -> None:
        """Only now is it known which nodes last, and in which order they run."""
        scopes = (s for s in self._graph.scopes() if not self._lineages.keys().isdisjoint(s.nodes))
        nodes = [n for scope in scopes for n in in_file_order(scope) if n in self._lineages]
        old_names = [node.name for node in nodes]
        self._graph.release_node_names(old_names)
        self._number(nodes)
        _rename(report, {old: node.name for old, node in zip(old_names, nodes, strict=True)})
        for node in nodes:
            steps = _in_order(self._lineages[node].history)
            origins = dict.fromkeys(name for step in steps for name in step.origins)
            rules = [rule for step in steps for rule in step.rules]
            for key, names in ((ORIGINS_KEY, list(origins)), (RULES_KEY, rules)):
                node.proto.metadata_props.add(key=key, value=json.dumps(names))

    def _number(self, nodes: list[Node]) -> None:
        groups: dict[str, list[Node]] = {}
        for node in nodes:
            groups.setdefault(self._lineages[node].stem, []).append(node)
        for stem, group in groups.items():
            for number, node in enumerate(group, 1):
                if len(group) > 1:
                    wanted = f"{stem}/{node.proto.op_type}_{number}"
                else:
                    wanted = stem + f"/{node.proto.op_type}" * self._lineages[node].is_part
                node.name = self._graph.fresh_name(wanted, self._graph.node_names)


def _histories(
    rule: str, parents: dict[Node, _Lineage], sources: dict[Node, Node]
) -> dict[Node, _History]:
    """For each new node. All of what lies behind each matched node goes to at least one."""
    last_of = {node.op: node for node in sources}
    heir = max(reversed(sources), key=lambda node: parents[sources[node]].history.steps)
    is_wide = len(parents) > _LONGEST_SHARED_HISTORY
    owners: dict[Node, Node] = {}  # by matched node, the one new node that gets its history
    for old, lineage in parents.items():
        if old.op in last_of and lineage.history.steps > _LONGEST_LEFT_BEHIND:
            owners[old] = last_of[old.op]
        elif lineage.history.steps >= _LONGEST_SHARED_HISTORY:
            owners[old] = heir

    def history_of(node: Node | None, among: Iterable[Node]) -> _History:
        behind = [
            parents[old].history
            if owners.get(old, node) is node
            else _History(origins=[parents[old].origin])
            for old in among
        ]
        steps = min(1 + sum(history.steps for history in behind), _LONGEST_SHARED_HISTORY)
        return _History(behind, rules=[rule], steps=steps)

    shared = history_of(None, dict.fromkeys(sources.values()) if is_wide else parents)
    own = {node: history_of(node, parents) for node in {heir, *owners.values()}}
    return {node: own.get(node, shared) for node in sources}


def _as_read(node: Node) -> _Lineage:
    """A node of the input, which an earlier run may have made."""
    label = node.label
    if not node.proto.metadata_props:
        return _Lineage(_History((), [label]), label, label)
    stored = {entry.key: entry.value for entry in node.proto.metadata_props}
    origins, rules = (_names(stored.get(key)) for key in (ORIGINS_KEY, RULES_KEY))
    history = _History((), origins or [label], rules, len(rules))
    prefix = max((name for name in origins if label.startswith(f"{name}/")), key=len, default="")
    if not prefix:
        return _Lineage(history, history.origins[0], label)
    named = [part for part in label[len(prefix) + 1 :].split("/") if part in rules]
    return _Lineage(history, prefix, prefix, tuple(named[-_RULES_IN_A_NAME:]))


def _names(text: str | None) -> list[str]:
    try:
        names = json.loads(text) if text else []
    except (ValueError, RecursionError):
        return []
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _in_order(history: _History) -> list[_History]:
    done: dict[_History, None] = {}
    stack = [(history, False)]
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
    _rename(report, names)


def _rename(report: Report, names: dict[str, str]) -> None:
    """For nodes that last. One that was removed earlier may have had the same name."""
    names = {old: new for old, new in names.items() if old != new}
    report.unsupported = [n._replace(name=names.get(n.name, n.name)) for n in report.unsupported]
    report.declined = [replace(d, node=names.get(d.node, d.node)) for d in report.declined]
    for index, rewrite in reversed(list(enumerate(report.rewrites))):
        if any(node.name in names for node in rewrite.added):
            added = tuple(
                node._replace(name=names.pop(node.name, node.name)) for node in rewrite.added
            )
            report.rewrites[index] = replace(rewrite, added=added)
