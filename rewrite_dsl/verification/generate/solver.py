"""Repairs a sketch until it meets every declaration and condition of its rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import targets
from rewrite_dsl.runtime import installation
from rewrite_dsl.verification.generate.element_types import (
    TypeClass,
    opsets_of,
    runs_at,
    type_classes,
    unserved,
)
from rewrite_dsl.verification.generate.facts import Facts
from rewrite_dsl.verification.generate.genes import Genes, Stream
from rewrite_dsl.verification.generate.operators import make_node
from rewrite_dsl.verification.generate.plan import Alternative, Impossible, Plan, Step, Term
from rewrite_dsl.verification.generate.repair import Repair
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.state import Conflict, Pins, Repaired, Scale

ATTEMPTS = 40
_RESTART_AFTER = 9  # conflicts of one kind
_HOPELESS_AFTER = 2 * _RESTART_AFTER + 2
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


def outline(rule: c.Rule, genes: Genes, focus: Focus) -> Outline:
    plan = Plan(rule, genes, focus.alternatives)
    draw = genes.at(rule, "outline")
    clause = draw.pick(focus.clauses or range(len(rule.replacements)))
    is_vendor = not all(
        targets.allows(targets.DEFAULT, op) for op in rule.replacements[clause].operators
    )
    target = targets.WIDEST if draw.chance(0.9 if is_vendor else 0.3) else targets.DEFAULT
    if not _opsets_allowed(plan, target):
        target = targets.DEFAULT if target == targets.WIDEST else targets.WIDEST
    opset = _opset(plan, clause, target, draw)
    scale = Scale.draw(draw)
    unwritable = unserved(rule.replacements[clause].operators, opset)
    return Outline(plan, opset, target, type_classes(plan, opset, unwritable), scale)


def _opsets_allowed(plan: Plan, target: str) -> list[int]:
    """Those that meet the conditions on nothing but the opset and the target."""
    variables = Facts(plan, installation.opsets()[-1], target).variables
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
            runs_at(op, opset) if "." not in op else targets.allows(target, op)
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

    def sketch(self, pins: Pins, *, strict: bool = True) -> Sketch:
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
            lambda sketch, condition: Repair(sketch).satisfy(condition),
            strict=strict,
        )

    def search(self, pins: Pins, attempts: int) -> Sketch:
        """Raises `Impossible`, with the conflict that came up most."""
        seen: Counter[Hashable] = Counter()
        reasons: Counter[str] = Counter()
        for _ in range(attempts):
            sketch = self.sketch(pins)
            try:
                sketch.build()
                return sketch
            except Conflict as conflict:
                if conflict.condition and not any(map(sketch.plan.binds, conflict.blamed)):
                    raise Impossible(str(conflict)) from None  # only another spelling can help
                reasons[str(conflict)] += 2 if conflict.condition else 1
                kind = conflict.condition.position if conflict.condition else conflict.blamed[0]
                seen[kind] += 1
                if seen[kind] > _HOPELESS_AFTER:
                    break
                repeats = (seen[kind] - 1) % _RESTART_AFTER
                repairs = conflict.condition is not None and repeats % 4 < 3 and repeats < 8
                if isinstance(conflict, Repaired) and repeats < 2:
                    continue
                if not (
                    conflict.condition and repairs and Repair(sketch).satisfy(conflict.condition)
                ):
                    self._redraw(sketch, conflict, repeats)
        raise Impossible(reasons.most_common(1)[0][0])

    def _redraw(self, sketch: Sketch, conflict: Conflict, repeats: int) -> None:
        """Forget decisions near the conflict, and further from it each time that it returns."""
        restart = repeats == _RESTART_AFTER - 1
        near = rim = dict.fromkeys(conflict.blamed)
        for _ in range(2 * len(sketch.plan.steps) + 2 if restart else 1 + repeats // 2):
            rim = {n: None for part in rim for n in _neighbours(part, sketch) if n not in near}
            near = near | rim
        for part in near:
            if restart or self._random.random() < (0.75 if part in conflict.blamed else 0.5):
                keys = [part if isinstance(part, c.Variable) else part.key]
                if part in sketch.classes and (restart or self._random.random() < 0.4):
                    keys.append(sketch.classes[part].key)
                for key in keys:
                    self._genes.forget(key)
                    sketch.pins.forget(key)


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
