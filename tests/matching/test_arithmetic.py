"""Arithmetic matches by meaning, and numbers within rounding."""

import itertools

import pytest

import rewrite_dsl
from tests.support import model_of, outline, rewritten


def graph(expression, kind="float"):
    """`Div(Mul(y, x), 2)` as a model."""
    nodes, constants = [], []

    def name_of(item):
        if isinstance(item, str):
            return item
        constants.append(f"{kind} c{len(constants)} = {{{item!r}}}")
        return f"c{len(constants) - 1}"

    def maker(op):
        def make(*inputs):
            nodes.append(f"t{len(nodes)} = {op} ({', '.join(map(name_of, inputs))})")
            return f"t{len(nodes) - 1}"

        return make

    ops = ("Add", "Sub", "Mul", "Div", "Reciprocal", "Pow", "Max", "Erf", "Neg")
    result = eval(expression, {**{op: maker(op) for op in ops}, "x": "x", "y": "y", "z": "z"})
    return model_of(
        f"({kind}[2] x, {kind}[2] y, {kind}[2] z) => ({kind}[2] {result})"
        f" <{', '.join(constants)}> {{ {' '.join(nodes)} }}"
    )


def whole_match(pattern, expression, kind="float", parameters="a, b?, c?"):
    model = graph(expression, kind)
    rules = rewrite_dsl.parse_rules(f"rule R({parameters}) {{ match {pattern} rewrite a }}")
    found = rewrite_dsl.find(model, rules)
    return next((m for m in found if len(m.nodes) == len(model.graph.node)), None)


@pytest.mark.parametrize(
    ("pattern", "expression"),
    [
        ("0.5 * a * b", "Div(Mul(y, x), 2)"),
        ("0.5 * a * b", "Mul(Mul(x, 0.25), Mul(2, y))"),
        ("a / b", "Mul(Reciprocal(y), x)"),
        ("a / b", "Mul(x, Div(1, y))"),
        ("a / b * c", "Div(x, Div(y, z))"),
        ("a / (b * c)", "Div(Div(x, y), z)"),
        ("a / sqrt(2)", "Mul(x, 0.70710678)"),
        ("a + b + c", "Add(x, Add(y, z))"),
        ("a - b + c", "Sub(x, Sub(y, z))"),
        ("a - b - c", "Sub(x, Add(y, z))"),
        ("a + 3", "Sub(Add(5, x), 2)"),
        ("a - 1", "Add(x, -1)"),
        ("a * a * a", "Mul(x, Mul(x, x))"),
        ("Erf(a) * (1 + b)", "Mul(Add(y, 1), Erf(x))"),
        ("Mul(Erf(a), b)", "Mul(y, Erf(x))"),
        ("Max(Erf(a), b)", "Max(y, Erf(x))"),
        ("a ** 2", "Pow(x, 2)"),
        ("-a", "Neg(x)"),
    ],
)
def test_floating_arithmetic_matches_in_any_order_and_grouping(pattern, expression):
    assert whole_match(pattern, expression)


@pytest.mark.parametrize(
    ("pattern", "expression"),
    [
        ("0.5 * a * b", "Mul(Mul(y, x), 2)"),
        ("0.5 * a * b", "Mul(y, x)"),
        ("Erf(a) / b", "Div(y, Erf(x))"),
        ("Erf(a) - b", "Sub(y, Erf(x))"),
        ("a - b - c", "Sub(x, Sub(y, z))"),
        ("a * a", "Mul(x, y)"),
        ("Mul(a, 0.5)", "Div(x, 2)"),
        ("Div(a, b)", "Mul(x, Reciprocal(y))"),
        ("Div(Erf(a), b)", "Div(y, Erf(x))"),
        ("Pow(a, 2)", "Pow(2, x)"),
    ],
)
def test_other_arithmetic_does_not_match(pattern, expression):
    assert not whole_match(pattern, expression)


def test_integers_commute_but_do_not_regroup():
    assert whole_match("Neg(a) * b", "Mul(y, Neg(x))", "int32")
    assert whole_match("a * b / c", "Div(Mul(x, y), z)", "int32")
    assert not whole_match("a * b / c", "Mul(x, Div(y, z))", "int32")
    assert not whole_match("a * 2", "Div(Mul(x, 4), 2)", "int32")


@pytest.mark.parametrize(
    ("kind", "stored", "written", "expected"),
    [
        ("float", 0.1, "0.1", True),
        ("float", 1.4142135, "sqrt(2)", True),
        ("float", 1.414, "sqrt(2)", False),
        ("float", 1.414, "approx(sqrt(2), 0.001)", True),
        ("float", 1.41, "approx(sqrt(2), 0.001)", False),
        ("double", 1.4142135, "sqrt(2)", False),
        ("double", 1.4142135623730951, "sqrt(2)", True),
        ("float", 0.0, "0", True),
        ("float", 1e-30, "0", False),
        ("float", 0.0, "1e-60", False),
        ("int32", 2, "2", True),
        ("int32", 2, "2.5", False),
        ("int64", 2**53 + 1, str(2**53), False),
    ],
)
@pytest.mark.parametrize("form", ["a + {}", "Max(a, {})"])
def test_a_number_matches_within_the_rounding_of_its_type(form, kind, stored, written, expected):
    expression = f"{'Add' if '+' in form else 'Max'}(x, {stored})"
    assert bool(whole_match(form.format(written), expression, kind)) == expected


def test_float16_rounds_more():
    model = model_of("(float16[2] x) => (float16[2] y) <float16 c = {15784}> { y = Div (x, c) }")
    rule = "rule R(x) {{ match x / {} rewrite x }}"
    assert rewrite_dsl.find(model, rewrite_dsl.parse_rules(rule.format("sqrt(2)")))
    assert not rewrite_dsl.find(model, rewrite_dsl.parse_rules(rule.format("1.42")))


@pytest.mark.parametrize(
    ("expression", "factor"),
    [
        ("Mul(x, 3)", 3),
        ("Div(x, 4)", 0.25),
        ("Div(Mul(6, x), 4)", 1.5),
        ("Mul(x, Reciprocal(2))", 0.5),
    ],
)
def test_a_scalar_takes_the_constants_multiplied_out(expression, factor):
    match = whole_match("a * k", expression, parameters="a, k: scalar")
    assert match.bindings["k"] == factor


def test_a_division_by_zero_is_no_factor():
    assert not whole_match("a * k", "Div(x, 0)", parameters="a, k: scalar")


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["x", "0.5", "Add(1, Erf(Div(x, 2**0.5)))"]))
)
def test_every_spelling_of_gelu_gives_one_node(order):
    rule = "rule R(x) { match 0.5 * x * (1 + Erf(x / sqrt(2))) rewrite com.microsoft.Gelu(x) }"
    model = graph("Mul(Mul({}, {}), {})".format(*order))
    assert outline(rewritten(model, rule, target="ort").model).endswith("= com.microsoft.Gelu(x)")


def test_a_part_of_a_product_that_others_read_is_a_term_and_stays():
    model = """(float[2] a, float[2] b) => (float[2] y, float[2] t) {
      t = Mul (a, b)  s = Sigmoid (t)  y = Mul (t, s) }"""
    rule = "rule R(x) { match x * Sigmoid(x) rewrite x / (1 + Exp(-x)) }"
    assert rewritten(model, rule).report.fired == {"R": 1}
