"""How close a rule comes to matching at a node, and the faults that stand in its way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import Position
from rewrite_dsl.errors import RuleError
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.equality import Operand
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.entrances import top_operators
from rewrite_dsl.matching.groupings import is_scalar
from rewrite_dsl.matching.matcher import Attempt, Found
from rewrite_dsl.matching.nodes import match_node
from rewrite_dsl.matching.state import Check, MatchObserver, MatchStep, Mismatch, Ways, in_turn
from rewrite_dsl.operators import schemas, traits
from rewrite_dsl.targets.target import Target

# An approach scores one for each node that it covers, less these for its faults.
_DETAIL = 0.5  # a constant, attribute, type, condition or reader
_OTHER_VALUE = 0.75
_STRUCTURE = 1.5
_SURPLUS = 1.05  # a further constant factor or addend
_OTHER_ARITY = 0.1  # on top, for an operator that also has another number of inputs
_LACKING = 0.95  # given back for an operator that the graph lacks, as no node can score for it
_DEAD_END = 0.3  # more faults may lie beyond

_MOST_FAULTS = 4
_MOST_STEPS = 6000  # of one search that overlooks faults
_MOST_COMPARED = 30
_MOST_LEFT_OUT = 3


@dataclass(frozen=True, slots=True)
class Approach:
    """A match or a near miss. With `is_whole`, mending its `faults` would make it a match."""

    score: float
    faults: tuple[Mismatch, ...]
    nodes: tuple[Node, ...]
    fitting: int  # those of `nodes` that have the operator that the pattern wants
    is_whole: bool
    found: Found | None = None
    left_out: tuple[Mismatch, ...] = ()  # why nodes beside these are no siblings of theirs


def nearest(
    rule: c.Rule, node: Node, analysis: Analysis, target: Target
) -> tuple[Approach | None, list[Value]]:
    """The best approach, and the values that it rests on. None if the node's result is unused.

    The search runs in rounds, and each overlooks one more fault. To save time, it does so only
    where the match has come about as far as the best one of the round before.
    """
    best: Approach | None = None
    floors: list[float] = []
    seen: list[Value] = []
    while len(floors) <= _MOST_FAULTS:
        search = _Search(rule, node, analysis, target, floors)
        search.run()
        seen += search.attempt.seen + search.attempt.readers_seen
        if search.found:
            return search.found, seen
        gained = search.best is not None and (best is None or _rank(search.best) > _rank(best))
        # The best so far stopped at a fault, and this round has seen what lies beyond that.
        is_outdated = best is not None and not best.is_whole and not search.gave_up
        best = search.best if gained or (is_outdated and search.best) else best
        if best is None or (floors and best.is_whole and search.reach - _DETAIL <= best.score):
            break
        if floors and not gained and search.reach < max(best.score, 1):
            break
        floors = [*floors, search.reach - 1 if floors else -math.inf]
    return best, seen


def could_start_at(rule: c.Rule) -> Callable[[Node], bool]:
    """A test for the nodes worth a search: a root, or what stands where a root should."""
    roots = top_operators(rule.roots[0]) or frozenset()
    parts = [part for top in walk.outermost(rule.roots[0]) for part in walk.subpatterns(top)]
    below = frozenset().union(*(top_operators(part) or () for part in parts))

    def test(node: Node) -> bool:
        if node.op in roots or any(
            v and v.producer and v.producer.op in below for v in node.inputs
        ):
            return True
        return node.op in below and any(value and value.exports for value in node.outputs)

    return test


def _rank(approach: Approach) -> tuple[float, list[Check]]:
    return round(approach.score, 3), [fault.check for fault in approach.faults]


class _OutOfStepsError(Exception):
    pass


class _Search(MatchObserver):
    """Matches as the engine does, but goes on past a fault, even past a wrong operator."""

    def __init__(
        self, rule: c.Rule, node: Node, analysis: Analysis, target: Target, floors: list[float]
    ) -> None:
        self.attempt = Attempt(rule, node, analysis, target, self)
        self._nodes = self.attempt.nodes
        self.found: Approach | None = None
        self.best: Approach | None = None
        self.gave_up = False
        self.reach = -math.inf  # the best score at which a further fault stopped the search
        self._floors = floors  # the score from which the first, second... fault is overlooked
        self._faults: list[Mismatch] = []
        self._cost = self._surplus = 0.0
        self._strangers = 0  # matched nodes whose operator is not the pattern's
        self._steps_left = _MOST_STEPS
        self._deepest = 0
        self._left_out: dict[Node, Mismatch] = {}
        self._offered: dict[Value, frozenset[str]] = {}  # by all the alternatives for a value

    def run(self) -> None:
        try:
            for found in itertools.islice(self.attempt.matches(), _MOST_COMPARED):
                if not self._faults:
                    nodes = tuple(found.nodes)
                    score, left_out = min(len(nodes), self.attempt.rule.size), self._outsiders()
                    self.found = Approach(score, (), nodes, len(nodes), True, found, left_out)
                    return
                self._note(self._faults, self._cost, is_whole=True)
        except _OutOfStepsError:
            self.gave_up = True
        except (RuleError, InvalidError, UnknownError):
            # Past a fault, a rule may be asked to compute what it was never meant to.
            if not self._floors:
                raise
            self.gave_up = True

    def step(self) -> None:
        self._steps_left -= bool(self._floors)
        if self._steps_left < 0:
            raise _OutOfStepsError

    def left_out(self, node: Node, position: Position, reason: str) -> None:
        message = f"{node.op} {node.label!r} is no sibling: {reason}"
        self._left_out.setdefault(node, Mismatch(Check.STRUCTURE, position, message, node, 0))

    def _outsiders(self) -> tuple[Mismatch, ...]:
        faults = (fault for node, fault in self._left_out.items() if node not in self._nodes)
        return tuple(itertools.islice(faults, _MOST_LEFT_OUT))

    def skips_conditions(self) -> bool:
        """With part of the pattern unbound or misplaced, the last checks would only echo that."""
        return any(fault.check <= Check.IDENTITY for fault in self._faults)

    def take(self, nodes: Sequence[Node]) -> Ways:
        """A product matches any number of constant factors, so further ones earn no score."""
        numbers = [node for node in nodes if any(v and is_scalar(v) for v in node.inputs)]
        return self._discounted(_SURPLUS * max(len(numbers) - 1, 0))

    def miss(self, check: Check, position: Position, describe: Callable[[], str]) -> Ways:
        if check is Check.PRIVACY and self.skips_conditions():
            yield
        else:
            yield from self._overlook(check, position, describe, check is not Check.STRUCTURE)

    def _overlook(
        self, check: Check, position: Position, describe: Callable[[], str], passable: bool = True
    ) -> Ways:
        count, score = len(self._faults), self._covered() - self._cost
        cost = {Check.STRUCTURE: _STRUCTURE, Check.IDENTITY: _OTHER_VALUE}.get(check, _DETAIL)
        self._deepest = max(self._deepest, len(self._nodes))
        if passable and count == len(self._floors):
            self.reach = max(self.reach, score)
        goes_on = passable and count < len(self._floors) and score >= self._floors[count]
        if not goes_on and self.best and score - cost - _DEAD_END < self.best.score - 0.01:
            return
        fault = Mismatch(check, position, describe(), self.attempt.current, len(self._nodes))
        self._note(
            [*self._faults, fault],
            self._cost + cost + _DEAD_END + goes_on * _STRUCTURE,
            is_whole=False,
        )
        if goes_on:
            self._faults.append(fault)
            self._cost += cost
            yield
            self._cost -= cost
            self._faults.pop()

    def _covered(self) -> float:
        """Nodes beyond the size of the pattern are no sign of a better fit."""
        return min(len(self._nodes) - self._surplus, self.attempt.rule.size)

    def _note(self, faults: list[Mismatch], cost: float, *, is_whole: bool) -> None:
        fitting = len(self._nodes) - self._strangers
        score, nodes = self._covered() - cost, tuple(self._nodes)
        approach = Approach(score, tuple(faults), nodes, fitting, is_whole, None, self._outsiders())
        if self.best is None or _rank(approach) > _rank(self.best):
            self.best = approach

    def match(
        self, pattern: c.Pattern, found: Any, place: Operand | None, usual: MatchStep
    ) -> Ways:
        if isinstance(found, Value):
            if isinstance(pattern, c.OpPattern | c.Arithmetic):
                return self._node(pattern, found, place, usual)
            if isinstance(pattern, c.Choice) and found not in self._offered:
                return self._one_of(pattern, found, usual)
        return usual()

    def _one_of(self, pattern: c.Choice, found: Value, usual: MatchStep) -> Ways:
        tops = [top for top in walk.outermost(pattern) if top_operators(top)]
        offered = frozenset(_written(top).op for top in tops)
        self._offered[found] = offered
        for _ in usual():
            del self._offered[found]
            yield
            self._offered[found] = offered
        del self._offered[found]

    def _node(
        self,
        pattern: c.OpPattern | c.Arithmetic,
        found: Value,
        place: Operand | None,
        usual: MatchStep,
    ) -> Ways:
        written, node = _written(pattern), found.producer
        if node and node.op in (top_operators(pattern) or ()):
            faults, depth, outer = len(self._faults), len(self._nodes), self._deepest
            fewest, self._deepest = math.inf, 0
            for _ in usual():
                fewest = min(fewest, len(self._faults))
                yield
            deepest, self._deepest = self._deepest, max(outer, self._deepest)
            if not isinstance(pattern, c.Arithmetic) or fewest == faults:
                return
            if node.op == written.op:
                # No regrouping fits, and the author's own grouping says best why not.
                is_shallow = fewest == math.inf and deepest <= depth + len(pattern.terms)
                if is_shallow or _has_other_signs(pattern, node):
                    yield from match_node(self.attempt, written, found)
                return
        self.attempt.seen.append(found)
        yield from self._other_operator(pattern, found, place)

    def _other_operator(
        self, pattern: c.OpPattern | c.Arithmetic, found: Value, place: Operand | None
    ) -> Ways:
        """The graph has another operator here, or one more, or one fewer."""
        written, node, at = _written(pattern), found.producer, pattern.position
        inputs = _inputs_of(written)
        wanted = " or ".join(sorted(self._offered.get(found) or [written.op]))
        if node is None or found.is_constant or node.scope is not self.attempt.scope:
            node = None
            kind = "a constant" if found.is_constant else "an input"
            kind = (
                "a value from outside this subgraph"
                if found.scope is not self.attempt.scope
                else kind
            )
        else:
            kind = node.op
        if node and node.op in self._offered.get(found, ()):
            return  # another alternative has this operator, and says more
        instead = f"wanted {wanted}, found {kind} ({show(found)})"
        is_root = not self._nodes
        if node:
            operands = [value for value in node.inputs if value]
            either = {node.op, written.op} & traits.COMMUTATIVE and len(operands) == 2
            for _ in self._discounted(_OTHER_ARITY * (len(operands) != len(inputs))):
                for _ in self._in_place_of(node, at, instead):
                    for order in (operands, operands[::-1])[: 1 + bool(either)]:
                        yield from self._pairwise(inputs, order)
            passed = [value for value in operands if _gives(value, pattern)][:1]
            for value in () if is_root else passed:
                extra = f"{instead} in between, which the pattern does not have"
                for _ in self._in_place_of(node, at, extra):
                    yield from self.attempt.match(pattern, value, place)
        for part in inputs if not is_root or found.exports else ():
            if _gives(found, part) or not (top_operators(part) or isinstance(part, c.Equals)):
                lacking = f"{instead}, with no {written.op} after it"
                describe = (lacking if node else instead).__str__
                for _ in self._discounted(-_LACKING if node else 0):
                    for _ in self._overlook(Check.STRUCTURE, at, describe):
                        yield from self.attempt.match(part, found)
                return
        if not node:
            yield from self.miss(Check.STRUCTURE, at, instead.__str__)

    def _discounted(self, nodes: float) -> Ways:
        self._surplus += nodes
        yield
        self._surplus -= nodes

    def _in_place_of(self, node: Node, at: Position, message: str) -> Ways:
        is_new = node not in self._nodes
        for _ in self.attempt.take((node,)):
            self.attempt.current = node
            self._strangers += is_new
            yield from self._overlook(Check.STRUCTURE, at, message.__str__)
            self._strangers -= is_new

    def _pairwise(self, parts: Iterable[c.Pattern], values: Iterable[Value]) -> Ways:
        """Matches the inputs of a wrong operator, skipping the pattern's literal constants."""
        pairs = zip(parts, values, strict=False)
        kept = [pair for pair in pairs if not isinstance(pair[0], c.Equals | c.ListPattern)]
        return in_turn([partial(self.attempt.match, *pair) for pair in kept])


def _written(pattern: walk.Part) -> c.OpPattern:
    written = pattern.as_written if isinstance(pattern, c.Arithmetic) else pattern
    assert isinstance(written, c.OpPattern)
    return written


def _inputs_of(pattern: c.OpPattern) -> list[c.Pattern]:
    signature = schemas.signature(pattern.op)
    named = [part for name, part in pattern.operands if not signature or name in signature.inputs]
    return named + [part for part in pattern.variadic if not isinstance(part, c.Run | c.Each)]


def _has_other_signs(pattern: c.Arithmetic, node: Node) -> bool:
    """Whether the graph divides where the pattern multiplies, or the like, further in."""
    chain = top_operators(pattern) or ()
    producers = [v.producer for v in node.inputs if v and v.producer and v.producer.op in chain]
    return node.op != pattern.as_written.op or any(
        _has_other_signs(part, producer)
        for _, part in pattern.as_written.operands
        if isinstance(part, c.Arithmetic) and part.operator == pattern.operator
        for producer in producers
    )


def _gives(value: Value, pattern: c.Pattern) -> bool:
    return value.producer is not None and value.producer.op in (top_operators(pattern) or ())
