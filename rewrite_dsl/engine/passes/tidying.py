"""The edits that no rule can say: folding, merging and inlining. Each looks at one node."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from rewrite_dsl import folding
from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.engine.passes.duplicates import Duplicates
from rewrite_dsl.engine.passes.growth import Growth
from rewrite_dsl.engine.passes.long_lists import LongLists
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.folding.loops import run_loop
from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Edit, new_nodes
from rewrite_dsl.operators import dtypes
from rewrite_dsl.targets.target import Target


class Passes:
    def __init__(
        self, analysis: Analysis, enabled: Iterable[str], growth: Growth, target: Target
    ) -> None:
        self._analysis = analysis
        self._graph = analysis.graph
        self._growth, self._target = growth, target
        keeps_quantizers = target.affirms("fuses_unshared_only", analysis)
        self.duplicates = Duplicates(analysis.graph, keeps_quantizers=keeps_quantizers)
        self.too_large: dict[Node, int] = {}  # folds that were left, with the bytes that they add
        steps: dict[str, Callable[[Node, Scope], Edit | None]] = {
            "InlineBranches": self._inline_branch,
            "FoldConstants": self._fold_constants,
            "FoldShapes": self._fold_shapes,
            "FoldLongLists": LongLists(analysis, target).fold,
            "MergeDuplicates": self.duplicates.merge,
        }
        self.enabled = frozenset(enabled)
        self._steps = [(name, step) for name, step in steps.items() if name in self.enabled]

    def edit_for(self, node: Node) -> tuple[str, Edit] | None:
        assert node.scope is not None
        for name, step in self._steps:
            edit = step(node, node.scope)
            if edit and edit.replacements and not sharding.disturbed(edit.replacements):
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
        if node.op == "Loop":
            return self._fold_loop(node)
        if not folding.can_fold(node):
            return None
        excess = self._growth.excess([node], node.outputs)
        if not self._growth.has_room(excess):
            self.too_large[node] = excess
            return None
        arrays = folding.fold(node, scope.opset, self._graph)
        if arrays is None:
            return None
        self._growth.spend(excess)
        pairs = zip(node.outputs, arrays, strict=True)
        return Edit(
            {old: self._analysis.constant(new) for old, new in pairs if old and old.is_used}
        )

    def _fold_loop(self, node: Node) -> Edit | None:
        results = run_loop(node, self._analysis)
        if results is None:
            return None
        kept = {
            old: new for old, new in zip(node.outputs, results, strict=True) if old and old.is_used
        }
        excess = self._growth.excess([node], kept.values())
        if not self._growth.has_room(excess):
            self.too_large[node] = excess
            return None
        self._growth.spend(excess)
        return Edit(kept)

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
            sizes = Builder(self._analysis, scope, self._target).tensor(
                list(value.elements), value.dtype
            )
        except UnknownError:
            return None
        return Edit({value: sizes}) if len(new_nodes([sizes])) == 1 else None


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
