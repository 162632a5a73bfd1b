"""One of the two models: a private copy of its graph, and its weights left where they are."""

from __future__ import annotations

import contextlib
import copy
import logging
import math
import os
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, inliner

from rewrite_dsl.comparison.flow import Flow
from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.bodies import all_nodes, with_subgraphs
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.storage import StoredModel, open_model, text
from rewrite_dsl.operators import dtypes
from rewrite_dsl.runtime.isolated import Isolation
from rewrite_dsl.runtime.sessions import UNNAMED

if TYPE_CHECKING:
    from rewrite_dsl.graph.storage.model import ModelForm

ModelLike: TypeAlias = "ModelForm | StoredModel"

_log = logging.getLogger(__name__)

_LARGEST_IN_ONE_FILE = 1 << 30  # bytes of weights; protobuf stops at 2 GB


class Subject:
    def __init__(self, source: ModelLike, label: str, isolation: Isolation) -> None:
        self.isolation = isolation
        self._stored = source if isinstance(source, StoredModel) else open_model(source)
        self.label = (
            self._stored.name if isinstance(source, StoredModel | str | os.PathLike) else label
        )
        self.written = copy.deepcopy(self._stored.proto)  # with no edit
        is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
        self._is_file = is_file and not text.is_text(Path(self.label))
        self.model = copy.deepcopy(self.written)
        # onnxruntime's errors identify a node only by its name.
        for number, node in enumerate(all_nodes(self.model.graph.node)):
            node.name = node.name or f"{UNNAMED}{number}"
        self.weights: dict[str, TensorProto] = {}  # initializers and the tensors of Constants
        for graph in with_subgraphs(self.model.graph):
            _drop_repeated_initializers(graph)
            self.weights |= {tensor.name: tensor for tensor in graph.initializer}
            for node in graph.node:
                if node.op_type == "Constant" and any(a.HasField("t") for a in node.attribute):
                    self.weights[node.output[0]] = node.attribute[0].t

    def edited(self, model: ModelProto) -> Subject:
        return Subject(self._with(model), self.label, self.isolation)

    def _with(self, model: ModelProto) -> StoredModel:
        """Another graph over the same weights."""
        stored = copy.copy(self._stored)
        stored.proto = model
        return stored

    @cached_property
    def flow(self) -> Flow:
        """A malformed model has none, so let onnxruntime load it first, and say what is wrong."""
        return Flow(Graph(self._with(self.model)))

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
        return self.flow if self.inlined is self.model else Flow(Graph(self._with(self.inlined)))

    def is_named(self, node: NodeProto) -> bool:
        return not node.name.startswith(UNNAMED)

    def read(self, tensor: TensorProto) -> NDArray[Any]:
        return self._stored.read(tensor)

    def bytes_of(self, weight: str) -> bytes:
        """Nothing for one that cannot be read."""
        tensor = self.weights[weight]
        return self.read(tensor).tobytes() if self._stored.readable(tensor) else b""

    @cached_property
    def weight_count(self) -> int:
        return sum(math.prod(tensor.dims) for tensor in self.weights.values())

    @contextlib.contextmanager
    def source(self, model: ModelProto) -> Iterator[str]:
        """The file to open for this model, or for an edited copy of it.

        Through a pipe, the weights would be copied five times on their way to the worker.
        """
        if self._is_file and model == self.written:
            yield os.path.abspath(self.label)
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.onnx")
            if self._weight_bytes <= _LARGEST_IN_ONE_FILE:
                with path.open("wb") as file:  # `save` would wait for the disk
                    self._with(model).write(file)
            else:
                self._with(model).save(path)
            yield str(path)

    @cached_property
    def _weight_bytes(self) -> int:
        total = 0
        for name, tensor in self.weights.items():
            if tensor.data_location == TensorProto.EXTERNAL and not self._stored.readable(tensor):
                cause = f"the external data of `{name}` is not loaded; pass the model's path"
                raise ModelError(f"{self.label}: {cause}")
            is_known = tensor.data_type in dtypes.NAMES
            width = dtypes.to_numpy(tensor.data_type).itemsize if is_known else 1
            total += math.prod(tensor.dims) * width
        return total


def _drop_repeated_initializers(graph: GraphProto) -> None:
    """ONNX forbids two of one name, but onnxruntime runs such a model with the last."""
    last = {tensor.name: place for place, tensor in enumerate(graph.initializer)}
    for place in sorted(set(range(len(graph.initializer))) - set(last.values()), reverse=True):
        del graph.initializer[place]
