"""The names that an expression can read, and how it is to be understood."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rewrite_dsl.language import checked as c
from rewrite_dsl.proof.symbolic.case import Need, ProofCase


@dataclass(eq=False)
class Scope:
    case: ProofCase
    lets: Mapping[c.Variable, c.Expression]
    build: Callable[..., list[Any]]  # applies an operator's meaning, which runs in a scope again
    values: dict[c.Variable, Any] = field(default_factory=dict)
    operator: str = ""  # whose meaning this is, if one's
    is_new: bool = True  # that node is not one of the match
    outputs: int = 0  # of that node, or of the match
    waits: bool = False
    in_condition: bool = False  # a rule's, so that what has no formula may be either true or false
    in_element: bool = False  # under an index, so that choices are formulas and not cases
    parent: Scope | None = None
    own_lets: tuple[c.Variable, ...] = ()
    in_assume: bool = False  # a rule's, where integers do not wrap
    computed: dict[c.Variable, tuple[Any, list[Need]]] = field(default_factory=dict)

    @property
    def bindings(self) -> dict[c.Variable, Any]:
        return self.values

    def round(self, loop: c.Comprehension, items: list[Any], *, is_lazy: bool) -> Scope:
        """For one round of a comprehension."""
        values = {**self.values, **dict(zip(loop.items, items, strict=True))}
        of_node = self.operator, self.is_new, self.outputs
        modes = self.waits, self.in_condition, self.in_element or is_lazy
        place = self, loop.lets, self.in_assume
        return Scope(self.case, self.lets, self.build, values, *of_node, *modes, *place)

    def for_assumption(self) -> Scope:
        """Its lets are computed anew, as they may have other values there."""
        return replace(self, in_condition=True, in_assume=True, computed={})
