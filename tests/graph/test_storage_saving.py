"""Saving over an open file, into a missing folder, under a signal, and with shape operands."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import rewrite_dsl
from tests.support import ROOT, model_of

WEIGHT = np.arange(6000, dtype=np.float32)


def saved(path, *, external=False):
    model = model_of("(float[6000] x) => (float[6000] y) { a = Add(x, w) y = Identity(a) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
    return path


def weight_of(model):
    return numpy_helper.to_array(model.graph.initializer[0])


@pytest.fixture
def like_windows(monkeypatch):
    """Refuse to replace or remove a name under which a file is open."""
    descriptors = Path("/proc/self/fd")
    if not descriptors.is_dir():
        return

    def guarded(function, position):
        def call(*paths, **options):
            name = os.path.abspath(paths[position])
            if name in map(os.path.realpath, descriptors.iterdir()) and not name.endswith(".tmp"):
                pytest.fail(f"{name} is open")
            return function(*paths, **options)

        return call

    monkeypatch.setattr(os, "replace", guarded(os.replace, 1))
    monkeypatch.setattr(os, "unlink", guarded(os.unlink, 0))


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("has_links", [False, True])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_in_place_the_file_is_closed_first_and_results_stay_usable(
    tmp_path, monkeypatch, like_windows, external, has_links, is_loaded
):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    path = saved(tmp_path / "m.onnx", external=external)
    names = sorted(os.listdir(tmp_path))
    result, other = rewrite_dsl.optimize(path), rewrite_dsl.optimize(path)
    if is_loaded:
        assert result.model
    result.save(path)
    result.save(path)
    for model in (onnx.load(path), result.model, other.model):
        np.testing.assert_array_equal(weight_of(model), WEIGHT)
    del result, other
    if os.name != "nt":  # There the old file has a hidden name for as long as it is open.
        assert sorted(os.listdir(tmp_path)) == names[: 1 if is_loaded else None]


def test_a_result_outlives_a_replacement_that_failed(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    result = rewrite_dsl.optimize(path := saved(tmp_path / "m.onnx"))
    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(rewrite_dsl.ModelError, match="Permission denied"):
        result.save(path)
    np.testing.assert_array_equal(weight_of(result.model), WEIGHT)
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt"])
def test_a_missing_folder_is_a_model_error(tmp_path, name):
    result = rewrite_dsl.optimize(saved(tmp_path / "m.onnx"))
    with pytest.raises(rewrite_dsl.ModelError, match="does not exist"):
        result.save(tmp_path / "missing" / name)


STOPPED_WHILE_WRITING = """
import os, signal
from rewrite_dsl.cli import main
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
main()
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("flags", [[], ["--check"]])
def test_sigterm_leaves_nothing_behind(tmp_path, flags):
    arguments = ["optimize", saved(tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *flags]
    command = [sys.executable, "-c", STOPPED_WHILE_WRITING, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, b"")
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("opset", [None, 13])
def test_the_sizes_of_a_split_stay_in_the_model_file(tmp_path, opset):
    model = onnx.load(saved(tmp_path / "plain.onnx"))
    parts = [f"p{index}" for index in range(300)]
    model.opset_import[0].version = 11 if opset else 13
    sizes = [10, 30] * 150
    if opset:
        split = helper.make_node("Split", ["a"], parts, split=sizes)
    else:
        split = helper.make_node("Split", ["a", "sizes"], parts)
        model.graph.initializer.append(helper.make_tensor("sizes", 7, [300], sizes))
    model.graph.node[1].CopyFrom(split)
    model.graph.node.append(helper.make_node("Concat", parts[::-1], ["y"], axis=0))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True)
    out = tmp_path / "out.onnx"
    rewrite_dsl.optimize(tmp_path / "in.onnx", rewrite_dsl.RuleSet(), opset=opset).save(out)
    onnx.checker.check_model(out, full_check=True)
    onnxruntime.InferenceSession(out)
    assert (tmp_path / "out.onnx.data").stat().st_size == WEIGHT.nbytes


def test_and_so_do_the_indices_of_an_old_one_hot(tmp_path):
    text = "(float[2] v) => (float[20,20,3] y) <int64 depth = {3}> { y = OneHot(i, depth, v) }"
    model = model_of(text, 9)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((20, 20), np.int64), "i"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True)
    rewrite_dsl.optimize(path).save(path)
    onnxruntime.InferenceSession(path)
