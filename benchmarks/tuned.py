"""Latency with and without `--tune`, beside onnxslim's and onnxsim's, and what tuning costs.

Usage: python benchmarks/tuned.py CHOICES MODEL_FOLDER... [--seconds N] [--without-peers]

Each model's folder has model.onnx and feeds_0.npz. The folder CHOICES keeps what was chosen, so a
model is tuned only once. A cell is the median CPU time of a run over the original's, on one thread
with onnxruntime's own optimisations on. The control is the original, loaded once more.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from fusions import ratios, runner
from node_counts import PROGRAM, TOOLS

PEERS = ("onnxslim", "onnxsim")


def optimise(source, out, *flags):
    command = [sys.executable, "-m", "rewrite_dsl", "optimize", source, "-o", out, "-q"]
    subprocess.run([*command, "--target=ort", "--opset=auto", *flags], check=True)
    return out


def measure(folder, saved, peers, seconds, scratch):
    source, inputs = folder / "model.onnx", folder / "feeds_0.npz"
    tune = ["--tune", "--inputs", inputs, "--save-choices"]
    tuned = optimise(
        source, scratch / "tuned.onnx", *(["--choices"] if saved.exists() else tune), saved
    )
    tuning = json.loads(saved.read_text())
    sessions = {"": runner(source), "tuned": runner(tuned)}
    if tuning["choices"]:  # or else the two are one file
        sessions["untuned"] = runner(optimise(source, scratch / "plain.onnx", "--inputs", inputs))
    feed = dict(np.load(inputs))
    for peer in peers:
        program = [sys.executable, "-c", PROGRAM.format(TOOLS[peer]), source, scratch / peer]
        try:
            subprocess.run(program, capture_output=True, check=True, timeout=600)
            session = runner(scratch / peer)
            session.run(None, feed)
            sessions[peer] = session
        except Exception:  # whatever a tool does wrong is its result
            continue
    sessions["control"] = runner(source)
    times = ratios(sessions, feed, seconds)
    times.setdefault("untuned", times["tuned"])
    return times, tuned.stat().st_size / source.stat().st_size, tuning["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("choices", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=5, help="time spent on each race")
    parser.add_argument("--without-peers", action="store_true")
    options = parser.parse_args()
    options.choices.mkdir(parents=True, exist_ok=True)
    peers = () if options.without_peers else PEERS
    columns, rows = ["tuned", "untuned", *peers, "control"], []
    print(f"| Model | {' | '.join(columns)} | size | seconds |\n|---{'|--:' * (len(columns) + 2)}|")
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            saved = options.choices / f"{folder.name}.json"
            times, size, seconds = measure(folder, saved, peers, options.seconds, Path(scratch))
        cells = [f"{times[name]:.2f}" if name in times else "fails" for name in columns]
        print(f"| {folder.name} | {' | '.join(cells)} | {size:.2f} | {seconds:.0f} |", flush=True)
        rows.append(times)
    means = (statistics.geometric_mean(row.get(name, 1) for row in rows) for name in columns)
    print(f"| Geometric mean | {' | '.join(f'{mean:.2f}' for mean in means)} | | |")


if __name__ == "__main__":
    main()
