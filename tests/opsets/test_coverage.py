"""The conversion steps against ONNX's schemas, its test suite and onnxruntime's kernels."""

import copy
import itertools
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import defs, numpy_helper
from onnx.reference import ReferenceEvaluator

from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.opsets import convert_opset
from rewrite_dsl.opsets.convert import NEWEST
from rewrite_dsl.opsets.upgrades import UPGRADES


def changes():
    schemas = [s for s in defs.get_all_schemas_with_history() if s.domain == ""]
    schemas.sort(key=lambda schema: (schema.name, schema.since_version))
    for old, new in itertools.pairwise(schemas):
        if old.name == new.name and new.since_version <= NEWEST:
            yield old, new


def test_every_change_that_is_more_than_an_addition_has_a_step():
    def breaks(old, new):
        before, after = old.attributes, new.attributes
        required = [name for name in after if after[name].required]
        return (
            new.deprecated
            or new.min_input > old.min_input
            or any(name not in before or not before[name].required for name in required)
            or any(
                name not in after
                or (formal.default_value.type and formal.default_value != after[name].default_value)
                for name, formal in before.items()
                if name != "consumed_inputs"
            )
        )

    found = {(new.name, new.since_version) for old, new in changes() if breaks(old, new)}
    assert found - UPGRADES.keys() == {("GRU", 3)}  # It corrected the spelling of a default.


def converted(model, opset):
    stored = open_model(model)
    try:
        convert_opset(stored, opset)
    except ModelError:
        return None
    result = stored.to_proto()
    onnx.checker.check_model(result)
    return result


def outputs(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def matches(actual, expected):
    return all(
        a.shape == e.shape and np.allclose(a, e, 2e-3, 2e-3, equal_nan=True)
        for a, e in zip(actual, expected, strict=True)
    )


@pytest.mark.slow
def test_onnx_s_own_cases_down_and_up_again():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    compared, wrong = 0, []
    for case in cases:
        inputs, expected = case.data_sets[0]
        arrays = [*inputs, *expected]
        is_plain = all(
            isinstance(a, np.ndarray | np.generic) and a.dtype.kind in "biuf" for a in arrays
        )
        is_random = any(word in case.name for word in ("bernoulli", "random", "training_dropout"))
        if not inputs or not is_plain or is_random or "expanded" in case.name:
            continue
        model = copy.deepcopy(case.model)  # other tests get the same cases
        graph = model.graph
        model.ir_version = max(model.ir_version, 4)
        for value, array in zip(graph.input[1:], inputs[1:], strict=True):
            graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
        del graph.input[1:]
        feed = {graph.input[0].name: np.asarray(inputs[0])}
        versions = [
            v for opset in (24, 21, 17, 13, 12, 11, 10, 8) if (v := converted(model, opset))
        ]
        if versions:
            versions += [v for opset in (11, 13, 18, 23) if (v := converted(versions[-1], opset))]
        verdicts = set()
        for version in versions:
            try:
                verdicts.add(matches(outputs(version, feed), expected))
            except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
                continue
            except Exception as error:
                # onnxruntime's Pad lacks the int32 axes that ONNX allows, so the reference runs it.
                has_no_kernel = "pad" in case.name and "Expected:int64 Actual:int32" in str(error)
                verdicts.add(
                    has_no_kernel and matches(ReferenceEvaluator(version).run(None, feed), expected)
                )
            compared += 1
        # Where onnxruntime fails a case at every opset, the conversion is not the cause.
        if len(verdicts) > 1:
            wrong.append(case.name)
    assert not wrong
    assert compared > 5000
