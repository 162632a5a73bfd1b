"""External data in and out, and what is left after a fault."""

import errno
import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from rewrite_dsl.errors import ModelError
from rewrite_dsl.files import WriteError
from rewrite_dsl.graph.storage import open_model, wire

SIZE = 6000


def sum_of_weights(*values):
    names = [f"w{index}" for index in range(len(values))]
    weights = [
        numpy_helper.from_array(np.full(SIZE, value, np.float32), name)
        for value, name in zip(values, names, strict=True)
    ]
    nodes = [
        helper.make_node("Constant", [], [names[0]], value=weights[0]),
        helper.make_node("Sum", [*names, "zero"], ["y"]),
    ]
    zero = numpy_helper.from_array(np.float32(0), "zero")
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [SIZE])
    graph = helper.make_graph(nodes, "g", [], [output], [*weights[1:], zero])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])


def save_external(path, *values, location=None, one_file=True):
    path.parent.mkdir(exist_ok=True)
    onnx.save(
        sum_of_weights(*values),
        path,
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        location=location or f"{path.name}.data",
        size_threshold=0,
        convert_attribute=True,
    )
    return path


def result(path):
    """What the model computes. Both onnx and onnxruntime must be able to load it."""
    onnx.checker.check_model(onnx.load(path))
    (value,) = np.unique(onnxruntime.InferenceSession(path).run(None, {})[0])
    return value


def edited(path, value):
    stored = open_model(path)
    stored.proto.graph.initializer[0].CopyFrom(stored.hold(np.full(SIZE, value, np.float32), "w1"))
    return stored


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_in_and_out(tmp_path, one_file):
    source = save_external(tmp_path / "in" / "m.onnx", *range(50), one_file=one_file)
    stored = open_model(source)
    assert stored.proto.graph.initializer[-1].raw_data == bytes(4)
    assert stored.to_proto() == onnx.load(source)
    stored.save(tmp_path / "out.onnx")
    shutil.rmtree(source.parent)
    assert listing(tmp_path) == ["out.onnx", "out.onnx.data"]
    assert result(tmp_path / "out.onnx") == sum(range(50))


def test_a_large_result_moves_out_by_itself(tmp_path, monkeypatch):
    model = sum_of_weights(1, 2)
    typed = helper.make_tensor("typed", TensorProto.INT64, [1500], range(1500))
    model.graph.initializer.append(typed)
    sparse = model.graph.sparse_initializer.add(values=typed, indices=typed, dims=[1500])
    sparse.values.name = "sparse"
    stored = open_model(model)
    monkeypatch.setattr(wire, "MESSAGE_LIMIT", 10_000)
    stored.save(tmp_path / "out.onnx")
    assert listing(tmp_path) == ["out.onnx", "out.onnx.data"]
    loaded = onnx.load(tmp_path / "out.onnx").graph
    assert numpy_helper.to_array(loaded.initializer[-1]).tolist() == list(range(1500))
    assert loaded.sparse_initializer[0] == sparse  # onnx.load would not fetch its data.


def test_in_place_again_and_again_leaves_two_files(tmp_path):
    path = save_external(tmp_path / "m.onnx", 1, 2, 3)
    for value in (10, 20):
        stored = edited(path, value)
        stored.save(path)
        assert result(path) == 4 + value
        assert listing(tmp_path) == ["m.onnx", "m.onnx.data"]
        assert stored.read(stored.proto.graph.initializer[1])[0] == 3


def test_the_bytes_do_not_depend_on_what_was_there(tmp_path):
    source, out = save_external(tmp_path / "in" / "m.onnx", 1, 2), tmp_path / "out.onnx"
    open_model(source).save(out)
    first = [path.read_bytes() for path in sorted(tmp_path.glob("out*"))]
    edited(source, 9).save(out)
    open_model(source).save(out)
    assert [path.read_bytes() for path in sorted(tmp_path.glob("out*"))] == first


@pytest.mark.parametrize("copy", ["backup.onnx", "m.onnx.orig"])
def test_data_that_another_model_needs_is_kept(tmp_path, copy):
    path = save_external(tmp_path / "m.onnx", 1, 2)
    shutil.copy(path, tmp_path / copy)
    for value in (10, 20):
        edited(path, value).save(path)
        assert (result(path), result(tmp_path / copy)) == (1 + value, 3)
    open_model(sum_of_weights(5, 5)).save(path)
    assert (result(path), result(tmp_path / copy)) == (10, 3)
    assert listing(tmp_path) == sorted([copy, "m.onnx", "m.onnx.data"])


def test_data_that_the_input_needs_is_kept(tmp_path):
    (tmp_path / "sub").mkdir()
    source = save_external(tmp_path / "m.onnx", 1, 2, location="sub/out.onnx.data")
    edited(source, 10).save(tmp_path / "sub" / "out.onnx")
    assert (result(source), result(tmp_path / "sub" / "out.onnx")) == (3, 11)
    with pytest.raises(ModelError, match="holds the weights"):
        open_model(source).save(tmp_path / "sub" / "out.onnx.data")


