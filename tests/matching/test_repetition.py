"""Runs, siblings and comprehensions."""

import json

import pytest

import rewrite_dsl
from rewrite_dsl.matching.state import State
from tests.support import model_of, operators, outline, rewritten

PRODUCTS = """rule R(x: floating[..., K], *ws: [K, _]) {
  match [MatMul(x, w) for w in ws]
  where len(ws) > 1
  rewrite Split(MatMul(x, Concat(*ws, axis=1)), split=[shape(w)[1] for w in ws], axis=-1)
}"""
LINEARS = """rule R(x: floating[..., K], *ws: [K, _], *bs: [_]) {
  match [MatMul(x, w) + b for w, b in zip(ws, bs)]
  where len(ws) > 1 and all([shape(w)[1] == len(b) for w, b in zip(ws, bs)])
  let whole = MatMul(x, Concat(*ws, axis=1)) + Concat(*bs, axis=0)
  rewrite Split(whole, split=[len(b) for b in bs], axis=-1)
}"""


def graph(outputs, body):
    inputs = "float[2,2] x, float[2,2] u, float[2,2] v, float[2,2] w, float[2] p, float[2] q"
    return f"({inputs}) => ({', '.join(f'float[?,?] {name}' for name in outputs)}) {{ {body} }}"


def replaced(model, rules, **options):
    return [set(item.values) for item in rewritten(model, rules, **options).report.rewrites]


@pytest.mark.parametrize(
    ("body", "groups"),
    [
        ("a = MatMul(x, u) b = MatMul(x, v) c = MatMul(x, w)", ["abc"]),
        ("a = MatMul(x, u) b = MatMul(u, x) c = MatMul(x, w)", ["ac"]),
        ("a = MatMul(x, u) b = MatMul(x, u) c = MatMul(x, x)", ["abc"]),
        ("a = MatMul(x, u) b = MatMul(x, v) r = Relu(a) c = MatMul(x, r)", ["ab"]),
        ("a = MatMul(x, u) r = Relu(a) b = MatMul(x, r) c = MatMul(x, a)", ["bc"]),
        ("a = MatMul(x, u) b = MatMul(x, a) c = MatMul(x, b)", []),
    ],
)
def test_siblings_are_all_that_fit_and_close_no_cycle(body, groups):
    assert replaced(graph("abc", body), PRODUCTS) == list(map(set, groups))


@pytest.mark.parametrize(("exposed", "group"), [("i", "bc"), ("j", "ac"), ("k", "ab"), ("", "abc")])
def test_a_sibling_with_an_exposed_inner_value_is_left_out(exposed, group):
    body = """i = MatMul(x, u) a = Add(i, p)  j = MatMul(x, v) b = Add(q, j)
              k = MatMul(x, w) c = Add(k, q)"""
    assert replaced(graph("abc" + exposed, body), LINEARS) == [set(group)]


def test_siblings_lie_in_one_graph():
    model = """(float[2,2] x, float[2,2] u, float[2,2] v, bool t) => (float[2,2] a, float[2,2] y) {
      a = MatMul(x, u)
      y = If(t) <
        then_branch = g1 () => (float[2,2] s) { b = MatMul(x, u) c = MatMul(x, v) s = Sub(b, c) },
        else_branch = g2 () => (float[2,2] d) { d = MatMul(x, v) }> }"""
    assert replaced(model, PRODUCTS) == [{"b", "c"}]


def test_a_sibling_that_depends_on_another_through_a_subgraph_is_left_out():
    model = """(float[2,2] x, float[2,2] u, bool t) => (float[2,2] b) {
      a = MatMul(x, u)
      y = If(t) <then_branch = g1 () => (float[2,2] s) { s = Neg(a) },
                 else_branch = g2 () => (float[2,2] d) { d = Neg(u) }>
      b = MatMul(x, y) }"""
    assert replaced(model, PRODUCTS) == []


def test_a_sibling_is_matched_whole():
    rule = """rule R(x, *ws) {
      match [Identity(MatMul(x, w)) | MatMul(x, w) for w in ws]
      where len(ws) == 2
      rewrite [Gemm(x, w) for w in ws] }"""
    body = "i = MatMul(x, u) a = Identity(i) j = MatMul(x, v) b = Identity(j)"
    assert outline(rewritten(graph("ab", body), rule).model) == "a = Gemm(x, u)\nb = Gemm(x, v)"


def test_only_unsupported_siblings_are_lowered():
    rule = """target t extends onnx { lacks Elu where attribute("alpha") > 1 }
    rule R(x, *alphas: attr) {
      match [Elu(x, alpha=a) for a in alphas]
      rewrite [Selu(x, alpha=a, gamma=1) for a in alphas]
      stage lower }"""
    body = "a = Elu<alpha=2.0>(x) b = Elu<alpha=3.0>(x) c = Elu(x)"
    assert replaced(graph("abc", body), rule, target="t") == [{"a", "b"}]


