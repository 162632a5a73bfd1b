"""What names mean while one definition is being checked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from rewrite_dsl.diagnostics import Diagnostic, Position
from rewrite_dsl.errors import RuleError
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import limits, privacy, syntax
from rewrite_dsl.language.uses import names_in
from rewrite_dsl.language.vocabulary import CONSTANTS, MEANING_FUNCTIONS, Signature, Vocabulary


@dataclass(slots=True, eq=False)
class Module:
    """A checked file. All but its rules include what it imports.

    A `def` or a `question` is among `patterns`.
    """

    patterns: dict[str, tuple[syntax.Definition, Module]] = field(default_factory=dict)
    operators: dict[str, c.Operator] = field(default_factory=dict)
    families: dict[str, tuple[str, ...]] = field(default_factory=dict)
    groups: dict[str, syntax.Group] = field(default_factory=dict)
    targets: dict[str, c.TargetDeclaration] = field(default_factory=dict)
    meanings: dict[str, c.Meaning] = field(default_factory=dict)
    settings: dict[str, c.Expression] = field(default_factory=dict)
    settable: set[str] = field(default_factory=set)  # those, and the ones that it cannot see
    rules: list[c.Rule] = field(default_factory=list)
    # Declarations with a syntax error, and whether an import failed. Uses are no further errors.
    broken: set[str] = field(default_factory=set)
    incomplete: bool = False
    withheld: dict[str, str] = field(default_factory=dict)  # private helpers, and their files

    def include(self, other: Module) -> None:
        self.patterns |= other.patterns
        self.operators |= other.operators
        self.families |= other.families
        self.groups |= other.groups
        self.targets |= other.targets
        self.meanings |= other.meanings
        self.settings |= other.settings
        self.settable |= other.settable
        self.broken |= other.broken
        self.incomplete |= other.incomplete
        self.withheld |= other.withheld

    def public_part(self, file: str) -> Module:
        """What a user's file gets by importing this one, which is built in."""
        questions = {name for name, item in self.patterns.items() if item[0].keyword == "question"}
        public = privacy.PUBLIC_NAMES | questions
        return Module(
            patterns={name: item for name, item in self.patterns.items() if name in public},
            families={name: item for name, item in self.families.items() if name in public},
            targets=self.targets,
            settable=self.settable,
            broken=self.broken,
            incomplete=self.incomplete,
            withheld=dict.fromkeys({*self.patterns, *self.families, *self.groups} - public, file),
        )

    def declarations(self) -> c.Declarations:
        return c.Declarations(
            (*self.operators.values(),),
            (*self.targets.values(),),
            (*self.meanings.values(),),
            frozenset(self.settable),
        )


@dataclass(slots=True)
class NameInfo:
    """A name as part of a pattern and as part of a computation; it need not be both."""

    pattern: c.Pattern | None = None
    expression: c.Expression | None = None
    run: tuple[c.Pattern | c.Run | c.Each, ...] | None = None  # what `*name` stands for
    variable: c.Variable | None = None
    is_number: bool = False  # known while rewriting, so arithmetic on it is not a node
    operator: str = ""  # the member of a family that it stands for
    family: tuple[str, ...] = ()

    @classmethod
    def of_operator(cls, at: Position, name: str, family: tuple[str, ...] = ()) -> NameInfo:
        return cls(expression=c.Constant(at, name), is_number=True, operator=name, family=family)

    @classmethod
    def of(cls, variable: c.Variable, inner: c.Pattern | None = None) -> NameInfo:
        at, kind = variable.position, variable.kind
        reference = c.Reference(at, variable)
        if kind in (c.Kind.INPUTS, c.Kind.DIMS):
            return cls(
                None, reference, (c.Run(at, variable, inner),), variable, kind is c.Kind.DIMS
            )
        if kind is c.Kind.ATTRS:
            return cls(None, reference, None, variable)
        if kind in (c.Kind.DIM, c.Kind.COMPUTED, c.Kind.ITEM):
            return cls(c.Equals(at, reference), reference, None, variable, is_number=True)
        is_number = kind in (c.Kind.SCALAR, c.Kind.ATTR)
        return cls(c.Capture(at, variable, inner), reference, None, variable, is_number)


@dataclass(slots=True)
class Form:
    """A `rewrite` that calls a `def` with several `return`s is checked once for each of them."""

    index: int = 0
    count: int = 0  # until the `def` is met
    condition: tuple[Namespace, syntax.Expression] | None = None


