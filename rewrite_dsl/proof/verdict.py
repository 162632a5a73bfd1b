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
        return f"all sizes and {bounds}, with floats as reals; {plural(self.cases, 'case')}"

    def _remarks(self) -> list[str]:
        return [*(f"assumed: {text}" for text in self.assumptions), *super()._remarks()]
