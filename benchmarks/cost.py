"""CPU time and peak memory of optimising real models from file to file, beside other tools.

Usage: python benchmarks/cost.py MODEL.onnx... [--runs N] [--peers NAME...]
The other tools come with the `peers` extra. Times are less that of a bare `import onnx`.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from processes import MEGABYTE, cheapest, environment_in, run_python

PEERS = {
    "onnxoptimizer": "import onnxoptimizer as t; model = t.optimize(onnx.load(source))",
    "onnxscript": "import onnxscript.optimizer as t; model = t.optimize(onnx.load(source))",
    "onnxslim": "import onnxslim as t; model = t.slim(onnx.load(source))",
    "onnxsim": "import onnxsim as t; model = t.simplify(onnx.load(source))[0]",
}
PEER_PROGRAM = "import onnx, sys; source, output = sys.argv[1:]; {}; onnx.save(model, output)"


def measure(model, folder, options):
    environment, output = environment_in(folder), Path(folder, "out.onnx")
    ours = ["-m", "rewrite_dsl", "optimize", model, "-o", output, "--target=ort", "--opset=23"]
    run_python(ours, environment)
    bare = cheapest(2 * options.runs, ["-c", "import onnx"], environment).seconds
    shutil.rmtree(environment["REWRITE_DSL_CACHE"])
    costs = {"rewrite-dsl, first run": run_python(ours, environment)}
    costs["rewrite-dsl"] = cheapest(options.runs, ours, environment)
    for name in options.peers:
        try:
            program = ["-c", PEER_PROGRAM.format(PEERS[name]), model, output]
            costs[name] = cheapest(options.runs, program, environment)
        except subprocess.CalledProcessError:
            print(f"{name} failed on {model}")
    best = min((costs[name].seconds for name in PEERS if name in costs), default=None)
    print(f"\n{model}: {model.stat().st_size / MEGABYTE:,.0f} MB; import onnx: {bare:.2f} s\n")
    print("| Tool | CPU s | Of the cheapest peer | Peak MB |\n|---|--:|--:|--:|")
    for name, (seconds, megabytes, _) in costs.items():
        share = f"{(seconds - bare) / (best - bare):.2f}" if best else ""
        print(f"| {name} | {seconds - bare:.2f} | {share} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the cheapest of them counts")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            measure(model, folder, options)
