"""The built-in lowerings, beyond their text cases: odd operands, old opsets and whole models."""

import functools

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import helper, numpy_helper

import rewrite_dsl
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.targets.target import Without
from tests.support import ROOT, assert_equivalent, model_of, operators, session

load_rules = functools.cache(rewrite_dsl.load_rules)
TYPES = {"float16": np.float16, "float": np.float32, "double": np.float64}


def lowered(model):
    """The operator of the model's last node, taken out by the rules and not by its definition."""
    op = model.graph.node[-1].op_type
    rules = RuleSet(tuple(rule for rule in load_rules("default") if rule.stage == "lower"), ())
    result = rewrite_dsl.optimize(model, rules, target=Without(lambda node: node.op == op))
    assert op not in operators(result.model), result.report.declined
    return result.model


def random_equation(random, count):
    """An equation, with the shape of each operand."""
    sizes = {letter: int(random.integers(1, 4)) for letter in "aBcdE"}
    hidden = random.integers(1, 4, random.integers(0, 3)).tolist()
    terms, shapes = [], []
    for _ in range(count):
        letters = random.choice(list(sizes), random.integers(0, 5), replace=random.random() < 0.3)
        term, shape = list(letters), [sizes[letter] for letter in letters]
        for axis, letter in enumerate(term):
            if terms and term.count(letter) == 1 and random.random() < 0.15:
                shape[axis] = 1
        if random.random() < 0.3:
            at = random.integers(0, len(term) + 1)
            term[at:at], shape[at:at] = (
                ["..."],
                [size if random.random() < 0.8 else 1 for size in hidden],
            )
        terms.append(term)
        shapes.append(shape)
    used = sorted({label for term in terms for label in term})
    kept = [label for label in used if label == "..." or random.random() < 0.6]
    arrow = " -> " + "".join(random.permutation(kept)) if random.random() < 0.7 else ""
    return ", ".join(map("".join, terms)) + arrow, shapes


@pytest.mark.parametrize("count", [1, 2])
def test_any_equation_gives_what_numpy_does(count):
    random = np.random.default_rng(count)
    for round_ in range(60 * count):
        equation, shapes = random_equation(random, count)
        feed = {f"x{i}": random.standard_normal(s).astype("f") for i, s in enumerate(shapes)}
        want = np.einsum(equation.replace(" ", ""), *feed.values())
        has_diagonal = any(term.count(c) > 1 for term in equation.split(",") for c in "aBcdE")
        if round_ % 2 and not has_diagonal:
            shapes = [[f"n{i}_{axis}" for axis in range(len(s))] for i, s in enumerate(shapes)]
        inputs = [helper.make_tensor_value_info(n, 1, s) for n, s in zip(feed, shapes, strict=True)]
        node = helper.make_node("Einsum", list(feed), ["y"], equation=equation or " ")
        graph = helper.make_graph(
            [node], "g", inputs, [helper.make_tensor_value_info("y", 1, None)]
        )
        opset = helper.make_opsetid("", (12, 13, 18)[round_ % 3])
        model = helper.make_model(graph, opset_imports=[opset], ir_version=8)
        (have,) = session(lowered(model)).run(None, feed)
        assert have.shape == want.shape, equation
        np.testing.assert_allclose(have, want, 1e-4, 1e-4, err_msg=equation)


NODES = [
    (7, "Softmax <axis = 2> (x)"),
    (7, "LogSoftmax <axis = 2> (x)"),
    (7, "InstanceNormalization (x, c, c)"),
    (7, "BatchNormalization (x, c, c, c, c)"),
    (7, "LpNormalization <axis = 1> (x)"),
    (7, "LpNormalization <p = 1> (x)"),
    *((7, f"{op} (x)") for op in ("Elu", "Selu", "LeakyRelu", "HardSigmoid", "Relu", "Sigmoid")),
    *((7, f"{op} (x)") for op in ("Softplus", "Softsign", "Tanh")),
    (7, "PRelu (x, c)"),
    (9, "MeanVarianceNormalization <axes = [0, 2]> (x)"),
    (10, "ThresholdedRelu (x)"),
    (12, "Celu <alpha = 2.0> (x)"),
    (14, "HardSwish (x)"),
    (17, "LayerNormalization <axis = 1> (x, c, c)"),
    (18, "Mish (x)"),
    (20, 'Gelu <approximate = "tanh"> (x)'),
    (21, "GroupNormalization <num_groups = 2> (x, c, c)"),
    (23, "RMSNormalization (x, c)"),
]


