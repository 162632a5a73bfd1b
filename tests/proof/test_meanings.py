"""A proof is only as good as the meanings, so each is run against what its operator gives."""

import contextlib
import warnings
from collections import Counter, defaultdict

import hypothesis
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import rewrite_dsl
from rewrite_dsl.authoring.reach import as_declared
from rewrite_dsl.equivalence import excuses
from rewrite_dsl.operators import schemas, traits
from rewrite_dsl.proof.search import built_in_meanings
from rewrite_dsl.runtime import sessions
from rewrite_dsl.testing import models
from tests.proof.running import NotCovered, disagreement, name_of
from tests.proof.samples import SAMPLES, sample_model

# ONNX's own case divides by the part of a window that sticks out of the padding. onnxruntime's
# kernel and the operator's description do not. The other case quantizes a tie, which falls to one
# side in float32 and to the other in float64.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_dynamicquantizelinear",
}
ON_STRINGS = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
CONTROL_FLOW = {"If", "Loop", "Scan", "SequenceMap"}
# Their meanings say no element.
UNSPECIFIED = {
    *"BitCast DeformConv DequantizePacked Det GRU GridSample HammingWindow ImageDecoder".split(),
    *"LSTM LinearAttention MaxRoiPool MaxUnpool MelWeightMatrix NonMaxSuppression Pack".split(),
    *"RNN RoiAlign TfIdfVectorizer Unique Unpack".split(),
    *"BitShift BitwiseAnd BitwiseOr BitwiseXor".split(),
    *"com.microsoft.MatMulNBits com.microsoft.QLinearSoftmax".split(),
}
RULES = [members[0] for members in as_declared(rewrite_dsl.load_rules("default"))]


def test_a_wrong_meaning_is_noticed():
    node = helper.make_node("Sub", ["a", "b"], ["y"])
    a, b = np.float32([[1, 2]]), np.float32([[3], [5]])
    wrong = rewrite_dsl.parse_rules("meaning Sub(a, b) = [v - u for u, v in meeting(a, b)]")
    assert disagreement(node, 18, [a, b], [a - b]) is None
    assert "not" in disagreement(node, 18, [a, b], [a - b], wrong.meanings)
    assert "shape" in disagreement(node, 18, [a, b], [a])
    assert "not valid" in disagreement(node, 18, [a, np.float32([1, 2, 3])], [a])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("kj, ji", [(2, 3), (3, 1)]),
        ("...ij,...jk", [(2, 1, 1, 3), (2, 3, 2)]),
        ("i...j->j...i", [(2, 3, 1, 2)]),
        ("iij->j", [(2, 2, 3)]),
        (",i,i->", [(), (3,), (3,)]),
    ],
)
def test_the_meaning_of_einsum_reads_an_equation_as_numpy_does(equation, shapes):
    inputs = [np.arange(1, 1 + np.prod(shape), dtype="f4").reshape(shape) for shape in shapes]
    node = helper.make_node("Einsum", "abc"[: len(inputs)], ["y"], equation=equation)
    assert disagreement(node, 18, inputs, [np.asarray(np.einsum(equation, *inputs))]) is None


def test_every_standard_operator_has_a_meaning():
    standard = {name for name in schemas.operator_names() if "." not in name}
    lacking = {name for name in standard - built_in_meanings().keys() if schemas.versions(name)}
    assert lacking - traits.RANDOM == ON_STRINGS | CONTROL_FLOW


def run_samples(tallies):
    for index, text in enumerate(SAMPLES):
        model, inputs = sample_model(text, np.random.default_rng(index))
        (node,) = model.graph.node
        given = [inputs.get(name) for name in node.input]
        results = iter(sessions.load(model)(inputs))
        outputs = [next(results) if name else None for name in node.output]
        opset, tally = model.opset_import[0].version, tallies[name_of(node)]
        assert disagreement(node, opset, given, outputs, tally=tally) is None, text


def test_against_onnxruntime_on_samples():
    tallies = defaultdict(Counter)
    run_samples(tallies)
    assert all(tally["shapes"] for tally in tallies.values())


