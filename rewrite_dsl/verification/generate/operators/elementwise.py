"""Operators that keep or broadcast shapes, and reductions."""

from __future__ import annotations

import numpy as np

from rewrite_dsl.operators import traits
from rewrite_dsl.verification.generate.node_draft import Name, NodeDraft
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import SCALARS, Shape, convert

_ROLES: dict[tuple[str, Name], str] = {("Div", "B"): "divisor", ("Mod", "B"): "divisor"}


def least_rank(*axes: int) -> int:
    """Of a tensor that has these axes."""
    return max((max(axis + 1, -axis) for axis in axes), default=0)


def narrowed(n: NodeDraft, shape: Partial) -> Partial:
    """A shape that broadcasts to `shape`."""
    kind = n.pick(("same", "same", "same", "suffix", "ones", "ones", "channel", "channel", "one"))
    if kind == "same" or not shape:
        return shape
    if kind in ("channel", "one"):
        kept = n.pick((len(shape) - 1, min(1, len(shape) - 1), n.between(0, len(shape) - 1)))
        shape = tuple(
            size if kind == "channel" and i == kept else 1 for i, size in enumerate(shape)
        )
        return shape[n.pick((0, kept, len(shape) if kind == "one" else kept)) :]
    if kind == "ones":
        shape = tuple(1 if n.chance(0.4) else size for size in shape)
    return shape[n.between(0, len(shape)) :] if kind == "suffix" or n.chance(0.2) else shape


def partner(n: NodeDraft, shape: Shape, want: Partial | None) -> Partial:
    """A shape to broadcast against `shape`, for a result like `want`."""
    if want is not None:
        padded = (1,) * (len(want) - len(shape)) + shape
        reached = len(shape) >= len(want) and all(
            w in (None, s) for w, s in zip(want[::-1], padded[::-1], strict=False)
        )
        if not reached:
            return tuple(
                w if s == 1 else s for w, s in zip(want, padded[-len(want) :], strict=True)
            )
    if not n.chance(0.25 if want is None else 0.08):
        return narrowed(n, shape)
    grown = tuple(None if size == 1 and n.chance(0.6) else size for size in shape)
    return (n.pick((1, None)),) * n.pick((1, 0, 1, 2) if len(shape) < 4 else (0,)) + narrowed(
        n, grown
    )


@proposes(" ".join(traits.BROADCASTS - traits.SAME_SHAPE))
def broadcast(n: NodeDraft) -> Shape:
    def urgency(name: Name) -> int:
        term = n.step.operands[name]
        if term.is_number:
            return 4
        if term in n.sketch.tensors:
            return -1
        # One that is declared with the result's rank most likely shares the names of its sizes.
        if term.shapes and n.want and len(n.peek_ranked(name) or ()) == len(n.want):
            return 0
        return 1 if term.step else 2 + term.is_constant

    names = [name for name in n.step.operands if name not in n.schema.attributes]
    shape: Shape | None = None
    for name in sorted(names, key=urgency):
        like = n.want
        if n.step.operands[name].is_number:
            like = (1,) * n.between(0, len(shape or ())) if n.chance(0.3) else ()
        elif shape is not None:
            like = partner(n, shape, like)
        elif like is not None and not n.step.operands[name].step and n.chance(0.15):
            like = narrowed(n, like)
        got = n.tensor(name, like, _ROLES.get((n.op, name), ""))
        shape = np.broadcast_shapes(shape or (), got)
        if (want := n.want) and None in want and len(shape) <= len(want):
            reached = zip(want, (1,) * (len(want) - len(shape)) + shape, strict=True)
            n.aim(tuple(wish if size == 1 else size for wish, size in reached))
    if shape is None or (n.opset < 8 and n.variadic and len(set(n.answers.values())) > 1):
        raise n.fail("needs inputs that broadcast")
    return shape


