"""Tuning from end to end: the inputs, the search, a last race, and the check of the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from rewrite_dsl.comparison.comparing import TIMEOUT
from rewrite_dsl.comparison.feeds import Distribution, Generator, GivenInputs, read_given
from rewrite_dsl.comparison.result import Comparison
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.samples import check_dims, show_sizes
from rewrite_dsl.comparison.sizes import SizeSearch
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.engine.api import ModelSource
from rewrite_dsl.engine.result import Result
from rewrite_dsl.engine.timed_answers import TunedChoice, Tuning
from rewrite_dsl.errors import CheckError, ModelError, UsageError
from rewrite_dsl.graph import interface
from rewrite_dsl.loading.ruleset import RuleSet, is_built_in
from rewrite_dsl.runtime import backends
from rewrite_dsl.runtime.isolated import Isolation
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.runtime.supervisor import GaveUp
from rewrite_dsl.targets.costs import Timed
from rewrite_dsl.targets.typical import BATCH, LENGTH, Given
from rewrite_dsl.tuning.clock import RuntimeClock
from rewrite_dsl.tuning.moves import NOISE, Move
from rewrite_dsl.tuning.runs import Runs
from rewrite_dsl.tuning.search import Tuner, log

_MOST_THREADS = 1024
_GUESSES = 400  # runs in search of sizes that the model takes
_CROPS = 1, 32  # the second is for models that halve an image again and again


@dataclass(frozen=True)
class TuneRequest:
    inputs: Sequence[GivenInputs]
    dims: Given  # that inputs are generated for
    threads: int
    seconds: float

    def __post_init__(self) -> None:
        if not (isinstance(self.threads, int) and 0 < self.threads <= _MOST_THREADS):
            raise UsageError(f"threads is from 1 to {_MOST_THREADS}, not {self.threads!r}")
        if not (isinstance(self.seconds, int | float) and self.seconds > 0):
            raise UsageError(f"tune_seconds is a number above 0, not {self.seconds!r}")

    @property
    def named_sizes(self) -> dict[str, int]:
        return {name: size for name, size in self.dims.items() if isinstance(size, int)}

    @property
    def pins_sizes(self) -> bool:
        """If not, a check tries many sizes by itself."""
        return bool(self.inputs or self.named_sizes)


def tune(
    model: ModelSource, phases: Sequence[RuleSet], options: dict[str, Any], request: TuneRequest
) -> Result:
    """`options` are those of each run of the engine."""
    target = options["target"]
    declared = [declaration for rules in phases for declaration in rules.targets]
    runtime = backends.for_target(getattr(target, "name", target), declared)
    isolation = Isolation(TIMEOUT, runtime)
    clock = RuntimeClock(isolation, request.threads)
    start = clock.now()
    untuned = (runs := Runs(model, phases, options)).whole(None)
    name = untuned._stored.name
    try:
        if missing := isolation.missing():
            raise UsageError(f"{name} cannot be tuned: {missing[0]}")
        original = Subject(untuned._origin.model, untuned._origin.model.name, isolation)
        labels, given = zip(*_feeds(original, request), strict=True)
        kept = interface.feedable(untuned._stored.proto)
        feeds = [{key: x for key, x in feed.items() if key in kept} for feed in given]
        deadline = start + request.seconds
        search = Tuner(runs, untuned, feeds, clock, isolation, deadline, options.get("max_growth"))
        search.run()
        races = _race(search)
        seconds = clock.now() - start
        other = _cropped(original, given[0]) if races and request.pins_sizes else []
        while (comparison := _check(search, request, other)).verdict == "different" or (
            races and not comparison.passed
        ):
            if not races:
                raise CheckError(f"{name}: the result differs from it\n{comparison}", comparison)
            culprit = comparison.culprit
            rules = culprit.rules if culprit else search.rules_before(comparison._unclear)
            blame = f" The trouble begins at {', '.join(rules)}." * bool(rules)
            search.notes.append(
                f"A faster model did not pass its check: {comparison.reason}.{blame}"
            )
            search.give_up(rules)
            races = _race(search)
    except (RunFailure, GaveUp) as error:
        raise ModelError(f"{name}: it cannot be timed: {error}") from None
    finally:
        isolation.close()
    if not comparison.passed:
        search.notes.append(f"The result could not be checked: {comparison.reason}.")
    result = search.best.result
    result.report.tuning = Tuning(
        _choices(search.best.made, 1 - fmean(r for r, _ in races) if races else 0),
        options["dims"] or {},
        runtime,
        request.threads,
        tuple((label, *ratios) for label, ratios in zip(labels, races, strict=False)),
        search.best.entrant.size - search.baseline.entrant.size,
        seconds,
        tuple(search.notes),
    )
    return result


def _feeds(subject: Subject, request: TuneRequest) -> list[tuple[str, Feed]]:
    """Those that were given, and a generated one if there are none or sizes were given too."""
    feeds = [read_given(given, subject, number) for number, given in enumerate(request.inputs, 1)]
    if request.dims or not feeds:
        feeds.append(_generated(subject, request.dims))
    return feeds


def _generated(subject: Subject, dims: Given) -> tuple[str, Feed]:
    generator = Generator(subject, seed=0)
    named = _by_dimension(generator, dims)
    check_dims(generator, named)
    runner = LoadedModel(subject, subject.model)
    tame = Distribution(positive=True, integers=1)
    for distribution in () if generator.unsupported() else (Distribution(), tame):
        search = SizeSearch(generator, runner, distribution, named)
        start = {s: min(size, LENGTH) for s, size in search.start(BATCH, LENGTH, False).items()}
        if found := search.find(start | named, _GUESSES):
            return show_sizes(found.sizes) or "generated inputs", found.feed
    advice = "give some with --inputs FILE.npz"
    raise UsageError(f"{subject.label}: no inputs were found on which to time it; {advice}")


def _by_dimension(generator: Generator, dims: Given) -> dict[str, int]:
    """`dims` may give an input's whole shape."""
    shapes, named = generator.shapes(Distribution()), {}
    for name, size in dims.items():
        if isinstance(size, int):
            named[name] = size
        else:
            pairs = zip(shapes.get(name, ()), size, strict=False)
            named |= {dimension: n for dimension, n in pairs if isinstance(dimension, str)}
    return named


