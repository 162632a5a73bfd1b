"""What a target supports, and so what may be written for it and what must be lowered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.core import Node
from rewrite_dsl.language import checked as c
from rewrite_dsl.matching.build import Builder, Destination
from rewrite_dsl.matching.built_in import built_in_targets
from rewrite_dsl.matching.conversions import InvalidError
from rewrite_dsl.matching.evaluate import Evaluator
from rewrite_dsl.operators import dtypes, targets


class _Clause(NamedTuple):
    owner: c.Target
    covers: c.Covers
    asks_for_kernel: bool  # its condition is `has_kernel()`, which depends on types alone


class Target(Destination):
    def __init__(
        self,
        name: str = targets.DEFAULT,
        declared: Iterable[c.Target] = (),
        *,
        version: str | None = None,
        strict: bool = False,
        is_trial: bool = False,
    ) -> None:
        """In a trial of one rule, every root counts as unsupported and any name as fitting."""
        built_in = built_in_targets()
        known = {target.name: target for target in declared} | built_in
        if not isinstance(name, str) or name not in known:
            hint = suggestion(str(name), known) or f"; there are {', '.join(sorted(known))}"
            raise UsageError(f"no built-in or loaded target is called {name!r}{hint}")
        self._chain = [known[name]]
        while base := self._chain[-1].base:
            self._chain.append(built_in[base] if isinstance(base, str) else base)
        inherited = [target.name for target in self._chain if target.name in built_in]
        self.name, self.runtime = name, inherited[0] if inherited else name
        self.version, self.is_trial = _parsed(version), is_trial
        self.is_built_in, self.extends_built_in = name in built_in, bool(inherited)
        self.lowers = strict or is_trial or not self.is_built_in
        self._clauses: dict[str, list[_Clause]] = {}
        self._by_types: dict[Hashable, bool] = {}

    def mentions(self, op: str) -> bool:
        """Whether it supports the operator for some operands."""
        is_declared = self.extends_built_in and targets.is_declared(op)
        return is_declared or any(clause.covers.supports for clause in self._about(op))

    def supports(self, node: Node, analysis: Analysis) -> bool:
        """For a node of the graph."""
        assert node.scope is not None
        key = node.op, node.scope.opset, *[v and v.dtype for v in (*node.inputs, *node.outputs)]
        found = self._by_types.get(key)
        if found is None:
            builder = Builder(analysis, node.scope, self)
            found = self._accepts(node, builder, node.scope.opset)
            clauses = self._about(node.op)
            if clauses and all(c.asks_for_kernel or not c.covers.condition for c in clauses):
                self._by_types[key] = found
        return found

    def must_lower(self, node: Node, analysis: Analysis) -> bool:
        if self.is_trial:
            return not node.stale
        return self.lowers and not self.supports(node, analysis)

    def objection(self, node: Node, builder: Builder, opset: int) -> str | None:
        op = node.op
        if self._accepts(node, builder, opset):
            return None
        if self.name == targets.DEFAULT and not self.mentions(op):
            wider = Target(targets.WIDEST)
            wider.version = self.version
            if not (reason := wider.objection(node, builder, opset)):
                builder.needs[op] = None
            return reason
        typed = dict.fromkeys(v.dtype for v in (*node.inputs, *node.outputs) if v and v.dtype)
        on = f" on {' and '.join(map(dtypes.name_of, typed))}" if typed else ""
        if deciding := self._deciding(node, builder, opset):
            return f"the target {self.name} lacks this `{op}` ({deciding.covers.position})"
        if not any(clause.asks_for_kernel for clause in self._about(op)):
            return f"the target {self.name} does not support this `{op}`{on}"
        # A model that onnxruntime could not run anyway is meant for something else.
        matched = (old for old in builder.matched if old.scope and "." not in old.op)
        if (
            self.is_built_in
            and "." not in op
            and not all(self.supports(old, builder.analysis) for old in matched)
        ):
            return None
        return f"onnxruntime has no CPU kernel for `{op}`{on}" + f" at opset {opset}" * (
            "." not in op
        )

    def _accepts(self, node: Node, builder: Builder, opset: int) -> bool:
        if node.op == "Constant":
            return True
        if deciding := self._deciding(node, builder, opset):
            return deciding.covers.supports
        is_known = node.op in builder.analysis.declared or builder.graph.function_of(node)
        is_own = targets.is_declared(node.op) and bool(is_known or not node.scope)
        return self.extends_built_in and is_own

    def _about(self, op: str) -> list[_Clause]:
        """The clauses that name the operator, last first."""
        if op not in self._clauses:
            domain, dot, _ = op.rpartition(".")
            self._clauses[op] = [
                _Clause(owner, covers, getattr(covers.condition, "function", "") == "has_kernel")
                for owner in self._chain
                for covers in reversed(owner.clauses)
                if not covers.operators.isdisjoint((op, f"{domain}{dot}_"))
            ]
        return self._clauses[op]

    def _deciding(self, node: Node, builder: Builder, opset: int) -> _Clause | None:
        first = next(filter(None, (*node.inputs, *node.outputs)), None)
        for clause in self._about(node.op):
            allowed = clause.covers.dtypes
            if allowed and dtypes.name_of(first.dtype if first else 0) not in allowed:
                continue
            if clause.asks_for_kernel:
                if builder.has_kernel(node, opset):
                    return clause
            elif _holds(clause, node, builder, opset):
                return clause
        return None


def _parsed(version: str | None) -> tuple[int, ...] | None:
    try:
        return None if version is None else targets.parse_version(version)
    except (ValueError, AttributeError):
        raise UsageError(f"a runtime version is text such as '1.20.1', not {version!r}") from None


def _holds(clause: _Clause, node: Node, builder: Builder, opset: int) -> bool:
    owner, condition = clause.owner, clause.covers.condition
    if condition is None:
        return True
    asker = Builder(builder.analysis, builder.scope, builder.target, builder.matched)
    asker.opset, asker.is_free = opset, True
    ends = {owner.inputs: list(node.inputs), owner.outputs: list(node.outputs)}
    try:
        return Evaluator(ends, owner.lets, asker, subject=node).holds(condition)
    except (UnknownError, InvalidError):
        return False


class Without(Target):
    """Supports everything but some nodes, so that a run does nothing but lower those."""

    def __init__(self, is_unwanted: Callable[[Node], bool]) -> None:
        super().__init__(strict=True)
        self._is_unwanted = is_unwanted

    def supports(self, node: Node, analysis: Analysis) -> bool:
        return not self._is_unwanted(node)
