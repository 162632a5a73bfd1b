"""A seed as a small network in which many rules meet, with inputs of awkward sizes."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from tests.networks import layers, layouts
from tests.networks.attention import attention
from tests.networks.building import NAMES, Network, need
from tests.random_graphs import RejectedError

FLAGS = [{"target": "ort", "opset": "auto"}] * 2 + [{"target": "ort"}, {"opset": "auto"}]


@dataclass(frozen=True)
class Trial:
    model: onnx.ModelProto
    feeds: list
    options: list  # each is given to `optimize`; "rules" is their text
    values: dict  # how each value would be declared, if it were an input


def branch(x):
    """An If, as in a decoder that is exported with and without its cache."""
    net, bodies, results = x.net, {}, []
    for name in ("then_branch", "else_branch"):
        with net.aside() as nodes:
            y = grown(net.one_of(x, layouts.twin(x)), _BLOCKS[:-1]).then("Identity")
        results.append(y)
        bodies[name] = helper.make_graph(nodes, name, [], [_without_sizes(y)])
    need(results[0].rank == results[1].rank)
    pairs = zip(*(y.shape for y in results), strict=True)
    shape = [a if a == b else net.fresh("?") for a, b in pairs]
    return net.op("If", net.flags([1]), shape=shape, dtype=x.dtype, **bodies)


_BLOCKS = [
    *[layouts.transpose] * 8,
    *[layouts.pick] * 6,
    *[layouts.reshape, layouts.arithmetic, layers.linear, layers.conv] * 4,
    *[layouts.stack, layers.norm, layers.activation, attention] * 3,
    *[layouts.concat, layouts.trim, layouts.split, layouts.reduce, layers.product] * 2,
    *[layouts.trim_to_size, layouts.chosen_by_data, layouts.repeat, layouts.pad, layouts.choose],
    *[layouts.unstack, layers.pool, layers.upsample, layers.residual, layers.residual],
    *[layouts.fill, layers.affine, layers.batch_norm, layers.softmax, branch],
]


def grown(x, blocks):
    """A block that fits `x` is put after it. What a misfit leaves behind is pruned in the end."""
    while True:
        exported = len(x.net.exported)
        try:
            return x.net.random.choice(blocks)(x)
        except RejectedError:
            del x.net.exported[exported:]


def first_tensor(net):
    sizes = [net.one_of("B", "B", 1, 2), net.one_of("S", "S", "S", "B", 3, 6), layers.width(net)]
    match net.random.randrange(8):
        case 0:
            del sizes[net.random.randrange(2)]
        case 1 | 2:
            sizes[1:] = sizes[:0:-1]
        case 3:
            sizes[1:] = *sizes[:0:-1], net.one_of("T", "S", 4)
    if net.chance(0.1):
        try:
            return layers.readings(net, sizes)
        except RejectedError:
            pass
    return net.input(sizes)


def draw(seed):
    net = Network(seed)
    ends = [first_tensor(net)]
    net.results += ends
    for _ in range(net.random.randint(3, 9)):
        x = ends[-1] if net.chance(0.85) else net.random.choice(net.results)
        y = grown(x, _BLOCKS)
        ends = [end for end in ends if end is not x or net.chance(0.08)] + [y]
        net.results.append(y)
    ends = [
        y.then("Identity") if y in net.inputs else y for y in dict.fromkeys(ends + net.exported)
    ]
    inputs, outputs = [x.info() for x in net.inputs], [_without_sizes(y) for y in ends]
    graph = helper.make_graph(net.nodes, "g", inputs, outputs, net.initializers)
    prune(graph)
    imports = [helper.make_opsetid("", net.opset)]
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
    read = {item.name for item in graph.input}
    feeds = list(_feeds(net, [x for x in net.inputs if x.name in read]))
    values = {x.name: x.info() for x in net.tensors if x.dtype.kind == "f"}
    # Rewriting is most of the cost, and the flags change little without attention or a norm.
    is_flagged = any(node.op_type in ("Softmax", "Sqrt") for node in graph.node) or net.chance(0.3)
    return Trial(model, feeds, [{}, *[net.random.choice(FLAGS)] * is_flagged], values)


def _without_sizes(y):
    kind = helper.np_dtype_to_tensor_dtype(y.dtype)
    return helper.make_tensor_value_info(y.name, kind, [None] * y.rank)


def prune(graph):
    """Removes what no output needs. Gives the names that are needed."""
    needed = {item.name for item in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed.update(node.input, *(prune(a.g) for a in node.attribute if a.HasField("g")))
    for items in (graph.input, graph.initializer):
        for index in reversed(range(len(items))):
            if items[index].name not in needed:
                del items[index]
    return needed


def _feeds(net, inputs):
    """At usual sizes; with blank rows; with a size of 1 or 0; with two sizes for one name."""
    r = net.random
    usual = dict(zip(NAMES, r.sample([2, 3, 4, 5], 3), strict=True))
    places = [(x, axis) for x in inputs for axis, size in enumerate(x.shape) if size in NAMES]
    names = [x.shape[axis] for x, axis in places]

    def feed(sizes, odd=(), odd_size=None, blank=0.0):
        arrays = {}
        for x in inputs:
            shape = [
                odd_size if (x, axis) in odd else sizes.get(size, size)
                for axis, size in enumerate(x.shape)
            ]
            normal = net.numbers.standard_normal(shape)
            normal = normal * (net.numbers.random(shape[:-1] + [1] * bool(shape)) >= blank)
            arrays[x.name] = np.asarray(net.inputs[x](normal)).astype(x.dtype)
        return arrays

    yield feed(usual)
    yield feed(usual, blank=0.5)
    if any(x.dtype == bool for x in inputs):
        yield {name: a & False if a.dtype == bool else a for name, a in feed(usual).items()}
    for name in dict.fromkeys(names):
        yield feed(usual | {name: 1})
        yield feed(usual | {name: 0})
    shared = [place for place, name in zip(places, names, strict=True) if names.count(name) > 1]
    for x, axis in r.sample(shared, min(3, len(shared))):
        for size in (1, r.choice([0, 6])):
            yield feed(usual, [(x, axis)], size)
        yield feed(usual | {x.shape[axis]: 1}, [(x, axis)], 3)
