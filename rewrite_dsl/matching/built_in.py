"""The checked rules of the built-in files, from the cache where it has them."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from pathlib import Path

import onnx

from rewrite_dsl import diagnostics
from rewrite_dsl.language import cache
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.language.rule_files import builtin_files
from rewrite_dsl.operators import schemas
from rewrite_dsl.resources import GRAMMAR_FOLDER, RULES_FOLDER

# By file: what its rules were made from, and the rules.
_loaded: dict[Path, tuple[bytes, Sequence[Rule]]] = {}


def built_in_rules(paths: Sequence[Path]) -> dict[Path, Sequence[Rule]]:
    made_from = _fingerprint() if paths else b""
    found = {path: rules for path in paths if (rules := _recall(path, made_from)) is not None}
    if missing := [path for path in paths if path not in found]:
        from rewrite_dsl.language.loader import Loader

        loader = Loader(schemas.vocabulary({}))
        checked = {path: loader.load_file(path).rules for path in missing}
        loader.raise_errors()
        for path, rules in checked.items():
            cache.write(_name(path), made_from, pickle.dumps(rules, pickle.HIGHEST_PROTOCOL))
        found |= checked
    _loaded.update({path: (made_from, rules) for path, rules in found.items()})
    return found


def _recall(path: Path, made_from: bytes) -> Sequence[Rule] | None:
    known, rules = _loaded.get(path, (None, ()))
    if known == made_from:
        return rules
    data = cache.read(_name(path), made_from)
    return None if data is None else pickle.loads(data)


def _name(path: Path) -> str:
    return path.relative_to(RULES_FOLDER).as_posix()


def _fingerprint() -> bytes:
    """Checked rules depend on any built-in file, on the checker and on the schemas."""
    checker = sorted(Path(cache.__file__).parent.glob("*.py"))
    operators = [Path(schemas.__file__), schemas.RUNTIME_TABLE]
    files = [*builtin_files(), GRAMMAR_FOLDER / "rules.lark", *checker, *operators]
    files.append(Path(diagnostics.__file__))
    return cache.fingerprint(files, onnx.__version__)
