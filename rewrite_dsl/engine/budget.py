"""Telling a long run from one that will never end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rewrite_dsl.engine.report import Rewrite
from rewrite_dsl.errors import EndlessRulesError
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.edit import Change
from rewrite_dsl.language import limits

_RECENT = 200  # rewrites that are read to name the rules at fault


class Budget:
    """Edits that shrink the graph, or use up a node of the input, are free: they must run out.

    The others are counted in all, and along each line of descent. A loop in one place reaches
    that second limit first, however large the graph is.
    """

    def __init__(self, nodes: int) -> None:
        self._left = limits.SPARE_REWRITES + limits.REWRITES_PER_NODE * nodes
        self._generations: dict[Node, int] = {}  # 0, for a node of the input, is left out

    def spend(self, change: Change, matched: Sequence[Node], rewrites: list[Rewrite]) -> None:
        generations = self._generations
        used_up = [generations.get(node, 0) for node in matched if node.scope is None]
        for node in change.removed:
            generations.pop(node, None)
        shrinks = len(change.added) < len(change.removed)
        generation = min(used_up, default=1) + (not shrinks)
        if not shrinks and generation > 1 and matched:
            self._left -= 1
        if change.added:
            generations.update(dict.fromkeys(change.added, max(generation, 1)))
        if self._left < 0 or generation > limits.GENERATIONS:
            raise _endless(rewrites)


def _endless(rewrites: list[Rewrite]) -> EndlessRulesError:
    counts = Counter((rewrite.rule, rewrite.source) for rewrite in rewrites[-_RECENT:])
    repeated = [key for key, count in counts.items() if count > 2] or list(counts)
    repeated.sort(key=lambda key: key[0])
    named = ", ".join(f"{rule} ({source or 'an engine pass'})" for rule, source in repeated)
    alone = len(repeated) == 1
    verdict = "this rule keeps feeding itself" if alone else "these rules undo or feed each other"
    return EndlessRulesError(
        f"rewriting does not stop: after {len(rewrites):,} rewrites, {verdict}: {named}",
        [rule for rule, _ in repeated],
    )
