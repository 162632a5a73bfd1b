"""Names and metadata that lead from a new node back to the nodes that it came from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx import ModelProto, StringStringEntryProto

from rewrite_dsl.engine.report import Report
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.graph.core import Node, in_flow_order
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.write import in_file_order
from rewrite_dsl.traversal import post_order

NAMINGS = ("origin", "value")
ORIGINS_KEY = "rewrite_dsl.origins"
RULES_KEY = "rewrite_dsl.rules"

_RULES_IN_A_NAME = 2  # the latest; the metadata has them all
# Were each history copied to every node that comes of it, a node that moves down a long chain
# would leave a copy at each step, and each of n siblings would list all n. These count names.
_COPIES_PER_NODE = 16  # that a rewrite may make, for each node that it matches or adds
_LONGEST_COPIED = 128  # a longer history is written to only one node
_LONGEST_LEFT_BEHIND = 16  # the same, where a new node with its operator plainly carries it on


@dataclass(slots=True, eq=False)
class _History:
    """Kept as a tree, and made into lists only for the nodes that last."""

    origin: str  # stands for it where it is too long to copy
    parents: Sequence[_History] = ()
    origins: Sequence[str] = ()
    rules: Sequence[str] = ()
    size: int = 1  # in names, or more if ways join; counted no further than matters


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
        self._lineages: dict[Node, _Lineage] = {}  # of the new nodes
        self._read: dict[Node, _Lineage] = {}  # of others, which may be matched many times

    def _lineage_of(self, node: Node) -> _Lineage:
        lineage = self._lineages.get(node) or self._read.get(node)
        if lineage is None:
            lineage = self._read[node] = _as_read(node)
        return lineage

    def name(
        self, nodes: list[Node], rule: str, matched: Sequence[Node], origin: Node | None
    ) -> None:
        """`nodes` are in the order in which they run. `matched` starts with the root."""
        if not nodes:
            return
        parents = {n: self._lineage_of(n) for n in in_flow_order(matched)}
        by_operator = {old.op: old for old in matched[::-1]}
        sources = {node: origin or by_operator.get(node.op, matched[0]) for node in nodes}
        histories = _histories(rule, parents, sources)
        inherited: dict[Node, list[tuple[str, StringStringEntryProto]]] = {}
        for node, source in sources.items():
            was = parents[source]
            rules = (*(name for name in was.rules if name != rule), rule)[-_RULES_IN_A_NAME:]
            lineage = _Lineage(histories[node], was.origin, was.prefix, rules, len(nodes) > 1)
            self._lineages[node] = lineage
            if source.proto.doc_string:
                node.proto.doc_string = source.proto.doc_string
            if not source.proto.metadata_props:
                continue
            if source not in inherited:
                inherited[source] = [(entry.key, entry) for entry in source.proto.metadata_props[:]]
            notes = node.proto.metadata_props
            own = {ORIGINS_KEY, RULES_KEY, *(entry.key for entry in notes[:])}
            notes.extend([entry for key, entry in inherited[source] if key not in own])
        self._number(nodes)

    def forget(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._lineages.pop(node, None)
            self._read.pop(node, None)

    def finish(self, report: Report) -> None:
        """Only now is it known which nodes last, and in which order they run."""
        scopes = (s for s in self._graph.scopes() if not self._lineages.keys().isdisjoint(s.nodes))
        nodes = [n for scope in scopes for n in in_file_order(scope) if n in self._lineages]
        old_names = [node.name for node in nodes]
        self._graph.release_node_names(old_names)
        self._number(nodes)
        _rename(report, {old: node.name for old, node in zip(old_names, nodes, strict=True)})
        written: set[_History] = set()
        for node in nodes:
            steps = _in_order(self._lineages[node].history, written)
            written.update(step for step in steps if step.size > _LONGEST_COPIED)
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
    if len(sources) == 1:  # the usual case, in which there is nothing to share out
        ((node, source),) = sources.items()
        behind = [lineage.history for lineage in parents.values()]
        return {node: _after(rule, parents[source].origin, behind)}
    last_of = {node.op: node for node in sources}
    heir = max(reversed(sources), key=lambda node: parents[sources[node]].history.size)
    owners = {  # by matched node, the one new node that gets its history
        old: last_of[old.op]
        for old, lineage in parents.items()
        if old.op in last_of and lineage.history.size > _LONGEST_LEFT_BEHIND
    }

    def history_of(node: Node, among: Iterable[Node], *, is_whole: bool = True) -> _History:
        behind = [
            parents[old].history
            if is_whole and owners.get(old, node) is node
            else _only_origin(parents[old].origin)
            for old in among
        ]
        return _after(rule, parents[sources[node]].origin, behind)

    size = 1 + sum(1 if old in owners else was.history.size for old, was in parents.items())
    allowed = _COPIES_PER_NODE * (len(parents) + len(sources))
    is_copied = size <= _LONGEST_COPIED and size * (len(sources) - 1) <= allowed
    if is_copied:
        return {node: history_of(node, parents) for node in sources}
    shares: dict[Node, list[Node]] = {heir: []}
    for old in parents:
        shares.setdefault(owners.get(old, heir), []).append(old)
    return {
        node: history_of(node, parents if node is heir else shares[node])
        if node in shares
        else history_of(node, [source], is_whole=False)
        for node, source in sources.items()
    }


def _after(rule: str, origin: str, behind: list[_History]) -> _History:
    size = min(1 + sum([history.size for history in behind]), _LONGEST_COPIED + 1)
    return _History(origin, behind, (), [rule], size)


def _only_origin(origin: str) -> _History:
    return _History(origin, origins=[origin])


def _as_read(node: Node) -> _Lineage:
    """A node of the input, which an earlier run may have made."""
    label = node.label
    if not node.proto.metadata_props:
        return _Lineage(_History(label, (), [label]), label, label)
    origins, rules = (recorded(node, key) for key in (ORIGINS_KEY, RULES_KEY))
    first = origins[0] if origins else label
    history = _History(first, (), origins or [label], rules, max(len(origins), 1) + len(rules))
    prefix = max((name for name in origins if label.startswith(f"{name}/")), key=len, default="")
    if not prefix:
        return _Lineage(history, first, label)
    named = [part for part in label[len(prefix) + 1 :].split("/") if part in rules]
    return _Lineage(history, prefix, prefix, tuple(named[-_RULES_IN_A_NAME:]))


def recorded(node: Node, key: str) -> list[str]:
    """The names that an earlier run stored in the node's metadata."""
    text = ""
    for entry in node.proto.metadata_props[:]:
        if entry.key == key:
            text = entry.value
    try:
        names = json.loads(text) if text else []
    except (ValueError, RecursionError):
        return []
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _in_order(history: _History, written: set[_History]) -> list[_History]:
    steps = post_order([history], lambda step: () if step in written else step.parents)
    return [_only_origin(step.origin) if step in written else step for step in steps]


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
    if not names:
        return
    report.unsupported = [n._replace(name=names.get(n.name, n.name)) for n in report.unsupported]
    report.declined = [replace(d, node=names.get(d.node, d.node)) for d in report.declined]
    for index, rewrite in reversed(list(enumerate(report.rewrites))):
        if any(node.name in names for node in rewrite.added):
            added = tuple(
                node._replace(name=names.pop(node.name, node.name)) for node in rewrite.added
            )
            report.rewrites[index] = replace(rewrite, added=added)
