"""Skeletons, placeholders and what the reader makes of good and bad files."""

import json
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from rewrite_dsl.errors import ModelError, UsageError
from rewrite_dsl.graph.storage import open_model, wire
from rewrite_dsl.operators.dtypes import PACKED_BITS

TYPES = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})
TEXT = '<ir_version: 8, opset_import: ["" : 18]>\ng (float[N] x) => (float[N] y) {\n y = Relu(x)\n}'
UNKNOWN_FIELD = wire.header(99, 3) + b"abc"


def tensor_of(data_type, size, raw=True, name="w"):
    values = np.random.default_rng(size).integers(0, 2, size) + (
        data_type == TensorProto.FLOAT8E8M0
    )
    array = values.astype(helper.tensor_dtype_to_np_dtype(data_type))
    if raw:
        return numpy_helper.from_array(array, name)
    return helper.make_tensor(name, data_type, [size], array)


def model_of(*tensors):
    graph = helper.make_graph([], "g", [], [], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def model_with_tensors_everywhere(tensor):
    sparse = helper.make_sparse_tensor(tensor, tensor_of(TensorProto.INT64, 300), [9000])
    constant = helper.make_node("Constant", [], ["c"], value=tensor)
    inner = helper.make_graph([constant], "inner", [], [], [tensor], sparse_initializer=[sparse])
    holder = helper.make_node(
        "Holder", [], ["h"], g=inner, gs=[inner, inner], ts=[tensor] * 2, s=sparse, ss=[sparse]
    )
    small = [helper.make_node("Relu", ["c"], [f"r{i}"], "n" * 40 * i) for i in range(30)]
    model = model_of(tensor_of(TensorProto.FLOAT, 2, name="small"), tensor)
    model.graph.node.extend([*small, constant, *small, holder])
    function = model.functions.add(name="f", node=[constant, holder])
    function.attribute_proto.append(helper.make_attribute("default", tensor))
    model.training_info.add(initialization=inner, algorithm=inner)
    for message in (model, model.graph, model.graph.node[-1], model.graph.initializer[1]):
        message.MergeFromString(UNKNOWN_FIELD)
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("storage")


def written(folder, data, name="model.onnx"):
    path = folder / name
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("data_type", TYPES)
@pytest.mark.parametrize("size", [0, 7, 5001])
def test_every_encoding_reads_as_onnx_reads_it(folder, data_type, size, raw):
    tensor = tensor_of(data_type, size, raw)
    expected = numpy_helper.to_array(tensor)
    data = model_of(tensor).SerializeToString()
    stored = open_model(written(folder, data))
    (held,) = stored.proto.graph.initializer
    assert held.ByteSize() < 200
    array = stored.read(held)
    assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
    assert array.tobytes() == expected.tobytes()
    for count in (0, 5, 64, 10**6):
        assert stored.peek(held, count) == numpy_helper.from_array(expected).raw_data[:count]
    assert stored.to_proto().SerializeToString() == data
    assert stored.read(stored.hold(array, "again")).tobytes() == expected.tobytes()


@pytest.mark.parametrize("from_file", [True, False])
@pytest.mark.parametrize("size", [3000, 70_000])
def test_tensors_leave_every_scope_and_come_back(tmp_path, from_file, size):
    tensor = tensor_of(TensorProto.UINT8, size)
    tensor.data_location = TensorProto.DEFAULT
    tensor.doc_string = "kept"
    model = model_with_tensors_everywhere(tensor)
    data = model.SerializeToString()
    stored = open_model(written(tmp_path, data) if from_file else model)
    assert model.SerializeToString() == data
    model.Clear()
    assert tensor.raw_data[:200] not in stored.proto.SerializeToString()
    assert stored.to_proto().SerializeToString() == data
    stored.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == data


def test_a_placeholder_survives_renaming_moving_and_serialising():
    tensor = tensor_of(TensorProto.FLOAT, 600)
    stored = open_model(model_of(tensor))
    moved = stored.proto.graph.initializer.pop()
    moved.name = tensor.name = "renamed"
    stored.proto.graph.node.append(helper.make_node("Constant", [], ["c"], value=moved))
    stored.proto = onnx.load_from_string(stored.proto.SerializeToString())
    assert stored.to_proto().graph.node[0].attribute[0].t == tensor


def test_a_placeholder_means_nothing_to_another_model():
    first, second = (open_model(model_of(tensor_of(TensorProto.FLOAT, n))) for n in (600, 601))
    assert not second.readable(first.proto.graph.initializer[0])


def test_hold_does_not_copy_and_takes_any_layout():
    stored = open_model(model_of())
    array = np.arange(1200, dtype=np.float32).reshape(30, 40)
    assert np.shares_memory(stored.read(stored.hold(array, "a")), array)
    for odd in (array.T, array[::2], array.astype(">f4"), np.broadcast_to(array[0, 1], (900,))):
        stored.proto.graph.initializer.append(stored.hold(odd, "a"))
        result = numpy_helper.to_array(stored.to_proto().graph.initializer[-1])
        np.testing.assert_array_equal(result, odd)


def test_strings_are_read_exactly():
    tensor = TensorProto(data_type=TensorProto.STRING, dims=[3], string_data=[b"a\0", b"\xff", b""])
    stored = open_model(model_of(tensor))
    assert stored.hold(stored.read(tensor), "") == tensor


def test_unpacked_data_is_lifted_too(tmp_path):
    values = np.arange(500, dtype=np.float32)
    tensor = TensorProto(dims=[500], data_type=TensorProto.FLOAT).SerializeToString()
    tensor += b"".join(b"\x25" + value.tobytes() for value in values)
    graph = wire.header(5, len(tensor)) + tensor
    data = model_of().SerializeToString() + wire.header(7, len(graph)) + graph
    stored = open_model(written(tmp_path, data))
    assert stored.proto.ByteSize() < 200
    assert stored.to_proto() == onnx.load_from_string(data)


def test_unloaded_external_data_and_unknown_types_pass_through(tmp_path):
    external = TensorProto(name="e", dims=[900], data_type=1, data_location=TensorProto.EXTERNAL)
    external.external_data.add(key="location", value="elsewhere.bin")
    model = model_of(external, TensorProto(name="u", dims=[1], data_type=99, raw_data=bytes(2000)))
    stored = open_model(model)
    for tensor in stored.proto.graph.initializer:
        assert not stored.readable(tensor)
        with pytest.raises(ModelError, match="cannot read tensor"):
            stored.read(tensor)
    stored.save(tmp_path / "out.onnx")
    assert stored.to_proto() == model == onnx.load(tmp_path / "out.onnx", load_external_data=False)


def test_a_file_that_changes_under_us_is_not_read(tmp_path):
    path = written(tmp_path, model_of(tensor_of(TensorProto.FLOAT, 90_000)).SerializeToString())
    stored = open_model(path)
    path.write_bytes(bytes(400_000))
    with pytest.raises(ModelError, match="changed"):
        stored.read(stored.proto.graph.initializer[0])
    with pytest.raises(ModelError, match="changed"):
        stored.save(tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_as_editors_save_it(tmp_path, encoding, newline):
    data = f"# é\n{TEXT} # end".replace("\n", newline).encode(encoding)
    assert open_model(written(tmp_path, data, "m.onnxtxt")).proto == onnx.parser.parse_model(TEXT)


@pytest.mark.parametrize("data_type", TYPES)
def test_text_keeps_weights_exactly_or_names_their_type(folder, data_type):
    tensor = tensor_of(data_type, 1101)
    stored, kind = open_model(model_of(tensor)), TensorProto.DataType.Name(data_type).lower()
    if data_type in PACKED_BITS or "complex" in kind:
        with pytest.raises(ModelError, match=f"cannot print tensors of {kind}"):
            stored.save(folder / "m.onnxtxt")
        return
    stored.save(folder / "m.onnxtxt")
    again = open_model(folder / "m.onnxtxt")
    array = again.read(again.proto.graph.initializer[0])
    assert array.tobytes() == numpy_helper.to_array(tensor).tobytes()


def test_text_is_refused_where_it_would_lose_something(tmp_path):
    model = onnx.parser.parse_model(TEXT)
    model.graph.node[0].metadata_props.add(key="only", value="a note")
    open_model(model).save(tmp_path / "m.onnxtxt")
    model.graph.sparse_initializer.add(values=tensor_of(1, 2), indices=tensor_of(7, 2), dims=[9])
    with pytest.raises(ModelError, match=r"m\.onnxtxt.*sparse_initializer"):
        open_model(model).save(tmp_path / "m.onnxtxt")
    assert open_model(tmp_path / "m.onnxtxt").proto == onnx.parser.parse_model(TEXT)


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


def resized(tensor, *dims):
    tensor.dims[:] = dims
    return model_of(tensor).SerializeToString()


GOOD = model_of(tensor_of(TensorProto.FLOAT, 600)).SerializeToString()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
BAD_FILES = {
    "empty": (b"", "empty"),
    "truncated": (GOOD[:1000], "truncated"),
    "lfs": (LFS, "LFS"),
    "pickle": (pickle.dumps({"w": 1}, 2), "PyTorch"),
    "safetensors": (safetensors(), "safetensors"),
    "page": (b"<!DOCTYPE html><html>", "web page"),
    "text": (TEXT.encode(), "suffix .onnxtxt"),
    "zeros": (bytes(5000), "not an ONNX model"),
    "no graph": (onnx.ModelProto(ir_version=8).SerializeToString(), "no graph"),
    "no opset": (onnx.ModelProto(graph={"name": "g"}).SerializeToString(), "no opset import"),
    "small raw": (resized(tensor_of(1, 3), 4), "'w' has data of the wrong length"),
    "large raw": (resized(tensor_of(1, 600), 599), "wrong length"),
    "small typed": (resized(tensor_of(7, 3, False), 4), "wrong length"),
    "large typed": (resized(tensor_of(7, 2000, False), 2001), "wrong length"),
    "negative": (resized(tensor_of(1, 4), -2, -2), "negative dimension"),
    "vast": (resized(tensor_of(1, 4), *[2**62] * 300), "wrong length"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(folder, case):
    data, cause = BAD_FILES[case]
    path = written(folder, data)
    with pytest.raises(ModelError) as caught:
        open_model(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert cause in str(caught.value).removeprefix(str(path))


def test_other_bad_sources(tmp_path):
    with zipfile.ZipFile(tmp_path / "torch.onnx", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    (tmp_path / "link.onnx").symlink_to("nowhere")
    written(tmp_path, TEXT.replace("=>", "->").encode(), "typo.onnxtxt")
    written(tmp_path, GOOD, "binary.onnxtxt")
    written(tmp_path, LFS, "pointer.onnxtxt")
    for name, cause in {
        "torch.onnx": "a PyTorch file",
        "absent.onnx": "no such file",
        "link.onnx": "a link to",
        ".": "a folder",
        "typo.onnxtxt": r"typo\.onnxtxt:2:\d+: not valid ONNX text",
        "binary.onnxtxt": "not text",
        "pointer.onnxtxt": "LFS",
    }.items():
        with pytest.raises(ModelError, match=cause):
            open_model(tmp_path / name)
    with pytest.raises(UsageError, match="not list"):
        open_model([GOOD])


def test_a_model_nested_without_end_is_refused(tmp_path):
    data = bytes(2000)
    for number in (6, 5, 1) * 2000 + (7,):
        data = wire.header(number, len(data)) + data
    with pytest.raises(ModelError, match="nested too deeply"):
        open_model(written(tmp_path, data))


tensors = st.builds(tensor_of, st.sampled_from(TYPES), st.integers(0, 5000), st.booleans())


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(tensors)
def test_the_reader_agrees_with_onnx(folder, tensor):
    path = written(folder, model_with_tensors_everywhere(tensor).SerializeToString())
    assert open_model(path).to_proto().SerializeToString() == onnx.load(path).SerializeToString()


def seed_for_damage():
    model = model_of(tensor_of(1, 260), tensor_of(7, 1030, False), tensor_of(1, 2, False))
    model.graph.node.append(
        helper.make_node("Constant", [], ["c"], value=tensor_of(11, 130, False))
    )
    return model.SerializeToString()


SEED = seed_for_damage()
# Damage to weights changes little, so half of it is aimed at the bytes that give the structure.
STRUCTURE = [at for at, byte in enumerate(SEED) if byte not in b"\0\1\x3f\x80\xf0"]
places = st.sampled_from(STRUCTURE) | st.integers(0, len(SEED))
damages = st.lists(st.tuples(places, st.integers(0, 2), st.binary(max_size=2)), max_size=3)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(damages, st.binary(max_size=12))
def test_damage_ends_in_what_onnx_reads_or_in_our_error(folder, changes, tail):
    data = bytearray(SEED)
    for at, cut, new in changes:
        data[at : at + cut] = new
    for content in (bytes(data), bytes(data) + tail, tail):
        try:
            stored = open_model(written(folder, content))
        except ModelError:
            continue
        try:
            expected = onnx.load_from_string(content)
        except DecodeError:
            pytest.fail("accepted a file that protobuf refuses")
        assert stored.to_proto().SerializeToString() == expected.SerializeToString()


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(TEXT)), st.integers(0, 5), st.text(max_size=4))
def test_damaged_text_ends_in_a_model_or_in_our_error(folder, at, cut, new):
    path = written(folder, (TEXT[:at] + new + TEXT[at + cut :]).encode(), "m.onnxtxt")
    try:
        assert open_model(path).proto.HasField("graph")
    except ModelError as error:
        assert str(error).startswith(str(path))
