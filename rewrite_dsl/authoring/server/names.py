"""What the name at a place stands for, and which names could stand there.

It works on the text around the cursor, since that is often the part that does not parse.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rewrite_dsl.authoring.server.document import Document
from rewrite_dsl.diagnostics import Position, Source
from rewrite_dsl.language import vocabulary
from rewrite_dsl.language.parser import declaration_starts, lark_parser
from rewrite_dsl.language.uses import documentation
from rewrite_dsl.loading.built_in import FUNCTIONS
from rewrite_dsl.operators import schemas

_NAME = re.compile(r"[^\W\d][\w.]*")
_NOISE = re.compile(r""""[^"\n]*"|'[^'\n]*'|#[^\n]*""")
_HEAD = re.compile(r"\s*((?:extern\s+)?\w+)\s+([\w.-]+)")
_PARAMETER = re.compile(r"[(,]\s*\**([^\W\d]\w*)")
_BOUND = re.compile(r"\b(?:let|for)\s+((?:\*?\w+\??\s*,\s*)*\*?\w+)|\bmatch\s+(\*?\w+)\s*[:=]")
# The grammar reads these as ordinary names.
_SPECIAL_NAMES = ("const", "scalar", "attr", "shared", "approx", "cheaper")


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str  # a declaration's keyword, or "variable", "attribute", "operator" and the like
    signature: str = ""
    text: str = ""
    position: Position | None = None  # of its name, where it is declared


def _blanked(text: str) -> str:
    return _NOISE.sub(lambda found: " " * len(found[0]), text)


def _position(source: Source, offset: int) -> Position:
    start = source.text.rfind("\n", 0, offset) + 1
    return Position(source, source.text.count("\n", 0, offset) + 1, offset - start + 1)


def _offset(at: Position) -> int:
    return sum(len(line) + 1 for line in at.source.lines[: at.line - 1]) + at.column - 1


