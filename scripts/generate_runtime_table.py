"""Write rewrite_dsl/analysis/runtime_table.json from the installed onnxruntime.

Rewriting must work without onnxruntime, so its `com.microsoft` schemas and the element types of
its CPU kernels ship as a table. Run this after changing the onnxruntime that the tests pin.
"""

import json
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

TABLE = Path(__file__).parent.parent / "rewrite_dsl" / "analysis" / "runtime_table.json"
VENDOR = "com.microsoft"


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


def build_table():
    vendor = [s for s in state.get_all_operator_schema() if s.domain == VENDOR]
    schemas = {f"{VENDOR}.{s.name}": describe(s) for s in sorted(vendor, key=lambda s: s.name)}
    kernels = {}
    for kernel in state.get_all_opkernel_def():
        if kernel.provider != "CPUExecutionProvider" or kernel.domain not in ("", VENDOR):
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
    return {"onnxruntime": release, "schemas": schemas, "kernels": kernels}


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
        f'"kernels":{section(table["kernels"])}}}\n'
    )


if __name__ == "__main__":
    TABLE.write_text(render(build_table()), "utf-8")
