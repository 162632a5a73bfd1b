"""One way through a rule: the choices that were made, and what is known after them.

A script says which option to take at each choice, and a choice beyond the script leaves its other
options for later cases.

A computation may need a condition, as a division needs a divisor other than 0. In the match, a need
is assumed, since the original model is valid. In the replacement, what an operator needs is proved.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn, TypeVar

from rewrite_dsl.language import checked as c
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic, quotients
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import INT, NoFormulaError, Term, Value, store
from rewrite_dsl.proof.deciding.facts import Knowledge
from rewrite_dsl.proof.symbolic.horizon import Horizon
from rewrite_dsl.proof.symbolic.progress import Progress, Script

T = TypeVar("T")
# A condition, and the operator that is invalid without it. With none, the rule just does not fire.
Need = tuple[Value, str]

TOP_LEVEL = 6  # a case's level is its highest rank, or one more than its longest run
_FEW_VALUES = 16
_RECENT_FACTS = 256


class DeadEnd(Exception):
    """No model takes this way, or it is left for a higher level."""


class Fault(Exception):
    """A computation fails here, as on an index out of range."""


class _WouldChoose(Exception):
    pass


class ProofCase:
    def __init__(self, meanings: Mapping[str, c.Meaning]) -> None:
        self.meaning_of = meanings.get
        self.progress = Progress(TOP_LEVEL)
        self.progress.watched.append(self)
        self.is_bounded = False  # some choice had more options than were offered
        self.facts = Knowledge()
        self.horizon = Horizon()
        self.guards: set[object] = set()  # the match's ways to make a finite result of NaN or inf
        self.new_operator = ""  # whose meaning is being applied, for a node that will be run
        self.is_concrete = False  # its tensors hold numbers
        self.free_rank = 0  # up to this, the length of a list does not raise the level
        self.axes: dict[Term, int] = {}  # the attributes that are axes, with the rank of each
        self.prove_valid: Callable[[Value, str], None] | None = None  # set in the replacement
        self.is_possible: Callable[[Value], bool] = lambda _: True  # unless a solver rules it out
        self.postponed: list[Callable[[], Value]] = []  # facts that are costly and seldom needed
        self.result_type: Value | None = None  # set while casts to it count as rounding
        self.casts_to_result: list[object] = []  # those of the match
        self.supposable: list[tuple[str, Callable[[], Value]]] = []  # what meanings offer
        self.supposed: set[str] = set()  # the words for those that were needed, and for roundings
        self.vouched: list[object] = []  # the tensors whose inferred shape the rule makes sure of
        self.is_summing_up = False  # so a formula is worth more than the cases that simplify it
        self.neutral: set[str] = set()  # the scalars that also stand for a default of 0 or 1
        self.ranks: dict[frozenset[Any], int] = {}  # the highest in each set of padded tensors
        self.sorted_for: dict[Value, int] = {}  # the rank at which a set of axes is in order
        self.usual_types: list[Value] = []  # the match's type, for numbers that have no other
        self._may_choose = True
        self._names: dict[str, int] = {}
        self._sinks: list[tuple[list[Need], bool]] = []
        # `Knowledge` remembers what it has simplified, so the same one serves the next case too.
        self._given = lru_cache(_RECENT_FACTS)(Knowledge.given)

    @property
    def level(self) -> int:
        return self.progress.level

    @property
    def is_replaying(self) -> bool:
        return self.progress.choices < len(self.progress.taken)

    @property
    def choices(self) -> Script:
        return tuple(self.progress.taken[: self.progress.choices])

    def fresh(self, name: str) -> str:
        count = self._names[name] = self._names.get(name, 0) + 1
        return name if count == 1 else f"{name}_{count}"

    def choose(self, levels: Sequence[int]) -> int:
        """The index of one option. Each is given as the lowest level at which it is tried."""
        if len(levels) == 1 and levels[0] <= 0:
            return 0
        if not self._may_choose:
            raise _WouldChoose
        progress = self.progress
        if not self.is_replaying:
            first = next((i for i, level in enumerate(levels) if level <= progress.level), None)
            others = [i for i in range(len(levels)) if i != first and levels[i] <= TOP_LEVEL]
            progress.others += [(levels[i], (*progress.taken, i)) for i in reversed(others)]
            if first is None:
                raise DeadEnd
            progress.taken.append(first)
        progress.choices += 1
        return progress.taken[progress.choices - 1]

    def pick(self, options: Sequence[T]) -> T:
        return options[self.choose([0] * len(options))]

    def without_choices(self, compute: Callable[[], T]) -> T | None:
        """None if it would make cases."""
        kept, self._may_choose = self._may_choose, False
        try:
            return compute()
        except _WouldChoose:
            return None
        finally:
            self._may_choose = kept

    def count(self, least: int, level_of: Callable[[int], int]) -> int:
        """A rank or a length. They have no end, so the verdict says how far they were tried."""
        self.is_bounded = True
        return least + self.choose([level_of(n) for n in range(least, least + TOP_LEVEL + 1)])

    def facts_with(self, condition: Value) -> Knowledge:
        return self._given(self.facts, condition)

    def assume(self, condition: Value) -> None:
        if condition is not True:
            self.facts = self._given(self.facts, condition)
            if self.facts.is_absurd:
                raise DeadEnd

    def branch(self, condition: Value) -> bool:
        condition = self.facts.resolve(condition)
        if type(condition) is not Term:
            return bool(condition)
        if t.free_indices(condition):
            raise NoFormulaError("the form of a value depends on the index of an element")
        is_true = self.pick((True, False))
        self.assume(condition if is_true else logic.negation(condition))
        return is_true

    def need(self, condition: Value, operator: str = "") -> None:
        """Without the condition, `operator` is invalid. With none, the rule does not fire."""
        if condition is True or self.facts.resolve(condition) is True:
            return
        operator = operator or self.new_operator
        for needs, is_closed in reversed(self._sinks):
            needs.append((condition, operator))
            if is_closed:
                return
        if operator and self.prove_valid:
            self.prove_valid(condition, operator)
        elif self.new_operator:
            return  # a condition asks about the node; if the replacement has it, that proves it
        self.assume(condition)

    def need_or_fail(self, condition: Value, operator: str = "") -> None:
        """As `need`, but it raises `Fault` where the condition is known to be false."""
        if condition is True:
            return
        if self.facts.resolve(condition) is False:
            self.fail(operator)
        self.need(condition, operator)

    def fail(self, operator: str = "") -> NoReturn:
        self.need(False, operator)
        raise Fault

    @property
    def is_guarded(self) -> bool:
        """Whether needs are being collected, and so are neither assumed nor proved."""
        return any(is_closed for _, is_closed in self._sinks)

    def noting(self, compute: Callable[[], T], *, closed: bool) -> tuple[T, list[Need]]:
        """The result and its needs. `closed` keeps those from taking effect."""
        needs: list[Need] = []
        self._sinks.append((needs, closed))
        try:
            return compute(), needs
        finally:
            self._sinks.pop()

    def attempt(self, compute: Callable[[], T]) -> tuple[T | None, list[Need]]:
        """As a closed `noting`, for a branch that may not be taken. A `Fault` gives None."""
        needs: list[Need] = []
        self._sinks.append((needs, True))
        try:
            return compute(), needs
        except Fault:
            return None, needs
        finally:
            self._sinks.pop()

    def whole(self, value: Value, *, is_length: bool = False) -> int:
        """A formula as a Python integer, by making a case for each value that it can have."""
        while type(value := self.facts.resolve(value)) is Term:
            atom = min(t.atoms(value), key=lambda atom: (atom.high - atom.low, atom.id))
            if atom.sort != INT or t.free_indices(atom):
                raise NoFormulaError("it needs a number that may be any")
            if atom.high - atom.low <= _FEW_VALUES:
                number = self.pick(range(atom.low, atom.high + 1))
            elif is_length and atom.low >= 0:
                number = self.count(atom.low, partial(self._level, max(value.table.get((), 0), 0)))
            else:
                raise NoFormulaError("it lists as many things as a size says, which may be any")
            self.assume(logic.equal(atom, number))
        if value != int(value):
            self.fail()
        return int(value)

    def _level(self, others: int, length: int) -> int:
        return others + length if others + length > self.free_rank else 0

    def place(self, index: Value, length: int, operator: str, taken: Sequence[int] = ()) -> int:
        """Where an index points in a list. Whether it counts from the back is left open."""
        index = self.facts.resolve(index)
        is_inside = logic.within(-length, index, length - 1)
        if not length or (self.is_guarded and not self.branch(is_inside)):
            self.fail(operator)
        if type(index) is not Term or (operator and self.prove_valid):
            self.need_or_fail(is_inside, operator)
        place = quotients.remainder(index, length) if is_inside is True else index
        if type(place) is Term and all(atom.high - atom.low == 1 for atom in t.atoms(index)):
            return self.place(self.whole(index), length, operator, taken)
        if type(place) is Term:
            options = [
                k for k in range(length) if k not in taken or self.prove_valid or self.is_guarded
            ]
            place = self.pick(options) if options else self.fail(operator)
            turns = t.variable(f"{index.id} from the back", INT, 0, int(index.low < 0))
            self.assume(logic.equal(index, t.subtract(place, t.multiply(turns, length))))
        if place % length in taken:
            self.fail(operator)
        return int(place % length)

    @contextlib.contextmanager
    def applying(self, new_operator: str) -> Iterator[None]:
        """Whatever the meaning of such a node needs is a matter of its validity."""
        kept, self.new_operator = self.new_operator, new_operator
        try:
            yield
        finally:
            self.new_operator = kept

    def without_rounding(self, compute: Callable[[], T]) -> T:
        """No cast in this counts as a mere rounding."""
        kept, self.result_type = self.result_type, None
        try:
            return compute()
        finally:
            self.result_type = kept

    def narrow_type(self, dtype: Term, parts: Sequence[frozenset[int]]) -> None:
        """A case for each of these sets of types that `dtype` may lie in."""
        options = [part for part in parts if part & types.options(dtype)]
        self.assume(types.among(dtype, self.pick(options)))

    def unknown(self, name: str, sort: str = t.BOOL) -> Any:
        """Something that the proof has to hold for, whatever it is."""
        store.steps += 1
        return t.variable(name, sort)
