"""Telling a long run from one that will never end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rewrite_dsl.engine.report import Rewrite
from rewrite_dsl.errors import EndlessRulesError
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.edit import Change

_RECENT = 200  # rewrites that are read to name the rules at fault


class Budget:
    """An edit that shrinks the graph is free, as those must end. The others are counted.

    They are counted in all, and along each line of descent, which a loop in one place reaches first.
    """

    def __init__(self, nodes: int) -> None:
        self._left = 2000 + 20 * nodes
        self._most_generations = 500 + nodes // 4 + min(nodes, 5000)
        self._generations: dict[Node, int] = {}

    def spend(self, change: Change, matched: Sequence[Node], rewrites: list[Rewrite]) -> None:
        cost = max(0, 1 + len(change.added) - len(change.removed))
        generation = bool(cost) + max((self._generations.get(n, 0) for n in matched), default=0)
        for node in change.removed:
            self._generations.pop(node, None)
        if generation:
            self._generations |= dict.fromkeys(change.added, generation)
        self._left -= cost
        if self._left < 0 or generation > self._most_generations:
            raise _endless(rewrites)


def _endless(rewrites: list[Rewrite]) -> EndlessRulesError:
    counts = Counter((rewrite.rule, rewrite.source) for rewrite in rewrites[-_RECENT:])
    repeated = sorted((key for key in counts if counts[key] > 2), key=lambda k: k[0]) or list(
        counts
    )
    named = ", ".join(f"{rule} ({source or 'an engine pass'})" for rule, source in repeated)
    verdict = "rule keeps feeding itself" if len(repeated) == 1 else "rules undo or feed each other"
    return EndlessRulesError(
        f"rewriting does not stop: after {len(rewrites):,} rewrites, "
        f"{'this' if len(repeated) == 1 else 'these'} {verdict}: {named}",
        [rule for rule, _ in repeated],
    )
