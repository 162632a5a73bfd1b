"""What is inferred agrees with what onnxruntime computes."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from onnx import helper, numpy_helper

from rewrite_dsl.analysis import dims
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.graph.storage import open_model
from tests.drawn_graphs import graphs, seeded
from tests.support import session

_DERIVED = {
    "min": min,
    "floordiv": lambda sizes: sizes[0] // sizes[1],
    "broadcast": lambda sizes: np.broadcast_shapes(*((size,) for size in sizes))[0],
}


def evaluate(size, symbols):
    def of(atom):
        if isinstance(atom, dims.Symbol):
            return symbols[atom]
        return _DERIVED[atom.function]([evaluate(part, symbols) for part in atom.arguments])

    if isinstance(size, int):
        return size
    return sum(factor * math.prod(map(of, atoms)) for atoms, factor in size.terms.items())


def check_facts(model, runs):
    """A symbol takes its value from the first shape that has it. Returns how many were compared."""
    graph = analyse(open_model(model)).graph.main
    values = [*graph.inputs, *(v for node in graph.all_nodes() for v in node.outputs if v)]
    compared = 0
    for run in runs:
        symbols = {}
        has_empty = any(array.size == 0 for array in run.values())
        for value in (value for value in values if value.name in run):
            array, where = run[value.name], f"{value.name} of {value.producer}"
            assert value.dtype in (0, helper.np_dtype_to_tensor_dtype(array.dtype)), where
            if value.shape is None:
                continue
            assert len(value.shape) == array.ndim, where
            for size, observed in zip(value.shape, array.shape, strict=True):
                if isinstance(atom := dims.as_atom(size), dims.Symbol):
                    symbols.setdefault(atom, observed)
            if value.doubtful and has_empty:
                continue
            assert tuple(evaluate(size, symbols) for size in value.shape) == array.shape, where
            if value.elements is not None:
                for element, observed in zip(value.elements, array.ravel(), strict=True):
                    assert element is None or evaluate(element, symbols) == observed, where
            compared += 1
    return compared


@settings(seeded, max_examples=60)
@given(graphs(steps=20, shapes_only=True))
def test_random_shape_arithmetic(graph):
    assert check_facts(graph.model, graph.runs)


@pytest.mark.slow
@settings(seeded, max_examples=1000)
@given(graphs(steps=20, shapes_only=True))
def test_much_random_shape_arithmetic(graph):
    assert check_facts(graph.model, graph.runs)


@settings(seeded, max_examples=60)
@given(graphs(shapes_only=True, opaque=True))
def test_random_loops_branches_sequences_and_vendor_operators(graph):
    assert check_facts(graph.with_false_shapes(), graph.runs)


def variants(case):
    """The case without its output shapes: as it is, with symbolic sizes, and with constants."""
    arrays = dict(zip((i.name for i in case.model.graph.input), case.data_sets[0][0], strict=True))
    for form in ("static", "symbolic", "constant"):
        model = type(case.model).FromString(case.model.SerializeToString())
        graph = model.graph
        del graph.value_info[:]
        for output in graph.output:
            output.ClearField("type")
        for item in graph.input if form == "symbolic" else ():
            for axis, size in enumerate(item.type.tensor_type.shape.dim):
                size.dim_param = f"{item.name}{axis}"
        for item in list(graph.input[1:]) if form == "constant" else ():
            graph.initializer.append(numpy_helper.from_array(arrays[item.name], item.name))
            graph.input.remove(item)
        yield form, model, {item.name: arrays[item.name] for item in graph.input}


@pytest.mark.slow
def test_onnx_node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    compared, wrong = 0, []
    for case in cases:
        given, expected = case.data_sets[0]
        if not all(isinstance(item, np.ndarray | np.generic) for item in (*given, *expected)):
            continue
        case.data_sets[0] = ([np.asarray(item) for item in given], expected)
        for form, model, feed in variants(case):
            try:
                observed = session(model).run(None, feed)
            except Exception:  # onnxruntime lacks the operator, so ONNX's own answer serves
                observed = expected
            names = [output.name for output in model.graph.output]
            results = {
                name: np.zeros(np.shape(seen), want.dtype) if seen.dtype != want.dtype else seen
                for name, seen, want in zip(names, observed, expected, strict=True)
            }
            try:
                compared += check_facts(model, [feed | results]) - len(feed)
            except AssertionError as error:
                wrong.append(f"{case.name}, {form}: {error}")
            except KeyError:  # a size rests on an inner value, which was not observed
                continue
    assert not wrong
    assert compared > 3000
