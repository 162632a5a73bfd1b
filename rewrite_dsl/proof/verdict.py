"""What proving one rule found."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from typing import Literal

from rewrite_dsl.verification.verdict import Counterexample

Status = Literal["proved", "refuted", "unproved"]


@dataclass(frozen=True)
class Proof:
    """`str()` gives the whole report, and `summary` its first line."""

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
        cases = f"{self.cases} case{'s' * (self.cases != 1)}"
        return f"all sizes and {bounds}, with floats as reals; {cases}"

    @property
    def summary(self) -> str:
        return f"{self.status} {self.rule} ({self.position}): {self.details}"

    def __str__(self) -> str:
        parts = [f"assumed: {text}" for text in self.assumptions]
        parts += [*(f"note: {note}" for note in self.notes), str(self.counterexample or "")]
        evidence = textwrap.indent("\n".join(filter(None, parts)), "  ")
        return "\n".join(filter(None, (self.summary, evidence)))
