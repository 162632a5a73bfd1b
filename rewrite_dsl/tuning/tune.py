"""Tuning from end to end: the inputs, the search, a last race, and the check of the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rewrite_dsl.comparison.comparing import TIMEOUT
from rewrite_dsl.comparison.feeds import Distribution, Generator, GivenInputs, read_given
from rewrite_dsl.comparison.result import Comparison
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.samples import check_dims, show_sizes
from rewrite_dsl.comparison.sizes import SizeSearch, WorkingSizes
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
_SMALL_SIZES = 2, 7  # a batch and a length at which a result is checked besides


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
        labels, feeds = zip(*_feeds(untuned, request, isolation), strict=True)
        deadline = start + request.seconds
        search = Tuner(runs, untuned, feeds, clock, isolation, deadline, options.get("max_growth"))
        search.run()
        races = _race(search)
        seconds = clock.now() - start
        while (comparison := _check(search, request, isolation)).verdict == "different" or (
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


def _feeds(untuned: Result, request: TuneRequest, isolation: Isolation) -> list[tuple[str, Feed]]:
    """Those that were given, and a generated one if there are none or sizes were given too."""
    original = untuned._origin.model
    subject = Subject(original, original.name, isolation)
    feeds = [read_given(given, subject, number) for number, given in enumerate(request.inputs, 1)]
    if request.dims or not feeds:
        if not (found := _generated(subject, request.dims, BATCH, LENGTH)):
            advice = "give some with --inputs FILE.npz"
            raise UsageError(f"{subject.label}: no inputs were found on which to time it; {advice}")
        feeds.append((show_sizes(found.sizes) or "generated inputs", found.feed))
    kept = interface.feedable(untuned._stored.proto)
    return [(label, {n: x for n, x in feed.items() if n in kept}) for label, feed in feeds]


def _generated(subject: Subject, dims: Given, batch: int, length: int) -> WorkingSizes | None:
    generator = Generator(subject, seed=0)
    named = _by_dimension(generator, dims)
    check_dims(generator, named)
    runner = LoadedModel(subject, subject.model)
    tame = Distribution(positive=True, integers=1)
    for distribution in () if generator.unsupported() else (Distribution(), tame):
        search = SizeSearch(generator, runner, distribution, named)
        start = {s: min(size, LENGTH) for s, size in search.start(batch, length, False).items()}
        if found := search.find(start | named, _GUESSES):
            return found
    return None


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


def _check(search: Tuner, request: TuneRequest, isolation: Isolation) -> Comparison:
    """On the inputs that were timed, and then at other sizes, where a choice must hold too."""
    log.info("comparing the result with the original")
    result = search.best.result
    named = {name: size for name, size in request.dims.items() if isinstance(size, int)}
    comparison = result.check(inputs=request.inputs, dims=named)
    shapes = map(interface.dimensions, interface.feedable(result._stored.proto).values())
    is_free = not all(s is not None and all(isinstance(n, int) for n in s) for s in shapes)
    if not (comparison.passed and search.best.made and is_free and (request.inputs or named)):
        return comparison
    timed = (r.source for r in result.report.rewrites if r.source and isinstance(r.costs, Timed))
    # A user's rule may lack a `verify`, so it meets all the sizes that `--check` tries.
    others = _small_feeds(result, isolation) if all(map(is_built_in, timed)) else []
    elsewhere = result.check(inputs=others)
    return elsewhere if elsewhere.verdict == "different" else comparison


def _small_feeds(result: Result, isolation: Isolation) -> list[Feed]:
    original = result._origin.model
    found = _generated(Subject(original, original.name, isolation), {}, *_SMALL_SIZES)
    return [found.feed] if found else []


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
