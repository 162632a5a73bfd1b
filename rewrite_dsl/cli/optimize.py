"""`optimize`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from rewrite_dsl import files
from rewrite_dsl.cli import options, terminal
from rewrite_dsl.cli.compare import check_result, comparison_options
from rewrite_dsl.errors import UsageError

if TYPE_CHECKING:
    from rewrite_dsl.engine.report import Report

_MOST_REFUSALS = 5


@click.command("optimize")
@click.argument("model", metavar="IN")
@click.option("-o", "--output", required=True, metavar="OUT", help="A .onnx or .onnxtxt file.")
@options.rules
@options.disable
@options.target
@options.opset
@options.freeze_defaults
@options.trust_shapes
@options.distinct_dims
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
@comparison_options
def command(
    model: str,
    output: str,
    sources: Sequence[str],
    disable: Sequence[str],
    target: str,
    opset: int | None,
    freeze_defaults: bool,
    trust_shapes: bool,
    distinct_dims: bool,
    assume_finite: bool,
    max_growth: int | None,
    naming: str,
    max_rewrites: int | None,
    report_path: str | None,
    check: bool,
    **comparison: Any,
) -> None:
    """Apply rules to a model until none fires.

    \b
    Example:
      rewrite-dsl optimize model.onnx -o fast.onnx --target ort --opset 23 --check
    """
    if not check and any(value not in (None, (), {}) for value in comparison.values()):
        raise UsageError("--inputs, --dim, --rtol and --atol have no effect without --check")
    files.check_writable(output)
    if report_path is not None:
        _check_report_path(report_path, model, output)

    from rewrite_dsl.engine import optimize
    from rewrite_dsl.matching.ruleset import load_rules

    rules = load_rules(*(sources or ["default"])).without(*disable)
    with terminal.progress("Rewriting", None) as advance:
        result = optimize(
            model,
            rules,
            target=target,
            opset=opset,
            freeze_defaults=freeze_defaults,
            trust_shapes=trust_shapes,
            distinct_dims=distinct_dims,
            assume_finite=assume_finite,
            max_growth=max_growth,
            naming=naming,
            max_rewrites=max_rewrites,
            progress=advance,
        )
    _summarise(result.report)
    agrees = not check or check_result(
        model, result, rules, output, distinct_dims=distinct_dims, **comparison
    )
    if report_path is not None:
        files.write_atomically(
            report_path, _report_text(result.report, report_path, model).encode()
        )
    if not agrees:
        terminal.complain(f"The check failed, so {output} was not written.")
        raise click.exceptions.Exit(1)
    result.save(output)
    terminal.say(f"Wrote {output}")


def _check_report_path(path: str, model: str, output: str) -> None:
    for other, role in ((output, "the output"), (model, "the input")):
        if os.path.normcase(os.path.realpath(path)) == os.path.normcase(os.path.realpath(other)):
            raise UsageError(f"{path}: the report needs a file of its own, and this is {role}")
    if not path.lower().endswith((".json", ".html")):
        raise UsageError(f"{path}: a report's name ends in .json or .html")
    files.check_writable(path)


def _report_text(report: Report, path: str, model: str) -> str:
    if path.lower().endswith(".json"):
        return report.to_json()
    from rewrite_dsl.authoring.page import html_report

    return html_report(report, model)


def _summarise(report: Report) -> None:
    if report.rewrites:
        terminal.table(("Rule", "Fired"), report.fired.most_common())
    else:
        terminal.say("No rule fired.")
    before, after = report.before, report.after
    changed = sorted(op for op in before | after if before[op] != after[op])
    rows: list[tuple[str, int, int]] = [(op, before[op], after[op]) for op in changed]
    terminal.say()
    terminal.table(("Operator", "Before", "After"), [*rows, ("All", before.total(), after.total())])
    if notes := _notes(report):
        terminal.say("\n" + "\n".join(notes))
    for warning in _warnings(report):
        terminal.complain(warning)


def _notes(report: Report) -> list[str]:
    notes = []
    wishes = Counter((item.rule, item.flags) for item in report.declined if item.flags)
    for (rule, flags), count in sorted(wishes.items()):
        times = "once" if count == 1 else f"{count:,} times"
        notes.append(f"{rule} matched {times}, and would fire with {' or with '.join(flags)}.")
    if report.unfolded:
        nodes, size = terminal.plural(len(report.unfolded), "constant node"), sum(report.unfolded)
        notes.append(f"Folding {nodes} would add {size:,} bytes more; --max-growth allows that.")
    if report.overridable:
        inputs = terminal.plural(report.overridable, "input")
        notes.append(f"A caller can override {inputs}; --freeze-defaults makes them constants.")
    if report.stopped == "max rewrites":
        notes.append(f"Stopped after {len(report.rewrites):,} rewrites, as --max-rewrites asked.")
    return notes


def _warnings(report: Report) -> Iterator[str]:
    refused = [item for item in report.declined if item.cause == "refused"]
    for item in refused[:_MOST_REFUSALS]:
        yield f"{item.source}: warning: {item.rule} refused at {item.node!r}: {item.reason}"
    if len(refused) > _MOST_REFUSALS:
        yield f"{len(refused) - _MOST_REFUSALS:,} more were refused; --report lists them."
    if report.stopped == "unsupported opset":
        yield f"Rules do not apply at opset {report.opset}, so the model passed through."
