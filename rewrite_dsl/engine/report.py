"""What a run did, and what it declined to do."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rewrite_dsl._version import __version__
from rewrite_dsl.diagnostics import Position
from rewrite_dsl.engine.timed_answers import Offer, Tuning
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language.checked import Choice
from rewrite_dsl.matching.replace import Cause
from rewrite_dsl.targets.costs import Timed, Weighing

FORMAT_VERSION = 1


class NodeRecord(NamedTuple):
    """A node as it was at the time of a rewrite."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, node: Node, outputs: Iterable[Value | None] | None = None) -> NodeRecord:
        names = tuple([value.name if value else "" for value in outputs or node.outputs])
        inputs = tuple([value.name if value else "" for value in node.inputs])
        return cls(node.name or next(filter(None, names), ""), node.op, inputs, names)


@dataclass(frozen=True, slots=True)
class Rewrite:
    """One edit by a rule or by an engine pass. A pass has no `source`."""

    rule: str
    source: Position | None
    values: tuple[str, ...]  # those that were replaced
    removed: tuple[NodeRecord, ...]
    added: tuple[NodeRecord, ...]
    clause: int = 0  # which `rewrite` clause was used
    choices: tuple[tuple[Choice, int], ...] = field(default=(), repr=False)
    assumes: tuple[str, ...] = ()  # what the rule takes to be true of the values at run time
    within: float = 0.0  # the error that its `within` computes, beyond any plain numbers
    costs: Weighing | None = None  # if its clause says `when cheaper`


@dataclass(frozen=True, slots=True)
class Declined:
    """A match that was not rewritten. Any one of `flags` would let the rule fire."""

    rule: str
    source: Position
    node: str
    cause: Cause
    reason: str
    flags: tuple[str, ...] = ()
    costs: Weighing | None = None


class Loop(NamedTuple):
    """Rules or passes that would never have stopped, and were made to."""

    rules: tuple[str, ...]
    value: str  # one that they were replacing
    is_built_in: bool = True  # or else the user's among them all say `when cheaper`

    @property
    def warning(self) -> str:
        whose = "built-in " * self.is_built_in
        return (
            f"{whose}rules were stopped in a loop, first at {self.value!r}: "
            f"{', '.join(self.rules)}. The model is right, but may be less optimised there."
        )

    def to_dict(self) -> dict[str, Any]:
        return {"rules": list(self.rules), "value": self.value, "warning": self.warning}


class Unfused(NamedTuple):
    """A block that the result still spells out."""

    kind: str  # "attention", "layer norm" or "RMS norm"
    node: str  # its Softmax, or its square root


class HeldBack(NamedTuple):
    """An opset that these rules wait for, and why it was not chosen."""

    opset: int
    rules: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class AutoOpset:
    """How `opset="auto"` came to the opset of the result."""

    source: int  # the model's own
    needed_by: tuple[str, ...]  # the rules that no lower opset would do for
    held_back: tuple[HeldBack, ...]
    newest: int | None  # that the version of onnxruntime which was asked for loads

    def followed_by(self, later: AutoOpset) -> AutoOpset:
        held_back = tuple(dict.fromkeys(self.held_back + later.held_back))
        return AutoOpset(self.source, later.needed_by or self.needed_by, held_back, self.newest)

    def to_dict(self) -> dict[str, Any]:
        held_back = [{**item._asdict(), "rules": list(item.rules)} for item in self.held_back]
        return {"source": self.source, "needed_by": list(self.needed_by), "held_back": held_back}


