"""Writes rule text in the one canonical style."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import lark
from lark import Token

from rewrite_dsl.diagnostics import Diagnostic, Position, Source
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import limits, parser
from rewrite_dsl.language.layout import (
    Break,
    Hanging,
    IfBroken,
    NewLine,
    Parts,
    group,
    indent,
    render,
    split_trailing,
)
from rewrite_dsl.language.trivia import find_trivia, offset
from rewrite_dsl.resources import GRAMMAR_FOLDER

_LEVELS = {"+": "sum", "-": "sum", "*": "product", "/": "product", "//": "product", "%": "product"}
_CHAINS = ("alternatives", "binary", "choices", "comparison", "conditional")
_TIGHT = frozenset(
    {"dotted", "ellipsis", "keyword", "name", "named_run", "number", "span", "spread"}
    | {"hyphenated", "spread_keywords", "string"}
)
_SOFT = Break("")


def format_source(source: Source) -> str:
    """The canonical text. Raises RuleError on a syntax error; names are not checked."""
    parser.parse(source)
    tree = _token_parser().parse(source.text)
    text = render(_Formatter(source, tree).file(tree))
    # The text is about to replace the author's only copy.
    if parser.lark_parser().parse(text) != parser.lark_parser().parse(source.text):
        message = "formatting would change what this file says, which is a bug in `fmt`"
        raise RuleError([Diagnostic(Position(source), message)])
    return text


@cache
def _token_parser() -> lark.Lark:
    """Keeps the punctuation, and with it the author's parentheses."""
    grammar = (GRAMMAR_FOLDER / "rules.lark").read_text("utf-8")
    return lark.Lark(grammar, parser="lalr", keep_all_tokens=True, maybe_placeholders=False)


def _tokens(node: Any) -> Iterator[Token]:
    pending = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, Token):
            yield item
        else:
            pending += reversed(item.children)


def _kind(node: Any) -> str:
    return "" if isinstance(node, Token) else str(node.data)


def _links(node: Any) -> list[Any]:
    """Operands and operators in turn, with `a + b - c` as one chain."""
    links = list(node.children)
    if node.data == "binary":
        level = _LEVELS.get(links[1], links[1])
        while _kind(links[0]) == "binary":
            inner = links[0].children
            if _LEVELS.get(inner[1], inner[1]) != level:
                break
            links[:1] = inner
    while node.data == "conditional" and _kind(links[-1]) == "conditional":
        links[-1:] = links[-1].children
    return links


def _is_number(node: Any) -> bool:
    return _kind(node.children[-1] if _kind(node) == "unary" else node) == "number"


