"""`suggest`: the subgraphs that repeat, as rules that load and fire."""

import re

import onnx
import pytest
from click.testing import CliRunner

import rewrite_dsl
from rewrite_dsl.cli import command
from tests.support import assert_equivalent, model_of


def layers(extra="", imports=""):
    """Three activations built from Sin and two of another kind, on sizes that differ."""
    lines = ["two = Constant <value = float {2}> ()", "h0 = Identity (x)"]
    for i in range(3):
        lines += [f"s{i} = Sin (h{i})", f"p{i} = Pow (s{i}, two)", f"a{i} = Add (h{i}, p{i})"]
        lines += [f"h{i + 1} = Concat <axis = 1> (a{i}, z)"]
    lines += [
        "e = Exp (w)",
        "f = Atan (e)",
        "g = Softmax (f)",
        "k = Exp (u)",
        "m = Atan (k)",
        extra,
    ]
    return model_of(
        f'<ir_version: 10, opset_import: ["" : 18{imports}]>'
        "g (float[N, 64] x, float[N, 1] z, float[1] w, float[1] u)"
        f" => (float[N, 67] h3, float[1] f, float[1] g, float[1] m) {{ {chr(10).join(lines)} }}"
    )


def suggested(model, tmp_path, *flags):
    onnx.save(model, tmp_path / "m.onnx")
    result = CliRunner().invoke(command, ["suggest", str(tmp_path / "m.onnx"), *flags])
    assert result.exit_code == 0, result.output
    return result


def test_each_rule_loads_and_fires_as_often_as_it_says(tmp_path):
    model = layers()
    text = suggested(model, tmp_path, "--dim", "N=512").stdout
    rules = rewrite_dsl.parse_rules(text)
    counts = [int(count) for count in re.findall(r"# (\d+) times, [\d.]+% of the run", text)]
    result = rewrite_dsl.optimize(model, rules + rewrite_dsl.load_rules("default"))
    assert [result.report.fired[rule.name] for rule in rules] == counts == [3, 2]
    assert "Sin" in rules.rules[0].name
    assert_equivalent(model, result.model)


def test_a_model_that_cannot_run_is_ranked_by_count(tmp_path):
    model = layers("odd = acme.Odd (m)", ', "acme" : 1')
    model.graph.output[-1].name = "odd"
    result = suggested(model, tmp_path, "--limit", "1")
    assert re.findall(r"# (\d+ times.*)", result.stdout) == ["3 times, not timed."]
    assert "ranked by count" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--opset", "auto"]])
def test_nothing_repeats(tmp_path, flags):
    result = suggested(model_of("(float[2] x) => (float[2] y) { y = Relu (x) }"), tmp_path, *flags)
    assert (result.stdout, "no small subgraph repeats" in result.stderr) == ("", True)


@pytest.mark.parametrize(("rows", "is_replaced"), [(2, False), (512, True)])
def test_costs_go_by_the_given_sizes(tmp_path, rows, is_replaced):
    (tmp_path / "t.rules").write_text(
        "target t extends onnx { cost _ = 0  cost Pow = 1 if shape(inputs[0])[0] > 200 else 0 }\n"
        "rule Square(x: float32) { match Pow(x, 2) rewrite Mul(x, x) when cheaper }"
    )
    flags = ["--rules", str(tmp_path / "t.rules"), "--target", "t", "--dim", f"N={rows}"]
    assert ("Pow(" not in suggested(layers(), tmp_path, *flags).stdout) == is_replaced
