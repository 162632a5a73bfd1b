"""Any rule text, on any model, ends in a result or in one of our errors."""

import contextlib
import random
import re

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rewrite_dsl
from rewrite_dsl.loading.built_in import FUNCTIONS
from tests.support import ROOT, model_of

MODEL = model_of("""(float[N,2] x, int64[2] n) => (float[N,2] y, float[?,?] z)
  <float[2] w = {1, 2}, float k = {3}, int64[1] axes = {1}> {
  a = Mul (x, w)  b = Add (a, k)  c = Elu <alpha=0.5> (b)  d = Concat <axis=1> (c, x)
  e, f = Split <axis=1, num_outputs=2> (d)  y = Max (e, f)
  m = ReduceSum (x, axes)  z = Expand (m, n) }""")
# Each matches the model, and binds every kind of name that it can.
MATCHES = [
    ("x: [N, D], w: const, k: scalar, a: attr, o?", "Elu(x * w + k, alpha=a) | Elu(o)"),
    ("x, *w, a: attr, k: scalar = 2, o?: [N, *D]", "Concat(*w, x, axis=a) | x * k + o"),
    ("x: [*D], w, a: attr, k?: [N], **o", "Expand(ReduceSum(x, a, **o), w) | Expand(k, w)"),
    ("x: [N, D], *w, a?: attr, k?, o?", "[Mul(x, v) | ReduceSum(x, v) for v in w]"),
    ("x, *w: [N, D], a: attr int, k?, o?", "Concat(*[v for v in w], x, axis=a)"),
]
ATOMS = (
    'x x w k a o N D 0 1 -1 2 0.5 1e400 9223372036854775808 "s" [] [0] pi true int64 string Elu fam'
)
CALLS = [
    *(f"{name}({{}})" for name in FUNCTIONS),
    *(f"{name}({{}}, {{}})" for name in "min range position broadcast lossless target".split()),
    *(f"({{}} {symbol} {{}})" for symbol in "+ - * / // % ** == < in and or".split()),
    *("-{}", "(not {})", "[{}, {}]", "[*{}]", "{}[{}]", "{}[{}:{}]", "({} if {} else {})"),
    *(f"{name}({{}}, {{}})" for name in "zip matches metadata attribute twice".split()),
    *("[{} for v in {}]", "[[v, {}] for v in {} if {}]", "[u for u, v in {}]", "twice({})"),
    *("acme.Ext({}, {}, q={})", "acme.Ext({}, {}, *{}, r={})", "Split({}, num_outputs={})"),
    *("Relu({})", "Reshape({}, {})", "Concat({}, {}, axis={})", "Concat(*{}, axis=0)"),
    *("Cast({}, to={})", "Transpose({}, perm={})", "Elu({}, alpha={})", "Gather({}, {})"),
    *("Clip({}, {}, {})", "Constant(value={})", "ConstantOfShape({}, value={})", "Shape({})"),
    *("Where({}, {}, {})", "Slice({}, {}, {})", "Softmax({}, axis={})", "acme.Op({}, p={})"),
    *("Gelu({}, approximate={})", "Split({}, split={})", "Range({}, {}, {})", "Pad({}, {})"),
    *("com.microsoft.FusedMatMul({}, {}, alpha={})", "Einsum({}, equation={})", "Max({}, {})"),
]
TOKENS = re.compile(r'#[^\n]*|"[^"\n]*"|[\w.]+|\*\*|\S')
WRITTEN = [
    [token for token in TOKENS.findall(text) if not token.startswith("#")]
    for path in sorted(ROOT.glob("rules/**/*.rules"))
    for text in re.split(r"\n\n(?=\S)", path.read_text("utf-8"))
]


def expression(r, depth):
    if depth == 0 or r.random() < 0.25:
        return r.choice(ATOMS.split())
    form = r.choice(CALLS)
    return form.format(*(expression(r, depth - 1) for _ in range(form.count("{}"))))


def computing_rule(seed):
    r = random.Random(seed)
    (parameters, pattern), text = r.choice(MATCHES), expression(r, r.randint(1, 3))
    clauses = r.choice(
        [
            f"match {pattern} where {text} rewrite x",
            f"match {pattern} rewrite {text}",
            f"match {pattern} rewrite x when {text} rewrite {expression(r, 2)}",
            f"match {pattern} assume {text} rewrite Neg(x) annotate key = {expression(r, 2)}",
            f"match {pattern} let *t = {text} rewrite {r.choice(['t', 'Sum(*t)', 't[0]'])}",
            f"match {pattern} rewrite Max(x, {text})",
            f"match {pattern} let t: [N, {expression(r, 1)}] = {text} rewrite t",
            f"match {pattern.replace('x', f'(x | {text})', 1)} | {text} rewrite x",
            f"match Elu(x * w + {text}, alpha={expression(r, 1)}) rewrite x",
        ]
    )
    body = r.choice(["v * p", "Elu(v, alpha=p)", "Reshape(v, p)", "p"])
    meaning = r.choice([f"= {re.sub('p(?![a-z])', 'q', body)}", "-> [N, *S]", "-> int8"])
    covered = re.sub(
        r"\b[xwkaoND]\b", lambda _: r.choice(["inputs", "outputs[0]"]), expression(r, 2)
    )
    return f"""family fam = Elu | Relu  def twice(v, n = 2) = v * n
      op acme.Op(v, p: attr) = {body}
      extern op acme.Ext(v: [N, *S], b?, *more, q: attr ints = [1], **others) {meaning}
      target t extends ort {{ {r.choice(["supports", "lacks"])} fam | Max where {covered} }}
      rule R({parameters}) {{ {clauses} }}"""


def damaged_rule(seed):
    r = random.Random(seed)
    tokens = [token for part in r.sample(WRITTEN, 2) for token in part]
    for _ in range(r.randint(1, 3)):
        donor, at = r.choice([tokens, r.choice(WRITTEN)]) or ["_"], r.randrange(len(tokens) + 1)
        start = r.randrange(len(donor))
        tokens[at : at + r.randint(0, 2)] = donor[start : start + r.randint(0, 2)]
    return " ".join(tokens)


def check(text):
    try:
        rules = rewrite_dsl.parse_rules(text)
        target = next((target.name for target in rules.targets), "ort")
        result = rewrite_dsl.optimize(MODEL, rules, target=target, max_rewrites=3)
    except rewrite_dsl.RuleError as error:
        assert str(error).startswith("<text>:")
        return
    result.report.to_json()
    onnx.checker.check_model(result.model)


texts = st.integers(0, 2**32).flatmap(
    lambda seed: st.sampled_from([computing_rule, damaged_rule]).map(lambda make: make(seed))
)
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@quick
@given(st.text() | st.text('rule op(){}[]x,*=|"#\n:.1'))
def test_any_text(text):
    with contextlib.suppress(rewrite_dsl.RuleError):
        assert isinstance(rewrite_dsl.parse_rules(text), rewrite_dsl.RuleSet)


@quick
@given(texts)
def test_odd_rules(text):
    check(text)


@pytest.mark.slow
@settings(quick, max_examples=5000)
@given(texts)
def test_many_odd_rules(text):
    check(text)
