"""The generator reaches all that a rule's declarations allow."""

import contextlib
from functools import partial

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from rewrite_dsl import find, parse_rules
from rewrite_dsl.verification.generate.boundaries import boundaries
from rewrite_dsl.verification.generate.solver import Experience
from rewrite_dsl.verification.generate.spelling import Impossible
from rewrite_dsl.verification.generate.strategy import Solved

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def matched_cases(parameters, clauses, count=60):
    """Those of `count` cases that match. They are drawn in short runs, as `verify` draws them."""
    rules = parse_rules(f"rule R({parameters}) {{ {clauses} rewrite x }}")
    drawn = []

    def collect(data):
        if data.draw(st.booleans()):
            drawn.append(None)
            with contextlib.suppress(Impossible):
                solved = Solved(data.draw, rules.rules[0], None, Experience())
                drawn[-1] = solved.case(plain=False)

    short = partial(settings, deadline=None, suppress_health_check=list(HealthCheck))
    while len(drawn) < count:
        run = short(max_examples=9, phases=[Phase.generate])(given(st.data())(collect))
        seed(len(drawn))(run)()
    return [c for c in drawn[:count] if c and find(c.model, rules, target=c.target)]


def nodes(cases, op):
    return [node for case in cases for node in case.model.graph.node if node.op_type == op]


def test_opsets_types_ranks_sizes_and_symbols():
    cases = matched_cases("x", "match Abs(x)", 150)
    arrays = [feed["x"] for case in cases for feed in case.feeds if "x" in feed]
    inputs = [info for case in cases for info in case.model.graph.input]
    assert {7, 28} <= {case.opset for case in cases}
    assert {array.ndim for array in arrays} == set(range(7))
    assert {0, 1} <= {size for array in arrays for size in array.shape}
    assert {"float16", "float64", "int8", "int64"} <= {array.dtype.name for array in arrays}
    assert any(dim.dim_param for info in inputs for dim in info.type.tensor_type.shape.dim)
    sizes = np.concatenate([np.abs(a).ravel() for a in arrays if a.dtype == np.float32])
    assert sizes[sizes > 0].min() < 1e-6 and sizes.max() > 1e4


def test_attributes_are_varied_and_left_out():
    convs = nodes(matched_cases("x, w, b?, **attrs", "match Conv(x, w, b, **attrs)"), "Conv")
    given = [{a.name: onnx.helper.get_attribute_value(a) for a in n.attribute} for n in convs]
    assert {len(node.input) for node in convs} == {2, 3}
    assert {len(a["strides"]) for a in given if "strides" in a} >= {1, 2, 3}
    assert any(a.get("group", 1) > 1 for a in given) and any("group" not in a for a in given)
    assert any(a.get("auto_pad", b"").startswith(b"SAME") for a in given)


def test_arithmetic_is_regrouped_and_respelled():
    cases = matched_cases("x: float32, y", "match 2 * x / y")
    spellings = {
        tuple(n.op_type for n in c.model.graph.node if n.op_type not in ("Identity", "Constant"))
        for c in cases
    }
    assert {("Mul", "Div"), ("Div", "Mul"), ("Div", "Div")} <= spellings
    assert nodes(cases, "Reciprocal")


def test_runs_have_several_lengths():
    cases = matched_cases("x, *rest, axis: attr", "match Concat(x, *rest, axis=axis)")
    assert {len(node.input) for node in nodes(cases, "Concat")} > {1, 2, 3}
    assert max(len(node.input) for node in nodes(cases, "Concat")) > 8


def test_boundaries_are_the_numbers_in_the_text_and_the_limits_of_its_casts():
    (rule,) = parse_rules("""op acme.Scaled(x) = x * 0.25
      rule R(x: [40, N]) {
        match Cast(x + 1.5, to=int8) where N < 2 ** 7 + 3 rewrite Cast(acme.Scaled(x), to=uint16)
      }""")
    found = boundaries(rule)
    assert {40, 1.5, 131, 0.25} <= set(found.written)
    assert set(found.limits) == {-128, 127, 0, 65535}
    assert {39, 40, 41, 131, 132, 128} <= set(found.counts(6, 200))


