"""Generated inputs are valid and varied, and given ones are checked."""

import numpy as np
import pytest

from rewrite_dsl.comparison import compare
from rewrite_dsl.comparison.feeds import Generator
from rewrite_dsl.comparison.runner import LoadedModel
from rewrite_dsl.comparison.samples import generated_samples
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.errors import UsageError
from rewrite_dsl.runtime.isolated import Isolation
from tests.comparison.test_compare import model, weights


def feeds(proto, **dims):
    isolation = Isolation(60)
    subject = Subject(proto, "test", isolation)
    samples = generated_samples(Generator(subject, 0), LoadedModel(subject, subject.model), dims)
    found = [sample.feed for sample in samples]
    isolation.close()
    return found


def values(found, name):
    return set(np.concatenate([feed[name].ravel() for feed in found]).tolist())


@pytest.mark.parametrize(
    "inputs",
    [
        "int64[B,S] a, int64[B,T] b, float[B,P,4] c",
        "int64[?,?] a, int64[?,?] b, float[?,?,4] c",
        'int64[B,S] a, int64[B,"P + S"] b, float[B,P,4] c',
    ],
)
def test_a_decoder_with_a_cache(inputs):
    body = """shifted = Add(a, two) e = Gather(table, shifted) all = Concat<axis = 1>(c, e)
        f = Cast<to = 1>(b) g = Sub(one, f) h = Mul(g, fill) u = Unsqueeze(h, last)
        y = Add(all, u)"""
    constants = {"two": 2, "one": 1.0, "fill": -1e9, "last": np.array([-1])}
    found = feeds(model(body, f"({inputs}) => (float[] y)", table=weights(13, 4), **constants))
    assert values(found, "a") == set(range(11))
    assert values(found, "b") == {0, 1}
    assert all(f["b"].shape[1] == f["a"].shape[1] + f["c"].shape[1] for f in found)
    assert all(f["b"].any(axis=1).all() for f in found)
    assert any(not f["b"][:, 0].all() for f in found) and any(
        not f["b"][:, -1].all() for f in found
    )
    assert {0, 1} < {f["c"].shape[1] for f in found}
    assert len({f["a"].shape for f in found}) > 4


def test_an_image_is_big_enough_for_its_convolutions():
    body = "c = Conv<strides = [4, 4]>(x, w) y = Conv<strides = [2, 2]>(c, w)"
    found = feeds(model(body, "(float[N,C,H,W] x) => (float[] y)", w=weights(3, 3, 7, 7)))
    assert len({feed["x"].shape[2:] for feed in found}) > 2


def test_a_length_that_only_a_table_fixes():
    body = "c = Conv<strides = [2], pads = [1, 1]>(x, w) y = Add(c, table)"
    proto = model(
        body, "(float[N,C,T] x) => (float[] y)", w=weights(4, 5, 3), table=weights(4, 750)
    )
    assert feeds(proto)[0]["x"].shape == (2, 5, 1500)


def test_a_width_that_only_a_weight_fixes():
    found = feeds(model("y = MatMul(x, w)", "(float[N,D] x) => (float[] y)", w=weights(77, 2)))
    assert len({feed["x"].shape for feed in found}) > 2


def test_an_input_of_unknown_rank():
    found = feeds(model("y = Transpose<perm = [0, 3, 1, 2]>(x)", "(float[] x) => (float[] y)"))
    assert {feed["x"].ndim for feed in found} == {4}


def test_positions_and_divisors():
    body = "f = Cast<to = 1>(p) t = Mul(f, k) y = Sin(t) z = Div(n, d)"
    signature = "(int64[N] p, int64[N] n, int64[N] d) => (float[N] y, int64[N] z)"
    found = feeds(model(body, signature, k=0.1))
    assert min(values(found, "p")) == 0 and min(values(found, "d")) == 1
    assert min(values(found, "n")) < 0


def test_flags_take_every_combination():
    found = feeds(model("y = And(p, q)", "(bool p, bool q) => (bool y)"))
    assert len({(feed["p"].item(), feed["q"].item()) for feed in found}) == 4


def test_defaults_are_both_kept_and_overridden():
    def shifted(body, default):
        return model(body, f"(float[N,1] x, float[1] s = {{{default}}}) => (float[N,1] y)")

    a = shifted("y = Add(x, s)", 0.0)
    assert not compare(a, shifted("y = Identity(x)", 0.0)).equal
    assert not compare(a, shifted("y = Add(x, s)", 1.0)).equal


def test_dims_are_kept():
    proto = model("y = Neg(x)", "(float[N,M] x) => (float[N,M] y)")
    found = feeds(proto, N=11)
    assert {feed["x"].shape[0] for feed in found} == {11}
    assert len({feed["x"].shape[1] for feed in found}) > 1
    with pytest.raises(UsageError, match="no input has a dimension `K`; it has M, N"):
        compare(proto, proto, dims={"K": 1})


def test_a_large_pinned_size_still_lets_the_others_be_found():
    body = "e = Gather(table, a) all = Concat<axis = 1>(c, e) y = Add(all, b)"
    signature = "(int64[1,S] a, float[1,T,1] b, float[1,P,1] c) => (float[] y)"
    found = feeds(model(body, signature, table=weights(9, 1)), S=20_000)
    assert {feed["b"].shape[1] - feed["c"].shape[1] for feed in found} == {20_000}


def test_no_valid_input_is_never_a_pass(tmp_path):
    proto = model("y = Reshape<allowzero = 1>(x, s)", "(float[7,13] x, int64[2] s) => (float[] y)")
    result = compare(proto, proto)
    assert result.verdict == "untested" and not result.equal
    assert "--inputs" in str(result) and "Reshape node" in str(result)
    np.savez(tmp_path / "in.npz", x=np.ones((7, 13)), s=[13, 7])
    assert compare(proto, proto, inputs=[tmp_path / "in.npz"]).equal


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "no array for the input `ids`"),
        ({"idz": [1]}, "did you mean `ids`"),
        ({"ids": [1.5]}, "float64 values that are not int64"),
        ({"ids": [[1]]}, "the original cannot run"),
        ({"ids": np.array([None])}, "cannot read its arrays"),
        (None, "not an .npz file"),
    ],
)
def test_bad_given_inputs(tmp_path, arrays, message):
    path = tmp_path / "in.npz"
    path.write_text("text") if arrays is None else np.savez(path, **arrays)
    proto = model("y = Neg(ids)", "(int64[N] ids) => (int64[N] y)")
    with pytest.raises(UsageError, match=f"in.npz: .*{message}"):
        compare(proto, proto, inputs=[path])


def test_a_float_that_sets_a_size_stays_near_one():
    body = "n = Div(ten, rate) k = Cast<to = 7>(n) y = ConstantOfShape(k)"
    found = feeds(model(body, "(float[1] rate) => (float[] y)", ten=10.0))
    assert all(1 <= rate <= 2 for rate in values(found, "rate"))
