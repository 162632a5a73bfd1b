"""Why a rule fired or did not: its matches and nearest misses, best first."""

from __future__ import annotations

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from rewrite_dsl.authoring.explain.watch import Sighting, Watch
from rewrite_dsl.diagnostics import Diagnostic, Position, suggestion
from rewrite_dsl.engine.api import ModelSource, analyse, lowest_opset, open_source, rule_set
from rewrite_dsl.engine.report import Rewrite
from rewrite_dsl.engine.run import Engine
from rewrite_dsl.engine.scopes import count_operators, is_supported
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.language.entrances import top_operators
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.state import Check, Mismatch
from rewrite_dsl.operators import targets
from rewrite_dsl.preparation.fixing import Fix
from rewrite_dsl.preparation.preparing import prepare
from rewrite_dsl.preparation.values import Values
from rewrite_dsl.targets.target import Target
from rewrite_dsl.targets.typical import Given, sizes_by_name
from rewrite_dsl.text import plural

_USUAL_MISSES = 4
_OTHER_PLACES_SHOWN = 2
_LATEST_BONUS = 0.6  # favours misses in the final graph, which the rule's author can look at


class Outcome(enum.IntEnum):
    FIRED = enum.auto()
    BLOCKED = enum.auto()  # it matched, and its replacement could not be written
    TAKEN = enum.auto()  # it matched, and another rule or a pass was there first
    MISSED = enum.auto()


@dataclass(frozen=True)
class Reason:
    position: Position
    message: str
    is_structural: bool = False
    node: str = ""  # the one that was being looked at, if that is not the root


@dataclass(frozen=True)
class Finding:
    """Places with one outcome for the same reasons. The reasons are worded for the first."""

    outcome: Outcome
    op: str
    places: tuple[str, ...]  # the nodes at the pattern's root
    fitting: int  # how many nodes fit the pattern
    score: float  # about that number, less something for each reason
    reasons: tuple[Reason, ...]
    taker: Rewrite | None  # what then removed some of these nodes

    @property
    def is_remote(self) -> bool:
        """A wrong operator and a further fault, so probably not the place that was meant."""
        return len(self.reasons) > 1 and any(reason.is_structural for reason in self.reasons)

    def lines(self, rule: Rule) -> Iterator[str]:
        """The finding in words. A name from a model may hold any character."""
        count = len(self.places)
        if self.outcome is Outcome.MISSED:
            fitting = f"{plural(self.fitting, 'node')} fit{'s' * (self.fitting == 1)}"
            title = f"{plural(count, 'miss', 'misses')} where {fitting}"
        else:
            fate = "rewritten" if self.outcome is Outcome.FIRED else "not rewritten"
            title = f"{plural(count, 'match', 'matches')}, {fate}"
        yield f"{title}, {'first ' * (count > 1)}at {self.op} {self.places[0]!r}"
        for reason in self.reasons:
            place = f", at {reason.node}" if reason.node else ""
            yield f"  {reason.position}: {reason.message}{place}"
            excerpt = str(Diagnostic(reason.position, "")).split("\n")[1:]
            yield from (f"  {line}" for line in excerpt)
        if self.taker and self.outcome is Outcome.TAKEN:
            yield f"  {rule.position}: another rule took these nodes first: {name_of(self.taker)}"
            yield f"  Use `--disable {self.taker.rule}`, or match what that leaves."
        elif self.taker:
            yield f"  Some of these nodes then go to {name_of(self.taker)}."
        if others := self.places[1 : 1 + _OTHER_PLACES_SHOWN]:
            more = count - 1 - len(others)
            yield f"  Also at {', '.join(map(repr, others))}{f' and {more:,} more' * bool(more)}"


@dataclass(frozen=True)
class Explanation:
    rule: Rule
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        findings = ("\n" + "\n".join(finding.lines(self.rule)) for finding in self.near())
        return "\n".join([self.headline(), *self.notes, *findings])

    def headline(self, node: str | None = None) -> str:
        fired = self.count(Outcome.FIRED)
        verdict = f"fires {plural(fired, 'time')}" if fired else "does not fire"
        return f"{self.rule.name} ({self.rule.position}) {verdict}{f' at {node!r}' * bool(node)}."

    def near(self, limit: int | None = None) -> list[Finding]:
        """The matches, and `limit` kinds of miss; by default, the few that rival the best."""
        misses = [finding for finding in self.findings if finding.outcome is Outcome.MISSED]
        matches = [finding for finding in self.findings if finding.outcome is not Outcome.MISSED]
        if limit is None:
            best = max((finding.score for finding in self.findings), default=0)
            misses = [miss for miss in misses if miss.score >= best - max(1, 0.4 * best)]
            if matches:
                misses = [miss for miss in misses if not miss.is_remote]
        return matches + misses[: limit or _USUAL_MISSES]

    def count(self, outcome: Outcome) -> int:
        return sum(len(finding.places) for finding in self.findings if finding.outcome is outcome)


