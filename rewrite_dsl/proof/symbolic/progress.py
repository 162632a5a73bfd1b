"""Going back to a choice, without computing again what came before it.

Each case runs the rule from its start, but what it shares with the case before is only looked up.
For that, all work is done inside `step`. The code between steps may use their results, and must
neither read nor change anything else.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Script = tuple[int, ...]  # the option that is taken at each choice
_CONTAINERS = frozenset({dict, list, set})


class _Done(NamedTuple):
    result: Any
    choices: int
    changes: int
    states: list[dict[str, Any]]


class Progress:
    def __init__(self, level: int) -> None:
        self.level = level
        self.taken: list[int] = []
        self.choices = 0  # that this case has met so far
        self.others: list[tuple[int, Script]] = []  # the cases that branch off, with their levels
        self.watched: list[object] = []  # their fields are saved after each step
        self.on_the_way_back: list[Callable[[], object]] = []  # these undo any other change
        self._done: list[_Done] = []
        self._changing: list[list[str]] = []  # the fields that are changed in place
        self._next = 0
        self._is_inside = False

    def begin(self, script: Script, level: int) -> None:
        """A new level starts afresh, so that the horizon sees each test at each level."""
        if not self._done:
            fields = (vars(item).items() for item in self.watched)
            self._changing = [[name for name, x in row if type(x) in _CONTAINERS] for row in fields]
            self._save(None)
        pairs = enumerate(zip(script, self.taken, strict=False))
        shared = next((k for k, (a, b) in pairs if a != b), min(len(script), len(self.taken)))
        while self._done[1:] and (self._done[-1].choices > shared or level != self.level):
            self._done.pop()
        last = self._done[-1]
        while len(self.on_the_way_back) > last.changes:
            self.on_the_way_back.pop()()
        for item, state in zip(
            self.watched, map(_copied, last.states, self._changing), strict=True
        ):
            item.__dict__ = state
        self.level, self.taken, self.choices = level, list(script), last.choices
        self.others, self._next = [], 1

    def step(self, compute: Callable[..., T], *arguments: Any) -> T:
        if self._is_inside:
            return compute(*arguments)
        if self._next >= len(self._done):
            self._is_inside = True
            try:
                self._save(compute(*arguments))
            finally:
                self._is_inside = False
        self._next += 1
        result: T = self._done[self._next - 1].result
        return result

    def keep(self, table: dict[Any, T], key: Any, value: T) -> T:
        """A new entry, which is gone again in a case that branched off before it."""
        table[key] = value
        self.on_the_way_back.append(lambda: table.pop(key, None))
        return value

    def _save(self, result: Any) -> None:
        states = [*map(_copied, map(vars, self.watched), self._changing)]
        self._done.append(_Done(result, self.choices, len(self.on_the_way_back), states))


def _copied(state: dict[str, Any], changing: list[str]) -> dict[str, Any]:
    state = state.copy()
    for name in changing:
        state[name] = state[name].copy()
    return state
