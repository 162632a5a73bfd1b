"""One of the two models: a private copy of its graph, and its weights left where they are."""

from __future__ import annotations

import copy
import logging
import math
import os
import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, checker, inliner

from rewrite_dsl.comparison.flow import Flow
from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.graph.storage import StoredModel, open_model
from rewrite_dsl.operators import dtypes

ModelLike = ModelProto | StoredModel | str | os.PathLike[str]

_log = logging.getLogger(__name__)

_UNNAMED = "unnamed#"
_LARGEST_IN_MEMORY = 1 << 30  # protobuf stops at 2 GB, and serialising makes copies
_NODE = re.compile(r"Name:'(.*?)' Status Message|Node \((.*?)\) Op")
_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned while running "
    # A C++ source location, then the function's signature or its bare name.
    r"|\S+\.(?:cc|h|cpp):\d+ "
    r"(?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])?(?= )"
    r"|\S+) "
)


class CannotRun(Exception):
    """onnxruntime refused a model or its inputs. `node` is where, if it said."""

    def __init__(self, error: Exception) -> None:
        text = " ".join(str(error).split())[:2000]
        nodes = _NODE.findall(text)
        self.node: str = "".join(nodes[-1]) if nodes else ""
        self.reason = _CLUTTER.sub("", text.rpartition("Status Message: ")[2])
        operator = re.findall(r"while running (\S+) node", text)
        name = "" if self.node.startswith(_UNNAMED) else f" `{self.node}`"
        super().__init__(f"{operator[-1]} node{name}: {self.reason}" if operator else self.reason)


class Subject:
    def __init__(self, source: ModelLike, label: str) -> None:
        self._stored = source if isinstance(source, StoredModel) else open_model(source)
        self.label = os.fspath(source) if isinstance(source, str | os.PathLike) else label
        self.model = ModelProto()
        self.model.CopyFrom(self._stored.proto)
        # onnxruntime's errors identify a node only by its name.
        for number, node in enumerate(all_nodes(self.model.graph.node)):
            node.name = node.name or f"{_UNNAMED}{number}"
        self.flow = Flow(self.model.graph)

    @cached_property
    def inlined(self) -> ModelProto:
        """The model with its local functions written out, for analyses that cannot enter them."""
        if self.model.functions:
            try:
                return inliner.inline_local_functions(self.model)
            except (RuntimeError, checker.ValidationError) as error:
                _log.debug("cannot inline the functions of %s: %s", self.label, error)
        return self.model

    @cached_property
    def inlined_flow(self) -> Flow:
        return self.flow if self.inlined is self.model else Flow(self.inlined.graph)

    def is_named(self, node: NodeProto) -> bool:
        return not node.name.startswith(_UNNAMED)

    def read(self, tensor: TensorProto) -> NDArray[Any]:
        return self._stored.read(tensor)

    def scalar(self, name: str) -> float | None:
        """The value of a one-element constant."""
        flow = self.inlined_flow
        name = flow.source(name)
        tensor = flow.constants.get(name)
        if tensor is not None and math.prod(tensor.dims) == 1:
            return float(self.read(tensor).item()) if tensor.data_type in dtypes.NUMERIC else None
        node = flow.producers.get(name)
        for attribute in node.attribute if node and node.op_type == "Constant" else ():
            if attribute.name in ("value_int", "value_float"):
                return attribute.i or attribute.f
        return None

    def load(self, model: ModelProto) -> Any:
        """An onnxruntime session for this model or an edited copy of it."""
        stored = copy.copy(self._stored)
        stored.proto = model
        if self._weight_bytes <= _LARGEST_IN_MEMORY:
            return _session(stored.to_proto().SerializeToString())
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.onnx")
            stored.save(path)
            return _session(str(path))

    @cached_property
    def _weight_bytes(self) -> int:
        total = 0
        for name, tensor in self.flow.constants.items():
            if tensor.data_location == TensorProto.EXTERNAL and not self._stored.readable(tensor):
                cause = f"the external data of `{name}` is not loaded; pass the model's path"
                raise ModelError(f"{self.label}: {cause}")
            is_known = tensor.data_type in dtypes.NAMES
            width = dtypes.to_numpy(tensor.data_type).itemsize if is_known else 1
            total += math.prod(tensor.dims) * width
        return total


def missing_runtime() -> str:
    """Why onnxruntime cannot be used, or nothing."""
    try:
        import onnxruntime  # noqa: F401
    except ImportError as error:
        return str(error)
    return ""


def _session(model: bytes | str) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Nodes then run in the file's order, so the one that fails says how far a run got.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level = 4
    # Three sessions take turns: none may keep memory or a core while it waits.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise CannotRun(error) from None
    session._model_bytes = None  # a second copy of the weights, kept only to change providers
    return session
