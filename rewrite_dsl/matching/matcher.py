"""Matching a whole rule at a node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rewrite_dsl.analysis.demands import Demand
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.errors import RuleLimitError
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.evaluate import Bindings
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.entrances import top_operators
from rewrite_dsl.loading.ruleset import is_built_in
from rewrite_dsl.matching import siblings
from rewrite_dsl.matching.patterns import PatternMatcher
from rewrite_dsl.matching.siblings import Group
from rewrite_dsl.matching.state import Check, MatchObserver, MatchStep, Ways, in_turn
from rewrite_dsl.operators import traits

_MOST_GOING = 64  # nodes between a Shape and the match, which would go with it


@dataclass(slots=True)
class Found:
    """A match. `shapes` gives other ways to compute the shapes of values that it removes."""

    rule: c.Rule
    roots: list[Value]
    nodes: list[Node]
    bindings: Bindings
    choices: tuple[tuple[c.Choice, int], ...]
    shapes: dict[Value, Value]
    supposed: tuple[Demand, ...]  # see `namesakes`


class Attempt(PatternMatcher):
    """One rule at one node."""

    def matches(self) -> Iterator[Found]:
        rule, node = self.rule, self.current
        self._roots: dict[c.Pattern, Value] = {}
        self._run: list[Value] = []  # the roots, for a run of them
        self._shapes: dict[Value, Value] = {}
        steps: list[MatchStep] = [
            partial(self._repeated, node)
            if rule.repeat
            else partial(self._root, rule.roots[0], [node])
        ]
        steps += [self._further_root] * (len(rule.roots) - 1)
        steps += [self._lowering] * (rule.stage == "lower")
        steps += [partial(self.guard, rule.conditions)] if rule.conditions else []
        steps += [self.settle, self._private]
        try:
            for _ in in_turn(steps):
                roots = self._root_values()
                if any(value.is_used for value in roots):
                    state = list(self.nodes), dict(self.bindings), tuple(self.choices), self._shapes
                    yield Found(rule, roots, *state, tuple(self.supposed))
        except RuleLimitError as error:
            if not is_built_in(rule.position):
                raise
            list(self.miss(Check.CONDITION, rule.position, error.__str__))  # for `explain`

    def _root_values(self) -> list[Value]:
        return self._run or [self._roots[pattern] for pattern in self.rule.roots]

    def _lowering(self) -> Ways:
        target = self.target
        for node in dict.fromkeys(value.producer for value in self._root_values()):
            if node and not target.must_lower(node, self.analysis):
                idle = "nothing is lowered without `--strict` or a target of your own"
                supported = f"the target {target.name} supports this {node.op}, so it stays"
                reason = supported if target.lowers else idle
                return self.miss(Check.CONDITION, self.rule.position, reason.__str__)
        return iter((None,))

    def _repeated(self, node: Node) -> Ways:
        repeat = self.rule.repeat
        assert repeat is not None
        if isinstance(repeat, c.Each):
            runs: Sequence[Sequence[Value | None]] = self._sibling_groups(repeat, node)
        else:
            runs = [node.outputs]  # one that is left out keeps its place in the run
        for run in runs:
            self.current, self._run = node, [value for value in run if value]
            yield from self.run(repeat, list(run))

    def _sibling_groups(self, each: c.Each, node: Node) -> list[list[Value]]:
        """The values that fit around what this node reads. Only the last of them reports them."""
        observer, self.observer = self.observer, None  # a sibling that nearly fits is no sibling
        groups: dict[tuple[Value, ...], None] = {}
        fits = False
        for value in filter(None, node.outputs):
            for _ in self.element(each, value, None, []):
                fits = True
                found = self._siblings(each, value, observer)
                parts = list(siblings.without_cycles(found))
                groups |= dict.fromkeys(map(tuple, parts))
                for late in parts[1] if observer and parts[1:] else ():
                    assert observer and late.producer
                    observer.left_out(late.producer, each.position, "it depends on a sibling")
        self.observer = observer
        alone = [[value] for value in node.outputs[:1] if value and observer and not fits]
        return [list(group) for group in groups] or alone

    def _siblings(self, each: c.Each, own: Value, observer: MatchObserver | None) -> Group:
        """Each with its own nodes, in order. None at all if a later one fits."""
        anchors = self._anchors(each.inner)
        mine, found = list(self.nodes), Group()
        if anchors and self._has_later_sibling(each, own, anchors[0]):
            return found
        candidates = self._downstream(anchors, each.inner)
        self.allow_for(len(candidates))
        for candidate in reversed(candidates):
            for value in filter(None, candidate.outputs):
                if nodes := mine if value is own else self._sibling(each, value, observer):
                    found[value] = nodes
            if found and own not in found:
                return {}
        return siblings.outermost(dict(reversed(found.items()))) or {own: mine}

    def _has_later_sibling(self, each: c.Each, own: Value, value: Value) -> bool:
        """A glance at a few readers, so that only one of n siblings pays to find them all."""
        assert own.producer is not None
        for node in siblings.likely_later(own.producer, value, self.rule.size, self.readers_seen):
            first = next(iter(node.outputs), None)
            if first and node.scope is self.scope and self._sibling(each, first, None):
                return True
        return False

    def _sibling(self, each: c.Each, value: Value, observer: MatchObserver | None) -> list[Node]:
        """The nodes of the sibling that gives `value`, if there is one beside that matched."""
        node, common = value.producer, set(self.nodes)
        assert node is not None
        self.readers_seen.append(value)
        self.observer = note = siblings.FurthestMiss(self.nodes) if observer else None
        found: list[Node] = []
        at, reason = each.position, ""
        for _ in self.element(each, value, None, []):
            nodes = [node, *(n for n in self.nodes if n not in common and n is not node)]
            inner = siblings.inner_values(value, nodes, self._staying())
            self.readers_seen += inner
            if exposed := siblings.exposed(inner, nodes):
                reason = f"{show(exposed)} is also read from outside it"
            elif self.rule.stage == "lower" and not self.target.must_lower(node, self.analysis):
                reason = f"the target {self.target.name} supports it"
            elif value.is_used:
                found = found or nodes
        self.observer = None
        if observer and note and not found and node not in common:
            at, reason = (at, reason) if reason else note.miss_found or (at, "nothing uses it")
            observer.left_out(node, at, reason)
        return found

    def _root(self, pattern: c.Pattern, candidates: list[Node]) -> Ways:
        for node in candidates:
            for value in node.outputs:
                if value and value not in self._roots.values():
                    self._roots[pattern] = value
                    self.current = node
                    yield from self.match(pattern, value)
                    del self._roots[pattern]

    def _further_root(self) -> Ways:
        """Look for the next root downstream of a value that it shares with those matched."""
        for pattern in self.rule.roots:
            if pattern in self._roots:
                continue
            if isinstance(pattern, c.Capture) and self.bindings.get(pattern.variable):
                producer = self.bindings[pattern.variable].producer
                yield from self._root(pattern, [producer] if producer else [])
                return
            if anchors := self._anchors(pattern):
                candidates = self._downstream(anchors, pattern)
                if not candidates:
                    message = f"found nothing like this among the readers of {show(anchors[0])}"
                    yield from self.miss(Check.STRUCTURE, pattern.position, message.__str__)
                yield from self._root(pattern, candidates)
                return

    def _anchors(self, pattern: c.Pattern) -> list[Value]:
        values: list[Value] = []
        for variable in sorted(walk.tensors_of(pattern), key=_place_of):
            item = self.bindings.get(variable)
            items = item.outputs if isinstance(item, Node) else _as_list(item)
            values += [value for value in items if isinstance(value, Value)]
        return [value for value in values if not value.is_constant] or values

    def _downstream(self, anchors: list[Value], pattern: c.Pattern) -> list[Node]:
        wanted = top_operators(pattern) or frozenset()
        passable = frozenset().union(*(top_operators(p) or () for p in walk.patterns([pattern])))
        reached = dict.fromkeys(
            v.producer for v in anchors if v.producer and v.producer.op in wanted
        )
        frontier = anchors
        for _ in range(2 * walk.size_of([pattern])):
            self.readers_seen += frontier
            readers = [
                n for v in frontier for n in v.readers if n.op in passable and n not in reached
            ]
            reached |= dict.fromkeys(readers)
            frontier = [value for node in dict.fromkeys(readers) for value in node.outputs if value]
        found = [node for node in reached if node.op in wanted and node.scope is self.scope]
        return sorted(found, key=siblings.turn_of)

    def _private(self) -> Ways:
        """Inner values must have no reader that outlives the match."""
        staying = self._staying()
        roots = set(self._root_values())
        inner = [
            value
            for node in self.nodes
            if node not in staying
            for value in node.outputs
            if value and value not in roots and not value.is_constant
        ]
        self.readers_seen += inner
        self._shapes = {}
        parameters = {
            part: parameter
            for parameter in reversed(self.rule.parameters if inner else ())
            for part in _as_list(self.bindings.get(parameter))
            if isinstance(part, Value)
        }
        for value in inner:
            if fault := self._exposure(value, staying, inner, parameters):
                return self._exposed(value, fault)
        return iter((None,))

    def _exposed(self, value: Value, fault: str) -> Ways:
        self.current = value.producer or self.current
        variable = next((v for v, item in self.bindings.items() if item is value), None)
        name = show(value)
        if variable and variable.name != value.name:
            name = f"`{variable.name}` ({name})"
        position = (variable or self.rule.roots[0]).position
        return self.miss(Check.PRIVACY, position, lambda: f"{name} {fault}")

    def _staying(self) -> set[Node]:
        """The nodes inside `shared(...)`."""
        staying: set[Node] = set()
        stack = [value for value in self.shared if isinstance(value, Value)]
        while stack:
            node = stack.pop().producer
            if node and node in self.nodes and node not in staying:
                staying.add(node)
                stack += [value for value in node.inputs if value]
        return staying

    def _exposure(
        self,
        value: Value,
        staying: set[Node],
        inner: list[Value],
        parameters: dict[Value, c.Variable],
    ) -> str | None:
        if value.exports:
            return "is also a graph output"
        if parameter := parameters.get(value):
            return f"is also the parameter `{parameter.name}`"
        for reader in value.readers:
            if reader in self.nodes and reader not in staying:
                continue
            where = "" if reader.scope is self.scope else " in a subgraph"
            if reader.op not in traits.READS_SHAPE or where:
                return f"is also read by {reader.op} {reader.label!r}{where}"
            if not self._find_shape_elsewhere(reader, inner) and not self._goes_with_match(reader):
                where = ", and no other value has its shape"
                return f"is also read by {reader.op} {reader.label!r}{where}"
        return None

    def _find_shape_elsewhere(self, reader: Node, inner: list[Value]) -> bool:
        result = reader.outputs[0]
        if result is None or result.elements is None or result.doubtful:
            return False
        self.seen.append(result)
        builder = Builder(self.analysis, self.scope, self.target)
        # Only what comes before the reader can be read in its place without a cycle.
        outside = (v for node in self.nodes for v in node.inputs if v and v not in inner)
        roots = set(self._root_values())
        builder.size_sources += [
            value
            for value in outside
            if value not in roots and (not value.producer or value.producer.order <= reader.order)
        ]
        item = list(result.elements) if result.shape else result.elements[0]
        try:
            self._shapes[result] = builder.tensor(item, result.dtype)
        except UnknownError:
            return False
        return not builder.needs

    def _goes_with_match(self, reader: Node) -> bool:
        """Whether all that comes of this node goes into operands that the pattern ignores."""
        bound = {id(part) for item in self.bindings.values() for part in _as_list(item)}
        stack, count = [reader], 0
        while stack and count < _MOST_GOING:
            count += 1
            for value in filter(None, stack.pop().outputs):
                self.readers_seen.append(value)
                if value.exports or id(value) in bound:
                    return False
                stack += [node for node in value.readers if node not in self.nodes]
        return not stack


def _as_list(item: Any) -> list[Any]:
    return item if isinstance(item, list) else [item]


def _place_of(variable: c.Variable) -> tuple[int, int]:
    return variable.position.line, variable.position.column
