"""What the installed onnxruntime lacks or gets wrong, if it is older than the shipped table's.

Only what runs models may ask: rewriting goes by the shipped table, whatever is installed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from onnx import NodeProto, TensorProto, helper

from rewrite_dsl.operators import kernels, releases, schemas, targets
from rewrite_dsl.operators.traits import operator_of
from rewrite_dsl.runtime import sessions
from rewrite_dsl.targets.target import Target

# How onnxruntime refuses a model, when a later release may take it.
_TOO_NEW = re.compile(r"Unsupported model IR version|Current official support for domain")
_NO_OPERATOR = re.compile(
    r"Could not find an implementation|com\.microsoft:\S+ is not a registered"
    r"|Unrecognized attribute|has (?:in|out)put size \d+ not in range"
)


def version() -> str:
    return str(sessions.load_onnxruntime().__version__)


def missing() -> str:
    """Why onnxruntime cannot be used, or nothing."""
    try:
        sessions.load_onnxruntime()
    except ImportError as error:
        return str(error)
    return ""


def name() -> str:
    return f"onnxruntime {version()}"


def is_outdated() -> bool:
    """Whether the engine may write what this onnxruntime cannot run, or runs wrongly."""
    return sessions.is_before(schemas.runtime_table()["onnxruntime"])


def is_too_old_for(refusal: str) -> bool:
    """Whether this message of onnxruntime's tells of its own age, and not of a bad model."""
    return bool(_TOO_NEW.search(refusal) or (is_outdated() and _NO_OPERATOR.search(refusal)))


def known_fault(nodes: Iterable[NodeProto]) -> str:
    """A silent fault that one of these nodes may meet, and that no second evaluator can show."""
    widest = Target(targets.WIDEST)
    for node in nodes:
        what = "overloads of a function" if node.overload else node.op_type
        points = [releases.OVERLOADS] if node.overload else widest.turning_points(operator_of(node))
        mended = ".".join(map(str, points[0])) if points else ""
        if mended and sessions.is_before(mended):
            return f"{name()} has a fault in {what}, which {mended} does not"
    return ""


def opset_limit() -> str:
    """What keeps the newest opsets from being tried, or nothing."""
    newest = opsets()[-1]
    if newest < _newest_written():
        return f"{name()} has no opset after {newest}"
    return schemas.opset_limit()


@cache
def opsets() -> tuple[int, ...]:
    """Those at which rules apply, and which both onnx and onnxruntime have."""
    newest = _newest_written()
    while newest > schemas.OLDEST_OPSET and not _loads(newest):
        newest -= 1
    return tuple(range(schemas.OLDEST_OPSET, newest + 1))


def _newest_written() -> int:
    return min(schemas.NEWEST_OPSET, kernels.NEWEST_RUNNABLE_OPSET)


def _loads(opset: int) -> bool:
    """onnxruntime has no call that tells its newest opset or IR version."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
    graph = helper.make_graph([], "probe", [x], [x])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        sessions.open_session(model.SerializeToString())
    except sessions.RunFailure:
        return False
    return True
