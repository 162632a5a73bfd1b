"""The edits that no rule can say: folding, merging and inlining. Each looks at one node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from rewrite_dsl.analysis import dims, dtypes, folding
from rewrite_dsl.analysis.facts import INFERENCES
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.analysis.schemas import schema_at
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Edit, can_forward, closes_cycle, new_nodes
from rewrite_dsl.matching.build import Builder
from rewrite_dsl.matching.equality import same_constant

FOLDING_GROWTH = 256 << 10  # bytes that one fold may add to a model
_KEY_BYTES = 256  # of a constant, by which it is told from most others without being read
# A quantizer gives each reader its own pair on purpose: a runtime fuses the pair into that reader.
_KEPT_APART = ("QuantizeLinear", "DequantizeLinear")


class Passes:
    def __init__(self, analysis: Analysis, enabled: Iterable[str]) -> None:
        self._analysis = analysis
        self._graph = analysis.graph
        self._nodes: dict[Hashable, Node] = {}
        self._contents: dict[Hashable, Value] = {}
        self._constants: dict[Hashable, list[Value]] = {}
        steps: dict[str, Callable[[Node, Scope], Edit | None]] = {
            "InlineBranches": self._inline_branch,
            "FoldConstants": self._fold_constants,
            "FoldShapes": self._fold_shapes,
            "MergeDuplicates": self._merge_duplicates,
        }
        self.enabled = frozenset(enabled)
        self._steps = [(name, step) for name, step in steps.items() if name in self.enabled]

    def edit_for(self, node: Node) -> tuple[str, Edit] | None:
        assert node.scope is not None
        for name, step in self._steps:
            edit = step(node, node.scope)
            if edit and edit.replacements:
                return name, edit
        return None

    def _inline_branch(self, node: Node, _scope: Scope) -> Edit | None:
        condition = node.inputs[0] if node.op == "If" and node.inputs else None
        if condition is None or condition.doubtful or condition.elements not in ((0,), (1,)):
            return None
        names = [attribute.name for attribute in node.proto.attribute if attribute.HasField("g")]
        taken = "then_branch" if condition.elements == (1,) else "else_branch"
        branch = dict(zip(names, node.subgraphs, strict=False)).get(taken)
        if branch is None or branch.inputs or getattr(branch.proto, "sparse_initializer", None):
            return None
        if len(branch.outputs) != len(node.outputs):
            return None
        pairs = zip(node.outputs, branch.outputs, strict=True)
        return Edit({old: new for old, new in pairs if old and old.is_used}, branch=branch)

    def _fold_constants(self, node: Node, scope: Scope) -> Edit | None:
        for value in node.inputs:
            if value and not value.is_constant:
                return None
        # An input that nothing else reads goes away, and makes room for the result.
        going = {v for v in node.inputs if v and len(v.readers) == 1 and not v.exports}
        room = FOLDING_GROWTH + sum(folding.size_in_bytes(value) or 0 for value in going)
        arrays = folding.fold(node, scope.opset, self._graph, room)
        pairs = zip(node.outputs, arrays or (), strict=False)
        return Edit(
            {old: self._analysis.constant(new) for old, new in pairs if old and old.is_used}
        )

    def _fold_shapes(self, node: Node, scope: Scope) -> Edit | None:
        value = node.outputs[0] if len(node.outputs) == 1 else None
        if value is None or value.is_constant or not value.is_used:
            return None
        if dims.is_static(value.elements) and dims.is_static(value.shape) and not value.doubtful:
            if all(read.is_constant for read in node.inputs if read):
                return None
            array = np.array(value.elements, dtypes.to_numpy(value.dtype)).reshape(value.shape)
            return Edit({value: self._analysis.constant(array)})
        if node.op == "Shape":
            return self._shape_from_inputs(node, value, scope)
        target = _constant_target(node) if node.op == "Reshape" and len(node.inputs) == 2 else None
        if target is None:
            return None
        constant = self._analysis.constant(np.array(target, np.int64), "shape")
        reshape = Node.new("Reshape", [node.inputs[0], constant])
        self._analysis.infer(reshape, scope.opset)
        (result,) = reshape.outputs
        assert result is not None
        return Edit({value: result})

    def _shape_from_inputs(self, node: Node, value: Value, scope: Scope) -> Edit | None:
        """Sizes that an input has are read there, so that nothing is computed to be measured."""
        data = node.inputs[0] if node.inputs else None
        if not (data and data.producer and value.elements) or value.doubtful:
            return None
        try:
            sizes = Builder(self._analysis, scope, "onnx").tensor(list(value.elements), value.dtype)
        except UnknownError:
            return None
        return Edit({value: sizes}) if len(new_nodes([sizes])) == 1 else None

    def _merge_duplicates(self, node: Node, scope: Scope) -> Edit | None:
        value = node.outputs[0] if node.outputs else None
        if value and value.is_constant:
            return self.merge_constant(value)
        return (value and self._merge_contents(value)) or self._merge_nodes(node, scope)

    def merge_constant(self, value: Value) -> Edit | None:
        if not (value.is_constant and value.is_used and "MergeDuplicates" in self.enabled):
            return None
        if value.dtype not in dtypes.NUMERIC:
            return None
        if value.array is None and value.tensor is not None:
            head = self._graph.stored.peek(value.tensor, _KEY_BYTES)
        else:
            array = self._graph.read(value)
            head = array.flat[: _KEY_BYTES // array.itemsize].tobytes()
        alike = self._constants.setdefault((value.scope, value.dtype, value.shape, head), [])
        alike[:] = [other for other in alike if other.is_used]
        if value in alike:
            return None
        twin = next((other for other in alike if same_constant(self._graph, other, value)), None)
        if twin is None or (value.exports and twin.exports):
            alike.append(value)
            return None
        if value.exports:  # an output keeps its name, so it is the one that stays
            alike[alike.index(twin)] = value
            return Edit({twin: value})
        return Edit({value: twin})

    def _merge_contents(self, value: Value) -> Edit | None:
        """Shape arithmetic that comes to the same sizes, however it is spelled."""
        if value.elements is None or None in value.elements or value.doubtful or not value.is_used:
            return None
        key = value.scope, value.dtype, value.shape, value.elements
        twin = self._contents.setdefault(key, value)
        if twin is value or not (twin.is_used and twin.producer and value.producer):
            self._contents[key] = value
            return None
        is_better = _expense(value.producer) < _expense(twin.producer)
        kept, dropped = (value, twin) if is_better else (twin, value)
        for old, new in ((dropped, kept), (kept, dropped)):
            edit = Edit({old: new})
            if can_forward(old, new) and not closes_cycle(edit):
                self._contents[key] = new
                return edit
        return None

    def _merge_nodes(self, node: Node, scope: Scope) -> Edit | None:
        is_known = node.op in INFERENCES or ("." not in node.op and schema_at(node.op, scope.opset))
        if not is_known or node.subgraphs or not node.inputs or folding.is_random(node):
            return None
        if node.proto.op_type in _KEPT_APART:
            return None
        key = _identity(node)
        twin = self._nodes.setdefault(key, node)
        if twin is node or twin.scope is None or _identity(twin) != key:
            self._nodes[key] = node
            return None
        for old, new in ((node, twin), (twin, node)):
            pairs = zip(old.outputs, new.outputs, strict=True)
            replacements = {a: b for a, b in pairs if a and b and a.is_used}
            if all(can_forward(*pair) for pair in replacements.items()):
                self._nodes[key] = new
                return Edit(replacements)
        return None


def _expense(node: Node) -> tuple[bool, int]:
    """Sizes are cheapest when they are read straight from a shape, and early."""
    return node.op != "Shape", node.order


def _identity(node: Node) -> Hashable:
    attributes = sorted([attribute.SerializeToString() for attribute in node.proto.attribute])
    inputs: Any = frozenset(node.inputs) if node.op in ("Add", "Mul") else tuple(node.inputs)
    return node.scope, node.op, inputs, tuple(attributes), tuple(map(bool, node.outputs))


def _constant_target(node: Node) -> list[int] | None:
    """A target of numbers, 0 and -1 that gives what the computed one does, on empty tensors too."""
    data, target, result = *node.inputs, node.outputs[0]
    allows_zero = node.attributes.get("allowzero", 0)
    if not (data and target and result) or target.is_constant or not isinstance(allows_zero, int):
        return None
    if target.elements is None or result.shape is None or target.doubtful:
        return None
    source = () if data.doubtful else data.shape or ()
    sizes: list[int] = []
    for axis, (asked, size) in enumerate(zip(target.elements, result.shape, strict=True)):
        size = size if asked == -1 and not result.doubtful else asked
        if isinstance(size, int) and (size > 0 or (asked == 0 and not allows_zero)):
            sizes.append(size)
        else:
            sizes.append(0 if axis < len(source) and source[axis] == size else -1)
    if -1 not in sizes:
        return sizes
    # Beside a size that may be 0, a -1 is ambiguous. It is safe there only if it was there before.
    was_there = not allows_zero and target.elements[sizes.index(-1)] == -1
    return sizes if sizes.count(-1) == 1 and (was_there or 0 not in sizes) else None