@dataclass(slots=True)
class Report:
    target: str
    opset: int
    before: Counter[str]  # nodes by operator, in subgraphs and functions too
    after: Counter[str] = field(default_factory=Counter)
    rewrites: list[Rewrite] = field(default_factory=list, repr=False)
    declined: list[Declined] = field(default_factory=list, repr=False)
    stopped: str = "fixed point"  # or "max rewrites", or "unsupported opset"
    overridable: int = 0  # inputs with an initializer, which are therefore no constants
    unfolded: list[int] = field(default_factory=list)  # the bytes of each fold that was too large
    unsupported: list[NodeRecord] = field(default_factory=list)  # by the target, in the result
    runtime_version: str | None = None  # that the result was written for
    oldest_runtime: str | None = None  # the onnxruntime from which on the result is right
    lowered_ir_version: int | None = None  # what it was, if `runtime_version` does not load that
    auto_opset: AutoOpset | None = None
    source_bytes: int | None = None  # of the model's file and its external data, if it had a file
    loops: list[Loop] = field(default_factory=list)
    unfused: list[Unfused] = field(default_factory=list)
    source_operators: frozenset[str] | None = None  # those before a conversion by `opset`
    tuning: Tuning | None = None
    # What a run with a clock's answers was asked, by site and option.
    offers: dict[str, dict[str, Offer]] = field(default_factory=dict, repr=False)

    @property
    def new_operators(self) -> list[str]:
        """Those of the result that the model did not come with."""
        had = self.before.keys() if self.source_operators is None else self.source_operators
        return sorted((+without_constants(self.after)).keys() - had)

    @property
    def fired(self) -> Counter[str]:
        """How often each rule and pass made an edit."""
        return Counter(rewrite.rule for rewrite in self.rewrites)

    @property
    def assumptions(self) -> dict[str, tuple[str, ...]]:
        """By rule that fired, what it takes to be true of the values at run time."""
        return {rewrite.rule: rewrite.assumes for rewrite in self.rewrites if rewrite.assumes}

    def note_loop(self, rules: tuple[str, ...], *, is_built_in: bool) -> None:
        """The last rewrite showed it. The same rules in other places are the same loop."""
        if all(loop.rules != rules for loop in self.loops):
            self.loops.append(Loop(rules, self.rewrites[-1].values[0], is_built_in))

    def followed_by(self, later: Report) -> Report:
        """One report for this run and the next, which went on from its result."""
        stopped = later.stopped if self.stopped == "fixed point" else self.stopped
        rewrites, declined = self.rewrites + later.rewrites, self.declined + later.declined
        unfolded = later.unfolded or self.unfolded
        parts: dict[str, Any] = {"stopped": stopped, "unfolded": unfolded, "before": self.before}
        parts["lowered_ir_version"] = self.lowered_ir_version or later.lowered_ir_version
        parts["source_bytes"], parts["source_operators"] = self.source_bytes, self.source_operators
        parts["loops"] = list(dict.fromkeys(self.loops + later.loops))
        sites = self.offers | later.offers
        parts["offers"] = {s: self.offers.get(s, {}) | sites[s] for s in sites}
        if self.auto_opset and later.auto_opset:
            parts["auto_opset"] = self.auto_opset.followed_by(later.auto_opset)
        return replace(later, rewrites=rewrites, declined=list(dict.fromkeys(declined)), **parts)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, which docs/report.md describes."""
        return {
            "version": FORMAT_VERSION,
            "producer": f"rewrite-dsl {__version__}",
            "target": self.target,
            "opset": self.opset,
            "auto_opset": self.auto_opset and self.auto_opset.to_dict(),
            "runtime_version": self.runtime_version,
            "oldest_runtime": self.oldest_runtime,
            "stopped": self.stopped,
            **({"loops": [loop.to_dict() for loop in self.loops]} if self.loops else {}),
            **({"tuning": self.tuning.to_dict()} if self.tuning else {}),
            "nodes_before": dict(sorted(self.before.items())),
            "nodes_after": dict(sorted(self.after.items())),
            "new_operators": self.new_operators,
            "unfused": [block._asdict() for block in self.unfused],
            "fired": dict(sorted(self.fired.items())),
            "assumptions": {rule: list(texts) for rule, texts in sorted(self.assumptions.items())},
            "unsupported": [_node(node) for node in self.unsupported],
            "rewrites": [
                {
                    "rule": rewrite.rule,
                    **_source(rewrite.source),
                    "values": list(rewrite.values),
                    "removed": [_node(node) for node in rewrite.removed],
                    "added": [_node(node) for node in rewrite.added],
                    **_costs(rewrite.costs),
                }
                for rewrite in self.rewrites
            ],
            "declined": [
                {
                    "rule": item.rule,
                    **_source(item.source),
                    "node": item.node,
                    "cause": str(item.cause),
                    "reason": item.reason,
                    "flags": list(item.flags),
                    **_costs(item.costs),
                }
                for item in self.declined
            ],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1) + "\n"


def opset_notes(report: Report) -> Iterator[str]:
    """What `opset="auto"` chose and why, or that it would help."""
    choice, opset = report.auto_opset, report.opset
    if choice is None:
        if any("--opset" in flag for item in report.declined for flag in item.flags):
            yield "--opset auto picks the lowest opset that these need, if the model can take it."
        return
    if opset == choice.source:
        is_free = not (choice.held_back or choice.newest)
        yield f"Kept opset {opset}{': no match needs a later one' * is_free}."
    elif choice.needed_by:
        yield f"Chose opset {opset}, up from {choice.source}, for {', '.join(choice.needed_by)}."
    else:
        yield f"Chose opset {opset}, up from {choice.source}, as no rule applies before it."
    for later, rules, reason in choice.held_back:
        yield f"Held back from opset {later}, for {', '.join(rules)}: {reason}."
    if choice.newest:
        yield f"onnxruntime {report.runtime_version} loads no opset after {choice.newest}."


def without_constants(counts: Counter[str]) -> Counter[str]:
    """For people to read: one exporter stores a weight as a Constant node, and another does not."""
    return Counter({op: count for op, count in counts.items() if op != "Constant"})


def without_overlaps(declined: list[tuple[Declined, frozenset[Node]]]) -> list[Declined]:
    """Leave out a match that waits for a flag, if that would let a larger one take its nodes."""
    claims: dict[Node, set[str]] = {}
    hidden = set()
    for index, (item, nodes) in sorted(enumerate(declined), key=lambda entry: -len(entry[1][1])):
        taken = {flag for node in nodes for flag in claims.get(node, ())}
        if item.flags and all(any(_implies(f, other) for other in taken) for f in item.flags):
            hidden.add(index)
            continue
        for node in nodes:
            claims.setdefault(node, set()).update(item.flags)
    return [item for index, (item, _) in enumerate(declined) if index not in hidden]


def opset_in(flags: str) -> int | None:
    """The opset that an item of `Declined.flags` asks for, if it asks for nothing else."""
    number = flags.removeprefix("--opset ")
    return int(number) if number.isdecimal() else None


def _implies(flags: str, other: str) -> bool:
    """Whether a run with `flags` has all that one with `other` has."""
    opsets = [[int(word) for word in text.split() if word.isdigit()] for text in (flags, other)]
    wanted = {word for word in other.split() if word.startswith("--")}
    return opsets[0] >= opsets[1] and wanted <= set(flags.split())


def _source(position: Position | None) -> dict[str, Any]:
    return {"file": position and position.source.name, "line": position and position.line}


def _costs(costs: Weighing | None) -> dict[str, Any]:
    return {"costs": costs.to_dict()} if costs and not isinstance(costs, Timed) else {}


def _node(node: NodeRecord) -> dict[str, Any]:
    return {**node._asdict(), "inputs": list(node.inputs), "outputs": list(node.outputs)}
