"""Fitting a call's arguments to an operator's schema or to a pattern's parameters."""

from __future__ import annotations

from dataclasses import dataclass, field

from rewrite_dsl.diagnostics import Position, suggestion
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import syntax
from rewrite_dsl.language.namespace import Namespace
from rewrite_dsl.language.vocabulary import Signature


@dataclass(slots=True)
class Arguments:
    named: dict[str, syntax.Expression] = field(default_factory=dict)
    variadic: list[syntax.Expression] = field(default_factory=list)
    attrs: c.Variable | None = None


def operator_signature(space: Namespace, call: syntax.Call) -> Signature | None:
    """The signature of the operator that is called; an unknown one is reported."""
    signature = space.signature(call.name)
    module, vocabulary = space.module, space.rule_state.vocabulary
    if signature or call.name in module.broken or module.incomplete:
        return signature
    known = [
        *module.patterns,
        *module.operators,
        *module.families,
        *vocabulary.host_functions,
        "shared",
        "approx",
    ]
    operators = [name for name in vocabulary.operator_names() if name != call.name]
    functions = vocabulary.functions
    # `abs` and `Abs` both exist, so the case of the first letter decides between them.
    known += [*functions, *operators] if call.name[0].isupper() else [*operators, *functions]
    same_name = [name for name in operators if name.endswith(f".{call.name}")]
    hint = f"; did you mean `{same_name[0]}`?" if same_name else suggestion(call.name, known)
    kind = "operator" if call.name.rpartition(".")[2][0].isupper() else "function or pattern"
    if kind == "operator" and "." not in call.name and (limit := vocabulary.limit()):
        hint = f" ({limit}){hint}"
    space.unknown(call.position, call.name, f"unknown {kind} `{call.name}`{hint}")
    return None


def fit_operator(
    space: Namespace, call: syntax.Call, signature: Signature, outputs: int
) -> Arguments:
    """Name each argument as the schema does. The inputs come first, in the schema's order."""
    op, most = signature.name, signature.most_outputs
    fitted = _fit(space, call, signature, ("input", "attribute or input"))
    passed_on = signature.attributes if fitted.attrs else frozenset()
    missing = signature.required - set(fitted.named) - passed_on
    misspelt = any(fault.position in _places(call) for fault in space.rule_state.faults)
    for name in [] if misspelt else sorted(missing):
        kind = "input" if name in signature.inputs else "attribute"
        space.error(call.position, f"`{op}` needs its {kind} `{name}`")
    if signature.variadic and not fitted.variadic and not signature.inputs:
        space.error(call.position, f"`{op}` needs at least one input")
    if most is not None and outputs > most:
        space.error(call.position, f"`{op}` has at most {count(most, 'output')}, not {outputs}")
    order = {name: index for index, name in enumerate(signature.inputs)}
    fitted.named = dict(sorted(fitted.named.items(), key=lambda i: order.get(i[0], len(order))))
    return fitted


def fit_pattern(space: Namespace, call: syntax.Call, definition: syntax.Definition) -> Arguments:
    parameters = definition.parameters
    run = next((i for i, p in enumerate(parameters) if p.stars == "*"), len(parameters))
    signature = Signature(
        name=definition.name,
        inputs=tuple(p.name for p in parameters[:run] if not p.stars),
        variadic=parameters[run].name if run < len(parameters) else None,
        attributes=frozenset(p.name for p in parameters[run:] if not p.stars),
        required=frozenset(),
        aliases={},
        most_outputs=1,
    )
    fitted = _fit(space, call, signature, ("argument", "parameter"))
    for p in parameters:
        if not (p.stars or p.optional or p.default or p.name in fitted.named):
            space.error(call.position, f"`{definition.name}` needs an argument for `{p.name}`")
    if fitted.attrs and not any(p.stars == "**" for p in parameters):
        space.error(call.position, f"`{definition.name}` takes no `**` argument")
    return fitted


def _fit(
    space: Namespace, call: syntax.Call, signature: Signature, nouns: tuple[str, str]
) -> Arguments:
    fitted = Arguments()
    name = signature.name
    positional = [item for item in call.arguments if not isinstance(item, syntax.Keyword)]
    for slot, item in zip(signature.inputs, positional, strict=False):
        if isinstance(item, syntax.Spread):
            space.error(item.position, f"`{name}` takes one value for `{slot}`, not a run")
        else:
            fitted.named[slot] = item
    extra = positional[len(signature.inputs) :]
    if signature.variadic:
        fitted.variadic = extra
    elif extra:
        most = count(len(signature.inputs), nouns[0])
        space.error(extra[0].position, f"`{name}` takes at most {most}, not {len(positional)}")
    known = {*signature.inputs, *signature.attributes}
    for keyword in call.arguments:
        if not isinstance(keyword, syntax.Keyword):
            continue
        if keyword.name is None:
            if fitted.attrs:
                space.error(keyword.position, "a call takes only one `**` argument")
            fitted.attrs = _attribute_set(space, keyword)
            continue
        slot = signature.aliases.get(keyword.name, keyword.name)
        if slot in fitted.named:
            space.error(keyword.position, f"`{keyword.name}` is given twice")
        elif slot in known or signature.is_open:
            fitted.named[slot] = keyword.value
        else:
            hint = suggestion(keyword.name, sorted(known)) or f"; it has {_listed(known)}"
            space.error(keyword.position, f"`{name}` has no {nouns[1]} `{keyword.name}`{hint}")
    return fitted


def _attribute_set(space: Namespace, keyword: syntax.Keyword) -> c.Variable | None:
    assert isinstance(keyword.value, syntax.Name)
    name = keyword.value.name
    if name == "_":
        return c.Variable(keyword.position, name, c.Kind.ATTRS)
    meaning = space.names.get(name)
    if meaning and meaning.variable and meaning.variable.kind is c.Kind.ATTRS:
        return meaning.variable
    hint = "" if meaning else suggestion(name, space.names)
    space.error(keyword.position, f"`{name}` is not declared as `**{name}`{hint}")
    return None


def _places(call: syntax.Call) -> list[Position]:
    return [argument.position for argument in call.arguments]


def _listed(names: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names)) or "none"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
