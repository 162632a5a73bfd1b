"""Faults that one tolerance for each output, on a few small inputs, would not show."""

import numpy as np
import pytest

from rewrite_dsl import optimize
from rewrite_dsl.comparison import compare
from tests.comparison.test_compare import model, weights

HALF = np.float16


@pytest.mark.parametrize("axis", [1, 2])
def test_scores_are_not_lost_beside_pixel_boxes(axis):
    def detector(scores):
        body = f"""t = Sigmoid(x) b = Mul(t, side) p = Sigmoid(c) {scores}
            y = Concat<axis = {axis}>(b, s)"""
        signature = "(float16[1,4,4] x, float16[1,4,4] c) => (float16[] y)"
        return model(body, signature, side=HALF(640), one=HALF(1))

    a = detector("s = Identity(p)")
    inverted = compare(a, detector("s = Sub(one, p)"))
    assert (inverted.reason, inverted.culprit.value) == ("1 of 1 output differs", "s")
    assert compare(a, detector("n = Neg(c) q = Sigmoid(n) s = Sub(one, q)")).equal


def test_a_small_channel_has_a_small_tolerance():
    a, b = (model("y = Mul(x, k)", k=np.float32([1000] * 7 + [k])) for k in (1e-3, 1.01e-3))
    assert compare(a, b, inputs={"x": weights(16, 8) * 4}).verdict == "different"


def encoder(scale=0.25, layers=2, before=1.0):
    """Attention, a residual and a norm in each layer. `before` scales the queries."""
    rng, body = np.random.default_rng(0), "h0 = Identity(x)"
    # `lift` stands for the rounding that a real model gathers on the way to its outputs.
    constants = {"lift": HALF(8.5), "scale": HALF(scale), "gain": np.ones(16, HALF)}
    for i in range(layers):
        for name, factor in (("q", before), ("k", 1), ("v", 0.5)):
            constants[f"w{name}{i}"] = HALF(rng.standard_normal((16, 16)) / 4 * factor)
            body += f" {name}{i} = MatMul(h{i}, w{name}{i})"
        body += f""" t{i} = Transpose(k{i}) s{i} = MatMul(q{i}, t{i}) z{i} = Mul(s{i}, scale)
            p{i} = Softmax(z{i}) c{i} = MatMul(p{i}, v{i}) r{i} = Add(c{i}, h{i})
            h{i + 1} = LayerNormalization(r{i}, gain)"""
    signature = "(float16[S,16] x) => (float16[S,16] y)"
    return model(f"{body} u = Add(h{layers}, lift) y = Sub(u, lift)", signature, **constants)


TOKENS = {"x": weights(12, 16) * 12**0.5}


def test_an_attention_scale_that_is_three_percent_off_in_half_precision():
    result = compare(encoder(), encoder(0.25 * 1.03), inputs=TOKENS)
    assert result.verdict == "different" and "where it is made" in result.reason
    assert result.culprit.value == "z0"


def test_a_small_error_in_every_element_of_a_part():
    def product(factor):
        w = HALF(weights(64, 64) * factor)
        body = "h = MatMul(x, w) u = Add(h, lift) y = Sub(u, lift)"
        return model(body, "(float16[S,64] x) => (float16[S,64] y)", w=w, lift=HALF(8.5))

    result = compare(
        product(1), product(1.008), inputs={"x": weights(4, 64) * 2}, made_by={"h": "R"}
    )
    assert "of its L2 norm" in result.culprit.fault


def test_a_scale_that_has_only_moved_is_no_difference_though_the_names_stay():
    result = compare(encoder(), encoder(0.25 / 1.3, before=1.3), inputs=TOKENS)
    assert result.equal and "`q0` differs where it is made" in str(result)


def rms_norm(upcast):
    if upcast:
        body = """w = Cast<to = 1>(x) s = Mul(w, w) m = ReduceMean(s, last) e = Add(m, wide)
            r = Sqrt(e) n = Div(w, r) y = Cast<to = 10>(n)"""
    else:
        body = "p = Mul(x, x) q = ReduceMean(p, last) f = Add(q, half) t = Sqrt(f) y = Div(x, t)"
    signature = "(float16[1,8] x) => (float16[1,8] y)"
    return model(body, signature, wide=1e-3, half=HALF(1e-3), last=np.array([-1]))


def test_an_rms_norm_that_lost_its_upcast():
    result = compare(rms_norm(True), rms_norm(False))
    assert result.verdict == "different" and "rounded after each node" in result.reason
    assert compare(rms_norm(False), rms_norm(True)).equal  # only A overflows


