"""The most general graph that a pattern matches, with a case for each of its forms."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

from rewrite_dsl.evaluation.interpreter import UnboundError
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INT, REAL, NoFormulaError, Value
from rewrite_dsl.proof.symbolic import calculation, nodes, uses
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import TOP_LEVEL, DeadEnd, ProofCase
from rewrite_dsl.proof.symbolic.evaluate import conjuncts, need_true, value_of
from rewrite_dsl.proof.symbolic.nodes import Operator, Passed
from rewrite_dsl.proof.symbolic.progress import Script
from rewrite_dsl.proof.symbolic.scope import Scope
from rewrite_dsl.proof.symbolic.shapes import allowed_types, constrain, declared_rank
from rewrite_dsl.proof.symbolic.values import Listing, Node, Tensor, Word
from rewrite_dsl.verification.instances.instance import (
    DerivedNumber,
    Instance,
    LookedThrough,
    Plain,
)

T = TypeVar("T")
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
    is_exact: bool = False  # it allows no other


@dataclass(frozen=True, slots=True)
class Enumeration:
    """The chooser of the prover: each option that may matter becomes a case."""

    case: ProofCase

    def option(self, choice: c.Choice) -> c.Pattern:
        return self.case.pick(choice.options)

    def length(self, run: c.Run, least: int, most: int | None) -> int:
        if most is not None and most < TOP_LEVEL:
            return self.case.pick(range(least, most + 1))
        return self.case.count(least, lambda length: length + 1)

    def pick(self, part: c.Pattern, options: Sequence[T], *, alike: bool) -> T:
        return options[0] if alike else self.case.pick([*dict.fromkeys(options)])


class SymbolicMatch:
    def __init__(self, case: ProofCase, rule: c.Rule) -> None:
        self.case, self.rule = case, rule
        self._chooser = Enumeration(case)
        self._instance = Instance(rule, self._chooser)
        self.scope = Scope(case, self._instance.rule.lets, nodes.build, waits=True)
        self.nodes: list[Node] = []
        self.open: list[Tensor] = []
        self.waiting: list[tuple[Any, Callable[[], None]]] = []
        self.on_choice: Callable[[c.Choice, tuple[int, ...], Any], None] | None = None
        self.in_common: Callable[[c.Pattern], Sequence[c.Capture]] = lambda _: ()
        calls = (part for part in walk.expressions_of(rule) if isinstance(part, c.Apply))
        self._reads_attributes = any(call.function == "attribute" for call in calls)
        self._early = uses.on_axes(rule)
        self._step = case.progress.step
        case.progress.watched += [self, self.scope, self._instance]

    def roots(self) -> list[Any]:
        found = self._members(self.rule.patterns, Place())
        self._step(self._all_bound, found)
        for condition in self.rule.conditions:
            for part in conjuncts(condition):
                self._step(self._take_condition, part)
        if self.rule.assumptions:
            self._step(self._take_assumptions)
        return found

    def _all_bound(self, roots: list[Any]) -> None:
        self.scope.waits = False
        for _, step in self.waiting:
            step()
        self.scope.outputs = len(roots)
        self.case.usual_types = [root.dtype for root in roots[:1] if type(root) is Tensor]

    def _take_condition(self, condition: c.Expression) -> None:
        """`G == H or G == 1` becomes two cases, in each of which quotients by `G` simplify."""
        count = len(self.case.facts.known)
        self.need_true(condition)
        for fact in self.case.facts.known[count:] if _is_either(condition) else ():
            are_sizes = all(getattr(x, "high", 0) == t.LARGEST_SIZE for x in fact.symbols)
            if are_sizes and fact.kind == "or" and all(x.kind == "eq" for x in fact.args):
                self.case.assume(self.case.pick(fact.args))

    def _take_assumptions(self) -> None:
        for assumption in self.rule.assumptions:
            need_true(self.scope.for_assumption(), assumption.condition)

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
        except UnboundError:
            self.waiting.append((about, step))

    def _value(self, pattern: c.Pattern, place: Place) -> Any:
        for part in self.in_common(pattern):
            self._value(part, Place())
        plain, context, before, inner = self._step(self._enter, pattern, place)
        if isinstance(plain, c.OpPattern) and inner:
            found = self._node(plain, place).outputs[plain.output]
        elif isinstance(plain, c.Capture) and plain.inner and inner:
            found = self._step(self._bind, plain.variable, self._value(plain.inner, inner))
        else:
            found = self._step(self._leaf, plain, place)
        if context.is_regrouped or context.guards or (context.choice and self.on_choice):
            self._step(self._leave, context, before, found)
        return found

    def _enter(
        self, pattern: c.Pattern, place: Place
    ) -> tuple[Plain, LookedThrough, Script, Place | None]:
        """The last is the place of the patterns inside it, if those are still to be matched."""
        before, values = self.case.choices, self.scope.values
        plain, context = self._instance.plain(pattern)
        if context.is_alike:
            raise DeadEnd  # the case that has it as written covers this one
        for variable in context.absent:
            if values.setdefault(variable, None) is not None:
                raise DeadEnd
        inner = place if isinstance(plain, c.OpPattern) and plain.node not in values else None
        if isinstance(plain, c.Capture) and plain.inner and plain.variable not in values:
            least, is_open = declared_rank(self.scope, plain.variable.constraint)
            rank = max(place.rank, least + is_open if least else 0)
            inner = place if place.is_exact else replace(place, rank=rank)
            inner = inner if is_open else replace(place, rank=least, is_exact=True)
        return plain, context, before, inner

    def _leave(self, context: LookedThrough, before: Script, found: Any) -> None:
        if context.is_regrouped:
            self.case.need_or_fail(types.among(v.dtype_of(self.case, found), dtypes.FLOATING))
        for guard in reversed(context.guards):
            for condition in guard.conditions:
                self._soon(condition, partial(self.need_true, condition))
        if context.choice and self.on_choice:
            waiting, self.waiting = self.waiting, []
            for about, step in waiting:
                self._soon(about, step)
            self._rule_out_early()
            self.on_choice(context.choice, before, found)

    def _rule_out_early(self) -> None:
        """Axes that the rule will not take need not be tried with each later alternative."""
        for pair in [pair for pair in self._early if pair[1] <= self.scope.values.keys()]:
            self._early.remove(pair)
            with contextlib.suppress(UnboundError):
                self.case.without_choices(partial(self.need_true, pair[0]))

    def _leaf(self, pattern: Plain, place: Place) -> Any:
        match pattern:
            case c.Capture():
                return self._capture(pattern.variable, place)
            case c.OpPattern(node=c.Variable() as node):
                return self.scope.values[node].outputs[pattern.output]
            case c.Equals():
                return self._equals(pattern, place)
            case c.ListPattern():
                return self._list(
                    pattern, Place(place.name, "float" if place.kind == "floats" else "int")
                )
            case DerivedNumber(source=c.Capture(variable=variable)):
                return self._retyped(self._capture(variable, place), variable, place)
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
                raise NoFormulaError(f"`{name}` is no tensor of a type that a proof covers")
            is_constant = kind in (c.Kind.CONST, c.Kind.SCALAR, c.Kind.ATTR)
            tensor = v.open_tensor(
                case, name, types.variable(name, allowed), is_constant=is_constant
            )
            if kind is c.Kind.ATTR and place.kind == "tensor" and place.name != "value":
                raise NoFormulaError(f"`{name}` is an `attr` that stands for any tensor")
            if kind is c.Kind.SCALAR or (kind is c.Kind.ATTR and place.kind == "scalar"):
                tensor.sizes, tensor.is_number = [], True
            self.open.append(tensor)
            return tensor
        if place.kind in ("ints", "floats", "strings"):
            sort, bounds = (REAL, t.ANY) if place.kind == "floats" else (INT, _INTEGERS)

            def entry(at: Value) -> Any:
                number = t.variable(f"{name}[{case.whole(at)}]", sort, *bounds, owner=name)
                return Word(number) if place.kind == "strings" else number

            is_set = variable is None or uses.is_unordered(self.rule, variable)
            return Listing(t.size(f"len({name})"), entry, True, variable is None, is_set)
        if place.kind in ("string", "type_proto"):
            return Word(t.variable(name, INT))
        if place.kind not in ("int", "float"):
            raise NoFormulaError(f"`{place.name}` may be any {place.kind}")
        return t.variable(name, INT, *_INTEGERS) if place.kind == "int" else t.variable(name, REAL)

    def _capture(self, variable: c.Variable, place: Place) -> Any:
        values = self.scope.values
        if variable in values:
            if values[variable] is None and not place.is_optional:
                raise DeadEnd
            return values[variable]
        is_attribute = variable.kind is c.Kind.ATTR
        may_lack = place.is_optional if variable.optional else is_attribute and place.may_lack
        is_absent = may_lack and self.case.pick((True, False))
        return self._bind(variable, None if is_absent else self._open(place, variable))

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
            raise NoFormulaError("it matches a number only approximately")
        try:
            wanted = value_of(self.scope, pattern.value)
        except UnboundError:
            found = self._open(place)
            if type(found) is Tensor:
                found.sizes, found.is_number, found.is_constant = [], True, True

            def compare() -> None:
                wanted = value_of(self.scope, pattern.value)
                if calculation.is_array(wanted) or (type(found) is Tensor and type(wanted) is list):
                    raise NoFormulaError("it matches a constant that later names decide")
                self.case.need_or_fail(calculation.equal(self.case, found, wanted))

            self.waiting.append((pattern, compare))
            return found
        if wanted is None and not place.is_optional:
            raise DeadEnd
        return wanted

    def _retyped(self, number: Any, variable: c.Variable, place: Place) -> Any:
        """Another constant with the same value."""
        if type(number) is not Tensor:
            return number
        allowed = place.allowed & allowed_types(variable.constraint) & types.COVERED
        if not allowed:
            raise DeadEnd
        dtype = types.variable(self.case.fresh(variable.name), allowed)
        read = partial(v.element, self.case, number)
        return Tensor(dtype, [], read, is_constant=True, is_number=True)

    def _members(self, items: Sequence[c.Pattern | c.Run | c.Each], place: Place) -> list[Any]:
        members = self._step(lambda: [*self._instance.members(items)])
        found = [self._value(member, place) for member in members]
        self._step(self._bind_runs)
        return found

    def _bind_runs(self) -> None:
        """Each run whose elements all have their values."""
        values = self.scope.values
        for run, elements in self._instance.runs.items():
            if run not in values and all(element.variable in values for element in elements):
                values[run] = [values[element.variable] for element in elements]

    def _list(self, pattern: c.ListPattern, place: Place) -> list[Any]:
        found = []
        for item in self._instance.entries(pattern):
            found += (
                self._numbers(item, place)
                if isinstance(item, c.Run)
                else [self._value(item, place)]
            )
        self._bind_runs()
        return found

    def _numbers(self, run: c.Run, place: Place) -> list[Any]:
        variable, values = run.variable, self.scope.values
        if variable in values:
            return list(values[variable])
        places = range(self._chooser.length(run, 0, None))
        if variable and variable.kind is c.Kind.DIMS:
            found = [t.size(self.case.fresh(variable.name)) for _ in places]
        else:
            found = [
                self._open(place, variable and replace(variable, kind=c.Kind.ATTR)) for _ in places
            ]
        if variable:
            values[variable] = found
        return list(found)

    def _node(self, pattern: c.OpPattern, place: Place) -> Node:
        operator = nodes.operator_of(self.case, pattern.op, pattern.definition)
        schema, run = operator.schema, []
        if pattern.variadic:
            run = self._members(pattern.variadic, _place(operator, schema.inputs[-1].name))
        given = {name: self._value(part, _place(operator, name)) for name, part in pattern.operands}
        return self._step(self._joined, pattern, place, operator, given, run)

    def _joined(
        self,
        pattern: c.OpPattern,
        place: Place,
        operator: Operator,
        given: dict[str, Any],
        run: list[Any],
    ) -> Node:
        case, values = self.case, self.scope.values
        if pattern.attrs:
            if pattern.attrs not in values:
                values[pattern.attrs] = self._other_attributes(operator, given)
            given = {**values[pattern.attrs], **given}
        case.free_rank = place.rank
        if operator.name == "Reshape" and place.is_exact and type(given.get("shape")) is Listing:
            case.assume(logic.equal(given["shape"].length, place.rank))
        is_any = [isinstance(part, c.Anything) for name, part in pattern.operands if name != "data"]
        if operator.name == "Reshape" and is_any == [True, True] and not self._reads_attributes:
            node = self._reshaped(operator, given)
        else:
            node = self._apply(operator, given, run, len(pattern.siblings))
        case.free_rank = 0
        if pattern.node:
            values[pattern.node] = node
        for index, variable in enumerate(pattern.siblings):
            if variable and index != pattern.output:
                self._bind(variable, node.outputs[index])
        return node

    def _reshaped(self, operator: Operator, given: dict[str, Any]) -> Node:
        """Any target, with any `allowzero`, gives what some list of plain sizes does."""
        name = self.case.fresh("size")
        sizes = replace(given["shape"], item=lambda at: t.size(f"{name}[{self.case.whole(at)}]"))
        node = self._apply(operator, {**given, "shape": sizes, "allowzero": 1}, [], 1)
        node.values = {"allowzero": given["allowzero"]}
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
                # The matcher counts it by the rank of whichever node it meets first.
                rank = len(v.shape_of(self.case, data))
                ranks = dict.fromkeys([self.case.axes.get(axis, rank), rank])
                self.case.axes[axis] = self.case.pick([*ranks])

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
        return found | self._passed_on(operator, {*names, *named})

    def _passed_on(self, operator: Operator, named: set[str]) -> dict[str, Passed]:
        """The other attributes of an `op` are those of the node that its body hands them to."""
        meaning = operator.meaning
        if not any(p.kind is c.Kind.ATTRS for p in meaning.parameters.values()):
            return {}
        parts = walk.expressions(meaning.results, meaning.lets)
        calls = [part for part in parts if isinstance(part, c.Build) and part.attrs]
        if len(calls) != 1:
            raise NoFormulaError(f"`{operator.name}` does not hand its attributes to one node")
        inner = nodes.operator_of(self.case, calls[0].op, calls[0].definition)
        return self._other_attributes(inner, dict.fromkeys([*named, *dict(calls[0].operands)]))


def _is_either(condition: c.Expression) -> bool:
    return isinstance(condition, c.Apply) and condition.function == "or"


@cache
def _place(operator: Operator, name: str) -> Place:
    if name not in operator.kinds:
        raise NoFormulaError(f"the meaning of `{operator.name}` does not cover `{name}`")
    schema = operator.schema
    slot = schema.inputs[schema.positions[name]] if name in schema.positions else None
    allowed = schema.types.get(slot.type, types.COVERED) if slot else types.COVERED
    is_optional = slot.optional if slot else not schema.attributes[name].required
    return Place(name, operator.kinds[name], allowed, is_optional, operator.may_lack(name))