@pytest.mark.parametrize("condition", ["len(ws) > 1", "len(ws) < 0"])
@pytest.mark.parametrize("rule", [PRODUCTS, LINEARS], ids=["one node", "two nodes"])
def test_the_work_for_many_siblings_is_linear(rule, condition, monkeypatch):
    watched = []
    start = State.__init__
    monkeypatch.setattr(State, "__init__", lambda s, *a: watched.append(s) or start(s, *a))
    names = [f"y{i}" for i in range(1000)]
    line = "Y = MatMul(x, u) " if rule is PRODUCTS else "mY = MatMul(x, u) Y = Add(mY, p) "
    model = model_of(graph(names, "".join(line.replace("Y", name) for name in names)))
    rules = rewrite_dsl.parse_rules(rule.replace("len(ws) > 1", condition))
    report = rewrite_dsl.optimize(model, rules).report
    assert report.after["MatMul"] == (1 if ">" in condition else 1000)
    assert sum(len(state.seen) + len(state.readers_seen) for state in watched) < 100 * 1000


SUMS = """rule R(*xs: [2, 2], *ys: [2, 2]) {
  match Concat(*[Add(x, y) for x, y in zip(xs, ys)], axis=0)
  where %s
  rewrite Concat(*xs, axis=0) + Concat(*ys, axis=0) }"""


@pytest.mark.parametrize(
    ("last", "condition", "fires"), [("s", "true", 1), ("x", "true", 0), ("s", "len(xs) < 9", 0)]
)
def test_elements_that_match_in_two_ways_do_not_multiply(last, condition, fires):
    body = f"s = Add(u, v) y = Concat<axis=0>({'s, ' * 40}{last})"
    assert len(replaced(graph("y", body), SUMS % condition)) == fires


def test_a_condition_chooses_among_the_readings_of_a_run():
    body = "n = Neg(u) a = Add(n, v) b = Add(w, n) y = Concat<axis=0>(a, b)"
    rule = SUMS % 'all([producer(y) == "Neg" for y in ys])'
    assert "Add(Concat(v, w, axis=0)" in outline(rewritten(graph("y", body), rule).model)


def test_the_first_element_gives_way_for_a_shared_name():
    rule = """rule R(k: [2, 2], *xs: [2, 2]) {
      match Sum(*[Mul(k, x) for x in xs]) rewrite k * Sum(*xs) }"""
    body = "a = Mul(u, x) b = Mul(v, x) c = Mul(x, w) y = Sum(a, b, c)"
    assert outline(rewritten(graph("y", body), rule).model) == "y = Mul(x, Sum(u, v, w))"


@pytest.mark.parametrize(("other", "expected"), [("l", "y = Max(x, 3)"), ("p", "y = Max(x, k, p)")])
def test_a_run_of_scalars_holds_numbers(other, expected):
    rule = "rule R(x, *ks: scalar) { match Max(x, *ks) where len(ks) > 1 rewrite Max(x, max(ks)) }"
    model = f"""(float[2] x, float[2] p) => (float[2] y) <float k = {{1}}, float l = {{3}}>
      {{ y = Max(x, k, {other}) }}"""
    assert outline(rewritten(model, rule).model) == expected.replace("k", "1")


def test_a_named_size_is_the_same_in_all_and_a_wildcard_is_free():
    rule = "rule R(*xs: [%s, 2]) { match Concat(*[Neg(x) for x in xs], axis=0) "
    rule += "rewrite Neg(Concat(*xs, axis=0)) }"
    model = """(float[1,2] u, float[3,2] v) => (float[4,2] y)
      { a = Neg(u) b = Neg(v) y = Concat<axis=0>(a, b) }"""
    assert [len(replaced(model, rule % size)) for size in "N_"] == [0, 1]


SPLIT = "n = Neg(x) a, b = Split<axis=1, num_outputs=2>(n)"


@pytest.mark.parametrize(
    "clauses",
    [
        "let *ps = Split(Neg(x), axis=1) match ps let *new = Split(x, axis=1)"
        " rewrite [Neg(p) for p in new]",
        "let a, b = Split(Neg(x), axis=1) match a, b let *new = Split(x, axis=1, num_outputs=2)"
        " rewrite [Neg(p) for p in new]",
        "let a, b = Split(Neg(x), axis=1) match a, b rewrite negated(x)",
        "let a, b = Split(Neg(x), axis=1) match a, b let p, q = halves(x) rewrite [-p, -q]",
        "let *ps = Split(Neg(x), axis=1) match ps let *new = halves(x) if true else Split(x)"
        " rewrite [-p for p in new]",
    ],
)
def test_runs_of_outputs(clauses):
    pieces = """def halves(x) = Split(x, axis=1)
      def negated(x) { let *new = Split(x, [1, 1], axis=1) return [-p for p in new] }"""
    result = rewritten(graph("ab", SPLIT), f"{pieces} rule R(x) {{ {clauses} }}")
    assert operators(result.model) == {"Split": 1, "Neg": 2}


