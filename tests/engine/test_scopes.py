"""Rules inside subgraphs and functions, and what passes through because nothing is known of it."""

import onnx
import pytest

import rewrite_dsl
from tests.support import model_of, operators, rewritten

DEFAULT = rewrite_dsl.load_rules("default")
KEEPING_CALLS = DEFAULT.without("InlineFunctions")
HEADER = '<ir_version: 10, opset_import: ["" : 18, "local" : 1, "com.microsoft" : 1]>\n'
FUNCTION = '<domain: "local", opset_import: ["" : 18]>\n'


def types(body):
    return [node.op_type for node in body.node if node.op_type != "Constant"]


def bodies(model):
    return [a.g for node in model.graph.node for a in node.attribute if a.HasField("g")]


def test_rules_apply_in_both_branches_of_an_if():
    text = """(float[N] x, bool c) => (float[N] y) <float one = {1}, float six = {6}> {
        y = If(c) <then_branch = a () => (float[N] p) { m = Mul(x, one)  p = Exp(m) },
                   else_branch = b () => (float[N] q) { r = Relu(x)  q = Min(r, six) }> }"""
    assert [types(body) for body in bodies(rewritten(text, DEFAULT).model)] == [["Exp"], ["Clip"]]


def test_a_branch_keeps_a_node_for_its_output():
    text = """(float[N] x, bool c) => (float[N] y) <float one = {1}> {
        y = If(c) <then_branch = a () => (float[N] p) { p = Mul(x, one) },
                   else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    assert types(bodies(rewritten(text, DEFAULT).model)[0]) == ["Identity"]


def test_a_pattern_does_not_reach_out_of_a_branch():
    text = """(float[N] x, bool c) => (float[N] y) { e = Softmax(x)
        y = If(c) <then_branch = a () => (float[N] p) { p = Log(e) },
                   else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    assert not rewritten(text, DEFAULT).report.rewrites


def test_rules_apply_in_a_loop_to_weights_from_outside():
    text = """(float[1,2,3] x) => (float[1,2,3] y)
        <int64 n = {3}, bool go = {1}, float[2,2,1] w = {1, 2, 3, 4}, float half = {0.5}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[1,2,3] s) => (bool d, float[1,2,3] t) {
            d = Identity(c)  v = Conv(s, w)  t = Mul(v, half) }> }"""
    assert types(*bodies(rewritten(text, DEFAULT).model)) == ["Identity", "Conv"]


def test_what_a_loop_carries_is_not_its_first_value():
    text = """(float[2] x) => (float[2] y) <int64 n = {3}, bool go = {1}, float[2] zero = {0, 0}> {
        y = Loop(n, go, zero) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity(c)  t = Add(x, s) }> }"""
    assert not rewritten(text, DEFAULT).report.rewrites


def test_what_a_loop_carries_may_change_its_shape():
    text = """(float[1] x) => (float[K] y)
        <int64 n = {3}, bool go = {1}, int64[1] a = {0}, int64[1] z = {2}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {
            d = Identity(c)  head = Slice(s, a, z)  t = Concat<axis=0>(head, x) }> }"""
    assert "Slice" in types(*bodies(rewritten(text, DEFAULT).model))


def test_rules_and_folding_apply_in_a_scan():
    text = """(float[2] first, float[N,2] x) => (float[2] last, float[N,2] y) <float one = {1}> {
        last, y = Scan(first, x) <num_scan_inputs = 1,
            body = b (float[2] s, float[2] row) => (float[2] t, float[2] out) {
                zero = Sub(one, one)  r = Add(row, zero)  t = Add(s, r)
                p = Softmax(t)  out = Log(p) }> }"""
    assert types(*bodies(rewritten(text, DEFAULT).model)) == ["Add", "LogSoftmax"]


def test_rules_apply_two_scopes_down():
    text = """(float[N] x, bool c) => (float[N] y) { y = If(c) <
        then_branch = a () => (float[N] p) { n = Not(c)  p = If(n) <
            then_branch = aa () => (float[N] r) { s = Relu(x)  r = Relu(s) },
            else_branch = ab () => (float[N] t) { t = Exp(x) }> },
        else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    assert "RectifyTwice" in rewritten(text, DEFAULT).report.fired


def test_rules_apply_in_a_function_and_its_new_constants_are_nodes():
    text = f"""{HEADER} g (float[N] x) => (float[N] y) {{ y = local.Relu6(x) }}
        {FUNCTION} Relu6 (a) => (b) {{
            six = Constant<value_float=6.0>()  r = Relu(a)  b = Min(r, six) }}"""
    assert types(*rewritten(text, KEEPING_CALLS).model.functions) == ["Clip"]


def test_a_function_is_rewritten_only_as_all_its_callers_allow():
    text = f"""{HEADER} g (float[2,3] p, float[3,2] q) => (float[2,3] y, float[2,3] z) {{
            y = local.F(p)  z = local.F(q) }}
        {FUNCTION} F (a) => (b) {{
            s = Constant<value_ints=[2, 3]>()  r = Reshape(a, s)  b = Exp(r) }}"""
    assert types(*rewritten(text, DEFAULT).model.functions) == ["Reshape", "Exp"]


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value_float: float = @p>()  m = Mul(a, k)",
        "k = Constant<value_float=-2.0>()  e = LeakyRelu<alpha: float = @p>(k)  m = Mul(a, e)",
        "e = Elu<alpha: float = @p>(a)  f = Elu<alpha: float = @q>(a)  m = Sub(e, f)",
    ],
)
def test_an_attribute_that_refers_to_a_parameter_is_unknown(body):
    text = f"""{HEADER} g (float[N] x) => (float[N] y) {{
            t = local.F<p=1.0, q=1.0>(x)  y = local.F<p=3.0, q=0.5>(t) }}
        {FUNCTION} F <p, q> (a) => (b) {{ {body}  b = Exp(m) }}"""
    assert not rewritten(text, KEEPING_CALLS).report.rewrites


def untouched(text, target="ort"):
    model = model_of(text)
    return rewrite_dsl.optimize(model, DEFAULT, target=target).model == model


@pytest.mark.parametrize(
    "body",
    [
        "a = local.Identity(x)  y = Exp(a)",
        "a = local.Draw(x)  b = local.Draw(x)  y = Add(a, b)",
        "c = Constant<value_float=1.0>()  a = local.Neg(c)  y = Add(x, a)",
        "a = NotYetInOnnx<mode=3>(x)  b = NotYetInOnnx<mode=3>(x)  y = Add(a, b)",
        "a = local.Opaque(x)  y = Cast<to=1>(a)",
        "a = local.Opaque(x)  s = Shape(x)  y = Expand(a, s)",
        "a = Transpose<perm=[0], novel=1>(x)  y = Exp(a)",
    ],
)
def test_unknown_operators_and_attributes_pass_through(body):
    assert untouched(f"{HEADER} g (float[N] x) => (float[N] y) {{ {body} }}")


def test_rules_go_on_around_an_unknown_operator():
    text = f"""{HEADER} g (float[N] x) => (float[N] y) {{
        a = Identity(x)  b = local.Opaque<size=3>(a)  c = Identity(b)  y = Exp(c) }}"""
    model = model_of(text)
    result = rewrite_dsl.optimize(model, DEFAULT).model
    assert operators(result) == {"Opaque": 1, "Exp": 1}
    assert result.graph.node[0].attribute == model.graph.node[1].attribute
    assert result.opset_import == model.opset_import


@pytest.mark.parametrize(
    "kind", ["seq(float[N])", "optional(float[N])", "map(int64, float)", "sparse_tensor(float[3])"]
)
def test_values_that_are_no_tensors_pass_through(kind):
    assert untouched(f"{HEADER} g ({kind} x) => ({kind} y) {{ y = local.Keep(x) }}")


def test_a_sequence_flows_through_rewritten_nodes():
    text = """(float[N] x) => (float[K] y) { a = Identity(x)  s = SequenceConstruct(a, x)
        t = Identity(s)  y = ConcatFromSequence<axis=0>(t) }"""
    result = rewritten(text, DEFAULT.without("default/sequences"))
    assert types(result.model.graph) == ["SequenceConstruct", "ConcatFromSequence"]


def test_an_element_type_from_the_future_passes_through():
    model = model_of("(float[2] x) => (float[2] y) { t = Transpose(w)  y = Add(x, t) }")
    model.graph.initializer.append(onnx.TensorProto(name="w", dims=[1, 2], raw_data=b"\1\2"))
    model.graph.initializer[0].data_type = 99
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.elem_type = 99
        info.type.tensor_type.ClearField("shape")
    assert rewrite_dsl.optimize(model, DEFAULT).model == model


def calls_left(text, rules=DEFAULT, **options):
    model = rewritten(text, rules, **options).model
    return types(model.graph), [function.name for function in model.functions]


NORMED = f"""{HEADER} g (float[N,2,3] x) => (float[N,2,3] y)
    <float[2,2,1] w = {{1, 2, 3, 4}}, float[2] s = {{2, 3}}> {{
    c = local.Layer(x, w)  n = local.Norm(c, s)  y = local.Wave(n) }}
    {FUNCTION} Layer (x, w) => (y) {{ e = Exp(x)  y = Conv(e, w) }}
    {FUNCTION} Norm (x, s) => (y) {{ n = local.Inner(x, s)  y = Tanh(n) }}
    {FUNCTION} Inner (x, s) => (y) {{ n = BatchNormalization(x, s, s, s, s)  y = Erf(n) }}
    {FUNCTION} Wave (x) => (y) {{ s = Sin(x)  y = Cos(s) }}""".replace(
    '["" : 18]>\n Norm', '["" : 18, "local" : 1]>\n Norm'
)


def test_only_the_calls_that_stop_a_rule_are_inlined():
    assert calls_left(NORMED) == (["Exp", "Conv", "Erf", "Tanh", "Wave"], ["Wave"])
    assert calls_left(NORMED, KEEPING_CALLS)[0] == ["Layer", "Norm", "Wave"]


def test_a_call_that_comes_to_one_node_is_inlined_unless_the_rules_declare_it():
    text = f"""{HEADER} g (float[N] x) => (float[N] y) {{ y = local.Relu6(x) }}
        {FUNCTION} Relu6 (a) => (b) {{
            six = Constant<value_float=6.0>()  r = Relu(a)  b = Min(r, six) }}"""
    assert calls_left(text) == (["Clip"], [])
    declared = DEFAULT + rewrite_dsl.parse_rules("op local.Relu6(x) = Clip(x, 0, 6)")
    assert calls_left(text, declared) == (["Relu6"], ["Relu6"])


@pytest.mark.slow
def test_functions_that_call_each_other_twice_over_stay_functions():
    head = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    levels = (
        f"{head} F{n} (a) => (b) {{ t = local.F{n + 1}(a)  b = local.F{n + 1}(t) }}"
        for n in range(25)
    )
    text = f"""{HEADER} g (float[N] x) => (float[N] y) {{ y = local.F0(x) }}
        {" ".join(levels)} {head} F25 (a) => (b) {{ b = Neg(a) }}"""
    model = model_of(text)
    assert rewrite_dsl.optimize(model).model.ByteSize() <= model.ByteSize()


@pytest.mark.parametrize(
    ("count", "going", "left"),
    [
        (3, "Identity(c)", ["Mul"]),
        (9, "Less(i, two)", ["Mul"]),
        (5000, "Identity(c)", ["Loop", "Mul"]),
    ],
)
def test_a_short_loop_of_constants_is_folded(count, going, left):
    text = f"""(float[2] x) => (float[2] y, float[R,2] all)
        <int64 n = {{{count}}}, int64 two = {{2}}, bool go = {{1}}, float[2] k = {{1, 2}}> {{
        s, all = Loop(n, go, k) <body = b (int64 i, bool c, float[2] v)
            => (bool d, float[2] w, float[2] u) {{ d = {going}  w = Add(v, k)  u = Neg(v) }}>
        y = Mul(x, s) }}"""
    assert types(rewritten(text, DEFAULT).model.graph) == left
