"""The forms in which a model comes in and goes out."""

import io

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import rewrite_dsl
from tests.support import model_of, operators

RULES = rewrite_dsl.parse_rules("rule Twice(x) { match Neg(Neg(x)) rewrite x }")


@pytest.fixture
def model():
    model = model_of("g (float[4096] x) => (float[4096] y) { a = Neg(x) b = Neg(a) y = Add(b, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(4096, dtype="f"), "w"))
    return model


def test_each_form_gives_one_result_and_a_stream_gets_the_weights(model, tmp_path):
    content, weight = model.SerializeToString(), model.graph.initializer[0].raw_data
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True)
    for source in (content, ir.load(path), path):
        result, stream = rewrite_dsl.optimize(source, RULES), io.BytesIO()
        assert result.save(stream) == len(stream.getvalue())
        saved = onnx.load_from_string(stream.getvalue())
        assert operators(saved) == {"Add": 1} and saved.graph.initializer[0].raw_data == weight
        assert isinstance(result.report.rewrites[0], rewrite_dsl.Rewrite)


def test_what_is_neither_is_refused(model):
    for content in (b"", b"m.onnx", model.SerializeToString()[:999]):
        with pytest.raises(rewrite_dsl.ModelError):
            rewrite_dsl.optimize(content, RULES)
    result = rewrite_dsl.optimize(model, RULES)
    with pytest.raises(rewrite_dsl.UsageError, match="binary stream"):
        result.save(io.StringIO())
    with pytest.raises(rewrite_dsl.UsageError, match="no external data"):
        result.save(io.BytesIO(), external_data=True)
