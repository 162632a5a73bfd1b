"""Past a limit the refusal is quick and names the file. Below the limits, depth does not matter."""

import os
import pickle
import subprocess
import sys

import pytest
from onnx import helper

import rewrite_dsl
from rewrite_dsl.language import limits
from tests.support import ROOT, model_of, operators, rewritten


def lines(template, count):
    return "\n".join(template.format(this=i + 1, last=i) for i in range(count))


def where(condition, lets=""):
    return f"rule R(x, w: const) {{ match Max(x, w) {lets} where {condition} rewrite x }}"


def doubling(start, step, count=60):
    return where(
        f"len([a{count}]) > 5", f"let a0 = {start} " + lines(f"let a{{this}} = {step}", count)
    )


TERMS = [f"t{i}" for i in range(14)]
EXCESSIVE = {
    "deep calls": f"rule R(x) {{ match {'Relu(' * 20000}x{')' * 20000} rewrite x }}",
    "deep lists": where("[" * 20000 + "]" * 20000),
    "deep signs": where("-" * 20000 + "1"),
    "long sum": f"rule R(x) {{ match x{' + x' * 20000} rewrite x }}",
    "deep lets": f"rule R(a0) {{ {lines('let a{this} = Relu(a{last})', 5000)}"
    " match a5000 rewrite a0 }",
    "deep computed lets": doubling("1", "a{last} + 1", 5000),
    "deep patterns": "pattern p0(x) = Relu(x)\n" + lines("pattern p{this}(x) = p{last}(x)", 2000),
    "patterns that multiply": "pattern p0(x) = Relu(x)\n"
    + lines("pattern p{this}(x) = Add(p{last}(x), p{last}(x))", 200),
    "formulas that multiply": "pattern p0(x) = x + 1\n"
    + lines("pattern p{this}(x) = p{last}(p{last}(x))", 60),
    "many large rules": "pattern p0(x) = Relu(x)\n"
    + lines("pattern p{this}(x) = Add(p{last}(x), p{last}(x))", 10)
    + lines("rule R{this}(x) {{ match p10(x) rewrite x }}", 200),
    "long text": "# " + "x" * limits.TEXT_SIZE,
    "long number": where("9" * 100_000),
    "range": where("len(range(100000000000) + [1])"),
    "repeated list": where("len([0] * 100000000000)"),
    "nested list": where("len([[[0] * 100000] * 100000] * 100000)"),
    "list that doubles": doubling("[1]", "a{last} + a{last}"),
    "list that nests": doubling("[1]", "[a{last}, a{last}]"),
    "picks": where("len([range(100000)][[0] * 100000])"),
    "string": where('len("x" * 100000000000)'),
    "string that doubles": doubling('"x"', "a{last} + a{last}"),
    "power": where("9 ** 9 ** 9 ** 9"),
    "number that squares": doubling("3", "a{last} * a{last}"),
    "product": where("prod(range(1, 900000))"),
    "constant": where("size(ConstantOfShape([100000, 100000]))"),
    "broadcast": where("size(Expand(w, [100000, 1]) * Expand(w, [1, 100000]))"),
    "constant that doubles": doubling("w", "Concat(a{last}, a{last}, axis=0)"),
    "many constants": where(f"len([{'Expand(w, [15000000]), ' * 200}]) < 0"),
    "work": where("len(without(range(900000), range(900000, 1800000)))"),
    "nodes": "rule R(x, w) { match Max(x, w) rewrite Concat(*([x] * 900000), axis=0) }",
    "backtracking": f"rule R({', '.join(TERMS)}) {{ match {' + '.join(TERMS)} "
    "where 0 rewrite t0 }",
    "costly backtracking": f"rule R({', '.join(TERMS)}) {{ match {' + '.join(TERMS)}"
    " where len(range(900000)) < 0 rewrite t0 }",
    "runs": f"rule R({', '.join('*' + t for t in TERMS)}) {{"
    f" match Concat({', '.join('*' + t for t in TERMS)}, axis=0) where 0 rewrite Sum(*t0) }}",
}
MODEL = f"""<ir_version: 10, opset_import: ["" : 18]>
  g (float[2] x) => (float[2] y, float[2] s14, float[?] c) <float[1] w = {{1}}> {{
  y = Max (x, w)  s0 = Abs (x)  {lines("n{this} = Exp (x)  s{this} = Add (s{last}, n{this})", 14)}
  c = Concat <axis=0> (x{", x" * 30}) }}"""
