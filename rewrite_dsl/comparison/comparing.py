"""The entry point: checks the arguments, and sets two models up to be compared."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rewrite_dsl.comparison.feeds import GivenInputs, read_given
from rewrite_dsl.comparison.findings import Request
from rewrite_dsl.comparison.result import Comparison
from rewrite_dsl.comparison.runner import seed_alike
from rewrite_dsl.comparison.stages import Stages
from rewrite_dsl.comparison.subject import ModelLike, Subject
from rewrite_dsl.comparison.timing import with_timings
from rewrite_dsl.equivalence.tolerance import Terms, Within
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph import interface
from rewrite_dsl.runtime import backends
from rewrite_dsl.runtime.isolated import Isolation

TIMEOUT = 300


def compare(
    a: ModelLike,
    b: ModelLike,
    *,
    inputs: GivenInputs | Iterable[GivenInputs] = (),
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    made_by: Mapping[str, str] | None = None,
    within: Mapping[str, tuple[float, float]] | None = None,
    names_apart: bool = False,
    timeout: float | None = None,
    time: bool = False,
    runtime: str = backends.REFERENCE,
) -> Comparison:
    """Tests whether `b` computes what the original `a` does. Neither is changed.

    `inputs` are .npz files or mappings from input names to arrays. Without them, or with `dims`
    beside them, inputs are generated. `rtol` and `atol` replace the parts of the tolerance that
    are otherwise taken from `a`. `made_by` names the rule behind each value that a rule replaced,
    and `within` gives the absolute and relative error declared for it.

    With `names_apart`, dimensions that share a name are also given different sizes.
    `timeout` is the seconds after which loading or running a model counts as hung.
    With `time`, the result's `timings` have the latency of `b` over that of `a`.
    `runtime` is where the two files are run and timed: "onnxruntime" or "openvino".
    """
    for flag, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            raise UsageError(f"{flag} must be a finite number from 0, not {value}")
    isolation = Isolation(TIMEOUT if timeout is None else timeout, runtime)
    old = Subject(a, "the first model", isolation)
    new = Subject(b, "the second model", isolation)
    blank = Comparison(old.label, new.label, "untested")
    if changes := tuple(interface.interface_differences(old.model, new.model, dims or {})):
        return replace(blank, verdict="different", reason="the interfaces differ", details=changes)

    sources = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    given = [read_given(source, old, number) for number, source in enumerate(sources, 1)]
    seed_alike(old.model, new.model)
    declared = {name: Within(*pair) for name, pair in (within or {}).items() if any(pair)}
    terms = Terms(whole_model=True, rtol=rtol, atol=atol)
    request = Request(given, dims or {}, terms, seed, made_by or {}, declared, names_apart)
    try:
        if missing := isolation.missing():
            return replace(blank, reason=missing[0], details=missing[1:])
        stages = Stages(old, new, request)
        result = stages.run()
        return with_timings(result, old, new, stages.ran) if time else result
    finally:
        isolation.close()
