"""Lint finds what is wrong, and nothing else."""

import pytest

import rewrite_dsl
from rewrite_dsl.authoring.lint import lint
from rewrite_dsl.authoring.lint.impossible import impossibilities
from rewrite_dsl.language.rule_files import source_of
from tests.support import SHARED, needs_shared


@pytest.fixture(autouse=True)
def few_models(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("rewrite_dsl.authoring.lint.interplay._MOST_CASES", 10)


def findings(text):
    return [finding.message for finding in lint(rewrite_dsl.parse_rules(text)).findings]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("rule A(x) { match Relu(x) rewrite Relu(Relu(x)) }", "A"),
        ("rule A(a, b) { match Max(a, b) rewrite Max(b, a) }", "A"),
        (
            """rule A(a: floating, b) { match Sub(a, b) rewrite Add(a, Neg(b)) }
               rule B(a: floating, b) { match Add(a, Neg(b)) rewrite Sub(a, b) }
               rule C(x) { match Abs(Abs(x)) rewrite Abs(x) }""",
            "AB",
        ),
        (
            """rule A(x) { match Sin(x) rewrite Cos(x) }
               rule B(x) { match Cos(x) rewrite Tan(x) }
               rule C(x: float32[_, _]) { match Tan(x) rewrite Sin(x) }
               rule D(x) { match Exp(x) rewrite Sin(x) }""",
            "ABC",
        ),
    ],
)
def test_cycles_name_all_their_rules_and_no_other(text, names):
    (message,) = findings(text)
    assert message.startswith("cycle") and ("feeds itself" in message) == (names == "A")
    assert "".join(name for name in "ABCD" if f"`{name}`" in message) == names


@pytest.mark.parametrize(
    "text",
    [
        """rule A(x: float32) { match Sin(x) rewrite Cos(x) }
           rule B(x: float64) { match Cos(x) rewrite Sin(x) }""",
        """rule A(x: floating, n: scalar) {
             match Pow(x, n) where n in [2, 30] or n == 3 rewrite x * Pow(x, n - 1) }""",
        """rule Narrow(x: [_, _]) { match Abs(Neg(x)) rewrite Abs(x) }
           rule Wide(x) { match Abs(Neg(x)) rewrite Abs(x) }""",
        """rule Small(x) { match Abs(Neg(x)) where rank(x) < 50 rewrite Abs(x) }
           rule Rest(x) { match Abs(Neg(x)) rewrite Abs(x) }""",
        """rule Wide(x) { match Abs(Neg(x)) rewrite Abs(x) }
           rule Larger(x) { match Abs(Neg(Neg(x))) rewrite Abs(x) }""",
        "rule A(x, size: const) { match Reshape(Reshape(x, size), [-1]) rewrite Reshape(x, [-1]) }",
    ],
)
def test_no_false_alarm(text):
    assert findings(text) == []


@pytest.mark.parametrize(
    "text",
    [
        """rule First(x) { match Abs(Neg(x)) rewrite Abs(x) }
           rule Second(y: float32[_, _]) { match Abs(Neg(y)) rewrite Abs(y) }""",
        """rule First(x: floating, k: scalar) { match Relu(x * k) where k > 0 rewrite Relu(x) * k }
           rule Second(x: float32, c: scalar) { match Relu(x * c) where c > 1 rewrite x }""",
        """rule First(x: floating, k: scalar) { match Relu(Mul(x, k)) where k > 0 rewrite x }
           rule Second(x: float32) { match Relu(Mul(x, 2)) rewrite Relu(x) * 2 }""",
        """rule Second(x) { match Abs(Neg(Neg(x))) rewrite Abs(x) }
           rule First(x) { match Neg(Neg(x)) rewrite x stage early }""",
    ],
)
def test_shadowing(text):
    (message,) = findings(text)
    assert message.startswith("`Second` is shadowed by `First`")


def test_a_rule_that_wants_a_computed_operand_is_not_shadowed_by_what_removes_an_identity():
    assert not findings("""
        rule First(x) { match Identity(x) rewrite x stage early }
        rule Second(x: floating) { match Abs(Neg(x)) where producer(x) != "" rewrite Abs(x) }""")


def test_unused_names():
    assert findings("""
        pattern twice(x, spare) = Neg(Neg(x))
        rule A(x, y: const) { match twice(x, _) let k = 2 rewrite x }""") == [
        "unused parameter: `twice` never uses `spare`",
        "unused parameter: `A` never uses `y`",
        "unused let: `A` never uses `k`",
    ]


def test_a_rule_that_changes_nothing():
    (message,) = findings("rule A(x) { match Relu(x) rewrite Relu(x) }")
    assert "changes nothing" in message


def is_impossible(condition):
    (rule,) = rewrite_dsl.parse_rules(f"""
        rule A(x: floating[M, 3], w: const [..., K], k: scalar, j: scalar, axis: attr) {{
          match Softmax(Clip(x + w, k, j), axis=axis) where {condition} rewrite x }}""")
    return bool(list(impossibilities(rule)))


