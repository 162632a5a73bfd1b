"""Runs an operator's meaning on numbers, to compare it with what the operator really gives."""

import contextlib
import math
from collections import Counter

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rewrite_dsl.analysis import operands
from rewrite_dsl.operators import dtypes, schemas, traits
from rewrite_dsl.proof.algebra import element_types, logic
from rewrite_dsl.proof.algebra.terms import NoFormulaError, store
from rewrite_dsl.proof.search import built_in_meanings
from rewrite_dsl.proof.symbolic import builtins, nodes, values
from rewrite_dsl.proof.symbolic.case import DeadEnd, Fault, ProofCase

SAMPLES = 6
MOST_ELEMENTS = 64


class NotCovered(Exception):
    pass


def tensor(array):
    if isinstance(array, list):
        return [tensor(part) for part in array]
    array = np.asarray(array)
    dtype = dtypes.from_numpy(array.dtype) if array.dtype.kind not in "OUS" else 0
    if dtype not in element_types.COVERED or not np.isfinite(array.astype(float)).all():
        raise NotCovered
    numbers = array.astype(float if dtype in dtypes.FLOATING else object)

    def read(position):
        # What lies outside is read only to be left out.
        if not all(0 <= at < size for at, size in zip(position, array.shape, strict=True)):
            return 0
        return (float if dtype in dtypes.FLOATING else int)(numbers[tuple(map(int, position))])

    return values.Tensor(dtype, list(array.shape), read)


def attribute_value(attribute):
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [word.decode() for word in value]
    if isinstance(value, TensorProto):
        return tensor(numpy_helper.to_array(value))
    return value.decode() if isinstance(value, bytes) else value


def name_of(node):
    return f"{node.domain}.{node.op_type}".lstrip(".")


def apply(node, opset, inputs, meanings):
    op = name_of(node)
    schema = schemas.schema_at(op, opset)
    is_older = op in traits.FLATTENING and opset < traits.FLATTENING_UNTIL
    if op not in meanings or schema is None or is_older or operands.implied_names(schema):
        raise NotCovered
    store.clear()
    case = ProofCase(meanings)
    case.is_concrete = True
    case.assume(logic.equal(builtins.opset(), opset))
    newest = {old: new for new, old in schema.stored_names.items()}
    given = {newest.get(a.name, a.name): attribute_value(a) for a in node.attribute}
    run = []
    for index, array in enumerate(inputs):
        slot = schema.input_slot(index)
        if array is not None and slot.variadic:
            run.append(tensor(array))
        elif array is not None:
            given[slot.name] = tensor(array)
    count = max(index for index, name in enumerate(node.output) if name) + 1
    operator = nodes.operator_of(case, op, None)
    return case, nodes.apply(case, operator, given, run, count, is_new=False).outputs


def difference(case, found, expected, tally):
    if isinstance(expected, list):
        found = values.members(case, found)
        if len(found) != len(expected):
            return f"{len(found)} members, not {len(expected)}"
        tally.update(["shapes", "values"])  # its length
        pairs = zip(found, expected, strict=True)
        return next(filter(None, (difference(case, *pair, tally) for pair in pairs)), None)
    expected = np.asarray(expected)
    form = values.dtype_of(case, found), values.shape_of(case, found)
    if form != (dtypes.from_numpy(expected.dtype), list(expected.shape)):
        return f"type and shape {form}, not {expected.dtype}{list(expected.shape)}"
    finite = np.abs(expected.astype(float))[np.isfinite(expected.astype(float))]
    epsilon = dtypes.epsilon(form[0])
    allowed = max(32 * epsilon, 1e-4) * (1 + finite.max(initial=0)) if epsilon else 0
    for flat in np.random.default_rng(0).permutation(expected.size)[:SAMPLES]:
        at = [int(i) for i in np.unravel_index(flat, expected.shape)]
        try:
            value, needs = case.noting(lambda at=at: values.element(case, found, at), closed=True)
        except NoFormulaError:
            continue
        wanted = expected[tuple(at)].item()
        if all(need for need, _ in needs) and math.isfinite(wanted) and math.isfinite(value):
            tally["values"] += 1
            if abs(value - wanted) > allowed:
                return f"{float(value)} at {at}, not {wanted}"
    tally["shapes"] += 1
    return None


def disagreement(node, opset, inputs, outputs, meanings=None, tally=None):
    """How the meaning differs from these outputs of the node, if it does. Raises `NotCovered`.

    `tally` counts the valid nodes, the shapes and the values that were compared.
    """
    tally = Counter() if tally is None else tally
    try:
        case, results = apply(node, opset, inputs, meanings or built_in_meanings())
        pairs = [pair for pair in zip(results, outputs, strict=False) if pair[1] is not None]
        found = next(filter(None, (difference(case, *pair, tally) for pair in pairs)), None)
        tally["nodes"] += 1
        return found
    except NoFormulaError as error:
        tally["nodes"] += "unspecified" in str(error)  # it is valid, and has some size
        raise NotCovered from None
    except (DeadEnd, Fault):
        return "its meaning says that it is not valid"


def computed(node, opset, inputs):
    """The node's outputs by its meaning, masked where it says no number. Raises `NotCovered`."""

    def number(case, result, at):
        with contextlib.suppress(NoFormulaError, OverflowError):
            value, needs = case.noting(lambda: values.element(case, result, at), closed=True)
            if all(need for need, _ in needs):  # A quotient by zero is not defined.
                return value
        return None

    def array(case, result):
        if not isinstance(result, values.Tensor):
            raise NotCovered  # a sequence
        dtype, shape = values.dtype_of(case, result), values.shape_of(case, result)
        if dtype not in dtypes.NUMERIC:
            raise NotCovered
        plain = float if dtype in dtypes.FLOATING else int
        found = np.ma.masked_all(shape, dtypes.to_numpy(dtype))
        for at in np.ndindex(*shape) if found.size <= MOST_ELEMENTS else ():
            if (value := number(case, result, list(at))) is not None:
                found[at] = np.array(plain(value)).astype(found.dtype)
        return found

    try:
        case, results = apply(node, opset, inputs, built_in_meanings())
        return [array(case, result) for result in results]
    except NoFormulaError:
        raise NotCovered from None
