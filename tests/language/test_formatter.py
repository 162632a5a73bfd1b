import dataclasses
import random
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import syntax
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.language.parser import parse
from rewrite_dsl.language.rule_files import read_source, source_of
from rewrite_dsl.language.uses import documentation

SOUND = sorted((Path(__file__).parents[3] / "shared/rules/sound").glob("*.rules"))
A, B, C = "a" * 40, "b" * 40, "c" * 40


def fmt(text):
    return format_source(source_of(text, "test"))


CASES = {
    "spacing": (
        "rule  R ( x:const float32 [ N,*b ],y ?:const[...]=-1,** k ){let a,b:[N]=f(x,k = 1,*y,)\n"
        "match a . B(x)[1 : ]**2|( x ) where not x not  in[1,2,]}",
        """\
rule R(x: const float32[N, *b], y?: const [...] = -1, **k) {
  let a, b: [N] = f(x, k=1, *y)
  match a.B(x)[1:] ** 2 | (x)
  where not x not in [1, 2]
}
""",
    ),
    "joins what fits": ("pattern p(\n  x,\n) =\n  x\n  | y", "pattern p(x) = x | y\n"),
    "parameters": (
        f"op d.O({A}, {B}, {C}) = x",
        f"op d.O(\n  {A},\n  {B},\n  {C},\n) = x\n",
    ),
    "alternatives": (
        f"pattern p() = {A} | {B} | {C}",
        f"pattern p() =\n  {A}\n  | {B}\n  | {C}\n",
    ),
    "loosest operator first": (
        f"rule R() {{ where {A} > 0 and ({B} or x) and {C} + 1 }}",
        f"rule R() {{\n  where {A} > 0\n    and ({B} or x)\n    and {C} + 1\n}}\n",
    ),
    "arguments together": (
        f"rule R() {{ match {C}({A}, {B}) }}",
        f"rule R() {{\n  match {C}(\n    {A}, {B},\n  )\n}}\n",
    ),
    "arguments apart": (
        f"rule R() {{ let x = f({A}, {B}, {C}) }}",
        f"rule R() {{\n  let x = f(\n    {A},\n    {B},\n    {C},\n  )\n}}\n",
    ),
    "whole value on the next line": (
        f"rule R() {{ let {A} = f({B}, {C}) }}",
        f"rule R() {{\n  let {A} =\n    f({B}, {C})\n}}\n",
    ),
    "no room to start the value": (
        f"pattern p({A}, {B}) = {C}({A}, {B})",
        f"pattern p({A}, {B}) =\n  {C}(\n    {A}, {B},\n  )\n",
    ),
    "numbers fill lines": (
        f"pattern p() = [{'1000, ' * 20}]",
        f"pattern p() = [\n  {'1000, ' * 15}1000,\n  {'1000, ' * 3}1000,\n]\n",
    ),
    "blank lines": (
        '\n\nimport "a"\nimport "b"\n\n\nimport "c"\nrule R() {\n\nlet a = b\n\n\nmatch a\n\n}'
        "rule S() {}\n\n",
        'import "a"\nimport "b"\n\nimport "c"\n\nrule R() {\n  let a = b\n\n  match a\n}\n\n'
        "rule S() {}\n",
    ),
    "attached and detached comments": (
        "# file\n\n\n  # doc  \nrule R() {} # end\n# loose\n\nrule S() {\n# only\n}\n\n# last",
        "# file\n\n# doc\nrule R() {}  # end\n\n# loose\n\nrule S() {\n  # only\n}\n\n# last\n",
    ),
    "comments stay with their operands": (
        "rule R(x # one\n, y # two\n) { match a | # three\n b\n# four\n| c # five\n}",
        "rule R(\n  x,  # one\n  y,  # two\n) {\n  match a  # three\n    | b\n    # four\n"
        "    | c  # five\n}\n",
    ),
    "declarations about operators": (
        "family  f=A|b . C extern  op a.B(x,k:attr float=1)->[*d],int8 [ N ] def d(x)=x "
        "target a-b extends c{supports f|a._ on x|y where z lacks A}",
        "family f = A | b.C\nextern op a.B(x, k: attr float = 1) -> [*d], int8[N]\ndef d(x) = x\n\n"
        "target a-b extends c {\n  supports f | a._ on x | y where z\n  lacks A\n}\n",
    ),
    "keywords begin lines": (
        f"rule R() {{ let * p=[{A} for a,b in {B} if {C}] rewrite f({A}, {B}) when {C} }}",
        f"rule R() {{\n  let *p = [\n    {A}\n    for a, b in {B}\n    if {C}\n  ]\n"
        f"  rewrite f({A}, {B})\n    when {C}\n}}\n",
    ),
    "empty": (" \n\n", ""),
}


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_style(text, expected):
    assert fmt(text) == expected
    assert fmt(expected) == expected


