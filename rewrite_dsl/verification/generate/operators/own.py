"""Operators of the author's own. The engine writes their functions, and infers their results."""

from __future__ import annotations

from typing import Any

from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import user_operators
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.operators.elementwise import narrowed
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape

_FLOATS = (2.0, 1.0, 0.5, -1.5, 0.125, 20.0)


def operands(n: NodeDraft) -> None:
    """Shapes as the `op` declares them. The rest is guessed, and its body decides if that fits."""
    assert n.step.definition
    parameters = n.step.definition.parameters
    sizes: dict[c.Variable, Partial] = {}
    first: Shape | None = None
    inputs = [
        (parameter, name)
        for parameter in parameters
        if parameter.name in n.schema.positions
        for name in (n.variadic if parameter.kind is c.Kind.INPUTS else [parameter.name])
    ]
    for parameter, name in (pair for pair in inputs if n.has(pair[1])):
        like = n.want
        if parameter.constraint and parameter.constraint.shape is not None:
            like = tuple(
                size for item in parameter.constraint.shape for size in _sizes(n, item, sizes)
            )
        elif parameter.kind is c.Kind.SCALAR:
            like = ()
        elif first is not None and isinstance(name, int) and n.chance(0.7):
            like = first
        elif first is not None:
            like = n.pick((first, narrowed(n, first), first[-1:], (*first[-1:], None)))
        shape = n.tensor(name, like)
        first = shape if first is None else first
    for parameter in (p for p in parameters if p.kind is c.Kind.ATTR and n.has(p.name)):
        usual = parameter.default.value if isinstance(parameter.default, c.Constant) else None
        if parameter.name.endswith("axis"):
            n.axis(len(first or ()), parameter.name)
        elif parameter.name == "axes":
            n.axes(len(first or ()))
        elif parameter.attribute_type == "string" or isinstance(usual, str):
            n.number(parameter.name, _words(n.step.definition, usual))
        elif parameter.attribute_type == "ints" and parameter.name == "perm":
            n.ints(parameter.name, lambda: n.draw.shuffled(range(len(first or ()))))
        elif parameter.attribute_type not in ("", "float"):
            continue  # it is guessed from its type
        elif isinstance(usual, int) and not parameter.attribute_type:
            n.number(parameter.name, (usual, 0, 1, 2))
        else:
            n.number(parameter.name, (*_FLOATS, 1, 2))


def _words(operator: c.Operator, usual: Any) -> list[str]:
    """The default, and the strings that the body may compare an attribute with."""
    parts = walk.expressions(operator.results, operator.lets)
    words = [usual, *(part.value for part in parts if isinstance(part, c.Constant)), "other"]
    return [word for word in dict.fromkeys(words) if isinstance(word, str)]


def _sizes(
    n: NodeDraft, item: c.Anything | c.Run | c.Expression, known: dict[c.Variable, Partial]
) -> Partial:
    if isinstance(item, c.Constant):
        return (item.value,)
    if not isinstance(item, c.Run | c.Reference):
        return (None,)
    drawn = tuple(n.size() for _ in range(n.rank(0, 2) if isinstance(item, c.Run) else 1))
    return known.setdefault(item.variable, drawn) if item.variable else drawn


def outputs(n: NodeDraft, operator: c.Operator) -> list[tuple[int, Shape]]:
    given: dict[str, Any] = {
        str(name): value.as_value() if name in n.schema.positions else n.answers[name]
        for name, value in n.node.operands.items()
        if isinstance(name, str)
    }
    if n.variadic:
        given[n.schema.inputs[-1].name] = [n.node.operands[i].as_value() for i in n.variadic]
    try:
        results = user_operators.call(n.sketch.bindings.own_calls, operator, given, Evaluator)
    except (UnknownError, InvalidError, TypeError, ValueError) as error:
        raise n.fail(f"is not valid: {error}") from None
    assert results[0].producer
    n.node.call = results[0].producer.proto
    described = []
    for result in results:
        shape = tuple(size for size in result.shape or () if isinstance(size, int))
        if shape != result.shape:
            raise n.fail("has a result whose shape cannot be inferred")
        described.append((result.dtype, shape))
    return described
