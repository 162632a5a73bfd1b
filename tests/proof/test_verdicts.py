"""What `prove` makes of right rules, of wrong rules, and of those that it cannot judge."""

import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

import rewrite_dsl
from rewrite_dsl.cli import command
from tests.support import ROOT, SHARED, needs_shared

RIGHT = [
    "(x: floating) { match Neg(Neg(x)) rewrite x }",
    "(a: int32, b, c) { match Add(Mul(a, c), Mul(b, c)) rewrite (a + b) * c }",
    "(x: float16) { match Cast(Cast(x, to=float32), to=float16) rewrite x }",
    "(x: floating, k: scalar) { match Softmax(x + k) rewrite Softmax(x) }",
    "(a: floating[M, K], b: [K, N]) { match Transpose(MatMul(a, b))"
    " rewrite MatMul(Transpose(b), Transpose(a)) }",
    "(x: [A, B * C], y: [A, B, C]) { let z: [A, B, C] = Reshape(x, _) match Add(z, y)"
    " rewrite Reshape(x + Reshape(y, [A, B * C], allowzero=1), [A, B, C], allowzero=1) }",
    '(a: floating[_, K], b: [K, _]) { match Einsum(a, b, equation="ij,jk->ik")'
    " rewrite MatMul(a, b) }",
    "(x: floating) { match Abs(x) assume all(x >= 0) rewrite x }",
    "(x: float32) { match Relu(x) rewrite Relu(x) + 0.001 within 0.01 }",
]
# Each with what it overlooks.
WRONG = {
    "one size": "(x: float32[N]) { match Neg(Neg(x)) rewrite -x if static(N) and N == 777 else x }",
    "overflow": "(x: int32) { match Div(Add(x, x), 2) rewrite x }",
    "a lossy cast": "(x: float32) { match Neg(Neg(x))"
    " rewrite Cast(Cast(x, to=float16), to=float32) }",
    "an empty sum": "(x: float32[_]) { match ReduceSum(Softmax(x)) rewrite ReduceSum(x) * 0 + 1 }",
    "a zero divisor": "(x: float32[], y: []) { match Mul(x, y) rewrite x * y * y / y }",
    "the second clause": "(x: float32) { match Abs(x) rewrite Abs(x) when opset() < 9 rewrite x }",
    "an alternative": "(x: float32) { match Relu(Relu(x)) | Abs(Relu(x)) | Relu(Abs(x))"
    " rewrite Relu(x) }",
    "a long run": "(*xs: float32[_]) { match Sum(*xs) rewrite Sum(*xs[:3]) }",
    "a negative axis": "(x: float32[_, _], a: attr) { match Neg(Softmax(x, axis=a))"
    " rewrite -Softmax(x, axis=abs(a) if a != 1 else 0) }",
    "a default": "(x: float32, **attrs) { match Neg(Neg(Elu(x, **attrs)))"
    " rewrite LeakyRelu(x, **attrs) }",
    "a flag that is 2": "(x: float32[_], k: attr) { match ArgMax(Neg(x), keepdims=k)"
    " rewrite ArgMin(x, keepdims=min(k, 1)) when k >= 0 }",
    "pads as wide as the kernel": "(x: float32[_, _, _], n: attr) {"
    " match LpPool(Pad(x, [0, 0, n, 0, 0, 0]), kernel_shape=[2]) where n >= 0"
    " rewrite LpPool(x, kernel_shape=[2], pads=[n, 0]) }",
    "steps that overflow": "(x: float32[1], s: attr, t: attr) {"
    " match Slice(Slice(x, [0], [1], [0], [s]), [0], [1], [0], [t]) where min(s, t) > 0"
    " rewrite Slice(x, [0], [1], [0], [s * t]) }",
}


def proof_of(text):
    (proof,) = rewrite_dsl.prove(rewrite_dsl.parse_rules(text), jobs=1)
    return proof


@pytest.mark.parametrize("body", RIGHT)
def test_a_right_rule_is_proved(body):
    proof = proof_of(f"rule R{body}")
    assert proof.status == "proved", str(proof)
    assert "floats as reals" in str(proof)


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_rule_is_refuted_by_a_model(fault):
    proof = proof_of(f"rule R{WRONG[fault]}")
    assert proof.status == "refuted", str(proof)
    assert "Model:" in str(proof) and "Inputs:" in str(proof)


@pytest.mark.slow
def test_a_fault_of_the_reference_evaluator_refutes_no_rule():
    """It alone runs bfloat16, and it loses the pads of a MaxPool along one axis."""
    (proof,) = rewrite_dsl.prove(rewrite_dsl.load_rules("default").only("PadIntoMaxPool"), jobs=1)
    assert proof.status != "refuted", str(proof)


def test_steps_of_any_two_slices_may_overflow():
    source = (ROOT / "rules/default/rearranging/slices.rules").read_text()
    text = re.search(r"rule SliceSameFixedAxis.*?\n}", source, re.DOTALL)[0]
    helper = re.search(r"def place.*\n", source)[0]
    proof = proof_of(helper + text.replace("< 2 ** 30", "> 0"))
    assert proof.status == "refuted", str(proof)


