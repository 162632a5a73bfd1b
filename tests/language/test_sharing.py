"""What rules share: groups of parameters, a file's stage, several `return`s, and questions."""

import pytest

from rewrite_dsl import RuleError, load_rules, optimize, parse_rules
from rewrite_dsl.authoring.lint.unused import unused_names
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.language.rule_files import source_of
from tests.support import model_of, operators, outline, rewritten

EVERYTHING = """stage early

group line[N](gain: const [N], offset: const [N] = 0)

group bounds(min: scalar, max: scalar)

question likes(x) = rank(x) == 1

pattern affine(x, l: line) = Mul(x, l.gain) + l.offset | Mul(x, l.gain)

def negated(y) {
  return Neg(y) when likes(y)
  return 0 - y
}

rule Twice(x: float32[..., D], inner: line[D], outer: line[D]) {
  match y: [..., D] = affine(affine(x, inner), l=outer)
  where static(y)
  rewrite x * (inner.gain * outer.gain) + (inner.offset * outer.gain + outer.offset)
}

stage late

rule Lifted(x: float32, b: bounds) {
  match Abs(Clip(x, **b))
  where b.max <= 0
  rewrite negated(Clip(x, **b, min=b.min))
}

target picky extends onnx {
  answers likes(x) = rank(x) == 2
}

target heir extends picky {
  lacks Tan
}

target plain extends picky {
  lacks Neg
}
"""
RULES = parse_rules(EVERYTHING)


def test_it_is_formatted_and_has_nothing_unused():
    source = source_of(EVERYTHING, "test")
    assert format_source(source) == EVERYTHING
    assert list(unused_names([source])) == []


def test_a_stage_holds_for_the_rules_below_it():
    own = "rule A(x) { match Abs(x) rewrite x } stage last rule B(x) { match Neg(x) rewrite x }"
    own += " rule C(x) { match Not(x) rewrite x stage main }"
    stages = [rule.stage for rule in (*RULES, *parse_rules(own))]
    assert stages == ["early", "late", "main", "last", "main"]


@pytest.mark.parametrize(
    ("gain", "expected"),
    [("float[2] g = {2, 3}", "y = Add(Mul(x, [4, 9]), [2, 3])"), ("float[1] g = {2}", None)],
)
def test_each_use_of_a_group_has_its_own_names_types_and_defaults(gain, expected):
    model = f"""(float[2] x) => (float[2] y) <{gain}, float[2] b = {{1, 1}}> {{
        p = Mul (x, g)  q = Add (p, b)  y = Mul (q, g) }}"""
    result = rewritten(model, RULES)
    assert (outline(result.model) if result.report.rewrites else None) == expected


@pytest.mark.parametrize(
    ("shape", "target", "last"),
    [
        ("2", "onnx", "Neg"),
        ("2,2", "onnx", "Sub"),
        ("2", "picky", "Sub"),
        ("2,2", "heir", "Neg"),
        ("2,2", "plain", "Sub"),
    ],
)
def test_the_first_return_that_the_target_wants_and_has_is_written(shape, target, last):
    model = f"""(float[{shape}] x) => (float[{shape}] y) <float a = {{-2}}, float b = {{-1}}> {{
        c = Clip (x, a, b)  y = Abs (c) }}"""
    assert set(operators(rewritten(model, RULES, target=target).model)) == {"Clip", last}


@pytest.mark.parametrize(
    ("outputs", "name"), [("float[2] y", "Idle"), ("float[2] y, bool[2] m", "IdleWithKept")]
)
def test_one_rule_serves_a_node_with_and_without_its_optional_outputs(outputs, name):
    rules = parse_rules("""rule Idle(x) {
        let y, kept? = Dropout(Abs(x))
        match y, kept
        let z, all_kept? = Dropout(x)
        rewrite Abs(z), all_kept
    }""")
    report = rewritten(f"(float[2] x) => ({outputs}) {{ a = Abs (x)  y, m = Dropout (a) }}", rules)
    assert [rewrite.rule for rewrite in report.report.rewrites] == [name]


def test_a_built_in_answer_is_not_for_a_question_of_ones_own():
    rules = parse_rules("""question fused(x) = false
        rule R(x) { match Abs(x) where not fused(x) rewrite Max(x, -x) }""")
    model = """(uint8[2] q, float s) => (float[2] y) {
        x = DequantizeLinear (q, s)  y = Abs (x) }"""
    assert "Max" in operators(rewritten(model, rules).model)


