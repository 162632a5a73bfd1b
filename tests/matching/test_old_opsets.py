"""One rule matches and writes an operator whose words or defaults have changed."""

import pytest

from tests.support import operators, rewritten

NEWER = {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}


@pytest.mark.parametrize("opset", [16, 19, 20])
@pytest.mark.parametrize("mode", [*NEWER, None])
@pytest.mark.parametrize("named", ["mode=m", "**attrs", "mode='linear'", ""])
def test_grid_sample(opset, mode, named):
    attribute = f'<mode="{mode if opset < 20 else NEWER[mode]}">' if mode else ""
    model = f"""(float[1,1,4,4] x, float[1,3,3,2] g) => (float[1,1,3,3] y)
      {{ n = Neg(x) y = GridSample{attribute}(n, g) }}"""
    rule = f"""rule R(x, g, m: attr, **attrs) {{
      match GridSample(Neg(x), g, {named}) rewrite Neg(GridSample(x, g, {named})) }}"""
    fires = named in ("mode=m", "**attrs") or mode in ("bilinear", None)
    assert len(rewritten(model, rule, opset).report.rewrites) == fires


def resize(opset, scales, attributes):
    inputs = {10: "s", 11: "none, s"}.get(opset, '"", s')
    return f"""(float[1,1,5,5] x) => (float[1,1,?,?] y)
      <float[4] s = {{1, 1, {scales}}}, float[0] none = {{}}>
      {{ n = Neg(x) y = Resize<{attributes}>(n, {inputs}) }}"""


@pytest.mark.parametrize("opset", [10, 11, 13, 19])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", ["2, 1.5", "0.6, 0.4"])
def test_resize_is_matched_and_written(opset, mode, scales):
    rule = """rule R(x, s, **attrs) {
      match Resize(Neg(x), scales=s, **attrs) rewrite Neg(Resize(x, scales=s, **attrs)) }"""
    assert rewritten(resize(opset, scales, f'mode="{mode}"'), rule, opset).report.fired == {"R": 1}


@pytest.mark.parametrize(
    ("scales", "named", "fires"),
    [
        ("2, 1.5", "", 0),
        ("2, 1.5", "coordinate_transformation_mode='asymmetric'", 0),
        ("2, 1.5", "coordinate_transformation_mode='asymmetric', nearest_mode='floor'", 1),
        ("0.6, 0.4", "coordinate_transformation_mode='asymmetric', nearest_mode='floor'", 0),
        ("0.6, 0.4", "coordinate_transformation_mode='asymmetric', nearest_mode='ceil'", 1),
        ("2, 0.6", "**_", 0),
    ],
)
def test_resize_10_has_its_own_meaning(scales, named, fires):
    rule = f"""rule R(x, s) {{
      match Resize(Neg(x), scales=s, {named})
      rewrite Neg(Resize(x, scales=s, {named.strip("*_")})) }}"""
    assert len(rewritten(resize(10, scales, 'mode="nearest"'), rule, 10).report.rewrites) == fires


def test_the_newest_defaults_are_not_written_as_resize_10():
    rule = "rule R(x, s) { match Resize(Neg(x), scales=s, **_) rewrite Neg(Resize(x, scales=s)) }"
    result = rewritten(resize(10, "2, 1.5", 'mode="nearest"'), rule, 10)
    assert operators(result.model) == {"Neg": 1, "Resize": 1}
    assert [item.flags for item in result.report.declined] == [("--opset 11",)]
