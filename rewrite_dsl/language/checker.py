"""One file's definitions to checked rules and operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from rewrite_dsl.diagnostics import Diagnostic, suggestion
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import calls, declarations, limits, patterns, structure, syntax, walk
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.expressions import compute_let, is_formula, lower_expression
from rewrite_dsl.language.namespace import Meaning, Module, Namespace, Session
from rewrite_dsl.language.uses import clauses_of
from rewrite_dsl.language.vocabulary import Vocabulary

T = TypeVar("T")

# The clauses that each kind of definition may hold besides `let`, and those that it must.
_ALLOWED = {
    "rule": ("match", "where", "rewrite", "origin", "stage", "within"),
    "pattern": ("match", "where"),
    "op": ("return",),
}
_NEEDED = {"rule": ("match", "rewrite"), "pattern": ("match",), "op": ("return",)}
_ONCE = ("match", "origin", "stage", "within", "return")
_RESERVED_DOMAINS = ("", "ai.onnx", "com.microsoft")


def check_definitions(
    definitions: Sequence[syntax.Definition], module: Module, vocabulary: Vocabulary
) -> list[Diagnostic]:
    """Add the definitions to `module`, which already holds what the file imports."""
    faults: list[Diagnostic] = []
    try:
        _check_all(definitions, module, vocabulary, faults)
    except RuleError as error:  # Past a limit, checking the rest could take as long again for each.
        module.incomplete = True
        faults += error.diagnostics
    return faults


def _check_all(
    definitions: Sequence[syntax.Definition],
    module: Module,
    vocabulary: Vocabulary,
    faults: list[Diagnostic],
) -> None:
    parts = 0

    def attempt(
        lower: Callable[[Namespace, syntax.Definition], T], item: syntax.Definition
    ) -> T | None:
        nonlocal parts
        session = Session(vocabulary)
        result = lower(Namespace(session, module), item)
        faults.extend(session.faults)
        parts += session.parts
        if parts > limits.FILE_PARTS + len(item.position.source.text):
            message = (
                f"written out, the file has more parts than the limit of {limits.FILE_PARTS:,}"
            )
            raise RuleError([Diagnostic(item.position, message)])
        return None if session.faults else result

    sound = []
    declared: dict[tuple[bool, str], syntax.Definition] = {}
    for item in definitions:
        earlier = declared.setdefault((item.keyword == "rule", item.name), item)
        if earlier is not item:
            message = f"`{item.name}` is already defined on line {earlier.position.line}"
            faults.append(Diagnostic(item.position, message))
        elif attempt(_check_outline, item):
            sound.append(item)
        else:
            module.broken.add(item.name)
    module.patterns |= {item.name: (item, module) for item in sound if item.keyword == "pattern"}
    for item in sound:
        if item.keyword == "op":
            operator = attempt(_operator, item)
            if operator:
                module.operators[item.name] = operator
            else:
                module.broken.add(item.name)
    for item in sound:
        if item.keyword == "pattern":
            attempt(_check_pattern, item)
        elif item.keyword == "rule" and (rule := attempt(_rule, item)):
            module.rules.append(rule)


def documentation(definition: syntax.Definition) -> str:
    """The comment directly above a definition."""
    lines = definition.position.source.lines
    first = last = definition.position.line - 1
    while first > 0 and lines[first - 1].lstrip().startswith("#"):
        first -= 1
    return "\n".join(line.strip()[1:].strip() for line in lines[first:last])


def _check_outline(space: Namespace, definition: syntax.Definition) -> bool:
    kind, name, at = definition.keyword, definition.name, definition.position
    seen: set[str] = set()
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let):
            continue
        word = clause.keyword
        if word not in _ALLOWED[kind]:
            allowed = ", ".join(f"`{option}`" for option in ("let", *_ALLOWED[kind]))
            space.error(
                clause.position, f"`{word}` has no place in `{kind}`, which takes {allowed}"
            )
        elif word in seen and word in _ONCE:
            space.error(clause.position, f"`{name}` has more than one `{word}`")
        elif kind == "pattern" and len(clause.values) > 1:
            space.error(clause.position, "a pattern matches one value")
        seen.add(word)
    for word in _NEEDED[kind]:
        if word not in seen:
            space.error(at, f"`{name}` has no `{word}`")
    if kind == "op" and name.rpartition(".")[0] in _RESERVED_DOMAINS:
        space.error(at, f"an `op` needs a domain of your own, as in `acme.{name.split('.')[-1]}`")
    if kind == "pattern" and (name in ("shared", "approx") or space.signature(name)):
        space.error(at, f"`{name}` is built in; give the pattern another name")
    return True


def _declare_parameters(space: Namespace, definition: syntax.Definition) -> tuple[c.Variable, ...]:
    declarations.declare_dimensions(space, definition)
    variables = []
    for parameter in declarations.plain_first(definition.parameters):
        variables.append(declarations.parameter_variable(space, parameter))
        space.define(parameter.position, parameter.name, Meaning.of(variables[-1]))
    return tuple(sorted(variables, key=lambda v: (v.position.line, v.position.column)))


def _compute_let(space: Namespace, let: syntax.Let) -> None:
    compute_let(space, let, [declarations.declared_type(space, t.type)[1] for t in let.targets])


def _check_pattern(space: Namespace, definition: syntax.Definition) -> None:
    """Try a pattern on wildcards, so that its errors show even if no rule uses it."""
    at = definition.position
    anything = syntax.Name(at, "_")
    arguments: list[syntax.Expression | syntax.Keyword] = [
        syntax.Keyword(at, p.name, anything) for p in definition.parameters if not p.stars
    ]
    trial = Session(space.session.vocabulary)
    if is_formula(definition):
        zeros = [
            syntax.Keyword(at, p.name, syntax.Literal(at, 0, "0")) for p in definition.parameters
        ]
        lower_expression(
            Namespace(trial, space.module), syntax.Call(at, definition.name, tuple(zeros))
        )
        space.session.spend(at, trial.parts)
        if not trial.faults:
            return
    if any(p.stars == "*" for p in definition.parameters):
        run = next(i for i, p in enumerate(definition.parameters) if p.stars == "*")
        fixed = sum(not p.stars for p in definition.parameters[:run])
        arguments[:fixed] = [*[anything] * fixed, syntax.Spread(at, anything)]
    patterns.use_pattern(space, syntax.Call(at, definition.name, tuple(arguments)))


def _operator(space: Namespace, definition: syntax.Definition) -> c.Operator:
    parameters = _declare_parameters(space, definition)
    for variable in parameters:
        is_input = variable.kind in (c.Kind.TENSOR, c.Kind.CONST, c.Kind.SCALAR)
        if variable.kind is not c.Kind.ATTR and (variable.optional or not is_input):
            message = "an `op` takes required inputs and `attr`s, and nothing else"
            space.error(variable.position, message)
    results: tuple[c.Expression, ...] = ()
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let):
            _compute_let(space, clause)
        else:
            results = tuple(lower_expression(space, value) for value in clause.values)
    structure.check_depth(space.session, results)
    doc, lets = documentation(definition), space.session.lets
    return c.Operator(definition.position, definition.name, doc, parameters, lets, results)


def _rule(space: Namespace, definition: syntax.Definition) -> c.Rule:
    session = space.session
    parameters = _declare_parameters(space, definition)
    read_once = patterns.read_once_in(space, definition)
    roots: tuple[c.Pattern, ...] = ()
    matched_lets: list[c.Variable] = []
    later: dict[str, list[syntax.Clause]] = {word: [] for word in _ALLOWED["rule"]}
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let) and roots:
            _compute_let(space, clause)
        elif isinstance(clause, syntax.Let):
            matched_lets += patterns.match_let(space, clause, read_once)
        elif clause.keyword == "match":
            roots = tuple(patterns.lower_pattern(space, value) for value in clause.values)
        else:
            later[clause.keyword].append(clause)
    conditions = tuple(lower_expression(space, clause.values[0]) for clause in later["where"])
    replacements = tuple(_replacement(space, clause, len(roots)) for clause in later["rewrite"])
    results = [value for replacement in replacements for value in replacement.values]
    structure.check_depth(session, [*roots, *conditions, *results])
    rule = c.Rule(
        definition.position,
        definition.name,
        documentation(definition),
        parameters,
        roots,
        conditions,
        session.lets,
        replacements,
        next((_origin(space, clause) for clause in later["origin"]), None),
        next((_stage(space, clause) for clause in later["stage"]), "main"),
        structure.size_of(roots),
        frozenset(meaning.variable for meaning in space.names.values() if meaning.variable),
        next((_tolerance(space, clause) for clause in later["within"]), 0.0),
    )
    # After another error, what the match binds is not known.
    if not session.faults and not space.module.incomplete:
        structure.check_roots(session, roots)
        structure.check_bindings(session, rule, matched_lets)
    return rule


def _replacement(space: Namespace, clause: syntax.Clause, roots: int) -> c.Replacement:
    at, given = clause.position, clause.values
    if len(given) == 1 and roots > 1 and isinstance(given[0], syntax.Call):
        signature = space.signature(given[0].name)
        if signature and (signature.most_outputs or roots) >= roots:
            whole = c.Variable(at, "_", c.Kind.COMPUTED)
            space.session.lets[whole] = lower_expression(space, given[0], roots)
            outputs = [(c.Reference(at, whole), c.Constant(at, index)) for index in range(roots)]
            return _with_operators(space, clause, [c.Apply(at, "index", pair) for pair in outputs])
    if len(given) != roots:
        wanted = calls.count(roots, "value")
        space.error(at, f"the `match` has {wanted}, so `rewrite` needs {roots}, not {len(given)}")
    return _with_operators(space, clause, [lower_expression(space, value) for value in given])


def _with_operators(
    space: Namespace, clause: syntax.Clause, values: Sequence[c.Expression]
) -> c.Replacement:
    parts = walk.expressions(values, space.session.lets)
    operators = dict.fromkeys(part.op for part in parts if isinstance(part, c.Build))
    return c.Replacement(clause.position, tuple(values), tuple(operators))


def _origin(space: Namespace, clause: syntax.Clause) -> c.Variable | None:
    name = clause.values[0]
    assert isinstance(name, syntax.Name)
    meaning = space.names.get(name.name)
    if meaning and isinstance(meaning.pattern, c.Capture) and meaning.pattern.inner:
        return meaning.variable
    hint = "" if meaning else suggestion(name.name, space.names)
    space.error(name.position, f"`origin` needs the name of a `let` in the match{hint}")
    return None


def _tolerance(space: Namespace, clause: syntax.Clause) -> float:
    match clause.values[0]:
        case syntax.Literal(value=int() | float() as number) if 0 < number < math.inf:
            return float(number)
    space.error(clause.values[0].position, "`within` takes a plain positive number")
    return 0.0


def _stage(space: Namespace, clause: syntax.Clause) -> str:
    name = clause.values[0]
    assert isinstance(name, syntax.Name)
    if name.name not in c.STAGES:
        space.error(
            name.position, f"unknown stage `{name.name}`; it is one of {', '.join(c.STAGES)}"
        )
    return name.name
