"""One attempt to give a spelling types, shapes and operands.

Each node passes the shape that its reader wants down to its inputs as a hint, then makes its other
operands fit the inputs that it got. Hints are only wishes: declarations, conditions and ONNX's own
inference check the result, and raise a `Conflict` for the solver to repair.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.numbers import is_close, rounded_to
from rewrite_dsl.language import checked as c
from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.bindings import Bindings
from rewrite_dsl.verification.generate.boundaries import boundaries
from rewrite_dsl.verification.generate.decisions import Decisions
from rewrite_dsl.verification.generate.element_types import TypeClass, schema_of, slot_of
from rewrite_dsl.verification.generate.nodes import SketchNode, SketchValue
from rewrite_dsl.verification.generate.shapes import Unifier
from rewrite_dsl.verification.generate.spelling import Argument, PlannedNode, Spelling
from rewrite_dsl.verification.generate.state import Conflict, Partial, Pins, SizeRange
from rewrite_dsl.verification.generate.values import Shape

RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5)
_MOST_ELEMENTS = 2_000_000
_MOST_AXES = 16
_TRIES_IN_PLACE = 3
T = TypeVar("T")


@dataclass(frozen=True)
class Premises:
    """The decisions that solving leaves alone, so that it cannot bias them."""

    spelling: Spelling
    opset: int
    target: str
    classes: dict[Hashable, TypeClass]
    size_range: SizeRange


class Sketch:
    def __init__(
        self,
        premises: Premises,
        decisions: Decisions,
        pins: Pins,
        make_node: Callable[[Sketch, PlannedNode, dict[int, Partial | None]], SketchNode],
        repair: Callable[[Sketch, c.Expression], bool],
        *,
        strict: bool = True,
    ) -> None:
        """Without `strict` the declarations and conditions are not enforced: a near miss."""
        self.spelling, self.opset, self.target = premises.spelling, premises.opset, premises.target
        self.classes, self.size_range = premises.classes, premises.size_range
        self.decisions, self.pins, self.strict = decisions, pins, strict
        self.bindings = Bindings(self.spelling, self.opset, self.target)
        for key, value in pins.values.items():
            if isinstance(key, c.Variable) and key not in self.spelling.terms:
                self.bindings.numbers[key] = value
        self.unifier = Unifier(self.bindings, self.size_range)
        self.tensors = self.bindings.tensors
        self.nodes: list[SketchNode] = []
        self.data_leaves: set[Argument] = set()  # inputs whose contents no operator's proposal made
        self.hoped: dict[Argument, Any] = {}  # contents that a reader wants of a computed value
        self.presence: dict[Hashable, bool] = {}  # of attributes that are tried alone or in pairs
        self.slack: dict[SketchValue, float] = {}
        self._make_node, self._repair = make_node, repair
        self._open = list(self.spelling.conditions)
        self._entered: set[PlannedNode] = set()

    def build(self) -> None:
        for root in self.spelling.roots:
            self.tensor(root, None)
        self._check_conditions(last=True)

    @property
    def written_numbers(self) -> tuple[float, ...]:
        return boundaries(self.spelling.rule).written

    def dtype(self, member: Hashable) -> int:
        group = self.classes.get(member)
        if group is None:
            return 0
        return self.pins.types.get(group.key) or self.decisions.at(group.key).pick(group.options)

    def wanted(
        self, term: Argument, hint: Partial | None, *, settle: bool = False
    ) -> Partial | None:
        """The shape to aim for: the declared one, and `hint` where that leaves a choice."""
        if tensor := self.tensors.get(term):
            return tensor.shape
        hint = self.pins.shapes.get(term.key, hint)
        declared = term.shapes
        # With several declarations, hear what each asks for before a named size is fixed.
        for owner in ([None] if declared[1:] or not settle else []) + [term] * settle:
            for items in declared:
                hint = self.unifier.fit(items, hint, self.decisions.at(term.key, "declared"), owner)
        if hint and not all(size is None or (size >= 0 and size % 1 == 0) for size in hint):
            raise Conflict("a declared size is not a whole number", [term])
        return hint and tuple(None if size is None else int(size) for size in hint)

    def leaf_shape(self, term: Argument, hint: Partial | None) -> Shape:
        draw = self.decisions.at(term.key, "shape")
        if term.has_kind(c.Kind.SCALAR) or (term.is_number and term.key not in self.pins.shapes):
            hint = self.pins.shapes.get(term.key, hint)
            return (1,) * len(hint) if hint and all(size == 1 for size in hint) else ()
        partial = self.wanted(term, hint, settle=True)
        if partial is None:
            partial = (None,) * draw.pick(RANKS)
        pinned = self.pins.shapes.get(term.key)
        if pinned is not None and None not in pinned:
            partial = pinned
        sizes = self.size_range.for_rank(len(partial))
        shape = tuple(draw.pick(sizes) if size is None else size for size in partial)
        if math.prod(shape) > _MOST_ELEMENTS or len(shape) > _MOST_AXES:
            raise Conflict("the declared shapes are too large to test", [term])
        return shape

    def tensor(self, term: Argument, hint: Partial | None, role: str = "") -> SketchValue:
        """The value of a data operand, made if this is its first use."""
        if term.step and term not in self.tensors:
            self._build_step(term.step, {term.output: hint})
        elif term not in self.tensors:
            self.choose(term, lambda: self._leaf(term, hint, role))
        tensor = self.tensors[term]
        if tensor is None:
            raise Conflict("an absent value is needed", [term])
        return tensor

    def choose(self, term: Argument, make: Callable[[], T]) -> T:
        """Calls `make`, which records a constant, and again with contents that meet a condition.

        That saves starting over, as no other value depends on them yet.
        """
        if not (self.strict and self._open and term.is_named_number):
            return make()
        numbers, known = self.bindings.numbers, (dict(self.bindings.numbers), len(self.tensors))
        for tries_left in reversed(range(_TRIES_IN_PLACE)):
            unchecked, made = list(self._open), make()
            if len(self.tensors) != known[1] + 1 or self.unifier.postponed:
                break
            try:
                self._check_conditions(last=False)
                break
            except Conflict as conflict:
                own = numbers.keys() - known[0].keys()
                if not (tries_left and self._solved_for({term.key, *own}, conflict)):
                    raise
            del self.tensors[term]
            self._open = unchecked
            for name in own:
                del numbers[name]
            numbers.update({name: self.pins.values[name] for name in own & self.pins.values.keys()})
        return made

    def _solved_for(self, keys: set[Hashable], conflict: Conflict) -> bool:
        """Pin values under these keys that cure the conflict, or else leave the pins alone."""
        kept, self.pins = self.pins, Pins()
        try:
            is_solved = conflict.condition is not None and self._repair(self, conflict.condition)
        finally:
            found, self.pins = self.pins, kept
        if not (is_solved and found.values and found.only(keys)):
            return False
        kept.values.update(found.values)
        return True

    def _leaf(self, term: Argument, hint: Partial | None, role: str) -> None:
        dtype, shape = self.dtype(term), self.leaf_shape(term, hint)
        self.data_leaves.add(term)
        draw = self.decisions.at(term.key, "contents")
        role = "mask" if term in self.spelling.masks else role
        value = self.given(term, settle=True)
        pinned = self.pins.contents.get(term.key)
        if value is None and pinned is not None and pinned.shape == shape:
            value = pinned
        elif value is None and term.is_number:
            value = self.scalar(term, dtype, role)
        elif value is None and (term.is_constant or draw.chance(0.08)):
            style, rng = draw.pick(values.CONSTANT_STYLES), np.random.default_rng(draw.below(1000))
            style = "masked" if role == "mask" and draw.chance(0.5) else style
            value = values.fill(style, dtype, shape, rng, role, self.written_numbers)
        if value is None:
            self.record(term, SketchValue(dtype, shape, role=role))
            return
        data = values.convert(value, dtype)
        data = data if data.ndim else np.full(shape, data)
        self.record(term, SketchValue(dtype, data.shape, data, constant=True, role=role))

    def scalar(self, term: Argument, dtype: int, role: str) -> float:
        draw = self.decisions.at(term.key, "number")
        value: float = draw.pick(values.SCALARS)
        if draw.chance(0.2):
            value = (draw.below(4000) - 1500) / 512
        if role == "mask" and dtype in dtypes.FLOATING and draw.chance(0.4):
            return draw.pick((-1e4, -math.inf, dtypes.finite_range(dtype)[0]))
        if dtype in dtypes.INTEGER:
            value = math.ceil(abs(value) if dtypes.finite_range(dtype)[0] == 0 else value)
            value = value or (2 if role == "divisor" else 0)
        # A float attribute can hold these exactly.
        return float(np.float32(abs(value) if role == "positive" else value))

    def given(self, term: Argument, *, settle: bool = False) -> Any:
        """The contents that the rule or the solver has fixed, or None.

        With `settle`, names that a formula needs are settled now.
        """
        if term in self.tensors:
            tensor = self.tensors[term]
            return tensor and tensor.data
        if term.key in self.pins.values:
            return self.pins.values[term.key]
        if term.source:
            data = self.tensor(term.source, ()).data
            try:
                return term.derive(float(np.asarray(data).item())) if term.derive else data
            except (ZeroDivisionError, TypeError, ValueError):
                raise Conflict("a number cannot be written in this way", [term.source]) from None
        for formula in term.formulas:
            value = self._formula(term, formula, settle=settle)
            if value is not None and term.tolerance:
                step = self.decisions.at(term.key, "approx").pick((0, 0.99, -0.99))
                return np.add(value, step * term.tolerance)
            if value is not None:
                return value if term.variables else self._nearby(term, value)
        return next(iter(self._named(term)), None)

    def _named(self, term: Argument) -> list[Any]:
        """What the names of an attribute or a size stand for already."""
        return [self.bindings.numbers[v] for v in term.variables if v in self.bindings.numbers]

    def _nearby(self, term: Argument, number: Any) -> Any:
        """At times a neighbour of the number, if the matcher would take that for it."""
        dtype = isinstance(number, float) and (self.dtype(term) or dtypes.FLOAT32)
        if dtype not in dtypes.FLOATING:
            return number
        draw, step = self.decisions.at(term.key, "nearby"), number * dtypes.epsilon(dtype)
        near = [rounded_to(number + side * step, dtype) for side in (-0.7, 0.7)]
        near = [other for other in near if is_close(other, number, dtype)]
        return draw.pick(near) if near and draw.chance(0.15) else number

    def _formula(self, term: Argument, formula: Any, *, settle: bool) -> Any:
        draw = self.decisions.at(term.key, "formula")
        if isinstance(formula, tuple):
            fitted = self.unifier.fit(formula, None, draw)
            is_whole = self.unifier.length(formula) is not None and None not in fitted
            return list(fitted) if is_whole else None
        names = self.bindings.unbound(formula)
        if names and (not settle or names == [getattr(formula, "variable", None)]):
            return None
        for name in names:
            if name in self.spelling.terms and self.spelling.terms[name].step not in self._entered:
                self.tensor(self.spelling.terms[name], None)
        self.unifier.settle(formula, None, draw, term)
        try:
            return self.bindings.evaluate(formula)
        except UnknownError:
            why = f"the value at {formula.position} cannot be computed"
            raise Conflict(why, [term, *self.bindings.variables(formula)]) from None

    def record(self, term: Argument, tensor: SketchValue | None, value: Any = None) -> None:
        """Settle a term. `value` is what its names stand for, if not the tensor's contents."""
        self.tensors[term] = tensor
        if tensor and tensor.data is not None and term.tolerance:
            self.slack[tensor] = term.tolerance
        if value is None and term.formulas and tensor and tensor.data is not None:
            value = tensor.data.item() if tensor.data.size == 1 else tensor.data.tolist()
        try:
            for formula in term.formulas:
                if isinstance(formula, tuple):
                    self.unifier.bind(formula, np.ravel(value).tolist(), term)
                elif self.bindings.unbound(formula) == [getattr(formula, "variable", None)]:
                    self.unifier.equate(formula, value, term)
            if tensor:
                for items in term.shapes:
                    self.unifier.bind(items, tensor.shape, term)
        except Conflict:
            if self.strict:
                raise

    def is_absent(self, term: Argument) -> bool:
        """Whether to leave out an operand that every reader can do without."""
        if term in self.tensors:
            return self.tensors[term] is None
        if term.absent or term.key in self.presence:
            return term.absent or not self.presence[term.key]
        if not term.is_optional or term.key in self.pins.values:
            return False
        named = self._named(term)
        if named or any(not isinstance(f, c.Reference) for f in term.formulas):
            return bool(named) and named[0] is None
        if term.source or not (term.variables or term.wildcard):
            return False
        states = [self._need(step, name) for step, name in term.uses]
        if "needed" in states or not states:
            return False
        return "unknown" in states or not self.decisions.at(term.key, "present").chance(0.7)

    def _need(self, step: PlannedNode, name: str | int) -> str:
        schema = schema_of(step, self.opset)
        assert schema
        if slot := slot_of(schema, name):
            return "optional" if slot.optional else "needed"
        if name not in schema.attributes:
            return "unknown"
        return "needed" if schema.attributes[str(name)].required else "optional"

    def _build_step(self, step: PlannedNode, hints: dict[int, Partial | None]) -> None:
        self._entered.add(step)
        node = self._make_node(self, step, hints)
        self.nodes.append(node)
        for term, tensor in zip(step.outputs, node.outputs, strict=False):
            if tensor.dtype != self.dtype(term):
                self._retype(term, tensor.dtype)
            if min(tensor.shape, default=0) < 0 or math.prod(tensor.shape) > _MOST_ELEMENTS:
                raise Conflict(f"{step.op} gives a shape that cannot be tested", [step])
            if 0 in tensor.shape and not self.size_range.has_empties and self.strict:
                raise Conflict(f"{step.op} gives only empty tensors", [step])
            self.record(term, tensor)
        self._check_conditions(last=False)

    def _retype(self, term: Argument, dtype: int) -> None:
        """An attribute such as Cast's `to` has decided an output's type."""
        group = self.classes[term]
        if dtype in (group.declared if self.strict else group.valid):
            self.pins.types[group.key] = dtype
            if not any(t and self.classes.get(k) is group for k, t in self.tensors.items()):
                return
        raise Conflict(f"a value of type {dtypes.name_of(dtype)} does not suit its reader", [term])

    def _check_conditions(self, *, last: bool) -> None:
        self._open += self.unifier.postponed
        self.unifier.postponed.clear()
        for condition in list(self._open) if self.strict else ():
            if self.bindings.unbound(condition):
                if not last:
                    continue
                draw = self.decisions.at(condition.position, "settled")
                self.unifier.settle(condition, None, draw, self.spelling.roots[0])
            self._open.remove(condition)
            if not self.bindings.holds(condition):
                why = f"nothing satisfies the condition at {condition.position}"
                raise Conflict(why, self.bindings.variables(condition), condition)
