"""A set of checked rules, ready to use on any number of models."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from rewrite_dsl.diagnostics import Position, suggestion
from rewrite_dsl.errors import RewriteError, UsageError
from rewrite_dsl.language.checked import Declarations, Meaning, Operator, Rule, TargetDeclaration
from rewrite_dsl.language.rule_files import (
    builtin_files,
    builtin_names,
    group_names,
    rule_files,
    source_of,
)
from rewrite_dsl.loading.built_in import (
    TARGETS_FILE,
    built_in_contents,
    built_in_targets,
    vocabulary,
)
from rewrite_dsl.operators import schemas
from rewrite_dsl.resources import RULES_FOLDER

if TYPE_CHECKING:
    from rewrite_dsl.language.loader import Loader

HostFunctions = Mapping[str, Callable[..., Any]]
Settings = Mapping[str, float | str | Sequence[Any]]

# What the engine does besides rules. These belong to the set `default`.
PASSES = {
    "FoldConstants": "Computes a node whose inputs are all constant, unless the result is large.",
    "FoldShapes": "Turns known dimensions, and Reshape targets that allow it, into constants.",
    "FoldLongLists": "Simplifies long sequences and nested Concats in one step.",
    "MergeDuplicates": "Keeps one of several equal nodes, constants or shape computations.",
    "InlineBranches": "Replaces an If whose condition is constant with the branch that it takes.",
    "InlineFunctions": "Inlines a model's function where a rule then fires, or one node is left.",
    "InlineDefinitions": "Writes out an unsupported node that no rule lowers, by its definition.",
    "EvenRanks": "Gives a product's operands one rank, where onnxruntime could break it otherwise.",
    "RemoveUnused": "Removes nodes and initializers that no output depends on.",
}


@dataclass(frozen=True)
class RuleSet:
    """Rules and engine passes. It is immutable, so threads can share it, and it can be pickled."""

    rules: tuple[Rule, ...] = ()
    passes: tuple[str, ...] = ()
    declarations: tuple[Declarations, ...] = ()  # of the files, which may hold no rule

    @cached_property
    def operators(self) -> dict[str, Operator]:
        """The operators that its files declare, by name."""
        return {op.name: op for item in self._declared() for op in item.operators}

    @cached_property
    def meanings(self) -> dict[str, Meaning]:
        return {meaning.name: meaning for item in self._declared() for meaning in item.meanings}

    @cached_property
    def targets(self) -> tuple[TargetDeclaration, ...]:
        return tuple(dict.fromkeys(target for item in self._declared() for target in item.targets))

    def _declared(self) -> Iterable[Declarations]:
        return dict.fromkeys([*self.declarations, *(rule.declarations for rule in self.rules)])

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def __repr__(self) -> str:
        return f"<RuleSet of {len(self.rules)} rules and {len(self.passes)} passes>"

    def __add__(self, other: RuleSet) -> RuleSet:
        rules: dict[object, Rule] = {}
        for rule in self.rules + other.rules:  # one that is in both keeps the first's settings
            rules.setdefault(
                (rule.position, rule.name) if rule.position.source.path else rule, rule
            )
        passes = tuple(dict.fromkeys(self.passes + other.passes))
        return RuleSet(tuple(rules.values()), passes, self.declarations + other.declarations)

    def only(self, *names: str) -> RuleSet:
        """Just these rules, files, groups or passes."""
        return self._keeping(names, wanted=True)

    def without(self, *names: str) -> RuleSet:
        """All but these rules, files, groups or passes."""
        return self._keeping(names, wanted=False)

    def _among(self, other: RuleSet) -> RuleSet:
        """Its rules and passes that `other` has too, with all that `other` declares."""
        kept = {(rule.position, rule.name) for rule in other}
        rules = tuple(rule for rule in self.rules if (rule.position, rule.name) in kept)
        passes = tuple(name for name in self.passes if name in other.passes)
        return RuleSet(rules, passes, tuple(other._declared()))

    def _keeping(self, names: Iterable[str], *, wanted: bool) -> RuleSet:
        named: set[Rule | str] = set()
        for name in names:
            found: list[Rule | str] = [rule for rule in self.rules if _is_called(rule, name)]
            found += [name] if name in self.passes else []
            found = found or [*_loaded_by(name, self.rules)]
            if not found:
                known = [other for rule in self.rules for other in _names_of(rule)]
                hint = suggestion(name, [*known, *self.passes])
                raise UsageError(f"no loaded rule, file, group or pass is called `{name}`{hint}")
            named.update(found)
        return RuleSet(
            tuple(rule for rule in self.rules if (rule in named) == wanted),
            tuple(name for name in self.passes if (name in named) == wanted),
            tuple(self._declared()),
        )


def is_built_in(position: Position) -> bool:
    path = position.source.path
    return path is not None and path.is_relative_to(RULES_FOLDER)


def _names_of(rule: Rule) -> list[str]:
    """Its own, and those of its family, its file and its file's group."""
    source = rule.position.source
    file = PurePath(source.name)
    names = [rule.name, rule.declared_name, file.name, file.stem]
    if source.path and is_built_in(rule.position):
        whole_set = source.path.relative_to(RULES_FOLDER).parts[0]
        return [*names, *builtin_names(source.path), *group_names(source.path), whole_set]
    return [*names, source.name, source.name.removesuffix(".rules")]