@pytest.mark.parametrize(("first", "node"), NODES)
def test_from_the_first_opset_on(first, node):
    constants = "<float[4] c = {0.5, 1, 2, 3}>"
    for opset in (first, 11, 13, 18, 23):
        if opset >= first:
            text = f"(float[N,4,4] x) => (float[N,4,4] y) {constants} {{ y = {node} }}"
            model = model_of(text, opset)
            assert_equivalent(model, lowered(model))


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization (x, c)",
        "RMSNormalization (x, c)",
        "InstanceNormalization (x, c, c)",
        "LpNormalization (x)",
        "Softmax (x)",
        "LogSoftmax (x)",
        "Softplus (x)",
    ],
)
def test_half_precision_does_not_overflow(node):
    text = "({0}[1,2,2] x, {0}[2] c) => ({0}[1,2,2] y) {{ y = {1} }}"
    feed = {"x": np.array([[[3000, -2000], [500, 504]]], "e"), "c": np.array([1, 2], "e")}
    wide = {name: array.astype("f") for name, array in feed.items()}
    (want,) = session(model_of(text.format("float", node), 23)).run(None, wide)
    half = lowered(model_of(text.format("float16", node), 23))
    # onnxruntime widens half precision by itself, and the reference evaluator does not.
    (have,) = onnx.reference.ReferenceEvaluator(half).run(None, feed)
    np.testing.assert_allclose(have, want, 2e-3, 2e-3)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("opset", [23, 24, 25])
@pytest.mark.parametrize("kind", TYPES)
def test_a_row_with_no_key_gives_what_the_runtime_does(kind, opset, causal):
    model = model_of(
        f"({kind}[1,1,S,1] q, {kind}[1,1,T,1] k, {kind}[1,1,T,1] v, {kind}[S,T] m)"
        f" => ({kind}[1,1,S,1] y) {{ y = Attention <is_causal = {causal}> (q, k, v, m) }}",
        opset,
    )
    dtype = TYPES[kind]
    low = np.finfo(dtype).min
    rows = [[low, 0], [low, low], [-np.inf, -np.inf], [low, -np.inf], [np.nextafter(low, -low)] * 2]
    feed = {
        "q": np.zeros((1, 1, 5, 1), dtype),
        "k": np.ones((1, 1, 2, 1), dtype),
        "v": np.array([1, 2], dtype).reshape(1, 1, 2, 1),
        "m": np.array(rows, dtype),
    }
    assert_equivalent(model, lowered(model), [feed])


def test_a_large_causal_mask_is_not_stored():
    model = model_of(
        "(float[1,1,16384,2] q) => (float[1,1,16384,2] y)"
        " { y = Attention <is_causal = 1> (q, q, q) }",
        23,
    )
    assert rewrite_dsl.optimize(model, opset=17).model.ByteSize() < 1 << 20


def with_weights(text, opset, **shapes):
    model, random = model_of(text, opset), np.random.default_rng(0)
    for name, shape in shapes.items():
        array = random.uniform(0.5, 1, shape) if name == "var" else random.normal(0, 0.3, shape)
        model.graph.initializer.append(numpy_helper.from_array(array.astype("f"), name))
    return model