def test_a_list_of_another_length_replaces_nothing():
    rule = "rule R(x) { let a, b = Split(Neg(x), axis=1) match a, b rewrite [x for _ in range(3)] }"
    assert replaced(graph("ab", SPLIT), rule) == []


@pytest.mark.parametrize(("order", "fires"), [("a, b", 1), ("b, a", 0), ("a", 0), ("a, b, a", 0)])
def test_a_run_of_outputs_is_all_of_them_in_order(order, fires):
    rule = "rule R(x) { let *ps = Split(x, axis=1) match Concat(*ps, axis=1) rewrite x }"
    assert len(replaced(graph("y", f"{SPLIT} y = Concat<axis=1>({order})"), rule)) == fires


def test_a_run_takes_all_the_outputs_of_an_operator_with_a_fixed_number():
    rule = """rule R(x: [_, _]) { match ArgMax(x, axis=1)
      let *both = TopK(x, [1], axis=1) rewrite both[1] }"""
    model = "(float[2,3] x) => (int64[2,1] y) { y = ArgMax<axis=1>(x) }"
    assert operators(rewritten(model, rule).model) == {"TopK": 1}


def holds(condition):
    rules = rewrite_dsl.parse_rules(
        f"""def twice(n) {{ let m = n * 2 return m }}
        def big() = range(100000)
        rule R(x) {{ match Relu(x) where {condition} rewrite x }}"""
    )
    return bool(rewrite_dsl.find(model_of("(float[N,3] x) => (float[N,3] y) {y = Relu(x)}"), rules))


@pytest.mark.parametrize(
    "condition",
    [
        "[[twice(i) + j for j in range(i)] for i in range(3)] == [[], [2], [4, 5]]",
        "[x for x in range(5) if x % 2] == [1, 3] and rank(x) == 2",
        "[[i for i in range(i)] for i in [1, 2]] == [[0], [0, 1]]",
        "[i * k for i, k in enumerate([5, 6])] == [0, 6]",
        "[n for n in shape(x) if static(n)] == [3]",
        "not known(zip([1], [1, 2]))",
        "not known([n for n in shape(x) if n > 2])",
        '[c for c in "ab"] == ["a", "b"] and [*"ab"] == ["a", "b"] and len("abc") == 3',
        '"bc" in "abcd" and "ca" not in "abc" and "abc"[::-1] == "cba"',
        'sorted("ba") == ["a", "b"] and max("ab") == "b" and position("abc", "c") == 2',
        'without("abc", "b") == "ac" and zip("ab", [1, 2]) == [["a", 1], ["b", 2]]',
        'matches("/l.1/q", "/l.[01]/*") and not matches("A", "a")',
    ],
)
def test_computing(condition):
    assert holds(condition)


@pytest.mark.parametrize(
    ("costly", "message"),
    [
        ("[[0 for i in range(99)] for j in range(99)]", "goes round more often"),
        ("[[len([r]) for i in range(999)] for r in [big()]]", "computes more than"),
        ('[[s < s for i in range(999)] for s in ["a" * 99999]]', "computes more than"),
        ("[[r for i in range(999)] for r in [big()]]", "computes more than"),
    ],
)
def test_comprehensions_are_limited(costly, message, monkeypatch):
    monkeypatch.setattr("rewrite_dsl.language.limits.ROUNDS", 2000)
    monkeypatch.setattr("rewrite_dsl.language.limits.COMPUTED_BYTES", 32 << 20)
    with pytest.raises(rewrite_dsl.RuleError, match=message):
        holds(f"len({costly}) > 0")


def test_picking_from_a_long_list_in_a_loop_is_cheap():
    assert holds("all([all([r[i] == i for i in range(999)]) for r in [big()]])")


def test_only_one_of_many_new_nodes_lists_all_the_siblings_as_its_origins():
    rule = "rule R(x, *ws) { match [MatMul(x, w) for w in ws] rewrite [Gemm(x, w) for w in ws] }"
    names = [f"y{i}" for i in range(300)]
    model = model_of(graph(names, " ".join(f"{name} = MatMul(x, u)" for name in names)))
    nodes = rewrite_dsl.optimize(model, rewrite_dsl.parse_rules(rule)).model.graph.node
    entries = [e for node in nodes for e in node.metadata_props if e.key == "rewrite_dsl.origins"]
    assert sorted(len(json.loads(entry.value)) for entry in entries) == [1] * 299 + [300]
