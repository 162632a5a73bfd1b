"""Every built-in rule is verified. They are found by discovery, so that none can skip it."""

from pathlib import Path

import numpy as np
import pytest

from rewrite_dsl.language.rule_files import builtin_sets
from rewrite_dsl.loading.ruleset import RuleSet, load_rules
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.judge import judge
from rewrite_dsl.verification.pool import verify
from tests.support import model_of

RULES = {f"{name}/{rule.name}": rule for name in builtin_sets() for rule in load_rules(name)}
FIRST_OF_EACH_FILE = {rule.position.source.name: name for name, rule in reversed(RULES.items())}
ONE_OF_EACH_FOLDER = {
    Path(RULES[name].position.source.path).parent: name
    for name in reversed(FIRST_OF_EACH_FILE.values())
}


def check(name, **options):
    (verdict,) = verify(RuleSet((RULES[name],)), jobs=1, shrink=False, **options)
    assert verdict.passed, str(verdict)


def test_every_set_has_rules():
    assert {name.split("/")[0] for name in RULES} == set(builtin_sets()) != set()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ONE_OF_EACH_FOLDER.values()))
        for name in FIRST_OF_EACH_FILE.values()
    ],
)
def test_rule_passes(name):
    check(name, examples=10, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_rule_passes_in_depth(name):
    check(name, examples=30, seed=2)


# Models at an edge that few seeds draw: the opset, the model, and the shapes of its inputs.
EDGES = {
    "RowsOfClip": (
        17,
        "(float[2,3] x, float[N] low) => (float[2] y) <int64[2,2] at = {0, 1, 1, 2}>"
        " { c = Clip(x, low)  y = GatherND(c, at) }",
        [(2, 3), (1,)],
    ),
    "RowsOfProduct": (
        17,
        "(float[B,3,4] a, float[4,N] b) => (float[1,N] y) <int64[1,2] at = {9, 0}>"
        " { p = MatMul(a, b)  y = GatherND(p, at) }",
        [(2, 3, 4), (4, 0)],
    ),
    "LowerClip": (17, "(float x, float[1] low) => (float y) { y = Clip(x, low) }", [(), (1,)]),
    "TransposePastStepsDequantizeLinear": (
        11,
        "(float[3,2] x) => (float[2,3] y) <float[3] s = {1, 2, 3}, int8[3] z = {0, 0, 0}>"
        " { q = Cast<to = 3>(x)  t = Transpose<perm = [1, 0]>(q)  y = DequantizeLinear(t, s, z) }",
        [(3, 2)],
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_rule_holds_at_an_edge(name):
    opset, text, shapes = EDGES[name]
    model = model_of(text, opset)
    feed = {x.name: np.ones(shape, "f") for x, shape in zip(model.graph.input, shapes, strict=True)}
    case = Specimen(model, [feed], "ort", 1, frozenset(), {}, {})
    assert not judge(RuleSet((RULES[f"default/{name}"],)), case).refutation
