"""Turns a solved sketch into one of the rarer cases that show a rule's faults."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

import numpy as np

from rewrite_dsl.evaluation.tensor_arithmetic import OPERATORS, WRAPPING
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.boundaries import boundaries
from rewrite_dsl.verification.generate.element_types import PORTABLE
from rewrite_dsl.verification.generate.operators.layout import replaced
from rewrite_dsl.verification.generate.repair import Repair
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.solver import Solver
from rewrite_dsl.verification.generate.spelling import Argument, Impossible
from rewrite_dsl.verification.generate.state import MARKED_SIZES, Conflict, Partial
from rewrite_dsl.verification.generate.values import Shape

Variation = Callable[[Sketch, Solver], Sketch]
_SHAPES_TO_TRY = 4  # as the declarations refuse most
_LONGEST_AXIS = 70_000  # enough to pass the limit of a 16-bit type
_HIGHEST_RANK = 9
_LARGEST_SETTING = 4096  # for an attribute or a size, which may decide how much is allocated


def varied(variation: Variation, sketch: Sketch, solver: Solver) -> Sketch:
    """The sketch itself, if the variation cannot be built."""
    try:
        return variation(sketch, solver)
    except (Conflict, Impossible):
        return sketch


def _at_an_edge(sketch: Sketch, solver: Solver) -> Sketch:
    """Push one comparison to its limit, or make one side of an `or` or an `if` hold."""
    repair, draw = Repair(sketch), sketch.decisions.fresh
    tests = [test for condition in sketch.spelling.conditions for test in repair.tests(condition)]
    branches = boundaries(sketch.spelling.rule).tests
    tests += [test for x in branches for truth in (True, False) for test in repair.tests(x, truth)]
    if not tests:
        return _constant_at_a_boundary(sketch, solver)
    test, truth = draw.pick(tests)
    if (constants := _wrapping_constants(sketch, test)) and draw.chance(0.6):
        term, data = draw.pick(constants)
        low, high = dtypes.finite_range(dtypes.from_numpy(data.dtype))
        changed, pins = np.array(data), sketch.pins.copy()
        changed.flat[draw.below(data.size)] = draw.pick((low, low, high))
        pins.values[term.key] = changed
        return solver.search(pins, 3)
    if repair.satisfy(test, truth, edge=True):
        return solver.search(sketch.pins.copy(), 4)
    return sketch


def _wrapping_constants(sketch: Sketch, test: c.Expression) -> list[tuple[Argument, values.Array]]:
    """Integers that a test computes with: `abs(w) < 9` holds for the lowest, which wraps."""
    calls = (
        part
        for part in walk.expressions([test], sketch.spelling.rule.lets)
        if isinstance(part, c.Apply) and OPERATORS.get(part.function) in WRAPPING
    )
    names = dict.fromkeys(name for call in calls for name in sketch.bindings.variables(call))
    terms = (sketch.spelling.terms.get(name) for name in names if name.kind is c.Kind.CONST)
    leaves = ((t, sketch.tensors[t]) for t in terms if t and t in sketch.data_leaves)
    return [
        (term, leaf.data)
        for term, leaf in leaves
        if leaf and leaf.dtype in dtypes.INTEGER and leaf.data is not None and leaf.data.size
        if not leaf.role  # the lowest index or divisor only crashes the runtime
    ]


def _constant_at_a_boundary(sketch: Sketch, solver: Solver) -> Sketch:
    """Put a constant or an attribute, or one element of it, at or next to a number of the rule."""
    draw, numbers = sketch.decisions.fresh, boundaries(sketch.spelling.rule).numbers
    free = [
        (term, value.data)
        for term, value in sketch.tensors.items()
        if value and value.data is not None and value.data.size and value.data.dtype.kind in "iuf"
        if not (term.step or term.source)
        and all(isinstance(x, tuple) or sketch.bindings.variables(x) for x in term.formulas)
    ]
    if not (free and numbers):
        return sketch
    (term, data), number = draw.pick(free), draw.pick(numbers)
    is_setting = data.dtype.kind != "f" and term not in sketch.data_leaves
    if is_setting and abs(number) > _LARGEST_SETTING:
        return sketch
    near = values.around(number * draw.pick((1, 1, 1, -1)), dtypes.from_numpy(data.dtype))
    changed = np.array(data)
    changed.flat[slice(None) if draw.chance(0.3) else draw.below(data.size)] = draw.pick(list(near))
    if data.dtype == "d" and data.size == 1:
        changed = changed.astype("f").astype("d")  # as for any scalar, it may become an attribute
    pins = sketch.pins.copy()
    pins.values[term.key] = changed
    return solver.search(pins, 3) if np.isfinite(changed).all() else sketch


def _free_shapes(sketch: Sketch) -> dict[Argument, Shape]:
    return {
        term: value.shape
        for term, value in sketch.tensors.items()
        if value and term in sketch.data_leaves and not term.is_number
    }


def _size_at_a_boundary(sketch: Sketch, solver: Solver) -> Sketch:
    """Make one axis of an input as long as a number of the rule, or just longer."""
    draw, own = sketch.decisions.fresh, boundaries(sketch.spelling.rule)
    shapes = {term: shape for term, shape in _free_shapes(sketch).items() if shape}
    # Sizes up to 5 come up without help.
    sizes = own.counts(6, _LONGEST_AXIS)
    if not (shapes and sizes):
        return sketch
    term, size = draw.pick(list(shapes)), draw.pick(sizes)
    shape = shapes[term]
    axis = draw.pick((0, len(shape) - 1, *range(len(shape))))
    if math.prod(shape) * size > _LONGEST_AXIS // 4:
        shape = (1,) * len(shape)
    pins = sketch.pins.copy()
    pins.shapes[term.key] = replaced(shape, axis, size)
    return solver.search(pins, 5)


def _high_rank(sketch: Sketch, solver: Solver) -> Sketch:
    """Give an input rank 6, or a rank at or just past a number of the rule."""
    draw = sketch.decisions.fresh
    terms = [
        term
        for term in _free_shapes(sketch)
        if all(any(isinstance(item, c.Run) for item in items) for items in term.shapes)
    ]
    if not terms:
        return sketch
    term = draw.pick(terms)
    rank = draw.pick([6, 6, *boundaries(sketch.spelling.rule).counts(5, _HIGHEST_RANK)])
    pins = sketch.pins.copy()
    pins.shapes[term.key] = tuple(draw.pick((1, 2, 2)) for _ in range(rank))
    return solver.search(pins, 3)


def _symbolic_sizes(sketch: Sketch, solver: Solver) -> Sketch:
    """Give one or two dimensions a size of their own, by which to make them symbolic."""
    draw = sketch.decisions.fresh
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


def _one_input_disagrees(sketch: Sketch, solver: Solver) -> Sketch:
    """One input alone gains or loses a size or an axis, if the rule lets it.

    Proposals make inputs agree, which hides a rule that forgot to ask for that.
    """
    draw = sketch.decisions.fresh
    shapes = _free_shapes(sketch)
    for _ in range(_SHAPES_TO_TRY if shapes else 0):
        term = draw.pick(list(shapes))
        shape = shapes[term]
        axis = draw.below(len(shape))
        size = shape[axis] if shape else 1
        kind = draw.pick(("alone", "alone", "others", "others", "longer", "shorter"))
        changed: dict[Argument, Partial] = dict(shapes.items())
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
            changed_sketch = solver.sketch(pins)
            changed_sketch.build()
            return changed_sketch
    return sketch


def _near_miss(sketch: Sketch, solver: Solver) -> Sketch:
    """The same graph with one thing that the rule does not allow."""
    draw, pins = sketch.decisions.fresh, sketch.pins
    leaves = {t: v for t, v in sketch.tensors.items() if v and not t.step}
    fixed = [(t, v.data) for t, v in leaves.items() if v.data is not None and v.data.size]
    numbers = [(term, data) for term, data in fixed if data.dtype.kind in "if"]
    kind = draw.pick(("value", "value", "attribute", "shape", "type", "condition"))
    term = draw.pick(list(leaves)) if leaves else None
    if kind == "condition" and sketch.spelling.conditions:
        Repair(sketch).satisfy(draw.pick(sketch.spelling.conditions), False)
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
    elif sketch.spelling.steps:
        pins.opened[draw.pick(sketch.spelling.steps).key] = True
    missed = solver.sketch(pins, strict=False)
    missed.build()
    return missed


VARIATIONS: tuple[Variation | None, ...] = (
    *(None,) * 4,
    *(_at_an_edge, _symbolic_sizes, _one_input_disagrees) * 3,
    *(_size_at_a_boundary,) * 3,
    *(_constant_at_a_boundary,) * 2,
    *(_near_miss, _high_rank) * 2,
)
