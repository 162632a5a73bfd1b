"""One attempt to match one rule: what is bound so far, and how to go back."""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rewrite_dsl.analysis.demands import Demand
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import Diagnostic, Position
from rewrite_dsl.errors import RuleLimitError
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.equality import Operand
from rewrite_dsl.evaluation.evaluate import Bindings, Evaluator
from rewrite_dsl.evaluation.interpreter import UnboundError
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import limits, walk
from rewrite_dsl.matching import namesakes
from rewrite_dsl.matching.sieve import Sieve
from rewrite_dsl.targets.target import Target

# Each step of a match yields once for each way in which it succeeds, and undoes its own changes
# to the state when it is resumed.
Ways = Iterator[None]
MatchStep = Callable[[], Ways]
_ELEMENTS_PER_STEP = 64  # of computed lists, so that a costly condition is not tried endlessly
NO_WAY: Ways = iter(())
_Deferred = tuple[Callable[[Evaluator], Any], Callable[[Any], Ways]]


class Check(enum.IntEnum):
    """What stopped a match, from the coarsest check to the last."""

    STRUCTURE = enum.auto()  # another operator, or other operands; nothing can be matched past it
    IDENTITY = enum.auto()  # a name that is used twice is not the same both times
    OPERAND = enum.auto()  # a constant or attribute has another value
    TYPE = enum.auto()  # a declared type or shape
    CONDITION = enum.auto()
    PRIVACY = enum.auto()


@dataclass(frozen=True, slots=True)
class Mismatch:
    check: Check
    position: Position
    message: str
    node: Node  # the one that was being looked at
    matched: int  # the number of nodes that had been matched


class MatchObserver:
    """Follows an attempt, and may lead it on past a fault. As it stands it changes nothing."""

    def step(self) -> None:
        """May raise, to end the attempt."""

    def miss(self, check: Check, position: Position, describe: Callable[[], str]) -> Ways:
        """This way fails, unless the result yields."""
        return NO_WAY

    def take(self, nodes: Sequence[Node]) -> Ways:
        """The nodes are about to join the match."""
        yield

    def match(
        self, pattern: c.Pattern, found: Any, place: Operand | None, usual: MatchStep
    ) -> Ways:
        """The ways for a part of the pattern to match. `usual` gives the matcher's own."""
        return usual()

    def left_out(self, node: Node, position: Position, reason: str) -> None:
        """The node stands where a sibling would, and is none."""

    def skips_conditions(self) -> bool:
        return False


