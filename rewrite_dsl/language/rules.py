"""One `rule` to a checked rule."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.language import (
    calls,
    cheaper,
    declarations,
    patterns,
    structure,
    syntax,
    unclear,
    walk,
)
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.expressions import lower_expression
from rewrite_dsl.language.namespace import NameInfo, Namespace
from rewrite_dsl.language.uses import children, clauses_of, documentation, parts_of

CLAUSES = ("match", "where", "assume", "rewrite", "annotate", "origin", "stage", "within")
_OWN_METADATA = "rewrite_dsl."


def check_rule(
    space: Namespace,
    definition: syntax.Definition,
    name: str,
    members: Mapping[str, str],
    declared: c.Declarations,
    stage: str,
) -> c.Rule:
    """`members` gives an operator to each parameter whose type is a family.

    `stage` is that of its file, for a rule that names none.
    """
    rule_state = space.rule_state
    for parameter in definition.parameters:
        if operator := members.get(parameter.name):
            at = parameter.position
            space.define(
                at, parameter.name, NameInfo.of_operator(at, operator, space.family_of(parameter))
            )
    parameters = declarations.declare_parameters(space, definition)
    read_once = patterns.read_once_in(space, definition)
    roots: tuple[c.Pattern, ...] = ()
    repeat: c.Each | c.Run | None = None
    matched_lets: list[c.Variable] = []
    later: dict[str, list[syntax.Clause]] = {word: [] for word in CLAUSES}
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let) and roots:
            declarations.compute_typed_let(space, clause)
        elif isinstance(clause, syntax.Let):
            matched_lets += patterns.match_let(space, clause, read_once)
        elif clause.keyword == "match":
            roots, repeat = _roots(space, clause)
        else:
            later[clause.keyword].append(clause)
    conditions = tuple(lower_expression(space, clause.values[0]) for clause in later["where"])
    replacements = tuple(
        _replacement(space, clause, 0 if repeat else len(roots))
        for clause in later["rewrite"]
        for _ in rule_state.each_form()
    )
    results = [value for replacement in replacements for value in replacement.values]
    results += [replacement.condition for replacement in replacements if replacement.condition]
    results += [replacement.if_dearer for replacement in replacements if replacement.if_dearer]
    assumptions = tuple(
        c.Assumption(clause.text, lower_expression(space, clause.values[0]))
        for clause in later["assume"]
    )
    for assumption in assumptions:
        unclear.check_assumption(rule_state, assumption.condition)
    allowed = (_tolerance(space, clause.values[0]) for clause in later["within"])
    tolerance = next(allowed, (0.0, 0.0, None))
    results += filter(None, [tolerance[2]])
    annotations = _annotations(space, later["annotate"])
    results += [*(item.condition for item in assumptions), *(value for _, value in annotations)]
    whole = [repeat] if repeat else roots
    structure.check_depth(rule_state, [*whole, *conditions, *results])
    rule = c.Rule(
        definition.position,
        name,
        documentation(definition.position),
        parameters,
        roots,
        conditions,
        rule_state.lets,
        replacements,
        next((_origin(space, clause) for clause in later["origin"]), None),
        next((check_stage(space, clause) for clause in later["stage"]), stage),
        walk.size_of(whole),
        frozenset(meaning.variable for meaning in space.names.values() if meaning.variable),
        *tolerance,
        declared_name=definition.name,
        repeat=repeat,
        assumptions=assumptions,
        annotations=annotations,
        declarations=declared,
    )
    # After another error, what the match binds is not known.
    if not rule_state.faults and not space.module.incomplete:
        structure.check_roots(rule_state, roots)
        if isinstance(repeat, c.Each):
            structure.check_siblings(rule_state, repeat)
        structure.check_bindings(rule_state, rule, matched_lets)
    return rule


def _roots(
    space: Namespace, clause: syntax.Clause
) -> tuple[tuple[c.Pattern, ...], c.Each | c.Run | None]:
    for value in clause.values:
        repeat = (
            patterns.each(space, value)
            if isinstance(value, syntax.Comprehension)
            else patterns.run_named(space, value)
        )
        if repeat and repeat.inner:
            if len(clause.values) > 1:
                space.error(value.position, "a run of values is the whole of its `match`")
            return (repeat.inner,), repeat
    return tuple(patterns.lower_pattern(space, value) for value in clause.values), None


def _replacement(space: Namespace, clause: syntax.Clause, roots: int) -> c.Replacement:
    """`roots` is 0 for a run of them."""
    at, given = clause.position, clause.values
    if len(given) == 1 and roots > 1 and _is_plain_list(given[0]):
        given = tuple(children(given[0]))
    if not roots:
        if len(given) > 1:
            space.error(at, "the `match` is a run, so `rewrite` needs one list")
        return _with_operators(space, clause, [lower_expression(space, given[0], 0)])
    if len(given) == 1 and roots > 1 and isinstance(given[0], syntax.Call):
        signature = space.signature(space.resolved(given[0]).name)
        if signature and (signature.most_outputs or roots) >= roots:
            whole = c.Variable(at, "_", c.Kind.COMPUTED)
            space.rule_state.lets[whole] = lower_expression(space, given[0], roots)
            outputs = [(c.Reference(at, whole), c.Constant(at, index)) for index in range(roots)]
            return _with_operators(space, clause, [c.Apply(at, "index", pair) for pair in outputs])
    if len(given) == 1 and roots > 1 and _may_be_list(space, given[0]):
        return _with_operators(space, clause, _unpacked(space, given[0], roots))
    if len(given) != roots:
        wanted = calls.count(roots, "value")
        space.error(at, f"the `match` has {wanted}, so `rewrite` needs {roots}, not {len(given)}")
    return _with_operators(space, clause, [lower_expression(space, value) for value in given])


def _is_plain_list(item: syntax.Expression) -> bool:
    return isinstance(item, syntax.List) and not any(
        isinstance(part, syntax.Spread) for part in item.items
    )


def _may_be_list(space: Namespace, item: syntax.Expression) -> bool:
    if isinstance(item, syntax.Call) and item.name in space.module.patterns:
        return space.module.patterns[item.name][0].keyword == "def"
    meaning = space.names.get(item.name) if isinstance(item, syntax.Name) else None
    value = space.rule_state.lets.get(meaning.variable) if meaning and meaning.variable else None
    is_run = isinstance(value, c.Build) and value.outputs != 1
    return (
        is_run
        or isinstance(value, c.Comprehension)
        or isinstance(item, syntax.List | syntax.Comprehension)
    )


def _unpacked(space: Namespace, item: syntax.Expression, count: int) -> list[c.Expression]:
    """The members of a computed list. `zip` fails unless there are `count` of them."""
    at = item.position
    columns = lower_expression(space, item, count), c.Constant(at, list(range(count)))
    rows = c.Variable(at, "_", c.Kind.COMPUTED)
    space.rule_state.lets[rows] = c.Apply(at, "zip", columns)
    picked = (
        c.Apply(at, "index", (c.Reference(at, rows), c.Constant(at, i))) for i in range(count)
    )
    return [c.Apply(at, "index", (row, c.Constant(at, 0))) for row in picked]


def _with_operators(
    space: Namespace, clause: syntax.Clause, values: Sequence[c.Expression]
) -> c.Replacement:
    parts = walk.expressions(values, space.rule_state.lets)
    operators = dict.fromkeys(part.op for part in parts if isinstance(part, c.Build))
    at = clause.position
    form, space.rule_state.form = space.rule_state.form, None
    cheap, dear = cheaper.readings(space, clause.condition) if clause.condition else (True, True)
    if form and form.condition:
        cheap, dear = cheaper.joined(at, "and", (cheap, dear), cheaper.readings(*form.condition))
    condition = None if isinstance(cheap, bool) else cheap
    if_dearer = None if dear is cheap else c.Constant(at, dear) if isinstance(dear, bool) else dear
    return c.Replacement(at, tuple(values), tuple(operators), condition, if_dearer)


def _annotations(
    space: Namespace, clauses: Sequence[syntax.Clause]
) -> tuple[tuple[str, c.Expression], ...]:
    values: dict[str, c.Expression] = {}
    for clause in clauses:
        at, key = clause.position, clause.text
        if key.startswith(_OWN_METADATA):
            space.error(at, f"keys that begin with `{_OWN_METADATA}` are the engine's own")
        elif key in values:
            space.error(at, f"`{key}` is annotated twice")
        values[key] = lower_expression(space, clause.values[0])
    return tuple(values.items())


def _origin(space: Namespace, clause: syntax.Clause) -> c.Variable | None:
    name = clause.values[0]
    assert isinstance(name, syntax.Name)
    meaning = space.names.get(name.name)
    if meaning and isinstance(meaning.pattern, c.Capture) and meaning.pattern.inner:
        return meaning.variable
    hint = "" if meaning else suggestion(name.name, space.names)
    space.error(name.position, f"`origin` needs the name of a `let` in the match{hint}")
    return None


def _tolerance(
    space: Namespace, item: syntax.Expression
) -> tuple[float, float, c.Expression | None]:
    """The plain number, the relative one, and what is computed from the match."""
    match item:
        case syntax.Literal(value=int() | float() as number) if 0 < number < math.inf:
            return float(number), 0.0, None
        case syntax.Call(name="relative", arguments=(syntax.Literal() as share,)):
            return 0.0, _tolerance(space, share)[0], None
        case syntax.Binary(operator="+"):
            left, right = _tolerance(space, item.left), _tolerance(space, item.right)
            both = left[2] and right[2] and c.Apply(item.position, "+", (left[2], right[2]))
            return left[0] + right[0], left[1] + right[1], both or left[2] or right[2]
        case syntax.Literal() | syntax.Unary(operand=syntax.Literal()):
            pass
        case _ if not any(
            isinstance(p, syntax.Call) and p.name == "relative" for p in parts_of(item)
        ):
            return 0.0, 0.0, lower_expression(space, item)
    space.error(
        item.position, "`within` takes a positive number, `relative` of a plain one, or a sum"
    )
    return 0.0, 0.0, None


def check_stage(space: Namespace, clause: syntax.Clause) -> str:
    name = clause.values[0]
    assert isinstance(name, syntax.Name)
    if name.name not in c.STAGES:
        space.error(
            name.position, f"unknown stage `{name.name}`; it is one of {', '.join(c.STAGES)}"
        )
    return name.name