class RuleState:
    """State that one rule or operator shares with the patterns that it uses."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.faults: list[Diagnostic] = []
        self.lets: dict[c.Variable, c.Expression] = {}
        self.left_out: set[c.Variable | None] = set()
        self.in_meaning = False
        self.form: Form | None = None
        self._depth = 0
        self.parts = 0

    def error(self, at: Position, message: str) -> None:
        self.faults.append(Diagnostic(at, message))

    def each_form(self) -> Iterator[Form]:
        form = self.form = Form()
        yield form
        for index in range(1, form.count):
            self.form = Form(index)
            yield self.form
        self.form = None

    def counts(self, name: str) -> tuple[int, int | None] | None:
        """The fewest and the most arguments, if it is a built-in function here."""
        if function := self.vocabulary.functions.get(name):
            return function.counts
        return MEANING_FUNCTIONS.get(name) if self.in_meaning else None

    def spend(self, at: Position, parts: int = 1) -> None:
        self.parts += parts
        if self.parts > limits.PATTERN_SIZE:
            message = f"written out, this has more parts than the limit of {limits.PATTERN_SIZE:,}"
            raise RuleError([Diagnostic(at, message)])

    @contextmanager
    def deeper(self, at: Position) -> Iterator[None]:
        self.spend(at)
        self._depth += 1
        check_nesting(at, self._depth)
        yield
        self._depth -= 1


def check_nesting(at: Position, depth: int) -> None:
    if depth > limits.NESTING:
        message = f"written out, this is nested deeper than the limit of {limits.NESTING:,}"
        raise RuleError([Diagnostic(at, message)])
    limits.reserve_stack(depth)


@dataclass(slots=True)
class Namespace:
    """The names of one rule, one operator or one use of a pattern."""

    rule_state: RuleState
    module: Module
    names: dict[str, NameInfo] = field(default_factory=dict)
    expanding: tuple[syntax.Definition, ...] = ()  # the patterns whose bodies this is inside

    @property
    def error(self) -> Callable[[Position, str], None]:
        return self.rule_state.error

    def unknown(self, at: Position, name: str, message: str) -> None:
        """Report a name that means nothing here, unless it is a private helper, which is said."""
        file = self.module.withheld.get(name)
        self.error(at, privacy.why_private(name, file) if file else message)

    def define(self, at: Position, name: str, meaning: NameInfo) -> None:
        if name in self.names:
            self.error(at, f"`{name}` is already declared")
        elif name != "_":
            self.names[name] = meaning

    def is_fixed(self, name: str) -> bool:
        """Whether it is a constant or a setting, where no name of the definition hides it."""
        return name in CONSTANTS or name in self.module.settings

    def nested(self) -> Namespace:
        """For names that only a comprehension sees."""
        return Namespace(self.rule_state, self.module, dict(self.names), self.expanding)

    def resolved(self, call: syntax.Call) -> syntax.Call:
        """The call, with a family's parameter replaced by its member."""
        meaning = self.names.get(call.name)
        if not (meaning and meaning.operator):
            return call
        spare = self.spare_arguments(call)
        self.leave_out(spare.values())
        given = tuple(item for index, item in enumerate(call.arguments) if index not in spare)
        return replace(call, name=meaning.operator, arguments=given)

    def leave_out(self, items: Iterable[syntax.Expression]) -> None:
        """The names in these may be read, though the match never binds them."""
        named = (self.names.get(name.name) for item in items for name in names_in(item))
        self.rule_state.left_out.update(name.variable for name in named if name)

    def spare_arguments(self, item: syntax.Expression) -> dict[int, syntax.Expression]:
        """Of a call of a family's member, those for which only other members have a place."""
        meaning = self.names.get(item.name) if isinstance(item, syntax.Call) else None
        if not (isinstance(item, syntax.Call) and meaning and meaning.family):
            return {}

        def has_place(op: str, index: int, argument: object) -> bool:
            signature = self.signature(op)
            if not (signature and isinstance(argument, syntax.Keyword)):
                return not signature or bool(signature.variadic) or index < len(signature.inputs)
            places = (None, *signature.inputs, *signature.attributes, *signature.aliases)
            return signature.is_open or argument.name in places

        own, spare = self.signature(meaning.operator), {}
        for index, argument in enumerate(item.arguments):
            is_named = isinstance(argument, syntax.Keyword)
            placed = {op for op in meaning.family if has_place(op, index, argument)}
            # Among operators that take two or three operands, Max takes two as Add does.
            is_third = own and own.variadic and not is_named and index >= 2
            if 0 < len(placed) < len(meaning.family) and (
                is_third or meaning.operator not in placed
            ):
                spare[index] = argument.value if isinstance(argument, syntax.Keyword) else argument
        return spare

    def family_of(self, parameter: syntax.Parameter) -> tuple[str, ...]:
        """The members of the family that is the parameter's type, if one is."""
        declared, families = parameter.type, self.module.families
        if not declared or not declared.words or declared.words[0].name not in families:
            return ()
        is_marked = parameter.stars or parameter.optional or parameter.default
        if declared.words[1:] or declared.shape is not None or is_marked:
            self.error(parameter.position, f"`{parameter.name}` is one operator, and nothing else")
        return families[declared.words[0].name]

    def operator_named(self, item: syntax.Expression | None) -> NameInfo | None:
        """For an argument that is an operator, or a parameter that stands for one."""
        if not isinstance(item, syntax.Name):
            return None
        if meaning := self.names.get(item.name):
            return meaning if meaning.operator else None
        return NameInfo.of_operator(item.position, item.name) if self.signature(item.name) else None

    def signature(self, name: str) -> Signature | None:
        operator = self.module.operators.get(name)
        return signature_of(operator) if operator else self.rule_state.vocabulary.signature(name)


def signature_of(operator: c.Operator) -> Signature:
    single = [p for p in operator.parameters if p.kind not in (c.Kind.INPUTS, c.Kind.ATTRS)]
    return Signature(
        name=operator.name,
        inputs=tuple(p.name for p in single if p.kind is not c.Kind.ATTR),
        variadic=next((p.name for p in operator.parameters if p.kind is c.Kind.INPUTS), None),
        attributes=frozenset(p.name for p in single if p.kind is c.Kind.ATTR),
        required=frozenset(p.name for p in single if not p.optional),
        aliases={},
        most_outputs=operator.outputs,
        is_open=any(p.kind is c.Kind.ATTRS for p in operator.parameters),
    )
