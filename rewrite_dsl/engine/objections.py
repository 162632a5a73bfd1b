"""Why a rewrite that is right in itself would do harm in this model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from rewrite_dsl.analysis.contents.cancelling import cancelling_neighbour, magnifying_reader
from rewrite_dsl.analysis.contents.non_finite import (
    NonFiniteTests,
    Reach,
    keeps_non_finite,
    least_reach,
)
from rewrite_dsl.engine.choices import Choices
from rewrite_dsl.engine.passes.growth import Growth
from rewrite_dsl.engine.runtime_traps import (
    EMPTY_POOLS,
    LEFT_CASTS,
    NO_ROWS,
    has_unsettled_pool,
    trap_in,
    traps_of,
)
from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import Edit, new_nodes
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.matching.replace import Cause, Obstacle, Plan
from rewrite_dsl.operators import dtypes


class Objections:
    def __init__(
        self,
        graph: Graph,
        growth: Growth,
        affirms: Callable[[str], bool],
        *,
        assume_finite: bool,
        is_trial: bool = False,
    ) -> None:
        """A rule on trial meets the faults of onnxruntime that it writes, and they refute it."""
        self._is_trial = is_trial
        self._traps = traps_of(lambda key: (key == LEFT_CASTS or not is_trial) and affirms(key))
        self._minds_pools = not is_trial and affirms(EMPTY_POOLS)
        self._minds_signs = affirms("breaks_signed_dequantize")
        self._graph = graph
        self._growth = growth
        self._tests = None if assume_finite else NonFiniteTests(graph)
        self._held_back: dict[Node, tuple[list[Value], Reach]] = {}  # by a test for NaN
        self.choices = Choices()

    def to(self, found: Found, plan: Plan) -> Obstacle | None:
        edit = plan.edit
        if sharded := sharding.disturbed(edit.replacements, found.nodes):
            return Obstacle(Cause.UNAVAILABLE, f"{sharded.label!r} has a sharding specification")
        written = new_nodes(edit.replacements.values())
        may_undo = plan.costs or found.rule.stage in ("rows", "lower")
        if not may_undo and (op := self.choices.undone(found.nodes, written)):
            return Obstacle(Cause.NOT_CHEAPER, f"doing without `{op}` was found to be cheaper here")
        question = found.roots, least_reach(found.nodes, written)
        test = self._tests and self._tests.test_after(*question)
        if test and not keeps_non_finite(found.nodes, written):
            self._held_back[found.nodes[0]] = question
            reason = f"{test.op} {test.label!r} looks for NaN or infinity in what comes of it"
            return Obstacle(Cause.UNAVAILABLE, reason, ("--assume-finite",))
        if other := cancelling_neighbour(found.nodes, self._graph):
            reason = f"one of its constants cancels that of {other.label!r}, to round a value"
            return Obstacle(Cause.UNAVAILABLE, reason)
        if other := magnifying_reader(found.nodes, edit, self._graph):
            reason = f"the large constant of {other.label!r} would show how the new weights round"
            return Obstacle(Cause.UNAVAILABLE, reason)
        # The layout stage moves a Transpose in steps, and leaves none behind a DequantizeLinear.
        is_step = found.rule.stage == "layout" and not self._is_trial
        if self._minds_signs and _exposes_dequantize(found, edit, written, is_step=is_step):
            reason = "onnxruntime would break the DequantizeLinear before what would follow"
            return Obstacle(Cause.UNAVAILABLE, reason)
        if fault := self.trap(edit, found.nodes):
            return Obstacle(Cause.UNAVAILABLE, f"onnxruntime's optimiser would {fault}")
        excess = self._added_bytes(found, plan)
        if not self._growth.has_room(excess):
            cause = "its weights" if plan.costs else "folding it"
            return Obstacle(Cause.UNAVAILABLE, f"{cause} would add {excess:,} bytes")
        return None

    def trap(self, edit: Edit, matched: Sequence[Node]) -> str:
        """What onnxruntime's optimiser would do wrong after this edit, a pass's too."""
        computed = [old for old in edit.replacements if not old.is_constant]
        if not (self._traps and computed):
            return ""
        if any(old.dtype == dtypes.FLOAT16 for old in computed) and self._has_unsettled_pool:
            return NO_ROWS
        return trap_in(edit, matched, self._traps)

    @cached_property
    def _has_unsettled_pool(self) -> bool:
        return self._minds_pools and has_unsettled_pool(self._graph.main.all_nodes())

    def accept(self, found: Found, plan: Plan) -> None:
        """Before a rule's edit is made."""
        self._growth.spend(self._added_bytes(found, plan))

    def follow(self, edit: Edit, touched: list[Node]) -> None:
        """After any edit is made."""
        if self._tests:
            for old, new in edit.replacements.items():
                self._tests.replace(old, new)
            self._tests.notice(touched)

    def withdrawn(self) -> list[Node]:
        """Where a match was held back by a test for NaN that has gone since."""
        if not (self._tests and self._held_back):
            return []
        self._tests.refresh()
        free = [n for n, asked in self._held_back.items() if not self._tests.test_after(*asked)]
        for node in free:
            del self._held_back[node]
        return free

    def _added_bytes(self, found: Found, plan: Plan) -> int:
        """Weights that were found to pay are held only to a cap that the caller has set."""
        if not (plan.costs and self._growth.is_capped):
            return self._folded_bytes(found, plan.edit)
        results = plan.edit.replacements.values()
        read = {*results, *(v for node in new_nodes(results) for v in node.inputs if v)}
        # A weight that both read counts on both sides, unless it stays for another reader too.
        nodes = set(found.nodes)
        weights = (v for v in read if v.is_constant and v.readers.keys() <= nodes)
        return self._growth.excess(nodes, weights)

    def _folded_bytes(self, found: Found, edit: Edit) -> int:
        """A rule that did not ask for constants, and is given nothing else, is just a fold."""
        results = edit.replacements.values()
        if not all(value.is_constant and value.scope is None for value in results):
            return 0
        free = (p for p in found.rule.parameters if not (p.constraint and p.constraint.constant))
        is_fold = any(isinstance(found.bindings.get(parameter), Value) for parameter in free)
        return self._growth.excess(found.nodes, results) if is_fold else 0


def _exposes_dequantize(found: Found, edit: Edit, written: list[Node], *, is_step: bool) -> bool:
    """See `opsets.signed_quantization`, which is slow to import and seldom needed."""
    scope, results = found.nodes[0].scope, edit.replacements
    readers = found.nodes if is_step else (*found.nodes, *written)
    read = (value for node in readers for value in node.inputs if value)
    dequantized = {
        v: v.producer for v in read if v.producer and v.producer.op == "DequantizeLinear"
    }
    if not (scope and dequantized):
        return False
    from rewrite_dsl.opsets.signed_quantization import COPIED_PAST, LASTING, is_copied_wrongly

    fragile = {value for value, node in dequantized.items() if is_copied_wrongly(node, scope.opset)}
    had = {node.op for node in found.nodes if not fragile.isdisjoint(node.inputs)}
    added = {node.op for node in written if not fragile.isdisjoint(node.inputs)}
    moved = {node.op for old, new in results.items() if new in fragile for node in old.readers}
    return bool((added - had) & COPIED_PAST or moved - LASTING)
