"""A region as the text of a rule, and of an `op` with the same body."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from rewrite_dsl.analysis import dims, operands
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.authoring.draft.literals import input_literal, literal
from rewrite_dsl.authoring.draft.region import Region
from rewrite_dsl.evaluation.user_operators import own_schema
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language.checked import Operator
from rewrite_dsl.language.namespace import signature_of
from rewrite_dsl.language.vocabulary import CONSTANTS, DTYPE_CLASSES
from rewrite_dsl.loading.built_in import FUNCTIONS
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.operators.schemas import Schema

DOMAIN = "custom"

_SUM, _PRODUCT, _ATOM = range(3)
_INFIX = {"Add": ("+", _SUM), "Sub": ("-", _SUM), "Mul": ("*", _PRODUCT), "Div": ("/", _PRODUCT)}
_KEYWORDS = frozenset(
    {"and", "else", "if", "import", "in", "let", "match", "not", "op", "or", "origin", "pattern"}
    | {"return", "rewrite", "rule", "stage", "where", "within", "_"}
)
_RESERVED = _KEYWORDS | {*CONSTANTS, *DTYPE_CLASSES, *FUNCTIONS}
_RESERVED |= {"approx", "attr", "const", "scalar", "shared"}
_LONGEST_INLINE = 44  # characters of an operand; a longer one gets a `let`
_LONGEST_NAME = 20
_SIZED_BY_CONSTANTS = ("Reshape", "Split", "Expand")


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII)) and text not in _KEYWORDS


@dataclass(frozen=True)
class Style:
    infix: bool
    literals: bool  # small constants are written out, and not parameters


@dataclass(frozen=True)
class _Term:
    """An expression in the `op` and in the match, which differ only by `shared(...)`."""

    body: str
    pattern: str
    level: int = _ATOM

    @classmethod
    def plain(cls, text: str) -> _Term:
        return cls(text, text)

    @classmethod
    def joined(cls, form: str, parts: list[_Term], level: int = _ATOM) -> _Term:
        body, pattern = [part.body for part in parts], [part.pattern for part in parts]
        return cls(form.format(*body), form.format(*pattern), level)


class Writer:
    def __init__(
        self, region: Region, style: Style, name: str, externs: Mapping[str, Operator]
    ) -> None:
        self._externs = externs
        self._region, self._style, self._name = region, style, name
        self._graph = region.analysis.graph
        self._inside = set(region.nodes)
        self._reads = Counter(value for node in region.nodes for value in node.inputs)
        self._taken = set(_RESERVED)
        self._terms: dict[Value, _Term] = {}
        self._inputs: dict[str, Value] = {}
        self._attributes: list[str] = []
        self._lets: list[_Term] = []

    def text(self, heading: str = "") -> str:
        """With a `heading`, as `suggest` gives one, the rule takes any sizes and runs last."""
        region = self._region
        for value, letter in zip(region.starts, itertools.cycle("xyz"), strict=False):
            self._parameter(value, "weight" if value.is_constant else letter)
        for node in region.nodes:
            self._write(node)
        result, operator = self._terms[region.end], f"{DOMAIN}.{self._name}"
        attributes = [f"{name}: attr" for name in self._attributes]
        passed = [*self._inputs, *(f"{name}={name}" for name in self._attributes)]
        body = [*(let.body for let in self._lets), f"return {result.body}"]
        definition = "{\n" + "\n".join(body) + "\n}" if self._lets else f"= {result.body}"
        sources = [(name, v.name) for name, v in self._inputs.items() if v.name != name]
        origin = [
            f"# The subgraph that gives {region.end.name!r}{', with' if sources else '.'}",
            *(f"#   {name} = {source!r}" for name, source in sources),
        ]
        declarations = self._declarations(has_sizes=not heading)
        lines = [
            "# The replacement. For now it computes just what the rule matches.",
            f"op {operator}({', '.join([*self._inputs, *attributes])}) {definition}",
            "",
            *([f"# {heading}", f"# One of them gives {region.end.name!r}."] if heading else origin),
            f"rule {self._name}({', '.join([*declarations, *attributes])}) {{",
            *(let.pattern for let in self._lets),
            f"match {result.pattern}",
            f"rewrite {operator}({', '.join(passed)})",
            "stage last\n}" if heading else "}",
        ]
        return "\n".join(lines) + "\n"

    def _fresh(self, *wishes: str) -> str:
        """The first of `wishes` that can be a name, with a number if it is taken."""
        stem = next(wish for wish in wishes if is_name(wish) and wish not in _RESERVED)
        names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def _parameter(self, value: Value, fallback: str) -> _Term:
        name = self._fresh(_own_name(value), fallback, "value")
        self._inputs[name] = value
        self._terms[value] = _Term.plain(name)
        return self._terms[value]

    def _declarations(self, *, has_sizes: bool) -> Iterator[str]:
        """A size that comes twice has a name. Others are left open, unless constants fix them."""
        shapes = [value.shape or () for value in self._inputs.values()]
        counts = Counter(size for shape in shapes for size in shape)
        letters = (f"{letter}{n or ''}" for n in itertools.count() for letter in "NMKLPQRS")
        free = (letter for letter in letters if letter not in self._taken)
        is_fixed = any(node.op in _SIZED_BY_CONSTANTS for node in self._region.nodes)
        names: dict[dims.Dim, str] = {}
        for size, count in counts.items():
            if not has_sizes:
                names[size] = "_"
            elif isinstance(size, int) and (is_fixed or size <= 1):
                names[size] = str(size)
            else:
                names[size] = next(free) if count > 1 else "_"
        for name, value in self._inputs.items():
            shape = "" if value.shape is None else f"[{', '.join(names[s] for s in value.shape)}]"
            words = ["const" * value.is_constant, dtypes.NAMES.get(value.dtype, "") + shape]
            yield f"{name}: {' '.join(words).strip()}" if any(words) else name

    def _write(self, node: Node) -> None:
        assert node.scope is not None
        extern = self._externs.get(node.op)
        schema = own_schema(extern) if extern else schemas.schema_at(node.op, node.scope.opset)
        assert schema is not None
        term = self._expression(node, schema)
        outputs = list(node.outputs)
        while not outputs[-1]:
            outputs.pop()
        first = outputs[0]
        if first and len(outputs) == 1:
            is_short = len(term.body) <= _LONGEST_INLINE and self._reads[first] == 1
            term = self._kept(term, [first])
            if is_short or first is self._region.end:
                self._terms[first] = term
            else:
                self._terms[first] = self._let([self._value_name(first, node)], term)[0]
            return
        wanted = [v if v and v not in self._terms and self._is_read(v) else None for v in outputs]
        names = [self._value_name(value, node) if value else "_" for value in wanted]
        for value, name in zip(wanted, self._let(names, term), strict=True):
            if value:
                self._terms[value] = self._kept(name, [output for output in outputs if output])

    def _is_read(self, value: Value) -> bool:
        return value is self._region.end or value in self._reads

    def _value_name(self, value: Value, node: Node) -> str:
        kind = _snake(node.op.rpartition(".")[2].replace("MatMul", "Matmul"))
        return self._fresh(_own_name(value), kind, f"{kind}_out", "value")

    def _let(self, names: list[str], term: _Term) -> list[_Term]:
        self._lets.append(_Term.joined(f"let {', '.join(names)} = {{}}", [term]))
        return [_Term.plain(name) for name in names]

    def _kept(self, term: _Term, outputs: list[Value]) -> _Term:
        """Marked as shared, if its node has to stay for readers outside the region."""
        for value in outputs:
            is_read = value.exports or not self._inside.issuperset(value.readers)
            if value is not self._region.end and (is_read or value in self._region.starts):
                return _Term(term.body, f"shared({term.pattern})", term.level)
        return term

    def _expression(self, node: Node, schema: Schema) -> _Term:
        inputs = [self._input(node, schema, index) for index in range(len(node.inputs))]
        dtype = node.outputs[0].dtype if node.outputs[0] else 0
        # Integer division truncates, which `/` would not suggest.
        is_exact = node.op != "Div" or dtype in dtypes.FLOATING
        left, right = [*inputs, None, None][:2]
        if self._style.infix and node.op in _INFIX and is_exact and left and right:
            symbol, level = _INFIX[node.op]
            sides = "({})" if left.level < level else "{}", "({})" if right.level <= level else "{}"
            return _Term.joined(f" {symbol} ".join(sides), [left, right], level)
        extern = self._externs.get(node.op)
        signature = signature_of(extern) if extern else schemas.signature(node.op)
        assert signature is not None
        arguments: list[tuple[str, _Term]] = []
        by_name = False
        for index, term in enumerate(inputs):
            slot = schema.input_slot(index)
            assert slot is not None
            is_fixed = not slot.variadic and not signature.variadic
            is_moved = signature.inputs[index : index + 1] != (slot.name,)
            # Names make `axes=[1]` readable, and let an input follow one that is left out.
            is_list = term and index and term.body.startswith("[")
            by_name = is_fixed and bool(by_name or term is None or is_moved or is_list)
            if term or not is_fixed:
                label = f"{slot.name}=" if by_name else ""
                arguments.append((label, term or _Term.plain("_")))
        arguments += [(f"{name}=", _Term.plain(text)) for name, text in self._named(node, schema)]
        form = f"{node.op}({', '.join(label + '{}' for label, _ in arguments)})"
        return _Term.joined(form, [term for _, term in arguments])

    def _input(self, node: Node, schema: Schema, index: int) -> _Term | None:
        value, slot = node.inputs[index], schema.input_slot(index)
        if value is None or slot is None:
            return None
        if value in self._terms:
            return self._terms[value]
        # No schema says which type a number would have among an `extern op`'s inputs.
        is_typed = self._style.literals and node.op not in self._externs
        if is_typed and (text := input_literal(self._graph, node, schema, index)):
            return _Term.plain(text)
        is_telling = len(slot.name) > 2 and not slot.name.startswith(("input", "data"))
        usual = "weight" if value.is_constant else "other"
        return self._parameter(value, _snake(slot.name) if is_telling else usual)

    def _named(self, node: Node, schema: Schema) -> Iterator[tuple[str, str]]:
        """The attributes that are not at their defaults."""
        first = node.inputs[0] if node.inputs else None
        # In a float64 node, fewer digits would be another number.
        precision = dtypes.FLOAT64 if first and first.dtype == dtypes.FLOAT64 else dtypes.FLOAT32
        for name, attribute in schema.attributes.items():
            try:
                item = operands.effective(node, schema, name)
            except UnknownError:
                continue
            if item is None or (not attribute.required and _is_default(node, schema, name, item)):
                continue
            if (node.op, name) == ("Split", "num_outputs"):
                continue
            text = literal(item if node.op in self._externs else self._plain(item), precision)
            if node.op in ("Cast", "BitCast") and name == "to":
                text = dtypes.NAMES.get(item, text)
            if text is None:
                text = self._fresh(name, "attribute")
                self._attributes.append(text)
            yield name, text

    def _plain(self, item: Any) -> Any:
        """A tensor of one element as a number, where the number implies its type."""
        if isinstance(item, TensorProto) and item.data_type in (dtypes.FLOAT32, dtypes.INT64):
            array = self._graph.stored.read(item)
            return array.item() if array.size == 1 and self._style.literals else item
        return item


def _is_default(node: Node, schema: Schema, name: str, item: Any) -> bool:
    try:
        return bool(operands.default(node, schema, name) == item)
    except UnknownError:
        return False


def _snake(word: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", word).lower()


def _own_name(value: Value) -> str:
    """The last part of a value's name, unless it is just numbered or named after an operator."""
    last = re.split(r"[./:]", str(value.name))[-1]
    is_numbered = re.search(r"_\d+$|^[a-z]?\d{2,}$", last)
    is_operator = value.producer is not None and last == value.producer.proto.op_type
    return "" if is_numbered or is_operator or len(last) > _LONGEST_NAME else last
