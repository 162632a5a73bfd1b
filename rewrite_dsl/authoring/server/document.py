"""One file as an editor has it: what it declares, and what is wrong with it.

An edit mostly changes one rule, and a rule affects no other. So the findings of the others are
kept, and only moved to their new lines.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from rewrite_dsl.authoring.lint.impossible import never_firing
from rewrite_dsl.authoring.lint.unused import unused_in
from rewrite_dsl.authoring.reach import as_declared
from rewrite_dsl.diagnostics import Diagnostic, Position, Source
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import syntax
from rewrite_dsl.language.checker import check_definitions
from rewrite_dsl.language.loader import Loader
from rewrite_dsl.language.namespace import Module
from rewrite_dsl.language.parser import declaration_starts, parse_around_errors, parse_in_parts
from rewrite_dsl.language.rule_files import source_of
from rewrite_dsl.loading.built_in import built_in_targets, vocabulary
from rewrite_dsl.loading.ruleset import HostFunctions, RuleSet


class _Imports(Loader):
    """Reads each imported file once, and notes which they are."""

    def __init__(self, functions: HostFunctions | None, unsaved: Mapping[Path, str]) -> None:
        super().__init__(vocabulary(functions or {}, built_in_targets()))
        self._unsaved = unsaved
        self.states: dict[Path, object] = {}
        self.files: list[syntax.File] = []

    def _state(self, path: Path) -> object:
        return self._unsaved.get(path) or (path.is_file() and path.stat().st_mtime_ns)

    def is_stale(self) -> bool:
        return any(self._state(path) != state for path, state in self.states.items())

    def read(self, path: Path) -> Source:
        path = Path(os.path.abspath(path))
        self.states[path] = self._state(path)
        source = super().read(path)
        if path in self._unsaved:
            source = source_of(self._unsaved[path], source.name, path)
        self.files.append(parse_around_errors(source)[0])
        return source


class Document:
    def __init__(
        self, path: Path | None, functions: HostFunctions | None, unsaved: Mapping[Path, str]
    ) -> None:
        """`unsaved` has the text of each file that is open in the editor."""
        self.path, self._functions, self._unsaved = path, functions, unsaved
        self._imports = _Imports(functions, unsaved)
        self._trees: dict[str, object] = {}
        self._paths: list[str] = []  # that it imports
        self._context: object = None  # all that a rule can depend on
        self._findings: dict[str, list[tuple[int, Diagnostic]]] = {}  # by a rule's text
        self.source = Source("", "")
        self.file = syntax.File(self.source, ())
        self.diagnostics: list[Diagnostic] = []

    @property
    def imported(self) -> list[syntax.File]:
        return self._imports.files

    def update(self, text: str) -> None:
        name = self.path.name if self.path else "<text>"
        try:
            self.source = source_of(text, name, self.path)
            self.diagnostics = self._check()
        except RuleError as error:
            self.diagnostics = list(error.diagnostics)

    def _check(self) -> list[Diagnostic]:
        source = self.source
        self.file, faults, broken = parse_in_parts(source, self._trees)
        if len(faults) > 1:  # what was taken for the start of a declaration may lie inside one
            self.file, faults, broken = parse_around_errors(source)
        texts = self._texts()
        others = [item for item in self.file.declarations if not _is_rule(item)]
        context = [texts[item.position.line] for item in others], broken
        if self._imports.is_stale() or context != self._context:
            self._findings = {}
        paths = [item.path for item in others if isinstance(item, syntax.Import)]
        if self._imports.is_stale() or paths != self._paths:
            self._imports = _Imports(self._functions, self._unsaved)
        self._context, self._paths = context, paths
        module = self._imports.imports_of(self.file, faults, broken)
        faults += self._faults_in_imports()
        rules = [
            d for d in self.file.declarations if isinstance(d, syntax.Definition) and _is_rule(d)
        ]
        names = [item.name for item in rules]
        kept = [
            r
            for r in rules
            if texts[r.position.line] in self._findings and names.count(r.name) == 1
        ]
        new = [rule for rule in rules if not any(rule is other for other in kept)]
        found = self._checked([*others, *new], module)
        self._remember(new, found, texts)
        for rule in kept:
            for offset, old in self._findings[texts[rule.position.line]]:
                at = Position(source, rule.position.line + offset, old.position.column)
                found.append(dataclasses.replace(old, position=at))
        if not broken:  # what does not parse may be the use of a name
            found += (Diagnostic(d.position, d.message, "warning") for d in unused_in([self.file]))
        return list(dict.fromkeys(self._in_this_file(fault) for fault in faults + found))

    def _texts(self) -> dict[int, str]:
        """By line, the text from there to the next declaration."""
        lines = self.source.lines
        starts = {item.position.line for item in self.file.declarations}
        starts |= {
            self.source.text.count("\n", 0, at) + 1 for at in declaration_starts(self.source)
        }
        ordered = sorted(starts)
        pairs = zip(ordered, [*ordered[1:], len(lines) + 1], strict=False)
        return {start: "\n".join(lines[start - 1 : end - 1]) for start, end in pairs}

    def _checked(self, items: list[syntax.Declaration], module: Module) -> list[Diagnostic]:
        checkable = [item for item in items if not isinstance(item, syntax.Import)]
        found = check_definitions(checkable, module, self._imports.vocabulary)
        for members in as_declared(module.rules):
            found += (Diagnostic(d.position, d.message, "warning") for d in never_firing(members))
        return found

    def _remember(
        self, rules: list[syntax.Definition], found: list[Diagnostic], texts: dict[int, str]
    ) -> None:
        """Caches the findings by rule, unless one of them cannot be put down to a single rule."""
        spans = {r.position.line: texts[r.position.line].count("\n") for r in rules}
        own: dict[int, list[tuple[int, Diagnostic]]] = {line: [] for line in spans}
        for fault in found:
            at = fault.position
            line = next(
                (first for first, more in spans.items() if 0 <= at.line - first <= more), None
            )
            if line is None or at.source is not self.source or "already defined" in fault.message:
                return
            own[line].append((at.line - line, fault))
        current = {text: self._findings[text] for text in texts.values() if text in self._findings}
        self._findings = current | {texts[line]: faults for line, faults in own.items()}

    def _faults_in_imports(self) -> list[Diagnostic]:
        try:
            self._imports.raise_errors()
        except RuleError as error:
            return list(error.diagnostics[:1])
        return []

    def _in_this_file(self, fault: Diagnostic) -> Diagnostic:
        """A fault in an imported file shows at the first import."""
        if fault.position.source is self.source:
            return fault
        first = next((d for d in self.file.declarations if isinstance(d, syntax.Import)), None)
        at = first.position if first else Position(self.source, 1, 1)
        return Diagnostic(at, f"{fault.position}: {fault.message}", fault.severity)

    def rules_called(self, name: str) -> RuleSet:
        """As the text stands now. Raises `RuleError`."""
        loader = _Imports(self._functions, self._unsaved)
        module = loader.load(self.source)
        loader.raise_errors()
        rules = tuple(rule for rule in module.rules if rule.declared_name == name)
        return RuleSet(rules, (), (module.declarations(),))


def _is_rule(item: syntax.Declaration) -> bool:
    return isinstance(item, syntax.Definition) and item.keyword == "rule"
