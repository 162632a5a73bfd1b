"""Taking every node of a model through the versions of its operator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from rewrite_dsl.analysis.claims import StoredClaims
from rewrite_dsl.errors import ModelError, UsageError
from rewrite_dsl.graph import ir_versions
from rewrite_dsl.graph.bodies import roots, subgraphs
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.operators.schemas import onnx_schema
from rewrite_dsl.operators.traits import STANDARD_DOMAINS
from rewrite_dsl.opsets import lost_kernels, resizes, signatures, signed_quantization
from rewrite_dsl.opsets.downgrades import DOWNGRADES
from rewrite_dsl.opsets.node_conversion import (
    ConvertedBody,
    NodeConversion,
    RefusalError,
    require,
)
from rewrite_dsl.opsets.upgrades import UPGRADES
from rewrite_dsl.opsets.views import BodyView, ModelView

OLDEST = 7
"""The first opset that onnxruntime runs in full."""

NEWEST = 29
"""The last opset whose changes the steps account for."""

_Concerns = Callable[[str, int], bool]
"""Whether a pass looks at an operator, given the opset that it comes from."""
_Action = Callable[[NodeConversion, int], None]

# onnxruntime ran these before they were standard, with the meaning that they then got.
_ADOPTED = ("LayerNormalization", "ThresholdedRelu")
# Experimental operators, which have no schema now and which no runtime takes from opset 10 on.
_WITHDRAWN = (
    *("Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill"),
    *("ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"),
)


def convert_opset(model: StoredModel, opset: int, origins: Mapping[str, str] | None = None) -> None:
    """Give `model` an equivalent skeleton at `opset`, or raise and leave it as it is.

    A node that onnxruntime runs will still run there.
    `origins` describes, by output, the node that each lowered one is a part of.
    """
    source = _version(model.proto.opset_import, model.name)
    if source == opset:
        return
    _check_range(model, opset)
    original = model.proto
    conversion = _ModelConversion(model, opset, dict(origins or {}))
    try:
        result = conversion.run()
    finally:
        model.proto = original
    for imports in _imports(result):
        _set_version(imports, opset)
    if source is None:
        result.opset_import.add(domain="", version=opset)
    elif opset < source:
        result.ir_version = ir_versions.lowest(result)
    model.proto = result


def refused_nodes(model: StoredModel, opset: int) -> set[str]:
    """The outputs of all the nodes that have no exact form at `opset`. `model` is not changed."""
    _check_range(model, opset)
    return _ModelConversion(model, opset, {}).refused()


def describe(op_type: str, name: str, output: str) -> str:
    return f"the {op_type} node " + (repr(name) if name else f"that gives {output!r}")


def _check_range(model: StoredModel, opset: int) -> None:
    newest = min(NEWEST, defs.onnx_opset_version())
    limit = "" if newest == NEWEST else f" (the installed onnx ends at opset {newest})"
    if isinstance(opset, bool) or not isinstance(opset, int) or not OLDEST <= opset <= newest:
        choice = f"choose from {OLDEST} to {newest}{limit}"
        raise UsageError(f"cannot convert to opset {opset!r}: {choice}")
    for imports in _imports(model.proto):
        start = _version(imports, model.name)
        if start is not None and not 1 <= start <= newest:
            cause = f"cannot convert from opset {start}, which is unknown{limit}"
            raise ModelError(f"{model.name}: {cause}")
    for function in model.proto.functions:
        if any(default.HasField("g") or default.graphs for default in function.attribute_proto):
            cause = f"function {function.name} has a graph as the default of an attribute"
            raise ModelError(f"{model.name}: cannot convert to opset {opset}: {cause}")


class _ModelConversion:
    """Passes over a model. Each asks about the model as the last one left it, and edits a copy."""

    def __init__(self, model: StoredModel, opset: int, origins: dict[str, str]) -> None:
        self._model = model
        self._opset = opset
        self._view = ModelView(model)
        self._origins = origins  # by the outputs of the nodes of a definition

    def run(self) -> ModelProto:
        while self._write_out_definitions():  # One may use another.
            pass
        self._avoid_signed_activations()
        return self._pass(self._is_affected, self._convert)

    def refused(self) -> set[str]:
        def attempt(edit: NodeConversion, source: int) -> None:
            outputs = list(filter(None, edit.node.output))
            try:
                self._convert(edit, source)
            except RefusalError:
                found.update(outputs)

        found: set[str] = set()
        self._pass(self._is_affected, attempt)
        return found

    def _write_out_definitions(self) -> bool:
        def is_at_risk(op_type: str, source: int) -> bool:
            return lost_kernels.may_be_lost(op_type, source, self._opset)

        def write_out(edit: NodeConversion, source: int) -> None:
            _check_convertible(edit, source, self._opset)
            if not edit.node.device_configurations:
                lost_kernels.write_out(edit, source)
            for part in edit.before:
                self._origins.setdefault(part.output[0], self._describe(edit.node))
                written.append(part)

        written: list[NodeProto] = []
        if self._has(is_at_risk):
            result = self._pass(is_at_risk, write_out)
            if written:
                self._go_on_from(result)
        return bool(written)

    def _avoid_signed_activations(self) -> None:
        def is_at_risk(op_type: str, source: int) -> bool:
            is_crossing = source < signed_quantization.SINCE <= self._opset
            return is_crossing and op_type in signed_quantization.OPERATORS

        def make_unsigned(edit: NodeConversion, _: int) -> None:
            with edit.keeping_sharding():
                signs.make_unsigned(edit)

        if self._has(is_at_risk):
            outer = (BodyView(self._view, self._view.roots[index]) for index, _ in self._sources())
            scopes = [inner for root in outer for inner in root.inwards()]
            if signs := signed_quantization.Signs(self._view, scopes):
                self._go_on_from(self._pass(is_at_risk, make_unsigned))

    def _is_affected(self, op_type: str, source: int) -> bool:
        is_changed = not _is_unaffected(op_type, source, self._opset)
        return is_changed or lost_kernels.may_be_lost(op_type, source, self._opset)

    def _convert(self, edit: NodeConversion, source: int) -> None:
        _check_convertible(edit, source, self._opset)
        signatures.check_types(edit, source, self._opset)
        lost_kernels.check(edit, source)
        with edit.keeping_sharding():
            _convert_node(edit, source)

    def _go_on_from(self, result: ModelProto) -> None:
        self._model.proto = result
        self._view = ModelView(self._model)

    def _sources(self) -> Iterator[tuple[int, int]]:
        """The place among the roots of each body that is at another opset, with that opset."""
        proto, name = self._model.proto, self._model.name
        for index, body in enumerate(roots(proto)):
            own = _version(body.opset_import, name) if isinstance(body, FunctionProto) else None
            source = own or _version(proto.opset_import, name)
            if source not in (None, self._opset):
                yield index, source

    def _has(self, concerns: _Concerns) -> bool:
        return any(
            concerns(op_type, source)
            for index, source in self._sources()
            for op_type in {node.proto.op_type for node in self._view.roots[index].all_nodes()}
        )

    def _pass(self, concerns: _Concerns, action: _Action) -> ModelProto:
        result = ModelProto()
        result.CopyFrom(self._model.proto)
        if not ir_versions.is_bound_to_version_3(result):
            result.ir_version = max(result.ir_version, ir_versions.for_opset(self._opset))
        copies = roots(result)
        for index, source in self._sources():
            scope = BodyView(self._view, self._view.roots[index])
            into = ConvertedBody(copies[index], scope, self._opset, result.ir_version)
            self._edit_body(into, source, concerns, action)
        return result

    def _edit_body(
        self, into: ConvertedBody, source: int, concerns: _Concerns, action: _Action
    ) -> None:
        edits: dict[int, NodeConversion] = {}
        for index, node in enumerate(into.body.node):
            if held := into.scope.nodes[index].subgraphs:
                for graph, scope in zip(subgraphs(node), held, strict=True):
                    view = BodyView(self._view, scope)
                    inner = ConvertedBody(graph, view, into.opset, into.ir_version)
                    self._edit_body(inner, source, concerns, action)
                    if len(graph.node) > len(view.nodes):
                        _drop_false_shapes(graph, view)
            if node.domain not in STANDARD_DOMAINS or not concerns(node.op_type, source):
                continue
            # Only the last pass takes new nodes to the new opset.
            edit = NodeConversion(
                node, into, _convert_node if action == self._convert else lambda *_: None
            )
            try:
                action(edit, source)
            except RefusalError as refusal:
                raise ModelError(self._explain(into.scope, index, source, refusal)) from None
            if edit.before or edit.after:
                edits[index] = edit
        if edits:
            nodes: list[NodeProto] = []
            for index, node in enumerate(into.body.node):
                nodes += edits[index].nodes() if index in edits else (node,)
            del into.body.node[:]
            into.body.node.extend(nodes)

    def _describe(self, node: NodeProto) -> str:
        output = next(iter(node.output), "")
        return self._origins.get(output) or describe(node.op_type, node.name, output)

    def _explain(self, scope: BodyView, index: int, source: int, refusal: RefusalError) -> str:
        node = scope.nodes[index].proto
        place = "" if scope.function is None else f" in function {scope.function.name}"
        is_part = not self._origins.keys().isdisjoint(node.output)
        part = f", whose definition has a {node.op_type}" if is_part else ""
        return (
            f"{self._model.name}: cannot convert from opset {source} to {self._opset} "
            f"because of {self._describe(node)}{place}{part}: {refusal}"
        )


def _drop_false_shapes(graph: GraphProto, view: BodyView) -> None:
    """New nodes suit the proved ranks, and onnxruntime would check them by the stored ones."""
    claims = StoredClaims()
    for info in (*graph.input, *graph.value_info, *graph.output):
        if claims.is_false(view.value(info.name)):
            info.type.tensor_type.ClearField("shape")


def _imports(model: ModelProto) -> list[Sequence[OperatorSetIdProto]]:
    return [model.opset_import, *(function.opset_import for function in model.functions)]


def _version(imports: Sequence[OperatorSetIdProto], name: str) -> int | None:
    versions = {entry.version for entry in imports if entry.domain in STANDARD_DOMAINS}
    if len(versions) > 1:
        raise ModelError(f"{name}: cannot convert a model that imports opsets {sorted(versions)}")
    return next(iter(versions), None)


def _set_version(imports: Sequence[OperatorSetIdProto], opset: int) -> None:
    for entry in imports:
        if entry.domain in STANDARD_DOMAINS:
            entry.version = opset


@cache
def _is_unaffected(op_type: str, source: int, target: int) -> bool:
    """Whether every node of this type is right at `target` as it stands."""
    old, new = onnx_schema(op_type, source), onnx_schema(op_type, target)
    if old is None or new is None:
        return old is new and not (op_type in _WITHDRAWN and source < 10 <= target)
    if old.since_version == new.since_version:
        return True
    return (
        6 <= source < target
        and not any((op_type, version) in UPGRADES for version in range(source + 1, target + 1))
        and not signatures.types_may_be_lost(op_type, source, target)
    )


def _convert_node(edit: NodeConversion, source: int) -> None:
    edit.version = source
    if source < edit.into.opset:
        _upgrade(edit)
    else:
        _downgrade(edit)


def _upgrade(edit: NodeConversion) -> None:
    node = edit.node
    if edit.version < 6:
        edit.drop("consumed_inputs")
    while edit.version < edit.into.opset:
        edit.version += 1
        if upgrade := UPGRADES.get((node.op_type, edit.version)):
            upgrade(edit)


def _downgrade(edit: NodeConversion) -> None:
    op_type = edit.node.op_type
    while (newer := onnx_schema(op_type, edit.version)) and newer.since_version > edit.into.opset:
        edit.version = newer.since_version - 1
        older = onnx_schema(op_type, edit.version)
        if older is None and op_type == "Resize":
            resizes.to_upsample(edit)
            _downgrade(edit)
            return
        if older is None or older.deprecated:
            raise RefusalError(f"the operator needs opset {newer.since_version} or later")
        if downgrade := DOWNGRADES.get((op_type, newer.since_version)):
            downgrade(edit)
        signatures.fit_to_older(edit, newer, onnx_schema(op_type, edit.version) or older)


def _check_convertible(edit: NodeConversion, source: int, target: int) -> None:
    op_type = edit.node.op_type
    schema = onnx_schema(op_type, source)
    if schema is None:
        require(op_type in _ADOPTED, f"it is not a standard operator of opset {source}")
        return
    is_removed = schema.deprecated and op_type != "GroupNormalization"
    require(not is_removed, f"the operator was removed in opset {schema.since_version}")
    signatures.check_attributes(edit, schema)
    if onnx_schema(op_type, target) is None and op_type != "Resize":  # It was Upsample.
        first = next(opset for opset in range(target, source + 1) if onnx_schema(op_type, opset))
        raise RefusalError(f"the operator needs opset {first} or later")