def test_a_hugging_face_cache_is_read_and_its_blobs_are_never_written(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "revision"
    save_external(blobs / "m.onnx", 1, 2)
    snapshot.mkdir(parents=True)
    for name, digest in (("m.onnx", "aa"), ("m.onnx.data", "bb")):
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    before = {path: path.read_bytes() for path in blobs.iterdir()}
    for output in (tmp_path / "out.onnx", snapshot / "m.onnx"):
        edited(snapshot / "m.onnx", 10).save(output)
        assert result(output) == 11
    assert {path: path.read_bytes() for path in blobs.iterdir()} == before


def test_a_link_to_a_model_finds_the_data_beside_its_target(tmp_path):
    source = save_external(tmp_path / "real" / "m.onnx", 1, 2)
    (tmp_path / "link.onnx").symlink_to(source)
    assert open_model(tmp_path / "link.onnx").to_proto() == onnx.load(source)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "absent.bin", "absent.bin, which is missing"),
        ("location", "../outside.bin", "leaves the model's folder"),
        ("location", "a/../../outside.bin", "leaves the model's folder"),
        ("location", "..\\outside.bin", "leaves the model's folder"),
        ("location", "{root}/outside.bin", "leaves the model's folder"),
        ("location", "", "no valid location"),
        ("location", ".", "not a file"),
        ("location", "pointer", "LFS"),
        ("offset", "40000", "too short"),
        ("offset", "-1", "invalid offset"),
        ("length", "many", "invalid length"),
        ("length", "8", "wrong length"),
    ],
)
def test_bad_external_data(tmp_path, key, value, cause):
    path = save_external(tmp_path / "in" / "m.onnx", 1, 2)
    shutil.copy(f"{path}.data", tmp_path / "outside.bin")
    (path.parent / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    model = onnx.load(path, load_external_data=False)
    (entry,) = (entry for entry in model.graph.initializer[0].external_data if entry.key == key)
    entry.value = value.format(root=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=rf"m\.onnx: tensor 'w1' .*{cause}"):
        open_model(path)


def watch_the_disk(monkeypatch, observer):
    """Call `observer` before each step that changes what a later process would find."""

    def watch(name):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *args, **kw: observer(name) or real(*args, **kw))

    for name in ("replace", "unlink", "fsync"):
        watch(name)


@pytest.mark.parametrize("in_place", [True, False])
def test_at_every_moment_the_output_is_the_old_model_or_the_new(tmp_path, monkeypatch, in_place):
    out = save_external(tmp_path / "out.onnx", 1, 2)
    stored = edited(out if in_place else save_external(tmp_path / "in.onnx", 1, 7), 10)
    del stored.proto.graph.node[1].input[0]  # The layout changes, so that a mixture would show.
    del stored.proto.graph.node[0]
    seen = []
    watch_the_disk(monkeypatch, lambda _: seen.append(result(out)))
    stored.save(out)
    assert [value for value, _ in itertools.groupby(seen)] == [3, 10]


@pytest.mark.parametrize("failing_step", range(12))
def test_a_full_disk_at_any_step_loses_nothing(tmp_path, monkeypatch, failing_step):
    path = save_external(tmp_path / "m.onnx", 1, 2)
    stored, steps = edited(path, 10), itertools.count()

    def fill_up(name):
        if name != "unlink" and next(steps) >= failing_step:
            raise OSError(errno.ENOSPC, "No space left on device")

    watch_the_disk(monkeypatch, fill_up)
    try:
        stored.save(path)
    except WriteError as error:
        assert "disk is full" in str(error)
        assert result(path) == 3
    else:
        assert result(path) == 11
    assert len(listing(tmp_path)) == 2


def test_running_out_of_room_within_a_tensor(tmp_path):
    resource = pytest.importorskip("resource")
    path = save_external(tmp_path / "m.onnx", 1, 2, 3)
    stored, limits = edited(path, 10), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE * 10, limits[1]))
    try:
        with pytest.raises(WriteError, match="too large"):
            stored.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result(path), listing(tmp_path)) == (6, ["m.onnx", "m.onnx.data"])


@pytest.mark.slow
def test_five_gigabytes_pass_through_a_process_that_cannot_hold_them(tmp_path):
    model, size = sum_of_weights(1, 2), 2**30
    with open(tmp_path / "weights.bin", "wb") as file:
        for index in range(5):
            tensor = model.graph.initializer.add(name=f"big{index}", dims=[size], data_type=2)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights.bin"), ("offset", index * size)):
                tensor.external_data.add(key=key, value=str(value))
            file.seek(index * size)
            file.write(bytes([index + 1]))
        file.truncate(5 * size)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29));"
        "from rewrite_dsl.graph.storage import open_model;"
        f"open_model({str(tmp_path / 'm.onnx')!r}).save({str(tmp_path / 'out.onnx')!r})"
    )
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    stored = open_model(tmp_path / "out.onnx")
    (tmp_path / "out.onnx.data").unlink()  # It stays readable, and pytest would keep it.
    heads = [stored.peek(tensor, 2) for tensor in stored.proto.graph.initializer[-5:]]
    assert heads == [bytes([index + 1, 0]) for index in range(5)]
