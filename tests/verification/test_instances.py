"""The matcher, the generator and the prover take a pattern for the same graphs."""

import random

import onnx
import pytest

import rewrite_dsl
from rewrite_dsl.proof.search import Search
from rewrite_dsl.verification.generate.assemble import Assembly
from rewrite_dsl.verification.generate.decisions import Decisions
from rewrite_dsl.verification.generate.solver import Experience, Solver, premises
from rewrite_dsl.verification.generate.spelling import Impossible

NEAREST, NEIGHBOUR = "0.1", "0.10000000894069672"  # of 0.1 in float32


def rules_of(body):
    return rewrite_dsl.parse_rules(f"rule R{body}")


def rewritten(body, nodes, number="1", result="float"):
    """The new model's graph, or None if the rule does not fire."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        f"g (float[2] x) => ({result}[2] y) <float c = {{{number}}}> {{ {nodes} }}"
    )
    graph = rewrite_dsl.optimize(model, rules_of(body)).model.graph
    is_same = [n.op_type for n in graph.node] == [n.op_type for n in model.graph.node]
    return None if is_same else graph


@pytest.mark.parametrize(
    ("pattern", "nodes", "result", "is_exact"),
    [
        ("Greater(x, 0.1)", "y = Greater(x, c)", "bool", True),
        ("Equal(0.1, x)", "y = Equal(x, c)", "bool", True),
        ("Floor(x * 0.1)", "t = Mul(c, x) y = Floor(t)", "float", True),
        ("Cast(x + 0.1, to=int32)", "t = Add(x, c) y = Cast<to = 6>(t)", "int32", True),
        ("Relu(x * 0.1)", "t = Mul(x, c) y = Relu(t)", "float", False),
    ],
)
def test_a_number_before_a_jump_matches_only_exactly(pattern, nodes, result, is_exact):
    to = result.replace("float", "float32")
    body = f"(x: float32) {{ match {pattern} rewrite Cast(Sin(x), to={to}) }}"
    assert rewritten(body, nodes, NEAREST, result)
    assert bool(rewritten(body, nodes, NEIGHBOUR, result)) != is_exact


def test_a_product_before_a_jump_is_not_regrouped():
    body = "(x: float32) {{ match {}(x * 0.1) rewrite Sin(x) }}"
    assert rewritten(body.format("Relu"), "t = Div(x, c) y = Relu(t)", "10")
    assert not rewritten(body.format("Floor"), "t = Div(x, c) y = Floor(t)", "10")


def test_the_numerator_of_a_reciprocal_is_1_and_not_absent():
    body = "(x: float32, s: scalar = 0) { match Relu(s / x) rewrite Pow(x, s) }"
    graph = rewritten(body, "t = Reciprocal(x) y = Relu(t)")
    (exponent,) = (x for x in graph.initializer if x.name == graph.node[0].input[1])
    assert onnx.numpy_helper.to_array(exponent) == 1


@pytest.mark.parametrize(
    ("body", "status"),
    [
        # `x * y` matches, with `a` left out.
        ("(x: float32[], y: [], a: scalar = 0) { match x * y * a rewrite x * a * y }", "refuted"),
        ("(x: float32[], y: [], a: scalar = 1) { match x * y * a rewrite x * a * y }", "proved"),
        # `a * c / b` matches, and is defined where `c` is 0.
        ("(a: float32[], b: [], c: []) { match a / (b / c) rewrite a * c * c / b / c }", "refuted"),
        # At c = 0 the original is a finite result of an infinity, which the reals do not have.
        ("(a: float32[], b: [], c: []) { match a / (b / c) rewrite a * c / b }", "unproved"),
        (
            "(a: float32[], b: [], c: []) { match a / (b / c) assume c != 0 rewrite a * c / b }",
            "proved",
        ),
        # One `s` may be a float32 and a float64.
        (
            "(x: [], s: scalar, t: attr) { match Mul(Cast(Mul(x, s), to=t), s)"
            " where t in floating and dtype(x) in floating rewrite x * s * s }",
            "refuted",
        ),
        (
            "(x: float32[], y: []) { match Greater(x, y)"
            " rewrite Greater(Cast(x, to=float16), Cast(y, to=float16)) }",
            "unproved",  # z3 does not know which two numbers round to the same
        ),
        # What is repeated reads a name that is bound later.
        (
            "(*xs: float32[1], k: scalar) { match Add(Sum(*[Sub(x, 2 * k) for x in xs]), k)"
            " rewrite Sum(*xs) + k * (1 - 2 * len(xs)) }",
            "proved",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a replay divides by 0
def test_a_proof_covers_each_spelling(body, status):
    (rule,) = rules_of(body)
    proof = Search(rule, {}).run()
    assert proof.status == status, str(proof)


def drawn(body, count=80):
    (rule,) = rules_of(body)
    for seed in range(count):
        decisions = Decisions(random.Random(seed).randrange)
        try:
            solver = Solver(premises(rule, decisions, None), decisions)
            yield Assembly(Experience().solve(solver), plain=True).case
        except Impossible:
            continue


def operators(specimen):
    return sorted(
        n.op_type for n in specimen.model.graph.node if n.op_type not in ("Constant", "Identity")
    )


@pytest.mark.parametrize(
    ("body", "spellings"),
    [
        (
            "(x: float32, s: scalar) { match s / x rewrite x }",
            ["Reciprocal", "Div", "Mul Reciprocal"],
        ),
        ("(x: float32) { match x + 3 rewrite x }", ["Add", "Sub", "Add Add"]),
        ("(x: float32, s: scalar) { match x * s * 3 rewrite x }", ["Mul", "Mul Mul"]),
        (
            "(x: float32, y, s?: scalar) { match x * y * s rewrite x }",
            ["Mul", "Mul Mul", "Div Mul"],
        ),
    ],
)
def test_each_spelling_is_drawn(body, spellings):
    assert {" ".join(operators(specimen)) for specimen in drawn(body)} >= set(spellings)


def test_a_nearby_number_is_drawn():
    specimens = drawn("(x: float32) { match Pow(x, 0.1) rewrite x }")
    arrays = (array for specimen in specimens for array in specimen.constants.values())
    numbers = {array.item() for array in arrays if array.size == 1}
    assert float(NEIGHBOUR) in numbers or 0.09999999403953552 in numbers


def test_one_scalar_is_drawn_in_two_types():
    body = "(x: float32, s: scalar) { match Mul(Cast(Mul(x, s), to=float64), s) rewrite x }"
    assert any(len({a.dtype for a in found.constants.values()}) == 2 for found in drawn(body))