def _is_called(rule: Rule, name: str) -> bool:
    source = rule.position.source
    if name in _names_of(rule):
        return True
    return source.path is not None and os.path.realpath(name) == os.path.realpath(source.path)


def _loaded_by(name: str, rules: Iterable[Rule]) -> list[Rule]:
    """Those from the files that this name would load, as a pack's or a folder's does."""
    try:
        files = set(map(os.path.realpath, rule_files(name))) if name else set()
    except RewriteError:
        return []
    paths = {rule: rule.position.source.path for rule in rules}
    return [rule for rule, path in paths.items() if path and os.path.realpath(path) in files]


def load_rules(
    *sources: str | os.PathLike[str],
    functions: HostFunctions | None = None,
    settings: Settings | None = None,
) -> RuleSet:
    """Load files, folders, packs, and built-in sets and groups. Naming one twice is harmless.

    `functions` are pure Python functions that the rules may call by these names.
    `settings` gives other values to the settings of these names.
    """
    return load_sets([sources], functions, settings)[0]


def load_sets(
    groups: Iterable[Sequence[str | os.PathLike[str]]],
    functions: HostFunctions | None,
    settings: Settings | None,
) -> list[RuleSet]:
    """A set for each group of sources. It is enough that one of them has a setting."""
    sets = [_load(sources, functions, settings or {}) for sources in groups]
    _check_settings(settings or {}, [item for rules in sets for item in rules.declarations])
    return sets


def _load(
    sources: Sequence[str | os.PathLike[str]], functions: HostFunctions | None, settings: Settings
) -> RuleSet:
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            raise UsageError(f"load_rules takes paths and set names, not {type(source).__name__}")
    files: dict[str, Path] = {}
    for source in sources:
        for path in rule_files(source):
            files.setdefault(os.path.realpath(path), path)
    paths = list(files.values())
    shipped = {*builtin_files(), TARGETS_FILE}
    cached = built_in_contents([path for path in paths if path in shipped])
    # The cache holds the files as they are written, so one with a changed setting is read anew.
    found = {path: item for path, item in cached.items() if item[1].settings.isdisjoint(settings)}
    if functions or len(found) < len(paths):
        loader = _loader(functions, settings)
        modules = {path: loader.load_file(path) for path in paths if path not in found}
        loader.raise_errors()
        found |= {path: (module.rules, module.declarations()) for path, module in modules.items()}
    rules = tuple(rule for path in paths for rule in found[path][0])
    passes = tuple(PASSES) if "default" in sources else ()
    return RuleSet(rules, passes, tuple(found[path][1] for path in paths))


def _check_settings(settings: Settings, files: Iterable[Declarations]) -> None:
    known = sorted({name for file in files for name in file.settings})
    for name in settings:
        if name not in known:
            hint = suggestion(str(name), known) or f"; there are {', '.join(known) or 'none'}"
            raise UsageError(f"no loaded file has a setting `{name}`{hint}")


def parse_rules(
    text: str,
    *,
    name: str = "<text>",
    functions: HostFunctions | None = None,
    settings: Settings | None = None,
) -> RuleSet:
    """Load rules from text. `name` stands for the file in messages and reports."""
    if not isinstance(text, str):
        raise UsageError(f"parse_rules takes rule text, not {type(text).__name__}")
    loader = _loader(functions, settings or {})
    module = loader.load(source_of(text, name))
    loader.raise_errors()
    _check_settings(settings or {}, [module.declarations()])
    return RuleSet(tuple(module.rules), (), (module.declarations(),))


def _loader(functions: HostFunctions | None, settings: Settings) -> Loader:
    from rewrite_dsl.language.loader import Loader  # cached rules need no parser or checker

    if not isinstance(settings, Mapping):
        raise UsageError(f"settings is a mapping of names to values, not {type(settings).__name__}")
    for name, function in (functions or {}).items():
        if not (isinstance(name, str) and name.isidentifier() and callable(function)):
            raise UsageError(f"host function {name!r} needs a plain name and a callable")
        if schemas.signature(name):
            raise UsageError(f"host function `{name}` would hide the ONNX operator of that name")
    return Loader(vocabulary(functions or {}, built_in_targets(), settings))
