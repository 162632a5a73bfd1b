"""Writing for a version of onnxruntime. `.ci/check_runtime.py` runs results on real old ones."""

import pytest
from click.testing import CliRunner

import rewrite_dsl
from rewrite_dsl import ModelError, UsageError, optimize
from rewrite_dsl.cli.optimize import command
from rewrite_dsl.operators import kernels, releases, schemas, targets
from tests.support import model_of, operators, outline, rewritten

NO_RULES = rewrite_dsl.RuleSet()
RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"
MASKED = """(float[B,2,S,4] q, float[B,2,4,T] k, float[B,2,T,4] v, float[B,1,1,T] mask)
  => (float[B,2,S,4] y) {
  s = MatMul(q, k)  m = Add(s, mask)  p = Softmax<axis = -1>(m)  y = MatMul(p, v) }"""


def biased(shape):
    return f"""(float[B,S,8] q, float{shape} bias) => (float[B,S,8] y) {{
      y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, q, q, "", "", bias) }}"""


def grouped(dtype, heads):
    return f"""({dtype}[B,4,S,8] q, {dtype}[B,{heads},S,8] k) => ({dtype}[B,4,S,8] y) {{
      y = Attention(q, k, k) }}"""


def rotary(attributes):
    return f"""(float[B,2,S,8] x, float[B,S,2] c) => (float[B,2,S,8] y) {{
      y = RotaryEmbedding<{attributes}>(x, c, c) }}"""


def old_model(text, opset=18):
    model = model_of(text, opset)
    model.ir_version = 8
    return model


def flags_of(report):
    return {flag for item in report.declined for flag in item.flags}


def test_the_two_tables_end_at_one_release():
    newest = targets.parse_version(schemas.runtime_table()["onnxruntime"])
    assert releases.first_to_load(kernels.NEWEST_RUNNABLE_OPSET) <= newest
    assert releases.limits(None) == releases.limits(newest) == releases.limits((9, 0, 0))
    assert releases.limits(None).opset == kernels.NEWEST_RUNNABLE_OPSET


@pytest.mark.parametrize(
    ("text", "opset", "before", "oldest"),
    [
        ("(int8[2] x) => (int8[2] y) { y = Add(x, x) }", 18, "1.20.1", "1.21.0"),
        (biased("[1,2,S,S]"), 18, "1.19.2", "1.20.0"),
        (biased("[1,1,S,S]"), 18, "1.19.2", "1.20.0"),
        (biased("[B,1,S,S]"), 18, "1.21.0", "1.21.1"),
        (biased("[X,Y,S,S]"), 18, "1.21.0", "1.21.1"),
        (biased("[B,2,S,S]"), 18, "1.19.2", "1.20.0"),  # its `B` may be 1
        (biased("[3,2,S,S]"), 18, None, "1.17.0"),
        (grouped("float", 4), 23, None, "1.23.0"),
        (grouped("float", 2), 23, "1.23.1", "1.23.2"),
        (grouped("float", "H"), 23, "1.23.1", "1.23.2"),
        (grouped("float16", 2), 23, "1.24.4", "1.25.0"),
        (rotary("rotary_embedding_dim = 4"), 23, "1.23.2", "1.24.0"),
        (rotary("rotary_embedding_dim = 4, num_heads = 2"), 23, None, "1.23.0"),
        (
            "(float[B,2,S,S] q) => (float[B,2,S,S] y) { y = Attention(q, q, q, q) }",
            *(23, "1.27.0", "1.28.0"),
        ),
        (
            "(float[2,2] x, int64[2] n) => (float[2,2] y) { y = ReverseSequence(x, n) }",
            *(18, "1.27.0", "1.28.0"),
        ),
        (
            "(float[2,2] x) => (float[2,2] y) <int64[2] n = {1,2}> { y = ReverseSequence(x, n) }",
            *(18, None, "1.17.0"),
        ),
        (
            """(float[1,2,2,4] x, int64[1,2] at, float[2,2] c) => (float[1,2,2,4] y) {
              y = com.microsoft.RotaryEmbedding<is_packed_batching = 0>(x, at, c, c) }""",
            *(18, "1.18.1", "1.19.0"),
        ),
    ],
)
def test_a_node_is_supported_from_the_version_that_is_stated(text, opset, before, oldest):
    model = old_model(text, opset)
    assert optimize(model, NO_RULES).report.to_dict()["oldest_runtime"] == oldest
    for version in filter(None, (before, oldest)):
        report = optimize(model, NO_RULES, target="ort", runtime_version=version).report
        assert bool(report.unsupported) == (version == before)


def test_the_oldest_version_counts_the_file_and_needs_a_known_operator():
    assert optimize(model_of(RELU)).report.oldest_runtime == "1.18.0"
    assert optimize(old_model(RELU), opset=22).report.oldest_runtime == "1.21.0"
    unknown = model_of("(bfloat16[2] x) => (bfloat16[2] y) { y = Sin(x) }", 22)
    assert optimize(unknown).report.oldest_runtime is None


@pytest.mark.parametrize(
    ("version", "opset"), [("1.17.0", 18), ("1.20.1", 18), ("1.23.0", 23), ("1.27", 23)]
)
def test_masked_attention_fuses_for_every_version(version, opset):
    result = rewritten(MASKED, None, opset, target="ort", runtime_version=version)
    assert operators(result.model)["MultiHeadAttention"] == 1
    assert targets.parse_version(result.report.oldest_runtime) <= targets.parse_version(version)


