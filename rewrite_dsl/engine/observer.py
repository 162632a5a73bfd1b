"""How a tool follows a run of the engine."""

from __future__ import annotations

from rewrite_dsl.engine.report import Declined, Rewrite
from rewrite_dsl.graph.core import Node, Scope
from rewrite_dsl.graph.edit import Change
from rewrite_dsl.matching.matcher import Found


class Observer:
    """It may look at the graph, but must not change it."""

    def entering(self, scope: Scope) -> None:
        """Work begins on the main graph or on a function."""

    def leaving(self, scope: Scope) -> None:
        pass

    def visiting(self, stage: int) -> None:
        """The rules of the stage with this number are about to be tried at one more node."""

    def declined(self, item: Declined, root: Node, nodes: frozenset[Node]) -> None:
        """A rule has matched these nodes, and cannot be applied for now."""

    def rewriting(self, found: Found) -> None:
        """A rule is about to replace this match."""

    def rewritten(self, rewrite: Rewrite, change: Change) -> None:
        """A rule or a pass has made an edit."""