class State(abc.ABC):
    def __init__(
        self,
        rule: c.Rule,
        root: Node,
        analysis: Analysis,
        target: Target,
        observer: MatchObserver | None = None,
        sieve: Sieve | None = None,
    ) -> None:
        """An `observer` sees every miss. Without one, what the `sieve` refuses is not tried."""
        assert root.scope is not None
        self.rule = rule
        self.scope: Scope = root.scope
        self.analysis = analysis
        self.target = target
        self.observer = observer
        self.sieve = sieve or Sieve()
        self.bindings: Bindings = {}
        self.nodes: dict[Node, None] = {}  # matched, the root first
        self.shared: list[Value] = []
        self.choices: list[tuple[c.Choice, int]] = []
        self.supposed: list[Demand] = []  # sizes that are equal only by their names
        self.current = root
        # What the outcome rests on, so that the engine knows when to try again.
        self.seen = self.sieve.seen
        self.readers_seen: list[Value] = []
        self._deferred: list[_Deferred] = []
        self._waits = True
        self._steps = 0
        self.allow_for(len(root.inputs))
        self._builder: Builder | None = None

    @abc.abstractmethod
    def match(self, pattern: c.Pattern, found: Any, place: Operand | None = None) -> Ways:
        """`found` is a Value, an attribute's value, or None for an operand that is absent."""

    @abc.abstractmethod
    def sequence(
        self, items: Sequence[walk.Part], found: Sequence[Any], place: Operand | None
    ) -> Ways:
        """Variadic inputs, or the elements of a list."""

    @abc.abstractmethod
    def guard(self, conditions: Sequence[c.Expression]) -> Ways: ...

    def allow_for(self, values: int) -> None:
        """The limit on backtracking grows with the length of a run."""
        self._steps -= limits.STEPS_PER_INPUT * values * max(self.rule.size, 1)

    def step(self) -> None:
        self._steps += 1
        if self._steps > limits.MATCH_STEPS:
            root = next(iter(self.nodes), self.current)
            message = (
                f"rule `{self.rule.name}` backtracks more than the limit of "
                f"{limits.MATCH_STEPS:,} steps at node {root.label!r}"
            )
            raise RuleLimitError([Diagnostic(self.rule.position, message)])
        if self.observer:
            self.observer.step()

    def miss(self, check: Check, position: Position, describe: Callable[[], str]) -> Ways:
        if self.observer is None:
            return NO_WAY

        def described() -> str:
            # A condition can fail before every name in it is bound. Describe those as absent.
            waits, self._waits = self._waits, False
            message = describe()
            self._waits = waits
            return message

        return self.observer.miss(check, position, described)

    def only_if(self, holds: bool, check: Check, at: Position, describe: Callable[[], str]) -> Ways:
        return iter((None,)) if holds else self.miss(check, at, describe)

    def same_sizes(self, wanted: Any, found: Any) -> Ways | None:
        """None unless the sizes, or lists of them, are equal or are supposed to be."""
        if wanted == found:
            return iter((None,))
        pairs = namesakes.to_suppose(wanted, found)
        return self.suppose(pairs) if pairs else None

    def suppose(self, pairs: list[Demand]) -> Ways:
        self.supposed += pairs
        yield
        del self.supposed[-len(pairs) :]

    def bind(self, variable: c.Variable, item: Any) -> Ways:
        self.bindings[variable] = item
        yield
        del self.bindings[variable]

    def take(self, nodes: Sequence[Node]) -> Ways:
        new = {node: None for node in nodes if node not in self.nodes}
        for _ in self.observer.take(list(new)) if self.observer else (None,):
            self.nodes |= new
            yield
            for node in new:
                del self.nodes[node]

    def choose(self, choice: c.Choice) -> Iterator[c.Pattern]:
        for index, option in enumerate(choice.options):
            self.choices.append((choice, index))
            yield option
            self.choices.pop()

    def evaluator(self) -> Evaluator:
        if self._builder is None:
            self._builder = Builder(self.analysis, self.scope, self.target, list(self.nodes))
            self._builder.readers_seen = self.readers_seen
            self._builder.is_free = True  # nothing that a condition builds is written
        return Evaluator(self.bindings, self.rule.lets, self._builder, waits=self._waits)

    def once_bound(self, compute: Callable[[Evaluator], Any], then: Callable[[Any], Ways]) -> Ways:
        """Go on with what `compute` gives, or with its `UnknownError`; later if it has to wait."""
        try:
            result = self._compute(compute)
        except UnboundError:
            self._deferred.append((compute, then))
            yield
            self._deferred.pop()
        else:
            yield from then(result)

    def apart(self, ways: Ways, private: frozenset[c.Variable], into: list[Bindings]) -> Ways:
        """Each of `ways`, with what it bound of `private` moved to the end of `into`."""
        earlier = len(self._deferred)
        for _ in ways:
            own = {v: self.bindings.pop(v) for v in private if v in self.bindings}
            waiting = self._deferred[earlier:]
            self._deferred[earlier:] = [(partial(_with, own, work), then) for work, then in waiting]
            into.append(own)
            yield
            into.pop()
            self._deferred[earlier:] = waiting
            self.bindings.update(own)

    def settle(self) -> Ways:
        """Do what had to wait. A variable that nothing binds is absent from then on."""
        if not self._deferred or (self.observer and self.observer.skips_conditions()):
            return iter((None,))
        waiting = list(self._deferred)

        def next_ready() -> Ways:
            for index, (compute, then) in enumerate(waiting):
                try:
                    result = self._compute(compute)
                except UnboundError:
                    continue
                entry = waiting.pop(index)
                yield from then(result)
                waiting.insert(index, entry)
                return
            self._waits = False
            yield from next_ready()
            self._waits = True

        return in_turn([next_ready] * len(waiting))

    def _compute(self, compute: Callable[[Evaluator], Any]) -> Any:
        evaluator = self.evaluator()
        try:
            return compute(evaluator)
        except UnknownError as error:
            return error
        except InvalidError as error:
            return UnknownError(str(error))
        finally:
            self._steps += evaluator.allowance.listed // _ELEMENTS_PER_STEP


def _with(own: Bindings, compute: Callable[[Evaluator], Any], evaluator: Evaluator) -> Any:
    evaluator.bindings = evaluator.bindings | own
    return compute(evaluator)


def in_turn(steps: Sequence[MatchStep]) -> Ways:
    """Every way for all the steps to succeed together. It does not recurse on their number."""
    if len(steps) > 1:
        return _backtrack(steps) if len(steps) > 2 else _both(*steps)
    return steps[0]() if steps else iter((None,))


def _both(first: MatchStep, second: MatchStep) -> Ways:
    for _ in first():
        yield from second()


def _backtrack(steps: Sequence[MatchStep]) -> Ways:
    active = [steps[0]()]
    while active:
        for _ in active[-1]:
            break
        else:
            active.pop()
            continue
        if len(active) == len(steps):
            yield
        else:
            active.append(steps[len(active)]())