TARGETS = load_rules("default") + parse_rules("""
    target bare { supports _ }
    target own extends onnx {
      answers fused(x) = false
      answers disposable(w) = false
      answers breaks_uneven_products() = false
    }""")


@pytest.mark.parametrize(("target", "fires"), [("onnx", False), ("own", True), ("bare", True)])
def test_only_a_target_that_says_so_is_kept_from_a_fault_of_onnxruntime(target, fires):
    model = """(float[2,3] x, float[2] v) => (float[3] y) <float one = {1}> {
        t = Transpose (x)  u = Mul (t, one)  y = MatMul (u, v) }"""
    result = rewritten(model, TARGETS.only("TimesOne"), target=target)
    assert (outline(result.model) == "y = MatMul(Transpose(x), v)") == fires


@pytest.mark.parametrize(("target", "copies"), [("onnx", 2), ("bare", 1)])
def test_only_a_target_that_says_so_keeps_the_copies_of_a_quantizer(target, copies):
    model = """(uint8[2] q, float s) => (float[2] y) {
        a = DequantizeLinear (q, s)  b = DequantizeLinear (q, s)  y = Sub (a, b) }"""
    assert operators(rewritten(model, TARGETS, target=target).model)["DequantizeLinear"] == copies


@pytest.mark.parametrize(("target", "fires"), [("onnx", False), ("own", True), ("bare", True)])
def test_only_a_target_that_fuses_a_dequantized_product_keeps_it(target, fires):
    model = """(float[2,2] x, uint8[2,2] q, float s, float[2] b) => (float[2,2] y) {
        w = DequantizeLinear (q, s)  p = MatMul (x, w)  y = Add (p, b) }"""
    assert ("Gemm" in operators(rewritten(model, TARGETS, target=target).model)) == fires


@pytest.mark.parametrize(("target", "fires"), [("onnx", True), ("own", False)])
def test_a_target_says_whether_a_weight_may_be_copied(target, fires):
    model = """(float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}, float c = {3}> {
        p = MatMul (x, w)  y = Mul (p, c) }"""
    assert bool(rewritten(model, TARGETS.only("WeightScale"), target=target).report.fired) == fires


def test_a_let_that_compares_tensors_may_be_read_by_a_condition_first():
    rules = parse_rules("""rule R(x: float32) {
        match Relu(x)
        let positive = x > 0
        rewrite Where(positive, x, 0) if dtype(positive) == bool else x
    }""")
    result = rewritten("(float[2] x) => (float[2] y) { y = Relu (x) }", rules)
    assert outline(result.model) == "y = Where(Greater(x, 0), x, 0)"


@pytest.mark.parametrize(
    ("node", "member"),
    [("Relu(n)", "Relu"), ("Sub(x, n)", "Sub"), ("Max(x, n)", "Max"), ("Where(c, x, n)", "Where")],
)
def test_members_of_a_family_take_the_operands_that_they_have_a_place_for(node, member):
    rules = parse_rules("""
        family mixed = Relu | Sub | Max | Where
        rule Bare(f: mixed, x, a?, b?, c?) {
          match f(Identity(x), b, c) | f(a, Identity(x), c) | f(a, b, Identity(x))
          rewrite f(a if present(a) else x, b if present(b) else x, c if present(c) else x)
        }""")
    model = model_of(
        f"(float[2] x, float[2] z, bool[2] c) => (float[2] y) {{ n = Identity(z) y = {node} }}"
    )
    result = optimize(model, rules)
    assert f"Bare{member}" in result.report.fired
    assert sorted(result.model.graph.node[0].input) == sorted(
        name.replace("n", "z") for name in model.graph.node[1].input
    )


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("f(x, x, x)", "takes at most"),
        ("f(x, Neg(x))", "not every member"),
        ("f(x, x, k=1)", "no attribute"),
    ],
)
def test_an_argument_that_cannot_be_left_out_is_an_error(pattern, message):
    with pytest.raises(RuleError, match=message):
        parse_rules(
            f"family mixed = Relu | Sub rule R(f: mixed, x) {{ match {pattern} rewrite x }}"
        )