def test_a_residual_network_reaches_the_example_target():
    model = with_weights(
        """(float[N,3,8,8] x) => (float[N,5] y) {
          a = Conv <pads = [1, 1, 1, 1]> (x, w1)
          b = BatchNormalization (a, gain, bias, mean, var)
          c = Relu (b)
          d = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
          e = BatchNormalization (d, gain, bias, mean, var)
          f = Conv <pads = [1, 1, 1, 1]> (e, w2)
          g = Add (d, f)
          h = GlobalAveragePool (g)
          i = Flatten (h)
          j = Gemm <transB = 1> (i, w3, b3)
          y = Softmax (j)
        }""",
        17,
        **dict.fromkeys(("gain", "bias", "mean", "var"), 4),
        w1=(4, 3, 3, 3),
        w2=(4, 4, 3, 3),
        w3=(5, 4),
        b3=5,
    )
    rules = load_rules("default", ROOT / "examples/small_npu.rules")
    result = rewrite_dsl.optimize(model, rules, target="small-npu", strict=True)
    assert not {"BatchNormalization", "Gemm", "Softmax"} & set(operators(result.model))
    assert_equivalent(model, result.model)


@pytest.mark.parametrize("opset", [17, 13, 11])
def test_a_fused_decoder_layer_goes_down(opset):
    model = with_weights(
        """(float[B,S,8] x, float[B,S,2] cos, float[B,S,2] sin, float[B,1,P,4] past)
          => (float[B,S,8] y, float[B,1,T,4] keys, float[B,1,T,4] values) {
          n = RMSNormalization (x, gain)
          kv = MatMul (n, w)
          q = RotaryEmbedding <num_heads = 2> (n, cos, sin)
          k = RotaryEmbedding <num_heads = 1, interleaved = 1> (kv, cos, sin)
          a, keys, values = Attention <q_num_heads = 2, kv_num_heads = 1, is_causal = 1> (
            q, k, kv, "", past, past
          )
          l = LayerNormalization (a, gain, gain)
          y = Gelu (l)
        }""",
        23,
        gain=8,
        w=(8, 4),
    )
    result = rewrite_dsl.optimize(model, opset=opset).model
    assert result.opset_import[0].version == opset
    assert_equivalent(model, result)


@pytest.mark.parametrize(
    ("source", "text", "opset"),
    [
        # An attribute, a mix of types and a type that the older operator does not have.
        (14, "(float[N,6] x) => (float[N,2,3] y) <int64[1] at = {0}, int64[2] rest = {2, 3}> {"
         " s = Shape (x) n = Gather (s, at) t = Concat <axis = 0> (n, rest)"
         " y = Reshape <allowzero = 1> (x, t) }", 13),
        (15, "(float16[N,2] x) => (float16[N,2] y) <float[2] c = {1, 2}>"
         " { y = BatchNormalization (x, c, c, c, c) }", 13),
        (13, "(double[N,2] x, double[2,2] w) => (double[N,2] y) { y = Gemm (x, w) }", 9),
    ],
)  # fmt: skip
def test_what_the_converter_refuses_is_lowered(source, text, opset):
    model = model_of(text, source)
    result = rewrite_dsl.optimize(model, RuleSet(), opset=opset).model
    onnx.checker.check_model(result, full_check=True)
    x = np.array([[1, -2, 3, 4, 5, 6]])[
        :, : model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    ]
    feed = {
        info.name: (x if info.name == "x" else np.eye(2)).astype(
            helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        )
        for info in model.graph.input
    }
    (want,) = onnx.reference.ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(session(result).run(None, feed)[0], want, 2e-3, 2e-3)


def test_a_refusal_names_the_node_that_the_model_has():
    model = model_of('(float[2] x) => (float[2] y) { ["act"] y = Gelu (x) }', 20)
    with pytest.raises(rewrite_dsl.ModelError, match="Gelu node 'act', whose definition has a Erf"):
        rewrite_dsl.optimize(model, opset=8)


def test_the_guard_of_attention_does_not_hold_up_earlier_layers():
    model = model_of(
        """(float[N,4] x, float[4,4] w) => (float[N,4] y) <float zero = {0}> {
          a = Sigmoid (x)
          b = MatMul (a, w)
          c = Softmax (b)
          d = IsNaN (c)
          y = Where (d, zero, c)
        }"""
    )
    lacking = rewrite_dsl.parse_rules("target t extends onnx { lacks Softmax | Sigmoid }")
    result = rewrite_dsl.optimize(model, load_rules("default") + lacking, target="t", strict=True)
    assert_equivalent(model, result.model)


