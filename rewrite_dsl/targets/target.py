"""What a target supports, and so what may be written for it and what must be lowered."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.evaluation.build import Builder, Destination
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.evaluate import Evaluator, answer
from rewrite_dsl.graph.core import Node
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.loading.built_in import MEASURED_FILE, built_in_targets
from rewrite_dsl.loading.ruleset import is_built_in
from rewrite_dsl.operators import dtypes, releases, schemas, targets
from rewrite_dsl.operators.targets import Version, show_version

Measures = Mapping[str, Callable[[], float]]  # what a `cost` may call


class Clause(NamedTuple):
    owner: c.TargetDeclaration
    covers: c.Covers
    asks_for_kernel: bool  # its condition is `has_kernel()`, which depends on types alone

    def applies(self, node: Node, builder: Builder, opset: int, measures: Measures) -> bool:
        """Whether it covers this node of one of its operators."""
        if allowed := self.covers.dtypes:
            first = next(filter(None, (*node.inputs, *node.outputs)), None)
            if dtypes.name_of(first.dtype if first else 0) not in allowed:
                return False
        if self.asks_for_kernel:
            return builder.has_kernel(node, opset)
        if self.covers.condition is None:
            return True
        try:
            return self.evaluator(node, builder, opset, measures).holds(self.covers.condition)
        except (UnknownError, InvalidError):
            return False

    def evaluator(self, node: Node, builder: Builder, opset: int, measures: Measures) -> Evaluator:
        asker = Builder(builder.analysis, builder.scope, builder.target, builder.matched)
        asker.opset, asker.is_free = opset, True
        ends = {self.owner.inputs: list(node.inputs), self.owner.outputs: list(node.outputs)}
        evaluator = Evaluator(ends, self.owner.lets, asker, subject=node)
        evaluator.measures = measures
        return evaluator


class Target(Destination):
    def __init__(
        self,
        name: str = targets.DEFAULT,
        declared: Iterable[c.TargetDeclaration] = (),
        *,
        version: str | None = None,
        strict: bool = False,
        is_trial: bool = False,
    ) -> None:
        """In a trial of one rule, every root counts as unsupported and any name as fitting."""
        built_in = built_in_targets()
        known = built_in | {target.name: target for target in declared}
        if not isinstance(name, str) or name not in known:
            hint = suggestion(str(name), known) or f"; there are {', '.join(sorted(known))}"
            raise UsageError(f"no built-in or loaded target is called {name!r}{hint}")
        self._chain = [known[name]]
        while base := self._chain[-1].base:
            self._chain.append(built_in[base] if isinstance(base, str) else base)
        inherited = [target.name for target in self._chain if is_built_in(target.position)]
        self.name, self.runtime = name, inherited[0] if inherited else name
        self.is_built_in = is_built_in(known[name].position)
        self.extends_built_in = bool(inherited)
        self.version, self.is_trial = _parsed(version), is_trial
        if self.onnxruntime:
            if self.onnxruntime < releases.oldest():
                oldest = show_version(releases.oldest())
                raise UsageError(f"the oldest onnxruntime to write for is {oldest}, not {version}")
            self.newest_opset = releases.limits(self.onnxruntime).opset
        self.lowers = strict or is_trial or not self.is_built_in
        self._clauses: dict[tuple[str, bool], list[Clause]] = {}
        self._answering = {key: owner for owner in self._chain[::-1] for key in owner.answers}
        self._by_types: dict[Hashable, bool] = {}
        self._turning_points: dict[str, list[Version]] = {}

    @property
    def onnxruntime(self) -> Version | None:
        """The version to write for. That of a target which extends none is of another runtime."""
        return self.version if self.extends_built_in else None

    def at(self, version: Version | None) -> Target:
        """To ask what another version supports."""
        other = copy.copy(self)
        other.version, other._by_types = version, {}
        return other

    def answering(self, key: str) -> c.TargetDeclaration | None:
        return self._answering.get(key)

    def affirms(self, question: str, analysis: Analysis, about: Sequence[object] = ()) -> bool:
        """Whether it says yes to a built-in question."""
        key = c.question_key(question, len(about))
        with contextlib.suppress(UnknownError, InvalidError):
            if owner := self.answering(key):
                return answer(owner, key, [*about], Builder(analysis, analysis.graph.main, self))
        return False

    def turning_points(self, op: str) -> list[Version]:
        """The versions that the clauses about an operator name, newest first."""
        if op not in self._turning_points:
            named = {
                version for clause in self.clauses_about(op) for version in _versions_in(clause)
            }
            self._turning_points[op] = sorted(named, reverse=True)
        return self._turning_points[op]

    def mended_in(self, node: Node, analysis: Analysis, floor: Version) -> Version:
        """The version from which on no clause rules out this node of the graph, or `floor`."""
        if node.proto.overload:
            floor = max(floor, releases.OVERLOADS)
        for point in self.turning_points(node.op):
            just_before = (*point[:-1], point[-1] - 1)
            if point > floor and not self.at(just_before).supports(node, analysis):
                return point
        return floor

    def mentions(self, op: str) -> bool:
        """Whether it supports the operator for some operands."""
        is_declared = self.extends_built_in and _is_users(op)
        return is_declared or self.names(op)

    def names(self, op: str) -> bool:
        """Whether a clause says that it supports this very operator, or all of its domain."""
        return any(clause.covers.supports for clause in self.clauses_about(op))

    def supports(self, node: Node, analysis: Analysis) -> bool:
        """For a node of the graph."""
        assert node.scope is not None
        key = node.op, node.scope.opset, *[v and v.dtype for v in (*node.inputs, *node.outputs)]
        found = self._by_types.get(key)
        if self._is_miscalled(node):
            return False
        if found is None:
            builder = Builder(analysis, node.scope, self)
            found = self._accepts(node, builder, node.scope.opset)
            clauses = self.clauses_about(node.op)
            if clauses and all(c.asks_for_kernel or not c.covers.condition for c in clauses):
                self._by_types[key] = found
        return found

    def lost_at(self, opset: int, nodes: Sequence[Node], analysis: Analysis) -> Node | None:
        """A node of the graph that is supported now, and that a clause rules out at `opset`."""
        ops = {
            op
            for op in {node.op for node in nodes}
            if any(not x.covers.supports and _calls_in(x, "opset") for x in self.clauses_about(op))
        }
        for node in nodes:
            if node.scope and node.op in ops and self.supports(node, analysis):
                deciding = self._deciding(node, Builder(analysis, node.scope, self), opset)
                if deciding and not deciding.covers.supports:
                    return node
        return None

    def must_lower(self, node: Node, analysis: Analysis) -> bool:
        if self.is_trial:
            return not node.stale
        return self.lowers and not self.supports(node, analysis)

    def objection(self, node: Node, builder: Builder, opset: int) -> str | None:
        op = node.op
        if self._is_miscalled(node):
            mended = show_version(releases.OVERLOADS)
            return f"this `{op}` needs an overload, which onnxruntime gets wrong before {mended}"
        if self._accepts(node, builder, opset):
            return None
        if self.name == targets.DEFAULT and not self.mentions(op):
            wider = Target(targets.WIDEST).at(self.version)
            if not (reason := wider.objection(node, builder, opset)):
                builder.needs[op] = None
            return reason
        typed = dict.fromkeys(v.dtype for v in (*node.inputs, *node.outputs) if v and v.dtype)
        on = f" on {' and '.join(map(dtypes.name_of, typed))}" if typed else ""
        release = f" {show_version(self.version)}" if self.version else ""
        if deciding := self._deciding(node, builder, opset):
            return f"the target {self.name}{release} lacks this `{op}` ({deciding.covers.position})"
        if not any(clause.asks_for_kernel for clause in self.clauses_about(op)):
            return f"the target {self.name} does not support this `{op}`{on}"
        # A model that onnxruntime could not run anyway is meant for something else.
        matched = (old for old in builder.matched if old.scope and "." not in old.op)
        if (
            self.is_built_in
            and not self.version
            and "." not in op
            and not all(self.supports(old, builder.analysis) for old in matched)
        ):
            return None
        at = f" at opset {opset}" * ("." not in op)
        return f"onnxruntime{release} has no CPU kernel for `{op}`{on}{at}"

    def _is_miscalled(self, node: Node) -> bool:
        version = self.version and self.onnxruntime
        return bool(version and version < releases.OVERLOADS and node.proto.overload)

    def _accepts(self, node: Node, builder: Builder, opset: int) -> bool:
        if node.op == "Constant":
            return True
        if deciding := self._deciding(node, builder, opset):
            return deciding.covers.supports
        is_known = node.op in builder.analysis.declared or builder.graph.function_of(node)
        is_own = _is_users(node.op) and bool(is_known or not node.scope)
        return self.extends_built_in and is_own

    def clauses_about(self, op: str, *, costs: bool = False) -> list[Clause]:
        """Those that name the operator, last first: on its support, or else on its cost."""
        if (op, costs) not in self._clauses:
            domain, dot, _ = op.rpartition(".")
            # What was measured on one runtime says nothing of another that extends it.
            measured = costs and self.extends_built_in and built_in_targets(MEASURED_FILE)
            first = [measured[self.runtime]] if measured and self.runtime in measured else []
            self._clauses[op, costs] = [
                Clause(owner, covers, getattr(covers.condition, "function", "") == "has_kernel")
                for owner in self._chain + first
                for covers in reversed(owner.clauses)
                if bool(covers.cost) == costs
                and not covers.operators.isdisjoint((op, f"{domain}{dot}_"))
            ]
        return self._clauses[op, costs]

    def _deciding(self, node: Node, builder: Builder, opset: int) -> Clause | None:
        clauses = self.clauses_about(node.op)
        return next((x for x in clauses if x.applies(node, builder, opset, {})), None)


def _is_users(op: str) -> bool:
    return targets.is_declared(op) or ("." not in op and not schemas.versions(op))


def _parsed(version: str | None) -> Version | None:
    try:
        return None if version is None else targets.parse_version(version)
    except (ValueError, AttributeError):
        raise UsageError(f"a runtime version is text such as '1.20.1', not {version!r}") from None


def _calls_in(clause: Clause, function: str) -> list[c.Apply]:
    parts = walk.expressions(filter(None, [clause.covers.condition]), clause.owner.lets)
    return [part for part in parts if isinstance(part, c.Apply) and part.function == function]


def _versions_in(clause: Clause) -> Iterator[Version]:
    for call in _calls_in(clause, "runtime_before"):
        for inner in walk.expressions(call.arguments, clause.owner.lets):
            if isinstance(inner, c.Constant) and isinstance(inner.value, str):
                with contextlib.suppress(ValueError):  # the clause then never holds
                    yield targets.parse_version(inner.value)


class Without(Target):
    """Supports everything but some nodes, so that a run does nothing but lower those."""

    def __init__(self, is_unwanted: Callable[[Node], bool]) -> None:
        super().__init__(strict=True)
        self._is_unwanted = is_unwanted

    def supports(self, node: Node, analysis: Analysis) -> bool:
        return not self._is_unwanted(node)
