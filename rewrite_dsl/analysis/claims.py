"""The types and shapes that a file states for its values.

Only the main graph's inputs are a contract, which a runtime enforces. Any other stored shape is a
claim, and is often false: people make the batch dynamic after export, quantizers store an empty
shape, and PyTorch declares a Loop's carried value with its first shape. So claims are kept here,
apart from what is proved. A stored element type can be believed, since a model with a false one
does not load.

A dimension's name is a claim too. No runtime checks it, exporters give one name to lengths that
differ, and callers pass dummy caches.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import count

from onnx import GraphProto, TypeProto, helper

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import Facts, Sizes, any_number_of
from rewrite_dsl.analysis.named_sizes import are_namesakes, by_name
from rewrite_dsl.graph.core import Scope, Value

# What exporters write for "any size". Two of these are not the same size.
NAMELESS = re.compile(r"\W*|-1|none|null|unk|unknown|dynamic|dyn", re.IGNORECASE)


class StoredClaims:
    def __init__(self) -> None:
        self._types: dict[Scope, dict[str, TypeProto]] = {}
        self._sizes: dict[tuple[Scope, str], Dim] = {}  # what a dimension's name stands for
        self._axes: dict[tuple[Value, int], Dim] = {}  # the named ones of the inputs

    def contract(self, value: Value, *, trust_names: bool) -> Facts:
        """What the caller of the model promises of one of its inputs."""
        declared = self.declared_type(value)
        sizes = _stored_sizes(declared)
        if sizes is None:
            return _unnamed(declared)
        shape = [
            self._named_axis(value, axis, size, trust_names) if isinstance(size, str) else size
            for axis, size in enumerate(sizes)
        ]
        return Facts(declared.tensor_type.elem_type, shape)

    def _named_axis(self, value: Value, axis: int, name: str, trust_names: bool) -> Dim:
        assert value.scope is not None
        if (value, axis) not in self._axes:
            is_first = (value.scope, name) not in self._sizes
            size = self._meaning(value.scope, name)
            if not (is_first or trust_names):
                size = dims.symbol(f"{value.name}[{axis}]", namesake=size)
            self._axes[value, axis] = size
        return self._axes[value, axis]

    @property
    def has_namesakes(self) -> bool:
        """Whether two axes of the inputs have one name and are not known to have one size."""
        sizes = set(self._axes.values())
        return len(set(map(by_name, sizes))) < len(sizes)

    def unify(self, equal: Iterable[tuple[Dim, Dim]]) -> bool:
        """Tell the inputs' namesakes that these sizes are equal. False if it is no news to them."""
        old, changed = self._axes, {size: size for size in self._axes.values()}
        for left, right in equal:
            left, right = changed.get(left, left), changed.get(right, right)
            if left == right or not are_namesakes(left, right):
                continue
            order = [size for size in dict.fromkeys(changed.values()) if size in (left, right)]
            if not order:
                continue
            # Where one is a broadcast, the other is all that it is, and so absorbs its parts.
            are_plain = len(order) == 2 and all(len(dims.broadcast_parts(s)) == 1 for s in order)
            both = order[0] if are_plain else dims.broadcast_sizes(left, right)
            changed = {was: both if now in order else now for was, now in changed.items()}
        self._axes = {axis: changed[size] for axis, size in old.items()}
        return old != self._axes

    def dtype(self, value: Value) -> int:
        return self.declared_type(value).tensor_type.elem_type

    def believed_shape(self, value: Value) -> Sizes | None:
        """The value's shape, with the stored one filling in what is not proved."""
        stored, shape = _stored_sizes(self.declared_type(value)), value.shape
        if stored is None or value.scope is None or (shape is not None and self.is_false(value)):
            return shape
        believed: list[Dim | None] = []
        for axis, claim in enumerate(stored):
            size = None if shape is None else shape[axis]
            if isinstance(claim, str):
                # Exporters reuse a name for an output's size without its being the input's.
                meaning = None if value.exports else self._meaning(value.scope, claim, size)
            else:
                meaning = claim
            is_vague = size is None or dims.is_opaque(size)
            believed.append(meaning if is_vague and meaning is not None else size)
        return believed

    def is_false(self, value: Value) -> bool:
        """Whether the stored shape is not the proved one on every run."""
        stored = _stored_sizes(self.declared_type(value))
        if stored is None or value.shape is None:
            return False
        return len(stored) != len(value.shape) or any(
            isinstance(claim, int) and claim != size and not dims.is_opaque(size)
            for claim, size in zip(stored, value.shape, strict=True)
        )

    def drop_false_shapes(self, scope: Scope) -> None:
        """After a rewrite, ONNX's checker may see through a claim that it could not test before."""
        if scope.proto.value_info:
            false = {v.name for n in scope.nodes for v in n.outputs if v and self.is_false(v)}
            for info in scope.proto.value_info if false else ():
                if info.name in false:
                    info.type.tensor_type.ClearField("shape")

    def name_namesakes_apart(self, main: Scope) -> None:
        """Store a name of its own for each size that is not proved to be its namesake.

        onnxruntime reuses the memory of a value for another whose sizes have the same names, and
        stops if they then differ. The original may escape that by chance, and the result not.
        The names are like those of ONNX's own inference: tract wants to know the size of any other.
        """
        if not self.has_namesakes:
            return
        names: dict[Dim, str] = {}
        declared = [kind for scope in main.inwards() for kind in self._types_in(scope).values()]
        taken = {size.dim_param for kind in declared for size in kind.tensor_type.shape.dim}
        free = (name for number in count() if (name := f"unk__{number}") not in taken)
        chosen = _chosen_sizes(main)
        shared = {None, *(name for scope, name in self._sizes if scope is main)}
        for scope in main.inwards():
            stored = {info.name: info for info in scope.proto.value_info}
            for node in sorted(scope.nodes, key=lambda node: node.order):
                for value in node.outputs:
                    if not value or value.exports or not value.dtype or value.shape is None:
                        continue
                    claims = dict(enumerate(_stored_sizes(self.declared_type(value)) or ()))
                    apart = [
                        axis
                        for axis, size in enumerate(value.shape)
                        if by_name(size) != size
                        or (claims.get(axis) in shared and chosen & {*dims.broadcast_parts(size)})
                    ]
                    if not apart:
                        continue
                    info = stored.get(value.name) or scope.proto.value_info.add(name=value.name)
                    tensor = info.type.tensor_type
                    tensor.elem_type = value.dtype
                    if len(tensor.shape.dim) != len(value.shape):
                        tensor.CopyFrom(_of_rank(value.dtype, len(value.shape)))
                    for axis in apart:
                        size = value.shape[axis]
                        names[size] = names.get(size) or next(free)
                        tensor.shape.dim[axis].dim_param = names[size]

    def could_add_to(self, value: Value) -> bool:
        declared = self.declared_type(value)
        if declared is _NO_TYPE or not declared.tensor_type.HasField("shape"):
            return False
        return value.shape is None or any(map(dims.is_opaque, value.shape))

    def _meaning(self, scope: Scope, name: str, size: Dim | None = None) -> Dim:
        """A name stands for the first size that it is seen with."""
        if (scope, name) not in self._sizes:
            self._sizes[scope, name] = dims.symbol(name) if size is None else size
        return self._sizes[scope, name]

    def declared_type(self, value: Value) -> TypeProto:
        return self._types_in(value.scope).get(value.name, _NO_TYPE) if value.scope else _NO_TYPE

    def _types_in(self, scope: Scope) -> dict[str, TypeProto]:
        if scope not in self._types:
            proto = scope.proto
            ends = (*proto.output, *proto.input) if isinstance(proto, GraphProto) else ()
            self._types[scope] = {info.name: info.type for info in (*proto.value_info, *ends)}
        return self._types[scope]


