"""Verdicts, tolerances and blame."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rewrite_dsl.comparison import compare, subject
from rewrite_dsl.errors import ModelError, UsageError

TRAPS = sorted((Path(__file__).parents[3] / "shared/traps").glob("*.onnxtxt"))


def model(body, signature="(float[N,8] x) => (float[N,8] y)", opset=20, **constants):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "acme" : 1]>'
    proto = onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}")
    for name, value in constants.items():
        array = np.float32(value) if isinstance(value, float) else value
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return proto


def weights(*shape, dtype=np.float32):
    return (np.random.default_rng(1).standard_normal(shape) / shape[0] ** 0.5).astype(dtype)


def test_equal_models_print_their_tolerance_and_are_not_changed():
    a, b = model("t = Add(x, x) y = Tanh(t)"), model("t = Mul(x, two) y = Tanh(t)", two=2.0)
    before = a.SerializeToString()
    result = compare(a, b)
    assert result.equal and "tolerance atol" in str(result)
    assert len({trial.label for trial in result.trials}) > 3
    assert a.SerializeToString() == before and str(compare(a, b)) == str(result)


@pytest.mark.parametrize("opset", [20, 23])
def test_names_the_first_differing_value_and_its_rule(opset):
    body = "h = MatMul(x, w) g = Gelu{}(h) r = Add(g, x) y = MatMul(r, w)"
    a = model(body.format(""), opset=opset, w=weights(8, 8))
    b = model(body.format('<approximate = "tanh">'), opset=opset, w=weights(8, 8))
    b.graph.node[1].metadata_props.add(key="rewrite_dsl.rules", value='["TanhGelu"]')
    b.graph.node[2].metadata_props.add(key="rewrite_dsl.rules", value='["Innocent"]')
    result = compare(a, b)
    assert result.verdict == "different"
    assert (result.culprit.value, result.culprit.rules) == ("g", ("TanhGelu",))
    assert "made by rule TanhGelu" in str(result) and "could not" not in str(result)
    assert not compare(a, b, inputs=result.inputs).equal
    assert compare(a, b, atol=0.01, rtol=0.01).equal


def test_finds_the_first_difference_in_a_long_chain():
    def chain(odd):
        nodes = [f"v{i + 1} = {'Abs' if i == odd else 'Neg'}(v{i})" for i in range(400)]
        return model(f"v0 = Identity(x) {' '.join(nodes)} y = Identity(v400)")

    assert compare(chain(None), chain(277)).culprit.value == "v278"


def test_blames_rules_that_leave_no_node():
    a = model("r = Relu(x) y = Neg(r)")
    assert compare(a, model("y = Neg(x)"), made_by={"r": "Drop"}).culprit.rules == ("Drop",)
    a = model("c = Neg(k) y = Add(x, c)", k=2.0)
    culprit = compare(a, model("y = Add(x, c)", c=2.0), made_by={"c": "Fold"}).culprit
    assert (culprit.value, culprit.in_b, culprit.rules) == ("c", "a constant", ("Fold",))


@pytest.mark.parametrize("opset", [13, 20])
def test_a_small_result_of_elu_has_the_rounding_of_one(opset):
    def spelled(one):
        body = "r = Relu(x) n = Sub(x, r) e = Exp(n) c = Sub(e, one) y = Add(r, c)"
        return model(body, signature, opset, one=one)

    signature = "(float[N,4] x) => (float[N,4] y)"
    elu = model("y = Elu(x)", signature, opset)
    assert compare(elu, spelled(1.0)).equal
    assert compare(elu, spelled(1.000001)).verdict == "different"


def test_small_and_large_inputs_show_a_wrong_epsilon_and_a_wrong_bound():
    def norm(epsilon):
        return model(f"y = LayerNormalization<epsilon = {epsilon}>(x, s)", s=np.ones(8, "f"))

    assert not compare(norm("1e-6"), norm("1e-12")).equal
    assert not compare(model("y = Clip(x, a, b)", a=0.0, b=6.0), model("y = Relu(x)")).equal


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize(
    ("name", "dtype", "error"),
    [("float16", np.float16, 0.1), ("float", np.float32, 1e-4), ("double", np.float64, 1e-12)],
)
def test_tolerance_follows_the_type(name, dtype, error, opset):
    signature = f"({name}[N,64] x) => ({name}[N,64] y)"
    w = weights(64, 64, dtype=dtype)
    a = model("h = MatMul(x, w) y = MatMul(h, w)", signature, opset, w=w)
    assert compare(a, model("y = MatMul(x, w)", signature, opset, w=w @ w)).equal
    off = (w @ w * (1 + error)).astype(dtype)
    assert not compare(a, model("y = MatMul(x, w)", signature, opset, w=off)).equal


@pytest.mark.parametrize("width", [1, 64])
@pytest.mark.parametrize(
    ("spelled_out", "fused"),
    [
        ("n = Neg(x) e = Exp(n) p = Add(e, one) y = Div(one, p)", "Sigmoid"),
        ("e = Exp(x) p = Add(e, one) y = Log(p)", "Softplus"),
        ("p = Softmax(x) y = Log(p)", "LogSoftmax"),
    ],
)
def test_saturation_at_extreme_inputs_is_no_difference(spelled_out, fused, width):
    signature = f"(float[N,{width}] x) => (float[N,{width}] y)"
    assert compare(
        model(spelled_out, signature, one=1.0), model(f"y = {fused}(x)", signature)
    ).equal


def test_cancellation_in_the_original_widens_the_tolerance():
    a, b = model("t = Add(x, k) y = Sub(t, k)", k=1000.5), model("y = Identity(x)")
    assert compare(a, b).equal
    assert not compare(a, b, atol=1e-6).equal


def test_a_quantizer_may_round_the_other_way_but_not_be_wrong():
    def quantized(head, factor=0.7):
        tail = """q, s, z = DynamicQuantizeLinear(h) p = MatMulInteger(q, w, z)
            f = Cast<to = 1>(p) y = Mul(f, s)"""
        w = (weights(512, 512) * 500).astype(np.int8)
        signature = "(float[N,256,512] x) => (float[N,256,512] y)"
        return model(f"{head} {tail}", signature, w=w, k=factor, c=0.3)

    a = quantized("t = Add(x, c) h = Mul(t, k)")
    head = "t = Mul(x, k) u = Mul(c, k) h = Add(t, u)"
    result = compare(a, quantized(head))
    assert (
        result.equal and max(trial.error / (trial.magnitude or 1) for trial in result.trials) > 1e-4
    )
    assert not compare(a, quantized(head, 0.75)).equal


def test_a_masks_fill_does_not_hide_an_error_beside_it():
    body = "t = Mul(x, k) y = Where(m, t, fill)"
    signature = "(float[N,8] x, bool[N,8] m) => (float[N,8] y)"
    a, b = (model(body, signature, k=k, fill=-3e38) for k in (0.5, 0.501))
    assert not compare(a, b).equal


def test_nan_and_infinity_must_be_in_the_same_places():
    root = model("y = Sqrt(x)")
    assert compare(root, root).equal
    guarded = model("r = Relu(x) y = Sqrt(r)")
    assert "is now nan" in str(compare(guarded, root)) and "was nan" in str(compare(root, guarded))
    up, down = (model("y = Add(x, k)", k=k) for k in (np.inf, -np.inf))
    assert compare(down, down).equal and not compare(up, down).equal


def test_outputs_that_are_always_nan_test_nothing():
    a = model("y = Add(x, k)", k=np.nan)
    assert compare(a, a).verdict == "untested"


def test_integers_are_exact():
    signature = "(int64[N] x) => (int64[N] y)"
    a, b = (model("y = Add(x, k)", signature, k=2**60 + k) for k in (0, 1))
    assert compare(a, a).equal and not compare(a, b, atol=10, rtol=1).equal


def test_strings_sequences_and_bfloat16():
    signature = "(string[N] x) => (string[N] y)"
    same = model("y = Identity(x)", signature)
    assert compare(same, same).equal
    assert " and is now " in str(compare(same, model("y = StringConcat(x, x)", signature)))

    signature = "(float[N] x, seq(float[N]) s) => (seq(float[N]) y)"
    a = model("y = SequenceInsert(s, x)", signature)
    assert compare(a, a).equal
    assert "of 3 and is now a sequence of 2" in str(compare(a, model("y = Identity(s)", signature)))
    assert "`y[2]`" in str(compare(a, model("n = Neg(x) y = SequenceInsert(s, n)", signature)))

    signature = "(bfloat16[N] x) => (bfloat16[N] y)"
    a, b = (
        model(f"f = Cast<to = 1>(x) g = {op}(f) y = Cast<to = 16>(g)", signature)
        for op in ("Abs", "Neg")
    )
    assert compare(a, a).equal and compare(a, b).verdict == "different"


def test_shapes_do_not_broadcast():
    signature = "(float[N] x) => (float[] y)"
    b = model("y = Unsqueeze(x, k)", signature, k=np.array([0]))
    assert "had shape [2] and now has [1, 2]" in str(compare(model("y = Neg(x)", signature), b))


def test_random_operators_draw_alike_and_may_not_be_merged():
    a = model("p = RandomNormalLike(x) q = RandomNormalLike(x) y = Sub(p, q)")
    assert compare(a, model("q = RandomNormalLike(x) p = RandomNormalLike(x) y = Sub(p, q)")).equal
    assert compare(a, model("p = RandomNormalLike(x) y = Sub(p, p)")).verdict == "different"


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("(float[N,8] x, float z) => (float[N,8] y)", "input `z` is only in B"),
        ("(double[N,8] x) => (double[N,8] y)", "input `x` is float32 in A and float64 in B"),
        ("(float[2,8] x) => (float[2,8] y)", "input `x` has shape [N, 8] in A and [2, 8] in B"),
        ("(float[N,8] x) => (float[N,8] x)", "output `y` is only in A"),
    ],
)
def test_different_interfaces(signature, expected):
    result = compare(model("y = Neg(x)"), model("y = Neg(x)", signature))
    assert result.verdict == "different" and expected in result.details


def test_a_model_that_cannot_load_or_run():
    a, unknown = model("y = Neg(x)"), model("y = acme.Neg(x)")
    assert compare(a, unknown).reason == "A loads and B does not"
    assert compare(unknown, a).verdict == "untested"
    fixed = model("r = Reshape(x, k) y = Neg(r)", k=np.array([2, 8]))
    result = compare(a, fixed, made_by={"r": "Freeze"})
    assert result.reason == "A runs and B does not" and result.culprit.rules == ("Freeze",)
    assert "cannot be reshaped" in str(result) and ".h:" not in str(result)


def test_without_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = compare(model("y = Neg(x)"), model("y = Neg(x)"))
    assert result.verdict == "untested" and "pip install onnxruntime" in str(result)


@pytest.mark.parametrize("limit", [0, 1 << 30], ids=["through a file", "in memory"])
def test_external_data(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(subject, "_LARGEST_IN_ONE_FILE", limit)
    for name, factor in (("a", 1), ("b", 2)):
        proto = model(
            "y = MatMul(x, w)", "(float[N,64] x) => (float[N,64] y)", w=weights(64, 64) * factor
        )
        onnx.save(proto, tmp_path / f"{name}.onnx", save_as_external_data=True, location=name)
    assert compare(tmp_path / "a.onnx", tmp_path / "a.onnx").equal
    assert compare(tmp_path / "a.onnx", tmp_path / "b.onnx").culprit.value == "w"
    with pytest.raises(ModelError, match="pass the model's path"):
        compare(proto, proto)


@pytest.mark.parametrize("options", [{"atol": -1}, {"rtol": np.nan}, {"atol": np.inf}])
def test_refuses_a_senseless_tolerance(options):
    with pytest.raises(UsageError):
        compare(model("y = Neg(x)"), model("y = Neg(x)"), **options)


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_every_trap_can_be_tested(path):
    result = compare(path, path)
    assert result.equal and "could not" not in str(result)


@pytest.mark.parametrize(
    "body", ["y = Neg(nowhere)", "y = Neg(t) t = Neg(y)", "y = Neg(x) y = Abs(x)"]
)
def test_a_malformed_model_gets_a_verdict(body):
    good, bad = model("y = Neg(x)"), model(body)
    assert compare(good, bad).reason == "A loads and B does not"
    assert compare(bad, good).reason == "A cannot be loaded"


def test_of_two_initializers_with_one_name_the_last_counts_as_in_onnxruntime():
    twice, last = (model("y = Add(x, k)", k=k) for k in (1.0, 2.0))
    twice.graph.initializer.extend(last.graph.initializer)
    assert compare(twice, last).equal
    assert compare(model("y = Add(x, k)", k=1.0), twice).culprit.value == "k"