def test_a_float64_scale_of_a_float32_norm_keeps_its_digits():
    """onnxruntime has no kernel for this pair of types, so NumPy gives the right values."""
    model = model_of(
        "(float[1,2] x, double[2] w) => (double[1,2] y)"
        "{ y = SimplifiedLayerNormalization<epsilon=0.0>(x, w) }"
    )
    feed = {"x": np.float32([[2, -2]]), "w": np.float64([1 + 2**-40, 1e60])}
    (got,) = session(lowered(model)).run(None, feed)
    np.testing.assert_allclose(got, [feed["w"] * [1, -1]], rtol=1e-15)


@pytest.mark.slow
def test_minilm_reaches_the_example_target_and_older_opsets():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 2000, (3, 9))
    mask = (np.arange(9) < np.array([[9], [4], [0]])).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    (want,) = session(onnx.load(path)).run(None, feed)
    fused = rewrite_dsl.optimize(path, opset=23)
    assert fused.report.after["Attention"] == 6
    rules = load_rules("default", ROOT / "examples/small_npu.rules")
    runs = [(source, {"target": "small-npu", "strict": True}) for source in (path, fused)]
    for source, options in [*runs, *((fused, {"opset": opset}) for opset in (17, 13, 11))]:
        result = rewrite_dsl.optimize(source, rules, **options)
        np.testing.assert_allclose(session(result.model).run(None, feed)[0], want, 1e-4, 1e-4)


def packed_decoder(accuracy_level):
    """The nodes of onnxruntime-genai's Llama in 4 bits, with two caches and a tied embedding."""
    attend = "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>"
    product = f"MatMulNBits<K = 32, N = 32, block_size = 32, accuracy_level = {accuracy_level}>"
    model = with_weights(
        f"""(int64[B,S] ids, int64[B,T] mask, float[B,1,P,8] k0, float[B,1,P,8] v0,
          float[B,1,P,8] k1, float[B,1,P,8] v1) => (float[B,S,32] y, float[B,1,T,8] keys0,
          float[B,1,T,8] values0, float[B,1,T,8] keys1, float[B,1,T,8] values1)
          <int64[1] axis = {{1}}, int64 one = {{1}}, int64[2] flat = {{32, 16}}> {{
          seen = ReduceSum(mask, axis)  last = Sub(seen, one)  lasts = Cast<to = 6>(last)
          sizes = Shape(mask)  length = Gather(sizes, one)  total = Cast<to = 6>(length)
          table = Reshape(w, flat)
          x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, steps)
          a, keys0, values0 = {attend}(x, "", "", k0, v0, lasts, total)
          b, keys1, values1 = {attend}(x, "", "", k1, v1, lasts, total)
          c = Concat<axis = 2>(a, b)
          n = com.microsoft.SkipSimplifiedLayerNormalization(x, c, gain)
          y = com.microsoft.{product}(n, w, steps) }}""",
        21,
        steps=(32, 1),
        gain=32,
    )
    codes = np.random.default_rng(0).integers(0, 256, (32, 1, 16), np.uint8)
    model.graph.initializer.append(numpy_helper.from_array(codes, "w"))
    return model


def test_a_decoder_in_four_bits_comes_out_standard():
    model, random = packed_decoder(0), np.random.default_rng(0)
    lowered = rewrite_dsl.optimize(model, strict=True).model
    assert [entry.domain for entry in lowered.opset_import] == [""]

    def feed(tokens, *caches):
        given = {"ids": random.integers(0, 32, (1, tokens))}
        given["mask"] = np.ones((1, tokens + caches[0]), np.int64)
        sizes = zip(("k0", "v0", "k1", "v1"), np.repeat(caches, 2), strict=True)
        return given | {name: random.normal(0, 1, (1, 1, n, 8)).astype("f") for name, n in sizes}

    assert_equivalent(model, lowered, [feed(3, 0, 0), feed(1, 4, 4), feed(1, 4, 7), feed(1, 4, 5)])


@pytest.mark.slow
def test_a_check_allows_for_a_kernel_that_was_asked_to_round():
    assert rewrite_dsl.optimize(packed_decoder(4), strict=True).check().verdict != "different"
