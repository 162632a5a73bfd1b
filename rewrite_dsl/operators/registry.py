"""A table of what handles each operator."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from rewrite_dsl.operators.targets import ML, VENDOR

K = TypeVar("K")
V = TypeVar("V")


def names_in(text: str) -> list[str]:
    """Operators with spaces between them. `ms.` and `ml.` are short for those domains."""
    return text.replace("ms.", f"{VENDOR}.").replace("ml.", f"{ML}.").split()


class Registry(dict[K, V]):
    """A second entry for a key is an error, since one of the two would never be used."""

    def __init__(self, entries: Iterable[tuple[K, V]] = ()) -> None:
        for key, value in entries:
            self[key] = value

    @classmethod
    def of_groups(cls, *groups: tuple[Iterable[K], V]) -> Registry[K, V]:
        return cls((key, value) for keys, value in groups for key in keys)

    def __setitem__(self, key: K, value: V) -> None:
        if key in self:
            raise ValueError(f"{key} is registered twice")
        super().__setitem__(key, value)

    def register(self, keys: Iterable[K]) -> Callable[[V], V]:
        """A decorator, which enters its function under each of these keys."""

        def enter(value: V) -> V:
            for key in keys:
                self[key] = value
            return value

        return enter