CAPPED = """
import resource, sys, time
import rewrite_dsl
optimize = rewrite_dsl.optimize
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
for path in sys.argv[1:]:
    try:
        optimize("model.onnxtxt", rewrite_dsl.load_rules(path))
        print(path, "was accepted", flush=True)
    except rewrite_dsl.RuleError as error:
        print(str(error).splitlines()[0], flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory in Linux's way")
@pytest.mark.parametrize(
    "cases", [["deep signs", "range", "constant"], pytest.param(EXCESSIVE, marks=pytest.mark.slow)]
)
def test_excess_is_refused_under_a_memory_cap(cases, tmp_path):
    names = [f"{name}.rules" for name in cases]
    for name, case in zip(names, cases, strict=True):
        (tmp_path / name).write_text(EXCESSIVE[case])
    (tmp_path / "model.onnxtxt").write_text(MODEL)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", CAPPED, *names]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for name, line in zip(names, run.stdout.splitlines(), strict=True):
        assert line.startswith(f"{name}:")
        assert "limit" in line


def test_imports_nest_only_so_far(tmp_path):
    for level in range(100):
        (tmp_path / f"{level}.rules").write_text(f'import "{level + 1}.rules"')
    with pytest.raises(rewrite_dsl.RuleError, match="nested deeper than the limit"):
        rewrite_dsl.load_rules(tmp_path / "0.rules")


def chain(op, length):
    model = model_of(f"(float[2] t0) => (float[2] t{length}) {{}}")
    for index in range(length):
        model.graph.node.add(op_type=op, input=[f"t{index}"], output=[f"t{index + 1}"])
    return model


def test_a_pattern_just_below_the_limit_fires():
    depth = limits.NESTING - 10
    rule = f"rule R(x) {{ match {'Relu(' * depth}x{')' * depth} rewrite Relu(x) }}"
    rules = pickle.loads(pickle.dumps(rewrite_dsl.parse_rules(rule)))
    assert operators(rewritten(chain("Relu", depth), rules).model) == {"Relu": 1}


def test_a_sum_of_many_terms_that_is_not_deep_matches():
    terms, nodes = "Abs(x)", "t{this} = Add (t{last}, t0)"
    for _ in range(9):
        terms = f"({terms} + {terms})"
    model = model_of(f"(float[2] x) => (float[2] t511) {{ t0 = Abs (x) {lines(nodes, 511)} }}")
    rules = rewrite_dsl.parse_rules(f"rule R(x) {{ match {terms} rewrite 512 * Abs(x) }}")
    assert rewrite_dsl.optimize(model, rules).report.fired == {"R": 1}


def test_lets_that_are_read_twice_do_not_multiply():
    lets, nodes = "let a{this} = Max(a{last}, a{last})", "t{this} = Max (t{last}, t{last})"
    rule = f"rule R(a0) {{ {lines(lets, 60)} match a60 rewrite a0 }}"
    model = f"(float[2] t0) => (float[2] t60) {{ {lines(nodes, 60)} }}"
    assert operators(rewritten(model, rule).model) == {"Identity": 1}
    again = lines("let b{this} = Max(b{last}, b{last})", 60)
    same = f"rule R(a0) {{ {lines(lets, 60)} match a60 let b0 = a0 {again} rewrite b60 }}"
    assert not rewritten(model, same).report.rewrites


KEPT, FUSED = "match Abs(x) rewrite x", "match Relu(Relu(x)) rewrite Relu(x)"


@pytest.mark.parametrize(
    ("rule", "length"),
    [
        (KEPT, 3000),
        (FUSED, 3000),
        pytest.param(KEPT, 1_000_000, marks=pytest.mark.slow),
        pytest.param(FUSED, 100_000, marks=pytest.mark.slow),  # a million take seven minutes
    ],
)
def test_a_long_chain(rule, length):
    result = rewrite_dsl.optimize(
        chain("Relu", length), rewrite_dsl.parse_rules(f"rule R(x) {{{rule}}}")
    )
    assert len(result.model.graph.node) == (length if "Abs" in rule else 1)


def test_the_readers_of_a_chain_of_no_ops_are_each_moved_few_times(monkeypatch):
    length, model = 1000, chain("Identity", 1000)
    for index in range(length):
        model.graph.node.append(helper.make_node("Abs", [f"t{index}"], [f"o{index}"]))
        model.graph.output.add(name=f"o{index}")
    moved = []
    monkeypatch.setattr("rewrite_dsl.graph.edit._mark_stale", moved.append)
    rules = rewrite_dsl.parse_rules("rule R(x) { match Identity(x) rewrite x }")
    assert rewrite_dsl.optimize(model, rules).report.fired == {"R": length - 1}
    assert len(moved) < 30 * length


@pytest.mark.slow
@pytest.mark.parametrize(
    "rules",
    [
        "rule A(x) { match Relu(x) rewrite Relu(Relu(x)) }",
        "rule A(x) { match Relu(Relu(x)) rewrite Relu(Abs(Relu(x))) }"
        "rule B(x) { stage late match Abs(Relu(x)) rewrite Relu(x) }",
        "rule A(x) { match Relu(x) rewrite Max(x, 0) }"
        "rule B(x) { match Max(x, 0) rewrite Relu(x) }",
    ],
    ids=range(3),
)
def test_endless_rules_on_a_large_graph_stop_early(rules):
    steps = []
    with pytest.raises(rewrite_dsl.EndlessRulesError):
        rewrite_dsl.optimize(
            chain("Relu", 100_000), rewrite_dsl.parse_rules(rules), progress=lambda: steps.append(0)
        )
    assert len(steps) < 120_000


@pytest.mark.parametrize("limit", ["MATCH_STEPS", "COMPUTED_BYTES"])
def test_a_built_in_rule_past_a_limit_does_not_fire(monkeypatch, limit):
    model = model_of("""(float[2,1,4] x) => (float[2,1,3] y) <float[1,1,2] w = {1, 2}> {
      a = Conv(x, w)  v = Constant<value = float[1,1,2] {3, 5}>()
      b = Conv(x, v)  y = Add(a, b) }""")
    rules = rewrite_dsl.load_rules("default").only("ConvSum")
    assert rewrite_dsl.optimize(model, rules).report.fired["ConvSum"]
    monkeypatch.setattr(limits, limit, -(10**9))
    monkeypatch.setattr(limits, "CONSTANT_PASSES", 0)
    assert not rewrite_dsl.optimize(model, rules).report.fired["ConvSum"]
