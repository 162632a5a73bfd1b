"""Writes a random network node by node. Shapes are followed by name, so nothing is run.

A size is a number, a name that inputs share, or a text that stands for a computed size.
"""

import random
from contextlib import contextmanager
from itertools import zip_longest

import numpy as np
from onnx import helper, numpy_helper

from tests.random_graphs import RejectedError

NAMES = ("B", "S", "T")
END = 2**63 - 1
_INPUT_SINCE = {"ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13, "Split": 13}
_GIVES_BOOL = ("Equal", "Greater", "Less", "IsNaN")


def need(condition):
    if not condition:
        raise RejectedError


def is_fixed(*sizes):
    return all(isinstance(size, int) for size in sizes)


def replaced(shape, axis, *sizes):
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes):
    """None if the shapes are not known to fit."""
    columns = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in columns):
        return None
    return tuple(sizes.pop() if sizes else 1 for sizes in reversed(columns))


def _binary(op):
    return (lambda a, b: a.net.op(op, a, b)), (lambda a, b: a.net.op(op, b, a))


class Tensor:
    def __init__(self, net, name, shape, dtype):
        self.net, self.name, self.shape, self.dtype = net, name, tuple(shape), np.dtype(dtype)
        self.rank = len(self.shape)

    __add__, __radd__ = _binary("Add")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary("Mul")
    __truediv__, __rtruediv__ = _binary("Div")

    def __matmul__(self, other):
        batch = broadcast(self.shape[:-2], other.shape[:-2])
        need(batch is not None and self.rank and other.rank)
        need(self.shape[-1] == other.shape[-min(2, other.rank)])
        columns = other.shape[-1:] if other.rank > 1 else ()
        return self.net.op("MatMul", self, other, shape=(*batch, *self.shape[-2:-1], *columns))

    def then(self, op, *others, **options):
        """For an operator that keeps the shape, unless `shape` is given."""
        return self.net.op(op, self, *others, **{"shape": self.shape, **options})

    def cast(self, dtype):
        if self.dtype == dtype and self.net.chance(0.9):
            return self
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dtype=dtype)

    def transposed(self, *perm):
        """Without `perm`, the last two axes are swapped."""
        need(self.rank > 1)
        perm = perm or (*range(self.rank - 2), self.rank - 1, self.rank - 2)
        return self.then("Transpose", perm=perm, shape=[self.shape[axis] for axis in perm])

    def unsqueezed(self, axis):
        shape = list(self.shape)
        shape.insert(axis % (self.rank + 1), 1)
        return self.then("Unsqueeze", axes=[axis], shape=shape)

    def reduced(self, op, axes, keepdims=1):
        over = {axis % self.rank for axis in axes}
        shape = [
            1 if i in over else n for i, n in enumerate(self.shape) if keepdims or i not in over
        ]
        return self.then(op, axes=list(axes), keepdims=keepdims, shape=shape)

    def sliced(self, axis, start, end, step=1):
        size = self.shape[axis]
        size = (
            len(range(size)[start:end:step]) if is_fixed(size) else f"{size}[{start}:{end}:{step}]"
        )
        steps = [[step]] if step != 1 or self.net.chance(0.5) else []
        shape = replaced(self.shape, axis, size)
        return self.then("Slice", [start], [end], [axis], *steps, shape=shape)

    def reshaped(self, *sizes):
        """A tuple among the sizes is their product. The target is spelled as exporters do."""
        net, parts, shape = self.net, [], []
        free = net.random.randrange(2 * len(sizes) or 1)
        for axis, size in enumerate(sizes):
            factors = size if isinstance(size, tuple) else (size,)
            number = int(np.prod([n for n in factors if is_fixed(n)]))
            names = [n for n in factors if not is_fixed(n)]
            shape.append("*".join(names + [str(number)] * (number != 1)) if names else number)
            if axis == free:
                parts.append([-1])
            elif not names:
                parts.append([number])
            elif self.shape[axis : axis + 1] == factors and net.chance(0.4):
                parts.append([0])
            else:
                part = net.size(names[0], self)
                for name in names[1:]:
                    part = part * net.size(name, self)
                parts.append(part * [number] if number != 1 else part)
        return self.then("Reshape", net.listed(parts), shape=shape)

    def expanded(self, *sizes):
        target = self.net.listed([self.net.size(size, self) for size in sizes])
        return self.then("Expand", target, shape=broadcast(self.shape, sizes))

    def info(self):
        sizes = [size if is_fixed(size) or size in NAMES else None for size in self.shape]
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, sizes)