def _race(search: Tuner) -> list[tuple[float, float]]:
    """The best so far stays only if it is really faster, and slower on no set of inputs."""
    if search.best.made == search.baseline.made:
        search.best = search.baseline
        return []
    races = search.last_race()
    ratios = [ratio for ratio, _ in races]
    shown = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    log.info("the last race: %s", shown)
    if fmean(ratios) < 1 - 2 * NOISE and max(ratios) < 1 + NOISE:
        return races
    search.notes.append(f"The best candidate took {shown} of the untuned time in the last race.")
    search.best = search.baseline
    return []


def _check(search: Tuner, request: TuneRequest, other: Sequence[Feed]) -> Comparison:
    """On the inputs that were timed and on the `other`, since a choice must hold at every size."""
    log.info("comparing the result with the original")
    result = search.best.result
    comparison = result.check(inputs=[*request.inputs, *other], dims=request.named_sizes)
    timed = (r.source for r in result.report.rewrites if r.source and isinstance(r.costs, Timed))
    is_trusted = bool(other) and all(map(is_built_in, timed))
    shapes = map(interface.dimensions, interface.feedable(result._stored.proto).values())
    is_free = not all(s is not None and all(isinstance(n, int) for n in s) for s in shapes)
    # A user's rule may lack a `verify`, so it meets all the sizes that `--check` would try.
    if comparison.passed and search.best.made and is_free and request.pins_sizes and not is_trusted:
        elsewhere = result.check()
        return elsewhere if elsewhere.verdict == "different" else comparison
    return comparison


def _cropped(subject: Subject, feed: Feed) -> list[Feed]:
    """The same inputs with every free axis a little shorter, if the model takes any such."""
    runner, inputs = LoadedModel(subject, subject.model), interface.feedable(subject.model)
    for step in _CROPS:
        shorter = dict(feed)
        for name, array in feed.items():
            sizes = zip(interface.dimensions(inputs[name]) or (), np.shape(array), strict=False)
            ends = [n - step * (n > step and not isinstance(size, int)) for size, n in sizes]
            if ends and isinstance(array, np.ndarray):
                shorter[name] = array[tuple(map(slice, ends))].copy()
        if any(np.shape(shorter[name]) != np.shape(feed[name]) for name in feed):
            with suppress(RunFailure):
                runner.run(shorter)
                return [shorter]
    return []


def _choices(made: Mapping[str, Move], gain: float) -> tuple[TunedChoice, ...]:
    """Their gains add up to that of the last race, which no luck in choosing has a share in."""
    sites: dict[Move, list[str]] = {}
    for site, move in made.items():
        sites.setdefault(move, []).append(site)
    scale = gain / (sum(move.gain for move in sites) or 1)
    choices = (
        TunedChoice(m.way, m.group.stays, tuple(at), m.gain * scale, m.growth)
        for m, at in sites.items()
    )
    return tuple(sorted(choices, key=lambda choice: -choice.gain))
