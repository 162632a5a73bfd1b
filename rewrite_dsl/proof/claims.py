"""What a rule claims in one case: a valid replacement of the same type, shape and values."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.operators import dtypes
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic, masks, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import NoFormulaError, Term, Value
from rewrite_dsl.proof.deciding.goals import Prover, is_evident
from rewrite_dsl.proof.symbolic import calculation, nodes, roundings
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.builtins import is_static
from rewrite_dsl.proof.symbolic.case import DeadEnd, ProofCase
from rewrite_dsl.proof.symbolic.evaluate import value_of
from rewrite_dsl.proof.symbolic.patterns import SymbolicMatch
from rewrite_dsl.proof.symbolic.values import Tensor
from rewrite_dsl.traversal import post_order

# Those that onnxruntime runs most operators in come first, as a counterexample has to be run.
USUAL_TYPES = [dtypes.FLOAT32, dtypes.INT64, dtypes.INT32, dtypes.FLOAT16, dtypes.FLOAT64]
_SINGLE_TYPES = [frozenset({d}) for d in dict.fromkeys([*USUAL_TYPES, *sorted(types.COVERED)])]
# The kinds of term that simplify once their type's class is known, or else the type itself.
_BY_CLASS = ("among", "wrapped", "cast")
_BY_TYPE = (*_BY_CLASS, "limit", "lossless", "rounded")
_LAZY = ("and", "if", "known", "or", "present", "question")


class Gap(Exception):
    """A claim that was not proved. `sides` are the formulas to show, by their labels."""

    def __init__(self, doubt: str, goal: Value, sides: dict[str, Any]) -> None:
        super().__init__(doubt)
        self.doubt, self.goal, self.sides = doubt, goal, sides or {"not shown": goal}


class Claims:
    def __init__(self, case: ProofCase, rule: c.Rule, prover: Prover) -> None:
        self.case, self.rule, self.match = case, rule, SymbolicMatch(case, rule)
        self.roots: list[Any] = []
        self._tolerance: Value = t.exact(rule.tolerance)
        self.clause: int | None = None  # set once the rule has fired
        self.fired_under = case.facts
        self._prover = prover
        self._step = case.progress.step
        case.is_possible = self._is_possible
        case.progress.watched.append(self)

    def _is_possible(self, condition: Value) -> bool:
        return self._prover.solver.is_possible([*self.case.facts.known, condition]) is not False

    def check(self) -> None:
        """Raises `Gap`, or `DeadEnd` or `Fault` if the rule does not fire in this case."""
        index = self._step(self._clause, self.match.roots())
        for name in _always_computed(self.rule, index):
            self._step(value_of, self.match.scope, name)
        pairs = self._step(self._fire, index)
        old, new = self._step(self._one_result, pairs)
        if old is not new:
            with rebuilding.indices(self._step(self._same_shape, old, new)) as position:
                self._same_elements(*self._step(self._elements, old, new, position))

    def _clause(self, roots: list[Any]) -> int:
        case, self.roots = self.case, roots
        index = case.pick(range(len(self.rule.replacements)))
        if condition := self.rule.replacements[index].condition:
            self.match.need_true(condition)
        case.prove_valid = lambda goal, op: self._establish(goal, f"the new `{op}` may be invalid")
        return index

    def _fire(self, index: int) -> list[tuple[Any, Any]]:
        """Each value of the match, with its replacement."""
        case, rule, scope = self.case, self.rule, self.match.scope
        results = [value_of(scope, expression) for expression in rule.replacements[index].values]
        case.prove_valid = None
        if rule.computed_tolerance:
            computed = v.number(case, value_of(scope, rule.computed_tolerance))
            case.need(logic.not_negative(computed))
            self._tolerance = t.add(self._tolerance, computed)
        if rule.repeat and isinstance(results[0], list):
            results = results[0]
        self._establish(len(results) == len(self.roots), "the number of values may differ")
        pairs = [(x, self._as_value(x, y)) for x, y in zip(self.roots, results, strict=False)]
        self.clause, self.fired_under = index, case.facts
        return pairs

    def _one_result(self, pairs: list[tuple[Any, Any]]) -> tuple[Any, Any]:
        old, new = self.case.pick(pairs)
        self._establish(self._is_as_inferred(old), "a computed size of 0 may copy another")
        while old is not None and (type(old) is not Tensor or type(new) is not Tensor):
            if type(old) is not list or type(new) is not list:
                raise NoFormulaError("it gives a sequence that may be of any length")
            self._establish(len(old) == len(new), "the lengths of the sequences may differ")
            old, new = self.case.pick([*zip(old, new, strict=False)] or [(None, None)])
        return old, new

    def _is_as_inferred(self, root: Any) -> Value:
        """The analysis takes a Reshape's computed sizes as they are, but a 0 copies its input's."""
        node = root.node if type(root) is Tensor else None
        if node is None or node.op != "Reshape" or root in self.case.vouched:
            return True
        target = node.given.get("shape")
        if type(target) is not v.Listing or not target.is_nameless:
            return True
        shapes = [v.shape_of(self.case, x) for x in (root, node.given["data"])]
        if len(shapes[0]) == 1:
            return True  # the number of elements decides it
        copies = logic.equal(node.values.get("allowzero"), 0)
        return logic.both(
            *(
                logic.implies(
                    logic.both(copies, logic.equal(size, 0)),
                    logic.either(logic.equal(own, 0), is_static(self.match.scope, size)),
                )
                for size, own in zip(*shapes, strict=False)
            )
        )

    def _as_value(self, old: Any, new: Any) -> Any:
        if new is None or isinstance(new, str | v.Word):
            raise DeadEnd
        is_firm = calculation.is_array(new) and not new.is_array
        return (
            new
            if is_firm or type(old) is not Tensor
            else nodes.with_type(self.case, new, old.dtype)
        )

    def _same_shape(self, old: Tensor, new: Tensor) -> list[Value]:
        case = self.case
        same_type = logic.equal(v.dtype_of(case, old), v.dtype_of(case, new))
        self._establish(same_type, "the element types may differ")
        case.assume(same_type)
        sizes, others = v.shape_of(case, old), v.shape_of(case, new)
        same_shape = len(sizes) == len(others) and logic.both(*map(logic.equal, sizes, others))
        self._establish(same_shape, "the shapes may differ", before=sizes, after=others)
        case.assume(same_shape)
        case.assume(logic.none_empty(sizes))
        return v.shape_of(case, old)

    def _elements(self, old: Tensor, new: Tensor, position: list[Value]) -> tuple[Value, ...]:
        """Both elements, and the conditions under which each is defined."""
        case, dtype = self.case, v.dtype_of(self.case, old)
        case.result_type = dtype if roundings.in_the_match(case, self.match.nodes, dtype) else None
        # The replacement is read first. A norm's meaning marks its variance as never negative, and
        # the original's is then the same term.
        after, needs = case.attempt(partial(v.element, case, new, position))
        may_round = case.casts_to_result or any(node.op == "Where" for node in self.match.nodes)
        case.result_type = dtype if may_round else None
        before, given = case.noting(partial(v.element, case, old, position), closed=True)
        case.result_type = None
        if after is None:
            self._establish(False, "the replacement may be invalid")
            raise DeadEnd
        before, after = masks.as_formula(before), masks.as_formula(after)
        if before is not after and _is_rounded(before, dtype) and not _is_rounded(after, dtype):
            before = before.args[1]
            case.supposed.add(roundings.CAST)
        return before, after, *(logic.both(*(need for need, _ in x)) for x in (given, needs))

    def _same_elements(self, before: Value, after: Value, known: Value, missing: Value) -> None:
        same = logic.equal(before, after)
        if self.rule.tolerance or self.rule.computed_tolerance:
            same = logic.at_most(logic.magnitude(t.subtract(before, after)), self._tolerance)
        if same is True and {*logic.conjuncts(missing)} <= {*logic.conjuncts(known)}:
            return
        self.case.assume(known)
        self._establish(same, "the values may differ", before=before, after=after)
        self._establish(missing, "the replacement may be undefined where the original is not")

    def _establish(self, goal: Value, doubt: str, **sides: Any) -> None:
        """The cheapest ways come first, as nearly all goals hold by their normal form."""
        case, holds = self.case, self._prover.holds
        if is_evident(case.facts, goal):
            return
        while dtype := self._open_type(goal, _BY_CLASS, types.CLASSES):
            case.narrow_type(dtype, types.CLASSES)
        if holds(case.facts, goal, thorough=t.is_a(goal, "eq") and t.has(goal, "greatest")):
            return
        if case.postponed:
            while case.postponed:
                case.assume(case.postponed.pop()())
            if holds(case.facts, goal):
                return
        for kinds, parts in ((("element",), types.CLASSES), (_BY_TYPE, _SINGLE_TYPES)):
            while dtype := self._open_type(goal, kinds, parts, with_facts=parts is _SINGLE_TYPES):
                case.narrow_type(dtype, parts)
                if holds(case.facts, goal):
                    return
        while not holds(case.facts, goal, thorough=True):
            if not self._suppose():
                raise Gap(doubt, goal, sides)

    def _suppose(self) -> bool:
        """Takes as true one more thing that a meaning offers, if any is left."""
        case = self.case
        while case.supposable:
            text, fact = case.supposable.pop()
            if (condition := case.facts.resolve(fact())) not in (True, False):
                case.supposed.add(text)
                case.assume(condition)
                return True
        return False

    def _open_type(
        self, goal: Value, kinds: tuple[str, ...], parts: Any, *, with_facts: bool = False
    ) -> Term | None:
        """A type that terms of these kinds depend on, and that may lie in several of `parts`."""
        facts = self.case.facts.settled() if with_facts else self.case.facts
        goal = facts.resolve(goal)
        lossless = [fact for fact in facts.known if with_facts and t.has(fact, "lossless", "limit")]
        for term in t.parts([goal, *lossless]):
            for arg in term.args if term.kind in kinds else ():
                is_open = t.is_a(arg, "type") and arg.data[1] <= types.COVERED
                if is_open and not any(arg.data[1] <= part for part in parts):
                    found: Term = arg
                    return found
        return None


@lru_cache(maxsize=8)
def _always_computed(rule: c.Rule, clause: int) -> list[c.Reference]:
    """The lets that a clause reads in any case. Each is a step, to which a case can go back."""

    def parts(expression: c.Expression) -> tuple[c.Expression, ...]:
        if isinstance(expression, c.Reference):
            return tuple(filter(None, [rule.lets.get(expression.variable)]))
        is_lazy = isinstance(expression, c.Comprehension) or (
            isinstance(expression, c.Apply) and (expression.function in _LAZY or expression.host)
        )
        return () if is_lazy else walk.subexpressions(expression)

    found = post_order(rule.replacements[clause].values, parts)
    names = {x.variable: x for x in found if isinstance(x, c.Reference) and x.variable in rule.lets}
    return [*names.values()]


def _is_rounded(value: Value, dtype: Value) -> bool:
    """The result of a computation, rounded to the type that it is kept in anyway."""
    return t.is_a(value, "rounded") and value.args[0] == dtype and value.args[1].kind != "element"
