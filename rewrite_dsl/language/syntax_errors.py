"""Lark's exceptions, in words that an author can act on."""

from __future__ import annotations

import re
import unicodedata

import lark

from rewrite_dsl.diagnostics import suggestion

_LOOKALIKES = {
    '"': "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb",
    "-": "\u2212\u2010\u2011\u2012\u2013\u2014",
    "*": "\u00d7\u00b7\u2217",
    "/": "\u00f7\u2215",
    "...": "\u2026",
    "<=": "\u2264",
    ">=": "\u2265",
    "!=": "\u2260",
}
_INFIX = frozenset("+ - * ** / // % == != < <= > >= | and or in not if [ ( .".split(" "))
_CLASSES = {"NAME": "a name", "NUMBER": "a number", "STRING": "a string", "$END": "the end"}


def describe_syntax_error(
    error: lark.UnexpectedInput, text: str, parser: lark.Lark
) -> tuple[int, int, str]:
    """The line, the column and the message."""
    if not isinstance(error, lark.UnexpectedToken):
        return error.line, error.column, _describe_character(text[error.pos_in_stream or 0])
    token = error.token
    words = {
        _CLASSES.get(name) or parser.get_terminal(name).pattern.value
        for name in error.accepts or error.expected
    }
    expected = _summarise(words)
    if token.type == "$END":
        line, column = token.end_line or 1, token.end_column or 1
        return line, column, f"unexpected end of the text; expected {expected}"
    keywords = [word for word in words - _INFIX if re.fullmatch(r"[a-z]+", word)]
    hint = suggestion(token, keywords) if token.type == "NAME" else ""
    return error.line, error.column, f"unexpected `{token[:40]}`; expected {expected}{hint}"


def _summarise(words: set[str]) -> str:
    classes: list[str] = []
    if "a number" in words:
        words = words - {"a number", "a name", "a string", "(", "[", "-", "not", "*", "**"}
        classes = ["an expression"]
    elif "/" in words:
        words = words - _INFIX
        classes = ["an operator"]
    options = sorted(word if " " in word else f"`{word}`" for word in words) + classes
    return " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))


def _describe_character(character: str) -> str:
    if character in "\"'":
        return "this string has no closing quote on its line"
    if character.isascii() and character.isprintable():
        return f"unexpected character `{character}`"
    name = f"U+{ord(character):04X} {unicodedata.name(character, 'control character')}"
    if character.isspace():
        kind = " (a non-breaking space)" if "NO-BREAK" in name else ""
        return f"unexpected character {name}{kind}; type a plain space"
    plain = next((plain for plain, alike in _LOOKALIKES.items() if character in alike), None)
    shown = f" `{character}`" if character.isprintable() else ""
    advice = f"type a plain `{plain}`" if plain else "remove it"
    return f"unexpected character{shown}, {name}; {advice}"
