"""The operators of `ai.onnx.ml`, and those in the standard domain that ONNX does not have."""

import pytest

import rewrite_dsl
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.graph.storage import open_model
from tests.support import feeds, model_of, operators, rewritten, session

HEADER = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3]> g '
CONSTANTS = "<float[2,3] a = {1, -2, 3, 0.5, 4, 0}, float[3] v = {3, 1, 2}, int64[2] i = {2, 0}>"


@pytest.mark.parametrize(
    "node",
    [
        "Scaler<offset=[1.0, 2.0, 0.5], scale=[0.5, 2.0, 3.0]>(a)",
        "Scaler<offset=[1.0], scale=[0.5]>(i)",
        "Binarizer<threshold=0.5>(a)",
        *(f'Normalizer<norm="{norm}">(a)' for norm in ("MAX", "L1", "L2")),
        "Imputer<imputed_value_floats=[7.0, 8.0, 9.0]>(a)",
        "ArrayFeatureExtractor(a, i)",
        "ArrayFeatureExtractor(v, i)",
        "FeatureVectorizer<inputdimensions=[3, 3]>(a, a)",
        "OneHotEncoder<cats_int64s=[2, 1]>(i)",
        "LabelEncoder<keys_int64s=[2], values_floats=[0.5], default_float=4.0>(i)",
        "LinearRegressor<coefficients=[1.0, 2.0, 3.0], intercepts=[0.5]>(a)",
        "LinearRegressor<coefficients=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], targets=2>(v)",
    ],
)
def test_a_node_of_constants_is_folded_to_what_onnxruntime_gives(node):
    text = f"""{HEADER} (float[1] x) => (float[K] y) {CONSTANTS} {{
        t = ai.onnx.ml.{node}  all = Constant<value_ints=[-1]>()  f = Reshape(t, all)
        s = Shape(t)  c = Cast<to=1>(s)  y = Concat<axis=0>(x, f, c) }}"""
    assert operators(rewritten(text, rewrite_dsl.load_rules("default")).model) == {"Concat": 1}


def test_the_shape_of_a_regressor_is_what_onnxruntime_gives():
    model = model_of(f"""{HEADER} (float[4,2] x) => (float[R,C] y) {{
        y = ai.onnx.ml.SVMRegressor<coefficients=[1.0, 2.0], rho=[0.5],
            kernel_params=[1.0, 0.0, 1.0]>(x) }}""")
    (result,) = session(model).run(None, next(feeds(model)))
    assert analyse(open_model(model)).graph.main.outputs[0].shape == result.shape


def test_a_rule_can_write_one_and_its_domain_is_imported():
    rule = """rule R(x: float32[_, _]) {
      match Neg(x) rewrite ai.onnx.ml.Scaler(x, offset=[0.0], scale=[-1.0]) }"""
    result = rewritten("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }", rule)
    assert operators(result.model) == {"Scaler": 1}


@pytest.mark.parametrize(
    ("op", "on_ort"),
    [("SimplifiedLayerNormalization", []), ("LayerNormalization", []), ("Plugin", ["Plugin"])],
)
def test_what_onnx_lacks_is_unsupported_in_its_domain_too(op, on_ort):
    model = model_of(f"(float[N,2] x, float[2] w) => (float[N,2] y) {{ y = {op}(x, w) }}", 13)
    reports = (rewrite_dsl.optimize(model, target=name).report for name in ("onnx", "ort"))
    assert [[node.op for node in report.unsupported] for report in reports] == [[op], on_ort]


def test_an_extern_op_may_be_in_the_standard_domain():
    rules = rewrite_dsl.parse_rules("""extern op Plugin(x) = Exp(-x)
        rule R(x) { match Exp(-x) rewrite Plugin(x) }""")
    model = model_of("(float[N] x) => (float[N] y) { n = Neg(x)  y = Exp(n) }")
    result = rewrite_dsl.optimize(model, rules, strict=True)
    assert [(n.domain, n.op_type) for n in result.model.graph.node] == [("", "Plugin")]


@pytest.mark.parametrize(
    ("inner", "left"),
    [
        (
            "Neg(DequantizeLinear(QuantizeLinear(w, 0.3, Cast(9, to=int8)), 2, Cast(9, to=int8)))",
            {},
        ),
        ("Neg(DequantizeLinear(QuantizeLinear(w, [0.3, 0.01], axis=0), [0.3, 0.01], axis=0))", {}),
        ("DequantizeLinear(QuantizeLinear(w, 0.3), 0.3)", {"DequantizeLinear": 1}),
    ],
)
def test_a_replacement_computes_quantizers_but_leaves_a_weight_quantized(inner, left):
    def written(w):
        rule = f"rule R(x, w) {{ match Sub(x, w) rewrite x + {inner} }}"
        text = f"(float[2,2] x{w[0]}) => (float[2,2] y) {w[1]} {{ y = Sub(x, w) }}"
        return rewrite_dsl.optimize(model_of(text), rewrite_dsl.parse_rules(rule)).model

    folded, run = (
        written(("", "<float[2,2] w = {0.45, -50, 1, 50}>")),
        written((", float[2,2] w", "")),
    )
    assert operators(folded) == {"Add": 1, **left}
    feed = next(feeds(folded))
    w = feed["x"] * 0 + [[0.45, -50], [1, 50]]
    expected = session(run).run(None, feed | {"w": w.astype("f")})[0]
    assert (session(folded).run(None, feed)[0] == expected).all()