def most_telling(members: Sequence[Explanation]) -> list[Explanation]:
    """The members of a family that match or whose operators all fit, or else the nearest."""

    def nearness(item: Explanation) -> tuple[bool, float]:
        meets = (not any(r.is_structural for r in f.reasons) for f in item.findings)
        return any(meets), max((finding.score for finding in item.findings), default=-math.inf)

    return [item for item in members if nearness(item)[0]] or [max(members, key=nearness)]


def explain(
    model: ModelSource,
    rules: RuleSet | None = None,
    rule: str | Sequence[Rule] | None = None,
    *,
    target: str = targets.DEFAULT,
    strict: bool = False,
    runtime_version: str | None = None,
    opset: int | Literal["auto"] | None = None,
    freeze_defaults: bool = False,
    fix: Fix | None = None,
    values: Values | None = None,
    dims: Given | None = None,
    trust_shapes: bool = False,
    assume_finite: bool = False,
    node: str | None = None,
    progress: Callable[[], object] | None = None,
) -> list[Explanation]:
    """Run `rules`, or the set `default`, as `optimize` would, and say what became of `rule`.

    That is the name of one of them or of their file; without it, each is explained. `node` keeps
    only what involves that node.
    """
    rules = rule_set(rules)
    watched = rules.only(rule).rules if isinstance(rule, str) else rule or rules.rules
    chosen = Target(target, rules.targets, version=runtime_version, strict=strict)
    stored = open_source(model)
    infer = partial(analyse, rules=rules, trust_shapes=trust_shapes)
    prepare(stored, infer, freeze_defaults=freeze_defaults, fix=fix, values=values)
    options: dict[str, Any] = {"assume_finite": assume_finite}
    options["sizes"] = sizes_by_name(dims or {}, stored.proto, stored.name)
    if opset == "auto":
        opset = lowest_opset(stored, rules, target=chosen, trust_shapes=trust_shapes, **options)
    analysis = analyse(stored, opset, rules, trust_shapes=trust_shapes, may_refuse=bool(opset))
    focus = [] if node is None else _nodes_called(node, analysis.graph)
    engine = Engine(analysis, rules, chosen, progress=progress, **options)
    watch = Watch(engine, watched, focus, progress)
    engine.run(watch)
    return [
        Explanation(each, _findings(watch, each), tuple(_notes(watch, each, focus)))
        for each in watched
    ]


def _nodes_called(name: str, graph: Graph) -> list[Node]:
    nodes = [node for root in (graph.main, *graph.functions.values()) for node in root.all_nodes()]
    found = [node for node in nodes if node.name == name]
    found = found or [n for n in nodes if any(value and value.name == name for value in n.outputs)]
    if not found:
        hint = suggestion(name, [str(node.label) for node in nodes])
        raise UsageError(f"{graph.stored.name}: no node is called {name!r}, or gives it{hint}")
    return found


def _findings(watch: Watch, rule: Rule) -> tuple[Finding, ...]:
    fired = watch.fired[rule]
    others = [_telling(watch, history) for history in watch.sightings[rule].values()]
    # Of two readings of the same nodes, the engine would meet the later root first.
    others.sort(key=lambda s: (bool(s.approach.faults), -round(s.approach.score, 3), -s.order))
    ranked = [*fired, *others]
    if watch.focus:
        ranked = [s for s in ranked if not watch.focus.isdisjoint((s.root, *s.approach.nodes))]
    roots, done = top_operators(rule.roots[0]) or (), set(fired)
    groups: dict[object, list[Sighting]] = {}
    owners: dict[Value, Sighting] = {}
    for sighting in ranked:
        taker = None if sighting in done else _taker(watch, sighting)
        if sighting not in done:
            is_related = sighting.approach.fitting or sighting.root.op in roots
            if not (is_related or sighting.root in watch.focus) or _is_echo(sighting, owners, done):
                continue
            if taker and taker.source == rule.position:
                continue
        for value in sighting.values:
            owners.setdefault(value, sighting)
        positions = tuple(fault.position for fault in sighting.approach.faults)
        outcome = Outcome.FIRED if sighting in done else _outcome(sighting, taker)
        key = outcome, positions, sighting.gist, taker and (taker.rule, taker.source)
        groups.setdefault(key, []).append(sighting)
    findings = [_finding(watch, rule, group, group[0] in done) for group in groups.values()]
    return tuple(sorted(findings, key=lambda finding: finding.outcome))


