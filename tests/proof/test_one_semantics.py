"""The engine and the prover give an expression one value, and constants give what inputs do."""

import contextlib
import math
import re

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import numpy_helper

import rewrite_dsl
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.build import Builder, Destination
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.functions import OPERATORS
from rewrite_dsl.evaluation.numbers import typed_number
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.language import walk
from rewrite_dsl.language.checked import Apply
from rewrite_dsl.language.vocabulary import PRELUDE
from rewrite_dsl.loading.built_in import FUNCTIONS
from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.algebra.terms import NoFormulaError, Term, exact, store
from rewrite_dsl.proof.search import built_in_meanings
from rewrite_dsl.proof.symbolic import builtins, nodes, values
from rewrite_dsl.proof.symbolic.case import ProofCase
from rewrite_dsl.proof.symbolic.evaluate import value_of
from rewrite_dsl.proof.symbolic.scope import Scope
from tests.proof.running import tensor
from tests.support import ROOT, model_of, session

OPSET = 21
SMALL = st.sampled_from([1, -3, 2, 7, -1, 0])
QUARTERS = SMALL.map(lambda n: n / 4)  # so that floating types compute exactly
CONSTANTS = st.fixed_dictionaries(
    {
        "i": arrays("int8", (2, 3), elements=st.sampled_from([-128, 127]) | SMALL),
        "j": arrays("int16", 3, elements=st.sampled_from([3, -2, 100])),
        "u": arrays("uint8", 3, elements=st.sampled_from([2, 255, 0])),
        "f": arrays("float32", 3, elements=QUARTERS),
        "g": arrays("float64", (2, 1), elements=QUARTERS),
        "m": arrays("bool", 3),
        "k": arrays("int32", (), elements=SMALL),
    }
)
# A form is filled with a tensor for T, an integer tensor for I, a number for N and a list for L.
EXACT = {
    "I": "i; j; u; abs(I); -I; I / I; I * N; I - I; i[1]; j[::-1]",
    "T": "I; f; g; m; T + T; T * T; N - T; max(T, T); floor(T)",
    "N": "2; 1; -3; k; 0.5; 200; j[1]; N + N; N // N; len(L); max(T)",
    "L": "[2, 0, 1]; [N, N, N]; shape(i); range(N); L + L; L[1:]; elements(I)",
}
LEAVES = {"I": 3, "T": 4, "N": 7, "L": 1}
BINARY = ["+", "-", "*", "/", "//", "%", "==", "!=", "<", "<=", ">", ">="]
FORMS = [
    *(f"X {symbol} X" for symbol in BINARY),
    *(f"I {symbol} I" for symbol in ("/", "//", "%")),
    *(f"{name}(X)" for name in ("abs", "floor", "ceil", "sqrt", "exp", "log", "-")),
    *(f"{name}(Y)" for name in ("all", "any", "min", "max", "sum", "len", "elements", "shape")),
    *(f"{name}([X, T])" for name in ("min", "max", "sum", "prod")),
    *(f"{name}(T)" for name in ("rank", "size", "dtype", "lowest", "highest", "static")),
    *"""X ** 2; prod(L); min(X, X); int(N); float(N); N in Y; N not in L; L == L; L * 2; L[N]
    i[N]; i[1, N]; i[:, N]; i[N:, ::2]; i[:, [2, 0]]; j[1:] + j[:2]; j[L]; j[0] / j[1]; L[N:N]
    sorted(L); position(L, 2); without(L, L); zip(L, [4, 5, 6]); enumerate(L); range(N, 9, 2)
    broadcast(shape(T), shape(T)); lossless(T, T); matches("ab", "a*"); opset(); present(i)
    known(2); not N; N and N; N or N; X if N else X; [n * 2 for n in L if n > 0]; [*L, N]
    Add(T, T); Abs(T); producer(T) == ""
    "ab" == name("ab")""".replace("\n", ";").split(";"),
]
OPEN_FORMS = """finite(i); below_inf(i); nonempty(i); empty_by_data(i); input_size(3); readers(i)
    runtime() == "ort"; runtime_before("1.21"); name(i); metadata(i, "key"); attribute(i, "axis")
    target(i, [3, 1])""".replace("\n", ";").split(";")


def rule_of(text):
    (rule,) = rewrite_dsl.parse_rules(
        "rule R(i: const, j: const, u: const, f: const, g: const, m: const, k: scalar)"
        f"{{ match Sum(i, j, u, f, g, m, k) rewrite {text} }}"
    )
    return rule


