"""Write MiniLM for the onnxruntime that Python finds, and run it there with a padded batch.

Usage: python check_runtime.py MINILM.onnx VERSION [FLAG ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from check_installed import TOLERANCE, outputs_of

BLOCKS = 6


def main(model, version, *flags):
    assert onnxruntime.__version__ == version, f"this is onnxruntime {onnxruntime.__version__}"
    with tempfile.TemporaryDirectory() as folder:
        written, report = Path(folder, "out.onnx"), Path(folder, "report.json")
        command = [sys.executable, "-m", "rewrite_dsl", "optimize", model, "-o", written, "-q"]
        flags = ["--runtime-version", version, *flags]
        subprocess.run([*command, "--report", report, "--strict", *flags], check=True)
        counts = json.loads(report.read_bytes())["nodes_after"]
        pairs = zip(outputs_of(model), outputs_of(str(written)), strict=True)
        error = np.max([np.abs(have - want).max() / np.abs(want).max() for want, have in pairs])
    fused = sum(count for op, count in counts.items() if op.endswith("Attention"))
    print(f"{' '.join(flags)}: {fused} attention blocks, error {error:.1e}")
    assert fused == BLOCKS and "Softmax" not in counts
    assert error <= TOLERANCE


if __name__ == "__main__":
    main(*sys.argv[1:])
