"""Checks on a whole rule, once its parts are lowered: what it binds, and how large it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.namespace import RuleState, check_nesting
from rewrite_dsl.traversal import post_order

_MAY_BE_ABSENT = (c.Kind.INPUTS, c.Kind.ATTRS, c.Kind.COMPUTED, c.Kind.DIM, c.Kind.DIMS)
_COMPUTED = (c.Kind.COMPUTED, c.Kind.ITEM)
_MEASURES = ("products", "traffic", "usual")


def check_depth(rule_state: RuleState, roots: Iterable[walk.Part | c.Expression]) -> None:
    """Lets build depth that no single expression shows, so measure it without recursing."""
    depths: dict[object, int] = {}

    def below(part: walk.Part | c.Expression) -> Sequence[walk.Part | c.Expression]:
        if isinstance(part, c.Reference):
            return list(filter(None, [rule_state.lets.get(part.variable)]))
        if isinstance(part, c.Constant | c.Apply | c.Build | c.Comprehension):
            return walk.subexpressions(part)
        if isinstance(part, c.Equals):
            return [part.value]
        return [*walk.subpatterns(part), *getattr(part, "conditions", ())]

    for part in post_order(roots, below):
        depths[part] = 1 + max((depths[item] for item in below(part)), default=0)
        check_nesting(part.position, depths[part])


def check_roots(rule_state: RuleState, roots: Sequence[c.Pattern]) -> None:
    for root in roots:
        for top in walk.outermost(root):
            if not isinstance(top, c.OpPattern | c.Arithmetic):
                rule_state.error(
                    top.position, "a match needs an operator here, to have a node to replace"
                )
    if len(set(roots)) < len(roots):
        rule_state.error(roots[-1].position, "the values of a `match` must be distinct")
    # A root may be tied to the first through a later one.
    reached, waiting = walk.tensors_of(roots[0]), list(roots[1:])
    while joined := [root for root in waiting if reached & walk.tensors_of(root)]:
        reached |= set().union(*map(walk.tensors_of, joined))
        waiting = [root for root in waiting if root not in joined]
    for root in waiting:
        rule_state.error(root.position, "this shares no value with the rest of the `match`")


def check_siblings(rule_state: RuleState, siblings: c.Each) -> None:
    if walk.tensors_of(siblings.inner) <= siblings.private:
        rule_state.error(siblings.position, "siblings need a value that they all read")


def surely_bound(roots: Iterable[walk.Part]) -> frozenset[c.Variable]:
    """The variables that every alternative binds."""

    @cache
    def always(part: walk.Part) -> frozenset[c.Variable]:
        below = [always(item) for item in walk.subpatterns(part)]
        if isinstance(part, c.Choice):
            return frozenset.intersection(*below)
        return frozenset(walk.binds(part)).union(*below)

    return frozenset().union(*map(always, roots))


def check_measures(rule_state: RuleState, expressions: Iterable[c.Expression]) -> None:
    """These rest on typical sizes, so only a cost may."""
    for part in walk.expressions(expressions, rule_state.lets):
        if isinstance(part, c.Apply) and not part.host and part.function in _MEASURES:
            rule_state.error(part.position, f"`{part.function}` belongs in a target's `cost`")


def check_subject(rule_state: RuleState, expressions: Sequence[c.Expression]) -> None:
    """Only a target's condition is about a node that it need not name."""
    check_measures(rule_state, expressions)
    for part in walk.expressions(expressions, rule_state.lets):
        if isinstance(part, c.Apply) and not part.host:
            if part.function in ("has_kernel", "is_new"):
                rule_state.error(part.position, f"`{part.function}` belongs in a target")
            elif part.function == "attribute" and len(part.arguments) == 1:
                rule_state.error(part.position, "outside a target, write `attribute(value, name)`")


def _named_by(part: c.Expression, rule: c.Rule) -> c.Variable | None:
    """Through the parameters of a `def`, and any other name for it."""
    while isinstance(part, c.Reference) and part.variable in rule.lets:
        part = rule.lets[part.variable]
    return part.variable if isinstance(part, c.Reference) else None


def check_bindings(rule_state: RuleState, rule: c.Rule, lets: Iterable[c.Variable]) -> None:
    """Every name that is read must be one that the match binds."""
    parts = list(walk.patterns(rule.patterns))
    sometimes = {variable for part in parts for variable in walk.binds(part)}
    surely = surely_bound(rule.patterns)
    for variable in lets:
        if variable not in sometimes:
            rule_state.error(variable.position, f"`{variable.name}` is not part of the match")
            sometimes.add(variable)
    tests = [*rule.conditions, *(part.value for part in parts if isinstance(part, c.Equals))]
    tests += [test for part in parts if isinstance(part, c.Guarded) for test in part.conditions]
    results = [value for replacement in rule.replacements for value in replacement.values]
    tests += [test for x in rule.replacements for test in (x.condition, x.if_dearer) if test]
    tests += [*(item.condition for item in rule.assumptions), *(e for _, e in rule.annotations)]
    tests += filter(None, [rule.computed_tolerance])
    if rule.origin:
        tests.append(c.Reference(rule.position, rule.origin))
    check_subject(rule_state, tests + results)
    asked_for = {
        _named_by(argument, rule)
        for part in walk.expressions(tests + results, rule.lets)
        if isinstance(part, c.Apply) and part.function == "present"
        for argument in part.arguments
    }
    for expressions, needs_value in ((tests, False), (results, True)):
        for use in walk.expressions(expressions, rule.lets):
            if not isinstance(use, c.Reference) or use.variable.kind in _COMPUTED:
                continue
            variable = use.variable
            if variable.kind is c.Kind.ATTRS and variable.optional:  # a `def` was given none
                continue
            excused = variable.optional or variable.kind in _MAY_BE_ABSENT or variable in asked_for
            if variable not in sometimes and variable in rule_state.left_out:
                continue
            if variable not in sometimes:
                rule_state.error(use.position, f"`{variable.name}` is not bound by the match")
            elif needs_value and variable not in surely and not excused:
                message = (
                    "is bound by only some alternatives; mark it with `?` or give it a default"
                )
                rule_state.error(use.position, f"`{variable.name}` {message}")
