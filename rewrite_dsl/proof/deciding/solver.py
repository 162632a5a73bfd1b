"""The one place that calls z3. It is spoken to in text, which is much quicker than its objects."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import z3

from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import BOOL, INT, REAL, REDUCTIONS, Term, Value, store
from rewrite_dsl.proof.deciding import laws

QUICK, THOROUGH = 30_000, 400_000  # in z3's own steps, for one question
_HANG = 20_000  # milliseconds: a hundred times what those steps take
_SORTS = {BOOL: "Bool", INT: "Int", REAL: "Real"}
_WORDS = re.compile(r"[()]|[^\s()]+")
# The solver is given the whole definition of these.
DEFINED = frozenset(
    "among and broadcast eq floor ge if inside inverse limit lossless max not or poly quotient "
    "stretched".split()
)


class Z3Solver:
    """It knows less than is true of sums and of functions like `exp`, so only "never" is sure."""

    def __init__(self) -> None:
        self._context = z3.Context()
        self._pending = ["(set-option :pp.decimal true)(set-option :pp.decimal_precision 30)"]
        self._functions: set[str] = set()
        self._laws: dict[Term, tuple[list[str], Value]] = {}  # of each term that it knows
        self._answers: dict[frozenset[Term], tuple[bool | None, int]] = {}
        self._spent = 0

    def is_possible(self, conditions: Iterable[Value], effort: int = QUICK) -> bool | None:
        """None if the solver cannot tell."""
        asked = logic.both(*conditions)
        if type(asked) is not Term:
            return bool(asked)
        key = frozenset(logic.conjuncts(asked))
        answer, tried = self._answers.get(key, (None, 0))
        if answer is None and tried < effort:
            answer = self._check(asked, effort, ())
            self._pending.append("(pop)")
            self._answers[key] = answer, effort
        return answer

    def example(
        self, conditions: Iterable[Value], wanted: Sequence[Term]
    ) -> dict[Term, Any] | None:
        names = " ".join(self._text(term, term.sort) for term in wanted)
        is_found = self._check(logic.both(*conditions), THOROUGH, wanted)
        reply = self._say(f"(get-value ({names}))") if is_found and names else "()"
        self._pending.append("(pop)")
        if not is_found:
            return None
        pairs = _parsed(iter(_WORDS.findall(reply)[1:]))
        return {term: _number(pair[1]) for term, pair in zip(wanted, pairs, strict=True)}

    def terms_of(self, values: Sequence[Value]) -> list[Term]:
        """Those that the solver sees in these, with the positions that its laws bring in."""
        return self._with_laws([], [value for value in values if type(value) is Term])[1]

    def _check(self, asked: Value, effort: int, wanted: Sequence[Term]) -> bool | None:
        claims, parts = self._with_laws([asked], wanted)
        claims, _ = self._with_laws([*claims, *laws.instances(parts), *laws.ranges(parts)], wanted)
        texts = [self._text(claim, BOOL) for claim in claims]
        texts += [law for p in t.parts([*claims, *wanted], closed=True) for law in self._laws[p][0]]
        # Its search over real numbers can lose itself in large integers, and then counts no steps.
        is_real = "false" if t.has(asked, "quotient") else "true"
        self._pending.append(
            f"(set-option :smt.arith.nl.nra {is_real})(set-option :timeout {_HANG})"
        )
        question = f"(push)(assert (and true {' '.join(texts)}))(set-option :rlimit {effort})"
        reply = self._say(f"{question}(check-sat)(set-option :rlimit 0)(get-info :rlimit)").split()
        spent = int(reply[-1].rstrip(")"))
        store.steps += 300 + (spent - self._spent) // 2
        self._spent = spent
        return {"sat": True, "unsat": False}.get(reply[0])

    def _with_laws(
        self, claims: list[Value], wanted: Sequence[Term]
    ) -> tuple[list[Value], list[Term]]:
        """The claims and the laws of their terms, and all the terms in both."""
        found = dict.fromkeys(claims)
        while True:
            count, parts = len(found), list(t.parts([*found, *wanted], closed=True))
            for part in parts:
                self._text(part, part.sort)
                found[self._laws[part][1]] = None
            if len(found) == count:
                return list(found), parts

    def _say(self, text: str) -> str:
        text, self._pending = "".join([*self._pending, text]), []
        return str(z3.Z3_eval_smtlib2_string(self._context.ref(), text))

    def _text(self, value: Value, sort: str) -> str:
        if type(value) is not Term:
            return _literal(value, sort)
        name = f"t{value.id}"
        if value not in self._laws:
            self._define(value, name)
        if value.sort == sort:
            return name
        return f"(to_real {name})" if sort == REAL else f"(to_int {name})"

    def _define(self, term: Term, name: str) -> None:
        store.steps += 30
        formula, sort = self._formula(term), _SORTS[term.sort]
        self._pending.append(
            f"(define-fun {name} () {sort} {formula})"
            if formula
            else f"(declare-const {name} {sort})"
        )
        said = []
        if term.kind not in DEFINED or (term.kind == "poly" and term.low == 0 and term.height):
            for bound, relation in ((term.low, ">="), (term.high, "<=")):
                if not t.is_infinite(bound):
                    said.append(f"({relation} {name} {_literal(bound, term.sort)})")
        if term.kind == "index":
            said.append(f"(< {name} {self._text(term.args[0], INT)})")
        elif term.kind == "type":
            said.append(self._among(name, term.data[1]))
        elif term.kind == "exp":
            argument = self._text(term.args[0], REAL)
            said += [f"(> {name} 0.0)", f"(= (> {argument} 0.0) (> {name} 1.0))"]
            said.append(f"(= (= {argument} 0.0) (= {name} 1.0))")
        elif term.kind == "poly":
            odd = [(a, e) for m, _ in term.data for a, e in m if _is_odd_power(a, e)]
            said += [f"(> {self._power(atom, e, REAL)} 0.0)" for atom, e in odd]
        self._laws[term] = said, laws.law_of(term)

    def _formula(self, term: Term) -> str | None:
        kind, args, sort = term.kind, term.args, term.sort
        if kind in t.LEAVES or kind in REDUCTIONS:
            return None
        if kind == "poly":
            return f"(+ {' '.join(self._monomial(m, c, sort) for m, c in term.data)})"
        if kind in ("and", "or", "not"):
            return f"({kind} {' '.join(self._text(arg, BOOL) for arg in args)})"
        if kind in ("ge", "eq"):
            relation, inner = ">=" if kind == "ge" else "=", args[0].sort
            return f"({relation} {self._text(args[0], inner)} {_literal(0, inner)})"
        if kind == "if":
            sides = " ".join(self._text(side, sort) for side in args[1:])
            return f"(ite {self._text(args[0], BOOL)} {sides})"
        if kind in ("among", "limit", "lossless"):
            return self._about_types(term, [self._text(arg, INT) for arg in args])
        if kind == "floor":
            return f"(to_int {self._text(args[0], REAL)})"
        if kind == "inverse":
            return f"(/ 1.0 {self._text(args[0], REAL)})"
        if kind in DEFINED or (kind == "wrapped" and type(args[0]) is not Term):
            return _arithmetic(term, [self._text(arg, sort) for arg in args])
        is_read = kind == "element"
        takes = INT if is_read else REAL
        texts = [self._text(logic.number(arg), takes) for arg in args[is_read:]]
        return self._call(f"{kind} {term.data} {sort} {len(texts)}", texts, takes, sort)

    def _about_types(self, term: Term, names: list[str]) -> str:
        first = sorted(types.options(term.args[0]))
        if term.kind == "among":
            return self._among(names[0], term.data)
        if term.kind == "limit":
            text = _literal(0, term.sort)
            for dtype in first:
                end = _literal(types.limit(term.data, dtype), term.sort)
                text = f"(ite (= {names[0]} {dtype}) {end} {text})"
            return text
        wider = {a: [b for b in types.COVERED if dtypes.is_lossless(a, b)] for a in first}
        rows = (f"(and (= {names[0]} {a}) {self._among(names[1], wider[a])})" for a in first)
        return f"(or {' '.join(rows)})"

    def _among(self, name: str, options: Iterable[int]) -> str:
        return f"(or false {' '.join(f'(= {name} {option})' for option in sorted(options))})"

    def _call(self, name: str, arguments: Sequence[str], takes: str, gives: str) -> str:
        name = f"f{name.encode().hex()}"
        if name not in self._functions:
            self._functions.add(name)
            sorts = " ".join([_SORTS[takes]] * len(arguments))
            self._pending.append(f"(declare-fun {name} ({sorts}) {_SORTS[gives]})")
        return f"({name} {' '.join(arguments)})" if arguments else name

    def _monomial(self, monomial: t.Monomial, c: Any, sort: str) -> str:
        switches = [a for a, e in monomial if a.kind == "if" and a.args[1:] == (1, 0) and e > 0]
        factors = [self._power(atom, e, sort) for atom, e in monomial if atom not in switches]
        factors += [_literal(c, sort)] * (c != 1 or not factors)
        text = f"(* {' '.join(factors)})" if factors[1:] else factors[0]
        for switch in switches:
            text = f"(ite {self._text(switch.args[0], BOOL)} {text} {_literal(0, sort)})"
        return text

    def _power(self, atom: Term, e: Any, sort: str) -> str:
        if _is_odd_power(atom, e):
            argument = f"(* {_literal(e, REAL)} {self._text(atom.args[0], REAL)})"
            return self._call(f"exp None {REAL} 1", [argument], REAL, REAL)
        text = self._text(atom, sort)
        text = f"(* {' '.join([text] * abs(e))})" if abs(e) > 1 else text
        return text if e > 0 else f"(/ 1.0 {text})"


def _is_odd_power(atom: Term, e: Any) -> bool:
    return atom.kind == "exp" and (type(e) is not int or abs(e) > 4)


def _arithmetic(term: Term, texts: list[str]) -> str:
    result, *rest = texts
    if term.kind == "max":
        for other in rest:
            result = f"(let ((m {result})) (ite (>= m {other}) m {other}))"
    elif term.kind == "broadcast":
        for other in rest:
            result = f"(ite (= {other} 1) {result} {other})"
    elif term.kind == "stretched":
        result = f"(ite (= {result} 1) 0 {rest[0]})"
    elif term.kind == "wrapped":
        low = _literal(term.low, INT)
        result = f"(+ (mod (- {rest[0]} {low}) {term.high - term.low + 1}) {low})"
    elif term.kind == "quotient":
        a, b, least = result, rest[0], t.interval(term.args[1])[0]
        below = "0" if least >= 0 else f"(ite (= {b} 0) 0 (div (- {a}) (- {b})))"
        result = f"(div {a} {b})" if least > 0 else f"(ite (> {b} 0) (div {a} {b}) {below})"
    return result


def _literal(value: Any, sort: str) -> str:
    if sort == BOOL:
        return "true" if value else "false"
    number = Fraction(abs(value))
    text = str(int(number)) if sort == INT else f"(/ {number.numerator}.0 {number.denominator}.0)"
    text = f"{number}.0" if sort == REAL and number.denominator == 1 else text
    return f"(- {text})" if value < 0 else text


def _parsed(words: Iterator[str]) -> list[Any]:
    items: list[Any] = []
    for word in words:
        if word == ")":
            break
        items.append(_parsed(words) if word == "(" else word)
    return items


def _number(item: Any) -> Any:
    if isinstance(item, list):
        if item[0] == "-":
            return -_number(item[1])
        is_ratio = item[0] == "/" and _number(item[2])
        return Fraction(_number(item[1])) / _number(item[2]) if is_ratio else 0
    if item in ("true", "false"):
        return item == "true"
    return t.add(Fraction(item.rstrip("?")), 0) if item[0].isdigit() else 0
