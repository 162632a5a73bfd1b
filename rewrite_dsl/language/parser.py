"""Text to a syntax tree."""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lark

from rewrite_dsl import cache
from rewrite_dsl.diagnostics import Diagnostic, Position, Source
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import limits, syntax
from rewrite_dsl.language.syntax_errors import describe_syntax_error
from rewrite_dsl.resources import GRAMMAR_FOLDER

_DECLARATION = re.compile(
    r"""^[ \t]*(?:(?:rule|pattern|def|question|(?:extern\s+)?op|meaning|family|group|target"""
    r"""|setting)\s+([\w.-]+)\s*(?:[(\[={]|extends)|import\s+["'])""",
    re.MULTILINE,
)
_STRING_OR_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|#[^\n]*""")
_CLAUSES = ("match", "where", "within")
_LISTS = ("choices", "coverage", "loop", "parameters", "shape", "signature")


@functools.cache
def lark_parser() -> lark.Lark:
    grammar = GRAMMAR_FOLDER / "rules.lark"
    made_from = cache.fingerprint([grammar, Path(__file__)], lark.__version__)
    if saved := cache.read("parser", made_from):
        return lark.Lark.load(io.BytesIO(saved))
    parser = lark.Lark(grammar.read_text("utf-8"), parser="lalr", propagate_positions=True)
    tables = io.BytesIO()
    parser.save(tables)
    cache.write("parser", made_from, tables.getvalue())
    return parser


def parse(source: Source) -> syntax.File:
    file, faults, _ = parse_around_errors(source)
    if faults:
        raise RuleError(faults)
    return file


def declaration_starts(source: Source) -> dict[int, str]:
    """By its offset, the name of each declaration that begins a line. It need not parse."""
    return {found.start(): found[1] or "" for found in _DECLARATION.finditer(source.text)}


def parse_around_errors(source: Source) -> tuple[syntax.File, list[Diagnostic], set[str]]:
    """The declarations that parse, the errors in the others, and the names of those others."""
    try:
        return syntax.File(source, _parse_part(source, source.text, 0)), [], set()
    except RuleError as error:
        file, faults, broken = parse_in_parts(source)
        return file, faults or list(error.diagnostics), broken


def parse_in_parts(
    source: Source, known: dict[str, Any] | None = None
) -> tuple[syntax.File, list[Diagnostic], set[str]]:
    """The same, a declaration at a time. `known` keeps their trees for the next call."""
    earlier, known = dict(known or {}), {} if known is None else known
    known.clear()

    def tree_of(text: str) -> Any:
        known[text] = earlier.get(text) or lark_parser().parse(text)
        return known[text]

    starts = {0: ""} | declaration_starts(source)
    declarations: list[syntax.Declaration] = []
    faults: list[Diagnostic] = []
    broken: set[str] = set()
    lines_before = 0
    for start, end in itertools.pairwise([*starts, len(source.text)]):
        part = source.text[start:end]
        try:
            declarations += _parse_part(source, part, lines_before, tree_of)
        except RuleError as error:
            faults += error.diagnostics
            broken.add(starts[start])
        lines_before += part.count("\n")
    return syntax.File(source, tuple(declarations)), faults, broken


def _parse_part(
    source: Source, text: str, lines_before: int, tree_of: Callable[[str], Any] | None = None
) -> tuple[Any, ...]:
    try:
        tree = (tree_of or lark_parser().parse)(text)
    except lark.UnexpectedInput as error:
        line, column, message = describe_syntax_error(error, text, lark_parser())
        position = Position(source, line + lines_before, column)
        raise RuleError([Diagnostic(position, message)]) from None
    return tuple(_Builder(source, text, lines_before).build(child, 0) for child in tree.children)