def test_the_limit_is_a_hundred_columns():
    fits = f"pattern p() = f({'a' * 80}, b)\n"
    assert len(fits) == 101 and fmt(fits) == fits
    assert fmt(fits.replace("b", "bb")).count("\n") == 2


@pytest.mark.parametrize("path", SOUND, ids=lambda path: path.name)
def test_the_reference_rules_are_canonical(path):
    assert format_source(read_source(path)) == path.read_text("utf-8")


def test_deep_nesting_is_formatted_or_refused():
    assert fmt(f"pattern p() = {'f(' * 200}x{')' * 200}").count("f(") == 200
    with pytest.raises(RuleError, match="nested deeper"):
        fmt(f"pattern p() = {'(' * 5000}x{')' * 5000}")


class Writer:
    """Random files over the whole grammar, as tokens between spaces."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def pick(self, *options):
        return self.rng.choice(options)

    def name(self):
        return self.pick(
            "x", "é", "_", "scale", "a_rather_long_name", "an_even_longer_name_than_it"
        )

    def listed(self, item, least=0, comma=True):
        items = [item() for _ in range(self.rng.randint(least, 4))]
        return " , ".join(items) + (self.pick("", " ,") if items and comma else "")

    def postfix(self, depth):
        def e():
            return self.expression(depth - 1)

        def item():
            return self.pick(e, e, lambda: f"* {self.name()}")()

        def argument():
            return self.pick(item, lambda: f"axis = {e()}", lambda: "** attrs")()

        if depth <= 0 or self.rng.random() < 0.4:
            return self.pick(self.name(), self.name(), "1", "1.", ".5e-3", "'#,'", '"s"')
        return self.pick(
            lambda: f"{self.pick('F', 'com . acme . Op')} ( {self.listed(argument)} )",
            lambda: f"[ {self.listed(item)} ]",
            lambda: f"[ {' , '.join(['- 100'] * self.rng.randint(1, 30))} ]",
            lambda: f"( {e()} )",
            lambda: f"[ {e()} for {self.listed(self.name, 1, comma=False)} in ( {e()} ) ]",
            lambda: f"[ {e()} for x in {self.postfix(depth - 1)} if {self.postfix(depth - 1)} ]",
            lambda: f"x [ {e()} ]",
            lambda: f"x [ {self.pick('', e())} : {self.pick('', '1', ': - 1')} ]",
        )()

    def expression(self, depth=2):
        operators = ("+", "-", "*", "/", "//", "%", "**", "|", "<", "==", "in", "not in", "or")
        text = self.pick("", "", "", "- ", "- - ", "not ") + self.postfix(depth)
        while self.rng.random() < 0.35:
            text += f" {self.pick(*operators, 'and', 'and not', 'if x else')} {self.postfix(depth)}"
        return text

    def typed(self):
        shape = f"[ {self.listed(lambda: self.pick('...', '* b', 'H * D', self.name()))} ]"
        return self.pick("", "", ": scalar", f": {shape}", f": const float32 {shape}")

    def parameter(self):
        head = f"{self.pick('', '', '*', '**')} {self.name()} {self.pick('', '?')}"
        return f"{head} {self.typed()} {self.pick('', '', '= ' + self.expression(0))}"

    def clause(self):
        targets = self.listed(
            lambda: f"{self.pick('', '', '*')} {self.name()} {self.typed()}", 1, comma=False
        )
        values = self.listed(self.expression, 1, comma=False)
        return self.pick(
            f"let {targets} = {self.expression()}",
            f"{self.pick('match', 'rewrite', 'return')} {values}",
            f"rewrite {values} when {self.expression()}",
            f"{self.pick('where', 'assume', 'within')} {self.expression()}",
            f"annotate {self.pick('key', 'a . b', repr('#'))} = {self.expression()}",
            self.pick("origin x", "stage late"),
        )

    def choices(self):
        names = ("Relu", "a . _", "com . acme . AnOperatorWithALongName", "a_family_of_operators")
        return " | ".join(self.pick(*names) for _ in range(self.rng.randint(1, 7)))

    def covers(self):
        rest = self.pick("", f"on {self.choices()}"), self.pick("", f"where {self.expression()}")
        nodes = f"{self.choices()} {' '.join(rest)}"
        cost = f"cost {nodes} = {self.expression()}"
        return self.pick(f"supports {nodes}", f"lacks {nodes}", cost)

    def declaration(self):
        head = f"( {self.listed(self.parameter)} )"
        block = f"{{ {' '.join(self.clause() for _ in range(self.rng.randint(0, 3)))} }}"
        body = self.pick(block, f"= {self.expression()}")
        results = self.listed(lambda: self.typed()[1:] or "int8", 1, comma=False)
        coverage = " ".join(self.covers() for _ in range(self.rng.randint(0, 3)))
        return self.pick(
            f"rule R {head} {block}",
            f"{self.pick('pattern p', 'def d', 'op a . B', 'extern op a . B')} {head} {body}",
            f"{self.pick('pattern p', 'def d', 'op a . B', 'extern op a . B')} {head} {block}",
            f"extern op a . B {head} -> {results}",
            f"family f = {self.choices()}",
            f"target a - b {self.pick('', 'extends ort - cuda')} {{ {coverage} }}",
        )

    def file(self, comments):
        text = ""
        for _ in range(self.rng.randint(1, 3)):
            text += "\n"
            for token in self.pick("import 'a'", *[self.declaration()] * 5).split():
                while self.rng.random() < comments:
                    gap = self.pick(" ", "\n", "\n\n\n")
                    text += f"{gap}# note {len(text)}\n" if self.rng.random() < 0.7 else gap
                text += f" {token}"
        return text + self.pick("", "\n", " # note 0" * bool(comments))


def without_positions(node):
    if isinstance(node, tuple):
        return tuple(map(without_positions, node))
    if not dataclasses.is_dataclass(node):
        return node
    names = [field.name for field in dataclasses.fields(node) if field.name != "position"]
    if getattr(node, "keyword", "") == "assume":  # its text is as it was spaced
        names.remove("text")
    return type(node), [without_positions(getattr(node, name)) for name in names]


def meaning(text):
    declarations = parse(source_of(text, "test")).declarations
    docs = [
        documentation(d.position)
        for d in declarations
        if isinstance(d, syntax.Definition | syntax.TargetDeclaration)
    ]
    return without_positions(declarations), docs, text.count("(")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.1, 0.5]))
def test_keeps_meaning_and_comments_and_is_idempotent(seed, comments):
    text = Writer(seed).file(comments)
    formatted = fmt(text)
    assert meaning(formatted) == meaning(text)
    assert re.findall(r"# note \d+", formatted) == re.findall(r"# note \d+", text)
    assert fmt(formatted) == formatted
    assert not re.search(r" \n|\n\n\n|\A\n|\n\n\Z", formatted)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_the_authors_line_breaks_do_not_matter(seed):
    words = Writer(seed).file(0).split()
    assert fmt(" ".join(words)) == fmt("\n".join(words))
