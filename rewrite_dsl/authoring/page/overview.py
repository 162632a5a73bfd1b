"""What the page opens on: equal rewrites and equal refusals, each as one entry."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from rewrite_dsl.engine.report import Declined, NodeRecord, Report, Rewrite, without_constants
from rewrite_dsl.operators import traits


def rewrite_groups(report: Report) -> list[dict[str, Any]]:
    """Those that save the most nodes come first. `steps` are places in `report.rewrites`."""
    alike: dict[object, list[int]] = {}
    for step, rewrite in enumerate(report.rewrites):
        # A pass does the same to any operator, so its edits are not told apart.
        sides = (rewrite.removed, rewrite.added) if rewrite.source else ()
        operators = [frozenset(_operators(side).items()) for side in sides]
        alike.setdefault((rewrite.rule, rewrite.source, *operators), []).append(step)
    groups = [_group([report.rewrites[step] for step in steps], steps) for steps in alike.values()]
    return sorted(groups, key=lambda group: -group["saved"])


def _group(rewrites: list[Rewrite], steps: list[int]) -> dict[str, Any]:
    first = rewrites[0]
    before, after = _operators(first.removed), _operators(first.added)
    new = after.keys() - before.keys()
    # Attention counts as a fusion, though it may add more nodes for its mask than it removes.
    is_fewer, is_several = after.total() < before.total(), before.total() > 1
    is_fusion = (is_fewer and new) or (is_several and new - traits.EXACT)
    return {
        "kind": "passes" if not first.source else "fusions" if is_fusion else "others",
        "change": f"{_listed(before)} → {_listed(after)}" if first.source else "",
        "saved": sum(_operators(r.removed).total() - _operators(r.added).total() for r in rewrites),
        "steps": steps,
    }


def _operators(nodes: Iterable[NodeRecord]) -> Counter[str]:
    return without_constants(Counter(node.op for node in nodes))


def _listed(operators: Counter[str]) -> str:
    counted = (f"{count} {op}" if count > 1 else op for op, count in operators.items())
    return ", ".join(counted) or "no node"


def declined_groups(report: Report) -> list[dict[str, Any]]:
    """One for each rule and kind of reason, whichever values the reason names."""
    alike: dict[object, list[Declined]] = {}
    for item in report.declined:
        reason = item.cause if item.costs else re.sub("`[^`]*`", "", item.reason)
        alike.setdefault((item.rule, item.source, item.flags, reason), []).append(item)
    return [
        {
            "rule": first.rule,
            "source": str(first.source),
            "node": first.node,
            "reason": first.reason,
            "flags": first.flags,
            "count": 1 + len(others),
        }
        for first, *others in sorted(alike.values(), key=len, reverse=True)
    ]