def test_a_version_beyond_the_table_is_the_newest():
    model = model_of(MASKED, 23)
    assert optimize(model, runtime_version="3.0").model == optimize(model).model


def test_a_kernel_that_came_later_is_not_written():
    rules = rewrite_dsl.parse_rules("rule R(x) { match Abs(Abs(x)) rewrite Max(x, -x) }")
    model = model_of("(int8[2] x) => (int8[2] y) { t = Abs(x)  y = Abs(t) }")
    assert optimize(model, rules, runtime_version="1.24").report.fired["R"]
    (declined,) = optimize(model, rules, runtime_version="1.23.2").report.declined
    assert "onnxruntime 1.23.2 has no CPU kernel for `Max` on int8" in declined.reason


def test_only_flags_that_the_version_can_use_are_suggested():
    model = model_of(MASKED)
    assert flags_of(optimize(model).report) == {"--opset 23", "--target ort"}
    for version in ("1.20.1", "1.23.0"):
        assert flags_of(optimize(model, runtime_version=version).report) == {"--target ort"}


def test_an_opset_that_loses_a_kernel_is_refused_and_not_suggested():
    model = model_of("""(float[2,4] x) => (uint8[2,4] y) <float s = {0.1}, int64[1] a = {-1}> {
      p = Mul(x, x)  m = ReduceMean(p, a)  e = Add(m, s)  r = Sqrt(e)  n = Div(x, r)
      y = QuantizeLinear(n, s) }""")
    assert flags_of(optimize(model, runtime_version="1.24").report) == {"--opset 23"}
    assert not flags_of(optimize(model, runtime_version="1.23.2").report)
    with pytest.raises(ModelError, match=r"QuantizeLinear node .* needs onnxruntime 1\.24\.0"):
        optimize(model, opset=23, runtime_version="1.23.2")


def test_what_the_version_cannot_load_is_refused():
    with pytest.raises(UsageError, match=r"oldest onnxruntime to write for is 1\.17\.0"):
        optimize(model_of(RELU), runtime_version="1.16.3")
    with pytest.raises(UsageError, match="loads no opset after 21"):
        optimize(model_of(RELU), opset=23, runtime_version="1.20.1")
    with pytest.raises(ModelError, match="add --opset 21"):
        optimize(model_of(RELU, 23), runtime_version="1.20.1")
    assert optimize(model_of(RELU, 23), opset=21, runtime_version="1.20.1").report.opset == 21
    packed = model_of("(int4[2] x) => (int4[2] y) { y = Identity(x) }")
    with pytest.raises(ModelError, match="needs IR version 10"):
        optimize(packed, runtime_version="1.17")


def test_the_ir_version_is_lowered_and_metadata_does_not_raise_it():
    model = model_of(MASKED)
    result = optimize(model, target="ort", runtime_version="1.17.3")
    assert (model.ir_version, result.model.ir_version) == (10, 9)
    assert any(node.metadata_props for node in result.model.graph.node)


@pytest.mark.parametrize(("version", "calls"), [("1.26.0", 1), ("1.27.0", 2)])
def test_no_overload_is_written_for_a_version_that_confuses_them(version, calls):
    rules = """op acme.Scale(x, n: attr) = x * (n + 1)
      rule R(x, n: scalar) { match x * n rewrite acme.Scale(x, n=n - 1) }"""
    model = old_model("""(float[2] x) => (float[2] y) <float a = {2}, float b = {3}> {
      t = Mul(x, a)  u = Relu(t)  y = Mul(u, b) }""")
    result = rewritten(model, rules, runtime_version=version)
    assert operators(result.model)["Scale"] == calls
    assert result.report.oldest_runtime == ("1.27.0" if calls == 2 else "1.17.0")


def test_another_runtime_has_versions_of_its_own():
    rules = rewrite_dsl.parse_rules('target npu { supports Relu where not runtime_before("0.3") }')
    report = optimize(model_of(RELU, 23), rules, target="npu", runtime_version="0.2").report
    assert report.unsupported and report.oldest_runtime is None


def test_the_summary_states_the_oldest_version_unless_one_is_given(tmp_path):
    optimize(model_of(MASKED), NO_RULES).save(path := tmp_path / "in.onnx")
    arguments = [str(path), "-o", str(tmp_path / "out.onnx"), "--target", "ort"]
    assert "needs onnxruntime 1.21.1 or later" in CliRunner().invoke(command, arguments).output
    said = CliRunner().invoke(command, [*arguments, "--runtime-version", "1.17"]).output
    assert "or later" not in said and "IR version was lowered" in said


@pytest.mark.parametrize(("activation", "fuses"), [("Relu", True), ("Sigmoid", False)])
def test_cuda_fuses_only_relu_into_a_convolution(activation, fuses):
    model = model_of(f"""(float[1,1,2,2] x) => (float[1,1,2,2] y) <float[1,1,1,1] w = {{2}}> {{
      c = Conv(x, w)  y = {activation}(c) }}""")
    assert ("FusedConv" in outline(optimize(model, target="ort-cuda").model)) == fuses


def test_cuda_has_kernels_in_half_precision():
    model = model_of("""(float16[2] x) => (float16[2] y) <float16 k = {16384}> {
      t = Mul(x, k)  s = Sigmoid(t)  y = Mul(x, s) }""")
    assert "QuickGelu" in outline(optimize(model, target="ort-cuda").model)
    assert "QuickGelu" not in outline(optimize(model, target="ort").model)
