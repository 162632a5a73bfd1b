"""The nodes that each optimiser leaves in a corpus, `Constant` nodes aside.

    pip install '.[peers]'
    python benchmarks/node_counts.py CORPUS [NAME]... [--only TOOL]... [--keep COUNTS.json]

CORPUS has a folder per model, with `model.onnx` and `feeds_*.npz`. Each tool runs with its default
settings in a process of its own. A result counts only if it gives the original's outputs. The exit
status is 1 if a peer leaves fewer nodes in some model, or the total is not 15% below the best.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime

OURS = "rewrite-dsl"
TOOLS = {
    "onnxoptimizer": "import onnxoptimizer; model = onnxoptimizer.optimize(model)",
    "onnxscript": "import onnxscript.optimizer as tool; model = tool.optimize(model)",
    "onnxsim": "import onnxsim; model, _ = onnxsim.simplify(model)",
    "onnxslim": "import onnxslim; model = onnxslim.slim(model)",
    OURS: "import rewrite_dsl as r; model = r.optimize(model, r.load_rules('default')).model",
}
PROGRAM = "import onnx, sys; model = onnx.load(sys.argv[1]); {}; onnx.save(model, sys.argv[2])"
TOLERANCE = 1e-4  # of an output's largest magnitude
MARGIN = 0.15


def count(path: Path) -> int:
    def within(nodes) -> int:
        return sum(
            (node.op_type != "Constant") + sum(within(a.g.node) for a in node.attribute)
            for node in nodes
        )

    model = onnx.load(path, load_external_data=False)
    return within(model.graph.node) + sum(within(function.node) for function in model.functions)


def outputs(path: Path, folder: Path) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options)
    feeds = sorted(folder.glob("feeds_*.npz"))
    if not feeds:
        raise click.UsageError(f"{folder} has no feeds_*.npz to compare outputs on")
    return [array for feed in feeds for array in session.run(None, dict(np.load(feed)))]


def agree(want: np.ndarray, have: np.ndarray) -> bool:
    return want.shape == have.shape and np.abs(want - have).max() <= TOLERANCE * np.abs(want).max()


def measure(tool: str, folder: Path, wanted: list[np.ndarray], seconds: int) -> int | str:
    """The nodes that are left, or why the result does not count."""
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch) / "model.onnx"
        command = [sys.executable, "-c", PROGRAM.format(TOOLS[tool]), folder / "model.onnx", result]
        try:
            subprocess.run(command, capture_output=True, timeout=seconds, check=True)
        except subprocess.TimeoutExpired:
            return "timeout"
        except subprocess.CalledProcessError:
            return "fails"
        try:
            found = outputs(result, folder)
        except Exception:  # onnxruntime's errors share no other base
            return "invalid"
        is_equal = len(found) == len(wanted) and all(map(agree, wanted, found))
        return count(result) if is_equal else "differs"


def report(counts: dict[str, dict[str, int | str]]) -> bool:
    columns = ["original", *TOOLS]
    click.echo(f"| Model | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    best_total, our_total, is_ahead = 0, 0, True
    for name, row in counts.items():
        click.echo(f"| {name} | {' | '.join(str(row.get(column, '')) for column in columns)} |")
        best = min(n for tool, n in row.items() if tool != OURS and isinstance(n, int))
        ours = row.get(OURS)
        is_ahead &= isinstance(ours, int) and ours <= best
        best_total += best
        our_total += ours if isinstance(ours, int) else int(row["original"])
    saving = 1 - our_total / best_total
    click.echo(f"\nBest peer for each: {best_total}. {OURS}: {our_total}, {saving:.1%} fewer.")
    return is_ahead and saving >= MARGIN


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--only", multiple=True, type=click.Choice(list(TOOLS)), help="Run just this tool.")
@click.option("--keep", type=click.Path(path_type=Path), help="Store and reuse the peers' counts.")
@click.option("--timeout", default=600, help="Seconds for one tool on one model.")
def main(
    corpus: Path, names: tuple[str, ...], only: tuple[str, ...], keep: Path | None, timeout: int
) -> None:
    counts = json.loads(keep.read_text()) if keep and keep.exists() else {}
    names = names or tuple(sorted(path.parent.name for path in corpus.glob("*/model.onnx")))
    if not names:
        raise click.UsageError(f"{corpus} has no folder with a model.onnx")
    for name in names:
        source = corpus / name / "model.onnx"
        row = counts.setdefault(name, {"original": count(source)})
        wanted = outputs(source, source.parent)
        for tool in only or TOOLS:
            if tool == OURS or tool not in row:
                row[tool] = measure(tool, source.parent, wanted, timeout)
                if keep:
                    keep.write_text(json.dumps(counts))
    sys.exit(0 if report({name: counts[name] for name in names}) else 1)


if __name__ == "__main__":
    main()
