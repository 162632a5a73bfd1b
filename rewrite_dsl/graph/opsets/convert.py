"""Taking every node of a model through the versions of its operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from onnx import FunctionProto, ModelProto, NodeProto, OperatorSetIdProto, defs, helper

from rewrite_dsl.errors import ModelError, UsageError
from rewrite_dsl.graph.opsets import signatures
from rewrite_dsl.graph.opsets.downgrades import DOWNGRADES
from rewrite_dsl.graph.opsets.facts import (
    STANDARD_DOMAINS,
    Body,
    Facts,
    Ranks,
    Scope,
    roots,
    subgraphs,
)
from rewrite_dsl.graph.opsets.signatures import schema_at
from rewrite_dsl.graph.opsets.site import Destination, RefusalError, Site, require
from rewrite_dsl.graph.opsets.upgrades import UPGRADES
from rewrite_dsl.graph.storage import StoredModel

OLDEST = 7
"""The first opset that onnxruntime runs in full."""

NEWEST = 29
"""The last opset whose changes the steps account for."""

# onnxruntime ran these before they were standard, with the meaning that they then got.
_ADOPTED = ("LayerNormalization", "ThresholdedRelu")
# Experimental operators, which have no schema now and which no runtime takes from opset 10 on.
_WITHDRAWN = (
    *("Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill"),
    *("ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"),
)

RUNTIME_GAPS = {
    **dict.fromkeys(("GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"), 22),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), 22),
    "Bernoulli": 22,
    "Swish": 25,
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), 28),
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), 28),
}
"""The opset from which onnxruntime 1.32 no longer runs an operator that it runs before."""


def convert_opset(model: StoredModel, opset: int, ranks: Ranks | None = None) -> None:
    """Give `model` an equivalent skeleton at `opset`, or raise and leave it as it is.

    `ranks` gives ranks by value name. It is called at most once, and only for a rank that
    ONNX's inference cannot find.
    """
    source = _version(model.proto.opset_import, model.name)
    if source == opset:
        return
    newest = min(NEWEST, defs.onnx_opset_version())
    if isinstance(opset, bool) or not isinstance(opset, int) or not OLDEST <= opset <= newest:
        raise UsageError(f"cannot convert to opset {opset!r}: choose from {OLDEST} to {newest}")
    result = ModelProto()
    result.CopyFrom(model.proto)
    result.ir_version = _ir_version(result, opset)
    facts = Facts(model, ranks)
    for index, body in enumerate(roots(result)):
        start = source
        if isinstance(body, FunctionProto):
            start = _version(body.opset_import, model.name) or source
            _set_version(body.opset_import, opset)
            if any(default.HasField("g") or default.graphs for default in body.attribute_proto):
                cause = f"function {body.name} has a graph as the default of an attribute"
                raise ModelError(f"{model.name}: cannot convert to opset {opset}: {cause}")
        if start is None or start == opset:
            continue
        if not 1 <= start <= newest:
            raise ModelError(f"{model.name}: cannot convert from opset {start}, which is unknown")
        scope = Scope(facts, partial(_root, index))
        _convert_body(Destination(body, scope, opset, result.ir_version), start)
    _set_version(result.opset_import, opset)
    if source is None:
        result.opset_import.add(domain="", version=opset)
    model.proto = result


def _root(index: int, model: ModelProto) -> Body:
    return model.functions[index - 1] if 0 < index <= len(model.functions) else roots(model)[index]


def _version(imports: Sequence[OperatorSetIdProto], name: str) -> int | None:
    versions = {entry.version for entry in imports if entry.domain in STANDARD_DOMAINS}
    if len(versions) > 1:
        raise ModelError(f"{name}: cannot convert a model that imports opsets {sorted(versions)}")
    return next(iter(versions), None)


def _set_version(imports: Sequence[OperatorSetIdProto], opset: int) -> None:
    for entry in imports:
        if entry.domain in STANDARD_DOMAINS:
            entry.version = opset


def _ir_version(model: ModelProto, opset: int) -> int:
    inputs = {value.name for value in model.graph.input}
    if model.ir_version < 4 and any(tensor.name in inputs for tensor in model.graph.initializer):
        return model.ir_version  # A later one would turn every weight into an overridable input.
    return max(model.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))


def _convert_body(into: Destination, source: int) -> None:
    additions: dict[int, Site] = {}
    for index, node in enumerate(into.body.node):
        if node.attribute:
            for number, graph in enumerate(subgraphs(node)):
                scope = into.scope.inner(index, number)
                _convert_body(Destination(graph, scope, into.opset, into.ir_version), source)
        if node.domain not in STANDARD_DOMAINS or _is_unaffected(node.op_type, source, into.opset):
            continue
        site = Site(node, into, _convert_node)
        try:
            _check_convertible(site, source, into.opset)
            signatures.check_types(site, source, into.opset)
            _convert_node(site, source)
        except RefusalError as refusal:
            raise ModelError(_explain(into, index, source, refusal)) from None
        if site.before or site.after:
            additions[index] = site
    if additions:
        nodes: list[NodeProto] = []
        for index, node in enumerate(into.body.node):
            added = additions.get(index)
            nodes += (*added.before, node, *added.after) if added else (node,)
        del into.body.node[:]
        into.body.node.extend(nodes)


@cache
def _is_unaffected(op_type: str, source: int, target: int) -> bool:
    """Whether every node of this type is right at `target` as it stands."""
    old, new = schema_at(op_type, source), schema_at(op_type, target)
    if old is None or new is None:
        return old is new and not (op_type in _WITHDRAWN and source < 10 <= target)
    if _falls_into_gap(op_type, source, target):
        return False
    if old.since_version == new.since_version:
        return True
    return (
        6 <= source < target
        and not any((op_type, version) in UPGRADES for version in range(source + 1, target + 1))
        and not signatures.types_may_be_lost(op_type, source, target)
    )


def _falls_into_gap(op_type: str, source: int, target: int) -> bool:
    return source < RUNTIME_GAPS.get(op_type, 0) <= target


def _convert_node(site: Site, source: int) -> None:
    site.version = source
    if source < site.into.opset:
        _upgrade(site)
    else:
        _downgrade(site)


def _upgrade(site: Site) -> None:
    node = site.node
    if site.version < 6:
        site.drop("consumed_inputs")
    while site.version < site.into.opset:
        site.version += 1
        if upgrade := UPGRADES.get((node.op_type, site.version)):
            upgrade(site)


def _downgrade(site: Site) -> None:
    op_type = site.node.op_type
    while (newer := schema_at(op_type, site.version)) and newer.since_version > site.into.opset:
        site.version = newer.since_version - 1
        older = schema_at(op_type, site.version)
        if older is None or older.deprecated:
            raise RefusalError(f"the operator needs opset {newer.since_version} or later")
        if downgrade := DOWNGRADES.get((op_type, newer.since_version)):
            downgrade(site)
        signatures.fit_to_older(site, newer, schema_at(op_type, site.version) or older)


def _check_convertible(site: Site, source: int, target: int) -> None:
    op_type = site.node.op_type
    schema = schema_at(op_type, source)
    if schema is None:
        require(op_type in _ADOPTED, f"it is not a standard operator of opset {source}")
        return
    is_removed = schema.deprecated and op_type != "GroupNormalization"
    require(not is_removed, f"the operator was removed in opset {schema.since_version}")
    if _falls_into_gap(op_type, source, target):
        raise RefusalError(f"onnxruntime runs it only up to opset {RUNTIME_GAPS[op_type] - 1}")
    signatures.check_attributes(site, schema)
    if schema_at(op_type, target) is None:
        first = next(opset for opset in range(target, source + 1) if schema_at(op_type, opset))
        raise RefusalError(f"the operator needs opset {first} or later")


def _explain(into: Destination, index: int, source: int, refusal: RefusalError) -> str:
    node = into.scope.body.node[index]
    label = repr(node.name) if node.name else f"that gives {next(iter(node.output), '')!r}"
    function = into.scope.function
    place = "" if function is None else f" in function {function.name}"
    return (
        f"{into.scope.facts.model.name}: cannot convert from opset {source} to {into.opset} "
        f"because of the {node.op_type} node {label}{place}: {refusal}"
    )
