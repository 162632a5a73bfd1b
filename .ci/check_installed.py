"""Use an installed rewrite-dsl on MiniLM, from outside the checkout.

Usage: python check_installed.py MINILM.onnx
"""

import subprocess
import sys
from collections import Counter
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

EXPECTED = {
    "--opset 20": {"LayerNormalization": 13, "Gelu": 6},
    "--target ort --opset 23": {"attention": 6, "Softmax": 0, "Erf": 0, "ReduceMean": 0},
}
TOLERANCE = 1e-4  # of the largest magnitude


def outputs_of(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, random = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    for batch, length in ((1, 5), (3, 17)):
        ids = random.integers(1000, 20000, (batch, length))
        mask = (np.arange(length) < length - 4 * np.arange(batch)[:, None]).astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        yield from session.run(None, feed)


def main(model):
    package = Path(str(files("rewrite_dsl")))
    assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
    assert (package / "py.typed").is_file()
    command = Path(sys.executable).with_name("rewrite-dsl")
    wanted = list(outputs_of(model))
    for flags, expected in EXPECTED.items():
        arguments = ["optimize", model, "-o", "out.onnx", "--report", "out.html", *flags.split()]
        subprocess.run([command, *arguments], check=True, stdout=subprocess.DEVNULL)
        ops = [node.op_type for node in onnx.load("out.onnx").graph.node]
        counts = Counter("attention" if op.endswith("Attention") else op for op in ops)
        found = {op: counts[op] for op in expected}
        pairs = zip(wanted, outputs_of("out.onnx"), strict=True)
        error = max(np.abs(have - want).max() / np.abs(want).max() for want, have in pairs)
        print(f"{flags}: {len(ops)} nodes, {found}, error {error:.1e}")
        assert found == expected, f"expected {expected}"
        assert error <= TOLERANCE


if __name__ == "__main__":
    main(sys.argv[1])
