"""Makes a condition true by solving it for one of the values that it reads."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.calculation import COMPARISONS
from rewrite_dsl.language import checked as c
from rewrite_dsl.verification.generate.sketch import Sketch
from rewrite_dsl.verification.generate.spelling import Argument

_NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
# For `left op right == result`: the left operand, and the right one, from the other two.
_INVERSES: dict[str, tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]] = {
    "+": (operator.sub, operator.sub),
    "-": (operator.add, lambda result, left: left - result),
    "*": (operator.truediv, operator.truediv),
    "/": (operator.mul, lambda result, left: left / result),
    "//": (operator.mul, lambda result, left: left // result),
    "**": (
        lambda result, right: result ** (1 / right),
        lambda result, left: np.log(result) / np.log(left),
    ),
}
_UNDO: dict[str, Callable[[Any], Any]] = {
    "neg": np.negative, "sqrt": np.square, "exp": np.log, "log": np.exp,
    **dict.fromkeys(("ceil", "elements", "float", "floor", "int"), lambda value: value),
}  # fmt: skip
_LOGICAL = ("and", "or", "not", "all", "any")
_CONTENTS = (c.Kind.ATTR, c.Kind.CONST, c.Kind.SCALAR)
_LARGEST_SIZE = 4096


class Repair:
    """Writes pins for the next sketch. Each method says whether it found something to pin."""

    def __init__(self, sketch: Sketch) -> None:
        self._sketch, self._bindings, self._pins = sketch, sketch.bindings, sketch.pins
        self._choose = sketch.decisions.fresh
        self._lets = sketch.spelling.rule.lets
        self._needs_zero = False  # the rule itself asks for a size of 0

    def satisfy(self, condition: c.Expression, truth: bool = True, *, edge: bool = False) -> bool:
        """With `edge`, go to the very limit of an inequality, even if it holds already."""
        try:
            return self._satisfy(self._inlined(condition), truth, edge)
        except (UnknownError, ArithmeticError, IndexError, TypeError, ValueError):
            return False  # the values at hand are of no use, so they are drawn again

    def tests(self, condition: c.Expression, truth: bool = True) -> Iterator[tuple[c.Apply, bool]]:
        """The comparisons in a condition, each with the outcome that helps it to hold."""
        condition = self._inlined(condition)
        if isinstance(condition, c.Apply) and condition.function in _LOGICAL:
            for part in condition.arguments:
                yield from self.tests(part, truth != (condition.function == "not"))
        elif isinstance(condition, c.Apply):
            yield condition, truth

    def _inlined(self, expression: c.Expression) -> c.Expression:
        while isinstance(expression, c.Reference) and expression.variable in self._lets:
            expression = self._lets[expression.variable]
        if isinstance(expression, c.Apply) and expression.function == "if":
            test, then, otherwise = expression.arguments
            return self._inlined(then if self._bindings.holds(test) else otherwise)
        if isinstance(expression, c.Apply) and expression.function == "question":
            # Aim at the usual answer. The engine judges by the target's own.
            return expression if expression.host else self._inlined(expression.arguments[1])
        return expression

    def _satisfy(self, condition: c.Expression, truth: bool, edge: bool) -> bool:
        if not isinstance(condition, c.Apply):
            return self._assign(condition, int(truth))
        function, parts = condition.function, list(condition.arguments)
        if function in ("not", "all", "any"):
            return self.satisfy(parts[0], truth != (function == "not"))
        if function in ("and", "or"):
            if (function == "and") == truth:
                # There may be none: a part that cannot be evaluated counts as false.
                unmet = next((p for p in parts if self._bindings.holds(p) != truth), None)
                return unmet is not None and self.satisfy(unmet, truth)
            return self.satisfy(self._choose.pick(parts), truth)
        if function in ("in", "not in") and (function == "in") == truth:
            return self._assign(parts[0], self._choose.pick(list(self._value(parts[1]))))
        return function in COMPARISONS and self._compare(
            function if truth else _NEGATED[function], parts, edge
        )

    def _compare(self, test: str, parts: list[c.Expression], edge: bool) -> bool:
        sides = [(parts[0], test, parts[1]), (parts[1], _MIRRORED[test], parts[0])]
        # Contents are made to fit shapes more easily than the other way round.
        left, right = map(self._reads_contents, parts)
        sides.sort(key=lambda side: not self._reads_contents(side[0]))
        if self._choose.chance(0.5 if left == right else 0.08):
            sides.reverse()
        for side, relation, other in sides:
            try:
                goal = self._value(other)
                if relation != "==":
                    goal = self._beyond(self._value(side), relation, goal, edge)
                self._needs_zero = isinstance(other, c.Constant) and goal == other.value == 0
                if self._assign(side, goal):
                    return True
            except UnknownError:
                continue
        return False

    def _reads_contents(self, expression: c.Expression) -> bool:
        return any(variable.kind in _CONTENTS for variable in self._bindings.variables(expression))

    def _beyond(self, current: Any, relation: str, limit: Any, edge: bool) -> Any:
        """`current`, with each element that breaks the relation moved across `limit`."""
        array = np.asarray(current)
        strict = relation not in ("<=", ">=")
        if array.dtype.kind in "iub" and np.all(np.mod(limit, 1) == 0):
            gap: Any = strict + (0 if edge else self._choose.pick((0, 0, 1, 2)))
        elif edge or self._choose.chance(0.3):
            gap = strict * np.where(
                limit, np.abs(limit) * 2e-3, self._choose.pick((1e-12, 1e-6, 1e-3))
            )
        else:
            share = self._choose.pick((0.1, 0.5, 0.9, 0.999, 2))
            gap = np.where(limit, np.abs(limit), np.abs(array) + (array == 0)) * share
        moved = limit - gap if relation[0] == "<" else limit + gap
        keep = np.array(COMPARISONS[relation](array, np.asarray(limit)))
        if edge and keep.size:
            keep.flat[self._choose.below(keep.size)] = False
        result = np.where(keep, array, moved)
        return (result.astype("f") if result.dtype.kind == "f" else result).tolist()

    def _value(self, expression: c.Expression) -> Any:
        return self._bindings.evaluate(expression)

    def _assign(self, expression: c.Expression, value: Any) -> bool:
        """Pin what is needed for `expression` to come to `value`."""
        expression = self._inlined(expression)
        if isinstance(expression, c.Reference):
            return self._assign_variable(expression.variable, value)
        if isinstance(expression, c.Build):
            return self._assign_selection(expression, value)
        is_fixed = not self._bindings.variables(expression)
        if not isinstance(expression, c.Apply) or expression.host or is_fixed:
            return False
        function, parts = expression.function, expression.arguments
        if function in _UNDO:
            return self._assign(parts[0], _UNDO[function](value))
        if function in _INVERSES or function == "%":
            return self._assign_operand(function, parts, value)
        if function in ("shape", "rank", "size", "dtype"):
            return self._assign_property(function, parts[0], value)
        if function in ("index", "slice"):
            return self._assign_part(function, parts, value)
        if function == "list":
            return len(parts) == len(value) and any([*map(self._assign_changed, parts, value)])
        return self._assign_argument(function, parts, value)

    def _assign_changed(self, expression: c.Expression, value: Any) -> bool:
        return not np.array_equal(self._value(expression), value) and self._assign(
            expression, value
        )

    def _assign_argument(self, function: str, parts: tuple[c.Expression, ...], value: Any) -> bool:
        part = self._choose.pick(parts)
        if function == "abs":
            return self._assign(part, np.multiply(value, self._choose.pick((1, -1))))
        if function == "sorted":
            return self._assign(part, self._choose.shuffled(list(value)))
        if function == "range":
            return len(parts) == 1 and self._assign_changed(part, len(value))
        if function == "broadcast":
            return self._assign(part, [1 if self._choose.chance(0.3) else size for size in value])
        if function in ("min", "max") and len(parts) > 1:
            return self._assign(part, value)
        current = np.array(self._value(part)).ravel().tolist()
        if function == "len":
            return self._assign(part, [*current, *current[-1:] * value][:value])
        if function in ("min", "max"):
            clip = np.maximum if function == "min" else np.minimum
            current[self._choose.below(len(current))] = value
            return self._assign(part, clip(current, value).reshape(np.shape(self._value(part))))
        if function == "sum":
            return self._assign(part, [*current[:-1], value - sum(current[:-1])])
        if function == "prod":
            return self._assign(part, self._choose.shuffled([value] + [1] * (len(current) - 1)))
        return False

    def _assign_operand(self, function: str, parts: tuple[c.Expression, ...], value: Any) -> bool:
        left, right = map(self._value, parts)
        if function == "+" and isinstance(left, list) and isinstance(right, list):
            cut = len(left) if self._bindings.variables(parts[1]) else len(value) - len(right)
            return any([*map(self._assign_changed, parts, (value[:cut], value[cut:]))])
        if function == "%":
            multiple = np.subtract(left, np.mod(left, right))
            return self._assign(
                parts[0], multiple + value + right * (value == 0 and np.all(multiple == 0))
            )
        for side in self._choose.shuffled((0, 1)):
            own, other = (right, left) if side else (left, right)
            solved = np.asarray(_INVERSES[function][side](np.asarray(value), np.asarray(other)))
            if np.asarray(own).dtype.kind == "i":
                if not np.all(solved % 1 == 0):
                    continue
                solved = solved.astype(np.int64)
            if np.isfinite(solved).all() and self._assign(parts[side], solved):
                return True
        return False

    def _assign_part(self, function: str, parts: tuple[c.Expression, ...], value: Any) -> bool:
        whole, *where = map(self._value, parts)
        at: Any = slice(*where) if function == "slice" else where[0]
        if function == "index" and np.ndim(at) == np.ndim(value) == np.ndim(whole) == 1:
            # As in `inner[outer]`: the indices may be what has to change.
            known = list(whole)
            if all(item in known for item in value) and self._assign(
                parts[1], [*map(known.index, value)]
            ):
                return True
        if isinstance(whole, list) and isinstance(at, slice) and np.ndim(value):
            changed: Any = list(whole)
        else:
            changed = np.array(whole, np.result_type(np.asarray(whole), np.asarray(value)))
        changed[at] = value
        return self._assign(parts[0], changed)

    def _assign_selection(self, selection: c.Build, value: Any) -> bool:
        """For operators that only pick elements of a constant: write `value` where they pick."""
        terms = map(self._sketch.spelling.terms.get, self._bindings.variables(selection))
        term = next((t for t in terms if t and not t.step and t.has_kind(c.Kind.CONST)), None)
        tensor = term and self._sketch.tensors.get(term)
        if not term or not tensor or tensor.data is None:
            return False
        current, contents = self._value(selection), tensor.data
        tensor.data = np.arange(contents.size).reshape(contents.shape).astype(contents.dtype)
        try:
            places = np.asarray(self._value(selection)).astype(np.int64)
        finally:
            tensor.data = contents
        if not np.array_equal(contents.ravel()[places], current):
            return False
        changed = contents.copy()
        changed.flat[places] = np.broadcast_to(value, places.shape)
        self._pins.contents[term.key] = changed
        return True

    def _term(self, expression: c.Expression) -> Argument | None:
        expression = self._inlined(expression)
        if isinstance(expression, c.Reference):
            return self._sketch.spelling.terms.get(expression.variable)
        if isinstance(expression, c.Apply) and expression.function == "index":
            whole, at = map(self._inlined, expression.arguments)
            if isinstance(whole, c.Apply) and whole.function == "list":  # as a run is, unrolled
                return self._term(whole.arguments[self._value(at)])
        return None

    def _assign_property(self, function: str, owner: c.Expression, value: Any) -> bool:
        term = self._term(owner)
        tensor = term and self._sketch.tensors.get(term)
        if not term or not tensor:
            return False
        if function == "dtype":
            group = self._sketch.classes[term]
            if value in group.declared:
                self._pins.types[group.key] = int(value)
            return value in group.declared
        shape: list[Any] = list(tensor.shape)
        if function == "rank":
            shape = [*[None] * int(value), *shape][len(shape) :] if 0 <= value < 8 else [-1]
        elif function == "size":
            sizes = [value] + [1] * (len(shape) - 1)
            shape = self._choose.shuffled(sizes) if shape or value != 1 else []
        else:
            shape = list(value) if np.ndim(value) else [value] * len(shape)
        if not all(size is None or self._is_size(size) for size in shape):
            return False
        self._pins.shapes[term.key] = tuple(None if size is None else int(size) for size in shape)
        if np.ndim(self._pins.values.get(term.key, 0)):
            del self._pins.values[term.key]
        return True

    def _is_size(self, value: Any) -> bool:
        least = 0 if self._sketch.size_range.has_empties or self._needs_zero else 1
        return bool(least <= value <= _LARGEST_SIZE and value % 1 == 0)

    def _assign_variable(self, variable: c.Variable, value: Any) -> bool:
        term = self._sketch.spelling.terms.get(variable)
        plain = np.asarray(value).tolist()
        if term:
            if term.step is None:
                self._pins.values[term.key] = plain
            return term.step is None
        if variable not in self._bindings.numbers:
            return False
        current = self._bindings.numbers[variable]
        if isinstance(current, list) and not isinstance(plain, list):
            plain = [plain] * len(current)
        if variable.kind in (c.Kind.DIM, c.Kind.DIMS):
            if not all(map(self._is_size, np.ravel(plain))):
                return False
            plain = np.asarray(plain, int).tolist()
        self._pins.values[variable] = plain
        return True
