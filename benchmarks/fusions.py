"""Attention blocks fused and latency, beside onnxscript's and onnxruntime's own optimisers.

Usage: python benchmarks/fusions.py CORPUS [NAME...] [--seconds N] [--without-peers]

CORPUS holds a folder for each model, with model.onnx and feeds_N.npz. Each cell gives the attention
blocks fused, then the median CPU time of a run over the original's, for each feed. All run on one
thread with onnxruntime's own optimisations on, in a shuffled order within each round.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

OURS = [sys.executable, "-m", "rewrite_dsl", "optimize", "{source}", "-o", "{out}", "--target=ort"]
ONNXSCRIPT = """
import sys, onnx_ir
from onnxscript.rewriter.ort_fusions import optimize_for_ort
onnx_ir.save(optimize_for_ort(onnx_ir.load(sys.argv[1]))[0], sys.argv[2])
"""
# onnxruntime's optimiser has to be told the family. It gets the one that fuses the most.
ONNXRUNTIME = """
import sys
from onnxruntime.transformers.optimizer import optimize_model
fewest = None
for family in ("bert", "gpt2", "bart", "t5", "vit"):
    try:
        model = optimize_model(sys.argv[1], family, opt_level=0)
    except Exception:
        continue
    left = len(model.get_nodes_by_op_type("Softmax"))
    if fewest is None or left < fewest:
        fewest = left
        model.save_model_to_file(sys.argv[2])
    if not left:
        break
"""
TOOLS = {
    "`--opset 23`": [*OURS, "--opset=23"],
    "own opset": OURS,
}
PEERS = {
    "onnxscript": [sys.executable, "-c", ONNXSCRIPT, "{source}", "{out}"],
    "onnxruntime": [sys.executable, "-c", ONNXRUNTIME, "{source}", "{out}"],
}


def softmaxes(path):
    nodes = onnx.load(path, load_external_data=False).graph.node
    return sum(node.op_type == "Softmax" for node in nodes)


def runner(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def fault(original, session, feeds):
    """Why a result does not count, if it does not."""
    for feed in feeds:
        for want, have in zip(original.run(None, feed), session.run(None, feed), strict=True):
            tolerance = 1e-2 if want.dtype == np.float16 else 1e-3
            if (
                want.shape != have.shape
                or not abs(want - have).max() <= tolerance * abs(want).max()
            ):
                return "outputs differ"
    return None


def ratios(sessions, feed, seconds):
    """Each session's median time over the first one's."""
    rounds = []
    deadline = time.monotonic() + seconds
    while len(rounds) < 6 or time.monotonic() < deadline:
        times = {}
        for name in random.sample(list(sessions), len(sessions)):
            start = time.process_time()
            sessions[name].run(None, feed)
            times[name] = time.process_time() - start
        rounds.append(times)
    return {name: statistics.median(r[name] / r[""] for r in rounds[1:]) for name in sessions}


def row(folder, tools, seconds):
    source = folder / "model.onnx"
    sessions, cells, blocks = {"": runner(source)}, {}, softmaxes(source)
    wanted = [info.name for info in sessions[""].get_inputs()]
    feeds = [{n: np.load(p)[n] for n in wanted} for p in sorted(folder.glob("feeds_*.npz"))]
    for name, command in tools.items():
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch) / "out.onnx"
            arguments = [{"{source}": source, "{out}": out}.get(part, part) for part in command]
            try:
                subprocess.run(arguments, capture_output=True, check=True, timeout=600)
                session = runner(out)
                cells[name] = fault(sessions[""], session, feeds)
            except Exception:  # whatever a tool does wrong is its result
                cells[name] = "fails"
            if not cells[name]:
                sessions[name], cells[name] = session, f"{blocks - softmaxes(out)};"
    for feed in feeds:
        for name, ratio in ratios(sessions, feed, seconds).items():
            if name:
                cells[name] += f" {ratio:.2f}"
    return [folder.name, str(blocks), *cells.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=5, help="time spent on each feed")
    parser.add_argument("--without-peers", action="store_true")
    options = parser.parse_args()
    tools = TOOLS if options.without_peers else TOOLS | PEERS
    names = options.names or sorted(p.parent.name for p in options.corpus.glob("*/model.onnx"))
    print(f"| Model | Blocks | {' | '.join(tools)} |\n{'|---' * (len(tools) + 2)}|")
    for name in names:
        print(f"| {' | '.join(row(options.corpus / name, tools, options.seconds))} |", flush=True)


if __name__ == "__main__":
    main()
