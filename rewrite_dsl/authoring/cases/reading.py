"""The format of `.cases` files, which docs/cases.md describes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from onnx import ModelProto

from rewrite_dsl.diagnostics import Diagnostic, Position, Source, suggestion
from rewrite_dsl.errors import RuleError, UsageError
from rewrite_dsl.files import write_atomically
from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.graph.storage.text import parse_text
from rewrite_dsl.language.rule_files import read_source
from rewrite_dsl.operators.targets import imported_version

SUFFIX = ".cases"
_TITLE, _DIVIDER = "===", "---"
_KEYS = ("fires", "silent", "opset", "target", "rules", "lacks", "dims")
_SETTING = re.compile(r"(\w+):(.*)")
_USUAL_OPSET = "18"

Settings = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class WrittenCase:
    title: str
    position: Position
    settings: Settings
    model_text: str  # the lines below the title, with all but the model's left blank
    expected: str | None  # None if there is no `---`
    tail: range  # the indices of the lines from `---` to the end of the expected graph

    @property
    def path(self) -> Path:
        assert self.position.source.path
        return self.position.source.path

    @property
    def dims(self) -> dict[str, int]:
        pairs = (word.rpartition("=") for word in self.settings.get("dims", ()))
        return {name: int(size) for name, _, size in pairs}

    def model(self) -> ModelProto:
        """Its header may be left out, and the graph's name too."""
        first = self.model_text.lstrip()[:1]
        (opset,) = self.settings.get("opset", [_USUAL_OPSET])
        header = f'<ir_version: 10, opset_import: ["" : {opset}]> {"g" * (first == "(")}'
        # The header stands in for the title, so that errors give the file's own line numbers.
        lines = "\n" * (self.position.line - 1) + header * (first != "<") + "\n" + self.model_text
        model = parse_text(lines.encode(), self.position.source.name)
        if first != "<":
            for domain in sorted({node.domain for node in all_nodes(model.graph.node)} - {""}):
                model.opset_import.add(domain=domain, version=imported_version(domain))
        return model


def case_files(names: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files, those in the folders, and for a `.rules` file the cases beside it."""
    found: dict[str, Path] = {}
    for path in map(Path, names):
        if os.path.isdir(path):
            files = sorted(file for file in path.rglob(f"*{SUFFIX}") if file.is_file())
            if not files:
                raise UsageError(f"{path}: this folder holds no `{SUFFIX}` file")
        else:
            files = [path.with_suffix(SUFFIX) if path.suffix == ".rules" else path]
            if not os.path.exists(files[0]):
                raise UsageError(f"{files[0]}: no such file or folder")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def read_cases(path: Path) -> list[WrittenCase]:
    source = read_source(path)
    titles = [index for index, line in enumerate(source.lines) if line.startswith(_TITLE)]
    if not titles:
        _refuse(source, -1, f"there is no case; each begins with a line `{_TITLE} its title`")
    common, others = _settings(source, range(titles[0]))
    if others:
        _refuse(source, others[0], f"expected a setting, a comment or `{_TITLE} a title`")
    ends = [*titles[1:], len(source.lines)]
    return [_case(source, start, end, common) for start, end in zip(titles, ends, strict=True)]


def _case(source: Source, start: int, end: int, common: Settings) -> WrittenCase:
    lines = source.lines
    dividers = [index for index in range(start, end) if lines[index].strip() == _DIVIDER]
    if dividers[1:]:
        _refuse(source, dividers[1], f"a second `{_DIVIDER}`; a new case begins with `{_TITLE}`")
    divider = dividers[0] if dividers else end
    settings, in_model = _settings(source, range(start + 1, divider))
    if not in_model:
        _refuse(source, start, "this case has no model")
    kept = set(in_model)
    model = "\n".join(lines[index] * (index in kept) for index in range(start + 1, divider))
    in_graph = [index for index in range(divider + 1, end) if _has_content(lines[index])]
    if dividers:
        expected = "\n".join(lines[index].strip() for index in in_graph)
        tail = range(divider, max(in_graph, default=divider) + 1)
    else:
        expected, tail = None, range(in_model[-1] + 1, in_model[-1] + 1)
    title = lines[start].lstrip("=").strip()
    return WrittenCase(
        title, Position(source, start + 1, 1), common | settings, model, expected, tail
    )


def _settings(source: Source, indices: range) -> tuple[Settings, list[int]]:
    """The settings that come first among these lines, and the lines that follow them."""
    settings: Settings = {}
    lines = [index for index in indices if _has_content(source.lines[index])]
    while lines and (found := _SETTING.match(source.lines[lines[0]].strip())):
        index, key = lines.pop(0), found[1]
        if key not in _KEYS:
            hint = suggestion(key, _KEYS) or f"; there are {', '.join(_KEYS)}"
            _refuse(source, index, f"no setting is called `{key}`{hint}")
        words = re.findall(r'"([^"]+)"|(#.*)|([^\s,]+)', found[2])
        settings[key] = (*settings.get(key, ()), *(q or w for q, note, w in words if not note))
        if not settings[key]:
            _refuse(source, index, f"`{key}` needs a value")
        if key in ("opset", "target") and settings[key][1:]:
            _refuse(source, index, f"a case has one `{key}`")
        if key == "opset" and not re.fullmatch(r"[0-9]{1,4}", settings[key][0]):
            _refuse(source, index, f"`opset` is a whole number, not `{settings[key][0]}`")
        if key == "dims" and not all(re.fullmatch(r".+=[0-9]{1,9}", s) for s in settings[key]):
            _refuse(source, index, "`dims` takes names with their sizes, as in `batch=8`")
    return settings, lines


def _has_content(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _refuse(source: Source, index: int, message: str) -> NoReturn:
    raise RuleError([Diagnostic(Position(source, index + 1, 1), message)])


def write_expected(graphs: Iterable[tuple[WrittenCase, str]]) -> None:
    """Give cases of one file new expected graphs. Its comments, encoding and line ends stay."""
    ordered = sorted(graphs, key=lambda pair: -pair[0].position.line)
    source, path = ordered[0][0].position.source, ordered[0][0].path
    if read_source(path).text != source.text:
        raise UsageError(f"{path}: not updated, since it changed while its cases ran")
    lines = list(source.lines)
    for case, graph in ordered:
        span = slice(case.tail.start, case.tail.stop)
        comments = [line for line in lines[span] if line.lstrip().startswith("#")]
        lines[span] = [_DIVIDER, *comments, *graph.splitlines()]
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    line_end = "\r\n" if "\r\n" in data.decode(encoding) else "\n"
    write_atomically(path, line_end.join(lines).encode(encoding))
