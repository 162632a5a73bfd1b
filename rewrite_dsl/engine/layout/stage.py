"""Choosing where the rules of `stage layout` fire, so that the model costs least.

One move seldom pays by itself, and past a value with several readers it adds a Transpose. But
each node either flips to the other layout or stays, and a value costs one Transpose just if the
nodes around it disagree. The best choice is therefore a minimum cut.
"""

from __future__ import annotations

import graphlib
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.layout.flips import Flip, Flips, Perm, View, inverse, perm_of
from rewrite_dsl.engine.layout.min_cut import SINK, SOURCE, Network
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import new_nodes
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.matching.replace import Obstacle, Plan
from rewrite_dsl.targets.costs import Costs
from rewrite_dsl.targets.target import Target


@dataclass(frozen=True, slots=True)
class _Border:
    """The nodes around a value. The source stands for a Transpose that has or wants its twin."""

    members: list[Hashable]
    cost: int
    transposes: list[Node]


class LayoutStage:
    """Looks at the whole graph when its turn first comes, and again when the others have ended."""

    def __init__(
        self,
        analysis: Analysis,
        moving: list[Rule],
        rules: Iterable[Rule],
        target: Target,
        costs: Costs,
        objection: Callable[[Found, Plan], Obstacle | None],
    ) -> None:
        self._flips = Flips(analysis, moving, rules, target, costs) if moving else None
        self._objection = objection
        self._scope = analysis.graph.main
        self._vetoed: set[Node] = set()
        self.is_due = self.is_stale = False

    def enter(self, scope: Scope) -> None:
        self._scope, self.is_due = scope, True

    def look_again(self) -> bool:
        self.is_due = self.is_stale
        return self.is_due

    def moves(self, is_vetoed: Callable[[Found, Plan], bool]) -> Iterator[tuple[Found, Plan]]:
        """Each is to be made before the next is asked for."""
        self.is_due = self.is_stale = False
        for scope in list(self._scope.inwards()) if self._flips else ():
            assert self._flips is not None
            look = _Look(scope, self._flips, self._allows)
            for region in list(look.regions()):
                vetoed = [f.found.nodes[0] for f in region if is_vetoed(f.found, f.plan)]
                self.is_due |= bool(vetoed)
                self._vetoed.update(vetoed)
                for flip in () if vetoed else region:
                    if not flip.is_outdated:  # else the next look plans it anew
                        self.is_due = True
                        look.connect(flip)
                        yield flip.found, flip.plan
                yield from self._absorb(look, is_vetoed)

    def _absorb(
        self, look: _Look, is_vetoed: Callable[[Found, Plan], bool]
    ) -> Iterator[tuple[Found, Plan]]:
        """The price left out the Transposes that another stage's rule does away with.

        That has to happen now. Until its turn, the next look or a third rule could move them back.
        """
        assert self._flips is not None
        for value, node in look.take_unpriced():
            move = self._flips.absorbing(node)
            if move and not self._objection(*move) and not is_vetoed(*move):
                yield move
            else:
                self._flips.unabsorbed.add(value)

    def _allows(self, flip: Flip) -> bool:
        is_vetoed = flip.found.nodes[0] in self._vetoed
        return not is_vetoed and not self._objection(flip.found, flip.plan)


