"""The comments and blank lines between tokens, each given to the token that it belongs with."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from lark import Token

from rewrite_dsl.language.layout import Comment

_COMMENT = re.compile(r"#[^\n]*")


@dataclass(slots=True)
class Trivia:
    above: list[Comment] = field(default_factory=list)
    blank: bool = False  # a blank line stands directly above the token
    after: Comment | None = None


def find_trivia(
    text: str, tokens: Sequence[Token], operators: Collection[int]
) -> dict[int, Trivia]:
    """By each token's offset; what follows the last token is at the text's length.

    The formatter moves commas to the end of a line and operators to the start of one. So the
    comments on both sides of either count as one run, and stay with the operands they describe.
    """
    found: dict[int, Trivia] = {}
    previous: Trivia | None = None
    current = Trivia()
    end = 0
    spans = [(offset(token), offset(token) + len(token)) for token in tokens]
    for start, stop in [*spans, (len(text), len(text))]:
        for match in _COMMENT.finditer(text, end, start):
            breaks = text.count("\n", end, match.start())
            if previous and not (breaks or previous.after or current.above):
                previous.after = Comment(match[0].rstrip(), own_line=False)
            else:
                current.above.append(Comment(match[0].rstrip(), True, current.blank or breaks > 1))
                current.blank = False
            end = match.end()
        current.blank |= text.count("\n", end, start) > 1
        end = stop
        if start in operators:
            found[start] = current
        elif text[start:stop] != ",":
            is_claimed = bool(found) and next(reversed(found.values())) is current
            previous = found[start] = Trivia() if is_claimed else current
            current = Trivia()
    return found


def offset(token: Token) -> int:
    return token.start_pos or 0