def test_sizes_constants_and_values_reach_a_number_of_the_rule_and_pass_it():
    cases = matched_cases("x: int32[_], k: scalar", "match Add(Max(x, 300), k)", 300)
    arrays = [feed["x"] for case in cases for feed in case.feeds if "x" in feed]
    assert {300, 301} <= {array.size for array in arrays}
    assert {299, 300, 301, 2**31 - 1} <= {n for array in arrays for n in array.tolist()}
    assert {300, 301} <= {case.constants["k"].item() for case in cases}


def test_attributes_come_alone_and_in_pairs():
    gemms = nodes(matched_cases("x, w, **attrs", "match Gemm(x, w, **attrs)", 150), "Gemm")
    defaults = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    changed = {
        frozenset(a.name for a in node.attribute if (a.f or a.i) != defaults[a.name])
        for node in gemms
    }
    assert {frozenset({a, b}) for a in defaults for b in defaults} <= changed


@pytest.mark.parametrize(
    ("parameters", "clauses"),
    [
        ("x, z: const", "match Add(x, z) where all(z == 17) and rank(z) == 3"),
        ("x, p: attr", "match Transpose(x, perm=p) where rank(x) > 3 and p == range(rank(x))"),
        ("x: floating, e: scalar", "match Add(x, e) where e > 0.0123 and e < 0.0124"),
        ("x, y", "match Mul(x, y) where shape(x) == shape(y) and rank(x) > 2"),
        ("x: [A, B]", "match Neg(x) where A == 3 * B + 40 and B % 13 == 0"),
        ("x: [D, ...], e: const [1]", "match Slice(x, [0], e, [0]) where e[0] == D + 100"),
        ("x, p: const", "match Pad(x, p) where rank(x) == 3 and all(p[:2] == 0) and p[5] == 9"),
        ("x, t: attr", "match Cast(x, to=t) where t == dtype(x)"),
        ("x, *a, i: attr, *b", "match Transpose(x, perm=[*a, i, *b]) where i == 0"),
        ("x: [B, S, H * D]", "let y: [B, S, H, D] = Reshape(x, _) match y where H == 12"),
        ("x, y", "match Reshape(x, Shape(y))"),
        ("x: [*batch, K]", "let y: [*batch, K] = Unsqueeze(Squeeze(x, _), _) match y"),
        ("x, e", "match Concat(x, e, axis=0) where shape(e)[0] == 0"),
        ("x: [_, 2 * R]", "match Slice(x, [R + 9], _, [1])"),
        (
            "x, t: const float32[_, 6]",
            "match Add(x, t) where all(Slice(t, [0], [3], [1]) == Slice(t, [3], [6], [1]))"
            " and min(t) < max(t)",
        ),
        ("x", 'match Neg(x) where opset() == 9 and runtime() == "ort"'),
    ],
)
def test_conditions_that_chance_would_not_meet_are_solved(parameters, clauses):
    assert len(matched_cases(parameters, clauses, 20)) >= 8


@pytest.mark.parametrize(
    "call",
    [
        "AffineGrid(x, _, **attrs)",
        "Col2Im(x, _, _, **attrs)",
        "DeformConv(x, _, _, _, _, **attrs)",
        "DFT(x, _, _, **attrs)",
        "GridSample(x, _, **attrs)",
        "MaxRoiPool(x, _, **attrs)",
        "MaxUnpool(x, _, _, **attrs)",
        "MelWeightMatrix(x, _, _, _, _, **attrs)",
        "NonMaxSuppression(x, _, _, _, _, **attrs)",
        "Resize(x, absent, _, **attrs)",
        "RoiAlign(x, _, _, **attrs)",
        "STFT(x, _, _, _, **attrs)",
    ],
)
def test_operators_whose_operands_must_fit_each_other(call):
    assert len(matched_cases("x, **attrs", f"match {call}", 20)) >= 10
