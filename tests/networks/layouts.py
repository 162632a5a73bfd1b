"""Blocks that move, pick or combine elements. Each takes a tensor and gives one."""

from tests.networks.building import END, NAMES, broadcast, is_fixed, need, replaced


def any_axis(x):
    need(x.rank)
    return x.net.random.randrange(-x.rank, x.rank)


def loosened(net, shape, keeps=0.7):
    """A shape of an input that broadcasts to `shape`."""
    sizes = [n if (is_fixed(n) or n in NAMES) and net.chance(keeps) else 1 for n in shape]
    return sizes[net.one_of(0, 0, net.random.randint(0, len(sizes))) :]


def twin(x):
    """Another tensor of the same shape."""
    net = x.net
    others = [y for y in net.results if y.shape == x.shape and y is not x]
    if others and net.chance(0.5):
        return net.random.choice(others)
    if all(is_fixed(size) or size in NAMES for size in x.shape) and net.chance(0.7):
        if x.rank > 1 and net.chance(0.3):
            return net.input((*x.shape[:-2], x.shape[-1], x.shape[-2])).transposed()
        return net.input(x.shape)
    return x.then(net.one_of("Tanh", "Neg", "Relu"))


def partner(x):
    """A tensor that broadcasts with `x`."""
    net = x.net
    match net.random.randrange(5):
        case 0:
            return net.constant(net.one_of(0.0, 1.0, 2.0, 0.5, -1.0, [1.0], [[0.25]]))
        case 1:
            return net.gain(*[size if is_fixed(size) else 1 for size in loosened(net, x.shape)])
        case 2:
            return net.input(loosened(net, x.shape))
        case 3:
            fitting = [y for y in net.results if broadcast(x.shape, y.shape) is not None]
            return net.random.choice(fitting or [x])
    return twin(x)


def transpose(x):
    return x.transposed(*x.net.random.sample(range(x.rank), x.rank) * x.net.chance(0.7))


def stack(x):
    net = x.net
    axis = net.random.randint(-x.rank - 1, x.rank)
    parts = [x, *(twin(x) for _ in range(net.one_of(1, 1, 2)))]
    return net.joined([part.unsqueezed(axis) for part in parts], axis)


def concat(x):
    net, axis = x.net, any_axis(x)
    longer = replaced(x.shape, axis, net.one_of(1, 2, *NAMES))
    parts = [x, twin(x) if net.chance(0.6) else net.input(longer)]
    return net.joined(net.random.sample(parts, 2), axis)


def pick(x):
    net, axis = x.net, any_axis(x)
    size = x.shape[axis]
    need(size != 0)
    at = net.random.randrange(-size, size) if is_fixed(size) else net.one_of(0, 0, -1, -1, 1)
    match net.random.randrange(7):
        case 0 | 1 | 2:
            return x.then("Gather", at, axis=axis, shape=replaced(x.shape, axis))
        case 3:
            indices = net.one_of([at], [at], [at, 0])
            return x.then("Gather", indices, axis=axis, shape=replaced(x.shape, axis, len(indices)))
        case 4:
            index = net.input((), "int64", lambda normal: (normal > 0) - 1)
            return x.then("Gather", index, axis=axis, shape=replaced(x.shape, axis))
    return x.sliced(axis, at, at + 1 or END)


def trim(x):
    bounds = (0, END), (1, END), (0, -1), (0, 2), (-2, END), (0, END, 2), (-1, -END, -1), (1, 3)
    y = x.sliced(any_axis(x), *x.net.one_of(*bounds))
    need(0 not in y.shape or x.net.chance(0.1))
    return y


def trim_to_size(x):
    """As a table of positions is cut to the length of the text."""
    net, axis, name = x.net, any_axis(x), x.net.one_of(*NAMES)
    size = name if x.shape[axis] == name else net.fresh("?")
    return x.then("Slice", [0], net.size(name), [axis], shape=replaced(x.shape, axis, size))


def chosen_by_data(x):
    net, axis = x.net, any_axis(x)
    flags, shape = net.flags([x.shape[axis]]), replaced(x.shape, axis, net.fresh("?"))
    if net.chance(0.4):
        return x.then("Compress", flags, axis=axis, shape=shape)
    found = flags.then("NonZero", shape=(1, shape[axis]), dtype="int64")
    return x.then(
        "Gather", found.then("Reshape", [-1], shape=[shape[axis]]), axis=axis, shape=shape
    )


