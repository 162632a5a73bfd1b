"""The targets that a rule is tested for, and the element types that they add."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.vocabulary import DTYPES
from rewrite_dsl.loading.built_in import built_in_targets
from rewrite_dsl.operators import dtypes, targets
from rewrite_dsl.targets.target import Target
from rewrite_dsl.verification.generate.decisions import Chooser
from rewrite_dsl.verification.generate.element_types import TypeClass

# These two write only what the CPU can run.
RUN_AS_WRITTEN = (targets.DEFAULT, targets.WIDEST)


@lru_cache(maxsize=256)
def trial_target(name: str, declarations: c.Declarations) -> Target:
    return Target(name, declarations.targets, is_trial=True)


def preferred(rule: c.Rule, clause: int, draw: Chooser) -> list[str]:
    """The rule's targets, with the one drawn for this `rewrite` clause first."""

    def can_write(name: str) -> bool:
        target = trial_target(name, rule.declarations)
        return all(map(target.mentions, rule.replacements[clause].operators))

    is_wide = draw.chance(0.3 if can_write(targets.DEFAULT) else 0.9)
    usual = list(RUN_AS_WRITTEN[::-1] if is_wide else RUN_AS_WRITTEN)
    others = _others(rule)
    if not others:
        return usual
    drawn = draw.pick([*others, *[name for name in others if can_write(name)] * 4])
    return [drawn, *usual, *others] if draw.chance(0.5) else [*usual, drawn, *others]


@lru_cache(maxsize=64)
def _others(rule: c.Rule) -> list[str]:
    """Another built-in target differs only in what it declines, unless the rule asks for it."""
    names = [target.name for target in rule.declarations.targets]
    names += built_in_targets() if any(map(walk.asks_for_target, walk.expressions_of(rule))) else ()
    return [name for name in dict.fromkeys(names) if name not in RUN_AS_WRITTEN]


def widened(
    classes: dict[Hashable, TypeClass], rule: c.Rule, name: str
) -> dict[Hashable, TypeClass]:
    """With the types that a declared target may support, whether or not onnxruntime does."""
    target = next((t for t in rule.declarations.targets if t.name == name), None)
    added: list[int] = []
    while isinstance(target, c.TargetDeclaration):
        for clause in (clause for clause in target.clauses if clause.supports):
            named = [DTYPES[dtype] for dtype in sorted(clause.dtypes or ())]
            added += named * 4 or sorted(dtypes.FLOATING | dtypes.INTEGER)
        target = target.base if isinstance(target.base, c.TargetDeclaration) else None
    wider = {
        group: replace(group, options=(*group.options, *(t for t in added if t in group.declared)))
        for group in set(classes.values())
    }
    return {member: wider[group] for member, group in classes.items()}
