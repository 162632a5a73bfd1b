"""Options that several commands take."""

from __future__ import annotations

import ast
import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from rewrite_dsl.operators import targets

Functions = dict[str, Callable[..., Any]]
Settings = dict[str, Any]
_ARGUMENTS = "rewrite_dsl.arguments"
_Command = TypeVar("_Command", bound=Callable[..., Any])


class ListingCommand(click.Command):
    """Reads `--from a b` as `--from a --from b`, which click cannot be told to do.

    That goes for each repeatable option whose placeholder ends in `...`.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {p.opts[0] for p in self.params if p.multiple and (p.metavar or "").endswith("...")}
        spread: list[str] = []
        listing = None
        for argument in args:
            if spread[-1:] != [listing]:  # or else it is the first value, whatever it looks like
                if argument.startswith("-"):
                    listing = next((flag for flag in lists if flag == argument.split("=")[0]), None)
                elif listing:
                    spread.append(listing)
            spread.append(argument)
        ctx.meta[_ARGUMENTS] = list(spread)
        return super().parse_args(ctx, spread)


def as_given(other: click.Command) -> list[str]:
    """The options of the running `ListingCommand` that `other` takes too, as they were typed."""
    context = click.get_current_context()
    values, _, given = context.command.make_parser(context).parse_args([*context.meta[_ARGUMENTS]])
    shared = {flag for option in other.params for flag in option.opts}
    words: list[str] = []
    for option in dict.fromkeys(given):
        if isinstance(option, click.Option) and (flag := option.opts[0]) in shared:
            value = values[option.name or ""]
            for item in value if option.multiple else [value]:
                words += [flag] if option.is_flag else [flag, item]
    return words


def _import_functions(_context: click.Context, _option: Any, names: Sequence[str]) -> Functions:
    found: Functions = {}
    for name in names:
        if ":" not in name:
            raise click.BadParameter(f"expected MODULE:NAME, not {name!r}")
        if os.getcwd() not in sys.path:  # as `python -m` has it, but where it hides nothing
            sys.path.append(os.getcwd())
        try:
            item = pkgutil.resolve_name(name)
        except Exception as error:  # importing runs the user's code
            raise click.BadParameter(f"{name}: {type(error).__name__}: {error}") from None
        found |= item if isinstance(item, Mapping) else {re.split("[:.]", name)[-1]: item}
    return found


def _parse_settings(_context: click.Context, _option: Any, pairs: Sequence[str]) -> Settings:
    found: Settings = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not name or not equals:
            raise click.BadParameter(f"expected NAME=VALUE, not {pair!r}")
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            value = text  # the shell has taken its quotes
        if found.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given two values")
    return found


def _parse_opset(_context: click.Context, _option: Any, text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    try:
        return int(text)
    except ValueError:
        raise click.BadParameter(f"expected a whole number or auto, not {text!r}") from None


def _parse_dims(_context: click.Context, _option: Any, pairs: Sequence[str]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for pair in pairs:
        name, _, size = (part.strip() for part in pair.rpartition("="))
        if not name or not size.isdecimal() or len(size) > 18:
            raise click.BadParameter(f"expected NAME=N with a whole number N, not {pair!r}")
        if dims.setdefault(name, int(size)) != int(size):
            raise click.BadParameter(f"{name!r} is given two sizes")
    return dims


def _parse_fix(
    _context: click.Context, _option: Any, entries: Sequence[str]
) -> dict[str, int | tuple[int, ...]]:
    found: dict[str, int | tuple[int, ...]] = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.rpartition("="))
        parts = [part.strip() for part in text.strip("[]()").removesuffix(",").split(",")]
        if not name or not all(part.isdecimal() and len(part) < 19 for part in parts):
            raise click.BadParameter(
                f"expected NAME=N or INPUT=N,N,... in whole numbers, not {entry!r}"
                + _advice_on_sizes(name, text)
            )
        sizes = tuple(map(int, parts)) if "," in text else int(parts[0])
        if found.setdefault(name, sizes) != sizes:
            raise click.BadParameter(f"{name!r} is given two sizes")
    return found


def _parse_values(_context: click.Context, _option: Any, entries: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.rpartition("="))
        try:
            value = json.loads(text.lower() if text in ("True", "False") else text)
        except (ValueError, RecursionError):
            value = None
        if not name or not isinstance(value, int | float | list):
            raise click.BadParameter(f"expected INPUT=16000, =true or =[1,2], not {entry!r}")
        if found.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given two values")
    return found


def _advice_on_sizes(name: str, text: str) -> str:
    if name and re.fullmatch(r"\d+([x ]\d+)+", text):
        return f"; did you mean {name}={re.sub('[x ]', ',', text)}?"
    if name and "," in text:
        return f"; to leave a size free, fix the others by name, or as {name}[AXIS]=N"
    return ""


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def add(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


rules = click.option(
    "--rules",
    "sources",
    multiple=True,
    metavar="R",
    help="A rule file, folder, pack or built-in set to run instead of `default`. Repeatable.",
)
disable = click.option(
    "--disable",
    multiple=True,
    metavar="NAME",
    help="Leave out a rule, a file, a group of built-in files or a pass. Repeatable.",
)
target = click.option(
    "--target",
    default=targets.DEFAULT,
    metavar="NAME",
    show_default=True,
    help="onnx, ort, ort-cuda, openvino, or a target that the loaded files declare.",
)
strict = click.option(
    "--strict", is_flag=True, help="Replace the nodes that the target lacks, or else fail."
)
runtime_version = click.option(
    "--runtime-version",
    metavar="X.Y.Z",
    help="Write only operators that this version of onnxruntime runs correctly.",
)
functions = click.option(
    "--functions",
    multiple=True,
    metavar="MODULE:NAME",
    callback=_import_functions,
    help="A Python function that rules may call, or a mapping of them by name. Repeatable.",
)
settings = click.option(
    "--set",
    "changed",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_settings,
    help="Change a setting of the rules to a number, a string or a list. Repeatable.",
)
opset = click.option(
    "--opset", type=int, metavar="N", help="First convert the model to this opset."
)
opset_or_auto = click.option(
    "--opset",
    metavar="N|auto",
    callback=_parse_opset,
    help="First convert the model to this opset. auto: the lowest that its fusions need.",
)
fix = click.option(
    "--fix",
    multiple=True,
    metavar="NAME=N[,N...]",
    callback=_parse_fix,
    help="Give a dimension a size, or an input a shape: batch=1, x=1,3,224,224. Repeatable.",
)
values = click.option(
    "--value",
    "values",
    multiple=True,
    metavar="INPUT=V",
    callback=_parse_values,
    help="Turn an input into a constant: sr=16000, use_cache_branch=true. Repeatable.",
)
trust_shapes = click.option(
    "--trust-shapes",
    is_flag=True,
    help="Believe the stored shapes and dimension names. If one is false, the result is wrong.",
)
assume_finite = click.option(
    "--assume-finite",
    is_flag=True,
    help="Also rewrite values that the model tests for NaN or infinity. Outputs may change.",
)
freeze_defaults = click.option(
    "--freeze-defaults",
    is_flag=True,
    help="Make constants of inputs that have a default, as the weights of old exports do.",
)
jobs = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes. Default: one per CPU."
)
inputs = click.option(
    "--inputs",
    multiple=True,
    metavar="FILE.npz",
    type=click.Path(exists=True, dir_okay=False),
    help="Arrays to run on, instead of generated ones. Costs take their sizes. Repeatable.",
)
dims = click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=N",
    callback=_parse_dims,
    help="The size of a free dimension, for costs and generated inputs. Repeatable.",
)

# What `explain` takes too, so that it explains the same run as `optimize` makes.
run = _together(
    rules,
    disable,
    functions,
    settings,
    target,
    strict,
    runtime_version,
    opset_or_auto,
    freeze_defaults,
    fix,
    values,
)
comparison = _together(
    inputs,
    dims,
    click.option(
        "--rtol",
        type=click.FloatRange(min=0),
        metavar="X",
        help="Relative tolerance. Default: a few roundings of the output's type.",
    ),
    click.option(
        "--atol",
        type=click.FloatRange(min=0),
        metavar="X",
        help="Absolute tolerance. Default: from the original's sensitivity to rounding.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="When loading or running a model counts as hung. Default: 300.",
    ),
    click.option(
        "--time",
        is_flag=True,
        default=None,
        help="Also measure how fast both models run.",
    ),
)
