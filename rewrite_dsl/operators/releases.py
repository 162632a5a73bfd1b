"""The onnxruntime that each kernel, operand, opset and IR version came with.

What an old one loads and then gets wrong is in rules/targets.rules, if a clause can say it.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rewrite_dsl.operators import dtypes
from rewrite_dsl.operators.kernels import TypedNode, types_of
from rewrite_dsl.operators.schemas import schema_at
from rewrite_dsl.operators.targets import Version, parse_version

OVERLOADS: Version = (1, 27, 0)  # Before this, a call may reach another overload of its function.


class Limits(NamedTuple):
    """The newest that a release loads."""

    opset: int
    ir_version: int


@cache
def _table() -> dict[str, Any]:
    """What scripts/generate_release_table.py took from the wheels."""
    table: dict[str, Any] = json.loads(Path(__file__).with_name("release_table.json").read_bytes())
    return table


@cache
def _limits() -> dict[Version, Limits]:
    return dict(sorted((parse_version(r), Limits(*it)) for r, it in _table()["limits"].items()))


def oldest() -> Version:
    return next(iter(_limits()))


def limits(version: Version | None) -> Limits:
    """None, like any version beyond the table, is its newest."""
    return _limits()[max(known for known in _limits() if version is None or known <= version)]


def first_to_load(opset: int, ir_version: int = 0) -> Version | None:
    fitting = (
        v for v, it in _limits().items() if opset <= it.opset and ir_version <= it.ir_version
    )
    return next(fitting, None)


def first_to_run(node: TypedNode, opset: int, attributes: Collection[str]) -> Version:
    """For a node that the newest release runs. Whether its opset loads is asked apart."""
    found = _kernel_since(node, opset) if _late_kernels(node.op, opset) else oldest()
    if late := _table()["schemas"].get(node.op):
        has = {f"attribute {name}" for name in attributes}
        has |= {f"input {index}" for index, value in enumerate(node.inputs) if value}
        has |= {f"output {index}" for index, value in enumerate(node.outputs) if value}
        for feature, release in late.items():
            if (feature.removeprefix("no ") in has) != feature.startswith("no "):
                found = max(found, parse_version(release))
    return found


def may_be_late(op: str, opset: int) -> bool:
    """Whether `first_to_run` is worth asking."""
    return bool(_late_kernels(op, opset)) or op in _table()["schemas"]


def _kernel_since(node: TypedNode, opset: int) -> Version:
    schema = schema_at(node.op, opset)
    types = types_of(node, schema)[0] if schema else {}
    waits = (
        release
        for release, late in _late_kernels(node.op, opset)
        if all(types.get(name) in among for name, among in late.items())
    )
    return max(waits, default=oldest())


@cache
def _late_kernels(op: str, opset: int) -> list[tuple[Version, dict[str, set[int]]]]:
    """Each release, with the types that wait for it, by type parameter."""
    return [
        (parse_version(release), {name: _numbers(names) for name, names in types.items()})
        for release, first, last, types in _table()["kernels"].get(op, ())
        if "." in op or first <= opset <= last
    ]


def _numbers(names: str) -> set[int]:
    return {dtypes.BY_SCHEMA_NAME[name] for name in names.split() if name in dtypes.BY_SCHEMA_NAME}
