"""Turns a solved sketch into one of the rarer cases that show a rule's faults."""

from __future__ import annotations

import contextlib

import numpy as np

from rewrite_dsl.verification.generate.element_types import PORTABLE
from rewrite_dsl.verification.generate.operators.layout import replaced
from rewrite_dsl.verification.generate.plan import Impossible, Term
from rewrite_dsl.verification.generate.repair import Repair
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.solver import Solver
from rewrite_dsl.verification.generate.state import MARKED_SIZES, Conflict, Partial

_STRAYS = 4  # changes of shape to try, as the declarations refuse most


def twisted(sketch: Sketch, solver: Solver) -> Sketch:
    """Often the sketch itself, and always if the twist that was drawn cannot be built."""
    twists = (None, None, None, *(_at_an_edge, _marked, _stray) * 2, _near_miss)
    twist = sketch.genes.at("twist").pick(twists)
    try:
        return twist(sketch, solver) if twist else sketch
    except (Conflict, Impossible):
        return sketch


def _at_an_edge(sketch: Sketch, solver: Solver) -> Sketch:
    """Push one comparison to its limit, or make one side of an `or` hold."""
    repair = Repair(sketch)
    tests = [test for condition in sketch.plan.conditions for test in repair.tests(condition)]
    if tests and repair.satisfy(*sketch.genes.at("edge").pick(tests), edge=True):
        return solver.search(sketch.pins.copy(), 4)
    return sketch


def _marked(sketch: Sketch, solver: Solver) -> Sketch:
    """Give one or two dimensions a size of their own, by which to make them symbolic."""
    draw = sketch.genes.at("marked")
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
            sketch = solver.search(pins, 5)
    return sketch


def _stray(sketch: Sketch, solver: Solver) -> Sketch:
    """One input alone gains or loses a size or an axis, if the rule lets it.

    Proposals make inputs agree, which hides a rule that forgot to ask for that.
    """
    draw = sketch.genes.at("stray")
    shapes = {
        term: tensor.shape
        for term, tensor in sketch.tensors.items()
        if tensor and term in sketch.data_leaves and not term.is_number
    }
    for _ in range(_STRAYS if shapes else 0):
        term = draw.pick(list(shapes))
        shape = shapes[term]
        axis = draw.below(len(shape))
        size = shape[axis] if shape else 1
        kind = draw.pick(("alone", "alone", "others", "others", "longer", "shorter"))
        changed: dict[Term, Partial] = dict(shapes.items())
        if kind == "longer" or not shape:
            changed[term] = (draw.pick((1, 2)), *shape)
        elif kind == "shorter":
            changed[term] = shape[1:]
        elif kind == "alone" or size == 1:
            changed[term] = replaced(shape, axis, 2 if size == 1 else 1)
        else:
            for other in shapes.keys() - {term}:
                changed[other] = tuple(1 if s == size else s for s in shapes[other])
        pins = sketch.pins.copy()
        pins.shapes.update({term.key: shape for term, shape in changed.items()})
        with contextlib.suppress(Conflict):
            stray = solver.sketch(pins)
            stray.build()
            return stray
    return sketch


def _near_miss(sketch: Sketch, solver: Solver) -> Sketch:
    """The same graph with one thing that the rule does not allow."""
    draw, pins = sketch.genes.at("miss"), sketch.pins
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
        pins.shapes[term.key] = draw.pick(((1,) * 4, (1, *shape), (*shape[:-1], 1), (*shape, 1)))
    elif kind == "type" and term in sketch.classes:
        group = sketch.classes[term]
        pins.types[group.key] = draw.pick(
            sorted((group.valid - group.declared) & PORTABLE) or group.options
        )
    elif sketch.plan.steps:
        pins.opened[draw.pick(sketch.plan.steps).key] = True
    missed = solver.sketch(pins, strict=False)
    missed.build()
    return missed