class Network:
    def __init__(self, seed):
        self.random = r = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = r.choice([11, 13, 14, 17, 17, 18, 18, 20, 21, 23])
        self.dtype = np.dtype(r.choice(["float32", "float32", "float16"]))
        self.nodes, self.initializers = [], []
        self.inputs = {}  # each with what makes its contents of standard normal numbers
        self.tensors = []  # all that are in sight
        self.results = []  # those that a block may start from
        self.exported = []  # those that must be outputs
        self._serial = 0

    def chance(self, share):
        return self.random.random() < share

    def one_of(self, *options):
        return self.random.choice(options)

    def fresh(self, stem="v"):
        self._serial += 1
        return f"{stem}{self._serial}"

    def input(self, shape, dtype=None, contents=lambda normal: normal):
        need(all(is_fixed(size) or size in NAMES for size in shape))
        tensor = Tensor(self, self.fresh("x"), shape, dtype or self.dtype)
        self.inputs[tensor] = contents
        self.tensors.append(tensor)
        return tensor

    def flags(self, shape):
        return self.input(shape, bool, lambda normal: normal > 0)

    def constant(self, contents, dtype=None):
        array = np.asarray(contents)
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else array.dtype))
        tensor = Tensor(self, self.fresh("c"), array.shape, array.dtype)
        self.initializers.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def weight(self, *shape, terms=1):
        """Its products of so many `terms` are near 1 in size, so nothing nears overflow."""
        need(is_fixed(*shape))
        return self.constant(self.numbers.standard_normal(shape) / max(terms, 1) ** 0.5)

    def gain(self, *shape):
        need(is_fixed(*shape))
        return self.constant(self.numbers.uniform(0.5, 1.5, shape))

    def op(self, op, *inputs, shape=None, dtype=None, shapes=None, **attributes):
        """Numbers become constants. With `shapes`, there is a result for each."""
        for name in ("axes", "split"):
            if name in attributes and self.opset >= _INPUT_SINCE.get(op, 18):
                inputs = (*inputs, attributes.pop(name))
        typed = [x.dtype for x in inputs if isinstance(x, Tensor) and x.dtype.kind == "f"]
        inputs = [
            x if isinstance(x, Tensor) else self.constant(x, *typed[: isinstance(x, float)])
            for x in inputs
        ]
        if shape is None and shapes is None:
            shape = broadcast(*(x.shape for x in inputs))
            need(shape is not None)
        dtype = dtype or (bool if op in _GIVES_BOOL else inputs[op == "Where"].dtype)
        made = [Tensor(self, self.fresh(), each, dtype) for each in shapes or [shape]]
        need(all(x.rank < 6 and np.prod([n for n in x.shape if is_fixed(n)]) < 5000 for x in made))
        if op in ("Add", "Mul") and self.chance(0.2):
            inputs.reverse()
        names = [[x.name for x in tensors] for tensors in (inputs, made)]
        self.nodes.append(helper.make_node(op, *names, **attributes))
        self.tensors += made
        return made if shapes else made[0]

    def size(self, size, near=None):
        """As a list of one. It is read from `near`, or from any tensor that is said to have it."""
        if is_fixed(size):
            return [size]
        owners = [x for x in self.tensors if size in x.shape]
        need(owners)
        x = near if near in owners and self.chance(0.7) else self.random.choice(owners)
        shape, axis = x.then("Shape", shape=[x.rank], dtype="int64"), x.shape.index(size)
        if self.chance(0.5):
            return shape.then("Gather", axis, shape=()).unsqueezed(0)
        return shape.sliced(0, axis, axis + 1)

    def listed(self, parts):
        if all(isinstance(part, list) for part in parts):
            return np.array([part[0] for part in parts], "int64")
        return self.op("Concat", *parts, axis=0, shape=[len(parts)])

    def joined(self, parts, axis):
        need(len({replaced(x.shape, axis) for x in parts}) == 1)
        sizes = [x.shape[axis] for x in parts]
        size = sum(sizes) if is_fixed(*sizes) else "+".join(map(str, sizes))
        return self.op("Concat", *parts, axis=axis, shape=replaced(parts[0].shape, axis, size))

    @contextmanager
    def aside(self):
        """Gathers the nodes that are written meanwhile, whose results then go out of sight."""
        outer = self.nodes, self.tensors, self.results, self.exported
        self.nodes, self.tensors, self.results, self.exported = [], *map(list, outer[1:])
        try:
            yield self.nodes
        finally:
            self.nodes, self.tensors, self.results, self.exported = outer
