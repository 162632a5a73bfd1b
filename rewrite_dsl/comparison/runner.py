"""Runs a model, or an instrumented copy of it, in a worker."""

from __future__ import annotations

import copy
import functools
import re
import zlib
from collections.abc import Collection, Iterable
from typing import Any, Self

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.graph.bodies import all_bodies, with_subgraphs
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.isolated import IsolatedSession

Feed = dict[str, Any]

# onnxruntime's Python interface cannot pass these types, so they cross it as float32.
BRIDGED = {
    number: f"tensor({name.lower()})"
    for name, number in TensorProto.DataType.items()
    if re.fullmatch(r"BFLOAT16|FLOAT[48]E\w+|U?INT[24]", name)
}


class LoadedModel:
    """One session, made on first use. `extra` names inner values to return beside the outputs."""

    def __init__(
        self, subject: Subject, model: ModelProto, extra: Iterable[str] = (), **options: Any
    ) -> None:
        """`options` are those of `IsolatedSession`."""
        self._subject, self._options = subject, options
        self._model = copy.deepcopy(model)
        outputs = self._model.graph.output
        declared = {value.name for value in outputs}
        outputs.extend(ValueInfoProto(name=name) for name in extra if name not in declared)
        self._names = [value.name for value in outputs]
        self._renamed = _bridge_inputs(self._model)
        self._session: IsolatedSession | None = None
        self._written: ModelProto | None = None
        self.types: dict[str, str] = {}  # of each result, as schemas spell it
        # A generator's state advances with each run, and both models must see the same draws.
        self._is_stateful = bool(random_nodes(subject.model)) and not (
            options.get("traced") or options.get("timed")
        )

    @classmethod
    def as_written(cls, subject: Subject, **options: int) -> Self:
        """Opens the file itself, and runs it too unless that takes seeds or casts."""
        loaded = cls(subject, subject.model, (), **options)
        loaded._written = subject.written
        return loaded

    @property
    def is_as_written(self) -> bool:
        """Once it is loaded: whether it needed no names, seeds or casts."""
        return self._model == self._subject.written

    def load(self) -> IsolatedSession:
        if self._session is None:
            session = self._open(self._written or self._model)
            self.types = self.types or session.load()
            is_edited = _bridge_outputs(self._model, session.load())
            if is_edited or (self._written and (self._renamed or self._is_stateful)):
                self._written, session = None, self._open(self._model)
                session.load()
            self._session = session
        return self._session

    def _open(self, model: ModelProto) -> IsolatedSession:
        source = functools.partial(self._subject.source, model)
        return IsolatedSession(self._subject.isolation, source, **self._options)

    def close(self) -> None:
        self._session = None

    def run(self, feed: Feed) -> dict[str, Any]:
        session = self.load()
        if self._is_stateful:
            self.close()
        return dict(zip(self._names, session.run(self._bridged(feed)), strict=True))

    def time_each(self, others: Iterable[LoadedModel], feed: Feed, **how: int) -> list[float]:
        sessions = [model.load() for model in others]
        return self.load().time_each(sessions, self._bridged(feed), **how)

    def _bridged(self, feed: Feed) -> Feed:
        return {self._renamed.get(name, name): value for name, value in feed.items()}


def element_types(model: LoadedModel) -> dict[str, int]:
    """Of each result as onnxruntime infers it, and 0 for what is no tensor."""
    model.load()
    spelled = {n: kind.removeprefix("tensor(").removesuffix(")") for n, kind in model.types.items()}
    return {name: dtypes.BY_SCHEMA_NAME.get(kind, 0) for name, kind in spelled.items()}


def nameless(original: ModelProto) -> ModelProto:
    """A copy to add nodes to. A runtime may share buffers by names that inputs do not keep to."""
    model = copy.deepcopy(original)
    for graph in with_subgraphs(model.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            for dimension in value.type.tensor_type.shape.dim:
                dimension.ClearField("dim_param")
    return model


def _bridge_inputs(model: ModelProto) -> dict[str, str]:
    renamed = {}
    defaults = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if tensor.elem_type in BRIDGED and value.name not in defaults:
            outer = renamed[value.name] = f"{value.name}/as_float32"
            cast = helper.make_node("Cast", [outer], [value.name], to=tensor.elem_type)
            model.graph.node.insert(0, cast)
            value.name, tensor.elem_type = outer, TensorProto.FLOAT
    return renamed


def _bridge_outputs(model: ModelProto, types: dict[str, str]) -> bool:
    awkward = [value for value in model.graph.output if types.get(value.name) in BRIDGED.values()]
    for value in awkward:
        outer = f"{value.name}/to_float32"
        model.graph.node.append(
            helper.make_node("Cast", [value.name], [outer], to=TensorProto.FLOAT)
        )
        value.CopyFrom(ValueInfoProto(name=outer))
    return bool(awkward)


def random_nodes(model: ModelProto) -> list[NodeProto]:
    return [
        node
        for body in all_bodies(model)
        for node in body.node
        if node.domain in traits.STANDARD_DOMAINS
        and (node.op_type in traits.RANDOM or (node.op_type == "Dropout" and any(node.input[2:])))
    ]


def seed_alike(a: ModelProto, b: ModelProto) -> None:
    """Gives each unseeded random node a seed of its own, and its counterpart the same one."""
    in_a, in_b = ({node.output[0] for node in random_nodes(model)} for model in (a, b))
    for model in (a, b):
        _seed(random_nodes(model), in_a & in_b)


def _seed(nodes: list[NodeProto], common: Collection[str]) -> None:
    taken: dict[str, int] = {}
    for node in nodes:
        if any(attribute.name == "seed" for attribute in node.attribute):
            continue
        # Nodes pair by the name of their value; those that were renamed pair in order.
        key = node.output[0] if node.output[0] in common else node.op_type
        taken[key] = taken.get(key, 0) + 1
        seed = zlib.crc32(f"{key}/{taken[key]}".encode()) % (1 << 24)
        value = seed if node.op_type == "Dropout" else float(seed)
        node.attribute.append(helper.make_attribute("seed", value))
