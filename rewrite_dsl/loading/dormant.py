"""Rules as the cache holds them. A run tries few, so each is unpacked when it is first read.

Most of those are given up at a glance at their pattern, which is therefore packed apart.
"""

from __future__ import annotations

import dataclasses
import io
import pickle
import zlib
from typing import Any

from rewrite_dsl.diagnostics import Source
from rewrite_dsl.language.checked import Operator, Rule, Variable
from rewrite_dsl.language.entrances import Entrances, entrances_of

# What is read of every rule, to make sets of them and to index them.
_AWAKE = ("position", "name", "declared_name", "stage", "size", "declarations")
_PATTERN = ("roots", "repeat")
_REST = [field.name for field in dataclasses.fields(Rule) if field.name not in _AWAKE + _PATTERN]

_Common = dict[int, object]  # what several packs refer to, and must stay one object


class _Packer(pickle.Pickler):
    def __init__(self, common: _Common) -> None:
        self._file, self._common = io.BytesIO(), common
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self.variables: _Common = {}

    def pack(self, item: object) -> bytes:
        self.dump(item)
        return zlib.compress(self._file.getvalue(), 1)

    def persistent_id(self, item: Any) -> int | None:
        if isinstance(item, Source | Operator):
            self._common[id(item)] = item
        elif isinstance(item, Variable):
            self.variables[id(item)] = item
        return id(item) if id(item) in self._common else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, pack: bytes, common: _Common) -> None:
        super().__init__(io.BytesIO(zlib.decompress(pack)))
        self.persistent_load = common.__getitem__  # type: ignore[method-assign]


class _PackedField:
    """Python asks it only until the rule has a value of its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, rule: Rule, owner: type) -> Any:
        state = vars(rule)
        pattern, rest, common = state["_packs"]
        # If two threads unpack at once, both must go on with the same objects.
        if "_pattern" not in state:
            state.setdefault("_pattern", _Unpacker(pattern, common).load())
        fields, variables = state["_pattern"]
        if self._name not in fields:
            fields = state.setdefault("_rest", _Unpacker(rest, common | variables).load())
        state.update(fields)
        return fields[self._name]


class _DormantRule(Rule):
    pass


for _name in (*_PATTERN, *_REST):
    setattr(_DormantRule, _name, _PackedField(_name))


def packed(rule: Rule) -> Rule:
    awake, pattern, rest = (
        {name: getattr(rule, name) for name in names} for names in (_AWAKE, _PATTERN, _REST)
    )
    common: _Common = {}
    scout = _Packer(common)
    scout.pack(pattern)
    first = _Packer(common).pack((pattern, scout.variables))
    second = _Packer(both := common | scout.variables).pack(rest)
    common |= {key: item for key, item in both.items() if key not in scout.variables}
    dormant = object.__new__(_DormantRule)
    vars(dormant).update(awake, _packs=(first, second, common), _entrances=entrances_of(rule))
    return dormant


def entrances(rule: Rule) -> Entrances:
    """Without unpacking it."""
    return vars(rule).get("_entrances") or entrances_of(rule)
