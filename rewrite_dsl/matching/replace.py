"""From a match to an edit: the first `rewrite` clause that can be written here."""

from __future__ import annotations

import enum
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.errors import RuleLimitError
from rewrite_dsl.evaluation import functions
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.equality import same_constant
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.graph import edit as editing
from rewrite_dsl.graph.core import Value
from rewrite_dsl.graph.edit import Edit
from rewrite_dsl.language import checked as c
from rewrite_dsl.loading.ruleset import is_built_in
from rewrite_dsl.matching import namesakes
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.operators import dtypes, targets
from rewrite_dsl.targets.costs import Exchange, Scales, Weighing
from rewrite_dsl.targets.target import Target

_TRUST = "--trust-shapes"


class Cause(enum.StrEnum):
    """Why a match was not rewritten."""

    UNAVAILABLE = "unavailable"  # no clause can be written for this opset, target or type
    REFUSED = "refused"  # the replacement is invalid or changes a type or shape: the rule is wrong
    CYCLE = "cycle"
    UNCHANGED = "unchanged"  # the replacement is what is there already
    VETOED = "vetoed"
    NOT_CHEAPER = "not cheaper"


@dataclass(frozen=True, slots=True)
class Plan:
    clause: int
    edit: Edit
    within: float  # what the `within` of its rule computes from the match
    costs: Weighing | None = None  # if its clause asked


@dataclass(frozen=True, slots=True)
class Obstacle:
    cause: Cause
    reason: str
    flags: tuple[str, ...] = ()  # any one of which would let the rule fire
    costs: Weighing | None = None


def plan(
    found: Found,
    analysis: Analysis,
    target: Target,
    scales: Scales | None = None,
    timed: Callable[[Found, int], Weighing | None] | None = None,
) -> Plan | Obstacle:
    """Without `scales`, `cheaper` is true. `timed` gives a clock's answer for a clause, if any."""
    reasons: list[str] = []
    wishes: dict[str, str] = {}
    doubted: Obstacle | None = None
    dear: Obstacle | None = None
    for index, clause in enumerate(found.rule.replacements):
        scope = found.nodes[0].scope
        assert scope is not None
        builder = Builder(analysis, scope, target, found.nodes)
        builder.is_free = found.rule.stage == "lower"
        try:
            evaluator = _evaluator_where_holds(found, clause, builder)
            must_pay = scales and _must_pay(found, clause, builder, target)
            # Before the replacement is built, as computing its weights may take seconds.
            costs = timed(found, index) if timed and must_pay else None
            if costs and not costs.is_cheaper:
                dear = dear or _not_cheaper(clause, costs)
                continue
            replacements, notes = _evaluate(found, clause, evaluator, builder)
            within = _computed_tolerance(found, builder)
        except UnknownError as error:
            reasons.append(str(error))
            continue
        except RuleLimitError as error:
            if not is_built_in(found.rule.position):
                raise
            reasons.append(error.diagnostics[0].message)
            continue
        except InvalidError as error:
            if not builder.needs:
                return Obstacle(Cause.REFUSED, str(error))
            continue
        # An operator that no result depends on is no reason to ask for a flag.
        nodes = editing.new_nodes(replacements.values())
        written = {node.op for node in nodes}
        needs = {
            op: since for op, since in builder.needs.items() if op in written or builder.functions
        }
        may_refuse = bool(needs) or analysis.may_refuse or target.runtime.startswith(targets.WIDEST)
        unproved = partial(namesakes.unproved, found.supposed, found.nodes, nodes, analysis)
        doubt = unproved(may_refuse=may_refuse)
        edit = None if doubt or needs else _checked(replacements, notes, found, builder)
        if isinstance(edit, Obstacle):
            return edit
        if scales and must_pay and not costs:
            wanted = edit or Edit(replacements | found.shapes)
            costs = scales.weigh(Exchange(wanted, scope, found.rule, index))
            # What does not pay is no reason to ask for a flag either.
            if not costs.is_cheaper:
                dear = dear or _not_cheaper(clause, costs)
                continue
        if doubt:
            reason = f"nothing but their name says that {doubt.size} equals {doubt.other}"
            flags = [] if unproved(may_refuse=True) else [f"--opset {scope.opset}"]
            doubted = doubted or Obstacle(Cause.UNAVAILABLE, reason, (*flags, _TRUST))
            continue
        if edit:
            return Plan(index, edit, within, costs)
        opsets = [since for since in needs.values() if since]
        flags = [f"--opset {max(opsets)}"] if opsets else []
        flags += [f"--target {targets.WIDEST}"] if None in needs.values() else []
        wishes.setdefault(" ".join(flags), next(iter(needs)).rpartition(".")[2])
    if doubted:
        return Obstacle(doubted.cause, doubted.reason, (*wishes, *doubted.flags))
    if dear and not wishes:
        return dear
    if not wishes:
        return Obstacle(Cause.UNAVAILABLE, "; ".join(dict.fromkeys(reasons)) or "it is invalid")
    ways = " or ".join(f"`{flag}`" if "target" in flag else flag[2:] for flag in wishes)
    return Obstacle(
        Cause.UNAVAILABLE, f"`{next(iter(wishes.values()))}` needs {ways}", tuple(wishes)
    )


