"""A `meaning`: what an operator computes, in index notation."""

from __future__ import annotations

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.language import calls, declarations, structure, syntax
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.expressions import lower_expression
from rewrite_dsl.language.namespace import Namespace
from rewrite_dsl.language.uses import clauses_of
from rewrite_dsl.language.vocabulary import Signature


def check_meaning(space: Namespace, definition: syntax.Definition) -> c.Meaning | None:
    space.rule_state.in_meaning = True
    at, name = definition.position, definition.name
    signature = calls.operator_signature(space, syntax.Call(at, name, ()))
    if signature is None:
        return None
    own = space.module.operators.get(name)
    if own and own.results:
        space.error(at, f"`{name}` has a body at {own.position}, which is its meaning")
    variables = declarations.declare_parameters(space, definition)
    values: dict[str, list[c.Expression]] = {"where": [], "assume": [], "return": []}
    for clause in clauses_of(definition):
        if isinstance(clause, syntax.Let):
            declarations.compute_typed_let(space, clause)
        else:
            values[clause.keyword] += [lower_expression(space, value) for value in clause.values]
    everything = [value for listed in values.values() for value in listed]
    structure.check_depth(space.rule_state, everything)
    structure.check_subject(space.rule_state, everything)
    parameters = _by_operand(space, signature, variables)
    return c.Meaning(at, name, parameters, space.rule_state.lets, *map(tuple, values.values()))


def _by_operand(
    space: Namespace, signature: Signature, variables: tuple[c.Variable, ...]
) -> dict[str, c.Variable]:
    """An attribute goes by its name. The other parameters are the inputs, in their order."""
    inputs = [*signature.inputs, *filter(None, [signature.variadic])]
    attributes = signature.attributes - set(inputs)
    parameters: dict[str, c.Variable] = {}
    for variable in variables:
        at, name = variable.position, variable.name
        if variable.kind is c.Kind.ATTRS:
            space.error(at, "a meaning names each attribute that it covers")
        elif name in attributes:
            parameters[name] = variable
        elif not inputs:
            hint = suggestion(name, sorted(attributes))
            space.error(at, f"`{signature.name}` has no attribute `{name}` or further input{hint}")
        elif (inputs[0] == signature.variadic) != (variable.kind is c.Kind.INPUTS):
            form = f"*{name}" if inputs.pop(0) == signature.variadic else name
            space.error(at, f"this input of `{signature.name}` is written `{form}`")
        else:
            parameters[inputs.pop(0)] = variable
    return parameters
