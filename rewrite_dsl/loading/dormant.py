"""Rules as the cache holds them. A run tries few, so each is unpacked when it is first read."""

from __future__ import annotations

import dataclasses
import io
import pickle
import zlib
from typing import Any

from rewrite_dsl.diagnostics import Source
from rewrite_dsl.language.checked import Operator, Rule
from rewrite_dsl.language.entrances import Entrances, entrances_of

# What is read of every rule, to make sets of them and to index them.
_AWAKE = ("position", "name", "declared_name", "stage", "size", "declarations")
_PACKED = [field.name for field in dataclasses.fields(Rule) if field.name not in _AWAKE]


class _Packer(pickle.Pickler):
    """What a file's rules have in common is left out, and stays one object."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.common: dict[int, Source | Operator] = {}

    def persistent_id(self, item: Any) -> int | None:
        if not isinstance(item, Source | Operator):
            return None
        self.common[id(item)] = item
        return id(item)


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, common: dict[int, Source | Operator]) -> None:
        super().__init__(io.BytesIO(zlib.decompress(packed)))
        self._common = common

    def persistent_load(self, key: int) -> Source | Operator:
        return self._common[key]


class _PackedField:
    """Python asks it only until the rule has a value of its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, rule: Rule, owner: type) -> Any:
        state = vars(rule)
        # If two threads unpack it at once, both must go on with the same variables.
        state.update(state.setdefault("_unpacked", _Unpacker(*state["_packed"]).load()))
        return state[self._name]


class _DormantRule(Rule):
    pass


for _name in _PACKED:
    setattr(_DormantRule, _name, _PackedField(_name))


def packed(rule: Rule) -> Rule:
    packer = _Packer(file := io.BytesIO())
    packer.dump({name: getattr(rule, name) for name in _PACKED})
    dormant = object.__new__(_DormantRule)
    vars(dormant).update(
        {name: getattr(rule, name) for name in _AWAKE},
        _packed=(zlib.compress(file.getvalue(), 1), packer.common),
        _entrances=entrances_of(rule),
    )
    return dormant


def entrances(rule: Rule) -> Entrances:
    """Without unpacking it."""
    return vars(rule).get("_entrances") or entrances_of(rule)