class _Formatter:
    """Methods named after a rule of the grammar take its children; other rules are spaced out."""

    def __init__(self, source: Source, tree: Any) -> None:
        self._source = source
        self._depth = 0
        operators = {
            offset(token)
            for node in tree.iter_subtrees()
            if node.data in _CHAINS
            for operator in node.children[1::2]
            for token in itertools.islice(_tokens(operator), 1)
        }
        self._trivia = find_trivia(source.text, list(_tokens(tree)), operators)

    def file(self, tree: Any) -> Parts:
        parts: Parts = []
        was_block = False
        for declaration in tree.children:
            is_block = _kind(declaration.children[-1]) in ("block", "coverage")
            parts += [NewLine(blank=was_block or is_block), *self._statement(declaration)]
            was_block = is_block
        return [*parts, *self._trivia[len(self._source.text)].above]

    def _statement(self, node: Any) -> Parts:
        """Something that begins a line, and keeps a blank line above it."""
        trivia = self._trivia[offset(next(_tokens(node)))]
        return [
            *([NewLine(blank=True)] if trivia.blank and not trivia.above else []),
            *self.of(node),
        ]

    def of(self, node: Any, *, is_indented: bool = False) -> Parts:
        if isinstance(node, Token):
            return self._token(node)
        self._depth += 1
        if self._depth > 2 * limits.NESTING:
            first = next(_tokens(node))
            at = Position(self._source, first.line or 1, first.column or 1)
            raise RuleError([Diagnostic(at, f"nested deeper than the limit of {limits.NESTING}")])
        limits.reserve_stack(self._depth)
        if node.data in _CHAINS:
            parts = self._chain(_links(node), is_indented)
        else:
            method: Callable[..., Parts] = getattr(self, f"_{node.data}", self._spaced)
            parts = (self._tight if node.data in _TIGHT else method)(*node.children)
        self._depth -= 1
        return parts

    def _token(self, token: Token) -> Parts:
        trivia = self._trivia[offset(token)]
        gap = [NewLine(blank=True)] if trivia.above and trivia.blank else []
        return [*trivia.above, *gap, str(token), *([trivia.after] if trivia.after else [])]

    def _tight(self, *nodes: Any) -> Parts:
        return [part for node in nodes for part in self.of(node)]

    def _spaced(self, *nodes: Any) -> Parts:
        return [part for node in nodes for part in (" ", *self.of(node))][1:]

    # Declarations

    def _rule(self, keyword: Token, name: Any, parameters: Any, *body: Any) -> Parts:
        head = [*self._spaced(keyword, name), *self.of(parameters), " "]
        return head + (self._assigned(*body) if len(body) == 2 else self.of(body[0]))

    _pattern = _formula = _question = _answer = _operator = _meaning = _rule

    def _group(self, keyword: Token, name: Token, *rest: Any) -> Parts:
        return [*self._spaced(keyword, name), *self._tight(*rest)]

    def _extern(self, keyword: Token, *rest: Any) -> Parts:
        if _kind(rest[-1]) != "signature":
            return [*self.of(keyword), " ", *self._rule(*rest)]
        *words, parameters, signature = rest
        head = [*self._spaced(keyword, *words), *self.of(parameters)]
        inside, after = split_trailing(self.of(signature))
        return [*head, Hanging(inside), *after]

    def _family(self, keyword: Token, name: Token, equals: Token, members: Any) -> Parts:
        return [*self._spaced(keyword, name), " ", *self._assigned(equals, members)]

    def _covers(self, keyword: Token, operators: Any, *rest: Any) -> Parts:
        return self._continued(self._match(keyword, operators), rest)

    def _cost(self, keyword: Token, *rest: Any) -> Parts:
        *scope, equals, value = rest
        return [*self._covers(keyword, *scope), " ", *self._assigned(equals, value)]

    def _continued(self, head: Parts, rest: Sequence[Any]) -> Parts:
        """`rest` is keywords and their values in turn. Each keyword may begin a line."""
        tail: Parts = []
        for word, value in zip(rest[::2], rest[1::2], strict=True):
            tail += [Break(), *self._spaced(word, value)]
        return group(*head, *indent(*tail)) if tail else head

    def _parameters(self, *children: Any) -> Parts:
        nodes = [item for item in children[1:-1] if item != ","]
        items = [*map(self.of, nodes[:1]), *map(self._statement, nodes[1:])]
        return self._bracketed(children[0], [*_commas(items, Break(), last=True)], children[-1])

    def _parameter(self, *children: Any) -> Parts:
        parts: Parts = []
        for child in children:
            parts += [" "] * (child == "=") + self.of(child) + [" "] * (child in ("=", ":"))
        return parts

    _named = _parameter

    def _type(self, *children: Any) -> Parts:
        *words, last = children
        if words and words[-1] not in ("const", "scalar", "attr") and _kind(last) == "shape":
            return self._spaced(*words) + self.of(last)
        return self._spaced(*children)

    def _block(self, opener: Token, *rest: Any) -> Parts:
        *clauses, closer = rest
        body = [part for clause in clauses for part in (NewLine(), *self._statement(clause))]
        return self._bracketed(opener, body, closer)

    _coverage = _block

    # Clauses

    def _let(self, keyword: Token, *rest: Any) -> Parts:
        *targets, equals, value = rest
        return [*self._match(keyword, *targets), " ", *self._assigned(equals, value)]

    _named_match = _let

    def _match(self, keyword: Token, *values: Any) -> Parts:
        head = self.of(keyword)
        first, *others = (self.of(value) for value in values if value != ",")
        listed = list(_commas([first, *others], Break()))
        if others or split_trailing(head)[1] or self._has_comment_above(values[0]):
            return [*head, " ", *indent(*group(*listed))]
        return [*head, " ", *listed]

    _assume = _where = _origin = _signature = _stage = _within = _match
    _annotate = _setting = _family

    def _rewrite(self, keyword: Token, *values: Any) -> Parts:
        if _kind(values[-1]) != "when":
            return self._match(keyword, *values)
        return self._continued(self._match(keyword, *values[:-1]), values[-1].children)

    _return_ = _rewrite

    def _assigned(self, equals: Token, value: Any) -> Parts:
        head = self.of(equals)
        if _kind(value) in _CHAINS or split_trailing(head)[1] or self._has_comment_above(value):
            return [*head, *group(*indent(Break(), *self.of(value, is_indented=True)))]
        inside, after = split_trailing(self.of(value))
        return [*head, Hanging(inside), *after]

    def _has_comment_above(self, node: Any) -> bool:
        return bool(self._trivia[offset(next(_tokens(node)))].above)

    # Expressions

    def _chain(self, links: Sequence[Any], is_indented: bool) -> Parts:
        """Each line of a broken chain begins with its operator."""
        first = self.of(links[0])
        rest: Parts = []
        for operator, operand in zip(links[1::2], links[2::2], strict=True):
            rest += [Break(), *self.of(operator), " ", *self.of(operand)]
        return group(*first, *(rest if is_indented else indent(*rest)))

    def _unary(self, operator: Token, operand: Any) -> Parts:
        return (self._spaced if operator.isalpha() else self._tight)(operator, operand)

    def _atom(self, opener: Token, inner: Any, closer: Token) -> Parts:
        return self._bracketed(opener, self.of(inner, is_indented=True), closer)

    def _index(self, *children: Any) -> Parts:
        return [part for child in children for part in (*self.of(child), *" " * (child == ","))]

    def _call(self, name: Any, *rest: Any) -> Parts:
        return self.of(name) + self._list(*rest)

    def _list(self, opener: Token, *rest: Any) -> Parts:
        """All on one line; else the items together on a line of their own; else one to a line."""
        nodes = [item for item in rest[:-1] if item != ","]
        items = [self.of(node) for node in nodes]
        is_table = opener == "[" and all(map(_is_number, nodes))
        body = list(_commas(items, Break(only_if_full=is_table), last=True))
        inside, after = split_trailing(body)
        if not is_table and len(items) > 1 and not after and not self._has_comment_above(nodes[0]):
            body = [*group(*inside[:-1]), *inside[-1:]]
        return self._bracketed(opener, body, rest[-1])

    _shape = _list

    def _comprehension(self, opener: Token, body: Any, loop: Any, closer: Token) -> Parts:
        parts = [*self.of(body), Break(), *self._spaced(*loop.children[:4])]
        parts += [Break(), *self._spaced(*loop.children[4:])] if loop.children[4:] else []
        return self._bracketed(opener, group(*parts), closer)

    def _loop_names(self, *children: Token) -> Parts:
        names = [self.of(name) for name in children if name != ","]
        inside, after = split_trailing(list(_commas(names, Break())))
        return [*group(*inside), *after]

    def _bracketed(self, opener: Token, body: Parts, closer: Token) -> Parts:
        trivia = self._trivia[offset(closer)]
        inside = [*body, *trivia.above]
        middle = [*indent(_SOFT, *inside), _SOFT] if inside else []
        after = [trivia.after] if trivia.after else []
        return group(*self.of(opener), *middle, str(closer), *after)


def _commas(items: Sequence[Parts], between: Break, *, last: bool = False) -> Iterator[Any]:
    """With `last`, a list that is broken over lines also has a comma after its last item."""
    for number, item in enumerate(items, 1):
        inside, comment = split_trailing(item)
        yield from inside
        if number < len(items):
            yield from (",", *comment, between)
        else:
            yield from (*([IfBroken(",")] if last else []), *comment)