@pytest.mark.slow
def test_onnx_s_node_cases_and_the_samples_cover_every_meaning():
    from onnx.backend.test.case.node import collect_testcases

    def by_name(infos, arrays):
        plain = (numpy_helper.to_array(a) if isinstance(a, TensorProto) else a for a in arrays)
        return dict(zip((info.name for info in infos), plain, strict=True))

    with warnings.catch_warnings(action="ignore"):
        cases = [c for c in collect_testcases() if len(c.model.graph.node) == 1]
    tallies, wrong = defaultdict(Counter), {}
    for case in cases:
        graph, (given, expected) = case.model.graph, case.data_sets[0]
        values = by_name(graph.input, given) | by_name(graph.output, expected)
        opset = next((item.version for item in case.model.opset_import if not item.domain), 0)
        (node,) = graph.node
        operands = ([values.get(name) for name in names] for names in (node.input, node.output))
        with contextlib.suppress(NotCovered):
            if found := disagreement(node, opset, *operands, tally=tallies[name_of(node)]):
                wrong[case.name] = found
    assert wrong.keys() == DISPUTED, wrong
    run_samples(tallies)
    assert [op for op in built_in_meanings() if not tallies[op]["nodes"]] == []
    assert {op for op in built_in_meanings() if not tallies[op]["values"]} == UNSPECIFIED
    assert sum(tally["nodes"] for tally in tallies.values()) > 1000


def kernel_ignores_causality(node, opset, inputs):
    """onnxruntime lets one query after a cache see every new key, so ONNX's reference judges."""
    if node.domain or node.op_type != "Attention" or opset > 24:
        return False
    is_causal = any(a.name == "is_causal" and a.i for a in node.attribute)
    has_cache = any(array is not None for array in inputs[4:5])
    return is_causal and has_cache and inputs[0].shape[-2] == 1 < inputs[1].shape[-2]


def disagreements(model, inputs):
    """Of each node, on the values that onnxruntime gives its operands."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    graph = exposed.graph
    inner = {name for node in graph.node for name in node.output if name}
    graph.output.extend(
        onnx.ValueInfoProto(name=n) for n in sorted(inner - {o.name for o in graph.output})
    )
    try:
        results = sessions.load(exposed)(inputs)
    except sessions.RunFailure:
        return
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values |= inputs | dict(zip((info.name for info in graph.output), results, strict=True))
    opset = model.opset_import[0].version
    for node in graph.node:
        operands = [[values.get(name) for name in names] for names in (node.input, node.output)]
        arrays = [a for a in operands[0] if isinstance(a, np.ndarray)]
        # Kernels differ from the reals where numbers are extreme, and many mishandle empty tensors.
        is_mild = all(
            a.size and a.dtype.kind in "biuf" and abs(a * 1.0).max() < 100 for a in arrays
        )
        if is_mild and all(a.dtype != np.float16 for a in arrays):
            with contextlib.suppress(NotCovered):
                if kernel_ignores_causality(node, opset, operands[0]):
                    operands[1] = sessions.run_node(
                        node, opset, operands[0], sessions.load_reference
                    )
                found = disagreement(node, opset, *operands)
                if found and not excuses.faulty_kernel(model, inputs):
                    yield f"{name_of(node)} gives {found} in\n{onnx.printer.to_text(model)}"


@pytest.mark.slow
@pytest.mark.parametrize("start", range(8))
def test_against_onnxruntime_on_generated_models(start):
    wrong, tried = [], []
    for rule in RULES[start::8]:

        @hypothesis.settings(
            max_examples=3,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(
            example=models(rule), rules=hypothesis.strategies.just(rewrite_dsl.RuleSet((rule,)))
        )
        def check(example, rules):
            rewritten = rewrite_dsl.optimize(
                example.model, rules, target=example.target, max_rewrites=1
            )
            tried.append(example)
            if all(array.size for array in example.inputs.values()):
                for model in (example.model, rewritten.model):
                    wrong.extend(disagreements(model, example.inputs))

        with contextlib.suppress(hypothesis.errors.Unsatisfiable), np.errstate(all="ignore"):
            check()
    assert len(tried) > len(RULES) // 8
    assert not wrong, "\n".join(wrong)
