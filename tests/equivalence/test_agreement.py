"""What `verify` takes for the same, on chosen inputs."""

from pathlib import Path

import numpy as np
import pytest

from rewrite_dsl import load_rules, verify
from rewrite_dsl.equivalence.agreement import Agreement
from rewrite_dsl.runtime import sessions
from tests.support import model_of


def difference(kind, old, new, x, result=None, within=()):
    signature = f"({kind}[] x) => ({result or kind + '[]'} y)"
    a, b = (model_of(f"{signature} {{ {body} }}", 20) for body in (old, new))
    feed = {"x": x}
    with np.errstate(all="ignore"):
        outputs = [sessions.load(model)(feed) for model in (a, b)]
        return Agreement(a, b, {}, *within).difference(feed, *outputs)


def number(name, value):
    return f"{name}_ = Constant<value_float = {value}>() {name} = CastLike({name}_, x)"


def test_a_norm_may_round_its_mean():
    fused = "s = Shape(x) g = ConstantOfShape<value = float[1] {1}>(s) y = LayerNormalization(x, g)"
    spelled = """last = Constant<value_ints = [-1]>() m = ReduceMean(x, last) c = Sub(x, m)
        q = Mul(c, c) v = ReduceMean(q, last) {} w = Add(v, e) d = Sqrt(w) y = Div(c, d)"""
    x = np.random.default_rng(0).normal(8, 0.2, (200, 2)).astype("f")
    assert difference("float", fused, spelled.format(number("e", "1e-5")), x) is None
    assert difference("float", fused, spelled.format(number("e", "2e-5")), x)


@pytest.mark.parametrize(
    ("op", "term"), [("ReduceSum", "Abs(x)"), ("ReduceSumSquare", "Mul(x, x)")]
)
def test_a_long_sum_may_run_in_another_order(op, term):
    running = f"""zero = Constant<value_int = 0>() last = Constant<value_int = -1>()
        t = {term} c = CumSum(t, zero) y = Gather(c, last)"""
    x = np.full(4000, 0.1, "f")
    whole = f"y = {op}<keepdims = 0>(x)"
    assert difference("float", whole, running, x) is None
    assert difference("float", whole, running.replace("-1", "-9"), x)


def test_a_long_product_may_too_beside_a_bias_of_one_number():
    running = """one = Constant<value_int = 1>() last = Constant<value_ints = [-1]>()
        t = Mul(x, x) c = CumSum(t, one) s = Gather<axis = 1>(c, last) y = Add(s, b)"""
    x, bias = np.full((1, 4000), 0.1, "f"), number("b", "1.0")
    whole = f"{bias} y = Gemm<transB = 1>(x, x, b)"
    assert difference("float", whole, f"{bias} {running}", x) is None
    assert difference("float", whole, f"{bias} {running}".replace("-1", "-9"), x)


def test_a_long_softmax_may_add_its_powers_in_another_order():
    running = """zero = Constant<value_int = 0>() last = Constant<value_int = -1>()
        e = Exp(x) c = CumSum(e, zero) total = Gather(c, last) y = Div(e, total)"""
    x = np.float32([0] + [-1] * 4000)
    assert difference("float", "y = Softmax(x)", running, x) is None
    assert difference("float", "y = Softmax(x)", running.replace("-1", "-9"), x)


def test_an_attention_may_add_its_keys_in_another_order():
    """Its kernel alone is over 100 epsilons from the exact mean of 65,537 keys."""
    attend = """i = Constant<value_ints = [0]>() one = Constant<value_ints = [1]>()
        q = Slice(x, i, one, one) {} y = com.microsoft.MultiHeadAttention<num_heads = 1>(q, k, v)"""
    backwards = """b = Constant<value_ints = [-1]>() e = Constant<value_ints = [-99999]>()
        k = Slice(x, b, e, one, b)"""
    x = np.sort(np.random.default_rng(0).integers(1, 4, (1, 65537, 1)), 1).astype("f") / 3
    old = attend.format("k = Identity(x) v = Identity(x)")
    assert difference("float", old, attend.format(f"{backwards} v = Identity(k)"), x) is None
    assert difference("float", old, attend.format(f"{backwards} v = Identity(x)"), x)


def test_a_bfloat16_constant_leaves_rounding_allowed_for():
    start = "b = Constant<value = bfloat16 {16448}>() k = CastLike(b, x)"  # 3
    old, new = f"{start} t = Div(x, k) y = Sin(t)", "{} t = Mul(x, k) y = Sin(t)"
    x = np.linspace(9, 10, 999, dtype="f")
    assert difference("float", old, new.format(number("k", 1 / 3)), x) is None
    assert difference("float", old, new.format(number("k", 0.3334)), x)


def test_a_slope_that_is_one_percent_off_is_no_rounding_in_float16():
    gate = "{} t = Mul(x, k) s = Sigmoid(t) y = Mul(x, s)"
    old, new, near = (gate.format(number("k", k)) for k in (1.702, 1.72, 1.703))
    assert difference("float16", old, new, np.float16([-2]))
    assert difference("float16", old, near, np.linspace(-8, 8, 99).astype("e")) is None


@pytest.mark.parametrize(("kind", "dtype"), [("float16", "e"), ("float", "f")])
def test_a_tie_that_nothing_rounded_must_be_kept(kind, dtype):
    old = f"{number('h', 0.5)} t = Add(x, h) y = Floor(t)"
    assert difference(kind, old, "y = Round(x)", np.array([0.5], dtype))
    below = np.nextafter(np.array([0.5], dtype), np.array([0], dtype))
    assert difference(kind, old, "y = Round(x)", below) is None


@pytest.mark.parametrize(("kind", "dtype"), [("int64", "q"), ("float", "f")])
def test_a_declared_error_is_allowed_and_no_more(kind, dtype):
    models = (
        kind,
        "y = Identity(x)",
        f"{number('k', 2.0)} y = Add(x, k)",
        np.array([1, -100], dtype),
    )
    for within in ((2, 0), (0, 0.02), (1, 0.01)):
        assert difference(*models, within=within) is None
    for within in ((0, 0), (1.9, 0), (0, 0.019)):
        assert difference(*models, within=within)


def test_large_integers_are_told_apart():
    new = f"{number('k', 1.0)} y = Add(x, k)"
    assert difference("int64", "y = Identity(x)", new, np.int64([2**62]))


def test_sequences_are_compared_by_element():
    def differs(new):
        old = f"{number('k', 3.0)} t = Div(x, k) s = SequenceConstruct(x) y = SequenceInsert(s, t)"
        return difference("float", old, new, np.arange(9, dtype="f"), "seq(float[])")

    new = "{} t = Mul(x, k) y = SequenceConstruct(x, t)"
    assert differs(new.format(number("k", 0.3333334))) is None
    assert differs(new.format(number("k", 0.3334))).startswith("`y[1]` was")
    assert "is now a sequence of 1" in differs("y = SequenceConstruct(x)")


@pytest.mark.slow
def test_operators_may_be_lowered_to_their_definitions():
    verdicts = verify(load_rules(Path(__file__).with_name("lowered.rules")), jobs=1)
    assert [verdict.summary for verdict in verdicts if not verdict.passed] == []


def test_large_half_precision_numbers_round_too():
    x = np.float16([30000, 40000])
    lost = f"{number('c', '5.0')} t = Add(x, c) y = Sub(t, x)"  # 5 is below their spacing
    assert difference("float16", lost, "y = Sub(x, x)", x) is None
    assert difference("float16", lost, "y = Identity(x)", x)
