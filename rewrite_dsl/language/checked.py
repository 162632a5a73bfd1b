"""Checked rules: names resolved, patterns written out, operators known to exist.

Everything here is immutable, compared by identity, and can be pickled. An operator is named by
its ONNX name, with the domain in front outside the standard one.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

from rewrite_dsl.diagnostics import Position

STAGES = ("early", "main", "layout", "late", "last", "rows", "lower", "fast")


def question_key(name: str, parameters: int = 0, *, is_built_in: bool = True) -> str:
    """A built-in target's answers are not for a user's question of the same name."""
    return f"{'' if is_built_in else 'own '}{name}/{parameters}"


_T = TypeVar("_T")


@dataclass_transform(eq_default=False, frozen_default=True)
def _checked(cls: type[_T]) -> type[_T]:
    """Frozen only for the type checker. Freezing so many classes would slow every start."""
    return dataclass(eq=False)(cls)


class Kind(enum.Enum):
    """What a variable holds."""

    TENSOR = "tensor"
    CONST = "const"
    SCALAR = "scalar"
    ATTR = "attr"
    INPUTS = "*inputs"
    ATTRS = "**attrs"
    DIM = "dimension"
    DIMS = "*dimensions"
    NODE = "node"  # ties together the outputs of `let a, b = Op(...)`
    COMPUTED = "computed"  # a `let` after `match`
    ITEM = "item"  # a name after the `for` of a computed list


@_checked
class Constraint:
    """A declared type. `dtypes` holds NumPy's names, and None accepts anything.

    In a shape, `_` is `Anything`, a name is a `Reference` to a DIM, `...` and `*name` are a
    `Run`, and any other expression must equal the size. At most one item is a `Run`.
    """

    position: Position
    dtypes: frozenset[str] | None = None
    shape: tuple[Anything | Run | Expression, ...] | None = None
    constant: bool = False


@_checked
class Variable:
    """A parameter, `let` or dimension name. Each use of a `pattern` has variables of its own."""

    position: Position
    name: str
    kind: Kind
    constraint: Constraint | None = None  # of each element, for INPUTS
    optional: bool = False
    default: Expression | None = None
    element: Kind = Kind.TENSOR  # what each element of a run is
    attribute_type: str = ""  # such as "float" or "ints", if an `attr` declares one


# Expressions: what `where`, `rewrite` and a `let` after `match` compute.


@_checked
class Constant:
    """A number, string or truth value. An element type is its ONNX number."""

    position: Position
    value: Any


@_checked
class Reference:
    position: Position
    variable: Variable


@_checked
class Apply:
    """A function or Python operator applied to arguments.

    `function` is a built-in's name, an operator (`+`, `<=`, `not in`, `and`, ...) or one of
    `neg`, `list`, `index` (operand, a subscript for each axis), `span` (start, stop, step; such a
    subscript), `slice` (operand, start, stop, step), `if` (condition, then, otherwise) and `*` with
    one argument (spread into the enclosing list or call). A `question` has its key, the answer of a
    target that gives none, and then its own arguments.
    """

    position: Position
    function: str
    arguments: tuple[Expression, ...]
    host: Callable[..., Any] | None = None


@_checked
class Build:
    """A new node. `operands` are keyed as in `OpPattern`; `variadic` is the run of inputs.

    With `outputs` of 0 it gives a run of outputs, as long as its operands or the match call for.
    """

    position: Position
    op: str
    operands: tuple[tuple[str, Expression], ...]
    variadic: tuple[Expression, ...] = ()
    attrs: Variable | None = None
    outputs: int = 1
    definition: Operator | None = None


@_checked
class Comprehension:
    """A computed list. The `lets` are those of formulas in it, which each round computes anew."""

    position: Position
    body: Expression
    items: tuple[Variable, ...]
    source: Expression
    condition: Expression | None
    lets: tuple[Variable, ...]


Expression = Constant | Reference | Apply | Build | Comprehension


# Patterns: what `match` and a `let` before it accept.


@_checked
class Anything:
    """`_`. It also accepts an absent optional input or attribute."""

    position: Position


@_checked
class Capture:
    """Binds a variable, or equals what it is bound to.

    `inner` is the pattern of a `let`, or the argument of a `pattern`. All uses of one `let` are
    the same `Capture` object, so a pattern is a graph and not a tree.
    """

    position: Position
    variable: Variable
    inner: Pattern | None = None


@_checked
class Equals:
    """A constant or attribute with a computed value: a number, a string or a list.

    The expression may read variables that another part of the match binds.
    """

    position: Position
    value: Expression
    tolerance: float | None = None  # from `approx`; absolute


@_checked
class Run:
    """`*name` among inputs, in a list or in a shape; `*_` and `...` have no variable.

    After `let *name = ...`, the run must be all the outputs of a node that `inner` matches.
    """

    position: Position
    variable: Variable | None
    inner: Pattern | None = None


@_checked
class Each:
    """`[inner for items in runs]`: one or more values, each of which matches `inner`.

    The `private` variables, `items` among them, are bound anew for each value. Each of `runs` is
    then bound to all that its item was.
    """

    position: Position
    inner: Pattern
    items: tuple[Variable, ...]
    runs: tuple[Run, ...]
    private: frozenset[Variable]


@_checked
class ListPattern:
    """A list that binds some of its elements, such as `[axis]`."""

    position: Position
    items: tuple[Pattern | Run | Each, ...]


@_checked
class OpPattern:
    """One output of a node.

    `operands` holds inputs and attributes alike under the names of the newest schema, as an
    operand may be either, depending on the opset. Inputs come first, in the schema's order.
    With `let a, b = ...` each output has its own `OpPattern`. They share `node`, and `siblings`
    has the variable of every output. It is empty for a run of outputs, which may be any number.
    """

    position: Position
    op: str
    operands: tuple[tuple[str, Pattern], ...]
    variadic: tuple[Pattern | Run | Each, ...] = ()
    attrs: Variable | None = None
    output: int = 0
    node: Variable | None = None
    siblings: tuple[Variable | None, ...] = (None,)
    definition: Operator | None = None


@_checked
class Arithmetic:
    """A sum (`+`) or product (`*`), flat. A term with -1 is subtracted, or is a divisor.

    Floating types match `terms` in any grouping. Other types match `as_written`.
    """

    position: Position
    operator: str
    terms: tuple[tuple[int, Pattern], ...]
    as_written: OpPattern


@_checked
class Choice:
    position: Position
    options: tuple[Pattern, ...]


@_checked
class Shared:
    position: Position
    inner: Pattern


@_checked
class Guarded:
    """The body of a `pattern` with `where` clauses."""

    position: Position
    inner: Pattern
    conditions: tuple[Expression, ...]


Pattern = (
    Anything | Capture | Equals | ListPattern | OpPattern | Arithmetic | Choice | Shared | Guarded
)


@_checked
class Replacement:
    """One `rewrite` clause: a value for each root, or one list for a run of roots."""

    position: Position
    values: tuple[Expression, ...]
    operators: tuple[str, ...]  # ONNX operators that it names, through its lets too
    condition: Expression | None = None  # its `when`, with `cheaper` taken as true
    # If that says `cheaper`: what else will do. None if it does not.
    if_dearer: Expression | None = None


@_checked
class Operator:
    """An `op` of the author's own. An `extern op` may have a `signature` in place of `results`."""

    position: Position
    name: str
    doc: str
    parameters: tuple[Variable, ...]
    lets: dict[Variable, Expression]
    results: tuple[Expression, ...]
    is_extern: bool = False
    signature: tuple[Constraint, ...] = ()

    @property
    def outputs(self) -> int:
        return len(self.results or self.signature)


