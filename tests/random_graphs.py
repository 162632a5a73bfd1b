"""Random valid models, dense in shape arithmetic, no-ops, twins and subgraphs.

Nodes are proposed blindly and kept if onnxruntime runs them, so nothing here shares the
product's idea of shapes. Each value's contents are recorded for several sizes of N and M.
"""

import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import session

SIZES = [(2, 3), (4, 2), (1, 1), (6, 1), (0, 3), (2, 0)]
_REQUIRED = 2  # a node must run on the first sizes; it may fail on the others
_INPUTS = [("N", "M"), ("N", 4), ("N", "M", 4), ("M",), (2, 4), (4, 4), ("N", 1, "M"), (), (4,)]
_END = 2**63 - 1
_AS_INPUTS_SINCE = {"ReduceMean": 18, "ReduceProd": 18, "ReduceMax": 18}


class RejectedError(Exception):
    pass


def info(name, array, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


class RandomGraph:
    """`runs[i]` has the contents of each value that can be computed at `SIZES[i]`."""

    def __init__(self, source, steps=12, shapes_only=False, opaque=False):
        """`source` makes the choices: `drawn_graphs.Draws`, or a seed for one fixed graph."""
        is_seed = isinstance(source, int)
        self.random = r = random.Random(source) if is_seed else source
        self.numbers = np.random.default_rng(source if is_seed else r.randrange(100))
        self.opset = r.choice([11, 13, 15, 18, 21, 23])
        self.nodes, self.initializers, self.inputs, self.names = [], [], [], []
        self.runs = [{} for _ in SIZES]
        self.serial = 0
        for index, shape in enumerate(r.sample(_INPUTS, 3)):
            for run, (n, m) in zip(self.runs, SIZES, strict=True):
                sizes = [{"N": n, "M": m}.get(size, size) for size in shape]
                run[f"x{index}"] = self.numbers.standard_normal(sizes).astype("f")
            self.inputs.append(info(f"x{index}", run[f"x{index}"], shape))
            self.names.append(f"x{index}")
        moves = [self.layout, self.layout, self.reshape, self.size_math, self.sized]
        if not shapes_only:
            moves += [self.math, self.math, self.no_op, self.twin, self.fusable, self.branch]
        if opaque:
            moves += [self.loop, self.loop, self.sequence, self.vendor, self.choice, self.no_op]
        for _ in range(steps):
            try:
                r.choice(moves)()
            except RejectedError:
                continue
        self.add("Abs", self.tensor())
        self.model = self.finish()

    def __repr__(self):
        return onnx.printer.to_text(self.model)

    def finish(self):
        read = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes for name in node.output if name in self.runs[0]]
        chosen = [n for n in made[:-1] if self.random.random() < (0.08 if n in read else 0.85)]
        # Its float64 values come from float32 ones, so they are judged in that precision.
        chosen = [
            self.add("Cast", name, to=1) if self.runs[0][name].dtype == np.float64 else name
            for name in [*chosen, made[-1]]
        ]
        outputs = [self.typed(name) for name in chosen]
        graph = helper.make_graph(self.nodes, "g", self.inputs, outputs, self.initializers)
        return self.wrap(graph)

    def typed(self, name):
        return info(name, self.runs[0][name], [None] * self.runs[0][name].ndim)

    def wrap(self, graph):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def feeds(self):
        """Those on which onnxruntime runs the whole model. It has faults that no node shows."""
        made = [name for node in self.nodes for name in node.output if name in self.runs[0]]
        names = [item.name for item in self.inputs]
        runs = [run for run in self.runs if all(name in run for name in made)]
        results = _run_each(self.model, names, runs)
        return [
            {name: run[name] for name in names}
            for run, arrays in zip(runs, results, strict=True)
            if arrays
        ]

    def with_false_shapes(self):
        """A copy in which every value but the inputs has a stored shape, and few are true."""
        r, model = self.random, onnx.ModelProto()
        model.CopyFrom(self.model)

        def falsify(item, traced):
            sizes = [r.choice([size, size, 1, 0, "N", "M"]) for size in traced]
            shape = r.choice([traced, sizes, sizes, [], [1, *sizes]])
            item.type.CopyFrom(
                helper.make_tensor_type_proto(item.type.tensor_type.elem_type, shape)
            )

        outputs = {item.name for item in model.graph.output}
        made = [name for node in self.nodes for name in node.output if name in self.names]
        model.graph.value_info.extend(self.typed(name) for name in made if name not in outputs)
        for item in (*model.graph.value_info, *model.graph.output):
            falsify(item, np.shape(self.runs[2].get(item.name, self.runs[0][item.name])))
        for body in (a.g for node in model.graph.node for a in node.attribute if a.HasField("g")):
            for item in (*body.input, *body.output):
                if item.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                    falsify(item, [r.randint(0, 2) for _ in range(r.randint(1, 3))])
        return model

    def fresh(self):
        self.serial += 1
        return f"v{self.serial}"

    def constant(self, content):
        name, array = self.fresh(), np.asarray(content)
        array = array.astype("f" if array.dtype.kind == "f" else array.dtype)
        if self.random.random() < 0.5:
            self.initializers.append(numpy_helper.from_array(array, name))
        else:
            tensor = numpy_helper.from_array(array)
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        for run in self.runs:
            run[name] = array
        return name

    def add(self, op, *inputs, outputs=1, captures=(), before=(), **attributes):
        """`before` are nodes that give the first input, which need not be a tensor."""
        if "axes" in attributes and self.opset >= _AS_INPUTS_SINCE.get(op, 13):
            inputs = (*inputs, attributes.pop("axes"))
        inputs = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        names = [self.fresh() for _ in range(outputs)]
        node = helper.make_node(op, inputs, names, f"n{self.serial}", **attributes)
        inner = {name for earlier in before for name in earlier.output}
        needed = sorted({*inputs, *captures} - {"", *inner})
        results = [onnx.ValueInfoProto(name=name) for name in names]
        alone = helper.make_graph([*before, node], "g", list(map(self.typed, needed)), results)
        found = _run_each(self.wrap(alone), needed, self.runs)
        for index, run in enumerate(self.runs):
            if found[index] and _is_forbidden(op, [run.get(name) for name in inputs], attributes):
                found[index] = None
        if any(arrays is None for arrays in found[:_REQUIRED]):
            raise RejectedError
        if len({tuple(a.ndim for a in arrays) for arrays in found if arrays}) > 1:
            raise RejectedError
        for run, arrays in zip(self.runs, found, strict=True):
            run.update(zip(names, arrays or (), strict=False))
        self.nodes += [*before, node]
        self.names += names
        return names[0] if outputs == 1 else names

    def tensor(self, kinds="f"):
        options = [name for name in self.names if self.runs[0][name].dtype.kind in kinds]
        return self.random.choice(options[-3:] if self.random.random() < 0.6 else options)

    def rank(self, name):
        return self.runs[0][name].ndim

    def axis(self, name):
        return self.random.randrange(-self.rank(name), self.rank(name)) if self.rank(name) else 0

    def size(self):
        """A one-element list of int64, spelled in one of the ways that exporters have."""
        r, x = self.random, self.tensor()
        known = [n for n in self.names if self.runs[0][n].dtype == np.int64]
        known = [n for n in known if self.runs[0][n].shape == (1,)]
        if known and r.random() < 0.4:
            return r.choice(known)
        if not self.rank(x) or r.random() < 0.2:
            return self.constant([r.randint(0, 4)])
        shape, axis = self.add("Shape", x), self.axis(x)
        if r.random() < 0.5:
            return self.add("Unsqueeze", self.add("Gather", shape, axis), axes=[0])
        return self.add("Slice", shape, [axis], [axis + 1 or _END])

    def size_math(self):
        r, a = self.random, self.size()
        op = r.choice("Add Sub Mul Div Mod Neg Min Max Cast Where ReduceProd".split())
        if op in ("Div", "Mod"):
            self.add(op, a, [r.choice([-2, 2, 3])])
        elif op == "Cast":
            self.add(op, self.add(op, a, to=r.choice([1, 6, 9])), to=7)
        elif op == "Where":
            test = self.add(r.choice(["Equal", "Less", "Greater"]), a, self.size())
            self.add(op, test, self.size(), [r.randint(-1, 2)])
        elif op == "ReduceProd":
            self.add(op, self.add("Shape", self.tensor()))
        else:
            self.add(op, *([a] if op == "Neg" else [a, self.size()]))

    def reshape(self):
        r, x = self.random, self.tensor()
        shape = self.add("Shape", x)
        parts = [self.add("Gather", shape, [axis]) for axis in range(self.rank(x))]
        parts = [[0] if r.random() < 0.2 else part for part in parts] or [[1]]
        at = r.randrange(len(parts))
        parts[at : at + r.randint(0, 2)] = r.choice([[[-1]], [[2], [-1]], [[1]], [self.size()], []])
        if r.random() < 0.3:
            r.shuffle(parts)
        options = {"allowzero": 1} if self.opset >= 14 and r.random() < 0.2 else {}
        self.add("Reshape", x, self.add("Concat", *parts or [[-1]], axis=0), **options)

    def sized(self):
        r, x = self.random, self.tensor()
        op = r.choice(["Expand", "Tile", "ConstantOfShape", "Range", "Slice", "Pad"])
        if op == "Range":
            start, limit = (self.add("Squeeze", self.size(), axes=[0]) for _ in range(2))
            self.add("Cast", self.add(op, start, limit, r.choice([1, 2, -1])), to=1)
        elif op == "Slice":
            ends = [r.choice([self.size(), [0], [_END], [-1]]) for _ in range(2)]
            self.add(op, x, *ends, [self.axis(x)])
        else:
            count = max(1, self.rank(x)) * (1 + (op == "Pad"))
            parts = [self.size() if r.random() < 0.4 else [1] for _ in range(count)]
            self.add(op, *[x][: op != "ConstantOfShape"], self.add("Concat", *parts, axis=0))

    def layout(self):
        r, x = self.random, self.tensor("fi" if self.random.random() < 0.2 else "f")
        axis, rank = self.axis(x), self.rank(x)
        bound = [0, 1, 2, -1, -2, 5, -5, _END, -_END]
        match r.randrange(10):
            case 0 | 1 if rank:
                self.add("Transpose", x, perm=r.sample(range(rank), rank))
            case 2:
                self.add(r.choice(["Unsqueeze", "Squeeze"]), x, axes=[axis])
            case 3:
                step = r.choice([1, 1, 2, -1])
                self.add("Slice", x, [r.choice(bound)], [r.choice(bound)], [axis], [step])
            case 4:
                self.add("Concat", x, r.choice([x, self.tensor()]), axis=axis)
            case 5:
                options = {"num_outputs": 2} if self.opset >= 18 else {}
                parts = self.add("Split", x, outputs=2, axis=axis, **options)
                self.add("Concat", *r.sample(parts, 2), axis=axis)
            case 6:
                self.add("Flatten", x, axis=axis)
            case 7:
                self.add("Gather", x, r.choice([0, -1, [0], [[0, 0]]]), axis=axis)
            case 8:
                op = r.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
                self.add(op, x, axes=[axis], keepdims=r.randrange(2))
            case _:
                self.add(r.choice(["Add", "MatMul"]), x, self.tensor())

    def weights(self, *shape):
        return self.numbers.uniform(0.5, 1.5, shape)

    def math(self):
        r, x = self.random, self.tensor()
        if r.random() < 0.4:
            self.add(r.choice("Neg Neg Relu Abs Tanh Sigmoid Softmax".split()), x)
            return
        number = r.choice([1.0, 2.0, 0.5, -1.0, [3.0], [[1.0]], self.weights(4)])
        op = r.choice("Add Sub Mul Div Max Min".split())
        pair = [x, number if op == "Div" or r.random() < 0.5 else self.tensor()]
        self.add(op, *(pair if op == "Div" else r.sample(pair, 2)))

    def no_op(self):
        x = self.tensor()
        self.random.choice(
            [
                lambda: self.add("Identity", x),
                lambda: self.add("Identity", self.weights(4)),
                lambda: self.add("Dropout", x),
                lambda: self.add("Add", x, 0.0),
                lambda: self.add("Neg", self.add("Neg", x)),
                lambda: self.add("Cast", self.add("Cast", x, to=11), to=1),
                lambda: self.add("Expand", x, self.add("Shape", self.tensor())),
                lambda: self.add("Reshape", x, self.add("Shape", self.tensor())),
            ]
        )()

    def twin(self):
        plain = [n for n in self.nodes if n.input and n.op_type not in ("If", "Loop")]
        plain = [n for n in plain if all(name in self.runs[0] for name in (*n.input, *n.output))]
        for node in self.random.sample(plain, min(1, len(plain))):
            given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            self.add(
                node.op_type, *node.input, outputs=len(node.output), domain=node.domain, **given
            )

    def fusable(self):
        x, add = self.tensor(), self.add
        match self.random.randrange(4):
            case 0:
                add("Add", add("MatMul", x, self.weights(4, 4)), self.weights(4))
            case 1:
                gate = add("Add", add("Erf", add("Div", x, 2**0.5)), 1.0)
                add("Mul", add("Mul", x, gate), 0.5)
            case 2:
                add("Mul", add("Sigmoid", x), x)
            case _:
                centred = add("Sub", x, add("ReduceMean", x, axes=[-1]))
                variance = add("ReduceMean", add("Pow", centred, 2.0), axes=[-1])
                scaled = add("Div", centred, add("Sqrt", add("Add", variance, 0.01)))
                add("Add", add("Mul", scaled, self.weights(4)), self.weights(4))

    def branch(self):
        """An If or a Loop. Sibling subgraphs use the same names, as exporters' do."""
        r, x, other, stem = self.random, self.tensor(), self.tensor(), self.fresh()
        if any(np.shape(run.get(x)) != np.shape(run.get(other)) for run in self.runs):
            other = x

        def body(source, inputs=(), outputs=(), nodes=()):
            first = helper.make_node(r.choice(["Neg", "Identity"]), [source], [f"{stem}a"])
            op = r.choice(["Neg", "Identity", "Add"])
            last = helper.make_node(op, [f"{stem}a", other][: 1 + (op == "Add")], [f"{stem}b"])
            result = info(f"{stem}b", self.runs[0][x])
            return helper.make_graph([*nodes, first, last], stem, inputs, [*outputs, result])

        if r.random() < 0.7:
            condition = r.choice([True, False, self.add("Greater", self.size(), [1])])
            branches = {"then_branch": body(x), "else_branch": body(x)}
            self.add("If", condition, captures=[x, other], **branches)
            return
        count, go, carried, again = (f"{stem}{letter}" for letter in "icvd")
        flag = np.array(True)
        inputs = [info(count, np.array(0), []), info(go, flag, []), info(carried, self.runs[0][x])]
        keep_going = helper.make_node("Identity", [go], [again])
        loop = body(carried, inputs, [info(again, flag, [])], [keep_going])
        self.add("Loop", 2, True, x, captures=[other], body=loop)

    def text_graph(self, text):
        """A subgraph in which each `$` makes a name its own. The parser wants a rank for each."""
        graph = onnx.parser.parse_graph(text.replace("$", f"{self.fresh()}_"))
        for item in (*graph.input, *graph.output):
            if item.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                item.type.tensor_type.ClearField("shape")
        return graph

    def loop(self):
        """A Loop whose carried value may grow, shrink, turn or keep its shape."""
        r, x = self.random, self.tensor()
        step = r.choice(
            [
                f"$t = Tanh({x}) $g = Concat<axis=0>($h, $t)",
                f"$t = Concat<axis=0>($h, {x}) $g = Tanh($t)",
                "$t = Slice($h, $one, $end) $g = Neg($t)",
                "$t = Slice($h, $zero, $one) $g = Concat<axis=0>($h, $t)",
                "$t = Transpose($h) $g = Neg($t)",
                f"$s = Shape({x}) $t = Expand($h, $s) $g = Tanh($t)",
                "$s = Shape($h) $t = Reshape($h, $s) $g = Tanh($t)",
                f"$t = Add($h, {x}) $g = Tanh($t)",
            ]
        )
        body = self.text_graph(
            "b (int64 $i, bool $c, float $h) => (bool $d, float $g, float $all)"
            f"<int64[1] $zero = {{0}}, int64[1] $one = {{1}}, int64[1] $end = {{{_END}}}>"
            f"{{ $d = Identity($c) {step} $all = Abs({x}) }}"
        )
        start = r.choice([x, self.add("Slice", x, [0], [r.randrange(2)])])
        self.add("Loop", r.randint(1, 3), True, start, outputs=2, captures=[x], body=body)

    def choice(self):
        """An If on a size, whose branches differ in shape."""
        x, other = self.tensor(), self.tensor()
        steps = [f"Neg({x})", f"Abs({other})", f"Concat<axis=0>({x}, {x})", f"Transpose({x})"]
        first, second = (
            self.text_graph(f"b () => (float $y) {{ $y = {step} }}")
            for step in self.random.sample(steps, 2)
        )
        condition = self.add("Greater", self.size(), [2])
        self.add("If", condition, captures=[x, other], then_branch=first, else_branch=second)

    def sequence(self):
        r, x, other = self.random, self.tensor(), self.tensor()
        made, grown = self.fresh(), self.fresh()
        split = {"axis": self.axis(x), "keepdims": r.randrange(2)}
        before = [
            helper.make_node("SequenceConstruct", [x, r.choice([x, other])], [made])
            if r.random() < 0.6
            else helper.make_node("SplitToSequence", [x], [made], **split)
        ]
        if r.random() < 0.5:
            before.append(helper.make_node("SequenceInsert", [made, other], [grown]))
        options = {"captures": [x, other], "before": before}
        if r.random() < 0.5:
            self.add("SequenceAt", before[-1].output[0], r.choice([0, 1, -1]), **options)
        else:
            stacks = r.randrange(2)
            is_lower = before[0].op_type == "SplitToSequence" and not split["keepdims"]
            is_mixed = any(other in node.input for node in before)
            if is_mixed and self.runs[0][x].ndim - is_lower != self.runs[0][other].ndim:
                raise RejectedError  # not valid, and onnxruntime aborts on some such parts
            self.add("ConcatFromSequence", before[-1].output[0], axis=0, new_axis=stacks, **options)

    def vendor(self):
        """Operators with an inference of ours, and one without."""
        r, x, ms = self.random, self.tensor(), {"domain": "com.microsoft"}
        op = r.choice(["QLinearAdd", "QLinearSigmoid", "Gelu", "Trilu"])
        if not op.startswith("QLinear"):
            self.add(op, x, **ms)
            return
        scale, zero = self.constant(0.25), self.constant(np.uint8(16))
        operands = [x, self.tensor()][: 1 + (op == "QLinearAdd")]
        # Signs alone, so that no rounding of an operand can tip a step.
        signs = [self.add("Sign", self.add("Round", self.add("Abs", item))) for item in operands]
        triples = [(self.add("QuantizeLinear", item, scale, zero), scale, zero) for item in signs]
        result = self.add(op, *sum(triples, ()), scale, zero, **ms)
        self.add("DequantizeLinear", result, scale, zero)


def _is_forbidden(op, arrays, attributes):
    """What ONNX does not allow, though onnxruntime runs it."""
    if op == "Concat":
        return len({tuple(np.delete(array.shape, attributes["axis"])) for array in arrays}) > 1
    if op == "Reshape":
        return attributes.get("allowzero") and {0, -1} <= set(arrays[1].tolist())
    return op.startswith("Reduce") and arrays[0].ndim == 0


def _run_each(model, needed, runs):
    """The outputs for each run; None where the node fails, or its results are unwieldy."""
    found = []
    try:
        runner = session(model)
    except Exception:
        return [None] * len(runs)
    for run in runs:
        try:
            arrays = runner.run(None, {name: run[name] for name in needed})
        except Exception:
            arrays = None
        fits = arrays and all(a.size < 5000 and a.ndim < 6 and (abs(a) < 50).all() for a in arrays)
        found.append(arrays if fits else None)
    return found
