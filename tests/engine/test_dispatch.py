"""Dispatch skips most of many similar rules, and never one that would match."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rewrite_dsl
from rewrite_dsl.engine import dispatch
from rewrite_dsl.engine.dispatch import decision_tree
from rewrite_dsl.matching.groupings import Groupings
from rewrite_dsl.matching.matcher import Attempt
from rewrite_dsl.matching.sieve import Sieve
from tests.matching.test_arithmetic import graph
from tests.random_graphs import RandomGraph
from tests.support import model_of, rewritten

UNARY = "Abs Neg Exp Sin Cos Tanh Erf Sqrt".split()
FAMILIES = {
    "inner operator": (
        [f"Relu(Relu({a}({b}(x))))" for a, b in itertools.product(UNARY, repeat=2)],
        "a = Neg (x)  b = Sin (a)  c = Relu (b)  y = Relu (c)",
    ),
    "attribute": (
        [f"Relu(Elu(x, alpha={n / 10}))" for n in range(64)],
        "a = Elu <alpha=0.7> (x)  y = Relu (a)",
    ),
    "list": (
        [f"Relu(Transpose(x, perm={list(p)}))" for p in itertools.permutations(range(4))],
        "a = Transpose <perm=[1,0,3,2]> (x)  y = Relu (a)",
    ),
    "input": ([f"Relu(Pow(x, {n}))" for n in range(64)], "a = Pow (x, k)  y = Relu (a)"),
    "either input": ([f"Max(Relu(x), {n})" for n in range(64)], "a = Relu (x)  y = Max (k, a)"),
    "factor": ([f"Relu(x) / {n + 1}" for n in range(64)], "a = Relu (x)  y = Div (a, k)"),
    "addend": ([f"Relu(x + {n})" for n in range(64)], "a = Add (k, x)  y = Relu (a)"),
}


def rules_of(patterns):
    text = "".join(f"rule R{i}(x, y?) {{ match {p} rewrite x }}\n" for i, p in enumerate(patterns))
    return rewrite_dsl.parse_rules(text)


@pytest.mark.parametrize(("patterns", "body"), FAMILIES.values(), ids=FAMILIES)
def test_few_of_many_similar_rules_are_tried(patterns, body, monkeypatch):
    tried, matches = [], Attempt.matches
    monkeypatch.setattr(Attempt, "matches", lambda self: tried.append(self.rule) or matches(self))
    model = model_of(f"(float[2,2,2,2] x) => (float[2,2,2,2] y) <float k = {{7}}> {{ {body} }}")
    assert len(rewrite_dsl.find(model, rules_of(patterns))) == 1
    assert len(tried) <= 5


def test_a_long_product_is_not_taken_apart_for_a_term_that_it_lacks(monkeypatch):
    monkeypatch.setattr(Groupings, "of", pytest.fail)
    assert not rewrite_dsl.find(graph("Mul(Mul(Mul(x, 2), y), 3)"), rules_of(["x * Erf(y) * 2"]))


def test_a_rule_that_was_skipped_is_tried_once_a_far_value_changes():
    text = "".join(
        f"rule R{n}(x) {{ match Relu(Abs(Pow(x, {n}))) rewrite Abs(Pow(x, {n})) }}"
        for n in range(9)
    )
    late = "rule Late(x) { stage late match Mul(x, x) rewrite Pow(x, 2) }"
    model = "(float[2] x) => (float[2] y) { a = Mul (x, x)  b = Abs (a)  y = Relu (b) }"
    assert rewritten(model, text + late).report.fired == {"Late": 1, "R2": 1}


@pytest.mark.parametrize(
    ("condition", "inputs", "attributes"),
    [
        ("shape(x)[0] == 2", "float[2] a, float[3] b", (1, 1)),
        ("shape(x)[0] > 1", "float[2] a, float[N] b", (1, 1)),
        ("dtype(x) == float32 and rank(x) == 1", "float[2] a, double[2] b", (1, 1)),
        ("alpha * len(x) == 2", "float[2] a, float[2] b", (1, 2)),
        ('producer(x) == "" and readers(x) == ["Elu"]', "float[2] a, float[2] b", (1, 1)),
    ],
)
def test_a_condition_is_not_taken_over_from_a_node_that_differs(condition, inputs, attributes):
    rule = f"rule R(x, alpha: attr) {{ match Elu(x, alpha=alpha) where {condition} rewrite x }}"
    nodes = "p = Elu <alpha={:.1f}> (a)  q = Elu <alpha={:.1f}> (b)".format(*attributes)
    nodes += "  r = Neg (b)" * ("readers" in condition)
    for outputs in ("p, q", "q, p"):  # either may be asked first
        model = model_of(f"({inputs}) => ({outputs}) {{ {nodes} }}")
        assert len(rewrite_dsl.find(model, rewrite_dsl.parse_rules(rule))) == 1


def test_two_terms_share_a_leaf_only_if_the_sum_has_it_twice():
    rules = rules_of(["Neg(x) + Neg(y) + _"])
    assert rewrite_dsl.find(graph("Add(Add(Neg(x), y), Neg(x))"), rules)
    twice = "(float[2] x) => (float[2] y) { a = Neg (x)  b = Add (a, x)  y = Add (b, b) }"
    assert rewrite_dsl.find(model_of(twice), rules_of(["Neg(x) + Neg(y) + _ + _"]))
    once = graph("Add(Add(Neg(x), y), x)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Groupings, "of", pytest.fail)
        assert not rewrite_dsl.find(once, rules)


def same_with_every_rule_tried_in_full(model, rules):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            dispatch.Dispatch, "candidates", lambda self, n, *_: self.by_operator.get(n.op, [])
        )
        patch.setattr(Sieve, "admits", lambda *_: True)
        everything = rewrite_dsl.find(model, rules)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "_FEW", 0)
        patch.setattr(decision_tree, "_LEAST_SAVING", 1)
        assert rewrite_dsl.find(model, rules) == everything


NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "6", "1.5", "0.1", "0.33333334", "1e-40"]
FORMS = [
    *("x * {}", "x / {}", "{} / x", "x + {}", "{} - x", "x * y * {}", "Neg(x) * {} / 3"),
    *("Neg(x + {}) * 2", "(x * {} | Neg(x)) * 0.5", "Max(x, {})", "Mul(x, {})", "Pow(x, {})"),
    *("x * (y + {})", "Neg(x) + {} + 1", "Neg(x * approx({}, 0.6))", "shared(Neg(x) * 2) * {}"),
]
ARITHMETIC = rules_of(form.format(number) for form in FORMS for number in NUMBERS)
expressions = st.recursive(
    st.sampled_from(["x", "y", "Neg(x)", *NUMBERS]),
    lambda part: (
        st.builds(
            "{}({}, {})".format, st.sampled_from("Mul Mul Div Add Sub Max Pow".split()), part, part
        )
        | st.builds("Neg({})".format, part)
    ),
    max_leaves=6,
)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(expressions, st.sampled_from(["float", "double"]))
def test_no_arithmetic_match_is_missed(expression, kind):
    model = graph(f"Erf({expression})".replace("1e-40", "1e-30"), kind)
    same_with_every_rule_tried_in_full(model, ARITHMETIC)


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_no_match_of_a_built_in_rule_is_missed(seed):
    same_with_every_rule_tried_in_full(RandomGraph(seed).model, rewrite_dsl.load_rules("default"))


@pytest.mark.parametrize(
    ("condition", "first", "second"),
    [
        ("match Pow(x, y) where all(y == 2)", "Pow (x, two)", "Pow (x, three)"),
        ("match Pow(x, x)", "Pow (x, x)", "Pow (x, z)"),
        ("match Elu(x, alpha=2)", "Elu <alpha=2.0> (x)", "Elu <alpha=3.0> (x)"),
        ("match Abs(x) where shape(x) == [2]", "Abs (x)", "Abs (long)"),
        ('match Abs(x) where producer(x) == "Neg"', "Abs (minus)", "Abs (x)"),
        ("match Abs(x) where len(readers(x)) == 1", "Abs (z)", "Abs (x)"),
    ],
)
def test_a_miss_says_nothing_about_a_node_that_differs(condition, first, second):
    ends = "(float[2] x, float[2] z, float[3] long) => (float[2] a, float[?] b)"
    body = f"minus = Neg (x)  a = {first}  b = {second}"
    model = model_of(f"{ends} <float two = {{2}}, float three = {{3}}> {{ {body} }}")
    rules = rewrite_dsl.parse_rules(f"rule R(x, y?) {{ {condition} rewrite Relu(x) }}")
    result = rewrite_dsl.optimize(model, rules)
    assert [rewrite.values for rewrite in result.report.rewrites] == [("a",)]
