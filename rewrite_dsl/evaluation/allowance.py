"""What one condition or replacement has spent, against the limits on all that it computes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rewrite_dsl.evaluation.calculation import LimitError
from rewrite_dsl.folding import size_in_bytes
from rewrite_dsl.graph.core import Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import limits

_BYTES_PER_ELEMENT = 40
_ELEMENTS_PER_ROUND = 16
_ELEMENTS_PER_NODE = 128  # that a comprehension makes


class Allowance:
    """Many results, each within its own limit, could still take any time and memory."""

    def __init__(self, bindings: Mapping[c.Variable, Any]) -> None:
        self.listed = 0  # elements of all the lists that were handled
        self.loops = 0  # comprehensions that are under way
        self._bindings = bindings
        self._bytes = self._rounds = self._extra = 0

    def result(self, item: Any) -> None:
        content = item.array if isinstance(item, Value) else item
        if isinstance(content, list):
            self.listed += len(content)
        elif isinstance(content, np.ndarray):
            self._bytes += content.nbytes
        else:
            return
        if self._bytes + _BYTES_PER_ELEMENT * self.listed > limits.COMPUTED_BYTES:
            self._check()

    def round(self) -> None:
        self._rounds += 1
        self.listed += _ELEMENTS_PER_ROUND
        if self._rounds > limits.ROUNDS:
            raise LimitError(f"this goes round more often than the limit of {limits.ROUNDS:,}")

    def reading(self, items: Iterable[Any]) -> None:
        """In a loop, a little text can go through one large operand any number of times."""
        if not self.loops:
            return
        stack = list(items)
        while stack:
            item = stack.pop()
            if isinstance(item, np.ndarray):
                self._bytes += item.nbytes
            elif isinstance(item, (list, str)):
                self.listed += len(item)
                stack += item if isinstance(item, list) else ()
        self._check()

    def node(self, operands: Iterable[Any]) -> None:
        self.listed += _ELEMENTS_PER_NODE * bool(self.loops)
        self.reading(operands)

    def _check(self) -> None:
        excess = self._bytes + _BYTES_PER_ELEMENT * self.listed - limits.COMPUTED_BYTES
        if excess > self._extra:
            self._extra = limits.CONSTANT_PASSES * self._bound_bytes()
        if excess > self._extra:
            limit = f"the limit of {limits.COMPUTED_BYTES >> 20} MiB"
            raise LimitError(f"in all, this computes more than {limit}")

    def _bound_bytes(self) -> int:
        runs = (item if isinstance(item, list) else [item] for item in self._bindings.values())
        values = {item for run in runs for item in run if isinstance(item, Value)}
        return sum(size_in_bytes(value) or 0 for value in values if value.is_constant)
