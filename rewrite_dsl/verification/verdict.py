"""What verifying one rule found."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rewrite_dsl.text import plural

if TYPE_CHECKING:
    from numpy.typing import NDArray

Status = Literal["passed", "refuted", "untested"]
_MOST_ELEMENTS_SHOWN = 256


@dataclass(frozen=True, eq=False)
class Counterexample:
    """A model on which the rule is wrong. Both models are ONNX text, with their headers."""

    model: str
    rewritten: str | None  # None if the engine refused to write it
    target: str
    halves: Mapping[str, NDArray[Any]]  # constants that the text gives as bits, or leaves out
    inputs: Mapping[str, NDArray[Any]]
    expected: Mapping[str, NDArray[Any]]
    actual: Mapping[str, NDArray[Any]] | None  # None if the rewritten model does not run

    def __str__(self) -> str:
        sections = {
            "Model": self.model,
            "Its constants, as numbers": _arrays(self.halves),
            f"Rewritten for target {self.target}": self.rewritten,
            "Inputs": _arrays(self.inputs),
            "Outputs of the model": _arrays(self.expected),
            "Outputs of the rewritten model": _arrays(self.actual or {}),
        }
        return "\n".join(
            f"{title}:\n{textwrap.indent(text.rstrip(), '  ')}"
            for title, text in sections.items()
            if text
        )


class Printable:
    """How a verdict of `verify` or `prove` reads. `str()` is all of it."""

    rule: str
    status: str
    position: str
    counterexample: Counterexample | None
    notes: tuple[str, ...]

    @property
    def details(self) -> str:
        raise NotImplementedError

    @property
    def summary(self) -> str:
        return f"{self.status} {self.rule} ({self.position}): {self.details}"

    @property
    def evidence(self) -> str:
        """The notes and the counterexample, indented to stand under the summary."""
        parts = [*self._remarks(), str(self.counterexample or "")]
        return textwrap.indent("\n".join(filter(None, parts)), "  ")

    def _remarks(self) -> list[str]:
        return [f"note: {note}" for note in self.notes]

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.summary, self.evidence)))


@dataclass(frozen=True)
class Verdict(Printable):
    rule: str
    status: Status
    position: str
    seed: int
    reason: str = ""  # what is wrong, or why the rule is untested
    counterexample: Counterexample | None = None
    cases: int = 0  # those in which the rule fired and both models were compared
    opsets: tuple[int, ...] = ()
    dtypes: tuple[str, ...] = ()
    alternatives: int = 0
    clauses: int = 0
    notes: tuple[str, ...] = ()
    seconds: float = field(default=0.0, compare=False)

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def details(self) -> str:
        if not self.passed:
            return f"{self.reason} (seed {self.seed})"
        parts = [
            plural(self.cases, "case"),
            f"opset{'s' * (len(self.opsets) != 1)} {_ranges(self.opsets)}",
            ", ".join(self.dtypes),
            f"all {self.alternatives} alternatives" if self.alternatives else "",
            f"all {self.clauses} rewrite clauses" if self.clauses > 1 else "",
        ]
        return "; ".join(filter(None, parts))


def _ranges(numbers: Iterable[int]) -> str:
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _arrays(arrays: Mapping[str, NDArray[Any]]) -> str:
    import numpy as np

    lines = []
    for name, array in arrays.items():
        start = f"{name}: {array.dtype}{list(array.shape)} = "
        text = np.array2string(
            array,
            100,
            separator=", ",
            prefix=start,
            threshold=_MOST_ELEMENTS_SHOWN,
            formatter={"all": lambda x: repr(str(x)) if isinstance(x, str) else str(x)},
        )
        lines.append(start + text.replace("\n\n", "\n").replace("\n\n", "\n"))
    return "\n".join(lines)
