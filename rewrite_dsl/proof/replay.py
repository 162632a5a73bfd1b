"""Builds the solver's case as a model, and has the real engine and onnxruntime show the difference.

The solver takes a sum for any number, so what it says of the elements may show nothing. Its sizes
and attributes are therefore tried with other elements too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.operators import dtypes, kernels, schemas, targets
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import logic, rebuilding
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import REAL, NoFormulaError, Term, Value, store
from rewrite_dsl.proof.claims import USUAL_TYPES, Claims
from rewrite_dsl.proof.deciding.solver import Z3Solver
from rewrite_dsl.proof.symbolic import builtins
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import DeadEnd, Fault
from rewrite_dsl.proof.symbolic.values import Node, Tensor, Word
from rewrite_dsl.runtime import sessions
from rewrite_dsl.verification import judge
from rewrite_dsl.verification.generate.assemble import Specimen
from rewrite_dsl.verification.verdict import Counterexample

_MOST_ELEMENTS = 1 << 20
_SMALL = 16  # the solver gives every element of a list no longer than this
_USUAL_OPSET = 23
_HUGE = 1 << 32  # its square overflows
_NO_TERMS: frozenset[Term] = frozenset()
# The sizes to look among, and how large any other number may be.
_WISHES = [((2, 3), 4), ((1, 4), 8), ((1, 4), None), ((0, 4), 8), ((0, 1100), None)]


def refutation(claims: Claims, goal: Value, solver: Z3Solver) -> tuple[str, Counterexample] | None:
    try:
        for model in _models(claims, goal, solver):
            for case in model.cases():
                sessions.watch.next_case()
                store.steps += 20_000
                if found := judge.judge(RuleSet((claims.rule,)), case).refutation:
                    return found.reason, found.counterexample()
    except (DeadEnd, Fault, NoFormulaError, OverflowError, TypeError, ValueError):
        pass  # no model can hold it
    return None


def _models(claims: Claims, goal: Value, solver: Z3Solver) -> Iterator[_Model]:
    case = claims.case
    for padding in (tensor.padding for tensor in claims.match.open if tensor.padding):
        case.ranks[padding.sources] = v.ranks_left(case, padding.sources)[-1]
    facts = case.facts = case.facts.settled()
    denied = [rebuilding.bare(part) for part in (*facts.known, logic.negation(facts.resolve(goal)))]
    mentioned = [*denied, facts.resolve(builtins.opset())]
    for tensor in claims.match.open:
        mentioned += [v.dtype_of(case, tensor), *v.shape_of(case, tensor)]
        sizes = v.shape_of(case, tensor)
        if Term not in map(type, sizes) and math.prod(sizes) <= _SMALL:
            positions = itertools.product(*map(range, sizes))
            mentioned += [facts.resolve(v.element(case, tensor, at)) for at in positions]
    for node in claims.match.nodes:
        mentioned += [x for item in node.given.values() for x in _formulas(claims, item)]
    found: list[dict[Term, Any]] = []
    attempts = [(span, most, _NO_TERMS) for span, most in _WISHES]
    attempts += [((1, 4), 8, huge) for huge in _multiplied(facts.resolve(goal))]
    for span, most, huge in attempts:
        parts = solver.terms_of(mentioned)
        wanted = [part for part in parts if part.kind in ("variable", "type", "index", "element")]
        wanted += [at for part in wanted if part.kind == "element" for at in part.args[1:]]
        wanted = [part for part in dict.fromkeys(wanted) if type(part) is Term]
        pinned: dict[Term, Any] = dict.fromkeys(huge, _HUGE)
        wishes = [logic.equal(x, _HUGE) if x in huge else _wish(x, span, most) for x in wanted]
        # An overflow may break a later claim than this one, so any case that fires is tried.
        asked = [rebuilding.substituted(part, pinned) for part in denied[:-1]] if huge else denied
        example = solver.example([*asked, *wishes], wanted)
        if example is not None and example not in found:
            found.append(example)
            yield _Model(claims, example)


def _multiplied(goal: Value) -> list[frozenset[Term]]:
    """Attributes whose product may overflow. The solver finds that only once they are numbers."""
    products = (monomial for part in t.parts([goal]) for monomial in t.table(part))
    groups = (
        frozenset(x for x, _ in monomial if x.kind == "variable" and _HUGE < x.high < t.INF)
        for monomial in products
    )
    return [group for group in dict.fromkeys(groups) if len(group) > 1]


def _formulas(claims: Claims, item: Any) -> Iterator[Value]:
    item = v.current(claims.case, item)
    if isinstance(item, list | v.Listing):
        for part in v.members(claims.case, item):
            yield from _formulas(claims, part)
    elif type(item) is Tensor and not (item.name or item.node):
        yield from _formulas(claims, v.listing(claims.case, item))
    elif isinstance(item, Term | Word | v.Axis):
        yield claims.case.facts.resolve(getattr(item, "number", item))


def _wish(term: Term, sizes: tuple[int, int], most: int | None) -> Value:
    """For a small and ordinary case, which a runtime is likely to take."""
    if term.kind == "type":
        usual = [dtype for dtype in USUAL_TYPES if dtype in term.data[1]]
        return not usual or types.among(term, usual[:1] if most == _WISHES[0][1] else usual)
    if term.kind == "variable" and term.data[0] == "opset":
        return not most or logic.equal(term, min(max(_USUAL_OPSET, term.low), term.high))
    if term.kind == "variable" and term.high == t.LARGEST_SIZE:
        return logic.within(sizes[0], term, max(sizes[1], term.low + 1))
    if term.kind not in ("variable", "element") or term.sort == t.BOOL or not most:
        return True
    is_modest = logic.within(-max(most, -term.high), term, max(most, term.low))
    is_plain = term.sort != REAL or logic.at_most(t.exact(0.25), logic.magnitude(term))
    return logic.both(is_modest, most != _WISHES[0][1] or is_plain)


class _Model:
    """The matched nodes, with the solver's numbers for all that the match leaves open."""

    def __init__(self, claims: Claims, example: dict[Term, Any]) -> None:
        self._claims, self._case, self._example = claims, claims.case, example
        self._leaves = {term: number for term, number in example.items() if term.kind in t.LEAVES}
        self._random = np.random.default_rng(0)
        self._names: dict[Tensor, str] = {}
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: dict[str, Tensor] = {}

    def _number(self, value: Value) -> Any:
        value = self._case.facts.resolve(value)
        value = rebuilding.substituted(self._example.get(value, value), self._leaves)
        if type(value) is Term:
            value = rebuilding.substituted(
                value,
                {k: self._said(k) for k in t.parts([value]) if k.kind in ("element", *t.LEAVES)},
            )
        return 0 if type(value) is Term else value

    def _said(self, term: Term) -> Any:
        if term.kind == "type":
            return next((dtype for dtype in USUAL_TYPES if dtype in term.data[1]), term.low)
        return self._example.get(term, min(max(0, term.low), term.high))

    def cases(self) -> Iterator[Specimen]:
        nodes, roots = self._claims.match.nodes, self._claims.roots
        tensors = [*self._claims.match.open, *(x for node in nodes for x in node.outputs)]
        if any(type(x) is Tensor and math.prod(self._shape(x)) > _MOST_ELEMENTS for x in tensors):
            return
        is_asked = self._case.facts.resolve(builtins.opset()) is not builtins.opset() or any(
            builtins.opset() in fact.symbols for fact in self._case.facts.known
        )
        asked = self._number(builtins.opset())
        for opset in dict.fromkeys(
            [asked] + [_USUAL_OPSET, kernels.NEWEST_RUNNABLE_OPSET] * (not is_asked)
        ):
            if protos := self._nodes(nodes, opset):
                break
        else:
            return
        inputs = [self._info(name, tensor) for name, tensor in self._inputs.items()]
        outputs = [self._info(self._names[_key(root)], root, is_shaped=False) for root in roots]
        constants = [numpy_helper.from_array(a, name) for name, a in self._constants.items()]
        graph = helper.make_graph(protos, "case", inputs, outputs, constants)
        model = sessions.new_model(graph, opset)
        feeds = [
            {name: self._array(x, fill) for name, x in self._inputs.items()} for fill in _FILLS
        ]
        used = frozenset(self._number(x.dtype) for x in tensors if type(x) is Tensor)
        declared = [target.name for target in self._claims.rule.declarations.targets]
        has_vendor = any("." in op for c in self._claims.rule.replacements for op in c.operators)
        for target in [*[targets.WIDEST] * has_vendor, targets.DEFAULT, *declared]:
            yield Specimen(model, feeds, target, 1, used, self._constants, {})

    def _shape(self, tensor: Tensor) -> list[int]:
        return [max(int(self._number(size)), 0) for size in v.shape_of(self._case, tensor)]

    def _info(self, name: str, item: Any, *, is_shaped: bool = True) -> onnx.ValueInfoProto:
        if type(item) is not Tensor:
            dtype = self._number(v.members(self._case, item)[0].dtype)
            return helper.make_tensor_sequence_value_info(name, dtype, None)
        shape = self._shape(item)
        return helper.make_tensor_value_info(
            name, self._number(item.dtype), shape if is_shaped else [None] * len(shape)
        )

    def _nodes(self, nodes: list[Node], opset: int) -> list[onnx.NodeProto]:
        """The list is empty if the opset cannot hold one of them."""
        protos = []
        for index, node in enumerate(nodes):
            schema = schemas.schema_at(node.op, opset)
            if schema is None or any(
                name not in schema.positions and name not in schema.attributes
                for name, item in node.given.items()
                if self._plain(item) != node.defaults.get(name)
            ):
                return []
            inputs = []
            for slot in schema.inputs:
                item: Any = node.given.get(slot.name)
                inputs += [self._name(x, slot.name) for x in (item if slot.variadic else [item])]
            while inputs and not inputs[-1]:
                inputs.pop()
            outputs = [f"v{index}" + f"_{k}" * (k > 0) for k in range(len(node.outputs))]
            self._names.update(zip(map(_key, node.outputs), outputs, strict=True))
            domain, _, op = node.op.rpartition(".")
            protos.append(helper.make_node(op, inputs, outputs, domain=domain))
            given = {**node.given}
            if node.op == "Split" and "split" not in given:
                given["num_outputs"] = len(outputs)
            for name, item in given.items():
                if name in schema.attributes and (value := self._plain(item)) not in (None, []):
                    protos[-1].attribute.append(self._attribute(schema, name, item, value))
        return protos

    def _attribute(
        self, schema: schemas.Schema, name: str, item: Any, value: Any
    ) -> AttributeProto:
        kind: Any = schema.attributes[name].type
        if kind == AttributeProto.TENSOR:
            value = numpy_helper.from_array(np.atleast_1d(self._array(item, _FILLS[0])))
        elif kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            value = np.asarray(value, float).tolist()
        return helper.make_attribute(schema.stored_names.get(name, name), value, attr_type=kind)

    def _plain(self, item: Any) -> Any:
        if isinstance(item, Word):
            number = self._number(item.number)
            return next((word for word, known in v.words().items() if known == number), None)
        if type(item) is Tensor:
            return self._array(item, _FILLS[0]).tolist() if item.is_constant or item.name else item
        if isinstance(item, list | v.Listing):
            return [self._plain(part) for part in v.members(self._case, item)]
        return item if isinstance(item, str) else self._number(v.number(self._case, item))

    def _name(self, item: Any, hint: str) -> str:
        if item is None:
            return ""
        if _key(item) not in self._names:
            is_tensor = type(item) is Tensor
            name = self._names[_key(item)] = (is_tensor and item.name) or self._case.fresh(hint)
            if is_tensor and not item.is_constant and not self._is_setting(item):
                self._inputs[name] = item
            else:
                plain = (
                    self._array(item, _FILLS[0])
                    if is_tensor
                    else np.array(self._plain(item), np.int64)
                )
                self._constants[name] = plain
        return self._names[_key(item)]

    def _is_setting(self, tensor: Tensor) -> bool:
        """A list that decides a shape has to be a constant, or the engine would not know that."""
        sizes = v.shape_of(self._case, tensor)
        is_whole = self._number(tensor.dtype) in (dtypes.INT32, dtypes.INT64)
        is_read = any(tensor.name in fact.symbols for fact in self._case.facts.known)
        return is_whole and len(sizes) == 1 and type(sizes[0]) is int and is_read

    def _array(self, tensor: Any, fill: Callable[..., np.ndarray]) -> np.ndarray:
        case, tensor = self._case, v.as_tensor(self._case, tensor)
        dtype = self._number(tensor.dtype or dtypes.FLOAT32)
        shape, facts = self._shape(tensor), case.facts
        is_bound = any(tensor.name in fact.symbols for fact in facts.known)
        is_index = is_bound and dtype in dtypes.INTEGER
        array = np.zeros(shape) if is_index else np.asarray(fill(self._random, shape), float)
        array = np.array(np.round(array * 4) if dtype in types.WHOLE else array, object)
        if dtype == dtypes.BOOL or types.limit(0, dtype) == 0 or (is_bound and not is_index):
            array = np.array(array > 0 if dtype == dtypes.BOOL else np.abs(array), object)
        if not tensor.name or tensor.name in facts.tensors or array.size <= _SMALL:
            for at in np.ndindex(*shape):
                value = facts.resolve(
                    case.noting(partial(v.element, case, tensor, at), closed=True)[0]
                )
                if not (tensor.name and t.is_a(value, "element")):
                    array[at] = self._number(value)
        for term, number in self._example.items() if fill is _FILLS[0] or is_bound else ():
            if term.kind == "element" and term.data == tensor.name:
                at = tuple(int(self._number(place)) for place in term.args[1:])
                at = at[len(at) - len(shape) :]
                if all(0 <= place < size for place, size in zip(at, shape, strict=True)):
                    array[at] = number
        low, high = types.finite_range(dtype)
        convert = int if dtype in types.WHOLE else float
        numbers = [convert(min(max(x, low), high)) for x in array.flat]
        return np.array(numbers, dtypes.to_numpy(dtype)).reshape(shape)


def _key(item: Any) -> Any:
    return item if type(item) is Tensor else id(item)


# Ways to fill a tensor. Only the first is overwritten with the elements that the solver gave.
_FILLS: list[Callable[..., np.ndarray]] = [
    lambda random, shape: random.normal(size=shape),
    lambda random, shape: random.normal(size=shape) * 3,
    lambda random, shape: random.normal(size=shape) / 100,
    lambda random, shape: -np.abs(random.normal(size=shape)),
    lambda _, shape: np.arange(math.prod(shape)).reshape(shape) / 4,
]