def is_sound(found: Found, analysis: Analysis, target: Target) -> bool:
    """Whether the match rests on more than the names of sizes."""
    outcome = plan(found, analysis, target) if found.supposed else None
    return not (isinstance(outcome, Obstacle) and _TRUST in outcome.flags)


def _not_cheaper(clause: c.Replacement, costs: Weighing) -> Obstacle:
    reason = f"the `rewrite` on line {clause.position.line} would cost {costs}"
    return Obstacle(Cause.NOT_CHEAPER, reason, costs=costs)


def _roots(found: Found) -> Sequence[Value | None]:
    """A run of all the outputs of a node has a place for each that the node leaves out."""
    return found.nodes[0].outputs if isinstance(found.rule.repeat, c.Run) else found.roots


def _evaluator_where_holds(found: Found, clause: c.Replacement, builder: Builder) -> Evaluator:
    bindings = dict(found.bindings)
    bound = (bindings.get(parameter) for parameter in found.rule.parameters)
    runs = (item if isinstance(item, list) else [item] for item in bound)
    builder.size_sources += [item for run in runs for item in run if isinstance(item, Value)]
    evaluator = Evaluator(bindings, found.rule.lets, builder, roots=len(_roots(found)))
    if clause.condition and not evaluator.holds(clause.condition):
        line, values = clause.condition.position.line, evaluator.describe(clause.condition)
        raise UnknownError(f"the `when` on line {line} is false" + f" ({values})" * bool(values))
    return evaluator


def _evaluate(
    found: Found, clause: c.Replacement, evaluator: Evaluator, builder: Builder
) -> tuple[dict[Value, Value], dict[str, str]]:
    """The new value for each root, and the metadata for the new nodes."""
    count = len(roots := _roots(found))
    results = [evaluator.value(expression) for expression in clause.values]
    if found.rule.repeat:
        results = results[0] if isinstance(results[0], list) else results
        if len(results) != count:
            raise InvalidError(f"the match has {count} values, and the replacement {len(results)}")
    texts = {key: evaluator.contents(evaluator.value(e)) for key, e in found.rule.annotations}
    notes = {key: _as_text(item) for key, item in texts.items()}
    pairs = zip(roots, results, strict=True)
    return {old: _as_value(builder, old, new) for old, new in pairs if old}, notes


def _must_pay(found: Found, clause: c.Replacement, builder: Builder, target: Target) -> bool:
    if clause.if_dearer is None:
        return False
    # Whatever the target can run is better than what it cannot.
    is_lowering = found.rule.stage == "lower"
    if not is_lowering and any(target.must_lower(node, builder.analysis) for node in found.nodes):
        return False
    try:
        return not Evaluator(dict(found.bindings), found.rule.lets, builder).holds(clause.if_dearer)
    except (UnknownError, InvalidError):
        return True


def _computed_tolerance(found: Found, builder: Builder) -> float:
    if (expression := found.rule.computed_tolerance) is None:
        return 0.0
    evaluator = Evaluator(dict(found.bindings), found.rule.lets, builder)
    item = evaluator.contents(evaluator.value(expression))
    number = item.item() if isinstance(item, np.ndarray) and item.size == 1 else item
    if not (isinstance(number, int | float) and 0 <= number <= sys.float_info.max):
        raise UnknownError(f"`within` comes to {show(item)}, and not to one number from 0 up")
    return float(number)