def _closing(text: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`, or the end of the text."""
    depth = 0
    for found in re.finditer(r"[()\[\]]", text[start:]):
        depth += 1 if found[0] in "([" else -1
        if not depth:
            return start + found.end()
    return len(text)


def declared(source: Source) -> Iterator[Entry]:
    """Each declaration, whether or not it parses."""
    text = _blanked(source.text)
    for start in declaration_starts(source):
        if (head := _HEAD.match(text, start)) and head[1] != "import":
            has_parameters = text[head.end() :].lstrip().startswith(("(", "["))
            opening = text.find("(", head.end())
            end = _closing(text, opening) if has_parameters else text.find("\n\n", head.end())
            signature = " ".join(text[head.start(1) : end if end > 0 else None].split())
            if head[1] == "setting":  # its value may be a string, which `text` lacks
                signature = source.text[head.start(1) :].partition("\n")[0]
            signature = signature.replace("( ", "(").replace(", )", ")")
            comment = documentation(_position(source, head.start(1)))
            yield Entry(head[2], head[1], signature, comment, _position(source, head.start(2)))


def _local(at: Position) -> Iterator[Entry]:
    """The parameters, sizes and lets of the declaration around a place."""
    source, offset = at.source, _offset(at)
    starts = [*declaration_starts(source), len(source.text)]
    start = max((start for start in starts[:-1] if start <= offset), default=0)
    text = _blanked(source.text)[: min(end for end in starts if end > start or end == starts[-1])]

    def entry(name: str, place: int, signature: str) -> Entry:
        return Entry(name, "variable", " ".join(signature.split()), "", _position(source, place))

    head = _HEAD.match(text, start)
    if head and text[head.end() :].lstrip().startswith("("):
        end = _closing(text, head.end())
        flat = text[: head.end()] + re.sub(
            r"\[[^]]*\]", lambda m: "_" * len(m[0]), text[head.end() : end]
        )
        for found in _PARAMETER.finditer(flat, head.end()):
            stop = re.compile(r"[,)]|$").search(flat, found.end())
            yield entry(
                found[1], found.start(1), text[found.start(1) : stop.start() if stop else end]
            )
    for found in _BOUND.finditer(text, start):
        line = source.lines[_position(source, found.start()).line - 1]
        for name in _NAME.finditer(text, *found.span(1 if found[1] else 2)):
            yield entry(name[0], name.start(), line)
    for shape in re.compile(r":[\w ]*(\[[^]]*\])").finditer(text, start):
        for name in _NAME.finditer(text, *shape.span(1)):
            if name[0] != "_":
                yield entry(name[0], name.start(), f"{name[0]}: a size in {shape[1]}")


def _operator(name: str) -> Entry | None:
    history = schemas.versions(name)
    if not history:
        return None
    schema = history[-1]
    inputs = ["*" * s.variadic + s.name + "?" * s.optional for s in schema.inputs]
    attributes = [f"{key}={_default(item)}" for key, item in schema.attributes.items()]
    standard = schemas.described(name)
    about = _first_paragraph(standard.doc) if standard else "An operator of onnxruntime."
    since = "" if "." in name or not standard else f"From opset {history[0].since}."
    signature = f"{name}({', '.join(inputs + attributes)})"
    return Entry(name, "operator", signature, f"{about}\n\n{since}".strip())


def _default(attribute: schemas.Attribute) -> str:
    value = attribute.default
    return "..." if value is None else f"{value:g}" if isinstance(value, float) else repr(value)


def _first_paragraph(text: str | None) -> str:
    return " ".join((text or "").strip().split("\n\n")[0].split())


def _called_at(at: Position) -> str:
    """The name before the bracket that is open at a place."""
    text, depth = _blanked(at.source.text)[: _offset(at)], 0
    for index in range(len(text) - 1, -1, -1):
        depth += (text[index] in ")]") - (text[index] in "([")
        if depth < 0 or text[index] in "{}":
            name = re.search(r"[\w.]+$", text[max(index - 200, 0) : index])
            return name[0] if name and text[index] == "(" else ""
    return ""


def _operands(document: Document, at: Position) -> Iterator[Entry]:
    """The attributes and inputs that the call around the cursor takes by name."""
    name = _called_at(at)
    own = next((entry for entry in _shared(document) if entry.name == name), None)
    if own and own.position:
        parameters = (e for e in _local(own.position) if e.name in own.signature)
        yield from (Entry(e.name, "attribute", e.signature, "", e.position) for e in parameters)
    elif history := schemas.versions(name):
        schema, described = history[-1], {}
        if standard := schemas.described(name):
            described = {part.name: part.description for part in standard.inputs}
            described |= {key: part.description for key, part in standard.attributes.items()}
        forms = {key: f"{key}={_default(item)}" for key, item in schema.attributes.items()}
        forms |= {slot.name: f"{slot.name}, an input" for slot in schema.inputs[1:]}
        for key, form in forms.items():
            yield Entry(key, "attribute", f"{name}: {form}", _first_paragraph(described.get(key)))


def _shared(document: Document) -> Iterator[Entry]:
    """What its file declares, and then what that imports."""
    for source in (document.source, *(file.source for file in document.imported)):
        yield from (entry for entry in declared(source) if entry.kind not in ("rule", "meaning"))


def _built_in() -> Iterator[Entry]:
    for name, row in sorted(FUNCTIONS.items()):
        yield Entry(name, "function", row.signature, row.doc)
    yield from (Entry(name, "type") for name in (*vocabulary.DTYPE_CLASSES, *vocabulary.DTYPES))
    tokens = (t.pattern.value for t in lark_parser().terminals if t.pattern.type == "str")
    for name in (*filter(str.isalpha, tokens), *_SPECIAL_NAMES, *vocabulary.CONSTANTS):
        yield Entry(name, "keyword")


def word_at(at: Position) -> re.Match[str] | None:
    lines = at.source.lines
    line = _blanked(lines[at.line - 1]) if at.line <= len(lines) else ""
    return next((w for w in _NAME.finditer(line) if w.start() <= at.column - 1 <= w.end()), None)


def named_at(document: Document, at: Position) -> Entry | None:
    if (word := word_at(at)) is None:
        return None
    name, after = word[0], word.string[word.end() :].lstrip()
    is_operand = after.startswith("=") and not after.startswith("==") and _called_at(at)
    own = [
        entry
        for entry in declared(document.source)
        if entry.position and entry.position.line == at.line
    ]
    local = [*_operands(document, at)] * bool(is_operand) + [*_local(at)]
    entries = [*own, *_shared(document), *filter(None, [_operator(name)]), *_built_in()]
    entries = entries + local if after.startswith("(") else local + entries
    group = (entry for entry in local if name.startswith(f"{entry.name}."))
    return next((entry for entry in entries if entry.name == name), next(group, None))


def offered_at(document: Document, at: Position) -> list[Entry]:
    """Completions for a place, with the most local names first."""
    operators = (Entry(name, "operator") for name in schemas.operator_names())
    entries = [*_operands(document, at), *_local(at), *_shared(document), *_built_in(), *operators]
    first: dict[tuple[str, bool], Entry] = {}
    for entry in entries:
        first.setdefault((entry.name, entry.kind == "attribute"), entry)
    return list(first.values())


def described(entry: Entry) -> Entry:
    """An operator that was offered by its name alone, with all that is known of it."""
    return (entry.kind == "operator" and _operator(entry.name)) or entry
