"""Where the grammar and the built-in rules are, in a wheel and in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent

GRAMMAR_FOLDER = _ROOT / "grammar"
RULES_FOLDER = _ROOT / "rules"
MEANINGS_FOLDER = RULES_FOLDER / "meanings"