_NO_TYPE = TypeProto()


def _chosen_sizes(main: Scope) -> set[Dim]:
    """Those of one of several branches or members. If all have one name, onnxruntime keeps it.

    It also hands the declared names of an output on to the nodes that read it.
    """
    nodes = (node for scope in main.inwards() for node in scope.nodes)
    choices = (n for n in nodes if n.op == "If" or any(value and value.held for value in n.inputs))
    shapes = [value.shape or () for node in choices for value in node.outputs if value]
    shapes += [value.shape or () for value in main.outputs if value.readers]
    return {size for shape in shapes for size in shape if dims.is_opaque(size)}


def _of_rank(dtype: int, rank: int) -> TypeProto.Tensor:
    return helper.make_tensor_type_proto(dtype, [None] * rank).tensor_type


def _stored_sizes(declared: TypeProto) -> list[int | str | None] | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    sizes: list[int | str | None] = []
    for size in declared.tensor_type.shape.dim:
        name = size.dim_param
        if size.HasField("dim_value") and size.dim_value >= 0:
            sizes.append(size.dim_value)
        else:
            sizes.append(name if isinstance(name, str) and not NAMELESS.fullmatch(name) else None)
    return sizes


def _unnamed(declared: TypeProto) -> Facts:
    """The members of a sequence may differ in a dimension, whatever it is called."""
    for kind in ("sequence_type", "optional_type"):
        if declared.WhichOneof("value") == kind:
            return Facts(held=any_number_of([_unnamed(getattr(declared, kind).elem_type)]))
    sizes = _stored_sizes(declared)
    shape = None if sizes is None else [s if isinstance(s, int) else None for s in sizes]
    return Facts(declared.tensor_type.elem_type, shape)
