"""What rule text may cost. Each limit is far above real use. docs/limits.md has the main ones."""

import sys

TEXT_SIZE = 2_000_000  # characters in one file
NESTING = 1_000  # levels of one expression, with lets and patterns written out
PATTERN_SIZE = 20_000  # parts of one rule, with patterns written out
FILE_PARTS = 200_000  # parts of all that one file defines, beyond one for each character
IMPORT_DEPTH = 32
LIST_LENGTH = 1_000_000  # elements of a computed list, nested ones included
ROUNDS = 100_000  # of all the comprehensions in one condition or replacement
MEMBERS = 1_000  # rules that one rule over families stands for
DIGITS = 256  # of a number as written
INTEGER_BITS = 1024
CONSTANT_GROWTH = 64 << 20  # bytes by which a computed constant may exceed its operands
COMPUTED_BYTES = 256 << 20  # that one condition or replacement may handle, plus
CONSTANT_PASSES = 64  # times the constants that the match has bound
MATCH_STEPS = 200_000  # attempts that one rule may make at one node, plus
STEPS_PER_INPUT = 8  # of that node or sibling of it, for each node of the pattern
RUN_READINGS = 64  # of a repeated pattern whose elements match in several ways
GENERATIONS = 2_500  # rewrites in a row that work only on what the one before made
SPARE_REWRITES = 5_000  # rewrites of rewritten nodes that do not shrink the graph, plus
REWRITES_PER_NODE = 10

_FRAMES_PER_LEVEL = 16


def reserve_stack(nesting: int) -> None:
    """Raise Python's recursion limit, but only for text nested deeply enough to need it."""
    needed = 300 + _FRAMES_PER_LEVEL * nesting
    if needed > sys.getrecursionlimit():
        sys.setrecursionlimit(needed)