@_checked
class Meaning:
    """What an operator computes, for proofs. `parameters` are keyed by the operator's own names."""

    position: Position
    name: str
    parameters: dict[str, Variable]
    lets: dict[Variable, Expression]
    conditions: tuple[Expression, ...]  # under which a node is valid
    assumptions: tuple[Expression, ...]  # taken to hold of a matched node, and asked of no new one
    results: tuple[Expression, ...]


@_checked
class Covers:
    """A clause of a target. Among `operators`, `domain._` is any of that domain."""

    position: Position
    keyword: str
    operators: frozenset[str]
    dtypes: frozenset[str] | None
    condition: Expression | None
    cost: Expression | None = None

    @property
    def supports(self) -> bool:
        return self.keyword == "supports"


@_checked
class Answer:
    """What a target says to a `question`."""

    parameters: tuple[Variable, ...]
    value: Expression


@_checked
class TargetDeclaration:
    """`base` is a target of the loaded files, or else the name of a built-in one."""

    position: Position
    name: str
    doc: str
    base: TargetDeclaration | str | None
    clauses: tuple[Covers, ...]
    answers: dict[str, Answer]  # by `question_key`
    lets: dict[Variable, Expression]
    inputs: Variable  # of the node that a condition is asked about
    outputs: Variable


@dataclass(frozen=True, eq=False)
class Declarations:
    """What a file declares or imports, besides rules and the pieces of rules."""

    operators: tuple[Operator, ...] = ()
    targets: tuple[TargetDeclaration, ...] = ()
    meanings: tuple[Meaning, ...] = ()
    settings: frozenset[str] = frozenset()  # all that it may depend on, private ones too


@_checked
class Assumption:
    text: str
    condition: Expression


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule over a family is one of these for each member."""

    position: Position
    name: str
    doc: str
    parameters: tuple[Variable, ...]
    roots: tuple[Pattern, ...]
    conditions: tuple[Expression, ...]
    lets: dict[Variable, Expression]  # the COMPUTED variables, evaluated when first read
    replacements: tuple[Replacement, ...]
    origin: Variable | None
    stage: str
    size: int  # nodes in its largest alternative; larger rules are tried first
    names: frozenset[Variable] = frozenset()  # its own variables, and not those of its patterns
    tolerance: float = 0.0  # the absolute error that `within` allows
    relative_tolerance: float = 0.0  # on top, as a share of the result's largest magnitude
    computed_tolerance: Expression | None = None  # on top, from what was matched
    declared_name: str = ""  # without the names of the family's members
    # For a run of roots: siblings, or all the outputs of a node. `roots` is then their one pattern.
    repeat: Each | Run | None = None
    assumptions: tuple[Assumption, ...] = ()
    annotations: tuple[tuple[str, Expression], ...] = ()
    declarations: Declarations = Declarations()  # those of its file

    @property
    def patterns(self) -> tuple[Pattern | Run | Each, ...]:
        """The whole of its match."""
        return (self.repeat,) if self.repeat else self.roots

    def __repr__(self) -> str:
        return f"<Rule {self.name} at {self.position}>"
