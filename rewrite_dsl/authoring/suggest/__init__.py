"""What to fuse next: the subgraphs that repeat in an optimised model, as rules to edit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewrite_dsl.authoring.draft import fully_inferred, rule_for
from rewrite_dsl.authoring.draft.region import Region
from rewrite_dsl.authoring.suggest.profile import NotRun, node_times
from rewrite_dsl.authoring.suggest.repeats import Repeat, repeats
from rewrite_dsl.comparison.feeds import GivenInputs
from rewrite_dsl.engine.api import ModelSource, analyse, expected_sizes, open_source, optimize
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.loading.ruleset import RuleSet


@dataclass(frozen=True)
class Suggestions:
    texts: list[str]  # each is a rule with its `op`; the most promising come first
    not_run: str  # why the model could not be timed, or empty


def suggest(
    model: ModelSource,
    rules: RuleSet,
    *,
    limit: int,
    inputs: Sequence[GivenInputs] = (),
    dims: Mapping[str, int] | None = None,
    **options: Any,
) -> Suggestions:
    """`options` are those of `optimize`."""
    stored = open_source(optimize(model, rules, dims=expected_sizes(dims, inputs), **options))
    # A profile tells nodes apart only by their names.
    for number, node in enumerate(all_nodes(stored.proto.graph.node)):
        node.name = f"{number}:{node.name}"
    try:
        times, not_run = node_times(stored, inputs, dims or {}), ""
    except NotRun as reason:
        times, not_run = {}, str(reason)
    analysis = fully_inferred(analyse(stored, None, rules))
    nodes = analysis.graph.main.all_nodes()
    whole = sum(times.get(node.name, 0) for node in nodes if not node.subgraphs)
    found = repeats(
        analysis.graph, nodes, (lambda node: times.get(node.name, 0)) if whole else None
    )
    taken = {rule.name for rule in rules}
    texts: list[str] = []
    for repeat in found:
        region = Region(analysis, repeat.inputs, repeat.end, repeat.nodes)
        name = next(name for name in _names(repeat) if name not in taken)
        share = f"{repeat.weight / whole:.1%} of the run" if whole else "not timed"
        heading = f"{repeat.count} times, {share}."
        if len(texts) < limit and (text := rule_for(region, name, heading=heading)[0]):
            taken.add(name)
            texts.append(text)
    return Suggestions(texts, not_run)


def _names(repeat: Repeat) -> Iterator[str]:
    words = dict.fromkeys(node.op.rpartition(".")[2] for node in repeat.nodes)
    stem = "".join([*words][:4]) + "s" * (len(words) == 1)
    yield stem
    yield from (f"{stem}{number}" for number in range(2, 10_000))