class _Builder:
    """Turns Lark's tree into ours. Each method is named after a rule of the grammar."""

    def __init__(self, source: Source, text: str, lines_before: int) -> None:
        self._source = source
        self._text = text
        self._lines_before = lines_before

    def build(self, tree: Any, depth: int) -> Any:
        if not isinstance(tree, lark.Tree):
            return tree
        at = self._place(tree if tree.meta.empty else tree.meta)
        if depth > limits.NESTING:
            raise RuleError([Diagnostic(at, f"nested deeper than the limit of {limits.NESTING:,}")])
        limits.reserve_stack(depth)
        children = [self.build(child, depth + 1) for child in tree.children]
        if tree.data in _CLAUSES:
            return syntax.Clause(at, tree.data, tuple(children))
        if tree.data == "assume":
            written = self._text[tree.meta.start_pos + len("assume") : tree.meta.end_pos]
            words = _STRING_OR_COMMENT.sub(r"\1", written).split()
            return syntax.Clause(at, "assume", tuple(children), text=" ".join(words))
        if tree.data in _LISTS:
            return tuple(children)
        method: Callable[..., Any] = getattr(self, f"_{tree.data}")
        return method(at, *children)

    def _place(self, item: Any) -> Position:
        line, column = getattr(item, "line", 1), getattr(item, "column", 1)
        return Position(self._source, line + self._lines_before, column)

    def _rule(self, at: Position, name: str, parameters: Any, body: Any) -> syntax.Definition:
        return syntax.Definition(at, "rule", str(name), parameters, body)

    def _pattern(self, at: Position, name: str, parameters: Any, body: Any) -> syntax.Definition:
        return syntax.Definition(at, "pattern", str(name), parameters, body)

    def _formula(self, at: Position, name: str, parameters: Any, body: Any) -> syntax.Definition:
        return syntax.Definition(at, "def", str(name), parameters, body)

    def _question(self, at: Position, name: str, parameters: Any, body: Any) -> syntax.Definition:
        return syntax.Definition(at, "question", str(name), parameters, body)

    def _answer(self, at: Position, name: str, parameters: Any, body: Any) -> syntax.Definition:
        return syntax.Definition(at, "answers", str(name), parameters, body)

    def _operator(self, at: Position, name: syntax.Name, *rest: Any) -> syntax.Definition:
        return syntax.Definition(at, "op", name.name, *rest)

    def _meaning(self, at: Position, name: syntax.Name, *rest: Any) -> syntax.Definition:
        return syntax.Definition(at, "meaning", name.name, *rest)

    def _extern(self, at: Position, name: syntax.Name, parameters: Any, body: Any) -> Any:
        is_signature = isinstance(body, tuple) and body and isinstance(body[0], syntax.Type)
        rest = ((), body) if is_signature else (body, ())
        return syntax.Definition(at, "extern op", name.name, parameters, *rest)

    def _family(self, at: Position, name: str, members: Any) -> syntax.Family:
        return syntax.Family(at, str(name), members)

    def _group(self, at: Position, name: str, sizes: Any, fields: Any) -> syntax.Group:
        return syntax.Group(at, str(name), sizes or (), fields)

    def _setting(self, at: Position, name: str, value: Any) -> syntax.Setting:
        return syntax.Setting(at, str(name), value)

    def _target(self, at: Position, name: syntax.Name, base: Any, body: Any) -> Any:
        clauses = tuple(part for part in body if isinstance(part, syntax.Covers))
        answers = tuple(part for part in body if isinstance(part, syntax.Definition))
        return syntax.TargetDeclaration(at, name.name, base, clauses, answers)

    def _hyphenated(self, at: Position, *parts: str) -> syntax.Name:
        return syntax.Name(at, "".join(parts))

    def _covers(self, at: Position, word: str, operators: Any, *rest: Any) -> syntax.Covers:
        types, *expressions = rest
        return syntax.Covers(at, str(word), operators, types or (), *expressions)

    def _cost(self, at: Position, *parts: Any) -> syntax.Covers:
        return self._covers(at, "cost", *parts)

    def _rewrite(self, at: Position, *parts: Any) -> syntax.Clause:
        return syntax.Clause(at, "rewrite", parts[:-1], parts[-1])

    def _return_(self, at: Position, *parts: Any) -> syntax.Clause:
        return syntax.Clause(at, "return", parts[:-1], parts[-1])

    def _block(self, _at: Position, *parts: Any) -> tuple[syntax.Let | syntax.Clause, ...]:
        return tuple(x for part in parts for x in (part if isinstance(part, list) else [part]))

    def _named_match(self, at: Position, named: syntax.Named, value: Any) -> list[Any]:
        root = syntax.Name(named.position, named.name)
        return [syntax.Let(at, (named,), value), syntax.Clause(at, "match", (root,))]

    def _when(self, _at: Position, condition: Any) -> Any:
        return condition

    def _annotate(self, at: Position, key: Any, value: Any) -> syntax.Clause:
        text = key.name if isinstance(key, syntax.Name) else key[1:-1]
        return syntax.Clause(at, "annotate", (value,), text=text)

    def _import_(self, at: Position, path: str) -> syntax.Import:
        return syntax.Import(at, path[1:-1])

    def _let(self, at: Position, *parts: Any) -> syntax.Let:
        return syntax.Let(at, parts[:-1], parts[-1])

    def _origin(self, at: Position, name: str) -> syntax.Clause:
        return syntax.Clause(at, "origin", (self._word(name),))

    def _stage(self, at: Position, name: str) -> syntax.Clause:
        return syntax.Clause(at, "stage", (self._word(name),))

    def _named(self, at: Position, *parts: Any) -> syntax.Named:
        star, name, question, declared = parts
        return syntax.Named(at, str(name), declared, bool(star), bool(question))

    def _parameter(self, at: Position, *parts: Any) -> syntax.Parameter:
        stars, name, question, declared, default = parts
        return syntax.Parameter(at, str(stars or ""), str(name), bool(question), declared, default)

    def _type(self, at: Position, *parts: Any) -> syntax.Type:
        return syntax.Type(at, tuple(map(self._word, parts[:-1])), parts[-1])

    def _ellipsis(self, at: Position, _dots: str) -> syntax.Spread:
        return syntax.Spread(at, None)

    def _named_run(self, at: Position, _star: str, name: str) -> syntax.Spread:
        return syntax.Spread(at, self._word(name))

    def _conditional(self, at: Position, *parts: Any) -> syntax.Conditional:
        return syntax.Conditional(at, *parts)

    def _alternatives(self, at: Position, *options: Any) -> syntax.Alternatives:
        return syntax.Alternatives(at, options)

    def _binary(self, at: Position, left: Any, operator: str, right: Any) -> syntax.Binary:
        return syntax.Binary(at, str(operator), left, right)

    def _unary(self, at: Position, operator: str, operand: Any) -> syntax.Unary:
        return syntax.Unary(at, str(operator), operand)

    def _comparison(self, at: Position, *parts: Any) -> syntax.Comparison:
        return syntax.Comparison(at, parts[1::2], parts[::2])

    def _comparator(self, _at: Position, *words: str) -> str:
        return " ".join(words)

    def _index(self, at: Position, operand: Any, first: Any, *further: Any) -> syntax.Expression:
        if isinstance(first, syntax.Slice) and not first.operand and not further:
            return syntax.Slice(at, operand, first.start, first.stop, first.step)
        return syntax.Index(at, operand, first, further)

    def _span(self, at: Position, *bounds: Any) -> syntax.Slice:
        return syntax.Slice(at, None, *bounds)

    def _number(self, at: Position, text: str) -> syntax.Literal:
        if len(text) > limits.DIGITS:
            message = f"this number has more digits than the limit of {limits.DIGITS}"
            raise RuleError([Diagnostic(at, message)])
        return syntax.Literal(at, int(text) if text.isdigit() else float(text), str(text))

    def _string(self, at: Position, text: str) -> syntax.Literal:
        return syntax.Literal(at, text[1:-1], str(text))

    def _name(self, _at: Position, name: syntax.Name) -> syntax.Name:
        return name

    def _word(self, token: str) -> syntax.Name:
        return syntax.Name(self._place(token), str(token))

    def _call(self, at: Position, name: syntax.Name, *arguments: Any) -> syntax.Call:
        return syntax.Call(at, name.name, arguments)

    def _comprehension(self, at: Position, body: Any, loop: Any) -> syntax.Comprehension:
        names, _in, source, condition = loop
        return syntax.Comprehension(at, body, names, source, condition)

    def _loop_names(self, _at: Position, *names: str) -> tuple[syntax.Name, ...]:
        return tuple(map(self._word, names))

    def _list(self, at: Position, *items: Any) -> syntax.List:
        return syntax.List(at, items)

    def _spread(self, at: Position, _star: str, operand: Any) -> syntax.Spread:
        return syntax.Spread(at, operand)

    def _keyword(self, at: Position, name: str, value: Any) -> syntax.Keyword:
        return syntax.Keyword(at, str(name), value)

    def _spread_keywords(self, at: Position, _stars: str, name: str) -> syntax.Keyword:
        return syntax.Keyword(at, None, self._word(name))

    def _dotted(self, at: Position, *names: str) -> syntax.Name:
        return syntax.Name(at, ".".join(names))
