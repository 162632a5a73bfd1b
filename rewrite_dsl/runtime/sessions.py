"""onnxruntime with its optimisations off, and ONNX's reference evaluator behind the same call."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import onnx
import onnxruntime
from numpy import asarray
from numpy.typing import NDArray
from onnx import helper
from onnx.reference import ReferenceEvaluator

from rewrite_dsl.operators import dtypes, schemas

Array = NDArray[Any]
Feed = Mapping[str, Array]
Runner = Callable[[Feed], list[Array]]
Loader = Callable[[onnx.ModelProto], Runner]

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads = _OPTIONS.inter_op_num_threads = 1
_OPTIONS.enable_cpu_mem_arena = _OPTIONS.enable_mem_pattern = False
_OPTIONS.log_severity_level = 4
# These crash, or read stray memory, on an operand that is empty from this axis on.
_FRAGILE = {"ConvInteger": 1, "ConvTranspose": 1, "Einsum": 0, "QLinearConv": 1}
# The runtime's messages begin with a place in its own source, and a C++ signature.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:.*?\) (?:const )?)?(?:\[with .*?\] )?"
)


class RunFailure(Exception):
    """A model did not load or run."""


class NoKernel(RunFailure):
    """The model is valid, but onnxruntime lacks an operator for its types."""


class Crash(RunFailure):
    """This model took an earlier process down with it."""


class Watch:
    """Hears of each model before it is loaded or run, and may raise `Crash` instead."""

    def entering(self, model: bytes) -> None:
        pass

    def next_case(self) -> None:
        pass


watch = Watch()


def load(model: onnx.ModelProto) -> Runner:
    data = model.SerializeToString()
    watch.entering(data)
    try:
        session = onnxruntime.InferenceSession(data, _OPTIONS, ["CPUExecutionProvider"])
    except Exception as error:
        raise _failure(error) from None

    fragile = [node.op_type for node in model.graph.node if node.op_type in _FRAGILE]

    def run(feed: Feed) -> list[Array]:
        for op in fragile:
            if any(0 in getattr(array, "shape", ())[_FRAGILE[op] :] for array in feed.values()):
                raise RunFailure(f"onnxruntime's {op} is not safe on an empty operand")
        watch.entering(data)
        try:
            return [_result(output) for output in session.run(None, dict(feed))]
        except Exception as error:
            raise _failure(error) from None

    return run


def load_reference(model: onnx.ModelProto) -> Runner:
    try:
        evaluator = ReferenceEvaluator(model)
    except Exception as error:
        raise NoKernel(_brief(error)) from None

    def run(feed: Feed) -> list[Array]:
        try:
            return [_result(output) for output in evaluator.run(None, dict(feed))]
        except Exception as error:
            raise RunFailure(_brief(error)) from None

    return run


def _result(output: Any) -> Any:
    """A sequence stays a list."""
    return [*map(asarray, output)] if isinstance(output, list) else asarray(output)


def element_type(value: Array | list[Array]) -> int:
    """An empty sequence does not tell its type, and counts as float32."""
    if isinstance(value, list):
        return element_type(value[0]) if value else dtypes.FLOAT32
    return dtypes.from_numpy(value.dtype)


def _failure(error: Exception) -> RunFailure:
    return (NoKernel if "NOT_IMPLEMENTED" in str(error) else RunFailure)(_brief(error))


def _brief(error: Exception) -> str:
    return " ".join(_NOISE.sub("", str(error)).split())[:400]


def new_model(
    graph: onnx.GraphProto, opset: int, functions: Sequence[onnx.FunctionProto] = ()
) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    imports += [helper.make_opsetid(d, 1) for d in sorted({n.domain for n in graph.node} - {""})]
    version = max(8, helper.find_min_ir_version_for(imports[:1]))
    return onnx.ModelProto(
        ir_version=version, opset_import=imports, graph=graph, functions=functions
    )


def starves(node: onnx.NodeProto, inputs: Sequence[Array | None]) -> bool:
    """Whether a vendor's operator gets an empty tensor, other than an empty cache.

    Nothing says what it should make of one, and some divide by its size and kill the process.
    """
    signature = node.domain and schemas.signature(f"{node.domain}.{node.op_type}")
    pairs = zip(signature.inputs if signature else (), inputs, strict=False)
    return any(x is not None and not x.size and not name.startswith("past") for name, x in pairs)


def run_node(
    node: onnx.NodeProto,
    opset: int,
    inputs: Sequence[Array | None],
    loader: Loader = load,
) -> list[Array]:
    """The outputs of one node. Its session is kept, and serves inputs of any shape."""
    if starves(node, inputs):
        raise RunFailure(f"{node.op_type} gets an empty tensor")
    bare = onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
    bare.output.extend(f"y{i}" if name else "" for i, name in enumerate(node.output))
    types = tuple((0 if x is None else element_type(x), isinstance(x, list)) for x in inputs)
    runner = _node_runner(bare.SerializeToString(), opset, types, loader)
    if isinstance(runner, RunFailure):
        raise type(runner)(*runner.args)
    return runner({f"x{i}": array for i, array in enumerate(inputs) if array is not None})


@lru_cache(maxsize=512)
def _node_runner(
    data: bytes, opset: int, types: tuple[tuple[int, bool], ...], loader: Loader
) -> Runner | RunFailure:
    node = onnx.NodeProto.FromString(data)
    node.input.extend(f"x{i}" if dtype else "" for i, (dtype, _) in enumerate(types))
    declare = helper.make_tensor_value_info, helper.make_tensor_sequence_value_info
    inputs = [declare[is_list](f"x{i}", t, None) for i, (t, is_list) in enumerate(types) if t]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    try:
        return loader(new_model(helper.make_graph([node], "node", inputs, outputs), opset))
    except RunFailure as failure:
        return failure
