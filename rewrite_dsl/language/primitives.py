"""The functions of the rule language. The checker, the tools and both evaluators read this table.

A function that can be written with the others is a `def` in rules/prelude.rules, and needs nothing
else. A primitive has a row here and a form in `evaluation/functions.py`. Without one in
`proof/symbolic/builtins.py` too, a proof takes a condition on it as unknown.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass

from rewrite_dsl.resources import RULES_FOLDER

PRELUDE_FILE = RULES_FOLDER / "prelude.rules"


class Reads(enum.Enum):
    """What a function's result depends on."""

    CONTENTS = enum.auto()  # its arguments' values; it is given constants as arrays
    FACTS = enum.auto()  # what is known of tensors without reading them
    HISTORY = enum.auto()  # how a value came about, so a proof holds whether it is true or false
    SETTING = enum.auto()  # the opset or the target
    TEXT = enum.auto()  # its argument as it is written


@dataclass(frozen=True, slots=True)
class Function:
    signature: str  # `x?` may be left out, and `...` is any number more
    doc: str
    reads: Reads = Reads.CONTENTS
    operator: str = ""  # the ONNX operator that it is on tensors

    @property
    def counts(self) -> tuple[int, int | None]:
        """The fewest and the most arguments."""
        names = re.findall(r"[\w?.]+", self.signature)[1:]
        return sum(name[-1] not in "?." for name in names), None if "..." in names else len(names)


def _by_name(*rows: Function) -> dict[str, Function]:
    return {row.signature.partition("(")[0]: row for row in rows}


def _reading(reads: Reads, docs: dict[str, str]) -> list[Function]:
    return [Function(signature, doc, reads) for signature, doc in docs.items()]


PRIMITIVES = _by_name(
    Function("abs(x)", "The magnitude.", operator="Abs"),
    Function("ceil(x)", "Rounded up.", operator="Ceil"),
    Function("exp(x)", "The exponential.", operator="Exp"),
    Function("floor(x)", "Rounded down.", operator="Floor"),
    Function("log(x)", "The natural logarithm.", operator="Log"),
    Function("sqrt(x)", "The square root.", operator="Sqrt"),
    Function("max(items, ...)", "The largest of a list, a constant or several.", operator="Max"),
    Function("min(items, ...)", "The smallest of a list, a constant or several.", operator="Min"),
    Function("prod(items)", "The product of a list or a constant.", operator="Mul"),
    Function("sum(items)", "The sum of a list or a constant.", operator="Add"),
    Function("all(items)", "Whether every item is true."),
    Function("any(items)", "Whether some item is true."),
    Function("broadcast(a, ...)", "The shape that these shapes broadcast to."),
    Function("float(x)", "As a floating number."),
    Function("int(x)", "As a whole number, rounded towards zero."),
    Function("matches(text, glob)", "Whether the text fits a pattern with `*` and `?`."),
    Function("position(items, item)", "Where an item stands, or each of a list of them."),
    Function("range(start, stop?, step?)", "A list of whole numbers, as in Python."),
    Function("sorted(items)", "In rising order."),
    Function("without(items, dropped)", "The items that remain."),
    *_reading(Reads.FACTS, {
        "attribute(y, key?)": "An attribute of the node that computes `y`, or `absent`.",
        "dtype(x)": "The element type of a tensor.",
        "elements(x)": "The elements of a constant or of a computed shape, as a flat list.",
        "highest(t)": "The largest finite number of a type, or of a tensor's type.",
        "len(items)": "The length of a list, a string or a tensor's first axis.",
        "lossless(a, b)": "Whether type `b` holds every value of type `a`.",
        "lowest(t)": "The least finite number of a type, or of a tensor's type.",
        "metadata(y, key)": "An entry of the metadata of the node that computes `y`.",
        "name(y)": "The name of the node that computes `y`, or of a family's member.",
        "producer(x)": 'The operator that computes `x`, or "".',
        "rank(x)": "The number of a tensor's axes.",
        "readers(x)": 'The operators that read `x`, with "" for a graph output.',
        "shape(x)": "The sizes of a tensor's axes.",
        "size(x)": "The number of a tensor's elements.",
        "static(v)": "Whether a size, a list of sizes or a tensor's shape is all numbers.",
        "target(x, sizes)": "A constant Reshape target that takes `x` to these sizes.",
        "zip(a, ...)": "Lists of one length, side by side.",
    }),
    *_reading(Reads.HISTORY, {
        "below_inf(x, scores?)": "As `finite`, but `-inf` is allowed, as in a mask.",
        "empty_by_data(x, axes?)": "Whether an axis is empty, or the data can make it so.",
        "finite(x, scores?)": "Whether finite inputs provably put no NaN or infinity in `x`.",
        "input_size(n)": "Whether a symbolic size is no more than one of the inputs' own.",
        "nonempty(x, axes?)": "Whether these axes provably have an element.",
    }),
    *_reading(Reads.SETTING, {
        "has_kernel()": "In a target, whether onnxruntime runs the node.",
        "is_new()": "In a target, whether a rule adds the node, at sizes that none like it had.",
        "opset()": "The model's opset.",
        "runtime()": "The built-in target that the target is or extends.",
        "runtime_before(version)": "Whether `--runtime-version` is given, and older than this.",
    }),
    *_reading(Reads.TEXT, {
        "known(e)": "Whether `e` can be computed without running the model.",
        "present(p)": "Whether a parameter was matched.",
    }),
)  # fmt: skip

# Read without the parser, which a run with cached rules never loads.
_DEFINITION = re.compile(r"^# (.*)\ndef (\w+\(.*?\))", re.MULTILINE)
PRELUDE = _by_name(
    *(Function(head, doc) for doc, head in _DEFINITION.findall(PRELUDE_FILE.read_text("utf-8")))
)
