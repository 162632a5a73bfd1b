"""What rule text may cost. Each limit is far above real use and is listed in docs/limits.md."""

TEXT_SIZE = 2_000_000  # characters in one file
NESTING = 100  # levels of one expression, with lets and patterns written out
PATTERN_SIZE = 20_000  # parts of one rule, with patterns written out
IMPORT_DEPTH = 32
LIST_LENGTH = 1_000_000  # elements of a computed list, nested ones included
INTEGER_BITS = 1024
CONSTANT_GROWTH = 64 << 20  # bytes by which a computed constant may exceed its operands
MATCH_STEPS = 200_000  # attempts that one rule may make at one node
