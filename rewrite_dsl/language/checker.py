"""One file's definitions to checked rules and operators."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from rewrite_dsl.diagnostics import Diagnostic
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import (
    cheaper,
    declarations,
    groups,
    limits,
    operators,
    optional_outputs,
    patterns,
    rules,
    syntax,
)
from rewrite_dsl.language.expressions import is_formula, lower_expression
from rewrite_dsl.language.meanings import check_meaning
from rewrite_dsl.language.namespace import Module, Namespace, RuleState
from rewrite_dsl.language.settings import declare_setting
from rewrite_dsl.language.uses import clauses_of
from rewrite_dsl.language.vocabulary import Vocabulary

T = TypeVar("T")
Item = syntax.Definition | syntax.Family | syntax.Group | syntax.TargetDeclaration | syntax.Setting
_Item = TypeVar("_Item", bound=Item)
_Syntax = TypeVar("_Syntax", bound=syntax.Syntax)

# The clauses that each kind of definition may hold besides `let`, and those that it must.
_ALLOWED = {
    "rule": rules.CLAUSES,
    "pattern": ("match", "where"),
    "meaning": ("where", "assume", "return"),
}
_NEEDED = {"rule": ("match", "rewrite"), "pattern": ("match",)}
_ONCE = ("match", "origin", "stage", "within", "return")
_PIECES = ("pattern", "def", "question")
_SPECIAL = ("shared", "approx")
_RESERVED_DOMAINS = ("", "ai.onnx", "com.microsoft")


def check_definitions(
    items: Sequence[Item | syntax.Clause], module: Module, vocabulary: Vocabulary
) -> list[Diagnostic]:
    """Add the items to `module`, which already holds what the file imports."""
    checker = _Checker(module, vocabulary)
    try:
        checker.check(items)
    except RuleError as error:  # Past a limit, checking the rest could take as long again for each.
        module.incomplete = True
        checker.faults += error.diagnostics
    return checker.faults


class _Checker:
    def __init__(self, module: Module, vocabulary: Vocabulary) -> None:
        self._module, self._vocabulary = module, vocabulary
        self._parts = 0
        self.faults: list[Diagnostic] = []

    def check(self, items: Sequence[Item | syntax.Clause]) -> None:
        module = self._module
        named = self._distinct([item for item in items if not isinstance(item, syntax.Clause)])
        for other in named:
            if isinstance(other, syntax.Family):  # a file's own name hides an imported one
                module.patterns.pop(other.name, None)
                module.settings.pop(other.name, None)
                module.groups.pop(other.name, None)
            elif isinstance(other, syntax.Setting):
                self._attempt(declare_setting, other)
        for other in named:
            if isinstance(other, syntax.Group):
                module.families.pop(other.name, None)
                self._declare(module.groups, groups.check_group, other)
        sound = list(filter(None, map(self._if_sound, named)))
        definitions = [item for item in sound if isinstance(item, syntax.Definition)]
        pieces = [item for item in definitions if item.keyword in _PIECES]
        module.patterns |= {item.name: (item, module) for item in pieces}
        for item in definitions:
            if item.keyword.endswith("op"):
                self._declare(module.operators, operators.check_operator, item)
        for other in sound:
            if isinstance(other, syntax.Family):
                self._declare(module.families, operators.check_family, other)
        for other in sound:
            if isinstance(other, syntax.TargetDeclaration):
                self._declare(module.targets, operators.check_target, other)
            elif isinstance(other, syntax.Group) and other.name in module.groups:
                self._attempt(groups.check_fields, module.groups[other.name])
        for item in pieces:
            self._attempt(_check_piece, item)
        for item in definitions:
            if item.keyword == "meaning" and (meaning := self._attempt(check_meaning, item)):
                module.meanings[item.name] = meaning
        declared = module.declarations()
        stages = [
            (_place(item), self._attempt(rules.check_stage, item) or "main")
            for item in items
            if isinstance(item, syntax.Clause)
        ]
        for item in definitions:
            above = bisect.bisect(stages, (_place(item), ""))
            given = partial(
                rules.check_rule, declared=declared, stage=stages[above - 1][1] if above else "main"
            )
            variants = self._attempt(optional_outputs.variants, item) or {}
            for (name, members), (word, variant) in itertools.product(
                self._attempt(_members, item) or (), variants.items()
            ):
                check = partial(given, name=name + word, members=members)
                if not (rule := self._attempt(check, variant)):
                    break
                module.rules.append(rule)

    def _distinct(self, items: Sequence[Item]) -> list[Item]:
        """Rules have names of their own, and so have meanings and targets."""
        first: dict[tuple[str, bool, str], Item] = {}
        for item in items:
            keyword = item.keyword if isinstance(item, syntax.Definition) else ""
            group = keyword if keyword in ("rule", "meaning") else ""
            earlier = first.setdefault(
                (group, isinstance(item, syntax.TargetDeclaration), item.name), item
            )
            if earlier is not item:
                message = f"`{item.name}` is already defined on line {earlier.position.line}"
                self.faults.append(Diagnostic(item.position, message))
        return list(first.values())

    def _if_sound(self, item: Item) -> Item | None:
        """With its groups written out."""
        if not isinstance(item, syntax.Definition):
            return item
        whole = self._attempt(groups.written_out, item)
        if whole and self._attempt(_check_outline, whole):
            return whole
        self._module.broken.add(item.name)
        return None

    def _declare(
        self, into: dict[str, T], check: Callable[[Namespace, _Item], T], item: _Item
    ) -> None:
        if checked := self._attempt(check, item):
            into[item.name] = checked
        else:
            self._module.broken.add(item.name)

    def _attempt(self, check: Callable[[Namespace, _Syntax], T], item: _Syntax) -> T | None:
        rule_state = RuleState(self._vocabulary)
        result = check(Namespace(rule_state, self._module), item)
        self.faults += rule_state.faults
        self._parts += rule_state.parts
        if self._parts > limits.FILE_PARTS + len(item.position.source.text):
            limit = f"the limit of {limits.FILE_PARTS:,}"
            message = f"written out, the file has more parts than {limit}"
            raise RuleError([Diagnostic(item.position, message)])
        return None if rule_state.faults else result


def _place(item: syntax.Syntax) -> tuple[int, int]:
    return item.position.line, item.position.column


def _members(space: Namespace, definition: syntax.Definition) -> list[tuple[str, dict[str, str]]]:
    """For a rule, each way to give an operator to the parameters of a family, and its name."""
    types = {word.name for p in definition.parameters if p.type for word in p.type.words}
    if definition.keyword != "rule" or types & space.module.broken:
        return []
    families = {p.name: ops for p in definition.parameters if (ops := space.family_of(p))}
    if math.prod(map(len, families.values())) > limits.MEMBERS:
        message = f"its families make more rules of it than the limit of {limits.MEMBERS:,}"
        raise RuleError([Diagnostic(definition.position, message)])
    words = {op: _word_for(op, ops) for ops in families.values() for op in ops}
    return [
        (definition.name + "".join(words[op] for op in ops), dict(zip(families, ops, strict=True)))
        for ops in itertools.product(*families.values())
    ]


def _word_for(op: str, family: Sequence[str]) -> str:
    """An operator's part of a rule's name. Its domain is there only to tell namesakes apart."""
    *domain, bare = op.split(".")
    has_namesake = sum(other.rpartition(".")[2] == bare for other in family) > 1
    return "".join(word.capitalize() for word in domain if has_namesake) + bare


def _check_outline(space: Namespace, definition: syntax.Definition) -> bool:
    kind, name, at = definition.keyword, definition.name, definition.position
    words = _ALLOWED.get(kind, ("return",))
    seen: set[str] = set()
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let):
            continue
        word = clause.keyword
        if word not in words:
            allowed = ", ".join(f"`{option}`" for option in ("let", *words))
            space.error(
                clause.position, f"`{word}` has no place in `{kind}`, which takes {allowed}"
            )
        elif word in seen and word in _ONCE and kind != "def":
            space.error(clause.position, f"`{name}` has more than one `{word}`")
        elif kind == "pattern" and len(clause.values) > 1:
            space.error(clause.position, "a pattern matches one value")
        elif kind in _PIECES and len(clause.values) > 1:
            space.error(clause.position, f"a `{kind}` returns one value, which may be a list")
        elif word == "return" and clause.condition and kind != "def":
            space.error(clause.position, "only the `return` of a `def` has a `when`")
        seen.add(word)
    for word in () if definition.results else _NEEDED.get(kind, ("return",)):
        if word not in seen:
            space.error(at, f"`{name}` has no `{word}`")
    vocabulary = space.rule_state.vocabulary
    if kind == "extern op" and "." not in name:
        if vocabulary.signature(name) or vocabulary.has_function(name) or name in _SPECIAL:
            space.error(at, f"`{name}` is built in; give the operator another name, or a domain")
    elif kind.endswith("op") and name.rpartition(".")[0] in _RESERVED_DOMAINS:
        space.error(at, f"an `op` needs a domain of your own, as in `acme.{name.split('.')[-1]}`")
    if kind == "question":
        operators.check_plain(space, definition)
    if kind in ("def", "question"):
        lets = [clause for clause in clauses_of(definition) if isinstance(clause, syntax.Let)]
        shapes = [p.type for p in definition.parameters if p.type and p.type.shape is not None]
        for declared in filter(None, [*(t.type for let in lets for t in let.targets), *shapes]):
            space.error(declared.position, "a `def` declares only its parameters' element types")
    if kind in _PIECES and (name in _SPECIAL or space.signature(name)):
        space.error(at, f"`{name}` is built in; give the {kind} another name")
    return True


def _check_piece(space: Namespace, definition: syntax.Definition) -> None:
    """Try a pattern or a `def` on made-up arguments, so that its errors show even if unused."""
    at, parameters = definition.position, definition.parameters
    named = [parameter for parameter in parameters if not parameter.stars]
    members = {p.name: ops[0] for p in named if (ops := space.family_of(p))}

    def arguments(filler: syntax.Expression) -> list[syntax.Expression | syntax.Keyword]:
        given = (syntax.Name(at, members[p.name]) if p.name in members else filler for p in named)
        return [syntax.Keyword(at, p.name, value) for p, value in zip(named, given, strict=True)]

    anything = syntax.Name(at, "_")
    for parameter in parameters if definition.keyword == "def" else ():
        if parameter.name not in members:  # for the errors in its type
            declarations.parameter_variable(space, dataclasses.replace(parameter, default=None))
    if is_formula(definition):
        is_pattern = definition.keyword == "pattern"
        trial = RuleState(space.rule_state.vocabulary) if is_pattern else space.rule_state
        if trial is space.rule_state:  # a meaning may be what calls it
            trial.in_meaning = True
        zeros = arguments(syntax.Literal(at, 0, "0"))
        zeros += [syntax.Keyword(at, None, anything) for p in parameters if p.stars == "**"]
        call = syntax.Call(at, definition.name, (*zeros,))
        for form in trial.each_form():
            lower_expression(Namespace(trial, space.module), call)
            if form.condition:
                cheaper.readings(*form.condition)
        if trial is space.rule_state:
            return
        space.rule_state.spend(at, trial.parts)
        if not trial.faults:
            return
    wildcards = arguments(anything)
    if any(p.stars == "*" for p in parameters):
        run = next(i for i, p in enumerate(parameters) if p.stars == "*")
        fixed = [k.value for k in wildcards[:run] if isinstance(k, syntax.Keyword)]
        wildcards[: len(fixed)] = [*fixed, syntax.Spread(at, anything)]
    patterns.use_pattern(space, syntax.Call(at, definition.name, tuple(wildcards)))