def test_a_scale_that_comes_too_late_for_half_precision():
    signature = "(float16[2,64] q, float16[64,2] k) => (float16[2,2] y)"
    early, late = (
        model(body, signature, c=HALF(0.125))
        for body in ("s = Mul(q, c) y = MatMul(s, k)", "p = MatMul(q, k) y = Mul(p, c)")
    )
    assert compare(early, late).verdict == "different" and compare(late, early).equal


def test_honest_fusions_in_half_precision_pass():
    result = optimize(encoder(layers=1), target="ort", opset=23)
    assert result.report.rewrites and result.check().equal


POSITIONS = """n = Shape<start = 1>(x) e = Squeeze(n) i = Range(zero, e, one)
    j = Unsqueeze(i, last) d = Sub(j, i) causal = GreaterOrEqual(d, zero)"""
WINDOWS = {
    "comparison": "near = Less(d, width) keep = And(causal, near)",
    "offset": "m = Neg(width) l = Add(j, m) near = Greater(i, l) keep = And(causal, near)",
    "triangle": "m = Neg(width) keep = Trilu(causal, m)",
    "table": "o = Sub(n, n) s = Concat<axis = 0>(o, o) t = Concat<axis = 0>(n, n)"
    " keep = Slice(band, s, t)",
}


def averaging(keep, **constants):
    body = f"{POSITIONS} {keep} f = Cast<to = 1>(keep) y = MatMul(x, f)"
    constants |= {"zero": 0, "one": 1, "last": np.array([-1])}
    return model(body, "(float[N,S] x) => (float[N,S] y)", **constants)


@pytest.mark.parametrize("window", WINDOWS)
def test_a_dropped_window_of_256_keys(window):
    band = np.tri(257, dtype=bool) & ~np.tri(257, k=-256, dtype=bool)
    extra = {"band": band} if window == "table" else {"width": 256}
    a, b = averaging(WINDOWS[window], **extra), averaging("keep = Identity(causal)")
    result = compare(a, b)
    assert result.verdict == "different" and "past the graph's constant 256" in str(result)


def test_a_window_that_only_b_has_and_one_that_is_too_long_to_try():
    whole = averaging("keep = Identity(causal)")
    assert compare(whole, averaging(WINDOWS["comparison"], width=256)).verdict == "different"
    long = compare(whole, averaging(WINDOWS["comparison"], width=8192))
    assert long.equal and "a length against 8,192" in str(long)


def test_a_sample_rate_is_no_length():
    signature = "(float[N,S] x, int64 rate) => (float[N,S] y)"
    a = model("c = Equal(rate, k) n = Neg(x) y = Where(c, x, n)", signature, k=16000)
    assert "a length" not in str(compare(a, a))


def test_a_large_decoder_grows_only_its_cache():
    def decoder(keys):
        body = f"all = Concat<axis = 1>(past, h) {keys} s = ReduceSum(k, one) y = MatMul(s, w)"
        signature = "(float[N,S,8] x, float[N,P,8] past) => (float[] y)"
        ends = {"start": np.array([-256]), "end": np.array([2**62]), "one": np.array([1])}
        return model(f"h = Neg(x) {body}", signature, w=weights(8, 13_000), **ends)

    result = compare(decoder("k = Slice(all, start, end, one)"), decoder("k = Identity(all)"))
    assert result.inputs["past"].shape[1] > 256 > result.inputs["x"].shape[1]


def test_a_difference_says_by_how_much_and_where_it_grows():
    def chain(first, second):
        body = "g = Mul(x, first) n = Neg(g) h = Mul(n, second) y = Neg(h)"
        return model(body, first=first, second=second)

    result = compare(chain(1.0, 1.0), chain(1.01, 1.5))
    assert [(g.value, round(g.before, 3), round(g.after, 3)) for g in result.growth] == [
        ("h", 0.01, 0.515),
        ("g", 0, 0.01),
    ]
    assert "`h`: from 0.01 to 0.51, at Mul node" in str(result)

    given = {"inputs": {"x": [[3, 4, -1e9, np.nan, 0, 0, 0, 0]]}}
    a, b = model("y = Identity(x)"), model("y = Add(x, k)", k=np.float32([1, -1, *[0] * 6]))
    for result in (compare(a, b, **given), compare(a, b, atol=1, **given)):
        (distance,) = result.distances
        assert (distance.relative_l2, distance.cosine) == pytest.approx((2**0.5 / 5, 24 / 25))
        assert "`y`: relative L2 0.28, cosine 0.96" in str(result)