def filled(form, depth):
    def hole(letter):
        if letter in "XY":
            return hole("T") | hole("N" if letter == "X" else "L")
        forms = EXACT[letter].split("; ")[: None if depth else LEAVES[letter]]
        return st.sampled_from(forms).flatmap(lambda inner: filled(inner, max(depth - 1, 0)))

    pieces = re.split(r"\b([ITNLXY])\b", form.strip())
    parts = [hole(piece) if n % 2 else st.just(piece) for n, piece in enumerate(pieces)]
    return st.tuples(*parts).map(lambda texts: f"({''.join(texts)})")


def by_engine(rule, constants):
    graph = Graph(open_model(model_of("(float x) => (float y) { y = Neg (x) }", OPSET)))
    analysis = Analysis(graph)
    bound = {p: analysis.constant(constants[p.name]) for p in rule.parameters}
    bound[rule.parameters[-1]] = typed_number(constants["k"].item(), dtypes.INT32)
    evaluator = Evaluator(bound, rule.lets, Builder(analysis, graph.main, Destination()))
    return evaluator.contents(evaluator.value(rule.replacements[0].values[0]))


def by_prover(rule, constants):
    store.clear()
    case = ProofCase(built_in_meanings())
    case.is_concrete = True
    case.assume(logic.equal(builtins.opset(), OPSET))
    bound = {p: tensor(constants[p.name]) for p in rule.parameters}
    for parameter, item in bound.items():
        item.is_constant, item.is_number = True, parameter.name == "k"
        item.read = lambda at, read=item.read: exact(read(at))

    def plain(item):
        if isinstance(item, list | values.Listing):
            return [plain(part) for part in values.members(case, item)]
        if type(item) is not values.Tensor or item.is_number:
            return values.number(case, item)
        shape = values.shape_of(case, item)
        elements = [values.element(case, item, at) for at in np.ndindex(*shape)]
        return values.dtype_of(case, item), shape, elements

    scope = Scope(case, rule.lets, nodes.build, bound)
    return plain(value_of(scope, rule.replacements[0].values[0]))


def assert_same(engine, prover):
    if isinstance(engine, np.ndarray):
        assert prover[:2] == (dtypes.from_numpy(engine.dtype), list(engine.shape))
        assert_same(engine.ravel().tolist(), prover[2])
    elif isinstance(engine, list):
        for pair in zip(engine, prover, strict=True):
            assert_same(*pair)
    elif type(prover) is Term:  # a formula that the prover leaves as it is, such as exp(2)
        assert isinstance(engine, float)
    else:
        assert engine == (pytest.approx(float(prover)) if isinstance(engine, float) else prover)


def check_against_prover(form, examples):
    compared = []

    @hypothesis.settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(filled(form, 1), CONSTANTS)
    def check(text, constants):
        compare(text, constants)
        hypothesis.assume(compared)  # so the examples count from the first that has a value

    def compare(text, constants):
        try:
            rule = rule_of(text)
            engine = by_engine(rule, constants)
        except (UnknownError, InvalidError, rewrite_dsl.RuleError):
            return  # the rule does not fire, so a proof may say anything
        if isinstance(engine, np.ndarray) and not np.isfinite(engine).all():
            return
        if isinstance(engine, float) and not math.isfinite(engine):
            return
        try:
            prover = by_prover(rule, constants)
        except NoFormulaError:
            return
        assert_same(engine, prover)
        compared.append(text)

    check()
    assert compared


@pytest.mark.parametrize("form", FORMS)
def test_the_prover_has_the_value_that_the_engine_has(form):
    check_against_prover(form, 4)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_the_same_on_many_expressions(form):
    check_against_prover(form, 100)


@pytest.mark.parametrize("text", OPEN_FORMS)
def test_the_prover_leaves_open_what_depends_on_the_graph(text):
    constants = {name: np.ones(3, np.int32) for name in "ijufgm"} | {"k": np.array(1, np.int32)}
    with contextlib.suppress(NoFormulaError):
        found = by_prover(rule_of(text), constants)
        for part in found if isinstance(found, list) else [found]:
            assert type(part) is Term


def test_the_forms_cover_every_operator_and_function():
    rule = rule_of(re.sub(r"\b[ITNLXY]\b", "i", f"[{', '.join(FORMS + OPEN_FORMS)}]"))
    parts = walk.expressions(rule.replacements[0].values, rule.lets)
    called = {part.function for part in parts if isinstance(part, Apply)}
    called |= PRELUDE.keys() & set(re.findall(r"\w+", " ".join(FORMS)))
    only_in_targets = {"has_kernel", "is_new", "products", "traffic", "usual"}
    assert called == {*OPERATORS, *FUNCTIONS, "and", "or", "not", "if"} - only_in_targets


