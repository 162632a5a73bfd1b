"""A report as one web page that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from rewrite_dsl.authoring.page.overview import declined_groups, rewrite_groups
from rewrite_dsl.engine.report import NodeRecord, Report, opset_notes, without_constants

_FOLDER = Path(__file__).parent


def html_report(report: Report, title: str) -> str:
    """Everything from the model travels as JSON, and the script shows it only as text."""
    script, style = (_read(f"report.{suffix}") for suffix in ("js", "css"))
    parts = {
        "policy": f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        "script": script,
        "style": style,
        "data": json.dumps(_data(report, title), default=repr, separators=(",", ":")).replace(
            "<", "\\u003c"
        ),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], _read("report.html"))


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _data(report: Report, title: str) -> dict[str, Any]:
    """Each name is stored once, as most come up several times."""
    names: dict[str, int] = {"": 0}

    def number(name: str) -> int:
        return names.setdefault(name, len(names))

    def nodes(records: tuple[NodeRecord, ...]) -> list[Any]:
        return [
            [number(n.name), number(n.op), [*map(number, n.inputs)], [*map(number, n.outputs)]]
            for n in records
        ]

    rewrites = [
        [
            number(rewrite.rule),
            number(str(rewrite.source or "engine pass")),
            [*map(number, rewrite.values)],
            nodes(rewrite.removed),
            nodes(rewrite.added),
            *([str(rewrite.costs)] if rewrite.costs else []),
        ]
        for rewrite in report.rewrites
    ]
    before, after = without_constants(report.before), without_constants(report.after)
    return {
        "title": title,
        "run": f"target {report.target}, opset {report.opset}, stopped at {report.stopped}",
        "operators": [[op, before[op], after[op]] for op in sorted(before | after, key=str)],
        "declined": declined_groups(report),
        "notes": list(opset_notes(report)),
        "groups": rewrite_groups(report),
        "rewrites": rewrites,
        "names": list(names),
    }
