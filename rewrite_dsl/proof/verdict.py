"""What proving one rule found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rewrite_dsl.text import plural
from rewrite_dsl.verification.verdict import Counterexample, Printable

Status = Literal["proved", "refuted", "unproved"]


@dataclass(frozen=True)
class Proof(Printable):
    rule: str
    status: Status
    position: str
    reason: str = ""  # what is wrong, or why there is no proof
    counterexample: Counterexample | None = None
    rank: int | None = None  # the highest that it covers; None if it covers all that can match
    cases: int = 0
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    models: int = 0  # that the engine rewrote, as a check of the proof
    explanation: tuple[str, ...] = ()  # the case that has no proof, and its formulas
    steps: int = 0
    seconds: float = field(default=0.0, compare=False)

    @property
    def proved(self) -> bool:
        return self.status == "proved"

    @property
    def details(self) -> str:
        if not self.proved:
            return self.reason
        bounds = f"ranks up to {self.rank} and runs up to {self.rank - 1}" if self.rank else "ranks"
        types = "in bool, integer and floating types, with floats as reals"
        counts = f"{plural(self.cases, 'case')}, {plural(self.models, 'model')} run"
        return f"all sizes and {bounds}, {types}; {counts}"

    def _remarks(self) -> list[str]:
        assumed = (f"assumed: {text}" for text in self.assumptions)
        return [*self.explanation, *assumed, *super()._remarks()]