@proposes("Abs Erf Exp Identity IsNaN Neg Not Reciprocal Relu Sigmoid Tanh")
def unary(n: NodeDraft) -> Shape:
    return n.tensor(n.schema.inputs[0].name, n.want)


@proposes("Log Sqrt")
def of_positive(n: NodeDraft) -> Shape:
    return n.tensor(n.schema.inputs[0].name, n.want, "positive" if n.chance(0.5) else "")


@proposes("PRelu")
def prelu(n: NodeDraft) -> None:
    n.tensor("slope", narrowed(n, n.tensor("X", n.want)))


@proposes("Clip")
def clip(n: NodeDraft) -> Shape:
    shape = n.tensor("input", n.want)
    for name in ("min", "max"):
        if n.tensor(name, ()) not in ((), (1,)):
            raise n.fail("needs scalar bounds")
    return shape


@proposes("CastLike")
def cast_like(n: NodeDraft) -> Shape:
    n.tensor("target_type")
    return n.tensor("input", n.want)


@proposes("Dropout")
def dropout(n: NodeDraft) -> None:
    n.tensor("data", n.want)
    n.number("ratio", (0.5, 0.0, 0.25))
    n.number("training_mode", (False, False, True))


@proposes("Hardmax LogSoftmax Softmax LpNormalization CumSum CumProd")
def along_axis(n: NodeDraft) -> Shape:
    shape = n.tensor(n.schema.inputs[0].name, n.want, least=1)
    flattens = n.op in traits.FLATTENING and n.opset < traits.FLATTENING_UNTIL
    n.axis(len(shape), prefer=len(shape) - 1 if flattens else None)
    return shape


def _unreduced(n: NodeDraft, axes: list[int] | None) -> Partial | None:
    """An input shape that gives the wanted one when these axes are reduced."""
    want = n.want
    if want is None or axes is None:
        return None if want is None else tuple(None if size == 1 else size for size in want)
    keeps = n.given("keepdims") != 0
    rank = len(want) + (0 if keeps else len(axes))
    reduced = {axis % max(rank, 1) for axis in axes}
    kept = iter(size for i, size in enumerate(want) if not keeps or i not in reduced)
    return tuple(None if i in reduced else next(kept, None) for i in range(rank))


@proposes(" ".join(traits.REDUCTIONS))
def reduce(n: NodeDraft) -> None:
    given = n.given("axes")
    axes = None if given is None else np.ravel(given).tolist()
    n.number("noop_with_empty_axes", (0, 0, 1))
    n.axes(len(n.tensor("data", _unreduced(n, axes), least=least_rank(*axes or ()))))


@proposes("ArgMax ArgMin")
def arg_extreme(n: NodeDraft) -> None:
    given = n.given("axis")
    n.axis(len(n.tensor("data", _unreduced(n, None if given is None else [given]), least=1)))


@proposes("TopK")
def top_k(n: NodeDraft) -> None:
    shape = n.tensor("X", n.want and (None,) * len(n.want), least=1)
    size = shape[n.axis(len(shape))]
    n.ints("K", lambda: [n.between(min(1, size), size)])
    n.number("sorted", (1,))  # an unsorted result may come in any order


@proposes("Range")
def range_(n: NodeDraft) -> None:
    start, step = n.number("start", (0, 1, -2)), n.number("delta", (1, 1, 2, -1))
    count = n.want[0] if n.want and n.want[0] is not None else n.size()
    n.number("limit", [start + step * count])


@proposes("ConstantOfShape")
def constant_of_shape(n: NodeDraft) -> None:
    want = n.any_shape() if n.want is None else n.want
    n.ints("input", lambda: [n.size() if size is None else size for size in want])


@proposes("Constant")
def constant(n: NodeDraft) -> None:
    shape = [n.size() if size is None else size for size in n.want or n.any_shape(0, 2)]
    dtype = n.sketch.dtype(n.step.outputs[0])
    n.operand("value", lambda: convert(np.full(shape, n.pick(SCALARS)), dtype))
