"""Applying an operator's meaning to operands: their types, its validity and its results."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from onnx import AttributeProto

from rewrite_dsl.analysis import operands as defaults
from rewrite_dsl.evaluation.user_operators import own_schema
from rewrite_dsl.language import checked as c
from rewrite_dsl.operators import dtypes, schemas, traits
from rewrite_dsl.operators.schemas import Schema, Slot
from rewrite_dsl.operators.targets import VENDOR
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import functions, logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import NoFormulaError, Term, Value, store
from rewrite_dsl.proof.symbolic import calculation, guards, lower_ranks, roundings
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import ProofCase
from rewrite_dsl.proof.symbolic.evaluate import need_true, value_of
from rewrite_dsl.proof.symbolic.scope import Scope
from rewrite_dsl.proof.symbolic.shapes import constrain
from rewrite_dsl.proof.symbolic.values import Listing, Node, Tensor

_WIDEST_INTEGER = 2**64


@dataclass(frozen=True, slots=True)
class Passed:
    """An entry of `**attrs`. At its default, the node may also have left it out."""

    value: Any
    default: Any


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    meaning: c.Meaning
    schema: Schema
    is_own: bool  # its meaning is the body of an `op`, and so plain rule text
    kinds: dict[str, str]  # of each operand: "tensor", "scalar", or an attribute's type
    defaults: dict[str, Any]

    def may_lack(self, name: str) -> bool:
        """Whether leaving the operand out differs from every value that it can have."""
        variable = self.meaning.parameters[name]
        return variable.optional and not variable.default and self.defaults.get(name) is None


def operator_of(case: ProofCase, op: str, definition: c.Operator | None) -> Operator:
    meaning = case.meaning_of(op)
    if meaning is None and not (definition and definition.results):
        raise NoFormulaError(f"`{op}` has no meaning")
    return _operator(op, None if definition and definition.results else meaning, definition)


@cache
def _operator(op: str, meaning: c.Meaning | None, own: c.Operator | None) -> Operator:
    schema = own_schema(own) if own else schemas.versions(op)[-1]
    is_own = meaning is None
    if meaning is None:
        assert own is not None
        parameters = {parameter.name: parameter for parameter in own.parameters}
        meaning = c.Meaning(own.position, op, parameters, own.lets, (), (), own.results)
    kinds, known = {}, {}
    for name, variable in meaning.parameters.items():
        attribute = schema.attributes.get(name)
        stored = (
            AttributeProto.AttributeType.Name(attribute.type).lower() if attribute else "tensor"
        )
        kind = "float" if stored == "undefined" else stored
        kinds[name] = (
            "scalar" if variable.kind is c.Kind.SCALAR else variable.attribute_type or kind
        )
        if attribute:
            known[name] = _exact(attribute.default if own else defaults.fixed_default(op, name))
    return Operator(op, meaning, schema, is_own, kinds, known)


def _exact(default: Any) -> Any:
    """A schema holds the float32 that is nearest to the number that is meant."""
    if isinstance(default, list):
        return [_exact(item) for item in default]
    return t.exact(float(str(np.float32(default)))) if isinstance(default, float) else default


def build(
    caller: Scope,
    op: str,
    own: c.Operator | None,
    given: dict[str, Any],
    run: list[Any],
    count: int,
) -> list[Any]:
    """A node that an expression makes."""
    case = caller.case
    operator = operator_of(case, op, own)
    target = given.get("shape")
    is_plain = op == "Reshape" and given.get("allowzero") in (None, 0)
    if is_plain and type(target) is v.ReshapeTarget and target.source is given["data"]:
        given = {**given, "shape": target.sizes, "allowzero": 1}
    if not count:
        listed, stated = given.get("split"), given.get("num_outputs")
        wanted = stated if listed is None else v.shape_of(case, listed)[0]
        count = (
            caller.outputs if wanted is None else case.whole(v.number(case, wanted), is_length=True)
        )
    is_part = bool(caller.operator)
    return apply(case, operator, given, run, count, is_new=caller.is_new, is_part=is_part).outputs


def apply(
    case: ProofCase,
    operator: Operator,
    given: dict[str, Any],
    run: list[Any],
    count: int,
    *,
    is_new: bool,
    is_part: bool = False,  # of another operator's meaning
) -> Node:
    store.steps += 60
    meaning, schema = operator.meaning, operator.schema
    given = operands_for(case, operator, given)
    padded = None if is_part else lower_ranks.padded_operands(case, operator.name, given, run)
    if padded:
        given, run = {name: padded.whole(x) for name, x in given.items()}, padded.whole(run)
    acts_as = guards.acts_as(operator.name, given)
    if schema.inputs and schema.inputs[-1].variadic:
        given[schema.inputs[-1].name] = run
    bound = _give_types(case, operator, given, is_new=is_new)
    name = "" if operator.is_own else operator.name
    scope = Scope(case, meaning.lets, build, operator=name, is_new=is_new, outputs=count)
    inputs = [x for x in (*given.values(), *run) if type(x) is Tensor]
    operands = {key: given.get(key, operator.defaults.get(key)) for key in meaning.parameters}
    for operand, variable in meaning.parameters.items():
        if operands[operand] is None and not (variable.optional or variable.kind is c.Kind.ATTRS):
            case.fail()
    if name and not is_part:
        operands = guards.guarded(case, acts_as, operands, is_new=is_new)
    # A node of constants is computed while rewriting. If that fails, the rule does not fire.
    will_run = is_new and not all(x.is_constant for x in inputs)
    with case.applying(case.new_operator if is_part else name if will_run else ""):
        results = _results(scope, operator, operands)
    values = {operand: scope.values[variable] for operand, variable in meaning.parameters.items()}
    node = Node(operator.name, given, _WithDefaults(scope, meaning, values), operator.defaults, [])
    for index, result in enumerate(results):
        slot = schema.output_slot(index)
        assert slot is not None
        output = _output(case, node, result, slot, operator, bound, inputs, is_new)
        node.outputs.append(guards.tested(case, node, output, is_new=is_new))
    if padded:
        padded.reopen(node)
    return node


def _results(scope: Scope, operator: Operator, operands: dict[str, Any]) -> list[Any]:
    case, meaning, count = scope.case, operator.meaning, scope.outputs
    for name, variable in meaning.parameters.items():
        scope.values[variable] = _as_declared(scope, variable, operator.kinds[name], operands[name])
    for condition in (*meaning.conditions, *(() if scope.is_new else meaning.assumptions)):
        need_true(scope, condition)
    if operator.schema.outputs[-1].variadic:
        results = v.members(case, value_of(scope, meaning.results[0]))
        case.need_or_fail(len(results) == count, scope.operator)
        return results
    if count > len(meaning.results):
        raise NoFormulaError(f"the meaning of `{operator.name}` does not cover all its outputs")
    return [value_of(scope, result) for result in meaning.results[:count]]


class _WithDefaults(dict[str, Any]):
    """A default is computed only if the rule asks for it."""

    def __init__(self, scope: Scope, meaning: c.Meaning, values: dict[str, Any]) -> None:
        super().__init__(values)
        self._scope, self._meaning = scope, meaning

    def get(self, name: str, default: Any = None) -> Any:
        variable = self._meaning.parameters.get(name)
        return variable and value_of(self._scope, c.Reference(variable.position, variable))


def operands_for(case: ProofCase, operator: Operator, given: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    parameters = operator.meaning.parameters
    rest = next((name for name, p in parameters.items() if p.kind is c.Kind.ATTRS), None)
    if rest:
        found[rest] = {n: x for n, x in given.items() if n not in parameters and x is not None}
        given = {name: item for name, item in given.items() if name in parameters}
    for name, item in given.items():
        is_covered = name in parameters
        if type(item) is Passed:
            differs = not is_covered or operator.defaults.get(name) != item.default
            if (
                differs
                and item.default is not None
                and (not is_covered or case.pick((True, False)))
            ):
                case.need_or_fail(calculation.equal(case, item.value, item.default))
                continue
            item = item.value
        if item is not None and not is_covered:
            raise NoFormulaError(f"the meaning of `{operator.name}` does not cover `{name}`")
        if item is not None:
            found[name] = item
    return found


def _give_types(
    case: ProofCase, operator: Operator, given: dict[str, Any], *, is_new: bool
) -> dict[str, Value]:
    """Makes a tensor of each input that needs to be one. Returns the type of each parameter."""
    schema, name = operator.schema, operator.name
    bound: dict[str, Value] = {}
    loose: list[tuple[Slot, Any, Any]] = []
    for slot in schema.inputs:
        item: Any = given.get(slot.name)
        part: Any
        for key, part in enumerate(item) if slot.variadic else [(slot.name, item)]:
            is_firm = type(part) is Tensor and not part.is_array and not (is_new and part.is_number)
            if is_firm and part.dtype is not None:
                dtype = v.dtype_of(case, part)
                if schema.types.get(slot.type) and not operator.is_own:
                    case.need_or_fail(types.among(dtype, schema.types[slot.type]))
                    dtype = case.facts.resolve(dtype)
                    if slot.variadic and name.startswith(VENDOR):
                        continue  # such a run mixes types, and its meaning says which
                    case.need_or_fail(logic.equal(bound.setdefault(slot.type, dtype), dtype), name)
            elif part is not None and schema.types.get(slot.type, True):
                loose.append((slot, item if slot.variadic else given, key))
    for slot, holder, key in sorted(
        loose, key=lambda entry: not calculation.is_array(entry[1][entry[2]])
    ):
        item = holder[key]
        if operator.is_own or (
            isinstance(item, list)
            and any(map(calculation.is_array, item[:1]))
            and not item[0].is_constant
        ):
            continue  # a sequence
        if operator.kinds.get(slot.name) == "ints" and type(item) is not Tensor:
            _check_range(case, item, name, is_new=is_new)
            continue
        if slot.type not in bound:
            alike = [h[k] for s, h, k in loose if s.type == slot.type]
            bound[slot.type] = _free_type(case, operator, slot, alike, bound, is_new=is_new)
        dtype = case.facts.resolve(bound[slot.type])
        holder[key] = with_type(case, item, dtype)
        if name in roundings.JUMPS:
            holder[key] = v.as_threshold(case, item, holder[key], dtype)
    return bound


def _free_type(
    case: ProofCase,
    operator: Operator,
    slot: Slot,
    items: list[Any],
    bound: dict[str, Value],
    *,
    is_new: bool,
) -> Value:
    """For numbers that nothing else gives a type. In a match they may have any."""
    allowed = operator.schema.types.get(slot.type, types.COVERED) & types.COVERED
    own = [v.dtype_of(case, x) for x in items if type(x) is Tensor and x.dtype is not None]
    if not is_new and not own:
        return types.variable(case.fresh("number"), allowed)
    natural = v.number_type(case, [x for x in items if type(x) is not Tensor])
    is_result = operator.schema.outputs[0].type == slot.type and operator.name in traits.BROADCASTS
    others = [*bound.values(), *case.usual_types]
    floats = [d for d in map(case.facts.resolve, others) if types.options(d) <= dtypes.FLOATING]
    wants_float = natural in dtypes.FLOATING or operator.name == "Pow" or is_result
    choices = [*own, *(floats if wants_float else ()), natural, *floats, dtypes.FLOAT32]
    return next((d for d in choices if case.branch(types.among(d, allowed))), min(allowed))


def _check_range(case: ProofCase, items: Any, operator: str, *, is_new: bool) -> None:
    """The engine refuses an integer beyond 64 bits, which a product of attributes may be."""
    for item in items if is_new and type(items) is list else ():
        is_large = type(item) is Term and item.high >= _WIDEST_INTEGER
        if is_large and any(sum(e for a, e in m if _is_any_integer(a)) > 1 for m in item.table):
            case.need(logic.less(item, _WIDEST_INTEGER), operator)


def _is_any_integer(atom: Term) -> bool:
    return atom.kind in ("variable", "element") and bool(atom.high > t.LARGEST_SIZE)


def with_type(case: ProofCase, item: Any, dtype: Value) -> Tensor:
    """Only rounding may change a value, or else the rule does not fire."""
    tensor = v.as_tensor(case, item)
    if tensor.dtype is not None and v.dtype_of(case, tensor) == dtype and not tensor.is_array:
        return tensor
    if not types.options(dtype) <= dtypes.FLOATING and not calculation.is_array(item):
        for part in item if isinstance(item, list) else [] if type(item) is Listing else [item]:
            if not isinstance(part, list):
                _need_fit(case, v.number(case, part), dtype)
    sizes, read = v.shape_of(case, tensor), partial(v.element, case, tensor)
    return Tensor(dtype, sizes, read, is_constant=True, depth=tensor.depth)


def _need_fit(case: ProofCase, number: Value, dtype: Value) -> None:
    is_float = types.among(dtype, dtypes.FLOATING)
    if t.is_infinite(number):
        case.need_or_fail(is_float)
    elif number not in (0, 1):
        is_whole = logic.equal(functions.floor(number), number)
        case.need_or_fail(logic.either(is_float, logic.both(is_whole, types.holds(dtype, number))))


def _as_declared(scope: Scope, variable: c.Variable, kind: str, item: Any) -> Any:
    case = scope.case
    if item is None or (scope.operator == "" and variable.kind is not c.Kind.ATTR):
        kind = "tensor"
    if kind == "tensor":
        if scope.operator and not isinstance(item, Tensor | list | Listing | type(None)):
            item = with_type(case, item, v.number_type(case, item))
        for part in item if type(item) is list else [item]:
            if type(part) is Tensor:
                constrain(scope, variable.constraint, part, value_of)
        return item
    if kind in ("ints", "floats"):
        if type(item) is Tensor and item.sizes is None and not item.padding:
            v.give_rank(case, item, 1)
        if type(item) is Tensor and not (item.is_array or item.is_number):
            case.need_or_fail(len(v.shape_of(case, item)) == 1, scope.operator)
        item = v.listing(case, item)
        if type(item) is Listing:
            return replace(item, is_operand=True)
        return [v.number(case, part) for part in item]
    if kind in ("string", "strings", "type_proto"):
        return item
    if type(item) is Tensor and item.sizes is None and not item.padding:
        v.give_rank(case, item, 0)
    if type(item) is Tensor:
        case.need_or_fail(
            logic.both(*(logic.equal(n, 1) for n in v.shape_of(case, item))), scope.operator
        )
    number = v.number(case, item)
    if kind == "int" and not t.is_integer(number):
        case.need_or_fail(logic.equal(functions.floor(number), number))
        return functions.floor(number)
    return number


def _output(
    case: ProofCase,
    node: Node,
    result: Any,
    slot: Slot,
    operator: Operator,
    bound: dict[str, Value],
    inputs: list[Tensor],
    is_new: bool,
) -> Any:
    allowed = operator.schema.types.get(slot.type)
    is_passed_on = type(result) is list and result and calculation.is_array(result[0])
    if is_passed_on or (allowed is not None and not allowed and not operator.is_own):
        return result  # a sequence or an optional
    tensor = v.as_tensor(case, result)
    dtype = tensor.dtype
    if dtype is None:
        fixed = min(allowed) if allowed and len(allowed) == 1 else None
        dtype = bound.get(slot.type) or fixed or next((x.dtype for x in inputs), None)
    elif allowed and not operator.is_own:
        case.need_or_fail(types.among(case.facts.resolve(dtype), allowed))
    sizes = v.shape_of(case, tensor)
    read = partial(v.element, case, tensor) if tensor.name or tensor.padding else tensor.read
    output = Tensor(dtype, sizes, roundings.reader(case, node, dtype, read))
    output.is_constant = is_new and all(x.is_constant for x in inputs)
    output.depth, output.node = 1 + max((x.depth for x in inputs), default=0), node
    return output