def _telling(watch: Watch, history: list[Sighting]) -> Sighting:
    """The sighting to report for a place: the last, unless another rule spoiled a better one."""
    last = history[-1]

    def merit(sighting: Sighting) -> tuple[bool, float, int]:
        bonus = _LATEST_BONUS * (sighting is last)
        return not sighting.approach.faults, sighting.approach.score + bonus, sighting.time

    return max((s for s in history if s is last or _taker(watch, s)), key=merit)


def _taker(watch: Watch, sighting: Sighting) -> Rewrite | None:
    nodes = sighting.approach.nodes or [sighting.root]
    removals = [watch.removals[node] for node in nodes if node in watch.removals]
    return min(removals, key=lambda removal: removal[0])[1] if removals else None


def _is_echo(sighting: Sighting, owners: dict[Value, Sighting], fired: set[Sighting]) -> bool:
    """Whether this is mostly the same nodes as something better, seen from another root."""
    shares = Counter(owners[value] for value in sighting.values if value in owners)
    if not sighting.approach.faults:
        # A match that cannot be written is reported, even where the rule has fired before.
        rivals = [o for o in shares if o not in fired or sighting.time <= o.time]
        return any(2 * shares[owner] > len(sighting.values) for owner in rivals)
    return 2 * max(shares.values(), default=0) >= len(sighting.values)


def _outcome(sighting: Sighting, taker: Rewrite | None) -> Outcome:
    if sighting.approach.faults:
        return Outcome.MISSED
    return Outcome.TAKEN if taker and not sighting.obstacle else Outcome.BLOCKED


def _finding(watch: Watch, rule: Rule, group: list[Sighting], fired: bool) -> Finding:
    group = sorted(group, key=lambda sighting: sighting.order)
    first = group[0]
    approach, taker = first.approach, None if fired else _taker(watch, first)
    outcome = Outcome.FIRED if fired else _outcome(first, taker)
    reasons = [_reason(fault, first.root) for fault in approach.faults]
    if outcome is Outcome.BLOCKED:
        why = first.obstacle.reason if first.obstacle else "the engine did not come back to it"
        reasons = [Reason(rule.replacements[0].position, f"matched, but {why}")]
    if fired and (done := watch.report.rewrites[first.time]).costs:
        reasons.append(Reason(rule.replacements[done.clause].position, f"it costs {done.costs}"))
    reasons += [Reason(fault.position, fault.message) for fault in approach.left_out]
    places = tuple(sighting.place for sighting in group)
    unique = tuple(dict.fromkeys(reasons))
    return Finding(outcome, first.root.op, places, approach.fitting, approach.score, unique, taker)


def _reason(fault: Mismatch, root: Node) -> Reason:
    node = fault.node
    is_structural = fault.check is Check.STRUCTURE
    is_named = node is root or is_structural or fault.check >= Check.CONDITION
    label = "" if is_named else f"{node.op} {node.label!r}"
    return Reason(fault.position, fault.message, is_structural, label)


def _notes(watch: Watch, rule: Rule, focus: Sequence[Node]) -> Iterator[str]:
    if not is_supported(watch.graph.opset):
        yield f"Rules do not apply at opset {watch.graph.opset}; convert the model with --opset."
        return
    roots = sorted(top_operators(rule.roots[0]) or ())
    ever = watch.report.before + count_operators(watch.graph)
    ever.update(node.op for node in watch.removals)
    if not any(ever[op] for op in roots):
        # The same name in another domain is another operator.
        twins = [op for op in ever if any(_bare(op) == _bare(root) for root in roots)]
        hint = f" It has {twins[0]}, which is another operator." if twins else ""
        yield f"The pattern ends in {' or '.join(roots)}, and the model has no such node.{hint}"
    for node in focus:
        if node in watch.removals:
            rewrite = watch.removals[node][1]
            if rewrite.source != rule.position:
                yield f"{node.op} {node.label!r} is removed by {name_of(rewrite)}."


def _bare(op: str) -> str:
    return op.rpartition(".")[2]


def name_of(rewrite: Rewrite) -> str:
    return f"{rewrite.rule} ({rewrite.source or 'an engine pass'})"