def _as_text(item: Any) -> str:
    """Metadata holds text. Numbers and lists are written as JSON, with all their digits."""
    plain = item.tolist() if isinstance(item, np.ndarray) else item
    return plain if isinstance(plain, str) else json.dumps(plain, default=str)


def _as_value(builder: Builder, old: Value, new: Any) -> Value:
    if new is None or isinstance(new, str | dict):
        raise UnknownError(f"the replacement is {show(new)}, and not a tensor")
    if not isinstance(new, Value | np.ndarray) and not old.dtype:
        raise UnknownError(f"the element type of {show(old)} is not known")
    try:
        return builder.tensor(new, 0 if isinstance(new, np.ndarray) else old.dtype)
    except (TypeError, ValueError) as error:
        raise InvalidError(f"{show(new)} is not a tensor") from error


def _checked(
    results: dict[Value, Value], notes: dict[str, str], found: Found, builder: Builder
) -> Edit | Obstacle:
    for old, new in results.items():
        if fault := contradiction(old, new):
            return Obstacle(Cause.REFUSED, fault)
    is_noted = all(functions.label(old, key) == notes[key] for key in notes for old in results)
    same = {
        old
        for old, new in results.items()
        if (is_noted or new.scope) and _is_already(builder, old, new)
    }
    if len(same) == len(results):
        return Obstacle(Cause.UNCHANGED, "the replacement is what the model already has")
    # A root that is built again as it was still goes, if another result reads the new one.
    others = editing.new_nodes(n for o, n in results.items() if o not in same) if same else ()
    read = {value for node in others for value in node.inputs if value and not value.scope}
    changes = {old: new for old, new in results.items() if old not in same or new in read}
    edit = Edit(changes | found.shapes, builder.functions)
    if _closes_cycle(edit, found):
        return Obstacle(Cause.CYCLE, "the replacement would depend on a value that it replaces")
    for node in editing.new_nodes(changes.values()) if notes else ():
        for key, text in notes.items():
            node.proto.metadata_props.add(key=key, value=text)
    return edit


def _closes_cycle(edit: Edit, found: Found) -> bool:
    if len(found.roots) > 1 or found.shapes:
        return editing.closes_cycle(edit)
    # All that a match of one root binds lies before that root, so the graph need not be searched.
    ((old, new),) = edit.replacements.items()
    return any(old in node.inputs for node in editing.new_nodes([new]))


def contradiction(old: Value, new: Value) -> str | None:
    """How `new` provably differs from `old` in type or shape, if it does."""
    if old.dtype and new.dtype and old.dtype != new.dtype:
        types = f"from {dtypes.name_of(old.dtype)} to {dtypes.name_of(new.dtype)}"
        return f"the replacement changes the type of {show(old)} {types}"
    if old.shape is None or new.shape is None or old.shape == new.shape:
        return None
    if len(old.shape) == len(new.shape) and not any(map(dims.differ, old.shape, new.shape)):
        return None
    shapes = f"from {dims.show_shape(old.shape)} to {dims.show_shape(new.shape)}"
    return f"the replacement changes the shape of {show(old)} {shapes}"


def _is_already(builder: Builder, old: Value, new: Value) -> bool:
    node = old.producer
    if new.scope and node and node.op == "Identity" and node.inputs[0] is new:
        return not editing.can_forward(old, new)
    pairs, compared = [(old, new)], set()
    while pairs:
        left, right = pair = pairs.pop()
        if pair in compared:
            continue
        compared.add(pair)
        if left is right or same_constant(builder.graph, left, right):
            continue
        was, now = left.producer, right.producer
        if (
            right.scope
            or not was
            or not now
            or was.op != now.op
            or was.attributes != now.attributes
        ):
            return False
        if [bool(v) for v in was.inputs] != [bool(v) for v in now.inputs]:
            return False
        if was.outputs.index(left) != now.outputs.index(right):
            return False
        pairs += [(a, b) for a, b in zip(was.inputs, now.inputs, strict=True) if a and b]
    return True
