"""Repairs a sketch until it meets every declaration and condition of its rule."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from rewrite_dsl.analysis import schemas
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.verify.generate.element_types import (
    OPSETS,
    PORTABLE,
    TypeClass,
    opsets_of,
    runs_at,
    type_classes,
)
from rewrite_dsl.verify.generate.facts import Facts
from rewrite_dsl.verify.generate.genes import Genes, Stream
from rewrite_dsl.verify.generate.operators import make_node
from rewrite_dsl.verify.generate.operators.layout import replaced
from rewrite_dsl.verify.generate.plan import Alternative, Impossible, Plan, Step, Term
from rewrite_dsl.verify.generate.repair import Repair
from rewrite_dsl.verify.generate.sketch import Sketch
from rewrite_dsl.verify.generate.state import MARKED_SIZES, Conflict, Pins, Scale

ATTEMPTS = 40
_RESTART_AFTER = 9  # conflicts of one kind
Part = Term | Step | c.Variable


@dataclass(frozen=True)
class Focus:
    """What no case has exercised yet."""

    alternatives: Collection[Alternative] = ()
    clauses: tuple[int, ...] = ()


@dataclass(frozen=True)
class Outline:
    """The decisions that solving leaves alone, so that it cannot bias them."""

    plan: Plan
    opset: int
    target: str
    classes: dict[Hashable, TypeClass]
    scale: Scale
    twist: str  # "", "edge", "marked" or "miss"


def outline(rule: c.Rule, genes: Genes, focus: Focus) -> Outline:
    plan = Plan(rule, genes, focus.alternatives)
    draw = genes.at(rule, "outline")
    clause = draw.pick(focus.clauses or range(len(rule.replacements)))
    is_vendor = any(op.startswith(schemas.VENDOR) for op in rule.replacements[clause].operators)
    target = "ort" if draw.chance(0.9 if is_vendor else 0.3) else "onnx"
    if not _opsets_allowed(plan, target):
        target = "onnx" if target == "ort" else "ort"
    opset = _opset(plan, clause, target, draw)
    scale = Scale.draw(draw)
    twist = draw.pick(("", "", "", "", "edge", "edge", "marked", "marked", "miss"))
    return Outline(plan, opset, target, type_classes(plan, opset), scale, twist)


def _opsets_allowed(plan: Plan, target: str) -> list[int]:
    """Those that meet the conditions on nothing but the opset and the target."""
    variables = Facts(plan, OPSETS[-1], target).variables
    settings = [condition for condition in plan.conditions if not variables(condition)]
    return [
        n
        for n in opsets_of(plan)
        if not settings or all(map(Facts(plan, n, target).holds, settings))
    ]


def _opset(plan: Plan, clause: int, target: str, draw: Stream) -> int:
    """Mostly an opset where this `rewrite` clause is the first that can be written."""

    def writable(replacement: c.Replacement, opset: int) -> bool:
        return all(
            runs_at(op, opset)
            if "." not in op
            else target == "ort" or not op.startswith(schemas.VENDOR)
            for op in replacement.operators
        )

    *earlier, own = plan.rule.replacements[: clause + 1]
    possible = (_opsets_allowed(plan, target) or opsets_of(plan))[::-1]
    suited = [opset for opset in possible if writable(own, opset)] or possible
    first = [opset for opset in suited if not any(writable(r, opset) for r in earlier)] or suited
    return draw.pick(draw.pick((first,) * 13 + (suited, suited, possible)))


class Solver:
    def __init__(self, outline: Outline, genes: Genes) -> None:
        self._outline, self._genes, self._random = outline, genes, genes.random

    def solve(self, attempts: int = ATTEMPTS) -> Sketch:
        """Raises `Impossible`, with the conflict that came up most."""
        sketch = self._search(Pins(), attempts)
        twists = {"edge": self._at_an_edge, "marked": self._marked, "miss": self._near_miss}
        twist = twists.get(self._outline.twist)
        try:
            return twist(sketch) if twist else sketch
        except (Conflict, Impossible):
            return sketch

    def _sketch(self, pins: Pins, *, strict: bool = True) -> Sketch:
        o = self._outline
        return Sketch(
            o.plan,
            o.opset,
            o.target,
            o.classes,
            o.scale,
            self._genes,
            pins,
            make_node,
            strict=strict,
        )

    def _search(self, pins: Pins, attempts: int) -> Sketch:
        seen: Counter[Hashable] = Counter()
        reasons: Counter[str] = Counter()
        for _ in range(attempts):
            sketch = self._sketch(pins)
            try:
                sketch.build()
                return sketch
            except Conflict as conflict:
                reasons[str(conflict)] += 2 if conflict.condition else 1
                kind = conflict.condition.position if conflict.condition else conflict.blamed[0]
                seen[kind] += 1
                repeats = (seen[kind] - 1) % _RESTART_AFTER
                repairs = conflict.condition is not None and repeats % 4 < 3 and repeats < 8
                if not (
                    conflict.condition and repairs and Repair(sketch).satisfy(conflict.condition)
                ):
                    self._redraw(sketch, conflict, repeats)
        raise Impossible(reasons.most_common(1)[0][0])

    def _redraw(self, sketch: Sketch, conflict: Conflict, repeats: int) -> None:
        """Forget decisions near the conflict, and further from it each time that it returns."""
        restart = repeats == _RESTART_AFTER - 1
        near = dict.fromkeys(conflict.blamed)
        for _ in range(2 * len(sketch.plan.steps) + 2 if restart else 1 + repeats // 2):
            near.update(dict.fromkeys([n for part in near for n in _neighbours(part, sketch)]))
        for part in near:
            if restart or self._random.random() < (0.75 if part in conflict.blamed else 0.5):
                keys = [part if isinstance(part, c.Variable) else part.key]
                if part in sketch.classes and (restart or self._random.random() < 0.4):
                    keys.append(sketch.classes[part].key)
                for key in keys:
                    self._genes.forget(key)
                    sketch.pins.forget(key)

    def _at_an_edge(self, sketch: Sketch) -> Sketch:
        """Push one comparison to its limit, or make one side of an `or` hold."""
        repair = Repair(sketch)
        tests = [test for condition in sketch.plan.conditions for test in repair.tests(condition)]
        if tests and repair.satisfy(*self._genes.at("edge").pick(tests), edge=True):
            return self._search(sketch.pins.copy(), 4)
        return sketch

    def _marked(self, sketch: Sketch) -> Sketch:
        """Give one or two dimensions a size of their own, by which to make them symbolic."""
        draw = self._genes.at("marked")
        for size in MARKED_SIZES[: draw.pick((1, 1, 2))]:
            inputs = [
                (term, t)
                for term, t in sketch.tensors.items()
                if t and not t.node and t.data is None and t.shape
            ]
            if not inputs:
                break
            term, tensor = draw.pick(inputs[:1] * len(inputs) + inputs)
            rank = len(tensor.shape)
            # Exporters leave the batch and the length open, and seldom a width.
            axis = draw.pick([0, *range(rank - 1), *range(rank - 1), *range(rank)])
            pins = sketch.pins.copy()
            pins.shapes[term.key] = replaced(tensor.shape, axis, size)
            with contextlib.suppress(Impossible):
                sketch = self._search(pins, 5)
        return sketch

    def _near_miss(self, sketch: Sketch) -> Sketch:
        """The same graph with one thing that the rule does not allow."""
        draw, pins = self._genes.at("miss"), sketch.pins
        leaves = {t: v for t, v in sketch.tensors.items() if v and not t.step}
        fixed = [(t, v.data) for t, v in leaves.items() if v.data is not None and v.data.size]
        numbers = [(term, data) for term, data in fixed if data.dtype.kind in "if"]
        kind = draw.pick(("value", "value", "attribute", "shape", "type", "condition"))
        term = draw.pick(list(leaves)) if leaves else None
        if kind == "condition" and sketch.plan.conditions:
            Repair(sketch).satisfy(draw.pick(sketch.plan.conditions), False)
        elif kind == "value" and numbers:
            term, data = draw.pick(numbers)
            changed = np.array(data).ravel()
            at = draw.below(changed.size)
            if data.dtype.kind == "f":
                changed[at] = changed[at] * draw.pick((1.01, -1, 2)) or 1e-4
            elif data.ndim == 0 and data in (0, 1):
                changed[at] = 1 - data  # it may be a flag
            else:
                changed[at] += 1 if changed[at] < 2 else -1
            pins.values[term.key] = changed.reshape(data.shape)
        elif kind == "shape" and term:
            shape = leaves[term].shape
            pins.shapes[term.key] = draw.pick(
                ((1,) * 4, (1, *shape), (*shape[:-1], 1), (*shape, 1))
            )
        elif kind == "type" and term in sketch.classes:
            group = sketch.classes[term]
            pins.types[group.key] = draw.pick(
                sorted((group.valid - group.declared) & PORTABLE) or group.options
            )
        elif sketch.plan.steps:
            pins.opened[draw.pick(sketch.plan.steps).key] = True
        missed = self._sketch(pins, strict=False)
        missed.build()
        return missed


def _neighbours(part: Part, sketch: Sketch) -> Iterator[Part]:
    plan = sketch.plan
    if isinstance(part, Step):
        yield from (*part.operands.values(), *part.outputs)
    elif isinstance(part, Term):
        yield from filter(None, (part.step, part.inverse_of))
        yield from (step for step, _ in part.uses)
    else:
        terms = [plan.terms.get(part), sketch.unifier.binders.get(part), *plan.runs.get(part, ())]
        for term in filter(None, terms):
            yield term
            # An operand's contents are proposed by its node, and a result is made by one.
            yield from [term.step] if term.step else (step for step, _ in term.uses)
    # Names are pinned apart from the terms that they stand in.
    for term in (
        [part]
        if isinstance(part, Term)
        else part.operands.values()
        if isinstance(part, Step)
        else ()
    ):
        yield from (name for v in term.variables for name in (v, *walk.dimensions(v)))
        for formula in term.formulas:
            for item in formula if isinstance(formula, tuple) else (formula,):
                if isinstance(item, c.Reference | c.Run) and item.variable:
                    yield item.variable
