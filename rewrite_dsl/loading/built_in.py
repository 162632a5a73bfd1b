"""The checked rules of the built-in files, from the cache where it has them."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from rewrite_dsl import cache, diagnostics, language
from rewrite_dsl.evaluation import functions
from rewrite_dsl.language.checked import Declarations, Rule, TargetDeclaration
from rewrite_dsl.language.vocabulary import PRELUDE, SPECIAL_FORMS, Function, Vocabulary
from rewrite_dsl.loading import dormant
from rewrite_dsl.operators import schemas
from rewrite_dsl.resources import GRAMMAR_FOLDER, RULES_FOLDER

TARGETS_FILE = RULES_FOLDER / "targets.rules"
MEASURED_FILE = RULES_FOLDER / "costs.rules"
Contents = tuple[Sequence[Rule], Declarations]

FUNCTIONS: dict[str, Function] = {**functions.PRIMITIVES, **SPECIAL_FORMS, **PRELUDE}
_loaded: dict[Path, Contents] = {}


def vocabulary(
    host_functions: Mapping[str, Callable[..., Any]],
    targets: Collection[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> Vocabulary:
    names = schemas.signature, schemas.operator_names, FUNCTIONS, dict(host_functions)
    return Vocabulary(*names, schemas.opset_limit, targets, settings or {})


def built_in_contents(paths: Sequence[Path]) -> dict[Path, Contents]:
    found = {path: known for path in paths if (known := _loaded.get(path) or _recall(path))}
    if missing := [path for path in paths if path not in found]:
        from rewrite_dsl.language.loader import Loader

        loader = Loader(vocabulary({}))
        modules = {path: loader.load_file(path) for path in missing}
        loader.raise_errors()
        made_from = _fingerprint()  # anew, as a file may have changed since the process began
        for path, module in modules.items():
            found[path] = module.rules, module.declarations()
            entry = list(map(dormant.packed, module.rules)), found[path][1]
            cache.write(_name(path), made_from, pickle.dumps(entry, pickle.HIGHEST_PROTOCOL))
    _loaded.update(found)
    return found


@functools.cache
def built_in_targets(path: Path = TARGETS_FILE) -> dict[str, TargetDeclaration]:
    _, declarations = built_in_contents([path])[path]
    return {target.name: target for target in declarations.targets}


def _recall(path: Path) -> Contents | None:
    data = cache.read(_name(path), _first_fingerprint())
    return None if data is None else pickle.loads(data)


def _name(path: Path) -> str:
    return path.relative_to(RULES_FOLDER).as_posix()


def _fingerprint() -> bytes:
    """Checked rules depend on any built-in file, on the checker and on the schemas."""
    checker = sorted(Path(language.__file__).parent.glob("*.py"))
    operators = [Path(schemas.__file__), schemas.RUNTIME_TABLE]
    files = [
        *sorted(RULES_FOLDER.rglob("*.rules")),
        GRAMMAR_FOLDER / "rules.lark",
        *checker,
        *operators,
    ]
    files += [Path(diagnostics.__file__), Path(functions.__file__), Path(dormant.__file__)]
    return cache.fingerprint(files, onnx.__version__)


_first_fingerprint = functools.cache(_fingerprint)
