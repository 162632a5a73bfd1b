"""The TextMate grammar knows exactly the words and symbols that the language does."""

import json
import re

import pytest

from rewrite_dsl.language import vocabulary
from rewrite_dsl.language.declarations import _KINDS
from rewrite_dsl.language.parser import lark_parser
from rewrite_dsl.loading.built_in import FUNCTIONS
from rewrite_dsl.resources import GRAMMAR_FOLDER, RULES_FOLDER

GRAMMAR = json.loads((GRAMMAR_FOLDER / "rules.tmLanguage.json").read_text("utf-8"))
RULES = {
    entry["include"][1:]: GRAMMAR["repository"][entry["include"][1:]]
    for entry in GRAMMAR["patterns"]
}
MATCHERS = [
    (name, re.compile(part["match"]))
    for name, rule in RULES.items()
    for part in rule.get("patterns", [rule])
]
LITERALS = {t.pattern.value for t in lark_parser().terminals if t.pattern.type == "str"}
EXPRESSIONS = {t.name: t.pattern.value for t in lark_parser().terminals if t.pattern.type == "re"}


def highlight(line):
    """As TextMate does: the earliest match wins, and of those the first listed."""
    found, at = [], 0
    while matches := [(m, name) for name, pattern in MATCHERS if (m := pattern.search(line, at))]:
        match, name = min(matches, key=lambda pair: pair[0].start())
        assert not line[at : match.start()].strip(), f"not highlighted in {line!r}"
        found.append((match[0].strip(), name))
        at = match.end()
    assert not line[at:].strip(), f"not highlighted in {line!r}"
    return found


def words(*rules):
    lists = (re.search(r"\\b\(\?:([\w|]+)\)\\b", RULES[rule]["match"])[1] for rule in rules)
    return {word for listed in lists for word in listed.split("|")}


def test_every_rule_is_in_use():
    assert RULES.keys() == GRAMMAR["repository"].keys()


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (("declaration", "clause", "word-operator"), {w for w in LITERALS if w.isidentifier()}),
        (("type",), {*vocabulary.DTYPES, *vocabulary.DTYPE_CLASSES}),
        (("constant",), vocabulary.CONSTANTS.keys() - vocabulary.DTYPES.keys()),
        (("function",), set(FUNCTIONS)),
        (("kind",), set(_KINDS)),
    ],
    ids=["keywords", "types", "constants", "functions", "kinds"],
)
def test_words_are_the_languages(rules, expected):
    assert words(*rules) == expected
    for word in expected:
        text, rule = highlight(f"{word}(" if "function" in rules else word)[0]
        assert text == word and rule in rules
        assert highlight(f"{word}_x") == [(f"{word}_x", "name")]


def test_symbols_are_the_languages():
    alphabet = [chr(code) for code in range(33, 127) if not re.match(r"[\w#]", chr(code))]
    pairs = [a + b for a in alphabet for b in alphabet]
    candidates = {*alphabet, *pairs, *(a + pair for a in alphabet for pair in pairs)}
    symbols = {text for text in LITERALS if not text.isidentifier()}
    patterns = [p for name, p in MATCHERS if name in ("operator", "punctuation", "wildcard")]
    assert {c for c in candidates | symbols if any(p.fullmatch(c) for p in patterns)} == symbols
    for symbol in symbols:
        assert [text for text, _ in highlight(symbol)] == [symbol]


def test_numbers_strings_names_and_comments_are_the_languages():
    rules = {"NUMBER": "number", "STRING": "string", "NAME": "name", "COMMENT": "comment"}
    assert {name for name in EXPRESSIONS if not name.startswith("__IGNORE")} == rules.keys()
    for terminal, rule in rules.items():
        ours = "|".join(pattern.pattern for name, pattern in MATCHERS if name == rule)
        plain = ours.replace("(?:", "(").removeprefix(r"\b").replace("#.*", r"#[^\n]*")
        assert plain == EXPRESSIONS[terminal].replace("\n", r"\n")


def test_a_name_is_highlighted_by_its_place():
    line = 'op a.Cap(rank, s: attr) = a.min(shared(rank), shape=rank(s) == 1e-5, m="#") # if'
    assert [pair for pair in highlight(line) if pair[1] not in ("punctuation", "operator")] == [
        ("op a.Cap", "definition"),
        ("rank", "name"),
        ("s", "name"),
        ("attr", "kind"),
        ("a.min", "call"),
        ("shared", "pattern-function"),
        ("rank", "name"),
        ("shape", "attribute"),
        ("rank", "function"),
        ("s", "name"),
        ("1e-5", "number"),
        ("m", "attribute"),
        ('"#"', "string"),
        ("# if", "comment"),
    ]


def test_target_is_a_keyword_unless_it_is_called():
    kinds = [kind for text, kind in highlight("target t { target(x, s) }") if text == "target"]
    assert kinds == ["declaration", "function"]


def test_all_of_the_built_in_rules_is_highlighted():
    for path in RULES_FOLDER.rglob("*.rules"):
        for line in path.read_text("utf-8").splitlines():
            assert bool(highlight(line)) == bool(line.strip())
