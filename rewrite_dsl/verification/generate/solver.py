"""Repairs a sketch until it meets every declaration and condition of its rule."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.runtime import installation
from rewrite_dsl.verification.generate import destinations
from rewrite_dsl.verification.generate.bindings import Bindings, closed_value
from rewrite_dsl.verification.generate.boundaries import boundaries
from rewrite_dsl.verification.generate.clauses import leading_to
from rewrite_dsl.verification.generate.conditions import testable
from rewrite_dsl.verification.generate.decisions import Chooser, Decisions
from rewrite_dsl.verification.generate.element_types import (
    opsets_of,
    runs_at,
    type_classes,
    unserved,
)
from rewrite_dsl.verification.generate.operators import make_node
from rewrite_dsl.verification.generate.repair import Repair
from rewrite_dsl.verification.generate.sketch import Premises, Sketch
from rewrite_dsl.verification.generate.spelling import (
    Alternative,
    Argument,
    Draws,
    Impossible,
    PlannedNode,
    Spelling,
)
from rewrite_dsl.verification.generate.state import Conflict, Pins, Repaired, SizeRange
from rewrite_dsl.verification.instances.instance import NoInstance

_ATTEMPTS = 40
_FEW_ATTEMPTS = 4
_LONGEST_RUN = 70
_SPELLINGS = 8
_RESTART_AFTER = 9  # conflicts of one kind
_HOPELESS_AFTER = 2 * _RESTART_AFTER + 2
Part = Argument | PlannedNode | c.Variable


@dataclass(frozen=True)
class Opset:
    number: int


# An alternative, a `rewrite` clause by its number, or an opset, that no case has exercised yet.
Focus = Alternative | int | Opset | None


def premises(rule: c.Rule, decisions: Decisions, focus: Focus) -> Premises:
    spelling = _spelling(rule, decisions, focus if isinstance(focus, tuple) else None)
    rule = spelling.rule
    draw = decisions.at(rule, "premises")
    clause = focus if isinstance(focus, int) else draw.below(len(rule.replacements))
    spelling.conditions += leading_to(clause, rule, draw)
    names = destinations.preferred(rule, clause, draw)
    target = next((name for name in names if _opsets_allowed(spelling, name)), names[0])
    opset = focus.number if isinstance(focus, Opset) else _opset(spelling, clause, target, draw)
    if isinstance(focus, Opset) and opset not in _opsets_allowed(spelling, target):
        raise Impossible(f"opset {opset} does not suit it")
    size_range = SizeRange.draw(draw)
    unwritable = unserved(rule.replacements[clause].operators, opset)
    classes = type_classes(spelling, opset, unwritable)
    if target not in destinations.RUN_AS_WRITTEN:
        classes = destinations.widened(classes, rule, target)
    return Premises(spelling, opset, target, classes, size_range)


def _spelling(rule: c.Rule, decisions: Decisions, sought: Alternative | None) -> Spelling:
    """Drawn again until the conditions on the lengths of its runs hold."""
    long_runs, found = (5, 9, 17, *boundaries(rule).counts(4, _LONGEST_RUN)), None
    for attempt in range(_SPELLINGS):
        with contextlib.suppress(NoInstance):
            found = Spelling(rule, Draws(decisions, sought, long_runs, attempt))
            if not found.runs or _may_hold(found.rule):
                break
    if found is None:
        raise Impossible("its runs were never drawn with the same length")
    return found


@lru_cache(maxsize=64)
def _may_hold(rule: c.Rule) -> bool:
    for condition in testable(rule, rule):
        with contextlib.suppress(UnknownError):
            if closed_value(condition, rule) is False:
                return False
    return True


def _opsets_allowed(spelling: Spelling, target: str) -> list[int]:
    """Those that meet the conditions on nothing but the opset and the target."""
    variables = Bindings(spelling, installation.opsets()[-1], target).variables
    settings = [condition for condition in spelling.conditions if not variables(condition)]
    return [
        n
        for n in opsets_of(spelling)
        if not settings or all(map(Bindings(spelling, n, target).holds, settings))
    ]


def _opset(spelling: Spelling, clause: int, target: str, draw: Chooser) -> int:
    """Mostly an opset where this `rewrite` clause is the first that can be written."""
    mentions = destinations.trial_target(target, spelling.rule.declarations).mentions

    def writable(replacement: c.Replacement, opset: int) -> bool:
        return all(
            runs_at(op, opset) if "." not in op else mentions(op) for op in replacement.operators
        )

    *earlier, own = spelling.rule.replacements[: clause + 1]
    earlier = [replacement for replacement in earlier if not replacement.condition]
    possible = (_opsets_allowed(spelling, target) or opsets_of(spelling))[::-1]
    suited = [opset for opset in possible if writable(own, opset)] or possible
    first = [opset for opset in suited if not any(writable(r, opset) for r in earlier)] or suited
    return draw.pick(draw.pick((first,) * 13 + (suited, suited, possible)))


def _repair(sketch: Sketch, condition: c.Expression) -> bool:
    return Repair(sketch).satisfy(condition)


class Solver:
    def __init__(self, premises: Premises, decisions: Decisions) -> None:
        self.premises, self._decisions, self._choose = premises, decisions, decisions.fresh

    def sketch(self, pins: Pins, *, strict: bool = True) -> Sketch:
        return Sketch(self.premises, self._decisions, pins, make_node, _repair, strict=strict)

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
                if conflict.condition and not any(map(sketch.spelling.binds, conflict.blamed)):
                    raise Impossible(str(conflict)) from None  # only another spelling can help
                reasons[str(conflict)] += 2 if conflict.condition else 1
                kind = conflict.condition.position if conflict.condition else conflict.blamed[0]
                seen[kind] += 1
                if seen[kind] > _HOPELESS_AFTER:
                    break
                repeats = (seen[kind] - 1) % _RESTART_AFTER
                # Mostly solve for the condition. When it keeps returning, draw anew now and then.
                repairs = conflict.condition is not None and repeats % 4 < 3 and repeats < 8
                if isinstance(conflict, Repaired) and repeats < 2:
                    continue
                if not (conflict.condition and repairs and _repair(sketch, conflict.condition)):
                    self._redraw(sketch, conflict, repeats)
        raise Impossible(reasons.most_common(1)[0][0])

    def _redraw(self, sketch: Sketch, conflict: Conflict, repeats: int) -> None:
        """Forget decisions near the conflict, and further from it each time that it returns."""
        restart = repeats == _RESTART_AFTER - 1
        near = rim = dict.fromkeys(conflict.blamed)
        for _ in range(2 * len(sketch.spelling.steps) + 2 if restart else 1 + repeats // 2):
            rim = {n: None for part in rim for n in _neighbours(part, sketch) if n not in near}
            near = near | rim
        for part in near:
            if restart or self._choose.chance(0.75 if part in conflict.blamed else 0.5):
                keys = [part if isinstance(part, c.Variable) else part.key]
                if part in sketch.classes and (restart or self._choose.chance(0.4)):
                    keys.append(sketch.classes[part].key)
                for key in keys:
                    self._decisions.forget(key)
                    sketch.pins.forget(key)


class Experience:
    """Which spellings could be built. Some never can, such as a Squeeze that must add an axis.

    It only cuts a search short, so a case that was found is found again without it.
    """

    def __init__(self) -> None:
        self._built: dict[tuple[str, ...], bool] = {}
        self._suspects: set[tuple[str, ...]] = set()

    def solve(self, solver: Solver) -> Sketch:
        """A spelling that had only ever failed at the last `review` gets few attempts."""
        ops = tuple(step.op for step in solver.premises.spelling.steps)
        self._built.setdefault(ops, False)
        sketch = solver.search(Pins(), _FEW_ATTEMPTS if ops in self._suspects else _ATTEMPTS)
        self._built[ops] = True
        return sketch

    def review(self) -> None:
        """Call it between runs of Hypothesis. Within one, the same draws give the same case."""
        if any(self._built.values()):
            self._suspects = {ops for ops, built in self._built.items() if not built}


def _neighbours(part: Part, sketch: Sketch) -> Iterator[Part]:
    spelling = sketch.spelling
    if isinstance(part, PlannedNode):
        yield from (*part.operands.values(), *part.outputs)
    elif isinstance(part, Argument):
        yield from filter(None, (part.step, part.source))
        yield from (step for step, _ in part.uses)
    else:
        names = (part, *spelling.runs.get(part, ()))
        terms = [*map(spelling.terms.get, names), *map(sketch.unifier.binders.get, names)]
        for term in filter(None, terms):
            yield term
            # An operand's contents are proposed by its node, and a result is made by one.
            yield from [term.step] if term.step else (step for step, _ in term.uses)
    # A size or an attribute has a pin of its own, which has to be forgotten with its term.
    operands = part.operands.values() if isinstance(part, PlannedNode) else ()
    for term in [part] if isinstance(part, Argument) else operands:
        yield from (name for v in term.variables for name in (v, *walk.dimensions(v)))
        for formula in term.formulas:
            for item in formula if isinstance(formula, tuple) else (formula,):
                if isinstance(item, c.Reference | c.Run) and item.variable:
                    yield item.variable
