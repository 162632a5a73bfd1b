"""The outcome of a comparison, and how it reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rewrite_dsl.equivalence.tolerance import Measure

_MOST_LISTED = 6


@dataclass(frozen=True, slots=True)
class Culprit:
    """The first value that differs, or the one that B fails to compute."""

    value: str
    fault: str
    in_a: str
    in_b: str
    rules: tuple[str, ...]
    origins: tuple[str, ...]

    def lines(self) -> Iterator[str]:
        if self.fault:
            yield f"First differing value: `{self.value}` {self.fault}"
        else:
            yield f"B fails to compute `{self.value}`"
        yield from (f"  in {m}: {by}" for m, by in (("A", self.in_a), ("B", self.in_b)) if by)
        if self.rules:
            yield f"  made by rule{'s' * (len(self.rules) > 1)} {', '.join(self.rules)}"
        else:
            yield "  no rule is recorded for it"
        if self.origins:
            yield f"  from the original nodes {', '.join(_some(self.origins))}"


@dataclass(frozen=True, slots=True)
class Distance:
    """How far a tensor of B is from A's, taken as vectors."""

    value: str
    relative_l2: float  # |B - A| / |A|; infinite where A is zero, or only one of them is finite
    cosine: float

    def __str__(self) -> str:
        angle = f", cosine {self.cosine:.7g}" * math.isfinite(self.cosine)
        return f"`{self.value}`: relative L2 {self.relative_l2:.2g}{angle}"


@dataclass(frozen=True, slots=True)
class ErrorGrowth:
    """A value's relative L2 error, `after`, and the greatest of those that it is made from."""

    value: str
    before: float
    after: float
    node: str  # that makes it in B

    def __str__(self) -> str:
        return f"`{self.value}`: from {self.before:.2g} to {self.after:.2g}, at {self.node}"


@dataclass(frozen=True, slots=True)
class TrialResult:
    """One set of inputs. The figures are those of the output that came nearest its tolerance."""

    label: str
    agrees: bool
    output: str = ""
    error: float = 0
    atol: float | None = None
    rtol: float = 0
    magnitude: float = 0
    ties: int = 0

    @classmethod
    def of(cls, label: str, measures: Sequence[Measure], always_measured: bool) -> TrialResult:
        wrong, ties = [m for m in measures if m.fault], sum(m.ties for m in measures)
        floats = [measure for measure in wrong or measures if measure.atol is not None]
        if not floats or not (always_measured or any(measure.error for measure in floats)):
            return cls(label, not wrong, ties=ties)
        m = max(floats, key=lambda m: m.share)
        return cls(label, not wrong, m.name, m.error, m.atol, m.rtol, m.magnitude, ties)

    def lines(self) -> Iterator[str]:
        yield f"  {'ok     ' if self.agrees else 'DIFFERS'} {self.label}"
        if self.atol is not None:
            yield (
                f"          `{self.output}`: difference {self.error:.2g} in values up to "
                f"{self.magnitude:.3g}; tolerance atol {self.atol:.2g}, rtol {self.rtol:.2g}"
            )
        elif self.agrees and not self.ties:
            yield "          identical"
        if self.ties:
            yield f"          {self.ties:,} whole numbers differ, as rounding makes them do in A"


@dataclass(frozen=True, slots=True)
class Timing:
    """The latency on one set of inputs. Each figure is a median over the rounds."""

    label: str
    rounds: int
    a: float  # seconds
    b: float
    ratio: float  # B over A
    control: float  # A, loaded once more, over A: 1 but for noise

    def lines(self) -> Iterator[str]:
        yield f"Latency of B over A: {self.ratio:.2f} (control, A over A: {self.control:.2f})"
        times = f"A {_duration(self.a)}, B {_duration(self.b)}"
        yield f"  {times}; {self.rounds:,} rounds on one thread, at {self.label}"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


@dataclass(frozen=True, slots=True)
class Comparison:
    """`equal` is true only if the models were run and agreed. `str()` is the whole account."""

    a: str
    b: str
    verdict: Literal["equal", "consistent", "different", "untested"]
    reason: str = ""
    details: tuple[str, ...] = ()
    trials: tuple[TrialResult, ...] = ()
    culprit: Culprit | None = None
    notes: tuple[str, ...] = ()
    inputs: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """The inputs on which the models differ."""
    timings: tuple[Timing, ...] = ()
    distances: tuple[Distance, ...] = ()
    growth: tuple[ErrorGrowth, ...] = ()
    _unclear: tuple[str, ...] = field(default=(), repr=False)  # values too sensitive to judge

    @property
    def equal(self) -> bool:
        return self.verdict == "equal"

    @property
    def passed(self) -> bool:
        """Equal, or consistent: too sensitive for that to show, and right in each changed part."""
        return self.verdict in ("equal", "consistent")

    def __bool__(self) -> bool:
        return self.equal

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        """The account line by line, verdict first. A name from a model may hold any character."""
        yield f"{self.verdict.capitalize()}: {self.reason}"
        yield from (f"  {detail}" for detail in _some(self.details))
        if self.culprit:
            yield from self.culprit.lines()
        for title, items in (
            ("How far the outputs are apart:", self.distances),
            ("Where the relative L2 error grows most:", self.growth),
        ):
            if items:
                yield title
                yield from (f"  {line}" for line in _some([*map(str, items)]))
        yield f"A is {self.a}, B is {self.b}"
        shown = self.trials
        if len(shown) > _MOST_LISTED:
            last = next(
                (trial for trial in shown[_MOST_LISTED - 2 :] if not trial.agrees), shown[-1]
            )
            shown = (*shown[: _MOST_LISTED - 2], last)
        for trial in shown:
            yield from trial.lines()
        if len(shown) < len(self.trials):
            yield f"  and {len(self.trials) - len(shown)} more sets of inputs agree"
        yield from self.notes
        for timing in self.timings:
            yield from timing.lines()


def _some(items: Sequence[str]) -> list[str]:
    rest = len(items) - _MOST_LISTED
    return [*items[:_MOST_LISTED], f"and {rest} more"] if rest > 1 else list(items)
