"""A set of checked rules, ready to use on any number of models."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.language.rule_files import builtin_files, rule_files, source_of
from rewrite_dsl.matching.built_in import built_in_rules
from rewrite_dsl.operators import schemas

if TYPE_CHECKING:
    from rewrite_dsl.language.loader import Loader

HostFunctions = Mapping[str, Callable[..., Any]]

# What the engine does besides rules. These belong to the set `default`.
PASSES = {
    "FoldConstants": "Computes a node whose inputs are all constant, unless the result is large.",
    "FoldShapes": "Turns known dimensions, and Reshape targets that allow it, into constants.",
    "MergeDuplicates": "Keeps one of several equal nodes, constants or shape computations.",
    "InlineBranches": "Replaces an If whose condition is constant with the branch that it takes.",
    "RemoveUnused": "Removes nodes and initializers that no output depends on.",
}


@dataclass(frozen=True)
class RuleSet:
    """Rules and engine passes. It is immutable, so threads can share it, and it can be pickled."""

    rules: tuple[Rule, ...] = ()
    passes: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def __repr__(self) -> str:
        return f"<RuleSet of {len(self.rules)} rules and {len(self.passes)} passes>"

    def __add__(self, other: RuleSet) -> RuleSet:
        both = self.rules + other.rules
        rules = {rule.position if rule.position.source.path else rule: rule for rule in both}
        return RuleSet(tuple(rules.values()), tuple(dict.fromkeys(self.passes + other.passes)))

    def only(self, *names: str) -> RuleSet:
        """Just these rules, files of rules or passes."""
        return self._keeping(names, wanted=True)

    def without(self, *names: str) -> RuleSet:
        """All but these rules, files of rules or passes."""
        return self._keeping(names, wanted=False)

    def _keeping(self, names: Iterable[str], *, wanted: bool) -> RuleSet:
        named: set[Rule | str] = set()
        for name in names:
            found: list[Rule | str] = [rule for rule in self.rules if _is_called(rule, name)]
            found += [name] if name in self.passes else []
            if not found:
                files = [PurePath(rule.position.source.name).name for rule in self.rules]
                hint = suggestion(name, [*files, *(rule.name for rule in self.rules), *self.passes])
                raise UsageError(f"no loaded rule, file of rules or pass is called `{name}`{hint}")
            named.update(found)
        return RuleSet(
            tuple(rule for rule in self.rules if (rule in named) == wanted),
            tuple(name for name in self.passes if (name in named) == wanted),
        )


def _is_called(rule: Rule, name: str) -> bool:
    source = rule.position.source
    file = PurePath(source.name)
    if name in (rule.name, source.name, file.name, file.stem, source.name.removesuffix(".rules")):
        return True
    return source.path is not None and os.path.realpath(name) == os.path.realpath(source.path)


def load_rules(*sources: str | os.PathLike[str], functions: HostFunctions | None = None) -> RuleSet:
    """Load files, folders and built-in sets. Naming one twice is harmless.

    `functions` are pure Python functions that the rules may call by these names.
    """
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            raise UsageError(f"load_rules takes paths and set names, not {type(source).__name__}")
    files: dict[str, Path] = {}
    for source in sources:
        for path in rule_files(source):
            files.setdefault(os.path.realpath(path), path)
    paths = list(files.values())
    shipped = set(builtin_files())
    found = built_in_rules([path for path in paths if path in shipped])
    if functions or len(found) < len(paths):
        found |= _checked([path for path in paths if path not in found], functions)
    rules = tuple(rule for path in paths for rule in found[path])
    return RuleSet(rules, tuple(PASSES) if "default" in sources else ())


def _checked(paths: list[Path], functions: HostFunctions | None) -> dict[Path, Sequence[Rule]]:
    loader = _loader(functions)
    found: dict[Path, Sequence[Rule]] = {path: loader.load_file(path).rules for path in paths}
    loader.raise_errors()
    return found


def parse_rules(
    text: str, *, name: str = "<text>", functions: HostFunctions | None = None
) -> RuleSet:
    """Load rules from text. `name` stands for the file in messages and reports."""
    if not isinstance(text, str):
        raise UsageError(f"parse_rules takes rule text, not {type(text).__name__}")
    loader = _loader(functions)
    module = loader.load(source_of(text, name))
    loader.raise_errors()
    return RuleSet(tuple(module.rules))


def _loader(functions: HostFunctions | None) -> Loader:
    from rewrite_dsl.language.loader import Loader  # cached rules need no parser or checker

    for name, function in (functions or {}).items():
        if not (isinstance(name, str) and name.isidentifier() and callable(function)):
            raise UsageError(f"host function {name!r} needs a plain name and a callable")
        if schemas.signature(name):
            raise UsageError(f"host function `{name}` would hide the ONNX operator of that name")
    return Loader(schemas.vocabulary(functions or {}))