def test_each_member_of_a_family_has_its_own_verdict():
    text = """family f = Sin | Cos
    rule Odd(g: f, x) { match g(Neg(x)) rewrite Neg(g(x)) }"""
    proofs = rewrite_dsl.prove(rewrite_dsl.parse_rules(text), jobs=2)
    assert [(p.rule, p.status) for p in proofs] == [("OddSin", "proved"), ("OddCos", "refuted")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("rule R(x) { match Neg(Bernoulli(x)) rewrite x }", "`Bernoulli` has no meaning"),
        ("rule R(x: [N]) { match Abs(x) where N + 1 < N rewrite x }", "nothing satisfies"),
        (
            "rule R(x: float32) { match Relu(x) rewrite Relu(x) * (1 + 1e-12) }",
            "no such case could be replayed",
        ),
        (
            "rule R(x: [A, B]) { let y: [B, A] = Reshape(x, _) match y"
            " rewrite Reshape(x, [B, A], allowzero=1) }",
            "a computed size of 0",
        ),
        ("rule R(x) { match Abs(x) rewrite x if rank(x) > 8 else Abs(x) }", "ranks above"),
    ],
)
def test_an_unproved_rule_has_its_reason(text, reason):
    proof = proof_of(text)
    assert (proof.status, reason in proof.reason) == ("unproved", True), str(proof)


def test_the_verdict_states_what_it_assumed():
    proof = proof_of(
        "rule R(x: float16) { match Exp(x) rewrite Cast(Exp(Cast(x, to=float32)), to=float16) }"
    )
    assert proof.proved and "only rounds" in proof.assumptions[0]
    assert "assumed: all(x >= 0)" in str(proof_of(f"rule R{RIGHT[-2]}"))


def test_authors_give_meanings_of_their_own():
    text = """extern op acme.Reverse(x: [N]) -> [N]
    rule Twice(x: [_]) { match acme.Reverse(acme.Reverse(x)) rewrite x }"""
    meaning = "meaning acme.Reverse(x: [N]) = [x[[N - 1 - i[0]]] for i in indices([N])]"
    assert proof_of(text).status == "unproved"
    assert proof_of(f"{text}\n{meaning}").status == "proved"
    assert proof_of(f"{text}\n{meaning.replace('N - 1 - i[0]', '0')}").status == "unproved"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("meaning Rellu(x) = x", "did you mean `Relu`"),
        ("meaning Elu(x, alhpa: attr) = x", "did you mean `alpha`"),
        ("meaning Concat(x, axis: attr) = x", "is written `*x`"),
        ("op a.B(x) = x\nmeaning a.B(x) = x", "which is its meaning"),
        ("rule R(x) { match Abs(x) rewrite indices(shape(x)) }", "unknown function"),
    ],
)
def test_a_faulty_meaning_does_not_load(text, message):
    with pytest.raises(rewrite_dsl.RuleError) as caught:
        rewrite_dsl.parse_rules(text)
    assert message in str(caught.value)


@pytest.mark.slow
def test_the_same_steps_with_any_jobs_and_in_any_order():
    rules = rewrite_dsl.load_rules("default").only("HardSigmoid", "SliceNoOp", "ConvZeroBias")
    backwards = rewrite_dsl.RuleSet(rules.rules[::-1])
    assert rewrite_dsl.prove(rules, jobs=1) == rewrite_dsl.prove(backwards, jobs=2)[::-1]


@pytest.mark.parametrize(
    ("body", "flags", "status"),
    [
        (RIGHT[0], ["--strict"], 0),
        (WRONG["overflow"], [], 1),
        ("(x) { match Bernoulli(x) rewrite x }", [], 0),
        ("(x) { match Bernoulli(x) rewrite x }", ["--strict"], 1),
    ],
)
def test_exit_status(tmp_path, body, flags, status):
    (tmp_path / "r.rules").write_text(f"rule R{body}")
    assert (
        CliRunner().invoke(command, ["prove", str(tmp_path / "r.rules"), *flags]).exit_code
        == status
    )


def test_without_z3_it_says_how_to_install_it():
    script = "import sys; sys.modules['z3'] = None; from rewrite_dsl.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "prove"], capture_output=True, text=True)
    assert (done.returncode, "rewrite-dsl[prove]" in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("kind", "wanted", "never"), [("sound", "proved", "refuted"), ("unsound", "refuted", "proved")]
)
def test_the_shared_rules(kind, wanted, never):
    rules = rewrite_dsl.load_rules(SHARED / "rules" / kind, SHARED / "rules/subtle" / kind)
    statuses = [proof.status for proof in rewrite_dsl.prove(rules, jobs=1)]
    assert never not in statuses and statuses.count(wanted) >= 0.9 * len(statuses)
