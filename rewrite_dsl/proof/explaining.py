"""The case in which a proof stopped, and the formulas that it could not join, as text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import Term, Value
from rewrite_dsl.proof.claims import Claims, Gap
from rewrite_dsl.proof.symbolic.values import Tensor, full_sizes

_LONGEST = 300  # characters of one line; written out, a formula may be exponentially long
_NAMES = {"root": "sqrt", "greatest": "max", "product": "prod", "wrapped": "wrap", "power": "pow"}
_BETWEEN = {"and": " and ", "or": " or ", "quotient": " // "}
_OF_TYPES = {"among": 1, "cast": 2, "limit": 1, "lossless": 2, "rounded": 1, "wrapped": 1}

Pieces = Iterator[str]


def explanation(claims: Claims, gap: Gap) -> tuple[str, ...]:
    facts, match = claims.case.facts, claims.match
    tensors = (_declared(claims, tensor) for tensor in match.open)
    lines = {
        "matched": _joined(([node.op] for node in match.nodes), ", "),
        "with": _joined(tensors, ", "),
        "where": _joined(map(_text, facts.known), " and "),
    }
    for label, value in gap.sides.items():
        lines[label] = _text(
            [*map(facts.resolve, value)] if type(value) is list else facts.resolve(value)
        )
    return tuple(f"{label}: {text}" for label, pieces in lines.items() if (text := _cut(pieces)))


def _cut(pieces: Pieces) -> str:
    text = ""
    for piece in pieces:
        if len(text := text + piece) > _LONGEST:
            return f"{text}..."
    return text


def _declared(claims: Claims, tensor: Tensor) -> Pieces:
    resolve = claims.case.facts.resolve
    yield f"{tensor.name}: {_type(resolve(tensor.dtype))}"
    if tensor.sizes is not None or tensor.padding:
        yield from _text([*map(resolve, full_sizes(tensor))])


def _type(dtype: Value) -> str:
    options = types.options(dtype)
    classes = {dtypes.FLOATING: "floating", dtypes.INTEGER: "integer"}
    if len(options) > len(dtypes.FLOATING) and options not in classes:
        return f"dtype({dtype.data[0]})" if t.is_a(dtype, "type") else _cut(_text(dtype))
    return classes.get(options) or "|".join(map(dtypes.name_of, sorted(options)))


def _joined(parts: Iterable[Iterable[str]], between: str, around: str = "  ") -> Pieces:
    yield around[0].strip()
    for place, part in enumerate(parts):
        yield between * bool(place)
        yield from part
    yield around[1].strip()


def _text(value: Any, *, is_factor: bool = False) -> Pieces:
    if type(value) is list:
        return _joined(map(_text, value), ", ", "[]")
    if type(value) is not Term:
        is_whole = t.is_integer(value)
        return iter([str(value).lower() if is_whole else f"{float(value):.12g}"])
    is_compound = value.kind in ("poly", "if", "ge", "eq", "not", *_BETWEEN)
    return _joined([_term(value)], "", "()" if is_factor and is_compound else "  ")


def _term(term: Term) -> Pieces:
    kind, args = term.kind, term.args
    inner = [_text(arg, is_factor=True) for arg in args]
    if kind == "variable":
        yield re.sub(r"^(\w+)\.(\d+)$", r"shape(\1)[\2]", term.data[0])
    elif kind == "type":
        yield _type(term)
    elif kind == "index":
        depth, axis = term.data
        yield f"i{axis}" if depth > 0 else f"{'jklmn'[(-depth - 1) % 5]}{axis}"
    elif kind == "element":
        yield term.data
        yield from _text([*args[1:]]) if args[1:] else ()
    elif kind == "poly":
        yield from _polynomial(term.table)
    elif kind in ("ge", "eq", "not"):
        yield from _test(term)
    elif kind == "if":
        yield from _joined([inner[1], ["if"], _text(args[0]), ["else"], inner[2]], " ")
    elif kind in _BETWEEN:
        yield from _joined(inner, _BETWEEN[kind])
    elif kind in ("inside", "stretched"):  # an index, with what is known of it
        yield from inner[kind == "stretched"]
    elif kind == "inverse":
        yield from _joined([["(1 /"], _joined([inner[0], [")"]], "")], " ")
    elif kind in t.REDUCTIONS:
        pairs = zip(rebuilding.bound_indices(term), inner[1:], strict=True)
        ranges = _joined((_joined([_text(at), extent], " < ") for at, extent in pairs), ", ")
        yield _NAMES.get(kind, kind)
        yield from _joined([_text(args[0]), ranges], " for ", "()")
    else:
        count = _OF_TYPES.get(kind, 0)
        shown: list[Iterable[str]] = [
            *([_type(x)] for x in args[:count]),
            *map(_text, args[count:]),
        ]
        yield {"plain": term.data, "opaque": f"<{str(term.data).partition(' [')[0]}>"}.get(
            kind
        ) or _NAMES.get(kind, kind)
        yield from _joined(shown, ", ", "()")


def _test(term: Term) -> Pieces:
    is_denied = term.kind == "not"
    test = term.args[0] if is_denied else term
    if test.kind not in ("ge", "eq"):
        return _joined([["not"], _text(test, is_factor=True)], " ")
    rows = test.args[0].table.items()
    left, right = ({m: abs(c) for m, c in rows if (c > 0) == side} for side in (True, False))
    symbol = {"ge": (">=", "<"), "eq": ("==", "!=")}[test.kind][is_denied]
    return _joined([_polynomial(left), _polynomial(right)], f" {symbol} ")


def _polynomial(table: t.Table) -> Pieces:
    yield "" if table else "0"
    for place, (monomial, c) in enumerate(table.items()):
        yield (" - " if place else "-") if c < 0 else " + " * bool(place)
        factors = [_power(atom, e) for atom, e in monomial if e > 0]
        number = [_text(abs(c))] if abs(c) != 1 or not factors else []
        divisors = [_power(atom, -e) for atom, e in monomial if e < 0]
        yield from _joined([_joined(number + factors, " * "), *divisors], " / ")


def _power(atom: Term, exponent: Value) -> Pieces:
    parts = [_text(logic.number(atom), is_factor=True), _text(exponent)]
    return _joined(parts[: 1 + (exponent != 1)], " ** ")
