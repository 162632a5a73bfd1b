"""Keeping a rewrite that was found to be cheaper from being undone by one that does not ask."""

from __future__ import annotations

from collections.abc import Sequence

from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.edit import Change


class Choices:
    """The nodes of such a rewrite, and those made from them, remember the operators that went."""

    def __init__(self) -> None:
        self._given_up: dict[Node, frozenset[str]] = {}

    def follow(self, change: Change, matched: Sequence[Node], *, is_choice: bool) -> None:
        given_up = self._remembered_by(matched)
        if is_choice:
            given_up |= _operators(matched) & _operators(change.removed)
            given_up -= _operators(change.added)
        for node in change.removed if self._given_up else ():
            self._given_up.pop(node, None)
        if given_up:
            self._given_up.update(dict.fromkeys(change.added, given_up))

    def follow_pick(self, change: Change, matched: Sequence[Node]) -> None:
        """A pick of rows leaves each operator as it was, and must not carry its memory onwards."""
        by_operator = {node.op: self._given_up[node] for node in matched if node in self._given_up}
        self.follow(change, (), is_choice=False)
        self._given_up |= {n: by_operator[n.op] for n in change.added if n.op in by_operator}

    def undone(self, matched: Sequence[Node], written: Sequence[Node]) -> str | None:
        """An operator that these nodes were chosen to do without, and that would come back."""
        given_up = self._remembered_by(matched)
        back = given_up and given_up & _operators(written) - _operators(matched)
        return min(back, default=None)

    def _remembered_by(self, nodes: Sequence[Node]) -> frozenset[str]:
        return frozenset().union(*filter(None, map(self._given_up.get, nodes)))


def _operators(nodes: Sequence[Node]) -> set[str]:
    return {node.op for node in nodes}
