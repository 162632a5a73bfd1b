"""Describes the public surface. Run against a release, it writes that release's `surface.json`."""

import dataclasses
import importlib
import inspect
import json
import re
import sys

import click

import rewrite_dsl
from rewrite_dsl.cli import command

MODULES = ["", ".testing", ".ir_pass", ".verify", ".verify.compare"]


def parameters(function):
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def callables_and_members():
    calls, members = {}, {}
    for suffix in MODULES:
        module = importlib.import_module(f"rewrite_dsl{suffix}")
        members[module.__name__] = sorted(module.__all__)
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(item):
                calls[path] = parameters(item)
            elif inspect.isclass(item):
                own = {key: part for key, part in vars(item).items() if not key.startswith("_")}
                fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
                members[path] = sorted({*own, *(field.name for field in fields)})
                for key, part in vars(item).items():
                    if inspect.isfunction(part) and (key in own or key == "__init__"):
                        calls[f"{path}.{key}"] = parameters(part)
    return calls, members


def flags():
    context = click.Context(command)
    commands = {name: command.get_command(context, name) for name in command.list_commands(context)}
    return {
        name: sorted(flag for option in found.params for flag in option.opts if flag[0] == "-")
        for name, found in commands.items()
    }


def report_fields():
    text = """<ir_version: 10, opset_import: ["" : 18]> g (float[2] x) => (float[2] y)
        { a = Identity(x) s = Sigmoid(a) y = Mul(a, s) }"""
    import onnx

    report = rewrite_dsl.optimize(onnx.parser.parse_model(text)).report.to_dict()
    rewrite = report["rewrites"][0]
    parts = report, rewrite, rewrite["removed"][0], report["declined"][0]
    return dict(zip(("report", "rewrite", "node", "declined"), map(sorted, parts), strict=True))


def describe():
    calls, members = callables_and_members()
    rules = rewrite_dsl.load_rules("default", "approximate", "packed")
    sources = {rule.position.source for rule in rules}
    return {
        "calls": calls,
        "members": members,
        "flags": flags(),
        "report": report_fields(),
        "names": sorted(
            {*(rule.name for rule in rules), *rules.passes, *(s.name for s in sources)}
        ),
    }


if __name__ == "__main__":
    text = json.dumps(describe(), indent=1, sort_keys=True)
    # One line for each innermost list, so that the file can be read.
    sys.stdout.write(re.sub(r"\[[^][{}]{1,120}]", lambda m: " ".join(m[0].split()), text) + "\n")
