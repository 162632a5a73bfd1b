"""The places at which a run could have gone otherwise, in groups that are measured once."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from onnx import helper

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.comparison.runner import Feed, LoadedModel, nameless
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.engine.report import Report
from rewrite_dsl.engine.timed_answers import Offer, Options, option_name
from rewrite_dsl.graph.core import Node
from rewrite_dsl.runtime.isolated import Isolation
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.targets.work import is_product
from rewrite_dsl.tuning.windows import Window

_SHAPE = "/shape_for_tuning"


@dataclass(eq=False)
class SiteGroup:
    """Sites with the same options, operators and shapes."""

    sites: list[str]
    ways: list[Options]  # to answer at them
    stays: Options = ()  # the answer that they have
    has_product: bool = False
    going: dict[str, set[str]] = field(default_factory=dict)  # by site, the values that may change
    window: Window | None = None  # of one site; without it, only the whole model can be timed
    runs: Sequence[Mapping[str, Any]] = ()  # the window's inputs, for each feed
    weight: float = 0  # a guess at the time of all the sites, so that the largest go first


def taken(report: Report) -> dict[str, Options]:
    """By site, the options that fired because they were cheaper."""
    found: dict[str, Options] = {}
    for rewrite in report.rewrites:
        option = option_name(rewrite.rule, rewrite.clause)
        for site in rewrite.values if rewrite.costs else ():
            if option in report.offers.get(site, ()):
                found[site] = tuple(dict.fromkeys((*found.get(site, ()), option)))
    return found


def groups_in(
    analysis: Analysis,
    asked: Mapping[str, Mapping[str, Offer]],
    fired: Mapping[str, Options],
    feeds: Sequence[Feed],
    isolation: Isolation,
) -> list[SiteGroup]:
    """`analysis` is of the model that a run wrote. `asked` has the options that it passed over."""
    graph = analysis.graph
    producers = {value.name: value.producer for value in graph.main.values()}
    standing = {site: nodes for site in asked if (nodes := _nodes(asked[site].values(), producers))}
    reads = {s: [name for q in asked[s].values() for name in q.reads] for s in standing}
    subject = Subject(graph.stored, graph.stored.name, isolation)
    shapes = _shapes(subject, {name for names in reads.values() for name in names}, feeds)
    groups: dict[Hashable, SiteGroup] = {}
    for site, offers in asked.items():
        had = fired.get(site, ())
        sizes = tuple(shapes.get(name) for name in reads.get(site, ()))
        key = had, frozenset((option, q.likeness) for option, q in offers.items()), sizes
        group = groups.setdefault(key, SiteGroup([], [had, *((*had, option) for option in offers)]))
        group.sites.append(site)
        group.going[site] = {name for offer in offers.values() for _, name in offer.going}
    for group in groups.values():
        # One in the middle has the most usual neighbours.
        if nodes := standing.get(group.sites[len(group.sites) // 2], []):
            group.window = window if (window := Window(graph, nodes)).is_timeable() else None
            group.has_product = any(map(is_product, nodes))
            group.weight = len(group.sites) * sum(_guess(node, shapes) for node in nodes)
    _add_inputs([*groups.values()], subject, feeds)
    return list(groups.values())


def _nodes(offers: Iterable[Offer], producers: Mapping[str, Node | None]) -> list[Node]:
    """Those that would go, if they are in the main graph and still as they were."""
    nodes: dict[Node, None] = {}
    for offer in offers:
        for op, name in offer.going:
            node = producers.get(name)
            if not (node and node.op == op and all(read in producers for read in offer.reads)):
                return []
            nodes[node] = None
    return list(nodes)


def _shapes(subject: Subject, names: set[str], feeds: Sequence[Feed]) -> dict[str, Any]:
    """By value, its shape for each feed. A size may depend on the data."""
    model = nameless(subject.model)
    model.graph.node.extend(helper.make_node("Shape", [n], [n + _SHAPE]) for n in sorted(names))
    runs = _run(subject, model, [name + _SHAPE for name in sorted(names)], feeds)
    return {n: tuple(tuple(run[n + _SHAPE].tolist()) for run in runs) for n in names if runs}


def _add_inputs(groups: Sequence[SiteGroup], subject: Subject, feeds: Sequence[Feed]) -> None:
    names = {v.name for group in groups if group.window for v in group.window.inputs}
    runs = _run(subject, nameless(subject.model), sorted(names), feeds)
    for group in groups:
        group.window, group.runs = group.window if runs else None, runs


def _run(subject: Subject, model: Any, names: list[str], feeds: Sequence[Feed]) -> list[Feed]:
    """Nothing if no value is asked for, or the model cannot show them."""
    with suppress(RunFailure):
        loaded = LoadedModel(subject, model, names)
        return [loaded.run(feed) for feed in feeds if names]
    subject.isolation.forgive()
    return []


def _guess(node: Node, shapes: Mapping[str, Any]) -> float:
    """Each element of the data meets about one row of the weights."""
    given = [value for value in node.inputs if value]
    data = sum(math.prod(shapes[value.name][0]) for value in given if value.name in shapes)
    weights = sum(math.prod(value.shape or ()) for value in given if value.is_constant)
    return data * (1 + math.sqrt(weights))