@pytest.mark.parametrize(
    "condition",
    [
        "false", "1 > 2", "2 * 3 == 7", "k > 0 and k < 0", "k > 1 where k <= 1", "1 < k < 0",
        "k == 1 and k == 2", "k != k", "k < j and j < k", "k in [1, 2] and k > 2",
        "(k > 1 or k < -1) and k == 0", "not (k > 0 or k <= 0)", "abs(k) < 0", "rank(x) == 3",
        "rank(w) == 0", "rank(w) > 2 and rank(w) < 3", "M < 0", "shape(x)[1] == 4",
        "dtype(x) == int64", "dtype(x) in integer", "not present(w)", "static(M) and not static(M)",
        "all(w > 0) and not all(w > 0)", "axis == 0 and axis == 1",
    ],
)  # fmt: skip
def test_impossible_conditions(condition):
    assert is_impossible(condition)


@pytest.mark.parametrize(
    "condition",
    [
        "k > 0 and k < 1e-30", "0 < k < j < 1", "k < j or j < k", "rank(w) == rank(x)", "k == inf",
        "k > 1e300", "axis == -1 and axis == 1", "M == 0", "M > K > 100", "dtype(x) != float32",
        "dtype(w) == dtype(x)", "k == M and M > 1000", "shape(w) == [1, 2]", "shape(w) != shape(x)",
        "shape(x) == [2, 3]", "k * 2 > 1 and k < 1", "rank(w) > rank(x)", "(k > 0) == (j > 0)",
        "k in [j, 1] and k != 1", "dtype(w) == dtype(x) and dtype(x) != float32",
    ],
)  # fmt: skip
def test_possible_conditions(condition):
    assert not is_impossible(condition)


@pytest.mark.parametrize(
    ("parameters", "match"), [("x: integer, y", "Sqrt(x) + y"), ("x: float32, y: int64", "x + y")]
)
def test_impossible_types(parameters, match):
    (message,) = findings(f"rule A({parameters}) {{ match {match} rewrite x }}")
    assert "takes no element type that is declared" in message


@needs_shared
def test_the_sound_examples_are_clean():
    assert lint(rewrite_dsl.load_rules(SHARED / "rules/sound")).findings == []


PAIR = "family pair = Abs | Relu\n"


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        ("where f != Abs rewrite f(x)", []),
        ("rewrite Abs(x) when f == Abs rewrite Relu(x)", []),
        ("where f == Abs and f == Relu rewrite f(x)", ["this can never hold, so `R` never fires"]),
        ("where rank(x) > 1 rewrite x when rank(x) == 1 rewrite f(x)", ["is never used"]),
        ("rewrite f(f(x))", ["changes nothing: its replacement is what it matches (and 1 more"]),
        ("rewrite [f(x) for i in [0]][0]", ["unused loop name: the list never uses `i`"]),
        ("rewrite [f(x) for _ in [0]][0]", []),
    ],
)
def test_a_family_has_one_finding_and_only_for_what_no_member_can_do(clauses, expected):
    found = findings(f"{PAIR} rule R(f: pair, x: floating[_, ...]) {{ match f(f(x)) {clauses} }}")
    found = [message for message in found if "is shadowed" not in message]
    assert len(found) == len(expected)
    assert all(part in message for part, message in zip(expected, found, strict=True))


def test_unused_families_and_formulas():
    pieces = (
        PAIR
        + """family inner = Neg family outer = inner def used(x) = x def idle(x) = x
      target t { supports outer } extern op a.B(x, version: attr) = x
    """
    )
    assert findings(pieces + "rule R(x) { match Abs(Abs(x)) rewrite Abs(used(x)) }") == [
        "unused family: nothing uses `pair`",
        "unused def: nothing uses `idle`",
    ]
    assert lint(rewrite_dsl.RuleSet(), [source_of(pieces, "library")]).findings == []


def test_a_lowering_is_no_part_of_a_cycle_and_is_not_called_untried():
    result = lint(
        rewrite_dsl.parse_rules("""rule Up(x: float32) { match Max(x, 0) rewrite Relu(x) }
          rule Down(x: float32) { match Relu(x) rewrite Max(x, 0) stage lower }""")
    )
    assert (result.findings, result.untried) == ([], [])


def test_a_rule_of_the_other_set_that_mostly_comes_first_is_named():
    own = rewrite_dsl.parse_rules("rule Mine(x: float32) { match Abs(Neg(x)) rewrite Abs(x) }")
    other = rewrite_dsl.parse_rules(
        "rule Theirs(x) { match Neg(x) where rank(x) != 3 rewrite x * -1 stage early }"
    )
    (finding,) = lint(own, against=other).findings
    assert "`Mine` is mostly shadowed by `Theirs`" in finding.message
