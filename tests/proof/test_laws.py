"""Each law proves a right rule, and not the nearest wrong one."""

import pytest

import rewrite_dsl
from rewrite_dsl.proof.search import Search

OWN = """
extern op acme.Leaky(x, **attrs) = Neg(LeakyRelu(Neg(x), **attrs))
"""
# A rule, a piece of it, and what makes it wrong in that piece's place.
PAIRS = {
    "a sum over a Concat": (
        "(a: float32[_], b: [_], c: [_]) { match ReduceSum(Exp(Concat(a, b, c, axis=0)))"
        " rewrite ReduceSum(Exp(a)) + ReduceSum(Exp(b)) + ReduceSum(Exp(c)) }",
        "Exp(c))",
        "Exp(Slice(c, [0], [1000], [0])))",
    ),
    "a divisor of an empty part": (
        "(a: float32[N], b: [_]) { match ReduceSum(Concat(a * 0 + 1 / ReduceSum(a * 0 + 1), b,"
        " axis=0)) where N > 0 rewrite ReduceSum(b) + 1 }",
        "N > 0",
        "N >= 0",
    ),
    "a product of blocks": (
        "(x: float32[M, K], y: [M, K], a: [K, N], b: [K, N])"
        " { match MatMul(Concat(x, y, axis=1), Concat(a, b, axis=0))"
        " rewrite MatMul(x, a) + MatMul(y, b) }",
        "Concat(a, b",
        "Concat(b, a",
    ),
    "taps that see only padding": (
        "(x: float32[_, _, 1], w: [_, _, K], p: attr) { match Conv(x, w, pads=[p, p])"
        " where K == 2 * p + 1 rewrite Conv(x, Slice(w, [p], [p + 1], [2])) }",
        "[p], [p + 1]",
        "[0], [1]",
    ),
    "a maximum over a Concat": (
        "(a: int32[_], b: [_]) { match ReduceMax(Concat(a, b, axis=0))"
        " rewrite Max(ReduceMax(a), ReduceMax(b)) }",
        "ReduceMax(b)",
        "ReduceMax(Slice(b, [1], [2 ** 31], [0]))",
    ),
    "a window of windows": (
        "(x: float32[_, _, _], k: attr) { let pairs = MaxPool(x, kernel_shape=[2], dilations=[2])"
        " match MaxPool(pairs, kernel_shape=[k]) where k > 1"
        " rewrite MaxPool(x, kernel_shape=[k + 2]) }",
        "k > 1",
        "k > 0",
    ),
    "strided windows that stay inside": (
        "(x: float32[_, _, _], w: [1, _, _], c: scalar, s: attr, d: attr, p: attr)"
        " { match Conv(x + c, w, strides=[s], dilations=[d], pads=[0, p]) where p == 0"
        " rewrite Conv(x, w, strides=[s], dilations=[d], pads=[0, p]) + ReduceSum(w) * c }",
        "p == 0",
        "p <= 1",
    ),
    "a fill that no window has alone": (
        "(x: float32[_, _, N], k: attr, p: attr, c: scalar)"
        " { match MaxPool(Pad(Abs(x), [0, 0, p, 0, 0, 0], c), kernel_shape=[k])"
        " where N > 0 and 0 <= p < k and c <= 0"
        " rewrite MaxPool(Abs(x), kernel_shape=[k], pads=[p, 0]) }",
        "c <= 0",
        "c <= 1",
    ),
    "a positive factor": (
        "(x: float32[_, K], s: const [K], w: [K, _]) { match MatMul(Relu(Mul(x, s)), w)"
        " where all(s > 0) rewrite MatMul(Relu(x), Unsqueeze(s, [1]) * w) }",
        "s > 0",
        "s != 0",
    ),
    "attributes that pass through": (
        "(x: float32, **attrs) { match acme.Leaky(Neg(x), **attrs)"
        " rewrite -LeakyRelu(-acme.Leaky(x * 0, **attrs) + x, **attrs) }",
        "+ x, **attrs)",
        "+ x)",
    ),
    "a function of its operands": (
        "(x: float32[_, _, _, _], g, **attrs) { match GridSample(Neg(Neg(x)), g, **attrs)"
        " rewrite GridSample(x, g, **attrs) }",
        "GridSample(x, g, **attrs)",
        "GridSample(x, g)",
    ),
    "a state of zeros": (
        "(x: float32, w, r, h: const) { match GRU(x, w, r, initial_h=h) where all(h == 0)"
        " rewrite GRU(x, w, r) }",
        "h == 0",
        "h == 1",
    ),
    "what is dropped": (
        "(x: float32[_], t: const bool[]) { match Dropout(x, 0.5, t) where not t"
        " rewrite Dropout(x, 0.5, t) }",
        "where not t",
        "",
    ),
    "an empty maximum": (
        "(x: int32[N]) { match ReduceMax(Relu(x)) where N > 0 rewrite Relu(ReduceMax(x)) }",
        "N > 0",
        "N >= 0",
    ),
}


def proof_of(body):
    (rule,) = rewrite_dsl.parse_rules(f"{OWN}rule R{body}")
    return Search(rule, {}).run()


@pytest.fixture(autouse=True)
def _without_replay(monkeypatch):
    monkeypatch.setattr("rewrite_dsl.proof.replay.refutation", lambda *_: None)
    monkeypatch.setattr("rewrite_dsl.proof.search._STEPS_TO_REFUTE", 0)


@pytest.mark.parametrize("law", PAIRS)
def test_the_right_rule_is_proved_and_its_neighbour_is_not(law):
    right, piece, other = PAIRS[law]
    assert right.count(piece) == 1
    proof = proof_of(right)
    assert proof.proved, str(proof)
    assert "differ" in proof_of(right.replace(piece, other)).reason


def test_a_verdict_names_what_a_meaning_supposed_only_if_that_was_needed():
    needed = proof_of("(x: float32[], y: []) { match Clip(Mul(x, y), 0) rewrite Relu(x * y) }")
    assert needed.assumptions == ("nothing overflows where a Clip has no bound",)
    plain = proof_of("(x: float32[]) { match Clip(x, 0) rewrite Relu(x) }")
    assert plain.proved and not plain.assumptions
