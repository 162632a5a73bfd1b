"""Peak memory of optimising a generated model with 5 GB of external data, onto its own path.

Usage: python benchmarks/large_model.py [--gigabytes N]
It needs twice that much room in the temporary folder.
"""

import argparse
import tempfile
import zlib
from pathlib import Path

from processes import environment_in, run_python

WIDTH = 4096
LAYER_BYTES = 4 * WIDTH * WIDTH


def generate(folder, layers):
    """Each layer is a product, an Identity and a Relu. Returns a checksum of each weight."""
    import numpy as np
    from onnx import TensorProto, helper

    nodes, weights, checksums = [], [], {}
    matrix = np.full((WIDTH, WIDTH), 1 / WIDTH, np.float32)
    with open(folder / "weights.bin", "wb") as file:
        for layer in range(layers):
            x, w, p, i = (f"{name}{layer}" for name in "xwpi")
            weight = TensorProto(name=w, dims=matrix.shape, data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "weights.bin", "offset": file.tell(), "length": LAYER_BYTES}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            matrix[0, 0] = layer
            file.write(matrix.data)
            checksums[w] = zlib.crc32(matrix.data)
            weights.append(weight)
            steps = (("MatMul", [x, w], p), ("Identity", [p], i), ("Relu", [i], f"x{layer + 1}"))
            nodes += [helper.make_node(op, inputs, [output]) for op, inputs, output in steps]
    ends = [[helper.make_tensor_value_info(f"x{n}", 1, ["N", WIDTH])] for n in (0, layers)]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return checksums


def checksums_of(path):
    import onnx

    graph, found = onnx.load(path, load_external_data=False).graph, {}
    assert all(node.op_type != "Identity" for node in graph.node)
    for weight in graph.initializer:
        place = onnx.external_data_helper.ExternalDataInfo(weight)
        with open(path.with_name(place.location), "rb") as file:
            file.seek(place.offset or 0)
            found[weight.name] = zlib.crc32(file.read(place.length))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=int, default=5)
    layers = parser.parse_args().gigabytes * 2**30 // LAYER_BYTES
    with tempfile.TemporaryDirectory() as name:
        model = Path(name, "model.onnx")
        written = generate(model.parent, layers)
        command = ["-m", "rewrite_dsl", "optimize", model, "-o", model, "--opset=23"]
        cost = run_python(command, environment_in(name))
        assert checksums_of(model) == written
        print(f"{layers} layers: {cost.seconds:.1f} s of CPU, peak {cost.megabytes:.0f} MB")
