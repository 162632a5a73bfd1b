"""Finding rule files, and following their imports."""

from __future__ import annotations

import os
from pathlib import Path

from rewrite_dsl.diagnostics import Diagnostic, Source, suggestion
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import limits, privacy, syntax
from rewrite_dsl.language.checker import check_definitions
from rewrite_dsl.language.namespace import Module
from rewrite_dsl.language.parser import parse_around_errors
from rewrite_dsl.language.rule_files import builtin_file, builtin_files, in_pack, read_source
from rewrite_dsl.language.vocabulary import Vocabulary
from rewrite_dsl.resources import RULES_FOLDER


class Loader:
    """Checks each file once, and gathers the errors of all."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._modules: dict[str, Module] = {}
        self._importing: list[Source] = []
        self._faults: list[Diagnostic] = []

    def load_file(self, path: Path) -> Module:
        key = os.path.realpath(path)
        if key not in self._modules:
            try:
                self._modules[key] = self.load(self.read(path))
            except RuleError as error:
                self._faults += error.diagnostics
                self._modules[key] = Module(incomplete=True)
        return self._modules[key]

    def read(self, path: Path) -> Source:
        return read_source(path)

    def imports_of(self, file: syntax.File, faults: list[Diagnostic], broken: set[str]) -> Module:
        # A broken part that has no name may have been an import.
        module = Module(broken=set(broken), incomplete="" in broken)
        self._importing.append(file.source)
        for item in file.declarations:
            if isinstance(item, syntax.Import):
                module.include(self._import(item, faults))
        self._importing.pop()
        return module

    def load(self, source: Source) -> Module:
        file, faults, broken = parse_around_errors(source)
        module = self.imports_of(file, faults, broken)
        definitions = [item for item in file.declarations if not isinstance(item, syntax.Import)]
        faults += check_definitions(definitions, module, self.vocabulary)
        self._faults += sorted(faults, key=lambda f: (f.position.line, f.position.column))
        return module

    def raise_errors(self) -> None:
        if self._faults:
            # A fault in a pattern comes up once for each use.
            raise RuleError(list(dict.fromkeys(self._faults)))

    def _import(self, item: syntax.Import, faults: list[Diagnostic]) -> Module:
        try:
            path = imported_path(item)
        except RuleError as error:
            faults.append(Diagnostic(item.position, error.diagnostics[0].message))
            return Module(incomplete=True)
        active = [s for s in self._importing if s.path and s.path.exists() and os.path.isfile(path)]
        cycle = [i for i, s in enumerate(active) if s.path and s.path.samefile(path)]
        if not os.path.isfile(path):
            hint = suggestion(item.path, [file.name for file in builtin_files()])
            message = f"cannot import `{item.path}`: no such file beside this one or built in{hint}"
        elif cycle:
            names = [source.name for source in active[cycle[0] :]]
            message = f"circular import: {' -> '.join([*names, names[0]])}"
        elif len(self._importing) > limits.IMPORT_DEPTH:
            message = f"imports are nested deeper than the limit of {limits.IMPORT_DEPTH}"
        elif privacy.is_shipped(path) and not privacy.is_shipped(item.position.source.path):
            return self.load_file(path).public_part(item.path)
        else:
            return self.load_file(path)
        faults.append(Diagnostic(item.position, message))
        return Module(incomplete=True)


def imported_path(item: syntax.Import) -> Path:
    importer = item.position.source
    beside = (importer.path.parent if importer.path else Path()) / item.path
    if importer.path and importer.path.is_relative_to(RULES_FOLDER):
        beside = Path(os.path.normpath(beside))  # its name and group are read from the path
    # A file that shares a built-in's name can still import it.
    exists = os.path.isfile(beside)
    itself = exists and importer.path and importer.path.exists() and beside.samefile(importer.path)
    if exists and not itself:
        return beside
    return builtin_file(item.path) or in_pack(item.path) or beside
