"""What tests share: models from text, a readable form of a graph, and an independent judge."""

import itertools
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import rewrite_dsl
from rewrite_dsl.authoring.cases.equations import equations

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is not here")

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}

outline = equations


def model_of(text, opset=18):
    """A model from ONNX text. The header may be left out, and the graph's name too."""
    text = textwrap.dedent(text).strip()
    if not text.startswith("<"):
        vendor = ', "com.microsoft" : 1' if "com.microsoft" in text else ""
        name = "g " if text.startswith("(") else ""
        text = f'<ir_version: 10, opset_import: ["" : {opset}{vendor}]>\n{name}{text}'
    return onnx.parser.parse_model(text)


def rewritten(model, rules, opset=18, **options):
    """Optimise a model or its text by rules or their text, and check that nothing broke."""
    model = model_of(model, opset) if isinstance(model, str) else model
    rules = rewrite_dsl.parse_rules(rules) if isinstance(rules, str) else rules
    result = rewrite_dsl.optimize(model, rules, **options)
    assert_equivalent(model, result.model)
    return result


def operators(model):
    return Counter(node.op_type for node in model.graph.node if node.op_type != "Constant")


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def feeds(model, rounds=4):
    """Random inputs. Each named size takes several values, and they differ from each other."""
    random = np.random.default_rng(0)
    inputs = model.graph.input
    names = sorted({d.dim_param for i in inputs for d in i.type.tensor_type.shape.dim} - {""})
    for round_ in range(rounds):
        sizes = dict(
            zip(names, itertools.islice(itertools.cycle((2, 3, 5, 1)), round_, None), strict=False)
        )
        feed = {}
        for info in inputs:
            tensor = info.type.tensor_type
            shape = [
                d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param, 2)
                for d in tensor.shape.dim
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            data = (
                random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
            )
            feed[info.name] = np.asarray(data).astype(dtype)
        yield feed


def assert_equivalent(old, new, given=None):
    onnx.checker.check_model(new, full_check=True)
    assert list(new.graph.input) == list(old.graph.input)
    assert list(new.graph.output) == list(old.graph.output)
    before, after = session(old), session(new)
    for feed in given or feeds(old):
        for want, have in zip(before.run(None, feed), after.run(None, feed), strict=True):
            assert (have.dtype, have.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                tolerance = TOLERANCES[want.dtype.name]
                finite = np.isfinite(want)
                np.testing.assert_allclose(have[finite], want[finite], tolerance, tolerance)
            else:
                np.testing.assert_array_equal(have, want)
