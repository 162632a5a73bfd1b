"""How long each node of a model takes in one run."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping

from rewrite_dsl.comparison import samples
from rewrite_dsl.comparison.comparing import TIMEOUT
from rewrite_dsl.comparison.feeds import Generator, GivenInputs, read_given
from rewrite_dsl.comparison.runner import LoadedModel
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.runtime import installation
from rewrite_dsl.runtime.isolated import Isolation
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.runtime.supervisor import GaveUp


class NotRun(Exception):
    """The model could not be timed. The message says why."""


def node_times(
    stored: StoredModel, inputs: Iterable[GivenInputs], dims: Mapping[str, int]
) -> dict[str, float]:
    """Each node's time by its name, without onnxruntime's own fusions.

    The model runs on the first of `inputs`, or else on generated ones.
    """
    if cause := installation.missing():
        raise NotRun(cause)
    isolation = Isolation(TIMEOUT)
    try:
        subject = Subject(stored, stored.name, isolation)
        runner = LoadedModel(subject, subject.model, traced=True)
        given = [read_given(source, subject, 1) for source in itertools.islice(inputs, 1)]
        if given:
            found = samples.given_samples(runner, given)
        else:
            generator = Generator(subject, 0)
            samples.check_dims(generator, dims)
            runner.load()
            found = samples.generated_samples(generator, runner, dims)
        runner.run(next(found).feed)  # a second time, since the first run also allocates
        return runner.load().node_times()
    except (RunFailure, GaveUp, samples.NoValidInputs) as error:
        raise NotRun(str(error)) from None
    finally:
        isolation.close()
