"""Write rewrite_dsl/operators/release_table.json: the onnxruntime that each thing came with.

Usage: python scripts/generate_release_table.py FOLDER

Each release is installed into FOLDER and asked what generate_runtime_table.py asks of the newest.
The answers are kept there. The table holds only what the newest has and an older one lacks, with
the release from which on it is always there. Add a release here when the other table moves on.
"""

import itertools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

from onnx import TensorProto, defs, helper

HERE = Path(__file__).parent
TABLE = HERE.parent / "rewrite_dsl" / "operators" / "release_table.json"
# The first wheel of each series. Later ones mend faults, which rules/targets.rules knows.
WHEELS = [f"1.{minor}.{int(minor == 24)}" for minor in range(17, 33)]
BESIDE = dict.fromkeys(("1.17.0", "1.18.0"), ("numpy<2", "ml_dtypes==0.5.1"))


def describe_installed():
    script = runpy.run_path(str(HERE / "generate_runtime_table.py"))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
    graph = helper.make_graph([], "g", [x], [x])

    def loads(opset, ir_version):
        imports = [helper.make_opsetid("", opset)]
        return script["loads"](
            helper.make_model(graph, opset_imports=imports, ir_version=ir_version)
        )

    return script["build_table"]() | {
        "opset": max(opset for opset in script["OPSETS"] if loads(opset, 7)),
        "ir_version": max(version for version in range(7, 30) if loads(13, version)),
    }


def describe(wheel, folder):
    answer, place = folder / f"{wheel}.json", folder / wheel
    if not answer.exists():
        if not place.exists():
            wanted = [f"onnxruntime=={wheel}", *BESIDE.get(wheel, ())]
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", place]
            subprocess.run([*pip, *wanted], check=True)
        environment = os.environ | {"PYTHONPATH": str(place)}
        subprocess.run([sys.executable, __file__, "--ask", answer], env=environment, check=True)
    return json.loads(answer.read_bytes())


def since(releases, test):
    """The place of the oldest release from which on all pass the test."""
    return next((i + 1 for i in reversed(range(len(releases))) if not test(releases[i])), 0)


def kernels_of(release, op, version):
    found = release["kernels"].get(op, ())
    return [types for first, last, types in found if first <= version <= last]


def runs(release, op, opset, schema, types):
    """As operators/kernels.py has it for the newest. A vendor's operator has no `schema`."""
    kernels = kernels_of(release, op, schema.since_version if schema else 1)

    def is_served(*widened):
        return any(
            all(
                name not in kernel or {t, *widened * (t == "float16")} & {*kernel[name].split()}
                for name, t in types
            )
            for kernel in kernels
        )

    if is_served() or not schema:
        return is_served()
    if schema.has_function or schema.has_context_dependent_function:
        first = dict(types).get(schema.inputs[0].type_str)
        loaded = release["expansions"].get(op, {})
        return any(opset in opsets and first in (None, t) for t, opsets in loaded.items())
    return is_served("float")


def typings(newest, op, schema):
    """Each choice of types that the newest release may run."""
    if schema:
        names = {constraint.type_param_str for constraint in schema.type_constraints}
    else:
        names = set(newest["schemas"][op]["types"])
    for kernel in kernels_of(newest, op, schema.since_version if schema else 1):
        choices = []
        for name in sorted(names & {name for name, types in kernel.items() if types}):
            types = set(kernel[name].split())
            types |= {"float16"} if schema and "float" in types else set()
            choices.append([(name, t) for t in sorted(types)])
        yield from itertools.product(*choices)
    for first in newest["expansions"].get(op, ()):
        yield ((schema.inputs[0].type_str, first),)


def late_types(releases, op, opset, schema):
    """Pairs of a release and the types that wait for it, in as few words as will do."""
    floor = since(releases, lambda release: opset <= release["opset"])
    came = {
        types: floor + since(releases[floor:], lambda r, t=types: runs(r, op, opset, schema, t))
        for types in typings(releases[-1], op, schema)
        if runs(releases[-1], op, opset, schema, types)
    }
    said = {(): min(came.values(), default=floor)}
    if said[()] > floor:
        yield said[()], ()
    for pair in sorted({pair for types in came for pair in types}):
        said[pair] = min(place for types, place in came.items() if pair in types)
        if said[pair] > said[()]:
            yield said[pair], (pair,)
    for types, place in sorted(came.items()):
        if place > max(said[part] for part in ((), *types)):
            yield place, types


def kernel_entries(releases, op):
    """Each is a release, the first and last opset, and the types for each parameter."""
    opsets = {}
    for opset in [1] if "." in op else range(7, releases[-1]["opset"] + 1):
        if "." in op or defs.has(op, opset):
            schema = None if "." in op else defs.get_schema(op, opset)
            for late in late_types(releases, op, opset, schema):
                opsets.setdefault(late, []).append(opset)
    merged = {}
    for (place, types), numbers in sorted(opsets.items()):
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            span = [number for _, number in run]
            key = place, span[0], span[-1], types[:-1], types[-1][0] if types else ""
            merged.setdefault(key, []).extend(t for _, t in types[-1:])
    return [
        [
            releases[place]["onnxruntime"],
            first,
            last,
            dict(rest) | ({name: " ".join(ts)} if ts else {}),
        ]
        for (place, first, last, rest, name), ts in merged.items()
    ]


def features(schema):
    """What a node may do, in the words of operators/releases.py."""
    for side in ("input", "output"):
        for index in range(len(schema[f"{side}s"])):
            yield f"{side} {index}"
    yield from (f"attribute {name}" for name in schema["attributes"])


def demands(schema):
    """What a node must do."""
    for side in ("input", "output"):
        slots = enumerate(schema[f"{side}s"])
        yield from (f"{side} {index}" for index, slot in slots if slot[2] != "optional")
    yield from (f"attribute {name}" for name, (_, must, _) in schema["attributes"].items() if must)


def schema_entries(releases, op):
    """By feature, the release that brought it, or with `no` that made it optional."""
    floor = since(releases, lambda release: op in release["schemas"])
    known = [release["schemas"][op] for release in releases[floor:]]
    came = {}
    for feature in features(known[-1]):
        came[feature] = since(known, lambda schema, f=feature: f in features(schema))
        if feature not in demands(known[-1]):
            came[f"no {feature}"] = since(known, lambda schema, f=feature: f not in demands(schema))
    return {name: releases[floor + place]["onnxruntime"] for name, place in came.items() if place}


def render(releases):
    newest = releases[-1]
    operators = {*newest["kernels"], *newest["expansions"]}
    known = [op for op in operators if defs.has(op) or ("." in op and op in newest["schemas"])]
    sections = {
        "limits": {r["onnxruntime"]: [r["opset"], r["ir_version"]] for r in releases},
        "kernels": {op: kernel_entries(releases, op) for op in known},
        "schemas": {op: schema_entries(releases, op) for op in known if "." in op},
    }
    texts = (
        f'"{title}":{{\n'
        + ",\n".join(
            f'"{name}":{json.dumps(entry, separators=(",", ":"))}'
            for name, entry in sorted(entries.items())
            if entry
        )
        + "\n}"
        for title, entries in sections.items()
    )
    return "{" + ",\n".join(texts) + "}\n"


if __name__ == "__main__":
    if sys.argv[1] == "--ask":
        Path(sys.argv[2]).write_text(json.dumps(describe_installed()), "utf-8")
    else:
        TABLE.write_text(render([describe(w, Path(sys.argv[1])) for w in WHEELS]), "utf-8")
