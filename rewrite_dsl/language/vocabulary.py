"""The names that rule text may use without declaring them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from rewrite_dsl.resources import RULES_FOLDER

# NumPy's names, with ONNX's numbers.
DTYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "string": 8,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "complex64": 14,
    "complex128": 15,
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
    "uint4": 21,
    "int4": 22,
    "float4_e2m1fn": 23,
    "float8_e8m0fnu": 24,
    "uint2": 25,
    "int2": 26,
}

_FLOATING = frozenset({"float16", "bfloat16", "float32", "float64"})
_SIGNED = frozenset({"int8", "int16", "int32", "int64"})
_UNSIGNED = frozenset({"uint8", "uint16", "uint32", "uint64"})
DTYPE_CLASSES = {
    "floating": _FLOATING,
    "integer": _SIGNED | _UNSIGNED,
    "signedinteger": _SIGNED,
    "unsignedinteger": _UNSIGNED,
    "number": _FLOATING | _SIGNED | _UNSIGNED,
}

CONSTANTS: dict[str, Any] = {
    "absent": None,
    "pi": math.pi,
    "inf": math.inf,
    "true": True,
    "false": False,
    **DTYPES,
}


@dataclass(frozen=True)
class Function:
    signature: str  # `x?` may be left out, and `...` is any number more
    doc: str
    operator: str = ""  # the ONNX operator that it is on tensors

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @property
    def counts(self) -> tuple[int, int | None]:
        """The fewest and the most arguments."""
        names = re.findall(r"[\w?.]+", self.signature)[1:]
        return sum(name[-1] not in "?." for name in names), None if "..." in names else len(names)


QUESTIONS_FILE = RULES_FOLDER / "questions.rules"
PRELUDE_FILE = RULES_FOLDER / "prelude.rules"
# Read without the parser, which a run with cached rules never loads.
_DEFINITIONS = re.findall(r"# (.*)\ndef ((\w+)\(.*?\))", PRELUDE_FILE.read_text("utf-8"))
PRELUDE = {name: Function(head, doc) for doc, head, name in _DEFINITIONS}

# These take their argument as it is written, and not its value.
SPECIAL_FORMS = {
    "known": Function("known(e)", "Whether `e` can be computed without running the model."),
    "present": Function("present(p)", "Whether a parameter was matched."),
}

# Those that only a `meaning` may call, with their counts. docs/prove.md says what each does.
MEANING_FUNCTIONS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys("acos acosh asin asinh atan atanh cos erf sin tan".split(), (1, 1)),
    "as_mask": (2, 2),
    "converted": (3, 3),
    "extent": (1, 1),
    "front": (2, 2),
    "indices": (1, 1),
    "meeting": (1, None),
    "offset": (2, 2),
    "outputs": (0, 0),
    "random": (0, 0),
    "share": (2, 2),
    "spread": (3, 3),
    "supposed": (2, 2),
    "typed": (2, 2),
    "uncovered": (1, 1),
    "unravel": (2, 2),
    "unspecified": (1, None),
    "wrap": (2, 2),
}

ARRAY_ASSUMED = "an `assume` is one truth value, and this may be an array; use `all` or `any`"
ATTRIBUTE_TYPES = ("float", "floats", "int", "ints", "string", "strings", "tensor")


@dataclass(frozen=True, slots=True)
class Signature:
    """What an operator takes in any supported opset, under the names of its newest schema."""

    name: str
    inputs: tuple[str, ...]  # in positional order, without the variadic run
    variadic: str | None
    attributes: frozenset[str]
    required: frozenset[str]  # inputs and attributes that every opset needs
    aliases: Mapping[str, str]  # names in older schemas
    most_outputs: int | None  # None where the outputs are variadic
    is_open: bool = False  # it takes attributes of any name
    needs_subgraph: bool = False


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """What the checker knows beyond the text."""

    signature: Callable[[str], Signature | None]
    operator_names: Callable[[], Collection[str]]
    functions: Mapping[str, Function]
    host_functions: Mapping[str, Callable[..., Any]]
    limit: Callable[[], str] = str  # why a standard operator may be missing, or nothing
    built_in_targets: Collection[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that the user changes

    def has_function(self, name: str) -> bool:
        return name in self.functions or name in self.host_functions
