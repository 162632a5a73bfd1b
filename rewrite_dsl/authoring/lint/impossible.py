"""Conditions and declared types that no graph can meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rewrite_dsl.authoring.lint.logic import can_hold, term_of
from rewrite_dsl.diagnostics import Diagnostic
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.vocabulary import DTYPES
from rewrite_dsl.operators import schemas


def never_firing(members: Sequence[c.Rule]) -> list[Diagnostic]:
    """For one rule as it is written. A condition may be there to rule out some of its members."""
    faults = [list(impossibilities(rule)) for rule in members]
    dead = [set(dead_clauses(r)) for r, found in zip(members, faults, strict=True) if not found]
    return list(set.intersection(*dead)) if dead else faults[0]


def impossibilities(rule: c.Rule) -> Iterator[Diagnostic]:
    conditions, certain = necessities(rule)
    terms = [term_of(condition, rule.lets) for condition in conditions]
    for count, condition in enumerate(conditions, 1):
        if not can_hold(terms[:count], certain):
            alone = not can_hold(terms[count - 1 : count], certain)
            why = "can never hold" if alone else "contradicts the conditions before it"
            message = f"impossible condition: this {why}, so `{rule.declared_name}` never fires"
            yield Diagnostic(condition.position, message)
            break
    for part in _unavoidable(rule):
        if isinstance(part, c.OpPattern) and (clash := _type_clash(part)):
            message = f"impossible condition: {clash}, so `{rule.declared_name}` never fires"
            yield Diagnostic(part.position, message)


def dead_clauses(rule: c.Rule) -> Iterator[Diagnostic]:
    """The `when`s that cannot hold in a match."""
    conditions, certain = necessities(rule)
    terms = [term_of(condition, rule.lets) for condition in conditions]
    for condition in filter(None, (clause.condition for clause in rule.replacements)):
        if not can_hold([*terms, term_of(condition, rule.lets)], certain):
            message = "impossible condition: this holds in no match, so its `rewrite` is never used"
            yield Diagnostic(condition.position, message)


def necessities(rule: c.Rule) -> tuple[list[c.Expression], frozenset[c.Variable]]:
    """The conditions that hold in every match, and the variables that every match binds."""
    parts = _unavoidable(rule)
    guards = [test for part in parts if isinstance(part, c.Guarded) for test in part.conditions]
    bound = frozenset(variable for part in parts for variable in walk.binds(part))
    return [*guards, *rule.conditions], bound


def _unavoidable(rule: c.Rule) -> list[walk.Part]:
    """The parts of the pattern that are in no alternative."""
    found: dict[walk.Part, None] = {}
    stack: list[walk.Part] = list(rule.roots)
    while stack:
        part = stack.pop()
        if part not in found and not isinstance(part, c.Choice):
            found[part] = None
            stack += [part.as_written] if isinstance(part, c.Arithmetic) else walk.subpatterns(part)
    return list(found)


def _type_clash(pattern: c.OpPattern) -> str | None:
    """Declared types that no version of the operator takes."""
    declared = {
        name: (part.variable.name, part.variable.constraint.dtypes)
        for name, part in pattern.operands
        if isinstance(part, c.Capture) and part.variable.constraint and not part.variable.optional
        if part.variable.constraint.dtypes
    }
    clash = None
    for schema in () if pattern.definition else schemas.versions(pattern.op):
        left, clash = dict(schema.types), None
        users: dict[str, list[str]] = {}
        for slot in (slot for slot in schema.inputs if slot.name in declared):
            name, dtypes = declared[slot.name]
            left[slot.type] &= {DTYPES[dtype] for dtype in dtypes}
            users.setdefault(slot.type, []).append(f"`{name}`")
            if not left[slot.type]:
                names = " and ".join(users[slot.type])
                clash = f"{pattern.op} takes no element type that is declared for {names}"
        if clash is None:
            break
    return clash