def test_the_manual_follows_the_table():
    manual = (ROOT / "docs/language.md").read_text().partition("| Function | Gives |")[2]
    cells = re.findall(r"^\| (.*?) \|", manual.partition("\n\n")[0], re.MULTILINE)
    assert set(re.findall(r"`(\w+)[(`]", " ".join(cells))) == FUNCTIONS.keys()
    assert len(PRELUDE) == (ROOT / "rules/prelude.rules").read_text().count("\ndef ")


@pytest.mark.parametrize("are_constants", [True, False])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a / b * b", [-6, 6, -(2**31)]),
        ("a // b", [-4, -3, -(2**30)]),
        ("a % b", [1, -2, 0]),
        ("abs(a)", [7, 7, -(2**31)]),
        ("max(a, b, 0)", [2, 7, 2]),
        ("sum([b, b, 1])", [5, -5, 5]),
        ("a != 7", [1, 0, 1]),
        ("a + 1 == Cast(a, to=float32)", [0, 0, 0]),
        ("b / Cast(b * 2, to=float32)", [0.5, 0.5, 0.5]),
        ("(b > 0) * b", [2, 0, 2]),
        ("Cast(b, to=int64) * a", [-14, -21, -(2**32)]),
    ],
)
def test_constants_give_what_inputs_give(text, expected, are_constants):
    rule = f"""extern op acme.F(a, b) -> float64[3]
      rule R(a, b) {{ match acme.F(a, b) rewrite Cast({text}, to=float64) }}"""
    model = model_of("""<ir_version: 10, opset_import: ["" : 18, "acme" : 1]>
      g (int32[3] a, int32[3] b) => (double[3] y) { y = acme.F (a, b) }""")
    feed = {"a": np.int32([-7, 7, -(2**31)]), "b": np.int32([2, -3, 2])}
    if are_constants:
        del model.graph.input[:]
        model.graph.initializer.extend(numpy_helper.from_array(feed.pop(n), n) for n in "ab")
    result = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(rule)).model
    assert session(result).run(None, feed)[0].tolist() == expected


@pytest.mark.parametrize(
    ("parameters", "clauses", "message"),
    [
        ("x, a: bool, b: const bool", "rewrite Xor(x, a + b)", "booleans have no arithmetic"),
        ("x: [N], a, b", "assume x >= 0 rewrite x", "use `all` or `any`"),
        ("x, a: [2], b", "let d = abs(a - b) assume all(x) and d < 1 rewrite x", "`all` or `any`"),
    ],
)
def test_what_has_no_clear_meaning_is_an_error(parameters, clauses, message):
    with pytest.raises(rewrite_dsl.RuleError, match=message):
        rewrite_dsl.parse_rules(f"rule R({parameters}) {{ match Sum(x, a, b) {clauses} }}")


@pytest.mark.parametrize(
    ("clauses", "is_proved"),
    [
        ("match Max(x, w) where all(abs(w) < 9) rewrite Max(x, Max(w, -9))", False),
        ("match Max(x, w) assume all(abs(w) < 9) rewrite Max(x, Max(w, -9))", True),
        ("match Abs(x) assume Greater(x, 0) rewrite Expand(ReduceMax(x), [2])", False),
        ("match Add(x, w) rewrite x + w[0]", False),
        ("match Add(x, w) rewrite prod([x, w]) + x + w - x * w[0]", False),
        ("match Add(x, w) rewrite sum([w[::-1][::-1], x])", True),
    ],
)
def test_proofs_follow(clauses, is_proved):
    declared = (
        "x: int8[2], w: const int8[2]" if "w" in clauses.split("rewrite")[0] else "x: int8[N]"
    )
    (proof,) = rewrite_dsl.prove(
        rewrite_dsl.parse_rules(f"rule R({declared}) {{ {clauses} }}"), jobs=1
    )
    assert proof.proved == is_proved


def test_verify_tries_the_integer_that_wraps_in_a_condition():
    rules = rewrite_dsl.parse_rules("""rule R(x: int32[N], w: const [N]) {
      match Min(Relu(x), w) where all(-w < 0) rewrite Min(Relu(x), Max(w, 0)) }""")
    (verdict,) = rewrite_dsl.verify(rules, seed=1, jobs=1, shrink=False)
    assert verdict.status == "refuted"


@pytest.mark.parametrize(("error", "is_right"), [("k / 2 + k / 2", True), ("k / 2", False)])
def test_within_is_computed_from_the_match(error, is_right):
    rules = rewrite_dsl.parse_rules(
        f"rule R(x: float32[2], k: scalar) {{ match Add(Abs(x), k) rewrite Abs(x) within {error} }}"
    )
    (verdict,) = rewrite_dsl.verify(rules, examples=12, seed=1, jobs=1, shrink=False)
    assert verdict.status == ("passed" if is_right else "refuted")
    assert rewrite_dsl.prove(rules, jobs=1)[0].proved == is_right
