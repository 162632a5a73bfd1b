"""The syntax tree: what a file says, before any name is resolved."""

from __future__ import annotations

from dataclasses import dataclass

from rewrite_dsl.diagnostics import Position, Source


@dataclass(frozen=True, slots=True)
class Syntax:
    position: Position


@dataclass(frozen=True, slots=True)
class Literal(Syntax):
    value: int | float | str
    text: str


@dataclass(frozen=True, slots=True)
class Name(Syntax):
    name: str


@dataclass(frozen=True, slots=True)
class List(Syntax):
    items: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Spread(Syntax):
    """`*items` in a call, list or shape. In a shape, `...` has no operand."""

    operand: Expression | None


@dataclass(frozen=True, slots=True)
class Keyword(Syntax):
    """`name=value` in a call, or `**value` where the name is None."""

    name: str | None
    value: Expression


@dataclass(frozen=True, slots=True)
class Call(Syntax):
    name: str
    arguments: tuple[Expression | Keyword, ...]


@dataclass(frozen=True, slots=True)
class Unary(Syntax):
    operator: str
    operand: Expression


@dataclass(frozen=True, slots=True)
class Binary(Syntax):
    operator: str
    left: Expression
    right: Expression


@dataclass(frozen=True, slots=True)
class Comparison(Syntax):
    """`a < b <= c`: one more operand than operators."""

    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Alternatives(Syntax):
    options: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Conditional(Syntax):
    then: Expression
    condition: Expression
    otherwise: Expression


@dataclass(frozen=True, slots=True)
class Index(Syntax):
    operand: Expression
    index: Expression
    further: tuple[Expression, ...] = ()  # for the axes after the first


@dataclass(frozen=True, slots=True)
class Slice(Syntax):
    operand: Expression | None  # None for one of several subscripts
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@dataclass(frozen=True, slots=True)
class Comprehension(Syntax):
    """`[body for names in source if condition]`."""

    body: Expression
    names: tuple[Name, ...]
    source: Expression
    condition: Expression | None


Expression = (
    Literal
    | Name
    | List
    | Spread
    | Call
    | Unary
    | Binary
    | Comparison
    | Alternatives
    | Conditional
    | Index
    | Slice
    | Comprehension
)


@dataclass(frozen=True, slots=True)
class Type(Syntax):
    """`const float32[M]`: its words, then its shape."""

    words: tuple[Name, ...]
    shape: tuple[Expression, ...] | None


@dataclass(frozen=True, slots=True)
class Parameter(Syntax):
    stars: str
    name: str
    optional: bool
    type: Type | None
    default: Expression | None


@dataclass(frozen=True, slots=True)
class Named(Syntax):
    """What a `let` names. A run, `*name`, stands for all the outputs of a node."""

    name: str
    type: Type | None
    is_run: bool = False
    optional: bool = False


@dataclass(frozen=True, slots=True)
class Let(Syntax):
    targets: tuple[Named, ...]
    value: Expression


@dataclass(frozen=True, slots=True)
class Clause(Syntax):
    """Any clause but `let`: its keyword, and what follows that."""

    keyword: str
    values: tuple[Expression, ...]
    condition: Expression | None = None  # after the `when` of a `rewrite` or `return`
    text: str = ""  # the key of an `annotate`; the condition of an `assume`, as it is written


@dataclass(frozen=True, slots=True)
class Definition(Syntax):
    """A `rule`, `pattern`, `def`, `question`, `op`, `extern op` or `meaning`, or an `answers`.

    With `=`, the body is an expression.
    """

    keyword: str
    name: str
    parameters: tuple[Parameter, ...]
    body: tuple[Let | Clause, ...] | Expression
    results: tuple[Type, ...] = ()  # after `->`, for an operator that has no body


@dataclass(frozen=True, slots=True)
class Family(Syntax):
    name: str
    members: tuple[Name, ...]


@dataclass(frozen=True, slots=True)
class Group(Syntax):
    name: str
    sizes: tuple[Expression, ...]
    fields: tuple[Parameter, ...]


@dataclass(frozen=True, slots=True)
class Covers(Syntax):
    """A clause of a target."""

    keyword: str  # `supports`, `lacks` or `cost`
    operators: tuple[Name, ...]
    types: tuple[Name, ...]
    condition: Expression | None
    cost: Expression | None = None


@dataclass(frozen=True, slots=True)
class TargetDeclaration(Syntax):
    name: str
    base: Name | None
    clauses: tuple[Covers, ...]
    answers: tuple[Definition, ...] = ()


@dataclass(frozen=True, slots=True)
class Setting(Syntax):
    name: str
    value: Expression


@dataclass(frozen=True, slots=True)
class Import(Syntax):
    path: str


# The only clause that stands outside a definition is `stage`, for the rules below it.
Declaration = Definition | Family | Group | TargetDeclaration | Setting | Clause | Import


@dataclass(frozen=True, slots=True)
class File:
    source: Source
    declarations: tuple[Declaration, ...]
