"""One node in the making: all that a proposal in `operators/` may ask and say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rewrite_dsl.analysis import operands
from rewrite_dsl.language import checked as c
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.conditions import wants_unknowns
from rewrite_dsl.verification.generate.decisions import Chooser
from rewrite_dsl.verification.generate.element_types import schema_of, slot_of
from rewrite_dsl.verification.generate.nodes import SketchNode, SketchValue
from rewrite_dsl.verification.generate.sketch import RANKS, Sketch
from rewrite_dsl.verification.generate.spelling import Argument, PlannedNode
from rewrite_dsl.verification.generate.state import Conflict, Partial, Repaired
from rewrite_dsl.verification.generate.values import Shape

Name = str | int  # an operand's name, or its place among the variadic inputs
_NEGATIVE_AXES_SINCE = 11


class NodeDraft:
    """Whatever is asked for, the answer is the operand that the node really got.

    So a proposal counts only where the rule leaves the operand open, and an operand that is
    absent, or that this opset lacks, answers with its default.
    """

    def __init__(self, sketch: Sketch, step: PlannedNode, hints: dict[int, Partial | None]) -> None:
        schema = schema_of(step, sketch.opset)
        assert schema
        self.sketch, self.step, self.schema = sketch, step, schema
        self.op, self.opset = step.op, sketch.opset
        self.node = SketchNode(step, schema)
        self.answers: dict[Name, Any] = {}
        self.draw = sketch.decisions.at(step.key)
        self.pick, self.chance, self.between = self.draw.pick, self.draw.chance, self.draw.between
        self.empties = sketch.size_range.has_empties
        self.variadic = [name for name in step.operands if isinstance(name, int)]
        self.outputs = max(len(step.outputs), sum(not slot.optional for slot in schema.outputs))
        self._hints = hints
        self._terms = dict(step.operands)
        self._singled_out = self._single_out_attributes()

    def _single_out_attributes(self) -> list[str]:
        """At times `**attrs` holds just one or two attributes, as others can hide their effect."""
        attrs, attributes = self.step.attrs, self.schema.attributes
        free = [n for n, a in attributes.items() if not a.required and n not in self.step.operands]
        if not attrs or not free:
            return []
        draw = self.sketch.decisions.at(attrs, "alone or in pairs")
        chosen = [draw.pick(free) for _ in range(draw.pick((1, 2, 0, 0, 0, 0)))]
        for name in free if chosen else ():
            self.sketch.presence.setdefault((attrs, name), name in chosen)
        return chosen

    # What the reader wants, and what the rule has fixed already.

    @property
    def want(self) -> Partial | None:
        """The shape to aim for. It grows more exact as inputs bind the names in it."""
        return self.want_of(0)

    def want_of(self, output: int) -> Partial | None:
        return self.sketch.wanted(self.step.outputs[output], self._hints.get(output))

    def aim(self, shape: Partial) -> None:
        """Narrow `want`, so that other values that are declared with the same names follow."""
        self._hints = {**self._hints, 0: shape}
        self.want_of(0)

    def peek(self, name: Name) -> Partial | None:
        """What is known of an input's shape before it is asked for."""
        term = self.term(name)
        return self.sketch.wanted(term, None) if term else None

    def peek_ranked(self, name: Name) -> Partial | None:
        """The same, but None if a hint could still give the input another rank."""
        term, sketch = self.term(name), self.sketch
        if term and term not in sketch.tensors and term.key not in sketch.pins.shapes:
            ranks = [sketch.unifier.length(items, hoped=True) for items in term.shapes]
            if all(rank is None for rank in ranks):
                return None
        return self.peek(name)

    def given(self, name: Name) -> Any:
        """An operand's value, if that is fixed already."""
        term = self.term(name)
        value = self.sketch.given(term) if term else None
        return value.tolist() if isinstance(value, np.ndarray) else value

    def length(self, *names: str) -> int | None:
        """How long the rule makes any of these lists."""
        for name in names:
            term, given = self.term(name), self.given(name)
            if isinstance(given, list | tuple):
                return len(given)
            if term and term.has_kind(c.Kind.SCALAR):
                return 1
            for formula in term.formulas if term else ():
                if isinstance(formula, tuple):
                    return self.sketch.unifier.length(formula)
                if given is not None:
                    return 1
            if (shape := self.peek(name)) and shape[0] is not None:
                return shape[0]
        return None

    def has(self, name: Name) -> bool:
        """Whether the node gets this operand."""
        term = self.term(name)
        return term is not None and self._in_schema(name) and not self.sketch.is_absent(term)

    def dtype(self, name: Name) -> int:
        slot = slot_of(self.schema, name)
        return self.sketch.dtype((self.step, slot.type)) if slot else 0

    def term(self, name: Name) -> Argument | None:
        if name not in self._terms and name in self.schema.attributes:
            attrs = self.step.attrs
            if attrs or self.step.key in self.sketch.pins.opened:
                # Nodes that share `**attrs` share each of them.
                shared = self.sketch.bindings.attributes.setdefault(attrs or self.step, {})
                key = (attrs or self.step.key, name)
                term = Argument(key, wildcard=True, uses=[(self.step, name)])
                self._terms[name] = shared.setdefault(str(name), term)
        return self._terms.get(name)

    def _in_schema(self, name: Name) -> bool:
        return slot_of(self.schema, name) is not None or name in self.schema.attributes

    # Random material.

    def size(self, least: int = 0) -> int:
        return max(least, self.pick(self.sketch.size_range.sizes))

    def rank(self, least: int = 0, most: int = 5) -> int:
        return self.pick([rank for rank in RANKS if least <= rank <= most] or [least])

    def any_shape(self, least: int = 0, most: int = 5) -> Partial:
        return (None,) * self.rank(least, most)

    def spelled(self, axis: int, rank: int) -> int:
        """An axis, counted from either end."""
        return axis - rank if self.opset >= _NEGATIVE_AXES_SINCE and self.chance(0.4) else axis

    def fail(self, why: str) -> Conflict:
        return Conflict(f"{self.op} {why}", [self.step])

    def needs(self, name: Name, shape: Partial, why: str) -> Conflict:
        """For an input that was made too early to take a hint: the next sketch gives it `shape`."""
        self.sketch.pins.shapes[self.step.operands[name].key] = shape
        return Repaired(f"{self.op} {why}", [self.step])

    # Operands.

    def tensor(
        self, name: Name, like: Partial | None = None, role: str = "", least: int = 0
    ) -> Shape:
        """The shape of a data input, which is `like` if it can be, with rank `least` or more."""
        term = self.term(name)
        if name in self.schema.attributes and not slot_of(self.schema, name):
            self.number(str(name), values.SCALARS)
        elif term and self.has(name):
            if least and (like is None or len(like) < least):
                like = self.any_shape(least)
            self.node.operands[name] = tensor = self.sketch.tensor(term, like, role)
            self.answers[name] = tensor.shape
            if tensor.items is not None:
                raise self.fail("takes no sequence")
            if len(tensor.shape) < least:
                raise self.fail(f"needs an input of rank {least} or more")
            return tensor.shape
        else:
            self.operand(name, lambda: None)
        return ()

    def number(self, name: str, options: Sequence[Any], default: Any = None) -> Any:
        if name in self._singled_out:
            options = [x for x in options if x != self.schema.attributes[name].default] or options
        value = self.operand(name, lambda: self.pick(options), default)
        return value[0] if isinstance(value, list) and len(value) == 1 else value

    def ints(self, name: str, propose: Callable[[], Any], default: Any = None) -> list[Any]:
        """A list operand; empty if it is absent and has no default."""
        value = self.operand(name, propose, default, listed=True)
        return [] if value is None else np.ravel(value).tolist()

    def add_required(self, name: str, value: Any) -> None:
        """Write an attribute that the node cannot do without, even if the rule does not name it."""
        if name in self.schema.attributes and self.number(name, [value]) is None:
            self.node.operands[name] = self._constant(name, value)

    def array(self, name: Name, like: Partial, element: Callable[[tuple[int, ...]], Any]) -> Shape:
        """An input whose contents must be valid, such as indices, made element by element."""
        term = self.term(name)
        if term is None or term.step or term in self.sketch.tensors or not self.has(name):
            return self.tensor(name, like, "index")
        shape = self.sketch.leaf_shape(term, like)
        self.operand(name, lambda: np.reshape([element(at) for at in np.ndindex(shape)], shape))
        return self.node.operands[name].shape if name in self.node.operands else ()

    def axis(self, rank: int, name: str = "axis", prefer: int | None = None) -> int:
        """An axis of a tensor of this rank, from 0."""

        def propose() -> int:
            likely = prefer is not None and self.chance(0.9)
            return self.spelled(
                prefer if likely and prefer is not None else self.between(0, rank - 1), rank
            )

        axis = self.operand(name, propose, respell=rank)
        if axis is None or np.size(axis) != 1 or not -rank <= np.ravel(axis)[0] < rank:
            raise self.fail("has an axis out of range")
        return int(np.ravel(axis)[0]) % rank

    def axes(
        self,
        rank: int,
        count: int | None = None,
        among: Sequence[int] | None = None,
        default: Any = None,
    ) -> list[int]:
        """Distinct axes of a tensor of this rank, from 0."""
        pool = range(rank) if among is None else among

        def propose() -> list[int]:
            how_many = self.length("axes") or count
            if how_many is None:
                how_many = (
                    0 if self.chance(0.04) else min(len(pool), self.pick((1, 1, 1, 2, 2, 3, 5)))
                )
            chosen = self.draw.shuffled(pool[::-1])[:how_many]
            chosen = chosen if self.chance(0.4) else sorted(chosen)
            return [self.spelled(axis, rank) for axis in chosen]

        value = self.operand("axes", propose, default, listed=True, respell=rank)
        axes = [] if value is None else np.ravel(value).tolist()
        if not all(-rank <= a < rank for a in axes) or len({a % rank for a in axes}) < len(axes):
            raise self.fail("has axes out of range, or twice")
        return [int(axis) % rank for axis in axes]

    def operand(
        self,
        name: Name,
        propose: Callable[[], Any],
        default: Any = None,
        *,
        listed: bool = False,
        respell: int = 0,
    ) -> Any:
        """An attribute, or an input whose contents matter. `respell` is the rank, for axes."""
        if name in self.answers:
            return self.answers[name]
        attribute = self.schema.attributes.get(str(name))
        term = self.term(name)
        if default is None and isinstance(name, str):
            default = self.node.default(name)
        if (
            term is None
            and attribute
            and (usual := operands.fixed_default(self.op, str(name))) not in (None, default)
        ):
            # An operand that the pattern does not name has the newest opset's default.
            self.node.operands[name], self.answers[name] = self._constant(name, usual), usual
            return usual
        draw = self.sketch.decisions.at(self.step.key, f"spelling of {name}")
        if term and self.has(name):
            value = self._present(name, term, propose, listed)
            if value is None and term not in self.sketch.tensors:
                self.sketch.record(term, None)
            elif term.formulas and not term.step:
                self._respell(name, value, default, respell, draw)
        else:
            value = default
            if term and term not in self.sketch.tensors:
                self.sketch.record(term, None, default)
            if attribute and default not in (None, []) and (attribute.required or draw.chance(0.1)):
                self.node.operands[name] = self._constant(name, default)
        self.answers[name] = value
        return value

    def _present(self, name: Name, term: Argument, propose: Callable[[], Any], listed: bool) -> Any:
        sketch = self.sketch
        if term.step or term in sketch.tensors:
            if term not in sketch.tensors:
                sketch.hoped[term] = propose()
            tensor = sketch.tensor(term, np.shape(sketch.hoped.get(term, 0)))
            if tensor.data is None:
                self._fix_contents(tensor, propose())
            assert tensor.data is not None
            self.node.operands[name] = tensor
            return tensor.data.tolist()
        return sketch.choose(term, lambda: self._fresh(name, term, propose, listed))

    def _fresh(self, name: Name, term: Argument, propose: Callable[[], Any], listed: bool) -> Any:
        sketch = self.sketch
        value = sketch.given(term, settle=True)
        if value is None:
            value = self._conforming(term, propose)
        elif np.ndim(value) == 0 and not term.is_number:
            value = np.full(np.shape(propose()), value)
        if value is None:
            return None
        if listed and np.ndim(value) == 0:
            value = [value]
        tensor = self.node.operands[name] = self._constant(name, value)
        fed = self.dtype(name) and not term.is_constant and term.key not in sketch.pins.values
        often = 0.6 if wants_unknowns(sketch.spelling.rule) else 0.05
        tensor.constant = not (fed and sketch.decisions.at(term.key, "fed").chance(often))
        assert tensor.data is not None
        sketch.record(term, tensor, tensor.data.tolist())
        return tensor.data.tolist()

    def _conforming(self, term: Argument, propose: Callable[[], Any]) -> Any:
        """A proposal, with the elements that a list pattern fixes put in."""
        value = propose()
        for formula in term.formulas:
            if isinstance(formula, tuple) and value is not None:
                draw = self.sketch.decisions.at(term.key, "formula")
                fitted = self.sketch.unifier.fit(formula, np.ravel(value).tolist(), draw, term)
                value = [1 if item is None else item for item in fitted]
        return value

    def _fix_contents(self, tensor: SketchValue, proposal: Any) -> None:
        if tensor.node is None and np.shape(proposal) == tensor.shape:
            tensor.data = values.convert(proposal, tensor.dtype)
        elif tensor.node is None:
            tensor.data = values.convert(np.ones(tensor.shape), tensor.dtype)
        else:
            for operand in (
                tensor.node.inputs() if tensor.node.step.op not in traits.READS_SHAPE else ()
            ):
                if operand and operand.data is None:
                    self._fix_contents(operand, proposal)
            try:
                results = tensor.node.run(self.opset, len(tensor.node.outputs))
            except RunFailure as failure:
                raise self.fail(f"has an operand that cannot be computed: {failure}") from None
            tensor.data = results[tensor.node.outputs.index(tensor)]

    def _respell(self, name: Name, value: Any, default: Any, rank: int, draw: Chooser) -> None:
        """Leave out what equals its default, or count an axis from the other end."""
        slot, attribute = slot_of(self.schema, name), self.schema.attributes.get(str(name))
        optional = slot.optional if slot else attribute is not None and not attribute.required
        if optional and default is not None and np.array_equal(value, default) and draw.chance(0.5):
            del self.node.operands[name]
        elif rank and self.opset >= _NEGATIVE_AXES_SINCE and draw.chance(0.2):
            axes = np.asarray(value)
            self.node.operands[name] = self._constant(
                name, np.where(axes < 0, axes + rank, axes - rank)
            )

    def _constant(self, name: Name, value: Any) -> SketchValue:
        dtype = self.dtype(name)
        data = values.convert(value, dtype) if dtype else np.asarray(value)
        if not dtype and not isinstance(value, np.ndarray) and data.dtype.kind == "f":
            data = data.astype("f") if data.size else data.astype(np.int64)
        return SketchValue(
            dtype or (data.dtype.kind != "U" and dtypes.from_numpy(data.dtype)),
            data.shape,
            data,
            constant=True,
        )
