"""Opens and runs models: on onnxruntime, and on ONNX's reference evaluator behind the same call."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import onnx
from numpy import asarray
from numpy.typing import NDArray
from onnx import checker, helper, shape_inference

from rewrite_dsl.operators import dtypes
from rewrite_dsl.operators.targets import imported_version
from rewrite_dsl.runtime import crashes

Array = NDArray[Any]
Feed = Mapping[str, Array]
Runner = Callable[[Feed], list[Array]]
Loader = Callable[[onnx.ModelProto], Runner]

UNNAMED = "unnamed#"  # begins a name that a node was given only so that errors can point to it
_NODE = re.compile(r"Name:'(.*?)' Status Message|Node \((.*?)\) Op")
_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned while running "
    # A C++ source location, then the function's signature or its bare name.
    r"|\S+\.(?:cc|h|cpp):\d+ "
    r"(?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])?(?= )"
    r"|\S+) "
)


class RunFailure(Exception):
    """A model did not load or run. `node` names the node that failed, if that is known."""

    def __init__(self, message: str, node: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.node, self.reason = node, reason or message


class NoKernel(RunFailure):
    """The model is valid, but onnxruntime lacks an operator for its types."""


class Crash(RunFailure):
    """This model took a process down with it, or hung, or is known to."""


class CrashGuard:
    """Hears of each model before it is loaded or run, and may raise `Crash` instead."""

    def entering(self, model: bytes) -> None:
        pass

    def next_case(self) -> None:
        pass


watch = CrashGuard()


def load_onnxruntime() -> Any:
    """Late, as it is slow to import and rewriting does without it."""
    import onnxruntime

    return onnxruntime


def is_before(release: str) -> bool:
    """Whether the installed onnxruntime is older."""
    texts = load_onnxruntime().__version__, release
    ours, theirs = ([int(n) for n in re.findall(r"\d+", text)] for text in texts)
    return ours < theirs


def open_session(
    model: bytes | str,
    *,
    large: bool = False,
    optimised: bool = False,
    trace: str = "",
    timed: bool = False,
    threads: int = 1,
) -> Any:
    """A `large` model gets every core. `trace` begins the name of a file of the nodes that run.

    A `timed` session has onnxruntime's defaults on so many `threads`, whatever else is asked for.
    """
    options = _options(large, optimised, trace, threads * timed)
    try:
        session = load_onnxruntime().InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=0
        )
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise _failure(error) from None
    session._model_bytes = None  # a second copy of the weights, kept only to change providers
    return session


@cache
def _options(large: bool, optimised: bool, trace: str, timed_threads: int) -> Any:
    ort = load_onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if timed_threads:
        options.intra_op_num_threads = timed_threads
        # Or its threads would take cores from the session whose turn comes next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options
    # Sessions take turns: none may keep memory or a core while it waits.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if trace:
        options.enable_profiling, options.profile_file_prefix = True, trace
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not large:
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False
    elif not optimised:
        # Nodes then run in the file's order, so the one that fails says how far a run got.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    return options


def run_session(session: Any, feed: Feed) -> list[Any]:
    try:
        return list(session.run(None, dict(feed)))
    except Exception as error:
        raise _failure(error) from None


def load(model: onnx.ModelProto, *, optimised: bool = False) -> Runner:
    """An `optimised` model is first rewritten by onnxruntime, as it is for users by default."""
    data = model.SerializeToString()
    mark = data + b"optimised" * optimised  # a crash of one session says nothing of the other
    fragile = [node for node in model.graph.node if node.op_type in crashes.OPERATORS]
    constants = {tensor.name for tensor in model.graph.initializer}
    constants.update(node.output[0] for node in model.graph.node if node.op_type == "Constant")

    def enter(feed: Feed) -> None:
        if crash := crashes.known_crash(fragile, crashes.Surroundings(feed, constants), is_before):
            raise Crash(crash)
        watch.entering(mark)

    enter({})
    session = open_session(data, optimised=optimised)

    def run(feed: Feed) -> list[Array]:
        enter(feed)
        return [_result(output) for output in run_session(session, feed)]

    return run


def invalidity(model: onnx.ModelProto) -> str:
    """Why ONNX's checker refuses the model, or nothing. Its inference can crash too."""
    data = model.SerializeToString()
    try:
        watch.entering(data)
        checker.check_model(data, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError, Crash, ValueError) as error:
        return " ".join(str(error).split())
    return ""


def load_reference(model: onnx.ModelProto) -> Runner:
    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(model)
    except Exception as error:
        raise NoKernel(str(_failure(error))) from None

    def run(feed: Feed) -> list[Array]:
        try:
            return [_result(output) for output in evaluator.run(None, dict(feed))]
        except Exception as error:
            raise RunFailure(str(_failure(error))) from None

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
    text = " ".join(str(error).split())[:2000]
    node = "".join([("",), *_NODE.findall(text)][-1])
    message = reason = _CLUTTER.sub("", text.rpartition("Status Message: ")[2])[:600]
    if operators := re.findall(r"while running (\S+) node", text):
        name = f" `{node}`" if node and not node.startswith(UNNAMED) else ""
        message = f"{operators[-1]} node{name}: {reason}"
    return (NoKernel if "NOT_IMPLEMENTED" in text else RunFailure)(message, node, reason)


def new_model(
    graph: onnx.GraphProto, opset: int, functions: Sequence[onnx.FunctionProto] = ()
) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    domains = sorted({node.domain for node in graph.node} - {""})
    imports += [helper.make_opsetid(domain, imported_version(domain)) for domain in domains]
    version = max(8, helper.find_min_ir_version_for(imports[:1]))
    return onnx.ModelProto(
        ir_version=version, opset_import=imports, graph=graph, functions=functions
    )


def run_node(
    node: onnx.NodeProto,
    opset: int,
    inputs: Sequence[Array | None],
    loader: Loader = load,
) -> list[Array]:
    """The outputs of one node. Its session is kept, and serves inputs of any shape."""
    if crashes.gives_vendor_nothing(node, inputs):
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
