"""`fix`: giving the inputs' dimensions a size, and the other values the shapes that follow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import NoReturn

from onnx import GraphProto, ModelProto, ValueInfoProto

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.claims import NAMELESS
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.bodies import with_subgraphs
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.storage import StoredModel

Fix = Mapping[str, int | Sequence[int]]
_Axis = tuple[str, int]  # of an input

_LARGEST = 2**31 - 1  # as the shape analysis assumes
_MOST_LISTED = 12


def fix_inputs(stored: StoredModel, fix: Fix, analyse: Callable[[StoredModel], Analysis]) -> None:
    """Each key is a dimension with its size, or an input with its shape."""
    before = stored.with_skeleton(stored.proto)
    is_changed = _Fixer(stored).apply(fix)
    if is_changed:
        _forget_stored_sizes(stored.proto.graph)
    analysis = analyse(stored)
    old = {n.place: n for n in analyse(before).graph.main.nodes} if is_changed else {}
    for node in analysis.graph.main.nodes:
        if is_changed and (size := _held_size(old[node.place], node)) is not None:
            where = f"the {node.op} node {node.label!r}"
            raise UsageError(f"{stored.name}: --fix: {where} holds the old size {size}")
        if fault := _fault(node, analysis):
            # ONNX also objects to some nodes that run, whatever the sizes are.
            loose = analyse(before)
            if not any(n.place == node.place and _fault(n, loose) for n in loose.graph.main.nodes):
                where = f"the {node.op} node {node.label!r}"
                raise UsageError(
                    f"{stored.name}: --fix: {where} cannot run at these sizes: {fault}"
                )
    state_proved_sizes(analysis)


def state_proved_sizes(analysis: Analysis) -> None:
    """Write them into the shapes that the file stores. A name is no proof of a size."""
    main = analysis.graph.main
    assert isinstance(main.proto, GraphProto)
    for scope in list(main.inwards())[1:]:
        analysis.claims.drop_false_shapes(scope)
    values = {value.name: value for value in (*main.values(), *main.constants)}
    for info in (*main.proto.output, *main.proto.value_info):
        value = values.get(info.name)
        if not value or value.shape is None or not info.type.HasField("tensor_type"):
            continue
        stated = info.type.tensor_type.shape
        stated.SetInParent()
        if len(stated.dim) != len(value.shape):
            del stated.dim[:]
            for _ in value.shape:
                stated.dim.add()
        for dimension, size in zip(stated.dim, value.shape, strict=True):
            if isinstance(size, int):
                dimension.dim_value = size


def _forget_stored_sizes(graph: GraphProto) -> None:
    for body in with_subgraphs(graph):
        for info in (*(body.input if body is not graph else ()), *body.output, *body.value_info):
            for dimension in interface.tensor_of(info.type).shape.dim:
                dimension.ClearField("dim_value")


def _held_size(was: Node, now: Node) -> Dim | None:
    """The old size of an axis that the node passed on whole, and would now force to that size."""
    if now.op not in ("Reshape", "Resize", "Slice"):
        return None
    ends = was.inputs[0], now.inputs[0], was.outputs[0], now.outputs[0]
    old, new, old_result, new_result = ((value and value.shape) or () for value in ends)
    if len(old) != len(new) or len(old_result) != len(new_result):
        return None
    for axis, size in enumerate(old):
        heirs = [
            place
            for place, other in enumerate(old_result)
            if other == size
            and (
                dims.product(old_result[:place]) == dims.product(old[:axis])
                if now.op == "Reshape"
                else place == axis
            )
        ]
        is_changed = isinstance(size, int) and isinstance(new[axis], int) and new[axis] != size
        if is_changed and heirs and all(new_result[place] == size for place in heirs):
            return int(size)
    return None


def _fault(node: Node, analysis: Analysis) -> str | None:
    inputs = [value for value in node.inputs if value]
    if node.subgraphs or any(value.doubtful or not dims.is_static(value.shape) for value in inputs):
        return None
    if node.op == "Reshape" and (result := node.outputs[0]) and dims.is_static(result.shape):
        was, now = inputs[0].shape or (), result.shape or ()
        if dims.product(was) != dims.product(now):
            return f"{dims.show_shape(was)} does not fit into {dims.show_shape(now)}"
    fault = analysis.why_invalid(node, analysis.graph.opset) if inputs else None
    shapes = " and ".join(dims.show_shape(value.shape or ()) for value in inputs[:4])
    return fault and f"it gets {shapes}: {fault}"


class _Fixer:
    def __init__(self, stored: StoredModel) -> None:
        self._stored = stored
        self._inputs = interface.feedable(stored.proto)
        self._sizes: dict[_Axis, tuple[int, str]] = {}  # with the entry that asked for it
        self._free: dict[str, list[_Axis]] = {}  # by name, and each as `input[axis]` too
        for name, info in self._inputs.items():
            for axis, size in enumerate(interface.dimensions(info) or ()):
                for key in {
                    size if isinstance(size, str) else f"{name}[{axis}]",
                    f"{name}[{axis}]",
                }:
                    self._free.setdefault(key, []).append((name, axis))

    def apply(self, fix: Fix) -> bool:
        """Returns whether a size that was fixed has changed."""
        is_changed = False
        for name, given in fix.items():
            is_list = isinstance(given, Iterable) and not isinstance(given, str)
            sizes = list(given) if isinstance(given, Iterable) and is_list else [given]
            entry = f"{name}={','.join(map(str, sizes))}"
            shape = [self._checked(size, entry) for size in sizes]
            if name in self._free and not (is_list and name in self._inputs):
                if is_list:
                    self._refuse(entry, f"`{name}` is a dimension, which takes one size")
                for axis in self._free[name]:
                    self._set(axis, shape[0], entry)
            elif name in self._inputs:
                self._fix_shape(self._inputs[name], shape, entry)
            else:
                self._refuse(entry, self._why_unknown(str(name)))
        self._spread()
        for (name, index), (size, entry) in self._sizes.items():
            default = _default_shape(self._stored.proto, name)
            if default is not None and default[index : index + 1] != [size]:
                self._refuse(entry, f"the default of the input `{name}` has the shape {default}")
            was = (interface.dimensions(self._inputs[name]) or [])[index]
            is_changed |= isinstance(was, int) and was != size
            interface.tensor_of(self._inputs[name].type).shape.dim[index].dim_value = size
        return is_changed

    def _fix_shape(self, info: ValueInfoProto, shape: list[int], entry: str) -> None:
        name, tensor = info.name, interface.tensor_of(info.type)
        if not tensor.elem_type:
            self._refuse(entry, f"the input `{name}` is no tensor")
        declared = interface.dimensions(info)
        if declared is None:
            tensor.shape.SetInParent()
            for size in shape:
                tensor.shape.dim.add(dim_value=size)
        elif len(declared) != len(shape):
            self._refuse(
                entry, f"the input `{name}` has the shape {interface.show_shape(declared)}"
            )
        for axis, size in enumerate(shape):
            self._set((name, axis), size, entry)

    def _set(self, axis: _Axis, size: int, entry: str) -> None:
        was, earlier = self._sizes.setdefault(axis, (size, entry))
        if was != size:
            self._refuse(entry, f"`{axis[0]}[{axis[1]}]` is {size} here and {was} by {earlier}")

    def _spread(self) -> None:
        """An axis that is given no size takes that of its namesakes, if they are given just one."""
        for name, axes in self._free.items():
            given = dict(self._sizes[axis] for axis in axes if axis in self._sizes)
            if len(given) == 1 and not NAMELESS.fullmatch(name):
                self._sizes = dict.fromkeys(axes, given.popitem()) | self._sizes

    def _checked(self, size: object, entry: str) -> int:
        if (
            isinstance(size, bool)
            or not isinstance(size, Integral)
            or not 0 <= int(size) <= _LARGEST
        ):
            self._refuse(entry, f"a size is a whole number from 0 to {_LARGEST:,}, not {size!r}")
        return int(size)

    def _why_unknown(self, name: str) -> str:
        if any(info.name == name for info in self._stored.proto.graph.output):
            return f"`{name}` is an output, whose shape follows from those of the inputs"
        if "=" in name:
            return "give one name at a time, and repeat --fix for the next"
        optional = interface.defaults(self._stored.proto)
        required = [name for name in self._inputs if name not in optional]
        listed = (
            f"; the inputs are {_some(required)}, with the free dimensions "
            f"{_some(list(dict.fromkeys(self._free_names())))}"
        )
        hint = suggestion(name, [*self._free_names(), *self._inputs]) or listed
        return f"no input or free dimension is called `{name}`{hint}"

    def _free_names(self) -> Iterator[str]:
        for info in self._inputs.values():
            yield from (size for size in interface.dimensions(info) or () if isinstance(size, str))

    def _refuse(self, entry: str, message: str) -> NoReturn:
        raise UsageError(f"{self._stored.name}: --fix {entry}: {message}")


def _default_shape(model: ModelProto, name: str) -> list[int] | None:
    return next((t.dims[:] for t in model.graph.initializer if t.name == name), None)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return (", ".join(names[:_MOST_LISTED]) or "none") + f" and {more} more" * (more > 0)
