"""Write rewrite_dsl/operators/runtime_table.json from the installed onnxruntime.

Rewriting must work without onnxruntime, so the schemas of its own operators and the element types
of its CPU kernels ship as a table. So do the opsets at which it loads an operator that has a
definition in ONNX and no kernel for a type, which only trying can tell. Run this after changing the
onnxruntime that the tests pin.
"""

import json
from pathlib import Path

import onnx
import onnxruntime
from onnx import defs, helper
from onnxruntime.capi import onnxruntime_pybind11_state as state

TABLE = Path(__file__).parent.parent / "rewrite_dsl" / "operators" / "runtime_table.json"
VENDOR = "com.microsoft"
ML = "ai.onnx.ml"
# Its exporters put these in the standard domain, where ONNX has none or only a later one.
UNLISTED = ("LayerNormalization", "SimplifiedLayerNormalization")
OPSETS = range(7, 29)
# For the few definitions that cannot be built from types alone: the shapes of the inputs, and
# the attributes.
OPERANDS = {
    "Attention": ([[1, 2, 2, 2]] * 3, {}),
    "CausalConvWithState": ([[1, 2, 4], [2, 1, 2]], {}),
    "LinearAttention": ([[1, 2, 2]] * 3, {"update_rule": "linear"}),
    "MeanVarianceNormalization": ([], {"axes": [0]}),
}


def default_of(attribute):
    proto = onnx.AttributeProto.FromString(attribute._default_value)
    value = onnx.helper.get_attribute_value(proto) if proto.type else None
    if isinstance(value, list):
        return [item.decode() if isinstance(item, bytes) else item for item in value]
    return value.decode() if isinstance(value, bytes) else value


def slots(parameters):
    return [[slot.name, slot.typeStr, slot.option.name.lower()] for slot in parameters]


def describe(schema):
    return {
        "inputs": slots(schema.inputs),
        "outputs": slots(schema.outputs),
        "attributes": {
            name: [int(attribute.type), attribute.required, default_of(attribute)]
            for name, attribute in schema.attributes.items()
        },
        "types": {c.type_param_str: sorted(c.allowed_type_strs) for c in schema.type_constraints},
    }


def lone_node(schema, opset, first):
    """A model of one node whose first input has the type `first`, as have all that may."""
    shapes, attributes = OPERANDS.get(schema.name, ([], {}))
    required = {name: 1 for name, formal in schema.attributes.items() if formal.required}
    inputs = []
    for formal in schema.inputs[: schema.min_input]:
        choices = [first, "tensor(int64)", "tensor(float)", min(formal.types)]
        if formal.type_str == "Tind":
            choices.remove(first)
        name = next(choice for choice in choices if choice in formal.types)[7:-1]
        shape = shapes[len(inputs)] if shapes else None
        dtype = onnx.TensorProto.DataType.Value(name.upper())
        inputs.append(helper.make_tensor_value_info(formal.name, dtype, shape))
    outputs = [onnx.ValueInfoProto(name=f"y{index}") for index in range(schema.min_output)]
    names = ([value.name for value in side] for side in (inputs, outputs))
    node = helper.make_node(schema.name, *names, **required, **attributes)
    graph = helper.make_graph([node], "g", inputs, outputs)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def loads(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:
        return False
    return True


def expansions(kernels):
    """By operator and type of its first input, the opsets at which it loads without a kernel."""
    found = {}
    for op in sorted({schema.name for schema in defs.get_all_schemas() if not schema.domain}):
        for opset in (opset for opset in OPSETS if defs.has(op, opset)):
            schema = defs.get_schema(op, opset)
            if not (schema.has_function or schema.has_context_dependent_function):
                continue
            served = {
                name
                for first, last, types in kernels.get(op, ())
                if first <= schema.since_version <= last
                for name in types.get(schema.inputs[0].type_str, "").split()
            }
            for kind in sorted(t for t in schema.inputs[0].types if t.startswith("tensor(")):
                if kind[7:-1] not in served and loads(lone_node(schema, opset, kind)):
                    found.setdefault(op, {}).setdefault(kind[7:-1], []).append(opset)
    return found


def build_table():
    schemas = {
        f"{s.domain}.{s.name}".lstrip("."): describe(s)
        for s in state.get_all_operator_schema()
        if s.domain == VENDOR or (not s.domain and s.name in UNLISTED and s.since_version == 1)
    }
    kernels = {}
    for kernel in state.get_all_opkernel_def():
        if kernel.provider != "CPUExecutionProvider" or kernel.domain not in ("", VENDOR, ML):
            continue
        first, last = kernel.version_range
        # An open range serves only the schema version that it starts at.
        last = first if last == 2**31 - 1 else last
        types = {
            name: " ".join(sorted(t[7:-1] for t in allowed if t.startswith("tensor(")))
            for name, allowed in sorted(kernel.type_constraints.items())
        }
        name = f"{kernel.domain}.{kernel.op_name}".lstrip(".")
        kernels.setdefault(name, []).append([first, last, types])
    for entries in kernels.values():
        entries.sort(key=json.dumps)
    release = ".".join(onnxruntime.__version__.split(".")[:2])
    return {
        "onnxruntime": release,
        "schemas": schemas,
        "kernels": kernels,
        "expansions": expansions(kernels),
    }


def render(table):
    """One operator to a line, so that a new onnxruntime gives a readable diff."""

    def section(entries):
        lines = (
            f'"{name}":{json.dumps(entry, separators=(",", ":"), sort_keys=True)}'
            for name, entry in sorted(entries.items())
        )
        return "{\n" + ",\n".join(lines) + "\n}"

    return (
        f'{{"onnxruntime":"{table["onnxruntime"]}",\n"schemas":{section(table["schemas"])},\n'
        f'"kernels":{section(table["kernels"])},\n"expansions":{section(table["expansions"])}}}\n'
    )


if __name__ == "__main__":
    TABLE.write_text(render(build_table()), "utf-8")
