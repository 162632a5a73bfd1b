"""What a comparison tries beyond plain inputs, and what `--check` adds to it."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import rewrite_dsl
from rewrite_dsl.cli.optimize import command
from rewrite_dsl.comparison import compare
from rewrite_dsl.runtime import worker
from tests.comparison.test_compare import model

# Stands in for an onnxruntime with a fault that only a Softsign meets.
FAULTY = """
import os, onnxruntime as ort
plain = ort.InferenceSession.__init__
def load(self, model, options, *rest, **named):
    is_file = model.endswith(("a.onnx", "b.onnx"))
    data = open(model, "rb").read()
    optimised = options.graph_optimization_level != ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if b"Softsign" in data:
        {fault}
    plain(self, model, options, *rest, **named)
ort.InferenceSession.__init__ = load
"""
SPELLED = "a = Abs(x) d = Add(a, one) y = Div(x, d)"


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    def install(fault):
        (tmp_path / "sitecustomize.py").write_text(FAULTY.format(fault=fault))
        path = [str(tmp_path), *worker._import_path()]
        monkeypatch.setattr(worker, "_import_path", lambda: path)
        monkeypatch.setattr(worker, "_idle", [])
        for name, proto in (("a", model(SPELLED, one=1.0)), ("b", model("y = Softsign(x)"))):
            onnx.save(proto, tmp_path / f"{name}.onnx")
        return tmp_path / "a.onnx", tmp_path / "b.onnx"

    yield install
    worker._close_idle()


@pytest.fixture
def check(tmp_path):
    def run(proto, rules, *flags):
        onnx.save(proto, tmp_path / "in.onnx")
        (tmp_path / "my.rules").write_text(rules)
        paths = [
            tmp_path / "in.onnx",
            "-o",
            tmp_path / "out.onnx",
            "--rules",
            tmp_path / "my.rules",
        ]
        done = CliRunner().invoke(
            command, [*map(str, paths), "--check", *flags], catch_exceptions=False
        )
        return done.exit_code, done.output

    return run


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("if is_file: raise OSError", "A loads as it is written and B does not"),
        (
            "if optimised: raise OSError",
            "A loads with onnxruntime's default options and B does not",
        ),
        (
            "if optimised: model = data.replace(b'Softsign', b'Softplus')",
            "1 of 1 output differs with onnxruntime's default options",
        ),
    ],
)
def test_the_file_is_run_as_a_user_will_run_it(faulty, fault, reason):
    a, b = faulty(fault)
    result = compare(a, b)
    assert (result.verdict, result.reason) == ("different", reason)
    assert compare(b, b).equal


@pytest.mark.parametrize(("within", "is_equal"), [(0.5, True), (0.01, False)])
def test_a_declared_error_is_allowed_with_default_options_too(faulty, within, is_equal):
    # Softsign and Tanh differ by less than 0.31.
    tanh = model("y = Tanh(x)").SerializeToString()
    a, b = faulty(f"if optimised: model = {tanh!r}")
    assert compare(a, b, within={"y": (within, 0)}).equal == is_equal


def test_a_crash_is_a_verdict(faulty):
    a, b = faulty("os._exit(9)")
    for pair, verdict in (((a, b), "different"), ((b, a), "untested")):
        result = compare(*pair)
        assert result.verdict == verdict and "onnxruntime crashes" in str(result)


def test_a_hang_is_a_verdict():
    endless = """y = Loop(n, "", x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w)
        { d = Identity(c) w = Neg(v) }>"""
    result = compare(model("y = Neg(x)"), model(endless, n=2**62), timeout=2)
    assert result.reason == "A runs and B does not" and "onnxruntime hangs" in str(result)


def branching(test, rare, inputs="", **constants):
    body = f"""{test} y = If(c) <then_branch = t () => (float[] p) {{ {rare} }},
        else_branch = e () => (float[] q) {{ q = Neg(x) }}>"""
    return model(body, f"(float[N,8] x{inputs}) => (float[] y)", **constants)


@pytest.mark.parametrize(
    ("test", "inputs"),
    [
        ("c = Equal(rate, k)", ", int64 rate"),
        ("c = Greater(rate, k)", ", int64 rate"),
        ("c = Equal(rate, k)", ", int64 rate = {8000}"),
        ("s = Shape<end = 1>(x) c = Equal(s, k)", ""),
        ("u = Equal(a, k) v = Greater(b, k) c = And(u, v)", ", int64 a, int64 b"),
        ("u = Equal(a, k) v = Not(flag) c = And(u, v)", ", int64 a, bool flag"),
    ],
)
def test_the_constants_that_guard_a_branch_are_tried(test, inputs):
    a, b = (branching(test, f"p = {op}(x)", inputs, k=16000) for op in ("Abs", "Relu"))
    assert compare(a, b).verdict == "different"
    assert "never ran" not in str(compare(a, a))


def test_a_branch_that_never_ran_is_named():
    test = "s = Mul(rate, rate) c = Equal(s, k)"
    a = branching(test, "p = Constant<value_floats = [1.0]>()", ", int64 rate", k=12345**2)
    result = compare(a, a)
    assert result.details == ("never ran: the then_branch of If `y`",)
    assert "1 branch never ran" in result.reason
    reached = compare(a, a, inputs={"x": np.ones((1, 8)), "rate": 12345})
    assert reached.details == ("never ran: the else_branch of If `y`",)


TANH = 'rule Fast(x) {{ match Gelu(x) rewrite Gelu(x, approximate="tanh") {} }}'


@pytest.mark.parametrize(
    "proto",
    [
        model("y = Gelu(x)"),
        model("g = Gelu(x) y = MatMul(g, w)", w=np.full((8, 8), 100, "f")),
        branching("c = Not(flag)", "g = Gelu(x) p = Add(g, g)", ", bool flag"),
    ],
    ids=["at an output", "magnified", "in a branch"],
)
def test_the_error_that_a_rule_declares_is_allowed_and_no_more(check, proto):
    status, text = check(proto, TANH.format("within 0.0005"))
    assert status == 0 and "`within` of Fast" in text, text
    assert check(proto, TANH.format("within 0.0004"))[0] == 1


def test_a_declared_error_does_not_cover_for_another_rule(check):
    wrong = "rule Off(x) { match Neg(x) rewrite x * -1.0001 }"
    status, text = check(model("g = Gelu(x) y = Neg(g)"), TANH.format("within 0.0005") + wrong)
    assert status == 1 and "made by rule Off" in text


@pytest.mark.parametrize(("kind", "dtype"), [("int32", "i"), ("float", "f")])
def test_a_declared_error_may_be_relative_and_applies_to_integers(kind, dtype):
    signature = f"({kind}[2] x) => ({kind}[2] y)"
    a, b = (model("y = Add(x, k)", signature, k=np.array(k, dtype)) for k in (0, 2))
    for within, equal in (((2, 0), True), ((0, 0.021), True), ((1, 0), False), ((0, 0.019), False)):
        assert compare(a, b, inputs={"x": [1, -100]}, within={"y": within}).equal == equal


def test_a_model_that_magnifies_rounding_is_compared_where_it_was_changed():
    def chaotic(head, k=0.7):
        return model(f"{head} p = Mul(h, huge) y = Sin(p)", k=k, c=0.3, huge=300000.7)

    a, head = chaotic("t = Add(x, c) h = Mul(t, k)"), "u = Mul(x, k) v = Mul(c, k) h = Add(u, v)"
    result = compare(a, chaotic(head))
    assert (result.verdict, result.equal, result.passed) == ("consistent", False, True)
    assert "Equal" not in str(result) and "where they are made" in result.reason
    wrong = compare(a, chaotic(head, 0.7001), made_by={"h": "Spread"})
    assert not compare(a, chaotic(head, 0.7001)).passed
    assert (wrong.verdict, wrong.culprit.value) == ("different", "h")


def test_dimensions_that_share_a_name_are_tried_apart(check):
    body = "s = Shape(b) n = ConstantOfShape<value = float[1] {1}>(s) y = Concat<axis = 0>(a, n)"
    proto = model(body, "(float[T] a, float[T] b) => (float[?] y)")
    rule = """rule Same(a: [_], b: [_]) {
      match Concat(a, ConstantOfShape(Shape(b), value=_), axis=0)
      rewrite Concat(a, a * 0 + 1, axis=0)
    }"""
    status, text = check(proto, rule)
    assert status == 1 and "named `T` have different sizes" in text, text
    assert check(proto, rule, "--trust-shapes")[0] == 0


def test_another_answer_where_a_size_is_stretched_is_a_difference():
    signature = "(float[T] a, float[T] b) => (float[T] y)"
    a, b = model("s = Shape(b) y = Expand(a, s)", signature), model("y = Identity(a)", signature)
    assert compare(a, b).equal
    assert compare(a, b, names_apart=True).verdict == "different"


def test_a_fused_kernel_that_refuses_to_stretch_a_size_is_a_note():
    body = "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, k)"
    a = model(body, "(float[B, 3, 4] q, float[B, 5, 4] k) => (float[B, 3, 4] y)")
    result = compare(a, rewrite_dsl.optimize(a, target="ort").model, names_apart=True)
    assert result.equal and "does not stretch a size of 1" in str(result)