def split(x):
    net, axis = x.net, any_axis(x)
    size = x.shape[axis]
    need(is_fixed(size) and size > 1)
    sizes = [size // 2, size - size // 2]
    if net.chance(0.5):
        shapes = [replaced(x.shape, axis, each) for each in sizes]
        a, b = net.op("Split", x, axis=axis, split=sizes, shapes=shapes)
    else:
        a, b = x.sliced(axis, 0, sizes[0]), x.sliced(axis, sizes[0], net.one_of(size, END))
    net.results += [a, b]
    if net.chance(0.5):
        return net.joined(net.one_of([a, b], [b, a]), axis)
    return a * b.then("Sigmoid") if a.shape == b.shape else a


def unstack(x):
    net, axis = x.net, any_axis(x)
    need(x.shape[axis] in (2, 3))
    shape = replaced(x.shape, axis)
    parts = [x.then("Gather", at, axis=axis, shape=shape) for at in range(x.shape[axis])]
    net.results += parts
    return sum(parts[2:], parts[0] * parts[1].then("Tanh"))


def reshape(x):
    net, axis = x.net, any_axis(x) % x.rank
    size = x.shape[axis]
    match net.random.randrange(6):
        case 0:
            return x.unsqueezed(net.random.randint(-x.rank - 1, x.rank))
        case 1 | 2 if 1 in x.shape:
            axis = x.shape.index(1)
            return x.then("Squeeze", axes=[axis], shape=replaced(x.shape, axis))
        case 1 | 3 if is_fixed(size) and size % 2 == 0:
            return x.reshaped(*replaced(x.shape, axis, *net.random.sample([2, size // 2], 2)))
        case 4:
            return x.reshaped(*replaced(x.shape, axis, *net.random.sample([1, size], 2)))
    return x.reshaped(*x.shape[:axis], x.shape[axis : axis + 2], *x.shape[axis + 2 :])


def repeat(x):
    net, axis = x.net, any_axis(x)
    if net.chance(0.3):
        size = x.shape[axis]
        shape = replaced(x.shape, axis, 2 * size if is_fixed(size) else f"{size}*2")
        return x.then("Tile", replaced([1] * x.rank, axis, 2), shape=shape)
    return x.expanded(*[net.one_of(2, *NAMES) if size == 1 else size for size in x.shape])


def pad(x):
    net, axis = x.net, any_axis(x)
    size, (before, after) = x.shape[axis], net.one_of((1, 1), (0, 1), (2, 0), (0, 0))
    size = size + before + after if is_fixed(size) else f"{size}+{before + after}"
    pads = replaced([0] * x.rank, axis, before) + replaced([0] * x.rank, axis, after)
    return x.then("Pad", pads, shape=replaced(x.shape, axis, size))


def arithmetic(x):
    net = x.net
    if net.chance(0.15):
        return x / net.one_of(2.0, 0.5, -4.0)
    op = net.one_of("Add", "Add", "Mul", "Mul", "Sub", "Max", "Min")
    return net.op(op, *net.random.sample([x, partner(x)], 2))


def choose(x):
    net = x.net
    flags = net.flags(loosened(net, x.shape))
    flags = flags.then("Not") if net.chance(0.3) else flags
    return net.op("Where", flags, *net.random.sample([x, partner(x)], 2))


def fill(x):
    """As `zeros_like` and `ones` are exported."""
    net = x.net
    sizes = net.listed([net.size(size, x) for size in x.shape])
    filled = net.op("ConstantOfShape", sizes, shape=x.shape, dtype="float32").cast(x.dtype)
    filled = filled + 1.0 if net.chance(0.5) else filled
    return net.one_of(x.__add__, x.__mul__, lambda y: net.joined([x, y], any_axis(x)))(filled)


def reduce(x):
    net = x.net
    axes = {any_axis(x) % x.rank for _ in range(net.one_of(1, 1, 2))}
    op = net.one_of("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax")
    return x.reduced(op, sorted(axes), net.random.randrange(2))
