"""One instance of a pattern, drawn at random, as a graph of `PlannedNode`s and `Argument`s."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import traits
from rewrite_dsl.verification.generate.conditions import testable
from rewrite_dsl.verification.generate.decisions import Decisions
from rewrite_dsl.verification.generate.unrolling import unrolled
from rewrite_dsl.verification.instances.instance import DerivedNumber, Instance, Plain

T = TypeVar("T")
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
class Argument:
    """An operand: a tensor or an attribute. Its decisions and pins are filed under `key`."""

    key: Hashable
    variables: list[c.Variable] = field(default_factory=list)
    step: PlannedNode | None = None
    output: int = 0
    formulas: list[c.Expression | Items] = field(default_factory=list)  # each equals its value
    tolerance: float = 0.0
    source: Argument | None = (
        None  # a number that this one repeats, or is computed from by `derive`
    )
    derive: Callable[[float], float] | None = None
    shared: bool = False
    wildcard: bool = False
    absent: bool = False  # written as `absent`
    uses: list[tuple[PlannedNode, str | int]] = field(default_factory=list)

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
        return bool(self.formulas or self.source) or self.has_kind(c.Kind.SCALAR)

    @property
    def is_named_number(self) -> bool:
        """Whether a condition may read the contents, which are free for a repair to set."""
        return self.is_constant and bool(self.variables or self.formulas) and not self.source

    @property
    def is_constant(self) -> bool:
        return self.is_number or any(constraint.constant for constraint in self.constraints)

    @property
    def is_optional(self) -> bool:
        declared = all(variable.optional for variable in self.variables)
        return self.step is None and (self.absent or declared or self.has_kind(c.Kind.ATTR))


@dataclass(eq=False)
class PlannedNode:
    """A node. Operands are keyed by name, and the variadic ones by their place in the run."""

    key: Hashable
    op: str
    operands: dict[str | int, Argument]
    outputs: list[Argument] = field(default_factory=list)
    attrs: c.Variable | None = None
    definition: c.Operator | None = None
    regrouped: bool = False  # spelled in a way that matches for floating types only


@dataclass
class Draws:
    """The chooser of the generator."""

    decisions: Decisions
    sought: Alternative | None  # an alternative to prefer
    long_runs: Sequence[int]  # lengths that a run has at times
    attempt: int = 0  # each further one draws other lengths, and more long ones
    taken: set[Alternative] = field(default_factory=set)
    last_length: int = 0

    def option(self, choice: c.Choice) -> c.Pattern:
        sought = [
            option
            for index, option in enumerate(choice.options if self.sought else ())
            if self.sought in ((choice.position, index), *alternatives([option]))
        ]
        options = [*choice.options, *sought * 2 * len(choice.options)]
        option = self.decisions.at(choice).pick(options)
        self.taken.add((choice.position, choice.options.index(option)))
        return option

    def length(self, run: c.Run, least: int, most: int | None) -> int:
        draw, short = self.decisions.fresh, (2, 1, 2, 3, 3) if least else (0, 0, 1, 1, 2)
        # Two runs often have to be as long as each other, like a Concat's and a Split's.
        if not (least and self.last_length and draw.chance(0.7)):
            is_long = draw.chance(0.1 + 0.1 * self.attempt)
            self.last_length = draw.pick(self.long_runs if is_long else short)
        return min(self.last_length, most or self.last_length)

    def pick(self, part: c.Pattern, options: Sequence[T], *, alike: bool) -> T:
        return self.decisions.fresh.pick(options)


class Spelling:
    """The instance that `draws` decides on. Raises `NoInstance` if its runs do not fit."""

    def __init__(self, rule: c.Rule, draws: Draws) -> None:
        self.steps: list[PlannedNode] = []
        self.terms: dict[c.Variable, Argument] = {}
        self.numbers: set[c.Variable] = set()  # attributes and sizes that the match binds
        self.taken = draws.taken
        self._instance = instance = Instance(rule, draws)
        self._nodes: dict[Hashable, PlannedNode] = {}
        self._guards: dict[c.Guarded, None] = {}
        self.roots = [self._term(root, root) for root in instance.members(rule.patterns)]
        self.masks = _masks(self.steps)
        self.runs = {run: [x.variable for x in parts] for run, parts in instance.runs.items()}
        self.rule, guards = instance.rule, tuple(self._guards)
        if self.runs:
            self.rule, guards = unrolled(self.rule, tuple(instance.runs.items()), guards), ()
        found = (x for owner in (self.rule, *guards) for x in testable(owner, self.rule))
        self.conditions = list(dict.fromkeys(found))

    def binds(self, part: Argument | PlannedNode | c.Variable) -> bool:
        """Whether this spelling has the part, so that another draw can change it."""
        if not isinstance(part, c.Variable) or part.kind in (c.Kind.DIM, c.Kind.DIMS):
            return True
        return part in self.terms or part in self.runs or part in self.numbers

    def _term(self, pattern: c.Pattern, key: Hashable) -> Argument:
        plain, context = self._instance.plain(pattern)
        self._guards.update(dict.fromkeys(context.guards))
        term = self._plain_term(plain, key)
        term.shared |= context.is_shared
        if term.step:
            term.step.regrouped |= context.is_regrouped
        return term

    def _plain_term(self, pattern: Plain, key: Hashable) -> Argument:
        match pattern:
            case c.Equals(value=c.Constant(value=None)):
                return Argument(key, absent=True)
            case c.Equals():
                return Argument(key, formulas=[pattern.value], tolerance=pattern.tolerance or 0.0)
            case c.ListPattern():
                return Argument(
                    key, formulas=[tuple(map(self._item, self._instance.entries(pattern)))]
                )
            case c.Capture():
                return self._capture(pattern, key)
            case c.OpPattern():
                return self._operator(pattern)
            case DerivedNumber():
                source = self._plain_term(pattern.source, pattern.source)
                if pattern.derive:
                    return Argument(key, source=source, derive=pattern.derive)
                is_kept = any(variable.optional for variable in source.variables)
                return source if is_kept else Argument(key, list(source.variables), source=source)
        return Argument(key, wildcard=True)

    def _capture(self, pattern: c.Capture, key: Hashable) -> Argument:
        variable = pattern.variable
        if variable.kind in _NUMBERS:
            term = self._term(pattern.inner, key) if pattern.inner else Argument(key)
            term.formulas.append(c.Reference(pattern.position, variable))
            term.variables.append(variable)
            self.numbers.add(variable)
            return term
        if variable not in self.terms:
            term = self._term(pattern.inner, variable) if pattern.inner else Argument(variable)
            term.variables.append(variable)
            term.wildcard = False
            self.terms[variable] = term
        return self.terms[variable]

    def _item(self, item: c.Pattern | c.Run) -> c.Anything | c.Run | c.Expression:
        if isinstance(item, c.Run):
            self.numbers.update(filter(None, [item.variable]))
            return item
        plain, context = self._instance.plain(item)
        self._guards.update(dict.fromkeys(context.guards))
        match plain.source if isinstance(plain, DerivedNumber) else plain:
            case c.Equals(value=value):
                return value
            case c.Capture(inner=inner) if inner:
                return self._item(inner)
            case c.Capture(variable=variable):
                self.numbers.add(variable)
                return c.Reference(item.position, variable)
        return c.Anything(item.position)

    def _operator(self, pattern: c.OpPattern) -> Argument:
        key = pattern.node or pattern
        if key not in self._nodes:
            parts: list[tuple[str | int, c.Pattern]] = [*pattern.operands]
            parts += enumerate(self._instance.members(pattern.variadic))
            operands = {name: self._term(part, (key, name)) for name, part in parts}
            step = PlannedNode(key, pattern.op, operands, [], pattern.attrs, pattern.definition)
            for name, term in operands.items():
                term.uses.append((step, name))
            for index, variable in enumerate(pattern.siblings):
                step.outputs.append(Argument((key, "output", index), step=step, output=index))
                if variable and variable not in self.terms:
                    step.outputs[index].variables.append(variable)
                    self.terms[variable] = step.outputs[index]
            self.steps.append(step)
            self._nodes[key] = step
        return self._nodes[key].outputs[pattern.output]


def _masks(steps: list[PlannedNode]) -> set[Argument]:
    """The values that reach attention scores unscaled, or that are added to them."""
    found = {t for s in steps if s.op == "Softmax" for n, t in s.operands.items() if n == "input"}
    found.update(t for s in steps for name, t in s.operands.items() if name in _MASK_OPERANDS)
    scaled: set[Argument] = set()
    for step in reversed(steps):
        result = step.outputs[0]
        if (result in found and step.op in _KEEP_MASKS) or (result in scaled and step.op == "Add"):
            found.update(step.operands.values())
        elif (result in found or result in scaled) and step.op in ("Mul", "Div"):
            scaled.update(step.operands.values())
    return found
