"""What is known in one case, kept so that formulas can be simplified by it.

An equation is solved for one of its terms, and a bound narrows its variable. So most consequences
show in the normal form, without a solver.
"""

from __future__ import annotations

import itertools
from typing import Any

from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import functions, logic, quotients, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import BOOL, INT, Term, Value, store

_MOST_ROUNDS = 8
_FAR = 2**30  # a bound beyond it is no more than its type's, and may be forgotten


def shaped(name: str, sizes: list[Value]) -> Term:
    """Tells the shape of an open tensor, so that a fact about all of it can define it."""
    return t.make("shaped", name, tuple(sizes), BOOL)


class Knowledge:
    """It never changes once `given` has returned it."""

    def __init__(self, parent: Knowledge | None = None) -> None:
        self.known: list[Term] = []  # what `leaves` and `tensors` do not say
        self.rewrites: dict[Term, Value] = {}  # follow from `known`
        self.leaves: dict[Term, Value] = dict(parent.leaves) if parent else {}
        self.tensors: dict[str, tuple[Any, Value]] = dict(parent.tensors) if parent else {}
        self.shapes: dict[str, tuple[Value, ...]] = dict(parent.shapes) if parent else {}
        self.is_absurd: bool = parent.is_absurd if parent else False
        self._symbols: set[Any] = {*self.leaves, *self.tensors}
        self._memo: dict[Term, Value] = {}
        self._settled: Knowledge | None = None
        store.steps += 5

    def given(self, condition: Value) -> Knowledge:
        condition = self.resolve(condition)
        if condition is True:
            return self
        child = Knowledge(self)
        child.known, child.rewrites = list(self.known), dict(self.rewrites)
        child._symbols = set(self._symbols)
        child._add(condition)
        return child

    def settled(self) -> Knowledge:
        """The same, with what was learnt later applied to what was known before."""
        if self._settled is None:
            current = self
            for _ in range(_MOST_ROUNDS):
                before, current = current, current._only(current.known[::-1])
                if {*current.known} == {*before.known} and current.leaves == before.leaves:
                    break
            self._settled = current._settled = current
        return self._settled

    def about(self, goal: Value) -> Knowledge:
        """Without the facts about tensors and lists that the goal does not read."""
        read = t.owners(goal)
        kept = [fact for fact in self.known if not (names := t.owners(fact)) or names & read]
        return self if len(kept) == len(self.known) else self._only(kept)

    def _only(self, known: list[Term]) -> Knowledge:
        result = Knowledge(self)
        for fact in sorted(known, key=_lateness):
            result._add(fact)
        return result

    def resolve(self, value: Value) -> Value:
        if type(value) is not Term or self._symbols.isdisjoint(value.symbols):
            return value
        result = self._memo.get(value)
        if result is None:
            self._memo[value] = value  # in case a rewrite leads back here
            result = self._rewritten(value)
            result = self._memo[value] = result if result is value else self.resolve(result)
        return result

    def _rewritten(self, term: Term) -> Value:
        found = (self.leaves if term.kind in ("variable", "type") else self.rewrites).get(term)
        if found is not None:
            return found
        result = rebuilding.rebuilt(term, self.resolve)
        if result is not term:
            if term.low == 0 and term.height and self._only_narrows(term, result):
                t.never_negative(result)  # a variance stays one
            return result
        if term.kind == "element" and term.data in self.tensors:
            position, value = self.tensors[term.data]
            pairs = zip(position, term.args[1:], strict=True)
            return rebuilding.substituted(value, {a: b for a, b in pairs if type(a) is Term})
        if term.kind == "poly" and len(term.table) > 1:
            for monomial, c in term.table.items():
                product = store.terms.get(((monomial, 1),)) if len(monomial) > 1 else None
                if product in self.rewrites:
                    return t.add(term, t.multiply(t.subtract(self.rewrites[product], product), c))
        elif term.kind == "max":
            for arg in term.args:
                others = [other for other in term.args if other is not arg]
                if any(self._says(logic.at_most(arg, other)) for other in others) or any(
                    self._says(logic.less(arg, other)) for other in others
                ):
                    return logic.largest(*others)
        elif term.kind == "stretched" and self._says(logic.negation(logic.equal(term.args[0], 1))):
            return term.args[1]
        elif term.kind == "broadcast":
            for member in term.args:
                if self._says(logic.negation(logic.equal(member, 1))):
                    return member
            for pair in itertools.combinations(term.args, 2) if term.args[2:] else ():
                if (both := self.rewrites.get(logic.broadcast(*pair))) in pair:
                    return logic.broadcast(both, *(x for x in term.args if x not in pair))
        return term

    def _only_narrows(self, term: Term, result: Value) -> bool:
        """Then what holds of the term for all values holds of the result, in any case."""
        if term.kind != "poly" or not t.is_a(result, "poly") or result.low >= 0:
            return False
        narrower = {
            old: new
            for old, new in self.leaves.items()
            if old in term.symbols and old.kind == "variable" and t.is_a(new, "variable")
            if old.sort == new.sort and old.low <= new.low and new.high <= old.high
        }
        return bool(narrower) and rebuilding.substituted(term, narrower) is result

    def _says(self, condition: Value) -> bool:
        return condition is True or self.rewrites.get(condition) is True

    def _set(self, into: dict[Term, Value], key: Term, value: Value) -> None:
        into[key] = value
        self._symbols |= {key} if into is self.leaves else key.symbols
        self._memo = {}

    def _add(self, condition: Value) -> None:
        condition = self.resolve(condition)
        if type(condition) is not Term or self.is_absurd:
            self.is_absurd |= not condition
        elif condition.kind == "and":
            for part in sorted(condition.args, key=lambda part: part.kind == "or"):
                self._add(part)
        elif condition.kind == "shaped":
            self.shapes[condition.data] = condition.args
        elif not self._absorbs(condition):
            self._keep(condition)

    def _keep(self, condition: Term) -> None:
        self.known.append(condition)
        self._set(self.rewrites, condition, True)
        if type(opposite := logic.negation(condition)) is Term:
            self._set(self.rewrites, opposite, False)
        if condition.kind == "not" and condition.args[0].kind == "ge":  # so it is not 0
            for part in logic.conjuncts(logic.truth(condition.args[0].args[0])):
                if type(part) is Term and part.kind == "not" and part not in self.rewrites:
                    self._set(self.rewrites, part.args[0], False)
        joint = [part for part in condition.args if condition.kind == "or" and part.kind == "and"]
        for part in joint[0].args if len(joint) == 1 and len(condition.args) == 2 else ():
            weaker = logic.either(part, *(arg for arg in condition.args if arg is not joint[0]))
            if type(opposite := logic.negation(weaker)) is Term:
                self._set(self.rewrites, opposite, False)

    def _absorbs(self, condition: Term) -> bool:
        """Whether the condition need not be kept as it is, once its consequences are drawn."""
        is_denied = condition.kind == "not"
        inner = condition.args[0] if is_denied else condition
        if inner.kind == "among":
            dtype = inner.args[0]
            return self._retype(dtype, dtype.data[1] - inner.data if is_denied else inner.data)
        if inner.kind == "all" and not is_denied:
            return self._defines(inner)
        if inner.kind == "variable":
            self._set(self.leaves, inner, not is_denied)
            return True
        if inner.kind not in ("eq", "ge"):
            return False
        value = inner.args[0]
        if inner.kind == "eq":
            return self._excludes(value) if is_denied else self._solves(condition, value)
        return value.sort == INT and self._bounds(value)

    def _retype(self, dtype: Term, allowed: frozenset[int]) -> bool:
        self.is_absurd |= not allowed
        if allowed and allowed != dtype.data[1]:
            self._set(self.leaves, dtype, types.variable(dtype.data[0], allowed))
        return True

    def _narrow(self, atom: Term, low: Any, high: Any) -> bool:
        if atom.kind != "variable":
            return False
        name, sort, _, _, owner = atom.data
        narrower = t.variable(name, sort, max(low, atom.low), min(high, atom.high), owner)
        self._set(self.leaves, atom, narrower)
        return True

    def _excludes(self, value: Term) -> bool:
        atom, slope, offset = logic.linear(value)
        if atom is None or slope != 1 or atom.sort != INT:
            return False
        if atom.kind == "type":
            return self._retype(atom, atom.data[1] - {-offset})
        if -offset not in (atom.low, atom.high):
            return False
        low, high = atom.low + (-offset == atom.low), atom.high - (-offset == atom.high)
        if low == high and atom.kind != "variable":
            self._add(logic.equal(atom, low))
            return True
        return self._narrow(atom, low, high)

    def _bounds(self, value: Term) -> bool:
        atom, slope, offset = logic.linear(value)
        if atom and atom.kind == "variable":
            return self._narrow(atom, *((-offset, t.INF) if slope > 0 else (-t.INF, offset)))
        (monomial, c), offset = next(iter(value.table.items())), value.table.get((), 0)
        if len(value.table) != 2 or offset >= 0 or c < 0 or any(a.low < 0 for a, _ in monomial):
            return False
        if atom and atom.kind != "broadcast":
            return False
        # A positive product has positive factors, and no size broadcasts from 0 to more.
        for factor in atom.args if atom else t.atoms(value):
            self._add(logic.at_most(1, factor))
        return offset == -1 and not atom

    def _solves(self, condition: Term, value: Term) -> bool:
        atoms = t.atoms(value)
        if all(atom.kind == "type" for atom in atoms):
            return self._unifies(value)
        for atom in atoms:
            if atom.kind == "quotient":
                rest = quotients.remainder(*atom.args)
                if value in (rest, t.negative(rest)) and logic.is_zero(rest) is condition:
                    a, b = atom.args
                    is_size = t.interval(a)[0] >= 0 and t.interval(b)[0] >= 0
                    name = f"{atom.id}/"
                    times = t.size(name) if is_size else t.variable(name, INT)
                    self._add(logic.equal(a, t.multiply(b, times)))
                    return True
        for atom in sorted(atoms, key=_urge_to_solve_for, reverse=True):
            solution = solved_for(atom, value)
            if solution is None or atom.kind == "type":
                continue
            if atom.kind != "variable":
                self._keep(condition)
                self._set(self.rewrites, atom, solution)
                if atom.kind == "max" and type(solution) is not Term:
                    self._add(logic.at_most(atom, solution))
                return True
            self._set(self.leaves, atom, solution)
            is_plain = type(solution) is not Term or solution.kind == "variable"
            self._add((atom.low < -_FAR and not is_plain) or logic.at_most(atom.low, solution))
            self._add((atom.high > _FAR and not is_plain) or logic.at_most(solution, atom.high))
            return True
        if self._factors(condition, value):
            return True
        self._keep(condition)
        if (
            is_product_equation(value)
            and {*value.table.values()} == {1, -1}
            and () not in value.table
        ):
            larger, smaller = (t.polynomial({monomial: 1}) for monomial in value.table)
            self._set(self.rewrites, larger, smaller)
        return True

    def _unifies(self, value: Term) -> bool:
        first, *others = t.atoms(value)
        if not others:
            return self._retype(first, first.data[1] & {-value.table.get((), 0)})
        if value not in (t.subtract(first, others[0]), t.subtract(others[0], first)):
            return False
        old, new = sorted((first, others[0]), key=t.order)
        self._set(self.leaves, new, old)
        return self._retype(old, old.data[1] & new.data[1])

    def _factors(self, condition: Term, value: Term) -> bool:
        """Solves `a * b == c * d`, for positive sizes, as `a, b, c, d = p*q, r*s, p*r, q*s`."""
        if not is_product_equation(value):
            return False
        left, right = ([a for a, e in m for _ in range(e)] for m in value.table)
        for side, other in ((left, right), (right, left)):
            unsure = [atom for atom in other if self.resolve(logic.at_most(1, atom)) is not True]
            if unsure and all(self.resolve(logic.at_most(1, atom)) is True for atom in side):
                self._add(logic.both(*(logic.at_most(1, atom) for atom in unsure)))
                if self.resolve(condition) is not condition:
                    self._add(condition)
                    return True
        is_positive = all(self.resolve(logic.at_most(1, atom)) is True for atom in left + right)
        if not is_positive or any(abs(c) != 1 for c in value.table.values()):
            return False
        if common := t.common_factor(value):
            self._add(logic.is_zero(t.without_factor(value, common)))
            return True
        cells = [
            [t.size(f"{value.id}/{i}/{j}", 1) for j in range(len(right))] for i in range(len(left))
        ]
        for atom, row in zip(left, cells, strict=True):
            self._add(logic.equal(atom, t.product(row)))
        for j, atom in enumerate(right):
            self._add(logic.equal(atom, t.product(row[j] for row in cells)))
        return True

    def everywhere(self, goal: Value) -> list[Value]:
        """What holds of all the elements of a tensor, for each that the goal reads.

        A read outside the tensor is never used, so it may as well give an element from inside.
        """
        found = []
        reads = [part for part in t.parts([goal], closed=True) if part.kind == "element"]
        for fact in (fact for fact in self.known if fact.kind == "all"):
            for own in (part for part in t.parts([fact.args[0]]) if self._is_whole(part, fact)):
                for read in (read for read in reads if read.data == own.data):
                    claim = rebuilding.substituted(fact.args[0], {own: read})
                    if all(index.data[0] > 0 for index in t.free_indices(claim)):
                        found.append(logic.implies(logic.none_empty(fact.args[1:]), claim))
        return found

    def _is_whole(self, read: Term, fact: Term) -> bool:
        """Whether the fact goes through every element of an open tensor with this read."""
        if read.kind != "element" or read.data not in self.shapes:
            return False
        bound, position = rebuilding.bound_indices(fact), read.args[1:]
        covered = [at.args[0] if at in bound else 1 if at == 0 else None for at in position]
        is_each_once = sorted(bound, key=t.order) == sorted(filter(None, position), key=t.order)
        return is_each_once and covered == [*map(self.resolve, self.shapes[read.data])]

    def _defines(self, fact: Term) -> bool:
        """`all(x == e)` says what each element of `x` is."""
        body = fact.args[0]
        if (
            body.kind == "not"
            and t.is_a(inner := body.args[0], "eq")
            and t.interval(inner.args[0]) == (0, 1)
        ):
            body = logic.equal(inner.args[0], 1)
        for atom in t.atoms(body.args[0]) if t.is_a(body, "eq") else ():
            position = atom.args[1:]
            if not self._is_whole(atom, fact):
                continue
            solution = solved_for(atom, body.args[0])
            other = next((a for a in t.atoms(body.args[0]) if a.kind == "rounded"), None)
            if other and other.args[1] is atom and body is logic.equal(other, atom):
                solution = types.rounded(
                    other.args[0], types.element(f"{atom.data}'", atom.args[0], position)
                )
            if solution is not None and atom.data not in t.owners(solution):
                self.tensors[atom.data] = position, solution
                self._symbols.add(atom.data)
                self._memo = {}
                return True
        return False


