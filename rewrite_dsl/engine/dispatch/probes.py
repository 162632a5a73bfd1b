"""What a pattern fixes near its root, and what a graph has there, as keys that can be indexed.

Operators, strings, numbers and lists all become one number. Different things may share a key, but
whatever would match has the key that the pattern needs, within the range that `observe` gives.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from rewrite_dsl.analysis import operands
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.equality import as_attribute
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.arithmetic import SIGNS
from rewrite_dsl.language.entrances import top_operators
from rewrite_dsl.matching.groupings import is_scalar
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.schemas import schema_at

_OPERATORS, _NUMBER = "<operators>", "<number>"
_MOST_NEEDS = 64  # of one rule
_MOST_VALUES = 64  # that one probe looks at
_MOST_NUMBERS = 5  # in one sum or product, of which every choice is combined
_ROUNDINGS = 16


class Probe(NamedTuple):
    """`path` leads from the root through operators; `+` or `*` is a whole sum or product."""

    path: tuple[str, ...]
    reads: str  # an operand's name, the operators of the inputs, or the numbers combined


Needs = dict[Probe, tuple[float, ...]]  # any one of the keys will do
Ranges = list[tuple[float, float]]


def needs_of(root: c.Pattern) -> Needs:
    needs: Needs = {}
    waiting: list[tuple[tuple[str, ...], walk.Part]] = [((), root)]
    for path, pattern in itertools.islice(waiting, _MOST_NEEDS):
        top, *alternatives = walk.outermost(pattern)
        if alternatives or not isinstance(top, c.OpPattern | c.Arithmetic):
            continue
        step = top.op if isinstance(top, c.OpPattern) else top.operator
        here = (*path, step)
        for name, key in _literals(top):
            needs.setdefault(Probe(here, name), (key,))
        for part in walk.subpatterns(top):
            tops = top_operators(part)
            # A term of the same kind dissolves into its sum or product.
            if tops and tops.isdisjoint(SIGNS.get(step, ())):
                needs.setdefault(Probe(here, _OPERATORS), tuple(map(_key, sorted(tops))))
                waiting.append((here, part))
    return needs


def _literals(top: c.OpPattern | c.Arithmetic) -> Iterable[tuple[str, float]]:
    if isinstance(top, c.Arithmetic):
        numbers = [(sign, _literal(term)) for sign, term in top.terms if not _is_tensor(term, top)]
        if numbers and all(isinstance(number, int | float) for _, number in numbers):
            key = _key(_combined(top.operator, numbers))
            return [(_NUMBER, key)] if math.isfinite(key) else []
        return []
    # An axis has two spellings, and too few values to tell many rules apart.
    named = [(name, part) for name, part in top.operands if name not in ("axis", "axes")]
    if top.op in traits.COMMUTATIVE:
        named = [
            (_NUMBER, part)
            for part in walk.subpatterns(top)
            if not isinstance(part, c.Run | c.Each)
        ]
    keys = [(name, _key(_literal(part))) for name, part in named if not top.definition]
    return [(name, key) for name, key in keys if math.isfinite(key)]


def _is_tensor(term: c.Pattern, whole: c.Arithmetic) -> bool:
    """Whether a term stands for one value, and so brings no number of its own."""
    if isinstance(term, c.Capture):
        return term.variable.kind in (c.Kind.TENSOR, c.Kind.CONST)
    tops = top_operators(term)
    return isinstance(term, c.Anything) or bool(tops and tops.isdisjoint(SIGNS[whole.operator]))


def _literal(pattern: c.Pattern) -> Any:
    if not isinstance(pattern, c.Equals) or pattern.tolerance:
        return None
    value = pattern.value
    if isinstance(value, c.Apply) and value.function == "list":
        return [item.value if isinstance(item, c.Constant) else None for item in value.arguments]
    return value.value if isinstance(value, c.Constant) else None


def _key(item: Any) -> float:
    """Not a number for what has no key. Rounding the item rounds its key by no more."""
    if isinstance(item, str):
        return zlib.crc32(item.encode("utf-8", "surrogatepass"))
    if isinstance(item, list):
        return sum(_key(part) * math.sqrt(index + 1) for index, part in enumerate(item))
    return abs(float(item)) if isinstance(item, int | float) and abs(item) < 1e300 else math.nan


def _combined(operator: str, numbers: Iterable[tuple[int, Any]]) -> float:
    if operator == "+":
        return float(sum(sign * number for sign, number in numbers))
    return float(math.prod(n if sign > 0 else 1 / n if n else math.nan for sign, n in numbers))


def observe(probe: Probe, root: Node, graph: Graph, seen: list[Value]) -> Ranges | None:
    """Where the keys of the things found lie; None if that cannot be told at a glance."""
    nodes = [root]
    values: list[Value] = []
    for step in probe.path:
        nodes = [node for node in nodes if node.op in SIGNS.get(step, (step,))]
        tops, values = nodes, _inputs(nodes, step)
        seen += values
        if len(values) > _MOST_VALUES:
            return None
        nodes = [value.producer for value in values if value.producer]
    if probe.reads == _OPERATORS:
        return [(key, key) for key in {_key(node.op) for node in nodes}]
    if step in SIGNS:
        return _combinations(step, [value for value in values if is_scalar(value)], graph)
    try:
        items = values if probe.reads == _NUMBER else [_operand(n, probe.reads) for n in tops]
    except UnknownError:
        return None
    found: Ranges = []
    for item in items:
        if isinstance(item, Value) and not item.is_constant and item.elements is None:
            continue
        dtype = item.dtype if isinstance(item, Value) else dtypes.FLOAT32
        around = _around(_key(as_attribute(graph, item, None)), dtype)
        if around is None:
            return None
        found.append(around)
    return found


def _inputs(nodes: list[Node], step: str) -> list[Value]:
    values = [value for node in nodes for value in node.inputs if value]
    for value in itertools.islice(values, _MOST_VALUES if step in SIGNS else 0):
        if value.producer and value.producer.op in SIGNS[step]:
            values += filter(None, value.producer.inputs)
    return values


def _operand(node: Node, name: str) -> Any:
    schema = schema_at(node.op, node.scope.opset) if node.scope else None
    return schema and operands.effective(node, schema, name)


def _combinations(operator: str, scalars: list[Value], graph: Graph) -> Ranges | None:
    """A term may absorb any of the constants, and each may enter with either sign."""
    if len(scalars) > _MOST_NUMBERS or any(v.dtype not in dtypes.NUMERIC for v in scalars):
        return None
    numbers = [float(graph.read(value).item()) for value in scalars]
    dtype = scalars[0].dtype if scalars else dtypes.FLOAT64
    if any(_around(abs(number), dtype) is None for number in numbers):
        return None
    found: Ranges = []
    for signs in itertools.product((0, 1, -1), repeat=len(numbers)):
        chosen = [(sign, number) for sign, number in zip(signs, numbers, strict=True) if sign]
        key = _key(_combined(operator, chosen))
        # With no constant left, a pattern's own numbers must cancel, in a type not known here.
        found += filter(None, [_around(key, dtype if scalars else dtypes.BFLOAT16, lenient=True)])
    return found


def _around(key: float, dtype: int, *, lenient: bool = False) -> tuple[float, float] | None:
    """Numbers too small for the type's full precision round by more than any fixed share."""
    if not math.isfinite(key) or (not lenient and 0 < key < dtypes.smallest_normal(dtype)):
        return None
    slack = key * max(_ROUNDINGS * dtypes.epsilon(dtype), 1e-12)
    return key - slack, key + slack
