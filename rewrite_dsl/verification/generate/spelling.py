"""One spelling of a pattern: alternatives chosen, arithmetic grouped, runs given a length."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import traits
from rewrite_dsl.verification.generate.conditions import testable
from rewrite_dsl.verification.generate.decisions import Decisions

Items = tuple[c.Anything | c.Run | c.Expression, ...]
_NUMBERS = (c.Kind.ATTR, c.Kind.DIM, c.Kind.DIMS, c.Kind.COMPUTED)
Alternative = tuple[Position, int]  # an option of one `|`, however often its pattern is used
_MASK_OPERANDS = ("attn_mask", "attention_bias")
_KEEP_MASKS = traits.MOVES_DATA | traits.CASTS | {"Add", "Sum"}


def alternatives(roots: Iterable[c.Pattern]) -> list[Alternative]:
    choices = [part for part in walk.patterns(roots) if isinstance(part, c.Choice)]
    return list(dict.fromkeys((x.position, i) for x in choices for i in range(len(x.options))))


class Impossible(Exception):
    """This spelling cannot be built. The text says why."""


@dataclass(eq=False)
class Term:
    """An operand: a tensor or an attribute. Its decisions and pins are filed under `key`."""

    key: Hashable
    variables: list[c.Variable] = field(default_factory=list)
    step: Step | None = None
    output: int = 0
    formulas: list[c.Expression | Items] = field(default_factory=list)  # each equals its value
    tolerance: float = 0.0
    inverse_of: Term | None = None
    shared: bool = False
    wildcard: bool = False
    absent: bool = False  # written as `absent`
    uses: list[tuple[Step, str | int]] = field(default_factory=list)

    def has_kind(self, *kinds: c.Kind) -> bool:
        return any(variable.kind in kinds for variable in self.variables)

    @property
    def constraints(self) -> list[c.Constraint]:
        return [variable.constraint for variable in self.variables if variable.constraint]

    @property
    def shapes(self) -> list[Items]:
        return [k.shape for k in self.constraints if k.shape is not None]

    @property
    def is_number(self) -> bool:
        return bool(self.formulas or self.inverse_of) or self.has_kind(c.Kind.SCALAR)

    @property
    def is_named_number(self) -> bool:
        """Whether a condition may read the contents, which are free for a repair to set."""
        return self.is_constant and bool(self.variables or self.formulas) and not self.inverse_of

    @property
    def is_constant(self) -> bool:
        return self.is_number or any(constraint.constant for constraint in self.constraints)

    @property
    def is_optional(self) -> bool:
        declared = all(variable.optional for variable in self.variables)
        return self.step is None and (self.absent or declared or self.has_kind(c.Kind.ATTR))


@dataclass(eq=False)
class Step:
    """A node. Operands are keyed by name, and the variadic ones by their place in the run."""

    key: Hashable
    op: str
    operands: dict[str | int, Term]
    outputs: list[Term] = field(default_factory=list)
    attrs: c.Variable | None = None
    definition: c.Operator | None = None
    regrouped: bool = False  # spelled in a way that matches for floating types only


class Spelling:
    def __init__(
        self,
        rule: c.Rule,
        decisions: Decisions,
        sought: Alternative | None,
        long_runs: Sequence[int],
    ) -> None:
        """`sought` is an alternative to prefer. A run at times has a length in `long_runs`."""
        self.rule = rule
        self.steps: list[Step] = []
        self.terms: dict[c.Variable, Term] = {}
        self.runs: dict[c.Variable, list[Term]] = {}
        self.conditions = list(testable(rule, rule))
        self.numbers: set[c.Variable] = set()  # attributes and sizes that the match binds
        self.taken: set[Alternative] = set()
        self._decisions = decisions
        self._made: dict[Hashable, Term] = {}
        self._nodes: dict[Hashable, Step] = {}
        self._sought, self._long_runs = sought, long_runs
        self.roots = [self._term(root, root) for root in rule.roots]
        self.masks = _masks(self.steps)

    def binds(self, part: Term | Step | c.Variable) -> bool:
        """Whether this spelling has the part, so that another draw can change it."""
        if not isinstance(part, c.Variable) or part.kind in (c.Kind.DIM, c.Kind.DIMS):
            return True
        return part in self.terms or part in self.runs or part in self.numbers

    def all_terms(self) -> list[Term]:
        found = (term for step in self.steps for term in (*step.operands.values(), *step.outputs))
        return list(dict.fromkeys([*found, *self.roots]))

    def _term(self, pattern: c.Pattern, key: Hashable) -> Term:
        match pattern:
            case c.Anything():
                return Term(key, wildcard=True)
            case c.Equals(value=c.Constant(value=None)):
                return Term(key, absent=True)
            case c.Equals():
                return Term(key, formulas=[pattern.value], tolerance=pattern.tolerance or 0.0)
            case c.ListPattern():
                return Term(key, formulas=[tuple(map(self._item, pattern.items))])
            case c.Capture():
                return self._capture(pattern, key)
            case c.Choice():
                return self._term(self._option(pattern), key)
            case c.Shared():
                term = self._term(pattern.inner, key)
                term.shared = True
                return term
            case c.Guarded():
                self.conditions += [
                    x for x in testable(pattern, self.rule) if x not in self.conditions
                ]
                return self._term(pattern.inner, key)
        if pattern not in self._made:
            if isinstance(pattern, c.OpPattern):
                self._made[pattern] = self._operator(pattern)
            else:
                self._made[pattern] = self._arithmetic(pattern)
        return self._made[pattern]

    def _option(self, choice: c.Choice) -> c.Pattern:
        sought = [
            option
            for index, option in enumerate(choice.options if self._sought else ())
            if self._sought in ((choice.position, index), *alternatives([option]))
        ]
        options = [*choice.options, *sought * 2 * len(choice.options)]
        option = self._decisions.at(choice).pick(options)
        self.taken.add((choice.position, choice.options.index(option)))
        return option

    def _capture(self, pattern: c.Capture, key: Hashable) -> Term:
        variable = pattern.variable
        if variable.kind in _NUMBERS:
            term = self._term(pattern.inner, key) if pattern.inner else Term(key)
            term.formulas.append(c.Reference(pattern.position, variable))
            term.variables.append(variable)
            self.numbers.add(variable)
            return term
        if variable not in self.terms:
            term = self._term(pattern.inner, variable) if pattern.inner else Term(variable)
            term.variables.append(variable)
            term.wildcard = False
            self.terms[variable] = term
        return self.terms[variable]

    def _item(self, item: walk.Part) -> c.Anything | c.Run | c.Expression:
        match item:
            case c.Equals():
                return item.value
            case c.Choice():
                return self._item(self._option(item))
            case c.Capture(inner=None):
                self.numbers.add(item.variable)
                return c.Reference(item.position, item.variable)
            case c.Capture(inner=inner) | c.Guarded(inner=inner) if inner:
                return self._item(inner)
            case c.Run():
                self.numbers.update(filter(None, [item.variable]))
                return item
        return c.Anything(item.position)

    def _operator(self, pattern: c.OpPattern) -> Term:
        key = pattern.node or pattern
        if key not in self._nodes:
            operands: dict[str | int, Term] = {
                name: self._term(operand, (key, name)) for name, operand in pattern.operands
            }
            operands.update(enumerate(self._variadic(pattern, key)))
            step = self._step(key, pattern.op, operands, len(pattern.siblings))
            step.attrs, step.definition = pattern.attrs, pattern.definition
            self._nodes[key] = step
            for variable, output in zip(pattern.siblings, step.outputs, strict=True):
                if variable and variable not in self.terms:
                    output.variables.append(variable)
                    self.terms[variable] = output
        return self._nodes[key].outputs[pattern.output]

    def _variadic(self, pattern: c.OpPattern, key: Hashable) -> Iterator[Term]:
        for place, item in enumerate(pattern.variadic):
            assert not isinstance(item, c.Each), "the rule is unrolled first"
            if not isinstance(item, c.Run):
                yield self._term(item, (key, place))
                continue
            variable = item.variable
            if variable not in self.runs:
                counts = (1, 2, 2, 3) if len(pattern.variadic) == 1 else (0, 0, 1, 1, 2)
                draw = self._decisions.at(item)
                count = draw.pick(self._long_runs if draw.chance(0.12) else counts)
                run = [Term((item, i), [variable] if variable else []) for i in range(count)]
                if variable is None:
                    yield from run
                    continue
                self.runs[variable] = run
            yield from self.runs[variable]

    def _step(
        self, key: Hashable, op: str, operands: dict[str | int, Term], outputs: int = 1
    ) -> Step:
        step = Step(key, op, operands)
        step.outputs = [Term((key, "output", i), step=step, output=i) for i in range(outputs)]
        for name, term in operands.items():
            term.uses.append((step, name))
        self.steps.append(step)
        return step

    def _arithmetic(self, pattern: c.Arithmetic) -> Term:
        draw = self._decisions.at(pattern)
        if draw.chance(0.45) and any(sign > 0 for sign, _ in pattern.terms):
            return self._regrouped(pattern)
        term = self._term(pattern.as_written, pattern)
        assert term.step
        if term.step.op in ("Add", "Mul") and draw.chance(0.3):
            operands = term.step.operands
            term.step.operands = {"A": operands["B"], "B": operands["A"]}
        return term

    def _regrouped(self, pattern: c.Arithmetic) -> Term:
        """The same sum or product in a random order and grouping."""
        draw = self._decisions.at(pattern, "grouping")
        join, undo = ("Add", "Sub") if pattern.operator == "+" else ("Mul", "Div")
        first = len(self.steps)

        def node(op: str, **operands: Term) -> Term:
            step = self._step((pattern, len(self.steps) - first), op, dict(operands.items()))
            step.regrouped = op not in ("Add", "Mul") or len(pattern.terms) > 2
            return step.outputs[0]

        parts = [
            (sign, self._term(t, (pattern, "term", i))) for i, (sign, t) in enumerate(pattern.terms)
        ]
        for index, (sign, term) in enumerate(parts if join == "Mul" else ()):
            others_multiply = any(s > 0 for i, (s, _) in enumerate(parts) if i != index)
            if term.is_number and others_multiply and draw.chance(0.3):
                parts[index] = -sign, Term((term.key, "inverse"), inverse_of=term)
            elif sign < 0 and not term.is_number and draw.chance(0.25):
                parts[index] = 1, node("Reciprocal", X=term)
        parts = draw.shuffled(parts)
        while len(parts) > 1:
            at = draw.below(len(parts) - 1)
            (left_sign, left), (right_sign, right) = parts[at : at + 2]
            if left_sign == right_sign:
                joined = left_sign, node(join, A=left, B=right)
            else:
                joined = (
                    1,
                    node(undo, A=left, B=right) if left_sign > 0 else node(undo, A=right, B=left),
                )
            parts[at : at + 2] = [joined]
        return parts[0][1]


def _masks(steps: list[Step]) -> set[Term]:
    """The values that reach attention scores unscaled, or that are added to them."""
    found = {t for s in steps if s.op == "Softmax" for n, t in s.operands.items() if n == "input"}
    found.update(t for s in steps for name, t in s.operands.items() if name in _MASK_OPERANDS)
    scaled: set[Term] = set()
    for step in reversed(steps):
        result = step.outputs[0]
        if (result in found and step.op in _KEEP_MASKS) or (result in scaled and step.op == "Add"):
            found.update(step.operands.values())
        elif (result in found or result in scaled) and step.op in ("Mul", "Div"):
            scaled.update(step.operands.values())
    return found
