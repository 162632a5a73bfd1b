"""The command's CPU time here, as a share of that in another checkout.

Usage: python benchmarks/command.py CHECKOUT MODEL.onnx... [--runs N]
Whole processes run in turns, with a warm cache and bytecode. Other load changes the speed of a
shared machine from second to second, so the share is the median of those of neighbouring runs.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from processes import environment_in, run_python

HERE = Path(__file__).resolve().parent.parent


def seconds(checkout, model, folder):
    environment = environment_in(folder) | {"PYTHONPATH": str(checkout)}
    output = Path(folder, "out.onnx")
    output.unlink(missing_ok=True)
    # Without -P, the checkout in the working folder would come first.
    command = ["-P", "-m", "rewrite_dsl", "optimize", model, "-o", output]
    return run_python([*command, "--target=ort", "--opset=23"], environment).seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    sides = options.checkout, HERE
    with tempfile.TemporaryDirectory() as folder:
        for side in sides:
            seconds(side, options.models[0], folder)
        print("| Model | There, least CPU s | Here | Share | Lowest | Highest |")
        print("|---|--:|--:|--:|--:|--:|")
        for model in options.models:
            pairs = [[seconds(side, model, folder) for side in sides] for _ in range(options.runs)]
            shares = [here / there for there, here in pairs]
            least = map(min, zip(*pairs, strict=True))
            figures = *least, statistics.median(shares), min(shares), max(shares)
            print(f"| {model} |", *(f"{figure:.2f} |" for figure in figures), flush=True)
