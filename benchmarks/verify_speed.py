"""What `verify` costs, beside what onnxruntime alone needs to load and run the same graphs.

    python benchmarks/verify_speed.py [RULES]... [--every N] [--examples N]

Both are CPU time in one process. The same graphs are the originals and their rewritten forms, on
the same feeds. The further sessions that `verify` opens to estimate rounding count against it.
"""

from __future__ import annotations

import contextlib
import statistics
import tempfile
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import click
from hypothesis.configuration import set_hypothesis_home_dir

from rewrite_dsl.language.checked import Rule
from rewrite_dsl.loading.ruleset import load_rules
from rewrite_dsl.runtime import sessions
from rewrite_dsl.verification.pool import EXAMPLES
from rewrite_dsl.verification.trial import Trial
from rewrite_dsl.verification.worker import prepare_process


def prepare(folder: str) -> None:
    prepare_process()
    set_hypothesis_home_dir(folder)


def measure(rule: Rule, examples: int) -> tuple[float, float]:
    """The seconds that `verify` takes, and that onnxruntime takes."""
    load, loaded = sessions.load, []

    def recording(model):
        run, feeds = load(model), []
        if model.graph.name == "original":
            loaded.append((model, feeds))
        return lambda feed: feeds.append(feed) or run(feed)

    with mock.patch.object(sessions, "load", recording):
        verdict = Trial(rule, examples, seed=1).run()
    if not verdict.passed:
        print(verdict.summary, flush=True)
    start = time.process_time()
    for model, feeds in loaded:
        run = load(model)
        for feed in feeds:
            with contextlib.suppress(sessions.RunFailure):
                run(feed)
    return verdict.seconds, time.process_time() - start


@click.command(help=__doc__)
@click.argument("sources", nargs=-1)
@click.option("--every", default=1, help="Measure only every Nth rule.")
@click.option("--examples", default=EXAMPLES)
def main(sources: tuple[str, ...], every: int, examples: int) -> None:
    rules = load_rules(*sources or ["default"]).rules[::every]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        worker = None
        for rule in rules:
            worker = worker or ProcessPoolExecutor(1, get_context("spawn"), prepare, (folder,))
            try:
                ours, theirs = worker.submit(measure, rule, examples).result()
            except BrokenProcessPool:
                print(f"{rule.name:36} left out, as onnxruntime crashed", flush=True)
                worker = None
                continue
            times.append((ours, theirs))
            print(f"{rule.name:36} {ours:6.2f} s {theirs:6.2f} s {ours / theirs:5.1f}x", flush=True)
    ratio = sum(ours for ours, _ in times) / sum(theirs for _, theirs in times)
    print(f"\n{len(times)} rules, {examples} examples each")
    print(f"median rule: {statistics.median(ours for ours, _ in times):.2f} s")
    print(f"median ratio: {statistics.median(ours / theirs for ours, theirs in times):.1f}x")
    print(f"all rules together: {ratio:.1f}x onnxruntime alone")
    raise SystemExit(ratio > 10)


if __name__ == "__main__":
    main()
