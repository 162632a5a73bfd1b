"""What `optimize` prints of a run."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rewrite_dsl.cli import options, terminal
from rewrite_dsl.operators.targets import VENDOR
from rewrite_dsl.text import plural

if TYPE_CHECKING:
    from rewrite_dsl.engine import Result
    from rewrite_dsl.engine.report import Report
    from rewrite_dsl.engine.timed_answers import Tuning
    from rewrite_dsl.loading.ruleset import RuleSet

_MOST_REFUSALS = 5
_MOST_NAMED = 3  # unsupported nodes of one operator
_MOST_ENDS = 6  # inputs, and as many outputs
# For each kind of block: what to call one, and the rule for its usual form.
_BLOCKS = {
    "attention": ("attention block", "Attention"),
    "layer norm": ("layer norm", "LayerNorm"),
    "RMS norm": ("RMS norm", "RmsNorm"),
}


def summarise(report: Report, unfused: Iterable[str] = ()) -> None:
    from rewrite_dsl.engine.report import without_constants

    if report.rewrites:
        terminal.table(("Rule", "Fired"), report.fired.most_common())
    else:
        terminal.say("No rule fired.")
    before, after = map(without_constants, (report.before, report.after))
    changed = sorted(op for op in before | after if before[op] != after[op])
    rows: list[tuple[str, int, int]] = [(op, before[op], after[op]) for op in changed]
    terminal.say()
    terminal.table(("Operator", "Before", "After"), [*rows, ("All", before.total(), after.total())])
    if notes := _notes(report, unfused):
        terminal.say("\n" + "\n".join(notes))
    if report.tuning:
        _show_tuning(report.tuning)
    for warning in _warnings(report):
        terminal.complain(warning)


def _show_tuning(tuning: Tuning) -> None:
    threads = plural(tuning.threads, "thread")
    terminal.say(f"\nTuned on {tuning.runtime} with {threads}, in {tuning.seconds:.0f} s.")
    rows = [
        (c.label, len(c.sites), f"{c.gain:.1%}", _signed_size(c.growth), c.sites[0])
        for c in tuning.choices
    ]
    if rows:
        terminal.table(("Choice", "Sites", "Gain", "Growth", "First site"), rows)
    for label, ratio, control in tuning.races:
        line = f"Time over the untuned model's: {ratio:.2f} (control {control:.2f}), on {label}"
        terminal.say(terminal.safe(line))
    if tuning.races:
        terminal.say(f"Growth of the file by tuning: {_signed_size(tuning.growth)}")
    else:
        terminal.say("Nothing was found to be faster, so the result is the untuned one.")
    for note in tuning.notes:
        terminal.say(terminal.safe(note))


def _signed_size(count: int) -> str:
    return "+-"[count < 0] + _size(abs(count))


def show_interface(result: Result) -> None:
    from rewrite_dsl.engine.api import open_source
    from rewrite_dsl.graph import interface

    model = open_source(result).proto
    optional = interface.defaults(model)
    inputs = [info for info in model.graph.input if info.name not in optional]
    for title, values in (("Input", inputs), ("Output", model.graph.output[:])):
        for info in values[:_MOST_ENDS]:
            kind, shape = interface.type_name(info.type), interface.dimensions(info)
            shown = " of unknown rank" if shape is None else interface.show_shape(shape)
            terminal.say(terminal.safe(f"{title} {info.name}: {kind}{shown}"))
        if values[_MOST_ENDS:]:
            terminal.say(f"  and {len(values) - _MOST_ENDS:,} more")


def show_sizes(before: int | None, after: int) -> None:
    terminal.say(f"Size: {f'{_size(before)} before, ' if before else ''}{_size(after)} after")


def _size(count: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= factor:
            return f"{count / factor:.{2 if count < 100 * factor else 1}f} {unit}"
    return f"{count} bytes"


def unfused_notes(report: Report, model: str, rules: RuleSet) -> Iterator[str]:
    """With the command that explains this same run."""
    loaded = {rule.name for rule in rules}
    for kind, (noun, rule) in _BLOCKS.items():
        nodes = [block.node for block in report.unfused if block.kind == kind]
        if nodes and rule in loaded:
            from rewrite_dsl.cli import explain

            words = ["explain", model, "--rule", rule, *options.as_given(explain.command)]
            where = f"{'the first ' * (len(nodes) > 1)}at {nodes[0]!r}"
            yield f"{plural(len(nodes), noun)} stayed unfused, {where}. To see why:"
            yield terminal.safe(f"  rewrite-dsl {shlex.join(words)}")


def _notes(report: Report, unfused: Iterable[str]) -> list[str]:
    from rewrite_dsl.engine.report import opset_notes

    new = report.new_operators
    notes = [terminal.safe(f"Operators new to this model: {', '.join(new)}.")] if new else []
    notes += unfused
    wishes = Counter((item.rule, item.flags) for item in report.declined if item.flags)
    for (rule, flags), count in sorted(wishes.items()):
        times = "once" if count == 1 else f"{count:,} times"
        notes.append(f"{rule} matched {times}, and would fire with {' or with '.join(flags)}.")
    notes += map(terminal.safe, opset_notes(report))
    for rule, texts in sorted(report.assumptions.items()):
        notes += [f"{rule} assumes that {text}" for text in texts]
    # The quantizer takes the standard Attention for the vendor's operator of that name.
    grown = report.after - report.before
    if unfit := sorted(op for op in grown if op == "Attention" or op.startswith(VENDOR)):
        what = "Attention" if unfit == ["Attention"] else "vendor operators"
        notes.append(f"To quantize this model, quantize first: the quantizer fails on {what}.")
    if report.oldest_runtime and not report.runtime_version:
        notes.append(f"The result needs onnxruntime {report.oldest_runtime} or later.")
    if was := report.lowered_ir_version:
        notes.append(
            f"The IR version was lowered: onnxruntime {report.runtime_version} does not load {was}."
        )
    if report.unfolded:
        nodes, size = plural(len(report.unfolded), "constant node"), sum(report.unfolded)
        notes.append(f"Folding {nodes} would add {size:,} bytes more; --max-growth allows that.")
    if report.overridable:
        inputs = plural(report.overridable, "input")
        notes.append(f"A caller can override {inputs}; --freeze-defaults makes them constants.")
    if report.stopped == "max rewrites":
        notes.append(f"Stopped after {len(report.rewrites):,} rewrites, as --max-rewrites asked.")
    return notes


def _warnings(report: Report) -> Iterator[str]:
    yield from (f"warning: {loop.warning}" for loop in report.loops)
    unsupported: dict[str, list[str]] = {}
    for node in report.unsupported:
        unsupported.setdefault(node.op, []).append(repr(node.name))
    target = " ".join(filter(None, [report.target, report.runtime_version]))
    for op, names in sorted(unsupported.items()):
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        nodes = plural(len(names), f"{op} node")
        yield f"Not supported by {target}: {nodes}: {', '.join(names[:_MOST_NAMED])}{more}"
    refused = [item for item in report.declined if item.cause == "refused"]
    for item in refused[:_MOST_REFUSALS]:
        yield f"{item.source}: warning: {item.rule} refused at {item.node!r}: {item.reason}"
    if len(refused) > _MOST_REFUSALS:
        yield f"{len(refused) - _MOST_REFUSALS:,} more were refused; --report lists them."
    if report.stopped == "unsupported opset":
        yield f"Rules do not apply at opset {report.opset}, so the model passed through."
