"""The latency of one model over that of another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from rewrite_dsl.comparison.result import Comparison, Timing
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.samples import Sample
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.values import tensors
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.runtime.supervisor import GaveUp
from rewrite_dsl.runtime.timing import in_turns

SECONDS = 3.0  # for each set of inputs
_FIRST_FEW = 3  # generated sets; the later ones are extreme in some way


def with_timings(
    result: Comparison, a: Subject, b: Subject, samples: Sequence[Sample]
) -> Comparison:
    """Times each given set of inputs that both ran on, and the largest usual generated one."""
    chosen = [sample for sample in samples if not sample.scale]
    if generated := [sample for sample in samples if sample.scale][:_FIRST_FEW]:
        chosen.append(max(generated, key=lambda s: sum(x.size for x in tensors(s.feed))))
    if not chosen:
        return replace(result, notes=(*result.notes, "Not timed: there are no inputs for both."))
    models = [LoadedModel(subject, subject.model, timed=True) for subject in (a, b, a)]
    timings = []
    try:
        for sample in chosen:
            rounds = in_turns(models, partial(_time_each, sample.feed), SECONDS)
            timings.append(_timing(sample.label, rounds))
    except (RunFailure, GaveUp) as error:
        result = replace(result, notes=(*result.notes, f"Not timed: {error}"))
    return replace(result, timings=tuple(timings))


def _time_each(feed: Feed, models: Sequence[LoadedModel]) -> list[float]:
    return models[0].time_each(models[1:], feed)


def _timing(label: str, rounds: list[list[float]]) -> Timing:
    """Each round has the times of A, of B, and of A loaded once more.

    Where a session's weights lie in memory matters: the first to be loaded can be 14% slower than
    the next of the same model. So B is set against the quicker of A's two.
    """
    control = median(again / first for first, _, again in rounds)
    quicker = 2 if control < 1 else 0
    a, b = (median(times[index] for times in rounds) for index in (quicker, 1))
    ratio = median(times[1] / times[quicker] for times in rounds)
    return Timing(label, len(rounds), a, b, ratio, control)