def _lateness(fact: Term) -> tuple[bool, ...]:
    """A product is best factored once the broadcast sizes in it are known."""
    monomials = t.table(fact.args[0]) if fact.kind == "eq" else {}
    is_product = any(m[1:] and any(a.kind == "broadcast" for a, _ in m) for m in monomials)
    return t.has(fact, "if"), fact.kind == "or", is_product


def is_product_equation(value: Term) -> bool:
    signs = sorted(c > 0 for c in value.table.values())
    is_of_sizes = value.sort == INT and all(atom.low >= 0 for atom in t.atoms(value))
    return is_of_sizes and signs == [False, True]


def solved_for(atom: Term, value: Term) -> Value | None:
    """What the atom must be for the value to be 0, if it occurs once and on its own."""
    slope = value.table.get(((atom, 1),))
    if slope is None or (atom.sort == INT and (abs(slope) != 1 or value.sort != INT)):
        return None
    rest = t.subtract(value, t.multiply(atom, slope))
    if atom in t.symbols(rest) or (atom.kind not in t.LEAVES and atom in t.parts([rest])):
        return None
    return functions.divide(rest, -slope)


def _urge_to_solve_for(atom: Term) -> tuple[Any, ...]:
    """Which atom to solve an equation for: a compound one first, one with few values last."""
    is_wide = atom.high - atom.low > 2 * t.LARGEST_SIZE
    return atom.kind not in t.LEAVES, is_wide, atom.high - atom.low > 64, atom.id
