"""Declarations about operators: an author's own, families of them, and targets."""

from __future__ import annotations

from collections.abc import Iterable

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import declarations, structure, syntax, walk
from rewrite_dsl.language.expressions import definitions_in, key_of, lower_expression
from rewrite_dsl.language.namespace import NameInfo, Namespace
from rewrite_dsl.language.uses import clauses_of, documentation
from rewrite_dsl.language.vocabulary import DTYPE_CLASSES, DTYPES, QUESTIONS_FILE


def check_operator(space: Namespace, definition: syntax.Definition) -> c.Operator:
    parameters = declarations.declare_parameters(space, definition)
    inputs = [p for p in parameters if p.kind not in (c.Kind.ATTR, c.Kind.ATTRS)]
    for variable in inputs[:-1]:
        if variable.kind is c.Kind.INPUTS:
            space.error(variable.position, "a run of inputs must be an operator's last")
    results: tuple[c.Expression, ...] = ()
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let):
            declarations.compute_typed_let(space, clause)
        else:
            results = tuple(lower_expression(space, value) for value in clause.values)
    structure.check_depth(space.rule_state, results)
    structure.check_subject(space.rule_state, results)
    signature = tuple(_result(space, declared) for declared in definition.results)
    head = definition.position, definition.name, documentation(definition.position), parameters
    return c.Operator(*head, space.rule_state.lets, results, definition.keyword != "op", signature)


def _result(space: Namespace, declared: syntax.Type) -> c.Constraint:
    kind, constraint = declarations.declared_type(space, declared)
    if kind is not c.Kind.TENSOR:
        space.error(declared.position, "a result has only an element type and a shape")
    return constraint or c.Constraint(declared.position)


def check_family(space: Namespace, family: syntax.Family) -> tuple[str, ...]:
    if declarations.is_type_word(family.name) or space.signature(family.name):
        space.error(family.position, f"`{family.name}` is built in; give the family another name")
    return _members(space, family.members)


def _members(space: Namespace, names: Iterable[syntax.Name]) -> tuple[str, ...]:
    module = space.module
    members: list[str] = []
    for item in names:
        if item.name in module.families:
            members += module.families[item.name]
        elif space.signature(item.name):
            members.append(item.name)
        elif item.name not in module.broken and not module.incomplete:
            known = [
                *space.rule_state.vocabulary.operator_names(),
                *module.operators,
                *module.families,
            ]
            hint = suggestion(item.name, known)
            message = f"`{item.name}` is no operator, nor an earlier family{hint}"
            space.unknown(item.position, item.name, message)
    return tuple(dict.fromkeys(members))


# A file may have a target of any other name, which then hides one that was built in later.
_RESERVED_TARGETS = ("onnx", "ort", "ort-cuda")


def check_target(space: Namespace, target: syntax.TargetDeclaration) -> c.TargetDeclaration:
    at, built_in = target.position, space.rule_state.vocabulary.built_in_targets
    if target.name in built_in and target.name in _RESERVED_TARGETS:
        space.error(at, f"`{target.name}` is built in; give the target another name, and extend it")
    base: c.TargetDeclaration | str | None = None
    if target.base:
        base = space.module.targets.get(target.base.name, target.base.name)
        if isinstance(base, str) and base not in (*built_in, *space.module.broken):
            hint = suggestion(base, [*built_in, *space.module.targets])
            space.error(target.base.position, f"`{base}` is no built-in or earlier target{hint}")
    ends = [c.Variable(at, name, c.Kind.INPUTS) for name in ("inputs", "outputs")]
    space.names |= {variable.name: NameInfo.of(variable) for variable in ends}
    clauses = tuple(_covers(space, clause) for clause in target.clauses)
    parts = (part for clause in clauses for part in (clause.condition, clause.cost) if part)
    structure.check_depth(space.rule_state, parts)
    others = (clause.condition for clause in clauses if clause.condition and not clause.cost)
    structure.check_measures(space.rule_state, others)
    answers = dict(filter(None, (_answer(space, item) for item in target.answers)))
    return c.TargetDeclaration(
        at, target.name, documentation(at), base, clauses, answers, space.rule_state.lets, *ends
    )


def check_plain(space: Namespace, definition: syntax.Definition) -> None:
    for p in definition.parameters:
        if p.stars or p.optional or p.type or p.default:
            space.error(p.position, "the parameters of a question are plain names")


def _answer(space: Namespace, answer: syntax.Definition) -> tuple[str, c.Answer] | None:
    """A built-in question needs no import."""
    at, name, module = answer.position, answer.name, space.module
    pieces = (*definitions_in(QUESTIONS_FILE).patterns.values(), *module.patterns.values())
    questions = {piece.name: piece for piece, _ in pieces if piece.keyword == "question"}
    if name not in questions:
        if name not in module.broken and not module.incomplete:
            space.error(at, f"`{name}` is no question{suggestion(name, questions)}")
        return None
    asked = [parameter.name for parameter in questions[name].parameters]
    if len(asked) != len(answer.parameters):
        space.error(at, f"the question is `{name}({', '.join(asked)})`")
    check_plain(space, answer)
    inner = Namespace(space.rule_state, module)
    parameters = declarations.declare_parameters(inner, answer)
    assert not isinstance(answer.body, tuple)
    value = lower_expression(inner, answer.body)
    structure.check_depth(space.rule_state, [value])
    structure.check_subject(space.rule_state, [value])
    for part in walk.expressions([value], space.rule_state.lets):
        if isinstance(part, c.Apply) and part.function == "question" and not part.host:
            space.error(part.position, "an answer asks no question, as rules cannot loop")
    return key_of(questions[name]), c.Answer(parameters, value)


def _covers(space: Namespace, clause: syntax.Covers) -> c.Covers:
    domains = {item.name for item in clause.operators if item.name.rpartition(".")[2] == "_"}
    named = _members(space, (item for item in clause.operators if item.name not in domains))
    dtypes: set[str] = set()
    for word in clause.types:
        dtypes |= DTYPE_CLASSES.get(word.name, {word.name})
        if word.name not in DTYPES and word.name not in DTYPE_CLASSES:
            hint = suggestion(word.name, [*DTYPE_CLASSES, *DTYPES])
            space.error(word.position, f"unknown type `{word.name}`{hint}")
    condition = lower_expression(space, clause.condition) if clause.condition else None
    operators = frozenset({*domains, *named})
    cost = lower_expression(space, clause.cost) if clause.cost else None
    return c.Covers(
        clause.position, clause.keyword, operators, frozenset(dtypes) or None, condition, cost
    )
