"""The prover's side of `tensor_arithmetic`: each node is its operator's meaning."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from rewrite_dsl.evaluation import tensor_arithmetic
from rewrite_dsl.operators import dtypes, schemas
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra.terms import Value
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.calculation import is_array
from rewrite_dsl.proof.symbolic.scope import Scope
from rewrite_dsl.proof.symbolic.values import Tensor


@dataclass(frozen=True, slots=True)
class SymbolicTensors:
    scope: Scope

    def compute(self, name: str, items: list[Any]) -> Any:
        case = self.scope.case
        if self.scope.operator and name in ("+", "-", "*", "/", "**", "neg"):
            return self.node(tensor_arithmetic.OPERATORS[name], *items)  # a meaning adds no Cast
        compute = partial(tensor_arithmetic.compute, self, name, items)
        if not all(x.is_constant for x in items if is_array(x)):
            return compute()
        # Where constants cannot be computed the rule does not fire, so no node can be invalid.
        result, needs = case.attempt(compute)
        for need, _ in needs:
            case.need(need)
        return replace(result, is_array=True) if result else case.fail()

    def node(self, op: str, *inputs: Any) -> Any:
        own = next((dtype for dtype in map(self.type_of, inputs) if dtype is not None), None)
        if self.scope.in_assume and op in tensor_arithmetic.WRAPPING and own is not None:
            reals = [self.cast(x, dtypes.FLOAT64) if is_array(x) else x for x in inputs]
            return self.cast(self._node(op, reals), own)
        # An operand that was computed from constants has its own type here, and keeps it.
        types_of = [self.type_of(x) if is_array(x) and x.is_array else None for x in inputs]
        pairs = zip(inputs, types_of, strict=True)
        return self._node(op, [x if own is None else self.cast(x, own) for x, own in pairs])

    def _node(self, op: str, inputs: list[Any]) -> Any:
        signature = schemas.signature(op)
        assert signature is not None
        named = dict(zip(signature.inputs, inputs, strict=False))
        return self.scope.build(self.scope, op, None, named, inputs[len(named) :], 1)[0]

    def cast(self, tensor: Tensor, dtype: Value) -> Tensor:
        """These casts only round, which a proof does not count."""
        case = self.scope.case
        sizes, read = v.shape_of(case, tensor), partial(v.element, case, tensor)
        return Tensor(dtype, sizes, read, is_constant=tensor.is_constant, depth=tensor.depth)

    def type_of(self, item: Any) -> Value | None:
        is_typed = is_array(item) and item.dtype is not None
        return v.dtype_of(self.scope.case, item) if is_typed else None

    def number_type(self, item: Any) -> Value:
        return v.number_type(self.scope.case, item)

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor.is_constant

    def is_among(self, dtype: Value, allowed: Collection[int]) -> bool:
        return self.scope.case.branch(types.among(dtype, allowed))

    def is_lossless(self, source: Value, target: Value) -> bool:
        return self.scope.case.branch(types.lossless(source, target))

    def refuse(self, reason: str) -> NoReturn:
        self.scope.case.fail()
