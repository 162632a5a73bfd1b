"""Holding a tensor to a declared type and shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rewrite_dsl.evaluation.constraints import placed
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.vocabulary import DTYPES
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.scope import Scope
from rewrite_dsl.proof.symbolic.values import Tensor


def allowed_types(constraint: c.Constraint | None) -> frozenset[int]:
    names = constraint.dtypes if constraint else None
    return frozenset(DTYPES[name] for name in names) if names else types.COVERED


def declared_rank(scope: Scope, constraint: c.Constraint | None) -> tuple[int, bool]:
    """The least rank that it allows, and whether it allows more."""
    if constraint is None or constraint.shape is None:
        return 0, True
    run = next((item for item in constraint.shape if isinstance(item, c.Run)), None)
    known = scope.values.get(run.variable) if run and run.variable else None
    return len(constraint.shape) - bool(run) + len(known or ()), bool(run) and known is None


def constrain(
    scope: Scope,
    constraint: c.Constraint | None,
    tensor: Tensor,
    value_of: Callable[[Scope, c.Expression], Any],
) -> None:
    case, operator = scope.case, scope.operator
    if constraint and constraint.dtypes and tensor.dtype is not None:
        case.need_or_fail(
            types.among(v.dtype_of(case, tensor), allowed_types(constraint)), operator
        )
    if constraint is None or constraint.shape is None:
        return
    least, is_open = declared_rank(scope, constraint)
    is_new = tensor.sizes is None and not tensor.padding
    if is_new:
        rank = case.count(least, lambda n: n if n > least + 1 else 0) if is_open else least
        v.give_rank(case, tensor, rank)
    sizes = v.shape_of(case, tensor)
    if len(sizes) < least or (len(sizes) > least and not is_open):
        case.fail(operator)
    wanted: list[Any] = []
    for item, found in placed(constraint.shape, sizes):
        if type(item) is c.Variable and item not in scope.values:
            case.progress.keep(scope.values, item, found)
        size = scope.values[item] if type(item) is c.Variable else item or found
        wanted += size if isinstance(size, list) else [size]
    wanted = [
        v.number(case, value_of(scope, size)) if isinstance(size, c.Expression) else size
        for size in wanted
    ]
    for axis, (size, other) in enumerate(zip(sizes, wanted, strict=True)):
        is_own = (
            is_new and not case.is_guarded and all(size is not x for x in scope.values.values())
        )
        if is_own and tensor.sizes and logic.not_negative(other) is True:
            tensor.sizes[axis] = other
        else:
            case.need_or_fail(logic.equal(size, other), operator)
