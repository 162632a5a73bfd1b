"""Matching one operator: its operands, and everything that the pattern leaves unnamed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any

from rewrite_dsl.analysis import operands
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.equality import Operand, as_attribute, same_operand
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.evaluation.user_operators import is_call_of, own_schema
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.entrances import PATTERNS_KEPT
from rewrite_dsl.matching.state import Check, MatchStep, State, Ways, in_turn
from rewrite_dsl.operators import schemas, traits
from rewrite_dsl.operators.attributes import AttributeReference
from rewrite_dsl.operators.schemas import Schema

RUNS = (c.Run, c.Each)
_MOST_PERMUTED = 5
# The number of outputs says the same, and that has to match.
_IMPLIED = {("Split", "num_outputs")}


def match_node(state: State, pattern: c.OpPattern, found: Any) -> Ways:
    node = found.producer if isinstance(found, Value) else None
    if node is None or node.op != pattern.op or node.scope is not state.scope:
        describe = partial(_wrong_producer, pattern, found)
        return state.miss(Check.STRUCTURE, pattern.position, describe)
    opset = state.scope.opset
    schema = (
        own_schema(pattern.definition) if pattern.definition else schemas.schema_at(node.op, opset)
    )
    fault = (
        _outputs_fault(pattern, node, found, schema)
        if schema
        else f"opset {opset} has no such `{node.op}`"
    )
    if fault or schema is None:
        return state.miss(Check.STRUCTURE, pattern.position, lambda: fault or "")
    if pattern.definition:
        builder = Builder(state.analysis, state.scope, state.target, [node])
        if not is_call_of(node, pattern.definition, builder, Evaluator):
            other = f"the model defines `{node.op}` in another way"
            return state.miss(Check.STRUCTURE, pattern.position, lambda: other)
    if pattern.node in state.bindings:
        same = state.bindings[pattern.node] is node
        message = f"{show(found)} comes from another {node.op} than the other outputs"
        return state.only_if(same, Check.IDENTITY, pattern.position, lambda: message)
    return _match_operands(state, pattern, node, schema)


def _wrong_producer(pattern: c.OpPattern, found: Any) -> str:
    if not isinstance(found, Value):
        return f"wanted {pattern.op}, found {show(found)}"
    node = found.producer
    if node and node.op == pattern.op:
        return f"the {node.op} that gives {show(found)} is outside this subgraph"
    kind = "a constant" if found.is_constant else node.op if node else "an input"
    return f"wanted {pattern.op}, found {kind} ({show(found)})"


def _outputs_fault(pattern: c.OpPattern, node: Node, found: Value, schema: Schema) -> str | None:
    outputs, named = node.outputs, len(pattern.siblings or node.outputs)
    if pattern.output >= len(outputs) or outputs[pattern.output] is not found:
        return f"wanted output {pattern.output} of {node.op}, found output {outputs.index(found)}"
    if len(outputs) < named or (schema.outputs[-1].variadic and len(outputs) > named):
        return f"wanted {named} outputs of {node.op}, found {len(outputs)}"
    # Before `training_mode` existed, asking for the statistics was what turned training on.
    if node.op == "BatchNormalization" and "training_mode" not in schema.attributes:
        return "this BatchNormalization is in training mode" if any(outputs[named:]) else None
    return None


def _match_operands(state: State, pattern: c.OpPattern, node: Node, schema: Schema) -> Ways:
    outputs = node.outputs
    steps: list[MatchStep] = [partial(state.take, (node,))]
    if pattern.node:
        steps.append(partial(state.bind, pattern.node, node))
    named = pattern.operands
    if node.op in traits.COMMUTATIVE and len(named) == len(node.inputs) == 2:
        steps.append(partial(_either_order, state, named, node, schema))
    else:
        for name, part in named:
            if state.observer or not isinstance(part, c.Anything):
                steps.append(partial(_operand, state, part, node, schema, name))
    if pattern.variadic or (schema.inputs and schema.inputs[-1].variadic):
        steps.append(partial(_variadic, state, pattern, node, schema))
    stored = tuple(node.attributes)
    if node.subgraphs or _has_unnamed(pattern, schema, stored, len(node.inputs)):
        steps.append(partial(_unnamed, state, pattern, node, schema))
    if len(outputs) > 1 and pattern.siblings:
        steps.append(partial(_other_outputs, state, pattern, node))
    return in_turn(steps)


@lru_cache(PATTERNS_KEPT)
def _has_unnamed(pattern: c.OpPattern, schema: Schema, stored: tuple[str, ...], count: int) -> bool:
    """Whether `_unnamed` has anything to do at a node with these attributes and so many inputs."""
    is_special = pattern.attrs or schema.op in traits.FLATTENING or operands.implied_names(schema)
    if is_special or (count and schema.input_slot(count - 1) is None):
        return True
    return any(
        schema.positions.get(name, count) < count
        or schema.stored_names.get(name, name) in stored
        or _default_has_changed(schema, name)
        for name in set(_operand_names(schema, stored)).difference(dict(pattern.operands))
    )


def _either_order(
    state: State, named: tuple[tuple[str, c.Pattern], ...], node: Node, schema: Schema
) -> Ways:
    (name, first), (_, second) = named
    place = Operand(node, schema, name)
    left, right = node.inputs
    for a, b in ((left, right), (right, left))[: 1 + (left is not right)]:
        state.current = node
        for _ in state.match(first, a, place):
            state.current = node
            yield from state.match(second, b, place)


def _operand(state: State, pattern: c.Pattern, node: Node, schema: Schema, name: str) -> Ways:
    state.current = node
    found = operands.given(node, schema, name)
    if found is None and not _prefers_absence(pattern):
        try:
            found = operands.effective(node, schema, name)
        except UnknownError as error:
            message = f"the default of `{name}` cannot be filled in: {error}"
            return state.miss(Check.STRUCTURE, pattern.position, lambda: message)
    return state.match(pattern, found, Operand(node, schema, name))


def _prefers_absence(pattern: c.Pattern) -> bool:
    if isinstance(pattern, c.Capture):
        return pattern.variable.optional or bool(pattern.inner and _prefers_absence(pattern.inner))
    return isinstance(pattern, c.Anything)


def _variadic(state: State, pattern: c.OpPattern, node: Node, schema: Schema) -> Ways:
    start, items = len(schema.inputs) - 1, pattern.variadic
    inputs = node.inputs[start:]
    place = Operand(node, schema, schema.inputs[-1].name)
    runs = sum(isinstance(item, RUNS) for item in items)
    if len(inputs) < len(items) - runs or (not runs and len(inputs) > len(items)):
        message = f"wanted {len(items) - runs} inputs of {node.op}, found {len(inputs)}"
        yield from state.miss(Check.STRUCTURE, pattern.position, lambda: message)
        return
    permutes = node.op in traits.COMMUTATIVE and len(inputs) <= _MOST_PERMUTED
    for order in dict.fromkeys(itertools.permutations(inputs)) if permutes else [tuple(inputs)]:
        state.current = node
        yield from state.sequence(items, order, place)


def _unnamed(state: State, pattern: c.OpPattern, node: Node, schema: Schema) -> Ways:
    """Attributes are closed: what is not named goes to `**attrs`, or must be at its default."""
    state.current = node
    graph, at = state.analysis.graph, pattern.position
    named = {name for name, _ in pattern.operands}
    signature = None if pattern.definition else schemas.signature(node.op)
    rest: dict[str, Any] = {}
    faults = list(_malformed(node, schema))
    for name in () if faults else _operand_names(schema, tuple(node.attributes)):
        if name in named or (node.op, name) in _IMPLIED:
            continue
        found = operands.given(node, schema, name)
        place = Operand(node, schema, name)
        if isinstance(found, Value):
            state.seen.append(found)
            if found.shape == (0,) and operands.is_empty_if_absent(node.op, name):
                continue
        may_collect = name not in schema.positions or (signature and name in signature.attributes)
        if isinstance(found, AttributeReference):
            faults.append(f"`{name}` is the function's `{found.name}`, which is not known here")
        elif found is None and not _default_has_changed(schema, name):
            continue
        elif pattern.attrs and may_collect:
            rest[name] = operands.effective(node, schema, name)
        else:
            have = as_attribute(graph, operands.effective(node, schema, name), place)
            if not _is_default(place, have):
                shown = show(found if have is None else have)
                faults.append(f"{node.op} has `{name}` = {shown}, and the pattern does not name it")
    for _ in state.only_if(not faults, Check.OPERAND, at, lambda: faults[0]):
        if pattern.attrs is None:
            yield
        elif pattern.attrs not in state.bindings:
            yield from state.bind(pattern.attrs, rest)
        else:
            same = _same_attributes(state, node, schema, state.bindings[pattern.attrs], rest)
            message = f"the two nodes with `**{pattern.attrs.name}` have different attributes"
            yield from state.only_if(same, Check.IDENTITY, at, message.__str__)


@cache
def _operand_names(schema: Schema, stored: tuple[str, ...]) -> list[str]:
    """Those of the schema, and of the attributes that a node has `stored`."""
    newest = {old: new for new, old in schema.stored_names.items()}
    attributes = sorted({*schema.attributes, *(newest.get(name, name) for name in stored)})
    inputs = [slot.name for slot in schema.inputs if not slot.variadic]
    return [*inputs, *attributes, *operands.implied_names(schema)]


def _malformed(node: Node, schema: Schema) -> Iterator[str]:
    if node.inputs and schema.input_slot(len(node.inputs) - 1) is None and node.inputs[-1]:
        yield f"this {node.op} has more inputs than its schema"
    for name in operands.implied_names(schema):
        try:
            operands.effective(node, schema, name)
        except UnknownError as error:
            yield str(error)
    if node.subgraphs:
        yield "a node with subgraphs cannot be matched"
    if node.op in traits.FLATTENING and schema.since < traits.FLATTENING_UNTIL:
        axis = operands.effective(node, schema, "axis")
        if not same_operand(axis, -1, Operand(node, schema, "axis")):
            yield f"before opset 13, {node.op} flattens every axis from {axis} on"


@cache
def _default_has_changed(schema: Schema, name: str) -> bool:
    if name not in schema.attributes:
        return name in operands.implied_names(schema)
    return operands.changed_default(schema, name) is not None


def _is_default(place: Operand, have: Any) -> bool:
    try:
        wanted = operands.default(place.node, place.schema, place.name)
    except UnknownError:
        return False
    if place.name in place.schema.positions and isinstance(have, list) and len(have) == 1:
        have = have if isinstance(wanted, list) else have[0]
    return wanted is not None and have is not None and same_operand(have, wanted, place)


def _same_attributes(
    state: State, node: Node, schema: Schema, earlier: dict[str, Any], now: dict[str, Any]
) -> bool:
    for name in earlier.keys() | now.keys():
        place = Operand(node, schema, name)
        given = [side[name] for side in (earlier, now) if name in side]
        if len(given) == 2 and given[0] is given[1]:
            continue
        values = [as_attribute(state.analysis.graph, item, place) for item in given]
        if any(value is None for value in values):
            return False
        if not (
            same_operand(values[0], values[1], place)
            if len(values) == 2
            else _is_default(place, values[0])
        ):
            return False
    return True


def _other_outputs(state: State, pattern: c.OpPattern, node: Node) -> Ways:
    further = [value for value in node.outputs[len(pattern.siblings) :] if value]
    state.readers_seen += further
    used = next((value for value in further if value.is_used), None)
    message = f"a further output of {node.op}, {show(used)}, is used"
    steps: list[MatchStep] = [
        partial(state.only_if, used is None, Check.PRIVACY, pattern.position, lambda: message)
    ]
    for index, (variable, value) in enumerate(zip(pattern.siblings, node.outputs, strict=False)):
        if variable and index != pattern.output:
            steps.append(partial(state.match, c.Capture(pattern.position, variable), value))
    return in_turn(steps)
