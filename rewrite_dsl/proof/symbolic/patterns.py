"""The most general graph that a pattern matches, with a case for each of its forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INT, REAL, UnsupportedError, Value
from rewrite_dsl.proof.symbolic import calculation, nodes
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import DeadEnd, ProofCase
from rewrite_dsl.proof.symbolic.evaluate import need_true, value_of
from rewrite_dsl.proof.symbolic.nodes import Operator, Passed
from rewrite_dsl.proof.symbolic.scope import Scope, Unbound
from rewrite_dsl.proof.symbolic.shapes import allowed_types, constrain, declared_rank
from rewrite_dsl.proof.symbolic.values import Listing, Node, Tensor, Word

_INTEGERS = types.finite_range(dtypes.INT64)


@dataclass(frozen=True, slots=True)
class Place:
    """What an operand may be."""

    name: str = "value"
    kind: str = "tensor"
    allowed: frozenset[int] = types.COVERED
    is_optional: bool = False
    may_lack: bool = False  # leaving it out differs from every value
    rank: int = 0  # that its declaration needs


class Match:
    def __init__(self, case: ProofCase, rule: c.Rule) -> None:
        self.case, self.rule = case, rule
        self.scope = Scope(case, rule.lets, nodes.build, waits=True)
        self.nodes: list[Node] = []
        self.open: list[Tensor] = []
        self.waiting: list[tuple[Any, Callable[[], None]]] = []
        self.on_choice: Callable[[c.Choice, tuple[int, ...], Any], None] | None = None

    def roots(self) -> list[Any]:
        rule, scope = self.rule, self.scope
        if rule.repeat:
            found = self._run(rule.repeat, Place())
        else:
            found = [self._value(root, Place()) for root in rule.roots]
        scope.waits = False
        for _, step in self.waiting:
            step()
        scope.outputs = len(found)
        self.case.usual_types = [root.dtype for root in found[:1] if type(root) is Tensor]
        for condition in rule.conditions:
            self.need_true(condition)
        for assumption in rule.assumptions:
            need_true(scope.for_assumption(), assumption.condition)
        return found

    def need_true(self, condition: c.Expression) -> None:
        self.scope.in_condition = True
        try:
            need_true(self.scope, condition)
        finally:
            self.scope.in_condition = False

    def _soon(self, about: Any, step: Callable[[], None]) -> None:
        """Now, or else once all names are bound."""
        try:
            step()
        except Unbound:
            self.waiting.append((about, step))

    def _value(self, pattern: c.Pattern, place: Place) -> Any:
        match pattern:
            case c.Capture():
                return self._capture(pattern, place)
            case c.OpPattern():
                return self._node(pattern, place).outputs[pattern.output]
            case c.Arithmetic():
                return self._arithmetic(pattern)
            case c.Equals():
                return self._equals(pattern, place)
            case c.Choice():
                before = self.case.choices
                found = self._value(self.case.pick(pattern.options), place)
                if self.on_choice:
                    self.on_choice(pattern, before, found)
                return found
            case c.ListPattern():
                kind = "float" if place.kind == "floats" else "int"
                return self._sequence(pattern.items, Place(place.name, kind))
            case c.Shared():
                return self._value(pattern.inner, place)
            case c.Guarded():
                found = self._value(pattern.inner, place)
                for condition in pattern.conditions:
                    self._soon(condition, partial(self.need_true, condition))
                return found
        return None if place.may_lack and self.case.pick((True, False)) else self._open(place)

    def _open(self, place: Place, variable: c.Variable | None = None) -> Any:
        """A value of which nothing is known yet."""
        case, kind = self.case, variable.kind if variable else None
        name = case.fresh(variable.name if variable else place.name)
        if kind in (c.Kind.TENSOR, c.Kind.CONST, c.Kind.SCALAR) or place.kind in (
            "tensor",
            "scalar",
        ):
            declared = allowed_types(variable.constraint if variable else None)
            if not (allowed := place.allowed & declared & types.COVERED):
                if place.allowed and not place.allowed & declared:
                    raise DeadEnd
                raise UnsupportedError(f"`{name}` is no tensor of a type that a proof covers")
            is_constant = kind in (c.Kind.CONST, c.Kind.SCALAR, c.Kind.ATTR)
            tensor = v.open_tensor(
                case, name, types.variable(name, allowed), is_constant=is_constant
            )
            if kind is c.Kind.ATTR and place.kind == "tensor" and place.name != "value":
                raise UnsupportedError(f"`{name}` is an `attr` that stands for any tensor")
            if kind is c.Kind.SCALAR or (kind is c.Kind.ATTR and place.kind == "scalar"):
                tensor.sizes, tensor.is_number = [], True
            self.open.append(tensor)
            return tensor
        if place.kind in ("ints", "floats"):
            sort, bounds = (INT, _INTEGERS) if place.kind == "ints" else (REAL, t.ANY)

            def entry(at: Value) -> Value:
                return t.variable(f"{name}[{case.whole(at)}]", sort, *bounds, owner=name)

            return Listing(t.size(f"len({name})"), entry, True, is_nameless=variable is None)
        if place.kind in ("string", "type_proto"):
            return Word(t.variable(name, INT))
        if place.kind not in ("int", "float"):
            raise UnsupportedError(f"`{place.name}` may be any {place.kind}")
        return t.variable(name, INT, *_INTEGERS) if place.kind == "int" else t.variable(name, REAL)

    def _capture(self, pattern: c.Capture, place: Place) -> Any:
        variable, values = pattern.variable, self.scope.values
        if variable in values:
            if values[variable] is None and not place.is_optional:
                raise DeadEnd
            return values[variable]
        if pattern.inner:
            least, is_open = declared_rank(self.scope, variable.constraint)
            rank = max(place.rank, least + is_open if least else 0)
            found = self._value(pattern.inner, replace(place, rank=rank))
        else:
            is_attribute = variable.kind is c.Kind.ATTR
            may_lack = place.is_optional if variable.optional else is_attribute and place.may_lack
            is_absent = may_lack and self.case.pick((True, False))
            found = None if is_absent else self._open(place, variable)
        return self._bind(variable, found)

    def _bind(self, variable: c.Variable, found: Any) -> Any:
        self.scope.values[variable] = found
        if type(found) is Tensor and variable.constraint:
            if variable.constraint.constant and found.node:
                raise DeadEnd
            self._soon(
                variable, partial(constrain, self.scope, variable.constraint, found, value_of)
            )
        return found

    def _equals(self, pattern: c.Equals, place: Place) -> Any:
        if pattern.tolerance:
            raise UnsupportedError("it matches a number only approximately")
        try:
            wanted = value_of(self.scope, pattern.value)
        except Unbound:
            found = self._open(place)
            if type(found) is Tensor:
                found.sizes, found.is_number, found.is_constant = [], True, True

            def compare() -> None:
                wanted = value_of(self.scope, pattern.value)
                if calculation.is_array(wanted) or (type(found) is Tensor and type(wanted) is list):
                    raise UnsupportedError("it matches a constant that later names decide")
                self.case.need_or_fail(calculation.equal(self.case, found, wanted))

            self.waiting.append((pattern, compare))
            return found
        if wanted is None and not place.is_optional:
            raise DeadEnd
        return wanted

    def _arithmetic(self, pattern: c.Arithmetic) -> Any:
        """Over the reals all groupings are one. Beside two tensors, a `scalar?` may be missing."""
        tensors = sum(not _is_number(term) for _, term in pattern.terms)
        return self._as_written(pattern.as_written, pattern.operator, tensors > 1)

    def _as_written(self, node: c.OpPattern, symbol: str, may_lack: bool) -> Any:
        found = {}
        for name, side in node.operands:
            if isinstance(side, c.Arithmetic) and side.operator == symbol:
                found[name] = self._as_written(side.as_written, symbol, may_lack)
            else:
                found[name] = self._value(side, Place(is_optional=may_lack and _is_number(side)))
        if found["A"] is None or found["B"] is None:
            if found["B"] is None or node.op in ("Add", "Mul"):
                return found["A"] if found["B"] is None else found["B"]
            found["A"] = int(node.op == "Div")
        return self._apply(nodes.operator_of(self.case, node.op, None), found, [], 1).outputs[0]

    def _sequence(self, items: Sequence[walk.Part], place: Place) -> list[Any]:
        found = []
        for item in items:
            is_run = isinstance(item, c.Run | c.Each)
            found += self._run(item, place) if is_run else [self._value(item, place)]  # type: ignore[arg-type]
        return found

    def _length(self, least: int) -> int:
        return self.case.count(least, lambda length: length + 1)

    def _run(self, run: c.Run | c.Each, place: Place) -> list[Any]:
        values = self.scope.values
        if isinstance(run, c.Each):
            if any(part.variable in values for part in run.runs):
                raise UnsupportedError("it repeats over a run that is matched twice")
            found, rows = [], []
            for _ in range(self._length(1)):
                waiting = len(self.waiting)
                found.append(self._value(run.inner, place))
                if len(self.waiting) > waiting:
                    raise UnsupportedError("what it repeats reads a name that is bound later")
                rows.append([values.get(item) for item in run.items])
                for private in run.private:
                    values.pop(private, None)
                self.scope.computed.clear()
            for index, part in enumerate(run.runs):
                assert part.variable is not None
                values[part.variable] = [row[index] for row in rows]
            return found
        variable = run.variable
        if variable in values:
            return list(values[variable])
        if run.inner:
            inner = run.inner.inner if isinstance(run.inner, c.Shared) else run.inner
            assert isinstance(inner, c.OpPattern)
            found = self._node(inner, place).outputs
        elif variable and variable.kind is c.Kind.DIMS:
            found = [t.size(self.case.fresh(variable.name)) for _ in range(self._length(0))]
        else:
            is_of_tensors = variable and place.kind == "tensor"
            member = variable and replace(
                variable, kind=variable.element if is_of_tensors else c.Kind.ATTR
            )
            found = [self._open(place, member) for _ in range(self._length(0))]
        if variable:
            for item in found:
                self._bind(variable, item)
            values[variable] = found
        return list(found)

    def _node(self, pattern: c.OpPattern, place: Place) -> Node:
        case, values = self.case, self.scope.values
        if pattern.node in values:
            known: Node = values[pattern.node]
            return known
        operator = nodes.operator_of(case, pattern.op, pattern.definition)
        schema, run = operator.schema, []
        if pattern.variadic:
            run = self._sequence(pattern.variadic, _place(operator, schema.inputs[-1].name))
        given = {name: self._value(part, _place(operator, name)) for name, part in pattern.operands}
        if pattern.attrs:
            if pattern.attrs not in values:
                values[pattern.attrs] = self._other_attributes(operator, given)
            given = {**values[pattern.attrs], **given}
        count = len(pattern.siblings)
        if not count:
            count = self._length(1) if schema.outputs[-1].variadic else len(schema.outputs)
        case.free_rank = place.rank
        node = self._apply(operator, given, run, count)
        case.free_rank = 0
        if pattern.node:
            values[pattern.node] = node
        for index, variable in enumerate(pattern.siblings):
            if variable and index != pattern.output:
                self._bind(variable, node.outputs[index])
        return node

    def _apply(self, operator: Operator, given: dict[str, Any], run: list[Any], count: int) -> Node:
        if operator.schema.inputs and operator.schema.inputs[-1].variadic and not run:
            raise DeadEnd
        node = nodes.apply(self.case, operator, given, run, count, is_new=False)
        self.nodes.append(node)
        for name in ("axis", "axes"):
            if given.get(name) is not None and type(given[name]) not in (Tensor, Passed):
                self._note_axes(node, run, given[name])
        return node

    def _note_axes(self, node: Node, run: list[Any], axes: Any) -> None:
        data = node.outputs[0] if node.op == "Unsqueeze" else [*run, *node.given.values()][0]
        if type(axes) is Listing:
            length = self.case.facts.resolve(axes.length)
            axes = [axes.item(k) for k in range(length)] if type(length) is int else []
        for axis in axes if isinstance(axes, list) else [axes]:
            if t.is_a(axis, "variable") and type(data) is Tensor:
                self.case.axes.setdefault(axis, len(v.shape_of(self.case, data)))

    def _other_attributes(self, operator: Operator, named: dict[str, Any]) -> dict[str, Passed]:
        schema = operator.schema
        signature = schemas.signature(operator.name)
        names = signature.attributes if signature else schema.attributes
        found = {}
        for name in sorted(names):
            if name not in named and (name in schema.attributes or name in schema.positions):
                item = self._value(c.Anything(self.rule.position), _place(operator, name))
                if item is not None:
                    found[name] = Passed(item, operator.defaults.get(name))
        return found


def _is_number(pattern: c.Pattern) -> bool:
    is_scalar = isinstance(pattern, c.Capture) and pattern.variable.kind is c.Kind.SCALAR
    return is_scalar or isinstance(pattern, c.Equals)


def _place(operator: Operator, name: str) -> Place:
    if name not in operator.kinds:
        raise UnsupportedError(f"the meaning of `{operator.name}` does not cover `{name}`")
    schema = operator.schema
    slot = schema.inputs[schema.positions[name]] if name in schema.positions else None
    allowed = schema.types.get(slot.type, types.COVERED) if slot else types.COVERED
    is_optional = slot.optional if slot else not schema.attributes[name].required
    return Place(name, operator.kinds[name], allowed, is_optional, operator.may_lack(name))