class _Look:
    """One look at one graph or subgraph."""

    def __init__(self, scope: Scope, flips: Flips, allows: Callable[[Flip], bool]) -> None:
        self._scope, self._probes, self._allows = scope, flips, allows
        self._flips: dict[Node, Flip] = {}
        self._ports: set[tuple[Node, View]] = set()
        self._views: dict[View, None] = {}
        self._twins: dict[View, Value] = {}
        self._absorbed: set[View] = set()  # a rule gives their twins without a Transpose
        self._unpriced: list[tuple[Value, Node | None]] = []

    def regions(self) -> Iterator[list[Flip]]:
        """Groups of flips that each gain something as a whole, in the order to make them."""
        self._explore()
        borders = {view: self._border(view) for view in self._views if not view[0].is_constant}
        network = Network()
        for view, border in borders.items():
            network.tie(border.members, border.cost)
            network.tie(self._integer_kernel(view), math.inf)
        for node, flip in self._flips.items():
            network.charge(node, SINK, max(flip.price, 0))
            network.charge(SOURCE, node, max(-flip.price, 0))
        side = network.source_side()
        # A Transpose between two regions is a gain for only one. The other waits for the next look.
        taken: set[Node] = set()
        for nodes, views in self._connected(borders, side):
            around = [node for view in views for node in borders[view].transposes]
            if len(set(around)) == len(around) and taken.isdisjoint(around):
                taken.update(around)
                yield [self._flips[node] for node in nodes]

    def connect(self, flip: Flip) -> None:
        """Make the flip's plan read the twins, once the flips before it are made."""
        twins = {stand_in: self._twin(view) for stand_in, view in flip.reads.items()}
        results = flip.plan.edit.replacements
        for node in new_nodes(results.values()):
            node.inputs = [value and twins.get(value, value) for value in node.inputs]
        results.update({old: twins.get(new, new) for old, new in results.items()})

    def take_unpriced(self) -> Iterator[tuple[Value, Node]]:
        """The Transposes that were made for such twins since the last call, with what they read."""
        made, self._unpriced = self._unpriced, []
        return ((value, node) for value, node in made if node and node.scope)

    def _twin(self, view: View) -> Value:
        value, perm = view
        source = value.producer
        if source and perm_of(source) == perm and source.inputs[0]:
            return source.inputs[0]
        twin = self._twins.get(view)
        # One that became a result has given way to the value that it replaced.
        if twin is None or (twin.producer and twin not in twin.producer.outputs):
            twin = self._twins[view] = self._probes.transposed(value, inverse(perm), self._scope)
            self._unpriced += [(value, twin.producer)] * (view in self._absorbed)
        return twin

    def _explore(self) -> None:
        """Find each node's flip. What follows a Transpose has first pick of the permutation."""
        later: deque[View] = deque()
        for node in sorted(self._scope.nodes, key=lambda node: node.order):
            if (perm := perm_of(node) or _perm_of_units(node)) and perm != tuple(sorted(perm)):
                data, result = node.inputs[0], node.outputs[0]
                assert data and result
                self._spread(deque([(result, perm)]), later)
                later.append((data, inverse(perm)))
        self._spread(later, later)

    def _spread(self, waiting: deque[View], later: deque[View]) -> None:
        while waiting:
            value, perm = view = waiting.popleft()
            if view in self._views:
                continue
            self._views[view] = None
            for node in () if value.is_constant else (value.producer, *value.readers):
                if node is None or node.scope is not self._scope or node in self._flips:
                    continue
                flip = self._probes.of(node, perm)
                if flip and view in (*flip.gives, *flip.reads.values()) and self._allows(flip):
                    self._flips[node] = flip
                    self._ports.update((node, port) for port in (*flip.gives, *flip.reads.values()))
                    waiting += flip.gives
                    later += flip.reads.values()

    def _border(self, view: View) -> _Border:
        value, perm = view
        members: list[Hashable] = [SINK] * bool(value.exports)
        cost, transposes = self._probes.price_of_twin(view, self._scope), []
        for node in (value.producer, *value.readers):
            is_here = node is not None and node.scope is self._scope
            other = perm_of(node) if is_here else None
            has_twin = other == perm and node is value.producer
            if node and other and (has_twin or self._probes.merges(node, other)):
                # Any other permutation merges with this one, at no cost.
                transposes.append(node)
                members += [SOURCE] * (other == (perm if node is value.producer else inverse(perm)))
            elif (node, view) in self._ports:
                members.append(node)
            elif is_here and node is value.producer:
                needed = self._probes.nodes_for_twin(view)
                members += [SINK] if needed is None else [SOURCE] * (needed == 0)
                if needed is not None:
                    cost = 1
                    self._absorbed.add(view)
            else:
                members.append(SINK)
        return _Border(members, cost, transposes)

    def _integer_kernel(self, view: View) -> list[Hashable]:
        """A runtime fuses a node with the quantization around it, if nothing comes between."""
        value, source = view[0], view[0].producer
        if source is None or perm_of(source):
            return []
        readers = [node for node in value.readers if not perm_of(node)]
        ends: list[Hashable] = []
        if source.proto.op_type != "DequantizeLinear":
            readers = [node for node in readers if node.proto.op_type == "QuantizeLinear"]
        elif value.exports:  # onnxruntime can break a Transpose that reads a DequantizeLinear
            ends = [SINK]
        return ends + [n if (n, view) in self._ports else SINK for n in (source, *readers)]

    def _connected(
        self, borders: dict[View, _Border], side: set[Hashable]
    ) -> Iterator[tuple[list[Node], list[View]]]:
        left = {node for node in self._flips if node in side}
        for first in self._flips:
            if first not in left:
                continue
            left.remove(first)
            nodes, views = [first], dict[View, None]()
            for node in nodes:
                flip = self._flips[node]
                for view in (*flip.gives, *flip.reads.values()):
                    if view in borders and view not in views:
                        views[view] = None
                        near = [
                            n for n in borders[view].members if isinstance(n, Node) and n in left
                        ]
                        left.difference_update(near)
                        nodes += near
            yield _producers_first(nodes), list(views)


def _producers_first(nodes: list[Node]) -> list[Node]:
    """`order` alone will not do, as the nodes of one rewrite share theirs."""
    members = set(nodes)
    needs = {n: [v.producer for v in n.inputs if v and v.producer in members] for n in nodes}
    return [node for node in graphlib.TopologicalSorter(needs).static_order() if node]


def _perm_of_units(node: Node) -> Perm | None:
    """The Transpose that a Reshape stands for, if it only moves axes of size 1."""
    if node.op != "Reshape" or not (node.inputs and node.outputs):
        return None
    old, new = (value.shape if value else None for value in (node.inputs[0], node.outputs[0]))
    if not old or not new or len(old) != len(new):
        return None
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    was, now = (sorted(range(len(old)), key=lambda axis: s[axis] == 1) for s in (old, new))
    return tuple(was[now.index(axis)] for axis in range(len(old)))
