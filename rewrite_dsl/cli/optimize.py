"""`optimize`."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from rewrite_dsl import files
from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.compare import check_result
from rewrite_dsl.cli.summary import show_interface, show_sizes, summarise, unfused_notes
from rewrite_dsl.errors import CheckError, UnsupportedError, UsageError

if TYPE_CHECKING:
    from rewrite_dsl.engine.report import Report


@click.command("optimize", cls=options.ListingCommand)
@click.argument("model", metavar="IN")
@click.option("-o", "--output", required=True, metavar="OUT", help="A .onnx or .onnxtxt file.")
@options.run
@click.option(
    "--then",
    "later",
    multiple=True,
    metavar="R",
    help="Further rules, to run once those before have nothing left to do. Repeatable.",
)
@click.option(
    "--from",
    "starts",
    multiple=True,
    metavar="VALUE...",
    help="Cut the model before these values, which become inputs.",
)
@click.option(
    "--to",
    "ends",
    multiple=True,
    metavar="VALUE...",
    help="Cut the model after these values, which become its outputs.",
)
@click.option("--external-data", is_flag=True, help="Write the weights to OUT.data.")
@options.trust_shapes
@options.assume_finite
@click.option(
    "--max-growth",
    type=click.IntRange(min=0),
    metavar="BYTES",
    help="The most that folding may add to the model. Default: 5% of its weights, or 64 KiB.",
)
@click.option(
    "--naming",
    type=click.Choice(["origin", "value"]),
    default="origin",
    show_default=True,
    help="Name new nodes after their origin, or every node after its output.",
)
@click.option(
    "--max-rewrites",
    type=click.IntRange(min=0),
    metavar="N",
    help="Stop after N rewrites, to find by bisection the one that does harm.",
)
@click.option("--report", "report_path", metavar="FILE", help="Write a .json or .html report.")
@click.option("--check", is_flag=True, help="Run both models, and write nothing if they differ.")
@options.comparison
@click.option(
    "--tune",
    is_flag=True,
    help="Add the set fast, and let the clock decide what pays, on --inputs or at --dim.",
)
@click.option(
    "--tune-seconds",
    type=click.FloatRange(min=0, min_open=True),
    metavar="S",
    help="How long --tune may measure. Default: 120.",
)
@click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="The threads that --tune runs models on. Default: 1.",
)
@click.option("--save-choices", metavar="FILE", help="Write what --tune chose, as JSON.")
@click.option("--choices", metavar="FILE", help="Apply saved choices, without measuring.")
def command(
    model: str,
    output: str,
    sources: Sequence[str],
    later: Sequence[str],
    disable: Sequence[str],
    functions: options.Functions,
    changed: options.Settings,
    report_path: str | None,
    check: bool,
    external_data: bool,
    tune_seconds: float | None,
    threads: int | None,
    save_choices: str | None,
    **settings: Any,
) -> None:
    """Apply rules to a model until none fires.

    \b
    Example:
      rewrite-dsl optimize model.onnx -o fast.onnx --target ort --opset auto --check
    """
    comparison = {
        name: settings.pop(name) for name in ("inputs", "dims", "rtol", "atol", "timeout", "time")
    }
    if not check and any(comparison[n] is not None for n in ("rtol", "atol", "timeout", "time")):
        raise UsageError("--rtol, --atol, --timeout and --time have no effect without --check")
    if not settings["tune"] and (tune_seconds or threads or save_choices is not None):
        raise UsageError("--tune-seconds, --threads and --save-choices need --tune")
    _check_side_files(report_path, save_choices, model, output, settings["choices"])

    with _making_lasting_objects():
        from rewrite_dsl.engine.api import in_phases
        from rewrite_dsl.engine.timed_answers import FAST, TUNE_SECONDS
        from rewrite_dsl.graph.storage.model import check_output
        from rewrite_dsl.loading.ruleset import load_sets

        check_output(output, external_data=external_data)
        fast = [FAST] * (settings["tune"] or settings["choices"] is not None)
        groups = [[*(sources or ["default"]), *fast], *([source] for source in later)]
        phases = load_sets(groups, functions, changed)
    rules = sum(phases[1:], phases[0]).without(*disable)
    settings |= {name: comparison[name] for name in ("inputs", "dims")}
    settings |= {"threads": threads or 1, "tune_seconds": tune_seconds or TUNE_SECONDS}
    failure = ""
    try:
        showing = (
            terminal.log_of("Tuning") if settings["tune"] else terminal.progress("Rewriting", None)
        )
        with showing as advance:
            phases = [phase._among(rules) for phase in phases]
            result = in_phases(model, phases, progress=advance, **settings)
        report = result.report
    except CheckError as error:
        terminal.complain(f"{error.comparison}\nThe check failed, so {output} was not written.")
        raise click.exceptions.Exit(1) from None
    except UnsupportedError as error:
        report, failure = error.report, "Unsupported nodes are left"
    summarise(report, unfused_notes(report, model, rules))
    if not failure and any(settings[name] for name in ("fix", "values", "starts", "ends")):
        show_interface(result)
    if check and not failure:
        agrees = check_result(result, output, external_data=external_data, **comparison)
        failure = "" if agrees else "The check failed"
    if report_path is not None:
        files.write_atomically(report_path, _report_text(report, report_path, model).encode())
    if failure:
        terminal.complain(f"{failure}, so {output} was not written.")
        raise click.exceptions.Exit(1)
    if report.tuning and save_choices is not None:
        report.tuning.save(save_choices)
    show_sizes(report.source_bytes, result.save(output, external_data=external_data))
    terminal.say(f"Wrote {output}")


@contextmanager
def _making_lasting_objects() -> Iterator[None]:
    """Modules and rules last the whole run. Searching them for garbage took a sixth of it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _check_side_files(
    report: str | None, saved: str | None, model: str, output: str, applied: str | None
) -> None:
    """Before the run, which may be long."""
    others = {"the output": output, "the input": model, "the file of choices": applied}
    for what, path in (("the report", report), ("the file of choices", saved)):
        for role, other in others.items() if path is not None else ():
            if other and _real(path or "") == _real(other):
                raise UsageError(f"{path}: {what} needs a file of its own, and this is {role}")
        others[what] = path
    if report is not None and not report.lower().endswith((".json", ".html")):
        raise UsageError(f"{report}: a report's name ends in .json or .html")
    for path in (report, saved):
        if path is not None:
            files.check_writable(path)


def _real(path: str) -> str:
    return os.path.normcase(os.path.realpath(path))


def _report_text(report: Report, path: str, model: str) -> str:
    if path.lower().endswith(".json"):
        return report.to_json()
    from rewrite_dsl.authoring.page import html_report

    return html_report(report, model)
